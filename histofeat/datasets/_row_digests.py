"""List the images in the rows of `X`, with the digests by which a roster recognizes them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from scipy.sparse import issparse

from histofeat._cache import hash_array
from histofeat._data import Bag, Tile, is_bag, is_case
from histofeat._utils import parallel_map
from histofeat.io import Slide

from ._content import BLANK_DIGEST, hash_file_content, hash_pixels, hash_sequences

# Feature values identify a row if this many are distinct, or this many have over three decimals.
_MIN_DISTINCT_VALUES, _MIN_PRECISE_VALUES = 16, 4


class ImageDigests(NamedTuple):
    """An image's path or description, the index of its first row, and its digests."""

    name: str
    row: int
    digests: set[bytes]


def hash_rows(X: Any, n_jobs: int | None = None) -> list[ImageDigests]:
    """Return the name and the digests of each distinct image, MRI case or feature row of `X`."""
    # Each item stays referenced, so its id() is not reused.
    items: dict[object, tuple[int, object]] = {}
    for row_index, row in _iter_rows(X):
        for item in _iter_items(row):
            items.setdefault(item if isinstance(item, str) else id(item), (row_index, item))
    distinct_items = [item for _, item in items.values()]
    digests = parallel_map(_hash_item, distinct_items, n_jobs=n_jobs, description="Hashing")
    return [
        ImageDigests(_describe_item(item, row_index), row_index, item_digests)
        for (row_index, item), item_digests in zip(items.values(), digests, strict=True)
    ]


def _describe_item(item: object, row_index: int) -> str:
    path = item if isinstance(item, str) else getattr(item, "path", None)
    return path or f"an array in row {row_index}"


def _iter_rows(X: Any) -> Iterator[tuple[int, object]]:
    """Yield each row with its index: for a DataFrame, its numbers and then each other value."""
    if isinstance(X, pd.DataFrame):
        yield from enumerate(X.select_dtypes("number").to_numpy(float, na_value=np.nan))
        for _, column in X.select_dtypes(exclude="number").items():
            yield from enumerate(column)
    elif not issparse(X):
        yield from enumerate(X)


def _iter_items(row: Any) -> Iterator[object]:
    """Yield a row's files as absolute paths, and its other images or features as objects."""
    for item in row if is_bag(row) and not isinstance(row, Bag) else [row]:
        if isinstance(item, Tile) and item.slide is not None:
            yield item.slide.path or item.slide
            yield item
        elif isinstance(item, Tile | Slide):
            yield item.path or item
        elif isinstance(item, str | os.PathLike):
            yield os.path.abspath(os.path.expanduser(item))
        elif isinstance(item, np.ndarray | Bag | Image.Image | list | tuple) or is_case(item):
            yield item


def _hash_item(item: Any) -> set[bytes]:
    if is_case(item):
        return {digest for _, digest in hash_sequences(item, decode=True)}
    if isinstance(item, list | tuple):
        item = np.asarray(item, dtype=object).astype(float) if _is_numeric(item) else np.empty(0)
    if isinstance(item, Bag):
        return {hash_array(item.values)} if _is_identifying(item.values.ravel()) else set()
    if isinstance(item, np.ndarray) and item.ndim < 2:
        return (
            {hash_array(item), hash_array(item.astype(float))} if _is_identifying(item) else set()
        )
    if isinstance(item, str) and not os.path.isfile(item):  # such as a clinical value
        return set()
    digests = {hash_pixels(item)}
    if BLANK_DIGEST in digests:
        return set()
    with suppress(OSError, ValueError):
        if isinstance(item, str):
            digests.add(hash_file_content(item))
        elif isinstance(item, Slide):
            digests.add(hash_array(item.thumbnail()))
        elif isinstance(item, np.ndarray):
            digests.add(hash_array(item))
        elif isinstance(item, Tile):
            if item.steps:
                digests.add(hash_pixels(Tile(item.source)))
            if item.path is None:  # format 1 hashed all pixels of a large tile in memory
                digests.add(hash_array(np.asarray(item)))
    return set(filter(None, digests))


def _is_numeric(values: Iterable[object]) -> bool:
    return all(isinstance(value, int | float | np.number) for value in values)


def _is_identifying(values: np.ndarray) -> bool:
    """Return whether feature values are too varied for two patients to share by chance."""
    if values.dtype.kind not in "iuf":
        return False
    distinct_values = np.unique(values[np.isfinite(values)])
    if len(distinct_values) >= _MIN_DISTINCT_VALUES:
        return True
    is_precise = np.abs(distinct_values - distinct_values.round(3)) > 1e-6
    return int(is_precise.sum()) >= _MIN_PRECISE_VALUES
