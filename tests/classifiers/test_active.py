import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

from histofeat.bags import Bag, BagClassifier
from histofeat.classifiers import ActiveLearner
from histofeat.exceptions import ParameterError


def make_separable_data(n_rows, seed):
    X = np.random.default_rng(seed).normal(size=(n_rows, 8))
    return X, X.sum(axis=1) > 0


def test_each_round_adds_the_rows_with_the_smallest_margin():
    X, y = make_separable_data(200, 0)
    learner = ActiveLearner(LogisticRegression(), step=0.05).fit(X, y)
    for round_index in (1, 2, 3):
        is_labeled = (learner.added_ >= 0) & (learner.added_ < round_index)
        distances = abs(LogisticRegression().fit(X[is_labeled], y[is_labeled]).decision_function(X))
        nearest = np.argsort(np.where(is_labeled, np.inf, distances))[:10]
        assert set(nearest) == set(np.flatnonzero(learner.added_ == round_index))
    final_model = LogisticRegression().fit(X[learner.added_ >= 0], y[learner.added_ >= 0])
    np.testing.assert_allclose(learner.predict_proba(X), final_model.predict_proba(X))


def test_outperforms_random_sampling_of_equal_size():
    (X, y), test = make_separable_data(1000, 0), make_separable_data(2000, 1)
    active = ActiveLearner(LogisticRegression(alpha=0.01), start=0.02, step=0.01, n_rounds=4)
    passive = clone(active).set_params(start=0.06, n_rounds=0)
    assert 1 - active.fit(X, y).score(*test) < (1 - passive.fit(X, y).score(*test)) / 2


def test_stops_when_all_rows_are_added():
    learner = ActiveLearner(GaussianNB(), start=0.5, step=0.4, n_rounds=50).fit(
        *make_separable_data(20, 0)
    )
    assert set(learner.added_) == {0, 1, 2}


def test_inner_search_is_split_by_patient():
    recorded_splits = []

    class Spy(GaussianNB):
        def fit(self, X, y):
            self.patients_ = set(X[:, 0])
            return super().fit(X, y)

        def score(self, X, y):
            recorded_splits.append((self.patients_, set(X[:, 0])))
            return 0.0

    noise = np.random.default_rng(0).normal(size=(8, 10))
    bags = [Bag(np.column_stack([np.full(10, patient), noise[patient]])) for patient in range(8)]
    BagClassifier(ActiveLearner(GridSearchCV(Spy(), {}, cv=2))).fit(bags, [0, 0, 1, 1] * 2)
    assert len(recorded_splits) == 8
    assert all(not train & test and len(train | test) == 8 for train, test in recorded_splits)


@pytest.mark.parametrize(
    ("params", "parameter"),
    [({"estimator": LinearSVC()}, "estimator"), ({"start": 0}, "start"), ({"step": 2}, "step")],
)
def test_invalid_parameter_is_named(params, parameter):
    with pytest.raises(ParameterError) as caught:
        ActiveLearner(GaussianNB()).set_params(**params).fit(*make_separable_data(20, 0))
    assert caught.value.parameter == parameter
