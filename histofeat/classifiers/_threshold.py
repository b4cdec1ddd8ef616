"""A decision threshold selected by cross-validation over patients."""

from collections.abc import Hashable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import roc_curve
from sklearn.utils import _safe_indexing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from histofeat._compose import (
    GroupAwareMixin,
    InputKindMixin,
    check_per_row,
    fit_with_groups,
    make_inner_folds,
)
from histofeat._data import Rows, count_rows
from histofeat._utils import check_integer, check_number
from histofeat.exceptions import HistofeatError, ParameterError


class TunedThreshold(GroupAwareMixin, InputKindMixin, ClassifierMixin, BaseEstimator):
    """Tune a binary classifier's decision threshold, by inner cross-validation over patients.

    By default, the threshold maximizes balanced accuracy. Unlike scikit-learn's
    `TunedThresholdClassifierCV`, it pools the scores of all folds before it computes the metric, so
    folds with few patients are not a problem.

    Parameters
    ----------
    estimator : classifier or pipeline
        Must have `predict_proba` or `decision_function`.
    sensitivity, specificity : float, optional
        Set at most one. The threshold reaches that minimum value, and maximizes the other metric.
    positive : label, optional
        The positive class. By default, the last of `classes_`.
    n_splits : int, default 5
        The number of inner folds.

    Attributes
    ----------
    classes_ : array of shape (2,)
        The class labels.
    threshold_ : float
        The minimum score for a prediction of the positive class.
    estimator_ : classifier
        The clone of `estimator` that was fitted on all rows.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = np.arange(20.0)[:, None], np.arange(20) >= 15
    >>> TunedThreshold(LogisticRegression(), sensitivity=1).fit(X, y).predict([[0], [15]]).tolist()
    [False, True]
    """

    input_kind = "any"

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        sensitivity: float | None = None,
        specificity: float | None = None,
        positive: Hashable | None = None,
        n_splits: int = 5,
    ) -> None:
        self.estimator = estimator
        self.sensitivity = sensitivity
        self.specificity = specificity
        self.positive = positive
        self.n_splits = n_splits

    def fit(self, X: Rows[object], y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Select the threshold, then fit a clone of `estimator` on all rows.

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
        labels = check_per_row("y", y, count_rows(y))
        groups = self.resolve_groups(X, y, groups)
        self.classes_ = np.unique(labels)
        classes = self.classes_.tolist()
        if len(classes) != 2:
            raise HistofeatError(f"TunedThreshold requires two classes, but y has {classes}.")
        if self.positive not in (None, *classes):
            raise ParameterError(
                f"positive must be one of {classes}, not {self.positive!r}.", parameter="positive"
            )
        if self.sensitivity is not None and self.specificity is not None:
            raise ParameterError(
                "Set sensitivity or specificity, not both.", parameter="specificity"
            )
        self.positive_index_ = int(self.positive is None or self.positive == self.classes_[1])
        scores = np.empty(len(labels))
        for train, test in make_inner_folds(
            check_integer("n_splits", self.n_splits, 2), labels, groups
        ):
            model = fit_with_groups(
                self.estimator, _safe_indexing(X, train), labels[train], groups[train]
            )
            scores[test] = self._compute_scores(model, _safe_indexing(X, test))
        self.threshold_ = self._select_threshold(
            labels == self.classes_[self.positive_index_], scores
        )
        self.estimator_ = fit_with_groups(self.estimator, X, labels, groups)
        return self

    def predict(self, X: Rows[object]) -> np.ndarray:
        """Return the positive class where the score is at least `threshold_`.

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
        is_positive = self._compute_scores(self.estimator_, X) >= self.threshold_
        return self.classes_[(is_positive == self.positive_index_).astype(int)]

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Rows[object]) -> np.ndarray:
        """Return the estimator's probabilities, which the threshold does not affect.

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

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Rows[object]) -> np.ndarray:
        """Return the estimator's decision function, which the threshold does not affect.

        Parameters
        ----------
        X : sequence or array-like
            The rows, in the form that `estimator` takes.

        Returns
        -------
        array of shape (n_rows,)
            The score of the second class.
        """
        check_is_fitted(self)
        return self.estimator_.decision_function(X)

    def _get_delegate(self) -> BaseEstimator:
        return getattr(self, "estimator_", self.estimator)

    def _compute_scores(self, model: BaseEstimator, X: Rows[object]) -> np.ndarray:
        if hasattr(model, "predict_proba"):
            return model.predict_proba(X)[:, self.positive_index_]
        return model.decision_function(X) * (2 * self.positive_index_ - 1)

    def _select_threshold(self, is_positive: np.ndarray, scores: np.ndarray) -> float:
        false_positive_rates, sensitivities, thresholds = roc_curve(
            is_positive, scores, drop_intermediate=False
        )
        # With a constraint, the term of weight 1e-6 breaks ties, and -2 excludes a threshold.
        objective = sensitivities - false_positive_rates
        if self.sensitivity is not None:
            is_feasible = sensitivities >= check_number("sensitivity", self.sensitivity, 0, 1)
            objective = np.where(is_feasible, 1e-6 * sensitivities - false_positive_rates, -2)
        if self.specificity is not None:
            min_specificity = check_number("specificity", self.specificity, 0, 1)
            is_feasible = 1 - false_positive_rates >= min_specificity
            objective = np.where(is_feasible, sensitivities - 1e-6 * false_positive_rates, -2)
        # The midpoint between this score and the next lower one has a margin on both sides.
        return float(thresholds[objective.argmax() :][:2].mean())
