"""The base class that implements the `channels` and `pyramid` parameters."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from histofeat._data import Pixels, check_channels, to_uint8
from histofeat._utils import as_list, check_distinct_values, check_integer
from histofeat.base import Extractor

type Channels = str | Sequence[str]
type Levels = int | Sequence[int]

# For each channel: its label, and how high and low values appear.
CHANNEL_TERMS = {
    "gray": ("grayscale", "bright", "dark"),
    "red": ("red", "bright", "dark"),
    "green": ("green", "bright", "dark"),
    "blue": ("blue", "bright", "dark"),
    "lab_l": ("lightness", "bright", "dark"),
    "lab_a": ("the green-red axis", "reddish", "greenish"),
    "lab_b": ("the blue-yellow axis", "yellowish", "bluish"),
    "hue": ("hue", "high-hue", "low-hue"),
    "saturation": ("saturation", "vivid", "dull"),
    "value": ("HSV value", "bright", "dark"),
    "hematoxylin": ("hematoxylin", "densely stained", "pale"),
    "eosin": ("eosin", "densely stained", "pale"),
}


class ChannelExtractor(Extractor):
    """Base class of a feature family that is computed for each channel and pyramid level.

    A subclass stores `channels` and `pyramid`, and defines `channel_feature_names` and
    `extract_channel`. Columns are ordered by level, then channel. Their prefix is the channel at
    level 0 (``gray_``), and includes the level above it (``gray_level2_``).

    Parameters
    ----------
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> class Peak(ChannelExtractor):
    ...     channels = ["red", "blue"]
    ...
    ...     def channel_feature_names(self):
    ...         return ["max"]
    ...
    ...     def extract_channel(self, channel):
    ...         return [channel.max()]
    >>> Peak().feature_names()
    ['red_max', 'blue_max']
    """

    channels: Channels = "gray"
    pyramid: Levels = 0

    def channel_feature_names(self) -> Sequence[str]:
        """Return the column names for one channel.

        Returns
        -------
        sequence of str
            The names, without the channel and level prefix.
        """
        raise NotImplementedError(f"{type(self).__name__} must define channel_feature_names.")

    def extract_channel(self, channel: np.ndarray) -> ArrayLike:
        """Compute the features of one channel.

        Parameters
        ----------
        channel : ndarray of shape (height, width)
            A read-only uint8 array.

        Returns
        -------
        array-like
            One value per name in `channel_feature_names`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define extract_channel.")

    def feature_names(self) -> list[str]:
        names = self.channel_feature_names()
        return [
            f"{channel}_{prefix_level(name, level)}"
            for level, channel in self._get_planes()
            for name in names
        ]

    def describe_columns(self) -> dict[str, str]:
        descriptions = {}
        for level, channel in self._get_planes():
            label, high, low = CHANNEL_TERMS[channel]
            for name, description in self._describe_channel_columns(high, low).items():
                column = f"{channel}_{prefix_level(name, level)}"
                descriptions[column] = f"{description}, in {label}{describe_level(level)}"
        return super().describe_columns() | descriptions

    def _describe_channel_columns(self, high: str, low: str) -> dict[str, str]:
        """Describe one channel's columns. `high` and `low` are adjectives for its extremes."""
        return {}

    def extract(self, image: Pixels) -> np.ndarray:
        rows = [self._extract_plane(image, level, channel) for level, channel in self._get_planes()]
        return np.concatenate(rows, axis=None)

    def _check_params(self) -> None:
        self._get_planes()  # expanding channels and pyramid validates them

    def _extract_plane(self, image: Pixels, level: int, channel: str) -> ArrayLike:
        return self.extract_channel(image.level(level).channel(channel))

    def _get_planes(self) -> list[tuple[int, str]]:
        """Return each (level, channel), in column order."""
        return _parse_planes(tuple(as_list(self.pyramid)), tuple(as_list(self.channels)))


@lru_cache(maxsize=256)
def _parse_planes(pyramid: tuple[int, ...], channels: tuple[str, ...]) -> list[tuple[int, str]]:
    return [(level, name) for level in check_levels(pyramid) for name in check_channels(channels)]


def check_levels(pyramid: Levels) -> list[int]:
    """Expand a `pyramid` parameter into its levels."""
    return [
        check_integer("pyramid", level, 0, 12)
        for level in check_distinct_values("pyramid", pyramid)
    ]


def prefix_level(name: str, level: int) -> str:
    """Return the column name for `name` at a pyramid level."""
    return f"level{level}_{name}" if level else name


def describe_level(level: int) -> str:
    """Return the suffix of a description for a pyramid level."""
    return f" at 1/{2**level} size" if level else ""


def as_channel(image: ArrayLike) -> np.ndarray:
    """Convert the argument of an array function to a read-only 2-D uint8 array."""
    return Pixels(to_uint8(np.asarray(image))).channel("gray")
