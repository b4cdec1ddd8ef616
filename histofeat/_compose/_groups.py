"""How an estimator receives the patient of each of its training rows."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from histofeat._data import Rows, count_rows
from histofeat.exceptions import PatientLeakError

from ._folds import is_class_labels
from ._row_values import check_index_order, check_per_row


@dataclass(frozen=True, eq=False)
class BoundGroups:
    """The patients of the rows that an enclosing estimator is being fitted on.

    `groups` is None if the patients are unknown. The labels `y` identify the rows: they reveal a
    meta-estimator that selects or reorders rows before it fits its sub-estimators.
    """

    groups: np.ndarray | None
    y: np.ndarray | None

    def match(self, row_count: int, y: ArrayLike | None) -> np.ndarray | None:
        """Return `groups` if a fit on `row_count` rows with labels `y` has the bound rows."""
        if self.groups is None or row_count != len(self.groups):
            return None
        if y is None or self.y is None:
            return self.groups
        return self.groups if _is_encoding(self.y, np.asarray(y)) else None


def _is_encoding(original: np.ndarray, y: np.ndarray) -> bool:
    """Return whether `y` is a function of `original`, as after encoding or merging classes."""
    codes = pd.factorize(original)[0]
    if not np.array_equal(y, y[np.unique(codes, return_index=True)[1][codes]]):
        return False
    if is_class_labels(original) or y.ndim > 1:
        return True
    # Any permutation of distinct numbers passes the test above. A target transform is monotonic.
    ordered = y[np.argsort(original)]
    return bool((ordered[1:] >= ordered[:-1]).all() or (ordered[1:] <= ordered[:-1]).all())


def make_unknown_groups_error(estimator_name: str) -> PatientLeakError:
    """Return the error for an estimator that must split rows whose patients are unknown."""
    return PatientLeakError(
        f"Cannot split the rows of {estimator_name} by patient: an enclosing estimator selects or "
        "resamples rows without forwarding their groups, as bagging, one-vs-one, stacking, feature "
        f"elimination and calibration with ensemble=False do. Move {estimator_name} outside it."
    )


class GroupAwareMixin:
    """Mixin for an estimator whose `fit` needs the patient of each row.

    Define ``fit(X, y, groups=None)``, and call `resolve_groups` in it. `evaluate` and
    `fit_by_patient` then supply the patients, also through pipelines, searches, ensembles and
    parallel workers. Fit sub-estimators with `fit_with_groups`, so that they receive them too.
    List the mixin before `BaseEstimator` among the base classes.

    Attributes
    ----------
    requires_groups : bool, default True
        Whether `resolve_groups` raises `PatientLeakError` if the patients are unknown, as they are
        inside `BaggingClassifier`. Set it to False in a class that makes no split of its own.

    Examples
    --------
    >>> from sklearn.base import BaseEstimator
    >>> from sklearn.pipeline import make_pipeline
    >>> class PatientCounter(GroupAwareMixin, BaseEstimator):
    ...     def fit(self, X, y, groups=None):
    ...         self.patient_count_ = len(set(self.resolve_groups(X, y, groups)))
    ...         return self
    >>> from histofeat.base import fit_with_groups
    >>> pipeline = make_pipeline(PatientCounter())
    >>> fit_with_groups(pipeline, [[1], [2], [3]], [0, 1, 0], ["a", "a", "b"])[-1].patient_count_
    2
    """

    requires_groups: ClassVar[bool] = True
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    # Set on an instance only for the duration of `fit_with_groups`.
    _bound_groups: BoundGroups | None = None
    _is_split_within = False

    def resolve_groups(
        self, X: Rows, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> np.ndarray:
        """Return the patient of each training row.

        Parameters
        ----------
        X, y, groups
            The arguments of `fit`, unchanged.

        Returns
        -------
        array of shape (n_rows,)
            `groups` if it is provided; else the patients that `evaluate` or `fit_by_patient`
            supplies; else a different number for each row.
        """
        check_index_order(X=X, y=y, groups=groups)
        row_count = count_rows(X)
        if groups is not None:
            return check_per_row("groups", groups, row_count)
        if self._bound_groups is not None:
            if (bound := self._bound_groups.match(row_count, y)) is not None:
                return bound
            if self.requires_groups or self._is_split_within:
                raise make_unknown_groups_error(type(self).__name__)
        return np.arange(row_count)

    def _bind_groups(self, bound_groups: BoundGroups, is_split_within: bool) -> None:
        self._bound_groups, self._is_split_within = bound_groups, is_split_within

    def _unbind_groups(self) -> None:
        for name in ("_bound_groups", "_is_split_within"):
            vars(self).pop(name, None)

    def __sklearn_clone__(self) -> Self:
        # Meta-estimators send clones to their workers, so a clone must keep the groups.
        cloned = super().__sklearn_clone__()  # type: ignore[misc]
        if self._bound_groups is not None:
            cloned._bind_groups(self._bound_groups, self._is_split_within)
        return cloned
