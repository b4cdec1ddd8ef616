import io
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import cv2
import numpy as np
import openslide
import pytest
import pyvips
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from histofeat.features import Haralick
from histofeat.io import (
    Slide,
    Tile,
    _reader_cache,
    _readers,
    write_deepzoom,
    write_geojson,
    write_tiles,
)

MPP_BY_REAL_SLIDE = {
    "CMU-1-Small-Region.svs": 0.499,
    "CMU-1-Small-Region.jpeg.tiff": None,
    "CropBreastSlide.tiff": None,
    "tcga-cr-7395-01a-01-ts1.svs": None,
    "multi_frame_jpeg_camelyon_challenge_image.dcm": 28.969,
}
OME = '<OME xmlns="urn:ome"><Image><Pixels {}/></Image></OME>'


@pytest.fixture(scope="module")
def rgb_image(make_image):
    return make_image(0, 601, 903)


def read_entire_slide(slide):
    return slide.read((0, 0), slide.shape[::-1])


@pytest.mark.slow
@pytest.mark.parametrize("name", MPP_BY_REAL_SLIDE)
def test_real_slide_equals_openslide(data, name):
    slide, reference = Slide(data / "slides" / name), openslide.OpenSlide(data / "slides" / name)
    assert slide.shape == reference.dimensions[::-1]
    assert slide.mpp == (
        MPP_BY_REAL_SLIDE[name] and pytest.approx(MPP_BY_REAL_SLIDE[name], rel=1e-4)
    )
    assert slide.level_downsamples == pytest.approx(reference.level_downsamples, rel=0.02)
    expected = np.asarray(reference.read_region((0, 0), 0, reference.dimensions))[..., :3]
    np.testing.assert_array_equal(read_entire_slide(slide), expected)
    np.testing.assert_array_equal(slide.read((233, 471), (300, 200)), expected[471:671, 233:533])
    thumbnail = slide.thumbnail(100)
    assert max(thumbnail.shape) == 100
    assert (
        abs(
            thumbnail
            - cv2.resize(expected, thumbnail.shape[1::-1], interpolation=cv2.INTER_AREA) / 1
        ).mean()
        < 4
    )


def test_real_ome_tiff_equals_pillow(data):
    path = data / "slides/bfconvert_LZW.ome.tiff"
    with Image.open(path) as expected:
        np.testing.assert_array_equal(read_entire_slide(Slide(path)), expected)
    assert Slide(path).mpp is None


@pytest.mark.parametrize("quality", [70, 95])  # with and without chroma subsampling
def test_jpeg_tiles_equal_openslide(rgb_image, write_slide, quality):
    path = write_slide(rgb_image, compression="jpeg", Q=quality, tile_width=48, tile_height=80)
    expected = np.asarray(openslide.OpenSlide(path).read_region((0, 0), 0, (903, 601)))[..., :3]
    padded = np.pad(expected, [(300, 300), (300, 300), (0, 0)], constant_values=255)

    @given(st.integers(-50, 902), st.integers(-50, 600), st.integers(51, 300), st.integers(51, 300))
    def check_region(x, y, width, height):
        actual = Slide(path).read((x, y), (width, height))
        np.testing.assert_array_equal(actual, padded[300 + y :, 300 + x :][:height, :width])

    check_region()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain.png", {}),
        ("plain.bmp", {}),
        ("strips.tif", {}),
        ("tiles.tif", {"tile": (64, 64), "compression": "zlib"}),
        ("private tag.tif", {"tile": (64, 64), "extratags": [(65100, "s", 0, "custom", True)]}),
        ("big.tif", {"tile": (64, 64), "bigtiff": True}),
        ("planes.tif", {"planarconfig": "separate"}),
        ("tiled planes.ome.tif", {"planarconfig": "separate", "tile": (64, 64)}),
    ],
)
def test_lossless_formats(rgb_image, tmp_path, name, options):
    if name.endswith("tif"):
        pixels = np.moveaxis(rgb_image, 2, 0) if "planarconfig" in options else rgb_image
        tifffile.imwrite(tmp_path / name, pixels, photometric="rgb", **options)
    else:
        Image.fromarray(rgb_image).save(tmp_path / name)
    np.testing.assert_array_equal(read_entire_slide(Slide(tmp_path / name)), rgb_image)


def test_transparent_and_unscanned_areas_are_white(rgb_image, write_slide, tmp_path):
    rgba = np.dstack([rgb_image, np.full(rgb_image.shape[:2], 255, np.uint8)])
    rgba[:64, 64:128] = 0
    tiles = (rgb_image[:64, :64], None)
    tifffile.imwrite(
        tmp_path / "sparse.tif", iter(tiles), shape=(64, 128, 3), dtype="u1", tile=(64, 64)
    )
    for path in (write_slide(rgba), tmp_path / "sparse.tif"):
        region = Slide(path).read((0, 0), (128, 64))
        assert (region[:, 64:] == 255).all()
        np.testing.assert_array_equal(region[:, :64], tiles[0])


@pytest.mark.parametrize("subifds", [0, 2])
def test_reads_the_nearest_finer_level(tmp_path, subifds):
    with tifffile.TiffWriter(tmp_path / "levels.tif") as tiff:
        for level, shape in enumerate([(1027, 2050), (256, 512), (64, 128)]):
            extra = {"subfiletype": 1} if level else {"subifds": subifds}
            tiff.write(np.full((*shape, 3), level, np.uint8), tile=(32, 32), metadata=None, **extra)
        tiff.write(np.full((100, 100, 3), 9, np.uint8), metadata=None)  # a label
    slide = Slide(tmp_path / "levels.tif", mpp=0.25)
    assert slide.level_downsamples == (1, 4, 16)
    levels = [slide.read((0, 0), (8, 8), mpp).max() for mpp in (0.1, 0.25, 0.9, 1, 3.9, 4, 9)]
    assert levels == [0, 0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("mpp", [0.25, 0.75, 1, 1.3, 2])
def test_positions_are_level_0_at_any_scale(write_slide, mpp):
    image = np.zeros((801, 1003, 3), np.uint8)
    image[400:440, 600:680] = 255
    region = Slide(write_slide(image)).read((520, 320), (round(100 / mpp),) * 2, mpp)
    y, x = np.nonzero(region[..., 0] > 127)
    box = np.array([x.min(), y.min(), x.max() + 1, y.max() + 1]) * mpp / 0.5
    np.testing.assert_allclose(box, [80, 80, 160, 120], atol=mpp / 0.5)


def test_nearly_equal_scale_is_not_resampled(rgb_image):
    np.testing.assert_array_equal(
        Slide(rgb_image, 0.499).read((0, 0), (512, 512), 0.5), rgb_image[:512, :512]
    )


def test_thumbnail_of_one_level_is_read_in_blocks(monkeypatch):
    image = np.random.default_rng(0).integers(0, 256, (3000, 5000), np.uint8)
    boxes, read = [], _readers.ArrayReader.read
    monkeypatch.setattr(_readers.ArrayReader, "read", lambda *a: boxes.append(a[2]) or read(*a))
    expected = image.reshape(300, 10, 500, 10).mean(axis=(1, 3))
    np.testing.assert_allclose(Slide(image).thumbnail(500)[..., 0], expected, atol=0.51)
    assert max(max(box[2:]) for box in boxes) <= 2048


@pytest.mark.parametrize(
    ("options", "mpp"),
    [
        ({}, None),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, None),
        ({"resolution": (10, 10), "resolutionunit": "centimeter"}, None),
        ({"resolution": (4e4, 2e4), "resolutionunit": "centimeter"}, None),
        ({"resolution": (4e4, 4e4), "resolutionunit": "centimeter"}, 0.25),
        (
            {
                "resolution": (2, 2),
                "resolutionunit": "none",
                "description": "ImageJ=1\nunit=micron",
            },
            0.5,
        ),
        ({"description": "Aperio Image Library\n64x64|AppMag = 20"}, None),
        ({"description": "Aperio Image Library\n64x64|MPP = 0,2520|"}, 0.252),
        ({"description": OME.format('PhysicalSizeX="0.3" PhysicalSizeY="0.3"')}, 0.3),
        ({"description": OME.format('PhysicalSizeX="352.7" PhysicalSizeY="352.7"')}, None),
        (
            {
                "description": OME.format(
                    'PhysicalSizeX="460" PhysicalSizeXUnit="nm" PhysicalSizeY="0.46"'
                )
            },
            0.46,
        ),
    ],
)
def test_recorded_scale(rgb_image, tmp_path, options, mpp):
    tifffile.imwrite(
        tmp_path / "scale.tif", rgb_image[:64, :64], tile=(32, 32), metadata=None, **options
    )
    assert Slide(tmp_path / "scale.tif").mpp == pytest.approx(mpp)
    assert Slide(tmp_path / "scale.tif", mpp=2).mpp == 2


def test_unknown_scale_error_names_mpp(files):
    with pytest.raises(ValueError, match=r"tile0\.png.*Slide\(path, mpp="):
        Slide(files[0]).read((0, 0), (8, 8), mpp=0.5)


def test_invalid_region_raises(rgb_image):
    for position, size, message in [
        ((903, 0), (8, 8), "outside"),
        ((0, 0), 8, "width"),
        ((0, 0), (10**5, 10**5), "too large"),
    ]:
        with pytest.raises(ValueError, match=message):
            Slide(rgb_image).read(position, size)


@pytest.mark.parametrize("fraction", [0, 0.001, 0.3, 0.7, 0.999])
@pytest.mark.parametrize("name", [*MPP_BY_REAL_SLIDE, "bfconvert_LZW.ome.tiff"])
def test_truncated_slide_raises(data, tmp_path, name, fraction):
    content = (data / "slides" / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(len(content) * fraction)])
    with pytest.raises(ValueError, match=rf"{name}.*truncated"):
        read_entire_slide(Slide(tmp_path / name))


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_truncated_png_or_jpeg_raises_on_every_read(rgb_image, tmp_path, suffix):
    path = tmp_path / f"partial.{suffix}"
    Image.fromarray(rgb_image).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    for _ in range(2):
        with pytest.raises(ValueError, match=rf"partial\.{suffix}.*truncated"):
            Slide(path).read((0, 500), (64, 64))


@pytest.mark.parametrize("compression", ["jpeg", "deflate"])
def test_zeroed_byte_range_raises(rgb_image, write_slide, compression):
    path = write_slide(rgb_image, compression=compression)
    content = bytearray(path.read_bytes())
    content[20_000:60_000] = bytes(40_000)
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        read_entire_slide(Slide(path))


def test_oversized_header_and_xml_entities_raise(rgb_image, tmp_path):
    path = tmp_path / "bad.tif"
    tifffile.imwrite(path, rgb_image[:32, :32], tile=(32, 32), metadata=None)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages[0].tags[tag].overwrite(2_000_000_000, dtype="I")
    with pytest.raises(ValueError, match=r"bad\.tif"):
        Slide(path)
    description = '<!DOCTYPE OME [<!ENTITY a "aa">]>' + OME.format('Name="&a;"')
    tifffile.imwrite(path, rgb_image[:32, :32], description=description, metadata=None)
    with pytest.raises(ValueError, match="entities"):
        Slide(path)


def test_stack_of_channels_raises(tmp_path):
    tifffile.imwrite(tmp_path / "dapi.ome.tif", np.zeros((2, 64, 64), np.uint8))
    with pytest.raises(ValueError, match="one RGB image"):
        Slide(tmp_path / "dapi.ome.tif")


@pytest.mark.parametrize("compression", ["jpeg", "deflate"])
def test_pickles_and_is_safe_across_threads(rgb_image, write_slide, compression):
    slide = Slide(write_slide(rgb_image, compression=compression))
    expected, copy = read_entire_slide(slide), pickle.loads(pickle.dumps(slide))
    corners = np.random.default_rng(0).integers(0, 500, (200, 2)).tolist()
    with ThreadPoolExecutor(8) as pool:
        for (x, y), region in zip(
            corners, pool.map(lambda c: copy.read(c, (99, 99)), corners), strict=True
        ):
            np.testing.assert_array_equal(region, expected[y : y + 99, x : x + 99])
    assert len(pickle.dumps(slide.tile((0, 0), (512, 512)))) < 1000


def test_overwritten_file_invalidates_caches(rgb_image, write_slide):
    slide = Slide(write_slide(rgb_image))
    tile = slide.tile((0, 0), (64, 64))
    before = Haralick().transform([tile])
    write_slide(rgb_image[::-1].copy())
    np.testing.assert_array_equal(read_entire_slide(slide), rgb_image[::-1])
    assert not np.allclose(Haralick().transform([tile]), before)


def test_reader_is_opened_once_and_other_files_do_not_wait(rgb_image, write_slide, monkeypatch):
    blocked_path, other_path = (str(write_slide(rgb_image, name)) for name in ("a.tif", "b.tif"))
    opened_paths, open_reader = [], _reader_cache._open_reader
    is_opening, may_finish = threading.Event(), threading.Event()

    def open_reader_blocking(image):
        opened_paths.append(image.path)
        if image.path == blocked_path:
            is_opening.set()
            assert may_finish.wait(20)
        return open_reader(image)

    monkeypatch.setattr(_reader_cache, "_open_reader", open_reader_blocking)
    with ThreadPoolExecutor(4) as pool:
        slides = pool.map(Slide, [blocked_path] * 4)
        assert is_opening.wait(20)
        Slide(other_path)
        may_finish.set()
        assert {slide.shape for slide in slides} == {rgb_image.shape[:2]}
    assert opened_paths == [blocked_path, other_path]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts open files as Linux does")
def test_open_files_are_bounded(rgb_image, write_slide):
    before = len(os.listdir("/proc/self/fd"))
    slides = [Slide(write_slide(rgb_image[:64, :64], f"{n}.tif")) for n in range(60)]
    assert all(slide.thumbnail().shape == (64, 64, 3) for slide in slides)
    assert len(os.listdir("/proc/self/fd")) < before + 15


def test_icc_profile_is_applied_on_request(rgb_image, write_slide):
    path = write_slide(rgb_image, profile="p3")
    with Image.open(path) as image:
        profile = pyvips.Image.new_from_file(str(path)).get("icc-profile-data")
        expected = ImageCms.profileToProfile(
            image, io.BytesIO(profile), ImageCms.createProfile("sRGB")
        )
    plain, converted = Slide(path), Slide(path, apply_icc=True)
    np.testing.assert_array_equal(read_entire_slide(plain), rgb_image)
    np.testing.assert_array_equal(read_entire_slide(converted), expected)
    rows = [Haralick().transform([slide.tile((0, 0), (64, 64))]) for slide in (plain, converted)]
    assert not np.allclose(*rows)


def test_coordinates_start_at_the_scanned_bounds(rgb_image, write_slide, monkeypatch, tmp_path):
    path = write_slide(rgb_image)
    bounds = {
        f"openslide.bounds-{k}": v
        for k, v in {"x": 100, "y": 40, "width": 600, "height": 400}.items()
    }
    monkeypatch.setattr(openslide.OpenSlide, "detect_format", lambda _: "leica")
    monkeypatch.setattr(openslide.OpenSlide, "properties", {"openslide.vendor": "leica", **bounds})
    corners = "".join(
        f'<Coordinate X="{x}" Y="{y}"/>' for x, y in [(100, 40), (110, 40), (110, 50)]
    )
    (tmp_path / "asap.xml").write_text(
        '<ASAP_Annotations><Annotations><Annotation Type="Polygon" PartOfGroup="tumor">'
        f"<Coordinates>{corners}</Coordinates></Annotation></Annotations></ASAP_Annotations>"
    )
    write_geojson({"tumor": shapely.box(0, 0, 10, 10)}, tmp_path / "qupath.geojson")
    for name in ("asap.xml", "qupath.geojson"):
        slide = Slide(path, annotations=tmp_path / name)
        assert slide.annotations["tumor"].bounds == (0, 0, 10, 10)
    np.testing.assert_array_equal(read_entire_slide(slide), rgb_image[40:440, 100:700])


def test_repr_png_returns_a_thumbnail(rgb_image):
    png = np.frombuffer(Slide(rgb_image)._repr_png_(), np.uint8)
    assert cv2.imdecode(png, cv2.IMREAD_COLOR).shape == (341, 512, 3)


def test_slide_passed_as_a_tile_error_names_the_sampler(rgb_image, data):
    with pytest.raises(TypeError, match="TileSampler"):
        Haralick().transform([Slide(rgb_image)])
    with pytest.raises(ValueError, match="TileSampler"):
        Haralick().transform([data / "slides/CMU-1-Small-Region.svs"])


def test_write_tiles_writes_images_and_index(rgb_image, write_slide, tmp_path):
    slide = Slide(write_slide(rgb_image))
    tiles = [slide.tile((x, 7), (64, 32)) for x in (0, 100)]
    index = write_tiles(tiles, tmp_path / "out", n_jobs=2)
    assert index[["x", "y", "mpp"]].to_numpy().tolist() == [[0, 7, 0.5], [100, 7, 0.5]]
    np.testing.assert_array_equal(
        Tile(tmp_path / "out" / index["path"][1]), rgb_image[7:39, 100:164]
    )
    with pytest.raises(FileExistsError):
        write_tiles(tiles, tmp_path / "out")
    with pytest.raises(FileNotFoundError):
        write_tiles([*tiles, "missing.png"], tmp_path / "incomplete")
    assert not (tmp_path / "incomplete").exists()


def test_deepzoom_equals_openslide(make_image, write_slide, tmp_path):
    from openslide.deepzoom import DeepZoomGenerator

    path = write_slide(cv2.resize(make_image(0), (4204, 300)), pyramid=False)
    descriptor = write_deepzoom(Slide(path), tmp_path / "view.dzi", format="png", n_jobs=2)
    reference = DeepZoomGenerator(openslide.OpenSlide(path), 256, 0)
    expected = ElementTree.fromstring(reference.get_dzi("png"))
    assert [(e.tag, e.attrib) for e in ElementTree.parse(descriptor).iter()] == [
        (e.tag, e.attrib) for e in expected.iter()
    ]
    assert len(list(tmp_path.glob("view_files/*/*"))) == reference.tile_count
    for level, grid in enumerate(reference.level_tiles):
        for column, row in np.ndindex(grid):
            tile = np.asarray(Tile(tmp_path / f"view_files/{level}/{column}_{row}.png"))
            assert tile.shape[1::-1] == reference.get_tile_dimensions(level, (column, row))
            if level >= reference.level_count - 3:
                assert (
                    abs(tile - np.asarray(reference.get_tile(level, (column, row)), float)).mean()
                    < 3
                )


def test_bit_depth_is_checked_on_the_entire_slide(rgb_image, tmp_path):
    image_uint16 = rgb_image * np.uint16(257)
    image_uint16[:64] = 300
    tifffile.imwrite(tmp_path / "16bit.tif", image_uint16, tile=(64, 64))
    tifffile.imwrite(tmp_path / "12bit.tif", image_uint16 // 16, tile=(64, 64))
    for source in (tmp_path / "16bit.tif", image_uint16):
        assert (Slide(source).read((0, 0), (64, 64)) == 1).all()
    with pytest.raises(ValueError, match="12-bit"):
        Slide(tmp_path / "12bit.tif")


def test_nested_tile_position_refers_to_the_slide(rgb_image):
    coarse = Slide(rgb_image, 0.5).tile((200, 100), (128, 128), mpp=1)
    assert Slide(coarse).tile((64, 32), (8, 8)).position == (328, 164)
