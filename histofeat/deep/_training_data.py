"""An in-memory cache of the images or MRI cases that a network is trained on."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from histofeat._cache import MemoryStore, hash_values, raise_for_row
from histofeat._data import Pixels, Tile
from histofeat.preprocessing import Augmenter

if TYPE_CHECKING:
    from histofeat.radiology import MRICase

_MAX_CACHED_BYTES = 2**30


class TrainingData[Row: (Tile, MRICase)]:
    """Lazy rows that every epoch reads. Up to 1 GiB of arrays derived from them is cached."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows: list[Row] = list(rows)
        self._store = MemoryStore(_MAX_CACHED_BYTES)

    def get_array(self, row: int, read: Callable[[Row], np.ndarray]) -> np.ndarray:
        """Return ``read(self.rows[row])``, cached by `row`. Errors record the row and source."""
        key = str(row).encode()
        if (array := self._store.get(key)) is None:
            try:
                array = read(self.rows[row])
            except Exception as error:
                raise_for_row(error, row, self.rows[row].source)
            self._store.put(key, array)
        return array

    def hash_rows(self, *targets: object) -> bytes | None:
        """Return a digest of the rows and `targets`, or None if any row has no identity."""
        identities = [row.identity() for row in self.rows]
        return None if None in identities else hash_values(identities, targets)


def load_augmented_image(
    data: TrainingData[Tile], row: int, augmenter: Augmenter | None
) -> np.ndarray:
    """Return the RGB pixels of `row`, transformed by `augmenter` unless it is None."""
    image = data.get_array(row, lambda tile: tile.load().rgb)
    return image if augmenter is None else augmenter.apply(Pixels(image))
