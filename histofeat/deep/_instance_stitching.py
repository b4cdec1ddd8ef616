"""Merging of the instances detected in overlapping windows into one label map."""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

type Region = tuple[slice, slice]
type LabelsAndScores = tuple[np.ndarray, np.ndarray]

# A box that ends within this many pixels of an interior window border may be truncated by it.
_BORDER_TOLERANCE = 2


class _Instance(NamedTuple):
    is_truncated: bool
    score: float
    region: Region
    mask: np.ndarray


def detect_in_windows(
    detect: Callable[[np.ndarray, list[float]], np.ndarray],
    rgb: np.ndarray,
    size: int,
    overlap: float,
    shape: tuple[int, ...],
) -> LabelsAndScores:
    """Return a label map of `shape` that covers `rgb`, and the score of label i at index i − 1.

    ``detect(window, bounds)`` returns rows as `Detector.detect` does. The `bounds` of a window end
    near the midline of each overlap, so an instance centered within them is not truncated unless it
    is wider than the overlap.
    """
    instances, image_size = [], np.array(rgb.shape[1::-1])
    scale = np.divide(shape[::-1], image_size)
    for spans in product(*(_iter_window_spans(length, size, overlap) for length in image_size)):
        corner, lower_bounds, upper_bounds = np.array(spans).T
        left, top = corner.astype(int)
        window = rgb[top : top + size, left : left + size]
        for row in detect(window, [*lower_bounds, *upper_bounds]):
            box_min, box_max, score, probabilities = row[:2], row[2:4], row[4], row[5:]
            touches_start = (box_min < _BORDER_TOLERANCE) & (corner > 0)
            touches_end = (box_max > size - _BORDER_TOLERANCE) & (corner + size < image_size)
            region, mask = _resample_mask(
                probabilities, (box_min + corner) * scale, (box_max + corner) * scale, shape
            )
            if mask.any():
                is_truncated = (touches_start | touches_end).any()
                instances.append(_Instance(is_truncated, score, region, mask))
    return _merge_instances(instances, shape)


def _iter_window_spans(
    length: int, size: int, overlap: float
) -> Iterator[tuple[float, float, float]]:
    """Yield each window's start along an axis, and its bounds relative to that start."""
    last_start = max(length - size, 0)
    window_count = math.ceil(last_start / (size * (1 - overlap))) + 1
    starts = np.linspace(0, last_start, window_count).round()
    # Two windows may estimate a center on opposite sides of the midline, so their bounds overlap.
    margins = [0, *(size - np.diff(starts)) / 2 - size * overlap / 8, 0]
    for index, start in enumerate(starts):
        yield start, margins[index], min(size, length) - margins[index + 1]


def _resample_mask(
    probabilities: np.ndarray, box_min: np.ndarray, box_max: np.ndarray, shape: tuple[int, ...]
) -> tuple[Region, np.ndarray]:
    """Return the pixels whose centers are in a box, and the box's mask resampled onto them."""
    start, stop = (np.clip(np.round(xy), 0, shape[::-1]).astype(int) for xy in (box_min, box_max))
    region = slice(start[1], stop[1]), slice(start[0], stop[0])
    if (stop <= start).any():
        return region, np.zeros((0, 0), bool)
    grid_size = math.isqrt(probabilities.size)
    step = grid_size / (box_max - box_min)
    resampled = cv2.warpAffine(
        probabilities.reshape(grid_size, grid_size),
        np.column_stack([np.diag(step), (start + 0.5 - box_min) * step - 0.5]),
        (stop - start).tolist(),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return region, resampled > 0.5


def _merge_instances(instances: list[_Instance], shape: tuple[int, ...]) -> LabelsAndScores:
    """Label the complete instances by descending score, and then the truncated ones.

    An instance of which at least half is already labeled is discarded as a duplicate.
    """
    labels = np.zeros(shape, np.int32)
    accepted: list[_Instance] = []
    for instance in sorted(instances, key=lambda item: (item.is_truncated, -item.score)):
        region_labels = labels[instance.region]
        overlapped = region_labels[instance.mask & (region_labels > 0)]
        is_unlabeled = instance.mask & (region_labels == 0)
        dominant_label = np.bincount(overlapped).argmax() if overlapped.size else 0
        if dominant_label and accepted[dominant_label - 1].is_truncated:
            # Both are fragments of an object that no single window contains.
            region_labels[is_unlabeled] = dominant_label
        elif np.count_nonzero(is_unlabeled) > overlapped.size:
            accepted.append(instance)
            region_labels[is_unlabeled] = len(accepted)
    return labels, np.array([instance.score for instance in accepted], np.float32)
