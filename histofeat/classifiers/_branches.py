"""The base class of the fusion classifiers: named branches, and rows with missing modalities."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import _safe_indexing
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from histofeat._compose import (
    Branch,
    GroupAwareMixin,
    InputKindMixin,
    check_per_row,
    fit_with_groups,
)
from histofeat._data import Rows, count_rows, is_bag, is_case
from histofeat._utils import as_list, format_truncated_list
from histofeat.exceptions import HistofeatError, ParameterError

type Columns = str | Sequence[str] | None
type BranchSpec = tuple[str, BaseEstimator | str] | tuple[str, BaseEstimator | str, Columns]


class Fusion(GroupAwareMixin, InputKindMixin, ClassifierMixin, BaseEstimator):
    """Base class of the fusion classifiers. Subclasses define `fit` and `predict_proba`.

    In `set_params`, ``<name>`` is a branch, and ``<name>__<parameter>`` one of its parameters.
    """

    input_kind = "any"
    branches: Sequence[BranchSpec]

    def predict_proba(self, X: Rows[object]) -> np.ndarray:
        """Return the probability of each class."""
        raise NotImplementedError

    def predict(self, X: Rows[object]) -> np.ndarray:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : DataFrame
            The columns that the branches select. If no branch selects columns, any input that
            the branches take.

        Returns
        -------
        array of shape (n_rows,)
            The predicted labels.
        """
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def missing(self, X: Rows[object]) -> np.ndarray:
        """Return the names of the branches whose input is missing in each row.

        Parameters
        ----------
        X : DataFrame
            The columns that the branches select. If no branch selects columns, any input that
            the branches take.

        Returns
        -------
        array of str, of shape (n_rows,)
            The comma-separated names, or "" if no input is missing.
        """
        masks = self._select_inputs(X).is_present
        names, is_present = np.array(list(masks)), np.transpose(list(masks.values()))
        return np.array([", ".join(names[~row]) for row in is_present], str)

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """Return the parameters.

        Parameters
        ----------
        deep : bool, default True
            Also return each branch as ``<name>``, and its parameters as ``<name>__<parameter>``.

        Returns
        -------
        dict
            The value of each parameter.
        """
        params = super().get_params(deep)
        for name, estimator, *_ in self.branches if deep and _is_branch_list(self.branches) else ():
            branch_params = estimator.get_params() if hasattr(estimator, "get_params") else {}
            params |= {name: estimator} | {
                f"{name}__{key}": branch_params[key] for key in branch_params
            }
        return params

    def set_params(self, **params: object) -> Self:
        """Set parameters, or replace branches.

        Parameters
        ----------
        **params
            The values, named as in `get_params`. Set a branch to "drop" to disable it.

        Returns
        -------
        self
            This estimator.
        """
        self.branches = cast(list[BranchSpec], params.pop("branches", self.branches))
        if _is_branch_list(self.branches) and any(name in params for name, *_ in self.branches):
            self.branches = [
                cast(BranchSpec, (name, params.pop(name, estimator), *selection))
                for name, estimator, *selection in self.branches
            ]
        return super().set_params(**params)

    def _prepare_fit(
        self, X: Rows[object], y: ArrayLike, groups: ArrayLike | None
    ) -> tuple[BranchInputs, np.ndarray, np.ndarray]:
        """Validate the arguments of `fit`, and return the inputs, labels and patients."""
        self._check_branches()
        columns = {
            name: selection[0] if selection else None
            for name, estimator, *selection in self.branches
            if estimator != "drop"
        }
        inputs, n_rows = BranchInputs(X, columns, allow_missing_columns=False), count_rows(X)
        labels = check_per_row("y", y, n_rows)
        check_classification_targets(labels)
        for name, is_present in inputs.is_present.items():
            if len(classes := np.unique(labels[is_present])) < 2:
                raise HistofeatError(
                    f"The branch {name!r} requires at least two classes, but the "
                    f"{is_present.sum()} training rows with its input have {classes.tolist()}. "
                    "Add patients, or set the branch to 'drop'."
                )
        self.classes_, self.columns_ = np.unique(labels), columns
        return inputs, labels, self.resolve_groups(X, y, groups)

    def _get_branches(self) -> list[Branch]:
        fitted = getattr(self, "branches_", {})
        return [
            Branch(name, fitted.get(name, estimator), columns[0] if columns else None)
            for name, estimator, *columns in self.branches
        ]

    def _check_branches(self) -> None:
        if not _is_branch_list(self.branches):
            raise ParameterError(
                "branches must be a list of (name, estimator, columns), such as "
                f"[('slides', model, 'slides'), ('mri', other, 'mri')], not {self.branches!r:.60}.",
                parameter="branches",
            )
        names = [name for name, *_ in self.branches]
        for name, estimator, *_ in self.branches:
            if "__" in name or names.count(name) > 1 or name in self.get_params(deep=False):
                raise ParameterError(
                    f"Rename the branch {name!r}: a name must be unique, must not contain '__', "
                    "and must differ from the parameter names.",
                    parameter="branches",
                )
            if estimator != "drop" and not hasattr(estimator, "fit"):
                raise ParameterError(
                    f"The branch {name!r} must be an estimator or 'drop', not {estimator!r:.60}.",
                    parameter="branches",
                )
        if all(estimator == "drop" for _, estimator, *_ in self.branches):
            raise ParameterError(
                "All branches are 'drop'. Keep at least one.", parameter="branches"
            )

    def _fit_branches(
        self,
        inputs: BranchInputs,
        labels: np.ndarray,
        groups: np.ndarray,
        row_mask: np.ndarray | bool = True,
    ) -> dict[str, BaseEstimator]:
        """Fit each branch on the rows in `row_mask` that have its input."""
        fitted = {}
        for name, estimator, *_ in self.branches:
            rows = inputs.is_present.get(name, np.zeros(len(labels), bool)) & row_mask
            if len(np.unique(labels[rows])) > 1:
                with inputs.use_input(name, rows) as branch_input:
                    fitted[name] = fit_with_groups(
                        estimator, branch_input, labels[rows], groups[rows]
                    )
        return fitted

    def _select_inputs(self, X: Rows[object]) -> BranchInputs:
        check_is_fitted(self)
        return BranchInputs(X, self.columns_, allow_missing_columns=True)

    def _predict_aligned_proba(self, model: BaseEstimator, X: Rows[object]) -> np.ndarray:
        """Return `model`'s probabilities for `classes_`, with 0 for classes that it lacks."""
        if unknown_classes := set(model.classes_.tolist()) - set(self.classes_.tolist()):
            raise HistofeatError(
                f"The model predicts the classes {sorted(unknown_classes)}, which are not in y."
            )
        probabilities = np.zeros((count_rows(X), len(self.classes_)))
        probabilities[:, np.searchsorted(self.classes_, model.classes_)] = model.predict_proba(X)
        return probabilities

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "branches_")


class BranchInputs:
    """The input of each branch, selected from `X`.

    Attributes
    ----------
    is_present : dict of str to bool array
        For each branch, the mask of the rows that have its input.
    """

    def __init__(
        self, X: Rows[object], columns: dict[str, Columns], *, allow_missing_columns: bool
    ) -> None:
        self.n_rows = count_rows(X)
        self._input_by_branch = {
            name: _select_columns(X, name, columns[name], allow_missing_columns) for name in columns
        }
        self.is_present = {
            name: _find_present_rows(branch_input)
            for name, branch_input in self._input_by_branch.items()
        }
        if (empty_rows := np.flatnonzero(~np.any(list(self.is_present.values()), axis=0))).size:
            # Within a fold, only the index identifies the cohort's row.
            index = X.index[empty_rows] if isinstance(X, pd.DataFrame) else empty_rows
            raise HistofeatError(
                f"the input of every branch ({', '.join(columns)}) is missing. Remove the patient "
                f"at index {format_truncated_list(map(str, index))}.",
                row=int(empty_rows[0]),
            )

    @contextmanager
    def use_input(self, name: str, rows: np.ndarray) -> Iterator[Rows[object]]:
        """Yield branch `name`'s input for the mask `rows`, and add `name` to any exception."""
        try:
            yield _safe_indexing(self._input_by_branch[name], np.flatnonzero(rows))
        except Exception as error:
            error.add_note(f"In the branch {name!r}. Row numbers count only rows with its input.")
            raise


def _is_branch_list(branches: object) -> bool:
    return isinstance(branches, list | tuple) and all(
        isinstance(branch, list | tuple) and len(branch) in (2, 3) and isinstance(branch[0], str)
        for branch in branches
    )


def _select_columns(
    X: Rows[object], name: str, columns: Columns, allow_missing_columns: bool
) -> Rows[object]:
    if columns is None:
        return X
    # A cohort with a single modality is not a DataFrame, so restore that modality's column name.
    if allow_missing_columns and getattr(X, "ndim", 1) == 1:
        for column, is_kind in (("slides", is_bag), ("mri", is_case)):
            if all(map(is_kind, X)):
                X = pd.DataFrame({column: np.fromiter(X, object)})
                break
    if not isinstance(X, pd.DataFrame):
        raise TypeError(
            f"The branch {name!r} selects {columns!r}, so X must be a DataFrame, as "
            f"Cohort.by_patient() returns for slides with MRI, not a {type(X).__name__}."
        )
    missing_columns = [column for column in as_list(columns) if column not in X]
    if allow_missing_columns and len(missing_columns) == len(as_list(columns)):
        return [None] * len(X)
    if missing_columns:
        raise HistofeatError(
            f"The branch {name!r} selects {missing_columns[0]!r}, but X has only "
            f"{format_truncated_list(map(repr, X.columns))}."
        )
    return X[columns if isinstance(columns, str) else as_list(columns)]


def _find_present_rows(branch_input: Rows[object]) -> np.ndarray:
    """Return the mask of the rows that contain a value other than None, NaN or an empty list."""
    if isinstance(branch_input, pd.DataFrame):
        return np.any([_find_present_rows(column) for _, column in branch_input.items()], axis=0)
    if getattr(branch_input, "ndim", 1) == 2:
        return ~pd.isna(branch_input).all(axis=1)
    return np.array([not _is_missing_value(row) for row in branch_input], bool)


def _is_missing_value(row: object) -> bool:
    # Test for a scalar first, because `pd.isna` would read a tile's pixels.
    return not row if isinstance(row, list) else pd.api.types.is_scalar(row) and pd.isna(row)
