"""`Volumes`: the loaded voxels of an MRI case."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import SimpleITK as sitk

from histofeat._data import BaseVolumes, as_read_only
from histofeat.exceptions import HistofeatError

from ._grids import (
    compute_fraction_inside,
    format_extent,
    get_corners,
    is_same_grid,
    make_aligned_grid,
    make_field_of_view_mask,
    resample,
    to_array,
    to_image,
)

MIN_FRACTION_INSIDE = 0.9  # of a mask that must be within the field of view of a sequence


@dataclass(frozen=True)
class Mask:
    """A label image, on the grid of the sequence `on` that it was drawn on."""

    image: sitk.Image
    on: str


@dataclass(frozen=True, eq=False, repr=False)
class Volumes(BaseVolumes):
    """The voxels of one case, as `MRICase.load` returns them.

    ``volumes["t1c"]`` is a read-only float32 array. All arrays share one grid: that of the sequence
    on which the tumor was drawn, else of T1c, else of the first sequence. The other sequences are
    resampled onto it by scanner coordinates. Only `MRIPreprocessor` corrects for motion.

    Parameters
    ----------
    name : str
        The name of the case in error messages.
    images : mapping of str to SimpleITK.Image
        Each sequence, on its own grid.
    grid_of : str
        The sequence that defines the grid of the arrays.
    brain, tumor : Mask, optional
        Each mask's label ``image``, and the name of the sequence that it is ``on``.

    Examples
    --------
    >>> volumes = Volumes("P01", {"t1c": sitk.Image([4, 3, 2], sitk.sitkFloat32)}, "t1c")
    >>> volumes["t1c"].shape, volumes.spacing
    ((2, 3, 4), (1.0, 1.0, 1.0))
    """

    name: str
    images: Mapping[str, sitk.Image]
    grid_of: str
    brain: Mask | None = None
    tumor: Mask | None = None
    _arrays: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    @property
    def sequences(self) -> tuple[str, ...]:
        """The names of the sequences."""
        return tuple(self.images)

    @property
    def grid(self) -> sitk.Image:
        """An image whose origin, direction and spacing are those of the arrays."""
        return self.images[self.grid_of]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of every array: slices, rows and columns."""
        return self.grid.GetSize()[::-1]

    @property
    def spacing(self) -> tuple[float, ...]:
        """The size of a voxel in mm, along each axis of the arrays."""
        return self.grid.GetSpacing()[::-1]

    @property
    def brain_mask(self) -> np.ndarray | None:
        """The brain as a bool array, or None."""
        return None if self.brain is None else self._resample_labels(self.brain) != 0

    @property
    def tumor_labels(self) -> np.ndarray | None:
        """The tumor's subregions as an array of the original integer labels, or None."""
        return None if self.tumor is None else self._resample_labels(self.tumor)

    @property
    def tumor_mask(self) -> np.ndarray | None:
        """The entire tumor as a bool array, or None."""
        return None if self.tumor is None else self._resample_labels(self.tumor) != 0

    def require_tumor(self) -> np.ndarray:
        """Return `tumor_mask`, or raise ValueError if it is None or empty.

        Returns
        -------
        bool array
            The mask, of shape `shape`.
        """
        mask = self.tumor_mask
        if mask is None:
            raise HistofeatError(
                "the case has no tumor mask. Pass tumor_mask to MRICase, or put a "
                "VolumeSegmenter first.",
                source=self.name,
            )
        if not mask.any():
            raise HistofeatError("the tumor mask is empty.", source=self.name)
        return mask

    def coverage(self, sequence: str) -> np.ndarray:
        """Return the mask of a sequence's field of view. Outside it, the sequence's array is 0.

        Parameters
        ----------
        sequence : str
            The name of the sequence.

        Returns
        -------
        bool array
            The mask, of shape `shape`.
        """
        return (
            to_array(
                resample(make_field_of_view_mask(self.image(sequence)), self.grid, labels=True)
            )
            != 0
        )

    def with_tumor(self, labels: np.ndarray) -> Volumes:
        """Return a copy with another tumor mask.

        Parameters
        ----------
        labels : bool or integer array
            The mask, of shape `shape`, with 0 outside the tumor.

        Returns
        -------
        Volumes
            The copy.
        """
        if labels.shape != self.shape:
            raise HistofeatError(
                f"labels has shape {labels.shape}, but the volumes have shape {self.shape}.",
                source=self.name,
            )
        return replace(self, tumor=Mask(to_image(labels, self.grid), self.grid_of))

    def upright(self) -> Volumes:
        """Resample to isotropic voxels, with axes in the superior, posterior and left directions.

        Returns
        -------
        Volumes
            The resampled sequences and masks. The spacing is the finest of the grid, and at least 1
            mm.
        """
        points, spacing = get_corners(self.grid), max(min(self.spacing), 1)
        grid = make_aligned_grid(
            points.min(axis=0), points.max(axis=0), spacing, self.grid.GetOrigin()
        )
        images = {name: resample(image, grid) for name, image in self.images.items()}
        brain, tumor = (
            mask and Mask(resample(mask.image, grid, labels=True), mask.on)
            for mask in (self.brain, self.tumor)
        )
        return Volumes(self.name, images, self.grid_of, brain, tumor)

    def image(self, sequence: str) -> sitk.Image:
        """Return a sequence on its own grid.

        Parameters
        ----------
        sequence : str
            The name of the sequence.

        Returns
        -------
        SimpleITK.Image
            The sequence, without resampling.
        """
        if sequence not in self.images:
            raise HistofeatError(
                format_missing_sequence(sequence, self.sequences), source=self.name
            )
        return self.images[sequence]

    def __getitem__(self, sequence: str) -> np.ndarray:
        if sequence not in self._arrays:
            image = self.image(sequence)
            self._check_overlap(sequence)
            self._arrays[sequence] = as_read_only(to_array(resample(image, self.grid)))
        return self._arrays[sequence]

    def __contains__(self, sequence: str) -> bool:
        return sequence in self.images

    def __repr__(self) -> str:
        return f"Volumes({self.name}: {', '.join(self.images)}; shape {self.shape})"

    def _resample_labels(self, mask: Mask) -> np.ndarray:
        return to_array(resample(mask.image, self.grid, labels=True))

    def _check_overlap(self, sequence: str) -> None:
        """Raise an error if `sequence` does not cover the tumor, or does not overlap the grid."""
        image = self.images[sequence]
        if is_same_grid(image, self.grid):
            return
        tumor = self.tumor_mask
        if tumor is not None and tumor.any():
            is_inside = (
                compute_fraction_inside(to_image(tumor, self.grid), image) >= MIN_FRACTION_INSIDE
            )
        else:
            is_inside = compute_fraction_inside(make_field_of_view_mask(self.grid), image) > 0
        if not is_inside:
            raise HistofeatError(
                f"{sequence} ({format_extent(image)}) does not overlap {self.grid_of} "
                f"({format_extent(self.grid)}), or does not cover the tumor. Put MRIPreprocessor "
                "first, to register them.",
                source=self.name,
            )


def format_missing_sequence(sequence: str, available_sequences: tuple[str, ...]) -> str:
    """Return the error message for a missing `sequence`."""
    return (
        f"the case has no sequence {sequence!r}, only {', '.join(map(repr, available_sequences))}."
    )
