"""In random nestings of meta-estimators, no fit predicts for a patient that it was trained on."""

from functools import partial

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline

from histofeat.bags import Bag, BagClassifier
from histofeat.base import GroupAwareMixin, fit_with_groups
from histofeat.classifiers import LateFusion, TunedThreshold
from histofeat.exceptions import PatientLeakError

PATIENT_COUNT = 40


def define_classes():
    """Define the classes locally, so that they are pickled by value for worker processes."""

    class LeakDetector(ClassifierMixin, BaseEstimator):
        """Reads patients from the first column, and fails if it predicts for a training one."""

        def fit(self, X, y):
            self.classes_, self.patients_ = np.unique(y), set(X[:, 0])
            return self

        def predict_proba(self, X):
            assert not self.patients_ & set(X[:, 0]), "patient leak"
            return np.column_stack([1 - X[:, 1], X[:, 1]])

        def predict(self, X):
            return self.classes_[self.predict_proba(X).argmax(axis=1)]

    class Holdout(GroupAwareMixin, ClassifierMixin, BaseEstimator):
        """A user's meta-estimator, written as the manual describes."""

        def __init__(self, estimator):
            self.estimator = estimator

        def fit(self, X, y, groups=None):
            groups, y = self.resolve_groups(X, y, groups), np.asarray(y)
            train = groups != groups[0]
            self.estimator_ = fit_with_groups(self.estimator, X[train], y[train], groups[train])
            self.classes_, self.holdout_score_ = np.unique(y), self.score(X[~train], y[~train])
            return self

        def predict_proba(self, X):
            return self.estimator_.predict_proba(X)

        def predict(self, X):
            return self.estimator_.predict(X)

    return LeakDetector, Holdout


LeakDetector, Holdout = define_classes()


def make_wrappers(n_jobs):
    """Return the functions that wrap an estimator: those that always work, and the others."""
    options = {"cv": KFold(2, shuffle=True, random_state=0), "n_jobs": n_jobs}
    search_options = options | {"error_score": "raise"}
    slot = Pipeline([("last", LeakDetector())])
    # joblib cannot send an object array of locally defined classes to a process.
    as_candidates = partial(np.fromiter, dtype=object) if n_jobs == 1 else list
    supported = [
        lambda inner: GridSearchCV(inner, {}, **search_options),
        lambda inner: GridSearchCV(slot, {"last": as_candidates([inner])}, **search_options),
        lambda inner: RandomizedSearchCV(slot, [{"last": (inner,)}], n_iter=1, **search_options),
        lambda inner: CalibratedClassifierCV(inner, **options),
        lambda inner: VotingClassifier(
            [("a", inner), ("b", LeakDetector())], voting="soft", n_jobs=n_jobs
        ),
        lambda inner: OneVsRestClassifier(inner, n_jobs=n_jobs),
        lambda inner: Pipeline([("skip", "passthrough"), ("last", inner)]),
        lambda inner: TunedThreshold(inner, n_splits=2),
        lambda inner: LateFusion([("a", inner)]),
        Holdout,
    ]
    resampling = [
        lambda inner: BaggingClassifier(inner, n_estimators=2, n_jobs=n_jobs, random_state=0),
        lambda inner: StackingClassifier([("a", inner)], GaussianNB(), **options),
        lambda inner: CalibratedClassifierCV(inner, ensemble=False, **options),
    ]
    return supported, resampling


def make_case(seed, wrappers):
    """Return a random model, and rows or bags for it. Each patient has several of those."""
    rng, model = np.random.default_rng(seed), LeakDetector()
    for index in rng.integers(len(wrappers), size=3):
        model = wrappers[index](model)
    groups = rng.permutation(np.arange(PATIENT_COUNT).repeat(3))
    y = groups % 2
    X = np.column_stack([groups, 0.3 * y + rng.uniform(0.1, 0.6, len(y))])
    if seed % 3 == 0:
        model = wrappers[rng.choice([0, 1, 3, 7])](BagClassifier(model, vote="mean"))
        X = [Bag([row, row]) for row in X]
    return model, X, y, groups


@pytest.mark.parametrize("n_jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("seed", range(24))
def test_supported_nestings_split_by_patient(seed, n_jobs):
    model, X, y, groups = make_case(seed, make_wrappers(n_jobs)[0])
    fitted = fit_with_groups(model, X, y, groups)
    new_row = [PATIENT_COUNT, 0.5]
    assert fitted.predict([Bag([new_row])] if seed % 3 == 0 else np.array([new_row]))[0] in (0, 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* does not appear to accept sample_weight")
@pytest.mark.parametrize("n_jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_resampling_nestings_split_by_patient_or_are_rejected(n_jobs):
    supported, resampling = make_wrappers(n_jobs)
    rejected_count = 0
    for seed in range(24):
        try:
            fit_with_groups(*make_case(seed, supported + 2 * resampling))
        except PatientLeakError:
            rejected_count += 1
    assert 0 < rejected_count < 24


@pytest.mark.parametrize("index", [0, 1, 2, 3, 7, 9])
def test_detector_finds_the_leak_of_a_plain_fit(index):
    _, X, y, _ = make_case(1, [Holdout])
    with pytest.raises(AssertionError, match="patient leak"):
        make_wrappers(1)[0][index](LeakDetector()).fit(X, y)
