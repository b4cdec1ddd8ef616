"""Shrinkage LDA with equal class priors."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from ._base import MatrixClassifier


class BalancedLDA(MatrixClassifier):
    """Linear discriminant analysis with shrinkage and equal priors, for any number of classes.

    Priors estimated from a training fold are biased against the class of the held-out patient.
    scikit-learn's LDA accepts equal priors only if the number of classes is known before fitting.

    Parameters
    ----------
    shrinkage : float or "auto", default 0.2
        The shrinkage of the covariance toward a scaled identity, from 0 to 1, or "auto" for the
        Ledoit-Wolf estimate. Standardize the features first.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The class labels.
    lda_ : LinearDiscriminantAnalysis
        The fitted model.

    Examples
    --------
    >>> model = BalancedLDA().fit([[-1], [1], [-1], [1], [9], [11]], list("aaaabb"))
    >>> model.predict_proba([[5]]).round(2).tolist()
    [[0.5, 0.5]]
    """

    def __init__(self, shrinkage: float | str = 0.2) -> None:
        self.shrinkage = shrinkage

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Estimate the class means and the pooled covariance.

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
        priors = np.full(len(self.classes_), 1 / len(self.classes_))
        self.lda_ = LinearDiscriminantAnalysis("lsqr", self.shrinkage, priors).fit(X, y)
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
        X = self._validate_features(X)
        return self.lda_.predict_proba(X)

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
        X = self._validate_features(X)
        return self.lda_.decision_function(X)
