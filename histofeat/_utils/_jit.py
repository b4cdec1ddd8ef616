"""The Numba decorators of every compiled kernel, and their on-disk cache."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache, NullCache
from numba.core.dispatcher import Dispatcher

# No kernel is called from C, and compiling an entry point for that takes time.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function: cached on disk, free of the GIL, and with NumPy's division rules."""
    return _create_dispatcher(function)


def float_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile like `kernel`, and let floating-point sums be reordered so that they vectorize.

    A copy within a calling kernel may be reordered differently, and which copy runs depends on what
    was cached. Call such sums from Python where their last digits must not vary.
    """
    return _create_dispatcher(function, fastmath={"reassoc", "contract", "nsz"})


def _create_dispatcher(function: Callable[..., Any], **options: object) -> Callable[..., Any]:
    dispatcher = numba.njit(function, **_OPTIONS, **options)
    if isinstance(dispatcher, Dispatcher):  # NUMBA_DISABLE_JIT returns the function itself.
        dispatcher._cache = _KernelCache(dispatcher)
    return dispatcher


class _KernelCache(NullCache):
    """A disk cache that is keyed by a kernel's transitive dependencies, and opened on first use.

    Numba's ``cache=True`` checks only the kernel's own source file, although callees and constants
    are compiled into it, and raises at import if no cache directory is writable.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    @cached_property
    def _disk_cache(self) -> FunctionCache | NullCache:
        description = "\n".join(_describe_value(self._dispatcher, set()))
        digest = hashlib.sha256(description.encode()).hexdigest()[:16]

        class DigestCacheImpl(CompileResultCacheImpl):
            def get_filename_base(self, fullname: str, abiflags: str) -> str:
                return f"{super().get_filename_base(fullname, abiflags)}.{digest}"

        class DigestCache(FunctionCache):
            _impl_class = DigestCacheImpl

        try:
            return DigestCache(self._dispatcher.py_func)
        except RuntimeError:  # No cache directory is writable.
            return NullCache()

    def load_overload(self, signature: object, target_context: object) -> object:
        return self._disk_cache.load_overload(signature, target_context)

    def save_overload(self, signature: object, compile_result: object) -> None:
        if self._disk_cache.cache_path is None:
            return
        # A full disk must not fail the call: the kernel is already compiled in memory.
        with suppress(OSError):
            self._disk_cache.save_overload(signature, compile_result)
            self._delete_stale_files()

    def _delete_stale_files(self) -> None:
        """Delete this kernel's cache files that have another digest or line number."""
        filename_base = self._disk_cache._impl.filename_base
        kernel_name = filename_base.partition("-")[0]
        for path in Path(self._disk_cache.cache_path).glob(f"{kernel_name}-*.nb[ic]"):
            if not path.name.startswith(filename_base):
                path.unlink(missing_ok=True)


def _describe_value(value: object, visited: set[Dispatcher]) -> Iterator[str]:
    """Yield process-independent text for all that Numba compiles in from a global `value`."""
    match value:
        case Dispatcher():
            yield value.py_func.__qualname__
            if value not in visited:
                visited.add(value)
                function = value.py_func
                options = tuple(sorted(value.targetoptions.items()))
                closure = tuple(cell.cell_contents for cell in function.__closure__ or ())
                yield from _describe_value((options, function.__defaults__, closure), visited)
                yield from _describe_code(function.__code__, function.__globals__, visited)
        case np.ndarray():
            yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
        case tuple():
            yield f"tuple {len(value)} {getattr(value, '_fields', '')}"
            for item in value:
                yield from _describe_value(item, visited)
        case set() | frozenset():
            yield repr(sorted(map(repr, value)))
        case type():
            yield f"{value.__qualname__} {getattr(value, '_fields', '')}"
        case int() | float() | complex() | str() | bytes() | slice() | np.generic() | np.dtype():
            yield repr(value)
        case _:
            yield getattr(value, "__name__", type(value).__name__)


def _describe_code(
    code: CodeType, namespace: dict[str, object], visited: set[Dispatcher]
) -> Iterator[str]:
    """Yield text for the bytecode, literals and referenced globals of `code`."""
    yield f"{code.co_code.hex()} {code.co_names} {code.co_varnames}"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _describe_code(constant, namespace, visited)
        else:
            yield from _describe_value(constant, visited)
    for name in code.co_names:
        value = namespace.get(name)
        # A library's attributes are skipped, as they depend on which submodules are imported.
        if isinstance(value, ModuleType) and _is_in_same_package(value, namespace):
            value = tuple(vars(value).get(attribute) for attribute in code.co_names)
        yield from _describe_value(value, visited)


def _is_in_same_package(module: ModuleType, namespace: dict[str, object]) -> bool:
    return module.__name__.partition(".")[0] == str(namespace["__name__"]).partition(".")[0]
