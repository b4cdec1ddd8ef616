import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import histofeat
from histofeat.bags import Bag, BagClassifier, BagPooling
from histofeat.classifiers import DropoutFusion, LateFusion, TunedThreshold
from histofeat.evaluation import evaluate
from histofeat.exceptions import HistofeatError, ParameterError

BRANCHES = [("a", LogisticRegression(), ["a1", "a2"]), ("b", LogisticRegression(), ["b"])]
FUSIONS = [
    LateFusion(BRANCHES),
    LateFusion(BRANCHES, rule="average"),
    DropoutFusion(BRANCHES, n_samples=30),
]
parametrize_fusion = pytest.mark.parametrize(
    "fusion", FUSIONS, ids=["confident", "average", "dropout"]
)


def make_patients(patient_count, seed=0):
    """Return synthetic patients. Only branch `a` is informative for half, and `b` for the rest."""
    rng, class_indices, is_a_informative = (
        np.random.default_rng(seed),
        np.arange(patient_count) % 2,
        np.arange(patient_count) % 4 < 2,
    )
    signal = 4 * (2 * class_indices - 1)
    X = pd.DataFrame(
        {"a1": signal * is_a_informative, "a2": 0, "b": signal * ~is_a_informative},
        index=patient_count - np.arange(patient_count),
    )
    return X + rng.normal(size=X.shape), np.array(["astro", "oligo"])[class_indices]


def remove_inputs(X, a=(), b=()):
    """Return a copy of `X` without branch `a`'s input in the rows `a`, and likewise for `b`."""
    X = X.copy()
    X.iloc[list(a), :2], X.iloc[list(b), 2] = np.nan, np.nan
    return X


class IdentityClassifier(ClassifierMixin, BaseEstimator):
    """Returns its input as the probability of the second class."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.column_stack([1 - X, X])


class LeakDetector(ClassifierMixin, BaseEstimator):
    """Records whether each prediction includes a training patient, whose id is column 0."""

    leaks = None

    def fit(self, X, y):
        self.classes_, self.training_patients_ = np.unique(y), set(np.asarray(X)[:, 0].round(6))
        return self

    def predict_proba(self, X):
        LeakDetector.leaks.append(bool(self.training_patients_ & set(np.asarray(X)[:, 0].round(6))))
        return np.full((len(X), 2), 0.5)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class OffsetSampler(GaussianNB):
    """Returns its input plus the sample index as its dropout samples."""

    def sample_features(self, X, n_samples):
        return np.asarray(X)[:, None] + np.arange(n_samples)[:, None]


@parametrize_fusion
def test_outperforms_each_single_branch(fusion):
    (X, y), (X_test, y_test) = make_patients(60), make_patients(200, 1)
    single_branch_models = [clone(fusion).set_params(**{name: "drop"}).fit(X, y) for name in "ab"]
    assert clone(fusion).fit(X, y).score(X_test, y_test) > 0.96
    assert all(0.65 < model.score(X_test, y_test) < 0.85 for model in single_branch_models)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, [0.9, 0.05, 0.7, 0.2]),
        ({"rule": "average", "alpha": 0.25}, [0.45, 0.1875, 0.7, 0.2]),
        ({"rule": "average", "alpha": 1}, [0.9, 0.6, 0.7, 0.2]),
        ({"rule": "average", "alpha": 0}, [0.3, 0.05, 0.7, 0.2]),
    ],
)
def test_rules_give_known_answers(params, expected):
    X = pd.DataFrame({"p": [0.9, 0.6, 0.7, None], "q": [0.3, 0.05, None, 0.2]})
    fusion = LateFusion([(name, IdentityClassifier(), name) for name in X], **params).fit(
        X, [1, 0, 1, 0]
    )
    np.testing.assert_allclose(fusion.predict_proba(X), np.c_[1 - np.array(expected), expected])
    assert fusion.missing(X).tolist() == ["", "", "q", "p"]


def test_dropped_branch_has_no_weight():
    X = pd.DataFrame({"p": [0.9, 0.6], "q": [0.3, 0.2], "r": [0.1, 0.4]}, index=["P1", "P2"])
    fusion = LateFusion(
        [(name, IdentityClassifier(), name) for name in X], rule="average", alpha=0.75
    )
    for dropped, expected in (("r", [0.75, 0.5]), ("p", [0.2, 0.3])):
        model = clone(fusion).set_params(**{dropped: "drop"}).fit(X, [1, 0])
        np.testing.assert_allclose(model.predict_proba(X)[:, 1], expected)
    with pytest.raises(HistofeatError, match=r"Row 1: the input of every branch.*index P2"):
        model.predict(X.where(X["p"] > 0.7))


def test_alpha_is_chosen_on_held_out_rows():
    X, y = make_patients(40)
    X["b"] += 9 * (y == "oligo")
    overfitted_branch = (
        "noise",
        KNeighborsClassifier(1),
        ["a2"],
    )  # perfect on its training rows only
    assert LateFusion([overfitted_branch, BRANCHES[1]], rule="average").fit(X, y).alpha_ <= 0.1
    assert LateFusion([BRANCHES[1], overfitted_branch], rule="average").fit(X, y).alpha_ >= 0.9
    identical_branches = [(name, LogisticRegression(), ["b"]) for name in "xy"]
    assert LateFusion(identical_branches, rule="average").fit(X, y).alpha_ == 0.5


@pytest.mark.parametrize(
    "fusion",
    [
        LateFusion([(name, LeakDetector(), ["id"]) for name in "ab"], rule="average"),
        LateFusion([("a", GridSearchCV(LeakDetector(), {}), ["id"])]),
        DropoutFusion(
            [("a", StandardScaler(), ["id"])], svm=GridSearchCV(LeakDetector(), {}), dropout=0
        ),
        DropoutFusion(
            [("a", StandardScaler(), ["id"])],
            svm=GridSearchCV(CalibratedClassifierCV(LeakDetector(), cv=2), {}, cv=2),
            n_samples=5,
            dropout=0,
        ),
    ],
)
def test_no_inner_fold_splits_a_patient(fusion, monkeypatch):
    groups = np.tile(np.arange(16), 3)
    X, y = pd.DataFrame({"id": groups * 1.0}), groups % 2
    for run in (
        lambda: clone(fusion).fit(X, y, groups=groups),
        lambda: evaluate(fusion, X, y, groups=groups, cv=2),
    ):
        monkeypatch.setattr(LeakDetector, "leaks", [])
        run()
        assert len(LeakDetector.leaks) >= 5
        assert not any(LeakDetector.leaks)


@parametrize_fusion
def test_patient_without_a_modality_is_predicted_from_the_other(fusion):
    X, y = make_patients(40)
    X = remove_inputs(X, a=[0, 1, 2], b=[4, 7])
    X_test, _ = make_patients(12, 1)
    model = clone(fusion).fit(X, y)
    has_a = X["a1"].notna()
    only_a = clone(fusion).set_params(b="drop").fit(X[has_a], y[has_a]).predict_proba(X_test)
    for without_b in (remove_inputs(X_test, b=range(12)), X_test.drop(columns="b")):
        np.testing.assert_allclose(model.predict_proba(without_b), only_a)
        assert set(model.missing(without_b)) == {"b"}
    with pytest.raises(HistofeatError, match=r"every branch \(a, b\) is missing") as caught:
        model.predict(remove_inputs(X_test, a=[3, 4], b=[3]))
    assert caught.value.row == 3
    with pytest.raises(HistofeatError) as caught:
        clone(fusion).fit(remove_inputs(X, a=[4]), y)
    assert caught.value.row == 4


@pytest.mark.parametrize("model", [*FUSIONS[::2], TunedThreshold(FUSIONS[0], n_splits=2)])
def test_evaluation_reports_missing_modalities(model):
    X, y = make_patients(24)
    result = evaluate(model, remove_inputs(X, a=[2], b=[5, 9]), y, groups=range(24), cv=3)
    missing = result.to_frame()["missing"]
    assert missing[missing != ""].to_dict() == {2: "a", 5: "b", 9: "b"}
    assert "2 predicted without b" in repr(result)
    assert result.by_patient().missing.tolist() == missing.tolist()


@parametrize_fusion
def test_predictions_are_independent_per_row_and_unchanged_by_saving(fusion, tmp_path):
    X, y = make_patients(20)
    X = remove_inputs(X, a=[0], b=[3])
    model = clone(fusion).fit(X, y)
    expected = model.predict_proba(X)
    np.testing.assert_allclose(expected.sum(axis=1), 1)
    np.testing.assert_allclose(
        [model.predict_proba(X[row : row + 1])[0] for row in range(20)], expected
    )
    histofeat.save(model, tmp_path / "fusion.histofeat")
    for restored in (
        histofeat.load(tmp_path / "fusion.histofeat"),
        pickle.loads(pickle.dumps(model)),
    ):
        np.testing.assert_allclose(restored.predict_proba(X[::-1])[::-1], expected)


@pytest.mark.parametrize("fusion", FUSIONS[::2])
def test_branches_are_searched_by_name(fusion):
    X, y = make_patients(40)
    grid = {"a": ["drop", GaussianNB()], "b__alpha": [2]}
    search = GridSearchCV(fusion, grid, cv=2, error_score="raise").fit(X, y)
    assert isinstance(search.best_estimator_.branches_["a"], GaussianNB)
    assert search.best_estimator_.branches_["b"].alpha == 2
    assert fusion.branches is BRANCHES
    assert fusion.get_params()["b__alpha"] == 1


def test_class_absent_from_a_branch_has_zero_probability():
    X, y = make_patients(30)
    y[:6], X.iloc[:6, 1] = "mixed", 9
    model = LateFusion(BRANCHES).fit(remove_inputs(X, b=range(6)), y)
    assert model.predict(remove_inputs(X, b=range(6)))[:6].tolist() == ["mixed"] * 6
    assert not model.predict_proba(X[["b"]])[:, 1].any()
    with pytest.raises(
        HistofeatError, match=r"class 'mixed' has the input of every branch.*LateFusion"
    ):
        DropoutFusion(BRANCHES).fit(remove_inputs(X, b=range(6)), y)


def test_bag_classifier_averages_dropout_samples():
    bags = [Bag(np.arange(40.0)[:, None]), Bag([[-1], [-3]])]
    classifier = BagClassifier(
        make_pipeline(StandardScaler(with_mean=False, with_std=False), OffsetSampler())
    )
    samples = classifier.fit(bags, [0, 1]).sample_features(bags, 3)
    np.testing.assert_allclose(samples[..., 0], [[19.5, 20.5, 21.5], [-2, -1, 0]])
    assert not hasattr(BagClassifier(GaussianNB()), "sample_features")


def test_svm_receives_features_from_every_kind_of_branch():
    X, y = make_patients(20)
    X["bag"] = [Bag(row + np.eye(3)) for row in X.to_numpy()]
    branches = [
        ("samples", BagClassifier(OffsetSampler()), "bag"),
        ("probabilities", BagClassifier(GaussianNB()), "bag"),
        ("output", BagPooling(), "bag"),
        ("input", FrozenEstimator(LinearSVC().fit(X[["b"]], y)), ["b"]),
    ]
    model = DropoutFusion(branches, n_samples=7, svm=GaussianNB()).fit(X, y)
    assert [svm.estimator_.n_features_in_ for svm in model.alone_.values()] == [3, 2, 6, 1]
    assert model.joint_.estimator_.n_features_in_ == 12
    assert model.joint_.estimator_[0].n_samples_seen_ == 20 * 7
    assert list(model.scalers_) == ["probabilities", "output", "input"]


@pytest.mark.parametrize(
    ("fusion", "message"),
    [
        (LateFusion([LogisticRegression()]), r"list of \(name, estimator, columns\)"),
        (LateFusion([BRANCHES[0]] * 2), "Rename the branch 'a'"),
        (LateFusion([("rule", GaussianNB(), ["b"])]), "Rename the branch 'rule'"),
        (LateFusion([("a", None, ["b"])]), "an estimator or 'drop'"),
        (LateFusion([("a", "drop", ["b"])]), "Keep at least one"),
        (LateFusion([("a", GaussianNB(), "mri")]), "selects 'mri', but X has only 'a1'"),
        (LateFusion([("a", LinearSVC(), ["b"])]), "CalibratedClassifierCV"),
        (LateFusion(BRANCHES, rule="mean"), "rule must be"),
        (LateFusion(BRANCHES, alpha=0.3), "rule='average'"),
        (LateFusion(BRANCHES, rule="average", alpha=2), "alpha must be"),
        (DropoutFusion(BRANCHES, n_samples=10**6), "n_samples must be"),
        (DropoutFusion(BRANCHES, svm=StandardScaler()), "svm must be a classifier"),
    ],
)
def test_invalid_parameter_is_named(fusion, message):
    with pytest.raises(HistofeatError, match=message):
        fusion.fit(*make_patients(12))


def test_invalid_input_is_named():
    X, y = make_patients(12)
    with pytest.raises(TypeError, match="must be a DataFrame"):
        LateFusion(BRANCHES).fit(X.to_numpy(), y)
    with pytest.raises(HistofeatError, match=r"'b' requires at least two classes.*\['oligo'\]"):
        LateFusion(BRANCHES).fit(remove_inputs(X, b=range(0, 12, 2)), y)
    with pytest.raises(ParameterError, match="Cannot select alpha"):
        LateFusion(BRANCHES, rule="average").fit(remove_inputs(X, a=range(6), b=range(6, 12)), y)
    X.iloc[0, 1] = np.nan  # a partially missing input is passed to the branch
    with pytest.raises(ValueError, match="In the branch 'a'"):
        LateFusion(BRANCHES).fit(X, y)
