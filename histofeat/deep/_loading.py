"""Loading of a `Backbone` from timm, the Hugging Face Hub, a weights file or a module."""

import copy
import json
import os
import threading
from pathlib import Path

import timm
import torch
from cachetools import LRUCache, cached
from timm.data import resolve_data_config

from histofeat._cache import hash_file_status, hash_values
from histofeat._data import FilePath
from histofeat._utils import format_truncated_list
from histofeat.exceptions import ParameterError

from ._backbone import Backbone
from ._device import use_seed
from ._modules import replace_tensors_with_arrays
from ._networks import BUILTIN_NETWORKS
from ._weights import Weights

type ModelOption = str | torch.nn.Module | Backbone
type WeightsOption = FilePath | None  # "pretrained", a file, or None for random initialization

_MAX_CACHED_BACKBONES = 4


def load_backbone(
    model: ModelOption,
    weights: WeightsOption = "pretrained",
    model_args: dict[str, object] | None = None,
    seed: int = 0,
) -> Backbone:
    """Validate an estimator's `model`, `weights` and `model_args`, and return their backbone.

    Named models are cached in the process. `seed` has an effect only if `weights` is None.
    """
    if isinstance(model, Backbone):
        return model
    weights = _resolve_weights(weights)
    if isinstance(model, torch.nn.Module):
        return _load_from_module(model, weights, seed)
    if not isinstance(model, str):
        raise ParameterError(
            f"model must be a timm or hf-hub: name, or a torch module, not {model!r:.60}.",
            parameter="model",
        )
    if not isinstance(model_args, dict | None):
        raise ParameterError(
            f"model_args must be a dict, not {model_args!r:.60}.", parameter="model_args"
        )
    return _load_from_name(model, weights, dict(model_args or {}), seed)


def check_encoder_name(encoder: object) -> None:
    """Raise `ParameterError` unless the parameter `encoder` is a string."""
    if not isinstance(encoder, str):
        raise ParameterError(
            f"encoder must be a timm or hf-hub: name, not {encoder!r:.60}.", parameter="encoder"
        )


def make_weights_file_error(path: FilePath, cause: Exception) -> ParameterError:
    """Return the error for a `weights` file that torch cannot read or apply."""
    return ParameterError(f"Cannot load the weights in {path}: {cause!s:.300}", parameter="weights")


def _resolve_weights(weights: WeightsOption) -> str | None:
    """Return "pretrained", None, or the absolute path of an existing file."""
    if weights is None:
        return None
    if not isinstance(weights, str | os.PathLike):
        raise ParameterError(
            f"weights must be 'pretrained', a file path or None, not {weights!r:.60}.",
            parameter="weights",
        )
    if weights == "pretrained":
        return "pretrained"
    if not os.path.isfile(path := os.path.abspath(os.path.expanduser(weights))):
        raise FileNotFoundError(f"The weights file {path} does not exist.")
    return path


def _make_cache_key(name: str, weights: str | None, options: dict[str, object], seed: int) -> bytes:
    """Return a key that changes if the weights file or a ``local-dir:`` repository is modified."""
    is_file = weights is not None and weights != "pretrained"
    weights_key = hash_file_status(str(weights)) if is_file else weights or seed
    source, _, directory = name.partition(":")
    entries = os.scandir(directory) if source == "local-dir" and os.path.isdir(directory) else ()
    file_keys = sorted(hash_file_status(entry.path) for entry in entries)
    return hash_values(name, options, weights_key, file_keys)


@cached(LRUCache(_MAX_CACHED_BACKBONES), key=_make_cache_key, condition=threading.Condition())
def _load_from_name(
    name: str, weights: str | None, options: dict[str, object], seed: int
) -> Backbone:
    if name in BUILTIN_NETWORKS:
        if weights == "pretrained":
            raise ParameterError(
                f"model={name!r} has no pretrained weights. Pass weights=None to train it.",
                parameter="weights",
            )
        with use_seed(seed):
            network = BUILTIN_NETWORKS[name](**options)
        return _make_backbone(name, options, network, weights)
    is_repository = ":" in name
    if not (is_repository or timm.is_model(name)):
        raise ParameterError(
            f"model={name!r} is not in timm.list_models(). Use 'hf-hub:owner/name' for a model on "
            "the Hugging Face Hub, and weights= for a file.",
            parameter="model",
        )
    network = _create_timm_model(name, weights, options, seed)
    config = network.pretrained_cfg
    changes_classifier = options.get("num_classes") not in (None, config.get("num_classes"))
    if weights == "pretrained" and changes_classifier:
        # timm then ignores missing keys. Those that it left random differ between two seeds.
        reseeded = _create_timm_model(name, weights, options, seed + 1).state_dict()
        state = network.state_dict()
        if missing_keys := [key for key in state if not state[key].equal(reseeded[key])]:
            raise ParameterError(
                f"The weights of {name!r} are missing {format_truncated_list(missing_keys)}. "
                "Check model_args.",
                parameter="model_args",
            )
    if is_repository:  # store its arguments, so that a saved model loads offline
        is_fixed_size = config.get("fixed_input_size")
        size_options = {"img_size": config["input_size"][1:]} if is_fixed_size else {}
        options = size_options | _read_repository_options(name) | options
        name = config["architecture"]
    return _make_backbone(name, options, network, weights)


def _create_timm_model(
    name: str, weights: str | None, options: dict[str, object], seed: int
) -> torch.nn.Module:
    try:
        with use_seed(seed):
            network = timm.create_model(name, weights == "pretrained", **options)
    except Exception as error:
        raise OSError(
            f"Cannot load {name!r} with weights={weights!r}: {error!s:.300}\n"
            "Check the name, model_args, the network connection, and any login that the model "
            "requires. Or pass a file as weights=, or weights=None for random initialization."
        ) from error
    network.reset_classifier(0)
    return network


def _read_repository_options(name: str) -> dict[str, object]:
    source, _, location = name.partition(":")
    if source == "local-dir":
        return json.loads(Path(location, "config.json").read_bytes()).get("model_args", {})
    return timm.models.load_model_config_from_hf(location)[2]


def _load_from_module(module: torch.nn.Module, weights: str | None, seed: int) -> Backbone:
    if weights != "pretrained":
        module = copy.deepcopy(module)
    if weights is None:
        with use_seed(seed):
            module.apply(lambda layer: getattr(layer, "reset_parameters", lambda: None)())
    return _make_backbone(replace_tensors_with_arrays(module), {}, module, weights)


def _make_backbone(
    architecture: str | torch.nn.Module,
    options: dict[str, object],
    network: torch.nn.Module,
    weights: str | None,
) -> Backbone:
    config = getattr(network, "pretrained_cfg", None) or {}
    if weights is not None and weights != "pretrained":
        _load_weights_file(network, weights, config.get("classifier") or ())
    data_config = resolve_data_config({}, config or {"crop_pct": 1.0})
    return Backbone(architecture, options, data_config, Weights(network))


def _load_weights_file(
    network: torch.nn.Module, path: str, classifier_prefix: str | tuple[str, ...]
) -> None:
    """Load a ``state_dict`` file into `network`. Only a classifier's keys may be left over."""
    try:
        state = timm.models.load_state_dict(path)
        missing_keys, unexpected_keys = network.load_state_dict(state, strict=False)
    except Exception as error:
        raise make_weights_file_error(path, error) from error
    unexpected_keys = [key for key in unexpected_keys if not key.startswith(classifier_prefix)]
    if missing_keys or unexpected_keys:
        raise ParameterError(
            f"The weights in {path} do not match the architecture. "
            f"{'Missing' if missing_keys else 'Unexpected'} keys: "
            f"{format_truncated_list(missing_keys or unexpected_keys)}.",
            parameter="weights",
        )
