"""The overlapping pairs of objects in two label maps, computed in linear time and memory."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import ndimage, sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

from ._validation import check_label_pair, is_mask


def _flatten_labels(labels: np.ndarray) -> np.ndarray:
    """Return a 1-D label array. Each connected component of a mask gets its own label."""
    if is_mask(labels):
        labels = ndimage.label(labels, np.ones((3,) * labels.ndim))[0]
    return labels.reshape(-1)


class Overlaps:
    """Every pair of a true and a predicted object that have a pixel in common.

    Objects are indexed in raster order of their first pixel, so no score depends on label values.

    Attributes
    ----------
    true_areas, predicted_areas : array
        The pixel count of each object.
    true_indices, predicted_indices : array of shape (n_pairs,)
        The two objects of each pair.
    intersection, union, iou : array of shape (n_pairs,)
        The pixel counts of each pair's intersection and union, and their ratio.
    object_count : int
        The number of true objects plus the number of predicted objects.
    """

    def __init__(self, true: ArrayLike, predicted: ArrayLike) -> None:
        true, predicted = map(_flatten_labels, check_label_pair(true, predicted))
        is_run_start = np.ones(true.size, bool)
        is_run_start[1:] = (true[1:] != true[:-1]) | (predicted[1:] != predicted[:-1])
        run_starts = np.flatnonzero(is_run_start)
        # A background run of length 0 is prepended, so that background always has index 0.
        run_lengths = np.insert(np.diff(run_starts, append=true.size), 0, 0)
        rows, columns = (
            pd.factorize(np.insert(labels[run_starts], 0, 0))[0] for labels in (true, predicted)
        )
        contingency = sparse.csr_array((run_lengths, (rows, columns)))
        self.true_areas = contingency.sum(axis=1)[1:]
        self.predicted_areas = contingency.sum(axis=0)[1:]
        pairs = contingency[1:, 1:].tocoo()
        self.true_indices, self.predicted_indices = pairs.row, pairs.col
        self.intersection = pairs.data
        self.union = self.true_areas[pairs.row] + self.predicted_areas[pairs.col] - pairs.data
        self.iou = self.intersection / self.union
        self.object_count = len(self.true_areas) + len(self.predicted_areas)

    def count_matches(self, threshold: float) -> int:
        """Return the size of the maximum one-to-one matching of pairs with IoU > `threshold`."""
        is_candidate = self.iou > threshold
        # An object has an IoU above 0.5 with at most one other, so no matching is needed.
        if threshold >= 0.5 or not is_candidate.any():
            return int(is_candidate.sum())
        edges = self.true_indices[is_candidate], self.predicted_indices[is_candidate]
        graph = sparse.csr_array((self.iou[is_candidate], edges))
        return int((maximum_bipartite_matching(graph) >= 0).sum())
