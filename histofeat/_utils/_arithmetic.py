"""Float32 operations for kernels, which round identically on every processor."""

from collections.abc import Callable

import numpy as np
from numba import float32
from numba.core.typing import Signature
from numba.extending import intrinsic

from ._jit import kernel


@intrinsic
def multiply_add(
    typing_context: object, left: object, right: object, addend: object
) -> tuple[Signature, Callable[..., object]]:
    """Return ``left * right + addend`` as float32, rounded once. Call it only from a kernel."""
    return float32(float32, float32, float32), lambda _, builder, __, args: builder.fma(*args)


@kernel
def round_to_uint8(value: np.float32) -> np.uint8:
    """Return the nearest integer from 0 to 255."""
    return np.uint8(np.int32(min(max(np.rint(value), np.float32(0)), np.float32(255))))
