import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from histofeat.bags import Bag, BagClassifier, PerTile, RegionFilter, TileOutlierFilter
from histofeat.exceptions import HistofeatError, ParameterError
from histofeat.features import ColorStats
from histofeat.preprocessing import TissueMask


class IdentityClassifier(ClassifierMixin, BaseEstimator):
    """Returns its only feature as the probability of the second class."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.hstack([1 - X, X])

    def predict(self, X):
        return self.classes_[(X[:, 0] > 0.5).astype(int)]


def make_bag(*values):
    return Bag(np.reshape(values, (-1, 1)))


@pytest.mark.parametrize(
    ("vote", "fractions"),
    [("majority", [0.75, 0.5]), ("mean", [0.45, 0.6]), ("confident", [0, 0.6])],
)
def test_vote_fractions_match_known_values(vote, fractions):
    bags = [make_bag(0.6, 0.6, 0.6, 0), make_bag(0.4, 0.8)]
    model = BagClassifier(IdentityClassifier(), vote=vote).fit(bags, ["no", "yes"])
    np.testing.assert_allclose(model.predict_proba(bags)[:, 1], fractions, atol=1e-8)
    assert model.predict(bags).tolist() == ["yes" if fractions[0] > 0.5 else "no", "yes"]


@pytest.mark.parametrize(("oversample", "priors"), [(False, [1 / 3, 2 / 3]), (True, [0.5, 0.5])])
def test_bags_have_equal_weight_regardless_of_size(oversample, priors):
    bags, y = [make_bag(*range(50)), make_bag(1, 2), make_bag(3, 5, 6)], [0, 1, 1]
    weighted = BagClassifier(
        make_pipeline(StandardScaler(), DummyClassifier()), oversample=oversample
    )
    repeated = BagClassifier(LinearDiscriminantAnalysis(), oversample=oversample)
    np.testing.assert_allclose(weighted.fit(bags, y).estimator_[-1].class_prior_, priors)
    np.testing.assert_allclose(repeated.fit(bags, y).estimator_.priors_, priors)


def test_augmented_copies_are_distinct_and_made_in_fit(images):
    model = BagClassifier(make_pipeline(ColorStats(), KNeighborsClassifier(1)), n_augmented=2)
    knn = model.fit([images[:4], images[4:]], [0, 1]).estimator_[-1]
    assert knn.n_samples_fit_ == 24
    assert knn.kneighbors()[0].min() > 0
    np.testing.assert_allclose(model.predict_proba([images[:4]]), [[1, 0]])


def test_only_majority_vote_works_without_probabilities():
    bags = [make_bag(0, 1), make_bag(8, 9)]
    assert BagClassifier(SVC()).fit(bags, [0, 1]).predict(bags).tolist() == [0, 1]
    with pytest.raises(ParameterError, match="CalibratedClassifierCV"):
        BagClassifier(SVC(), vote="mean").fit(bags, [0, 1])


def test_region_filter_with_a_classifier():
    model = LogisticRegression().fit([[0], [1]], ["normal", "tumor"])
    bags = [make_bag(0.9, 0.1, 0.8), make_bag(0.1, 0.3, 0.2)]
    step = clone(RegionFilter(FrozenEstimator(model), min_tiles=1))
    assert [bag.values.ravel().tolist() for bag in step.fit_transform(bags)] == [[0.9, 0.8], [0.3]]
    with pytest.raises(HistofeatError, match="keeps no tile in row 1"):
        RegionFilter(model).transform(bags)
    with pytest.raises(ParameterError) as caught:
        RegionFilter(model, keep="stroma").transform(bags)
    assert caught.value.parameter == "keep"
    with pytest.raises(NotFittedError, match="FrozenEstimator"):
        clone(RegionFilter(model)).fit(bags)


def test_region_filter_with_a_segmenter(images):
    mostly_background = np.pad(images[0], [(0, 100), (0, 0), (0, 0)], constant_values=245)
    (selected,) = RegionFilter(TissueMask()).transform([[mostly_background, images[1]]])
    assert len(selected) == 1
    assert selected[0] is images[1]


def test_outlier_filter_removes_outliers_but_empties_no_bag(make_image):
    bags = [[make_image(10 * patient + offset) for offset in range(10)] for patient in range(4)]
    bags[0][3] = np.zeros_like(bags[0][3])
    step = TileOutlierFilter(ColorStats(), contamination=0.02).fit(bags)
    selected = step.transform([*bags, [255 - tile for tile in bags[1]]])
    assert all(tile.any() for tile in selected[0])
    assert list(map(len, selected))[:4] == [9, 10, 10, 10]
    assert len(selected[4]) >= 5
    assert not step.set_params(keep="outliers").transform(bags)[0][0].any()


def test_class_weights_do_not_compound_with_bag_weights():
    rng, y = np.random.default_rng(0), np.arange(20) % 2
    bags = [Bag(rng.normal(size=(5 + 45 * label, 2))) for label in y]
    model = BagClassifier(LogisticRegression(class_weight="balanced")).fit(bags, y)
    assert model.estimator_.predict_proba([[0, 0]])[0, 0] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    "step", [BagClassifier(SVC()), TileOutlierFilter(), PerTile(StandardScaler())], ids=repr
)
def test_reordered_columns_are_rejected(step):
    step.fit([Bag(np.eye(2) + offset, ["a", "b"]) for offset in range(2)], [0, 1])
    with pytest.raises(HistofeatError, match="different order"):
        getattr(step, "predict", getattr(step, "transform", None))([Bag(np.eye(2), ["b", "a"])])
