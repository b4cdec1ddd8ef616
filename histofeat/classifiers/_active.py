"""`ActiveLearner`: grow a training set by uncertainty sampling."""

import math
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import _safe_indexing
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from histofeat._compose import (
    GroupAwareMixin,
    InputKindMixin,
    check_per_row,
    fit_with_groups,
)
from histofeat._data import Rows, count_rows
from histofeat._utils import check_integer, check_number, check_seed
from histofeat.exceptions import ParameterError

_BATCH_SIZE = 4096  # limits the number of rows whose features are in memory


class ActiveLearner(GroupAwareMixin, InputKindMixin, ClassifierMixin, BaseEstimator):
    """Fit on a random subset of the rows, then repeatedly add the most uncertain rows and refit.

    Uncertainty is measured by the margin between a row's two highest probabilities. The estimator
    receives a row's label only after the row is added.

    Parameters
    ----------
    estimator : classifier
        Must have `predict_proba`. It takes the rows of `X`: images, bags or features.
    start : float, default 0.2
        The fraction of each patient's rows of each class in the first fit, rounded up. If each
        patient has one row, it is the fraction of each class.
    step : float, default 0.1
        The fraction of all rows that each round adds.
    n_rounds : int, default 3
        The maximum number of refits. Training stops early if all rows have been added.
    random_state : int, default 0
        Seeds the choice of the initial rows.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The class labels.
    estimator_ : classifier
        The clone of `estimator` that was fitted last.
    added_ : array of shape (n_rows,)
        The round in which each training row was added: 0 for the initial rows, and -1 if unused.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X = np.arange(100.0)[:, None]
    >>> learner = ActiveLearner(GaussianNB(), step=0.04).fit(X, X[:, 0] >= 50)
    >>> np.bincount(learner.added_ + 1).tolist()
    [68, 20, 4, 4, 4]
    """

    input_kind = "any"
    requires_groups = False

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        start: float = 0.2,
        step: float = 0.1,
        n_rounds: int = 3,
        random_state: int = 0,
    ) -> None:
        self.estimator = estimator
        self.start = start
        self.step = step
        self.n_rounds = n_rounds
        self.random_state = random_state

    def fit(self, X: Rows[object], y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit on the initial rows, then run `n_rounds` rounds of uncertainty sampling.

        Parameters
        ----------
        X : sequence or array-like
            The rows, in the form that `estimator` takes.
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
        self._check_params()
        labels = check_per_row("y", y, count_rows(X))
        check_classification_targets(labels)
        patients = self.resolve_groups(X, y, groups)
        added_round = np.where(self._sample_initial_rows(labels, patients), 0, -1)
        for round_index in range(self.n_rounds + 1):
            rows, pool = np.flatnonzero(added_round >= 0), np.flatnonzero(added_round < 0)
            model = fit_with_groups(
                self.estimator, _safe_indexing(X, rows), labels[rows], patients[rows]
            )
            if round_index == self.n_rounds or not pool.size:
                break
            order = np.argsort(_compute_margins(model, X, pool), kind="stable")
            added_round[pool[order[: max(1, round(self.step * len(labels)))]]] = round_index + 1
        self.estimator_, self.classes_, self.added_ = model, np.unique(labels), added_round
        return self

    def predict_proba(self, X: Rows[object]) -> np.ndarray:
        """Return the class probabilities of the last model.

        Parameters
        ----------
        X : sequence or array-like
            The rows, in the form that `estimator` takes.

        Returns
        -------
        array of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        check_is_fitted(self)
        return self.estimator_.predict_proba(X)

    def predict(self, X: Rows[object]) -> np.ndarray:
        """Return the predictions of the last model.

        Parameters
        ----------
        X : sequence or array-like
            The rows, in the form that `estimator` takes.

        Returns
        -------
        array of shape (n_rows,)
            The predicted labels.
        """
        check_is_fitted(self)
        return self.estimator_.predict(X)

    def _get_delegate(self) -> BaseEstimator:
        return getattr(self, "estimator_", self.estimator)

    def _check_params(self) -> None:
        check_number("start", self.start, 1e-6, 1)
        check_number("step", self.step, 1e-6, 1)
        check_integer("n_rounds", self.n_rounds, 0)
        check_seed(self.random_state)
        if not hasattr(self.estimator, "predict_proba"):
            raise ParameterError(
                "ActiveLearner requires an estimator with predict_proba. Wrap the classifier in "
                "CalibratedClassifierCV.",
                parameter="estimator",
            )

    def _sample_initial_rows(self, labels: np.ndarray, patients: np.ndarray) -> np.ndarray:
        """Return a random mask, stratified by class, and by patient if any has several rows."""
        order = np.random.default_rng(self.random_state).permutation(len(labels))
        has_repeated_patients = len(np.unique(patients)) < len(patients)
        strata = [labels[order], patients[order]] if has_repeated_patients else [labels[order]]
        is_initial = np.zeros(len(labels), bool)
        for _, rows in pd.Series(order).groupby(strata):
            is_initial[rows.iloc[: math.ceil(round(self.start * len(rows), 9))]] = True
        return is_initial


def _compute_margins(model: BaseEstimator, X: Rows[object], rows: np.ndarray) -> np.ndarray:
    """Return the difference between the two highest probabilities of each of `rows`."""
    batches = np.array_split(rows, math.ceil(len(rows) / _BATCH_SIZE))
    sorted_probabilities = np.sort(
        np.vstack([model.predict_proba(_safe_indexing(X, batch)) for batch in batches])
    )
    return sorted_probabilities[:, -1] - sorted_probabilities[:, -2:][:, 0]
