"""Tile sampling from slides, and image steps: rescaling, stain normalization and augmentation."""

from histofeat.base import ImageStep

from ._acquisition import AcquisitionAugmenter, simulate_acquisition
from ._augment import Augmenter
from ._equalize import HistogramEqualizer
from ._labels import label_tiles
from ._normalizer import Normalizer
from ._overview import as_slide, compute_overview_downsample, get_overview, restrict_mask
from ._quality import TileQuality
from ._reinhard import ReinhardNormalizer
from ._reproducible import compute_gaussian_weights, convolve_separable
from ._rescale import Rescale
from ._sampler import TileSampler
from ._stain_estimation import estimate_stains
from ._stain_steps import MacenkoNormalizer, StainSeparator, VahadaneNormalizer
from ._tissue import SegmenterLike, TissueMask

__all__ = [
    "AcquisitionAugmenter",
    "Augmenter",
    "HistogramEqualizer",
    "ImageStep",
    "MacenkoNormalizer",
    "ReinhardNormalizer",
    "Rescale",
    "StainSeparator",
    "TileQuality",
    "TileSampler",
    "TissueMask",
    "VahadaneNormalizer",
    "estimate_stains",
    "label_tiles",
]
