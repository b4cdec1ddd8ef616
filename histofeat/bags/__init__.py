"""Multiple-instance steps, whose rows are bags of a patient's tiles or tile features."""

from histofeat._data import Bag

from ._augmenter import BagAugmenter
from ._classifier import BagClassifier
from ._dissimilarity import BagDissimilarity
from ._filters import RegionFilter, TileOutlierFilter
from ._per_tile import PerTile
from ._pooling import BagPooling
from ._splitter import TileSplitter
from ._tumor import TumorSampler
from ._votes import VOTES, compute_vote_fractions

__all__ = [
    "Bag",
    "BagAugmenter",
    "BagClassifier",
    "BagDissimilarity",
    "BagPooling",
    "PerTile",
    "RegionFilter",
    "TileOutlierFilter",
    "TileSplitter",
    "TumorSampler",
]
