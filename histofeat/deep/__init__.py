"""Neural networks as scikit-learn estimators. They require the ``deep`` extra."""

from histofeat._utils import require_extra

with require_extra("deep"):
    from ._autoencoder import AutoencoderFeatures
    from ._backbone import Backbone
    from ._classifier import DeepClassifier
    from ._features import DeepFeatures
    from ._mask_rcnn import MaskRCNNNuclei
    from ._segmenter import DeepSegmenter
    from ._trained import Trained
    from ._volume_classifier import VolumeClassifier
    from ._volume_segmenter import VolumeSegmenter
    from ._weights import Weights

__all__ = [
    "AutoencoderFeatures",
    "Backbone",
    "DeepClassifier",
    "DeepFeatures",
    "DeepSegmenter",
    "MaskRCNNNuclei",
    "Trained",
    "VolumeClassifier",
    "VolumeSegmenter",
    "Weights",
]
