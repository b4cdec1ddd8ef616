"""`LateFusion`: combine the probabilities of one classifier per modality."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.class_weight import compute_sample_weight

from histofeat._compose import make_inner_folds
from histofeat._data import Rows
from histofeat._utils import check_choice, check_integer, check_number
from histofeat.exceptions import ParameterError

from ._branches import BranchInputs, BranchSpec, Fusion

# Ordered by distance from 0.5, so that ties resolve to the most equal weights.
_ALPHAS = sorted((step / 20 for step in range(21)), key=lambda alpha: abs(alpha - 0.5))


class LateFusion(Fusion):
    """Train a classifier for each modality, and select the most confident one or average them.

    A modality is missing in a row if its columns contain only None, NaN or an empty list. The row
    is then excluded from that branch's training, is predicted by the other branches, and is
    reported by `missing`.

    Parameters
    ----------
    branches : list of (str, classifier, columns)
        Each branch's name, its classifier, and the DataFrame column or list of columns that it
        takes. Without columns, it takes all of `X`. A classifier must have `predict_proba`, or be
        "drop".
    rule : {"confident", "average"}, default "confident"
        "confident" returns the probabilities of the branch with the highest maximum probability.
        "average" returns their weighted average.
    alpha : float, optional
        The weight of the first branch in the average. The others divide the remainder equally. By
        default, the multiple of 0.05 that minimizes the class-balanced Brier score in an inner
        cross-validation by patient.
    n_splits : int, default 5
        The number of inner folds for selecting `alpha`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The class labels.
    branches_ : dict of str to classifier
        The fitted clone of each branch.
    alpha_ : float or None
        The weight of the first branch, or None if `rule` is "confident".

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.linear_model import LogisticRegression
    >>> X = pd.DataFrame({"size": [1, 2, 8, 9], "age": [30, 40, 70, None]})
    >>> branches = [(name, LogisticRegression(), [name]) for name in X]
    >>> fusion = LateFusion(branches).fit(X, ["low", "low", "high", "high"])
    >>> fusion.predict(X).tolist(), fusion.missing(X).tolist()
    (['low', 'low', 'high', 'high'], ['', '', '', 'age'])
    """

    def __init__(
        self,
        branches: Sequence[BranchSpec],
        *,
        rule: str = "confident",
        alpha: float | None = None,
        n_splits: int = 5,
    ) -> None:
        self.branches = branches
        self.rule = rule
        self.alpha = alpha
        self.n_splits = n_splits

    def fit(self, X: Rows[object], y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Select `alpha` if it is required, and fit each branch on the rows that have its input.

        Parameters
        ----------
        X : DataFrame
            The columns that the branches select. If no branch selects columns, any input that
            the branches take.
        y : array-like of shape (n_rows,)
            The class labels.
        groups : array-like of shape (n_rows,), optional
            The patient of each row. `evaluate` and `fit_by_patient` supply it. By default, each
            row is a different patient.

        Returns
        -------
        self
            The fitted estimator.
        """
        inputs, labels, groups = self._prepare_fit(X, y, groups)
        self._check_params()
        # Retain a dropped first branch, so that `alpha` does not apply to the second.
        self.names_ = list(dict.fromkeys([self.branches[0][0], *inputs.is_present]))
        self.alpha_ = self.alpha
        if self.rule == "average" and self.alpha is None:
            self.alpha_ = self._select_alpha(inputs, labels, groups)
        self.branches_ = self._fit_branches(inputs, labels, groups)
        return self

    def predict_proba(self, X: Rows[object]) -> np.ndarray:
        """Combine the branches' probabilities by `rule`.

        Parameters
        ----------
        X : DataFrame
            The columns that the branches select. If no branch selects columns, any input that
            the branches take.

        Returns
        -------
        array of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        probabilities = self._predict_branches(self._select_inputs(X), self.branches_)
        if self.alpha_ is not None:
            return _average_branches(probabilities, self.alpha_)
        best_branches = probabilities.max(axis=2).argmax(axis=0)
        return probabilities[best_branches, np.arange(len(best_branches))]

    def _check_params(self) -> None:
        check_choice("rule", self.rule, ("confident", "average"))
        check_integer("n_splits", self.n_splits, 2)
        if self.alpha is not None:
            check_number("alpha", self.alpha, 0, 1)
            if self.rule != "average":
                raise ParameterError(
                    f"alpha={self.alpha} requires rule='average', not {self.rule!r}.",
                    parameter="alpha",
                )
        for name, estimator, *_ in self.branches:
            if estimator != "drop" and not hasattr(estimator, "predict_proba"):
                raise ParameterError(
                    f"The branch {name!r} has no predict_proba. Wrap its classifier in "
                    "CalibratedClassifierCV.",
                    parameter="branches",
                )

    def _predict_branches(
        self,
        inputs: BranchInputs,
        fitted: dict[str, BaseEstimator],
        row_mask: np.ndarray | bool = True,
    ) -> np.ndarray:
        """Return probabilities indexed by (branch, row, class), with 0 for missing inputs."""
        probabilities = np.zeros((len(self.names_), inputs.n_rows, len(self.classes_)))
        for name, model in fitted.items():
            if (rows := inputs.is_present[name] & row_mask).any():
                with inputs.use_input(name, rows) as branch_input:
                    probabilities[self.names_.index(name), rows] = self._predict_aligned_proba(
                        model, branch_input
                    )
        return probabilities

    def _select_alpha(self, inputs: BranchInputs, labels: np.ndarray, groups: np.ndarray) -> float:
        if len(inputs.is_present) < 2 or self.names_[0] not in inputs.is_present:
            return _ALPHAS[0]
        probabilities = np.zeros((len(self.names_), len(labels), len(self.classes_)))
        for _, test in make_inner_folds(self.n_splits, labels, groups):
            is_test = np.isin(np.arange(len(labels)), test)
            fitted = self._fit_branches(inputs, labels, groups, ~is_test)
            probabilities += self._predict_branches(inputs, fitted, is_test)
        # `alpha` affects only the rows that several branches predict.
        rows = probabilities.any(axis=2).sum(axis=0) > 1
        if not rows.any():
            raise ParameterError(
                "Cannot select alpha: no held-out patient has the inputs of two branches. Set "
                "alpha explicitly.",
                parameter="alpha",
            )
        one_hot_labels = labels[rows, None] == self.classes_
        weights = compute_sample_weight("balanced", labels[rows])

        def compute_brier_score(alpha: float) -> float:
            squared_errors = (
                (_average_branches(probabilities[:, rows], alpha) - one_hot_labels) ** 2
            ).sum(axis=1)
            return round(np.average(squared_errors, weights=weights), 12)

        return min(_ALPHAS, key=compute_brier_score)


def _average_branches(probabilities: np.ndarray, alpha: float) -> np.ndarray:
    """Average the branches that have a prediction. If all their weights are 0, use equal ones."""
    has_prediction, other_count = probabilities.any(axis=2), len(probabilities) - 1
    weights = (
        np.array([alpha, *[(1 - alpha) / max(other_count, 1)] * other_count])[:, None]
        * has_prediction
    )
    weights = np.where(weights.any(axis=0), weights, has_prediction)
    return (weights[..., None] * probabilities).sum(axis=0) / weights.sum(axis=0)[:, None]
