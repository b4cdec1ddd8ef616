"""The graphs that `CellGraph` and `GlandGraph` measure."""

from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike
from scipy.spatial import KDTree, QhullError, Voronoi

from histofeat._data import ImageLike, Pixels, Tile
from histofeat.features import CellGraph, GlandGraph, measure_glands
from histofeat.segmentation import find_nuclei

from ._display import Display
from ._style import get_class_colors, show_image

_WHITE_OPACITY = 0.3  # lightens the image, so that thin lines are visible on dark nuclei


class GraphDisplay(Display):
    """The nodes and edges of a graph, drawn over an image.

    Parameters
    ----------
    image : array, path, PIL image or Tile
        The background image.
    nodes : array of shape (n_nodes, 2)
        The ``(x, y)`` of each node, in pixels from the top left corner of the image.
    edges : array of shape (n_edges, 2)
        Pairs of indices into `nodes`.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> display = GraphDisplay(np.ones((8, 8)), [(1, 1), (6, 4)], [(0, 1)])
    >>> display.plot(Figure().subplots()).edges.shape
    (1, 2)
    """

    def __init__(self, image: ImageLike, nodes: ArrayLike, edges: ArrayLike) -> None:
        self.image = image
        self.nodes = np.reshape(nodes, (-1, 2))
        self.edges = np.reshape(edges, (-1, 2)).astype(int)

    @classmethod
    def from_estimator(
        cls, estimator: CellGraph | GlandGraph, image: ImageLike, *, ax: Axes | None = None
    ) -> Self:
        """Draw the graph that an extractor measures in an image.

        Parameters
        ----------
        estimator : CellGraph or GlandGraph
            For a `CellGraph`, the Delaunay edges are drawn.
        image : Tile
            An image of known scale.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        GraphDisplay
            The display, after `plot` has been called.
        """
        if not isinstance(estimator, CellGraph | GlandGraph):
            raise TypeError(f"estimator must be a CellGraph or GlandGraph, not {estimator!r:.60}.")
        estimator.fit([image])  # only validates the parameters and the scale
        pixels = Tile(image).load()
        if isinstance(estimator, CellGraph):
            return cls(image, *_build_cell_graph(estimator, pixels)).plot(ax)
        return cls(image, *_build_gland_graph(estimator, pixels)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        tile, (node_color, _, edge_color) = Tile(self.image), get_class_colors(3)
        background = _WHITE_OPACITY * 255 + (1 - _WHITE_OPACITY) * np.asarray(tile)
        show_image(ax, background.astype(np.uint8), background.shape, tile.mpp)
        line_width = np.clip(12 / np.sqrt(len(self.nodes) + 1), 0.4, 2)
        segments = list(self.nodes[self.edges])
        ax.add_collection(LineCollection(segments, color=edge_color, linewidth=line_width))
        x, y = self.nodes.T
        ax.scatter(x, y, s=12 * line_width**2, color=node_color, zorder=3)


def _build_cell_graph(extractor: CellGraph, image: Pixels) -> tuple[np.ndarray, ArrayLike]:
    nodes = np.unique(find_nuclei(extractor.segmenter, image).centers + 0.5, axis=0)
    try:
        voronoi = Voronoi(nodes)
    except QhullError, ValueError:  # the nuclei are too few, or collinear
        return nodes, []
    # CellGraph omits thin triangles at the border, whose circumcenters lie outside the image.
    is_inside = ((voronoi.vertices >= 0) & (voronoi.vertices <= image.shape[::-1])).all(axis=1)
    is_inside = np.append(is_inside, False)  # index -1 denotes a vertex at infinity
    return nodes, voronoi.ridge_points[is_inside[voronoi.ridge_vertices].any(axis=1)]


def _build_gland_graph(extractor: GlandGraph, image: Pixels) -> tuple[np.ndarray, ArrayLike]:
    glands = measure_glands(image, extractor.segmenter, extractor.nucleus_segmenter)
    centers = glands["center"][np.isfinite(glands["thickness"])]
    edges = KDTree(centers).query_pairs(extractor.max_distance, output_type="ndarray")
    return centers / image.known_mpp + 0.5, edges
