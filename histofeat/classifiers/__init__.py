"""Classifiers: linear models, models that flag inconclusive rows, cascades, trees and fusion."""

from ._active import ActiveLearner
from ._augmented_pipeline import AugmentedPipeline
from ._balanced_lda import BalancedLDA
from ._calibrated_lda import CalibratedLDA
from ._coarse_to_fine import CoarseToFine
from ._dropout_fusion import DropoutFusion
from ._hierarchical import HierarchicalClassifier
from ._late_fusion import LateFusion
from ._mahalanobis import MahalanobisBayes
from ._patient_lda import PatientLDA
from ._precomputed_copies import precompute_copies
from ._quorum_knn import QuorumKNN
from ._shift import ShiftDetector
from ._threshold import TunedThreshold

__all__ = [
    "ActiveLearner",
    "AugmentedPipeline",
    "BalancedLDA",
    "CalibratedLDA",
    "CoarseToFine",
    "DropoutFusion",
    "HierarchicalClassifier",
    "LateFusion",
    "MahalanobisBayes",
    "PatientLDA",
    "QuorumKNN",
    "ShiftDetector",
    "TunedThreshold",
]
