"""Orthogonal slices of an MRI case, with the contours of its masks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import BaseEstimator

from ._display import Display
from ._style import add_legend, escape_mathtext, get_class_colors, show_image

if TYPE_CHECKING:  # radiology needs an optional extra
    from histofeat.radiology import MRICase, Volumes

_MICROMETERS_PER_MM = 1000


class MRIDisplay(Display):
    """Three orthogonal slices of each sequence, through the center of the tumor or the brain.

    The same contours are drawn on every sequence, which reveals misregistration. The patient's
    right is on the left, and the axes are in mm.

    Parameters
    ----------
    volumes : Volumes
        The result of `MRICase.load`.
    """

    def __init__(self, volumes: Volumes) -> None:
        self.volumes = volumes

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, case: MRICase, *, ax: Axes | None = None
    ) -> Self:
        """Preprocess a case, and draw the result.

        Parameters
        ----------
        estimator : transformer
            An `MRIPreprocessor`, or any step or pipeline from cases to cases.
        case : MRICase
            The case to preprocess.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        MRIDisplay
            The display, after `plot` has been called.
        """
        return cls(estimator.transform([case])[0].load()).plot(ax)

    def _draw(self, ax: Axes) -> None:
        volumes = self.volumes.upright()
        candidates = {"brain": volumes.brain_mask, "tumor": volumes.tumor_mask}
        masks = {name: mask for name, mask in candidates.items() if mask is not None and mask.any()}
        region = list(masks.values())[-1] if masks else np.ones(volumes.shape, bool)
        center = np.median(np.argwhere(region), axis=0).astype(int)
        voxel_size, sequences = volumes.spacing[0], volumes.sequences

        image = np.vstack(
            [_join_slices(_window_intensities(volumes[name]), center) for name in sequences]
        )
        height, width = np.multiply(image.shape, voxel_size)
        show_image(ax, np.dstack([image] * 3), (height, width), _MICROMETERS_PER_MM)
        colors = get_class_colors(len(masks))
        y, x = ((np.arange(length) + 0.5) * voxel_size for length in image.shape)
        for mask, color in zip(masks.values(), colors, strict=True):
            mask_slices = np.tile(_join_slices(mask, center), (len(sequences), 1))
            ax.contour(x, y, mask_slices, [0.5], colors=[color], linewidths=0.7)
        row_height = height / len(sequences)
        for row, name in enumerate(sequences):
            ax.text(0, (row + 0.5) * row_height, f"{escape_mathtext(name)} ", ha="right")
        voxel_ml = voxel_size**3 / 1000
        labels = [f"{name} ({mask.sum() * voxel_ml:.0f} ml)" for name, mask in masks.items()]
        add_legend(ax, labels, colors)
        ax.set_title(escape_mathtext(volumes.name[-60:]))


def _window_intensities(volume: np.ndarray) -> np.ndarray:
    """Map the central 99% of the nonzero values to [0, 1]. Zero stays 0, also for z-scores."""
    low, high = np.quantile(volume[volume != 0], [0.005, 0.995]) if volume.any() else (0, 0)
    return np.clip((volume - low) / (high - low or 1), 0, 1) * (volume != 0)


def _join_slices(volume: np.ndarray, center: np.ndarray) -> np.ndarray:
    """Return the axial, coronal and sagittal slices through voxel `center`, in one row."""
    planes = volume[center[0]], volume[::-1, center[1]], volume[::-1, :, center[2]]
    padded_planes = []
    for plane in planes:
        padding = max(volume.shape[:2]) - len(plane)
        top, bottom = padding // 2 + 1, padding - padding // 2 + 1
        padded_planes.append(np.pad(plane, ((top, bottom), (1, 1))))
    return np.hstack(padded_planes)
