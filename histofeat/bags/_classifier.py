"""`BagClassifier`: classify tiles, and aggregate their predictions by voting."""

from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, gen_batches
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from histofeat._compose import (
    GroupAwareMixin,
    InputKindMixin,
    fit_with_groups,
    get_fitted_steps,
    get_last_step_and_input,
)
from histofeat._data import BagRows
from histofeat._utils import check_choice, check_integer, check_number, check_seed
from histofeat.exceptions import ParameterError
from histofeat.preprocessing import Augmenter

from ._flattened import FlattenedBags, TileRows
from ._votes import VOTES, compute_vote_fractions

_BATCH_SIZE = 8192  # limits the number of tiles whose features are in memory
_DROPOUT_BATCH_SIZE = 16  # small, because each tile produces `n_samples` feature vectors


def _has_dropout(classifier: BagClassifier) -> bool:
    return hasattr(get_fitted_steps(classifier._get_delegate())[-1], "sample_features")


class BagClassifier(GroupAwareMixin, InputKindMixin, ClassifierMixin, BaseEstimator):
    """Train on tiles that inherit their bag's label, and classify a bag by its tiles' vote.

    All bags have equal weight in training: through `sample_weight` if the classifier accepts it
    and has no `class_weight`, and otherwise by repeating the tiles of smaller bags.

    Parameters
    ----------
    tile_estimator : classifier or pipeline
        Classifies images, or feature rows if the bags are `Bag` objects.
    vote : {"majority", "mean", "confident"}, default "majority"
        "majority" counts the tiles' predicted labels. "mean" averages their probabilities.
        "confident" counts only the tiles whose highest probability reaches `confidence`, and falls
        back to "mean" if there are none.
    confidence : float, default 0.9
        The minimum probability for a tile to vote, if `vote` is "confident".
    oversample : bool, default False
        Repeat the tiles of minority classes, so that all classes have equally many.
    n_augmented : int, default 0
        The number of augmented copies of each training tile to add.
    augmenter : Augmenter, optional
        Creates the augmented copies. By default, ``Augmenter()``.
    random_state : int, default 0
        Seeds the augmentation, and the choice of the tiles to repeat.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The class labels.
    estimator_ : classifier
        The fitted clone of `tile_estimator`.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from histofeat.bags import Bag
    >>> model = BagClassifier(GaussianNB()).fit([Bag([[0], [1]]), Bag([[8], [9]])], ["a", "b"])
    >>> model.predict_proba([Bag([[0], [8], [9], [10]])]).round(2).tolist()
    [[0.25, 0.75]]
    """

    input_kind = "bag"
    requires_groups = False

    def __init__(
        self,
        tile_estimator: BaseEstimator,
        *,
        vote: str = "majority",
        confidence: float = 0.9,
        oversample: bool = False,
        n_augmented: int = 0,
        augmenter: Augmenter | None = None,
        random_state: int = 0,
    ) -> None:
        self.tile_estimator = tile_estimator
        self.vote = vote
        self.confidence = confidence
        self.oversample = oversample
        self.n_augmented = n_augmented
        self.augmenter = augmenter
        self.random_state = random_state

    def fit(self, X: BagRows, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit a clone of `tile_estimator` on the tiles of all bags.

        Parameters
        ----------
        X : sequence of bags
            For each row: a list of images, or a `Bag` of features.
        y : array-like of shape (n_bags,)
            The label of each bag.
        groups : array-like of shape (n_bags,), optional
            The patient of each bag. `evaluate` and `fit_by_patient` supply it. By default, each
            bag is a different patient.

        Returns
        -------
        self
            The fitted estimator.
        """
        flattened = FlattenedBags(X, "BagClassifier")
        self._check_params(flattened)
        labels = flattened.repeat_labels(y)
        patients = self.resolve_groups(X, y, groups)[flattened.bag_indices]
        if labels is None:
            raise ParameterError(
                "BagClassifier requires a label for each bag: call fit(X, y).", parameter="y"
            )
        check_classification_targets(labels)
        self.classes_, self.columns_ = np.unique(labels), flattened.columns
        tiles, copy_count = flattened.rows, 1 + self.n_augmented
        for copy_index in range(self.n_augmented):
            augmenter = clone(Augmenter() if self.augmenter is None else self.augmenter)
            augmenter.set_params(random_state=self.random_state * copy_count + copy_index)
            tiles = [*tiles, *augmenter.fit_transform(flattened.rows)]
        labels, patients = np.tile(labels, copy_count), np.tile(patients, copy_count)
        bag_indices = np.tile(flattened.bag_indices, copy_count)

        params = {}
        if self.oversample or not (name := _get_weight_parameter(self.tile_estimator)):
            rows = self._compute_balanced_indices(labels, bag_indices)
            tiles, labels, patients = _safe_indexing(tiles, rows), labels[rows], patients[rows]
        else:
            params[name] = flattened.sizes.mean() / flattened.sizes[bag_indices]
        self.estimator_ = fit_with_groups(self.tile_estimator, tiles, labels, patients, **params)
        return self

    def predict_proba(self, X: BagRows) -> np.ndarray:
        """Return each class's fraction of each bag's vote.

        Parameters
        ----------
        X : sequence of bags
            For each row: a list of images, or a `Bag` of features.

        Returns
        -------
        array of shape (n_bags, n_classes)
            The fractions, in the order of `classes_`.
        """
        flattened = self._flatten_bags(X)
        batches = (flattened.rows[rows] for rows in gen_batches(len(flattened.rows), _BATCH_SIZE))
        one_hot, probabilities = map(
            np.concatenate, zip(*map(self._classify_tiles, batches), strict=True)
        )
        bags = zip(flattened.split(one_hot), flattened.split(probabilities), strict=True)
        return np.array([compute_vote_fractions(*bag, self.vote, self.confidence) for bag in bags])

    def predict(self, X: BagRows) -> np.ndarray:
        """Return the class with the largest vote. The mean probability breaks ties.

        Parameters
        ----------
        X : sequence of bags
            For each row: a list of images, or a `Bag` of features.

        Returns
        -------
        array of shape (n_bags,)
            The predicted labels.
        """
        fractions = self.predict_proba(X)
        return self.classes_[fractions.argmax(axis=1)]

    @available_if(_has_dropout)
    def sample_features(self, X: BagRows, n_samples: int) -> np.ndarray:
        """Average the dropout samples of each bag's tiles.

        The tile estimator must have this method, as `histofeat.deep.DeepClassifier` does.

        Parameters
        ----------
        X : sequence of bags
            For each row: a list of images, or a `Bag` of features.
        n_samples : int
            The number of dropout samples per tile.

        Returns
        -------
        array of shape (n_bags, n_samples, n_features)
            The mean of each sample over a bag's tiles.
        """
        flattened = self._flatten_bags(X)
        network, rows = get_last_step_and_input(self.estimator_, flattened.rows)
        means = []
        for indices in flattened.split(np.arange(len(rows))):
            batches = (indices[batch] for batch in gen_batches(len(indices), _DROPOUT_BATCH_SIZE))
            total = sum(
                network.sample_features(_safe_indexing(rows, batch), n_samples).sum(axis=0)
                for batch in batches
            )
            means.append(total / len(indices))
        return np.array(means)

    @available_if(lambda self: hasattr(self.tile_estimator, "diagnostics"))
    def diagnostics(self, X: BagRows, y: ArrayLike) -> pd.DataFrame:
        """Return the tile estimator's `diagnostics` for the tiles of all bags, without voting.

        Parameters
        ----------
        X : sequence of bags
            For each row: a list of images, or a `Bag` of features.
        y : array-like of shape (n_bags,)
            The label of each bag.

        Returns
        -------
        DataFrame
            See `histofeat.classifiers.HierarchicalClassifier.diagnostics`.
        """
        flattened = self._flatten_bags(X)
        return self.estimator_.diagnostics(flattened.rows, flattened.repeat_labels(y))

    def _get_delegate(self) -> BaseEstimator:
        return getattr(self, "estimator_", self.tile_estimator)

    def _flatten_bags(self, X: BagRows) -> FlattenedBags:
        check_is_fitted(self)
        flattened = FlattenedBags(X, "BagClassifier")
        flattened.check_columns(self.columns_)
        return flattened

    def _classify_tiles(self, tiles: TileRows) -> tuple[np.ndarray, np.ndarray]:
        """Return each tile's one-hot prediction, and its probabilities."""
        classifier, rows = get_last_step_and_input(self.estimator_, tiles)
        one_hot = np.asarray(classifier.predict(rows))[:, None] == self.classes_
        has_probabilities = hasattr(classifier, "predict_proba")
        return one_hot, classifier.predict_proba(rows) if has_probabilities else one_hot

    def _check_params(self, flattened: FlattenedBags) -> None:
        check_number("confidence", self.confidence, 0, 1)
        check_seed(self.random_state)
        needs_probabilities = check_choice("vote", self.vote, VOTES) != "majority"
        if needs_probabilities and not hasattr(self.tile_estimator, "predict_proba"):
            raise ParameterError(
                f"vote={self.vote!r} requires a tile_estimator with predict_proba. Use "
                "vote='majority', or wrap the classifier in CalibratedClassifierCV.",
                parameter="vote",
            )
        if check_integer("n_augmented", self.n_augmented, 0) and flattened.has_features:
            raise ParameterError(
                "n_augmented requires bags of images: move the extractor into tile_estimator.",
                parameter="n_augmented",
            )

    def _compute_balanced_indices(self, labels: np.ndarray, bag_indices: np.ndarray) -> np.ndarray:
        """Return indices that include every tile, and equalize the bags' or classes' sizes."""
        bags = np.split(
            np.argsort(bag_indices, kind="stable"), np.cumsum(np.bincount(bag_indices))[:-1]
        )
        target_sizes = np.full(len(bags), max(map(len, bags)))
        if self.oversample:
            _, classes, counts = np.unique(
                labels[[bag[0] for bag in bags]], return_inverse=True, return_counts=True
            )
            target_sizes = np.rint(target_sizes * counts.max() / counts[classes]).astype(int)
        shuffled_bags = (np.random.default_rng(self.random_state).permutation(bag) for bag in bags)
        return np.concatenate(
            [
                np.sort(np.resize(bag, size))
                for bag, size in zip(shuffled_bags, target_sizes, strict=True)
            ]
        )


def _get_weight_parameter(estimator: BaseEstimator) -> str | None:
    """Return the name of the `fit` parameter for sample weights, or None to repeat tiles."""
    if isinstance(estimator, Pipeline):
        name, last_step = estimator.steps[-1]
        return (parameter := _get_weight_parameter(last_step)) and f"{name}__{parameter}"
    # Class weights are computed from tile counts, and would compound with the sample weights. An
    # estimator with `cv` may not forward sample weights.
    can_use_weights = getattr(estimator, "class_weight", None) is None and not hasattr(
        estimator, "cv"
    )
    return (
        "sample_weight"
        if can_use_weights and has_fit_parameter(estimator, "sample_weight")
        else None
    )
