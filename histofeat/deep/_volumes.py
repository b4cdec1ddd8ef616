"""The base class of the MRI networks, and their training task of cubic crops.

`histofeat.radiology` is imported inside functions, so that importing needs no SimpleITK.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, TypedDict

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from histofeat._compose import InputKind
from histofeat._data import CaseRows
from histofeat._utils import (
    check_distinct_values,
    check_flag,
    check_integer,
    check_positive,
    parallel_map,
)
from histofeat.exceptions import ParameterError

from ._device import Runtime
from ._trained import Trained, check_size_multiple
from ._training import TrainingTask
from ._training_data import TrainingData

if TYPE_CHECKING:
    from histofeat.radiology import MRICase, StandardizedView, Volumes

_STRIDE = 8  # both networks halve their input three times
# bfloat16 convolutions sometimes give incorrect gradients on maps smaller than their kernel.
_MIN_SIZE, _MAX_SIZE = 3 * _STRIDE, 256
_MAX_ROTATION = np.radians(15)
_MAX_LOG_ZOOM = 0.15
_MAX_INTENSITY_CHANGE = 0.1  # of both the gain and the offset


class VolumeDesign(TypedDict):
    """The parameters that define a fitted network's input. Saved models store these keys."""

    sequences: list[str]
    spacing: float
    size: int


@dataclass(kw_only=True, eq=False, repr=False)
class BaseVolumeNetwork(Trained):
    """Base class of a network whose rows are MRI cases."""

    input_kind: ClassVar[InputKind] = "mri"

    sequences: str | Sequence[str] = ("t1c", "flair")
    spacing: float = 2.0
    size: int = 48
    batch_size: int = 4

    def _check_params(self) -> None:
        check_flag("augment", self.augment)
        super()._check_params()
        sequences = check_distinct_values("sequences", self.sequences)
        if not all(isinstance(name, str) for name in sequences):
            raise ParameterError(
                f"sequences must be strings, such as 'flair', not {self.sequences!r}.",
                parameter="sequences",
            )
        check_positive("spacing", self.spacing)
        check_integer("size", self.size, _MIN_SIZE, _MAX_SIZE)
        check_size_multiple(self.size, _STRIDE)

    def _make_design(self) -> VolumeDesign:
        """Validate all parameters, and return those that define the network's input."""
        self._check_params()
        sequences = check_distinct_values("sequences", self.sequences)
        return {"sequences": sequences, "spacing": float(self.spacing), "size": int(self.size)}

    def _validate_cases(self, X: CaseRows, design: VolumeDesign) -> list[MRICase]:
        from histofeat.radiology import as_cases

        return as_cases(X, type(self).__name__, design["sequences"])


def make_view(volumes: Volumes, design: VolumeDesign) -> StandardizedView:
    """Return the sequences of `design`, resampled to its spacing and standardized."""
    from histofeat.radiology import StandardizedView

    return StandardizedView.from_volumes(volumes, design["sequences"], design["spacing"])


class VolumeTask(TrainingTask):
    """Examples that are cubic crops. Subclasses implement `load_example` and `compute_loss`.

    The constructor reads every case, so that an invalid one raises an error before training.
    """

    def __init__(
        self, estimator: BaseVolumeNetwork, cases: list[MRICase], design: VolumeDesign
    ) -> None:
        if not cases:
            raise ParameterError(
                f"{type(estimator).__name__} requires at least one case, but X is empty.",
                parameter="X",
            )
        self.estimator, self.design, self.data = estimator, design, TrainingData(cases)
        self.shapes = list(
            parallel_map(
                lambda row: self.load_channels(row).shape[1:],
                range(len(cases)),
                n_jobs=estimator.n_jobs or 1,
                description="Cases",
            )
        )

    def make_channels(self, volumes: Volumes) -> np.ndarray:
        """Return a case's training array, of shape (n_channels, slices, rows, columns)."""
        return make_view(volumes, self.design).voxels

    def load_channels(self, row: int) -> np.ndarray:
        """Return the cached result of `make_channels` for `row`."""
        return self.data.get_array(row, lambda case: self.make_channels(case.load()))

    def load_cube(self, row: int, center: ArrayLike, rng: np.random.Generator | None) -> np.ndarray:
        """Return the cube around `center`, augmented if `rng` is provided and `augment` is True."""
        channels, size = self.load_channels(row), self.design["size"]
        if rng is None or not self.estimator.augment:
            return crop_cube(channels, center, size)
        rotation = Rotation.from_rotvec(rng.uniform(-_MAX_ROTATION, _MAX_ROTATION, 3)).as_matrix()
        left_right_flip = np.array([1, 1, rng.choice([-1, 1])])
        zoom = np.exp(rng.uniform(-_MAX_LOG_ZOOM, _MAX_LOG_ZOOM))
        cube = crop_cube(channels, center, size, rotation * left_right_flip * zoom)
        images = cube[: len(self.design["sequences"])]  # any further channel is a mask
        gain, offset = rng.uniform(
            -_MAX_INTENSITY_CHANGE, _MAX_INTENSITY_CHANGE, (2, len(images), 1, 1, 1)
        )
        images += gain * images + offset * (images != 0)
        return cube

    def hash_examples(self) -> bytes | None:
        return self.data.hash_rows()


def crop_cube(
    channels: np.ndarray, center: ArrayLike, size: int, transform: np.ndarray | None = None
) -> np.ndarray:
    """Return a cube of `size` voxels per axis around `center`, with zeros outside `channels`.

    `transform` is a 3 × 3 matrix that maps an offset in the cube to an offset in `channels`.
    """
    shape, radius = np.array(channels.shape[1:]), (size - 1) / 2
    # Alignment with the voxel grid avoids interpolation if there is no transform.
    aligned_center = np.floor(np.asarray(center) - radius) + radius
    transform = np.eye(3) if transform is None else transform
    # torch's coordinates run from -1 to 1 across an array, with the last axis first.
    translation = 2 * aligned_center + 1 - shape
    matrix = np.column_stack([transform[:, ::-1] * size, translation]) / shape[:, None]
    affine = torch.tensor(matrix[None, ::-1].copy(), dtype=torch.float32)
    grid = torch.nn.functional.affine_grid(affine, [1, 1, size, size, size], align_corners=False)
    volume = torch.tensor(channels[None])
    return torch.nn.functional.grid_sample(volume, grid, align_corners=False)[0].numpy()


def make_volume_batch(volumes: Sequence[np.ndarray], runtime: Runtime) -> torch.Tensor:
    """Stack `volumes` in the channels-last layout, in which 3-D convolutions are fastest."""
    return runtime.stack_arrays(volumes).contiguous(memory_format=torch.channels_last_3d)
