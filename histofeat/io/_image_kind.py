"""The rule that classifies an image file as a tile or a slide."""

import os
import struct
from typing import BinaryIO, Literal

from PIL.JpegImagePlugin import JpegImageFile
from PIL.WebPImagePlugin import WebPImageFile

from histofeat._data import MAX_PIXELS, TIFF_SIGNATURES, FilePath, has_slide_suffix
from histofeat._utils import raise_with_context

from ._readers import detect_vendor
from ._tiff import is_tiff_slide

type ImageKind = Literal["tile", "slide"]

_PNG_HEADER = struct.Struct(">16xII")  # width and height, after the signature and the chunk's name
_PILLOW_FORMATS = {b"\xff\xd8": JpegImageFile, b"RI": WebPImageFile}


def detect_image_kind(path: FilePath) -> ImageKind:
    """Classify an image file from its suffix and header, without decoding pixels.

    A file is a slide if it has a scanner's suffix, is in a format that OpenSlide recognizes (which
    includes every tiled TIFF), has several pyramid levels, or has more than `MAX_PIXELS` pixels.
    A file of an unknown format is a tile, and fails when it is decoded.

    Parameters
    ----------
    path : path
        The image file. It is not opened if its suffix is a scanner's.

    Returns
    -------
    {"tile", "slide"}
        The kind of the file.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ImageReadError
        If the file is a TIFF with a damaged header.
    """
    path = os.path.expanduser(path)
    try:
        return "slide" if has_slide_suffix(path) or _has_slide_header(path) else "tile"
    except ValueError as error:
        raise_with_context(error, path)


def _has_slide_header(path: str) -> bool:
    with open(path, "rb") as file:
        header = file.read(_PNG_HEADER.size)
        file.seek(0)
        if header.startswith(TIFF_SIGNATURES):
            return is_tiff_slide(file, path)
        if size := _read_image_size(file, header):
            return size[0] * size[1] > MAX_PIXELS
    return detect_vendor(path) is not None


def _read_image_size(file: BinaryIO, header: bytes) -> tuple[int, ...] | None:
    """Return the width and height of a PNG, JPEG or WebP file, or None for any other file."""
    if header.startswith(b"\x89PNG") and len(header) == _PNG_HEADER.size:
        return _PNG_HEADER.unpack(header)
    # `Image.open` would warn about, or reject, exactly the sizes that identify a slide.
    image_class = _PILLOW_FORMATS.get(header[:2])
    try:
        return image_class(file).size if image_class else None
    except OSError, SyntaxError, ValueError:
        return None
