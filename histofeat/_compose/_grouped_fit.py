"""Fit an estimator so that every split within it, at any depth, keeps patients apart.

Metadata routing cannot do this: it decides who receives `groups` before a search has set its
candidates, and several estimators with a `cv` never forward them. Instead, a private clone is
rewritten for one fit, and restored afterwards:

- a `GroupAwareMixin` has the groups bound to it;
- a `cv` parameter is replaced by a `_PatientSplitter`;
- the estimator within a search or calibrator is replaced by a `_GroupForwarder`, which repeats the
  procedure for each inner fold. It reads that fold's patients from `y`, a `_GroupedLabels` that
  scikit-learn slices with the rows.
"""

from collections.abc import Iterator, Sized
from contextlib import contextmanager
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags

from histofeat._data import Rows, count_rows
from histofeat.exceptions import ParameterError, PatientLeakError

from ._builtin_splits import prevent_builtin_splits
from ._folds import Fold, Folds, find_shared_patients, make_inner_folds, run_splitter
from ._groups import BoundGroups, GroupAwareMixin, make_unknown_groups_error
from ._row_values import check_index_order, check_per_row
from ._steps import is_fitted
from ._traversal import iter_estimators, replace_children

_DEFAULT_N_SPLITS = 5


def fit_with_groups(
    estimator: BaseEstimator, X: Rows, y: ArrayLike | None, groups: ArrayLike, **params: object
) -> BaseEstimator:
    """Fit a clone of a sub-estimator, with every split within it made by patient.

    This is for the `fit` of a meta-estimator. To train a final model, use
    `histofeat.evaluation.fit_by_patient`, which also records what it was trained on.

    Parameters
    ----------
    estimator : estimator
        It is not modified.
    X : images, bags or matrix
        The training rows.
    y : array of shape (n_rows,), or None
        Their labels.
    groups : array of shape (n_rows,)
        Their patients.
    **params
        Further arguments of the estimator's `fit`.

    Returns
    -------
    estimator
        The fitted clone. It holds no patient ids.

    Examples
    --------
    See `GroupAwareMixin`.
    """
    estimator = clone(estimator)
    with _split_by_patient(estimator, _check_arguments(X, y, groups)) as target:
        estimator.fit(X, target, **params)
    return estimator


def fit_transform_with_groups(
    estimator: BaseEstimator, X: Rows, y: ArrayLike | None, groups: ArrayLike
) -> tuple[BaseEstimator, Rows]:
    """Return the fitted clone that `fit_with_groups` returns, and its `fit_transform` of `X`."""
    estimator = clone(estimator)
    with _split_by_patient(estimator, _check_arguments(X, y, groups)) as target:
        if hasattr(estimator, "fit_transform"):
            return estimator, estimator.fit_transform(X, target)
        return estimator, estimator.fit(X, target).transform(X)


def _check_arguments(X: Rows, y: ArrayLike | None, groups: ArrayLike) -> BoundGroups:
    check_index_order(X=X, y=y, groups=groups)
    row_count = count_rows(X)
    labels = None if y is None else check_per_row("y", y, row_count)
    return BoundGroups(check_per_row("groups", groups, row_count), labels)


@contextmanager
def _split_by_patient(root: BaseEstimator, bound: BoundGroups) -> Iterator[ArrayLike | None]:
    """Rewrite `root` for one fit, yield the `y` to fit it with, and then restore it."""
    has_repeats = bound.groups is None or len(pd.unique(bound.groups)) < len(bound.groups)
    if has_repeats:
        prevent_builtin_splits(root)
    is_rewritten = False

    def rewrite_estimator(estimator: BaseEstimator) -> BaseEstimator:
        nonlocal is_rewritten
        if isinstance(estimator, FrozenEstimator | _GroupForwarder):
            return estimator
        if isinstance(estimator, GroupAwareMixin):
            if has_repeats:  # otherwise its default, one patient per row, is right
                is_rewritten = True
                estimator._bind_groups(bound, _contains_split(estimator))
            return estimator
        if _has_cv(estimator):
            is_rewritten = True
            if _needs_forwarder(estimator, has_repeats):
                if estimator is not root:  # its parent may drop the groups of y
                    return _GroupForwarder(estimator, bound)
                estimator.estimator = _GroupForwarder(estimator.estimator, bound)
                estimator.cv = _PatientSplitter(estimator, bound)
                return estimator
            estimator.cv = _PatientSplitter(estimator, bound)
        replace_children(estimator, rewrite_estimator)
        return estimator

    rewrite_estimator(root)
    target = bound.y
    if _has_cv(root) and isinstance(vars(root).get("estimator"), _GroupForwarder):
        target = None if bound.y is None else _attach_groups(bound.y, bound.groups)
    try:
        with config_context(enable_metadata_routing=False):
            yield target
    except _AbortedFit as aborted:
        raise aborted.args[0] from None
    if is_rewritten:
        _restore_estimators(root)


def _restore_estimators(root: BaseEstimator) -> None:
    """Undo the rewriting, also in the fitted clones that meta-estimators have made."""
    for estimator in iter_estimators(root, fitted=True, frozen=False):
        if isinstance(estimator, FrozenEstimator):
            continue
        replace_children(estimator, _unwrap_estimator, fitted=True)
        if isinstance(estimator, GroupAwareMixin):
            estimator._unbind_groups()
        elif isinstance(splitter := getattr(estimator, "cv", None), _PatientSplitter):
            # A search keeps a second reference to its splitter, which holds the patient ids.
            attributes = vars(estimator)
            attributes |= {name: None for name, value in attributes.items() if value is splitter}
            estimator.cv = splitter.original_cv
            _check_search_scores(estimator)


def _unwrap_estimator(estimator: BaseEstimator) -> BaseEstimator:
    return estimator.wrapped if isinstance(estimator, _GroupForwarder) else estimator


def _check_search_scores(search: BaseEstimator) -> None:
    if hasattr(search, "best_index_") and np.isnan(getattr(search, "best_score_", 0)):
        raise ParameterError(
            "No candidate of the search has a score on every inner fold, so its choice would be "
            "arbitrary. AUC and log loss need every class in a fold: pass a number as cv, and "
            "provide at least two patients per class.",
            parameter="cv",
        )


def _has_cv(estimator: BaseEstimator) -> bool:
    params = getattr(estimator, "__dict__", {})
    return "cv" in params and not isinstance(params["cv"], str)  # "prefit" makes no split


def _contains_split(model: BaseEstimator) -> bool:
    """Return whether `model`, or an estimator or candidate within it, splits its rows."""
    return any(
        _has_cv(estimator) or (isinstance(estimator, GroupAwareMixin) and estimator.requires_groups)
        for estimator in iter_estimators(model, frozen=False)
    )


def iter_cross_validating_estimators(model: BaseEstimator) -> Iterator[BaseEstimator]:
    """Yield the estimators within `model` that score their sub-estimators on held-out rows."""
    for estimator in iter_estimators(model, frozen=False):
        if _has_cv(estimator) or (
            isinstance(estimator, GroupAwareMixin)
            and estimator.requires_groups
            and is_classifier(estimator)
        ):
            yield estimator


def _needs_forwarder(cv_estimator: BaseEstimator, has_repeats: bool) -> bool:
    """Return whether the `estimator` parameter of `cv_estimator` may use each fold's groups."""
    if not hasattr(vars(cv_estimator).get("estimator"), "fit"):
        return False
    # A search can draw its candidates from any object, so they cannot all be inspected.
    if has_repeats and hasattr(cv_estimator, "refit"):
        return True
    _, *descendants = iter_estimators(cv_estimator, frozen=False)
    return any(
        _has_cv(estimator) or (has_repeats and isinstance(estimator, GroupAwareMixin))
        for estimator in descendants
    )


class _AbortedFit(BaseException):
    """Wraps a `PatientLeakError`. A search would convert an `Exception` to a score of NaN."""


class _GroupedLabels(np.ndarray):
    """Labels whose `groups` are indexed with them. A scorer can use them as any other array."""

    groups: np.ndarray | None = None

    def __getitem__(self, key: Any) -> Any:
        labels = np.asarray(self)[key]
        if self.groups is None or np.ndim(labels) != 1:
            return labels
        return _attach_groups(labels, self.groups[key])

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> tuple[object, ...]:
        return _attach_groups, (np.asarray(self), self.groups)


def _attach_groups(y: np.ndarray, groups: np.ndarray | None) -> _GroupedLabels:
    labels = y.view(_GroupedLabels)
    labels.groups = groups
    return labels


class _PatientSplitter:
    """A splitter of the bound rows. It keeps the original folds if they keep patients apart."""

    def __init__(self, cv_estimator: BaseEstimator, bound: BoundGroups) -> None:
        self.original_cv = cv = cv_estimator.cv
        self._estimator_name, self._bound = type(cv_estimator).__name__, bound
        if (groups := bound.groups) is None:
            raise make_unknown_groups_error(self._estimator_name)
        y = np.zeros(len(groups)) if bound.y is None else bound.y
        n_splits = int(cv) if isinstance(cv, Integral) else _DEFAULT_N_SPLITS
        if hasattr(cv, "split"):
            n_splits = cv.get_n_splits(np.zeros((len(y), 1)), y, groups)
            codes = pd.factorize(groups)[0]
            # The indices of a PredefinedSplit refer to the whole cohort, not to these rows.
            if getattr(cv, "n_splits", 0) <= codes.max() + 1 and not hasattr(cv, "test_fold"):
                self._folds = Folds(run_splitter(cv, y, groups), len(y))
                if self._folds and not any(
                    find_shared_patients(codes, fold).size for fold in self._folds
                ):
                    return
        elif isinstance(cv, Sized):  # so do those of listed folds
            n_splits = len(cv)
        elif isinstance(cv, float) and 0 < cv < 1:  # the test fraction of a single split
            n_splits = round(1 / cv)
        candidates = cv_estimator, getattr(cv_estimator, "estimator", None)
        is_regression = any(
            is_regressor(each) for each in candidates if hasattr(each, "__sklearn_tags__")
        )
        self._folds = make_inner_folds(n_splits, np.zeros(len(y)) if is_regression else y, groups)
        if getattr(cv_estimator, "refit", True) is False and isinstance(cv, float):
            self._folds = Folds([self._folds[0]], len(y))  # the model is fitted on this split

    def split(
        self, X: Rows, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[Fold]:
        if self._bound.match(count_rows(X), y) is None:
            raise make_unknown_groups_error(self._estimator_name)
        return iter(self._folds)

    def get_n_splits(
        self,
        X: Rows | None = None,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> int:
        return len(self._folds)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # immutable, and `clone` would copy it for every candidate


class _GroupForwarder:
    """A proxy that fits the `wrapped` estimator by patient, on whichever rows it is given."""

    def __init__(self, wrapped: BaseEstimator, bound: BoundGroups) -> None:
        self.wrapped, self._bound = wrapped, bound

    def fit(self, X: Rows, y: ArrayLike | None = None, **params: object) -> Self:
        row_count = count_rows(X)
        groups = y.groups if isinstance(y, _GroupedLabels) else None
        if groups is None:
            groups = self._bound.match(row_count, y)
        labels = None if y is None else check_per_row("y", y, row_count)
        try:
            with _split_by_patient(self.wrapped, BoundGroups(groups, labels)) as target:
                self.wrapped.fit(X, target, **params)
        except PatientLeakError as error:
            raise _AbortedFit(error) from None
        return self

    def set_params(self, **params: object) -> Self:
        self.wrapped.set_params(**params)
        return self

    def __getattr__(self, name: str) -> object:
        # Without the two fit_* methods, callers fall back to `fit`.
        if name.startswith("__") or name in ("wrapped", "fit_transform", "fit_predict"):
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    def __getitem__(self, key: int | str | slice) -> BaseEstimator:
        return self.wrapped[key]

    def __sklearn_clone__(self) -> _GroupForwarder:
        return _GroupForwarder(clone(self.wrapped), self._bound)

    def __sklearn_is_fitted__(self) -> bool:
        return is_fitted(self.wrapped)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.wrapped)
