"""Cross-validation folds that keep each patient on one side."""

import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from histofeat.exceptions import CohortError

type Fold = tuple[np.ndarray, np.ndarray]


@runtime_checkable
class Splitter(Protocol):
    """The interface of scikit-learn's cross-validators that this module calls."""

    def split(
        self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None = None
    ) -> Iterator[Fold]:
        """Yield the training and test indices of each fold."""


class _StoredFold(NamedTuple):
    test: np.ndarray
    indices: np.ndarray
    is_complement: bool  # whether `indices` lists the rows that are not trained on


class Folds:
    """A sequence of folds whose training indices are computed on access.

    Storing them would take memory proportional to folds × rows. A sorted training set is stored
    as its complement where that is smaller, so leaving one patient out takes linear memory.
    """

    def __init__(self, folds: Iterable[Fold], row_count: int) -> None:
        self._row_count = row_count
        self._folds = [self._compress(train, test) for train, test in folds]
        self.tests = [fold.test for fold in self._folds]

    def __len__(self) -> int:
        return len(self._folds)

    def __iter__(self) -> Iterator[Fold]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Fold:
        test, indices, is_complement = self._folds[index]
        return self._get_complement(indices) if is_complement else indices, test

    def _compress(self, train: np.ndarray, test: np.ndarray) -> _StoredFold:
        if 2 * len(train) > self._row_count and (np.diff(train) > 0).all():
            return _StoredFold(test, self._get_complement(train), True)
        return _StoredFold(test, train, False)

    def _get_complement(self, indices: np.ndarray) -> np.ndarray:
        mask = np.ones(self._row_count, bool)
        mask[indices] = False
        return np.flatnonzero(mask)


def find_shared_patients(patient_codes: np.ndarray, fold: Fold) -> np.ndarray:
    """Return the integer codes of the patients who have both training and test rows in `fold`."""
    train, test = fold
    is_trained_on = np.zeros(patient_codes.max() + 1, bool)
    is_trained_on[patient_codes[train]] = True
    tested = np.unique(patient_codes[test])
    return tested[is_trained_on[tested]]


def run_splitter(splitter: Splitter, y: np.ndarray, groups: np.ndarray) -> Iterator[Fold]:
    """Yield the folds of `splitter`, passing it `groups` unless it is known to ignore them."""
    X = np.zeros((len(y), 1))
    # These splitters warn about groups that they do not use.
    if (
        type(splitter).__module__.startswith("sklearn.")
        and hasattr(splitter, "get_metadata_routing")
        and not splitter.get_metadata_routing().consumes("split", ["groups"])
    ):
        return splitter.split(X, y)
    return splitter.split(X, y, groups)


def make_patient_folds(n_splits: int, y: np.ndarray, groups: np.ndarray) -> Folds:
    """Split by patient into at most `n_splits` folds, stratified as far as the patients allow."""
    patients, first_rows, codes = np.unique(groups, return_index=True, return_inverse=True)
    if len(patients) < 2:
        raise CohortError("Splitting by patient needs at least two patients, and there is one.")
    is_classification = is_class_labels(y)
    has_mixed_labels = is_classification and (y != y[first_rows][codes]).any()
    if (
        has_mixed_labels
        and n_splits < len(patients)
        and n_splits <= np.unique_counts(y).counts.max()
    ):
        with warnings.catch_warnings(action="ignore"):  # about classes with fewer rows than folds
            folds = Folds(run_splitter(StratifiedGroupKFold(n_splits), y, codes), len(y))
        if len(folds) == n_splits and all(map(len, folds.tests)):
            return folds
    # Round-robin over the patients sorted by class.
    order = (
        np.argsort(y[first_rows], kind="stable") if is_classification else np.arange(len(patients))
    )
    return make_partition_folds((np.argsort(order) % n_splits)[codes])


def make_partition_folds(keys: np.ndarray) -> Folds:
    """Return a fold for each distinct key, in sorted order, that tests the rows with that key."""
    distinct_keys, codes = np.unique(keys, return_inverse=True)
    masks = (codes == code for code in range(len(distinct_keys)))
    return Folds(((np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks), len(keys))


def make_inner_folds(n_splits: int, y: np.ndarray, groups: np.ndarray) -> Folds:
    """Like `make_patient_folds`, with fewer folds if that lets each one test every class.

    Searches and calibrators score fold by fold, and a fold of one class has no AUC or calibration.
    """
    if is_class_labels(y):
        classes = np.unique(y)
        patient_counts = [len(np.unique(groups[y == label])) for label in classes]
        splittable_counts = [count for count in patient_counts if count > 1]
        if len(splittable_counts) < 2 <= len(classes):
            raise CohortError(
                "A search or calibrator needs two training patients in each of two classes, and "
                f"the classes {classes.tolist()} have {patient_counts}."
            )
        n_splits = min(n_splits, min(splittable_counts, default=2))
    return make_patient_folds(max(n_splits, 2), y, groups)


def is_class_labels(y: np.ndarray) -> bool:
    """Return whether `y` can be class labels. Floats can if they are few, distinct integers."""
    return y.dtype.kind != "f" or (len(np.unique(y)) <= max(2, len(y) // 5) and not (y % 1).any())
