"""The base class of the 2-D segmenters, and their training task of image and mask windows."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from histofeat._cache import compute_fingerprint, hash_array
from histofeat._data import (
    FilePath,
    ImageRows,
    Pixels,
    Rows,
    Tile,
    check_consistent_scale,
    compute_scaled_size,
    resize_image,
)
from histofeat._utils import check_integer, check_positive, parallel_map
from histofeat.base import Segmenter
from histofeat.exceptions import ParameterError
from histofeat.segmentation import pair_masks, read_mask

from ._device import Runtime
from ._trained import Trained
from ._training import Example, TrainingTask
from ._training_data import TrainingData

type MaskRows = Rows[np.ndarray | FilePath]


@dataclass(kw_only=True, eq=False, repr=False)
class BaseWindowSegmenter(Trained, Segmenter):
    """Base class of a network that trains on square windows, and segments images of any size.

    `fit` must set `training_mpp_`, and `weights_` to a `Weights` or a list of them.
    """

    size: int = 256
    mpp: float | None = None

    @property
    def needs_scale(self) -> bool:  # type: ignore[override]
        """Whether images are resampled to `mpp`, and therefore require a known scale."""
        return self.mpp is not None

    def identity(self) -> bytes | None:
        """Return a digest of the parameters and the fitted state.

        Returns
        -------
        bytes or None
            None if a parameter contains unversioned code, which disables caching.
        """
        state = [getattr(self, name, None) for name in ("weights_", "classes_", "training_mpp_")]
        params_hash, runtime = self._hash_params(), Runtime.from_estimator(self)
        return params_hash and compute_fingerprint([params_hash, state, runtime.cache_key])

    def _check_params(self) -> None:
        super()._check_params()
        check_integer("size", self.size, 64, 4096)
        if self.mpp is not None:
            check_positive("mpp", self.mpp)

    def _prepare_image(self, image: Pixels) -> np.ndarray:
        """Return RGB pixels resampled to `mpp`. If that is None, check the scale instead."""
        check_is_fitted(self)
        if self.mpp is None:
            tile = Tile(image.tile or image.rgb, image.mpp)
            check_consistent_scale([tile], type(self).__name__, self.training_mpp_)
        return _resample_image(image, self.mpp)

    def _compute_mean_score(
        self,
        X: ImageRows,
        y: MaskRows,
        output: str,
        metric: Callable[[np.ndarray, np.ndarray], float],
    ) -> float:
        """Return the mean over images of ``metric(true_mask, predicted_mask)``."""
        pairs = zip(pair_masks(self, self._check_rows(X), y), self.transform(X), strict=True)
        scores = [
            metric(read_mask(mask, predicted.shape, output), predicted)
            for (_, _, mask), predicted in pairs
        ]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _resample_image(image: Pixels, mpp: float | None) -> np.ndarray:
    downsample = 1 if mpp is None else mpp / image.known_mpp
    return resize_image(image.rgb, compute_scaled_size(*image.shape[::-1], downsample))


class WindowTask[Estimator: BaseWindowSegmenter](TrainingTask):
    """Examples that are square windows of images and their masks, at a segmenter's scale.

    The constructor reads every image, so that an invalid mask raises an error before training.

    Attributes
    ----------
    labels : ndarray
        The distinct values in the masks.
    training_mpp : tuple of (float, float) or None
        The value for the estimator's `training_mpp_`.
    """

    padding_label = -1  # for the pixels added to an image that is smaller than a window

    def __init__(self, estimator: Estimator, X: ImageRows, y: MaskRows | None, output: str) -> None:
        self.estimator, self.output = estimator, output
        _, tiles, self.masks = zip(*pair_masks(estimator, estimator._check_rows(X), y), strict=True)
        self.data: TrainingData[Tile] = TrainingData(tiles)
        name = type(estimator).__name__
        self.training_mpp = None if estimator.needs_scale else check_consistent_scale(tiles, name)
        summaries = parallel_map(
            self._summarize_mask,
            range(len(tiles)),
            n_jobs=estimator.n_jobs or 1,
            description="Masks",
        )
        self._window_counts, labels, self._mask_hashes = zip(*summaries, strict=True)
        self.labels = np.unique(np.concatenate(labels))
        if len(self.labels) < 2:
            raise ParameterError(
                "The masks in y contain only one class. They must contain objects and background.",
                parameter="y",
            )

    def set_split(self, train_rows: np.ndarray, held_out_rows: np.ndarray) -> None:
        """Set the rows, repeating each training row once per window that fits in its area."""
        self.train_rows = np.repeat(train_rows, np.take(self._window_counts, train_rows))
        self.held_out_rows = held_out_rows

    def load_example(self, row: int, seed: int | None) -> Example:
        """Return a random window and its labels, or the central window if `seed` is None."""
        size, packed = self.estimator.size, self._load_packed_array(row)
        rng = np.random.default_rng(seed)
        max_corner = np.maximum(np.subtract(packed.shape[:2], size), 0)
        # Sampling beyond the valid range and clipping keeps border pixels from being undersampled.
        corner = rng.integers(-size // 4, max_corner + size // 4 + 1)
        top, left = max_corner // 2 if seed is None else np.clip(corner, 0, max_corner)
        window = packed[top : top + size, left : left + size]
        image, labels = np.ascontiguousarray(window[..., :3]), _unpack_labels(window)
        if augmenter := self.estimator._make_augmenter(seed):
            pixels = Pixels(image)
            image, labels = augmenter.apply(pixels), augmenter.apply_to_mask(pixels, labels)
        return pad_image(image, size), _pad_array(labels, size, self.padding_label)

    def clean_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return the int32 training targets for a label map at the segmenter's scale."""
        return labels

    def hash_examples(self) -> bytes | None:
        return self.data.hash_rows(self._mask_hashes)

    def _load_packed_array(self, row: int) -> np.ndarray:
        """Return 3 RGB channels and the 4 bytes of each int32 label, cached as one uint8 array."""

        def read_tile(tile: Tile) -> np.ndarray:
            image = tile.load()
            rgb = _resample_image(image, self.estimator.mpp)
            labels = read_mask(self.masks[row], image.shape, self.output)
            labels = cv2.resize(labels, rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            return np.dstack([rgb, self.clean_labels(labels)[..., None].view(np.uint8)])

        return self.data.get_array(row, read_tile)

    def _summarize_mask(self, row: int) -> tuple[int, np.ndarray, bytes]:
        """Return the window count, the distinct labels and the hash of a row's mask."""
        labels = _unpack_labels(self._load_packed_array(row))
        window_count = math.ceil(labels.size / self.estimator.size**2)
        return window_count, np.unique(labels), hash_array(labels)


def _unpack_labels(packed: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(packed[..., 3:]).view(np.int32)[..., 0]


def pad_image(image: np.ndarray, size: int) -> np.ndarray:
    """Pad the bottom and right of an RGB image with white, to at least `size` pixels per axis."""
    return _pad_array(image, size, 255)


def _pad_array(array: np.ndarray, size: int, value: int) -> np.ndarray:
    widths = [(0, max(0, size - length)) for length in array.shape[:2]]
    return np.pad(array, widths + [(0, 0)] * (array.ndim - 2), constant_values=value)
