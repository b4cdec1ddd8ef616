"""Operations on the connected components of masks and label maps, by run-length encoding."""

import numpy as np

from histofeat._data import as_read_only
from histofeat._utils import kernel

from ._objects import find_runs


def fill_small_holes(mask: np.ndarray, max_pixels: float) -> np.ndarray:
    """Return a copy of `mask` in which holes of at most `max_pixels` pixels are filled."""
    background, filled = as_read_only((~mask).astype(np.int32)), mask.copy(order="C")
    _fill_hole_runs(find_runs(background), background, float(max_pixels), filled)
    return filled


def keep_largest_components(labels: np.ndarray, min_pixels: float) -> np.ndarray:
    """Keep each label's largest connected component if it has `min_pixels`, and relabel from 1."""
    labels = as_read_only(labels)
    label_count = int(labels.max()) + 1
    return _paint_largest_components(find_runs(labels), labels, label_count, float(min_pixels))


def keep_labels(labels: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
    """Set each label i to 0 unless ``is_selected[i]``, and relabel the others from 1."""
    new_labels = np.zeros(len(is_selected), np.int32)
    new_labels[1:] = np.cumsum(is_selected[1:]) * is_selected[1:]
    return new_labels.take(labels)


def sum_by_label(
    labels: np.ndarray, values: np.ndarray, label_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixel count and the sum of `values` for each label below `label_count`."""
    flat_values = as_read_only(values.astype(np.float32, copy=False)).reshape(-1)
    return _sum_runs(as_read_only(labels).reshape(-1), flat_values, int(label_count))


@kernel
def find_root(parents: np.ndarray, node: int) -> int:
    """Return the root of `node` in a union-find forest, with path halving."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def connect_runs(runs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each run's root, and the pixel counts of the 4-connected components by root.

    The root of a component is the index of its first run.
    """
    roots, areas = np.arange(len(runs)).astype(np.int32), np.zeros(len(runs), np.int64)
    first_above = 0
    for run in range(len(runs)):
        y, left, right = runs[run, 0], runs[run, 1], runs[run, 2]
        while runs[first_above, 0] < y - 1 or (
            runs[first_above, 0] < y and runs[first_above, 2] <= left
        ):
            first_above += 1
        above = first_above
        while runs[above, 0] < y and runs[above, 1] < right:
            if labels[y - 1, runs[above, 1]] == labels[y, left]:
                root, root_above = find_root(roots, run), find_root(roots, above)
                roots[max(root, root_above)] = min(root, root_above)
            above += 1
    for run in range(len(runs)):
        roots[run] = roots[roots[run]]
        areas[roots[run]] += runs[run, 2] - runs[run, 1]
    return roots, areas


@kernel
def _fill_hole_runs(
    runs: np.ndarray, background: np.ndarray, max_pixels: float, mask: np.ndarray
) -> None:
    roots, areas = connect_runs(runs, background)
    is_hole, (height, width) = areas <= max_pixels, background.shape
    for run in range(len(runs)):
        if runs[run, 0] in (0, height - 1) or runs[run, 1] == 0 or runs[run, 2] == width:
            is_hole[roots[run]] = False
    for run in range(len(runs)):
        if is_hole[roots[run]]:
            for x in range(runs[run, 1], runs[run, 2]):
                mask[runs[run, 0], x] = True


@kernel
def _paint_largest_components(
    runs: np.ndarray, labels: np.ndarray, label_count: int, min_pixels: float
) -> np.ndarray:
    roots, areas = connect_runs(runs, labels)
    largest_roots, largest_areas = np.full(label_count, -1), np.zeros(label_count, np.int64)
    for run in range(len(runs)):
        label = labels[runs[run, 0], runs[run, 1]]
        if areas[run] > largest_areas[label] and areas[run] >= min_pixels:
            largest_roots[label], largest_areas[label] = run, areas[run]
    new_labels, result = np.cumsum(largest_roots >= 0), np.zeros(labels.shape, np.int32)
    for run in range(len(runs)):
        label = labels[runs[run, 0], runs[run, 1]]
        if roots[run] == largest_roots[label]:
            result[runs[run, 0], runs[run, 1] : runs[run, 2]] = new_labels[label]
    return result


@kernel
def _sum_runs(
    labels: np.ndarray, values: np.ndarray, label_count: int
) -> tuple[np.ndarray, np.ndarray]:
    areas, sums = np.zeros(label_count, np.int64), np.zeros(label_count)
    run_start, run_sum = 0, 0.0
    for i in range(labels.size):
        run_sum += values[i]
        if i + 1 == labels.size or labels[i + 1] != labels[i]:
            areas[labels[i]] += i + 1 - run_start
            sums[labels[i]] += run_sum
            run_start, run_sum = i + 1, 0.0
    return areas, sums
