"""Visualizations. Each `Display` stores its data, and draws it on matplotlib axes."""

from ._dissimilarity import DissimilarityDisplay
from ._fisher import FisherScoreDisplay
from ._graph import GraphDisplay
from ._mri import MRIDisplay
from ._networks import ActivationDisplay, KernelDisplay, TrainingCurveDisplay
from ._projection import ProjectionDisplay
from ._segmentation import SegmentationDisplay
from ._slide_map import SlideMapDisplay
from ._stain import StainDisplay
from ._style import add_legend, escape_mathtext, get_class_colors
from ._tissue import TissueDisplay

__all__ = [
    "ActivationDisplay",
    "DissimilarityDisplay",
    "FisherScoreDisplay",
    "GraphDisplay",
    "KernelDisplay",
    "MRIDisplay",
    "ProjectionDisplay",
    "SegmentationDisplay",
    "SlideMapDisplay",
    "StainDisplay",
    "TissueDisplay",
    "TrainingCurveDisplay",
]
