"""`Weights`: a network's ``state_dict`` as NumPy arrays."""

import threading
from collections.abc import Callable, Hashable
from typing import Self

import numpy as np
import torch
from cachetools import LRUCache, cached

from histofeat._cache import hash_array, hash_values

from ._device import Runtime, use_seed

_MAX_CACHED_MODULES = 6  # an ensemble of five, and a classifier


class Weights:
    """An immutable copy of a network's state. Estimators store it instead of torch objects.

    Parameters
    ----------
    network : torch.nn.Module
        The module whose parameters and buffers are copied.

    Attributes
    ----------
    arrays : dict of str to ndarray
        Read-only arrays, with the keys of the network's ``state_dict``.

    Examples
    --------
    >>> weights = Weights(torch.nn.Linear(3, 2))
    >>> weights.arrays["weight"].shape
    (2, 3)
    >>> torch.nn.Linear(3, 2).load_state_dict(weights.tensors())
    <All keys matched successfully>
    """

    def __init__(self, network: torch.nn.Module) -> None:
        arrays = {name: as_array(tensor) for name, tensor in network.state_dict().items()}
        self.__setstate__({"arrays": arrays})

    def identity(self) -> bytes:
        """Return a digest of the arrays.

        Returns
        -------
        bytes
            Equal for weights with the same keys and values.
        """
        return self._identity

    def tensors(self) -> dict[str, torch.Tensor]:
        """Return a copy of the arrays as tensors.

        Returns
        -------
        dict of str to torch.Tensor
            A ``state_dict``, for ``load_state_dict`` or `torch.save`.
        """
        return {name: torch.tensor(array) for name, array in self.arrays.items()}

    def ready(
        self, build: Callable[[], torch.nn.Module], runtime: Runtime, design: Hashable = None
    ) -> torch.nn.Module:
        """Return a cached inference module with these weights.

        Parameters
        ----------
        build : callable
            Returns a new module of the matching architecture. It is called on a cache miss.
        runtime : Runtime
            Selects the module's device.
        design : hashable, optional
            A cache key that distinguishes architectures with identical weights.

        Returns
        -------
        torch.nn.Module
            In evaluation mode. It is shared between callers, and must not be modified.
        """
        return _get_inference_module(self, build, runtime, design)

    def __getstate__(self) -> dict[str, dict[str, np.ndarray]]:
        return {"arrays": self.arrays}

    def __setstate__(self, state: dict[str, dict[str, np.ndarray]]) -> None:
        self.arrays = state["arrays"]
        for array in self.arrays.values():
            array.setflags(write=False)
        self._identity = hash_values(
            [(name, hash_array(array)) for name, array in self.arrays.items()]
        )

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"Weights({sum(array.size for array in self.arrays.values()):,} numbers)"


@cached(
    LRUCache(_MAX_CACHED_MODULES),
    key=lambda weights, build, runtime, design: (weights.identity(), design, runtime.device),
    condition=threading.Condition(),
)
def _get_inference_module(
    weights: Weights, build: Callable[[], torch.nn.Module], runtime: Runtime, design: Hashable
) -> torch.nn.Module:
    with use_seed(0):  # initialization must not advance the caller's generator
        network = build()
    network.load_state_dict(weights.tensors())
    return runtime.to_device(network).eval().requires_grad_(False)


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """Return a C-contiguous copy of `tensor`, with any floating dtype converted to float32."""
    tensor = tensor.detach().cpu()
    return np.array((tensor.float() if tensor.is_floating_point() else tensor).numpy(), order="C")
