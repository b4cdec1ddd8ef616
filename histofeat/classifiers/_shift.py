"""`ShiftDetector`: measure how far a row lies outside the training distribution."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from histofeat._compose import GroupAwareMixin, check_per_row, is_class_labels
from histofeat._data import check_matrix
from histofeat._utils import check_number

from ._gaussians import (
    Moments,
    compute_tile_weights,
    iter_held_out_gaussians,
    make_memberships,
)

_SHRINKAGE, _TILE_CORRELATION = 0.2, 0.25


class ShiftDetector(GroupAwareMixin, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Pass features through unchanged, and learn to recognize rows unlike the training rows.

    Put it after the scaler in a pipeline, and `histofeat.evaluation.detect_out_of_distribution`,
    the results and the report flag such rows. A row's distance is the Mahalanobis distance to the
    nearest class mean. The threshold is a quantile of the distances of held-out training patients.
    No training row is stored.

    Parameters
    ----------
    false_alarm_rate : float, default 0.03
        The fraction of held-out training rows that lie beyond the threshold, up to 0.5.

    Attributes
    ----------
    means_ : array of shape (n_classes, n_features)
        The class means, or one mean if `y` holds no classes.
    cholesky_ : array of shape (n_features, n_features)
        The lower Cholesky factor of the common covariance.
    threshold_ : float
        The largest distance that is not flagged. It is infinite if no row could be held out.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> ShiftDetector().fit(X).compute_shift([[0, 0], [0, 9]]) > 1
    array([False,  True])
    """

    def __init__(self, false_alarm_rate: float = 0.03) -> None:
        self.false_alarm_rate = false_alarm_rate

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        is_copy: ArrayLike | None = None,
    ) -> Self:
        """Learn the distribution of the original rows, and the threshold.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
            Scaled features.
        y : array of shape (n_rows,), optional
            Class labels. A continuous outcome is ignored.
        groups : array of shape (n_rows,), optional
            The patient of each row. `evaluate` and `fit_by_patient` supply it.
        is_copy : bool array of shape (n_rows,), optional
            The augmented copies, which are ignored. `AugmentedPipeline` supplies it.

        Returns
        -------
        self
        """
        false_alarm_rate = check_number("false_alarm_rate", self.false_alarm_rate, 0, 0.5)
        check_matrix(X, type(self).__name__)
        matrix = validate_data(self, X, dtype=np.float64)
        patients = self.resolve_groups(matrix, y, groups)
        labels = np.zeros(len(matrix)) if y is None else check_per_row("y", y, len(matrix))
        originals = ~check_copy_mask(is_copy, len(matrix))
        matrix, patients, labels = matrix[originals], patients[originals], labels[originals]
        classes = (
            np.unique_inverse(labels)[1] if is_class_labels(labels) else np.zeros(len(labels), int)
        )

        no_copies = np.zeros(len(matrix), bool)
        weights = compute_tile_weights(classes, patients, no_copies, _TILE_CORRELATION)
        memberships = make_memberships(classes, weights)
        moments = Moments.from_rows(matrix, memberships)
        _, self.means_, self.cholesky_ = moments.estimate_gaussians(_SHRINKAGE)

        distances = np.full(len(matrix), np.nan)
        # If no class has a second patient, rows are the only unit that can be held out.
        for units in (patients, np.arange(len(matrix))):
            for (_, means, cholesky), test in iter_held_out_gaussians(
                matrix, memberships, moments, units, no_copies, _SHRINKAGE
            ):
                distances[test] = _compute_distances(matrix[test], means, cholesky).min(axis=1)
            if (is_held_out := ~np.isnan(distances)).any():
                quantile = np.quantile(
                    distances[is_held_out],
                    1 - false_alarm_rate,
                    weights=memberships.sum(axis=1)[is_held_out],
                    method="inverted_cdf",
                )
                self.threshold_ = max(float(quantile), 1e-6)
                return self
        self.threshold_ = np.inf
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the features unchanged.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
            Scaled features.

        Returns
        -------
        array of shape (n_rows, n_features)
        """
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64)

    def compute_shift(self, X: ArrayLike) -> np.ndarray:
        """Return each row's distance as a multiple of the threshold.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
            Scaled features.

        Returns
        -------
        array of shape (n_rows,)
            A value above 1 means that the row is out of distribution.
        """
        matrix = np.asarray(self.transform(X))
        return _compute_distances(matrix, self.means_, self.cholesky_).min(axis=1) / self.threshold_

    def compute_deviations(self, X: ArrayLike) -> np.ndarray:
        """Return each feature's signed deviation from the mean of the row's nearest class.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
            Scaled features.

        Returns
        -------
        array of shape (n_rows, n_features)
            In units of the standard deviation within a training class.
        """
        matrix = np.asarray(self.transform(X))
        nearest = _compute_distances(matrix, self.means_, self.cholesky_).argmin(axis=1)
        return (matrix - self.means_[nearest]) / np.linalg.norm(self.cholesky_, axis=1)


def check_copy_mask(is_copy: ArrayLike | None, row_count: int) -> np.ndarray:
    """Return the `is_copy` argument of `fit` as a boolean array. None means no copies."""
    if is_copy is None:
        return np.zeros(row_count, bool)
    return check_per_row("is_copy", is_copy, row_count).astype(bool)


def _compute_distances(X: np.ndarray, means: np.ndarray, cholesky: np.ndarray) -> np.ndarray:
    """Return the Mahalanobis distance from each row to each mean."""
    whitened = solve_triangular(cholesky, np.vstack([X, means]).T, lower=True, check_finite=False).T
    return cdist(whitened[: len(X)], whitened[len(X) :])
