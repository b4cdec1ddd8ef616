"""`DeepSegmenter`: a U-Net or FPN that classifies each pixel."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Self, TypedDict

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike

from histofeat._cache import hash_values
from histofeat._data import ImageRows, Pixels
from histofeat._utils import check_choice, check_number
from histofeat.exceptions import ParameterError
from histofeat.metrics import dice

from ._device import Runtime, use_seed
from ._loading import WeightsOption, check_encoder_name, load_backbone
from ._sliding_window import predict_sliding_window
from ._trained import check_size_multiple
from ._training import Batch, LossAndError
from ._weights import Weights
from ._windows import BaseWindowSegmenter, MaskRows, WindowTask, pad_image

_MAX_CLASSES = 64
_ENCODER_STRIDE = 32  # of the coarsest feature map
_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 2, 16  # windows per forward pass in inference


class _Design(TypedDict):
    """The arguments that rebuild a fitted network. Saved models store these keys."""

    architecture: str
    encoder: str
    options: dict[str, object]
    n_classes: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(eq=False, repr=False)
class DeepSegmenter(BaseWindowSegmenter):
    """A U-Net or feature pyramid network, trained with Dice loss on windows of images of any size.

    Parameters
    ----------
    architecture : {"unet", "fpn"}, default "unet"
        The decoder.
    encoder : str, default "resnet18"
        The timm or ``hf-hub:`` name of a network with feature maps at several scales.
    weights : "pretrained", path or None, default "pretrained"
        The encoder's initial weights. See `DeepFeatures`.
    output : {"binary", "semantic"}, default "binary"
        With "binary", every label above 0 is treated as 1. With "semantic", each mask value is a
        class, and predictions use the same values.
    size : int, default 256
        The side length of a window in pixels: a multiple of 32, and at least 64.
    overlap : float, default 0.25
        The fraction of `size` by which adjacent windows overlap in prediction.
    mpp : float, optional
        The scale to which images are resampled, in µm per pixel. By default, they are not.
    epochs, batch_size, optimizer, learning_rate, weight_decay, schedule, period, augment
        See `Trained`. The default is 40 epochs of Adam in batches of 8, with a cosine schedule
        from 0.001.
    validation, patience, target_error, checkpoint, device, precision, random_state, cache, n_jobs
        See `Trained`. The error is the fraction of misclassified pixels.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The values that predicted masks can contain.
    weights_ : Weights
        The weights of the fitted network.
    history_ : dict of str to ndarray
        See `Trained`.

    Examples
    --------
    >>> mask = np.tri(64, dtype=bool)
    >>> image = np.where(mask, 0.3, 0.9)
    >>> model = DeepSegmenter(encoder="test_resnet", weights=None, size=64, epochs=1)
    >>> model.fit([image], [mask]).transform([np.ones((70, 90))])[0].shape
    (70, 90)
    """

    architecture: str = "unet"
    _: KW_ONLY
    encoder: str = "resnet18"
    weights: WeightsOption = "pretrained"
    output: str = "binary"
    overlap: float = 0.25
    epochs: int = 40
    batch_size: int = 8

    def fit(self, X: ImageRows, y: MaskRows | None = None, groups: ArrayLike | None = None) -> Self:
        """Train the network.

        Parameters
        ----------
        X : sequence of length n_images
            Tiles, image paths or arrays.
        y : sequence of length n_images
            The mask of each image: a label map, a boolean array, or the path of one. Required.
        groups : array-like of shape (n_images,), optional
            The patient of each image, for the `validation` split.

        Returns
        -------
        self
            The fitted estimator.
        """
        task = _SegmentationTask(self, X, y, self.output)
        if len(task.labels) > _MAX_CLASSES:
            raise ParameterError(
                f"The masks contain {len(task.labels)} distinct values, but at most "
                f"{_MAX_CLASSES} classes are supported. For instance labels, use output='binary'.",
                parameter="output",
            )
        task.set_split(*self._split_rows(task.data.rows, None, groups))
        backbone = load_backbone(self.encoder, self.weights, None, self.random_state)
        task.design = _Design(
            architecture=self.architecture,
            encoder=backbone.architecture,
            options=backbone.options,
            n_classes=len(task.labels),
            mean=backbone.config["mean"],
            std=backbone.config["std"],
        )
        with use_seed(self.random_state):
            task.network = _build_network(task.design)
        backbone.copy_into(task.network.encoder.model)
        self._train_network(task)
        self.weights_, self.design_ = Weights(task.network), task.design
        self.classes_, self.training_mpp_ = task.labels, task.training_mpp
        return self

    def probabilities(self, image: Pixels) -> np.ndarray:
        """Predict the class probabilities of each pixel of one image.

        Parameters
        ----------
        image : Pixels
            A loaded image of any size.

        Returns
        -------
        ndarray of shape (n_classes, height, width)
            In the order of `classes_`, and at the scale `mpp` if that is set.
        """
        rgb = self._prepare_image(image)
        runtime, design = Runtime.from_estimator(self), self.design_
        network = self.weights_.ready(partial(_build_network, design), runtime, hash_values(design))
        probabilities = runtime.run_inference(
            predict_sliding_window,
            lambda windows: network(windows).float().softmax(1),
            runtime.make_image_batch([pad_image(rgb, self.size)], design["mean"], design["std"]),
            self.size,
            self.overlap,
            _CPU_BATCH_SIZE if runtime.device.type == "cpu" else _GPU_BATCH_SIZE,
        )
        return probabilities[:, : rgb.shape[0], : rgb.shape[1]]

    def segment(self, image: Pixels) -> np.ndarray:
        """Predict the class of each pixel of one image.

        Parameters
        ----------
        image : Pixels
            A loaded image of any size.

        Returns
        -------
        ndarray of int32, of shape (height, width)
            Values from `classes_`, at the scale of `image`.
        """
        maps = [cv2.resize(plane, image.shape[::-1]) for plane in self.probabilities(image)]
        return self.classes_[np.argmax(maps, axis=0)]

    def score(self, X: ImageRows, y: MaskRows) -> float:
        """Score the predicted masks against the true ones.

        Parameters
        ----------
        X : sequence of length n_images
            Tiles, image paths or arrays.
        y : sequence of length n_images
            The true masks, as for `fit`.

        Returns
        -------
        float
            The mean over images of `dice`, or of pixel accuracy if `output` is "semantic".
        """
        metric = dice if self.output == "binary" else _compute_pixel_accuracy
        return self._compute_mean_score(X, y, self.output, metric)

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("architecture", self.architecture, ("unet", "fpn"))
        check_choice("output", self.output, ("binary", "semantic"))
        check_number("overlap", self.overlap, 0, 0.9)
        check_encoder_name(self.encoder)
        check_size_multiple(self.size, _ENCODER_STRIDE)


def _compute_pixel_accuracy(true_mask: np.ndarray, predicted_mask: np.ndarray) -> float:
    return float(np.mean(true_mask == predicted_mask))


def _build_network(design: _Design) -> torch.nn.Module:
    from segmentation_models_pytorch import create_model

    options = design["options"] | {"classes": design["n_classes"]}
    return create_model(design["architecture"], f"tu-{design['encoder']}", None, **options)


def compute_dice_loss(logits: torch.Tensor, class_indices: torch.Tensor) -> LossAndError:
    """Return 1 minus the mean soft Dice of the classes, and the fraction of misclassified pixels.

    The batch may have any number of spatial axes. Pixels with a negative class index are ignored.
    """
    logits, is_labeled = logits.float().movedim(1, -1), class_indices >= 0
    probabilities = (logits.softmax(-1) * is_labeled[..., None]).flatten(0, -2)
    one_hot = class_indices.reshape(-1, 1) == torch.arange(logits.shape[-1], device=logits.device)
    intersections = (probabilities * one_hot).sum(0)
    soft_dice = (2 * intersections + 1) / (probabilities.sum(0) + one_hot.sum(0) + 1)
    error_count = ((logits.argmax(-1) != class_indices) & is_labeled).sum()
    return 1 - soft_dice.mean(), error_count / is_labeled.sum()


class _SegmentationTask(WindowTask[DeepSegmenter]):
    design: _Design

    def compute_loss(self, runtime: Runtime, batch: Batch) -> LossAndError:
        images, masks = batch
        targets = [np.where(mask < 0, -1, np.searchsorted(self.labels, mask)) for mask in masks]
        inputs = runtime.make_image_batch(images, self.design["mean"], self.design["std"])
        return compute_dice_loss(self.network(inputs), runtime.stack_arrays(targets))
