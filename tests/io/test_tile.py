import pickle
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from histofeat.io import Tile


def test_is_a_small_lazy_immutable_description(files, images, reads):
    tile = Tile(files[0], mpp=0.5)
    copy = pickle.loads(pickle.dumps(tile))
    assert len(pickle.dumps(tile)) < 500
    assert reads == []
    assert copy.mpp == 0.5
    np.testing.assert_array_equal(copy, images[0])
    with pytest.raises(AttributeError):
        tile.mpp = 1


def test_survives_a_change_of_directory(files, images, monkeypatch):
    monkeypatch.chdir(files[0].parent)
    tile = Tile(files[0].name)
    monkeypatch.chdir("/")
    np.testing.assert_array_equal(tile, images[0])


def test_asarray_returns_a_copy(images):
    np.asarray(Tile(images[0]))[:] = 0
    assert images[0].any()


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [("png", mode) for mode in ("RGB", "L", "P", "1", "RGBA", "LA")]
    + [("tif", "RGB"), ("tif", "RGBA"), ("tif", "CMYK"), ("bmp", "RGB"), ("jpg", "RGB")],
)
def test_file_agrees_with_pillow_on_white(images, tmp_path, suffix, mode):
    alpha = np.resize(np.uint8([0, 100, 255]), images[0].shape[:2])
    path = tmp_path / f"größe 1.{suffix}"
    Image.fromarray(np.dstack([images[0], alpha])).convert(mode).save(path)
    with Image.open(path) as image:
        white = Image.new("RGBA", image.size, "white")
        expected = np.asarray(Image.alpha_composite(white, image.convert("RGBA")))[..., :3]
        for source in (path, image):
            np.testing.assert_allclose(np.asarray(Tile(source), int), expected, atol=1)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bit_file(images, tmp_path, suffix):
    cv2.imwrite(str(tmp_path / f"16bit.{suffix}"), images[0][..., ::-1] * np.uint16(257))
    np.testing.assert_array_equal(Tile(tmp_path / f"16bit.{suffix}"), images[0])


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "bmp"])
@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.95])
def test_truncated_file_raises(images, tmp_path, suffix, fraction):
    path = tmp_path / f"partial.{suffix}"
    Image.fromarray(images[0]).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(ValueError, match=rf"partial\.{suffix}.*truncated"):
        np.asarray(Tile(path))


@pytest.mark.parametrize("side_length", [9_000, 12_000, 100_000])
def test_oversized_image_is_rejected_by_its_header(files, side_length):
    data = bytearray(files[0].read_bytes())
    data[16:24] = struct.pack(">II", side_length, side_length)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    files[0].write_bytes(data)
    with pytest.raises(ValueError, match=r"too large.*TileSampler"):
        np.asarray(Tile(files[0]))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.full((4, 4), np.nan), "NaN"),
        (np.full((4, 4), -0.5), r"0\.\.1"),
        (np.full((4, 4), 200, np.uint16), "read as black"),
        (np.full((4, 4), 300), r"0\.\.255"),
        (np.zeros((3, 20, 20), np.uint8), "channels last"),
        (np.zeros((0, 5), np.uint8), "shape"),
        (np.zeros((4, 4), complex), "dtype"),
    ],
)
def test_ambiguous_array_raises(array, message):
    with pytest.raises(ValueError, match=message):
        np.asarray(Tile(array))


@pytest.mark.parametrize("mpp", [0, -1, np.nan, "0.5"])
def test_invalid_scale_raises(images, mpp):
    with pytest.raises(ValueError, match="mpp"):
        Tile(images[0], mpp=mpp)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4", "f8"])
@pytest.mark.parametrize("planar", [False, True])
def test_tiff_layouts(images, tmp_path, dtype, planar):
    pixels = (images[0] * {"u1": 1.0, "u2": 257.0}.get(dtype, 1 / 255)).astype(dtype)
    layout = (
        {"data": np.moveaxis(pixels, 2, 0), "planarconfig": "separate"}
        if planar
        else {"data": pixels}
    )
    tifffile.imwrite(tmp_path / "tile.tif", photometric="rgb", **layout)
    np.testing.assert_array_equal(Tile(tmp_path / "tile.tif"), images[0])


def test_stack_of_channels_raises(images, tmp_path):
    tifffile.imwrite(tmp_path / "composite.tif", np.moveaxis(images[0], 2, 0), imagej=True)
    with pytest.raises(ValueError, match="one RGB image"):
        np.asarray(Tile(tmp_path / "composite.tif"))


def test_jpeg_with_missing_bytes_raises(make_image, tmp_path):
    data = cv2.imencode(".jpg", make_image(0, 200, 200))[1].tobytes()
    (tmp_path / "gap.jpg").write_bytes(data[: len(data) // 2] + data[-500:])
    with pytest.raises(ValueError, match="damaged"):
        np.asarray(Tile(tmp_path / "gap.jpg"))
