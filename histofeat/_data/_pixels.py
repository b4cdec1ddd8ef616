"""`Pixels`: one decoded image, with the derived arrays that extractors share."""

from collections.abc import Callable, Hashable
from typing import Any

import cv2
import numpy as np
from numpy.typing import DTypeLike

from histofeat._cache import hash_array
from histofeat._utils import check_choice, check_distinct_values
from histofeat.exceptions import UnknownScaleError

from ._conversion import as_read_only
from ._stains import compute_stain_channel

UNKNOWN_SCALE_MESSAGE = (
    "the scale is unknown, and is never guessed. Provide it in micrometers per pixel: "
    "Tile(image, mpp=...), Slide(path, mpp=...), or an mpp column in the cohort's table."
)

_CHANNELS_BY_COLOR_SPACE = {
    "rgb": ("red", "green", "blue"),
    "lab": ("lab_l", "lab_a", "lab_b"),
    "hsv": ("hue", "saturation", "value"),
}
_CONVERSIONS = {"lab": cv2.COLOR_RGB2Lab, "hsv": cv2.COLOR_RGB2HSV_FULL}
_COLOR_SPACE_BY_CHANNEL = {
    channel: color_space
    for color_space, channels in _CHANNELS_BY_COLOR_SPACE.items()
    for channel in channels
}
_STAINS = ("hematoxylin", "eosin")
_CHANNELS = ("gray", *_STAINS, *_COLOR_SPACE_BY_CHANNEL)


def check_channels(channels: object) -> list[str]:
    """Expand a `channels` parameter into the names of single channels."""
    names: list[str] = []
    for requested in check_distinct_values("channels", channels):
        name = check_choice(
            "channels", str(requested).lower(), (*_CHANNELS_BY_COLOR_SPACE, *_CHANNELS)
        )
        names += _CHANNELS_BY_COLOR_SPACE.get(name, (name,))
    return check_distinct_values("channels", names)


class Pixels:
    """The decoded image that an extractor receives.

    Channels and pyramid levels are computed on first use, once for all members of a `FeatureSet`.
    All arrays are read-only uint8. `Tile.load` creates instances.

    Parameters
    ----------
    image : uint8 array of shape (height, width) or (height, width, 3)
        The grayscale or RGB pixels.
    mpp : float, optional
        Micrometers per pixel.
    tile : Tile, optional
        The tile that the pixels were loaded from.

    Attributes
    ----------
    mpp : float or None
        Micrometers per pixel, if known.
    shape : (int, int)
        Height and width.
    tile : Tile or None
        The tile that the pixels were loaded from.

    Examples
    --------
    >>> image = Pixels(np.zeros((4, 6), np.uint8), mpp=0.5)
    >>> image.rgb.shape, image.channel("eosin").shape, image.level(1).mpp
    ((4, 6, 3), (4, 6), 1.0)
    """

    __slots__ = ("_image", "_shared", "mpp", "shape", "tile")

    def __init__(self, image: np.ndarray, mpp: float | None = None, tile: Any = None) -> None:
        self._image = image
        self._shared: dict[Hashable, Any] = {}
        self.mpp = mpp
        self.tile = tile
        self.shape: tuple[int, int] = image.shape[:2]

    @property
    def rgb(self) -> np.ndarray:
        """The image as an array of shape (height, width, 3)."""
        if self._image.ndim == 3:
            return self._image
        return self.shared(
            "rgb", lambda: as_read_only(cv2.cvtColor(self._image, cv2.COLOR_GRAY2RGB))
        )

    @property
    def known_mpp(self) -> float:
        """Micrometers per pixel. Raises `UnknownScaleError` if the scale is unknown."""
        if self.mpp is None:
            raise UnknownScaleError(UNKNOWN_SCALE_MESSAGE, parameter="mpp")
        return self.mpp

    def random(self, seed: int) -> np.random.Generator:
        """Return a random generator that depends only on `seed` and the pixels.

        Parameters
        ----------
        seed : int
            A non-negative seed.

        Returns
        -------
        numpy.random.Generator
            A new generator.
        """
        return np.random.default_rng([seed, int.from_bytes(hash_array(self.rgb))])

    def channel(self, name: str) -> np.ndarray:
        """Return one channel of the image.

        Parameters
        ----------
        name : str
            "gray", "hematoxylin", "eosin", "red", "green", "blue", "lab_l", "lab_a", "lab_b",
            "hue", "saturation" or "value".

        Returns
        -------
        uint8 array of shape (height, width)
            The channel, read-only.
        """
        return self.shared(("channel", name), lambda: as_read_only(self._compute_channel(name)))

    def level(self, level: int) -> Pixels:
        """Return a level of the image's Gaussian pyramid.

        Parameters
        ----------
        level : int
            The number of times that the size is halved. Level 0 is this image.

        Returns
        -------
        Pixels
            The downsampled image, with its `mpp` adjusted.
        """
        if level == 0:
            return self
        mpp = self.mpp and 2 * self.mpp
        next_level = self.shared(
            "half", lambda: Pixels(as_read_only(cv2.pyrDown(self._image)), mpp)
        )
        return next_level.level(level - 1)

    def shared[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Memoize a value that is derived from this image.

        Parameters
        ----------
        key : hashable
            Identifies the value among all extractors that receive this image.
        compute : callable
            Computes the value. It is called without arguments, at most once per `key`.

        Returns
        -------
        object
            The result of `compute`.
        """
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.rgb, dtype=dtype, copy=copy)

    def _compute_channel(self, name: str) -> np.ndarray:
        if name == "gray":
            is_gray = self._image.ndim == 2
            return self._image if is_gray else cv2.cvtColor(self._image, cv2.COLOR_RGB2GRAY)
        if name in _STAINS:
            return compute_stain_channel(self.rgb, _STAINS.index(name))
        color_space = _COLOR_SPACE_BY_CHANNEL[check_choice("channel", name, _CHANNELS)]
        planes = self.shared(("planes", color_space), lambda: self._split_color_space(color_space))
        return planes[_CHANNELS_BY_COLOR_SPACE[color_space].index(name)]

    def _split_color_space(self, color_space: str) -> tuple[np.ndarray, ...]:
        return cv2.split(
            self.rgb if color_space == "rgb" else cv2.cvtColor(self.rgb, _CONVERSIONS[color_space])
        )
