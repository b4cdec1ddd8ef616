"""The outer folds of an evaluation."""

from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.model_selection import BaseCrossValidator, LeaveOneGroupOut

from histofeat._compose import (
    Fold,
    Folds,
    Splitter,
    check_index_order,
    check_per_row,
    find_shared_patients,
    is_class_labels,
    make_partition_folds,
    make_patient_folds,
    run_splitter,
)
from histofeat._data import Rows
from histofeat._utils import check_integer, format_truncated_list
from histofeat.exceptions import CohortError, ParameterError, PatientLeakError

from ._balancing import BalancedFolds

type CVOption = int | Literal["site"] | Splitter | Iterable[Fold] | None


class LeaveOnePatientOut(LeaveOneGroupOut):
    """A fold for each patient, which tests that patient and trains on all others.

    This lowers the scores of a classifier that is sensitive to class balance, since the tested
    class is always the one with a patient missing. The default folds of `evaluate` correct that.

    Examples
    --------
    >>> [test for _, test in LeaveOnePatientOut().split(range(3), groups=["b", "a", "b"])]
    [array([1]), array([0, 2])]
    """

    def split(
        self, X: Rows, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[Fold]:
        """Yield training and test indices, in the order of the sorted patient ids.

        Parameters
        ----------
        X, y : array-like
            The rows and their labels. Only their number is used.
        groups : array of shape (n_rows,)
            The patient of each row.
        """
        check_index_order(X=X, y=y, groups=groups)
        return super().split(X, y, _encode_patients(groups))

    def get_n_splits(
        self,
        X: Rows | None = None,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> int:
        """Return the number of patients in `groups`."""
        return int(_encode_patients(groups).max()) + 1


class RepeatedPatientKFold(BaseCrossValidator):
    """Stratified folds of whole patients, drawn at random several times.

    Parameters
    ----------
    n_splits : int, default 5
        The number of folds in each repeat.
    n_repeats : int, default 10
        The number of independent partitions.
    random_state : int, default 0
        Seeds the partitions.

    Examples
    --------
    >>> splitter = RepeatedPatientKFold(2, n_repeats=3)
    >>> len(list(splitter.split(range(4), [0, 1, 0, 1], groups=list("abcd"))))
    6
    """

    __metadata_request__split: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self, n_splits: int = 5, *, n_repeats: int = 10, random_state: int | None = 0
    ) -> None:
        self.n_splits = n_splits
        self.n_repeats = n_repeats
        self.random_state = random_state

    def split(self, X: Rows, y: ArrayLike, groups: ArrayLike | None = None) -> Iterator[Fold]:
        """Yield training and test indices.

        Parameters
        ----------
        X : array-like
            The rows. They are not read.
        y, groups : arrays of shape (n_rows,)
            The label and the patient of each row.
        """
        check_index_order(X=X, y=y, groups=groups)
        codes, rng = _encode_patients(groups), np.random.default_rng(self.random_state)
        labels, patient_count = check_per_row("y", y, len(codes)), codes.max() + 1
        if is_class_labels(labels):
            # Stratifying by row would give the same folds each time, so use each patient's mode.
            labels = pd.crosstab(codes, labels).to_numpy().argmax(axis=1)[codes]
        n_splits = check_integer("n_splits", self.n_splits, 2, patient_count)
        for _ in range(check_integer("n_repeats", self.n_repeats, 1)):
            yield from make_patient_folds(n_splits, labels, rng.permutation(patient_count)[codes])

    def get_n_splits(
        self,
        X: Rows | None = None,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> int:
        """Return the number of folds over all repeats."""
        return self.n_splits * self.n_repeats


def _encode_patients(groups: ArrayLike | None) -> np.ndarray:
    if groups is None:
        raise ParameterError(
            "Splitting by patient needs groups=, the patient of each row.", parameter="groups"
        )
    patients, codes = np.unique_inverse(check_per_row("groups", groups, np.size(groups)))
    if len(patients) < 2:
        raise CohortError(
            f"Holding out a patient needs two or more, and groups has {len(patients)}."
        )
    return codes


def make_outer_folds(
    cv: CVOption,
    y: np.ndarray,
    groups: np.ndarray,
    sites: np.ndarray | None,
    *,
    is_classification: bool,
    random_state: int | None,
) -> Folds:
    """Return the folds for the `cv` argument of `evaluate`."""
    codes = _encode_patients(groups)
    if isinstance(cv, str) and cv == "site":
        return _make_site_folds(groups, sites)
    if cv is not None and not isinstance(cv, Integral):
        return _check_user_folds(cv, y, groups, codes)
    if cv is None:
        folds = make_partition_folds(codes)
    else:
        folds = make_patient_folds(check_integer("cv", cv, 2), y, codes)
    return BalancedFolds(folds, y, codes, random_state) if is_classification else folds


def _make_site_folds(groups: np.ndarray, sites: np.ndarray | None) -> Folds:
    if sites is None or len(np.unique(sites)) < 2:
        raise ParameterError(
            "cv='site' needs two sites or more: pass sites=, or a cohort with a 'site' column.",
            parameter="cv",
        )
    site_counts = pd.Series(sites).groupby(groups).nunique()
    if patients := site_counts.index[site_counts > 1].astype(str).tolist():
        raise PatientLeakError(
            "cv='site' needs one site per patient, and these patients have more: "
            f"{format_truncated_list(patients)}.",
            patients=patients,
        )
    return make_partition_folds(sites)


def _check_user_folds(cv: object, y: np.ndarray, groups: np.ndarray, codes: np.ndarray) -> Folds:
    """Return the folds of a splitter or list. Raise `PatientLeakError` if one shares a patient."""
    if isinstance(cv, str) or not isinstance(cv, Splitter | Iterable):
        raise ParameterError(
            f"cv must be a number, 'site', a splitter or (train, test) pairs, not {cv!r}.",
            parameter="cv",
        )
    pairs: Iterable[Fold] = run_splitter(cv, y, groups) if isinstance(cv, Splitter) else cv
    rows = np.arange(len(y))
    folds = Folds(((rows[train], rows[test]) for train, test in pairs if len(test)), len(y))
    if not folds:
        raise ParameterError(f"cv={cv!r} gives no fold with test rows.", parameter="cv")
    patient_ids = np.unique(groups)
    for index, fold in enumerate(folds):
        if patients := patient_ids[find_shared_patients(codes, fold)].tolist():
            raise PatientLeakError(
                f"Fold {index} of cv has patient {patients[0]!r} in both training and test "
                f"({len(patients)} patients in total), which would inflate the scores. Omit cv, or "
                "pass a number of folds or a group splitter such as StratifiedGroupKFold.",
                parameter="cv",
                patients=map(str, patients),
            )
    return folds
