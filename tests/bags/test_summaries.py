import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from histofeat.bags import Bag, BagDissimilarity, BagPooling, PerTile, _dissimilarity
from histofeat.exceptions import HistofeatError
from histofeat.features import ColorStats, Haralick, LBPDissimilarity
from histofeat.preprocessing import Augmenter
from histofeat.selection import FisherSelector

DEFINITIONS = {
    "mean_min": lambda left, right: cdist(left, right).min(axis=1).mean(),
    "sum_min": lambda left, right: cdist(left, right).min(axis=1).sum(),
    "hausdorff": lambda left, right: max(
        cdist(left, right).min(axis=1).max(), cdist(left, right).min(axis=0).max()
    ),
    "energy": lambda left, right: (
        2 * cdist(left, right).mean() - cdist(left, left).mean() - cdist(right, right).mean()
    ),
}


@pytest.mark.parametrize("metric", DEFINITIONS)
@given(
    sizes=st.lists(st.integers(1, 12), min_size=4, max_size=8),
    block_size=st.sampled_from([5, 1024]),
)
def test_dissimilarity_matches_its_definition(metric, sizes, block_size):
    rng = np.random.default_rng(sizes)
    bags = [Bag(rng.normal(1e4, 1, (size, 5))) for size in sizes]
    training_bags, step = bags[2:], BagDissimilarity(metric)
    expected = np.array(
        [[DEFINITIONS[metric](left, right) for right in training_bags] for left in bags]
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_dissimilarity, "_BLOCK_SIZE", block_size)
        fitted = step.fit_transform(training_bags)
        np.testing.assert_allclose(step.transform(bags), expected, atol=1e-9)
    np.fill_diagonal(expected[2:], np.inf)
    np.fill_diagonal(expected[2:], expected[2:].min(axis=1))
    np.testing.assert_allclose(fitted, expected[2:], atol=1e-9)


def test_dissimilarity_generalizes_with_fewer_patients_than_columns():
    rng, y = np.random.default_rng(0), np.arange(24) % 3
    bags = [Bag(rng.normal(size=(10, 30)) + 2 * (np.arange(30) % 10 == label)) for label in y]
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto")
    model = make_pipeline(
        BagDissimilarity(), FisherSelector(k=30), lda, LinearSVC(class_weight="balanced")
    )
    assert cross_val_score(model, bags, y, cv=LeaveOneOut()).mean() > 0.9


def test_pooling_names_and_values():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 2)), columns=["area", "hue"])
    step = BagPooling(["std", "p90"]).set_output(transform="pandas")
    row = step.fit_transform([Bag(frame)]).iloc[0]
    assert row.index.tolist() == ["area_std", "hue_std", "area_p90", "hue_p90"]
    np.testing.assert_allclose(row, [*frame.std(ddof=0), *frame.quantile(0.9)])
    with pytest.raises(HistofeatError, match="different order"):
        step.transform([Bag(frame[["hue", "area"]])])


def test_bag_of_words_counts_known_clusters():
    bags = [Bag([[0], [0.1], [10], [0.2]]), Bag([[10.1], [9.9]])]
    table = BagPooling("words", n_words=2).fit_transform(bags)
    assert sorted(table.T.tolist()) == [[0.25, 1], [0.75, 0]]


@pytest.mark.slow
def test_per_tile_matches_the_pipeline_on_concatenated_tiles(images):
    bags, tile_pipeline = (
        [images[:3], images[3:4], images[4:]],
        make_pipeline(LBPDissimilarity(), StandardScaler()),
    )
    result = PerTile(tile_pipeline).fit_transform(bags, ["x", "y", "y"])
    assert list(map(len, result)) == [3, 1, 4]
    assert result[0].columns.tolist() == ["distance_to_x", "distance_to_y"]
    np.testing.assert_array_equal(
        np.vstack(result), tile_pipeline.fit_transform(images, list("xxxyyyyy"))
    )


def test_per_tile_steps_chain_and_augment_only_in_training(images):
    bags = [images[:4], images[4:]]
    pipeline = make_pipeline(
        PerTile(Augmenter()),
        PerTile(ColorStats()),
        PerTile(StandardScaler(with_mean=False, with_std=False)),
    )
    unaugmented = ColorStats().transform(images)
    assert not np.allclose(np.vstack(pipeline.fit_transform(bags)), unaugmented)
    np.testing.assert_array_equal(np.vstack(pipeline.transform(bags)), unaugmented)
    assert pipeline.get_feature_names_out()[0] == "red_mean"


def test_wrong_row_type_names_the_missing_step(images):
    features = [Bag(np.eye(3)), Bag(np.eye(3))]
    for step, X, message in [
        (PerTile(Haralick()), images[:2], "TileSampler"),
        (BagPooling(), [images[:2], images[2:]], r"PerTile\(Haralick"),
        (BagPooling(), [np.eye(3), np.eye(3)], r"Bag\(\)"),
        (BagPooling(), [features[0], Bag(np.empty((0, 3)))], "empty bag in row 1"),
        (BagDissimilarity(), [features[0], Bag(np.full((1, 3), np.nan))], "Row 1.*NaN"),
        (FisherSelector(), features, "BagPooling"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            step.fit(X, [0, 1])


@pytest.mark.parametrize(
    ("training_columns", "columns"), [(["x0", "area"], ["x0", "hue"]), (["x0", "x1"], ["x1", "x0"])]
)
def test_column_names_that_resemble_the_default_ones_are_checked(training_columns, columns):
    step = BagPooling().fit([Bag(np.eye(2), training_columns)])
    with pytest.raises(HistofeatError, match="different column names"):
        step.transform([Bag(np.eye(2), columns)])


def test_step_fitted_without_column_names_accepts_any():
    step = BagPooling("max").fit([Bag(np.eye(2))])
    assert step.transform([Bag([[1, 2]], ["area", "hue"])]).tolist() == [[1, 2]]
    assert step.get_feature_names_out().tolist() == ["x0_max", "x1_max"]
