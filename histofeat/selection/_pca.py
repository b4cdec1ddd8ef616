"""Principal component analysis for cohorts of any size."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.utils.validation import check_is_fitted, validate_data

from histofeat._data import check_matrix
from histofeat._utils import check_integer


class CappedPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """PCA that limits `n_components` to what the training data allow, even in a small fold.

    Parameters
    ----------
    n_components : int, default 16
        The maximum number of components. It is reduced to ``min(n_rows - 1, n_features)``.

    Attributes
    ----------
    pca_ : sklearn.decomposition.PCA
        The fitted model.

    Examples
    --------
    >>> CappedPCA(16).fit_transform(np.eye(12, 107)).shape
    (12, 11)
    """

    def __init__(self, n_components: int = 16) -> None:
        self.n_components = n_components

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Compute the principal components.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        max_components = check_integer("n_components", self.n_components, 1)
        check_matrix(X, "CappedPCA")
        matrix = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        self._n_features_out = min(max_components, len(matrix) - 1, matrix.shape[1])
        self.pca_ = PCA(self._n_features_out, svd_solver="full").fit(matrix)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Project each row onto the principal components.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        array of shape (n_rows, n_components)
            The coordinates.
        """
        check_is_fitted(self)
        return np.asarray(self.pca_.transform(validate_data(self, X, reset=False)))
