"""Validation of masks and label maps."""

import numpy as np
from numpy.typing import ArrayLike

from histofeat.exceptions import ParameterError


def check_labels(name: str, labels: ArrayLike) -> np.ndarray:
    """Return `labels` as an array, or raise ParameterError unless all are non-negative integers."""
    array = np.asarray(labels)
    if array.dtype.kind not in "buif" or array.ndim == 0:
        problem = f"must be the mask or label map of one image, got {labels!r:.60}."
    elif array.dtype.kind == "f" and not (np.isfinite(array) & (array == np.rint(array))).all():
        problem = "contains non-integer or non-finite values. Threshold it to obtain labels."
    elif array.dtype.kind in "if" and array.min(initial=0) < 0:
        problem = "contains negative labels. Use 0 for background and positive labels for objects."
    else:
        return array
    raise ParameterError(f"{name} {problem}", parameter=name)


def check_label_pair(true: ArrayLike, predicted: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Apply `check_labels` to both arguments, and raise ParameterError if their shapes differ."""
    true, predicted = check_labels("true", true), check_labels("predicted", predicted)
    if true.shape != predicted.shape:
        raise ParameterError(
            f"true and predicted must have the same shape, got {true.shape} and {predicted.shape}.",
            parameter="predicted",
        )
    return true, predicted


def is_mask(labels: np.ndarray) -> bool:
    """Return whether `labels` is boolean, or contains only 0 and 255 as a mask file does."""
    return labels.dtype == bool or (labels.max(initial=0) == 255 and not (labels % 255).any())
