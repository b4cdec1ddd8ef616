"""Decode an image file completely, or raise an error."""

import io
import os
import struct

import cv2
import numpy as np
import simplejpeg
import tifffile
from PIL import Image

from histofeat.exceptions import ImageReadError

from ._conversion import TOO_LARGE_MESSAGE, check_tile_size, to_uint8

SLIDE_SUFFIXES = (
    ".svs",
    ".ndpi",
    ".mrxs",
    ".scn",
    ".dcm",
    ".bif",
    ".svslide",
    ".vms",
    ".vmu",
    ".czi",
)
_MAX_FILE_BYTES = 2**30
TIFF_SUFFIXES = (".tif", ".tiff")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DECODE_ERROR_MESSAGE = (
    "the file is truncated, damaged, or not a PNG, JPEG, TIFF, WebP or BMP image. "
    "Replace it, or remove it from the cohort."
)


def has_slide_suffix(path: str) -> bool:
    """Return whether `path` ends in the suffix of a scanner's format."""
    return path.lower().endswith(SLIDE_SUFFIXES)


def read_image(path: str) -> np.ndarray:
    """Decode an image file, and convert it with `to_uint8`."""
    if has_slide_suffix(path):
        raise ImageReadError(
            "the file is a whole slide. Put TileSampler first, to cut it into tiles."
        )
    data = _read_bytes(path)
    if data.startswith(TIFF_SIGNATURES):
        return to_uint8(_decode_tiff(data))
    try:
        header = Image.open(io.BytesIO(data))  # OpenCV cannot read only the header
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise ImageReadError(f"the image {TOO_LARGE_MESSAGE}") from None
    except OSError, ValueError:
        raise ImageReadError(_DECODE_ERROR_MESSAGE) from None
    check_tile_size(*header.size)
    if header.format == "JPEG" and header.mode != "CMYK":
        try:
            # simplejpeg raises on corrupt data, whereas OpenCV fills the gap with gray.
            return to_uint8(simplejpeg.decode_jpeg(data))
        except ValueError as error:
            raise ImageReadError(_DECODE_ERROR_MESSAGE) from error
    return to_uint8(_decode_with_opencv(data))


def check_not_a_stack(pages: tifffile.TiffPages | list[tifffile.TiffPage]) -> None:
    """Raise ImageReadError if the pages of a TIFF are separate channels or planes."""
    if pages[0].samplesperpixel == 1 and len(pages) > 1 and pages[1].shape == pages[0].shape:
        raise ImageReadError(
            "the file contains a stack of planes or channels. Export it as one RGB image."
        )


def _decode_tiff(data: bytes) -> np.ndarray:
    try:
        with tifffile.TiffFile(io.BytesIO(data)) as tiff:
            page = tiff.pages.first
            check_tile_size(page.imagewidth, page.imagelength)
            check_not_a_stack(tiff.pages)
            if page.axes == "SYX" and page.bitspersample > 8:  # OpenCV misreads these
                return np.moveaxis(page.asarray(), 0, 2)
    except (tifffile.TiffFileError, IndexError, struct.error) as error:
        raise ImageReadError(_DECODE_ERROR_MESSAGE) from error
    image = _decode_with_opencv(data)
    # OpenCV returns 8-bit TIFFs with premultiplied alpha.
    has_alpha = image.shape[2:] == (4,) and image.dtype == np.uint8
    return cv2.cvtColor(image, cv2.COLOR_mRGBA2RGBA) if has_alpha else image


def _decode_with_opencv(data: bytes) -> np.ndarray:
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error as error:
        raise ImageReadError(_DECODE_ERROR_MESSAGE) from error
    if image is None:
        raise ImageReadError(_DECODE_ERROR_MESSAGE)
    if image.shape[2:] not in ((3,), (4,)):
        return image
    if image.dtype != np.uint8:
        return image[..., [2, 1, 0, 3][: image.shape[2]]]
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB if image.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


def _read_bytes(path: str) -> bytes:
    # Each system call releases the GIL, and `open` makes over twice as many as this code.
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        size = os.fstat(descriptor).st_size
        if size > _MAX_FILE_BYTES:
            raise ImageReadError(f"the file {TOO_LARGE_MESSAGE}")
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)
