"""The base class of the classifiers of feature matrices, with their input validation."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from histofeat._data import check_matrix
from histofeat.exceptions import HistofeatError


class MatrixClassifier(ClassifierMixin, BaseEstimator):
    """Base class of a probabilistic classifier that predicts the most probable class."""

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probability of each class."""
        raise NotImplementedError

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        array of shape (n_rows,)
            The predicted labels.
        """
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def _validate_training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Set `classes_`, and return the feature matrix and each row's class index."""
        check_matrix(X, type(self).__name__)
        matrix, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise HistofeatError(
                f"{type(self).__name__} requires at least two classes, but y has one class."
            )
        return matrix, class_indices

    def _validate_features(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64)
