"""Filtering with Gabor kernels that have a circular envelope.

Such a kernel is separable into a column filter and a row filter, each with an even real part and an
odd imaginary part. Orientations θ and 180° − θ differ only in a sign, so four real passes give
both. The response is as smooth as the envelope, so its statistics are computed on a coarse grid.
"""

from functools import lru_cache

import cv2
import numpy as np

from histofeat._utils import float_kernel, kernel, multiply_add

SIGMA_PER_WAVELENGTH = 3 * np.sqrt(np.log(2) / 2) / np.pi  # a bandwidth of one octave
_SIMD_WIDTH = 16
_TRUNCATION = 3.5  # the kernel's radius, in standard deviations


def subtract_mean(channel: np.ndarray) -> np.ndarray:
    """Return `channel` minus its mean as float32. The kernels have a nonzero DC response."""
    return np.subtract(channel, np.float32(cv2.mean(channel)[0]), dtype=np.float32)


def make_envelope(sigma: float) -> np.ndarray:
    """Return a Gaussian that sums to 1."""
    offsets = np.arange(-np.ceil(_TRUNCATION * sigma), np.ceil(_TRUNCATION * sigma) + 1)
    gaussian = np.exp(-(offsets**2) / (2 * sigma**2))
    return gaussian / gaussian.sum()


@lru_cache(maxsize=256)
def _make_filter_taps(frequency: float, n_orientations: int) -> np.ndarray:
    """Return [orientation up to 90°, column or row filter, real or imaginary, offset from 0]."""
    gaussian = make_envelope(SIGMA_PER_WAVELENGTH / frequency)
    half_envelope = gaussian[len(gaussian) // 2 :]
    angles = np.pi * np.arange(n_orientations // 2 + 1) / n_orientations
    directions = np.column_stack([np.sin(angles), np.cos(angles)])
    phases = 2 * np.pi * frequency * directions[..., None] * np.arange(len(half_envelope))
    return (np.stack([np.cos(phases), np.sin(phases)], axis=2) * half_envelope).astype(np.float32)


def compute_magnitudes(
    image: np.ndarray, frequency: float, n_orientations: int, step: int, rows: range
) -> np.ndarray:
    """Return each orientation's response magnitude on `rows` of the sampling grid."""
    return _filter_strip(
        image,
        _make_filter_taps(frequency, n_orientations),
        n_orientations,
        step,
        rows.start,
        len(rows),
    )


@kernel
def _compute_grid(length: int, step: int) -> tuple[int, int]:
    """Return the first position and the size of a grid that is centered on an axis.

    It extends beyond both ends, so that the response can be interpolated up to the last pixel.
    """
    size = length if step == 1 else (length + step - 2) // step + 3
    return (length - 1 - (size - 1) * step) // 2, size


@lru_cache(maxsize=256)
def compute_grid_weights(length: int, step: int) -> np.ndarray:
    """Return weights for the grid points that approximate the mean over all pixels of an axis."""
    first, size = _compute_grid(length, step)
    positions = (np.arange(length)[:, None] - first) / step
    points = np.floor(positions).astype(int) + np.arange(-1, 3)
    distances = np.abs(positions - points)
    cubic_weights = np.where(
        distances < 1,
        (distances + 1) * (distances - 1) * (distances - 2) / 2,
        (distances - 1) * (distances - 2) * (3 - distances) / 6,
    )
    weights = np.bincount(points.clip(0, size - 1).ravel(), cubic_weights.ravel(), size)
    return (weights / length).astype(np.float32)


@kernel
def _reflect_index(position: int, length: int) -> int:
    position %= 2 * length
    return position if position < length else 2 * length - 1 - position


@kernel
def _convolve_even_odd(
    values: np.ndarray, starts: np.ndarray, taps: np.ndarray, even: np.ndarray, odd: np.ndarray
) -> None:
    """Apply an even and an odd filter. Tap i reads the slice of `values` from ``starts[i]``."""
    radius = taps.shape[1] - 1
    center = np.uint64(starts[radius])
    for i in range(np.uint64(even.size)):
        even[i], odd[i] = taps[0, 0] * values[center + i], 0
    # Processing two offsets per pass halves the loads and stores of the outputs. If the radius is
    # odd, the last pass gives the second offset a weight of 0.
    for near in range(1, radius + 1, 2):
        far = min(near + 1, radius)
        near_before_start, near_after_start = (
            np.uint64(starts[radius - near]),
            np.uint64(starts[radius + near]),
        )
        far_before_start, far_after_start = (
            np.uint64(starts[radius - far]),
            np.uint64(starts[radius + far]),
        )
        even_near, odd_near = taps[0, near], taps[1, near]
        even_far = taps[0, far] * np.float32(far - near)
        odd_far = taps[1, far] * np.float32(far - near)
        for i in range(np.uint64(even.size)):
            near_before = values[near_before_start + i]
            near_after = values[near_after_start + i]
            far_before = values[far_before_start + i]
            far_after = values[far_after_start + i]
            even[i] = multiply_add(
                even_far,
                far_before + far_after,
                multiply_add(even_near, near_before + near_after, even[i]),
            )
            odd[i] = multiply_add(
                odd_far,
                far_before - far_after,
                multiply_add(odd_near, near_before - near_after, odd[i]),
            )


@kernel
def _filter_strip(
    image: np.ndarray, taps: np.ndarray, n_orientations: int, step: int, first_row: int, n_rows: int
) -> np.ndarray:
    height, width = image.shape
    top = _compute_grid(height, step)[0] + first_row * step
    (left, n_columns) = _compute_grid(width, step)
    radius = taps.shape[-1] - 1
    kernel_size = 2 * radius + 1
    # Deinterleave the reflected columns into `step` phases, so that row filters read contiguously.
    phase_length = n_columns + kernel_size // step + 1
    columns = np.empty(step * phase_length, np.uint32)
    for i in range(columns.size):
        columns[i % step * phase_length + i // step] = _reflect_index(left - radius + i, width)
    column_starts = np.array([i % step * phase_length + i // step for i in range(kernel_size)])

    out = np.empty((n_orientations, n_rows, n_columns), np.float32)
    # Pad to a multiple of the SIMD width: a scalar remainder loop would dominate the run time.
    column_responses = np.empty((2, -(-width // _SIMD_WIDTH) * _SIMD_WIDTH), np.float32)
    # A row stride of an odd number of vectors avoids cache set conflicts.
    strip = np.zeros(
        ((n_rows - 1) * step + kernel_size, column_responses.shape[1] | _SIMD_WIDTH), np.float32
    )
    for y in range(len(strip)):
        source = image[_reflect_index(top - radius + y, height)]
        for x in range(width):
            strip[y, x] = source[x]
    pixels, row_starts = strip.reshape(-1), np.arange(len(strip)) * strip.shape[1]
    deinterleaved = np.zeros((2, columns.size + _SIMD_WIDTH), np.float32)
    even = column_responses[0]
    odd = column_responses[1]
    deinterleaved_even = deinterleaved[0]
    deinterleaved_odd = deinterleaved[1]
    row_responses = np.empty((4, -(-n_columns // _SIMD_WIDTH) * _SIMD_WIDTH), np.float32)
    even_even = row_responses[0]
    even_odd = row_responses[1]
    odd_even = row_responses[2]
    odd_odd = row_responses[3]
    for row in range(n_rows):
        for angle in range(len(taps)):
            _convolve_even_odd(pixels, row_starts[row * step :], taps[angle, 0], even, odd)
            _deinterleave_row(even[:width], columns, deinterleaved_even, step, radius)
            _convolve_even_odd(
                deinterleaved_even, column_starts, taps[angle, 1], even_even, even_odd
            )
            if angle:
                _deinterleave_row(odd[:width], columns, deinterleaved_odd, step, radius)
                _convolve_even_odd(
                    deinterleaved_odd, column_starts, taps[angle, 1], odd_even, odd_odd
                )
            else:  # at 0°, the column filter has no odd part
                odd_even[:], odd_odd[:] = 0, 0
            target = out[angle, row]
            for i in range(n_columns):
                target[i] = _compute_magnitude(even_even[i] - odd_odd[i], odd_even[i] + even_odd[i])
            if 0 < 2 * angle < n_orientations:
                target = out[n_orientations - angle, row]
                for i in range(n_columns):
                    target[i] = _compute_magnitude(
                        even_even[i] + odd_odd[i], odd_even[i] - even_odd[i]
                    )
    return out


@kernel
def _compute_magnitude(real: np.float32, imaginary: np.float32) -> np.float32:
    return np.sqrt(multiply_add(imaginary, imaginary, real * real))


@kernel
def _deinterleave_row(
    row: np.ndarray, columns: np.ndarray, out: np.ndarray, step: int, radius: int
) -> None:
    if step > 1:
        for i in range(columns.size):
            out[i] = row[columns[i]]
        return
    # With a step of 1, only the reflected borders need an index lookup.
    interior = out[radius:]
    for i in range(row.size):
        interior[i] = row[i]
    for i in range(radius):
        out[i] = row[columns[i]]
        out[radius + row.size + i] = row[columns[radius + row.size + i]]


@float_kernel
def add_moments(
    responses: np.ndarray,
    row_weights: np.ndarray,
    column_weights: np.ndarray,
    shifts: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the weighted first and second moments of each response about its shift to `sums`."""
    for index in range(len(responses)):
        response = responses[index]
        for y in range(row_weights.size):
            row_sum = row_square_sum = np.float32(0)
            for x in range(column_weights.size):
                deviation = response[y, x] - shifts[index]
                row_sum += column_weights[x] * deviation
                row_square_sum += column_weights[x] * deviation * deviation
            sums[0, index] += row_weights[y] * row_sum
            sums[1, index] += row_weights[y] * row_square_sum
