import numpy as np
import pandas as pd
import pytest
import skimage.data
from sklearn.model_selection import cross_val_score

from histofeat.bags import BagClassifier
from histofeat.datasets import load_cohort
from histofeat.evaluation import detect_out_of_distribution, evaluate, fit_by_patient, validate
from histofeat.io import Tile
from histofeat.recipes import tissue_texture


@pytest.mark.slow
def test_labels_shuffled_between_patients_score_at_chance(data):
    cohort = load_cohort(data / "breakhis/cohort.csv")
    patients = cohort.by_patient()
    rng, scores = np.random.default_rng(0), []
    for _ in range(8):
        labels = dict(zip(patients.groups, rng.permutation(patients.y), strict=True))
        y = [labels[patient] for patient in cohort.groups]
        scores.append(
            evaluate(tissue_texture(), cohort.X, y, groups=cohort.groups, cv=6).balanced_accuracy
        )
    assert abs(np.mean(scores) - 0.5) < 0.1


@pytest.fixture
def two_textures(make_image):
    """Twelve tiles of two textures, two of each from three patients."""
    y = np.arange(12) % 2
    tiles = [make_image(seed, 100, 100) for seed in range(12)]
    coarse = [tile[:50, :50].repeat(2, axis=0).repeat(2, axis=1) for tile in tiles]
    return [(tiles, coarse)[label][row] for row, label in enumerate(y)], y, np.arange(12) // 4


def test_it_learns_from_few_patients_with_or_without_groups(two_textures):
    X, y, groups = two_textures
    assert evaluate(tissue_texture(), X, y, groups=groups).accuracy == 1
    assert evaluate(tissue_texture(), X[:8], y[:8], groups=groups[:8]).accuracy == 1
    assert cross_val_score(tissue_texture(), X, y, cv=3).mean() == 1
    model = BagClassifier(tissue_texture()).fit([X[0:8:2], X[1:8:2]], [0, 1])
    assert model.predict([X[8::2], X[9::2]]).tolist() == [0, 1]


def test_columns_keep_their_names_up_to_the_classifier(two_textures):
    X, y, groups = two_textures
    model = tissue_texture().set_output(transform="pandas").fit(X, y, lda__groups=groups)
    names = model["features"].get_feature_names_out().tolist()
    assert model["lda"].feature_names_in_.tolist() == names
    assert model[:-1].get_feature_names_out().tolist() == names


def test_blank_and_tiny_tiles_get_probabilities(two_textures):
    degenerate_tiles = [
        np.full((side, side, 3), value, np.uint8) for side in (1, 50) for value in (0, 255)
    ]
    probabilities = tissue_texture().fit(*two_textures[:2]).predict_proba(degenerate_tiles)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


@pytest.mark.slow
def test_it_transfers_to_other_laboratories(data):
    kather = load_cohort(data / "kather2016", patient=r"HE-(\d+)", mpp=0.495)
    model = fit_by_patient(tissue_texture(), kather.subset(kather.y != "03_COMPLEX"))
    cohort = load_cohort(data / "other_labs/cohort.csv")
    label_map = {
        "epithelium": ["01_TUMOR", "06_MUCOSA"],
        "stroma": "02_STROMA",
        "lymphocytes": "04_LYMPHO",
    }
    result = validate(model, cohort, label_map=label_map)
    is_correct = pd.Series(result.predictions == result.y)
    recalls = is_correct.groupby([result.sites, result.y]).agg(["mean", "size"])
    assert recalls["mean"][recalls["size"] >= 10].mean() >= 0.72
    assert np.mean(~is_correct & (model.predict_proba(cohort.X).max(axis=1) > 0.9)) <= 0.04

    images = [skimage.data.astronaut(), skimage.data.immunohistochemistry()]
    images += [np.full((150, 150), value, np.uint8) for value in (0, 255)]
    tiles = [Tile(image[:150, :150], 0.495) for image in images]
    assert detect_out_of_distribution(model, tiles).all()
    assert model.predict_proba(tiles).max() < 0.6
