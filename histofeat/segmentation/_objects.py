"""The objects of a label map in run-length encoding, and their shape measurements.

The time for an operation on runs is linear in the objects' area, for any number of objects.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import ndimage

from histofeat._data import as_read_only
from histofeat._utils import kernel
from histofeat.exceptions import ParameterError
from histofeat.metrics import check_labels, is_mask

SHAPE_COLUMNS = (
    "area",
    "perimeter",
    "major_axis",
    "minor_axis",
    "eccentricity",
    "solidity",
    "circularity",
)
_MAX_LABEL = np.iinfo(np.int32).max


def as_label_map(labels: ArrayLike, name: str = "labels") -> np.ndarray:
    """Return a read-only int32 label map. Each connected component of a mask gets a label."""
    array = check_labels(name, labels)
    if array.ndim != 2:
        raise ParameterError(
            f"{name} must have shape (height, width), got {array.shape}.", parameter=name
        )
    if is_mask(array):
        array = ndimage.label(array, np.ones((3, 3)))[0]
    elif not np.can_cast(array.dtype, np.int32) and array.max(initial=0) > _MAX_LABEL:
        raise ParameterError(
            f"{name} contains labels above {_MAX_LABEL}. Relabel the objects from 1.",
            parameter=name,
        )
    return as_read_only(array.astype(np.int32, copy=False))


def as_instances(mask: ArrayLike) -> np.ndarray:
    """Return a label map, treating `mask` as boolean if it has only one non-zero value."""
    labels = as_label_map(mask, "mask")
    max_label = labels.max(initial=0)
    is_binary = max_label and np.count_nonzero(labels == max_label) == np.count_nonzero(labels)
    return as_label_map(labels > 0) if is_binary else labels


class Objects:
    """The objects of a label map, sorted by label. Labels need not be consecutive.

    Attributes
    ----------
    label_map : int32 array of shape (height, width)
        The input, as `as_label_map` returns it.
    labels : array of shape (n_objects,)
        The label of each object.
    runs : array of shape (n_runs, 3)
        The row, start column and stop column of each run, by object and then in raster order.
    starts : array of shape (n_objects + 1,)
        Object i consists of ``runs[starts[i]:starts[i + 1]]``.
    pixel_counts : array of shape (n_objects,)
        The areas, in pixels.
    centers : array of shape (n_objects, 2)
        The centroids as (x, y), in pixels.
    touches_border : boolean array of shape (n_objects,)
        Whether the object has a pixel on the image border.

    Examples
    --------
    >>> objects = Objects(np.pad(np.full((2, 4), 7), 1))
    >>> objects.labels, objects.centers, objects.compute_shapes(mpp=0.5)["area"]
    (array([7], dtype=int32), array([[2.5, 1.5]]), array([2.]))
    """

    def __init__(self, labels: ArrayLike) -> None:
        self.label_map = as_label_map(labels)
        runs = find_runs(self.label_map)
        run_labels = self.label_map[runs[:, 0], runs[:, 1]]
        object_indices, self.labels = pd.factorize(run_labels, sort=True)
        self.starts = np.concatenate([[0], np.bincount(object_indices).cumsum()])
        self.runs = _group_runs(runs, object_indices, self.starts)
        self.pixel_counts, self.centers, self.touches_border = _measure_objects(
            self.runs, self.starts, *self.label_map.shape
        )

    def __len__(self) -> int:
        return len(self.labels)

    def compute_covariances(self) -> np.ndarray:
        """Return the xx, xy and yy covariance of each object's pixels, as (n_objects, 3)."""
        return _compute_covariances(self.runs, self.starts, self.centers)

    def compute_shapes(self, mpp: float) -> dict[str, np.ndarray]:
        """Return the `SHAPE_COLUMNS` of each object, with lengths in micrometers.

        They equal those of scikit-image's ``regionprops``. The perimeter is Crofton's, which is
        unbiased at any resolution, unlike the length of a traced contour.
        """
        xx, xy, yy = self.compute_covariances().T
        half_trace, half_gap = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
        major, minor = half_trace + half_gap, np.maximum(half_trace - half_gap, 0)  # eigenvalues
        perimeter = _compute_perimeters(self.runs, self.starts, self.label_map)
        columns = (
            self.pixel_counts * mpp**2,
            perimeter * mpp,
            4 * np.sqrt(major) * mpp,
            4 * np.sqrt(minor) * mpp,
            np.sqrt(np.divide(major - minor, major, out=np.zeros(len(self)), where=major > 0)),
            self.pixel_counts / _compute_convex_areas(self.runs, self.starts),
            np.minimum(4 * np.pi * self.pixel_counts / perimeter**2, 1),
        )
        return dict(zip(SHAPE_COLUMNS, columns, strict=True))


@kernel
def find_runs(labels: np.ndarray) -> np.ndarray:
    """Return the row, start column and stop column of each non-zero run, in raster order."""
    height, width = labels.shape
    max_run_count = height
    for y in range(height):
        row = labels[y]
        for x in range(width - 1):
            max_run_count += (row[x + 1] != row[x]) & (row[x + 1] != 0)
    runs, run_count = np.empty((max_run_count, 3), np.int32), 0
    boundaries = np.zeros(width + 2, np.int32)
    for y in range(height):
        row, boundary_count = labels[y], 1
        for x in range(width - 1):  # Branchless, as the comparison would often be mispredicted.
            boundaries[np.uint32(boundary_count)] = x + 1
            boundary_count += row[x + 1] != row[x]
        boundaries[boundary_count] = width
        for i in range(boundary_count if width else 0):
            if row[boundaries[i]]:
                runs[run_count, 0] = y
                runs[run_count, 1], runs[run_count, 2] = boundaries[i], boundaries[i + 1]
                run_count += 1
    return runs[:run_count]


@kernel
def _group_runs(runs: np.ndarray, object_indices: np.ndarray, starts: np.ndarray) -> np.ndarray:
    grouped, offsets = np.empty_like(runs), starts.copy()
    for run, object_index in enumerate(object_indices):
        for column in range(3):
            grouped[offsets[object_index], column] = runs[run, column]
        offsets[object_index] += 1
    return grouped


@kernel
def _measure_objects(
    runs: np.ndarray, starts: np.ndarray, height: int, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each object's pixel count, its centroid, and whether it touches the image border."""
    object_count = starts.size - 1
    areas, centers = np.zeros(object_count, np.int64), np.zeros((object_count, 2))
    touches_border = np.zeros(object_count, np.bool_)
    for i in range(object_count):
        for run in range(starts[i], starts[i + 1]):
            y, left, right = runs[run, 0], runs[run, 1], runs[run, 2]
            areas[i] += right - left
            centers[i, 0] += (right - left) * (left + right - 1) / 2
            centers[i, 1] += (right - left) * y
            touches_border[i] |= y == 0 or y == height - 1 or left == 0 or right == width
        centers[i, 0] /= areas[i]
        centers[i, 1] /= areas[i]
    return areas, centers, touches_border


@kernel
def _compute_covariances(runs: np.ndarray, starts: np.ndarray, centers: np.ndarray) -> np.ndarray:
    covariances = np.empty((len(centers), 3))
    for i in range(len(centers)):
        area = xx = xy = yy = 0.0
        for run in range(starts[i], starts[i + 1]):
            length = runs[run, 2] - runs[run, 1]
            x, y = runs[run, 1] + (length - 1) / 2 - centers[i, 0], runs[run, 0] - centers[i, 1]
            area += length
            xx += length * (x * x + (length * length - 1) / 12)
            xy += length * x * y
            yy += length * y * y
        covariances[i, 0], covariances[i, 1], covariances[i, 2] = xx / area, xy / area, yy / area
    return covariances


@kernel
def _compute_perimeters(runs: np.ndarray, starts: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Apply Crofton's formula to each object's boundary crossings in four directions."""
    perimeters = np.empty(starts.size - 1)
    for i in range(perimeters.size):
        axial = diagonal = 0
        for run in range(starts[i], starts[i + 1]):
            y, left, right = runs[run, 0], runs[run, 1], runs[run, 2]
            axial += 1 + right - left
            diagonal += 2 * (right - left)
            if y + 1 < len(labels):
                label, below, overlap = labels[y, left], labels[y + 1], 0
                for x in range(left, right):
                    overlap += below[np.uint32(x)] == label
                axial -= overlap
                diagonal -= 2 * overlap - int(below[left] == label) - int(below[right - 1] == label)
                diagonal -= left > 0 and below[left - 1] == label
                diagonal -= right < below.size and below[right] == label
        perimeters[i] = np.pi / 4 * (axial + diagonal / np.sqrt(2))
    return perimeters


@kernel
def _compute_convex_areas(runs: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Count the pixels in the convex hull of the midpoints of each object's pixel edges."""
    areas = np.zeros(starts.size - 1, np.int64)
    hull = np.empty((3 * len(runs), 2), np.int64)
    for i in range(areas.size):
        object_runs = runs[starts[i] : starts[i + 1]]
        areas[i] = object_runs[-1, 0] - object_runs[0, 0] + 1
        for direction in (1, -1):
            areas[i] += _sum_hull_extents(object_runs, direction, hull)
    return areas


@kernel
def _sum_hull_extents(runs: np.ndarray, direction: int, hull: np.ndarray) -> int:
    """Sum over rows the maximum of ``direction * column`` in the hull. `hull` is a work buffer."""
    vertex_count = 0
    for run in range(len(runs)):
        row = runs[run, 0]
        outer_run = run + direction
        if 0 <= outer_run < len(runs) and runs[outer_run, 0] == row:
            continue
        column = runs[run, 2] - 1 if direction == 1 else -runs[run, 1]
        # Andrew's monotone chain, in units of half a pixel so that all values are integers.
        for offset in range(-1, 2):
            y, x = 2 * row + offset, 2 * column + (offset == 0)
            if vertex_count and hull[vertex_count - 1, 0] == y:
                vertex_count -= 1
                x = max(x, hull[vertex_count, 1])
            while vertex_count > 1:
                y0, x0 = hull[vertex_count - 2, 0], hull[vertex_count - 2, 1]
                y1, x1 = hull[vertex_count - 1, 0], hull[vertex_count - 1, 1]
                if (x1 - x0) * (y - y0) > (x - x0) * (y1 - y0):
                    break
                vertex_count -= 1
            hull[vertex_count, 0], hull[vertex_count, 1] = y, x
            vertex_count += 1
    total = edge = 0
    for row in range(runs[0, 0], runs[-1, 0] + 1):
        while hull[edge + 1, 0] < 2 * row:
            edge += 1
        dy, dx = hull[edge + 1, 0] - hull[edge, 0], hull[edge + 1, 1] - hull[edge, 1]
        total += (hull[edge, 1] * dy + dx * (2 * row - hull[edge, 0])) // (2 * dy)
    return total
