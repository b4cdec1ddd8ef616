"""The Fisher score, and feature selection by it."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_X_y
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from histofeat._data import check_matrix
from histofeat._utils import check_integer
from histofeat.exceptions import HistofeatError


def fisher_score(X: ArrayLike, y: ArrayLike) -> np.ndarray:
    """Compute each column's ratio of between-class variance to within-class variance.

    With class sizes n_c, means μ_c and variances σ_c², the score is Σ n_c (μ_c − μ)² / Σ n_c σ_c².
    A constant column scores 0, and one that is constant within each class scores 1e12.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The features.
    y : array-like of shape (n_rows,)
        The class labels.

    Returns
    -------
    array of shape (n_features,)
        The scores. A higher score separates the classes better.

    Examples
    --------
    >>> fisher_score([[0, 1], [2, 1], [4, 1], [6, 1]], ["a", "a", "b", "b"])
    array([4., 0.])
    """
    X, y = check_X_y(X, y, dtype=np.float64)
    check_classification_targets(y)
    classes, class_indices = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise HistofeatError("fisher_score requires at least two classes, but y has one class.")
    values = np.asarray(X) - np.asarray(X)[0]  # a constant column becomes exactly zero
    mean = values.mean(axis=0)
    between, within = np.zeros((2, values.shape[1]))
    for class_index in range(len(classes)):
        rows = values[class_indices == class_index]
        between += len(rows) * (rows.mean(axis=0) - mean) ** 2
        within += len(rows) * rows.var(axis=0)
    return between / np.where(between > 0, np.maximum(within, 1e-12 * between), 1)


class FisherSelector(SelectorMixin, BaseEstimator):
    """Select the columns with the highest `fisher_score`. Of equal scores, the first is selected.

    Parameters
    ----------
    k : int or "all", default 10
        The number of columns to select. If there are fewer, all are selected.

    Attributes
    ----------
    scores_ : array of shape (n_features_in_,)
        The Fisher score of each column.

    Examples
    --------
    >>> X = [[5, 0], [1, 2], [4, 8], [2, 9]]
    >>> FisherSelector(k=1).fit(X, ["a", "a", "b", "b"]).get_support().tolist()
    [False, True]
    """

    def __init__(self, k: int | str = 10) -> None:
        self.k = k

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Compute the Fisher score of each column.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.
        y : array-like of shape (n_rows,)
            The class labels.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_k()
        check_matrix(X, "FisherSelector")
        self.scores_ = fisher_score(*validate_data(self, X, y))
        return self

    def _check_k(self) -> int | None:
        return None if self.k == "all" else check_integer("k", self.k, 1)

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        mask = np.zeros(len(self.scores_), bool)
        mask[np.argsort(-self.scores_, kind="stable")[: self._check_k()]] = True
        return mask

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
