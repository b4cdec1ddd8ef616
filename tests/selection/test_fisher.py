import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_selection import f_classif

from histofeat.selection import FisherSelector, fisher_score


@given(st.integers(0, 2**32), st.integers(2, 5), st.integers(12, 60))
def test_score_is_the_f_statistic_without_its_degrees_of_freedom(seed, n_classes, n_rows):
    X = np.random.default_rng(seed).normal(size=(n_rows, 6))
    y = np.arange(n_rows) % n_classes
    expected = f_classif(X, y)[0] * (n_classes - 1) / (n_rows - n_classes)
    np.testing.assert_allclose(fisher_score(X * 1e-9 + 1e-8, y), expected, rtol=1e-6)


def test_scores_of_constant_and_perfectly_separating_columns():
    y = np.array([0, 0, 0, 1, 1, 1, 1])
    np.testing.assert_allclose(
        fisher_score(np.column_stack([np.full(7, 0.1), y * 0.3]), y), [0, 1e12]
    )


@pytest.mark.parametrize(
    ("k", "expected_columns"), [(1, [2]), (2, [0, 2]), (40, [0, 1, 2]), ("all", [0, 1, 2])]
)
def test_selects_at_most_k_highest_scoring_columns(k, expected_columns):
    y = np.arange(200) % 2
    X = np.random.default_rng(0).normal(size=(200, 3)) + np.outer(y, [1, 0, 3])
    np.testing.assert_array_equal(FisherSelector(k=k).fit_transform(X, y), X[:, expected_columns])
