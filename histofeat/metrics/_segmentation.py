"""Scores of the segmentation of one image."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from histofeat._utils import check_distinct_values, check_number

from ._overlaps import Overlaps
from ._validation import check_label_pair

_DEFAULT_THRESHOLDS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)


def _divide_or_one(numerator: float | np.number, denominator: float | np.number) -> float:
    return float(numerator / denominator) if denominator else 1.0


def dice(true: ArrayLike, predicted: ArrayLike) -> float:
    """Compute the Dice coefficient of the non-zero pixels, ignoring object identity.

    Parameters
    ----------
    true, predicted : array of shape (height, width)
        Label maps with background 0, or masks in which each connected component is an object.

    Returns
    -------
    float
        ``2 |T ∩ P| / (|T| + |P|)``, from 0 to 1. It is 1 if both maps are empty.

    Examples
    --------
    >>> dice([[1, 1, 2, 0]], [[5, 5, 5, 5]])
    0.8571428571428571
    """
    true, predicted = check_label_pair(true, predicted)
    intersection = np.count_nonzero(np.logical_and(true, predicted))
    return _divide_or_one(2 * intersection, np.count_nonzero(true) + np.count_nonzero(predicted))


def ensemble_dice(true: ArrayLike, predicted: ArrayLike) -> float:
    """Compute the Dice coefficient over all pairs of overlapping objects.

    It penalizes splits and merges, but ignores objects without any overlap. Report `dice` with it.

    Parameters
    ----------
    true, predicted : array of shape (height, width)
        Label maps with background 0, or masks in which each connected component is an object.

    Returns
    -------
    float
        ``2 Σ |T ∩ P| / Σ (|T| + |P|)``, from 0 to 1. It is 1 if both maps are empty.

    Examples
    --------
    >>> ensemble_dice([[1, 1, 2, 2]], [[5, 5, 5, 5]])
    0.6666666666666666
    """
    overlaps = Overlaps(true, predicted)
    if overlaps.object_count and not overlaps.iou.size:
        return 0.0
    intersection = overlaps.intersection.sum()
    return _divide_or_one(2 * intersection, overlaps.union.sum() + intersection)


def challenge_score(true: ArrayLike, predicted: ArrayLike) -> float:
    """Compute the score of the MICCAI CPM nucleus segmentation challenge.

    Parameters
    ----------
    true, predicted : array of shape (height, width)
        Label maps with background 0, or masks in which each connected component is an object.

    Returns
    -------
    float
        The mean of `dice` and `ensemble_dice`, from 0 to 1. It is 1 if both maps are empty.

    Examples
    --------
    >>> round(challenge_score([[1, 1, 2, 2]], [[5, 5, 5, 5]]), 3)
    0.833
    """
    return (dice(true, predicted) + ensemble_dice(true, predicted)) / 2


def aggregated_jaccard(true: ArrayLike, predicted: ArrayLike) -> float:
    """Compute the aggregated Jaccard index (AJI) of Kumar et al. (2017).

    Each true object is paired with the predicted object of maximum intersection over union.

    Parameters
    ----------
    true, predicted : array of shape (height, width)
        Label maps with background 0, or masks in which each connected component is an object.

    Returns
    -------
    float
        ``Σ |T ∩ P| / (Σ |T ∪ P| + unpaired area)``, from 0 to 1. It is 1 if both maps are empty.

    Examples
    --------
    >>> aggregated_jaccard([[1, 1, 1, 0, 0]], [[1, 1, 0, 0, 2]])
    0.5
    """
    overlaps = Overlaps(true, predicted)
    order = np.lexsort((-overlaps.iou, overlaps.true_indices))
    best_pairs = order[np.diff(overlaps.true_indices[order], prepend=-1) > 0]
    unpaired_area = (
        np.delete(overlaps.true_areas, overlaps.true_indices[best_pairs]).sum()
        + np.delete(overlaps.predicted_areas, overlaps.predicted_indices[best_pairs]).sum()
    )
    return _divide_or_one(
        overlaps.intersection[best_pairs].sum(), overlaps.union[best_pairs].sum() + unpaired_area
    )


def panoptic_quality(true: ArrayLike, predicted: ArrayLike) -> float:
    """Compute the panoptic quality, matching objects whose intersection over union exceeds 0.5.

    Parameters
    ----------
    true, predicted : array of shape (height, width)
        Label maps with background 0, or masks in which each connected component is an object.

    Returns
    -------
    float
        ``Σ IoU / (TP + FP / 2 + FN / 2)``, from 0 to 1. It is 1 if both maps are empty.

    Examples
    --------
    >>> panoptic_quality([[1, 1, 1, 1, 0, 2]], [[1, 1, 1, 0, 0, 0]])
    0.5
    """
    overlaps = Overlaps(true, predicted)
    return _divide_or_one(2 * overlaps.iou[overlaps.iou > 0.5].sum(), overlaps.object_count)


def object_f1(true: ArrayLike, predicted: ArrayLike, *, threshold: float = 0.5) -> float:
    """Compute the F1 score of object detection, matching objects one to one.

    Parameters
    ----------
    true, predicted : array of shape (height, width)
        Label maps with background 0, or masks in which each connected component is an object.
    threshold : float, default 0.5
        Two objects can match if their intersection over union exceeds this value.

    Returns
    -------
    float
        ``2 TP / (2 TP + FP + FN)``, from 0 to 1. It is 1 if both maps are empty.

    Examples
    --------
    >>> object_f1([[1, 1, 0, 2, 0]], [[1, 1, 0, 0, 2]])
    0.5
    """
    threshold = check_number("threshold", threshold, 0, 1)
    overlaps = Overlaps(true, predicted)
    return _divide_or_one(2 * overlaps.count_matches(threshold), overlaps.object_count)


def mask_average_precision(
    true: ArrayLike,
    predicted: ArrayLike,
    *,
    thresholds: float | Sequence[float] = _DEFAULT_THRESHOLDS,
) -> float:
    """Compute the average precision of nucleus challenges, which needs no confidence scores.

    Parameters
    ----------
    true, predicted : array of shape (height, width)
        Label maps with background 0, or masks in which each connected component is an object.
    thresholds : float or list of float, default (0.5, 0.55, ..., 0.95)
        For each value, objects are matched one to one where intersection over union exceeds it.

    Returns
    -------
    float
        The mean of ``TP / (TP + FP + FN)``, from 0 to 1. It is 1 if both maps are empty.

    Examples
    --------
    >>> mask_average_precision([[1, 1, 1, 1]], [[1, 1, 1, 0]], thresholds=[0.5, 0.9])
    0.5
    """
    checked_thresholds = [
        check_number("thresholds", threshold, 0, 1)
        for threshold in check_distinct_values("thresholds", thresholds)
    ]
    overlaps = Overlaps(true, predicted)
    match_counts = map(overlaps.count_matches, checked_thresholds)
    precisions = [_divide_or_one(count, overlaps.object_count - count) for count in match_counts]
    return float(np.mean(precisions))
