"""`slide_classifier` on synthetic pre-cut tiles, and the steps that it is made of."""

import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from histofeat.bags import BagAugmenter
from histofeat.classifiers import DropoutFusion
from histofeat.datasets import load_cohort
from histofeat.evaluation import evaluate
from histofeat.exceptions import (
    HistofeatError,
    HistofeatWarning,
    ScaleMismatchError,
    UnknownScaleError,
)
from histofeat.features import Curvature
from histofeat.io import Slide, Tile
from histofeat.preprocessing import MacenkoNormalizer, TileQuality
from histofeat.recipes import slide_classifier

BLANK = np.full((64, 64, 3), 240, np.uint8)
LABELS = np.arange(8) % 2


def draw_tile(seed, radius=4, size=64):
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:size, :size]
    image = np.full((size, size, 3), (225, 150, 195))
    for center_x, center_y in rng.integers(size, size=(size**2 // 500, 2)):
        image[np.hypot(x - center_x, y - center_y) < radius] = 85, 55, 140
    return (image + rng.integers(-12, 13, image.shape)).astype(np.uint8)


def make_bag(patient, mpp=1.0, tile_count=4):
    radius = 3 + 2 * (patient % 2)
    return [Tile(draw_tile([patient, index], radius), mpp) for index in range(tile_count)]


def list_pixels(tiles):
    return [np.asarray(tile).tobytes() for tile in tiles]


@pytest.fixture(scope="module")
def bags():
    return [make_bag(patient) for patient in range(len(LABELS))]


@pytest.fixture(scope="module")
def model(bags):
    return slide_classifier().fit(bags, LABELS)


@pytest.mark.filterwarnings("error")
def test_precut_tiles_are_returned_whole_without_a_shortage_warning(bags):
    (tiles,) = slide_classifier()["tiles"].transform(bags[:1])
    assert list_pixels(tiles) == list_pixels(bags[0])
    assert {tile.mpp for tile in tiles} == {1.0}


def test_large_images_and_fine_images_are_cut():
    sampler = slide_classifier()["tiles"].set_params(size=32, n_tiles=None, quality=None)
    (tiles,) = sampler.transform([Tile(draw_tile(0), 1)])
    assert [(tile.mpp, np.shape(tile)) for tile in tiles] == [(0.5, (32, 32, 3))] * 16
    (tiles,) = sampler.transform([Tile(draw_tile(0, size=48), 0.375)])
    assert [(tile.mpp, np.shape(tile)) for tile in tiles] == [(0.5, (32, 32, 3))]


def test_sample_of_precut_tiles_depends_on_the_seed_but_not_the_order():
    bag, sampler = make_bag(0, tile_count=10), slide_classifier(3)["tiles"]
    expected, actual = (set(list_pixels(each)) for each in sampler.transform([bag, bag[::-1]]))
    assert actual == expected
    assert len(actual) == 3
    assert set(list_pixels(sampler.set_params(random_state=1).transform([bag])[0])) != expected


def test_rejected_tiles_give_one_warning_and_an_empty_row_an_error(bags):
    sampler, blank = slide_classifier()["tiles"], Tile(BLANK, 1)
    with pytest.warns(HistofeatWarning, match="Skipped 2 of 10 images.*blank") as records:
        sampled = sampler.transform([[blank, *bags[0]], [*bags[1], blank]])
    assert (len(records), list(map(len, sampled))) == (1, [4, 4])
    with pytest.raises(HistofeatError, match=r"No usable tile in row 1.*blank"):
        sampler.transform([bags[0], [blank, blank]])


def test_check_lists_rejected_tiles_only_of_patients_without_another(tmp_path):
    images = {"a.png": draw_tile(0), "b.png": BLANK, "c.png": BLANK + 1}
    for name, image in images.items():
        Image.fromarray(image).save(tmp_path / name)
    table = pd.DataFrame({"path": list(images), "patient": ["P1", "P1", "P2"], "mpp": 1})
    table.assign(label=["x", "x", "y"]).to_csv(tmp_path / "cohort.csv", index=False)
    problems = load_cohort(tmp_path / "cohort.csv").check(slide_classifier()["tiles"])
    assert problems["patient"].tolist() == ["P2"]


def test_new_patients_are_classified_and_another_scale_is_rejected(model):
    assert model.predict([make_bag(patient) for patient in range(20, 24)]).tolist() == [0, 1, 0, 1]
    with pytest.raises(ScaleMismatchError):
        model.predict([make_bag(20, mpp=0.5)])
    with pytest.raises(UnknownScaleError):
        model.predict([make_bag(20, mpp=None)])


def test_dropout_fusion_takes_thirty_columns(bags):
    branches = [(name, slide_classifier(), name) for name in ("first", "second")]
    fusion = DropoutFusion(branches, n_samples=2)
    fusion.fit(pd.DataFrame({"first": bags, "second": bags}), LABELS)
    assert fusion.joint_.estimator_.n_features_in_ == 60


def test_noise_is_flagged(model):
    noise = np.random.default_rng(0).integers(256, size=(4, 64, 64, 3), dtype=np.uint8)
    bags = [[Tile(image, 1) for image in noise]]
    assert model[-1].compute_shift(model[1:-1].transform(bags))[0] > 1


def test_evaluate_equals_refitting_and_extracts_each_tile_twice(bags, monkeypatch):
    folds = PredefinedSplit(np.arange(len(bags)) // 4)
    expected = cross_val_predict(slide_classifier(), bags, LABELS, cv=folds, method="predict_proba")
    calls, extract = [], Curvature.extract
    monkeypatch.setattr(
        Curvature, "extract", lambda self, image: calls.append(1) or extract(self, image)
    )
    result = evaluate(slide_classifier(cache=False), bags, LABELS, cv=folds)
    np.testing.assert_allclose(result.scores, expected, atol=1e-9)
    assert len(calls) == 2 * sum(map(len, bags))
    assert "nuclei__area_mean_mean" in result.selection_frequency


@pytest.mark.parametrize(("tile_count", "expected"), [(1, 1), (3, 2), (7, 3)])
def test_five_copies_cover_a_bag_in_any_order(tile_count, expected):
    bag = make_bag(0, tile_count=tile_count)
    parts = [
        BagAugmenter(random_state=seed).fit_transform([bag, bag[::-1]]) for seed in range(0, 10, 2)
    ]
    assert {len(forward) for forward, _ in parts} == {expected}
    assert set(list_pixels(tile for forward, _ in parts for tile in forward)) == set(
        list_pixels(bag)
    )
    for forward, backward in parts:
        assert list_pixels(forward) == list_pixels(backward[::-1])


def test_tiles_and_stain_estimate_of_a_slide_share_one_acquisition():
    slide = Slide(np.tile(draw_tile(0), (4, 4, 1)), 0.5)
    bag = [slide.tile((64 * index, 0), (64, 64)) for index in range(4)]
    first, second = (BagAugmenter(random_state=seed).fit_transform([bag])[0][0] for seed in (1, 7))
    assert list_pixels([first]) == list_pixels([second]) != list_pixels(bag[:1])
    # The slide is periodic, so its stains are those of any tile with the same acquisition.
    original, actual = MacenkoNormalizer(per="slide")._measure_tiles([bag[0], first])
    (expected,) = MacenkoNormalizer(per="tile")._measure_tiles([first])
    assert np.linalg.norm(actual - expected) < np.linalg.norm(original - expected)


@pytest.mark.parametrize(("width", "expected"), [(22, ""), (40, "fold")])
def test_only_a_wide_dark_band_is_a_fold(width, expected):
    image = draw_tile(0, size=128)
    image = (255 * (image / 255) ** 2).astype(np.uint8)
    image[40 : 40 + width] = 255 * (np.array([225, 150, 195]) / 255) ** 3.3
    quality = TileQuality()
    assert quality.faults([Tile(image, 1)]).tolist() == [expected]
    saved_without_parameter = clone(quality)
    del saved_without_parameter.min_fold_width
    assert pickle.loads(pickle.dumps(saved_without_parameter)).faults([Tile(image, 1)]) == "fold"
