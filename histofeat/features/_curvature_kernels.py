"""Statistics of the Hessian and the structure tensor of one smoothed plane."""

import numpy as np

from histofeat._utils import float_kernel, kernel
from histofeat.preprocessing import convolve_separable

_STATISTIC_COUNT = 10
_PYRAMID_WEIGHTS = np.array([6, 4, 1], np.float32) / 16
# The floors are per pixel, and make the ratios of a blank image 0 instead of rounding noise.
_ENERGY_FLOOR, _GRADIENT_FLOOR = 1e-4, 1e-3
_CELL_SIZE, _CELLS_PER_REGION = 6, 3
# Comparisons are linear ramps of this relative width, so that rounding cannot flip a tie.
_RAMP_WIDTH = 0.01
# Sums have this many partial sums, so that they vectorize in the same order on every processor.
_LANE_COUNT = 256
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


@kernel
def compute_darkness_plane(rgb: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """Return the sum of one table entry per channel, for each pixel of a flat RGB array."""
    plane = np.empty(rgb.size // 3, np.float32)
    for i in range(plane.size):
        plane[i] = tables[0, rgb[3 * i]] + tables[1, rgb[3 * i + 1]] + tables[2, rgb[3 * i + 2]]
    return plane


@kernel
def halve_plane(plane: np.ndarray) -> np.ndarray:
    """Return the next pyramid level, like `cv2.pyrDown` but identically on every processor."""
    return convolve_separable(plane, _PYRAMID_WEIGHTS, 1)[::2, ::2].copy()


@kernel
def compute_curvature_statistics(
    plane: np.ndarray, reference_energy: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the statistics, and the mean curvature, of the interior of a float32 `plane`."""
    height, width = plane.shape[0] - 2, plane.shape[1] - 2
    # The maps are flat, so that short rows vectorize too. A mask zeroes the border columns.
    stride, mask = plane.shape[1], np.ones(height * plane.shape[1], np.float32)
    for y in range(height):
        mask[y * stride] = mask[(y + 1) * stride - 1] = 0
    curvature, roundness = np.zeros(mask.size, np.float32), np.zeros(mask.size, np.float32)
    moments = _sum_hessian_moments(plane.reshape(-1), stride, mask, curvature, roundness)
    moments /= height * width
    energy = moments[0] + _ENERGY_FLOOR
    rms = np.sqrt(energy)
    peak_count, roundness_sum = _sum_peaks(curvature, roundness, stride, mask, np.float32(rms))

    statistics = np.empty(_STATISTIC_COUNT)
    statistics[0] = np.log(energy / reference_energy)
    statistics[1] = np.sqrt(moments[1] / energy)
    statistics[2] = np.sqrt(moments[2] / energy)
    statistics[3] = moments[3] / energy
    statistics[4] = np.arcsinh(moments[4] / (energy * rms))
    statistics[5] = moments[5] / rms
    statistics[6] = peak_count / max(max(height - 2, 0) * max(width - 2, 0), 1)
    statistics[7] = roundness_sum / (peak_count + 1)
    statistics[8], statistics[9] = _compute_coherences(plane)
    return statistics, curvature


@float_kernel
def compute_correlation(first: np.ndarray, second: np.ndarray, pixel_count: int) -> float:
    """Return the Fisher-transformed cosine similarity of two maps of mean curvature."""
    product_sum = 0.0
    first_energy = second_energy = _ENERGY_FLOOR * pixel_count
    for i in range(first.size):
        product_sum += first[i] * second[i]
        first_energy += first[i] * first[i]
        second_energy += second[i] * second[i]
    return np.arctanh(0.99 * product_sum / np.sqrt(first_energy * second_energy))


@kernel
def _sum_hessian_moments(
    plane: np.ndarray, stride: int, mask: np.ndarray, curvature: np.ndarray, roundness: np.ndarray
) -> np.ndarray:
    """Fill `curvature` and `roundness`, and return six sums over the pixels.

    They are the energy, the energies of dark blobs, light blobs and dark ridges, the third moment
    and the norm. The eigenvalues of the negated Hessian are ``mean ± radius``.
    """
    lanes = np.zeros(6 * _LANE_COUNT, np.float32)
    for start in range(0, mask.size - 2, _LANE_COUNT):
        above, row, below = plane[start:], plane[start + stride :], plane[start + 2 * stride :]
        curvature_block, roundness_block = curvature[start + 1 :], roundness[start + 1 :]
        weights = mask[start + 1 : min(start + 1 + _LANE_COUNT, mask.size - 1)]
        for x in range(weights.size):
            center = row[x + 1]
            xx = (center - row[x]) + (center - row[x + 2])
            yy = (center - above[x + 1]) + (center - below[x + 1])
            half = _HALF * weights[x]
            xy = ((above[x + 2] - above[x]) + (below[x] - below[x + 2])) * _HALF * half
            mean, half_difference = (xx + yy) * half, (xx - yy) * half
            squared_radius = half_difference * half_difference + xy * xy
            radius, squared_norm = np.sqrt(squared_radius), mean * mean + squared_radius
            convexity, concavity = max(mean - radius, _ZERO), min(mean + radius, _ZERO)
            ramp = _HALF * radius + mean * np.float32(1 / _RAMP_WIDTH)
            lanes[x] += squared_norm
            lanes[_LANE_COUNT + x] += convexity * convexity
            lanes[2 * _LANE_COUNT + x] += concavity * concavity
            lanes[3 * _LANE_COUNT + x] += radius * min(max(ramp, _ZERO), radius)
            lanes[4 * _LANE_COUNT + x] += mean * mean * mean
            lanes[5 * _LANE_COUNT + x] += np.sqrt(squared_norm)
            curvature_block[x] = mean
            roundness_block[x] = (mean - radius) / (abs(mean) + radius + np.float32(1e-6))
    return _sum_lanes(lanes)


@kernel
def _sum_peaks(
    curvature: np.ndarray,
    roundness: np.ndarray,
    stride: int,
    mask: np.ndarray,
    threshold: np.float32,
) -> np.ndarray:
    """Return the number of local maxima above `threshold`, and the sum of their roundness."""
    slope = np.float32(1 / (_RAMP_WIDTH * threshold))
    lanes = np.zeros(2 * _LANE_COUNT, np.float32)
    length = curvature.size - 2 * stride - 2
    for start in range(0, length, _LANE_COUNT):
        above, row = curvature[start:], curvature[start + stride :]
        below, weights = curvature[start + 2 * stride :], mask[start:]
        roundness_block = roundness[start + stride :]
        for x in range(min(_LANE_COUNT, length - start)):
            bound = max(threshold, row[x], row[x + 2])
            bound = max(bound, above[x], above[x + 1], above[x + 2])
            bound = max(bound, below[x], below[x + 1], below[x + 2])
            weight = min(max(_HALF + (row[x + 1] - bound) * slope, _ZERO), _ONE)
            weight *= weights[x] * weights[x + 2]  # A peak needs all of its neighbors.
            lanes[x] += weight
            lanes[_LANE_COUNT + x] += weight * roundness_block[x + 1]
    return _sum_lanes(lanes)


@kernel
def _sum_lanes(lanes: np.ndarray) -> np.ndarray:
    """Return the sum of each `_LANE_COUNT` consecutive values."""
    sums = np.zeros(lanes.size // _LANE_COUNT)
    for index in range(sums.size):
        total = 0.0
        for value in lanes[index * _LANE_COUNT : (index + 1) * _LANE_COUNT]:
            total += value
        sums[index] = total
    return sums


@kernel
def _compute_coherences(plane: np.ndarray) -> tuple[float, float]:
    """Return the structure tensor's anisotropy in cells and in regions, relative to its trace."""
    height, width = plane.shape[0] - 2, plane.shape[1] - 2
    region_size = _CELL_SIZE * _CELLS_PER_REGION
    regions = np.zeros((height // region_size + 1, width // region_size + 1, 2))
    # Each gradient is a vector at twice its angle, so that opposite directions add up.
    cosines, sines = np.zeros(width, np.float32), np.zeros(width, np.float32)
    traces, local = np.zeros(width, np.float32), 0.0
    for top in range(0, height, _CELL_SIZE):
        for y in range(top, min(top + _CELL_SIZE, height)):
            above, row, below = plane[y], plane[y + 1], plane[y + 2]
            for x in range(width):
                dx, dy = row[x + 2] - row[x], below[x + 1] - above[x + 1]
                traces[x] += dx * dx + dy * dy
                cosines[x] += dx * dx - dy * dy
                sines[x] += (dx + dx) * dy
        for left in range(0, width, _CELL_SIZE):
            cosine = sine = 0.0
            for x in range(left, min(left + _CELL_SIZE, width)):
                cosine += cosines[x]
                sine += sines[x]
                cosines[x] = sines[x] = 0
            local += np.sqrt(cosine * cosine + sine * sine)
            regions[top // region_size, left // region_size, 0] += cosine
            regions[top // region_size, left // region_size, 1] += sine
    trace, regional = _GRADIENT_FLOOR * height * width, 0.0
    for x in range(width):
        trace += traces[x]
    for region in regions.reshape(-1, 2):
        regional += np.sqrt(region[0] * region[0] + region[1] * region[1])
    return local / trace, regional / trace
