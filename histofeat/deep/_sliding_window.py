"""Dense prediction for an image or volume of any size, by blending overlapping windows."""

from collections.abc import Callable
from functools import reduce
from itertools import batched, product

import torch
from torch import Tensor

_RELATIVE_SIGMA = 1 / 8  # of the Gaussian weights, as a fraction of the window size
_MIN_WEIGHT = 1e-3  # keeps the corners of a window from underflowing


def predict_sliding_window(
    predict: Callable[[Tensor], Tensor], inputs: Tensor, size: int, overlap: float, batch_size: int
) -> Tensor:
    """Return the Gaussian-weighted mean of `predict` over overlapping windows.

    Parameters
    ----------
    predict : callable
        Maps windows of shape (n_windows, in_channels, size, ...) to outputs of shape
        (n_windows, out_channels, size, ...).
    inputs : tensor of shape (1, in_channels, *shape)
        An axis shorter than `size` is padded with zeros at both ends.
    size : int
        The side length of a window.
    overlap : float
        The fraction of `size` by which adjacent windows overlap. The last window along an axis is
        aligned with the end of the axis, and may overlap by more.
    batch_size : int
        The maximum number of windows per call of `predict`.

    Returns
    -------
    tensor of shape (out_channels, *shape)
    """
    inputs, unpadded_region = _pad_to_window(inputs, size)
    shape = inputs.shape[2:]
    stride = max(1, int(size * (1 - overlap)))
    regions = product(*(_get_window_slices(length, size, stride) for length in shape))
    weights = _make_gaussian_weights(size, len(shape), inputs.device)
    weighted_sum, weight_sum = None, weights.new_zeros(shape)
    for batch in batched(regions, batch_size, strict=False):
        outputs = predict(torch.cat([inputs[..., *region] for region in batch])) * weights
        if weighted_sum is None:
            weighted_sum = outputs.new_zeros((outputs.shape[1], *shape))
        for region, output in zip(batch, outputs, strict=True):
            weighted_sum[:, *region] += output
            weight_sum[region] += weights
    assert weighted_sum is not None
    return weighted_sum.div_(weight_sum)[:, *unpadded_region]


def _pad_to_window(inputs: Tensor, size: int) -> tuple[Tensor, list[slice]]:
    """Return `inputs` centered in at least `size` zeros per axis, and the slices that undo this."""
    padding: list[int] = []
    region = []
    for length in inputs.shape[2:]:
        deficit = max(size - length, 0)
        padding[:0] = deficit // 2, deficit - deficit // 2  # torch lists the last axis first
        region.append(slice(deficit // 2, deficit // 2 + length))
    return (torch.nn.functional.pad(inputs, padding) if any(padding) else inputs), region


def _get_window_slices(length: int, size: int, stride: int) -> list[slice]:
    last_start = length - size
    return [slice(start, start + size) for start in (*range(0, last_start, stride), last_start)]


def _make_gaussian_weights(size: int, ndim: int, device: torch.device) -> Tensor:
    offsets = torch.arange(size, dtype=torch.float32, device=device) - (size - 1) / 2
    profile = torch.exp(offsets**2 / (-2 * (_RELATIVE_SIGMA * size) ** 2))
    weights = reduce(lambda result, factor: result[..., None] * factor, [profile] * ndim)
    return weights.clamp(min=_MIN_WEIGHT)
