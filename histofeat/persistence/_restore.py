"""Migrate and validate the objects of a model after skops has constructed them."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from types import FunctionType, ModuleType, NoneType

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.tree._tree import Tree

from ._errors import RestoreError
from ._grids import migrate_grids
from ._migrations import MIGRATIONS, Migration, Version
from ._registry import get_full_name

_LEAF_TYPES = (type, FunctionType, ModuleType, str, int, float, NoneType)


def restore_model(model: object, sklearn_version: Version) -> None:
    """Migrate `model` in place from `sklearn_version`, which saved it, to the installed version."""
    objects = list(_iter_objects(model, set()))
    for value in objects:
        _check_tree(value)
    estimators = [value for value in objects if isinstance(value, BaseEstimator)]
    _fill_default_parameters(estimators)
    for migration in MIGRATIONS:
        if sklearn_version < migration.version:
            # Grids first: their conversion reads the earlier parameters of their estimators.
            _apply_to_each(migrate_grids, estimators, migration)
            _apply_to_each(_migrate_instance, objects, migration)
    for estimator in estimators:
        # scikit-learn 1.9 stores a list, and removing its own callbacks may have left none.
        if "_skl_callbacks" in vars(estimator):
            estimator._set_callbacks(list(estimator._skl_callbacks))


def _check_tree(value: object) -> None:
    """Raise ValueError if `value` is a tree with an invalid index: scikit-learn checks none."""
    if isinstance(value, Tree):
        is_split = value.children_left != -1
        _check_children(is_split, value.children_left, value.children_right)
        features = value.feature[is_split]
        if not ((features >= 0) & (features < value.n_features)).all():
            raise ValueError("a decision tree has a feature index that is out of range")
    elif isinstance(value, TreePredictor):
        _check_children(value.nodes["is_leaf"] == 0, value.nodes["left"], value.nodes["right"])


def _check_children(is_split: np.ndarray, *child_indices: np.ndarray) -> None:
    parents = np.flatnonzero(is_split)
    for children in child_indices:
        if not ((parents < children[parents]) & (children[parents] < len(is_split))).all():
            raise ValueError("a decision tree has a child index that is out of range")


def _apply_to_each[T](
    migrate: Callable[[T, Migration], None], instances: list[T], migration: Migration
) -> None:
    for instance in instances:
        try:
            migrate(instance, migration)
        except Exception as error:
            raise RestoreError(get_full_name(type(instance)), repr(error)) from error


def _migrate_instance(instance: object, migration: Migration) -> None:
    if not isinstance(instance, migration.classes):
        return
    state = vars(instance)
    if migration.update_attributes is not None:
        migration.update_attributes(state)
    if (old := migration.get_old_parameters(instance)) is not None:
        for name in old:
            del state[name]
        state.update(migration.convert_parameters(old))
        _fill_default_parameters([instance])


def _fill_default_parameters(estimators: Iterable[object]) -> None:
    """Give the parameters that are newer than the file their default values."""
    for estimator in estimators:
        cls: type = type(estimator)
        for name, default in _get_default_parameters(cls).items():
            vars(estimator).setdefault(name, default)


@cache
def _get_default_parameters(cls: type) -> dict[str, object]:
    """Return the defaults of the first base class that belongs to histofeat or scikit-learn."""
    base = next(
        base for base in cls.__mro__ if base.__module__.startswith(("histofeat.", "sklearn."))
    )
    return {
        name: parameter.default
        for name, parameter in inspect.signature(base.__init__).parameters.items()  # type: ignore[misc]
        if parameter.default is not parameter.empty and not hasattr(cls, name)
    }


def _iter_objects(value: object, visited_ids: set[int]) -> Iterator[object]:
    """Yield `value` and every object in its attributes and containers, once each."""
    if id(value) in visited_ids or isinstance(value, _LEAF_TYPES):
        return
    visited_ids.add(id(value))
    yield value
    children: Iterable[object]
    if isinstance(value, np.ndarray):
        children = np.ma.getdata(value).flat if value.dtype == object else ()
    elif isinstance(value, list | tuple):
        children = value
    else:
        children = (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()
    for child in children:
        yield from _iter_objects(child, visited_ids)
