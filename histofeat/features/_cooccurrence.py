"""Kernels for symmetric gray-level co-occurrence matrices and Haralick's statistics of them.

A pair of levels (i, j) is counted in cell ``|i - j| * levels + min(i, j)``. This stores half of the
matrix, and keeps pairs of similar levels, the most frequent in tissue, contiguous in memory. The
last cell corresponds to no valid pair, and counts the pairs that leave the image or the mask.
"""

import numpy as np

from histofeat._utils import kernel

STATISTICS = (
    "energy",
    "contrast",
    "correlation",
    "variance",
    "homogeneity",
    "sum_average",
    "sum_variance",
    "sum_entropy",
    "entropy",
    "difference_variance",
    "difference_entropy",
    "imc1",
    "imc2",
)
N_STATISTICS = len(STATISTICS)

_BLOCK_SIZE = 2048  # pixels per block, so that the pair codes fit in the L1 cache
# A fixed-point lookup table: integer sums vectorize and are exact.
_FIXED_POINT_SCALE = 2**36
_N_LOG_N = np.rint(_FIXED_POINT_SCALE * np.arange(4096) * np.log2(np.arange(4096).clip(1))).astype(
    np.int64
)


def describe_cooccurrence_statistics(high: str = "bright") -> dict[str, str]:
    """Describe the `STATISTICS`. `high` is the adjective for high gray levels."""
    return {
        "energy": "uniform texture (co-occurrence energy)",
        "contrast": "sharp edges and grain (co-occurrence contrast)",
        "correlation": "gradual changes in tone (co-occurrence correlation)",
        "variance": "uneven tone (co-occurrence variance)",
        "homogeneity": "smooth texture (co-occurrence homogeneity)",
        "sum_average": f"overall {high} tone (co-occurrence sum average)",
        "sum_variance": "patchy tone (co-occurrence sum variance)",
        "sum_entropy": "variety of tones (co-occurrence sum entropy)",
        "entropy": "disordered texture (co-occurrence entropy)",
        "difference_variance": "mix of smooth areas and edges (co-occurrence difference variance)",
        "difference_entropy": "variety of edge strengths (co-occurrence difference entropy)",
        "imc1": "noise-like texture (information measure of correlation 1)",
        "imc2": "structured texture (information measure of correlation 2)",
    }


@kernel
def compute_direction_statistics(
    channel: np.ndarray, mask: np.ndarray | None, levels: int, distance: int
) -> np.ndarray:
    """Return the `STATISTICS`, then the number of pairs, at 0°, 45°, 90° and 135° (y downwards)."""
    height, width = channel.shape
    # Flatten the padded image, so that each neighbor is at a constant offset. Pixels outside the
    # image or the mask get the sentinel value `levels`.
    stride = width + distance
    padded = np.empty((height + distance + 1, stride), np.uint16)
    padded[height:] = levels
    padded[:, width:] = levels
    for y in range(height):
        values, row = channel[y], padded[y]
        for x in range(width):
            row[x] = np.uint16(values[x] * np.uint16(levels)) >> 8
        if mask is not None:
            for x in range(width):
                row[x] = row[x] if mask[y, x] else levels
    pixels, pixel_count = padded.reshape(-1), height * stride
    offsets = distance * np.array([1, stride + 1, stride, stride - 1])
    directions_per_pass = 2 if (levels + 1) ** 3 <= min(2**16, pixel_count // 2) else 1
    table = np.zeros((4, N_STATISTICS + 1))
    counts = np.empty((directions_per_pass, levels * levels), np.uint32)
    for i in range(0, 4, directions_per_pass):
        counts[:] = 0
        if directions_per_pass == 2:
            _count_triples(
                pixels[:pixel_count], pixels[offsets[i] :], pixels[offsets[i + 1] :], levels, counts
            )
        else:
            _count_pairs(pixels[:pixel_count], pixels[offsets[i] :], levels, counts[0])
        for j in range(directions_per_pass):
            table[i + j, -1] = compute_cooccurrence_statistics(counts[j], levels, table[i + j])
    return table


@kernel
def compute_region_statistics(
    channel: np.ndarray, regions: np.ndarray, region_pairs: np.ndarray, levels: int, distance: int
) -> np.ndarray:
    """Return the `STATISTICS`, then the number of pairs, for each (a, b) in `region_pairs`.

    One pixel of a pair lies in region a and the other in b. The four directions share a matrix.
    """
    height, width = channel.shape
    code_count = (region_pairs.max() + 1) * levels
    codes = np.empty((height, width), np.uint16)
    for y in range(height):
        for x in range(width):
            codes[y, x] = regions[y, x] * levels + (channel[y, x] * levels >> 8)
    joint_counts = np.zeros((code_count, code_count), np.uint32)
    for dy, dx in ((0, distance), (distance, distance), (distance, 0), (distance, -distance)):
        for y in range(height - dy):
            first, second = codes[y, max(-dx, 0) :], codes[y + dy, max(dx, 0) :]
            for x in range(width - abs(dx)):
                joint_counts[first[x], second[x]] += np.uint32(1)
    table = np.zeros((len(region_pairs), N_STATISTICS + 1))
    for row in range(len(region_pairs)):
        first_offset, second_offset = region_pairs[row, 0] * levels, region_pairs[row, 1] * levels
        counts = np.zeros(levels * levels, np.uint32)
        for i in range(levels):
            for j in range(levels):
                counts[get_cell_index(i, j, levels)] += (
                    joint_counts[first_offset + i, second_offset + j]
                    + (first_offset != second_offset)
                    * joint_counts[second_offset + j, first_offset + i]
                )
        table[row, -1] = compute_cooccurrence_statistics(counts, levels, table[row])
    return table


@kernel
def get_cell_index(first: int, second: int, levels: int) -> np.uint16:
    """Return the cell for a pair of levels, or the last cell if either is the sentinel."""
    low, high = np.uint16(min(first, second)), np.uint16(max(first, second))
    index = np.uint16(np.uint16(high - low) * np.uint16(levels) + low)
    return index if high < np.uint16(levels) else np.uint16(levels * levels - 1)


@kernel
def _count_pairs(first: np.ndarray, second: np.ndarray, levels: int, counts: np.ndarray) -> None:
    cells = np.empty(_BLOCK_SIZE, np.uint16)
    for start in range(0, first.size, _BLOCK_SIZE):
        first_block, second_block = first[start : start + _BLOCK_SIZE], second[start:]
        for i in range(first_block.size):
            cells[i] = get_cell_index(first_block[i], second_block[i], levels)
        for i in range(first_block.size):
            counts[cells[i]] += np.uint32(1)


@kernel
def _count_triples(
    center: np.ndarray, first: np.ndarray, second: np.ndarray, levels: int, counts: np.ndarray
) -> None:
    """Count two directions with one increment per pixel. Faster if pixels outnumber triples."""
    radix = levels + 1
    triples, codes = np.zeros(radix**3, np.uint32), np.empty(_BLOCK_SIZE, np.uint16)
    for start in range(0, center.size, _BLOCK_SIZE):
        center_block = center[start : start + _BLOCK_SIZE]
        first_block = first[start:]
        second_block = second[start:]
        for i in range(center_block.size):
            codes[i] = (center_block[i] * np.uint16(radix) + first_block[i]) * np.uint16(
                radix
            ) + second_block[i]
        for i in range(center_block.size):
            triples[codes[i]] += np.uint32(1)
    by_level, column_sums = triples.reshape(radix, radix, radix), np.empty(radix, np.uint32)
    for level in range(levels):
        column_sums[:] = 0
        for j in range(radix):
            row_sum = np.uint32(0)
            for k in range(radix):
                row_sum = np.uint32(row_sum + by_level[level, j, k])
                column_sums[k] += by_level[level, j, k]
            counts[0, get_cell_index(level, j, levels)] += row_sum
        for k in range(radix):
            counts[1, get_cell_index(level, k, levels)] += column_sums[k]


@kernel
def _sum_n_log_n(counts: np.ndarray) -> float:
    tabulated_sum, computed_sum, max_count = 0, 0.0, counts.dtype.type(0)
    for i in range(counts.size):
        tabulated_sum += _N_LOG_N[np.uint32(counts[i] if counts[i] < _N_LOG_N.size else 0)]
        max_count = max(max_count, counts[i])
    if max_count >= _N_LOG_N.size:
        for count in counts:
            if count >= _N_LOG_N.size:
                computed_sum += count * np.log2(np.float64(count))
    return tabulated_sum / _FIXED_POINT_SCALE + computed_sum


@kernel
def _compute_entropy(counts: np.ndarray, total_count: int) -> float:
    return max(0.0, np.log2(total_count) - _sum_n_log_n(counts) / total_count)


@kernel
def _compute_moments(counts: np.ndarray, total_count: int) -> tuple[float, float]:
    """Return the mean and variance of a histogram."""
    value_sum, variance = 0, 0.0
    for value in range(counts.size):
        value_sum += value * int(counts[value])
    for value in range(counts.size):
        variance += (value - value_sum / total_count) ** 2 * counts[value]
    return value_sum / total_count, variance / total_count


@kernel
def compute_cooccurrence_statistics(counts: np.ndarray, levels: int, out: np.ndarray) -> int:
    """Return the number of pairs in `counts`, and if nonzero write the `STATISTICS` to `out`."""
    marginal = np.zeros(levels, np.uint32)
    differences = np.zeros(levels, np.uint32)
    sums_by_parity = np.zeros((2, levels), np.uint32)
    square_sum = n_log_n = homogeneity = 0.0
    pair_count = 0
    for difference in range(levels):
        diagonal = counts[difference * levels : (difference + 1) * levels - difference]
        diagonal_count = np.uint32(0)
        for i in range(diagonal.size):
            diagonal_count = np.uint32(diagonal_count + diagonal[i])
        if diagonal_count == 0:
            continue
        pair_count += int(diagonal_count)
        differences[difference] = diagonal_count
        homogeneity += diagonal_count / (1 + difference**2)
        for target in (
            marginal,
            marginal[difference:],
            sums_by_parity[difference % 2, difference // 2 :],
        ):
            for i in range(diagonal.size):
                target[i] += diagonal[i]
        diagonal_square_sum = np.uint64(0)
        for i in range(diagonal.size):
            diagonal_square_sum += np.uint64(diagonal[i]) * np.uint64(diagonal[i])
        # Off the main diagonal, a count is shared between two cells of the full matrix.
        square_sum += diagonal_square_sum / 2 if difference else diagonal_square_sum
        n_log_n += _sum_n_log_n(diagonal) - (diagonal_count if difference else 0)
    if pair_count == 0:
        return 0

    sums = sums_by_parity.T.copy().reshape(-1)
    variance = _compute_moments(marginal, 2 * pair_count)[1]
    sum_average, sum_variance = _compute_moments(sums, pair_count)
    difference_average, difference_variance = _compute_moments(differences, pair_count)
    contrast = difference_variance + difference_average**2
    is_constant = variance == 0
    entropy = 0.0 if is_constant else np.log2(pair_count) - n_log_n / pair_count
    marginal_entropy = _compute_entropy(marginal, 2 * pair_count)
    # In a symmetric matrix, Haralick's HXY1 and HXY2 both equal twice the marginal entropy.
    mutual_information = 0.0 if is_constant else max(0.0, 2 * marginal_entropy - entropy)
    out[0] = square_sum / pair_count**2
    out[1] = contrast
    out[2] = 1.0 if is_constant else 1 - contrast / (2 * variance)
    out[3] = variance
    out[4] = homogeneity / pair_count
    out[5] = sum_average
    out[6] = sum_variance
    out[7] = 0.0 if is_constant else _compute_entropy(sums, pair_count)
    out[8] = entropy
    out[9] = difference_variance
    out[10] = 0.0 if contrast == 0 else _compute_entropy(differences, pair_count)
    out[11] = 0.0 if is_constant else -mutual_information / marginal_entropy
    out[12] = np.sqrt(-np.expm1(-2 * mutual_information))
    return pair_count
