"""First-order statistics of a region's intensities, which ignore spatial arrangement."""

import numpy as np

FIRST_ORDER_STATISTICS = (
    "minimum",
    "10_percentile",
    "median",
    "90_percentile",
    "maximum",
    "range",
    "interquartile_range",
    "mean",
    "variance",
    "skewness",
    "kurtosis",
    "mean_absolute_deviation",
    "robust_mean_absolute_deviation",
    "energy",
    "total_energy",
    "root_mean_squared",
    "entropy",
    "uniformity",
)


def describe_intensities(
    values: np.ndarray, levels: np.ndarray, voxel_volume: float
) -> list[float]:
    """Return the `FIRST_ORDER_STATISTICS` of the intensities `values` and their gray `levels`."""
    # One vectorized sort is faster than partitioning at each quantile.
    values, voxel_count = np.sort(values), values.size
    ranks = np.array([0, 10, 25, 50, 75, 90, 100]) * (voxel_count - 1) / 100
    low, p10, p25, median, p75, p90, high = np.interp(ranks, np.arange(voxel_count), values)
    mean = values.mean() if high > low else low
    deviations = values - mean
    squares = deviations**2
    variance, energy = squares.mean(), np.sum(values**2)
    central_values = values[np.searchsorted(values, p10) : np.searchsorted(values, p90, "right")]
    probabilities = np.bincount(levels) / voxel_count
    probabilities = probabilities[probabilities > 0]
    return [
        *(low, p10, median, p90, high, high - low, p75 - p25, mean, variance),
        np.mean(squares * deviations) / variance**1.5 if variance else 0.0,
        np.mean(squares**2) / variance**2 if variance else 0.0,
        np.abs(deviations).mean(),
        np.abs(central_values - central_values.mean()).mean() if central_values.size else 0.0,
        *(energy, energy * voxel_volume, np.sqrt(energy / voxel_count)),
        np.sum(probabilities * np.log2(1 / probabilities)),
        np.sum(probabilities**2),
    ]
