"""Kernels that measure the pixels of each object, from the run-length encoding of `Objects`."""

from math import factorial

import numpy as np

from histofeat._utils import float_kernel, kernel

from ._cooccurrence import N_STATISTICS, compute_cooccurrence_statistics, get_cell_index

_LEVELS = 32
_ZERNIKE_DEGREE = 8
ZERNIKE_ORDERS = [(n, m) for n in range(_ZERNIKE_DEGREE + 1) for m in range(n % 2, n + 1, 2)]


@kernel
def measure_intensities(runs: np.ndarray, starts: np.ndarray, channel: np.ndarray) -> np.ndarray:
    """Return each object's mean, standard deviation, minimum, maximum, and skewness."""
    table = np.empty((starts.size - 1, 5))
    for i in range(len(table)):
        pixel_count = value_sum = square_sum = cube_sum = maximum = 0
        minimum = 255
        for run in range(starts[i], starts[i + 1]):
            row = channel[runs[run, 0]]
            pixel_count += runs[run, 2] - runs[run, 1]
            for x in range(runs[run, 1], runs[run, 2]):
                value = row[np.uint32(x)] + 0  # widened to 64 bits
                value_sum, square_sum, cube_sum = (
                    value_sum + value,
                    square_sum + value**2,
                    cube_sum + value**3,
                )
                minimum, maximum = min(minimum, value), max(maximum, value)
        mean = value_sum / pixel_count
        variance = square_sum / pixel_count - mean**2
        third_moment = cube_sum / pixel_count - 3 * mean * variance - mean**3
        table[i] = (
            mean,
            np.sqrt(variance),
            float(minimum),
            float(maximum),
            third_moment / variance**1.5,
        )
        if minimum == maximum:
            table[i, 4] = 0
    return table


@kernel
def measure_gradients(
    runs: np.ndarray, starts: np.ndarray, channel: np.ndarray, offset: int
) -> np.ndarray:
    """Return the mean and standard deviation of the gradient magnitude, in levels per pixel."""
    table = np.empty((starts.size - 1, 2))
    height, width = channel.shape
    for i in range(len(table)):
        pixel_count = magnitude_sum = square_sum = 0.0
        for run in range(starts[i], starts[i + 1]):
            y = runs[run, 0]
            up, down = max(y - offset, 0), min(y + offset, height - 1)
            for x in range(runs[run, 1], runs[run, 2]):
                left, right = max(x - offset, 0), min(x + offset, width - 1)
                dx = (np.float64(channel[y, right]) - channel[y, left]) / max(right - left, 1)
                dy = (np.float64(channel[down, x]) - channel[up, x]) / max(down - up, 1)
                square = dx * dx + dy * dy
                pixel_count, magnitude_sum, square_sum = (
                    pixel_count + 1,
                    magnitude_sum + np.sqrt(square),
                    square_sum + square,
                )
        table[i] = (
            magnitude_sum / pixel_count,
            np.sqrt(max(square_sum / pixel_count - (magnitude_sum / pixel_count) ** 2, 0)),
        )
    return table


@kernel
def measure_textures(
    runs: np.ndarray, starts: np.ndarray, labels: np.ndarray, channel: np.ndarray, offset: int
) -> np.ndarray:
    """Return Haralick's statistics of all four directions together, then the number of pairs."""
    table = np.full((starts.size - 1, N_STATISTICS + 1), np.nan)
    counts = np.empty(_LEVELS * _LEVELS, np.uint32)
    height, width = channel.shape
    for i in range(len(table)):
        counts[:] = 0
        for run in range(starts[i], starts[i + 1]):
            y = runs[run, 0]
            label = labels[y, runs[run, 1]]
            for dy, dx in ((0, offset), (offset, offset), (offset, 0), (offset, -offset)):
                if y + dy >= height:
                    break
                row, neighbor_row, neighbor_labels = channel[y], channel[y + dy], labels[y + dy]
                for x in range(max(runs[run, 1], -dx), min(runs[run, 2], width - dx)):
                    column, neighbor_column = np.uint32(x), np.uint32(x + dx)
                    cell = get_cell_index(
                        row[column] * _LEVELS >> 8,
                        neighbor_row[neighbor_column] * _LEVELS >> 8,
                        _LEVELS,
                    )
                    counts[cell] += neighbor_labels[neighbor_column] == label
        # The cast prevents Numba from compiling another specialization for a literal.
        table[i, -1] = compute_cooccurrence_statistics(counts, np.int64(_LEVELS), table[i])
    return table


def compute_zernike_moments(
    runs: np.ndarray, starts: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """Return each object's Zernike magnitudes, on the enclosing disk about its centroid."""
    moments = _compute_complex_moments(runs, starts, centers)
    table = np.empty((len(centers), len(ZERNIKE_ORDERS)))
    for column, (n, m) in enumerate(ZERNIKE_ORDERS):
        last_term = (n - m) // 2
        radial_coefficients = [
            (-1) ** (last_term - k)
            * factorial(last_term + m + k)
            / (factorial(last_term - k) * factorial(m + k) * factorial(k))
            for k in range(last_term + 1)
        ]
        table[:, column] = (
            np.abs((moments[:, m, : last_term + 1] * radial_coefficients).sum(1)) * (n + 1) / np.pi
        )
    return table


@float_kernel
def _compute_complex_moments(
    runs: np.ndarray, starts: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """Return the mean of z^m |z|^2k as [object, m, k], for positions z in the unit disk."""
    moments = np.zeros((len(centers), _ZERNIKE_DEGREE + 1, _ZERNIKE_DEGREE // 2 + 1), np.complex128)
    for i in range(len(centers)):
        center, radius, area = complex(centers[i, 0], centers[i, 1]), 0.0, 0
        for run in range(starts[i], starts[i + 1]):
            area += runs[run, 2] - runs[run, 1]
            for x in (runs[run, 1] + 0, runs[run, 2] - 1):
                radius = max(radius, abs(complex(x, runs[run, 0]) - center))
        for run in range(starts[i], starts[i + 1]):
            for x in range(runs[run, 1], runs[run, 2]):
                z = (complex(x, runs[run, 0]) - center) * (1 / max(radius, 0.5))
                square, power = z.real**2 + z.imag**2, complex(1 / area)
                for m in range(_ZERNIKE_DEGREE + 1):
                    term = power
                    for k in range((_ZERNIKE_DEGREE - m) // 2 + 1):
                        moments[i, m, k] += term
                        term *= square
                    power *= z
    return moments
