"""The predicted class of each tile, drawn over a slide's thumbnail."""

from typing import Protocol

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from histofeat.io import Slide

from ._display import Display
from ._style import add_legend, get_class_colors, show_image, tint_pixels

_HATCH_PERIOD = 6  # pixels of the thumbnail


class _SlideMapLike(Protocol):
    """The attributes of `SlideMap` that are drawn. That class is defined in a higher layer."""

    @property
    def slide(self) -> Slide: ...
    @property
    def classes(self) -> np.ndarray: ...
    @property
    def positions(self) -> np.ndarray: ...
    @property
    def extent(self) -> int: ...
    @property
    def labels(self) -> np.ndarray: ...
    @property
    def out_of_distribution(self) -> np.ndarray | None: ...
    @property
    def areas(self) -> pd.DataFrame: ...


class SlideMapDisplay(Display):
    """A slide's thumbnail, with each tile tinted by its class, and hatched if out of distribution.

    The axes are in level-0 pixels, and the legend shows the fraction of tiles in each class.

    Parameters
    ----------
    slide_map : SlideMap
        The result of `histofeat.evaluation.map_slide`.
    max_side : int, default 1024
        The maximum side length of the thumbnail, in pixels.
    """

    def __init__(self, slide_map: _SlideMapLike, *, max_side: int = 1024) -> None:
        self.slide_map = slide_map
        self.max_side = max_side

    def picture(self) -> np.ndarray:
        """Render the tinted thumbnail.

        Returns
        -------
        uint8 array of shape (height, width, 3)
            The RGB image.
        """
        slide_map = self.slide_map
        image = slide_map.slide.thumbnail(self.max_side)
        scale = max(image.shape[:2]) / max(slide_map.slide.shape)
        boxes = np.hstack([slide_map.positions, slide_map.positions + slide_map.extent])
        boxes = np.rint(boxes * scale).astype(int)
        class_indices = (slide_map.labels[:, None] == slide_map.classes).argmax(axis=1)
        colors = get_class_colors(len(slide_map.classes))[class_indices]
        for (left, top, right, bottom), color in zip(boxes, colors, strict=True):
            image[top:bottom, left:right] = tint_pixels(image[top:bottom, left:right], color)
        if slide_map.out_of_distribution is not None:
            is_hatch = np.indices(image.shape[:2]).sum(axis=0) % _HATCH_PERIOD < 2
            for left, top, right, bottom in boxes[slide_map.out_of_distribution]:
                image[top:bottom, left:right][is_hatch[top:bottom, left:right]] = 0
        return image

    def _draw(self, ax: Axes) -> None:
        slide, fractions = self.slide_map.slide, self.slide_map.areas["share"]
        show_image(ax, self.picture(), slide.shape, slide.mpp)
        labels = [f"{label} ({fraction:.0%})" for label, fraction in fractions.items()]
        hatches = []
        if (flags := self.slide_map.out_of_distribution) is not None and flags.any():
            label = f"out of distribution ({flags.mean():.0%})"
            hatches.append(Patch(facecolor="white", edgecolor="black", hatch="////", label=label))
        add_legend(ax, labels, get_class_colors(len(fractions)), hatches)
