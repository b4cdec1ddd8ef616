"""Stores of per-image results. They are outside the estimators, so they survive `clone`."""

import io
import os
import threading
import warnings

import numpy as np
import xxhash
from cachetools import LRUCache

from histofeat._utils import write_atomically
from histofeat.exceptions import ParameterError

type CacheOption = bool | str | os.PathLike[str]

MEMORY_LIMIT = 512 * 2**20
_ENTRY_OVERHEAD = 320  # bytes for a key, an array header and a dictionary slot
_CHECKSUM_SIZE = 16


class MemoryStore:
    """A thread-safe LRU cache of arrays in this process, of at most `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self._entries: LRUCache[bytes, np.ndarray] = LRUCache(limit, _get_entry_size)
        self._lock = threading.Lock()

    def get(self, key: bytes) -> np.ndarray | None:
        """Return the read-only array stored under `key`, or None."""
        with self._lock:
            return self._entries.get(key)

    def put(self, key: bytes, value: np.ndarray) -> None:
        """Store a copy of `value`, unless it alone exceeds the limit."""
        if _get_entry_size(value) > self._entries.maxsize:
            return
        value = value.copy()
        value.setflags(write=False)
        with self._lock:
            self._entries[key] = value

    def clear(self) -> None:
        """Remove all entries."""
        with self._lock:
            self._entries.clear()


def _get_entry_size(value: np.ndarray) -> int:
    return value.nbytes + _ENTRY_OVERHEAD


class DiskStore:
    """A cache of arrays in a directory that processes and runs can share.

    An entry is one file: a checksum, a line with the dtype and shape, and the raw values. Entries
    are written atomically, and one with an invalid checksum is a cache miss.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = os.path.abspath(os.path.expanduser(directory))
        os.makedirs(self.directory, exist_ok=True)

    def get(self, key: bytes) -> np.ndarray | None:
        """Return the read-only array stored under `key`, or None if it is missing or corrupt."""
        try:
            with io.FileIO(self._get_entry_path(key)) as file:
                entry = file.readall()
        except OSError:
            return None
        checksum, body = entry[:_CHECKSUM_SIZE], entry[_CHECKSUM_SIZE:]
        if checksum != xxhash.xxh3_128_digest(key + body):
            return None
        header, _, values = body.partition(b"\n")
        dtype, *shape = header.decode().split()
        return np.frombuffer(values, dtype).reshape([int(length) for length in shape])

    def put(self, key: bytes, value: np.ndarray) -> None:
        """Store `value`. If the disk is full or read-only, warn instead of raising."""
        header = " ".join([value.dtype.str, *map(str, value.shape)])
        body = header.encode() + b"\n" + value.tobytes()
        path = self._get_entry_path(key)
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_atomically(path, xxhash.xxh3_128_digest(key + body) + body)
        except OSError as error:
            message = (
                f"Results are not being cached in {self.directory}: {error.strerror or error}."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _get_entry_path(self, key: bytes) -> str:
        name = xxhash.xxh3_128_hexdigest(key)
        return f"{self.directory}/{name[:2]}/{name[2:]}"


type Store = MemoryStore | DiskStore
_memory_store = MemoryStore(MEMORY_LIMIT)


def open_store(cache: CacheOption) -> Store | None:
    """Return the store that an estimator's `cache` parameter selects, or None for no caching."""
    if isinstance(cache, bool | np.bool_):
        return _memory_store if cache else None
    if isinstance(cache, str | os.PathLike):
        return DiskStore(cache)
    raise ParameterError(
        f"cache must be True, False or a directory, not {cache!r}.", parameter="cache"
    )


def clear_cache() -> None:
    """Empty this process's in-memory cache. To empty a cache directory, delete it.

    Examples
    --------
    >>> clear_cache()
    """
    _memory_store.clear()
