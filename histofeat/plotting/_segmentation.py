"""A label map, drawn over its image."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from skimage.segmentation import expand_labels, find_boundaries

from histofeat._data import ImageLike, Tile
from histofeat.base import Segmenter, check_segmenter, run_segmenter
from histofeat.exceptions import ParameterError
from histofeat.segmentation import Component, EMLDASegmenter, GraphCutSegmenter

from ._display import Display
from ._style import add_legend, get_class_colors, show_image, tint_pixels

_CONTOUR_COLOR = (0, 255, 128)  # contrasts with hematoxylin and eosin
# Contours widen by one pixel per this many image pixels, to stay visible when downscaled.
_PIXELS_PER_CONTOUR_WIDTH = 400


class SegmentationDisplay(Display):
    """An image with the contours of its objects, or with its named classes tinted.

    Parameters
    ----------
    image : array, path, PIL image or Tile
        The segmented image.
    labels : array of shape (height, width)
        A label map or a mask. 0 is background.
    names : list of str, optional
        The class names of the labels 1, 2 and so on. By default, the labels denote objects.

    Examples
    --------
    >>> image, labels = np.zeros((5, 5, 3), np.uint8), np.pad(np.ones((3, 3), int), 1)
    >>> SegmentationDisplay(image, labels).picture()[2, :, 1].tolist()
    [0, 255, 0, 255, 0]
    """

    def __init__(
        self, image: ImageLike, labels: ArrayLike, *, names: Sequence[str] | None = None
    ) -> None:
        self.image = image
        self.labels = labels
        self.names = names

    @classmethod
    def from_estimator(
        cls,
        estimator: Segmenter | Callable[[np.ndarray], np.ndarray],
        image: ImageLike,
        *,
        ax: Axes | None = None,
    ) -> Self:
        """Segment an image, and draw the result.

        Parameters
        ----------
        estimator : Segmenter or callable
            A segmenter, or a function from an RGB array to a label map.
        image : array, path, PIL image or Tile
            The image to segment.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        SegmentationDisplay
            The display, after `plot` has been called.
        """
        check_segmenter("estimator", estimator)
        names = None
        if isinstance(estimator, EMLDASegmenter | GraphCutSegmenter):
            names = [component.name.lower() for component in Component if component]
        return cls(image, run_segmenter(estimator, Tile(image).load()), names=names).plot(ax)

    def picture(self) -> np.ndarray:
        """Render the overlay at the size of the image.

        Returns
        -------
        uint8 array of shape (height, width, 3)
            The RGB image.
        """
        rgb, labels = np.asarray(Tile(self.image)), np.asarray(self.labels)
        if labels.shape != rgb.shape[:2]:
            raise ParameterError(
                f"labels must have the image's shape {rgb.shape[:2]}, not {labels.shape}.",
                parameter="labels",
            )
        if self.names is None:
            is_contour = find_boundaries(labels, mode="inner")
            if extra_width := max(labels.shape) // _PIXELS_PER_CONTOUR_WIDTH:
                is_contour = (expand_labels(is_contour, extra_width) > 0) & (labels != 0)
            rgb[is_contour] = _CONTOUR_COLOR
            return rgb
        for label, color in enumerate(get_class_colors(len(self.names)), 1):
            mask = labels == label
            rgb[mask] = tint_pixels(rgb[mask], color)
        return rgb

    def _draw(self, ax: Axes) -> None:
        overlay = self.picture()
        show_image(ax, overlay, overlay.shape, Tile(self.image).mpp)
        if self.names is not None:
            add_legend(ax, self.names, get_class_colors(len(self.names)))
