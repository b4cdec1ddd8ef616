"""The default folds are unbiased and take linear memory. A user's folds are used as given."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from histofeat._compose import Folds
from histofeat.datasets import Cohort
from histofeat.evaluation import LeaveOnePatientOut, evaluate
from histofeat.evaluation._splitting import make_outer_folds
from histofeat.exceptions import ParameterError


def make_default_folds(y, groups, cv=None):
    return make_outer_folds(cv, y, groups, None, is_classification=True, random_state=0)


def draw_patients(rng, patient_count, shift):
    X, y = rng.normal(size=(patient_count, 100)), np.arange(patient_count) % 2
    X[:, :10] += shift * y[:, None]
    return X, y


@pytest.mark.slow
@pytest.mark.parametrize("shift", [0, 0.8])
def test_default_folds_estimate_the_accuracy_on_new_patients(shift):
    rng, scores = np.random.default_rng(0), []
    for _ in range(30):
        X, y = draw_patients(rng, 20, shift)
        default, plain = (
            evaluate(SVC(), X, y, groups=range(20), cv=cv).balanced_accuracy
            for cv in (None, LeaveOnePatientOut())
        )
        scores.append((default, plain, SVC().fit(X, y).score(*draw_patients(rng, 500, shift))))
    default, plain, expected = np.mean(scores, axis=0)
    assert default == pytest.approx(expected, abs=0.05)
    assert plain < expected - 0.25


def test_noise_scores_at_chance_with_unequal_tile_counts():
    rng, scores = np.random.default_rng(0), []
    for _ in range(30):
        groups = np.arange(12).repeat(rng.integers(2, 14, 12))
        X = rng.normal(size=(len(groups), 20))
        result = evaluate(KNeighborsClassifier(25), X, groups % 2, groups=groups)
        scores.append((result.balanced_accuracy, result.auc[1]))
    np.testing.assert_allclose(np.mean(scores, axis=0), 0.5, atol=0.03)


@pytest.mark.parametrize("cv", [None, 3, 7, 50])
def test_class_priors_do_not_reveal_the_held_out_label(cv):
    groups = np.arange(13).repeat([4, 9, 6, 5, 3, 8, 7, 2, 6, 5, 9, 4, 3])
    result = evaluate(DummyClassifier(), groups[:, None], groups % 3, groups=groups, cv=cv)
    assert result.auc.tolist() == [0.5] * 3
    assert result.balanced_accuracy == pytest.approx(1 / 3)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=2, max_size=12))
def test_default_folds_have_constant_class_counts(labels_by_patient):
    y = np.concatenate(labels_by_patient)
    groups = np.arange(len(labels_by_patient)).repeat(list(map(len, labels_by_patient)))
    folds = list(make_default_folds(y, groups))
    assert np.concatenate([test for _, test in folds]).tolist() == list(range(len(y)))
    assert not any(set(groups[train]) & set(groups[test]) for train, test in folds)
    for label, sizes in pd.crosstab(groups, y).items():
        counts = np.array([np.sum(y[train] == label) for train, _ in folds])
        assert (counts[sizes < sizes.sum()] > 0).all()
        if sizes.max() <= 2 * sizes[sizes > 0].mean() and sizes.max() < sizes.sum():
            assert set(counts) == {sizes.sum() - sizes.max()}


def test_one_dominant_patient_does_not_empty_its_class_in_other_folds():
    groups = np.arange(8).repeat([100, 3, 2, 2, 5, 5, 5, 5])
    y = groups < 4
    counts = [np.sum(y[train]) for train, _ in make_default_folds(y, groups)]
    assert counts == [7] + [104] * 7


@given(st.lists(st.lists(st.integers(0, 9), max_size=12), max_size=4))
def test_stored_folds_keep_the_order_and_repeats_of_training_rows(trains):
    pairs = [(np.array(train, int), np.array([0])) for train in [*trains, range(1, 10)]]
    for (expected, _), (actual, _) in zip(pairs, Folds(pairs, 10), strict=True):
        assert actual.tolist() == expected.tolist()


class FitStartedError(Exception):
    pass


class AbortingClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        raise FitStartedError


@pytest.mark.parametrize("cv", [None, LeaveOneGroupOut()], ids=repr)
def test_fold_memory_is_linear_in_rows(cv):
    groups = np.arange(400).repeat(50)
    tracemalloc.start()
    try:
        with pytest.raises(FitStartedError):
            evaluate(AbortingClassifier(), groups[:, None], groups % 2, groups=groups, cv=cv)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 250 * len(groups)  # stored training indices would take 3,200 per row


@pytest.mark.parametrize("name", ["y", "groups", "sites"])
@pytest.mark.parametrize("as_features", [pd.DataFrame, np.asarray])
def test_series_in_another_order_is_rejected(name, as_features):
    patients = pd.Series(np.arange(24) // 4)
    arguments = {"y": patients % 2, "groups": patients, "sites": patients // 3}
    X, model = as_features(patients.to_numpy()[:, None]), GridSearchCV(LogisticRegression(), {})
    with pytest.raises(ParameterError, match=f"{name}.* in another order|{name} in another order"):
        evaluate(model, X, **arguments | {name: arguments[name][::-1]})


def test_series_with_an_unrelated_index_is_matched_by_position():
    patients = pd.Series(np.arange(24) // 4)
    X = pd.DataFrame({"a": patients % 2}).set_axis(range(100, 124))
    assert evaluate(KNeighborsClassifier(1), X, patients % 2, groups=patients).accuracy == 1


@pytest.mark.parametrize("name", ["y", "groups", "table"])
def test_cohort_rejects_a_series_in_another_order(name):
    table = pd.DataFrame({"patient": list("aabb"), "label": [0, 0, 1, 1]})
    arguments = {"y": table["label"], "groups": table["patient"], "table": table}
    with pytest.raises(ParameterError, match="in another order"):
        Cohort(list("1234"), **arguments | {name: arguments[name][::-1]})


def test_cohort_matches_a_single_series_by_position():
    y = pd.Series([0, 0, 1, 1], index=[3, 1, 2, 0])
    assert Cohort(list("1234"), y, list("aabb")).by_patient().y.tolist() == [0, 1]
