"""Gland morphology and spatial arrangement."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from histofeat._cache import CacheOption
from histofeat._data import Pixels
from histofeat._utils import check_empty_value, check_positive
from histofeat.base import Extractor, SegmenterLike

from ._gland_table import check_gland_segmenters, measure_glands
from ._summary import describe_summaries, list_summary_names, summarize_columns

_IMAGE_COLUMNS = {
    "count": "number of glands",
    "measured_count": "number of glands measured",
    "lumen_count": "number of glands with a lumen",
    "area_fraction": "amount of glandular tissue (fraction of the area)",
}
_MEASUREMENTS = {
    "area": "gland size (area, µm²)",
    "circularity": "gland roundness (circularity)",
    "eccentricity": "gland elongation (eccentricity)",
    "lumen_area": "lumen size (area, µm²)",
    "lumen_share": "gland dilation (fraction of the gland that is lumen)",
    "thickness": "gland wall thickness (distance from lumen to nuclei, µm)",
    "nuclei": "number of nuclei in a gland",
}
_GRAPH_COLUMNS = {
    "count": "number of glands with a lumen and nuclei",
    "edge_count": "number of pairs of neighboring glands",
    "component_count": "number of gland clusters",
    "degree_mean": "gland crowding (mean number of neighbors)",
    "edge_length_mean": "gland spacing (mean distance between neighbors, µm)",
    "component_size_mean": "size of gland clusters (mean number of glands)",
    "shape_similarity": "difference in gland shape between clusters (circularity and thickness)",
    "size_similarity": "difference in lumen size between clusters (area, µm²)",
}


class GlandMorphometry(Extractor):
    """The mean, spread and median of the glands' size, shape, lumen, wall and number of nuclei.

    Parameters
    ----------
    segmenter : segmenter or callable, optional
        Computes a label map or mask of entire glands, including lumina. The default is
        `GlandSegmenter`. Wrap a trained segmenter in ``FrozenEstimator``.
    nucleus_segmenter : segmenter or callable, optional
        Computes a label map or mask of nuclei. The default is `WatershedNuclei`.
    exclude_border : bool, default False
        Count the glands that touch the image border, but do not measure them. On a tile not much
        larger than a gland, this excludes most glands.
    empty_value : float, default 0
        The value of a statistic of zero objects. The ``count`` columns identify such rows.
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> GlandMorphometry().feature_names()[:5]
    ['count', 'measured_count', 'lumen_count', 'area_fraction', 'area_mean']
    """

    needs_scale = True

    def __init__(
        self,
        *,
        segmenter: SegmenterLike | None = None,
        nucleus_segmenter: SegmenterLike | None = None,
        exclude_border: bool = False,
        empty_value: float = 0.0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.segmenter = segmenter
        self.nucleus_segmenter = nucleus_segmenter
        self.exclude_border = exclude_border
        self.empty_value = empty_value
        super().__init__(cache=cache, n_jobs=n_jobs)

    def _check_params(self) -> None:
        check_gland_segmenters(self.segmenter, self.nucleus_segmenter)
        check_empty_value(self.empty_value)

    def feature_names(self) -> list[str]:
        return [*_IMAGE_COLUMNS, *list_summary_names(_MEASUREMENTS)]

    def describe_columns(self) -> dict[str, str]:
        return _IMAGE_COLUMNS | describe_summaries(_MEASUREMENTS, "glands")

    def extract(self, image: Pixels) -> list[float]:
        glands = measure_glands(image, self.segmenter, self.nucleus_segmenter)
        is_measured = ~(glands["touches_border"] & bool(self.exclude_border))
        return [
            is_measured.size,
            is_measured.sum(),
            np.isfinite(glands["lumen_area"][is_measured]).sum(),
            glands["area"].sum() / (np.prod(image.shape) * image.known_mpp**2),
            *summarize_columns(
                (glands[name][is_measured] for name in _MEASUREMENTS), self.empty_value
            ),
        ]


class GlandGraph(Extractor):
    """Statistics of the graph of neighboring glands, and of its connected components.

    Nodes are the glands that have a lumen and nuclei, placed at the lumen's centroid.

    Parameters
    ----------
    segmenter, nucleus_segmenter
        See `GlandMorphometry`.
    max_distance : float, default 150
        Glands whose nodes are within this distance in µm are joined by an edge.
    empty_value : float, default 0
        The value of a statistic of zero objects. The ``count`` columns identify such rows.
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> GlandGraph().feature_names()[-3:]
    ['component_size_mean', 'shape_similarity', 'size_similarity']
    """

    needs_scale = True

    def __init__(
        self,
        *,
        segmenter: SegmenterLike | None = None,
        nucleus_segmenter: SegmenterLike | None = None,
        max_distance: float = 150.0,
        empty_value: float = 0.0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.segmenter = segmenter
        self.nucleus_segmenter = nucleus_segmenter
        self.max_distance = max_distance
        self.empty_value = empty_value
        super().__init__(cache=cache, n_jobs=n_jobs)

    def _check_params(self) -> None:
        check_gland_segmenters(self.segmenter, self.nucleus_segmenter)
        check_positive("max_distance", self.max_distance)
        check_empty_value(self.empty_value)

    def feature_names(self) -> list[str]:
        return list(_GRAPH_COLUMNS)

    def describe_columns(self) -> dict[str, str]:
        return dict(_GRAPH_COLUMNS)

    def extract(self, image: Pixels) -> list[float]:
        table = measure_glands(image, self.segmenter, self.nucleus_segmenter)
        glands = {name: column[np.isfinite(table["thickness"])] for name, column in table.items()}
        nodes, node_count = glands["center"], len(glands["center"])
        if node_count == 0:
            return [0, 0, 0] + [self.empty_value] * 5
        tails, heads = KDTree(nodes).query_pairs(self.max_distance, output_type="ndarray").T
        graph = sparse.coo_array(
            (np.ones(tails.size), (tails, heads)), shape=(node_count, node_count)
        )
        n_components, component_indices = connected_components(graph, directed=False)
        component_sizes = np.bincount(component_indices)
        circularity, thickness, lumen_area = (
            np.bincount(component_indices, glands[name]) / component_sizes
            for name in ("circularity", "thickness", "lumen_area")
        )
        # Make thickness dimensionless, so that it can be combined with circularity in one distance.
        thickness /= glands["thickness"].mean() or 1
        values = [
            np.bincount(np.concatenate([tails, heads]), minlength=node_count),
            np.linalg.norm(nodes[tails] - nodes[heads], axis=1),
            component_sizes,
            pdist(np.column_stack([circularity, thickness])),
            pdist(lumen_area[:, None]),
        ]
        means = [array.mean() if array.size else self.empty_value for array in values]
        return [node_count, tails.size, n_components, *means]
