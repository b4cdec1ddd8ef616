import numpy as np
import pandas as pd
import pytest
from PIL import Image

from histofeat import metrics
from histofeat.io import Tile
from histofeat.segmentation import HysteresisNuclei, KeepNuclei, WatershedNuclei

ISOLATED_NUCLEI = [
    (15, 15, 3, 3, 0),
    (40, 18, 6, 3, 0.5),
    (72, 25, 9, 7, 2),
    (20, 55, 8, 2, 1),
    (99, 60, 5, 4, 0),
]
TOUCHING_NUCLEI = [(50, 55, 4, 4, 0), (57, 56, 4, 3.5, 0), (52.5, 62.5, 4, 4, 0)]
parametrize_segmenter = pytest.mark.parametrize(
    "segmenter", [WatershedNuclei(), HysteresisNuclei()], ids=repr
)


@pytest.mark.parametrize("mpp", [0.25, 0.5, 1])
@pytest.mark.parametrize(
    "colors",
    [
        [(90, 50, 140), (225, 160, 200)],
        [(150, 130, 190), (240, 215, 230)],
        [(45, 20, 70), (150, 60, 110)],
    ],
    ids=["typical", "pale", "dark"],
)
def test_synthetic_nuclei_are_detected_and_separated(draw_nuclei, mpp, colors):
    tile, true = draw_nuclei(ISOLATED_NUCLEI + TOUCHING_NUCLEI, mpp, *colors)
    (labels,) = WatershedNuclei().transform([tile])
    assert np.unique(labels).tolist() == list(range(9))
    assert metrics.aggregated_jaccard(true, labels) > 0.85
    (labels,) = HysteresisNuclei().transform([tile])
    assert labels.max() == 6
    assert metrics.dice(true, labels) > 0.88


@parametrize_segmenter
def test_glass_stroma_and_blood_have_no_detections(draw_nuclei, segmenter):
    glass, stroma, blood = (243, 242, 244), (225, 130, 180), (200, 40, 60)
    pairs = [(glass, glass), (stroma, stroma), (glass, stroma), (stroma, glass), (blood, stroma)]
    tiles = [draw_nuclei(ISOLATED_NUCLEI, 0.5, *pair)[0] for pair in pairs]
    assert [labels.max() for labels in segmenter.transform(tiles)] == [0] * len(pairs)


@parametrize_segmenter
def test_min_area_excludes_small_nuclei(draw_nuclei, segmenter):
    (labels,) = type(segmenter)(min_area=100).transform([draw_nuclei(ISOLATED_NUCLEI)[0]])
    assert labels.max() == labels[50, 144] == 1


@parametrize_segmenter
def test_too_coarse_scale_raises(segmenter):
    with pytest.raises(ValueError, match=r"Row 0.*16 µm/px is too coarse"):
        segmenter.transform([Tile(np.eye(9), 16)])


def test_hysteresis_keeps_faint_stain_only_if_connected_to_strong_stain(draw_nuclei):
    faint, _ = draw_nuclei([(30, 30, 4, 4, 0), (70, 30, 4, 4, 0)], nucleus=(150, 100, 170))
    strong, core = draw_nuclei([(30, 30, 2, 2, 0), (20, 60, 6, 6, 0), (60, 60, 6, 6, 0)])
    image = np.where(core[..., None], np.asarray(strong), np.asarray(faint))
    (labels,) = HysteresisNuclei(low=0.25, high=0.7).transform([Tile(image, 0.5)])
    assert labels[60, 66] == labels[60, 60] > 0
    assert labels[60, 140] == 0


@pytest.mark.parametrize("name", ["cpm15", "monuseg"])
def test_accuracy_on_annotated_nuclei(data, name):
    paths = sorted((data / name / "images").iterdir())
    scales = pd.read_csv(data / name / "index.csv").mpp if name == "cpm15" else [0.25] * len(paths)
    predicted = WatershedNuclei().transform(list(map(Tile, paths, scales, strict=True)))
    true = [np.asarray(Image.open(data / name / f"nuclei/{path.stem}.png")) for path in paths]
    assert np.mean(list(map(metrics.dice, true, predicted, strict=True))) >= 0.76
    assert np.mean(list(map(metrics.aggregated_jaccard, true, predicted, strict=True))) >= 0.5


def test_real_glass_has_no_detections(data):
    tiles = [Tile(path, 0.495) for path in sorted((data / "kather2016/08_EMPTY").iterdir())]
    glass = [tile for tile in tiles if np.mean(np.asarray(tile) < 150) < 0.002]  # no debris
    assert len(glass) > 150
    assert not np.any(WatershedNuclei().transform(glass))


def test_keep_nuclei_fills_non_nuclear_pixels(draw_nuclei):
    tile, true = draw_nuclei(ISOLATED_NUCLEI)
    image = np.asarray(tile)
    (masked,) = KeepNuclei(segmenter=lambda rgb: true > 0, fill=0).transform([image])
    np.testing.assert_array_equal(masked, image * (true > 0)[..., None])
    (masked,) = KeepNuclei().transform([tile])
    assert masked.mpp == tile.mpp
    assert metrics.dice(true, np.asarray(masked)[..., 0] < 255) > 0.95
