"""Correlations between the local differences of red, green and blue."""

import numpy as np

from histofeat._cache import CacheOption
from histofeat._data import OPTICAL_DENSITY, Pixels
from histofeat._utils import as_list, kernel
from histofeat.base import Extractor

from ._channelwise import Levels, check_levels, describe_level, prefix_level

_PAIRS = (("red", "green"), ("red", "blue"), ("green", "blue"))
_STATISTICS = {
    "correlation": "(correlation)",
    "partial_correlation": "(partial correlation, given the third color)",
}
_FIXED_POINT_SCALE = 4096  # per unit of optical density; integer sums are exact
_FIXED_POINT_DENSITY = np.rint(OPTICAL_DENSITY * _FIXED_POINT_SCALE).astype(np.int16)
# The variance that 8-bit quantization adds to a density difference, at a brightness of 200.
_QUANTIZATION_VARIANCE = (_FIXED_POINT_SCALE / 200) ** 2 / 6


@kernel
def _add_products(rows: np.ndarray, row: int, other_row: int, shift: int, sums: np.ndarray) -> None:
    """Accumulate products of the channels' differences between `row` and a shifted `other_row`."""
    red, green, blue = rows[row, 0], rows[row, 1], rows[row, 2]
    other_red = rows[other_row, 0, shift:]
    other_green = rows[other_row, 1, shift:]
    other_blue = rows[other_row, 2, shift:]
    rr = gg = bb = rg = rb = gb = 0
    for x in range(other_red.size):
        r, g, b = other_red[x] - red[x], other_green[x] - green[x], other_blue[x] - blue[x]
        rr, gg, bb = rr + r * r, gg + g * g, bb + b * b
        rg, rb, gb = rg + r * g, rb + r * b, gb + g * b
    for index, value in enumerate((rr, gg, bb, rg, rb, gb)):
        sums[index] += value


@kernel
def _compute_correlations(rgb: np.ndarray, density: np.ndarray) -> np.ndarray:
    """Return Fisher's z of three correlations, then of three partial correlations."""
    height, width = rgb.shape[:2]
    rows, sums = np.empty((2, 3, width), np.int16), np.zeros(6, np.int64)
    for y in range(height):
        values = rgb[y].reshape(-1)
        red = rows[y % 2, 0]
        green = rows[y % 2, 1]
        blue = rows[y % 2, 2]
        for x in range(width):
            red[x] = density[values[3 * x]]
            green[x] = density[values[3 * x + 1]]
            blue[x] = density[values[3 * x + 2]]
        _add_products(rows, y % 2, y % 2, 1, sums)
        if y:
            _add_products(rows, y % 2, 1 - y % 2, 0, sums)
    means = sums / max(2 * height * width - height - width, 1)
    r = np.sqrt(means[0] + _QUANTIZATION_VARIANCE)
    g = np.sqrt(means[1] + _QUANTIZATION_VARIANCE)
    b = np.sqrt(means[2] + _QUANTIZATION_VARIANCE)
    rg, rb, gb = means[3] / (r * g), means[4] / (r * b), means[5] / (g * b)
    partials = (
        _compute_partial_correlation(rg, rb, gb),
        _compute_partial_correlation(rb, rg, gb),
        _compute_partial_correlation(gb, rg, rb),
    )
    return np.arctanh(np.array((rg, rb, gb, *partials)))


@kernel
def _compute_partial_correlation(xy: float, xz: float, yz: float) -> float:
    return (xy - xz * yz) / np.sqrt((1 - xz**2) * (1 - yz**2))


class ColorCorrelation(Extractor):
    """Correlations between red, green and blue in the differences between adjacent pixels.

    The three optical densities are highly correlated where one stain accounts for all the detail,
    and less so where two stains, blood or pigment alternate. The correlation does not depend on the
    color of the illumination or on the overall stain intensity.

    Each pair of colors has a ``correlation``, and a ``partial_correlation`` given the third
    color. Values are Fisher's z, artanh(r), because r is close to 1. A constant image gives 0.

    Parameters
    ----------
    pyramid : int or list of int, default 0
        Levels of the Gaussian pyramid. Each halves the size.
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> ColorCorrelation(pyramid=1).get_feature_names_out()[[0, 5]]
    array(['level1_red_green_correlation',
           'level1_green_blue_partial_correlation'], dtype=object)
    """

    def __init__(
        self, *, pyramid: Levels = 0, cache: CacheOption = True, n_jobs: int | None = None
    ) -> None:
        self.pyramid = pyramid
        super().__init__(cache=cache, n_jobs=n_jobs)

    def _check_params(self) -> None:
        check_levels(self.pyramid)

    def feature_names(self) -> list[str]:
        return [
            prefix_level(f"{first}_{second}_{statistic}", level)
            for level in as_list(self.pyramid)
            for statistic in _STATISTICS
            for first, second in _PAIRS
        ]

    def describe_columns(self) -> dict[str, str]:
        return {
            prefix_level(f"{first}_{second}_{statistic}", level): (
                f"the same fine detail in {first} and {second} {formula}{describe_level(level)}"
            )
            for level in as_list(self.pyramid)
            for statistic, formula in _STATISTICS.items()
            for first, second in _PAIRS
        }

    def extract(self, image: Pixels) -> np.ndarray:
        levels = as_list(self.pyramid)
        return np.concatenate(
            [
                _compute_correlations(image.level(level).rgb, _FIXED_POINT_DENSITY)
                for level in levels
            ]
        )
