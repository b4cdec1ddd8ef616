"""Float32 arithmetic that gives the same bits on every processor.

Use it for values that are then thresholded, or rounded to 8-bit pixels that seed `Pixels.random`:
there, one changed bit can change a feature by any amount. In a `float_kernel`, the order of
summation depends on the vector width, and products are fused only on processors with FMA. A
`kernel` that is called from a `float_kernel` inherits both.
"""

import cv2
import numpy as np

from histofeat._utils import kernel, multiply_add

# These determine the rounding, and so the features of saved models.
_LANE_COUNT, _TAIL_LANE_COUNT = 64, 8
_LANE_GROUP_SIZE = _LANE_COUNT // 4
_BLOCK_SIZE, _BAND_SIZE = 2048, 16384  # in values, to fit the L1 and L2 caches


@kernel
def compute_dot_product(left: np.ndarray, right: np.ndarray) -> np.float32:
    """Return the dot product of two float32 vectors, summed in a fixed order that vectorizes."""
    lanes, start = np.zeros(_LANE_COUNT, np.float32), 0
    # Four blocks in one pass keep each lane in a register. The result is that of four passes.
    while start + 4 * _LANE_COUNT <= left.size:
        left_block, right_block = left[start:], right[start:]
        for lane in range(lanes.size):
            total = lanes[lane]
            for offset in range(0, 4 * _LANE_COUNT, _LANE_COUNT):
                index = np.uint64(offset + lane)
                total = multiply_add(left_block[index], right_block[index], total)
            lanes[lane] = total
        start += 4 * _LANE_COUNT
    start = _accumulate_blocks(left, right, start, lanes)

    for lane in range(_LANE_GROUP_SIZE):
        groups = lanes[lane::_LANE_GROUP_SIZE]
        lanes[lane] = (groups[0] + groups[1]) + (groups[2] + groups[3])
    _reduce_lanes(lanes[:_LANE_GROUP_SIZE])
    start = _accumulate_blocks(left, right, start, lanes[:_TAIL_LANE_COUNT])
    _reduce_lanes(lanes[:_TAIL_LANE_COUNT])
    _accumulate_blocks(left, right, start, lanes[:1])
    return lanes[0]


@kernel
def _accumulate_blocks(left: np.ndarray, right: np.ndarray, start: int, lanes: np.ndarray) -> int:
    """Add each complete block of ``lanes.size`` products to `lanes`, and return the next index."""
    while start + lanes.size <= left.size:
        for lane in range(lanes.size):
            index = np.uint64(start + lane)
            lanes[lane] = multiply_add(left[index], right[index], lanes[lane])
        start += lanes.size
    return start


@kernel
def _reduce_lanes(lanes: np.ndarray) -> None:
    """Sum `lanes` pairwise into ``lanes[0]``, and set the others to zero."""
    half = lanes.size // 2
    while half:
        for lane in range(half):
            lanes[lane] += lanes[half + lane]
            lanes[half + lane] = 0
        half //= 2


@kernel
def convolve_separable(image: np.ndarray, weights: np.ndarray, channel_count: int) -> np.ndarray:
    """Filter a float32 image along both axes, with OpenCV's default reflection at the borders.

    `image` has shape (height, width * channel_count). `weights` is half of a symmetric kernel,
    starting at its center.
    """
    height, row_length = image.shape
    radius, width = len(weights) - 1, row_length // channel_count
    margin = radius * channel_count
    stride = row_length + 2 * margin
    # Each band of rows is filtered as one vector, so that short rows vectorize too.
    band_height = min(height, max(_BAND_SIZE // stride, 8 * radius))
    padded = np.empty((band_height + 2 * radius) * stride, np.float32)
    vertical = np.empty(band_height * stride, np.float32)
    border_sources = np.empty((2, margin), np.uint32)
    for i in range(margin):
        column, channel = divmod(i, channel_count)
        border_sources[0, i] = _reflect_index(column - radius, width) * channel_count + channel
        border_sources[1, i] = _reflect_index(width + column, width) * channel_count + channel
    out = np.empty((height, row_length), np.float32)
    for top in range(0, height, band_height):
        row_count = min(band_height, height - top)
        for y in range(row_count + 2 * radius):
            row = image[_reflect_index(top + y - radius, height)]
            left, right = padded[y * stride :], padded[(y + 1) * stride - margin :]
            _copy_values(left[margin:], row, row_length)
            for i in range(margin):
                left[i], right[i] = row[border_sources[0, i]], row[border_sources[1, i]]
        _convolve_vector(padded, weights, stride, vertical[: row_count * stride])
        _convolve_vector(
            vertical, weights, channel_count, padded[: row_count * stride - 2 * margin]
        )
        for y in range(row_count):
            _copy_values(out[top + y], padded[y * stride :], row_length)
    return out


def compute_gaussian_weights(sigma: float, radius: int) -> np.ndarray:
    """Return the `weights` of a Gaussian blur, for `convolve_separable`."""
    return cv2.getGaussianKernel(2 * radius + 1, sigma)[radius:, 0].astype(np.float32)


@kernel
def _convolve_vector(source: np.ndarray, weights: np.ndarray, stride: int, out: np.ndarray) -> None:
    """Set ``out[i]`` to the weighted sum of the taps that start at ``source[i]``."""
    radius = len(weights) - 1
    for start in range(0, out.size, _BLOCK_SIZE):
        block, center = out[start : start + _BLOCK_SIZE], start + radius * stride
        values, weight = source[center:], weights[0]
        for i in range(block.size):
            block[i] = weight * values[i]
        for tap in range(1, radius + 1):
            before, after = source[center - tap * stride :], source[center + tap * stride :]
            weight = weights[tap]
            for i in range(block.size):
                block[i] = multiply_add(weight, before[i] + after[i], block[i])


@kernel
def _copy_values(target: np.ndarray, source: np.ndarray, count: int) -> None:
    """Copy `count` values. Unlike Numba's slice assignment, this loop vectorizes."""
    for i in range(count):
        target[i] = source[i]


@kernel
def _reflect_index(index: int, length: int) -> int:
    while length > 1 and not 0 <= index < length:
        index = -index if index < 0 else 2 * (length - 1) - index
    return index if length > 1 else 0
