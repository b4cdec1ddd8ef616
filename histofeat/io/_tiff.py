"""TIFF slides: pyramid levels, scale, and a direct reader of JPEG-compressed tiles."""

import io
import re
import struct
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import BinaryIO, NamedTuple, Self

import numpy as np
import simplejpeg
import tifffile

from histofeat._data import MAX_PIXELS, Box, check_not_a_stack

from ._readers import (
    Layout,
    OpenSlideReader,
    Reader,
    VipsReader,
    detect_vendor,
    get_plausible_mpp,
    make_read_error,
)
from ._xml import parse_xml

_TIFF_ERRORS = (tifffile.TiffFileError, IndexError, EOFError, struct.error)
_JPEG = 7
_JPEG_2000 = (33003, 33004, 33005, 34712)
_FIRST_PRIVATE_TAG = 32768
_RGB, _YCBCR = 2, 6
_MICROMETERS_BY_UNIT = {"nm": 1e-3, "µm": 1, "μm": 1, "um": 1, "mm": 1e3, "cm": 1e4, "m": 1e6}
_MICROMETERS_BY_UNIT_CODE = {2: 25400, 3: 1e4, 4: 1e3, 5: 1}
_TILE_CACHE_SIZE = 48  # adjacent reads overlap the same tiles


def is_tiff_slide(file: BinaryIO, path: str) -> bool:
    """Return whether a TIFF is tiled, too large for a tile, a pyramid, or in a vendor's format."""
    try:
        with tifffile.TiffFile(file) as tiff:
            first_page = tiff.pages.first
            if first_page.is_tiled or first_page.imagewidth * first_page.imagelength > MAX_PIXELS:
                return True
            pages = [page.aspage() for page in tiff.pages]
            if len(pages) == 1 and not (first_page.subifds or first_page.is_ndpi):
                return False
            return len(list(_iter_levels(pages))) > 1 or detect_vendor(path) is not None
    except _TIFF_ERRORS as error:
        raise make_read_error(error) from error


def open_tiff(path: str, vendor: str | None) -> Reader:
    """Check that a TIFF is complete, and return the fastest reader that can decode it."""
    try:
        with tifffile.TiffFile(path) as tiff:
            pages = [page.aspage() for page in tiff.pages]
            _check_complete(tiff, pages + list(pages[0].pages or ()))
            levels = list(_iter_levels(pages))
            profile, mpp = pages[0].iccprofile, _read_mpp(pages[0])
            grids = [_JpegGrid.from_page(page) for page, _ in levels]
    except _TIFF_ERRORS as error:
        raise make_read_error(error) from error
    first_page = pages[0]
    if vendor not in (None, "aperio", "generic-tiff"):
        return OpenSlideReader(path)
    sizes = [(page.imagewidth, page.imagelength) for page, _ in levels]
    layout = Layout(sizes, mpp, profile)
    check_not_a_stack(pages)
    if all(grids):
        return JpegTileReader(path, layout, [grid for grid in grids if grid])
    is_planar = first_page.planarconfig == 2 and first_page.samplesperpixel > 1
    is_sparse = not all(first_page.databytecounts)
    if first_page.compression in _JPEG_2000 or (first_page.is_tiled and (is_planar or is_sparse)):
        return OpenSlideReader(path, layout.mpp)
    return VipsReader(path, layout, [options for _, options in levels])


def _check_complete(tiff: tifffile.TiffFile, pages: list[tifffile.TiffPage]) -> None:
    """Raise ImageReadError if the file ends before its last tile or page."""
    file = tiff.filehandle
    file.seek(tiff.pages.next_page_offset)
    if file.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
        raise make_read_error("a page is missing")
    if len(pages[0].subifds or ()) != len(pages[0].pages or ()):
        raise make_read_error("a level is missing")
    # tifffile drops a tag whose value is past the end of the file, which could lose the scale.
    tiff_format = tiff.tiff
    file.seek(pages[0].offset)
    (tag_count,) = struct.unpack(tiff_format.tagnoformat, file.read(tiff_format.tagnosize))
    tag_codes = np.frombuffer(file.read(tag_count * tiff_format.tagsize), f"{tiff.byteorder}u2")[
        :: tiff_format.tagsize // 2
    ]
    if any(
        code not in pages[0].tags for code in tag_codes[tag_codes < _FIRST_PRIVATE_TAG].tolist()
    ):
        raise make_read_error("a header tag is missing")
    if tiff.is_ndpi:  # NDPI offsets are truncated to 32 bits
        return
    for page in pages:
        if not len(page.dataoffsets) == len(page.databytecounts) >= np.prod(page.chunked):
            raise make_read_error("the table of tile offsets is incomplete")
        if np.add(page.dataoffsets, page.databytecounts).max() > file.size:
            raise make_read_error("pixel data extends past the end of the file")


def _iter_levels(
    pages: list[tifffile.TiffPage],
) -> Iterator[tuple[tifffile.TiffPage, dict[str, int]]]:
    """Yield each level's page and libvips options, finest first. Skip label and macro images."""
    first_page = pages[0]
    subifds = list(first_page.pages or ())
    pages, option = (subifds, "subifd") if subifds else (pages, "page")
    yield first_page, {}
    width = first_page.imagewidth
    for index, page in sorted(enumerate(pages), key=lambda item: -item[1].imagewidth):
        expected_height = first_page.imagelength * page.imagewidth / first_page.imagewidth
        tolerance = 1 + first_page.imagelength / first_page.imagewidth
        has_same_layout = (
            page.is_tiled == first_page.is_tiled
            and page.samplesperpixel == first_page.samplesperpixel
        )
        if (
            has_same_layout
            and page.imagewidth < width
            and abs(page.imagelength - expected_height) <= tolerance
        ):
            width = page.imagewidth
            yield page, {option: index}


def _read_mpp(page: tifffile.TiffPage) -> float | None:
    description = page.description
    if description.startswith("Aperio"):
        match = re.search(r"\|\s*MPP\s*=\s*([\d.,]+)", description)
        mpp = match and match[1].replace(",", ".")
        return get_plausible_mpp(mpp, mpp, from_scanner=True)
    if page.is_ome:
        pixels = parse_xml(description.encode(), "the OME-XML metadata").find(".//{*}Pixels")
        if pixels is not None and "PhysicalSizeX" in pixels.attrib:
            x, y = (
                float(pixels.get(name, "nan"))
                * _MICROMETERS_BY_UNIT.get(pixels.get(f"{name}Unit", "µm"), 0)
                for name in ("PhysicalSizeX", "PhysicalSizeY")
            )
            return get_plausible_mpp(x, y, from_scanner=True)
    is_imagej = re.search(r"^unit=(micron|um|µm|\\u00B5m)$", description, re.MULTILINE)
    micrometers_per_unit = 1 if is_imagej else _MICROMETERS_BY_UNIT_CODE.get(page.resolutionunit, 0)
    tags = (page.tags.valueof(name, (0, 1)) for name in ("XResolution", "YResolution"))
    x, y = (
        pixel_count and micrometers_per_unit * length / pixel_count for pixel_count, length in tags
    )
    return get_plausible_mpp(x, y, from_scanner=False)


class _JpegGrid(NamedTuple):
    """The byte ranges of a level's JPEG tiles, indexed [row, column], and their shared header."""

    offsets: np.ndarray
    lengths: np.ndarray
    tile_shape: tuple[int, int]
    header: bytes

    @classmethod
    def from_page(cls, page: tifffile.TiffPage) -> Self | None:
        is_rgb = page.shape[2:] == (3,) and page.bitspersample == 8
        if not (page.is_tiled and page.compression == _JPEG and is_rgb):
            return None
        file = page.parent.filehandle
        file.seek(page.dataoffsets[np.argmax(page.databytecounts)])
        tables = page.jpegtables or b""
        # A JFIF marker would override the color space of the Adobe marker below.
        if page.photometric not in (_RGB, _YCBCR) or (
            page.photometric == _RGB and b"JFIF\0" in tables + file.read(32)
        ):
            return None
        adobe_marker = b"\xff\xee\x00\x0eAdobe\x00\x64\0\0\0\0" + bytes(
            [page.photometric == _YCBCR]
        )
        shape = page.chunked[:2]
        offsets, lengths = (np.resize(v, shape) for v in (page.dataoffsets, page.databytecounts))
        return cls(offsets, lengths, page.tile, b"\xff\xd8" + adobe_marker + tables[2:-2])


class JpegTileReader(Reader):
    """A direct decoder of JPEG tiles. It is faster than libvips, and keeps no file open."""

    def __init__(self, path: str, layout: Layout, grids: list[_JpegGrid]) -> None:
        self.layout = layout
        self._grids = grids
        self._get_tile = lru_cache(_TILE_CACHE_SIZE)(partial(_decode_tile, path, grids))

    def read(self, level: int, box: Box) -> np.ndarray:
        x, y, width, height = box
        tile_height, tile_width = self._grids[level].tile_shape
        out = np.empty((height, width, 3), np.uint8)
        for top in range(y - y % tile_height, y + height, tile_height):
            for left in range(x - x % tile_width, x + width, tile_width):
                tile = self._get_tile(level, top // tile_height, left // tile_width)
                crop = tile[max(y - top, 0) : y + height - top, max(x - left, 0) : x + width - left]
                out[max(top - y, 0) :, max(left - x, 0) :][: len(crop), : crop.shape[1]] = crop
        return out


def _decode_tile(
    path: str, grids: list[_JpegGrid], level: int, row: int, column: int
) -> np.ndarray:
    grid = grids[level]
    if grid.lengths[row, column] == 0:  # never scanned
        return np.full((*grid.tile_shape, 3), 255, np.uint8)
    with io.FileIO(path) as file:
        file.seek(grid.offsets[row, column])
        data = file.read(grid.lengths[row, column])
    try:
        # simplejpeg raises on corrupt data, whereas OpenCV fills the gap with gray.
        tile = simplejpeg.decode_jpeg(grid.header + data[2:])
    except ValueError as error:
        raise make_read_error(f"tile {column}, {row} of level {level}: {error}") from error
    # Some writers crop the tiles of the last row and column.
    if tile.shape[:2] != grid.tile_shape:
        padding = np.subtract(grid.tile_shape, tile.shape[:2])
        is_last = np.add((row, column), 1) == grid.offsets.shape
        if (padding < 0).any() or padding[~is_last].any():
            raise make_read_error(f"tile {column}, {row} of level {level} has the wrong size")
        tile = np.pad(tile, [(0, padding[0]), (0, padding[1]), (0, 0)], constant_values=255)
    return tile
