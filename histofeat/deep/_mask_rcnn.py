"""`MaskRCNNNuclei`: nucleus instance segmentation with an ensemble of Mask R-CNNs."""

import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Self, TypedDict

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy import ndimage
from sklearn.utils.validation import check_is_fitted

from histofeat._cache import hash_values, raise_for_row
from histofeat._compose import Fold, make_patient_folds
from histofeat._data import ImageRows, Pixels, Tile, wrap_like_input
from histofeat._utils import as_list, check_flag, check_integer, check_number, parallel_map
from histofeat.exceptions import ParameterError
from histofeat.metrics import aggregated_jaccard
from histofeat.preprocessing import Augmenter
from histofeat.segmentation import fill_holes, mask_nms, split_fused

from ._detector import Detector
from ._detector_weights import InitialWeights
from ._device import Runtime, use_seed
from ._instance_stitching import LabelsAndScores, detect_in_windows
from ._loading import WeightsOption, check_encoder_name
from ._training import Batch, Example, LossAndError, train_network
from ._weights import Weights
from ._windows import BaseWindowSegmenter, MaskRows, WindowTask, pad_image

_MAX_BLUR_SIGMA = 1.0  # in pixels
_SPLIT_DEPTH = 1.0  # the `depth` of `split_fused`, in pixels
_MATCH_IOU = 0.3  # above this, detections by two networks are the same nucleus


class _Design(TypedDict):
    """The arguments that rebuild a fitted network. Saved models store these keys."""

    encoder: str
    options: dict[str, object]
    width: int
    anchor_size: float
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(eq=False, repr=False)
class MaskRCNNNuclei(BaseWindowSegmenter):
    """Mask R-CNNs for nuclei, one per patient fold, whose detections are merged by `mask_nms`.

    The defaults follow the nucleus method of the 2018 CPM glioma challenge, and require a GPU.

    Parameters
    ----------
    encoder : str, default "resnet101"
        The timm or ``hf-hub:`` name of a convolutional network.
    weights : "pretrained", "coco", path or None, default "pretrained"
        The initial weights. "pretrained" is the encoder's published weights. "coco" is
        torchvision's complete detector, and requires ``encoder="resnet50"``. A path is a file of
        either kind. None initializes at random.
    n_folds : int, default 5
        The number of networks. Each holds out one fold of the patients, and is evaluated on it. A
        nucleus is reported if at least half of the networks detect it. With 1, a single network is
        trained on all patients.
    stages : (float, float), default (0.25, 0.75)
        Fractions of `epochs`. Until the first, the encoder is frozen. Until the second, its lower
        layers are. After that, all layers train at a tenth of the learning rate. With
        ``weights=None``, no layer is frozen.
    clean_masks : bool, default True
        Apply `fill_holes` and `split_fused` to the training masks.
    size : int, default 600
        The side length of a window in pixels, at least 64.
    overlap : float, default 0.25
        The fraction of `size` by which adjacent windows overlap. The overlap should be wider than
        a nucleus.
    mpp : float, optional
        The scale to which images are resampled, in µm per pixel. By default, they are not.
    anchor_size : float, default 8
        The side length of the smallest anchor, in pixels. There are eight sizes, each √2 times the
        previous one, in three aspect ratios.
    width : int, default 256
        The number of channels in the feature pyramid and the heads.
    n_regions : int, default 512
        The number of regions per window on which the heads train. Up to a third are nuclei.
    max_detections : int, default 2000
        The maximum number of nuclei per window. There is no limit per image.
    min_score : float, default 0.5
        The minimum probability at which a network reports a nucleus.
    epochs, batch_size, optimizer, learning_rate, weight_decay, schedule, period, augment
        See `Trained`. The default is 300 epochs of SGD in batches of 2, at a constant 0.0025.
        ``augment=True`` means ``Augmenter(blur=1)``.
    validation, patience, target_error, checkpoint, device, precision, random_state, cache, n_jobs
        See `Trained`. `validation` requires ``n_folds=1``. The error is the fraction of
        misclassified regions.

    Attributes
    ----------
    weights_ : list of Weights
        The weights of each network.
    histories_ : list of dict of str to ndarray
        The history of each network, as described in `Trained`. `history_` is the first.
    held_out_ : list of ndarray
        For each network, the indices of the rows that it was not trained on.

    Examples
    --------
    >>> mask = np.pad(np.ones((10, 10), bool), 27)
    >>> image = np.where(mask, 0.3, 0.9)
    >>> model = MaskRCNNNuclei("test_resnet", weights=None, n_folds=1, size=64, width=8, epochs=1)
    >>> model.fit([image], [mask]).transform([image])[0].shape
    (64, 64)
    """

    encoder: str = "resnet101"
    _: KW_ONLY
    weights: WeightsOption = "pretrained"
    n_folds: int = 5
    stages: tuple[float, float] = (0.25, 0.75)
    clean_masks: bool = True
    size: int = 600
    overlap: float = 0.25
    anchor_size: float = 8
    width: int = 256
    n_regions: int = 512
    max_detections: int = 2000
    min_score: float = 0.5
    epochs: int = 300
    batch_size: int = 2
    optimizer: str = "sgd"
    learning_rate: float = 0.0025
    weight_decay: float = 1e-4
    schedule: str = "constant"

    def fit(self, X: ImageRows, y: MaskRows | None = None, groups: ArrayLike | None = None) -> Self:
        """Train the networks.

        Parameters
        ----------
        X : sequence of length n_images
            Tiles, image paths or arrays.
        y : sequence of length n_images
            The mask of each image: a label map, a boolean array, or the path of one. Required.
        groups : array-like of shape (n_images,), optional
            The patient of each image, for the folds.

        Returns
        -------
        self
            The fitted estimator.
        """
        task = _DetectionTask(self, X, y, "instance")
        folds = list(self._make_folds(task.data.rows, groups))
        initial_weights = InitialWeights(self.encoder, self.weights, self.random_state)
        backbone = initial_weights.backbone
        task.design = design = _Design(
            encoder=backbone.architecture,
            options=backbone.options,
            width=self.width,
            anchor_size=self.anchor_size,
            mean=backbone.config["mean"],
            std=backbone.config["std"],
        )
        weights, histories = [], []
        for index, fold in enumerate(folds):
            task.set_split(*fold)
            with use_seed(self.random_state + index):
                task.network = self._build_network(design)
            initial_weights.copy_into(task.network)
            histories.append(train_network(task, self))
            weights.append(Weights(task.network))
        self.weights_, self.design_, self.training_mpp_ = weights, design, task.training_mpp
        self.histories_, self.history_ = histories, histories[0]
        self.held_out_ = [held_out_rows for _, held_out_rows in folds]
        return self

    def segment(self, image: Pixels) -> np.ndarray:
        """Segment the nuclei of one image.

        Parameters
        ----------
        image : Pixels
            A loaded image of any size.

        Returns
        -------
        ndarray of int32, of shape (height, width)
            Nuclei are numbered from 1, and the background is 0.
        """
        return self._detect_with_ensemble(image)[0]

    def detect(self, X: ImageRows) -> list[LabelsAndScores] | pd.Series:
        """Segment the nuclei of each image, and score each nucleus.

        Parameters
        ----------
        X : sequence of length n_images
            Tiles, image paths or arrays.

        Returns
        -------
        list of (ndarray, ndarray), or Series if `X` is one
            Each image's label map, and the score of label i at index i − 1. A score is the
            probability of a nucleus, averaged over its pixels and over the networks. A network
            contributes 0 at pixels where it detects no nucleus.
        """
        tiles = self._check_rows(X)
        check_is_fitted(self)

        def detect_row(row: int) -> LabelsAndScores:
            try:
                return self._detect_with_ensemble(tiles[row].load())
            except Exception as error:
                raise_for_row(error, row, tiles[row].source)

        results = parallel_map(
            detect_row, range(len(tiles)), n_jobs=self.n_jobs, description=type(self).__name__
        )
        return wrap_like_input(X, list(results))

    def score(self, X: ImageRows, y: MaskRows) -> float:
        """Score the predicted nuclei against the true ones.

        Parameters
        ----------
        X : sequence of length n_images
            Tiles, image paths or arrays.
        y : sequence of length n_images
            The true masks, as for `fit`.

        Returns
        -------
        float
            The mean over images of `aggregated_jaccard`.
        """
        return self._compute_mean_score(X, y, "instance", aggregated_jaccard)

    def _detect_with_ensemble(self, image: Pixels) -> LabelsAndScores:
        rgb = self._prepare_image(image)
        results = [self._detect_with_network(each, rgb, image.shape) for each in self.weights_]
        if len(results) == 1:
            return results[0]
        label_maps, scores = zip(*results, strict=True)
        min_support = (len(results) + 1) // 2
        labels = mask_nms(label_maps, scores, threshold=_MATCH_IOU, min_support=min_support)
        score_sum = sum(np.insert(values, 0, 0)[label_map] for label_map, values in results)
        mean_scores = ndimage.mean(score_sum / len(results), labels, np.arange(labels.max()) + 1)
        return labels, mean_scores.astype(np.float32)

    def _detect_with_network(
        self, weights: Weights, rgb: np.ndarray, shape: tuple[int, ...]
    ) -> LabelsAndScores:
        runtime, design = Runtime.from_estimator(self), self.design_
        key = hash_values(design, self.size, self.max_detections)
        network = weights.ready(partial(self._build_network, design), runtime, key)

        def detect_window(window: np.ndarray, bounds: list[float]) -> np.ndarray:
            padded = pad_image(window, self.size)
            inputs = runtime.make_image_batch([padded], design["mean"], design["std"])
            return runtime.run_inference(network.detect, inputs, bounds, self.min_score)

        return detect_in_windows(detect_window, rgb, self.size, self.overlap, shape)

    def _build_network(self, design: _Design) -> Detector:
        return Detector(
            encoder=design["encoder"],
            options=design["options"],
            width=design["width"],
            anchor_size=design["anchor_size"],
            n_regions=self.n_regions,
            max_detections=self.max_detections,
            size=self.size,
        )

    def _make_folds(self, tiles: list[Tile], groups: ArrayLike | None) -> Iterable[Fold]:
        if self.n_folds == 1:
            return [self._split_rows(tiles, None, groups)]
        patients = self._encode_patients(tiles, None, groups)
        if (patient_count := patients.max() + 1) < self.n_folds:
            raise ParameterError(
                f"n_folds={self.n_folds} exceeds the number of patients, {patient_count}. Reduce "
                "n_folds: 1 trains a single network.",
                parameter="n_folds",
            )
        return make_patient_folds(self.n_folds, np.zeros(len(tiles), int), patients)

    def _make_augmenter(self, seed: int | None) -> Augmenter | None:
        if seed is not None and self.augment is True:
            return Augmenter(blur=_MAX_BLUR_SIGMA, random_state=seed)
        return super()._make_augmenter(seed)

    def _check_params(self) -> None:
        super()._check_params()
        check_encoder_name(self.encoder)
        if not isinstance(self.weights, str | os.PathLike | None):
            raise ParameterError(
                "weights must be 'pretrained', 'coco', a file path or None, not "
                f"{self.weights!r:.60}.",
                parameter="weights",
            )
        check_integer("width", self.width, 8, 1024)
        if self.weights == "coco" and (self.encoder.split(".")[0], self.width) != ("resnet50", 256):
            raise ParameterError(
                "weights='coco' requires encoder='resnet50' and width=256, not "
                f"encoder={self.encoder!r} and width={self.width}.",
                parameter="weights",
            )
        if check_integer("n_folds", self.n_folds, 1) > 1 and self.validation is not None:
            raise ParameterError(
                f"validation requires n_folds=1, not {self.n_folds}: each network of an ensemble "
                "is evaluated on its held-out fold.",
                parameter="validation",
            )
        fractions = [check_number("stages", fraction, 0, 1) for fraction in as_list(self.stages)]
        if len(fractions) != 2 or fractions[0] > fractions[1]:
            raise ParameterError(
                f"stages must be two fractions of epochs in ascending order, not {self.stages}.",
                parameter="stages",
            )
        check_flag("clean_masks", self.clean_masks)
        check_number("overlap", self.overlap, 0.05, 0.9)
        check_number("anchor_size", self.anchor_size, 2, 256)
        check_integer("n_regions", self.n_regions, 4, 4096)
        check_integer("max_detections", self.max_detections, 1, 20_000)
        check_number("min_score", self.min_score, 0.05, 1)


class _DetectionTask(WindowTask[MaskRCNNNuclei]):
    network: Detector
    design: _Design
    padding_label = 0

    def clean_labels(self, labels: np.ndarray) -> np.ndarray:
        if not self.estimator.clean_masks:
            return labels
        return split_fused(fill_holes(labels), mpp=1, depth=_SPLIT_DEPTH)

    def load_example(self, row: int, seed: int | None) -> Example:
        """Return a window, its label map renumbered in raster order, and each label's box."""
        image, labels = super().load_example(row, seed)
        # The prepended 0 reserves that code for the background.
        codes = pd.factorize(np.append(0, labels))[0][1:]
        labels = codes.reshape(labels.shape).astype(np.int32)
        boxes = [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(labels)]
        return image, labels, np.array(boxes, np.float32).reshape(-1, 4)

    def compute_loss(self, runtime: Runtime, batch: Batch) -> LossAndError:
        images, label_maps, boxes = batch
        return self.network.compute_loss(
            runtime.make_image_batch(images, self.design["mean"], self.design["std"]),
            runtime.stack_arrays(label_maps),
            [torch.from_numpy(window_boxes).to(runtime.device) for window_boxes in boxes],
        )

    def start_epoch(self, epoch: int) -> float:
        estimator, backbone = self.estimator, self.network.backbone
        stage = sum(epoch >= round(fraction * estimator.epochs) for fraction in estimator.stages)
        self.network.train()
        if estimator.weights is not None:
            backbone.body.eval()  # batches are too small to estimate normalization statistics
            backbone.body.requires_grad_(stage > 0)
            for layer in backbone.get_lower_layers():
                layer.requires_grad_(stage > 1)
        return 0.1 if stage > 1 else 1.0
