"""`VolumeSegmenter`: a 3-D U-Net that segments the tumor in an MRI case."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy import ndimage
from sklearn.utils.validation import check_is_fitted

from histofeat._cache import compute_fingerprint, hash_values
from histofeat._data import BaseCase, CaseRows, wrap_like_input
from histofeat._utils import check_number
from histofeat.base import RowStep
from histofeat.exceptions import HistofeatError
from histofeat.metrics import dice

from ._device import Runtime, use_seed
from ._segmenter import compute_dice_loss
from ._sliding_window import predict_sliding_window
from ._training import Batch, Example, LossAndError
from ._unet import ResidualUNet
from ._volumes import BaseVolumeNetwork, VolumeDesign, VolumeTask, make_view, make_volume_batch
from ._weights import Weights

if TYPE_CHECKING:
    from histofeat.radiology import MRICase, Volumes

_WIDTHS = (16, 32, 64, 128)
_INFERENCE_BATCH_SIZE = 4
# Relative to the largest component. A small false positive would inflate the tumor's diameter.
_MIN_COMPONENT_FRACTION = 0.1


@dataclass(eq=False, repr=False)
class VolumeSegmenter(BaseVolumeNetwork, RowStep):
    """A residual 3-D U-Net that learns the whole tumor from the training cases' tumor masks.

    `transform` returns lazy cases with the predicted mask, and never reads a case's existing mask.
    Connected components below a tenth of the largest are removed, and the mask is empty if no tumor
    is detected. To use a network that was trained on another cohort, wrap it in
    ``FrozenEstimator``.

    Parameters
    ----------
    sequences : str or list of str, default ("t1", "t1c", "t2", "flair")
        The input channels, which must be co-registered. Each is standardized within the brain
        mask, or within the head if there is none.
    spacing : float, default 2
        The voxel size of the network's input, in mm. The predicted mask is on the case's own grid.
    size : int, default 48
        The side length of a window in those voxels, a multiple of 8. Half of the training windows
        are centered near a tumor voxel.
    overlap : float, default 0.5
        The fraction of `size` by which adjacent windows overlap in prediction.
    epochs, batch_size, optimizer, learning_rate, weight_decay, schedule, period
        See `Trained`. The default is 100 epochs of Adam in batches of 4, with a cosine schedule
        from 0.003.
    augment : bool, default True
        Randomly flip, rotate and zoom each window, and change the contrast of each sequence.
    validation, patience, target_error, checkpoint, device, precision, random_state, cache, n_jobs
        See `Trained`. The error is the fraction of misclassified voxels.

    Attributes
    ----------
    weights_ : Weights
        The weights of the fitted network.
    history_ : dict of str to ndarray
        See `Trained`.

    Examples
    --------
    >>> from histofeat.radiology import MRICase
    >>> tumor = np.pad(np.ones((6, 6, 6), bool), 5)
    >>> case = MRICase({"flair": 100.0 + 70 * tumor}, tumor_mask=tumor, spacing=2)
    >>> model = VolumeSegmenter("flair", size=24, epochs=1).fit([case])
    >>> model.transform([case])[0].load().tumor_mask.shape
    (16, 16, 16)
    """

    sequences: str | Sequence[str] = ("t1", "t1c", "t2", "flair")
    _: KW_ONLY
    overlap: float = 0.5
    epochs: int = 100
    learning_rate: float = 3e-3

    def fit(self, X: CaseRows, y: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Train the network.

        Parameters
        ----------
        X : sequence of MRICase, of length n_cases
            Cases that have a tumor mask.
        y : array-like of shape (n_cases,), optional
            Not used for training.
        groups : array-like of shape (n_cases,), optional
            The patient of each case, for the `validation` split.

        Returns
        -------
        self
            The fitted estimator.
        """
        design = self._make_design()
        cases = self._validate_cases(X, design)
        task = _TumorSegmentationTask(self, cases, design)
        rows, task.held_out_rows = self._split_rows(cases, y, groups)
        window_counts = [math.ceil(math.prod(task.shapes[row]) / self.size**3) for row in rows]
        task.train_rows = np.repeat(rows, window_counts)
        with use_seed(self.random_state):
            task.network = _build_network(design)
        self._train_network(task)
        self.weights_, self.design_ = Weights(task.network), design
        return self

    def transform(self, X: CaseRows) -> list[BaseCase] | pd.Series:
        """Replace each case's tumor mask with a predicted one.

        Parameters
        ----------
        X : sequence of MRICase
            Cases with or without a tumor mask.

        Returns
        -------
        list of MRICase, or Series if `X` is one
            Lazy cases. The network runs when a case is first loaded.
        """
        return wrap_like_input(X, self._predict_cases(X))

    def score(self, X: CaseRows, y: ArrayLike | None = None) -> float:
        """Score the predicted masks against the cases' own.

        Parameters
        ----------
        X : sequence of MRICase
            Cases that have a tumor mask.
        y : array-like, optional
            Ignored.

        Returns
        -------
        float
            The mean over cases of `dice` for the whole tumor.
        """
        scores = []
        for output, case in zip(
            self._predict_cases(X), self._validate_cases(X, self.design_), strict=True
        ):
            volumes = _check_has_tumor_mask(case.load())
            predicted = replace(volumes, tumor=output.load().tumor)
            masks = np.array([volumes.tumor_mask, predicted.tumor_mask]).reshape(2, 1, -1)
            scores.append(dice(*masks))
        return float(np.mean(scores))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the name of the single output column.

        Parameters
        ----------
        input_features : array-like of str, optional
            The name of the input column.

        Returns
        -------
        ndarray of str
            `input_features`, or ``["mri"]`` by default.
        """
        return super().get_feature_names_out(["mri"] if input_features is None else input_features)

    def _check_params(self) -> None:
        super()._check_params()
        check_number("overlap", self.overlap, 0, 0.9)

    def _predict_cases(self, X: CaseRows) -> list[MRICase]:
        from histofeat.radiology import TumorStep

        check_is_fitted(self)
        self._check_params()
        cases = [case.without_tumor() for case in self._validate_cases(X, self.design_)]
        runtime = Runtime.from_estimator(self)
        predictor = _TumorPredictor(self.weights_, self.design_, self.overlap, runtime)
        return TumorStep(predictor, cache=self.cache).transform(cases)


def _build_network(design: VolumeDesign) -> torch.nn.Module:
    return ResidualUNet(len(design["sequences"]), 2, _WIDTHS)


def _check_has_tumor_mask(volumes: Volumes) -> Volumes:
    if volumes.tumor is None:
        raise HistofeatError(
            "the case has no tumor mask, which VolumeSegmenter requires to fit or score. Provide "
            "tumor_mask, or fit on another cohort and wrap the result in FrozenEstimator.",
            source=volumes.name,
            parameter="tumor_mask",
        )
    return volumes


@dataclass(frozen=True)
class _TumorPredictor:
    """A fitted network as a function from a case's volumes to a boolean tumor mask."""

    weights: Weights
    design: VolumeDesign
    overlap: float
    runtime: Runtime

    def identity(self) -> bytes | None:
        """Return the digest by which `compute_fingerprint` identifies this object."""
        return compute_fingerprint(
            [self.weights, self.design, self.overlap, self.runtime.cache_key]
        )

    def __call__(self, volumes: Volumes) -> np.ndarray:
        design, runtime = self.design, self.runtime
        network = self.weights.ready(partial(_build_network, design), runtime, hash_values(design))
        view = make_view(volumes, design)
        (probabilities,) = runtime.run_inference(
            predict_sliding_window,
            lambda windows: network(windows).float().softmax(1)[:, 1:],
            make_volume_batch([view.voxels], runtime),
            design["size"],
            self.overlap,
            _INFERENCE_BATCH_SIZE,
        )
        is_foreground = view.voxels.any(axis=0)
        components, _ = ndimage.label(
            view.resample_to_volumes(probabilities * is_foreground, volumes) > 0.5
        )
        voxel_counts = np.bincount(components.ravel(), components.ravel() > 0)
        return (voxel_counts > _MIN_COMPONENT_FRACTION * voxel_counts.max())[components]


class _TumorSegmentationTask(VolumeTask):
    def make_channels(self, volumes: Volumes) -> np.ndarray:
        """Return the sequences, with the tumor mask as the last channel."""
        view = make_view(_check_has_tumor_mask(volumes), self.design)
        return np.concatenate([view.voxels, view.require_tumor(volumes.name)[None]])

    def load_example(self, row: int, seed: int | None) -> Example:
        """Return a random window and its mask, or one centered on the tumor if `seed` is None."""
        tumor, max_shift = self.load_channels(row)[-1], self.design["size"] / 4
        tumor_indices = np.flatnonzero(tumor > 0)
        if seed is None:
            centroid = np.mean(np.unravel_index(tumor_indices, tumor.shape), axis=1)
            cube = self.load_cube(row, centroid, None)
        else:
            rng = np.random.default_rng(seed)
            index = rng.choice(tumor_indices if rng.random() < 0.5 else tumor.size)
            center = np.unravel_index(index, tumor.shape) + rng.uniform(-max_shift, max_shift, 3)
            cube = self.load_cube(row, center, rng)
        return cube[:-1], (cube[-1] > 0.5).astype(np.int8)

    def compute_loss(self, runtime: Runtime, batch: Batch) -> LossAndError:
        cubes, masks = batch
        logits = self.network(make_volume_batch(cubes, runtime))
        return compute_dice_loss(logits, runtime.stack_arrays(masks))
