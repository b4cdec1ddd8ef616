"""Parameter-free threshold adjacency statistics."""

import numpy as np
from numpy.typing import ArrayLike

from histofeat._cache import CacheOption
from histofeat._utils import kernel

from ._channelwise import ChannelExtractor, Channels, Levels, as_channel
from ._counting import (
    accumulate_counts,
    allocate_counters,
    compute_intensity_histogram,
    compute_mean_and_std,
    merge_counters,
)

_MASKS = ("near_mean", "above_low", "above_mean")
_STATE_COUNT = 18  # a pixel is inside or outside a mask, with 0 to 8 neighbors inside


def pftas(image: ArrayLike) -> np.ndarray:
    """Compute the 54 parameter-free threshold adjacency statistics.

    With μ and σ of the pixels above Otsu's threshold, three masks are made: μ − σ < v < μ + σ,
    v > μ − σ, and v > μ. For each, and then for each one's complement, nine values give the
    fraction of the pixels outside the mask that have 0 to 8 neighbors inside it (zero if none is
    outside). The image border is replicated.

    Parameters
    ----------
    image : array
        One channel. A color image is converted to gray.

    Returns
    -------
    array of shape (54,)
        Nine fractions for each of the six masks.

    References
    ----------
    Coelho et al. (2010), Structured literature image finder: extracting information from
    text and images in biomedical literature.

    Examples
    --------
    >>> pftas(np.eye(8)).shape
    (54,)
    """
    return _compute_pftas(as_channel(image))


@kernel
def _compute_otsu_threshold(counts: np.ndarray) -> int:
    """Return the lowest threshold t that best separates values <= t from those above."""
    pixel_count, value_sum = counts.sum(), (counts * np.arange(256)).sum()
    lower_count = lower_sum = threshold = 0
    max_variance = 0.0
    for value in range(255):
        lower_count += counts[value]
        lower_sum += counts[value] * value
        if 0 < lower_count < pixel_count:
            between_class_variance = (
                lower_count
                * (pixel_count - lower_count)
                * (lower_sum / lower_count - (value_sum - lower_sum) / (pixel_count - lower_count))
                ** 2
            )
            if between_class_variance > max_variance:
                max_variance, threshold = between_class_variance, value
    return threshold


@kernel
def _compute_pftas(channel: np.ndarray) -> np.ndarray:
    counts = compute_intensity_histogram(channel)
    mean, std = compute_mean_and_std(counts, _compute_otsu_threshold(counts) + 1)
    # Each mask is one digit in base _STATE_COUNT, so one sum counts the neighbors in all three
    # masks, and one joint histogram holds all three results. As in mahotas, a value equal to the
    # mean counts as above it.
    mean -= 1e-9 if mean > 0 else 0
    low = np.int16(np.floor(mean - std))
    high = np.int16(np.ceil(mean + std))
    mean_floor = np.int16(mean)
    height, width = channel.shape
    digits = np.empty((height, width + 2), np.uint16)
    for y in range(height):
        values, row = channel[y], digits[y, 1:]
        for x in range(width):
            value = np.int16(values[x])
            row[x] = (
                ((value > low) & (value < high)) * _STATE_COUNT**2
                + (value > low) * _STATE_COUNT
                + (value > mean_floor)
            )
        digits[y, 0], digits[y, -1] = digits[y, 1], digits[y, -2]

    counters = allocate_counters(_STATE_COUNT**3)
    column_sums, states = np.empty(width + 2, np.uint16), np.empty(width, np.uint16)
    for y in range(height):
        above, row, below = digits[max(y - 1, 0)], digits[y], digits[min(y + 1, height - 1)]
        for x in range(width + 2):
            column_sums[x] = above[x] + row[x] + below[x]
        for x in range(width):
            states[x] = column_sums[x] + column_sums[x + 1] + column_sums[x + 2] + 8 * row[x + 1]
        accumulate_counts(states, counters)

    joint_counts = merge_counters(counters).reshape(_STATE_COUNT, _STATE_COUNT, _STATE_COUNT)
    mask_counts = np.zeros((3, _STATE_COUNT))
    for first in range(_STATE_COUNT):
        for second in range(_STATE_COUNT):
            for third in range(_STATE_COUNT):
                mask_counts[0, first] += joint_counts[first, second, third]
                mask_counts[1, second] += joint_counts[first, second, third]
                mask_counts[2, third] += joint_counts[first, second, third]
    fractions = np.empty((6, 9))
    fractions[:3] = mask_counts[:, :9]
    fractions[3:] = mask_counts[:, :8:-1]  # outside the complement is inside the mask
    for histogram in fractions:
        histogram /= max(histogram.sum(), 1)
    return fractions.reshape(-1)


class PFTAS(ChannelExtractor):
    """Parameter-free threshold adjacency statistics, 54 per channel. See `pftas`.

    Parameters
    ----------
    channels, pyramid
        See `Haralick`.
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> PFTAS(channels="rgb").transform([np.eye(8)]).shape
    (1, 162)
    """

    def __init__(
        self,
        *,
        channels: Channels = "gray",
        pyramid: Levels = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.channels = channels
        self.pyramid = pyramid
        super().__init__(cache=cache, n_jobs=n_jobs)

    def channel_feature_names(self) -> list[str]:
        masks = [*_MASKS, *(f"not_{mask}" for mask in _MASKS)]
        return [f"{mask}_neighbors{count}" for mask in masks for count in range(9)]

    def _describe_channel_columns(self, high: str, low: str) -> dict[str, str]:
        descriptions = {}
        for mask, degree in zip(_MASKS, ("typically", "fairly", "very"), strict=True):
            areas = f"{degree} {high} areas"
            for count in range(9):
                # Pixels outside a mask are counted by their neighbors inside it, and vice versa.
                outside = {0: "open space between", 8: "pinholes in"}.get(count, "outer edges of")
                inside = {0: "solid interiors of", 8: "isolated specks of"}.get(
                    count, "inner edges of"
                )
                formula = f"(threshold adjacency, {count} of 8 neighbors)"
                descriptions[f"{mask}_neighbors{count}"] = f"{outside} {areas} {formula}"
                descriptions[f"not_{mask}_neighbors{count}"] = f"{inside} {areas} {formula}"
        return descriptions

    def extract_channel(self, channel: np.ndarray) -> np.ndarray:
        return _compute_pftas(channel)
