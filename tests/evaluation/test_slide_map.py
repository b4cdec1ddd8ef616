import subprocess
import sys

import numpy as np
import pytest
import shapely
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from histofeat.bags import BagPooling, PerTile
from histofeat.classifiers import CoarseToFine, QuorumKNN
from histofeat.evaluation import map_slide
from histofeat.exceptions import ParameterError
from histofeat.features import ColorStats
from histofeat.io import read_annotations
from histofeat.preprocessing import Rescale, TileSampler

PINK, PURPLE = (225, 160, 200), (90, 50, 140)
TRAINING_DATA = (
    [np.full((64, 64, 3), color, np.uint8) for color in (PINK, PURPLE)],
    ["$stroma$", "tumor"],
)


@pytest.fixture
def slide_path(write_slide):
    image = np.full((512, 768, 3), 243, np.uint8)
    image[:256, :512], image[128:256, 128:256] = PINK, PURPLE
    return write_slide(image)


def test_map_matches_the_layout_of_a_synthetic_slide(slide_path, tmp_path):
    cascade = CoarseToFine(make_pipeline(ColorStats(), QuorumKNN(1, quorum=1)), n_levels=2).fit(
        *TRAINING_DATA
    )
    slide_map = map_slide(make_pipeline(Rescale(1), cascade), slide_path, size=64, mpp=1)
    assert slide_map.areas["tiles"].to_dict() == {"$stroma$": 7, "tumor": 1}
    assert slide_map.areas.loc["tumor", "mm2"] == pytest.approx(0.064**2)
    assert slide_map.to_frame().query("label == 'tumor'").to_numpy().tolist() == [
        [128, 128, "tumor", 1, 0, 1]
    ]

    slide_map.write_geojson(tmp_path / "map.geojson")
    regions, tumor = read_annotations(tmp_path / "map.geojson"), shapely.box(128, 128, 256, 256)
    assert regions["tumor"].equals(tumor)
    assert regions["$stroma$"].equals(shapely.box(0, 0, 512, 256) - tumor)

    is_tinted = (slide_map.overlay(384) != slide_map.slide.thumbnail(384)).any(axis=2)
    assert is_tinted[:128, :256].all()
    assert is_tinted.sum() == 128 * 256
    legend = slide_map.plot(Figure().subplots()).ax_.get_legend()
    assert [text.get_text() for text in legend.get_texts()] == [r"\$stroma\$ (88%)", "tumor (12%)"]


def test_model_that_pools_tiles_is_rejected(slide_path):
    model = make_pipeline(TileSampler(64), PerTile(ColorStats()), BagPooling(), SVC())
    with pytest.raises(ParameterError) as error:
        map_slide(model.fit(*TRAINING_DATA), slide_path, size=64)
    assert error.value.parameter == "estimator"


@pytest.mark.slow
def test_matplotlib_is_not_imported_until_a_map_is_drawn():
    code = "import sys; from histofeat.evaluation import map_slide; print(*sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "histofeat._inference" in process.stdout.split()
    assert "matplotlib" not in process.stdout.split()


def test_classifier_without_predict_proba_has_no_probabilities(slide_path):
    slide_map = map_slide(
        make_pipeline(ColorStats(), SVC()).fit(*TRAINING_DATA), slide_path, size=128
    )
    assert slide_map.probabilities is None
    assert (slide_map.labels == "tumor").sum() == 1
    assert not slide_map.levels.any()
