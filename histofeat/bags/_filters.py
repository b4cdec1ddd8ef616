"""Steps that remove tiles from bags."""

from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.ensemble import IsolationForest
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from histofeat._cache import CacheOption
from histofeat._compose import (
    GroupAwareMixin,
    fit_transform_with_groups,
    get_last_step_and_input,
)
from histofeat._data import Bag, BagRows, Pixels, wrap_like_input
from histofeat._utils import (
    as_list,
    check_choice,
    check_integer,
    check_number,
    format_truncated_list,
)
from histofeat.base import (
    Extractor,
    RowStep,
    check_fitted_parameter,
    check_segmenter,
    run_segmenter,
)
from histofeat.exceptions import HistofeatError, ParameterError
from histofeat.preprocessing import SegmenterLike

from ._flattened import BagLike, FlattenedBags, TileRows


class RegionFilter(RowStep):
    """Keep the tiles that a fitted classifier or a segmenter assigns to tumor, or other classes.

    Parameters
    ----------
    model : fitted classifier, or segmenter
        The filter never fits it. Wrap it in `sklearn.frozen.FrozenEstimator`, so that `clone`
        keeps it fitted. Its training patients must not be among the test patients.
    keep : label or list of labels, optional
        The classes, or label map values, to keep. By default, "tumor" for a classifier, and all
        nonzero values for a segmenter.
    min_share : float, default 0.5
        For a segmenter: the minimum fraction of a tile's pixels that must have those labels.
    min_tiles : int, default 0
        Keep at least this many tiles per bag, adding the highest-scoring rejected ones. With 0, a
        bag that becomes empty raises an error.
    cache, n_jobs
        Used for a segmenter. See `histofeat.features.Extractor`.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> model = LogisticRegression().fit([[0], [1]], ["normal", "tumor"])
    >>> RegionFilter(model).transform([Bag([[0.9], [0.1], [0.8]])])[0].values.tolist()
    [[0.9], [0.8]]
    """

    input_kind = "bag"

    def __init__(
        self,
        model: BaseEstimator | SegmenterLike,
        *,
        keep: ArrayLike | None = None,
        min_share: float = 0.5,
        min_tiles: int = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model
        self.keep = keep
        self.min_share = min_share
        self.min_tiles = min_tiles
        self.cache = cache
        self.n_jobs = n_jobs

    def transform(self, X: BagRows) -> list[BagLike] | pd.Series:
        """Remove the tiles of other classes from each bag.

        Parameters
        ----------
        X : sequence of bags
            For each row: a list of images, or a `Bag` of features.

        Returns
        -------
        list of bags
            The selected tiles of each bag, in their original order.
            A Series with the same index if `X` is a pandas object.
        """
        self._check_rows(X)
        flattened = FlattenedBags(X, "RegionFilter")
        is_selected, scores = self._score_tiles(flattened.rows)
        bags = _select_tiles(
            flattened, is_selected, scores, np.minimum(flattened.sizes, self.min_tiles)
        )
        if empty_rows := [str(row) for row, bag in enumerate(bags) if not len(bag)]:
            raise HistofeatError(
                f"RegionFilter keeps no tile in row {format_truncated_list(empty_rows)}. Sample "
                "more tiles, remove these patients, or set min_tiles.",
                parameter="min_tiles",
            )
        return wrap_like_input(X, bags)

    def _check_rows(self, X: BagRows) -> list[BagLike]:
        check_number("min_share", self.min_share, 0, 1)
        check_integer("min_tiles", self.min_tiles, 0)
        if hasattr(self.model, "predict"):
            check_fitted_parameter("model", self.model)
        else:
            check_segmenter("model", self.model)
        return FlattenedBags(X, "RegionFilter").bags

    def _score_tiles(self, tiles: TileRows) -> tuple[np.ndarray, np.ndarray]:
        """Return the mask of the selected tiles, and scores that rank the others."""
        if not hasattr(self.model, "predict"):
            extractor = _LabelFraction(self.model, self.keep, self.cache, self.n_jobs)
            fractions = np.asarray(extractor.transform(tiles))[:, 0]
            return fractions >= self.min_share, fractions
        classifier, rows = get_last_step_and_input(self.model, tiles)
        keep = as_list("tumor" if self.keep is None else self.keep)
        if unknown_labels := [label for label in keep if label not in list(classifier.classes_)]:
            raise ParameterError(
                f"keep={unknown_labels} is not among the model's classes, "
                f"{classifier.classes_.tolist()}.",
                parameter="keep",
            )
        is_selected = np.isin(classifier.predict(rows), keep)
        if not hasattr(classifier, "predict_proba"):
            return is_selected, is_selected.astype(float)
        probabilities = classifier.predict_proba(rows)
        return is_selected, probabilities[:, np.isin(classifier.classes_, keep)].sum(axis=1)


class _LabelFraction(Extractor):
    """The fraction of a tile's pixels to which `segmenter` assigns the labels in `keep`."""

    depends_on_scale = False

    def __init__(
        self,
        segmenter: SegmenterLike,
        keep: ArrayLike | None,
        cache: CacheOption,
        n_jobs: int | None,
    ) -> None:
        self.segmenter = segmenter
        self.keep = keep
        super().__init__(cache=cache, n_jobs=n_jobs)

    def feature_names(self) -> list[str]:
        return ["fraction"]

    def extract(self, image: Pixels) -> np.floating:
        labels = run_segmenter(self.segmenter, image)
        return np.mean(labels != 0 if self.keep is None else np.isin(labels, self.keep))


class TileOutlierFilter(GroupAwareMixin, RowStep):
    """Remove the tiles that an isolation forest of the training tiles detects as outliers.

    At most half of each bag is removed, so that an atypical patient still gets a prediction.

    Parameters
    ----------
    extractor : transformer, optional
        Computes the forest's features from images. Optional if the bags are `Bag` objects.
    contamination : float, default 0.1
        The fraction of the training tiles that are outliers, from 0.001 to 0.5.
    keep : {"inliers", "outliers"}, default "inliers"
        The tiles to keep. With "outliers", at least one tile per bag is kept.
    random_state : int, default 0
        Seeds the forest.

    Attributes
    ----------
    extractor_ : transformer or None
        The fitted clone of `extractor`.
    forest_ : IsolationForest
        The fitted outlier detector.

    Examples
    --------
    >>> bag = Bag([[1], [2], [3], [2], [90]])
    >>> TileOutlierFilter().fit_transform([bag])[0].values.ravel().tolist()
    [1.0, 2.0, 3.0, 2.0]
    """

    input_kind = "bag"
    requires_groups = False

    def __init__(
        self,
        extractor: BaseEstimator | None = None,
        *,
        contamination: float = 0.1,
        keep: str = "inliers",
        random_state: int | None = 0,
    ) -> None:
        self.extractor = extractor
        self.contamination = contamination
        self.keep = keep
        self.random_state = random_state

    def fit(self, X: BagRows, y: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Fit the extractor and the forest on the tiles of all bags.

        Parameters
        ----------
        X : sequence of bags
            For each row: a list of images, or a `Bag` of features.
        y : array-like of shape (n_bags,), optional
            The label of each bag, which its tiles inherit.
        groups : array-like of shape (n_bags,), optional
            The patient of each bag. `evaluate` and `fit_by_patient` supply it. By default, each
            bag is a different patient.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_number("contamination", self.contamination, 0.001, 0.5)
        check_choice("keep", self.keep, ("inliers", "outliers"))
        flattened = FlattenedBags(X, "TileOutlierFilter")
        self.extractor_, self.columns_, rows = None, flattened.columns, flattened.rows
        if self.extractor is not None:
            self.extractor_, rows = fit_transform_with_groups(
                self.extractor,
                rows,
                flattened.repeat_labels(y),
                self.resolve_groups(X, y, groups)[flattened.bag_indices],
            )
        elif not flattened.has_features:
            raise ParameterError(
                "TileOutlierFilter requires an extractor for bags of images, such as ColorStats().",
                parameter="extractor",
            )
        forest = IsolationForest(contamination=self.contamination, random_state=self.random_state)
        # Sort the rows, so that the forest does not depend on the order of the patients.
        self.forest_ = forest.fit(np.asarray(rows)[np.lexsort(np.transpose(np.asarray(rows)))])
        return self

    def transform(self, X: BagRows) -> list[BagLike] | pd.Series:
        """Remove the outliers, or the inliers, from each bag.

        Parameters
        ----------
        X : sequence of bags
            For each row: a list of images, or a `Bag` of features.

        Returns
        -------
        list of bags
            The selected tiles of each bag, in their original order.
            A Series with the same index if `X` is a pandas object.
        """
        check_is_fitted(self)
        flattened = FlattenedBags(X, "TileOutlierFilter")
        flattened.check_columns(self.columns_)
        rows = (
            flattened.rows if self.extractor_ is None else self.extractor_.transform(flattened.rows)
        )
        inlier_scores = self.forest_.decision_function(np.asarray(rows))
        if self.keep == "outliers":
            bags = _select_tiles(
                flattened, inlier_scores < 0, -inlier_scores, np.ones_like(flattened.sizes)
            )
        else:
            bags = _select_tiles(
                flattened, inlier_scores >= 0, inlier_scores, (flattened.sizes + 1) // 2
            )
        return wrap_like_input(X, bags)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = True
        return tags


def _select_tiles(
    flattened: FlattenedBags, is_selected: np.ndarray, scores: np.ndarray, min_counts: np.ndarray
) -> list[BagLike]:
    """Return each bag's selected tiles, padded to its minimum count by descending score."""
    bags: list[BagLike] = []
    for bag, mask, bag_scores, min_count in zip(
        flattened.bags,
        flattened.split(is_selected),
        flattened.split(scores),
        min_counts,
        strict=True,
    ):
        indices = np.sort(np.lexsort((-bag_scores, ~mask))[: max(min_count, mask.sum())])
        if isinstance(bag, Bag):
            bags.append(Bag(bag.values[indices], bag.columns))
        else:
            bags.append([bag[index] for index in indices])
    return bags
