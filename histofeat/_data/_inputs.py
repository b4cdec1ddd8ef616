"""Validate the kind of `X` that a step receives. Errors name the step that would convert it."""

import os
from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from histofeat.exceptions import ScaleMismatchError, UnknownScaleError

from ._bag import Bag
from ._pixels import UNKNOWN_SCALE_MESSAGE
from ._row_types import is_case, is_slide
from ._tile import Tile

# Scanners of one nominal magnification differ by up to about 15%.
SCALE_TOLERANCE = 1.2


def as_rows(X: object, step: str) -> list[Any]:
    """Return the rows of a list, Series, stacked array or one-column DataFrame."""
    if isinstance(X, pd.DataFrame):
        if X.shape[1] != 1:
            raise TypeError(
                f"{step} takes one column of images, and got {X.shape[1]} columns. Select that "
                "column, or put the step in a ColumnTransformer."
            )
        X = X.iloc[:, 0]
    if isinstance(X, np.ndarray) and X.dtype.kind in "OU":
        X = X[:, 0] if X.shape[1:] == (1,) else X
    elif isinstance(X, np.ndarray) and X.ndim < 3:
        raise TypeError(
            f"{step} takes images, and got a matrix of shape {X.shape}. If these are features, "
            f"move {step} before the step that produced them. If it is one grayscale image, pass "
            "[image]."
        )
    elif isinstance(X, np.ndarray) and X.ndim == 3 and X.shape[2] in (3, 4):
        raise TypeError(
            f"{step} takes several images, and an array of shape {X.shape} looks like one color "
            "image. Pass [image]; or list(X), if it is a stack of narrow grayscale images."
        )
    if isinstance(X, str | os.PathLike | dict) or not isinstance(X, Iterable):
        raise TypeError(f"{step} takes a list with one entry per row, not {X!r:.60}.")
    return list(X)


def count_rows(X: Any) -> int:
    """Return the number of rows of any kind of `X`, including a sparse matrix."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def wrap_like_input[Row](X: object, rows: list[Row]) -> list[Row] | pd.Series:
    """Return `rows` as a Series with the index of `X` if `X` is a pandas object, else as a list."""
    if isinstance(X, pd.Series | pd.DataFrame):
        return pd.Series(np.fromiter(rows, object), X.index, name=getattr(X, "name", None))
    return rows


def is_bag(row: object) -> bool:
    """Return whether `row` is a `Bag` or a collection of images, rather than one image."""
    if isinstance(row, np.ndarray):
        return row.dtype.kind in "OU" or row.ndim == 4
    if isinstance(row, list | tuple | pd.Series):
        return not any(isinstance(item, Number) for item in row)
    return isinstance(row, Bag)


def as_tiles(X: object, step: str) -> list[Tile]:
    """Return each row of `X` as a `Tile`, without reading any pixels."""
    tiles = as_rows(X, step)
    for index, row in enumerate(tiles):
        if isinstance(row, Tile):
            continue
        if isinstance(row, Bag):
            raise TypeError(f"{step} takes images, and row {index} is a Bag of features.")
        _check_not_mri_case(row, index, step)
        if is_slide(row) or (is_bag(row) and any(map(is_slide, row))):
            raise TypeError(
                f"{step} takes tiles, and row {index} is a whole slide. Put TileSampler first, and "
                f"apply the step to its tiles with PerTile({step}())."
            )
        if is_bag(row):
            raise TypeError(
                f"{step} takes one image per row, and row {index} contains several. "
                f"Use PerTile({step}()) to apply it to each tile of a patient."
            )
        if not isinstance(row, str | os.PathLike | np.ndarray | Image.Image):
            raise TypeError(
                f"{step} takes arrays, paths, PIL images or Tiles, and row {index} is {row!r:.60}."
            )
        tiles[index] = Tile(row)
    return tiles


def _check_not_mri_case(row: object, index: int, step: str) -> None:
    if is_case(row):
        raise TypeError(
            f"{step} is for slides and tiles, and row {index} is an MRI case. Select the column "
            "of slides, or use a step for MRI, such as Radiomics."
        )


def flatten_tiles(X: object, function: str) -> list[Tile]:
    """Like `as_tiles`, but concatenate the images of rows that are bags."""
    rows = as_rows(X, function)
    return as_tiles([item for row in rows for item in (row if is_bag(row) else [row])], function)


def as_bags(X: Any, step: str) -> list[Any]:
    """Return each row of `X` as a list of images, or as a `Bag` of features."""
    is_matrix = getattr(X, "ndim", 1) == 2 and X.shape[1] > 1
    bags = [X] if is_matrix else as_rows(X, step)
    for index, row in enumerate(bags):
        _check_not_mri_case(row, index, step)
        if is_matrix or not is_bag(row):
            raise TypeError(
                f"{step} takes a bag per patient, and row {index} is not a bag. Put TileSampler "
                "first, use Cohort.by_patient(), or wrap each patient's features in Bag()."
            )
        if not len(row):
            raise ValueError(f"{step} got an empty bag in row {index}. Remove that patient.")
        if isinstance(row, Bag) != isinstance(bags[0], Bag):
            raise TypeError(f"{step} got both images and features: compare rows 0 and {index}.")
        bags[index] = row if isinstance(row, Bag) else list(row)
    return bags


def check_matrix(X: Any, step: str) -> None:
    """Raise TypeError if `X` contains images, bags or MRI cases instead of numeric features."""
    if isinstance(X, pd.Series | pd.DataFrame):
        X = X.iloc[:1].to_numpy()
    if not isinstance(X, list | tuple | np.ndarray) or getattr(X, "ndim", 1) == 0 or not len(X):
        return
    first_row = X[0][0] if isinstance(X, np.ndarray) and X.shape[1:] == (1,) else X[0]
    if isinstance(first_row, Bag) or (
        is_bag(first_row) and any(isinstance(item, Tile) for item in first_row)
    ):
        raise TypeError(
            f"{step} takes a matrix of features, and got a bag per patient. Put BagPooling or "
            "BagDissimilarity before it, after PerTile."
        )
    if is_case(first_row):
        raise TypeError(
            f"{step} takes a matrix of features, and got MRI cases. Put Radiomics() before it."
        )
    if isinstance(first_row, Tile | os.PathLike | Image.Image) or getattr(first_row, "ndim", 0) > 1:
        raise TypeError(
            f"{step} takes a matrix of features, and got images. Put an extractor, such as "
            "Haralick() or a FeatureSet, before it."
        )


def check_known_scale(tiles: Sequence[Tile], step: str) -> None:
    """Raise UnknownScaleError if any tile has no `mpp`. No pixels are read."""
    for row, tile in enumerate(tiles):
        if tile.mpp is None:
            raise UnknownScaleError(
                f"{step} works in micrometers, but {UNKNOWN_SCALE_MESSAGE}",
                source=str(tile.source),
                row=row,
                parameter="mpp",
            )


def check_consistent_scale(
    tiles: Sequence[Tile], step: str, expected: tuple[float, float] | None = None
) -> tuple[float, float] | None:
    """Return the minimum and maximum `mpp` of `tiles` and `expected`, or None if none is known.

    `expected` is the range of the training images. Raise ScaleMismatchError if the ratio exceeds
    `SCALE_TOLERANCE`, and UnknownScaleError if only some of the scales are known.
    """
    row_by_scale = {tile.mpp: row for row, tile in reversed(list(enumerate(tiles)))}
    known_scales = [*(expected or ()), *(mpp for mpp in row_by_scale if mpp is not None)]
    if not known_scales:
        return None

    def describe_scale(mpp: float) -> str:
        if mpp in (expected or ()):
            return f"{mpp:g} µm/px (the training images)"
        return f"{mpp:g} µm/px (row {row_by_scale[mpp]}, {tiles[row_by_scale[mpp]].source})"

    if (row := row_by_scale.get(None)) is not None:
        raise UnknownScaleError(
            f"{step} measures in pixels, so this image must match {describe_scale(known_scales[0])}"
            f", but {UNKNOWN_SCALE_MESSAGE}",
            source=str(tiles[row].source),
            row=row,
            parameter="mpp",
        )
    finest, coarsest = min(known_scales), max(known_scales)
    if coarsest > SCALE_TOLERANCE * finest:
        remedy = f"Put Rescale(mpp={coarsest:g}) before it"
        if expected and coarsest not in expected:
            remedy += ", and fit again: upsampling cannot restore the detail that it was trained on"
        raise ScaleMismatchError(
            f"{step} measures in pixels, so it cannot mix {describe_scale(finest)} with "
            f"{describe_scale(coarsest)}. {remedy}.",
            parameter="mpp",
        )
    return finest, coarsest
