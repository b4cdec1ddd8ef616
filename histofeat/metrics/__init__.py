"""Scores of a segmentation or a classification. Each takes ``(true, predicted)``."""

from ._confusion import compute_class_metrics
from ._segmentation import (
    aggregated_jaccard,
    challenge_score,
    dice,
    ensemble_dice,
    mask_average_precision,
    object_f1,
    panoptic_quality,
)
from ._specificity import specificity
from ._validation import check_labels, is_mask

__all__ = [
    "aggregated_jaccard",
    "challenge_score",
    "dice",
    "ensemble_dice",
    "mask_average_precision",
    "object_f1",
    "panoptic_quality",
    "specificity",
]
