"""Ellipses as rows of (x, y, semi-major axis, semi-minor axis, angle from x toward y)."""

import math

import numpy as np

from histofeat._data import as_read_only
from histofeat._utils import kernel


def select_non_overlapping(ellipses: np.ndarray, gap: float) -> np.ndarray:
    """Return a mask of the ellipses that lie at least `gap` from every earlier selected one."""
    if not len(ellipses):
        return np.zeros(0, bool)
    cells = (ellipses[:, :2] - ellipses[:, :2].min(axis=0)) // (2 * ellipses[:, 2].max() + gap)
    return _select_non_overlapping(
        as_read_only(ellipses), as_read_only(cells.astype(np.int64) + 1), float(gap)
    )


def draw_ellipses(ellipses: np.ndarray, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each pixel's center, the covering row + 1 and the squared relative radius."""
    labels, radius = np.zeros((height, width), np.int32), np.zeros((height, width), np.float32)
    _rasterize_ellipses(as_read_only(ellipses), labels, radius)
    return labels, radius


@kernel
def _select_non_overlapping(ellipses: np.ndarray, cells: np.ndarray, gap: float) -> np.ndarray:
    is_selected = np.zeros(len(ellipses), np.bool_)
    # Each grid cell heads a linked list of the selected ellipses in it.
    list_heads = np.full((cells[:, 0].max() + 2, cells[:, 1].max() + 2), -1)
    next_indices = np.empty(len(ellipses), np.int64)
    for i in range(len(ellipses)):
        column, row, is_free = cells[i, 0], cells[i, 1], True
        for neighbor in range(9):
            j = list_heads[column + neighbor % 3 - 1, row + neighbor // 3 - 1]
            while is_free and j >= 0:
                dx, dy = ellipses[j, 0] - ellipses[i, 0], ellipses[j, 1] - ellipses[i, 1]
                direction = math.atan2(dy, dx)
                min_distance = _compute_projected_radius(
                    ellipses, i, direction
                ) + _compute_projected_radius(ellipses, j, direction)
                is_free, j = math.hypot(dx, dy) >= min_distance + gap, next_indices[j]
        if is_free:
            is_selected[i], next_indices[i], list_heads[column, row] = (
                True,
                list_heads[column, row],
                i,
            )
    return is_selected


@kernel
def _compute_projected_radius(ellipses: np.ndarray, i: int, direction: float) -> float:
    """Return half the length of the projection of ellipse `i` onto `direction`."""
    relative_angle = direction - ellipses[i, 4]
    return math.hypot(
        ellipses[i, 2] * math.cos(relative_angle), ellipses[i, 3] * math.sin(relative_angle)
    )


@kernel
def _rasterize_ellipses(ellipses: np.ndarray, labels: np.ndarray, radius: np.ndarray) -> None:
    height, width = labels.shape
    for i in range(len(ellipses)):
        x, y, major, minor = ellipses[i, 0], ellipses[i, 1], ellipses[i, 2], ellipses[i, 3]
        cos, sin = math.cos(ellipses[i, 4]), math.sin(ellipses[i, 4])
        for row in range(max(int(y - major), 0), min(int(y + major) + 1, height)):
            for column in range(max(int(x - major), 0), min(int(x + major) + 1, width)):
                dx, dy = column + 0.5 - x, row + 0.5 - y
                along, across = (dx * cos + dy * sin) / major, (dy * cos - dx * sin) / minor
                squared = along * along + across * across
                if squared <= 1:
                    labels[row, column], radius[row, column] = i + 1, squared
