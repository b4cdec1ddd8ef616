"""`StandardizedView`: a case resampled and z-scored as the input of a network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from histofeat.exceptions import HistofeatError

from ._grids import format_extent, get_corners, resample, smooth_image, to_array, to_image
from ._volumes import Volumes

_MAX_VOXELS = 2**26
_MIN_SIGNAL_FRACTION = 0.1  # fraction of a sequence's 99th percentile that separates head from air


@dataclass(frozen=True)
class StandardizedView:
    """Sequences with isotropic voxels, cropped to the head, in superior-posterior-left order.

    Attributes
    ----------
    voxels : float32 array of shape (n_sequences, slices, rows, columns)
        Z-scores within the brain mask, or else within the head, and 0 outside.
    tumor : bool array of shape (slices, rows, columns), or None
        The tumor mask, if the case has one.
    grid : SimpleITK.Image
        An image with the geometry of the arrays.
    """

    voxels: np.ndarray
    tumor: np.ndarray | None
    grid: sitk.Image

    @classmethod
    def from_volumes(cls, volumes: Volumes, sequences: Sequence[str], spacing: float) -> Self:
        """Return the view with voxels of `spacing` mm. Only `tumor` depends on the tumor mask."""
        images = {name: smooth_image(volumes.image(name), spacing) for name in sequences}
        first_sequence = sequences[0]
        images[first_sequence] = resample(
            images[first_sequence], _make_axis_aligned_grid(volumes.image(first_sequence), spacing)
        )
        aligned = replace(volumes, images=images, grid_of=first_sequence)
        voxels = np.stack([aligned[name] for name in sequences])
        inside = _segment_head(voxels) if aligned.brain is None else aligned.brain_mask
        if inside is None or not inside.any():
            raise HistofeatError(
                f"the brain mask is empty at a spacing of {spacing} mm.", source=volumes.name
            )
        (box,) = ndimage.find_objects(inside.astype(np.uint8))
        voxels, inside, tumor = voxels[:, *box], inside[box], aligned.tumor_mask
        for sequence in voxels:
            values = sequence[inside].astype(float)
            sequence[:] = inside * (sequence - values.mean()) / (values.std() or 1)
        return cls(voxels, None if tumor is None else tumor[box], aligned.grid[box[::-1]])

    def require_tumor(self, name: str) -> np.ndarray:
        """Return `tumor`, or raise an error that names the case `name` if it is None or empty."""
        if self.tumor is None or not self.tumor.any():
            raise HistofeatError(
                "the tumor mask is empty after cropping to the brain at a spacing of "
                f"{self.grid.GetSpacing()[0]:g} mm. Check the masks, or lower spacing.",
                source=name,
            )
        return self.tumor

    def resample_to_volumes(self, values: np.ndarray, volumes: Volumes) -> np.ndarray:
        """Interpolate `values`, which has one number per voxel, onto the grid of `volumes`."""
        return to_array(resample(to_image(values, self.grid), volumes.grid))


def _make_axis_aligned_grid(image: sitk.Image, spacing: float) -> sitk.Image:
    points = get_corners(image)
    low, high = points.min(axis=0), points.max(axis=0)
    size = np.maximum(np.rint((high - low) / spacing), 1)
    if math.prod(size) > _MAX_VOXELS:
        raise ValueError(
            f"the volume ({format_extent(image)}) would have more than {_MAX_VOXELS:,} voxels of "
            f"{spacing:g} mm. Raise spacing, or check the image's voxel size."
        )
    grid = sitk.Image(size.astype(int).tolist(), sitk.sitkUInt8)
    grid.SetSpacing([float(spacing)] * 3)
    grid.SetOrigin(((low + high - (size - 1) * spacing) / 2).tolist())
    return grid


def _segment_head(voxels: np.ndarray) -> np.ndarray:
    """Return the voxels where any sequence differs from its corner values, or all if none do."""
    inside = np.zeros(voxels.shape[1:], bool)
    for sequence in voxels:
        signal = np.abs(sequence - np.median(sequence[np.ix_(*[[0, -1]] * 3)]))
        inside |= signal > _MIN_SIGNAL_FRACTION * np.percentile(signal, 99)
    return ndimage.binary_fill_holes(inside) if inside.any() else ~inside
