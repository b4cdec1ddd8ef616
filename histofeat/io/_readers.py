"""Readers of slide files. Each returns RGB pixels from one pyramid level."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from histofeat._data import Box, Pixels, to_uint8
from histofeat._utils import release_aligned_buffers
from histofeat.exceptions import ImageReadError

MAX_SIDE_LENGTH = 500_000
_MAX_RETAINED_BYTES = 2**22  # a libvips region retains the buffer of its last read
MAX_UNTILED_PIXELS = 100_000**2

type Size = tuple[int, int]  # width, height


@dataclass(frozen=True)
class Layout:
    """The metadata of a slide: level sizes, scale, ICC profile and origin."""

    sizes: Sequence[Size]
    mpp: float | None = None
    profile: bytes | None = None
    origin: tuple[int, int] = (0, 0)  # of the scanned area, on the file's canvas
    is_plain_image: bool = False

    def __post_init__(self) -> None:
        width, height = self.sizes[0]
        if not 0 < min(width, height) <= max(width, height) <= MAX_SIDE_LENGTH:
            raise ImageReadError(
                f"the file declares {width:,} × {height:,} pixels, and each side must be from 1 "
                f"to {MAX_SIDE_LENGTH:,}."
            )


def compute_downsample(level_size: Size, base_size: Size) -> float:
    """Return the downsample factor of a level, as an integer if its size is within 1 px of that."""
    factor = sum(base_size) / sum(level_size)
    rounded = max(1, round(factor))
    for candidate in (2 ** round(np.log2(rounded)), rounded):
        if all(
            abs(base_length / candidate - level_length) <= 1
            for base_length, level_length in zip(base_size, level_size, strict=True)
        ):
            return float(candidate)
    return factor


def get_plausible_mpp(x: Any, y: Any, *, from_scanner: bool) -> float | None:
    """Return the mean of the recorded scales `x` and `y`, or None if they are implausible.

    Implausible values are non-square pixels, default print resolutions (72 dpi is 353 µm, 1200 dpi
    is 21 µm) and unit errors. Scales above 20 µm per pixel are accepted only if `from_scanner` is
    True, for a scanner's overview images.
    """
    try:
        x, y = float(x), float(y)
    except TypeError, ValueError:
        return None
    is_square = abs(x - y) <= 0.02 * x
    return (x + y) / 2 if is_square and 0.05 <= x <= (80 if from_scanner else 20) else None


class Reader:
    """A thread-safe reader of the pixels of one slide."""

    layout: Layout

    def read(self, level: int, box: Box) -> np.ndarray:
        """Return `box`, which must be within `level`, as RGB uint8, or raise ImageReadError."""
        raise NotImplementedError


class ArrayReader(Reader):
    """A reader of an array in memory."""

    def __init__(self, image: np.ndarray) -> None:
        if image.ndim not in (2, 3) or image.shape[2:] > (4,):
            to_uint8(image)  # raises the error for an invalid shape
        if image.dtype == np.uint16:
            # Converting a sample rejects 12-bit values.
            to_uint8(image[:: 1 + len(image) // 64, :: 1 + image.shape[1] // 64])
        self.image = image
        self.layout = Layout([(image.shape[1], image.shape[0])], is_plain_image=True)

    def read(self, level: int, box: Box) -> np.ndarray:
        x, y, width, height = box
        return Pixels(to_uint8(self.image[y : y + height, x : x + width], is_complete=False)).rgb


class VipsReader(Reader):
    """A libvips reader of TIFF, PNG or JPEG. It decodes an untiled file to a temporary file."""

    def __init__(
        self, path: str, layout: Layout | None = None, levels: Sequence[dict[str, int]] = ({},)
    ) -> None:
        import pyvips

        # The libvips cache would keep files open, and return stale pixels of overwritten ones.
        pyvips.cache_set_max(0)
        try:
            self._levels = [
                pyvips.Image.new_from_file(path, fail_on="warning", **level) for level in levels
            ]
        except pyvips.Error as error:
            raise make_read_error(error) from error
        self._thread_local = threading.local()
        image = self._levels[0]
        fields = image.get_fields()
        if "tile-width" not in fields and image.width * image.height > MAX_UNTILED_PIXELS:
            raise ImageReadError(
                f"the file declares {image.width:,} × {image.height:,} pixels, and the limit for "
                f"an untiled file is {MAX_UNTILED_PIXELS:,} pixels."
            )
        if image.interpretation == "cmyk":
            self._levels = [level.colourspace("srgb") for level in self._levels]
        self.layout = layout or Layout(
            [(image.width, image.height)],
            get_plausible_mpp(
                1000 / (image.xres or 1), 1000 / (image.yres or 1), from_scanner=False
            ),
            image.get("icc-profile-data") if "icc-profile-data" in fields else None,
        )
        self._dtype = {"uchar": np.uint8, "ushort": np.uint16, "float": np.float32}.get(
            image.format
        )
        if self._dtype is None:
            raise ImageReadError(
                f"the pixels are of type {image.format}. Convert the file to 8-bit RGB."
            )
        if self._dtype is np.uint16 and (max_value := int(self._levels[-1].max())) % 257:
            to_uint8(np.full((1, 1), max_value, np.uint16))  # rejects 12-bit values

    def read(self, level: int, box: Box) -> np.ndarray:
        import pyvips

        # Creating a region per read would allocate another buffer, and take 25% longer.
        regions = vars(self._thread_local).setdefault("regions", {})
        try:
            region = regions.pop(level, None) or pyvips.Region.new(self._levels[level])
            data = region.fetch(*box)
        except pyvips.Error as error:
            raise make_read_error(error) from error
        if len(data) <= _MAX_RETAINED_BYTES:
            regions[level] = region
        release_aligned_buffers(len(data))
        return Pixels(
            to_uint8(
                np.frombuffer(data, self._dtype).reshape(box[3], box[2], -1), is_complete=False
            )
        ).rgb


class OpenSlideReader(Reader):
    """An OpenSlide reader of vendor formats, cropped to the scanned bounds."""

    def __init__(self, path: str, mpp: float | None = None) -> None:
        import openslide

        try:
            self._slide = slide = openslide.OpenSlide(path)
        except openslide.OpenSlideError as error:
            raise make_read_error(error) from error
        properties = slide.properties
        x, y, width, height = (
            int(properties.get(f"openslide.bounds-{name}", default))
            for name, default in zip(
                ("x", "y", "width", "height"), (0, 0, *slide.dimensions), strict=True
            )
        )
        fraction_x, fraction_y = width / slide.dimensions[0], height / slide.dimensions[1]
        sizes = [(round(w * fraction_x), round(h * fraction_y)) for w, h in slide.level_dimensions]
        recorded_mpp = properties.get("openslide.mpp-x"), properties.get("openslide.mpp-y")
        from_scanner = properties["openslide.vendor"] != "generic-tiff"
        self.layout = Layout(
            [size for size in sizes if min(size) > 0],
            mpp or get_plausible_mpp(*recorded_mpp, from_scanner=from_scanner),
            slide.color_profile.tobytes() if slide.color_profile else None,
            (x, y),
        )

    def read(self, level: int, box: Box) -> np.ndarray:
        import openslide

        factor, (left, top) = self._slide.level_downsamples[level], self.layout.origin
        corner = left + round(box[0] * factor), top + round(box[1] * factor)
        try:
            rgba = np.asarray(self._slide.read_region(corner, level, box[2:]))
        except openslide.OpenSlideError as error:
            raise make_read_error(error) from error
        is_opaque = rgba[..., 3].min() == 255
        return cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB) if is_opaque else to_uint8(rgba)


def detect_vendor(path: str) -> str | None:
    """Return OpenSlide's name for the format of a file, or None if it does not recognize it."""
    import openslide

    return openslide.OpenSlide.detect_format(path)


def make_read_error(cause: object) -> ImageReadError:
    """Return the error for a file that a reader cannot decode because of `cause`."""
    return ImageReadError(
        f"the file is truncated, damaged or not a slide ({' '.join(str(cause).split())}). "
        "Copy it again, or remove it from the cohort."
    )
