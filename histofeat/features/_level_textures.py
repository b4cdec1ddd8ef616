"""Run-length, size-zone and tone-difference features of tiles."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from histofeat._cache import CacheOption
from histofeat._utils import check_empty_value, check_integer

from ._channelwise import ChannelExtractor, Channels, Levels
from ._level_kernels import (
    RUN_STATISTICS,
    TONE_STATISTICS,
    ZONE_STATISTICS,
    compute_run_statistics,
    compute_tone_statistics,
    compute_zone_statistics,
    flatten_levels,
)


def describe_run_statistics(high: str = "bright", low: str = "dark") -> dict[str, str]:
    """Describe the `RUN_STATISTICS`. `high` and `low` are adjectives for gray levels."""
    return _describe_group_statistics(RUN_STATISTICS, "streaks", ("short", "long"), (low, high))


def describe_zone_statistics(high: str = "bright", low: str = "dark") -> dict[str, str]:
    """Describe the `ZONE_STATISTICS`. `high` and `low` are adjectives for gray levels."""
    return _describe_group_statistics(ZONE_STATISTICS, "patches", ("small", "large"), (low, high))


def _describe_group_statistics(
    names: Sequence[str], groups: str, sizes: tuple[str, str], tones: tuple[str, str]
) -> dict[str, str]:
    """Describe the statistics of runs or zones, which have the same order."""
    appearances = [
        *(f"{size} {groups} of one tone" for size in sizes),
        *(f"{tone} {groups}" for tone in tones),
        *(f"{size} {tone} {groups}" for size in sizes for tone in tones),
        f"many {groups} of the same tone",
        f"{groups} mostly of the same tone",
        f"many {groups} of the same size",
        f"{groups} mostly of the same size",
        f"fine grain, with many separate {groups}",
        f"{groups} of differing tones",
        f"{groups} of differing sizes",
        f"variety of {groups}",
    ]
    return {
        name: f"{appearance} ({name.replace('_', ' ')})"
        for name, appearance in zip(names, appearances, strict=True)
    }


def describe_tone_statistics() -> dict[str, str]:
    """Describe the `TONE_STATISTICS`."""
    appearances = (
        "coarse texture",
        "strong local contrast",
        "rapidly alternating tones",
        "abundant sharp detail",
        "distinct coarse structures",
    )
    return {
        name: f"{appearance} (tone-difference {name})"
        for name, appearance in zip(TONE_STATISTICS, appearances, strict=True)
    }


class _LevelExtractor(ChannelExtractor):
    """Base class of the families that are computed on a quantized channel."""

    _statistic_names: ClassVar[Sequence[str]]

    def __init__(
        self,
        *,
        levels: int = 32,
        channels: Channels = "gray",
        pyramid: Levels = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.levels = levels
        self.channels = channels
        self.pyramid = pyramid
        super().__init__(cache=cache, n_jobs=n_jobs)

    def _check_params(self) -> None:
        super()._check_params()
        check_integer("levels", self.levels, 2, 256)

    def channel_feature_names(self) -> Sequence[str]:
        return self._statistic_names

    def _quantize_channel(self, channel: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        return *flatten_levels((channel * np.uint16(self.levels) >> 8) + 1), int(self.levels)


class RunLength(_LevelExtractor):
    """16 features of the straight runs of one gray level, averaged over four directions.

    Parameters
    ----------
    levels : int, default 32
        Value v of 0..255 becomes gray level ``v * levels // 256 + 1``.
    channels, pyramid
        See `Haralick`.
    cache, n_jobs
        See `Extractor`.

    References
    ----------
    Galloway (1975), Texture analysis using gray level run lengths.

    Examples
    --------
    >>> RunLength().get_feature_names_out()[:2]
    array(['gray_short_run_emphasis', 'gray_long_run_emphasis'], dtype=object)
    """

    _statistic_names = RUN_STATISTICS

    def _describe_channel_columns(self, high: str, low: str) -> dict[str, str]:
        return describe_run_statistics(high, low)

    def extract_channel(self, channel: np.ndarray) -> np.ndarray:
        return compute_run_statistics(*self._quantize_channel(channel))


class SizeZone(_LevelExtractor):
    """16 features of the zones of one gray level, whose pixels touch by an edge or a corner.

    Parameters
    ----------
    levels, channels, pyramid
        See `RunLength`.
    cache, n_jobs
        See `Extractor`.

    References
    ----------
    Thibault et al. (2009), Texture indexes and gray level size zone matrix: application to cell
    nuclei classification.

    Examples
    --------
    >>> zones = SizeZone().set_output(transform="pandas").fit_transform([np.eye(4)])
    >>> zones["gray_zone_percentage"].item()  # two zones in 16 pixels
    0.125
    """

    _statistic_names = ZONE_STATISTICS

    def _describe_channel_columns(self, high: str, low: str) -> dict[str, str]:
        return describe_zone_statistics(high, low)

    def extract_channel(self, channel: np.ndarray) -> np.ndarray:
        return compute_zone_statistics(*self._quantize_channel(channel))


class ToneDifference(_LevelExtractor):
    """Five features of the difference between each pixel's gray level and its neighbors' mean.

    Parameters
    ----------
    levels : int, default 32
        See `RunLength`.
    empty_value : float, default 0
        The coarseness of a constant image, where the formula divides by zero.
    channels, pyramid
        See `Haralick`.
    cache, n_jobs
        See `Extractor`.

    References
    ----------
    Amadasun and King (1989), Textural features corresponding to textural properties.

    Examples
    --------
    >>> ToneDifference().get_feature_names_out()[:2]
    array(['gray_coarseness', 'gray_contrast'], dtype=object)
    """

    _statistic_names = TONE_STATISTICS

    def __init__(
        self,
        *,
        levels: int = 32,
        empty_value: float = 0.0,
        channels: Channels = "gray",
        pyramid: Levels = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.empty_value = empty_value
        super().__init__(
            levels=levels, channels=channels, pyramid=pyramid, cache=cache, n_jobs=n_jobs
        )

    def _check_params(self) -> None:
        super()._check_params()
        check_empty_value(self.empty_value)

    def _describe_channel_columns(self, high: str, low: str) -> dict[str, str]:
        return describe_tone_statistics()

    def extract_channel(self, channel: np.ndarray) -> np.ndarray:
        return compute_tone_statistics(*self._quantize_channel(channel), float(self.empty_value))
