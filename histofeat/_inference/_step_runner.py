"""Apply individual steps of a model to a cohort."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from histofeat._compose import (
    fit_with_groups,
    get_input_kind,
    is_stateless,
    iter_estimators,
    iter_leaf_steps,
)
from histofeat._data import is_case
from histofeat.base import RowStep
from histofeat.datasets import Cohort

from ._model_input import IMAGE_COLUMNS


class StepRunner:
    """Applies steps of `model` to data from `cohort`. With `fit`, it fits a clone of each first.

    Frozen steps are never fitted. `fitted_step_names` lists the stateful steps that were.
    """

    def __init__(self, model: BaseEstimator, cohort: Cohort, *, fit: bool) -> None:
        self.model, self.cohort, self.fit = model, cohort, fit
        self.fitted_step_names: list[str] = []
        self._frozen_steps = [
            step
            for estimator in iter_estimators(model)
            if isinstance(estimator, FrozenEstimator)
            for column in IMAGE_COLUMNS
            for step in iter_leaf_steps(estimator, column)
        ]

    def get_images(self, column: str) -> list:
        """Return the cohort's rows, or the values of `column` if its `X` is a DataFrame."""
        X = self.cohort.X
        return list(X.get(column, []) if isinstance(X, pd.DataFrame) else X)

    def run_step(
        self, step: BaseEstimator, X: list, row_indices: np.ndarray
    ) -> tuple[BaseEstimator, list | np.ndarray]:
        """Return the applied step and its output. ``X[i]`` is from cohort row `row_indices[i]`."""
        if self.fit and step not in self._frozen_steps:
            if not is_stateless(step):
                self.fitted_step_names.append(type(step).__name__)
            y = None if self.cohort.y is None else np.asarray(self.cohort.y)[row_indices]
            step = fit_with_groups(step, X, y, np.asarray(self.cohort.groups)[row_indices])
        return step, step.transform(X)


def extract_mri_features(runner: StepRunner) -> tuple[pd.DataFrame, BaseEstimator] | None:
    """Return the radiomic features, indexed by cohort row, and their extractor.

    Return None if the cohort has no MRI, or the model no stateless extractor for it.
    """
    cases, steps = runner.get_images("mri"), list(iter_leaf_steps(runner.model, "mri"))
    row_indices = np.flatnonzero(list(map(is_case, cases)))
    index = next((i for i, step in enumerate(steps) if not isinstance(step, RowStep)), None)
    if not row_indices.size or index is None:
        return None
    extractor = steps[index]
    if get_input_kind(extractor) != "mri" or not is_stateless(extractor):
        return None
    X = [cases[row] for row in row_indices]
    for step in steps[:index]:
        X = list(runner.run_step(step, X, row_indices)[1])
    values = np.asarray(runner.run_step(extractor, X, row_indices)[1])
    return pd.DataFrame(values, row_indices, extractor.get_feature_names_out()), extractor
