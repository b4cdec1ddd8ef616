"""Find the estimators within an estimator. No other module walks an estimator's attributes."""

import copy
from collections import UserList, deque
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

type Replacer = Callable[[BaseEstimator], BaseEstimator]

_SCALAR_TYPES = (str, bytes, int, float, range, type, type(None))


def iter_estimators(
    model: object, *, fitted: bool = False, frozen: bool = True
) -> Iterator[BaseEstimator]:
    """Yield `model` and each estimator in its parameters once, search candidates included.

    With `fitted`, also yield the estimators in fitted attributes. With ``frozen=False``, yield a
    `FrozenEstimator` but not its content. A `model` that is not an estimator yields nothing.
    """
    visited_ids: set[int] = set()
    stack = [model] if _is_estimator(model) else []
    while stack:
        estimator = stack.pop()
        if id(estimator) in visited_ids:
            continue
        visited_ids.add(id(estimator))
        yield estimator
        if frozen or not isinstance(estimator, FrozenEstimator):
            stack += reversed(_list_children(estimator, fitted))


def replace_children(parent: object, replace: Replacer, *, fitted: bool = False) -> None:
    """Substitute ``replace(child)`` for each direct sub-estimator of `parent`, in place."""
    attributes = getattr(parent, "__dict__", {})
    for name, value in attributes.items():
        if fitted or not name.endswith("_"):
            replacement = _replace_within(value, replace, fitted)
            if replacement is not value:
                attributes[name] = replacement


def _list_children(parent: object, fitted: bool) -> list[BaseEstimator]:
    children: list[BaseEstimator] = []

    def record_child(child: BaseEstimator) -> BaseEstimator:
        children.append(child)
        return child

    replace_children(parent, record_child, fitted=fitted)
    return children


def _is_estimator(value: object) -> bool:
    return hasattr(type(value), "fit") and hasattr(value, "get_params")


def _may_hold_estimators(value: object) -> bool:
    """Return whether `value` is a distribution, a calibrator's fold, or a search's scorer."""
    return (
        hasattr(type(value), "rvs")
        or hasattr(type(value), "predict_proba")
        or "_estimator" in getattr(value, "__dict__", ())
    )


def _replace_within(value: object, replace: Replacer, fitted: bool) -> object:
    """Return `value`, or a copy of it if it is a container and `replace` changes an item."""
    if isinstance(value, _SCALAR_TYPES):
        return value
    if _is_estimator(value):
        return replace(value)
    if isinstance(value, np.ndarray | pd.Series):
        items = list(np.asarray(value).flat) if value.dtype == object else []
    elif isinstance(value, dict):
        items = list(value.values())
    elif isinstance(value, list | tuple | set | deque | UserList):
        items = list(value)
    else:
        if _may_hold_estimators(value):
            replace_children(value, replace, fitted=fitted)
        return value
    replacements = [_replace_within(item, replace, fitted) for item in items]
    if all(new is old for new, old in zip(replacements, items, strict=True)):
        return value
    if isinstance(value, dict):
        mapping = copy.copy(value)
        mapping.update(zip(value, replacements, strict=True))
        return mapping
    if isinstance(value, np.ndarray):
        return np.fromiter(replacements, object).reshape(value.shape)
    return type(value)(replacements)
