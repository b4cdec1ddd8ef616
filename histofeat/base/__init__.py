"""Base classes for user-defined estimators."""

from histofeat._compose import GroupAwareMixin, fit_with_groups

from ._extractor import Extractor, LearningExtractor, can_share_pass, run_extractors
from ._steps import (
    ImageStep,
    RowStep,
    Segmenter,
    SegmenterLike,
    check_fitted_parameter,
    check_segmenter,
    run_segmenter,
)

__all__ = ["Extractor", "GroupAwareMixin", "ImageStep", "Segmenter", "fit_with_groups"]
