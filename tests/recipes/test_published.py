import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from histofeat.bags import BagDissimilarity, PerTile
from histofeat.datasets import load_cohort
from histofeat.evaluation import evaluate
from histofeat.features import LBP, ColorStats, FeatureSet, Haralick, Zoom
from histofeat.preprocessing import MacenkoNormalizer, TileSampler
from histofeat.recipes import neuroblastoma_stroma, ovarian_subtypes
from histofeat.selection import FisherSelector


def test_patients_as_rows_in_plain_scikit_learn(synthetic):
    patients = synthetic.by_patient()
    features = FeatureSet([("color", ColorStats()), ("haralick", Haralick()), ("lbp", LBP())])
    steps = {
        "tiles": TileSampler(size=200, mpp=0.5, n_tiles=12),
        "features": PerTile(make_pipeline(MacenkoNormalizer(), features, StandardScaler())),
        "distance": BagDissimilarity(),
        "select": FisherSelector(k=30),
        "lda": LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto"),
        "svm": LinearSVC(class_weight="balanced"),
    }
    model = Pipeline(list(steps.items()))
    scores = cross_val_score(model, patients.X, patients.y, cv=LeaveOneOut(), error_score="raise")
    result = evaluate(model, patients.X, patients.y, cv=LeaveOneOut())
    np.testing.assert_array_equal(scores, result.predictions == patients.y)


@pytest.mark.slow
def test_ovarian_recipe_extracts_each_tile_once_over_all_folds(synthetic, monkeypatch):
    calls, extract = [], Zoom.extract
    monkeypatch.setattr(Zoom, "extract", lambda *args: calls.append(1) or extract(*args))
    patients = synthetic.by_patient()
    result = evaluate(ovarian_subtypes(n_tiles=1), patients.X[:8], patients.y[:8])
    assert len(calls) == len(result.predictions) == 8


def test_stroma_cascade_is_as_good_as_its_finest_level(data):
    cohort = load_cohort(data / "kather2016", patient=r"HE-(\d+)")
    rows = np.isin(cohort.y, ["01_TUMOR", "02_STROMA"])
    cascade, finest = (
        evaluate(model, cohort.X[rows], cohort.y[rows], groups=cohort.groups[rows]).accuracy
        for model in (neuroblastoma_stroma(), neuroblastoma_stroma(n_levels=1))
    )
    assert cascade >= finest - 0.01
    assert finest > 0.85


@pytest.mark.parametrize(("n_levels", "quorums"), [(4, [10, 9, 8, 7]), (2, [10, 9])])
def test_quorum_falls_by_one_per_level(images, n_levels, quorums):
    model = neuroblastoma_stroma(n_levels=n_levels).fit(images, [0, 1] * 4)
    assert [level[-1].quorum for level in model.estimators_] == quorums
