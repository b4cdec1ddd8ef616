"""`TileSplitter`: split each tile of a bag into smaller tiles."""

from typing import cast

import pandas as pd

from histofeat._data import BagRows, Tile, as_tiles, wrap_like_input
from histofeat._utils import check_integer
from histofeat.base import RowStep
from histofeat.exceptions import ParameterError
from histofeat.io import Region, Slide

from ._flattened import FlattenedBags
from ._tile_masks import get_region


class TileSplitter(RowStep):
    """Split each tile of each bag into squares, in raster order, and discard any remainder.

    Directly after `TileSampler`, each square is read from the slide separately.

    Parameters
    ----------
    size : int, default 256
        The side length of a square, in the tile's pixels.

    Examples
    --------
    >>> import numpy as np
    >>> [tile.position for tile in TileSplitter(4).transform([[np.zeros((8, 9))]])[0]]
    [(0, 0), (4, 0), (0, 4), (4, 4)]
    """

    input_kind = "bag"

    def __init__(self, size: int = 256) -> None:
        self.size = size

    def transform(self, X: BagRows) -> list[list[Tile]] | pd.Series:
        """Split the tiles of each bag.

        Parameters
        ----------
        X : sequence of bags
            A list of images for each row.

        Returns
        -------
        list of list of Tile
            The lazy squares of each bag.
            A Series with the same index if `X` is a pandas object.
        """
        bags = enumerate(self._check_rows(X))
        return wrap_like_input(
            X,
            [
                [square for tile in bag for square in self._split_tile(tile, row)]
                for row, bag in bags
            ],
        )

    def _check_rows(self, X: BagRows) -> list[list[Tile]]:
        check_integer("size", self.size, 1, 8192)
        flattened = FlattenedBags(X, "TileSplitter")
        if flattened.has_features:
            raise TypeError("TileSplitter takes bags of images. Put it before the extractor.")
        return flattened.split(as_tiles(flattened.rows, "TileSplitter"))

    def _split_tile(self, tile: Tile, row: int) -> list[Tile]:
        # Image steps apply to a complete tile, so a tile with steps is wrapped as a slide.
        is_unmodified = isinstance(tile.source, Region) and not tile.steps
        region = get_region(tile if is_unmodified else Slide(tile).whole(1))
        (width, height), size = region.size, int(self.size)
        if size > min(width, height):
            raise ParameterError(
                f"a tile of {width} × {height} px is smaller than size={size}.",
                row=row,
                parameter="size",
            )
        return [
            cast(Region, region.view(1, (x, y, size, size))).tile(tile.mpp)
            for y in range(0, height - size + 1, size)
            for x in range(0, width - size + 1, size)
        ]
