"""Tamura's six perceptual texture features."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from histofeat._cache import CacheOption
from histofeat._utils import check_number, kernel
from histofeat.exceptions import ParameterError

from ._channelwise import ChannelExtractor, Channels, Levels, as_channel
from ._gabor import Gabor
from ._tamura_kernels import (
    MAX_WINDOW_SIZE,
    N_DIRECTIONS,
    compute_edge_directions,
    compute_power_sums,
    count_direction_pairs,
    sum_best_window_sizes,
)

_DESCRIPTIONS = {
    "coarseness": "coarse texture (Tamura coarseness)",
    "contrast": "strong contrast (Tamura contrast)",
    "directionality": "edges aligned in one or two directions (Tamura directionality)",
    "line_likeness": "long straight edges, as of fibers (Tamura line-likeness)",
    "regularity": "the same texture throughout (Tamura regularity)",
    "roughness": "rough texture (Tamura roughness)",
}
_FEATURES = tuple(_DESCRIPTIONS)
# The mean squared distance to one peak, in bins, if all directions are equally common.
_UNIFORM_SPREAD = (N_DIRECTIONS**2 + 2) / 12


def tamura(image: ArrayLike, *, edge_threshold: float = 0.25) -> np.ndarray:
    """Compute coarseness, contrast, directionality, line-likeness, regularity and roughness.

    Coarseness is a window size from 1 to 32 pixels (32 for a constant image), and contrast is on
    the 0..255 scale. Directionality and regularity run from 0 to 1, and line-likeness from −1 to 1.
    Without edges, directionality and line-likeness are 0.

    Parameters
    ----------
    image : array
        One channel. A color image is converted to gray.
    edge_threshold : float, default 0.25
        A pixel is on an edge if its Prewitt gradient, ``(|dx| + |dy|) / 2``, exceeds this many
        standard deviations of the image.

    Returns
    -------
    array of shape (6,)
        The features, in the order above.

    References
    ----------
    Tamura, Mori and Yamawaki (1978), Textural features corresponding to visual perception.

    Examples
    --------
    >>> stripes = np.tile(np.uint8([0, 0, 200, 200]), (32, 8))
    >>> tamura(stripes)[1:4]  # contrast, directionality, line-likeness
    array([100.,   1.,   1.])
    """
    check_number("edge_threshold", edge_threshold, 0)
    return _compute_tamura(as_channel(image).astype(np.float32), edge_threshold)


def _compute_tamura(image: np.ndarray, edge_threshold: float) -> np.ndarray:
    padded = cv2.copyMakeBorder(image, *[MAX_WINDOW_SIZE] * 4, cv2.BORDER_REFLECT)
    return _compute_features(
        image, padded, compute_power_sums(image, cv2.mean(image)[0]), float(edge_threshold)
    )


@kernel
def _compute_features(
    image: np.ndarray, padded: np.ndarray, power_sums: np.ndarray, edge_threshold: float
) -> np.ndarray:
    window_sums = sum_best_window_sizes(padded)
    std = np.sqrt(power_sums[:, 2].sum() / image.size)
    pair_counts = count_direction_pairs(
        compute_edge_directions(image, edge_threshold * std)
    ).astype(np.int64)
    features = np.empty(len(_FEATURES))
    features[:4] = _compute_direct_features(
        power_sums.sum(axis=0), window_sums.sum(axis=0), pair_counts.sum(axis=0)
    )

    quadrant_features = np.empty((4, 4))
    for quadrant in range(4):
        quadrant_features[:, quadrant] = _compute_direct_features(
            power_sums[quadrant], window_sums[quadrant], pair_counts[quadrant]
        )
    variation = 0.0
    for feature in range(4):
        values = quadrant_features[feature][power_sums[:, 0] > 0]
        # Coarseness and contrast have units, so their spread is taken relative to their mean.
        variation += values.std() / (max(values.mean(), 1e-9) if feature < 2 else 1.0)
    features[4] = max(0.0, 1 - variation / 4)
    features[5] = features[0] + features[1]
    return features


@kernel
def _compute_direct_features(
    power_sums: np.ndarray, window_sums: np.ndarray, pair_counts: np.ndarray
) -> np.ndarray:
    """Return coarseness, contrast, directionality and line-likeness from one region's sums."""
    coarseness = window_sums[0] / window_sums[1] if window_sums[1] else MAX_WINDOW_SIZE
    pixel_count = max(power_sums[0], 1.0)
    mean = power_sums[1] / pixel_count
    second = power_sums[2] / pixel_count
    third = power_sums[3] / pixel_count
    fourth = power_sums[4] / pixel_count
    variance = second - mean**2
    fourth_moment = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
    is_constant = variance <= 1e-9 * second or fourth_moment <= 0
    contrast = 0.0 if is_constant else variance / fourth_moment**0.25

    agreement = 0.0
    for offset in range(N_DIRECTIONS):
        count = 0
        for direction in range(N_DIRECTIONS):
            count += pair_counts[direction, (direction + offset) % N_DIRECTIONS]
        agreement += count * np.cos(2 * np.pi * offset / N_DIRECTIONS)
    line_likeness = agreement / max(pair_counts[:-1, :-1].sum(), 1)
    return np.array(
        [coarseness, contrast, _compute_directionality(pair_counts[:-1].sum(axis=1)), line_likeness]
    )


@kernel
def _compute_directionality(histogram: np.ndarray) -> float:
    """Return 1 minus the spread of edge directions about their one or two peaks."""
    if histogram.sum() == 0:
        return 0.0
    counts = np.roll(histogram, -histogram.argmax())
    second_peak = 0
    for peak in range(2, N_DIRECTIONS - 1):
        # Tamura's rule: a second peak exceeds a fifth of the first, and twice the adjacent valleys.
        valley = max(counts[1:peak].min(), counts[peak + 1 :].min())
        is_peak = 5 * counts[peak] > counts[0] and 2 * valley < counts[peak]
        if is_peak and (second_peak == 0 or counts[peak] > counts[second_peak]):
            second_peak = peak
    spread = 0.0
    for direction in range(N_DIRECTIONS):
        distance = min(direction, N_DIRECTIONS - direction, abs(direction - second_peak))
        spread += counts[direction] * distance**2
    n_peaks = 2 if second_peak else 1
    return max(0.0, 1 - n_peaks * spread / (counts.sum() * _UNIFORM_SPREAD))


class Tamura(ChannelExtractor):
    """Tamura's six features, of the image or of filter responses. See `tamura`.

    Parameters
    ----------
    filters : Gabor, optional
        Measure the response magnitude of each filter of this bank, such as ``Gabor.bank38()``,
        instead of the image.
    edge_threshold : float, default 0.25
        The minimum gradient of an edge, in standard deviations of the image or response.
    channels, pyramid
        See `Haralick`.
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> Tamura().get_feature_names_out()[:2]
    array(['gray_coarseness', 'gray_contrast'], dtype=object)
    """

    def __init__(
        self,
        *,
        filters: Gabor | None = None,
        edge_threshold: float = 0.25,
        channels: Channels = "gray",
        pyramid: Levels = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.filters = filters
        self.edge_threshold = edge_threshold
        self.channels = channels
        self.pyramid = pyramid
        super().__init__(cache=cache, n_jobs=n_jobs)

    def _check_params(self) -> None:
        super()._check_params()
        check_number("edge_threshold", self.edge_threshold, 0)
        if self.filters is None:
            return
        if not isinstance(self.filters, Gabor):
            raise ParameterError(
                f"filters must be None or a Gabor bank, not {self.filters!r}.", parameter="filters"
            )
        self.filters._check_params()
        if self.filters._get_planes() != [(0, "gray")]:
            raise ParameterError(
                "filters must have the default channels and pyramid. Set them on Tamura itself.",
                parameter="filters",
            )

    def channel_feature_names(self) -> list[str]:
        if self.filters is None:
            return list(_FEATURES)
        return [
            f"{name}_{feature}" for name in self.filters.filter_names() for feature in _FEATURES
        ]

    def _describe_channel_columns(self, high: str, low: str) -> dict[str, str]:
        if self.filters is None:
            return _DESCRIPTIONS
        return {
            f"{name}_{feature}": f"{description} in the map of {pattern}"
            for name, pattern in self.filters._list_filters()
            for feature, description in _DESCRIPTIONS.items()
        }

    def extract_channel(self, channel: np.ndarray) -> np.ndarray:
        images = self.filters.responses(channel) if self.filters else [channel.astype(np.float32)]
        return np.array([_compute_tamura(image, self.edge_threshold) for image in images])
