"""Kernels for the run, zone, dependence and tone-difference families, in 2-D and 3-D.

They take `voxels` and `offsets` from `flatten_levels`: a flattened array of gray levels from 1,
with 0 outside the region, and the index offsets to a voxel's neighbors. The definitions follow
the Image Biomarker Standardization Initiative (Zwanenburg et al. 2020).
"""

from functools import lru_cache
from itertools import product

import numpy as np

from histofeat._data import as_read_only
from histofeat._utils import kernel

RUN_STATISTICS = (
    "short_run_emphasis",
    "long_run_emphasis",
    "low_gray_level_run_emphasis",
    "high_gray_level_run_emphasis",
    "short_run_low_gray_level_emphasis",
    "short_run_high_gray_level_emphasis",
    "long_run_low_gray_level_emphasis",
    "long_run_high_gray_level_emphasis",
    "gray_level_non_uniformity",
    "gray_level_non_uniformity_normalized",
    "run_length_non_uniformity",
    "run_length_non_uniformity_normalized",
    "run_percentage",
    "gray_level_variance",
    "run_variance",
    "run_entropy",
)
ZONE_STATISTICS = tuple(
    name.replace("short_run", "small_area")
    .replace("long_run", "large_area")
    .replace("run_length", "size_zone")
    .replace("run", "zone")
    for name in RUN_STATISTICS
)
DEPENDENCE_STATISTICS = tuple(
    name.replace("short", "small")
    .replace("long", "large")
    .replace("level_run", "level")
    .replace("run_length", "run")
    .replace("run", "dependence")
    for name in RUN_STATISTICS
)
TONE_STATISTICS = ("coarseness", "contrast", "busyness", "complexity", "strength")

_N_STATISTICS = len(RUN_STATISTICS)
_DENSE_SIZE_LIMIT = 64  # larger groups are rare, and are stored in a list, not a table
_BIT_INDEX = np.log2(np.arange(2**12 + 1).clip(1)).astype(np.uint8)


def flatten_levels(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the zero-padded, flattened `levels`, and the offsets of the 4 or 13 directions."""
    padded = np.zeros([length + 2 for length in levels.shape], np.uint16)
    padded[(slice(1, -1),) * levels.ndim] = levels
    strides = tuple(stride // padded.itemsize for stride in padded.strides)
    return as_read_only(padded.reshape(-1)), _compute_neighbor_offsets(strides)


@lru_cache(maxsize=64)
def _compute_neighbor_offsets(strides: tuple[int, ...]) -> np.ndarray:
    """Return the positive half of the index offsets to a voxel's neighbors. The first is 1."""
    offsets = np.array(list(product((-1, 0, 1), repeat=len(strides)))) @ strides
    return as_read_only(offsets[offsets > 0])


@kernel
def compute_run_statistics(voxels: np.ndarray, offsets: np.ndarray, levels: int) -> np.ndarray:
    """Return the `RUN_STATISTICS`, averaged over the directions that have a pair of voxels."""
    lengths = np.empty(voxels.size, np.uint32)
    total, n_directions = np.zeros(_N_STATISTICS), 0
    for offset in offsets:
        if _has_pair(voxels, voxels[offset:]):
            _measure_runs(voxels, offset, lengths)
            total += _compute_group_statistics(voxels, lengths, levels)
            n_directions += 1
    if n_directions == 0:
        lengths[:] = 1
        return _compute_group_statistics(voxels, lengths, levels)
    return total / n_directions


@kernel
def _has_pair(first: np.ndarray, second: np.ndarray) -> bool:
    i = 0
    while i < second.size and min(first[i], second[i]) == 0:
        i += 1
    return i < second.size


@kernel
def _measure_runs(voxels: np.ndarray, offset: int, lengths: np.ndarray) -> None:
    """Write each run's length at its last voxel, and 0 at the others."""
    if offset == 1:
        length, following = 1, voxels[1:]
        for i in range(following.size):
            continues = voxels[i] == following[i]
            lengths[i] = length * (not continues)
            length = length * continues + 1
        return
    lengths[:offset] = 1
    # Voxels less than `offset` apart are independent, so each block of that size vectorizes.
    for start in range(offset, voxels.size, offset):
        previous, current = voxels[start - offset :], voxels[start : start + offset]
        previous_lengths = lengths[start - offset : start]
        current_lengths = lengths[start : start + offset]
        for i in range(current.size):
            carried = previous_lengths[i] * np.uint32(previous[i] == current[i])
            previous_lengths[i] -= carried
            current_lengths[i] = carried + 1


@kernel
def compute_zone_statistics(voxels: np.ndarray, offsets: np.ndarray, levels: int) -> np.ndarray:
    """Return the `ZONE_STATISTICS`. A zone is a fully connected component of one level."""
    # Bit k is set if a voxel equals the one at offsets[k] before it.
    links = np.zeros(voxels.size, np.uint16)
    for k, offset in enumerate(offsets):
        current, bits, bit = voxels[offset:], links[offset:], np.uint16(1 << k)
        for i in range(current.size):
            bits[i] |= bit * np.uint16((current[i] == voxels[i]) & (current[i] != 0))

    parents, sizes = np.empty(voxels.size, np.uint32), np.zeros(voxels.size, np.uint32)
    root = np.uint32(0)
    for i in range(1, voxels.size):
        if voxels[i] == 0:
            continue
        # Union-find. A voxel that continues a run inherits its root, and skips the links that the
        # previous voxel has already merged.
        continues = links[i] & 1
        root = root if continues else np.uint32(i)
        parents[i] = root
        sizes[root] += 1
        pending = links[i] & ~(continues * (links[i - 1] | 1))
        while pending:
            lowest_bit = pending & -pending
            pending ^= lowest_bit
            other_root = _find_root(parents, np.uint32(i - offsets[_BIT_INDEX[lowest_bit]]))
            if other_root != root:
                root, merged_root = min(root, other_root), max(root, other_root)
                parents[merged_root] = root
                sizes[root] += sizes[merged_root]
                sizes[merged_root] = 0
    return _compute_group_statistics(voxels, sizes, levels)


@kernel
def _find_root(parents: np.ndarray, node: np.uint32) -> np.uint32:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def compute_dependence_statistics(
    voxels: np.ndarray, offsets: np.ndarray, levels: int
) -> np.ndarray:
    """Return the `DEPENDENCE_STATISTICS`. A voxel's dependence is 1 + its equal neighbors."""
    sizes = np.ones(voxels.size, np.uint32)
    interior_sizes, current = sizes[offsets[-1] : -offsets[-1]], voxels[offsets[-1] :]
    for offset in offsets:
        before, after = voxels[offsets[-1] - offset :], voxels[offsets[-1] + offset :]
        for i in range(interior_sizes.size):
            interior_sizes[i] += np.uint32(current[i] == before[i]) + np.uint32(
                current[i] == after[i]
            )
    return _compute_group_statistics(voxels, sizes, levels)


@kernel
def _count_groups(voxels: np.ndarray, sizes: np.ndarray, levels: int) -> tuple[np.ndarray, int]:
    """Return rows of (size, level, group count), sorted by size, and the number of voxels."""
    radix = levels + 1
    table = np.zeros(_DENSE_SIZE_LIMIT * radix, np.uint32)
    large_codes, n_large = np.empty(voxels.size // _DENSE_SIZE_LIMIT, np.int64), 0
    for i in range(voxels.size):
        if voxels[i]:
            code = np.uint64(sizes[i] * radix + voxels[i])
            if sizes[i] < _DENSE_SIZE_LIMIT:
                table[code] += np.uint32(1)
            else:
                large_codes[n_large] = code
                n_large += 1
    cells, n_cells = np.empty((table.size + n_large, 3), np.int64), 0
    for size in range(1, _DENSE_SIZE_LIMIT):
        for level in range(1, radix):
            count = table[size * radix + level]
            if count:
                cells[n_cells, 0], cells[n_cells, 1], cells[n_cells, 2] = size, level, count
                n_cells += 1
    previous = 0
    for key in np.sort(large_codes[:n_large]):
        if key != previous:
            cells[n_cells, 0], cells[n_cells, 1], cells[n_cells, 2] = key // radix, key % radix, 0
            n_cells += 1
        cells[n_cells - 1, 2] += 1
        previous = key
    return cells[:n_cells], n_large + int(table.sum())


@kernel
def _compute_group_statistics(voxels: np.ndarray, sizes: np.ndarray, levels: int) -> np.ndarray:
    """Return statistics of runs, zones or dependences. `sizes` is nonzero once per group."""
    cells, n_voxels = _count_groups(voxels, sizes, levels)
    group_count = level_sum = size_sum = 0
    for row in range(len(cells)):
        group_count += cells[row, 2]
        size_sum += cells[row, 2] * cells[row, 0]
        level_sum += cells[row, 2] * cells[row, 1]

    out, level_counts, size_count = np.zeros(_N_STATISTICS), np.zeros(levels + 1), 0.0
    for row in range(len(cells)):
        size, level, count = cells[row, 0], cells[row, 1], cells[row, 2]
        large, high = float(size) ** 2, float(level) ** 2
        small, low = 1 / large, 1 / high
        weights = small, large, low, high, small * low, small * high, large * low, large * high
        for k, weight in enumerate(weights):
            out[k] += count * weight
        level_counts[level] += count
        size_count += count
        if row + 1 == len(cells) or cells[row + 1, 0] != size:
            out[10] += size_count**2
            size_count = 0.0
        out[13] += count * (level - level_sum / group_count) ** 2
        out[14] += count * (size - size_sum / group_count) ** 2
        out[15] += count * np.log2(group_count / count)
    for count in level_counts:
        out[8] += count**2
    out /= group_count
    out[9], out[11], out[12] = out[8] / group_count, out[10] / group_count, group_count / n_voxels
    return out


@kernel
def _sum_tone_differences(
    voxels: np.ndarray, offsets: np.ndarray, levels: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return per level the voxel count, and the summed differences from the neighbor mean."""
    current = voxels[offsets[-1] : -offsets[-1]]
    sums, neighbor_counts = np.zeros(current.size, np.uint16), np.zeros(current.size, np.uint16)
    for offset in offsets:
        before, after = voxels[offsets[-1] - offset :], voxels[offsets[-1] + offset :]
        for i in range(current.size):
            sums[i] += before[i] + after[i]
            neighbor_counts[i] += np.uint16(before[i] != 0) + np.uint16(after[i] != 0)
    # Accumulate separately per neighbor count, so that sums are integers until the final division.
    scaled_differences = np.zeros((2 * offsets.size + 1, levels + 1), np.int64)
    counts, differences = np.zeros(levels + 1, np.int64), np.zeros(levels + 1)
    for i in range(current.size):
        level = current[i]
        if level:
            counts[level] += 1
            scaled_differences[neighbor_counts[i], level] += abs(
                np.int64(level * neighbor_counts[i]) - np.int64(sums[i])
            )
    for neighbor_count in range(1, len(scaled_differences)):
        for index in range(levels + 1):
            differences[index] += scaled_differences[neighbor_count, index] / neighbor_count
    return counts, differences


@kernel
def compute_tone_statistics(
    voxels: np.ndarray, offsets: np.ndarray, levels: int, constant_coarseness: float
) -> np.ndarray:
    """Return the `TONE_STATISTICS`. Division by zero gives `constant_coarseness` or 0."""
    counts, differences = _sum_tone_differences(voxels, offsets, levels)
    voxel_count, present_levels = counts.sum(), np.nonzero(counts)[0]
    weighted_difference = spread = imbalance = complexity = strength = 0.0
    for i in present_levels:
        weighted_difference += counts[i] * differences[i] / voxel_count
        for j in present_levels:
            combined_count = counts[i] + counts[j]
            spread += counts[i] / voxel_count * counts[j] / voxel_count * (i - j) ** 2
            imbalance += abs(i * counts[i] - j * counts[j]) / voxel_count
            complexity += (
                abs(i - j)
                * (counts[i] * differences[i] + counts[j] * differences[j])
                / combined_count
            )
            strength += combined_count / voxel_count * (i - j) ** 2
    out = np.zeros(len(TONE_STATISTICS))
    out[0] = 1 / weighted_difference if weighted_difference else constant_coarseness
    if weighted_difference:
        out[1] = (
            spread
            / (present_levels.size * (present_levels.size - 1))
            * differences.sum()
            / voxel_count
        )
        out[2] = weighted_difference / imbalance if imbalance else 0.0
        out[3] = complexity / voxel_count
        out[4] = strength / differences.sum()
    return out
