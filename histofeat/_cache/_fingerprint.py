"""Cache keys: digests of all the inputs that a cached result depends on."""

import os
import time
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import cv2
import numpy as np
import xxhash
from sklearn.frozen import FrozenEstimator

# Attributes that control execution or validation, and do not affect the result.
_IGNORED_ATTRIBUTES = (
    "cache",
    "n_jobs",
    "training_mpp_",
    "training_roster_",
    "_training_record",
    "_sklearn_output_config",
    "_parent_callback_ctx",
)


class _UncacheableError(Exception):
    """Raised for a value whose changes cannot be detected."""


def hash_values(*values: object) -> bytes:
    """Hash primitive values: numbers, strings, bytes, and tuples or lists of them."""
    return xxhash.xxh3_128_digest(ascii(values).encode())


def hash_array(array: np.ndarray) -> bytes:
    """Hash an array's dtype, shape and content."""
    content = xxhash.xxh3_128_digest(np.ascontiguousarray(array).data)
    return hash_values(array.dtype.str, array.shape, content)


def hash_file_status(path: str) -> bytes:
    """Hash a file's path, inode, size and timestamps, without reading its content."""
    status = os.stat(path)
    # Two writes within one tick of the file system's clock have equal timestamps. Sleeping until
    # the tick ends makes any later write detectable. Integer-second timestamps indicate a coarse
    # clock, such as FAT's.
    timestamp_ns = max(status.st_mtime_ns, status.st_ctime_ns)
    tick_seconds = 0.02 if timestamp_ns % 10**9 else 2.0
    if 0 <= (age := time.time() - timestamp_ns / 1e9) < tick_seconds:
        time.sleep(tick_seconds - age)
    return hash_values(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def compute_fingerprint(value: object) -> bytes | None:
    """Hash the code, parameters and fitted state of an estimator or function.

    Return None, which disables caching, if `value` contains a user-defined or third-party class or
    function that declares no `version`.
    """
    try:
        return hash_values(_hash_library(), _serialize_value(value))
    except _UncacheableError:
        return None


@cache
def _hash_library() -> bytes:
    """Hash histofeat's source code, so that any edit or upgrade invalidates cached results."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    sources = [xxhash.xxh3_128_digest(file.read_bytes()) for file in files]
    return hash_values(sources, cv2.__version__, np.__version__)


def _serialize_value(value: Any) -> object:
    if isinstance(value, str) and "." in value and os.path.isfile(value):
        value = Path(value)
    if value is None or isinstance(value, bool | int | float | str | bytes | range | np.generic):
        return value
    if isinstance(value, list | tuple):
        return [_serialize_value(item) for item in value]
    if isinstance(value, os.PathLike):
        path = os.path.abspath(value)
        return hash_file_status(path) if os.path.isfile(path) else path
    if isinstance(value, dict):
        return [(repr(key), _serialize_value(item)) for key, item in value.items()]
    if isinstance(value, np.ndarray):
        return _serialize_value(value.tolist()) if value.dtype.hasobject else hash_array(value)
    if isinstance(value, FunctionType):
        closure_values = [cell.cell_contents for cell in value.__closure__ or ()]
        defaults = value.__defaults__, value.__kwdefaults__
        return (
            _serialize_definition(value),
            _serialize_bytecode(value.__code__),
            _serialize_value([closure_values, defaults]),
        )
    if isinstance(value, FrozenEstimator):
        return _serialize_value(value.estimator)
    if hasattr(value, "identity") and _is_histofeat_code(type(value)):
        return _require_identity(value.identity())
    definition = _serialize_definition(type(value))
    base_versions = [vars(base).get("version") for base in type(value).__mro__[1:]]
    state = {
        name: item for name, item in sorted(vars(value).items()) if name not in _IGNORED_ATTRIBUTES
    }
    methods = [] if _is_histofeat_code(type(value)) else vars(type(value)).values()
    bytecodes = [
        _serialize_bytecode(method.__code__)
        for method in methods
        if isinstance(method, FunctionType)
    ]
    return definition, base_versions, bytecodes, _serialize_value(state)


def _serialize_bytecode(code: CodeType) -> object:
    """Serialize a function's bytecode, to detect an edit that leaves `version` unchanged."""
    constants = [
        _serialize_bytecode(constant)
        if isinstance(constant, CodeType)
        else sorted(map(repr, constant))
        if isinstance(constant, frozenset)
        else constant
        for constant in code.co_consts
    ]
    return code.co_code, code.co_names, constants


def _require_identity(identity: bytes | None) -> bytes:
    if identity is None:
        raise _UncacheableError
    return identity


def _is_histofeat_code(definition: type | FunctionType) -> bool:
    return definition.__module__.startswith("histofeat.")


def _serialize_definition(definition: type | FunctionType) -> tuple[str, str, object]:
    # An inherited `version` does not cover the methods that a subclass overrides.
    version = vars(definition).get("version")
    if version is None and not _is_histofeat_code(definition):
        raise _UncacheableError
    return definition.__module__, definition.__qualname__, _serialize_value(version)
