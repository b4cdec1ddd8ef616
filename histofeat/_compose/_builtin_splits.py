"""Estimator options that split rows at random inside `fit`, where no splitter can be supplied."""

from collections.abc import Iterator, Mapping

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

from histofeat._utils import as_list
from histofeat.exceptions import PatientLeakError

from ._traversal import iter_estimators

_EARLY_STOPPING_REMEDY = "Turn it off, and choose the number of iterations with GridSearchCV."
_REMEDY_BY_FLAG = {
    "probability": "Turn it off, and wrap the classifier in CalibratedClassifierCV.",
    "early_stopping": _EARLY_STOPPING_REMEDY,
}


def prevent_builtin_splits(model: BaseEstimator) -> None:
    """Disable automatic early stopping within `model`, and reject other random row splits.

    Raises `PatientLeakError` if such a split is requested explicitly, also in a search's grid.
    """
    for estimator in iter_estimators(model, frozen=False):
        params = getattr(estimator, "__dict__", {})
        if params.get("validation_fraction", 0) is None:  # stops on the training loss
            continue
        if isinstance(mode := params.get("early_stopping"), str) and mode == "auto":
            estimator.early_stopping = False
        for name, value in _iter_params(params):
            remedy = _REMEDY_BY_FLAG.get(name.rpartition("__")[2])
            if remedy and isinstance(value, bool | np.bool_) and value:
                raise _make_error(estimator, name, value, remedy)
        is_boosting = isinstance(estimator, GradientBoostingClassifier | GradientBoostingRegressor)
        if is_boosting and (value := estimator.n_iter_no_change) is not None:
            raise _make_error(estimator, "n_iter_no_change", value, _EARLY_STOPPING_REMEDY)


def _iter_params(params: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """Yield an estimator's parameters, and each value that it tries if it is a search."""
    yield from params.items()
    grids = params.get("param_grid", params.get("param_distributions", []))
    for grid in [grids] if isinstance(grids, Mapping) else as_list(grids):
        if isinstance(grid, Mapping):
            yield from ((name, value) for name in grid for value in as_list(grid[name]))


def _make_error(
    estimator: BaseEstimator, name: str, value: object, remedy: str
) -> PatientLeakError:
    return PatientLeakError(
        f"{name}={value} in {type(estimator).__name__} splits the training rows at random, so one "
        f"patient's rows would be on both sides. {remedy}",
        parameter=name,
    )
