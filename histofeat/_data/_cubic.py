"""Cubic resampling that gives the same pixels on every processor.

`cv2.resize` differs by one level between instruction sets, which changes the seed of
`Pixels.random`. The order of operations here matches its AVX2 path in all but a few values.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from histofeat._utils import kernel, multiply_add, round_to_uint8

from ._conversion import as_read_only

_TAP_COUNT = 4
_BORDER = 2  # Taps reach this many pixels beyond each edge.
_LANE_COUNT = 4  # All channels of a pixel are interpolated in one vector.


def resize_cubic(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resample a uint8 image of up to 4 channels to (width, height), with Keys' a = -0.75."""
    height, width = image.shape[:2]
    rows = as_read_only(image).reshape(height, -1)
    resampled = _interpolate_image(
        rows,
        rows.shape[1] // width,
        *_compute_taps(width, size[0]),
        *_compute_taps(height, size[1]),
    )
    return resampled.reshape(size[1], size[0], *image.shape[2:])


@lru_cache(maxsize=256)
def _compute_taps(input_length: int, output_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first input index, and the weights, for each output index."""
    positions = (np.arange(output_length)[:, None] + 0.5) * input_length / output_length - 0.5
    indices = np.floor(positions) + np.arange(-1, _TAP_COUNT - 1)
    distance = np.abs(positions - indices)
    near = (1.25 * distance - 2.25) * distance * distance + 1
    far = ((3.75 - 0.75 * distance) * distance - 6) * distance + 3
    return indices[:, 0].astype(np.int64), np.where(distance <= 1, near, far).astype(np.float32)


@kernel
def _interpolate_image(
    image: np.ndarray,
    channel_count: int,
    first_columns: np.ndarray,
    column_weights: np.ndarray,
    first_rows: np.ndarray,
    row_weights: np.ndarray,
) -> np.ndarray:
    """Interpolate each input row into a ring buffer, and then interpolate between its rows."""
    out = np.empty((len(first_rows), len(first_columns) * channel_count), np.uint8)
    padded = np.zeros(image.shape[1] + 2 * _BORDER * channel_count + _LANE_COUNT, np.float32)
    ring = np.empty((_TAP_COUNT, out.shape[1] + _LANE_COUNT), np.float32)
    next_row = first_rows[0]
    for y, first_row in enumerate(first_rows):
        for row in range(max(next_row, first_row), first_row + _TAP_COUNT):
            _pad_row(image[min(max(row, 0), len(image) - 1)], channel_count, padded)
            target = ring[row % _TAP_COUNT]
            for x, first_column in enumerate(first_columns):
                weights = column_weights[x]
                _interpolate_pixel(
                    padded,
                    (first_column + _BORDER) * channel_count,
                    channel_count,
                    (weights[0], weights[1], weights[2], weights[3]),
                    target,
                    x * channel_count,
                )
        next_row = first_row + _TAP_COUNT
        _interpolate_rows(ring, first_row, row_weights[y], out[y])
    return out


@kernel
def _pad_row(row: np.ndarray, channel_count: int, padded: np.ndarray) -> None:
    """Copy `row` into `padded`, and repeat its first and last pixel `_BORDER` times."""
    interior = padded[_BORDER * channel_count :]
    for i in range(row.size):
        interior[i] = row[i]
    for offset in range(0, _BORDER * channel_count, channel_count):
        for channel in range(channel_count):
            padded[offset + channel] = row[channel]
            interior[row.size + offset + channel] = row[channel - channel_count]


@kernel
def _interpolate_rows(
    ring: np.ndarray, first_row: int, weights: np.ndarray, out: np.ndarray
) -> None:
    row0, row1 = ring[first_row % _TAP_COUNT], ring[(first_row + 1) % _TAP_COUNT]
    row2, row3 = ring[(first_row + 2) % _TAP_COUNT], ring[(first_row + 3) % _TAP_COUNT]
    weight0, weight1, weight2, weight3 = weights[0], weights[1], weights[2], weights[3]
    for i in range(out.size):
        value = multiply_add(weight1, row1[i], weight0 * row0[i])
        value = multiply_add(weight3, row3[i], multiply_add(weight2, row2[i], value))
        out[i] = round_to_uint8(value)


@intrinsic
def _interpolate_pixel(
    typing_context: object,
    source: types.Array,
    start: types.Integer,
    stride: types.Integer,
    weights: types.UniTuple,
    target: types.Array,
    target_start: types.Integer,
) -> tuple[Signature, Callable[..., None]]:
    """Set ``target[target_start + i]`` to ``Σ weights[k] * source[start + k * stride + i]``.

    It does so for each i below `_LANE_COUNT`, without bounds checks. Numba does not vectorize a
    loop over so few channels.
    """

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> None:
        vector = ir.VectorType(ir.FloatType(), _LANE_COUNT)
        fused_multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fma.v{_LANE_COUNT}f32"
        )

        def get_pointer(argument: int, index: ir.Value) -> ir.Value:
            array = context.make_array(signature.args[argument])(context, builder, args[argument])
            return builder.bitcast(builder.gep(array.data, [index]), vector.as_pointer())

        index, total = args[1], vector(None)  # None is zero.
        for weight in cgutils.unpack_tuple(builder, args[3]):
            broadcast = vector(None)
            for lane in range(_LANE_COUNT):
                broadcast = builder.insert_element(broadcast, weight, cgutils.int32_t(lane))
            values = builder.load(get_pointer(0, index), align=4)
            total = builder.call(fused_multiply_add, [broadcast, values, total])
            index = builder.add(index, args[2])
        builder.store(total, get_pointer(4, args[5]), align=4)

    return types.void(source, types.intp, types.intp, weights, target, types.intp), generate_code
