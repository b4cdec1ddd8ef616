"""`Backbone`: an image network with its weights and preprocessing."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import timm
import torch

from histofeat._cache import hash_values
from histofeat._utils import check_integer, format_truncated_list
from histofeat.exceptions import ParameterError

from ._device import Runtime, use_seed
from ._modules import hash_architecture, restore_tensors
from ._networks import BUILTIN_NETWORKS
from ._preprocessor import DataConfig, Preprocessor
from ._weights import Weights

_MAX_SIZE = 4096


class Backbone:
    """An immutable, serializable image network without its classifier.

    A saved model stores one as its `model` parameter, so loading it needs no download.

    Parameters
    ----------
    architecture : str or torch.nn.Module
        A timm or built-in name, or a module whose tensors are replaced by arrays.
    options : dict
        Keyword arguments for building a named architecture.
    config : dict
        The preprocessing, in timm's format: ``input_size``, ``mean``, ``std`` and so on.
    weights : Weights
        The network's parameters and buffers.

    Examples
    --------
    >>> from histofeat.deep import DeepClassifier
    >>> model = DeepClassifier("lenet8", weights=None, size=16, epochs=1)
    >>> backbone = model.fit([np.eye(16), 1 - np.eye(16)], ["a", "b"]).trunk_
    >>> backbone, backbone.config["input_size"]
    (Backbone(lenet8), (3, 16, 16))
    >>> backbone.build()[0]
    Conv2d(3, 48, kernel_size=(7, 7), stride=(2, 2), padding=(3, 3))
    """

    def __init__(
        self,
        architecture: str | torch.nn.Module,
        options: dict[str, object],
        config: DataConfig,
        weights: Weights,
    ) -> None:
        self.architecture = architecture
        self.options = options
        self.config = config
        self.weights = weights

    def identity(self) -> bytes | None:
        """Return a digest of everything that the output depends on.

        Returns
        -------
        bytes or None
            None if the module has hooks, or user-defined classes without a `version`.
        """
        architecture = self.architecture
        key = architecture if isinstance(architecture, str) else hash_architecture(architecture)
        if not key:
            return None
        return hash_values(
            key, self.options, self.config, self.weights.identity(), timm.__version__
        )

    def build(self) -> torch.nn.Module:
        """Build a module with these weights.

        Returns
        -------
        torch.nn.Module
            A new module on the CPU, which the caller may modify.
        """
        with use_seed(0):
            network = self._build_architecture()
        network.load_state_dict(self.weights.tensors())
        return network

    def ready(self, runtime: Runtime) -> torch.nn.Module:
        """Return a cached inference module.

        Parameters
        ----------
        runtime : Runtime
            Selects the module's device.

        Returns
        -------
        torch.nn.Module
            In evaluation mode. It is shared between callers, and must not be modified.
        """
        if (identity := self.identity()) is None:
            return runtime.to_device(self.build()).eval()
        return self.weights.ready(self._build_architecture, runtime, identity)

    def trained(self, network: torch.nn.Module) -> Backbone:
        """Return a copy of this backbone with the weights of `network`.

        Parameters
        ----------
        network : torch.nn.Module
            A module that `build` returned.

        Returns
        -------
        Backbone
            With the same architecture and preprocessing.
        """
        return Backbone(self.architecture, self.options, self.config, Weights(network))

    def sized(self, size: int | None) -> Backbone:
        """Return a copy of this backbone with another input size.

        Parameters
        ----------
        size : int or None
            The side length in pixels. Images are resized to it, and no margin is cropped.

        Returns
        -------
        Backbone
            This backbone itself if `size` is None.
        """
        if size is None:
            return self
        size = check_integer("size", size, 8, _MAX_SIZE)
        config: DataConfig = {**self.config, "input_size": (3, size, size), "crop_pct": 1.0}
        return Backbone(self.architecture, self.options, config, self.weights)

    def preprocessor(self, *, exact: bool = True) -> Preprocessor:
        """Return the function that resizes and crops an image as the network expects.

        Parameters
        ----------
        exact : bool, default True
            Resize with Pillow, as timm does. If False, use torch's faster approximation.

        Returns
        -------
        callable
            Maps a uint8 RGB array to one of the network's input size.
        """
        return Preprocessor(self.config, exact)

    def inputs(self, images: Sequence[np.ndarray], runtime: Runtime) -> torch.Tensor:
        """Convert preprocessed images to a batch for the network.

        Parameters
        ----------
        images : sequence of ndarray of shape (height, width, 3)
            Outputs of `preprocessor`.
        runtime : Runtime
            Selects the batch's device.

        Returns
        -------
        torch.Tensor of shape (n_images, 3, height, width)
            Normalized with the ``mean`` and ``std`` of `config`.
        """
        return runtime.make_image_batch(images, self.config["mean"], self.config["std"])

    def copy_into(self, network: torch.nn.Module) -> None:
        """Load these weights into a feature-map encoder.

        Parameters
        ----------
        network : torch.nn.Module
            The same architecture, built by timm with ``features_only=True``. It is modified.
        """
        # With features_only=True, timm renames a layer such as "stages.0" to "stages_0".
        tensors = {key.replace("_", "."): value for key, value in self.weights.tensors().items()}
        source_keys = {key: key.replace("_", ".") for key in network.state_dict()}
        if missing_keys := [key for key, source in source_keys.items() if source not in tensors]:
            raise ParameterError(
                f"The weights of the encoder are missing {format_truncated_list(missing_keys)}.",
                parameter="encoder",
            )
        network.load_state_dict({key: tensors[source] for key, source in source_keys.items()})

    def _build_architecture(self) -> torch.nn.Module:
        if not isinstance(self.architecture, str):
            return restore_tensors(self.architecture)
        if self.architecture in BUILTIN_NETWORKS:
            return BUILTIN_NETWORKS[self.architecture](**self.options)
        network = timm.create_model(self.architecture, False, checkpoint_path=None, **self.options)
        network.reset_classifier(0)
        return network

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def __repr__(self) -> str:
        is_named = isinstance(self.architecture, str)
        return f"Backbone({self.architecture if is_named else type(self.architecture).__name__})"


def pool_output(output: torch.Tensor) -> torch.Tensor:
    """Return one vector per image, averaging a network's output over tokens or spatial axes."""
    if not torch.is_tensor(output) or output.ndim not in (2, 3, 4):
        raise ParameterError(
            "model must return one tensor of shape (images, features), (images, tokens, features) "
            f"or (images, features, height, width), not {output!r:.60}.",
            parameter="model",
        )
    return output if output.ndim == 2 else output.mean(1 if output.ndim == 3 else (2, 3))
