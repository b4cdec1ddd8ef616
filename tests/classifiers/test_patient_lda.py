from typing import ClassVar

import numpy as np
import pytest
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from histofeat.bags import Bag, BagClassifier
from histofeat.classifiers import HierarchicalClassifier, PatientLDA, TunedThreshold
from histofeat.evaluation import evaluate

GROUPS = np.repeat(np.arange(6), [40, 4, 8, 12, 6, 20])
Y = np.arange(90) % 2
X = np.column_stack([GROUPS, 3 * Y + np.random.default_rng(0).normal(size=90)])


class Spy(PatientLDA):
    """Logs whether the groups that it receives equal the patient ids in column 0."""

    log: ClassVar[list] = []

    def fit(self, X, y):
        expected = PatientLDA().fit(X, y, groups=np.asarray(X)[:, 0])
        self.log.append(np.allclose(super().fit(X, y).means_, expected.means_))
        return self


@pytest.mark.parametrize("n_classes", [2, 4])
def test_matches_equal_prior_lda_without_groups_and_shrinkage(n_classes):
    rng = np.random.default_rng(0)
    y = rng.choice(n_classes, 300, p=np.arange(1, n_classes + 1) / sum(range(n_classes + 1)))
    X = rng.normal(size=(300, 5)) @ (np.eye(5) + 0.3) + rng.normal(size=(n_classes, 5))[y]
    expected = LinearDiscriminantAnalysis("lsqr", priors=[1 / n_classes] * n_classes).fit(X, y)
    actual = PatientLDA(0.001).fit(X, y)
    np.testing.assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=0.002)


def test_full_shrinkage_treats_columns_as_independent():
    X, y = [[0, 0], [2, 2], [4, 2], [6, 4]], [0, 0, 1, 1]
    # The means differ by (4, 2). Each variance is 1, and the floor 1% of the mean of 5 and 2.
    log_odds = PatientLDA(1).fit(X, y).decision_function([[3, 2], [4, 2], [3, 3]])
    np.testing.assert_allclose(log_odds, np.array([0, 4, 2]) / 1.035, atol=1e-12)


@pytest.mark.parametrize(("correlation", "mean"), [(0, 2), (0.25, 12 / 3.5), (1, 6)])
def test_tiles_are_weighted_by_patient_within_each_class(correlation, mean):
    X, y = np.array([0, 0, 0, 0, 0, 12, 50, 50])[:, None], [0] * 6 + [1] * 2
    model = PatientLDA(correlation=correlation).fit(X, y, groups=list("aaaaabbb"))
    np.testing.assert_allclose(model.means_.ravel(), [mean, 50])


def test_duplicate_tiles_have_no_effect_at_full_correlation():
    rows = np.r_[0:90, 40:44, 40:44]
    once, repeated = (
        PatientLDA(correlation=1).fit(X[indices], Y[indices], GROUPS[indices]).decision_function(X)
        for indices in (slice(None), rows)
    )
    np.testing.assert_allclose(repeated, once)


def test_one_row_per_class_and_constant_columns():
    model = PatientLDA().fit([[0, 7], [1, 7]], ["a", "b"])
    assert model.predict([[0.4, 1e6], [0.6, -1e6]]).tolist() == ["a", "b"]
    np.testing.assert_allclose(PatientLDA().fit([[7], [7]], [0, 1]).predict_proba([[3]]), 0.5)


@pytest.mark.parametrize(
    "estimator",
    [
        Spy(),
        make_pipeline(StandardScaler(), Spy()),
        GridSearchCV(Pipeline([("last", GaussianNB())]), {"last": [Spy()]}, cv=2),
        TunedThreshold(Spy(), n_splits=2),
        HierarchicalClassifier(Spy(), [0, 1]),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_evaluate_supplies_the_patients(estimator):
    Spy.log.clear()
    evaluate(estimator, X, Y, groups=GROUPS)
    assert len(Spy.log) >= 6
    assert all(Spy.log)


def test_bag_classifier_supplies_the_patients_of_several_slides():
    groups = np.array([0, 0, 0, 1, 2, 3, 3, 4, 5])
    bags = [
        Bag(np.column_stack([[patient] * 3, np.arange(3) + 9 * (patient % 2)]))
        for patient in groups
    ]
    Spy.log.clear()
    evaluate(BagClassifier(Spy()), bags, groups % 2, groups=groups)
    assert Spy.log == [True] * 6


@pytest.mark.parametrize(
    "estimator",
    [
        BaggingClassifier(PatientLDA(), random_state=0),
        StackingClassifier([("a", PatientLDA())], cv=2),
        VotingClassifier([("a", PatientLDA())]),
        CalibratedClassifierCV(PatientLDA(), cv=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_works_in_meta_estimators_that_do_not_forward_groups(estimator):
    assert evaluate(estimator, X, Y, groups=GROUPS).accuracy > 0.85


def test_metadata_routing_supplies_the_patients():
    params = {"params": {"groups": GROUPS}, "return_estimator": True, "return_indices": True}
    with config_context(enable_metadata_routing=True):
        result = cross_validate(PatientLDA(), X, Y, cv=GroupKFold(2), **params)
    for model, rows in zip(result["estimator"], result["indices"]["train"], strict=True):
        expected = PatientLDA().fit(X[rows], Y[rows], GROUPS[rows])
        np.testing.assert_allclose(model.means_, expected.means_)


@pytest.mark.parametrize(
    ("params", "groups", "name"),
    [
        ({"shrinkage": 0}, None, "shrinkage"),
        ({"correlation": 2}, None, "correlation"),
        ({}, GROUPS[1:], "groups"),
    ],
)
def test_invalid_input_is_named(params, groups, name):
    with pytest.raises(ValueError, match=name):
        PatientLDA(**params).fit(X, Y, groups)
