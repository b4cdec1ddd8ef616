"""Compute the features of an `AugmentedPipeline`'s rows and copies once, for all folds."""

from itertools import takewhile
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags

from histofeat._compose import is_stateless
from histofeat._data import Rows, as_rows
from histofeat.bags import BagAugmenter, BagPooling
from histofeat.base import Extractor
from histofeat.features import FeatureSet
from histofeat.preprocessing import AcquisitionAugmenter, Augmenter

from ._augmented_pipeline import AugmentedPipeline

_PER_ROW_AUGMENTERS = AcquisitionAugmenter, Augmenter, BagAugmenter
_MATRIX_STEPS = BagPooling, Extractor, FeatureSet  # the steps whose output is a feature matrix


class PrecomputedCopies(NamedTuple):
    """A `model` of `X` that is equivalent to the pipeline, and the `steps` that computed `X`."""

    model: AugmentedPipeline
    X: np.ndarray  # of shape (n_rows, 1 + n_copies, n_features), with the originals first
    steps: Pipeline


def precompute_copies(model: BaseEstimator, X: Rows) -> PrecomputedCopies | None:
    """Apply the steps that compute features to rows and their copies, or return None if that leaks.

    The steps must be stateless, and each copy must depend only on its own row.
    """
    if type(model) is not AugmentedPipeline or not (
        model.augmenter is None or type(model.augmenter) in _PER_ROW_AUGMENTERS
    ):
        return None
    start, copy_count, seed = model._check_params()
    steps = list(takewhile(is_stateless, model[:-1]))
    stop = next((1 + i for i, step in enumerate(steps) if isinstance(step, _MATRIX_STEPS)), 0)
    if stop <= start:
        return None
    rows = as_rows(clone(model[:start]).fit_transform(X) if start else X, type(model).__name__)
    feature_steps = clone(model[start:stop])
    table = np.asarray(
        feature_steps.fit_transform(rows + model._make_copies(rows, copy_count, seed))
    )
    remainder = AugmentedPipeline(
        [(model.steps[stop - 1][0], _CopySelector()), *model.steps[stop:]],
        augmenter=_CopySelector(),
        n_copies=copy_count,
    )
    stacked = table.reshape(1 + copy_count, len(rows), -1).swapaxes(0, 1)
    return PrecomputedCopies(remainder, stacked, feature_steps)


class _CopySelector(BaseEstimator):
    """As an augmenter, selects copy `random_state` of a row. As a step, its first entry."""

    def __init__(self, random_state: int | None = None) -> None:
        self.random_state = random_state

    def fit(self, X: Rows, y: ArrayLike | None = None) -> Self:
        return self

    def transform(self, X: Rows) -> np.ndarray:
        return np.array([row[0] for row in X])

    def fit_transform(self, X: Rows, y: ArrayLike | None = None) -> np.ndarray | list[np.ndarray]:
        if self.random_state is None:
            return self.transform(X)
        return [row[1 + self.random_state :] for row in X]

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> ArrayLike | None:
        return input_features

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
