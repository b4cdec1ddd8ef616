"""Pooling of several rows of features into one."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from histofeat._utils import as_list, check_distinct_values
from histofeat.exceptions import ParameterError

_STATISTICS: dict[str, Callable[..., np.ndarray]] = {
    "mean": np.mean,
    "std": np.std,
    "median": np.median,
    "min": np.min,
    "max": np.max,
}
POOLING_LABELS = {
    "mean": "average",
    "std": "spread",
    "median": "median",
    "min": "lowest",
    "max": "highest",
}


def check_pooling(statistics: str | Sequence[str]) -> list[str]:
    """Return the names of one or several statistics as a list."""
    names = check_distinct_values("pooling", statistics)
    for name in names:
        if name not in _STATISTICS and not re.fullmatch(r"p\d\d?", str(name)):
            raise ParameterError(
                f"A statistic is one of {', '.join(map(repr, _STATISTICS))}, or a percentile such "
                f"as 'p90', not {name!r}.",
                parameter="pooling",
            )
    return names


def describe_pooled_columns(
    descriptions: Mapping[str, str], statistics: Iterable[str], population: str
) -> dict[str, str]:
    """Describe each ``<column>_<statistic>``, which pools `descriptions` over `population`."""
    labels = {name: POOLING_LABELS.get(name, f"percentile {name[1:]}") for name in statistics}
    return {
        f"{column}_{name}": f"{description}; {label} over {population}"
        for name, label in labels.items()
        for column, description in descriptions.items()
    }


def pool_rows(rows: np.ndarray, statistics: str | Sequence[str]) -> np.ndarray:
    """Return each statistic of every column, ordered by statistic and then by column."""
    return np.concatenate(
        [
            _STATISTICS[name](rows, axis=0)
            if name in _STATISTICS
            else np.percentile(rows, int(name[1:]), axis=0)
            for name in as_list(statistics)
        ]
    )
