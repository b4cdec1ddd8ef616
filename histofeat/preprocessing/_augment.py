"""Random augmentation of training images."""

import cv2
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from histofeat._data import STANDARD_STAINS, ImageRows, Pixels, Tile, wrap_like_input
from histofeat._utils import check_number, check_seed
from histofeat.base import ImageStep

from ._stain_estimation import transform_optical_density


class BaseAugmenter(ImageStep):
    """Base class of an image step that is applied only while a pipeline is fitted."""

    def fit_transform(self, X: ImageRows, y: ArrayLike | None = None) -> list[Tile] | pd.Series:  # type: ignore[override]
        """Return lazy tiles that are augmented when they are read.

        Parameters
        ----------
        X : sequence of images
            The images: arrays, paths, PIL images or tiles.
        y : None
            Ignored.

        Returns
        -------
        list of Tile
            One tile per image. A Series with the same index if `X` is a pandas object.
        """
        return super().transform(X)

    def transform(self, X: ImageRows) -> list[Tile] | pd.Series:
        """Return the images without augmentation.

        Parameters
        ----------
        X : sequence of images
            The images: arrays, paths, PIL images or tiles.

        Returns
        -------
        list of Tile
            One tile per image. A Series with the same index if `X` is a pandas object.
        """
        return wrap_like_input(X, self._check_rows(X))


class Augmenter(BaseAugmenter):
    """Augment training images at random, and leave images unchanged at prediction time.

    Only `fit_transform`, which a `Pipeline` calls while fitting, augments. The random generator is
    seeded by `random_state` and the image's pixels, so augmented features can be cached.

    Parameters
    ----------
    flip : bool, default True
        Mirror each image horizontally with probability 0.5.
    rotate : bool, default True
        Rotate by a random multiple of 90°, which needs no interpolation.
    crop : float, default 1
        The minimum side length of a random crop, as a fraction of the image's. The crop is not
        resized.
    blur : float, default 0
        The maximum σ of a Gaussian blur, in pixels.
    stain : float, default 0.2
        Multiply the hematoxylin and eosin concentrations by independent random factors from
        ``1 - stain`` to ``1 + stain``.
    random_state : int, default 0
        The seed of the augmentation.

    Examples
    --------
    >>> images = [np.full((40, 40, 3), (200, 120, 180), np.uint8)]
    >>> augmenter = Augmenter(crop=0.5)
    >>> len(np.asarray(augmenter.fit_transform(images)[0])) < 40
    True
    >>> np.array_equal(augmenter.transform(images)[0], images[0])
    True
    """

    def __init__(
        self,
        *,
        flip: bool = True,
        rotate: bool = True,
        crop: float = 1.0,
        blur: float = 0.0,
        stain: float = 0.2,
        random_state: int = 0,
    ) -> None:
        self.flip = flip
        self.rotate = rotate
        self.crop = crop
        self.blur = blur
        self.stain = stain
        self.random_state = random_state

    def apply(self, image: Pixels) -> np.ndarray:
        rng = image.random(self.random_state)
        rgb = self._apply_geometry(image.rgb, rng)
        if self.blur:
            rgb = cv2.GaussianBlur(rgb, (0, 0), max(rng.uniform(0, self.blur), 1e-3))
        if self.stain:
            stain_jitter = np.diag(rng.uniform(-self.stain, self.stain, 2))
            matrix = np.eye(3) + np.linalg.pinv(STANDARD_STAINS) @ stain_jitter @ STANDARD_STAINS
            rgb = transform_optical_density(rgb, matrix)
        return rgb

    def apply_to_mask(self, image: Pixels, mask: np.ndarray) -> np.ndarray:
        """Apply to a mask the crop, flip and rotation that `apply` draws for its image.

        Parameters
        ----------
        image : Pixels
            The image before augmentation, whose pixels seed the random generator.
        mask : array of shape (height, width)
            The image's label map.

        Returns
        -------
        array
            The mask, aligned with the augmented image.
        """
        return self._apply_geometry(mask, image.random(self.random_state))

    def _apply_geometry(self, array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shape = np.array(array.shape[:2])
        height, width = (max(1, round(length)) for length in rng.uniform(self.crop, 1) * shape)
        top, left = rng.integers(shape - (height, width) + 1)
        array = array[top : top + height, left : left + width]
        if self.flip and rng.random() < 0.5:
            array = cv2.flip(array, 1)
        if self.rotate and (quarter_turns := rng.integers(4)):
            array = cv2.rotate(array, int(quarter_turns) - 1)
        return array

    def _check_params(self) -> None:
        check_number("crop", self.crop, 0.01, 1)
        check_number("blur", self.blur, 0, 100)
        check_number("stain", self.stain, 0, 1)
        check_seed(self.random_state)
