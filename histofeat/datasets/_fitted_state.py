"""A digest of what a model has learned, to detect that it was refitted."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from numbers import Number
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from scipy.sparse import issparse
from sklearn.neighbors import BallTree, KDTree

from histofeat._cache import hash_array, hash_values

# Predicting changes generators and the counters of neighbor trees, whose data is stored twice.
_IGNORED_TYPES = (type, ModuleType, np.random.RandomState, np.random.Generator, KDTree, BallTree)
# Settings of execution, output format, callbacks and metadata routing.
_IGNORED_NAMES = ("n_jobs", "cache")
_IGNORED_PREFIXES = ("_skl", "_parent_callback", "_metadata_request")


def hash_fitted_state(model: object, ignored_names: Collection[str] = ()) -> bytes:
    """Hash the fitted attributes of `model` and of all estimators in it.

    Copying, pickling, predicting and setting parameters leave the digest unchanged.
    """
    hasher = xxhash.xxh3_128()
    for chunk in _StateSerializer({*ignored_names, *_IGNORED_NAMES}).serialize(model, True):
        hasher.update(chunk)
    return hasher.digest()


class _StateSerializer:
    """A depth-first traversal that yields the bytes of fitted values."""

    def __init__(self, ignored_names: Collection[str]) -> None:
        self._ignored_names = ignored_names
        self._ancestor_ids: set[int] = set()

    def serialize(self, value: Any, is_fitted: bool) -> Iterator[bytes]:
        """Yield the bytes of `value` if `is_fitted`, and else only those of estimators in it."""
        if isinstance(value, Number | str | bytes | bytearray | np.generic | None):
            if is_fitted:
                yield hash_values(value.item() if isinstance(value, np.generic) else value)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject and not value.dtype.names:
            if is_fitted:
                yield hash_array(np.ma.filled(value, 0).ravel().view(np.uint8))
        elif id(value) not in self._ancestor_ids and not isinstance(value, _IGNORED_TYPES):
            self._ancestor_ids.add(id(value))
            if hasattr(type(value), "fit") and hasattr(value, "__dict__"):
                yield from self._serialize_estimator(value)
            else:
                for child in self._list_children(value, is_fitted):
                    yield from self.serialize(child, is_fitted)
            self._ancestor_ids.remove(id(value))

    def _serialize_estimator(self, estimator: Any) -> Iterator[bytes]:
        attributes = self._select_attributes(vars(estimator))
        fitted_names = {name for name in attributes if "_" in (name[0], name[-1])}
        if not fitted_names and not type(estimator).__module__.startswith(
            ("sklearn.", "histofeat.")
        ):
            # A user-defined estimator may not follow the naming convention.
            parameters = (
                estimator.get_params(deep=False) if hasattr(estimator, "get_params") else {}
            )
            fitted_names = attributes.keys() - parameters.keys()
        for name, value in attributes.items():
            yield from self.serialize(value, name in fitted_names)

    def _list_children(self, value: Any, is_fitted: bool) -> Iterable[object]:
        if isinstance(value, np.ndarray):
            # The padding between the fields of a structured array is uninitialized.
            fields = value.dtype.names
            return [value[name] for name in fields] if fields else value.ravel().tolist()
        if isinstance(value, Mapping):
            return value.items()
        if isinstance(value, list | tuple):
            return value
        if not is_fitted:
            return ()
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, pd.Series | pd.DataFrame | pd.Index):
            return [value.to_numpy()]
        if issparse(value):
            matrix = value.tocsr().sorted_indices()
            return matrix.data, matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
        if hasattr(value, "detach"):  # a torch tensor
            return [value.detach().cpu().double().numpy()]
        if hasattr(value, "named_parameters"):  # a torch module
            return [vars(value).get(name) for name in ("_parameters", "_buffers", "_modules")]
        try:
            state = value.__getstate__()
        except TypeError:  # a lock or another handle
            return ()
        return self._select_attributes(state).values() if isinstance(state, dict) else [state]

    def _select_attributes(self, attributes: Mapping[str, object]) -> dict[str, object]:
        """Return the attributes by name, without parameters, private flags and caches."""
        return {
            name: value
            for name, value in sorted(attributes.items(), key=lambda item: item[0])
            if name not in self._ignored_names
            and not name.startswith(_IGNORED_PREFIXES)
            and not (name.startswith("_") and isinstance(value, Number | str | dict | None))
        }
