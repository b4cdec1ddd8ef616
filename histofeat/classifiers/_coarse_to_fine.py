"""A multiresolution cascade that reads a finer level only if the coarser one is inconclusive."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from histofeat._cache import compute_fingerprint
from histofeat._compose import (
    GroupAwareMixin,
    InputKindMixin,
    check_per_row,
    fit_with_groups,
    get_last_step_and_input,
)
from histofeat._data import ImageRows, Pixels, Step, Tile, as_tiles
from histofeat._utils import check_integer, check_number
from histofeat.exceptions import ParameterError


class Decision(NamedTuple):
    """Each tile's label, its probabilities, and the pyramid level that decided it."""

    labels: np.ndarray
    probabilities: np.ndarray
    levels: np.ndarray


class CoarseToFine(GroupAwareMixin, InputKindMixin, ClassifierMixin, BaseEstimator):
    """Classify each tile at the coarsest level of its Gaussian pyramid that is conclusive.

    Level 0 is the tile itself, and is always conclusive. Each higher level halves the side length.
    A coarse level is read from the slide's pyramid if there is one, in training and in prediction.

    Parameters
    ----------
    estimator : classifier of images
        It is cloned for each level, and must have `predict_proba`. If its last step has a `decided`
        method, as `QuorumKNN` and `MahalanobisBayes` do, that method marks the conclusive tiles.
    n_levels : int, default 4
        The number of pyramid levels, from 1 to 10.
    threshold : float, default 0.9
        For a classifier without `decided`: the minimum probability that is conclusive.
    level_params : dict of str to list, optional
        Parameters of `estimator` with one value per level, coarsest first. They override the
        estimator's values. Excess values are ignored.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The class labels.
    estimators_ : list of classifiers
        The fitted clones, coarsest first.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.pipeline import make_pipeline
    >>> from histofeat.features import ColorStats
    >>> X = [np.full((32, 32, 3), gray, np.uint8) for gray in (40, 50, 200, 210)]
    >>> model = CoarseToFine(make_pipeline(ColorStats(), GaussianNB())).fit(X, list("aabb"))
    >>> model.decide(X).levels.tolist()
    [3, 3, 3, 3]
    """

    input_kind = "image"
    requires_groups = False

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        n_levels: int = 4,
        threshold: float = 0.9,
        level_params: Mapping[str, Sequence[object]] | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_levels = n_levels
        self.threshold = threshold
        self.level_params = level_params

    def fit(self, X: ImageRows, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit a clone of `estimator` on all tiles, at each level.

        Parameters
        ----------
        X : sequence of images
            The tiles: arrays, paths, PIL images or `Tile` objects.
        y : array-like of shape (n_rows,)
            The class labels.
        groups : array-like of shape (n_rows,), optional
            The patient of each row. `evaluate` and `fit_by_patient` supply it. By default, each
            row is a different patient.

        Returns
        -------
        self
            The fitted estimator.
        """
        n_levels, params = check_integer("n_levels", self.n_levels, 1, 10), self.level_params or {}
        check_number("threshold", self.threshold, 0, 1)
        if short_params := [name for name, values in params.items() if len(values) < n_levels]:
            raise ParameterError(
                f"level_params[{short_params[0]!r}] must have a value for each of n_levels="
                f"{n_levels} levels.",
                parameter="level_params",
            )
        if not hasattr(self.estimator, "predict_proba"):
            raise ParameterError(
                "CoarseToFine requires an estimator with predict_proba. Wrap the classifier in "
                "CalibratedClassifierCV.",
                parameter="estimator",
            )
        tiles = as_tiles(X, "CoarseToFine")
        labels, patients = check_per_row("y", y, len(tiles)), self.resolve_groups(X, y, groups)
        self.classes_, self.estimators_ = np.unique(labels), []
        for index, level in enumerate(reversed(range(n_levels))):
            model = clone(self.estimator).set_params(
                **{name: values[index] for name, values in params.items()}
            )
            self.estimators_.append(
                fit_with_groups(model, _downsample_tiles(tiles, level), labels, patients)
            )
        return self

    def decide(self, X: ImageRows) -> Decision:
        """Classify each tile, and report the level at which it was classified.

        Parameters
        ----------
        X : sequence of images
            The tiles: arrays, paths, PIL images or `Tile` objects.

        Returns
        -------
        Decision
            A named tuple of the arrays `labels`, `probabilities` and `levels`, with a row per tile.
        """
        check_is_fitted(self)
        tiles = as_tiles(X, "CoarseToFine")
        labels = np.empty(len(tiles), self.classes_.dtype)
        probabilities = np.empty((len(tiles), len(self.classes_)))
        levels = np.empty(len(tiles), int)
        rows = np.arange(len(tiles))
        for level, model in zip(
            reversed(range(len(self.estimators_))), self.estimators_, strict=True
        ):
            if not rows.size:
                break
            classifier, features = get_last_step_and_input(
                model, _downsample_tiles([tiles[row] for row in rows], level)
            )
            labels[rows], levels[rows] = classifier.predict(features), level
            probabilities[rows] = classifier.predict_proba(features)
            if hasattr(classifier, "decided"):
                rows = rows[~classifier.decided(features)]
            else:
                rows = rows[probabilities[rows].max(axis=1) < self.threshold]
        return Decision(labels, probabilities, levels)

    def predict(self, X: ImageRows) -> np.ndarray:
        """Return each tile's label at its first conclusive level.

        Parameters
        ----------
        X : sequence of images
            The tiles: arrays, paths, PIL images or `Tile` objects.

        Returns
        -------
        array of shape (n_rows,)
            The predicted labels.
        """
        return self.decide(X).labels

    def predict_proba(self, X: ImageRows) -> np.ndarray:
        """Return each tile's class probabilities at its first conclusive level.

        Parameters
        ----------
        X : sequence of images
            The tiles: arrays, paths, PIL images or `Tile` objects.

        Returns
        -------
        array of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self.decide(X).probabilities

    def _get_delegate(self) -> BaseEstimator:
        return getattr(self, "estimators_", [self.estimator])[-1]  # the finest level


def _downsample_tiles(tiles: list[Tile], level: int) -> list[Tile]:
    if level == 0:
        return tiles
    blur_step = Step(_blur_image, compute_fingerprint(_blur_image))
    return [Tile(tile.reduced(2**level), steps=(blur_step,)) for tile in tiles]


def _blur_image(image: Pixels) -> np.ndarray:
    """Blur an area-averaged image, to approximate a level of a Gaussian pyramid."""
    return cv2.GaussianBlur(image.rgb, (3, 3), 0.5)
