"""Shrinkage LDA for tiles, weighted so that no patient dominates a class."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from histofeat._compose import GroupAwareMixin
from histofeat._utils import check_number

from ._base import MatrixClassifier
from ._gaussians import Moments, compute_tile_weights, make_memberships


class PatientLDA(GroupAwareMixin, MatrixClassifier):
    """Linear discriminant analysis with equal priors, weighted for the correlation of tiles.

    A patient's tiles are correlated, so an unweighted model fits the staining of the patient who
    contributes most of a class's tiles. Here, n tiles of one patient and class have the weight of
    n / (1 + (n − 1) ρ) independent tiles, in the class means and in the pooled covariance.
    Standardize the features first.

    `evaluate`, `fit_by_patient`, `BagClassifier` and the command line supply the patients, also
    through pipelines and searches. Otherwise, pass `groups` to `fit`. If the patients are unknown,
    as inside `BaggingClassifier`, all tiles of a class have equal weight.

    Parameters
    ----------
    shrinkage : float, default 0.2
        The shrinkage of the covariance toward its diagonal, from 0.001 to 1.
    correlation : float, default 0.25
        ρ, the correlation between a patient's tiles. At 0 all tiles have equal weight, and at 1 all
        patients do.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The class labels.
    means_ : array of shape (n_classes, n_features)
        The weighted class means.
    coef_ : array of shape (n_classes, n_features)
        The coefficients of each class's linear score.
    intercept_ : array of shape (n_classes,)
        The intercept of each class's linear score.

    Examples
    --------
    >>> X, y, patients = [[0], [0], [0], [4], [9]], [0, 0, 0, 0, 1], ["a", "a", "a", "b", "c"]
    >>> PatientLDA(correlation=1).fit(X, y, groups=patients).means_.ravel()
    array([2., 9.])
    """

    requires_groups = False

    def __init__(self, shrinkage: float = 0.2, *, correlation: float = 0.25) -> None:
        self.shrinkage = shrinkage
        self.correlation = correlation

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Estimate the weighted class means and the pooled covariance.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.
        y : array-like of shape (n_rows,)
            The class labels.
        groups : array-like of shape (n_rows,), optional
            The patient of each row. `evaluate` and `fit_by_patient` supply it. By default, each
            row is a different patient.

        Returns
        -------
        self
            The fitted estimator.
        """
        shrinkage = check_number("shrinkage", self.shrinkage, 0.001, 1)
        correlation = check_number("correlation", self.correlation, 0, 1)
        matrix, class_indices = self._validate_training_data(X, y)
        patients = self.resolve_groups(matrix, y, groups)
        no_copies = np.zeros(len(matrix), bool)
        weights = compute_tile_weights(class_indices, patients, no_copies, correlation)
        moments = Moments.from_rows(matrix, make_memberships(class_indices, weights))
        gaussians = moments.estimate_gaussians(shrinkage)
        self.means_ = gaussians.means
        self.coef_, self.intercept_ = gaussians.compute_discriminants()
        return self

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
        return softmax(self._compute_scores(X), axis=1)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the linear score of each class.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        array of shape (n_rows, n_classes) or (n_rows,)
            The scores. For two classes, the log odds of the second class.
        """
        scores = self._compute_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def _compute_scores(self, X: ArrayLike) -> np.ndarray:
        return self._validate_features(X) @ self.coef_.T + self.intercept_
