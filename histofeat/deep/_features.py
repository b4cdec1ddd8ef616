"""`DeepFeatures`: image embeddings from a pretrained network."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from histofeat._cache import BatchedStep, CacheOption, Measurement, compute_fingerprint, open_store
from histofeat._data import ImageRows, Pixels, as_tiles, check_consistent_scale
from histofeat.base import Extractor
from histofeat.exceptions import ParameterError

from ._backbone import Backbone, pool_output
from ._device import Runtime, get_portable_device
from ._loading import ModelOption, WeightsOption, load_backbone
from ._preprocessor import Preprocessor
from ._trained import Trained

_CPU_BATCH_PIXELS = 4 * 224**2  # small enough for the CPU's cache
_GPU_BATCH_PIXELS = 128 * 224**2  # large enough to saturate a GPU
_MAX_CPU_BATCH_SIZE = 16
_embedding_widths: dict[bytes, int] = {}


class DeepFeatures(Extractor):
    """The embedding of each image by a pretrained network, after that network's preprocessing.

    Parameters
    ----------
    model : str or torch.nn.Module, default "resnet50"
        A timm name, ``"hf-hub:owner/name"``, ``"local-dir:directory"``, or a module that maps
        images to vectors, feature maps or tokens. Feature maps and tokens are averaged.
    weights : "pretrained", path or None, default "pretrained"
        "pretrained" uses a name's published weights, or a module's current ones. A path is a
        ``state_dict`` or safetensors file. None initializes at random. Weights that cannot be
        loaded raise an error.
    model_args : dict, optional
        Keyword arguments for ``timm.create_model``. Some foundation models require them.
    size : int, optional
        Resize the shorter side to this many pixels, and crop the central square. By default, the
        model's own input size and crop are used.
    device : str, default "auto"
        A torch device. "auto" selects a GPU if one is available.
    precision : {"auto", "full", "half"}, default "auto"
        32-bit or 16-bit arithmetic. "auto" is half on a CUDA GPU, and full elsewhere.
    cache : bool or path, default True
        See `histofeat.features.Extractor`.
    n_jobs : int, default -1
        The number of threads that read and resize images. -1 is one per core. The network uses
        torch's threads.

    Examples
    --------
    >>> DeepFeatures("lenet8", weights=None, size=16).fit_transform([np.eye(32)]).shape
    (1, 96)
    """

    uses_network = True

    def __init__(
        self,
        model: ModelOption = "resnet50",
        *,
        weights: WeightsOption = "pretrained",
        model_args: dict[str, object] | None = None,
        size: int | None = None,
        device: str = "auto",
        precision: str = "auto",
        cache: CacheOption = True,
        n_jobs: int | None = -1,
    ) -> None:
        self.model = model
        self.weights = weights
        self.model_args = model_args
        self.size = size
        self.device = device
        self.precision = precision
        super().__init__(cache=cache, n_jobs=n_jobs)

    def feature_names(self) -> list[str]:
        """Return the column names.

        Returns
        -------
        list of str
            ``embedding_0``, ``embedding_1`` and so on.
        """
        width = get_embedding_width(self._load_backbone(), Runtime.from_estimator(self))
        return [f"embedding_{index}" for index in range(width)]

    def describe_columns(self) -> dict[str, str]:
        return {
            name: f"pattern learned by a neural network (embedding dimension {index})"
            for index, name in enumerate(self.feature_names())
        }

    def extract(self, image: Pixels) -> np.ndarray:
        """Compute the embedding of one image. `transform` is faster, since it uses batches.

        Parameters
        ----------
        image : Pixels
            A loaded image of any size.

        Returns
        -------
        ndarray of shape (n_features,)
            The embedding.
        """
        embedder = _Embedder(self._load_backbone(), Runtime.from_estimator(self))
        return embedder([embedder.make_preprocessor()(image.rgb)])[0]

    def identity(self) -> bytes | None:
        """Return a digest of the network, its weights, the device type and the precision.

        Returns
        -------
        bytes or None
            None if the network contains unversioned code, which disables caching.
        """
        return compute_fingerprint([self._load_backbone(), Runtime.from_estimator(self).cache_key])

    def _load_backbone(self) -> Backbone:
        return load_backbone(self.model, self.weights, self.model_args).sized(self.size)

    def _make_measurement(self, width: int, cache: CacheOption) -> Measurement:
        if type(self).extract is not DeepFeatures.extract:
            return super()._make_measurement(width, cache)
        backbone, runtime = self._load_backbone(), Runtime.from_estimator(self)
        embedder = _Embedder(backbone, runtime)
        return Measurement(
            partial(_preprocess_image, embedder.make_preprocessor()),
            compute_fingerprint([backbone, runtime.cache_key]),
            open_store(cache),
            BatchedStep(embedder, embedder.batch_size),
        )

    def _get_saved_parameters(self) -> dict[str, object]:
        return {
            "model": self._load_backbone(),
            "weights": "pretrained",
            "model_args": None,
            "device": get_portable_device(self.device),
        }


def compute_embeddings(
    estimator: Trained,
    backbone: Backbone,
    X: ImageRows,
    training_mpp: tuple[float, float] | None = None,
) -> np.ndarray:
    """Embed `X` with `estimator`'s runtime parameters, if its scale matches `training_mpp`."""
    tiles = as_tiles(X, type(estimator).__name__)
    check_consistent_scale(tiles, type(estimator).__name__, training_mpp)
    params = {name: getattr(estimator, name) for name in ("device", "precision", "cache", "n_jobs")}
    return np.asarray(DeepFeatures(backbone, **params).transform(tiles))


def _preprocess_image(preprocessor: Preprocessor, image: Pixels) -> np.ndarray:
    return preprocessor(image.rgb)


class _Embedder:
    """Runs a backbone on batches of a fixed size, since rounding depends on the batch size."""

    def __init__(self, backbone: Backbone, runtime: Runtime) -> None:
        self.backbone, self.runtime = backbone, runtime
        self.network: torch.nn.Module | None = None  # built on the first cache miss
        _, height, width = backbone.config["input_size"]
        if runtime.device.type == "cpu":
            batch_size = _CPU_BATCH_PIXELS // (height * width)
            self.batch_size = min(max(1, batch_size), _MAX_CPU_BATCH_SIZE)
        else:
            self.batch_size = max(1, _GPU_BATCH_PIXELS // max(height * width, 112**2))

    def make_preprocessor(self) -> Preprocessor:
        """Return the preprocessor, which resizes exactly only in full precision."""
        return self.backbone.preprocessor(exact=self.runtime.dtype == torch.float32)

    def __call__(self, images: Sequence[np.ndarray], *, pad_batch: bool = True) -> np.ndarray:
        if (network := self.network) is None:
            network = self.network = self.backbone.ready(self.runtime)
        padding = [images[0]] * (self.batch_size - len(images)) if pad_batch else []
        inputs = self.backbone.inputs([*images, *padding], self.runtime)
        return self.runtime.run_inference(lambda: pool_output(network(inputs)))[: len(images)]


def get_embedding_width(backbone: Backbone, runtime: Runtime) -> int:
    """Return the length of an embedding. Raise `ParameterError` if the input size is invalid."""
    key = backbone.identity()
    if key in _embedding_widths:
        return _embedding_widths[key]
    _, height, width = backbone.config["input_size"]
    try:
        white_image = np.full((height, width, 3), 255, np.uint8)
        length = _Embedder(backbone, runtime)([white_image], pad_batch=False).shape[1]
    except (AssertionError, RuntimeError) as error:
        raise ParameterError(
            f"{backbone} does not accept RGB images of {width} × {height} px ({error!s:.200}). "
            "Set size to an input size that it supports.",
            parameter="size",
        ) from error
    return length if key is None else _embedding_widths.setdefault(key, length)
