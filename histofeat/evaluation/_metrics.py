"""Classification metrics, for any number of weightings of the patients at once.

A result is the weighting in which each patient counts once, and a bootstrap sample is one in which
each counts as often as they were drawn. A ratio with a zero denominator is NaN.
"""

import numpy as np
from scipy import sparse

from histofeat._utils import float_kernel
from histofeat.metrics import compute_class_metrics


def compute_confusion_matrices(
    true: np.ndarray,
    predicted: np.ndarray,
    n_classes: int,
    patients: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return [weighting, true class, predicted class], given weights as [patient, weighting]."""
    cells = (np.ones(len(true), np.int64), (true * n_classes + predicted, patients))
    per_patient = sparse.csr_array(cells, shape=(n_classes**2, len(weights)))
    return (per_patient @ weights).T.reshape(-1, n_classes, n_classes)


def compute_overall_metrics(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the accuracy, and the mean sensitivity of the classes that occur, per weighting."""
    accuracy = np.trace(confusion, axis1=1, axis2=2) / confusion.sum(axis=(1, 2))
    return accuracy, np.nanmean(compute_class_metrics(confusion)["sensitivity"], axis=1)


@float_kernel
def compute_ranking_metrics(
    scores: np.ndarray, is_positive: np.ndarray, patients: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return AUC and average precision per weighting, from rows in descending order of score."""
    n = weights.shape[1]
    positives, negatives = np.zeros(n, np.int32), np.zeros(n, np.int32)
    new_positives, new_negatives = np.zeros(n, np.int32), np.zeros(n, np.int32)
    losses, precisions = np.zeros(n), np.zeros(n)
    start = 0
    while start < scores.size:
        stop, has_positive = start, False
        while stop < scores.size and (stop == start or scores[stop] == scores[start]):
            has_positive |= is_positive[stop]
            stop += 1
        for row in range(start, stop):
            total = (
                negatives
                if not has_positive
                else new_positives
                if is_positive[row]
                else new_negatives
            )
            counts = weights[patients[row]]
            for i in range(n):
                total[i] += counts[i]
        for i in range(n if has_positive else 0):
            # A positive loses to the negatives above it, and half to those that it ties with.
            losses[i] += new_positives[i] * (negatives[i] + 0.5 * new_negatives[i])
            positives[i] += new_positives[i]
            negatives[i] += new_negatives[i]
            precisions[i] += (
                np.float64(new_positives[i]) * positives[i] / max(positives[i] + negatives[i], 1)
            )
            new_positives[i] = new_negatives[i] = 0
        start = stop
    return 1 - losses / (positives * 1.0 * negatives), precisions / positives
