"""Calibrators that were fitted before scikit-learn 1.10 changed their input."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator


@dataclass(eq=False)
class RawScoreCalibration:
    """A classifier and its calibrators, as an item of ``calibrated_classifiers_``.

    scikit-learn 1.10 gives a calibrator the logits of `predict_proba`. These were fitted on
    `decision_function`, or on `predict_proba` itself if the classifier has no other scores, and
    give wrong probabilities for any other input.

    Model files store this class by its name in `histofeat.persistence`, and by these attributes.
    """

    estimator: BaseEstimator
    calibrators: list[BaseEstimator]
    classes: np.ndarray
    method: str

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the calibrated probability of each class, for each row of `X`."""
        has_margins = hasattr(self.estimator, "decision_function")
        scores = (
            self.estimator.decision_function(X) if has_margins else self.estimator.predict_proba(X)
        )
        scores = np.reshape(scores, (len(scores), -1))
        if self.method == "temperature":
            return self.calibrators[0].predict(scores)
        if not has_margins and scores.shape[1] == 2:
            scores = scores[:, 1:]
        if len(self.classes) == 2:
            positive = self.calibrators[0].predict(scores[:, 0]).astype(float)
            return np.column_stack([1 - positive, positive]).clip(0, 1)
        # A training fold may lack a class, whose probability is then zero.
        probabilities = np.zeros((len(scores), len(self.classes)))
        class_indices = np.searchsorted(self.classes, self.estimator.classes_)
        for index, column, calibrator in zip(
            class_indices, scores.T, self.calibrators, strict=False
        ):
            probabilities[:, index] = calibrator.predict(column)
        probabilities[~probabilities.any(axis=1)] = 1
        return probabilities / probabilities.sum(axis=1, keepdims=True)
