"""Image steps based on the separation of hematoxylin and eosin."""

from typing import ClassVar

import numpy as np

from histofeat._cache import CacheOption
from histofeat._data import STANDARD_STAINS, ImageLike, Pixels
from histofeat._utils import check_choice
from histofeat.base import ImageStep

from ._normalizer import MAX_GAIN, Normalizer
from ._stain_estimation import (
    REFERENCE_CONCENTRATIONS,
    REFERENCE_STAINS,
    compute_stain_statistics,
    compute_unmixing_matrix,
    estimate_stains,
    transform_optical_density,
)

_STAIN_NAMES = ("hematoxylin", "eosin")


class _StainNormalizer(Normalizer):
    _default_target = np.column_stack([REFERENCE_STAINS, REFERENCE_CONCENTRATIONS])
    _is_sparse: ClassVar[bool]

    def __init__(
        self,
        reference: ImageLike | None = None,
        *,
        per: str = "tile",
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.reference = reference
        self.per = per
        self.cache = cache
        self.n_jobs = n_jobs

    def _compute_statistics(self, pixels: np.ndarray) -> np.ndarray:
        return compute_stain_statistics(pixels, self._is_sparse)

    def _map_colors(self, rgb: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        gains = np.clip(target[:, 3] / np.maximum(source[:, 3], 1e-6), 1 / MAX_GAIN, MAX_GAIN)
        gains[np.isnan(gains)] = 1
        return transform_optical_density(
            rgb,
            compute_unmixing_matrix(source[:, :3]) * gains @ target[:, :3],
            preserve_background=True,
        )


class MacenkoNormalizer(_StainNormalizer):
    """Match each image's stain vectors and concentrations to a reference, by Macenko's method.

    See `estimate_stains`. Background pixels are unchanged, an absent stain stays absent, and each
    concentration is scaled by a factor from 1/3 to 3.

    Parameters
    ----------
    reference : image or "learn", optional
        The normalization target: an array, path or `Tile`, or "learn" for the median of the
        training images. The default is a fixed reference, so that all folds share cached features.
    per : {"tile", "slide"}, default "tile"
        Estimate the stains for each tile, or once for its whole slide. "slide" preserves the
        differences between a slide's tiles.
    cache, n_jobs
        Used for the estimates of slides and of the reference. See `histofeat.features.Extractor`.

    Attributes
    ----------
    target_ : array of shape (2, 4)
        For hematoxylin and eosin: the stain vector, then the 99th-percentile concentration.

    Examples
    --------
    >>> stains = np.array([[0.6, 0.7, 0.4], [0.2, 0.9, 0.4]])
    >>> concentrations = np.random.default_rng(0).random((64, 64, 2)) + 0.2
    >>> pale, dark = (np.exp(-gain * concentrations @ stains) for gain in (1, 1.5))
    >>> first, second = map(np.asarray, MacenkoNormalizer().fit_transform([pale, dark]))
    >>> bool(abs(first.mean() - second.mean()) < 3)
    True
    """

    _is_sparse = False


class VahadaneNormalizer(_StainNormalizer):
    """Like `MacenkoNormalizer`, but estimate the stains by sparse non-negative factorization.

    Parameters
    ----------
    reference, per, cache, n_jobs
        See `MacenkoNormalizer`.

    Attributes
    ----------
    target_ : array of shape (2, 4)
        See `MacenkoNormalizer`.

    Examples
    --------
    >>> stains = np.array([[0.6, 0.7, 0.4], [0.2, 0.9, 0.4]])
    >>> concentrations = np.random.default_rng(0).random((64, 64, 2)) + 0.2
    >>> pale, dark = (np.exp(-gain * concentrations @ stains) for gain in (1, 1.5))
    >>> first, second = map(np.asarray, VahadaneNormalizer().fit_transform([pale, dark]))
    >>> bool(abs(first.mean() - second.mean()) < 3)
    True
    """

    _is_sparse = True


class StainSeparator(ImageStep):
    """Reconstruct each image from only one of its stains.

    Parameters
    ----------
    stain : {"hematoxylin", "eosin"}, default "hematoxylin"
        The stain to keep.
    method : {"standard", "macenko", "vahadane"}, default "standard"
        "standard" uses Ruifrok and Johnston's fixed stain vectors. The other methods estimate the
        vectors for each image: see `estimate_stains`.

    Examples
    --------
    >>> hematoxylin_only = np.exp(-np.full((8, 8, 3), (0.65, 0.70, 0.29)))
    >>> bool(np.min(StainSeparator("eosin").transform([hematoxylin_only])[0]) > 250)
    True
    """

    def __init__(self, stain: str = "hematoxylin", *, method: str = "standard") -> None:
        self.stain = stain
        self.method = method

    def apply(self, image: Pixels) -> np.ndarray:
        is_standard = self.method == "standard"
        stains = STANDARD_STAINS if is_standard else estimate_stains(image.rgb, self.method)
        index = _STAIN_NAMES.index(self.stain)
        return transform_optical_density(
            image.rgb, np.outer(compute_unmixing_matrix(stains)[:, index], stains[index])
        )

    def _check_params(self) -> None:
        check_choice("stain", self.stain, _STAIN_NAMES)
        check_choice("method", self.method, ("standard", "macenko", "vahadane"))
