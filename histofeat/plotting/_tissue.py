"""A slide's tissue mask, sampled tiles and annotations."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from histofeat._data import ImageLike, Tile, resize_image
from histofeat.base import run_segmenter
from histofeat.io import Slide
from histofeat.preprocessing import SegmenterLike, TileSampler, TissueMask, as_slide, get_overview

from ._display import Display
from ._style import add_legend, get_class_colors, show_image

_UNIT_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


class TissueDisplay(Display):
    """A slide's thumbnail, with the contour of its tissue, its tiles and its annotations.

    The axes are in level-0 pixels.

    Parameters
    ----------
    slide : Slide
        The slide to draw.
    mask : 2-D array
        The tissue mask of the entire slide, at any resolution.
    tiles : list of Tile, optional
        Tiles that were sampled from `slide`.
    max_side : int, default 1024
        The maximum side length of the thumbnail, in pixels.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> image, ax = np.full((128, 128, 3), (225, 160, 200), np.uint8), Figure().subplots()
    >>> len(TissueDisplay.from_estimator(TileSampler(64), image, ax=ax).tiles)
    4
    """

    def __init__(
        self, slide: Slide, mask: np.ndarray, tiles: Sequence[Tile] = (), *, max_side: int = 1024
    ) -> None:
        self.slide = slide
        self.mask = mask
        self.tiles = tiles
        self.max_side = max_side

    @classmethod
    def from_estimator(
        cls,
        estimator: TileSampler | TissueMask,
        slide: Slide | ImageLike,
        *,
        ax: Axes | None = None,
    ) -> Self:
        """Detect a slide's tissue, sample its tiles, and draw both.

        Parameters
        ----------
        estimator : TileSampler or TissueMask
            With a `TissueMask`, no tiles are drawn.
        slide : Slide, path or image
            It is drawn even if it yields no tile, to help diagnose the cause.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        TissueDisplay
            The display, after `plot` has been called.
        """
        slide = as_slide(slide, 0, cls.__name__)
        tiles: list[Tile] = []
        segmenter: SegmenterLike = estimator
        if isinstance(estimator, TileSampler):
            if estimator.report([slide])["taken"].any():
                tiles = estimator.transform([slide])[0]
            segmenter = TissueMask() if estimator.tissue is None else estimator.tissue
        return cls(slide, run_segmenter(segmenter, get_overview(slide).load()), tiles).plot(ax)

    def _draw(self, ax: Axes) -> None:
        thumbnail, (height, width) = self.slide.thumbnail(self.max_side), self.slide.shape
        show_image(ax, thumbnail, (height, width), self.slide.mpp)
        annotations: Mapping[str, shapely.Geometry] = self.slide.annotations or {}
        colors = get_class_colors(2 + len(annotations))

        is_tissue, (row_count, column_count) = np.not_equal(self.mask, 0), thumbnail.shape[:2]
        # Padding closes the contour of tissue that touches the border of the slide.
        mask = np.pad(resize_image(is_tissue.astype(np.float32), (column_count, row_count)), 1)
        x = (np.arange(column_count + 2) - 0.5) * width / column_count
        y = (np.arange(row_count + 2) - 0.5) * height / row_count
        ax.contour(x, y, mask, [0.5], colors=colors[:1], linewidths=1)

        polygons = [_compute_corners(tile) for tile in self.tiles]
        ax.add_collection(PolyCollection(polygons, facecolor="none", edgecolor=colors[1]))
        for geometry, color in zip(annotations.values(), colors[2:], strict=True):
            rings = shapely.get_rings(shapely.get_parts(geometry))
            ax.add_collection(LineCollection([ring.coords for ring in rings], color=color))
        labels = [f"tissue ({is_tissue.mean():.0%})", f"tiles ({len(self.tiles)})", *annotations]
        add_legend(ax, labels, colors)


def _compute_corners(tile: Tile) -> np.ndarray:
    """Return the four level-0 ``(x, y)`` corners of a tile of a slide."""
    region = tile.source
    return tile.position + _UNIT_SQUARE * region.size * region.downsample  # type: ignore[attr-defined]
