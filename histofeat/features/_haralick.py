"""Haralick's texture features."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from histofeat._cache import CacheOption
from histofeat._data import Pixels, as_read_only
from histofeat._utils import (
    as_list,
    check_distinct_values,
    check_empty_value,
    check_integer,
    kernel,
)
from histofeat.base import SegmenterLike, check_segmenter, run_segmenter
from histofeat.exceptions import ParameterError

from ._channelwise import ChannelExtractor, Channels, Levels, as_channel
from ._cooccurrence import (
    N_STATISTICS,
    STATISTICS,
    compute_direction_statistics,
    describe_cooccurrence_statistics,
)

_ANGLES = (0, 45, 90, 135)
_MAX_DISTANCE = 1000


def haralick(
    image: ArrayLike,
    *,
    levels: int = 32,
    distance: int = 1,
    mask: ArrayLike | None = None,
    average: bool = True,
    empty_value: float = 0.0,
) -> np.ndarray:
    """Compute Haralick's first 13 features of symmetric co-occurrence matrices.

    Directions are 0°, 45°, 90° and 135°, from the x axis toward y (downwards). A diagonal step
    is `distance` pixels along both axes. Entropies are in bits.

    Parameters
    ----------
    image : array
        One channel. A color image is converted to gray.
    levels : int, default 32
        Value v of 0..255 becomes gray level ``v * levels // 256``.
    distance : int, default 1
        Distance between the pixels of a pair.
    mask : array of shape (height, width), optional
        Only pairs whose pixels are both nonzero in the mask are counted.
    average : bool, default True
        Average over the directions that have pairs, or return one row per direction.
    empty_value : float, default 0
        The value of every feature where there are no pairs.

    Returns
    -------
    array of shape (13,), or (4, 13) if not averaged
        The features, from energy to the second information measure of correlation.

    References
    ----------
    Haralick, Shanmugam and Dinstein (1973), Textural features for image classification.

    Examples
    --------
    >>> stripes = np.tile(np.uint8([0, 255]), (8, 4))
    >>> haralick(stripes, levels=2, average=False)[:, 1]  # contrast
    array([1., 1., 0., 1.])
    """
    check_integer("levels", levels, 2, 256)
    check_integer("distance", distance, 1, _MAX_DISTANCE)
    check_empty_value(empty_value)
    channel = as_channel(image)
    binary_mask = None if mask is None else _check_mask(mask, channel.shape)
    table = _compute_haralick(
        channel, binary_mask, int(levels), int(distance), bool(average), float(empty_value)
    )
    return table[0, :-1] if average else table[:, :-1]


def _check_mask(mask: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    binary_mask = np.asarray(mask) != 0
    if binary_mask.shape != shape:
        raise ParameterError(
            f"the mask has shape {binary_mask.shape}, but the image has shape {shape}.",
            parameter="mask",
        )
    return as_read_only(binary_mask)


@kernel
def _compute_haralick(
    channel: np.ndarray,
    mask: np.ndarray | None,
    levels: int,
    distance: int,
    average: bool,
    empty_value: float,
) -> np.ndarray:
    """Return the statistics and the pair count, per direction or averaged into one row."""
    table = compute_direction_statistics(channel, mask, levels, distance)
    # Explicit loops, because array expressions take Numba seconds to compile.
    row_count, nonempty_count = 1 if average else 4, 0
    for row in range(4):
        nonempty_count += table[row, -1] > 0
    for column in range(N_STATISTICS + 1 if average else 0):
        total = table[0, column] + table[1, column] + table[2, column] + table[3, column]
        table[0, column] = total / max(nonempty_count, 1) if column < N_STATISTICS else total
    for row in range(row_count):
        if table[row, -1] == 0:
            table[row, :-1] = empty_value
    return table[:row_count]


class Haralick(ChannelExtractor):
    """Haralick's 13 co-occurrence features. See `haralick` for the conventions.

    Parameters
    ----------
    levels : int, default 32
        Number of gray levels, up to 256.
    distances : int or list of int, default 1
        Distances between the pixels of a pair.
    average : bool, default True
        Average the four directions, or give each its own columns.
    mask : callable or transformer, optional
        Restricts the pairs to a region: a function from an RGB image to a mask, or a transformer
        that needs no fitting and gives one mask per image. Columns named ``pairs`` are added.
    empty_value : float, default 0
        The value of every feature where there are no pairs.
    channels : str or list of str, default "gray"
        Any of "gray", "rgb", "lab", "hsv", "hematoxylin", "eosin", or their single channels.
    pyramid : int or list of int, default 0
        Levels of the Gaussian pyramid. Each halves the size.
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> Haralick(channels="hematoxylin").get_feature_names_out()[:2]
    array(['hematoxylin_d1_energy', 'hematoxylin_d1_contrast'], dtype=object)
    """

    def __init__(
        self,
        *,
        levels: int = 32,
        distances: int | Sequence[int] = 1,
        average: bool = True,
        mask: SegmenterLike | None = None,
        empty_value: float = 0.0,
        channels: Channels = "gray",
        pyramid: Levels = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.levels = levels
        self.distances = distances
        self.average = average
        self.mask = mask
        self.empty_value = empty_value
        self.channels = channels
        self.pyramid = pyramid
        super().__init__(cache=cache, n_jobs=n_jobs)

    def _check_params(self) -> None:
        super()._check_params()
        check_integer("levels", self.levels, 2, 256)
        check_empty_value(self.empty_value)
        if self.mask is not None:
            check_segmenter("mask", self.mask)
        for distance in check_distinct_values("distances", self.distances):
            check_integer("distances", distance, 1, _MAX_DISTANCE)

    def channel_feature_names(self) -> list[str]:
        names = STATISTICS if self.mask is None else (*STATISTICS, "pairs")
        return [f"{prefix}_{name}" for prefix, _ in self._list_offsets() for name in names]

    def _describe_channel_columns(self, high: str, low: str) -> dict[str, str]:
        descriptions = describe_cooccurrence_statistics(high)
        if self.mask is not None:
            descriptions["pairs"] = "size of the masked region (number of pixel pairs)"
        return {
            f"{prefix}_{name}": f"{description} at {offset}"
            for prefix, offset in self._list_offsets()
            for name, description in descriptions.items()
        }

    def _list_offsets(self) -> list[tuple[str, str]]:
        """Return the column prefix and the description of each offset between paired pixels."""
        offsets = [(f"d{distance}", f"{distance} px") for distance in as_list(self.distances)]
        if self.average:
            return offsets
        return [
            (f"{prefix}_angle{angle}", f"{offset} along {angle}°")
            for prefix, offset in offsets
            for angle in _ANGLES
        ]

    def _extract_plane(self, image: Pixels, level: int, channel: str) -> np.ndarray:
        plane, mask = image.level(level).channel(channel), None
        if self.mask is not None:
            mask = as_read_only(run_segmenter(self.mask, image)[:: 2**level, :: 2**level] != 0)
        options = bool(self.average), float(self.empty_value)
        tables = [
            _compute_haralick(plane, mask, int(self.levels), int(distance), *options)
            for distance in as_list(self.distances)
        ]
        return np.concatenate(tables)[:, : N_STATISTICS + (mask is not None)]
