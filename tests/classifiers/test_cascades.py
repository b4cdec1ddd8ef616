import numpy as np
import pytest
import tifffile
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from histofeat.classifiers import CoarseToFine, HierarchicalClassifier, MahalanobisBayes, QuorumKNN
from histofeat.exceptions import ParameterError
from histofeat.features import ColorStats
from histofeat.io import Slide


def test_quorum_counts_agreeing_neighbors():
    rng = np.random.default_rng(0)
    X, queries = rng.normal(size=(2, 200, 2))
    y = (X[:, 0] + rng.normal(0, 0.5, 200) > 0).astype(int)
    positive_counts = y[np.linalg.norm(queries[:, None] - X, axis=2).argsort(axis=1)[:, :11]].sum(
        axis=1
    )
    for quorum in (7, 10, 11):
        model = QuorumKNN(quorum=quorum).fit(X, y)
        np.testing.assert_array_equal(
            model.decided(queries), np.maximum(positive_counts, 11 - positive_counts) >= quorum
        )
    np.testing.assert_array_equal(model.predict(queries), positive_counts > 5)


@pytest.mark.parametrize("confidence", [0.5, 0.95])
def test_bayes_recovers_known_gaussians(confidence):
    rng, y = np.random.default_rng(0), np.arange(9000) % 3
    means, deviations = np.array([[0, 0], [7, 0], [0, 9]]), np.array([[1, 1], [0.5, 1.5], [1.5, 1]])
    informative = means[y] + rng.normal(size=(9000, 2)) * deviations[y]
    X = np.column_stack([informative, rng.normal(size=(9000, 3))]) @ rng.normal(size=(5, 5))
    model = MahalanobisBayes(confidence).fit(X[:6000], y[:6000])
    densities = np.transpose(
        [
            multivariate_normal(mean, deviation**2).pdf(informative)
            for mean, deviation in zip(means, deviations, strict=True)
        ]
    )
    assert (
        abs(model.predict_proba(X) - densities / densities.sum(axis=1, keepdims=True)).mean()
        < 0.002
    )
    assert model.decided(X[6000:]).mean() == pytest.approx(confidence, abs=0.03)
    assert not model.decided(100 * X[y == 1]).any()


def make_checkerboard(brightness, contrast):
    """Return a one-pixel checkerboard, which only the finest level resolves."""
    return (brightness + contrast * (np.indices((32, 32)).sum(axis=0) % 2 * 2 - 1)).astype(np.uint8)


@pytest.mark.parametrize(
    "classifier", [QuorumKNN(5, quorum=5), LogisticRegression(max_iter=1000)], ids=repr
)
def test_only_undecided_tiles_reach_a_finer_level(classifier, monkeypatch):
    # "dark" is separable at any level. The other classes overlap in brightness, and differ only in
    # texture.
    X = [make_checkerboard(20 + index, 0) for index in range(10)]
    X += [make_checkerboard(150 + index, 60 * (index % 2)) for index in range(20)]
    y = ["dark"] * 10 + ["flat", "grainy"] * 10
    model = CoarseToFine(make_pipeline(ColorStats(cache=False), classifier), n_levels=3).fit(X, y)
    tile_sizes, extract = [], ColorStats.extract
    monkeypatch.setattr(
        ColorStats,
        "extract",
        lambda extractor, image: tile_sizes.append(image.shape[0]) or extract(extractor, image),
    )
    decision = model.decide(X)
    assert decision.labels.tolist() == y
    assert decision.levels.tolist() == [2] * 10 + [0] * 20
    assert tile_sizes == [8] * 30 + [16] * 20 + [32] * 20


def test_coarse_levels_come_from_the_slides_pyramid_in_fit_and_predict(tmp_path):
    coarse = np.zeros((32, 64, 3), np.uint8)
    coarse[:, 32:] = 200
    with tifffile.TiffWriter(tmp_path / "slide.tif") as tiff:
        for level in (np.zeros((128, 256, 3), np.uint8), coarse):  # level 0 is constant
            tiff.write(level, tile=(16, 16), metadata=None)
    tiles = [Slide(tmp_path / "slide.tif").tile((x, 0), (64, 64)) for x in (0, 64, 128, 192)]
    estimator = make_pipeline(ColorStats(), QuorumKNN(2))
    model = CoarseToFine(estimator, n_levels=3, level_params={"quorumknn__quorum": [2, 1, 1]})
    decision = model.fit(tiles, list("aabb")).decide(tiles)
    assert (decision.labels.tolist(), decision.levels.tolist()) == (list("aabb"), [2] * 4)
    assert [estimator[-1].quorum for estimator in model.estimators_] == [2, 1, 1]


@pytest.fixture
def grade_data():
    y = np.array(["GBM", "II", "III"] * 60)
    X = np.random.default_rng(0).normal(size=(180, 2))
    return X + np.column_stack([4 * (y == "GBM"), 1.5 * (y == "III")]), y


def test_tree_matches_separately_fitted_nodes(grade_data):
    X, y = grade_data
    is_low_grade = y != "GBM"
    root_model, grade_model = (
        LogisticRegression().fit(X, is_low_grade),
        LinearDiscriminantAnalysis().fit(X[is_low_grade], y[is_low_grade]),
    )
    tree = HierarchicalClassifier(
        [LogisticRegression(), LinearDiscriminantAnalysis()], ["GBM", ["II", "III"]]
    )
    tree.fit(X, y)
    np.testing.assert_array_equal(
        tree.predict(X), np.where(root_model.predict(X), grade_model.predict(X), "GBM")
    )
    root_probabilities = root_model.predict_proba(X)
    np.testing.assert_allclose(
        tree.predict_proba(X),
        np.hstack(
            [root_probabilities[:, :1], root_probabilities[:, 1:] * grade_model.predict_proba(X)]
        ),
    )
    table = tree.diagnostics(X, y)
    assert table["n"].tolist() == [60, 120, 60, 60]
    assert table.loc[("GBM vs II + III", "GBM"), "accuracy"] == root_model.score(X, is_low_grade)
    assert table.loc[("II vs III", "III"), "sensitivity"] == np.mean(
        grade_model.predict(X[y == "III"]) == "III"
    )


def test_tree_with_a_class_absent_from_training(grade_data):
    X, y = grade_data
    tree = HierarchicalClassifier(SVC(), ["GBM", ["II", "III"]]).fit(X[y != "II"], y[y != "II"])
    assert set(tree.predict(X)) == {"GBM", "III"}
    assert not hasattr(tree, "predict_proba")


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        (["GBM", "II"], r"does not contain the labels \['III'\]"),
        (["GBM", ["II", "III", "GBM"]], "duplicate"),
    ],
)
def test_invalid_tree_is_rejected(grade_data, tree, message):
    with pytest.raises(ParameterError, match=message):
        HierarchicalClassifier(SVC(), tree).fit(*grade_data)
