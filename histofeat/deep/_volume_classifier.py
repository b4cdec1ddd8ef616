"""`VolumeClassifier`: a 3-D convolutional network that classifies MRI cases."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
from torch import nn

from histofeat._cache import (
    Measurement,
    compute_fingerprint,
    compute_per_row,
    hash_values,
    open_store,
)
from histofeat._data import CaseRows
from histofeat._utils import check_integer

from ._device import Runtime, use_seed
from ._head import (
    BaseHeadClassifier,
    build_head,
    compute_cross_entropy,
    make_content_rng,
    oversample_rows,
)
from ._training import Batch, Example, LossAndError
from ._volumes import (
    BaseVolumeNetwork,
    VolumeDesign,
    VolumeTask,
    crop_cube,
    make_view,
    make_volume_batch,
)
from ._weights import Weights

if TYPE_CHECKING:
    from histofeat.radiology import Volumes

_HIDDEN_WIDTHS = (8, 16, 16, 32, 32, 64, 64)
_POOLED_LAYER_INDICES = (0, 2, 4)
_MAX_SHIFT = 1 / 12  # of a training crop, as a fraction of `size`
_SAMPLE_BATCH_SIZE = 8


class _Design(VolumeDesign):
    """The arguments that rebuild a fitted trunk. Saved models store these keys."""

    n_features: int
    dropout: float


@dataclass(eq=False, repr=False)
class VolumeClassifier(BaseHeadClassifier, BaseVolumeNetwork):
    """A classifier of MRI cases with eight 3-D convolutions, three poolings and eight dropouts.

    Global average pooling of the last convolution gives the features that `transform` returns, and
    a linear layer classifies them. `sample_features` enables all eight dropout layers. No tumor
    mask is required.

    Parameters
    ----------
    sequences : str or list of str, default ("t1c", "flair")
        The input channels, which must be co-registered. Each is standardized within the brain
        mask, or within the head if there is none.
    n_features : int, default 100
        The number of channels of the last convolution.
    spacing : float, default 3
        The voxel size of the network's input, in mm.
    size : int, default 64
        The side length of the input cube in those voxels, a multiple of 8. The cube is centered on
        the brain, which is up to about 190 mm long.
    dropout : float, default 0.05
        The dropout probability of each channel. Entire channels are dropped, since pooling would
        average out the dropout of single voxels.
    oversample : bool, default True
        Repeat cases of the minority classes, so that all classes are equally frequent per epoch.
    epochs, batch_size, optimizer, learning_rate, weight_decay, schedule, period
        See `Trained`. The default is 60 epochs of Adam in batches of 4, with a cosine schedule
        from 0.001.
    augment : bool, default True
        Randomly flip, rotate, zoom and shift each case, and change the contrast of each sequence.
    validation, patience, target_error, checkpoint, device, precision, random_state, cache, n_jobs
        See `Trained`. The error is the fraction of misclassified cases.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    trunk_, head_ : Weights
        The weights of the fitted convolutions, and of the linear layer.
    history_ : dict of str to ndarray
        See `Trained`.

    Examples
    --------
    >>> from histofeat.radiology import MRICase
    >>> volumes = np.random.default_rng(0).random((2, 16, 16, 16))
    >>> cases = [MRICase({"flair": volume}, spacing=3) for volume in volumes]
    >>> model = VolumeClassifier("flair", n_features=10, size=24, epochs=1)
    >>> model.fit(cases, ["low", "high"]).transform(cases).shape
    (2, 10)
    """

    sequences: str | Sequence[str] = ("t1c", "flair")
    _: KW_ONLY
    n_features: int = 100
    spacing: float = 3.0
    size: int = 64
    dropout: float = 0.05
    epochs: int = 60
    batch_size: int = 4

    def fit(self, X: CaseRows, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Train the network.

        Parameters
        ----------
        X : sequence of MRICase, of length n_cases
            Cases that have all of `sequences`.
        y : array-like of shape (n_cases,)
            The class labels.
        groups : array-like of shape (n_cases,), optional
            The patient of each case, for the `validation` split.

        Returns
        -------
        self
            The fitted estimator.
        """
        design: _Design = {
            **self._make_design(),
            "n_features": int(self.n_features),
            "dropout": self.dropout,
        }
        cases = self._validate_cases(X, design)
        classes, class_indices = self._encode_labels(y, len(cases))
        train_rows, held_out_rows = self._split_rows(cases, y, groups, class_indices)
        if self.oversample:
            train_rows = oversample_rows(train_rows, class_indices, self.random_state)
        task = _ClassificationTask(self, cases, design)
        task.class_indices = class_indices
        task.train_rows, task.held_out_rows = train_rows, held_out_rows
        widths = [int(self.n_features), len(classes)]
        with use_seed(self.random_state):
            task.network = nn.Sequential(_build_trunk(design), build_head(widths, self.dropout))
        self._train_network(task)
        self.trunk_, self.head_ = map(Weights, task.network)
        self.design_, self.widths_, self.dropout_ = design, widths, self.dropout
        self.classes_ = classes
        return self

    def _check_params(self) -> None:
        super()._check_params()
        check_integer("n_features", self.n_features, 1)

    def _compute_embeddings(self, X: CaseRows) -> np.ndarray:
        embeddings = self._sample_embeddings(X, 0)
        return np.reshape(embeddings, (len(embeddings), self.widths_[0]))

    def _sample_embeddings(self, X: CaseRows, n_samples: int) -> list[np.ndarray]:
        check_is_fitted(self)
        cases, runtime = self._validate_cases(X, self.design_), Runtime.from_estimator(self)
        # Without dropout the seed has no effect, so it is excluded from the cache key.
        args = self.trunk_, self.design_, n_samples, self.random_state if n_samples else 0
        key = compute_fingerprint([_embed_case, args, runtime.cache_key])
        measurement = Measurement(partial(_embed_case, runtime, *args), key, open_store(self.cache))
        results = compute_per_row(
            [measurement] * len(cases), cases, n_jobs=self.n_jobs, description="VolumeClassifier"
        )
        return [embeddings.astype(float) for embeddings in results]


def _build_trunk(design: _Design) -> nn.Module:
    """Return the layers up to global pooling. The eighth dropout layer belongs to the head."""
    layers: list[nn.Module] = []
    widths = len(design["sequences"]), *_HIDDEN_WIDTHS, design["n_features"]
    for index, (in_channels, out_channels) in enumerate(pairwise(widths)):
        layers += [nn.Dropout3d(design["dropout"])] if index else []
        layers += [nn.Conv3d(in_channels, out_channels, 3, padding=1, bias=False)]
        layers += [nn.MaxPool3d(2)] if index in _POOLED_LAYER_INDICES else []
        layers += [nn.BatchNorm3d(out_channels), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten())


def _embed_case(
    runtime: Runtime, weights: Weights, design: _Design, n_samples: int, seed: int, volumes: Volumes
) -> np.ndarray:
    """Return `n_samples` embeddings with dropout, or one without dropout if `n_samples` is 0."""
    layers = list(weights.ready(partial(_build_trunk, design), runtime, hash_values(design)))
    voxels = make_view(volumes, design).voxels
    cube = crop_cube(voxels, _get_center(voxels.shape[1:]), design["size"])
    if not n_samples:
        return runtime.run_inference(nn.Sequential(*layers), make_volume_batch([cube], runtime))
    rng, dropout = make_content_rng(cube, seed), design["dropout"]
    first_dropout = [type(layer) for layer in layers].index(nn.Dropout3d)

    def sample_batch(maps: torch.Tensor) -> torch.Tensor:
        # The module is shared and must stay in evaluation mode, so dropout is applied here.
        for layer in layers[first_dropout:]:
            if isinstance(layer, nn.Dropout3d):
                is_retained = rng.random((_SAMPLE_BATCH_SIZE, maps.shape[1], 1, 1, 1)) >= dropout
                maps = maps * torch.tensor(is_retained / (1 - dropout)).to(maps)
            else:
                maps = layer(maps)
        return maps

    def sample_embeddings(inputs: torch.Tensor) -> torch.Tensor:
        maps = nn.Sequential(*layers[:first_dropout])(inputs)
        return torch.cat([sample_batch(maps) for _ in range(0, n_samples, _SAMPLE_BATCH_SIZE)])

    return runtime.run_inference(sample_embeddings, make_volume_batch([cube], runtime))[:n_samples]


def _get_center(shape: tuple[int, ...]) -> np.ndarray:
    return (np.array(shape) - 1) / 2


class _ClassificationTask(VolumeTask):
    class_indices: np.ndarray

    def load_example(self, row: int, seed: int | None) -> Example:
        center, rng = _get_center(self.shapes[row]), None
        if seed is not None and self.estimator.augment:
            rng = np.random.default_rng(seed)
            center += rng.uniform(-_MAX_SHIFT, _MAX_SHIFT, 3) * self.design["size"]
        return self.load_cube(row, center, rng), self.class_indices[row]

    def compute_loss(self, runtime: Runtime, batch: Batch) -> LossAndError:
        cubes, class_indices = batch
        logits = self.network(make_volume_batch(cubes, runtime))
        return compute_cross_entropy(logits, runtime.stack_arrays(class_indices))

    def hash_examples(self) -> bytes | None:
        return self.data.hash_rows(self.class_indices.tolist())
