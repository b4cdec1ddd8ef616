"""Two adjustments to glibc's reuse of freed memory. They do nothing with another C library."""

import ctypes
import os
import platform
from functools import cache

_BYTES_BETWEEN_TRIMS = 2**28
_bytes_since_trim = 0


@cache
def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@cache
def restore_malloc_thresholds() -> None:
    """Undo the setting of Dask's workers that allocates every image buffer with `mmap`.

    That setting doubles the time per tile. The thresholds set here are the maxima of glibc's
    dynamic adjustment.
    """
    if os.environ.get("MALLOC_TRIM_THRESHOLD_") == "65536" and (glibc := _load_glibc()):
        trim_threshold, mmap_threshold = -1, -3
        glibc.mallopt(trim_threshold, 64 * 2**20)
        glibc.mallopt(mmap_threshold, 32 * 2**20)


def release_aligned_buffers(byte_count: int) -> None:
    """Count `byte_count` freed bytes, and call `malloc_trim` after each `_BYTES_BETWEEN_TRIMS`.

    glibc may not reuse a freed aligned buffer for the next allocation of the same size. libvips
    allocates one per read, so the heap could grow by the total number of bytes read.
    """
    global _bytes_since_trim
    _bytes_since_trim += byte_count
    if _bytes_since_trim >= _BYTES_BETWEEN_TRIMS and (glibc := _load_glibc()):
        _bytes_since_trim = 0
        glibc.malloc_trim(0)
