import struct

import numpy as np
import pytest
import pyvips
import tifffile
from PIL import Image

from histofeat._data import is_case, is_slide
from histofeat.exceptions import ImageReadError
from histofeat.io import Slide, Tile, detect_image_kind


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "bmp"])
def test_small_image_is_a_tile(images, tmp_path, suffix):
    path = tmp_path / f"image.{suffix}"
    Image.fromarray(images[0]).save(path)
    assert detect_image_kind(path) == "tile"
    assert Slide(path).is_plain_image


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
@pytest.mark.parametrize(("height", "expected"), [(2048, "tile"), (2049, "slide")])
def test_pixel_limit_separates_tiles_from_slides(tmp_path, suffix, height, expected):
    path = tmp_path / f"image.{suffix}"
    options = {"compression": "packbits"} if suffix == "tif" else {}
    pyvips.Image.black(32768, height).write_to_file(str(path), **options)
    assert detect_image_kind(path) == expected
    assert Slide(path).is_plain_image == (expected == "tile")


@pytest.mark.parametrize(
    ("second_shape", "options", "expected"),
    [((32, 32), {}, "slide"), ((10, 50), {}, "tile"), ((10, 50), {"tile": (16, 16)}, "slide")],
)
def test_pyramidal_or_tiled_tiff_is_a_slide(tmp_path, second_shape, options, expected):
    with tifffile.TiffWriter(tmp_path / "pages.tif") as tiff:
        for shape in ((64, 64), second_shape):
            tiff.write(np.zeros((*shape, 3), np.uint8), metadata=None, **options)
    assert detect_image_kind(tmp_path / "pages.tif") == expected


def test_vendor_format_is_a_slide_under_any_name(data, tmp_path):
    for name in ("CMU-1-Small-Region.svs", "multi_frame_jpeg_camelyon_challenge_image.dcm"):
        (tmp_path / "renamed").write_bytes((data / "slides" / name).read_bytes())
        assert detect_image_kind(tmp_path / "renamed") == "slide"


def test_unreadable_files(tmp_path):
    assert detect_image_kind(tmp_path / "missing.SVS") == "slide"
    with pytest.raises(FileNotFoundError):
        detect_image_kind(tmp_path / "missing.png")
    for content in (b"", b"\x89PNG", b"\xff\xd8\xff", b"RIFF"):
        (tmp_path / "truncated").write_bytes(content)
        assert detect_image_kind(tmp_path / "truncated") == "tile"
    (tmp_path / "truncated.tif").write_bytes(b"II*\0" + struct.pack("<I", 8) + b"\x09")
    with pytest.raises(ImageReadError) as caught:
        detect_image_kind(tmp_path / "truncated.tif")
    assert caught.value.source == str(tmp_path / "truncated.tif")


def test_row_types_are_identified_by_class_not_by_attributes(images):
    lookalike = type("Lookalike", (), {"level_downsamples": (1,), "with_step": None})()
    assert is_slide(Slide(images[0]))
    assert not any(is_slide(row) or is_case(row) for row in (lookalike, Tile(images[0]), Slide))
