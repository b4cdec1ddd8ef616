"""Histogram kernels that the feature families share."""

import numpy as np

from histofeat._utils import kernel

_LANE_COUNT = 4
_PADDING = 8  # avoids 4K aliasing between the lanes


@kernel
def allocate_counters(n_bins: int) -> np.ndarray:
    """Return zeroed counters for `accumulate_counts`, with one row per lane.

    Adjacent pixels often fall in the same bin, which makes each increment depend on the previous
    one. Alternating between independent lanes breaks that dependency chain.
    """
    return np.zeros((_LANE_COUNT, n_bins + _PADDING), np.uint32)


@kernel
def accumulate_counts(values: np.ndarray, counters: np.ndarray) -> None:
    """Add a 1-D array of unsigned `values` to `counters`."""
    block_count = values.size // _LANE_COUNT
    for i in range(block_count):
        for lane in range(_LANE_COUNT):
            counters[lane, values[_LANE_COUNT * i + lane]] += np.uint32(1)
    for i in range(_LANE_COUNT * block_count, values.size):
        counters[0, values[i]] += np.uint32(1)


@kernel
def merge_counters(counters: np.ndarray) -> np.ndarray:
    """Sum the lanes of `counters` into one histogram."""
    counts = np.zeros(counters.shape[1] - _PADDING, np.int64)
    for lane in range(_LANE_COUNT):
        for i in range(counts.size):
            counts[i] += counters[lane, i]
    return counts


@kernel
def compute_intensity_histogram(channel: np.ndarray) -> np.ndarray:
    """Count each of the 256 values of a channel."""
    counters = allocate_counters(256)
    accumulate_counts(channel.reshape(-1), counters)
    return merge_counters(counters)


@kernel
def compute_rgb_histograms(rgb: np.ndarray) -> np.ndarray:
    """Return the histograms of red, green and blue, directly from the interleaved pixels."""
    values, counters = rgb.reshape(-1), np.zeros((6, 256 + _PADDING), np.uint32)
    for i in range(values.size // 6):
        for lane in range(6):
            counters[lane, values[6 * i + lane]] += np.uint32(1)
    for lane, value in enumerate(values[values.size // 6 * 6 :]):
        counters[lane, value] += np.uint32(1)
    counts = np.empty((3, 256), np.int64)
    for channel in range(3):
        for value in range(256):
            counts[channel, value] = counters[channel, value] + counters[channel + 3, value]
    return counts


@kernel
def compute_mean_and_std(counts: np.ndarray, min_value: int) -> tuple[float, float]:
    """Return the mean and standard deviation of a histogram's values >= `min_value`."""
    pixel_count = value_sum = square_sum = 0
    for value in range(min_value, counts.size):
        pixel_count += counts[value]
        value_sum += counts[value] * value
        square_sum += counts[value] * value * value
    if pixel_count == 0:
        return 0.0, 0.0
    # Subtract the mean's integer part exactly, to avoid cancellation in nearly constant images.
    integer_mean = value_sum // pixel_count
    remainder = (value_sum - pixel_count * integer_mean) / pixel_count
    variance = (
        square_sum - integer_mean * (2 * value_sum - pixel_count * integer_mean)
    ) / pixel_count - remainder**2
    return integer_mean + remainder, np.sqrt(max(variance, 0.0))
