"""Non-maximum suppression of masks."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from histofeat._utils import check_integer, check_number
from histofeat.exceptions import ParameterError

from ._connected_components import keep_labels
from ._objects import Objects

type ArrayList = Sequence[ArrayLike] | np.ndarray


def mask_nms(
    masks: ArrayList,
    scores: ArrayList | None = None,
    *,
    threshold: float = 0.5,
    unite: bool = False,
    min_support: int = 1,
) -> np.ndarray:
    """Merge the scored instances of several models into one label map.

    In order of descending score, each instance that is not yet suppressed is kept, and suppresses
    the instances that overlap it by more than `threshold`. Time and memory are linear in the total
    area of the instances.

    Parameters
    ----------
    masks : list of arrays of shape (height, width)
        Each is the label map of one model, or the boolean mask of a single instance.
    scores : list, optional
        For each label map, an array with the score of label i at index i − 1. For each boolean
        mask, a number. If scores are equal or omitted, earlier instances take precedence.
    threshold : float, default 0.5
        The intersection over union above which two instances are the same object.
    unite : bool, default False
        Add the pixels of suppressed instances to the instance that suppresses them.
    min_support : int, default 1
        The minimum number of instances per object, counting the kept and the suppressed ones.

    Returns
    -------
    int32 array of shape (height, width)
        A label map with objects labeled from 1 by descending score. A pixel in several objects is
        assigned to the one with the highest score.

    Examples
    --------
    >>> first, second = [[1, 1, 1, 0, 0, 2]], [[0, 1, 1, 1, 0, 0]]
    >>> mask_nms([first, second], [[0.9, 0.6], [0.8]], threshold=0.4, unite=True, min_support=2)
    array([[1, 1, 1, 1, 0, 0]], dtype=int32)
    """
    check_number("threshold", threshold, 0, 1)
    check_integer("min_support", min_support, 1)
    instances, shape = _rank_instances(masks, scores)
    instance_count, areas = instances.shape[0], np.diff(instances.indptr)
    intersections = (instances @ instances.T).tocoo()
    rows, columns = intersections.row, intersections.col
    is_match = intersections.data / (areas[rows] + areas[columns] - intersections.data) > threshold
    matches = sparse.csr_array(
        (is_match[is_match], (rows[is_match], columns[is_match])), shape=intersections.shape
    )

    # The representative of a kept instance is itself. That of any other is its suppressor.
    representatives = np.full(instance_count, -1)
    for instance in range(instance_count):
        if representatives[instance] < 0:
            matched = matches.indices[matches.indptr[instance] : matches.indptr[instance + 1]]
            representatives[matched[representatives[matched] < 0]] = instance
            representatives[instance] = instance
    is_included = np.bincount(representatives)[representatives] >= min_support
    if not unite:
        is_included &= representatives == np.arange(instance_count)
    instance_ranks = np.where(is_included, representatives, instance_count)
    pixel_ranks = np.full(instances.shape[1], instance_count)
    np.minimum.at(pixel_ranks, instances.indices, np.repeat(instance_ranks, areas))
    labels = np.where(pixel_ranks < instance_count, pixel_ranks + 1, 0)
    return keep_labels(labels, np.bincount(labels) > 0).reshape(shape)


def _rank_instances(
    masks: ArrayList, scores: ArrayList | None
) -> tuple[sparse.csr_array, tuple[int, ...]]:
    """Return the [instance, pixel] incidence matrix by descending score, and the masks' shape."""
    if len(masks) == 0:
        raise ParameterError(
            "masks is empty. For an image without objects, pass one label map of zeros.",
            parameter="masks",
        )
    if scores is not None and len(scores) != len(masks):
        raise ParameterError(
            f"scores must have one entry per mask, got {len(scores)} for {len(masks)} masks.",
            parameter="scores",
        )
    shape, matrices, sort_keys = np.shape(masks[0]), [], []
    for index, mask in enumerate(map(np.asarray, masks)):
        if mask.shape != shape or mask.ndim != 2:
            raise ParameterError(
                f"masks must be a list of 2-D arrays of equal shape, but masks[{index}] has shape "
                f"{mask.shape}.",
                parameter="masks",
            )
        objects = Objects(mask.view(np.uint8) if mask.dtype == bool else mask)
        matrices.append(_build_incidence_matrix(objects))
        if scores is None:
            sort_keys.append(np.zeros(len(objects)))
            continue
        mask_scores = np.atleast_1d(scores[index]).astype(float)
        max_label = objects.labels.max(initial=0)
        if mask_scores.ndim > 1 or len(mask_scores) < max_label or np.isnan(mask_scores).any():
            raise ParameterError(
                f"scores[{index}] must contain a number for each label up to {max_label}.",
                parameter="scores",
            )
        sort_keys.append(-mask_scores[objects.labels - 1])
    return sparse.vstack(matrices)[np.argsort(np.concatenate(sort_keys), kind="stable")], shape


def _build_incidence_matrix(objects: Objects) -> sparse.csr_array:
    rows, left, right = objects.runs.T.astype(np.int64)
    run_lengths = right - left
    run_starts = rows * objects.label_map.shape[1] + left
    offsets = run_starts - (run_lengths.cumsum() - run_lengths)
    indices = np.repeat(offsets, run_lengths) + np.arange(run_lengths.sum())
    indptr = np.insert(objects.pixel_counts.cumsum(), 0, 0)
    shape = len(objects), objects.label_map.size
    return sparse.csr_array((np.ones(len(indices), np.int32), indices, indptr), shape=shape)
