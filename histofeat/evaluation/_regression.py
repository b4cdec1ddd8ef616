"""`RegressionEvaluation`: a regressor's pooled held-out predictions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ._base_result import BaseEvaluation


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class RegressionEvaluation(BaseEvaluation):
    """Like `Evaluation`, for a continuous outcome."""

    _summary_metrics = ("r2", "mean_absolute_error", "rank_correlation")

    @property
    def r2(self) -> float:
        """The fraction of the outcome's variance that the predictions explain."""
        return float(self._estimates["r2"])

    @property
    def mean_absolute_error(self) -> float:
        """The mean absolute error, in the unit of the outcome."""
        return float(self._estimates["mean_absolute_error"])

    @property
    def rank_correlation(self) -> float:
        """Spearman's correlation of the predictions with the outcome."""
        return float(self._estimates["rank_correlation"])

    def by_patient(self) -> RegressionEvaluation:
        """Average each patient's tiles, and return the patients' result."""
        patient_rows = self._group_rows_by_patient()
        means = np.array([self.predictions[rows].mean() for rows in patient_rows])
        return self._pool_patients(patient_rows, predictions=means)

    def _compute_chance_adjusted_score(self) -> float:
        return self.rank_correlation

    def _compute_metrics(self, weights: np.ndarray) -> pd.DataFrame:
        row_weights = weights[self._patient_codes] / weights[self._patient_codes].sum(axis=0)
        errors, y = self.predictions - self.y, self.y - self.y.mean()
        first, second = (
            _compute_centered_ranks(values, row_weights) for values in (self.y, self.predictions)
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            r2 = 1 - errors**2 @ row_weights / (y**2 @ row_weights - (y @ row_weights) ** 2)
            scale = np.sqrt(
                (row_weights * first**2).sum(axis=0) * (row_weights * second**2).sum(axis=0)
            )
            correlation = (row_weights * first * second).sum(axis=0) / np.where(
                scale > 1e-12, scale, np.nan
            )
        values = np.column_stack([r2, np.abs(errors) @ row_weights, correlation])
        return pd.DataFrame(
            np.where(np.isfinite(values), values, np.nan), columns=self._summary_metrics
        )


def _compute_centered_ranks(values: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """Return the fraction of the weight below each value, ties counting half, minus one half."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    tied = np.add.reduceat(row_weights[np.argsort(inverse)], np.cumsum(counts) - counts)
    return (np.cumsum(tied, axis=0) - tied / 2 - 0.5)[inverse]
