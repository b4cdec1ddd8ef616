"""`PerTile`: apply a tile-level transformer to bags."""

from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, _safe_indexing
from sklearn.utils.validation import check_is_fitted

from histofeat._compose import (
    GroupAwareMixin,
    fit_transform_with_groups,
    fit_with_groups,
    is_fitted,
    is_stateless,
)
from histofeat._data import Bag, BagRows, ImageLike, Tile, wrap_like_input
from histofeat.base import RowStep

from ._flattened import BagLike, FlattenedBags, TileRows


def _identify_tile(image: ImageLike) -> tuple[object, ...]:
    """Return a key that is equal for tiles with the same source object, steps and geometry."""
    if not isinstance(image, Tile):
        return (id(image),)
    return (
        id(image.source),
        image.mpp,
        image.position,
        *(step.key or id(step) for step in image.steps),
    )


class PerTile(GroupAwareMixin, RowStep):
    """Apply a transformer to every tile of every bag.

    The transformer is fitted on all training tiles, each with its bag's label. Any cross-validation
    inside it is split by patient. Image outputs form a list per bag, and features form a `Bag`.

    Parameters
    ----------
    transformer : transformer or pipeline
        Transforms images, or feature rows if the bags are `Bag` objects.

    Attributes
    ----------
    transformer_ : transformer
        The fitted clone of `transformer`.

    Examples
    --------
    >>> from histofeat.features import Haralick
    >>> PerTile(Haralick()).fit_transform([[np.eye(8)] * 3, [np.eye(9)]])
    [Bag(3 tiles, 13 features), Bag(1 tiles, 13 features)]
    """

    input_kind = "bag"
    requires_groups = False

    def __init__(self, transformer: BaseEstimator) -> None:
        self.transformer = transformer

    def fit(self, X: BagRows, y: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Fit a clone of `transformer` on the tiles of all bags.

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
        flattened = FlattenedBags(X, "PerTile")
        self.transformer_ = fit_with_groups(
            self.transformer,
            flattened.get_named_rows(),
            flattened.repeat_labels(y),
            self.resolve_groups(X, y, groups)[flattened.bag_indices],
        )
        self.columns_ = flattened.columns
        return self

    def fit_transform(  # type: ignore[override]
        self, X: BagRows, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> list[BagLike] | pd.Series:
        """Fit on the tiles of all bags and transform them, in one pass.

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
        list of bags
            A list of images, or a `Bag` of features, for each row.
            A Series with the same index if `X` is a pandas object.
        """
        flattened = FlattenedBags(X, "PerTile")
        rows, labels = flattened.get_named_rows(), flattened.repeat_labels(y)
        patients = self.resolve_groups(X, y, groups)[flattened.bag_indices]
        # Augmented copies of a bag share tiles, which a stateless transformer needs only once.
        if not flattened.has_features and self._is_stateless():
            codes = pd.factorize(np.fromiter(map(_identify_tile, rows), object))[0]
            first = np.unique(codes, return_index=True)[1]
            self.transformer_, rows = fit_transform_with_groups(
                self.transformer,
                [rows[index] for index in first],
                None if labels is None else labels[first],
                patients[first],
            )
            rows = _safe_indexing(rows, codes)
        else:
            self.transformer_, rows = fit_transform_with_groups(
                self.transformer, rows, labels, patients
            )
        self.columns_ = flattened.columns
        return wrap_like_input(X, self._split_into_bags(flattened, rows))

    def transform(self, X: BagRows) -> list[BagLike] | pd.Series:
        """Transform the tiles of each bag.

        Parameters
        ----------
        X : sequence of bags
            For each row: a list of images, or a `Bag` of features.

        Returns
        -------
        list of bags
            A list of images, or a `Bag` of features, for each row.
            A Series with the same index if `X` is a pandas object.
        """
        check_is_fitted(self)
        flattened = FlattenedBags(X, "PerTile")
        flattened.check_columns(getattr(self, "columns_", None))
        rows = self._get_delegate().transform(flattened.get_named_rows())
        return wrap_like_input(X, self._split_into_bags(flattened, rows))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the output column names.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        object array of str
            The columns of each output `Bag`.
        """
        return self._get_delegate().get_feature_names_out(getattr(self, "columns_", None))

    def _get_delegate(self) -> BaseEstimator:
        return getattr(self, "transformer_", self.transformer)

    def _split_into_bags(
        self, flattened: FlattenedBags, rows: TileRows | sparse.sparray
    ) -> list[BagLike]:
        rows = rows.toarray() if isinstance(rows, sparse.sparray | sparse.spmatrix) else rows
        if not isinstance(rows, np.ndarray | pd.DataFrame) or rows.ndim != 2:
            return list(flattened.split(list(rows)))
        columns: np.ndarray | None
        try:
            columns = self.get_feature_names_out()
        except AttributeError:  # a step has no `get_feature_names_out`
            columns = getattr(rows, "columns", None)
        return [Bag(values, columns) for values in flattened.split(np.asarray(rows))]

    def _is_stateless(self) -> bool:
        return is_stateless(self.transformer)

    def __sklearn_is_fitted__(self) -> bool:
        return is_fitted(self._get_delegate())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = True
        return tags
