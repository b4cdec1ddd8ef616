"""Blobs, ridges and their orientation in the scale space of the stains."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from histofeat._cache import CacheOption
from histofeat._data import Pixels, as_read_only
from histofeat._utils import as_list, check_choice, check_distinct_values
from histofeat.base import Extractor
from histofeat.preprocessing import compute_gaussian_weights, convolve_separable
from histofeat.segmentation import DARKNESS, HEMATOXYLIN_WEIGHTS, get_nuclear_stain

from ._channelwise import Channels, Levels, check_levels
from ._curvature_kernels import (
    compute_correlation,
    compute_curvature_statistics,
    compute_darkness_plane,
    halve_plane,
)

_PLANE_LABELS = {
    "hematoxylin": "hematoxylin",
    "green": "both stains (green absorption)",
    "nuclear": "nuclear stain",
}
_DESCRIPTIONS = {
    "energy": "much detail relative to the overall contrast",
    "dark_blob": "round dark spots",
    "light_blob": "round light spots",
    "dark_ridge": "dark lines",
    "skewness": "dark structures on a light background",
    "uniformity": "detail spread evenly over the image",
    "peak_density": "many distinct dark spots",
    "peak_roundness": "distinct dark spots that are round",
    "local_coherence": "edges aligned over short distances",
    "regional_coherence": "edges aligned over long distances",
}
_CORRELATED_PLANES = "hematoxylin", "green"
_DARKNESS_TABLES = {
    "hematoxylin": np.outer(HEMATOXYLIN_WEIGHTS, DARKNESS).astype(np.float32),
    "green": np.outer([0, 0.5, 0], DARKNESS).astype(np.float32),
}
_NUCLEAR_FLOOR = -0.5  # the level of other tissue, so that gaps in it have no edges
_NUCLEAR_GAIN = 30  # a typical contrast of nuclei, so that the floors suit every plane
_FULL_WEIGHT_NUCLEAR_FRACTION = 0.04
_VARIANCE_FLOOR = 0.25
_SIGMAS = 0.9, 1.4  # in pixels of a level. With the pyramid's blur, scales differ by about √2.
_GAUSSIAN_WEIGHTS = {sigma: compute_gaussian_weights(sigma, round(4 * sigma)) for sigma in _SIGMAS}


def compute_curvature_features(
    image: Pixels, planes: Sequence[str], levels: Sequence[int]
) -> np.ndarray:
    """Return the columns of `Curvature` for one image."""
    pyramids = {name: [_compute_plane(image, name)] for name in planes}
    variances = {}
    for name, pyramid in pyramids.items():
        for _ in range(max(1, *levels)):
            pyramid.append(halve_plane(pyramid[-1]))
        variances[name] = cv2.meanStdDev(pyramid[1])[1].item() ** 2 + _VARIANCE_FLOOR

    has_correlation = pyramids.keys() >= set(_CORRELATED_PLANES)
    scales = _list_scales(levels)
    rows = np.zeros((len(scales), len(planes) * len(_DESCRIPTIONS) + has_correlation))
    for row, (level, sigma) in zip(rows, scales, strict=True):
        height, width = pyramids[planes[0]][level].shape
        if min(height, width) < 3:
            continue
        curvatures = {}
        for index, name in enumerate(planes):
            smoothed = convolve_separable(pyramids[name][level], _GAUSSIAN_WEIGHTS[sigma], 1)
            columns = slice(index * len(_DESCRIPTIONS), (index + 1) * len(_DESCRIPTIONS))
            row[columns], curvatures[name] = compute_curvature_statistics(
                smoothed, variances[name] / sigma**4
            )
        if has_correlation:
            row[-1] = compute_correlation(
                curvatures["hematoxylin"], curvatures["green"], (height - 2) * (width - 2)
            )
    if "nuclear" in planes:
        start = list(planes).index("nuclear") * len(_DESCRIPTIONS)
        rows[:, start : start + len(_DESCRIPTIONS)] *= _compute_nuclear_weight(image)
    return rows.ravel()


def _compute_nuclear_weight(image: Pixels) -> float:
    """Return a weight that is 0 without nuclei, where the nuclear plane is amplified noise."""
    stain, color_margin = get_nuclear_stain(image)
    fraction = np.count_nonzero((stain > 0) & (color_margin > 0)) / stain.size
    return min(1.0, math.sqrt(fraction / _FULL_WEIGHT_NUCLEAR_FRACTION))


def _compute_plane(image: Pixels, name: str) -> np.ndarray:
    if name == "nuclear":
        return _NUCLEAR_GAIN * np.maximum(get_nuclear_stain(image).stain, _NUCLEAR_FLOOR)
    values = as_read_only(image.rgb).reshape(-1)
    return compute_darkness_plane(values, _DARKNESS_TABLES[name]).reshape(image.shape)


def _list_scales(levels: Sequence[int]) -> list[tuple[int, float]]:
    """Return each (level, sigma). At level 0, the smaller sigma would measure mostly noise."""
    return [(level, sigma) for level in levels for sigma in (_SIGMAS if level else _SIGMAS[1:])]


class Curvature(Extractor):
    """Blobs, ridges and their orientation, from the Hessian and structure tensor at several scales.

    Every column is a ratio, so it barely depends on stain density. The default scales are coarser
    than differences in focus and compression. Columns are named ``<plane>_sigma<σ>_<statistic>``,
    where σ is the total Gaussian smoothing, in pixels of the image. A level that is less than 3
    pixels wide or high gives zeros.

    Parameters
    ----------
    planes : str or list of str, default ("hematoxylin", "green", "nuclear")
        "green" is the absorption of green, by both stains. "nuclear" is hematoxylin relative to the
        image's own threshold for nuclei, with paler pixels clipped. Its columns are scaled toward
        0 if nuclei cover less than 4% of the image. With both "hematoxylin" and
        "green", each scale also has their correlation.
    pyramid : int or list of int, default (1, 2, 3)
        The pyramid levels. Level 0 gives σ = 1.4, level 1 gives 2.1 and 3.0, level 2 gives 4.2 and
        6.0, and level 3 gives 8.5 and 12.1.
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> names = Curvature().feature_names()
    >>> len(names), names[1]
    (186, 'hematoxylin_sigma2.1_dark_blob')
    """

    def __init__(
        self,
        *,
        planes: Channels = ("hematoxylin", "green", "nuclear"),
        pyramid: Levels = (1, 2, 3),
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.planes = planes
        self.pyramid = pyramid
        super().__init__(cache=cache, n_jobs=n_jobs)

    def _check_params(self) -> None:
        for plane in check_distinct_values("planes", self.planes):
            check_choice("planes", plane, _PLANE_LABELS)
        check_levels(self.pyramid)

    def feature_names(self) -> list[str]:
        return list(self.describe_columns())

    def describe_columns(self) -> dict[str, str]:
        planes, descriptions = as_list(self.planes), {}
        for level, sigma in _list_scales(as_list(self.pyramid)):
            # Each halving adds a variance of 1, in pixels of the level before it.
            total_sigma = f"{math.sqrt(4**level * sigma**2 + (4**level - 1) / 3):.1f}"
            for plane in planes:
                for name, description in _DESCRIPTIONS.items():
                    descriptions[f"{plane}_sigma{total_sigma}_{name}"] = (
                        f"{description}, in {_PLANE_LABELS[plane]} at σ = {total_sigma} px"
                    )
            if set(planes) >= set(_CORRELATED_PLANES):
                descriptions[f"hematoxylin_green_sigma{total_sigma}_correlation"] = (
                    f"detail that comes from hematoxylin rather than eosin, at σ = {total_sigma} px"
                )
        return descriptions

    def extract(self, image: Pixels) -> np.ndarray:
        return compute_curvature_features(image, as_list(self.planes), as_list(self.pyramid))
