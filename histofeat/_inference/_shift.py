"""`Shift`: which rows are out of distribution, and in which features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from histofeat._data import Rows

type ColumnNames = Sequence[str] | np.ndarray | None


@dataclass(frozen=True)
class Shift:
    """The output of a model's detectors for some rows.

    `flags` is True for a row that is out of distribution. `family_scores` has the mean squared
    deviation of each feature family in a flagged row, and NaN in other rows. `feature_sums` has,
    for each feature, the ``count`` of all its deviations, their ``sum`` and their ``square_sum``.
    """

    flags: np.ndarray
    family_scores: pd.DataFrame
    feature_sums: pd.DataFrame

    @classmethod
    def from_detector(cls, detector: BaseEstimator, features: Rows, names: ColumnNames) -> Self:
        """Apply a fitted detector to its input, whose columns may have `names`."""
        flags = np.asarray(detector.compute_shift(features)) > 1
        deviations = np.asarray(detector.compute_deviations(features))
        if names is None or len(names) != deviations.shape[1]:
            names = getattr(features, "columns", [f"x{i}" for i in range(deviations.shape[1])])
        index, squares = pd.Index(list(map(str, names))), deviations**2
        scores = pd.DataFrame(squares[flags].T, index, np.flatnonzero(flags))
        scores = scores.groupby(_get_family, sort=False).mean().T.reindex(range(len(flags)))
        sums = {"count": len(flags), "sum": deviations.sum(0), "square_sum": squares.sum(0)}
        return cls(flags, scores, pd.DataFrame(sums, index))

    @classmethod
    def from_unflagged_rows(cls, row_count: int) -> Self:
        """Return the shift of rows that no detector has seen."""
        sums = pd.DataFrame(columns=["count", "sum", "square_sum"], dtype=float)
        return cls(np.zeros(row_count, bool), pd.DataFrame(index=range(row_count)), sums)

    @classmethod
    def concatenate(cls, shifts: Sequence[Self]) -> Self:
        """Join the shifts of consecutive batches of rows."""
        return cls(
            np.concatenate([shift.flags for shift in shifts]),
            pd.concat([shift.family_scores for shift in shifts], ignore_index=True),
            _add_feature_sums(shifts),
        )

    @classmethod
    def combine(cls, shifts: Sequence[Self], min_count: int) -> Self:
        """Join several detectors' shifts of the same rows. `min_count` of them must flag a row."""
        if len(shifts) == 1:
            return shifts[0]
        return cls(
            np.sum([shift.flags for shift in shifts], axis=0) >= min_count,
            pd.concat([shift.family_scores for shift in shifts]).groupby(level=0).mean(),
            _add_feature_sums(shifts),
        )

    def pool_bags(self, sizes: np.ndarray) -> Self:
        """Convert rows of tiles to rows of bags. A bag is flagged if most of its tiles are."""
        bag_indices = np.repeat(np.arange(len(sizes)), sizes)
        flags = 2 * np.bincount(bag_indices, self.flags) > sizes
        return type(self)(flags, self.family_scores.groupby(bag_indices).mean(), self.feature_sums)

    def expand_rows(self, is_present: np.ndarray) -> Self:
        """Insert an unflagged row wherever `is_present` is False."""
        flags = is_present.copy()
        flags[is_present] = self.flags
        scores = self.family_scores.set_axis(np.flatnonzero(is_present)).reindex(range(len(flags)))
        return type(self)(flags, scores, self.feature_sums)

    def to_columns(self) -> dict[str, np.ndarray]:
        """Return each row's flag, and the family that deviates most if it is flagged, or ""."""
        families = np.full(len(self.flags), "", object)
        if self.flags.any():
            families[self.flags] = self.family_scores[self.flags].idxmax(axis=1)
        return {"out_of_distribution": self.flags, "shifted": families.astype(str)}

    def summarize_features(self) -> pd.DataFrame:
        """Return each feature's ``family``, and the ``mean`` and ``rms`` of its deviations."""
        sums = self.feature_sums.rename_axis("feature")
        means, mean_squares = (sums[name] / sums["count"] for name in ("sum", "square_sum"))
        families = sums.index.map(_get_family)
        return pd.DataFrame({"family": families, "mean": means, "rms": np.sqrt(mean_squares)})


def _get_family(feature: str) -> str:
    """Return the member name in ``<member>__<column>``. Any other column is its own family."""
    return feature.rpartition("__")[0] or feature


def _add_feature_sums(shifts: Sequence[Shift]) -> pd.DataFrame:
    return pd.concat([shift.feature_sums for shift in shifts]).groupby(level=0, sort=False).sum()
