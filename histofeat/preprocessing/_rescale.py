"""Resample images to a common scale."""

import pandas as pd

from histofeat._data import ImageRows, Tile, wrap_like_input
from histofeat._utils import check_positive
from histofeat.base import RowStep


class Rescale(RowStep):
    """Resample each image to a given scale, keeping its field of view. See `Tile.at`.

    Parameters
    ----------
    mpp : float, default 0.5
        The output scale, in micrometers per pixel. A source with a coarser scale is interpolated.

    Examples
    --------
    >>> import numpy as np
    >>> from histofeat.io import Tile
    >>> np.asarray(Rescale(mpp=1).transform([Tile(np.eye(64), mpp=0.25)])[0]).shape
    (16, 16, 3)
    """

    needs_scale = True

    def __init__(self, mpp: float = 0.5) -> None:
        self.mpp = mpp

    def transform(self, X: ImageRows) -> list[Tile] | pd.Series:
        """Return lazy tiles at the scale `mpp`.

        Parameters
        ----------
        X : sequence of images
            The images, each with a known scale.

        Returns
        -------
        list of Tile
            One tile per image. A Series with the same index if `X` is a pandas object.
        """
        return wrap_like_input(X, [tile.at(self.mpp) for tile in self._check_rows(X)])

    def _check_params(self) -> None:
        check_positive("mpp", self.mpp)
