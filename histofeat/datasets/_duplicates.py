"""Find files that hold the same image, reading as little of them as possible."""

import os
import stat
import struct
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from contextlib import suppress

import numpy as np
import simplejpeg
from PIL import Image

from histofeat._data import Tile, to_uint8
from histofeat.io import Slide, detect_image_kind

from ._content import BLANK_DIGEST, has_image_suffix, hash_file_content, hash_pixels

_SUFFIX_SYNONYMS = {".jpeg": ".jpg", ".tiff": ".tif"}
_PREFIX_PIXELS = 64
_HEADER_BYTES = 2**14
_PNG_MODES = {2: "RGB", 6: "RGBA"}  # by color type
_JPEG_BLOCK_HEIGHT = 16

type Shape = tuple[int, ...]
# An image's height and width, and the first pixels of its first row.
type Signature = tuple[Shape, bytes]


def find_duplicate_images(paths: Iterable[str]) -> Iterator[list[str]]:
    """Yield each set of `paths` with equal bytes, or with equal pixels in different formats.

    A path that is listed twice is a duplicate of itself. Images of one color are ignored.
    """
    paths_by_size: dict[int, list[str]] = defaultdict(list)
    file_paths = []
    for path in paths:
        with suppress(OSError):
            if (status := os.stat(path)).st_size and stat.S_ISREG(status.st_mode):
                paths_by_size[status.st_size].append(path)
                file_paths.append(path)
    for candidates in paths_by_size.values():
        for duplicates in _group_duplicates(candidates, hash_file_content):
            if hash_pixels(duplicates[0]) != BLANK_DIGEST:
                yield duplicates
    yield from _find_converted_images(file_paths)


def _group_duplicates(
    paths: list[str], compute_key: Callable[[str], Hashable]
) -> Iterator[list[str]]:
    """Yield the sets of two or more paths that share a key other than None or ``b""``."""
    paths_by_key = defaultdict(list)
    for path in paths if len(paths) > 1 else ():
        if key := compute_key(path):
            paths_by_key[key].append(path)
    return (group for group in paths_by_key.values() if len(group) > 1)


def _find_converted_images(paths: Iterable[str]) -> Iterator[list[str]]:
    """Yield sets of files with equal pixels. A cohort in one format needs no decoding."""
    paths_by_format: dict[str, list[str]] = defaultdict(list)
    for path in dict.fromkeys(filter(has_image_suffix, paths)):
        suffix = path[path.rfind(".") :].lower()
        paths_by_format[_SUFFIX_SYNONYMS.get(suffix, suffix)].append(path)
    if len(paths_by_format) < 2:
        return
    *rare_formats, common_format = sorted(paths_by_format.values(), key=len)
    candidates: dict[Signature, list[str]] = defaultdict(list)
    for path in (path for paths in rare_formats for path in paths):
        if signature := _read_signature(path):
            candidates[signature].append(path)
    shapes = {shape for shape, _ in candidates}
    for path in common_format:
        if (signature := _read_signature(path, shapes)) and signature in candidates:
            candidates[signature].append(path)
    for group in candidates.values():
        yield from _group_duplicates(group, hash_pixels)


def _read_signature(path: str, shapes: Container[Shape] | None = None) -> Signature | None:
    """Return a file's signature, or None if it is unreadable or its shape is not in `shapes`."""
    with suppress(OSError, ValueError, struct.error):
        with open(path, "rb", buffering=0) as file:
            header = file.read(_HEADER_BYTES) or b""
        if signature := _decode_png_prefix(header) or _decode_jpeg_prefix(header):
            return signature
    with suppress(OSError, ValueError):
        if detect_image_kind(path) == "slide":
            slide = Slide(path)
            if shapes is None or slide.shape in shapes:
                size = min(slide.shape[1], _PREFIX_PIXELS), 1
                return _make_signature(slide.shape, slide.read((0, 0), size))
        elif shapes is None or (shape := _read_tile_shape(path)) is None or shape in shapes:
            pixels = Tile(path).load().rgb
            return _make_signature(pixels.shape[:2], pixels)
    return None


def _read_tile_shape(path: str) -> Shape | None:
    with suppress(OSError), Image.open(path) as image:
        return image.height, image.width
    return None


def _make_signature(shape: Shape, pixels: np.ndarray) -> Signature:
    return shape, to_uint8(pixels[:1, :_PREFIX_PIXELS]).tobytes()


def _decode_png_prefix(header: bytes) -> Signature | None:
    """Decode the first pixels of an 8-bit, non-interlaced color PNG, or return None."""
    if not header.startswith(b"\x89PNG"):
        return None
    width, height, depth, color_type, is_interlaced = struct.unpack_from(">IIBB2xB", header, 16)
    if depth != 8 or color_type not in _PNG_MODES or is_interlaced:
        return None
    offset = 8
    while (chunk := struct.unpack_from(">I4s", header, offset))[1] != b"IDAT":
        if chunk[1] == b"tRNS":
            return None
        offset += chunk[0] + 12
    # The first row's filter refers only to pixels on the left, so any prefix of it decodes.
    mode, size = _PNG_MODES[color_type], (min(width, _PREFIX_PIXELS), 1)
    image = Image.frombytes(mode, size, header[offset + 8 :][: chunk[0]], "zip", mode)
    return _make_signature((height, width), np.asarray(image))


def _decode_jpeg_prefix(header: bytes) -> Signature | None:
    """Decode the first row of blocks of a baseline color JPEG, or return None."""
    if not header.startswith(b"\xff\xd8"):
        return None
    offset = 2
    while (segment := struct.unpack_from(">HH", header, offset))[0] != 0xFFC0:  # start of frame
        if segment[0] == 0xFFDA:  # start of scan
            return None
        offset += segment[1] + 2
    height, width, channel_count = struct.unpack_from(">HHB", header, offset + 5)
    # The rest of the header must be long enough for the blocks of the first pixels.
    if channel_count != 3 or offset > _HEADER_BYTES // 4:
        return None
    new_height = struct.pack(">H", min(height, _JPEG_BLOCK_HEIGHT))
    data = header[: offset + 5] + new_height + header[offset + 7 :] + b"\xff\xd9"
    return _make_signature((height, width), simplejpeg.decode_jpeg(data, strict=False))
