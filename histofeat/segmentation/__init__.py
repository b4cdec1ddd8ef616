"""Segmenters: scikit-learn transformers from images to label maps."""

from histofeat.base import Segmenter

from ._cleanup import fill_holes, split_fused
from ._components import Component
from ._connected_components import fill_small_holes
from ._emlda import EMLDASegmenter
from ._glands import GlandSegmenter
from ._graph_cut import GraphCutSegmenter
from ._hysteresis_nuclei import HysteresisNuclei
from ._mask_nms import mask_nms
from ._masks import MaskLike, pair_masks, read_mask
from ._nuclear_stain import DARKNESS, HEMATOXYLIN_WEIGHTS, get_nuclear_stain
from ._nuclei import KeepNuclei, SegmenterLike, check_nucleus_segmenter, find_nuclei
from ._objects import SHAPE_COLUMNS, Objects
from ._trainable import TrainableSegmenter
from ._watershed import compute_distance_transform
from ._watershed_nuclei import WatershedNuclei, find_nucleus_candidates

__all__ = [
    "Component",
    "EMLDASegmenter",
    "GlandSegmenter",
    "GraphCutSegmenter",
    "HysteresisNuclei",
    "KeepNuclei",
    "Segmenter",
    "TrainableSegmenter",
    "WatershedNuclei",
    "fill_holes",
    "mask_nms",
    "split_fused",
]
