"""Feature families: scikit-learn transformers from images to named columns."""

from histofeat._cache import clear_cache
from histofeat._data import Pixels
from histofeat.base import Extractor

from ._blob_shape import BlobShape
from ._cell_graph import CellGraph
from ._channelwise import ChannelExtractor
from ._clusters import compute_cluster_centers
from ._color import ColorDissimilarity, ColorHistogram, ColorStats
from ._color_correlation import ColorCorrelation
from ._component_texture import ComponentTexture
from ._cooccurrence import (
    N_STATISTICS,
    STATISTICS,
    compute_cooccurrence_statistics,
    describe_cooccurrence_statistics,
)
from ._curvature import Curvature
from ._descriptions import describe_features
from ._feature_set import FeatureSet
from ._gabor import Gabor
from ._gland_table import measure_glands
from ._glands import GlandGraph, GlandMorphometry
from ._haralick import Haralick, haralick
from ._lbp import LBP, LBPDissimilarity, lbp_histogram
from ._level_kernels import (
    DEPENDENCE_STATISTICS,
    RUN_STATISTICS,
    TONE_STATISTICS,
    ZONE_STATISTICS,
    compute_dependence_statistics,
    compute_run_statistics,
    compute_tone_statistics,
    compute_zone_statistics,
    flatten_levels,
)
from ._level_textures import (
    RunLength,
    SizeZone,
    ToneDifference,
    describe_run_statistics,
    describe_tone_statistics,
    describe_zone_statistics,
)
from ._nuclei_morphometry import NucleiMorphometry
from ._nucleus_table import nucleus_table
from ._pftas import PFTAS, pftas
from ._pooling import check_pooling, describe_pooled_columns, pool_rows
from ._tamura import Tamura, tamura
from ._zoom import Zoom

__all__ = [
    "LBP",
    "PFTAS",
    "BlobShape",
    "CellGraph",
    "ChannelExtractor",
    "ColorCorrelation",
    "ColorDissimilarity",
    "ColorHistogram",
    "ColorStats",
    "ComponentTexture",
    "Curvature",
    "Extractor",
    "FeatureSet",
    "Gabor",
    "GlandGraph",
    "GlandMorphometry",
    "Haralick",
    "LBPDissimilarity",
    "NucleiMorphometry",
    "Pixels",
    "RunLength",
    "SizeZone",
    "Tamura",
    "ToneDifference",
    "Zoom",
    "clear_cache",
    "haralick",
    "lbp_histogram",
    "nucleus_table",
    "pftas",
    "tamura",
]
