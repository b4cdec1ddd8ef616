"""A nearest neighbors classifier that is conclusive only if a quorum of neighbors agree."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.neighbors import KNeighborsClassifier

from histofeat._utils import check_integer

from ._base import MatrixClassifier


class QuorumKNN(MatrixClassifier):
    """A k-nearest neighbors classifier that reports whether a quorum of the neighbors agree.

    `predict` always returns the majority class, and `decided` returns whether it has a quorum.
    `CoarseToFine` passes undecided tiles to a finer level.

    Parameters
    ----------
    n_neighbors : int, default 11
        The number of neighbors. If there are fewer training rows, all are used.
    quorum : int, default 10
        The minimum number of neighbors of one class for a conclusive prediction.

    Examples
    --------
    >>> knn = QuorumKNN(3, quorum=3).fit([[0], [1], [2], [8], [9]], list("aaabb"))
    >>> knn.predict([[1], [9]]), knn.decided([[1], [9]])
    (array(['a', 'b'], dtype='<U1'), array([ True, False]))
    """

    def __init__(self, n_neighbors: int = 11, *, quorum: int = 10) -> None:
        self.n_neighbors = n_neighbors
        self.quorum = quorum

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Store the training rows.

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
        X, y = self._validate_training_data(X, y)
        n_neighbors = min(check_integer("n_neighbors", self.n_neighbors, 1), len(X))
        check_integer("quorum", self.quorum, 1, self.n_neighbors)
        self.neighbors_ = KNeighborsClassifier(n_neighbors, algorithm="brute").fit(X, y)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the fraction of the neighbors in each class.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        array of shape (n_rows, n_classes)
            The fractions, in the order of `classes_`.
        """
        X = self._validate_features(X)
        return self.neighbors_.predict_proba(X)

    def decided(self, X: ArrayLike) -> np.ndarray:
        """Return whether at least `quorum` of each row's neighbors have the same class.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        bool array of shape (n_rows,)
            True where the prediction is conclusive.
        """
        majority_fractions = self.predict_proba(X).max(axis=1)
        return np.rint(majority_fractions * self.neighbors_.n_neighbors) >= self.quorum
