"""Gaussian classes with a common, shrunk covariance, estimated from weighted rows of patients."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.linalg import cho_solve, cholesky

from histofeat._compose import make_partition_folds, make_patient_folds

# A fraction of the columns' mean variance, so that a nearly constant column gets a bounded weight.
_VARIANCE_FLOOR = 0.01
# Models of fewer patients are worse, so a small cohort needs more folds to avoid underconfidence.
_SMALL_COHORT_SIZE, _SMALL_COHORT_FOLD_COUNT, _FOLD_COUNT = 100, 10, 5


def compute_tile_weights(
    class_indices: np.ndarray, groups: np.ndarray, is_copy: np.ndarray, correlation: float
) -> np.ndarray:
    """Return the number of independent observations that each row is worth.

    n original rows of one patient and class are worth n / (1 + (n − 1) `correlation`) together.
    All augmented copies together are worth as much as all originals.
    """
    cells = pd.factorize(pd.factorize(groups)[0] * (class_indices.max() + 1) + class_indices)[0]
    original_counts = np.maximum(np.bincount(cells, ~is_copy)[cells], 1)
    weights = 1 / (1 + (original_counts - 1) * correlation)
    if is_copy.any():
        weights[is_copy] *= np.count_nonzero(~is_copy) / np.count_nonzero(is_copy)
    return weights


class Gaussians(NamedTuple):
    """The indices of the classes that have rows, their means, and their common covariance."""

    class_indices: np.ndarray
    means: np.ndarray
    cholesky: np.ndarray  # lower triangular

    def compute_discriminants(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients and intercepts of the linear scores, for equal priors."""
        center = self.means.mean(axis=0)
        coef = cho_solve((self.cholesky, True), (self.means - center).T, check_finite=False).T
        return coef, -np.sum(coef * (self.means + center), axis=1) / 2


@dataclass(frozen=True)
class Moments:
    """Weighted sums of rows around `origin`. Subtracting those of a fold avoids refitting."""

    origin: np.ndarray
    class_counts: np.ndarray
    class_weights: np.ndarray
    class_sums: np.ndarray
    scatter: np.ndarray

    @classmethod
    def from_rows(
        cls, X: np.ndarray, memberships: np.ndarray, origin: np.ndarray | None = None
    ) -> Self:
        """Sum rows whose weights are in the column of their class in `memberships`."""
        origin = X.mean(axis=0) if origin is None else origin
        centered = X - origin
        class_sums = memberships.T @ centered
        centered *= np.sqrt(memberships.sum(axis=1, keepdims=True))
        counts = np.count_nonzero(memberships, axis=0)
        return cls(origin, counts, memberships.sum(axis=0), class_sums, centered.T @ centered)

    def __sub__(self, other: Moments) -> Moments:
        return Moments(
            self.origin,
            self.class_counts - other.class_counts,
            self.class_weights - other.class_weights,
            self.class_sums - other.class_sums,
            self.scatter - other.scatter,
        )

    def estimate_gaussians(self, shrinkage: float) -> Gaussians:
        """Return the class means, and the covariance shrunk towards its diagonal."""
        present = np.flatnonzero(self.class_counts)
        weights, sums = self.class_weights[present], self.class_sums[present]
        means = sums / weights[:, None]
        covariance = means.T @ -sums
        covariance += self.scatter
        variances = np.maximum(np.diag(covariance), 0) / weights.sum()
        floor = _VARIANCE_FLOOR * np.mean(variances + means.var(axis=0))
        # Identical rows leave only the rounding errors of the subtraction.
        if floor <= 1e-12 * np.mean(means**2):
            floor = 1.0
        covariance *= (1 - shrinkage) / weights.sum()
        covariance[np.diag_indices_from(covariance)] += shrinkage * (variances + floor)
        # The transpose of the symmetric matrix has LAPACK's layout, which saves a copy.
        factor = cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
        return Gaussians(present, means + self.origin, factor)


def make_memberships(class_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return an array of shape (n_rows, n_classes) whose columns are weights that sum to 1."""
    one_hot = np.eye(class_indices.max() + 1)[class_indices]
    return one_hot * weights[:, None] / np.bincount(class_indices, weights)


def iter_held_out_gaussians(
    X: np.ndarray,
    memberships: np.ndarray,
    moments: Moments,
    groups: np.ndarray,
    is_copy: np.ndarray,
    shrinkage: float,
) -> Iterator[tuple[Gaussians, np.ndarray]]:
    """Yield Gaussians fitted without some patients, and those patients' original rows.

    `moments` are those of all rows. Rows of a class that the other patients lack are omitted.
    """
    class_indices = memberships.argmax(axis=1)
    for test in _make_test_sets(class_indices, pd.factorize(groups)[0], is_copy):
        held_out = Moments.from_rows(X[test], memberships[test], moments.origin)
        gaussians = (moments - held_out).estimate_gaussians(shrinkage)
        yield (
            gaussians,
            test[~is_copy[test] & np.isin(class_indices[test], gaussians.class_indices)],
        )


def _make_test_sets(
    class_indices: np.ndarray, patient_codes: np.ndarray, is_copy: np.ndarray
) -> list[np.ndarray]:
    patient_count = patient_codes.max() + 1
    if patient_count < 2:
        return []
    fold_count = _SMALL_COHORT_FOLD_COUNT if patient_count < _SMALL_COHORT_SIZE else _FOLD_COUNT
    if patient_count < np.count_nonzero(~is_copy):
        return make_patient_folds(fold_count, class_indices, patient_codes).tests
    # One row per patient may mean that the patients are unknown. One patient's tiles are usually
    # adjacent, so contiguous folds within each class keep most of them together.
    by_class = pd.Series(class_indices[np.unique(patient_codes, return_index=True)[1]])
    positions = by_class.groupby(by_class).cumcount() / by_class.map(by_class.value_counts())
    fold_indices = (fold_count * positions).to_numpy(int)[patient_codes]
    return make_partition_folds(fold_indices).tests if fold_indices.any() else []
