"""The 24 co-occurrence features of a volume: the 13 of `Haralick`, and 11 more."""

import numpy as np

from histofeat._utils import kernel
from histofeat.features import N_STATISTICS, STATISTICS, compute_cooccurrence_statistics

RADIOMICS_NAMES = {
    "energy": "joint_energy",
    "variance": "sum_squares",
    "homogeneity": "idm",
    "sum_variance": "cluster_tendency",
    "entropy": "joint_entropy",
}
GLCM_STATISTICS = (
    *(RADIOMICS_NAMES.get(name, name) for name in STATISTICS),
    "joint_average",
    "autocorrelation",
    "cluster_shade",
    "cluster_prominence",
    "difference_average",
    "id",
    "idn",
    "idmn",
    "inverse_variance",
    "maximum_probability",
    "mcc",
)
_SUM_AVERAGE = STATISTICS.index("sum_average")


def describe_cooccurrence(voxels: np.ndarray, steps: np.ndarray, levels: int) -> np.ndarray:
    """Return the `GLCM_STATISTICS`, averaged over the directions that have a pair of voxels."""
    indices, rows = np.flatnonzero(voxels), []
    for step in steps:
        counts = _count_pairs(voxels, indices, step, levels + 1)
        if counts.any():
            rows.append(_describe_direction(counts, levels + 1))
    # If no two voxels are adjacent, each is paired with itself.
    rows = rows or [_describe_direction(_count_pairs(voxels, indices, 0, levels + 1), levels + 1)]
    return np.mean(rows, axis=0)


@kernel
def _count_pairs(voxels: np.ndarray, indices: np.ndarray, step: int, row_length: int) -> np.ndarray:
    """Count pairs in the layout of `compute_cooccurrence_statistics`, with level 0 empty."""
    counts, neighbors = np.zeros(row_length * row_length, np.uint32), voxels[step:]
    for index in indices:
        level = np.int64(voxels[np.uint64(index)])
        neighbor_level = np.int64(neighbors[np.uint64(index)])
        pair_index = abs(level - neighbor_level) * row_length + min(level, neighbor_level)
        counts[np.uint64(pair_index)] += np.uint32(1)
    for difference in range(row_length):
        counts[difference * row_length] = 0
    return counts


def _describe_direction(counts: np.ndarray, row_length: int) -> np.ndarray:
    out = np.zeros(len(GLCM_STATISTICS))
    pair_count = compute_cooccurrence_statistics(counts, row_length, out)
    out[N_STATISTICS:-1] = _compute_additional_statistics(
        counts, row_length, pair_count, out[_SUM_AVERAGE]
    )
    # Haralick's matrix Q is similar to the square of this symmetric one, which is faster to solve.
    magnitudes = np.sort(np.abs(np.linalg.eigvalsh(_normalize_by_marginals(counts, row_length))))
    out[-1] = min(magnitudes[-2], 1) if magnitudes.size > 1 else 1
    return out


@kernel
def _compute_additional_statistics(
    counts: np.ndarray, row_length: int, pair_count: int, sum_average: float
) -> tuple[float, ...]:
    """Return the statistics from ``joint_average`` to ``maximum_probability``."""
    product = shade = prominence = average = inverse = idn = idmn = inverse_square = max_count = 0.0
    for k in range(row_length - 1):
        diagonal_count = 0.0
        for i in range(1, row_length - k):
            count = float(counts[k * row_length + i])
            deviation = 2 * i + k - sum_average
            diagonal_count += count
            product += count * i * (i + k)
            shade += count * deviation**3
            prominence += count * deviation**4
            max_count = max(max_count, count / 2 if k else count)
        average += diagonal_count * k
        inverse += diagonal_count / (1 + k)
        idn += diagonal_count / (1 + k / (row_length - 1))
        idmn += diagonal_count / (1 + (k / (row_length - 1)) ** 2)
        inverse_square += diagonal_count / k**2 if k else 0.0
    return (
        sum_average / 2,
        product / pair_count,
        shade / pair_count,
        prominence / pair_count,
        average / pair_count,
        inverse / pair_count,
        idn / pair_count,
        idmn / pair_count,
        inverse_square / pair_count,
        max_count / pair_count,
    )


@kernel
def _normalize_by_marginals(counts: np.ndarray, row_length: int) -> np.ndarray:
    """Return p(i, j) / √(p(i) p(j)) for the levels that occur, in the lower triangle."""
    marginal = np.zeros(row_length)
    for k in range(row_length):
        for i in range(row_length - k):
            marginal[i] += counts[k * row_length + i]
            marginal[i + k] += counts[k * row_length + i]
    present_levels = np.nonzero(marginal)[0]
    matrix = np.zeros((present_levels.size, present_levels.size))
    for row, j in enumerate(present_levels):
        for column, i in enumerate(present_levels[: row + 1]):
            count = counts[(j - i) * row_length + i] * (2.0 if i == j else 1.0)
            matrix[row, column] = count / np.sqrt(marginal[i] * marginal[j])
    return matrix
