"""The kind of row, and the columns, that a model takes."""

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing

from histofeat._compose import collect_input_kinds, get_branches, iter_estimators, iter_leaf_steps
from histofeat.preprocessing import TileSampler

IMAGE_COLUMNS = "slides", "mri"


def takes_patients(model: BaseEstimator) -> bool:
    """Return whether a row for `model` is all of a patient's images, rather than one tile."""
    return bool(collect_input_kinds(model) & {"bag", "mri"})


def takes_mri(model: BaseEstimator | None) -> bool:
    """Return whether `model` has a step for MRI cases."""
    return "mri" in collect_input_kinds(model)


def takes_table(model: BaseEstimator) -> bool:
    """Return whether `model` selects a patient's slides or MRI from the columns of a DataFrame."""
    return any(
        branch.columns is not None and takes_patients(branch.estimator)
        for estimator in iter_estimators(model)
        for branch in get_branches(estimator)
    )


def find_tile_sampler(model: BaseEstimator) -> TileSampler | None:
    """Return the first `TileSampler` within `model`, or None."""
    return next((step for step in iter_estimators(model) if isinstance(step, TileSampler)), None)


def find_clinical_columns(model: BaseEstimator, X: object) -> list[str]:
    """Return the non-image columns of `X` that `model` uses.

    Other columns are omitted, because they may contain identifying data.
    """
    if not isinstance(X, pd.DataFrame) or X.columns.intersection(IMAGE_COLUMNS).empty:
        return []
    names: list[str] = []
    for branch in get_branches(next(iter_leaf_steps(model))):
        columns = branch.columns(X) if callable(branch.columns) else branch.columns
        if isinstance(columns, str):
            names.append(columns)
        elif columns is not None:
            try:
                names += list(pd.DataFrame(_safe_indexing(X, columns, axis=1)))
            except ValueError:  # an external cohort may lack all columns of a branch
                continue
    return [name for name in dict.fromkeys(names) if name in X and name not in IMAGE_COLUMNS]
