"""`Slide`: one interface, in physical units, to a whole-slide image of any format."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import shapely
from PIL import Image, ImageCms

from histofeat._cache import hash_array, hash_file_status, hash_values
from histofeat._data import (
    UNKNOWN_SCALE_MESSAGE,
    ArraySource,
    BaseSlide,
    Box,
    FilePath,
    ImageLike,
    Source,
    Tile,
    as_read_only,
    check_tile_size,
    compute_scaled_size,
    resize_image,
)
from histofeat._utils import check_integer, check_positive, raise_with_context
from histofeat.exceptions import ImageReadError, UnknownScaleError

from ._annotations import Annotations
from ._read_annotations import read_annotations
from ._reader_cache import get_layout, get_reader
from ._readers import Layout, Reader, Size, compute_downsample

_MAX_BLOCK_LENGTH = 2048  # maximum side length that is decoded at once for a downsampled view


class Slide(BaseSlide):
    """A whole-slide image that is read one region at a time.

    A slide keeps no file open, so it can be pickled and shared between threads. Positions are
    level-0 ``(x, y)`` pixels from the corner of the scanned area, as in QuPath.

    Parameters
    ----------
    path : path, array, PIL image, Tile or Slide
        An SVS, NDPI, MIRAX, SCN, DICOM, TIFF, OME-TIFF, PNG or JPEG file, or an image.
    mpp : float, optional
        Micrometers per pixel at level 0. It overrides the scale that the file records.
    annotations : path, Annotations or mapping of class names to geometry, optional
        The slide's annotations. A path is read by `read_annotations` on first use.
    apply_icc : bool, default False
        Whether to convert colors to sRGB with the file's ICC profile, if it has one.
    lazy : bool, default False
        Whether to defer opening the file until its metadata or pixels are needed.

    Examples
    --------
    >>> slide = Slide(np.ones((300, 400)), mpp=0.25)
    >>> slide.shape, slide.read((100, 0), (64, 32), mpp=0.5).shape
    ((300, 400), (32, 64, 3))
    """

    def __init__(
        self,
        path: ImageLike | Slide,
        mpp: float | None = None,
        annotations: FilePath | Mapping[str, shapely.Geometry] | None = None,
        *,
        apply_icc: bool = False,
        lazy: bool = False,
    ) -> None:
        if isinstance(path, Slide):
            annotations = path._annotations if annotations is None else annotations
            apply_icc = apply_icc or path._apply_icc
            path = path._image
        self._image: Tile = Tile(path, mpp)
        if isinstance(annotations, str | os.PathLike):
            annotations = os.path.abspath(os.path.expanduser(annotations))
        elif isinstance(annotations, Mapping) and not isinstance(annotations, Annotations):
            annotations = Annotations(annotations)
        elif not isinstance(annotations, Annotations | None):
            raise TypeError(f"annotations must be a path or a mapping, not {annotations!r:.60}.")
        self._annotations: str | Annotations | None = annotations
        self._apply_icc: bool = bool(apply_icc)
        if not lazy:
            self._get_layout()

    @property
    def path(self) -> str | None:
        """The path of the file, or None for an image in memory."""
        return self._image.path

    @property
    def mpp(self) -> float | None:
        """Micrometers per pixel at level 0, or None if no plausible scale is known."""
        return self._image.mpp or self._get_layout().mpp

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width at level 0."""
        return self._get_layout().sizes[0][::-1]

    @property
    def level_downsamples(self) -> tuple[float, ...]:
        """The downsample factor of each pyramid level, relative to level 0."""
        return _compute_downsamples(tuple(self._get_layout().sizes))

    @property
    def is_plain_image(self) -> bool:
        """Whether this is an image in memory, or a file that is classified as a tile."""
        return self._get_layout().is_plain_image

    @property
    def annotations(self) -> Annotations | None:
        """The annotations in this slide's coordinates, or None."""
        annotations = self._annotations
        if isinstance(annotations, str):
            annotations = _read_cached_annotations(annotations, hash_file_status(annotations))
        x, y = self._get_layout().origin
        return (
            annotations.shifted(-x, -y)
            if annotations and annotations.from_canvas and (x or y)
            else annotations
        )

    def downsample(self, mpp: float | None) -> float:
        """Return the downsample factor of a scale, relative to level 0.

        Parameters
        ----------
        mpp : float or None
            Micrometers per pixel, or None for level 0.

        Returns
        -------
        float
            `mpp` divided by the slide's scale, which must be known unless `mpp` is None.
        """
        if mpp is None:
            return 1.0
        if self.mpp is None:
            raise UnknownScaleError(
                UNKNOWN_SCALE_MESSAGE, source=str(self._image.source), parameter="mpp"
            )
        return check_positive("mpp", mpp) / self.mpp

    def read(self, position: tuple[int, int], size: Size, mpp: float | None = None) -> np.ndarray:
        """Read a region. Pixels that are outside the slide or were not scanned are white.

        Parameters
        ----------
        position : (x, y)
            The top left corner, in level-0 pixels.
        size : (width, height)
            The size of the result, in pixels.
        mpp : float, optional
            The scale of the result, which is resampled from the nearest finer level. By default,
            the scale of level 0.

        Returns
        -------
        uint8 array of shape (height, width, 3)
            The RGB pixels.
        """
        return np.asarray(self.tile(position, size, mpp))

    def tile(self, position: tuple[int, int], size: Size, mpp: float | None = None) -> Tile:
        """Return the region of `read` as a lazy tile.

        Parameters
        ----------
        position : (x, y)
            The top left corner, in level-0 pixels.
        size : (width, height)
            The size of the tile, in pixels.
        mpp : float, optional
            The scale of the tile. By default, the scale of level 0.

        Returns
        -------
        Tile
            The region. No pixels are read until it is loaded.

        Examples
        --------
        >>> Slide(np.ones((300, 400)), mpp=0.25).tile((100, 0), (64, 32)).position
        (100, 0)
        """
        if np.shape(position) != (2,) or np.shape(size) != (2,):
            raise ValueError(
                f"position must be (x, y) and size (width, height), not {position!r} and {size!r}."
            )
        x, y = (check_integer("position", value, -(2**31)) for value in position)
        width, height = (check_integer("size", value, 1) for value in size)
        downsample, shape = self.downsample(mpp), self.shape
        if not (-width * downsample < x < shape[1] and -height * downsample < y < shape[0]):
            raise ValueError(f"The region at {(x, y)} is outside {self!r}.")
        return Region(self, x, y, (width, height), downsample).tile(mpp or self.mpp)

    def whole(self, downsample: float) -> Tile:
        """Return the entire slide as a lazy, downsampled tile.

        Parameters
        ----------
        downsample : float
            The width of a pixel of the tile, in level-0 pixels.

        Returns
        -------
        Tile
            The downsampled slide.
        """
        height, width = self.shape
        size = compute_scaled_size(width, height, check_positive("downsample", downsample))
        return Tile(Region(self, 0, 0, size, downsample), self.mpp and self.mpp * downsample)

    def thumbnail(self, max_side: int = 1024) -> np.ndarray:
        """Read a downsampled image of the entire slide.

        Parameters
        ----------
        max_side : int, default 1024
            The maximum length of the longer side, in pixels.

        Returns
        -------
        uint8 array of shape (height, width, 3)
            The RGB pixels.

        Examples
        --------
        >>> Slide(np.ones((300, 400))).thumbnail(100).shape
        (75, 100, 3)
        """
        return np.asarray(
            self.whole(max(1, max(self.shape) / check_integer("max_side", max_side, 1)))
        )

    def identity(self) -> bytes | None:
        """Return a digest that changes whenever the pixels or the scale change.

        Returns
        -------
        bytes or None
            The digest, or None if the image cannot be cached.
        """
        identity = self._image.identity()
        return identity and identity + bytes([self._apply_icc])

    def __repr__(self) -> str:
        height, width = self.shape
        return f"Slide({self._image.source}, {width} × {height} px, mpp={self.mpp})"

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        Image.fromarray(self.thumbnail(512)).save(buffer, "PNG")
        return buffer.getvalue()

    def _as_tile(self) -> Tile:
        """Return a plain image as a tile that is decoded directly, without a slide reader."""
        return self.whole(1) if self._apply_icc else Tile(self._image, self.mpp)

    def _get_layout(self) -> Layout:
        try:
            return get_layout(self._image)
        except ValueError as error:
            raise_with_context(error, self._image.source, error_type=ImageReadError)


@dataclass(frozen=True, slots=True, eq=False)
class Region(Source):
    """A rectangle of a slide: the `source` of the tiles that are cut from it.

    Parameters
    ----------
    slide : Slide
        The slide to read from.
    x, y : float
        The top left corner, in level-0 pixels.
    size : (width, height)
        The size of the region, in its own pixels.
    downsample : float
        The width of a pixel of the region, in level-0 pixels.

    Examples
    --------
    >>> Region(Slide(np.ones((300, 400))), 100, 0, (64, 32), downsample=2).read().shape
    (32, 64, 3)
    """

    slide: Slide
    x: float
    y: float
    size: Size
    downsample: float

    @property
    def path(self) -> str | None:
        """The path of the slide's file, or None."""
        return self.slide.path

    def tile(self, mpp: float | None) -> Tile:
        """Return the region as a lazy tile.

        Parameters
        ----------
        mpp : float or None
            The scale to record in the tile.

        Returns
        -------
        Tile
            The tile. If `slide` wraps another tile, the position refers to that tile's slide.
        """
        parent = self.slide._image
        (left, top), scale = parent.position, getattr(parent.source, "downsample", 1)
        return Tile(self, mpp, position=(left + round(self.x * scale), top + round(self.y * scale)))

    def read(self) -> np.ndarray:
        check_tile_size(*self.size)
        reader = get_reader(self.slide._image)
        downsamples = _compute_downsamples(tuple(reader.layout.sizes))
        level = max(0, sum(factor <= 1.01 * self.downsample for factor in downsamples) - 1)
        corner = self.x / downsamples[level], self.y / downsamples[level]
        ratio = _snap_ratio(self.downsample / downsamples[level], max(self.size))
        image = _read_downsampled(reader, level, corner, self.size, ratio)
        if self.slide._apply_icc and reader.layout.profile:
            image = np.asarray(
                _build_srgb_transform(reader.layout.profile).apply(Image.fromarray(image))
            )
        return as_read_only(image)

    def identity(self) -> bytes | None:
        image = self.slide._image
        if isinstance(image.source, ArraySource) and not image.steps:
            # Hash only this region, because hashing the array per tile takes quadratic time.
            width, height = (
                length * self.downsample + 2 * self.downsample + 2 for length in self.size
            )
            rows = slice(max(int(self.y), 0), int(self.y + height))
            identity: bytes | None = hash_array(
                image.source.array[rows, max(int(self.x), 0) : int(self.x + width)]
            )
        else:
            identity = self.slide.identity()
        return identity and hash_values(identity, self.x, self.y, self.size, self.downsample)

    def view(self, downsample: float, box: Box | None = None) -> Source:
        x, y, width, height = box or (0, 0, *compute_scaled_size(*self.size, downsample))
        downsample *= self.downsample
        return Region(
            self.slide,
            self.x + x * downsample,
            self.y + y * downsample,
            (width, height),
            downsample,
        )

    def __str__(self) -> str:
        return f"{self.slide._image.source} at ({self.x:.0f}, {self.y:.0f})"


def _snap_ratio(ratio: float, length: int) -> float:
    """Round `ratio` if it is nearly an integer: resampling by 1.002 only adds uneven blur."""
    rounded = min(max(round(ratio), 1), 4)
    return rounded if abs(rounded / ratio - 1) <= min(0.005, 2 / length) else ratio


def _read_downsampled(
    reader: Reader, level: int, corner: tuple[float, float], size: Size, ratio: float
) -> np.ndarray:
    """Read `size` pixels from `level`, downsampled by `ratio`, in blocks to bound memory."""
    block_size = max(1, int(_MAX_BLOCK_LENGTH / ratio)) if ratio > 1 else max(size)

    def read_block(left: int, top: int) -> np.ndarray:
        right, bottom = min(left + block_size, size[0]), min(top + block_size, size[1])
        x0, x1 = (round(corner[0]) + round(edge * ratio) for edge in (left, right))
        y0, y1 = (round(corner[1]) + round(edge * ratio) for edge in (top, bottom))
        pixels = _read_padded(reader, level, (x0, y0, max(x1 - x0, 1), max(y1 - y0, 1)))
        return resize_image(pixels, (right - left, bottom - top))

    if max(size) <= block_size:
        return read_block(0, 0)
    out = np.empty((size[1], size[0], 3), np.uint8)
    for top in range(0, size[1], block_size):
        for left in range(0, size[0], block_size):
            out[top : top + block_size, left : left + block_size] = read_block(left, top)
    return out


def _read_padded(reader: Reader, level: int, box: Box) -> np.ndarray:
    x, y, width, height = box
    level_width, level_height = reader.layout.sizes[level]
    left, top, right, bottom = (
        max(x, 0),
        max(y, 0),
        min(x + width, level_width),
        min(y + height, level_height),
    )
    if (right - left, bottom - top) == (width, height):
        return reader.read(level, box)
    check_tile_size(width, height)
    out = np.full((height, width, 3), 255, np.uint8)
    if right > left and bottom > top:
        crop = reader.read(level, (left, top, right - left, bottom - top))
        out[top - y : bottom - y, left - x : right - x] = crop
    return out


@lru_cache(maxsize=256)
def _compute_downsamples(sizes: tuple[Size, ...]) -> tuple[float, ...]:
    return tuple(compute_downsample(size, sizes[0]) for size in sizes)


@lru_cache(maxsize=8)
def _build_srgb_transform(profile: bytes) -> ImageCms.ImageCmsTransform:
    # Little CMS's one-pixel cache is not thread-safe.
    return ImageCms.buildTransform(
        io.BytesIO(profile),
        ImageCms.createProfile("sRGB"),
        "RGB",
        "RGB",
        flags=ImageCms.Flags.NOCACHE,
    )


@lru_cache(maxsize=256)
def _read_cached_annotations(path: str, identity: bytes) -> Annotations:
    return read_annotations(path)
