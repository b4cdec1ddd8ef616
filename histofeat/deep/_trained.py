"""`Trained`: the parameters, validation split and saving rules of all trainable networks."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from histofeat._cache import CacheOption, compute_fingerprint
from histofeat._compose import GroupAwareMixin, InputKind, InputKindMixin
from histofeat._data import BaseCase, FilePath, Tile
from histofeat._utils import (
    NOT_SAVED,
    as_list,
    check_choice,
    check_integer,
    check_number,
    check_positive,
    check_seed,
)
from histofeat.exceptions import ParameterError
from histofeat.preprocessing import Augmenter

from ._device import Runtime, get_portable_device
from ._training import OPTIMIZERS, SCHEDULES, TrainingTask, train_network

# These select where and how the work runs, or the initial weights, which are hashed separately.
_UNHASHED_PARAMS = ("cache", "checkpoint", "device", "model", "model_args", "n_jobs", "weights")
_DEFAULT_VALIDATION_FRACTION = 0.2  # if `patience` is set


@dataclass(kw_only=True, eq=False, repr=False)
class Trained(GroupAwareMixin, InputKindMixin, BaseEstimator):
    """Base class of the estimators that train a network. Subclasses may have other defaults.

    Parameters
    ----------
    epochs : int, default 20
        The maximum number of passes over the training rows.
    batch_size : int, default 32
        The number of examples per optimizer step.
    optimizer : {"adam", "rmsprop", "sgd"}, default "adam"
        SGD uses a momentum of 0.9. Gradients are clipped to a norm of 5.
    learning_rate : float, default 0.001
        The initial learning rate.
    weight_decay : float, default 0
        The optimizer's weight decay. With "adam" it is decoupled, as in AdamW.
    schedule : {"cosine", "step", "constant"}, default "cosine"
        "cosine" anneals the learning rate to 0 within each `period`, and then restarts. "step"
        divides it by 10 after each `period`.
    period : int, optional
        The period of `schedule`, in epochs. The default is `epochs` for "cosine", and a third of
        `epochs` for "step".
    augment : bool or Augmenter, default True
        Apply a new random augmentation each time a training image is used. True means
        ``Augmenter()``.
    validation : float, optional
        The fraction of patients that is held out of training and evaluated after each epoch. The
        default is 0.2 if `patience` is set, and 0 otherwise.
    patience : int, optional
        Stop after this many epochs without a lower held-out loss, and restore the best weights.
    target_error : float or (float, float), optional
        Stop once the training error and any held-out error are at most this value. A pair sets the
        two limits separately.
    checkpoint : path, optional
        A directory in which the training state is saved after each epoch. A call of `fit` with the
        same data and parameters resumes from it.
    device : str, default "auto"
        A torch device. "auto" selects a GPU if one is available.
    precision : {"auto", "full", "half"}, default "auto"
        32-bit or 16-bit arithmetic. "auto" trains in half precision if the hardware supports
        bfloat16, and predicts in half precision on a CUDA GPU.
    random_state : int, default 0
        The seed for initialization, the validation split, shuffling, augmentation and dropout.
    cache : bool or path, default True
        The cache for the fitted network's outputs. See `histofeat.features.Extractor`.
    n_jobs : int, optional
        The number of threads that read images. The network uses torch's threads.

    Attributes
    ----------
    history_ : dict of str to ndarray
        One value per epoch for ``learning_rate``, ``loss``, ``error``, ``held_out_loss`` and
        ``held_out_error``. The last two are NaN if no patient is held out.

    Examples
    --------
    >>> from histofeat.deep import AutoencoderFeatures
    >>> model = AutoencoderFeatures(size=16, epochs=2, schedule="step", period=1)
    >>> model.fit([np.eye(16), 1 - np.eye(16)]).history_["learning_rate"]
    array([0.001 , 0.0001])
    """

    input_kind: ClassVar[InputKind] = "image"
    uses_network: ClassVar[bool] = True

    epochs: int = 20
    batch_size: int = 32
    optimizer: str = "adam"
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    schedule: str = "cosine"
    period: int | None = None
    augment: bool | Augmenter = True
    validation: float | None = None
    patience: int | None = None
    target_error: float | tuple[float, float] | None = None
    checkpoint: FilePath | None = None
    device: str = "auto"
    precision: str = "auto"
    random_state: int = 0
    cache: CacheOption = True
    n_jobs: int | None = None

    def _check_params(self) -> None:
        check_integer("epochs", self.epochs, 1)
        check_integer("batch_size", self.batch_size, 1)
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        check_positive("learning_rate", self.learning_rate)
        check_number("weight_decay", self.weight_decay, 0)
        check_choice("schedule", self.schedule, SCHEDULES)
        check_seed(self.random_state)
        for name in ("period", "patience"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), 1)
        fraction = check_number("validation", self._get_validation_fraction(), 0, 0.9)
        if self.patience and not fraction:
            raise ParameterError(
                "patience requires held-out patients, so validation must be above 0.",
                parameter="validation",
            )
        if self.target_error is not None:
            if len(limits := as_list(self.target_error)) not in (1, 2):
                raise ParameterError(
                    f"target_error must be one or two numbers, not {limits}.",
                    parameter="target_error",
                )
            for limit in limits:
                check_number("target_error", limit, 0)
        if self.checkpoint is not None and (
            not isinstance(self.checkpoint, str | os.PathLike) or os.path.isfile(self.checkpoint)
        ):
            raise ParameterError(
                f"checkpoint must be a directory path, not {self.checkpoint!r}.",
                parameter="checkpoint",
            )
        if isinstance(self.augment, Augmenter):
            self.augment._check_params()
        elif not isinstance(self.augment, bool):
            raise ParameterError(
                f"augment must be True, False or an Augmenter, not {self.augment!r}.",
                parameter="augment",
            )
        Runtime.from_estimator(self)  # validates `device` and `precision`

    def _get_validation_fraction(self) -> float:
        if self.validation is None:
            return _DEFAULT_VALIDATION_FRACTION if self.patience else 0.0
        return self.validation

    def _make_augmenter(self, seed: int | None) -> Augmenter | None:
        """Return the augmenter for one example, or None if `seed` is None or `augment` is False."""
        if seed is None or self.augment is False:
            return None
        augmenter = copy.copy(self.augment) if isinstance(self.augment, Augmenter) else Augmenter()
        augmenter.random_state = seed
        return augmenter

    def _split_rows(
        self,
        rows: Sequence[Tile | BaseCase],
        y: ArrayLike | None,
        groups: ArrayLike | None,
        class_indices: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the training rows, and those of the held-out patients' rows.

        The split is stratified by `class_indices`, and leaves every class in the training rows.
        """
        indices, fraction = np.arange(len(rows)), self._get_validation_fraction()
        if not fraction:
            return indices, indices[:0]
        patients = self._encode_patients(rows, y, groups)
        class_indices = np.zeros(len(rows), int) if class_indices is None else class_indices
        classes = np.unique(class_indices)
        is_held_out = np.zeros(len(rows), bool)
        shuffled = np.random.default_rng(self.random_state).permutation(patients.max() + 1)
        for class_index in classes:
            class_patients = shuffled[np.isin(shuffled, patients[class_indices == class_index])]
            target_count = max(1, round(fraction * len(class_patients)))
            for patient in class_patients:
                if np.isin(class_patients, patients[is_held_out]).sum() >= target_count:
                    break
                candidate = is_held_out | (patients == patient)
                if len(np.unique(class_indices[~candidate])) == len(classes):
                    is_held_out = candidate
        if not is_held_out.any():
            raise ParameterError(
                "No patient can be held out without removing a class, or all rows, from training. "
                "Add patients, or leave validation and patience unset.",
                parameter="validation",
            )
        return indices[~is_held_out], indices[is_held_out]

    def _encode_patients(
        self, rows: Sequence[Tile | BaseCase], y: ArrayLike | None, groups: ArrayLike | None
    ) -> np.ndarray:
        """Return an integer code for the patient of each row.

        Tiles of one slide belong to one patient, so they get one code even without `groups`.
        """
        codes = pd.factorize(self.resolve_groups(rows, y, groups))[0]
        if groups is not None or codes.max() + 1 < len(rows):
            return codes
        slides = [getattr(row, "slide", None) for row in rows]
        keys = [
            -index if slide is None else slide.path or id(slide)
            for index, slide in enumerate(slides)
        ]
        return pd.factorize(np.array(keys, dtype=object))[0]

    def _train_network(self, task: TrainingTask) -> None:
        self.history_ = train_network(task, self)

    def _hash_params(self) -> bytes | None:
        """Return a digest of the parameters that affect the result, or None if one has none."""
        params = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if name not in _UNHASHED_PARAMS
        }
        return compute_fingerprint([type(self).__name__, params])

    def _get_saved_parameters(self) -> dict[str, object]:
        """Return the values that a model file stores instead of local paths and GPU names."""
        params: dict[str, object] = {
            name: NOT_SAVED
            for name, value in vars(self).items()
            if isinstance(value, str) and value.startswith("local-dir:")
        }
        if getattr(self, "weights", None) not in (None, "pretrained", "coco"):
            params["weights"] = NOT_SAVED
        return params | {"checkpoint": None, "device": get_portable_device(self.device)}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "history_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = True
        return tags


def check_size_multiple(size: int, stride: int) -> None:
    """Raise `ParameterError` unless the parameter `size` is a multiple of a network's `stride`."""
    if size % stride:
        raise ParameterError(f"size must be a multiple of {stride}, not {size}.", parameter="size")
