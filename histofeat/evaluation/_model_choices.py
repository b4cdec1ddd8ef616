"""What a fitted model chose: the features that its selectors kept, and its search's parameters."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from histofeat._compose import get_branches, get_delegate, get_fitted_steps, is_fitted

type ColumnNames = Sequence[str] | np.ndarray | None


def get_best_params(model: BaseEstimator) -> dict[str, object] | None:
    """Return the parameters that the outermost search at the end of `model` chose, if any."""
    final_step = model[-1] if isinstance(model, Pipeline) else model
    if (best_params := getattr(final_step, "best_params_", None)) is not None:
        return best_params
    delegate = _get_fitted_delegate(get_fitted_steps(model)[-1])
    return None if delegate is None else get_best_params(delegate)


def get_selected_features(model: BaseEstimator, input_names: ColumnNames) -> pd.Series | None:
    """Return, by feature name, whether the selectors in `model` kept it, if there are any."""
    steps = _list_steps(model)
    selections = [
        selection.add_prefix(
            f"{name}__" if getattr(step, "verbose_feature_names_out", True) else ""
        )
        for step in steps
        for name, estimator, _ in get_branches(step)
        if (selection := get_selected_features(estimator, None)) is not None
    ]
    if (selection := _trace_selection(steps, input_names)) is not None:
        selections.append(selection)
    return pd.concat(selections).groupby(level=0, sort=False).last() if selections else None


def get_output_names(step: BaseEstimator, input_names: ColumnNames) -> ColumnNames:
    """Return the names of a fitted step's output, or None if it or a step within it has none."""
    try:
        return step.get_feature_names_out(input_names)
    except AttributeError:
        return None


def _get_fitted_delegate(step: BaseEstimator) -> BaseEstimator | None:
    # A selector's delegate sees its output, and an ensemble's is an unfitted template.
    if not hasattr(step, "predict") or hasattr(step, "get_support"):
        return None
    delegate = get_delegate(step)
    return delegate if delegate is not None and is_fitted(delegate) else None


def _list_steps(model: BaseEstimator) -> list[BaseEstimator]:
    """Return the steps of `model`, with a last step that wraps a model replaced by its steps."""
    *steps, last_step = get_fitted_steps(model)
    delegate = _get_fitted_delegate(last_step)
    return steps + ([last_step] if delegate is None else _list_steps(delegate))


def _trace_selection(steps: list[BaseEstimator], names: ColumnNames) -> pd.Series | None:
    """Return, for each input column of the first selector, whether the last selector keeps it."""
    candidates, selected = None, None
    selector_indices = [index for index, step in enumerate(steps) if hasattr(step, "get_support")]
    for step in steps[: max(selector_indices, default=-1) + 1]:
        if not hasattr(step, "get_support"):
            names = get_output_names(step, names)
            continue
        support = step.get_support()
        if names is None:
            names = getattr(step, "feature_names_in_", [f"x{i}" for i in range(len(support))])
        # After a step that makes new columns, such as PCA, a selector chooses among those.
        if candidates is None or not set(names) <= set(candidates):
            candidates = names
        names = selected = np.asarray(names)[support]
    if selected is None:
        return None
    return pd.Series(pd.Index(candidates).isin(selected), index=candidates)
