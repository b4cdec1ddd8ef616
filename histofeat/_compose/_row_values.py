"""Validation of the arrays that have one value per row of `X`: labels, patient ids and sites."""

from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from histofeat.exceptions import ParameterError


def check_per_row(name: str, values: ArrayLike, row_count: int) -> np.ndarray:
    """Return `values` as a NumPy array. Raise `ParameterError` unless every row has a value."""
    array = np.asarray(values)
    if array.shape != (row_count,):
        raise ParameterError(
            f"{name} must have one value for each of the {row_count} rows, "
            f"not shape {array.shape}.",
            parameter=name,
        )
    # NumPy converts a NaN in a list of strings to the string "nan".
    is_converted = array.dtype.kind == "U" and array is not values
    missing_rows = np.flatnonzero(pd.isna(np.asarray(values, object) if is_converted else array))
    if missing_rows.size:
        raise ParameterError(
            f"{name} is missing in {missing_rows.size} rows, first in row {missing_rows[0]}.",
            parameter=name,
        )
    return np.array(array.tolist()) if array.dtype == object else array


def check_index_order(**arguments: object) -> None:
    """Raise `ParameterError` if two pandas arguments have the same index in different orders.

    Rows are matched by position. Aligning by label instead would be wrong where one argument was
    shuffled and the other was then built by position, so neither reading is assumed.
    """
    indexes = {
        name: value.index
        for name, value in arguments.items()
        if isinstance(value, pd.Series | pd.DataFrame)
    }
    for (first_name, first), (name, index) in combinations(indexes.items(), 2):
        if len(index) == len(first) and not index.equals(first) and set(index) == set(first):
            row = next(row for row in range(len(index)) if index[row] != first[row])
            raise ParameterError(
                f"{name} has the index of {first_name} in another order: row {row} is labeled "
                f"{index[row]} in {name} and {first[row]} in {first_name}. Pass "
                f"{name}.loc[{first_name}.index] to match rows by label, or {name}.to_numpy() to "
                "match them by position.",
                parameter=name,
            )
