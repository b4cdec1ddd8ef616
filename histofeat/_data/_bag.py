"""`Bag`: the feature matrix of one patient's tiles."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


class Bag:
    """One patient's feature vectors, with one row per tile.

    The class distinguishes a feature matrix from a grayscale image, which is also a 2-D array.

    Parameters
    ----------
    values : array or DataFrame of shape (n_tiles, n_features)
        The features, which are converted to float64.
    columns : list of str, optional
        The feature names. By default, the columns of `values` if it is a DataFrame.

    Examples
    --------
    >>> bag = Bag([[0, 1], [2, 3], [4, 5]], columns=["a", "b"])
    >>> bag, np.asarray(bag).mean(axis=0)
    (Bag(3 tiles, 2 features), array([2., 3.]))
    """

    __slots__ = ("columns", "values")

    def __init__(
        self, values: ArrayLike, columns: Sequence[str] | np.ndarray | None = None
    ) -> None:
        columns = getattr(values, "columns", None) if columns is None else columns
        self.values = np.asarray(values, dtype=np.float64)
        self.columns = None if columns is None else np.asarray(columns, dtype=object)
        if self.values.ndim != 2:
            raise ValueError(f"Bag values must have shape (n_tiles, n_features), not {self.shape}.")
        if self.columns is not None and len(self.columns) != self.shape[1]:
            raise ValueError(
                f"Bag got {len(self.columns)} names in columns for {self.shape[1]} features."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        """The tuple ``(n_tiles, n_features)``."""
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return "Bag({} tiles, {} features)".format(*self.shape)
