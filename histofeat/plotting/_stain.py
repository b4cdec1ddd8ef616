"""Images before and after stain normalization."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import BaseEstimator

from histofeat._data import ImageLike, ImageRows, Tile, as_tiles, compute_scaled_size, resize_image

from ._display import Display

_CELL_SIZE, _CELL_GAP = 256, 8  # pixels
_MAX_IMAGE_COUNT = 32


class StainDisplay(Display):
    """A row of images, above their output from a stain normalizer or another image step.

    Parameters
    ----------
    before : list of images
        The 1 to 32 input images.
    after : list of images
        The output image for each input image.

    Examples
    --------
    >>> images = [np.zeros((32, 32, 3), np.uint8)] * 2
    >>> StainDisplay(images, images).picture().shape
    (520, 520, 3)
    """

    def __init__(self, before: Sequence[ImageLike], after: Sequence[ImageLike]) -> None:
        self.before = before
        self.after = after

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, X: ImageRows, *, ax: Axes | None = None
    ) -> Self:
        """Draw images and their transformed versions.

        Parameters
        ----------
        estimator : image step
            A transformer from images to images, fitted if it has state.
        X : list of images
            The 1 to 32 input images.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        StainDisplay
            The display, after `plot` has been called.
        """
        return cls(as_tiles(X, cls.__name__), list(estimator.transform(X))).plot(ax)

    def picture(self) -> np.ndarray:
        """Render both rows as one image.

        Returns
        -------
        uint8 array of shape (height, width, 3)
            The RGB image.
        """
        if not 0 < len(self.before) == len(self.after) <= _MAX_IMAGE_COUNT:
            raise ValueError(
                f"before and after must have the same length, from 1 to {_MAX_IMAGE_COUNT}, "
                f"not {len(self.before)} and {len(self.after)}."
            )
        rows = [np.hstack(list(map(_render_cell, row))) for row in (self.before, self.after)]
        return np.vstack(rows)[:-_CELL_GAP, :-_CELL_GAP]

    def _draw(self, ax: Axes) -> None:
        ax.imshow(self.picture())
        ax.set_yticks([_CELL_SIZE / 2, 1.5 * _CELL_SIZE + _CELL_GAP], ["before", "after"])
        ax.set(xticks=[], frame_on=False)
        ax.tick_params(length=0)


def _render_cell(image: ImageLike) -> np.ndarray:
    """Resize `image` to fit a white square, with a gap to its right and below."""
    rgb = np.asarray(Tile(image))
    downsample = max(rgb.shape[:2]) / _CELL_SIZE
    width, height = compute_scaled_size(rgb.shape[1], rgb.shape[0], downsample)
    cell = np.full((_CELL_SIZE + _CELL_GAP, _CELL_SIZE + _CELL_GAP, 3), 255, np.uint8)
    cell[:height, :width] = resize_image(rgb, (width, height))
    return cell
