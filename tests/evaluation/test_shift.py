"""Out-of-distribution flags, on synthetic features whose outliers are known."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.multiclass import OneVsOneClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import histofeat
from histofeat.bags import Bag, BagClassifier, BagPooling, PerTile
from histofeat.classifiers import (
    CalibratedLDA,
    CoarseToFine,
    DropoutFusion,
    HierarchicalClassifier,
    LateFusion,
    ShiftDetector,
    TunedThreshold,
)
from histofeat.datasets import Cohort
from histofeat.evaluation import (
    detect_out_of_distribution,
    evaluate,
    fit_by_patient,
    map_slide,
    validate,
)
from histofeat.exceptions import ParameterError
from histofeat.features import ColorStats, FeatureSet, Haralick
from histofeat.io import read_annotations
from histofeat.report import collect_metrics, write_report

COLUMNS = ["color__red", "color__blue", "texture__contrast"]
Y, GROUPS = np.arange(120) % 2, np.arange(120) // 10
X = pd.DataFrame(
    np.random.default_rng(0).normal(size=(120, 3)) + np.outer(Y, [8, 0, 0]), None, COLUMNS
)
NEW_X = pd.DataFrame([[0, 0, 0], [8, 0, -30], [8, 0, 0], [0, 20, 0]], columns=COLUMNS, dtype=float)
EXPECTED_FLAGS = [False, True, False, True]


def make_model(*first_steps):
    return make_pipeline(*first_steps, StandardScaler(), ShiftDetector(), LogisticRegression())


def validate_rows(model, rows):
    cohort = Cohort(rows, np.arange(len(rows)) % 2, [f"new{index}" for index in range(len(rows))])
    return validate(model, cohort)


@pytest.mark.parametrize(
    "model",
    [
        make_model(),
        CalibratedLDA(),
        GridSearchCV(make_model(), {"logisticregression__tol": [1e-3, 1e-4]}, cv=2),
        TunedThreshold(make_model(), n_splits=2),
        CalibratedClassifierCV(make_model(), cv=3),
        TunedThreshold(CalibratedClassifierCV(CalibratedLDA(), cv=2), n_splits=2),
        VotingClassifier([("a", make_model()), ("b", LogisticRegression())], voting="soft"),
        HierarchicalClassifier(make_model(), [0, 1]),
        make_pipeline(ColumnTransformer([("all", ShiftDetector(), COLUMNS)]), LogisticRegression()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_detector_is_found_in_any_model(model, tmp_path):
    model = fit_by_patient(model, X, Y, groups=GROUPS)
    state = pickle.dumps(model)
    result = validate_rows(model, NEW_X)
    assert pickle.dumps(model) == state
    assert result.shifted.tolist() == ["", "texture", "", "color"]
    np.testing.assert_array_equal(result.scores, model.predict_proba(NEW_X))
    histofeat.save(model, tmp_path / "model")
    for variant in (model, FrozenEstimator(model), histofeat.load(tmp_path / "model")):
        flags = detect_out_of_distribution(variant, NEW_X)
        assert (flags.dtype, flags.tolist()) == (bool, EXPECTED_FLAGS)


def test_one_vs_one_flags_only_rows_that_no_pair_knows():
    rows = np.random.default_rng(0).normal(size=(400, 2)) + np.outer(np.arange(400) % 4, [20, 0])
    model = OneVsOneClassifier(make_model()).fit(rows, np.arange(400) % 4)
    assert detect_out_of_distribution(model, [[0, 0], [0, 30]]).tolist() == [False, True]


def test_model_without_a_detector_raises_and_has_no_flags():
    model = fit_by_patient(LogisticRegression(), X, Y, groups=GROUPS)
    with pytest.raises(ParameterError, match=r"ShiftDetector\(\)"):
        detect_out_of_distribution(model, X)
    result = validate_rows(model, NEW_X)
    assert result.out_of_distribution is result.shifted is result.feature_shift is None
    assert list(result.to_frame())[-3:] == ["prediction", "p_0", "p_1"]
    assert "out_of_distribution" not in collect_metrics(result)


@pytest.mark.parametrize(
    "model",
    [
        BagClassifier(make_model()),
        TunedThreshold(BagClassifier(make_model()), n_splits=2),
        make_pipeline(PerTile(ShiftDetector()), BagPooling(), LogisticRegression()),
    ],
)
def test_bag_is_flagged_if_most_of_its_tiles_are(model):
    bags = [Bag(X.iloc[start::12]) for start in range(12)]
    model = fit_by_patient(model, bags, Y[:12], groups=np.arange(12))
    new_bags = [Bag(NEW_X.iloc[rows]) for rows in ([0, 1, 2], [0, 1, 1], [0, 3], [3])]
    assert detect_out_of_distribution(model, new_bags).tolist() == EXPECTED_FLAGS
    assert validate_rows(model, new_bags).shifted.tolist() == ["", "texture", "", "color"]


@pytest.mark.parametrize("fusion", [LateFusion, DropoutFusion])
def test_fusion_flags_a_row_that_any_present_branch_flags(fusion):
    branches = [("color", make_model(), COLUMNS[:2]), ("texture", make_model(), COLUMNS[2:])]
    model, rows = fit_by_patient(fusion(branches), X, Y, groups=GROUPS), NEW_X.copy()
    rows.iloc[0, 2] = rows.iloc[2, :2] = np.nan
    result = validate_rows(model, rows)
    assert result.shifted.tolist() == ["", "texture", "", "color"]
    assert result.missing.tolist() == ["texture", "", "color", ""]


@pytest.mark.parametrize("wrap", [lambda model: model, TunedThreshold, CalibratedClassifierCV])
def test_flags_need_no_additional_transform(wrap):
    calls = []
    counter = FunctionTransformer(lambda rows: calls.append(len(rows)) or rows)
    call_counts = []
    for model in (make_model(counter), make_pipeline(counter, LogisticRegression())):
        fitted = fit_by_patient(wrap(model), X, Y, groups=GROUPS)
        calls.clear()
        validate_rows(fitted, NEW_X)
        call_counts.append(len(calls))
    assert call_counts[0] == call_counts[1] > 0


def test_feature_shift_equals_the_deviations_of_the_detector():
    model = fit_by_patient(make_model(), X, Y, groups=GROUPS)
    deviations = model[1].compute_deviations(model[0].transform(NEW_X))
    table = validate_rows(model, NEW_X).feature_shift
    assert table["family"].to_dict() == dict(
        zip(COLUMNS, ["color", "color", "texture"], strict=True)
    )
    np.testing.assert_allclose(table["mean"], deviations.mean(axis=0))
    np.testing.assert_allclose(table["rms"], np.sqrt((deviations**2).mean(axis=0)))


@pytest.mark.parametrize("last_step", [LogisticRegression(), LinearRegression()])
def test_evaluate_flags_a_shifted_patient_in_row_order(last_step):
    groups, rows = np.arange(120) % 12, X.copy()
    rows.loc[groups == 5, "texture__contrast"] += 15
    model = make_pipeline(StandardScaler(), ShiftDetector(), last_step)
    result = evaluate(model, rows, Y, groups=groups)
    assert set(result.to_frame()["shifted"][groups == 5]) == {"texture"}
    assert result.out_of_distribution[groups != 5].mean() < 0.1
    assert f"{result.out_of_distribution.sum()} of 120 out of distribution" in repr(result)
    assert result.by_patient().shifted.tolist() == [""] * 5 + ["texture"] + [""] * 6


@pytest.mark.parametrize(("cv", "expected"), [(None, True), (2, True), (GroupKFold(2), False)])
def test_report_states_whether_the_folds_were_balanced(cv, expected, tmp_path):
    model, cohort = LogisticRegression(), Cohort(X, Y, GROUPS)
    result = evaluate(model, cohort, cv=cv)
    write_report(result, tmp_path / "report.html", model=model, cohort=cohort)
    html = (tmp_path / "report.html").read_text("utf-8")
    assert result.has_balanced_folds is ("dropped at random" in html) is expected
    assert 'id="shift"' not in html


@pytest.fixture
def tile_cohort(make_image):
    tiles = [make_image(seed, 64, 64) // (1 + seed % 2) for seed in range(60)]
    return Cohort(
        tiles,
        np.arange(60) % 2,
        np.arange(60) // 5,
        pd.DataFrame({"site": ["A", "B"]}).loc[np.arange(60) // 30],
    )


def test_evaluate_names_families_and_report_describes_features(tile_cohort, tmp_path):
    tile_cohort.X[7][..., 0] = 0
    model = make_model(FeatureSet([("color", ColorStats()), ("haralick", Haralick())]))
    result = evaluate(model, tile_cohort, cv=3)
    assert result.shifted[7] == "color"
    assert result.feature_shift.loc["haralick__gray_d1_contrast", "family"] == "haralick"
    summary = collect_metrics(result)["out_of_distribution"]
    assert summary["count"] == result.out_of_distribution.sum()
    assert summary["families"]["color"]["flagged_count"] == (result.shifted == "color").sum()
    write_report(result, tmp_path / "report.html", model=model, cohort=tile_cohort)
    section = (tmp_path / "report.html").read_text("utf-8").split('id="shift"')[1].split("<h2")[0]
    assert f"{summary['count']} of 60 predictions" in section
    assert "A flagged tile of patient 1" in section
    assert "co-occurrence" in section


@pytest.mark.parametrize(
    "wrap", [lambda model: model, lambda model: CoarseToFine(model, n_levels=2)]
)
def test_map_marks_flagged_tiles(wrap, tile_cohort, write_slide, tmp_path):
    model = make_model(ColorStats()).set_params(shiftdetector__false_alarm_rate=0)
    model = fit_by_patient(wrap(model), tile_cohort)
    image = np.hstack(list(tile_cohort.X[:8:2]))
    image[:, 128:192, 1] //= 4
    slide_map = map_slide(model, write_slide(image), size=64)
    assert slide_map.to_frame().query("out_of_distribution")["x"].tolist() == [128]
    slide_map.write_geojson(tmp_path / "map.geojson")
    flagged_region = read_annotations(tmp_path / "map.geojson")["out of distribution"]
    assert flagged_region.bounds == (128, 0, 192, 64)
    is_hatched = (slide_map.overlay(256) == 0).all(axis=2).any(axis=0)
    assert np.flatnonzero(is_hatched).tolist() == list(range(128, 192))
