"""`CalibratedLDA`: `PatientLDA` with probabilities that hold for new patients."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax

from histofeat._compose import GroupAwareMixin
from histofeat._utils import check_number

from ._base import MatrixClassifier
from ._gaussians import Moments, compute_tile_weights, iter_held_out_gaussians, make_memberships
from ._shift import ShiftDetector, check_copy_mask

# The Brier score is not convex in the temperature, so it is minimized on a grid.
_TEMPERATURES = np.geomspace(1, 1e4, 81)
# The weight of the model's probabilities, against uniform ones, just beyond the shift threshold.
_FLAGGED_WEIGHT = 0.5


class CalibratedLDA(GroupAwareMixin, MatrixClassifier):
    """`PatientLDA` that is calibrated on held-out patients, and unsure of unfamiliar rows.

    The linear scores are divided by a temperature, which minimizes the class-balanced Brier score
    on inner folds of patients. A `ShiftDetector` flags rows that are out of distribution, and
    their probabilities are moved at least halfway to uniform. Neither changes the predicted class.

    Scale the columns first. A supervised step before it, such as `FisherSelector`, has seen the
    labels of the inner folds, and makes the calibration optimistic.

    Parameters
    ----------
    shrinkage : float, default 0.2
        How far the covariance is shrunk towards its diagonal, from 0.001 to 1.
    correlation : float, default 0.25
        The correlation between the tiles of a patient, as in `PatientLDA`.
    false_alarm_rate : float, default 0.03
        The fraction of held-out training rows that are flagged, as in `ShiftDetector`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The class labels.
    means_, coef_ : arrays of shape (n_classes, n_features)
        The class means, and the coefficients of the scores before calibration.
    intercept_ : array of shape (n_classes,)
        The intercepts of those scores.
    temperature_ : float
        The divisor of the scores, from 1 to 10,000.
    detector_ : ShiftDetector
        Fitted on the original rows.

    Examples
    --------
    >>> y = np.arange(200) % 2
    >>> X = np.random.default_rng(0).normal(size=(200, 2)) + 6 * y[:, None]
    >>> CalibratedLDA().fit(X, y).predict_proba([[6, 6], [600, 600]]).round(1)
    array([[0. , 1. ],
           [0.5, 0.5]])
    """

    def __init__(
        self, shrinkage: float = 0.2, *, correlation: float = 0.25, false_alarm_rate: float = 0.03
    ) -> None:
        self.shrinkage = shrinkage
        self.correlation = correlation
        self.false_alarm_rate = false_alarm_rate

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        is_copy: ArrayLike | None = None,
    ) -> Self:
        """Learn the discriminants, their temperature, and the training distribution.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
            Scaled features.
        y : array of shape (n_rows,)
            Class labels.
        groups : array of shape (n_rows,), optional
            The patient of each row. `evaluate` and `fit_by_patient` supply it. Without it, the
            inner folds are runs of adjacent rows.
        is_copy : bool array of shape (n_rows,), optional
            The augmented copies, which `AugmentedPipeline` marks. Together they weigh as much as
            the originals, and they are never tested.

        Returns
        -------
        self
        """
        shrinkage = check_number("shrinkage", self.shrinkage, 0.001, 1)
        correlation = check_number("correlation", self.correlation, 0, 1)
        matrix, classes = self._validate_training_data(X, y)
        patients, copies = (
            self.resolve_groups(matrix, y, groups),
            check_copy_mask(is_copy, len(matrix)),
        )
        weights = compute_tile_weights(classes, patients, copies, correlation)
        memberships = make_memberships(classes, weights)
        moments = Moments.from_rows(matrix, memberships)
        gaussians = moments.estimate_gaussians(shrinkage)
        self.means_ = gaussians.means
        self.coef_, self.intercept_ = gaussians.compute_discriminants()

        scores = np.full(memberships.shape, -np.inf)
        for gaussians, test in iter_held_out_gaussians(
            matrix, memberships, moments, patients, copies, shrinkage
        ):
            coef, intercept = gaussians.compute_discriminants()
            scores[np.ix_(test, gaussians.class_indices)] = matrix[test] @ coef.T + intercept
        rows = np.isfinite(scores).sum(axis=1) > 1
        self.temperature_ = _fit_temperature(scores[rows], memberships[rows], weights[rows].sum())
        self.detector_ = ShiftDetector(self.false_alarm_rate).fit(matrix, classes, patients, copies)
        return self

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
            Scaled features.

        Returns
        -------
        array of shape (n_rows, n_classes)
        """
        matrix = self._validate_features(X)
        scores = (matrix @ self.coef_.T + self.intercept_) / self.temperature_
        log_probabilities, shift = log_softmax(scores, axis=1), self.detector_.compute_shift(matrix)
        weights = _FLAGGED_WEIGHT / shift[is_flagged := shift > 1, None]
        mixture = weights * np.exp(log_probabilities[is_flagged]) + (1 - weights) / scores.shape[1]
        log_probabilities[is_flagged] = np.log(mixture)
        return log_probabilities

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the calibrated probability of each class, for equally frequent classes.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
            Scaled features.

        Returns
        -------
        array of shape (n_rows, n_classes)
        """
        return np.exp(self.predict_log_proba(X))

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the log probabilities, or with two classes the log odds of the second.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
            Scaled features.

        Returns
        -------
        array of shape (n_rows, n_classes), or (n_rows,)
        """
        scores = self.predict_log_proba(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def compute_shift(self, X: ArrayLike) -> np.ndarray:
        """Return `ShiftDetector.compute_shift`: above 1 for a row that is out of distribution."""
        return self.detector_.compute_shift(self._validate_features(X))

    def compute_deviations(self, X: ArrayLike) -> np.ndarray:
        """Return `ShiftDetector.compute_deviations`: how far each feature is from training."""
        return self.detector_.compute_deviations(self._validate_features(X))


def _fit_temperature(scores: np.ndarray, memberships: np.ndarray, effective_count: float) -> float:
    """Minimize the weighted Brier score of held-out `scores`, which are -inf for absent classes.

    Log loss would be dominated by the few rows of an unusual patient, and be underconfident.
    """
    if not len(scores):
        return float(_TEMPERATURES[-1])
    is_present, weights = np.isfinite(scores), memberships.sum(axis=1)
    # Laplace's rule of succession: a small cohort without errors does not justify certainty.
    smoothing = 2 / (effective_count + 2)
    uniform = is_present / is_present.sum(axis=1, keepdims=True)
    targets = smoothing * uniform + (1 - smoothing) * (memberships > 0)
    losses = [
        weights @ ((softmax(scores / temperature, axis=1) - targets) ** 2).sum(axis=1)
        for temperature in _TEMPERATURES
    ]
    return float(_TEMPERATURES[np.argmin(losses)])
