"""Per-image statistics of per-object measurements."""

from collections.abc import Iterable, Mapping

import numpy as np

from ._pooling import describe_pooled_columns

_STATISTICS = "mean", "std", "median"


def list_summary_names(names: Iterable[str]) -> list[str]:
    """Return the column names of `summarize_columns`."""
    return [f"{name}_{statistic}" for name in names for statistic in _STATISTICS]


def describe_summaries(descriptions: Mapping[str, str], objects: str) -> dict[str, str]:
    """Describe the summary columns of measurements of `objects`, such as "nuclei"."""
    return describe_pooled_columns(descriptions, _STATISTICS, f"a tile's {objects}")


def summarize_columns(columns: Iterable[np.ndarray], empty_value: float) -> list[float]:
    """Return each column's mean, standard deviation and median, ignoring NaN."""
    row: list[float] = []
    for column in columns:
        values = np.sort(column[~np.isnan(column)])
        if count := values.size:
            mean = values.sum() / count  # avoids the call overhead of np.mean and np.std
            std = np.sqrt(np.square(values - mean).sum() / count)
            row += mean, std, (values[count // 2] + values[(count - 1) // 2]) / 2
        else:
            row += [empty_value] * len(_STATISTICS)
    return row
