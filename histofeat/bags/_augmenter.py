"""`BagAugmenter`: training copies of bags, from half of their tiles and a simulated laboratory."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from histofeat._cache import (
    CacheOption,
    Measurement,
    compute_fingerprint,
    compute_per_row,
    open_store,
)
from histofeat._data import BagRows, Pixels, Step, Tile, as_tiles, wrap_like_input
from histofeat._utils import check_number, check_seed
from histofeat.base import RowStep
from histofeat.preprocessing import simulate_acquisition

from ._flattened import FlattenedBags

_MIN_TILE_COUNT = 2  # A single tile has no standard deviation.
# Evenly spaced, cyclic windows of one permutation use all tiles about equally often.
_WINDOW_COUNT = 5


@dataclass(frozen=True)
class _Acquisition:
    """One simulated laboratory. Instances with equal fields are equal, and so are their steps."""

    seed: int
    strength: float

    def __call__(self, image: Pixels) -> np.ndarray:
        return simulate_acquisition(image.rgb, np.random.default_rng(self.seed), self.strength)


def _compute_content_seed(image: Pixels) -> np.ndarray:
    return image.random(0).integers(2**62, size=1)


class BagAugmenter(RowStep):
    """Copy a random half of each bag, for `histofeat.classifiers.AugmentedPipeline`.

    Halves show a classifier how pooled features vary within a patient, which a small cohort cannot
    estimate from one row each. Every second copy also has the random changes of
    `histofeat.preprocessing.AcquisitionAugmenter`: one for all tiles of slides, and one for each
    pre-cut tile. They depend only on the bag's pixels, so any number of copies at most doubles the
    number of distinct tiles. Only `fit_transform` changes the bags.

    Parameters
    ----------
    strength : float, default 1
        The extent of the change of acquisition, from 0 (none) to 1.
    random_state : int, default 0
        Selects the copy. Of the seeds 10k to 10k + 9, the even ones return five halves that cover
        the bag evenly, and the odd ones the same halves with the changed acquisition. A half has
        at least two tiles, if the bag does.
    cache, n_jobs
        See `histofeat.features.Extractor`.

    Examples
    --------
    >>> bag = [np.full((8, 8), value / 10) for value in range(6)]
    >>> len(BagAugmenter().fit_transform([bag])[0]), len(BagAugmenter().transform([bag])[0])
    (3, 6)
    """

    input_kind = "bag"

    def __init__(
        self,
        *,
        strength: float = 1.0,
        random_state: int = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.strength = strength
        self.random_state = random_state
        self.cache = cache
        self.n_jobs = n_jobs

    def fit_transform(self, X: BagRows, y: ArrayLike | None = None) -> list[list[Tile]] | pd.Series:  # type: ignore[override]
        """Return one copy of each bag.

        Parameters
        ----------
        X : sequence of bags
            A list of images for each row.
        y : None
            Ignored.

        Returns
        -------
        list of list of Tile
            The lazy tiles of each copy. A Series with the same index if `X` is a pandas object.
        """
        bags = self._check_rows(X)
        tiles = [tile for bag in bags for tile in bag]
        measurement = Measurement(
            _compute_content_seed,
            compute_fingerprint(_compute_content_seed),
            open_store(self.cache),
        )
        seeds = compute_per_row(
            [measurement] * len(tiles), tiles, n_jobs=self.n_jobs, description="Hashing tiles"
        )
        seeds_by_bag = np.split(np.concatenate(seeds), np.cumsum(list(map(len, bags)))[:-1])
        return wrap_like_input(X, list(map(self._copy_bag, bags, seeds_by_bag, strict=True)))

    def transform(self, X: BagRows) -> list[list[Tile]] | pd.Series:
        """Return the bags without augmentation.

        Parameters
        ----------
        X : sequence of bags
            A list of images for each row.

        Returns
        -------
        list of list of Tile
            Every tile of each bag. A Series with the same index if `X` is a pandas object.
        """
        return wrap_like_input(X, self._check_rows(X))

    def _copy_bag(self, tiles: list[Tile], content_seeds: np.ndarray) -> list[Tile]:
        # Sorting by content makes the copy independent of the order of the files.
        permutation_index, window_index = divmod(self.random_state // 2, _WINDOW_COUNT)
        bag_seed = int(content_seeds.min())
        order = np.random.default_rng([bag_seed, permutation_index]).permutation(
            np.argsort(content_seeds, kind="stable")
        )
        start = window_index * len(tiles) // _WINDOW_COUNT
        indices = sorted(np.roll(order, -start)[: max(_MIN_TILE_COUNT, len(tiles) // 2)])
        if self.random_state % 2 == 0 or self.strength == 0:
            return [tiles[index] for index in indices]
        # A slide's tiles share one acquisition, or pooling would average it out, and the slide
        # would have no common stains to normalize. A pre-cut tile is normalized by itself.
        seeds = [bag_seed if tiles[i].slide else int(content_seeds[i]) for i in indices]
        acquisitions = [_Acquisition(seed, self.strength) for seed in seeds]
        return [
            Tile(tiles[index], steps=(Step(acquisition, compute_fingerprint(acquisition)),))
            for index, acquisition in zip(indices, acquisitions, strict=True)
        ]

    def _check_params(self) -> None:
        check_number("strength", self.strength, 0, 1)
        check_seed(self.random_state)

    def _check_rows(self, X: BagRows) -> list[list[Tile]]:
        self._check_params()
        flattened = FlattenedBags(X, "BagAugmenter")
        if flattened.has_features:
            raise TypeError("BagAugmenter takes bags of images, and got bags of features.")
        return flattened.split(as_tiles(flattened.rows, "BagAugmenter"))
