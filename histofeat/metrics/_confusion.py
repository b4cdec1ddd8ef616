"""Per-class metrics of confusion matrices."""

import numpy as np


def compute_class_metrics(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """Return one-vs-rest metrics as [matrix, class], from counts as [matrix, true, predicted]."""
    true_positives = np.diagonal(confusion, axis1=1, axis2=2)
    true_counts, predicted_counts = confusion.sum(axis=2), confusion.sum(axis=1)
    negative_counts = true_counts.sum(axis=1, keepdims=True) - true_counts
    with np.errstate(invalid="ignore"):
        return {
            "sensitivity": true_positives / true_counts,
            "specificity": (negative_counts - predicted_counts + true_positives) / negative_counts,
            "precision": true_positives / predicted_counts,
            "f1": 2 * true_positives / (true_counts + predicted_counts),
        }
