"""The true-negative rate, which scikit-learn does not provide."""

from collections.abc import Hashable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import multilabel_confusion_matrix
from sklearn.utils.multiclass import unique_labels

from histofeat._utils import check_choice
from histofeat.exceptions import ParameterError

from ._validation import check_label_pair


def specificity(
    true: ArrayLike,
    predicted: ArrayLike,
    *,
    pos_label: Hashable = 1,
    average: Literal["binary", "macro"] | None = "binary",
) -> float | np.ndarray:
    """Compute the fraction of negative samples that are predicted negative.

    Parameters
    ----------
    true, predicted : array
        One class per sample, or two masks or label maps whose non-zero pixels are positive.
    pos_label : hashable, default 1
        The positive class if ``average="binary"``. All other classes are negative.
    average : {"binary", "macro", None}, default "binary"
        Return the score of `pos_label`, the mean over the classes, or the score of each class.

    Returns
    -------
    float or array of shape (n_classes,)
        ``TN / (TN + FP)``, or NaN if there are no negative samples. With ``average=None``, one
        value per class, in sorted order.

    Examples
    --------
    >>> specificity(["benign", "benign", "tumor"], ["benign", "tumor", "tumor"], pos_label="tumor")
    0.5
    """
    if average is not None:
        check_choice("average", average, ("binary", "macro"))
    true, predicted = np.asarray(true), np.asarray(predicted)
    if true.ndim > 1 and true.shape[1:] != (1,):
        true, predicted = (labels.ravel() != 0 for labels in check_label_pair(true, predicted))
    classes = unique_labels(true, predicted).tolist()
    matrices = multilabel_confusion_matrix(true, predicted)
    with np.errstate(invalid="ignore"):
        rates = matrices[:, 0, 0] / matrices[:, 0].sum(axis=1)
    if average != "binary":
        return rates if average is None else float(rates.mean())
    if pos_label in classes:
        return float(rates[classes.index(pos_label)])
    if len(classes) > 1:
        raise ParameterError(
            f"pos_label={pos_label!r} is not one of the classes {classes}. Set pos_label to the "
            'positive class, or use average="macro".',
            parameter="pos_label",
        )
    return 1.0  # The only class is negative, so there are no false positives.
