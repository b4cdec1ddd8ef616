"""Statistics of a bank of Gabor filters."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Self, TypedDict, Unpack

import cv2
import numpy as np
from numpy.typing import ArrayLike

from histofeat._cache import CacheOption
from histofeat._utils import as_list, check_distinct_values, check_integer, check_number

from ._channelwise import ChannelExtractor, Channels, Levels, as_channel
from ._gabor_filters import (
    SIGMA_PER_WAVELENGTH,
    add_moments,
    compute_grid_weights,
    compute_magnitudes,
    make_envelope,
    subtract_mean,
)

_ISOTROPIC_SIGMA = 3.0
_ISOTROPIC_FILTERS = {"gaussian": "broad patches", "laplacian": "spots"}
# Templates for the descriptions of a filter's statistics, and of a frequency's summaries.
_STATISTICS = {
    "mean": "strength of {} (mean filter response)",
    "std": "patchiness of {} (standard deviation of the filter response)",
}
_SUMMARIES = _STATISTICS | {
    "max": "strength of {} in their main direction (greatest mean filter response)",
    "anisotropy": "alignment of {} in one direction (anisotropy of the filter responses)",
}
_MIN_GRID_SIZE = 48  # points per axis of the grid on which responses are sampled
_STRIP_ROWS = 160  # grid rows filtered at a time, to limit memory use


class _BankParams(TypedDict, total=False):
    rotation_invariant: bool
    channels: Channels
    pyramid: Levels
    cache: CacheOption
    n_jobs: int | None


class Gabor(ChannelExtractor):
    """Mean and standard deviation of the response magnitudes of a bank of Gabor filters.

    The kernel is G(x, y) exp(2πi f (x cos θ + y sin θ)), with y downwards. G is a circular Gaussian
    that sums to 1, with σ = 0.562 / f (one octave of bandwidth), truncated at 3.5 σ on each axis.
    It is applied to the mean-centered channel (0..255), reflected at the borders.

    Parameters
    ----------
    frequencies : float or list of float, default [0.05, 0.1, 0.2, 0.3, 0.4]
        In cycles per pixel, from 0.005 to 0.5.
    n_orientations : int, default 8
        The angles θ are ``180° * k / n_orientations``.
    rotation_invariant : bool, default False
        Replace the orientations' columns by four per frequency: the averages of their means and
        of their standard deviations, the greatest mean, and the anisotropy (the standard deviation
        of the means over their average).
    isotropic : bool, default False
        Add two filters without orientation: a Gaussian and its Laplacian, with σ = 3 pixels.
    channels, pyramid
        See `Haralick`.
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> stripes = np.tile(np.uint8([0, 0, 255, 255]), (32, 8))
    >>> gabor = Gabor(frequencies=0.25, n_orientations=4)
    >>> gabor.get_feature_names_out()[gabor.transform([stripes]).argmax()]
    'gray_f0.25_angle0_mean'
    """

    def __init__(
        self,
        *,
        frequencies: float | Sequence[float] = (0.05, 0.1, 0.2, 0.3, 0.4),
        n_orientations: int = 8,
        rotation_invariant: bool = False,
        isotropic: bool = False,
        channels: Channels = "gray",
        pyramid: Levels = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.frequencies = frequencies
        self.n_orientations = n_orientations
        self.rotation_invariant = rotation_invariant
        self.isotropic = isotropic
        self.channels = channels
        self.pyramid = pyramid
        super().__init__(cache=cache, n_jobs=n_jobs)

    @classmethod
    def bank38(cls, **params: Unpack[_BankParams]) -> Self:
        """Create a bank of 38 filters: six frequencies at six angles, and two isotropic filters.

        Parameters
        ----------
        **params
            `rotation_invariant`, `channels`, `pyramid`, `cache` or `n_jobs`.

        Returns
        -------
        Gabor
            The extractor.
        """
        frequencies = (0.07, 0.1, 0.14, 0.2, 0.28, 0.4)
        return cls(frequencies=frequencies, n_orientations=6, isotropic=True, **params)

    def _check_params(self) -> None:
        super()._check_params()
        check_integer("n_orientations", self.n_orientations, 1, 180)
        for frequency in check_distinct_values("frequencies", self.frequencies):
            check_number("frequencies (cycles per pixel)", frequency, 0.005, 0.5)

    def filter_names(self) -> list[str]:
        """Return the name of each filter.

        Returns
        -------
        list of str
            The names, in the order of `responses`.
        """
        return [name for name, _ in self._list_filters()]

    def _list_filters(self, *, oriented: bool = True) -> list[tuple[str, str]]:
        """Return each filter's name, and the pattern to which it responds."""
        count = int(self.n_orientations) if oriented else 0
        angles = [f"{180 * index / count:.4g}" for index in range(count)]
        filters = [
            (f"{name}_angle{angle}", f"{pattern} along {angle}°")
            for name, pattern in self._list_bands()
            for angle in angles
        ]
        return [*filters, *_ISOTROPIC_FILTERS.items()] if self.isotropic else filters

    def _list_bands(self) -> list[tuple[str, str]]:
        """Return each frequency's name, and the pattern to which its filters respond."""
        return [
            (f"f{frequency:g}", f"stripes that repeat every {1 / frequency:.4g} px")
            for frequency in self._get_frequencies()
        ]

    def responses(self, image: ArrayLike) -> Iterator[np.ndarray]:
        """Compute each filter's response magnitude at full resolution.

        Parameters
        ----------
        image : array
            One channel. A color image is converted to gray.

        Yields
        ------
        ndarray of shape (height, width)
            One float32 magnitude per filter, in the order of `filter_names`.
        """
        self._check_params()
        channel = subtract_mean(as_channel(image))
        for frequency in self._get_frequencies():
            yield from compute_magnitudes(
                channel, frequency, int(self.n_orientations), 1, range(len(channel))
            )
        if self.isotropic:
            yield from _compute_isotropic_magnitudes(channel)

    def channel_feature_names(self) -> list[str]:
        return [
            f"{name}_{statistic}"
            for name, _, statistics in self._list_column_groups()
            for statistic in statistics
        ]

    def _describe_channel_columns(self, high: str, low: str) -> dict[str, str]:
        return {
            f"{name}_{statistic}": template.format(pattern)
            for name, pattern, statistics in self._list_column_groups()
            for statistic, template in statistics.items()
        }

    def _list_column_groups(self) -> list[tuple[str, str, dict[str, str]]]:
        """Return the name, pattern and statistics of each group of columns."""
        bands = self._list_bands() if self.rotation_invariant else []
        filters = self._list_filters(oriented=not self.rotation_invariant)
        return [(*band, _SUMMARIES) for band in bands] + [(*item, _STATISTICS) for item in filters]

    def extract_channel(self, channel: np.ndarray) -> np.ndarray:
        image, rows = subtract_mean(channel), []
        for frequency in self._get_frequencies():
            step = _choose_grid_step(frequency, min(image.shape))
            compute_strip = partial(
                compute_magnitudes, image, frequency, int(self.n_orientations), step
            )
            statistics = _compute_response_statistics(compute_strip, image.shape, step)
            rows.append(
                _summarize_orientations(statistics) if self.rotation_invariant else statistics
            )
        if self.isotropic:
            isotropic_magnitudes = _compute_isotropic_magnitudes(image)
            rows.append(
                _compute_response_statistics(
                    partial(isotropic_magnitudes.take, axis=1), image.shape, 1
                )
            )
        return np.concatenate(rows, axis=None)

    def _get_frequencies(self) -> list[float]:
        return [float(frequency) for frequency in as_list(self.frequencies)]


def _choose_grid_step(frequency: float, side_length: int) -> int:
    """Return the widest grid spacing that keeps the statistics within 1% of those of all pixels."""
    return max(1, min(int(0.8 * SIGMA_PER_WAVELENGTH / frequency), side_length // _MIN_GRID_SIZE))


def _compute_response_statistics(
    compute_strip: Callable[[range], np.ndarray], shape: tuple[int, ...], step: int
) -> np.ndarray:
    """Return each response's mean and standard deviation. `compute_strip` takes grid rows."""
    row_weights, column_weights = (compute_grid_weights(length, step) for length in shape)
    for top in range(0, row_weights.size, _STRIP_ROWS):
        weights = row_weights[top : top + _STRIP_ROWS]
        strip = compute_strip(range(top, top + weights.size))
        if top == 0:
            # Shifting by a sample value avoids cancellation in the float32 sums.
            shifts = strip[:, weights.size // 2, column_weights.size // 2].copy()
            sums = np.zeros((2, len(strip)))
        add_moments(strip, weights, column_weights, shifts, sums)
    return np.column_stack([shifts + sums[0], np.sqrt(np.maximum(sums[1] - sums[0] ** 2, 0))])


def _summarize_orientations(statistics: np.ndarray) -> np.ndarray:
    """Reduce one frequency's (mean, std) per orientation to the four `_SUMMARIES`."""
    means, (mean, std) = statistics[:, 0], statistics.mean(axis=0)
    return np.array([mean, std, means.max(), means.std() / mean if mean > 0 else 0])


def _compute_isotropic_magnitudes(image: np.ndarray) -> np.ndarray:
    gaussian = make_envelope(_ISOTROPIC_SIGMA)
    blurred = cv2.sepFilter2D(image, -1, gaussian, gaussian, borderType=cv2.BORDER_REFLECT)
    laplacian = cv2.Laplacian(blurred, -1, scale=_ISOTROPIC_SIGMA**2, borderType=cv2.BORDER_REFLECT)
    return np.abs([blurred, laplacian])
