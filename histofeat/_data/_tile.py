"""`Tile`: a lazy, immutable description of an image."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from histofeat._utils import check_positive, raise_with_context
from histofeat.exceptions import UnknownScaleError

from ._conversion import convert_pillow_image, to_uint8
from ._pixels import UNKNOWN_SCALE_MESSAGE, Pixels
from ._sources import ArraySource, FileSource, Source

type FilePath = str | os.PathLike[str]
type ImageLike = Tile | np.ndarray | FilePath | Image.Image


@dataclass(frozen=True, slots=True)
class Step:
    """A transformation of a tile's pixels, and its cache key. A None key disables caching."""

    apply: Callable[[Pixels], np.ndarray]
    key: bytes | None


@dataclass(frozen=True, slots=True, init=False, repr=False, eq=False)
class Tile:
    """An image that is read only when its pixels are needed.

    ``np.asarray(tile)`` returns them as RGB uint8, of shape (height, width, 3).

    Parameters
    ----------
    source : array, path, PIL image or Tile
        An array is (height, width) or (height, width, channels): grayscale, RGB or RGBA, as
        uint8, uint16, or float in 0..1. A file is PNG, JPEG, TIFF, WebP or BMP.
    mpp : float, optional
        Micrometers per pixel. It is never inferred.
    position : (int, int), default (0, 0)
        The ``(x, y)`` of the top left corner, in level-0 pixels of the tile's slide.
    steps : tuple, default ()
        The image steps to apply on loading. Transformers append to them.

    Examples
    --------
    >>> tile = Tile(np.ones((4, 6)), mpp=0.5)
    >>> np.asarray(tile).shape, tile.mpp
    ((4, 6, 3), 0.5)
    """

    source: Source
    mpp: float | None
    position: tuple[int, int]
    steps: tuple[Step, ...]

    def __init__(
        self,
        source: ImageLike | Source,
        mpp: float | None = None,
        *,
        position: tuple[int, int] | None = None,
        steps: tuple[Step, ...] = (),
    ) -> None:
        if isinstance(source, Tile):
            mpp = source.mpp if mpp is None else mpp
            position, steps = position or source.position, source.steps + steps
            source = source.source
        object.__setattr__(self, "source", _as_source(source))
        object.__setattr__(self, "mpp", None if mpp is None else check_positive("mpp", mpp))
        object.__setattr__(self, "position", position or (0, 0))
        object.__setattr__(self, "steps", steps)

    @property
    def path(self) -> str | None:
        """The path of the source file, or None."""
        return getattr(self.source, "path", None)

    @property
    def slide(self) -> Any:
        """The `Slide` that the tile was cut from, or None."""
        return getattr(self.source, "slide", None)

    def at(self, mpp: float) -> Tile:
        """Return the same field of view at another scale.

        The new tile is read from the source, at the best pyramid level of a slide, and the steps
        are applied after resampling.

        Parameters
        ----------
        mpp : float
            The target scale, in micrometers per pixel. This tile's scale must be known.

        Returns
        -------
        Tile
            The resampled tile.

        Examples
        --------
        >>> Tile(np.ones((4, 6)), mpp=0.5).at(1).load().shape
        (2, 3)
        """
        if self.mpp is None:
            raise UnknownScaleError(UNKNOWN_SCALE_MESSAGE, source=str(self.source), parameter="mpp")
        if mpp == self.mpp:
            return self
        return Tile(self.reduced(check_positive("mpp", mpp) / self.mpp), mpp)

    def reduced(self, downsample: float) -> Tile:
        """Return the same field of view, downsampled. Unlike `at`, this requires no known scale.

        Parameters
        ----------
        downsample : float
            The width of a pixel of the result, in pixels of this tile.

        Returns
        -------
        Tile
            The resampled tile.
        """
        mpp = self.mpp and self.mpp * downsample
        return Tile(self.source.view(downsample), mpp, position=self.position, steps=self.steps)

    def load(self) -> Pixels:
        """Read the pixels, and apply the steps.

        Returns
        -------
        Pixels
            The decoded image.
        """
        try:
            image = self.source.read()
            for step in self.steps:
                image = to_uint8(step.apply(Pixels(image, self.mpp)))
        except ValueError as error:
            raise_with_context(error, self.source)
        return Pixels(image, self.mpp, self)

    def identity(self) -> bytes | None:
        """Return a digest that changes whenever the pixels or the scale change.

        Returns
        -------
        bytes or None
            The digest, or None if the source or a step cannot be cached.
        """
        identity = self.source.identity()
        for step in self.steps:
            identity = identity and step.key and identity + step.key
        return identity and identity + repr(self.mpp).encode()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.load().rgb, dtype=dtype)

    def __repr__(self) -> str:
        return f"Tile({self.source}, mpp={self.mpp})"


def _as_source(source: object) -> Source:
    if isinstance(source, str | os.PathLike):
        return FileSource(os.path.abspath(os.path.expanduser(source)))
    if isinstance(source, np.ndarray):
        return ArraySource(source)
    if isinstance(source, Source):
        return source
    if isinstance(source, Image.Image):
        return ArraySource(convert_pillow_image(source))
    raise TypeError(
        f"An image must be an array, a path, a PIL image or a Tile, not {source!r:.60}."
    )
