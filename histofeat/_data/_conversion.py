"""Dtype, channel and alpha rules that convert an array to 8-bit grayscale or RGB."""

import numpy as np
from PIL import Image

from histofeat.exceptions import ImageReadError

MAX_PIXELS = 8192**2
TOO_LARGE_MESSAGE = (
    f"is too large for one tile (the limit is {MAX_PIXELS:,} pixels). "
    "Cut it into tiles first, with TileSampler."
)


def as_read_only(array: np.ndarray) -> np.ndarray:
    """Return a C-contiguous, read-only view of `array`, or of a copy if it is not contiguous.

    Kernels receive only such arrays, so they cannot modify inputs, and Numba compiles one
    signature.
    """
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


def check_tile_size(width: int, height: int) -> None:
    """Raise ImageReadError if ``width * height`` exceeds `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise ImageReadError(f"the image {TOO_LARGE_MESSAGE}")


def to_uint8(image: np.ndarray, is_complete: bool = True) -> np.ndarray:
    """Convert an image to read-only uint8, of shape (height, width) or (height, width, 3).

    Alpha is composited over white. If `is_complete` is False, `image` is a crop, and the check that
    rejects uint16 images whose maximum is below 4096 is skipped.
    """
    if image.ndim not in (2, 3) or image.size == 0 or (image.ndim == 3 and image.shape[2] > 4):
        raise ImageReadError(
            f"the image has shape {image.shape}. It must be (height, width) or "
            "(height, width, channels), with grayscale, RGB or RGBA channels last."
        )
    check_tile_size(*image.shape[:2])
    if image.dtype != np.uint8:
        image = _rescale_to_uint8(image, is_complete)
    if image.ndim == 3 and image.shape[2] in (2, 4):
        image, alpha = image[..., :-1], image[..., -1:]
        if alpha.min() < 255:
            image = (255 - ((255 - image) * alpha.astype(np.uint16) + 127) // 255).astype(np.uint8)
    return as_read_only(image[..., 0] if image.shape[2:] == (1,) else image)


def _rescale_to_uint8(image: np.ndarray, is_complete: bool) -> np.ndarray:
    if image.dtype.kind not in "biuf":
        raise ImageReadError(
            f"the image has dtype {image.dtype}. It must be bool, integer or float."
        )
    low, high = image.min(), image.max()
    if image.dtype.kind in "bf":
        if not (low >= -1e-6 and high <= 1 + 1e-6):  # negated so that NaN also fails
            raise ImageReadError(
                f"a float image must have values in 0..1, not {low:g}..{high:g}. Divide it by its "
                "full-scale value, such as 255, and replace any NaN."
            )
        return np.rint(image * np.float32(255)).astype(np.uint8)
    if image.dtype.kind == "u" and image.dtype.itemsize == 2:
        if is_complete and high < 4096 and (image % 257).any():
            raise ImageReadError(
                f"white is 65535 in a uint16 image, but the maximum value is {high}, so the image "
                "would be read as black. Divide 8-bit values by 255, or 12-bit values by 4095."
            )
        return np.rint(image / np.float32(257)).astype(np.uint8)
    if low < 0 or high > 255:
        raise ImageReadError(
            f"an {image.dtype} image must have values in 0..255, not {low}..{high}. "
            "Convert it to uint8, to uint16, or to float in 0..1."
        )
    return image.astype(np.uint8)


def convert_pillow_image(image: Image.Image) -> np.ndarray:
    """Return the pixels of a Pillow image, with palettes and other color spaces as RGBA."""
    is_supported = image.mode in ("1", "L", "LA", "RGB", "RGBA", "F") or image.mode.startswith("I")
    return np.asarray(image if is_supported else image.convert("RGBA"))
