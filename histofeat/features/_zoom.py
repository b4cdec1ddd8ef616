"""`Zoom`: features of finer tiles inside each tile."""

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from histofeat._cache import CacheOption
from histofeat._data import ArraySource, Pixels, Tile, compute_scaled_size
from histofeat._utils import as_list, check_integer, check_positive, check_seed
from histofeat.base import Extractor
from histofeat.exceptions import ParameterError

from ._descriptions import list_descriptions
from ._pooling import check_pooling, describe_pooled_columns, pool_rows


class Zoom(Extractor):
    """Run an extractor on finer tiles inside each tile, and pool its columns.

    The finer tiles are read from the tile's slide, and go through the same image steps. Columns are
    named ``<the extractor's column>_<statistic>``.

    Parameters
    ----------
    extractor : extractor or FeatureSet
        The extractor to run. It must be stateless, or fitted and frozen.
    mpp : float, default 0.25
        The finer tiles' scale. Where the source is coarser, they are interpolated.
    size : int, default 256
        The finer tiles' side length, in pixels at `mpp`. It is clipped to the size of the tile.
    n_tiles : int or None, default 5
        The number of random finer tiles, which may overlap. None uses a grid without overlap.
    pooling : str or list of str, default "mean"
        Any of "mean", "std", "median", "min", "max", or a percentile such as "p90".
    random_state : int, default 0
        Seeds the positions of the finer tiles.
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> from histofeat.features import Haralick
    >>> Zoom(Haralick(), pooling="max").feature_names()[:2]
    ['gray_d1_energy_max', 'gray_d1_contrast_max']
    """

    needs_scale = True

    def __init__(
        self,
        extractor: BaseEstimator,
        *,
        mpp: float = 0.25,
        size: int = 256,
        n_tiles: int | None = 5,
        pooling: str | list[str] = "mean",
        random_state: int = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.extractor = extractor
        self.mpp = mpp
        self.size = size
        self.n_tiles = n_tiles
        self.pooling = pooling
        self.random_state = random_state
        super().__init__(cache=cache, n_jobs=n_jobs)

    def _check_params(self) -> None:
        check_pooling(self.pooling)
        check_positive("mpp", self.mpp)
        check_integer("size", self.size, 1, 8192)
        check_seed(self.random_state)
        if self.n_tiles is not None:
            check_integer("n_tiles", self.n_tiles, 1)
        try:
            check_is_fitted(clone(self.extractor))
        except NotFittedError:
            raise ParameterError(
                f"Zoom cannot fit {self.extractor!r:.80}, which learns from several images. Move "
                "it out of Zoom, or fit it yourself and wrap it in sklearn.frozen.FrozenEstimator.",
                parameter="extractor",
            ) from None

    def feature_names(self) -> list[str]:
        columns = self.extractor.get_feature_names_out()
        return [f"{column}_{name}" for name in as_list(self.pooling) for column in columns]

    def describe_columns(self) -> dict[str, str]:
        names = self.extractor.get_feature_names_out()
        descriptions = dict(zip(names, list_descriptions(self.extractor), strict=True))
        population = f"close-ups at {self.mpp:g} µm/px"
        return describe_pooled_columns(descriptions, as_list(self.pooling), population)

    def extract(self, image: Pixels) -> np.ndarray:
        tile, downsample = image.tile, self.mpp / image.known_mpp
        source = tile.source
        if tile.slide is None:
            # Decode a file once, not once for each finer tile.
            source, downsample = ArraySource(source.view(downsample).read()), 1.0
            scaled_size = np.array(source.array.shape[1::-1])
        else:
            scaled_size = np.array(compute_scaled_size(source.size[0], source.size[1], downsample))
        size = np.minimum(scaled_size, self.size)
        if self.n_tiles is None:
            corners = np.array(list(np.ndindex(*scaled_size // size))) * size
        else:
            corners = image.random(self.random_state).integers(
                scaled_size - size + 1, size=(self.n_tiles, 2)
            )
        boxes = np.column_stack([corners, np.broadcast_to(size, corners.shape)]).tolist()
        finer_tiles = [
            Tile(source.view(downsample, tuple(box)), self.mpp, steps=tile.steps) for box in boxes
        ]
        return pool_rows(
            np.asarray(_clone_serial(self.extractor).transform(finer_tiles)), self.pooling
        )


def _clone_serial(extractor: BaseEstimator) -> BaseEstimator:
    """Return a clone with caching and threads disabled, because `Zoom` provides both."""
    copy = clone(extractor)
    for name, value in {"cache": False, "n_jobs": 1}.items():
        if name in copy.get_params(deep=False):
            copy.set_params(**{name: value})
    return copy
