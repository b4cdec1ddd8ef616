"""Statistics of the spatial arrangement of nuclei."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import Delaunay, KDTree, QhullError

from histofeat._cache import CacheOption
from histofeat._data import Pixels
from histofeat._utils import (
    as_list,
    check_distinct_values,
    check_empty_value,
    check_integer,
    check_positive,
    kernel,
)
from histofeat.base import Extractor, SegmenterLike
from histofeat.segmentation import check_nucleus_segmenter, find_nuclei

from ._summary import describe_summaries, list_summary_names, summarize_columns

_IMAGE_COLUMNS = {
    "count": "number of nuclei",
    "delaunay_count": "number of gaps between nuclei (Delaunay triangles)",
    "voronoi_count": "number of nuclei with neighbors on all sides (closed Voronoi cells)",
    "clark_evans": "evenly spaced rather than clustered nuclei (Clark-Evans ratio; 1 is random)",
}
_GRAPHS = {
    "delaunay_edge": "distance between adjacent nuclei (Delaunay edge, µm)",
    "delaunay_area": "gap between three adjacent nuclei (Delaunay triangle area, µm²)",
    "voronoi_area": "space around a nucleus (Voronoi cell area, µm²)",
    "voronoi_perimeter": "space around a nucleus (Voronoi cell perimeter, µm)",
    "tree_edge": "spacing along chains of nuclei (minimum spanning tree edge, µm)",
}


def _measure_graphs(points: np.ndarray, image_size: np.ndarray) -> list[np.ndarray]:
    """Return the values of each of `_GRAPHS`, for distinct points in an image of `image_size`."""
    try:
        triangulation = Delaunay(points) if len(points) > 2 else None
    except QhullError:
        triangulation = None
    if triangulation is None:  # the points are collinear, so their spanning tree is a path
        distances = np.linalg.norm(points - points[:1], axis=1)
        endpoint = points[np.argsort(distances)[-1:]]
        return [np.empty(0)] * 4 + [np.diff(np.sort(np.linalg.norm(points - endpoint, axis=1)))]

    # Column j describes the edge opposite vertex j of a triangle, from `tails` to `heads`.
    tails = np.roll(triangulation.simplices, -1, axis=1)
    heads = np.roll(triangulation.simplices, -2, axis=1)
    vertices = points @ [1, 1j]
    edges = vertices[heads] - vertices[tails]
    lengths = np.abs(edges)
    areas = (edges[:, 0].conj() * edges[:, 1]).imag / 2
    with np.errstate(divide="ignore", invalid="ignore"):  # a lattice has degenerate triangles
        dot_products = -(np.roll(edges, 1, axis=1).conj() * np.roll(edges, 2, axis=1)).real
        cotangents = dot_products / (2 * areas[:, None])
        circumcenters = vertices[tails[:, 0]] + edges[:, 0] * (1 + 1j * cotangents[:, 0]) / 2
    x, y = circumcenters.real, circumcenters.imag
    # A triangle whose circumcenter is outside the image is a border artifact: nuclei beyond the
    # border would have subdivided it.
    is_interior = (x >= 0) & (x <= image_size[0]) & (y >= 0) & (y <= image_size[1])

    # The vertices of a point's Voronoi cell are the circumcenters of its triangles.
    is_closed = np.bincount(triangulation.simplices.ravel(), minlength=len(vertices)) > 0
    is_closed[triangulation.simplices[~is_interior]] = is_closed[triangulation.convex_hull] = False
    center_distances = (lengths * cotangents / 2)[is_interior]
    edge_endpoints = np.concatenate([tails[is_interior], heads[is_interior]]).ravel()
    cell_areas, cell_perimeters = (
        np.bincount(edge_endpoints, np.tile(contribution.ravel(), 2), len(vertices))[is_closed]
        for contribution in (lengths[is_interior] * center_distances / 4, center_distances)
    )

    on_hull = triangulation.neighbors < 0
    is_unique = on_hull | (tails < heads)
    is_measured = is_unique & (
        is_interior[:, None] | (is_interior[triangulation.neighbors] & ~on_hull)
    )
    graph = sparse.csr_array(
        (lengths[is_unique], (tails[is_unique], heads[is_unique])),
        shape=(len(vertices), len(vertices)),
    )
    tree_lengths = minimum_spanning_tree(graph).data
    return [lengths[is_measured], areas[is_interior], cell_areas, cell_perimeters, tree_lengths]


def _count_neighbors(points: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Return the number of other points within each radius, as [radius, point] in any order."""
    # Sort the points by horizontal band, then by x. A point's neighbors then lie in three index
    # ranges: one in its own band, and one in each adjacent band.
    band_height = radii.max() + 1  # the margin absorbs rounding errors
    band_stride = points[:, 0].max(initial=0) + 2 * band_height
    sort_keys = points[:, 1] // band_height * band_stride + points[:, 0]
    order = np.argsort(sort_keys)
    key_offsets = np.array([-band_stride, 0, band_stride])[:, None] + (-band_height, band_height)
    ranges = np.searchsorted(sort_keys[order], sort_keys[order] + key_offsets[..., None])
    return _count_neighbors_in_ranges(points[order, 0], points[order, 1], ranges, radii**2)


@kernel
def _count_neighbors_in_ranges(
    x: np.ndarray, y: np.ndarray, ranges: np.ndarray, squared_radii: np.ndarray
) -> np.ndarray:
    counts = np.empty((squared_radii.size, x.size), np.int64)
    for i in range(x.size):
        for radius_index in range(squared_radii.size):
            count = -1  # excludes the point itself
            for band in range(3):
                for j in range(np.uint32(ranges[band, 0, i]), np.uint32(ranges[band, 1, i])):
                    count += (x[j] - x[i]) ** 2 + (y[j] - y[i]) ** 2 <= squared_radii[radius_index]
            counts[radius_index, i] = count
    return counts


class CellGraph(Extractor):
    """Delaunay, Voronoi, spanning-tree and neighbor statistics of the nuclei's centroids, in µm.

    Parameters
    ----------
    segmenter : segmenter or callable, optional
        Computes an image's label map or mask. The default is `WatershedNuclei`. Wrap a trained
        segmenter in ``FrozenEstimator``.
    neighbors : int or list of int, default (1, 3, 5)
        For each k, the distance to the k-th nearest nucleus is measured.
    radii : float or list of float, default (10, 25, 50)
        For each radius in µm, the other nuclei within it are counted.
    empty_value : float, default 0
        The value of a statistic of zero objects. The ``count`` columns identify such rows.
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> CellGraph().feature_names()[:5]
    ['count', 'delaunay_count', 'voronoi_count', 'clark_evans', 'delaunay_edge_mean']
    """

    needs_scale = True

    def __init__(
        self,
        *,
        segmenter: SegmenterLike | None = None,
        neighbors: int | Sequence[int] = (1, 3, 5),
        radii: float | Sequence[float] = (10, 25, 50),
        empty_value: float = 0.0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.segmenter = segmenter
        self.neighbors = neighbors
        self.radii = radii
        self.empty_value = empty_value
        super().__init__(cache=cache, n_jobs=n_jobs)

    def _check_params(self) -> None:
        check_nucleus_segmenter(self.segmenter)
        check_empty_value(self.empty_value)
        for rank in check_distinct_values("neighbors", self.neighbors):
            check_integer("neighbors", rank, 1, 100)
        for radius in check_distinct_values("radii", self.radii):
            check_positive("radii", radius)

    def feature_names(self) -> list[str]:
        return [*_IMAGE_COLUMNS, *list_summary_names(name for name, _ in self._list_measurements())]

    def describe_columns(self) -> dict[str, str]:
        return _IMAGE_COLUMNS | describe_summaries(dict(self._list_measurements()), "nuclei")

    def _list_measurements(self) -> list[tuple[str, str]]:
        """Return the name and description of each measurement that is summarized."""
        measurements = list(_GRAPHS.items())
        for rank in as_list(self.neighbors):
            description = f"isolation of a nucleus (distance to nearest neighbor {rank}, µm)"
            measurements.append((f"neighbor{rank}_distance", description))
        for radius in map(float, as_list(self.radii)):
            description = f"nuclear crowding (other nuclei within {radius:g} µm)"
            measurements.append((f"neighbors_within{radius:g}", description))
        return measurements

    def extract(self, image: Pixels) -> list[float]:
        points = (find_nuclei(self.segmenter, image).centers + 0.5) * image.known_mpp
        image_size, nucleus_count = np.array(image.shape[::-1]) * image.known_mpp, len(points)
        graphs = _measure_graphs(np.unique(points, axis=0), image_size)
        # Each point is its own nearest neighbor.
        distances = KDTree(points).query(points, [k + 1 for k in (1, *as_list(self.neighbors))])[0]
        nearest_distances, *ranked_distances = np.where(np.isfinite(distances), distances, np.nan).T
        neighbor_counts = _count_neighbors(points, np.array(as_list(self.radii), float))
        # Random points are on average 1 / (2 √density) from their nearest neighbor.
        clark_evans = (
            2 * nearest_distances.mean() * np.sqrt(nucleus_count / image_size.prod())
            if nucleus_count > 1
            else self.empty_value
        )
        statistics = summarize_columns(
            [*graphs, *ranked_distances, *neighbor_counts], self.empty_value
        )
        return [nucleus_count, len(graphs[1]), len(graphs[2]), clark_evans, *statistics]
