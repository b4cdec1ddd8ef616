"""A Gaussian Bayes classifier with a confidence region for each class."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special, stats
from sklearn.covariance import ledoit_wolf

from histofeat._utils import check_number

from ._base import MatrixClassifier


class MahalanobisBayes(MatrixClassifier):
    """Model each class as a Gaussian in LDA space, with equal priors and a confidence region.

    `predict` always returns the most probable class. `decided` returns whether the row is inside
    that class's confidence region. `CoarseToFine` passes undecided tiles to a finer level.

    Parameters
    ----------
    confidence : float, default 0.95
        The probability mass of each confidence region. With a lower value, fewer rows are decided.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The class labels.
    projection_ : array of shape (n_features, n_dimensions)
        At most ``n_classes - 1`` discriminant directions, estimated with Ledoit-Wolf shrinkage.
    means_, covariances_ : arrays
        The mean and the covariance of each class, after projection.

    Examples
    --------
    >>> model = MahalanobisBayes().fit([[0], [1], [2], [8], [9], [10]], list("aaabbb"))
    >>> model.predict([[1], [30]]).tolist(), model.decided([[1], [30]]).tolist()
    (['a', 'b'], [True, False])
    """

    def __init__(self, confidence: float = 0.95) -> None:
        self.confidence = confidence

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Estimate the projection, and the Gaussian of each class.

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
        check_number("confidence", self.confidence, 0, 1)
        X, y = self._validate_training_data(X, y)
        centers = np.array([X[y == index].mean(axis=0) for index in range(len(self.classes_))])
        scale = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
        residuals, offsets = (X - centers[y]) / scale, (centers - centers.mean(axis=0)) / scale
        within = ledoit_wolf(residuals, assume_centered=True)[0] + 1e-9 * np.eye(X.shape[1])
        # The eigenvectors are scaled to unit variance under the shrunk within-class covariance.
        directions = linalg.eigh(offsets.T @ offsets, within)[1][:, ::-1][:, : len(centers) - 1]
        self.projection_ = directions / scale[:, None]
        self.means_ = centers @ self.projection_
        class_residuals = (residuals[y == index] @ directions for index in range(len(centers)))
        # Add one pseudo-observation of that variance, so that a small class is not singular.
        self.covariances_ = np.array(
            [(rows.T @ rows + np.eye(rows.shape[1])) / len(rows) for rows in class_residuals]
        )
        return self

    def mahalanobis(self, X: ArrayLike) -> np.ndarray:
        """Return each row's Mahalanobis distance to each class.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        array of shape (n_rows, n_classes)
            The distances in LDA space.
        """
        offsets = (self._validate_features(X) @ self.projection_)[:, None] - self.means_
        return np.sqrt(
            np.einsum("nci,cij,ncj->nc", offsets, np.linalg.inv(self.covariances_), offsets)
        )

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the posterior probability of each class.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        array of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        squared_distances = self.mahalanobis(X) ** 2
        log_determinants = np.linalg.slogdet(self.covariances_)[1]
        return special.softmax(-(squared_distances + log_determinants) / 2, axis=1)

    def decided(self, X: ArrayLike) -> np.ndarray:
        """Return whether each row is inside the confidence region of its most probable class.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        bool array of shape (n_rows,)
            True where the prediction is conclusive.
        """
        predicted = self.predict_proba(X).argmax(axis=1)
        distances = self.mahalanobis(X)[np.arange(len(predicted)), predicted]
        return distances**2 <= stats.chi2.ppf(self.confidence, self.means_.shape[1])
