"""Lazy sources of a tile's pixels, and resampled views of them."""

from dataclasses import dataclass

import cv2
import numpy as np

from histofeat._cache import hash_array, hash_file_status, hash_values

from ._conversion import as_read_only, check_tile_size, to_uint8
from ._cubic import resize_cubic
from ._image_files import read_image

type Box = tuple[int, int, int, int]  # x, y, width, height


def resize_image(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resample `image` to `size`, (width, height). Downsampling averages areas against aliasing."""
    if size == image.shape[1::-1]:
        return image
    check_tile_size(*size)
    if size[0] * size[1] < image.shape[0] * image.shape[1]:
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    if image.dtype == np.uint8:
        return resize_cubic(image, size)
    # Other types are masks for display, whose rounding affects no hash or feature.
    return cv2.resize(image, size, interpolation=cv2.INTER_CUBIC)


def compute_scaled_size(width: float, height: float, downsample: float) -> tuple[int, int]:
    """Return the width and height divided by `downsample`, rounded, and at least 1."""
    return max(1, round(width / downsample)), max(1, round(height / downsample))


class Source:
    """Pixels that are read on demand. The `str` of a source identifies it in error messages."""

    __slots__ = ()

    def read(self) -> np.ndarray:
        """Return the pixels, in the format of `to_uint8`.

        Returns
        -------
        uint8 array of shape (height, width) or (height, width, 3)
            The pixels, read-only.
        """
        raise NotImplementedError

    def identity(self) -> bytes | None:
        """Return a digest that changes whenever the pixels change.

        Returns
        -------
        bytes or None
            The digest, or None if the source cannot be cached.
        """
        raise NotImplementedError

    def view(self, downsample: float, box: Box | None = None) -> Source:
        """Return a downsampled and optionally cropped view of this source.

        Parameters
        ----------
        downsample : float
            The width of a pixel of the view, in pixels of this source.
        box : (x, y, width, height), optional
            The crop, in pixels of the view.

        Returns
        -------
        Source
            The lazy view.
        """
        return ResampledSource(self, downsample, box)


@dataclass(frozen=True, slots=True, eq=False)
class ArraySource(Source):
    """An array in memory. It is not copied and may be mutated, so it is hashed at each use."""

    array: np.ndarray

    def read(self) -> np.ndarray:
        return to_uint8(self.array)

    def identity(self) -> bytes:
        return hash_array(self.array)

    def __str__(self) -> str:
        return f"{self.array.dtype} array of shape {self.array.shape}"


@dataclass(frozen=True, slots=True)
class FileSource(Source):
    """An image file, identified by its absolute path."""

    path: str

    def read(self) -> np.ndarray:
        return read_image(self.path)

    def identity(self) -> bytes:
        return hash_file_status(self.path)

    def __str__(self) -> str:
        return self.path


@dataclass(frozen=True, slots=True)
class ResampledSource(Source):
    """A resampled and optionally cropped view of another source."""

    original: Source
    downsample: float
    box: Box | None

    @property
    def path(self) -> str | None:
        return getattr(self.original, "path", None)

    def read(self) -> np.ndarray:
        image = self.original.read()
        if self.box is None:
            return as_read_only(
                resize_image(
                    image, compute_scaled_size(image.shape[1], image.shape[0], self.downsample)
                )
            )
        x, y = (round(offset * self.downsample) for offset in self.box[:2])
        width, height = compute_scaled_size(*self.box[2:], 1 / self.downsample)
        return as_read_only(resize_image(image[y : y + height, x : x + width], self.box[2:]))

    def identity(self) -> bytes | None:
        identity = self.original.identity()
        return identity and hash_values(identity, self.downsample, self.box)

    def view(self, downsample: float, box: Box | None = None) -> Source:
        # Resample the original once, because it may have a higher resolution than this view.
        if self.box is None:
            return ResampledSource(self.original, self.downsample * downsample, box)
        return ResampledSource(self, downsample, box)

    def __str__(self) -> str:
        return str(self.original)
