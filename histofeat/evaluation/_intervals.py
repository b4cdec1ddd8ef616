"""95% intervals from resamples of whole patients."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

_N_RESAMPLES = 2000
_BATCH_SIZE = 100  # resamples at a time, which bounds the memory with many patients


def iter_bootstrap_weights(n_patients: int, random_state: int | None) -> Iterator[np.ndarray]:
    """Yield batches of the number of times each patient is drawn, as [patient, resample]."""
    rng = np.random.default_rng(random_state)
    for _ in range(_N_RESAMPLES // _BATCH_SIZE):
        patients = rng.integers(n_patients, size=(n_patients, _BATCH_SIZE))
        cells = patients * _BATCH_SIZE + np.arange(_BATCH_SIZE)
        counts = np.bincount(cells.ravel(), minlength=cells.size)
        yield counts.reshape(cells.shape).astype(np.int32)


def compute_percentile_interval(
    samples: pd.DataFrame, n_patients: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return percentiles widened for small cohorts, as the t distribution widens errors."""
    if n_patients < 2:
        return np.full(samples.shape[1], np.nan), np.full(samples.shape[1], np.nan)
    tail = stats.norm.cdf(
        np.sqrt(n_patients / (n_patients - 1)) * stats.t.ppf(0.025, n_patients - 1)
    )
    low, high = samples.quantile([tail, 1 - tail]).to_numpy()
    return low, high


def compute_wilson_interval(
    estimates: np.ndarray, samples: pd.DataFrame, n_patients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return Wilson's interval, for as many independent trials as the resamples' spread implies.

    Percentiles would give a perfect score no uncertainty at all. Here, a constant metric counts as
    one trial for each of its `n_patients`.
    """
    degrees_of_freedom = np.maximum(n_patients - 1, 1)
    variance = np.nan_to_num(samples.var(ddof=0).to_numpy())
    is_constant = variance < 1e-20
    trials = estimates * (1 - estimates) / np.where(is_constant, 1, variance)
    trials = np.maximum(np.where(is_constant, n_patients, trials), 1e-9)
    # Few patients give an uncertain variance, unless it is already that of one trial for each.
    excess = np.clip(1 - n_patients / trials, 0, 1)
    t_quantile = stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(n_patients / degrees_of_freedom)
    z = (1 - excess) * stats.norm.ppf(0.975) + excess * t_quantile
    ratio = z**2 / trials
    center = (estimates + ratio / 2) / (1 + ratio)
    half_width = np.sqrt(ratio * estimates * (1 - estimates) + ratio**2 / 4) / (1 + ratio)
    return np.clip(center - half_width, 0, estimates), np.clip(center + half_width, estimates, 1)
