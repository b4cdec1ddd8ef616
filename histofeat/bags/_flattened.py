"""Convert between one bag per patient and one row per tile."""

from typing import cast, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from histofeat._compose import InputKindMixin, check_per_row
from histofeat._data import Bag, BagRows, ImageLike, Tile, as_bags
from histofeat.exceptions import HistofeatError

type BagLike = Bag | list[ImageLike]
# For each tile: its image, or its feature vector.
type TileRows = list[Tile] | list[ImageLike] | np.ndarray | pd.DataFrame


class FlattenedBags[Content: TileRows = TileRows]:
    """The concatenated tiles, or feature rows, of all bags in `X`.

    Attributes
    ----------
    bags : list
        The validated rows of `X`.
    rows : list of images, or array of shape (n_tiles, n_features)
        The content of all bags, in order.
    sizes : array of shape (n_bags,)
        The number of tiles in each bag.
    bag_indices : array of shape (n_tiles,)
        The index of each tile's bag.
    has_features : bool
        Whether the bags contain features rather than images.
    columns : array of str, or None
        The feature names, if the bags have any.
    """

    def __init__(self, X: BagRows, step_name: str) -> None:
        self.step_name = step_name
        self.bags = as_bags(X, step_name)
        if not self.bags:
            raise HistofeatError(f"{step_name} requires at least one bag, but X has no rows.")
        self.sizes = np.array([len(bag) for bag in self.bags])
        self.bag_indices = np.repeat(np.arange(len(self.bags)), self.sizes)
        self.has_features = isinstance(self.bags[0], Bag)
        self.columns = self.bags[0].columns if self.has_features else None
        if self.has_features:
            self._check_consistent_columns()
        rows = (
            np.concatenate([bag.values for bag in self.bags])
            if self.has_features
            else [tile for bag in self.bags for tile in bag]
        )
        self.rows = cast(Content, rows)

    def check_columns(self, training_columns: np.ndarray | None) -> None:
        """Raise HistofeatError if the names differ from `training_columns`, unless one is None."""
        if training_columns is None or self.columns is None:
            return
        if list(training_columns) != list(self.columns):
            raise HistofeatError(
                f"{self.step_name} was fitted on bags with different column names, or with the "
                "columns in a different order."
            )

    def get_named_rows(self) -> TileRows:
        """Return `rows`, as a DataFrame if the features have names."""
        return self.rows if self.columns is None else pd.DataFrame(self.rows, columns=self.columns)

    @overload
    def split[Value](self, values: list[Value]) -> list[list[Value]]: ...
    @overload
    def split(self, values: np.ndarray) -> list[np.ndarray]: ...
    def split(self, values: list | np.ndarray) -> list:
        """Split one value per tile into one slice per bag."""
        stops = np.cumsum(self.sizes)
        return [values[start:stop] for start, stop in zip(stops - self.sizes, stops, strict=True)]

    def repeat_labels(self, y: ArrayLike | None) -> np.ndarray | None:
        """Return the label of each tile's bag, or None if `y` is None."""
        return None if y is None else check_per_row("y", y, len(self.bags))[self.bag_indices]

    def _check_consistent_columns(self) -> None:
        for row, bag in enumerate(self.bags):
            has_same_names = bag.columns is self.columns or np.array_equal(
                bag.columns, self.bags[0].columns
            )
            if bag.shape[1] != self.bags[0].shape[1] or not has_same_names:
                raise HistofeatError(
                    f"{self.step_name} got a bag whose columns differ from those of row 0.", row=row
                )


class BagSummary(InputKindMixin, TransformerMixin, BaseEstimator):
    """Base class of the steps that convert each `Bag` of features to one row of a matrix."""

    input_kind = "bag"

    def _flatten_bags(self, X: BagRows, *, fit: bool) -> FlattenedBags[np.ndarray]:
        """Validate and flatten `X`. Set `columns_` if `fit` is True, and check it otherwise."""
        name = type(self).__name__
        flattened = FlattenedBags[np.ndarray](X, name)
        if not flattened.has_features:
            raise TypeError(
                f"{name} takes bags of features, and got bags of images. Put an extractor before "
                "it, such as PerTile(Haralick())."
            )
        if not (is_finite := np.isfinite(flattened.rows).all(axis=1)).all():
            raise HistofeatError(
                f"{name} got a bag that contains NaN or infinity.",
                row=int(flattened.bag_indices[is_finite.argmin()]),
            )
        column_count = flattened.rows.shape[1]
        default_columns = [f"x{index}" for index in range(column_count)]
        columns = default_columns if flattened.columns is None else flattened.columns
        if fit:
            self.columns_ = np.asarray(columns, dtype=object)
            return flattened
        check_is_fitted(self)
        if column_count != len(self.columns_):
            raise HistofeatError(
                f"{name} was fitted on {len(self.columns_)} columns, not {column_count}."
            )
        # Training bags without names are stored with the default ones. Such a model accepts any
        # names, except the default ones in another order.
        is_fitted_without_names = list(self.columns_) == default_columns
        if not is_fitted_without_names or set(columns) == set(default_columns):
            flattened.check_columns(self.columns_)
        return flattened
