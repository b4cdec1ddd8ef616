"""Copy a model without its identifying data, and reject values that a file cannot store."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from enum import Enum
from functools import partial
from io import IOBase
from types import FunctionType, GeneratorType, MethodType, ModuleType
from typing import cast

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.base import BaseEstimator

from histofeat._data import BaseVolumes, Source, Tile, is_case
from histofeat._utils import NOT_SAVED
from histofeat.base import Extractor, RowStep
from histofeat.io import Slide
from histofeat.preprocessing import Normalizer

from ._grids import GRID_ATTRIBUTES, RESULT_ATTRIBUTES
from ._node_migrations import is_builtin_callback
from ._registry import get_full_name, get_stateless_splitters, is_splitter


def sanitize_model(model: BaseEstimator) -> BaseEstimator:
    """Return a copy of `model` that is safe to store. Numeric arrays are shared, not copied."""
    return _Sanitizer().copy_value(model, type(model).__name__)


def _sanitize_parameter(name: str, value: object) -> object:
    """Return the value to store for a parameter. No replaced value affects a prediction."""
    name = name.rpartition("__")[2]
    if name == "cache" and isinstance(value, str | os.PathLike):
        return True
    if name == "memory" and (isinstance(value, str | os.PathLike) or hasattr(value, "cache")):
        return None
    if name == "reference":
        is_learned = isinstance(value, str) and value == "learn"
        return value if value is None or is_learned else NOT_SAVED
    if name == "cv" and isinstance(value, Iterable) and not isinstance(value, str):
        return NOT_SAVED
    return _remove_stateful_splitter(value)


def _remove_stateful_splitter(value: object) -> object:
    """Return `NOT_SAVED` for a splitter that may store row indices or patient ids, else `value`."""
    if isinstance(value, BaseEstimator) or not is_splitter(type(value)):
        return value
    return value if type(value) in get_stateless_splitters() else NOT_SAVED


def _sanitize_candidates(name: str, values: object) -> object:
    """Sanitize the values that a search tries for `name`. A distribution cannot load safely."""
    if hasattr(values, "rvs"):
        return [NOT_SAVED]
    if not isinstance(values, Iterable):
        return values
    originals = list(np.ma.getdata(values) if isinstance(values, np.ma.MaskedArray) else values)
    sanitized = [_sanitize_parameter(name, value) for value in originals]
    if all(new is old for new, old in zip(sanitized, originals, strict=True)):
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.MaskedArray(np.fromiter(sanitized, object), values.mask)
    return sanitized


def _map_entries(function: Callable[[str, object], object], mappings: object) -> object:
    """Replace each value of a dict, or of a sequence of dicts, by ``function(key, value)``."""
    if isinstance(mappings, list | tuple):
        return [_map_entries(function, mapping) for mapping in mappings]
    if isinstance(mappings, dict):
        return {name: function(str(name), value) for name, value in mappings.items()}
    return mappings


def _sanitize_result_column(name: str, column: object) -> object:
    if name.startswith("param_"):
        return _sanitize_candidates(name.removeprefix("param_"), column)
    return _map_entries(_sanitize_parameter, column) if name == "params" else column


def _sanitize_attribute(instance: object, name: str, value: object) -> object:
    """Return the value to store for the attribute `name` of `instance`."""
    if name == "owner" and type(instance).__name__.endswith("MetadataRequest"):
        return value if isinstance(value, str) else type(value).__name__  # breaks a cycle
    if not isinstance(instance, BaseEstimator):
        return value
    if name == "_skl_callbacks" and isinstance(value, Iterable):
        # scikit-learn's callbacks only report on a fit, and hold a socket's path and key.
        return [item for item in value if not is_builtin_callback(get_full_name(type(item)))]
    if name in GRID_ATTRIBUTES:
        return _map_entries(_sanitize_candidates, value)
    if name == "best_params_":
        return _map_entries(_sanitize_parameter, value)
    if name in RESULT_ATTRIBUTES:
        return _map_entries(_sanitize_result_column, value)
    # A user-defined estimator may need a parameter with one of these names to predict.
    if name == "reference":
        is_builtin = isinstance(instance, Normalizer)
    elif name == "cache" and isinstance(instance, Extractor | RowStep):
        is_builtin = True
    else:
        is_builtin = type(instance).__module__.startswith(("histofeat.", "sklearn."))
    return _sanitize_parameter(name, value) if is_builtin else _remove_stateful_splitter(value)


def _get_rejection_reason(value: object) -> str | None:
    """Return why `value` cannot be stored and the remedy, or None if it can be stored."""
    is_rgb = (
        isinstance(value, np.ndarray)
        and value.dtype == np.uint8
        and value.ndim > 2
        and value.shape[-1] in (3, 4)
    )
    remedy = "which a model file never stores. Store only the statistics that fit computes from it"
    if is_rgb or isinstance(value, Tile | Slide | Source | Image.Image):
        return f"is an image, {remedy}"
    is_volume = type(value).__module__.startswith("SimpleITK") or isinstance(value, BaseVolumes)
    if not isinstance(value, type) and (is_volume or is_case(value)):
        return f"is an MRI, {remedy}"
    if isinstance(value, os.PathLike) or _is_existing_absolute_path(value):
        return "is a path, which a model file never stores. Pass the file's values instead"
    if isinstance(value, pd.Series | pd.DataFrame):
        return "is a pandas table, whose index may contain patient ids. Use an array or a dict"
    if isinstance(value, GeneratorType | IOBase | ModuleType):
        return f"is a {type(value).__name__}, which cannot be serialized. Remove the attribute"
    definition = value if isinstance(value, FunctionType | type) else type(value)
    imported = getattr(sys.modules.get(definition.__module__), definition.__name__, None)
    is_nested = definition.__qualname__ != definition.__name__
    if imported is not definition and (definition is value or is_nested):
        description = "a lambda" if definition.__name__ == "<lambda>" else definition.__qualname__
        return (
            f"is {description}, which cannot be imported by name, and a model file stores no code. "
            "Define it with def or class at the top level of a module"
        )
    return None


def _is_existing_absolute_path(value: object) -> bool:
    if not isinstance(value, str) or not value.strip("/\\"):  # a separator is not a path
        return False
    return os.path.isabs(value) and os.path.exists(value)


class _Sanitizer:
    """One traversal of a model. An object that the model references twice is copied once."""

    def __init__(self) -> None:
        # Each original is retained, so that the id of a temporary object is not reused.
        self._copies: dict[int, tuple[object, object]] = {}
        self._visited_ids: set[int] = set()

    def copy_value(self, value: object, location: str) -> object:
        """Return the sanitized copy of `value`, which errors refer to as `location`."""
        if id(value) not in self._copies:
            if id(value) in self._visited_ids:
                raise ValueError(f"{location} is a circular reference, which cannot be stored.")
            self._visited_ids.add(id(value))
            self._copies[id(value)] = value, self._build_copy(value, location)
        return self._copies[id(value)][1]

    def _build_copy(self, value: object, location: str) -> object:
        if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray) or (
            isinstance(value, pd.Series) and value.dtype == bool
        ):
            return self.copy_value(value.tolist(), location)  # selected columns or categories
        if reason := _get_rejection_reason(value):
            raise ValueError(f"{location} {reason}.")
        if isinstance(value, np.ndarray):
            return self._copy_array(value, location)
        if isinstance(value, dict):
            return self._copy_dict(value, location)
        if isinstance(value, list | tuple | set | frozenset):
            items = [self.copy_value(item, f"{location}[{i}]") for i, item in enumerate(value)]
            return getattr(value, "_make", type(value))(items)
        if isinstance(value, partial):
            return self._copy_partial(value, location)
        if isinstance(value, MethodType):
            return MethodType(value.__func__, self.copy_value(value.__self__, location))
        if hasattr(value, "__qualname__") or isinstance(value, Enum | np.ufunc):
            return value
        return self._copy_instance(value, location) if hasattr(value, "__dict__") else value

    def _copy_partial(self, function: partial[object], location: str) -> partial[object]:
        wrapped = cast("Callable[..., object]", self.copy_value(function.func, location))
        arguments = [self.copy_value(item, location) for item in function.args]
        keywords = {name: self.copy_value(v, location) for name, v in function.keywords.items()}
        return partial(wrapped, *arguments, **keywords)

    def _copy_array(self, array: np.ndarray, location: str) -> np.ndarray:
        if array.dtype != object:
            return array
        copy = array.copy()
        items = np.ma.getdata(copy)
        for index in np.ndindex(array.shape):
            items[index] = self.copy_value(items[index], f"{location}{list(index)}")
        return copy

    def _copy_dict(self, mapping: dict[object, object], location: str) -> dict[object, object]:
        copy = type(mapping)()
        if isinstance(mapping, defaultdict) and isinstance(copy, defaultdict):
            copy.default_factory = self.copy_value(mapping.default_factory, location)  # type: ignore[assignment]
        for key, item in mapping.items():
            if not isinstance(key, str | int | float | np.number | np.bool_):
                raise ValueError(f"{location} has the key {key!r:.40}. Use strings or numbers.")
            # skops reads the key False back as True, so the equal integer is stored.
            is_flag = isinstance(key, bool | np.bool_)
            stored_key = int(key) if is_flag else self.copy_value(key, location)
            copy[stored_key] = self.copy_value(item, f"{location}[{key!r}]")
        return copy

    def _copy_instance(self, instance: object, location: str) -> object:
        state = instance.__getstate__()
        if isinstance(state, dict):
            if hasattr(type(instance), "_get_saved_parameters"):
                state = state | instance._get_saved_parameters()  # type: ignore[attr-defined]
            state = {
                name: self.copy_value(
                    _sanitize_attribute(instance, name, value), f"{location}.{name}"
                )
                for name, value in state.items()
            }
        else:
            state = self.copy_value(state, location)
        copy = type(instance).__new__(type(instance))
        if state is not None:
            set_state = getattr(
                type(copy), "__setstate__", lambda _, items: vars(copy).update(items)
            )
            set_state(copy, state)
        return copy
