"""Fit and test a model on each fold of validated data, and pool its predictions."""

import warnings
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.multiclass import type_of_target

from histofeat._compose import Fold, Folds, fit_with_groups, is_stateless
from histofeat._data import Rows
from histofeat._inference import (
    SCORE_METHODS,
    Predictions,
    Shift,
    compute_predictions,
    make_constant_predictions,
)
from histofeat._utils import format_truncated_list, parallel_map
from histofeat.classifiers import precompute_copies
from histofeat.datasets import Cohort
from histofeat.exceptions import HistofeatWarning, ParameterError

from ._balancing import BalancedFolds
from ._inputs import StudyData, check_study_data
from ._model_choices import ColumnNames, get_best_params, get_output_names, get_selected_features
from ._regression import RegressionEvaluation
from ._result import Evaluation
from ._splitting import CVOption, make_outer_folds


class FoldResult(NamedTuple):
    """The predictions for one fold's test rows, and what its model chose."""

    predictions: Predictions
    selected_features: pd.Series | None = None
    best_params: dict[str, object] | None = None


@dataclass(frozen=True)
class CrossValidation:
    """An estimator and validated data, which can be run on any folds.

    `classes` is None for a regressor. `feature_names` names the columns of a precomputed `data.X`.
    """

    estimator: BaseEstimator
    data: StudyData
    y: np.ndarray
    classes: np.ndarray | None
    feature_names: ColumnNames = None

    @classmethod
    def from_arguments(
        cls,
        estimator: BaseEstimator,
        X: Cohort | Rows,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sites: ArrayLike | None = None,
    ) -> Self:
        """Validate the arguments of `evaluate`."""
        data = check_study_data(X, y, groups, sites)
        if (labels := data.y) is None:
            raise ParameterError("Labels are needed: pass y, or a labeled Cohort.", parameter="y")
        if is_regressor(estimator):
            if labels.dtype.kind not in "biuf":
                raise ParameterError(
                    f"A regressor needs numbers as y, not {labels[0].item()!r}.", parameter="y"
                )
            return cls(estimator, data, labels.astype(float), None)
        if (target_type := type_of_target(labels)) not in ("binary", "multiclass"):
            raise ParameterError(
                f"A classifier needs classes, and y is {target_type}. Use a regressor.",
                parameter="y",
            )
        return cls(estimator, data, labels, np.unique(labels))

    def make_folds(self, cv: CVOption, random_state: int | None) -> Folds:
        """Return the folds for the `cv` argument of `evaluate`."""
        return make_outer_folds(
            cv,
            self.y,
            self.data.groups,
            self.data.sites,
            is_classification=self.classes is not None,
            random_state=random_state,
        )

    def precompute_stateless_steps(self) -> Self:
        """Apply a pipeline's leading stateless steps once, for all folds."""
        if (precomputed := precompute_copies(self.estimator, self.data.X)) is not None:
            return replace(
                self,
                estimator=precomputed.model,
                data=self.data._replace(X=precomputed.X),
                feature_names=get_output_names(precomputed.steps, None),
            )
        if type(self.estimator) is not Pipeline:
            return self
        step_count = len(list(takewhile(is_stateless, self.estimator[:-1])))
        if not step_count:
            return self
        steps = clone(self.estimator[:step_count])
        return replace(
            self,
            estimator=self.estimator[step_count:],
            data=self.data._replace(X=steps.fit_transform(self.data.X)),
            feature_names=get_output_names(steps, None),
        )

    def warn_of_untrained_classes(self, folds: Folds) -> None:
        """Warn of each fold that tests a class of which it has no training row."""
        if self.classes is None:
            return
        codes, class_count = np.searchsorted(self.classes, self.y), len(self.classes)
        for fold in folds:
            train_counts, test_counts = (
                np.bincount(codes[rows], minlength=class_count) for rows in fold
            )
            if not (untrained := self.classes[(train_counts == 0) & (test_counts > 0)].tolist()):
                continue
            trained = self.classes[train_counts > 0].tolist()
            consequence = (
                f"only the class {trained}, so that is predicted"
                if len(trained) == 1
                else f"no training row of the class {untrained}, so those rows cannot be predicted "
                "correctly, and they lower the balanced accuracy. Add patients of that class, or "
                "remove it"
            )
            message = f"Holding out {self._describe_test_set(fold)} leaves {consequence}."
            warnings.warn(message, HistofeatWarning, stacklevel=3)

    def run(
        self, folds: Folds, n_jobs: int | None, random_state: int | None
    ) -> Evaluation | RegressionEvaluation:
        """Fit and test on each fold, and pool the results."""
        results = parallel_map(
            lambda index: self._run_fold(folds[index]),
            range(len(folds)),
            n_jobs=n_jobs,
            description="Evaluating",
            unit="fold",
            fills_cache=True,
        )
        result = self.pool_results(list(results), folds.tests, random_state)
        return replace(result, has_balanced_folds=isinstance(folds, BalancedFolds))

    def test_model(self, model: BaseEstimator, X: Rows) -> FoldResult:
        """Apply a fitted model to test rows."""
        return FoldResult(
            compute_predictions(model, X, self.classes, self.feature_names),
            get_selected_features(model, self.feature_names),
            get_best_params(model),
        )

    def pool_results(
        self, results: list[FoldResult], tests: list[np.ndarray], random_state: int | None
    ) -> Evaluation | RegressionEvaluation:
        """Concatenate the folds' results, in the order of the rows."""
        order = np.argsort(np.concatenate(tests), kind="stable")
        rows = np.concatenate(tests)[order]
        outputs = [result.predictions for result in results]
        selections = [r.selected_features for r in results if r.selected_features is not None]
        selection_counts = (
            pd.concat(selections).groupby(level=0, sort=False).sum()
            if selections
            else pd.Series(dtype=float)
        )
        fields = {
            "rows": rows,
            "y": self.y[rows],
            "groups": self.data.groups[rows],
            "sites": None if self.data.sites is None else self.data.sites[rows],
            "folds": np.repeat(np.arange(len(tests)), [len(test) for test in tests])[order],
            "predictions": np.concatenate([output.labels for output in outputs])[order],
            "selection_frequency": (selection_counts / len(tests)).sort_values(
                ascending=False, kind="stable"
            ),
            "best_params": [r.best_params for r in results if r.best_params is not None],
            "excluded": self.data.excluded,
            "random_state": random_state,
        }
        if any(output.shift is not None for output in outputs):
            shift = Shift.concatenate(
                [each.shift or Shift.from_unflagged_rows(len(each.labels)) for each in outputs]
            )
            fields |= {name: values[order] for name, values in shift.to_columns().items()}
            fields["feature_shift"] = shift.summarize_features()
        if self.classes is None:
            return RegressionEvaluation(**fields)
        # Probabilities and margins cannot be ranked together, so all folds must have one kind.
        method = next((m for m in SCORE_METHODS if all(m in each.scores for each in outputs)), None)
        scores = (
            np.concatenate([each.scores[method] for each in outputs])[order] if method else None
        )
        if any(output.missing is not None for output in outputs):
            missing = [[""] * len(o.labels) if o.missing is None else o.missing for o in outputs]
            fields["missing"] = np.concatenate(missing)[order]
        return Evaluation(
            classes=self.classes,
            scores=scores,
            has_probabilities=method == "predict_proba",
            **fields,
        )

    def _run_fold(self, fold: Fold) -> FoldResult:
        (train, test), X = fold, self.data.X
        if self.classes is not None and len(labels := np.unique(self.y[train])) < 2:
            return FoldResult(make_constant_predictions(labels, len(test), self.classes))
        try:
            model = fit_with_groups(
                self.estimator, _safe_indexing(X, train), self.y[train], self.data.groups[train]
            )
            return self.test_model(model, _safe_indexing(X, test))
        except Exception as error:
            error.add_note(
                f"In the fold that holds out {self._describe_test_set(fold)}. Row indices are "
                "relative to that fold."
            )
            raise

    def _describe_test_set(self, fold: Fold) -> str:
        """Name the held-out sites if the fold holds out whole ones, and else its patients."""
        (train, test), sites = fold, self.data.sites
        if sites is not None and not np.isin(sites[test], sites[train]).any():
            return f"site {format_truncated_list(map(str, np.unique(sites[test])))}"
        return f"patient {format_truncated_list(map(str, np.unique(self.data.groups[test])))}"
