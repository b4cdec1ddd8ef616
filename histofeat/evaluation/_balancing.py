"""Make the training set of a fold independent of the labels that the fold holds out.

Holding out a patient makes that patient's class rarer in training. A classifier then favors the
other classes, so pooled scores fall below the true ones, and below chance on noise. Removing as
much from every class in every fold eliminates this bias.
"""

import numpy as np

from histofeat._compose import Fold, Folds

# A dominant patient has over this fraction of a class, and over this multiple of the mean size.
# Matching that patient's fold would cost the other folds too many rows, so it trains on fewer.
_DOMINANT_FRACTION, _DOMINANT_MULTIPLE = 0.25, 2


class BalancedFolds(Folds):
    """`folds`, with a constant number of training patients and rows of each class.

    `folds` must test each patient exactly once. Their test sets are unchanged.
    """

    def __init__(
        self, folds: Folds, y: np.ndarray, groups: np.ndarray, random_state: int | None
    ) -> None:
        super().__init__(folds, len(y))
        fold_indices = np.empty(len(y), int)
        for index, test in enumerate(self.tests):
            fold_indices[test] = index
        self._samplers = [
            _ClassSampler(np.flatnonzero(y == label), groups, fold_indices)
            for label in np.unique(y)
        ]
        self._seeds = np.random.SeedSequence(random_state).spawn(len(self))

    def __getitem__(self, index: int) -> Fold:
        rng = np.random.default_rng(self._seeds[index])
        rows = [sampler.sample_training_rows(index, rng) for sampler in self._samplers]
        return np.sort(np.concatenate(rows), kind="stable"), self.tests[index]


class _ClassSampler:
    """Selects the training rows of one class for each fold."""

    def __init__(self, rows: np.ndarray, groups: np.ndarray, fold_indices: np.ndarray) -> None:
        self._rows = rows
        _, first_rows, self._patient_codes, self._patient_sizes = np.unique_all(groups[rows])
        self._patient_folds = fold_indices[rows[first_rows]]
        # At least one patient stays, also if one fold holds out the whole class.
        self._patient_count = max(1, len(first_rows) - np.bincount(self._patient_folds).max())
        order = np.argsort(-self._patient_sizes)
        sizes, folds = self._patient_sizes[order], self._patient_folds[order]
        is_dominant = sizes > max(_DOMINANT_FRACTION * len(rows), _DOMINANT_MULTIPLE * sizes.mean())
        # A fold can keep at most the rows of its largest training patients.
        capacities = [
            sizes[folds != index][: self._patient_count].sum()
            for index in np.setdiff1d(fold_indices, folds[is_dominant])
        ]
        self._row_count = min(capacities, default=0) or len(rows)

    def sample_training_rows(self, fold_index: int, rng: np.random.Generator) -> np.ndarray:
        """Return the rows outside the fold, less random patients and then random rows."""
        is_training = self._patient_folds != fold_index
        for remaining_count in reversed(range(is_training.sum() - self._patient_count)):
            sizes = self._patient_sizes[is_training]
            # Choose among the patients whose removal, and the later ones, can leave enough rows.
            max_size = np.sort(sizes)[remaining_count:].sum() - self._row_count
            is_removable = sizes <= max(max_size, sizes.min())
            is_training[rng.choice(np.flatnonzero(is_training)[is_removable])] = False
        rows = self._rows[is_training[self._patient_codes]]
        excess_count = max(0, len(rows) - self._row_count)
        return np.delete(rows, rng.choice(len(rows), excess_count, replace=False))
