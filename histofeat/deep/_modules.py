"""Serialization and hashing of user-provided torch modules."""

import copy

import numpy as np
import torch

from histofeat._cache import hash_array, hash_values

from ._weights import as_array

# Layers from these packages need no `version` attribute to be hashed.
_KNOWN_PACKAGES = ("torch", "torchvision", "timm", "histofeat")


def replace_tensors_with_arrays(module: torch.nn.Module) -> torch.nn.Module:
    """Return a copy of `module` that can be saved, but cannot run until `restore_tensors`."""
    arrays = {id(tensor): as_array(tensor) for tensor in (*module.parameters(), *module.buffers())}
    return copy.deepcopy(module, arrays)


def restore_tensors(module: torch.nn.Module) -> torch.nn.Module:
    """Return a runnable copy of a module that `replace_tensors_with_arrays` returned."""
    tensors: dict[int, torch.Tensor] = {}
    for layer in module.modules():
        for arrays, convert in (
            (layer._parameters, torch.nn.Parameter),
            (layer._buffers, torch.as_tensor),
        ):
            tensors |= {
                id(array): convert(torch.tensor(array))
                for array in arrays.values()
                if array is not None
            }
    return copy.deepcopy(module, tensors)


def hash_architecture(module: torch.nn.Module) -> bytes | None:
    """Return a digest of the layers and their attributes, or None if any code is unversioned."""
    descriptions = [_describe_layer(layer) for layer in module.modules()]
    return None if None in descriptions else hash_values(descriptions)


def _describe_layer(layer: torch.nn.Module) -> tuple[object, ...] | None:
    cls = type(layer)
    version = vars(cls).get("version")
    if version is None and cls.__module__.partition(".")[0] not in _KNOWN_PACKAGES:
        return None
    attributes = {
        name: hash_array(as_array(value)) if torch.is_tensor(value) else repr(value)
        for name, value in vars(layer).items()
        if name not in ("_parameters", "_buffers", "_modules", "training")
    }
    if any(" at 0x" in text for text in attributes.values() if isinstance(text, str)):
        return None  # the repr of a function or hook does not reflect changes to its code
    buffers = [
        hash_array(buffer) for buffer in layer._buffers.values() if isinstance(buffer, np.ndarray)
    ]
    return cls.__module__, cls.__qualname__, version, list(layer._modules), attributes, buffers
