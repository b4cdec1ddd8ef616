"""Kernels for Tamura's features. Each sums over the four quadrants of a float32 image."""

import numpy as np

from histofeat._utils import float_kernel, kernel

N_DIRECTIONS = 16
N_WINDOWS = 6
MAX_WINDOW_SIZE = 2 ** (N_WINDOWS - 1)
NO_EDGE = N_DIRECTIONS

_ANGLES = np.pi * np.arange(N_DIRECTIONS) / N_DIRECTIONS
_BOUNDARIES = np.tan(_ANGLES[: N_DIRECTIONS // 2] + _ANGLES[1] / 2).astype(np.float32)
_RING_SIZE = MAX_WINDOW_SIZE + 1  # rows in the ring buffer of window means
_LINE_DISTANCE = 4
_LINE_DY = np.rint(_LINE_DISTANCE * np.cos(_ANGLES)).astype(np.int64)
_LINE_DX = np.rint(-_LINE_DISTANCE * np.sin(_ANGLES)).astype(np.int64)


@float_kernel
def compute_power_sums(image: np.ndarray, center: float) -> np.ndarray:
    """Sum the powers 0 to 4 of the differences from `center`."""
    height, width = image.shape
    sums = np.zeros((4, 5))
    for y in range(height):
        for half, values in enumerate((image[y, : width // 2], image[y, width // 2 :])):
            first = second = third = fourth = 0.0
            for x in range(values.size):
                deviation = values[x] - center
                first += deviation
                second += deviation**2
                third += deviation**2 * deviation
                fourth += deviation**2 * deviation**2
            for power, value in enumerate((float(values.size), first, second, third, fourth)):
                sums[2 * (y >= height // 2) + half, power] += value
    return sums


@kernel
def sum_best_window_sizes(padded: np.ndarray) -> np.ndarray:
    """Sum the pixels' best window sizes, and count the pixels that have one.

    The best size is that at which the two windows that meet at the pixel's left edge, or at its top
    edge, differ most in their means. Ties go to the larger, and where no windows differ there is
    no best size. The image has a border of MAX_WINDOW_SIZE.
    """
    stride = padded.shape[1]
    height, width = padded.shape[0] - 2 * MAX_WINDOW_SIZE, stride - 2 * MAX_WINDOW_SIZE
    # A ring buffer of window means, indexed by top left corner. It is small enough to stay in the
    # CPU cache.
    means = np.empty((N_WINDOWS, _RING_SIZE, stride), np.float32)
    flat_means, sums = means.reshape(-1), np.zeros((4, 2))
    for last_row in range(padded.shape[0] - 1):
        _update_window_means(padded[last_row], last_row, means)
        y = last_row + 1 - 2 * MAX_WINDOW_SIZE
        if y < 0:
            continue
        # A tuple lets LLVM unroll the loop over levels, and vectorize the loop over x.
        small_windows = (
            _locate_windows(0, y, stride),
            _locate_windows(1, y, stride),
            _locate_windows(2, y, stride),
        )
        windows = (
            *small_windows,
            _locate_windows(3, y, stride),
            _locate_windows(4, y, stride),
            _locate_windows(5, y, stride),
        )
        for half, (start, stop) in enumerate(((0, width // 2), (width // 2, width))):
            row_sum = count = np.int32(0)
            for x in range(np.uint64(start), np.uint64(stop)):
                max_difference, best_size = np.finfo(np.float32).tiny, np.int32(0)
                for level in range(N_WINDOWS):
                    left, right, above, below = windows[level]
                    horizontal_difference = abs(flat_means[left + x] - flat_means[right + x])
                    difference = max(
                        horizontal_difference, abs(flat_means[above + x] - flat_means[below + x])
                    )
                    best_size = np.int32(1 << level) if difference >= max_difference else best_size
                    max_difference = max(max_difference, difference)
                row_sum, count = np.int32(row_sum + best_size), np.int32(count + (best_size > 0))
            sums[2 * (y >= height // 2) + half, 0] += row_sum
            sums[2 * (y >= height // 2) + half, 1] += count
    return sums


@kernel
def _locate_windows(
    level: int, y: int, stride: int
) -> tuple[np.uint64, np.uint64, np.uint64, np.uint64]:
    """Return the indices of the means left, right, above and below a row's first pixel."""
    size, padded_y = 1 << level, y + MAX_WINDOW_SIZE
    origin = level * _RING_SIZE * stride + MAX_WINDOW_SIZE
    right = origin + (padded_y - size // 2) % _RING_SIZE * stride
    above = origin + (padded_y - size) % _RING_SIZE * stride - size // 2
    below = origin + padded_y % _RING_SIZE * stride - size // 2
    return np.uint64(right - size), np.uint64(right), np.uint64(above), np.uint64(below)


@kernel
def _update_window_means(row: np.ndarray, y: int, means: np.ndarray) -> None:
    """Compute the means of the windows that end at row `y`, each from four of half the size."""
    for x in range(row.size):
        means[0, y % _RING_SIZE, x] = row[x]
    for level in range(1, N_WINDOWS):
        size = 1 << level
        top, half = y + 1 - size, np.uint64(size // 2)
        if top < 0:
            break
        upper = means[level - 1, top % _RING_SIZE]
        lower = means[level - 1, (top + size // 2) % _RING_SIZE]
        out = means[level, top % _RING_SIZE]
        for x in range(np.uint64(row.size + 1 - size)):
            total = (upper[x] + lower[x]) + (upper[x + half] + lower[x + half])
            out[x] = total * np.float32(0.25)


@kernel
def compute_edge_directions(image: np.ndarray, threshold: float) -> np.ndarray:
    """Return the bin of each pixel's Prewitt gradient direction, or NO_EDGE where it is weak."""
    height, width = image.shape
    # The padding lets `count_direction_pairs` index along an edge without bounds checks.
    bins = np.full((height + 2 * _LINE_DISTANCE, width + 2 * _LINE_DISTANCE), NO_EDGE, np.uint8)
    min_gradient = np.float32(2 * threshold)
    for y in range(1, height - 1):
        up, row, down = image[y - 1], image[y], image[y + 1]
        out = bins[y + _LINE_DISTANCE, _LINE_DISTANCE + 1 :]
        for x in range(width - 2):
            dx = (up[x + 2] - up[x]) + (row[x + 2] - row[x]) + (down[x + 2] - down[x])
            dy = (down[x] - up[x]) + (down[x + 1] - up[x + 1]) + (down[x + 2] - up[x + 2])
            slope_bin = np.int32(0)
            for boundary in range(N_DIRECTIONS // 2):
                slope_bin = np.int32(slope_bin + (abs(dy) > _BOUNDARIES[boundary] * abs(dx)))
            direction = np.int32(-slope_bin & (N_DIRECTIONS - 1)) if dx * dy < 0 else slope_bin
            out[x] = direction if abs(dx) + abs(dy) > min_gradient else np.int32(NO_EDGE)
    return bins


@kernel
def count_direction_pairs(bins: np.ndarray) -> np.ndarray:
    """Count [quadrant, a pixel's direction, the direction four pixels further along its edge]."""
    stride = bins.shape[1]
    height, width = bins.shape[0] - 2 * _LINE_DISTANCE, stride - 2 * _LINE_DISTANCE
    flat_bins = bins.reshape(-1)
    offsets = np.zeros(N_DIRECTIONS + 1, np.int64)
    offsets[:N_DIRECTIONS] = _LINE_DY * stride + _LINE_DX
    pairs = np.zeros((4, N_DIRECTIONS + 1, N_DIRECTIONS + 1), np.uint32)
    for y in range(height):
        start = (y + _LINE_DISTANCE) * stride + _LINE_DISTANCE
        for half, (left, right) in enumerate(((0, width // 2), (width // 2, width))):
            counts = pairs[2 * (y >= height // 2) + half]
            for index in range(start + left, start + right):
                direction = flat_bins[np.uint64(index)]
                counts[direction, flat_bins[np.uint64(index + offsets[direction])]] += np.uint32(1)
    return pairs
