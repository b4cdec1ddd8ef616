"""`DeepClassifier`: a neural network that classifies images."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
from torch import nn

from histofeat._cache import compute_fingerprint
from histofeat._data import ImageLike, ImageRows, Tile, as_tiles, check_consistent_scale
from histofeat._utils import as_list, check_flag, check_integer
from histofeat.exceptions import HistofeatError

from ._backbone import Backbone, pool_output
from ._device import Runtime, use_seed
from ._features import compute_embeddings, get_embedding_width
from ._head import BaseHeadClassifier, build_head, compute_cross_entropy, oversample_rows
from ._loading import ModelOption, WeightsOption, load_backbone
from ._training import Batch, Example, LossAndError, TrainingTask
from ._training_data import TrainingData, load_augmented_image
from ._weights import Weights

_AUGMENTED_VIEW_COUNT = 4  # per image, when the trunk is frozen


@dataclass(eq=False, repr=False)
class DeepClassifier(BaseHeadClassifier):
    """An image trunk and a fully connected head with dropout, trained with cross-entropy.

    Parameters
    ----------
    model : str or torch.nn.Module, default "resnet18"
        The trunk, as for `DeepFeatures`. "lenet8" and "lenet19" are small built-in trunks, which
        have no pretrained weights: pass ``weights=None``.
    weights, model_args, size
        See `DeepFeatures`.
    frozen : bool, default False
        Train only the head. The trunk then embeds each image and four augmented copies once, for
        all epochs and folds.
    hidden : int or list of int, default ()
        The widths of the head's hidden layers.
    dropout : float, default 0.2
        The dropout probability before each layer of the head.
    oversample : bool, default True
        Repeat images of the minority classes, so that all classes are equally frequent per epoch.
    epochs, batch_size, optimizer, learning_rate, weight_decay, schedule, period, augment
        See `Trained`. The default is 20 epochs of Adam in batches of 32, with a cosine schedule
        from 0.001.
    validation, patience, target_error, checkpoint, device, precision, random_state, cache, n_jobs
        See `Trained`. The error is the fraction of misclassified images.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    trunk_ : Backbone
        The fitted trunk.
    head_ : Weights
        The weights of the fitted head.
    history_ : dict of str to ndarray
        See `Trained`.

    Examples
    --------
    >>> images = [np.full((16, 16), value) for value in (0.1, 0.2, 0.8, 0.9)]
    >>> model = DeepClassifier("lenet8", weights=None, size=16, augment=False)
    >>> model.fit(images, ["dark", "dark", "light", "light"]).predict(images[::3]).tolist()
    ['dark', 'light']
    """

    model: ModelOption = "resnet18"
    _: KW_ONLY
    weights: WeightsOption = "pretrained"
    model_args: dict[str, object] | None = None
    size: int | None = None
    frozen: bool = False
    hidden: int | Sequence[int] = ()

    def fit(self, X: ImageRows, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Train the network.

        Parameters
        ----------
        X : sequence of length n_images
            Tiles, image paths or arrays.
        y : array-like of shape (n_images,)
            The class labels.
        groups : array-like of shape (n_images,), optional
            The patient of each image, for the `validation` split.

        Returns
        -------
        self
            The fitted estimator.
        """
        tiles = as_tiles(X, type(self).__name__)
        self._check_params()
        classes, class_indices = self._encode_labels(y, len(tiles))
        training_mpp = check_consistent_scale(tiles, type(self).__name__)
        train_rows, held_out_rows = self._split_rows(tiles, y, groups, class_indices)
        trunk = load_backbone(self.model, self.weights, self.model_args, self.random_state)
        trunk = trunk.sized(self.size)
        embedding_width = get_embedding_width(trunk, Runtime.from_estimator(self))
        widths = [embedding_width, *as_list(self.hidden), len(classes)]
        with use_seed(self.random_state):
            head = build_head(widths, self.dropout)

        task_class = _FrozenTrunkTask if self.frozen else _FineTuningTask
        task = task_class(self, tiles, class_indices, trunk, head)
        if self.oversample:
            train_rows = oversample_rows(train_rows, class_indices, self.random_state)
        task.train_rows, task.held_out_rows = train_rows, held_out_rows
        self._train_network(task)
        self.trunk_ = trunk if self.frozen else trunk.trained(task.network[0])
        self.head_, self.widths_, self.dropout_ = Weights(head), widths, self.dropout
        self.classes_, self.training_mpp_ = classes, training_mpp
        return self

    def kernels(self) -> np.ndarray:
        """Return the kernels of the trunk's first convolution.

        Returns
        -------
        ndarray of shape (n_kernels, height, width, 3)
            The read-only weights, with RGB on the last axis.
        """
        check_is_fitted(self)
        for array in self.trunk_.weights.arrays.values():
            if array.ndim == 4 and array.shape[1] == 3:
                return array.transpose(0, 2, 3, 1)
        raise HistofeatError(f"{self.trunk_} has no convolution with 3 input channels.")

    def activations(self, image: ImageLike) -> dict[str, np.ndarray]:
        """Compute the feature maps of the trunk's top-level layers for one image.

        Parameters
        ----------
        image : Tile, path or ndarray
            The image, before the trunk's preprocessing.

        Returns
        -------
        dict of str to ndarray of shape (n_maps, height, width)
            The maps by layer name, in execution order. Layers without spatial output are omitted.
        """
        check_is_fitted(self)
        network, outputs = self.trunk_.build().eval(), {}
        for name, layer in network.named_children():
            key = f"{int(name) + 1} {type(layer).__name__}" if name.isdigit() else name
            layer.register_forward_hook(
                lambda _, __, output, key=key: outputs.update({key: _copy_feature_maps(output)})
            )
        runtime = Runtime(torch.device("cpu"), torch.float32)
        inputs = self.trunk_.inputs([self.trunk_.preprocessor()(np.asarray(Tile(image)))], runtime)
        runtime.run_inference(lambda: pool_output(network(inputs)))
        return {key: maps for key, maps in outputs.items() if maps is not None}

    def _check_params(self) -> None:
        super()._check_params()
        check_flag("frozen", self.frozen)
        for width in as_list(self.hidden):
            check_integer("hidden", width, 1)

    def _compute_embeddings(self, X: ImageRows) -> np.ndarray:
        check_is_fitted(self)
        return compute_embeddings(self, self.trunk_, X, self.training_mpp_)

    def _get_saved_parameters(self) -> dict[str, object]:
        params = super()._get_saved_parameters()
        if not isinstance(self.model, str):
            params["model"] = load_backbone(self.model)
        return params


def _copy_feature_maps(output: torch.Tensor) -> np.ndarray | None:
    is_spatial = torch.is_tensor(output) and output.ndim == 4 and output.shape[-1] > 1
    return output[0].numpy().copy() if is_spatial else None


class _FineTuningTask(TrainingTask):
    """Trains the trunk and the head on images."""

    def __init__(
        self,
        estimator: DeepClassifier,
        tiles: list[Tile],
        class_indices: np.ndarray,
        trunk: Backbone,
        head: nn.Module,
    ) -> None:
        self.estimator, self.class_indices, self.trunk = estimator, class_indices, trunk
        self.data, self.preprocess = TrainingData(tiles), trunk.preprocessor()
        self.network = nn.ModuleList([trunk.build().requires_grad_(), head])

    def load_example(self, row: int, seed: int | None) -> Example:
        image = load_augmented_image(self.data, row, self.estimator._make_augmenter(seed))
        return self.preprocess(image), self.class_indices[row]

    def compute_loss(self, runtime: Runtime, batch: Batch) -> LossAndError:
        (trunk, head), (images, class_indices) = self.network, batch
        logits = head(pool_output(trunk(self.trunk.inputs(images, runtime))))
        return compute_cross_entropy(logits, runtime.stack_arrays(class_indices))

    def hash_examples(self) -> bytes | None:
        trunk_hash = self.trunk.identity()
        return trunk_hash and self.data.hash_rows(self.class_indices.tolist(), trunk_hash)


class _FrozenTrunkTask(TrainingTask):
    """Trains the head on embeddings, which are cache hits after the first fold."""

    def __init__(
        self,
        estimator: DeepClassifier,
        tiles: list[Tile],
        class_indices: np.ndarray,
        trunk: Backbone,
        head: nn.Module,
    ) -> None:
        views = [tiles]
        for index in range(_AUGMENTED_VIEW_COUNT):
            seed = estimator.random_state * _AUGMENTED_VIEW_COUNT + index
            if augmenter := estimator._make_augmenter(seed):
                views.append(augmenter.fit_transform(tiles))
        self.embeddings = [
            compute_embeddings(estimator, trunk, view).astype(np.float32) for view in views
        ]
        self.network, self.class_indices = head, class_indices

    def load_example(self, row: int, seed: int | None) -> Example:
        view_index = (seed or 0) % len(self.embeddings)
        return self.embeddings[view_index][row], self.class_indices[row]

    def compute_loss(self, runtime: Runtime, batch: Batch) -> LossAndError:
        embeddings, class_indices = map(runtime.stack_arrays, batch)
        return compute_cross_entropy(self.network(embeddings), class_indices)

    def hash_examples(self) -> bytes | None:
        return compute_fingerprint([self.embeddings, self.class_indices])
