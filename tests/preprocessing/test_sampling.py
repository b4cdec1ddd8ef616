import pickle
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
from sklearn.base import clone

from histofeat.datasets import load_cohort
from histofeat.exceptions import (
    HistofeatError,
    HistofeatWarning,
    ParameterError,
    TileShortageWarning,
    UnknownScaleError,
)
from histofeat.io import Region, Slide, Tile
from histofeat.preprocessing import TileQuality, TileSampler, TissueMask, label_tiles

METHODS = ["auto", "intensity", "otsu", "otsu_a", "hsv", "hysteresis"]
BACKGROUND = (241, 240, 243)


@pytest.fixture
def make_section(make_image):
    """Return a function that draws a 1024 × 768 slide with tissue from the left edge to `width`."""

    def draw_section(width, seed=0):
        image = np.full((768, 1024, 3), BACKGROUND, np.uint8)
        image[:, :width] = make_image(seed, 768, width)
        return image

    return draw_section


def get_positions(tiles):
    return [tile.position for tile in tiles]


@pytest.mark.parametrize("method", METHODS)
def test_mask_of_half_full_and_empty_images(make_section, method):
    noisy_background = (BACKGROUND + np.random.default_rng(0).normal(0, 1.5, (200, 200, 3))).astype(
        np.uint8
    )
    tissue = cv2.blur(make_section(1024), (15, 15))  # an overview does not resolve nuclei
    images = [np.hstack([tissue[:, :512], make_section(1)[:, 512:]]), tissue, noisy_background]
    half, full, empty = TissueMask(method).transform(images)
    assert half.shape == (768, 1024)
    assert half[:, :512].mean() > 0.99
    assert half[:, 516:].mean() == empty.mean() == 0
    assert full.mean() > 0.99


def test_default_mask_excludes_pen_borders_and_tinted_background(make_section):
    image = make_section(256)
    image[:, 256:] = (214, 204, 216)
    image[:100, 300:], image[200:260, 300:], image[400:460, 300:] = (
        0,
        (30, 140, 90),
        (120, 115, 121),
    )
    image[600:, 300:] = 255
    mask = TissueMask().transform([image])[0]
    assert mask[:, :256].mean() > 0.99
    assert not mask[:, 260:].any()


def test_methods_agree_on_a_real_slide(data):
    slide = Slide(data / "slides/CMU-1-Small-Region.svs")
    default, *others = (TissueMask(method).transform([slide])[0] for method in METHODS)
    assert 0.25 < default.mean() < 0.4
    assert all((default == other).mean() > 0.9 for other in others)


def test_grid_covers_the_tissue_at_native_scale(make_section, write_slide):
    image = make_section(600)
    tiles = TileSampler(256).transform([write_slide(image)])[0]
    assert get_positions(tiles) == [(x, y) for y in (0, 256, 512) for x in (0, 256)]
    assert {tile.mpp for tile in tiles} == {0.5}
    np.testing.assert_array_equal(tiles[3], image[256:512, 256:512])
    counts = [
        len(TileSampler(256, min_tissue=fraction).transform([image])[0])
        for fraction in (0, 0.33, 0.36, 1)
    ]
    assert counts == [12, 9, 6, 6]


def test_scale_and_overlap(make_section, write_slide):
    path = write_slide(make_section(1024))
    for overlap in (128, 0.5):
        tiles = TileSampler(256, mpp=1, overlap=overlap).transform([path])[0]
        assert get_positions(tiles) == [(x, y) for y in (0, 256) for x in (0, 256, 512)]
    assert (tiles[4].mpp, np.asarray(tiles[4]).shape) == (1, (256, 256, 3))
    np.testing.assert_array_equal(tiles[4], Slide(path).read((256, 256), (256, 256), mpp=1))


def test_tiles_are_allocated_to_slides_by_tissue_area(make_section, write_slide):
    large, small = (
        write_slide(make_section(768), "large.tif"),
        write_slide(make_section(256, 1), "small.tif"),
    )
    sampler = TileSampler(64, n_tiles=20)
    tiles, swapped = sampler.transform([[large, small], [small, large]])
    assert [tile.path for tile in tiles] == [str(large)] * 15 + [str(small)] * 5
    assert get_positions(swapped) == get_positions(tiles[15:] + tiles[:15])
    boxes = [shapely.box(x, y, x + 64, y + 64) for x, y in get_positions(tiles[:15])]
    assert shapely.union_all(boxes).area == 15 * 64**2


def test_sample_depends_only_on_content_and_seed(make_section, write_slide, tmp_path):
    path, other = write_slide(make_section(1024)), write_slide(make_section(1024, 1), "other.tif")
    copy = shutil.copy(path, tmp_path / "copy.tif")
    sampler = TileSampler(64, n_tiles=10)
    expected = get_positions(sampler.fit_transform([path])[0])
    for cache in (False, True, tmp_path / "cache", tmp_path / "cache"):
        restored = pickle.loads(pickle.dumps(clone(sampler).set_params(cache=cache, n_jobs=2)))
        bags = restored.transform(pd.Series([other, copy], index=["b", "a"]))
        assert get_positions(bags["a"]) == expected != get_positions(bags["b"])
    assert (
        get_positions(TileSampler(64, n_tiles=10, random_state=1).transform([path])[0]) != expected
    )
    assert set(expected) < set(get_positions(TileSampler(64, n_tiles=15).transform([path])[0]))


def test_second_sampling_reads_no_pixels(make_section, write_slide, monkeypatch):
    path, sampler = (
        write_slide(make_section(512)),
        TileSampler(128, n_tiles=5, quality=TileQuality()),
    )
    expected = get_positions(sampler.transform([path])[0])
    monkeypatch.setattr(Region, "read", None)
    assert get_positions(clone(sampler).transform([path])[0]) == expected


def test_tile_shortage_warns(make_section):
    with pytest.warns(TileShortageWarning, match="n_tiles=5.*row 1 has 3"):
        bags = TileSampler(256, n_tiles=5).transform([make_section(1024), make_section(256)])
    assert list(map(len, bags)) == [5, 3]


def test_cohort_mpp_column_overrides_slide_metadata(make_section, write_slide, tmp_path):
    for name in "ab":
        write_slide(make_section(1024), f"{name}.tif", mpp=1000)
    (tmp_path / "slides.csv").write_text("path,patient,label,mpp\na.tif,1,x,0.25\nb.tif,1,x,0.5\n")
    tiles = TileSampler(256, mpp=0.5).transform(
        load_cohort(tmp_path / "slides.csv").by_patient().X
    )[0]
    assert len(tiles) == 2 + 12


@pytest.mark.parametrize(
    ("width", "params", "reason"),
    [
        (1, {}, "no tissue was found"),
        (64, {}, "no tile reaches min_tissue=0.5"),
        (1024, {"size": 800}, "smaller than one tile"),
        (1024, {"within": "stroma"}, r"no 'stroma' annotation, only \['tumor'\]"),
        (1024, {"quality": TileQuality(max_blur=0)}, r"rejected for blur \(2\)"),
    ],
)
def test_slide_without_a_usable_tile_is_named(make_section, write_slide, width, params, reason):
    slide = Slide(
        write_slide(make_section(width), "unusable.tif"),
        annotations={"tumor": shapely.box(0, 0, 9, 9)},
    )
    with pytest.raises(HistofeatError, match=rf"row 0.*unusable\.tif.*{reason}"):
        TileSampler(**params).transform([slide])
    assert TileSampler(**params).report([slide])["problem"].str.contains(reason).all()


@pytest.mark.parametrize(
    ("params", "parameter"),
    [
        ({"within": "tumor"}, "within"),
        ({"n_tiles": 3, "overlap": 9}, "overlap"),
        ({"overlap": 512}, "overlap"),
        ({"random_state": None}, "random_state"),
    ],
)
def test_invalid_parameter_is_named(make_section, params, parameter):
    with pytest.raises(ParameterError) as caught:
        TileSampler(**params).transform([make_section(512)])
    assert caught.value.parameter == parameter


def test_mpp_requires_a_known_scale(make_section):
    with pytest.raises(UnknownScaleError):
        TileSampler(mpp=0.5).transform([make_section(512)])


def test_empty_list_of_slides_is_named(make_section):
    with pytest.raises(HistofeatError) as caught:
        TileSampler().transform([make_section(512), []])
    assert caught.value.row == 1


def test_class_that_no_slide_has_warns(make_section):
    slide = Slide(make_section(512), annotations={"tumor": shapely.box(0, 0, 512, 512)})
    with pytest.warns(HistofeatWarning, match="'stroma' annotation"):
        TileSampler(within=["tumor", "stroma"]).transform([slide])


def test_within_and_labels_intersect_annotations_with_tissue(make_section, write_slide):
    hole = shapely.box(256, 256, 384, 384)
    annotations = {
        "tumor": shapely.box(128, 128, 1000, 512) - hole,
        "necrosis": shapely.box(128, 128, 256, 256),
    }
    slide = Slide(write_slide(make_section(512)), annotations=annotations)
    inside = {(x, y) for x in (128, 256, 384) for y in (128, 256, 384)} - {(256, 256)}
    assert set(get_positions(TileSampler(128, within="tumor").transform([slide])[0])) == inside

    tiles = TileSampler(128, min_tissue=0).transform([slide])[0]
    for (x, y), label in zip(
        get_positions(tiles), label_tiles(tiles, outside="normal"), strict=True
    ):
        tumor = "necrosis" if (x, y) == (128, 128) else "tumor"
        assert label == (None if x >= 512 else tumor if (x, y) in inside else "normal")


def add_faults(image):
    """Return `image`, then its variants with the faults blank, pen, fold and blur."""
    pen, fold, third = image.copy(), image.copy(), len(image) // 3
    pen[:third] = image[:third] * (0.2, 0.9, 0.6)
    fold[:third] = 255 * (image[:third] / 255) ** 3
    return [image, np.full_like(image, 240), pen, fold, cv2.GaussianBlur(image, (0, 0), 3)]


def test_each_fault_is_detected_in_real_tissue(data):
    for name in ("train_1.jpg", "train_2.jpg", "train_30.jpg"):
        image = np.asarray(Tile(data / "glas/images" / name))[:256, :256]
        assert TileQuality().faults(add_faults(image)).tolist() == [
            "",
            "blank",
            "pen",
            "fold",
            "blur",
        ]


def test_quality_filter_draws_replacements_and_reports(make_image):
    clean, _, pen, fold, blurred = add_faults(make_image(0, 128, 128))
    slide = np.hstack([pen, clean, fold, blurred, clean, pen, clean])
    sampler = TileSampler(128, quality=TileQuality())
    report = sampler.report([slide]).iloc[0]
    assert report[["available", "pen", "fold", "blur", "taken"]].tolist() == [7, 2, 1, 1, 3]
    assert get_positions(sampler.set_params(n_tiles=3).transform([slide])[0]) == [
        (128, 0),
        (512, 0),
        (768, 0),
    ]


def test_interpolated_tiles_are_not_rejected_as_blurred(data):
    slide = Slide(data / "glas/images/train_1.jpg", mpp=1)
    assert TileSampler(256, mpp=0.5, quality=TileQuality()).report([slide])["blur"][0] == 0


def test_fit_transform_iterates_over_rows_once(make_section):
    slide = make_section(512)
    (tiles,) = TileSampler(256).fit_transform(iter([slide]))
    assert [tile.position for tile in tiles] == [(x, y) for y in (0, 256, 512) for x in (0, 256)]
