"""The predictions and scores of a fitted model, with one score column per class."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from histofeat._compose import get_last_step_and_input
from histofeat.classifiers import DropoutFusion, LateFusion, TunedThreshold

from ._shift import ColumnNames, Shift
from ._shift_trace import ShiftTrace

SCORE_METHODS = ("predict_proba", "decision_function")


class Predictions(NamedTuple):
    """A model's output for some rows.

    `scores` maps each of the model's `SCORE_METHODS` to an array of shape (n_rows, n_classes).
    `missing` names the branches that each row lacks, and is None unless the model is a fusion.
    `shift` is None unless the model has an out-of-distribution detector.
    """

    labels: np.ndarray
    scores: dict[str, np.ndarray]
    missing: np.ndarray | None = None
    shift: Shift | None = None


def compute_predictions(
    model: BaseEstimator,
    X: ArrayLike,
    classes: np.ndarray | None,
    feature_names: ColumnNames = None,
) -> Predictions:
    """Predict for `X`, transforming it once. `classes` is sorted, or None for a regressor.

    `feature_names` names the columns of `X`, if that is a matrix.
    """
    trace = ShiftTrace(model, feature_names)
    last_step, features = get_last_step_and_input(trace.model, X)
    if hasattr(last_step, "decide"):  # a cascade computes both in one pass
        labels, probabilities, _ = last_step.decide(features)
        raw_scores, shift = {"predict_proba": probabilities}, trace.finish()
    else:
        labels = np.asarray(last_step.predict(features))
        shift = trace.finish()
        raw_scores = {
            method: getattr(last_step, method)(features)
            for method in SCORE_METHODS
            if hasattr(last_step, method)
        }
    missing = _find_missing_branches(last_step, features)
    if classes is None:
        return Predictions(labels, {}, missing, shift)
    if (unknown_labels := np.setdiff1d(labels, classes)).size:
        raise ValueError(
            f"The model predicts {unknown_labels[0].item()!r}, which is not one of the classes."
        )
    if not hasattr(last_step, "classes_"):
        return Predictions(labels, {}, missing, shift)
    is_one_vs_one = getattr(last_step, "decision_function_shape", None) == "ovo"
    if is_one_vs_one and len(last_step.classes_) > 2:
        del raw_scores["decision_function"]  # its columns are pairs of classes
    scores = {
        method: _align_scores(method, values, last_step.classes_, classes)
        for method, values in raw_scores.items()
    }
    return Predictions(labels, scores, missing, shift)


def make_constant_predictions(
    label: np.ndarray, row_count: int, classes: np.ndarray
) -> Predictions:
    """Return the output of a model whose only training class is the one element of `label`."""
    ones = np.ones((row_count, 1))
    scores = {method: _align_scores(method, ones, label, classes) for method in SCORE_METHODS}
    return Predictions(label.repeat(row_count), scores)


def _find_missing_branches(last_step: BaseEstimator, X: ArrayLike) -> np.ndarray | None:
    if isinstance(last_step, TunedThreshold):
        return _find_missing_branches(*get_last_step_and_input(last_step.estimator_, X))
    return last_step.missing(X) if isinstance(last_step, LateFusion | DropoutFusion) else None


def _align_scores(
    method: str, values: ArrayLike, training_classes: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """Return a column per class, with the lowest score for a class that training lacked."""
    values = np.asarray(values, dtype=float)
    lowest = 0.0 if method == "predict_proba" else np.finfo(float).min
    scores = np.full((len(values), len(classes)), lowest)
    scores[:, np.searchsorted(classes, training_classes)] = (
        np.column_stack([-values, values]) if values.ndim == 1 else values
    )
    return scores
