"""Local binary patterns."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from histofeat._cache import CacheOption
from histofeat._compose import check_per_row
from histofeat._utils import (
    check_choice,
    check_distinct_values,
    check_integer,
    check_number,
    kernel,
)
from histofeat.base import LearningExtractor
from histofeat.exceptions import ParameterError

from ._channelwise import ChannelExtractor, Channels, Levels, as_channel
from ._counting import accumulate_counts, allocate_counters, merge_counters

_MAX_POINTS = {"uniform": 32, "rotation_invariant": 16, "plain": 16}
_IRREGULAR = "fine irregular speckle"
_WEIGHT_SCALE = 2**22  # the integer interpolation weights sum to approximately this
_BLOCK_SIZE = 2048  # pixels per block, so that their codes fit in the L1 cache


def lbp_histogram(
    image: ArrayLike, points: int = 8, radius: float = 1, *, method: str = "uniform"
) -> np.ndarray:
    """Compute the fraction of each local binary pattern.

    Bit p of a pixel's code is set if the image, interpolated at `radius` and at p / `points` of a
    turn counterclockwise from the x axis, is at least as bright as the pixel. The comparison uses
    integer arithmetic, so ties are exact. Pixels whose circle leaves the image are not counted. If
    no pixel remains, the histogram is zero.

    Parameters
    ----------
    image : array
        One channel. A color image is converted to gray.
    points : int, default 8
        The number of points on the circle: up to 32 for uniform codes, and 16 for the others.
    radius : float, default 1
        The radius of the circle, in pixels.
    method : {"uniform", "rotation_invariant", "plain"}
        "uniform" (the default) bins codes with at most two bit transitions by their number of set
        bits, and has a last bin for all others. "rotation_invariant" has a bin for each minimal
        rotation of a code, and "plain" for each code, both in ascending order.

    Returns
    -------
    array of shape (n_bins,)
        The fraction of pixels in each bin.

    References
    ----------
    Ojala, Pietikäinen and Mäenpää (2002), Multiresolution gray-scale and rotation invariant
    texture classification with local binary patterns.

    Examples
    --------
    >>> lbp_histogram(np.ones((5, 5)), points=4)
    array([0., 0., 0., 0., 1., 0.])
    """
    _check_scale(points, radius, method)
    return _compute_histogram(as_channel(image), points, radius, method)


def _check_scale(points: int, radius: float, method: str) -> None:
    max_points = _MAX_POINTS[check_choice("method", method, _MAX_POINTS)]
    check_integer(f"points (with method={method!r})", points, 2, max_points)
    check_number("radius", radius, 0.5, 1000)


def _compute_histogram(channel: np.ndarray, points: int, radius: float, method: str) -> np.ndarray:
    fractions = _compute_code_fractions(
        channel, *_compute_sampling_points(points, radius), method == "uniform"
    )
    if method == "rotation_invariant":
        return np.bincount(_compute_minimal_rotations(points)[1], fractions)
    return fractions


@cache
def _compute_sampling_points(points: int, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the (dy, dx) of the four pixels around each point of the circle, and their weights."""
    angles = 2 * np.pi * np.arange(points) / points
    positions = np.round(radius * np.column_stack([-np.sin(angles), np.cos(angles)]), 5)
    low, high = np.floor(positions), np.ceil(positions)
    is_high = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], bool)
    corners = np.where(is_high, high[:, None], low[:, None])
    # Round again, so that mirror-symmetric points get identical weights.
    axis_weights = np.round(
        np.where(is_high, (positions - low)[:, None], (1 - positions + low)[:, None]), 5
    )
    return corners.astype(np.int64), np.rint(axis_weights.prod(axis=2) * _WEIGHT_SCALE).astype(
        np.int32
    )


@cache
def _compute_minimal_rotations(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct minimal rotations of all codes, and each code's index among them."""
    codes = np.arange(2**points)
    rotations = [
        (codes >> shift | codes << (points - shift)) % 2**points for shift in range(points)
    ]
    return np.unique(np.min(rotations, axis=0), return_inverse=True)


@kernel
def _count_bits(code: np.uint32) -> np.uint32:
    code = np.uint32(code - (code >> np.uint32(1) & np.uint32(0x55555555)))
    code = np.uint32(
        (code & np.uint32(0x33333333)) + (code >> np.uint32(2) & np.uint32(0x33333333))
    )
    code = np.uint32(code + (code >> np.uint32(4))) & np.uint32(0x0F0F0F0F)
    return np.uint32(np.uint32(code * np.uint32(0x01010101)) >> np.uint32(24))


@kernel
def _set_bit(
    codes: np.ndarray,
    bit: np.uint32,
    pixels: np.ndarray,
    start: int,
    offsets: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Set `bit` in `codes` where the interpolated neighbor is >= the pixel, from `start`."""
    center, a = pixels[start:], pixels[start + offsets[0] :]
    if weights[0] == _WEIGHT_SCALE:
        for i in range(codes.size):
            codes[i] |= bit if a[i] >= center[i] else np.uint32(0)
        return
    b = pixels[start + offsets[1] :]
    c = pixels[start + offsets[2] :]
    d = pixels[start + offsets[3] :]
    wa, wb, wc, wd = weights[0], weights[1], weights[2], weights[3]
    weight_sum = np.int32(wa + wb + wc + wd)
    for i in range(codes.size):
        neighbor = np.int32(wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i])
        codes[i] |= bit if neighbor >= np.int32(weight_sum * center[i]) else np.uint32(0)


@kernel
def _compute_code_fractions(
    channel: np.ndarray, corners: np.ndarray, weights: np.ndarray, uniform: bool
) -> np.ndarray:
    height, width = channel.shape
    points, margin = len(corners), np.abs(corners).max()
    counters = allocate_counters(points + 2 if uniform else 2**points)
    if min(height, width) <= 2 * margin:
        return merge_counters(counters) / 1
    # Flatten the image so that the loops vectorize, and count only interior pixels.
    pixels, offsets = channel.reshape(-1), corners[:, :, 0] * width + corners[:, :, 1]
    rows_per_block = max(1, _BLOCK_SIZE // width)
    buffer = np.empty(rows_per_block * width, np.uint32)
    transition_mask, nonuniform_bin = np.uint32(2 ** (points - 1) - 1), np.uint32(points + 1)
    for top in range(margin, height - margin, rows_per_block):
        codes = buffer[: min(rows_per_block, height - margin - top) * width - 2 * margin]
        codes[:] = 0
        for point in range(points):
            start = top * width + margin
            _set_bit(codes, np.uint32(1 << point), pixels, start, offsets[point], weights[point])
        if uniform:
            for i in range(codes.size):
                transitions = np.uint32((codes[i] ^ codes[i] >> np.uint32(1)) & transition_mask)
                codes[i] = (
                    _count_bits(codes[i]) if _count_bits(transitions) <= 2 else nonuniform_bin
                )
        for start in range(0, codes.size, width):
            accumulate_counts(codes[start : start + width - 2 * margin], counters)
    return merge_counters(counters) / ((height - 2 * margin) * (width - 2 * margin))


def _describe_code(code: int, points: int, high: str, low: str) -> str:
    """Name the local structure that produces `code`, whose set bits are neighbors >= the center."""
    points = int(points)
    rotated = code >> 1 | (code & 1) << (points - 1)
    if (code ^ rotated).bit_count() > 2:
        return _IRREGULAR
    fraction = code.bit_count() / points
    if fraction == 0:
        return f"{high} spots"
    if fraction == 1:
        return f"{low} spots and flat areas"
    if 3 / 8 <= fraction <= 5 / 8:
        return "edges"
    return f"{high if fraction < 0.5 else low} corners and line ends"


class LBP(ChannelExtractor):
    """Histograms of local binary patterns. See `lbp_histogram` for the conventions.

    Parameters
    ----------
    scales : list of (points, radius), default [(8, 1), (16, 2)]
        Each scale gives a histogram that sums to 1.
    method : {"uniform", "rotation_invariant", "plain"}, default "uniform"
        The binning of the codes. See `lbp_histogram`.
    channels, pyramid
        See `Haralick`.
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> LBP(scales=[(4, 1)]).transform([np.ones((5, 5))])
    array([[0., 0., 0., 0., 1., 0.]])
    """

    def __init__(
        self,
        *,
        scales: Sequence[tuple[int, float]] = ((8, 1), (16, 2)),
        method: str = "uniform",
        channels: Channels = "gray",
        pyramid: Levels = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.scales = scales
        self.method = method
        self.channels = channels
        self.pyramid = pyramid
        super().__init__(cache=cache, n_jobs=n_jobs)

    def _check_params(self) -> None:
        super()._check_params()
        for scale in check_distinct_values("scales", self.scales):
            if np.shape(scale) != (2,):
                raise ParameterError(
                    f"scales must be a list of (points, radius), not {self.scales!r}.",
                    parameter="scales",
                )
            _check_scale(scale[0], scale[1], self.method)

    def channel_feature_names(self) -> list[str]:
        return [f"p{p}_r{r:g}_{name}" for p, r in self.scales for name in self._list_bin_names(p)]

    def _describe_channel_columns(self, high: str, low: str) -> dict[str, str]:
        return {
            f"p{points}_r{radius:g}_{name}": f"{description} at a radius of {radius:g} px"
            for points, radius in self.scales
            for name, description in zip(
                self._list_bin_names(points), self._describe_bins(points, high, low), strict=True
            )
        }

    def _list_bin_names(self, points: int) -> list[str]:
        if self.method == "uniform":
            return [*(f"uniform{bit_count}" for bit_count in range(points + 1)), "nonuniform"]
        return [f"code{code}" for code in self._list_codes(points)]

    def _describe_bins(self, points: int, high: str, low: str) -> list[str]:
        if self.method != "uniform":
            return [
                f"{_describe_code(code, points, high, low)} (LBP code {code:0{points}b})"
                for code in self._list_codes(points)
            ]
        descriptions = [
            f"{_describe_code(2**n - 1, points, high, low)} (uniform LBP, {n} of {points})"
            for n in range(points + 1)
        ]
        return [*descriptions, f"{_IRREGULAR} (non-uniform LBP of {points})"]

    def _list_codes(self, points: int) -> Sequence[int]:
        return (
            range(2**points)
            if self.method == "plain"
            else _compute_minimal_rotations(points)[0].tolist()
        )

    def extract_channel(self, channel: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [_compute_histogram(channel, *scale, self.method) for scale in self.scales]
        )


class LBPDissimilarity(LearningExtractor):
    """The Bhattacharyya distance from an image's LBP histogram to each class's mean histogram.

    For histograms p and q, it is −ln Σ √(p q), at most 27.6 (where they do not overlap). The
    histograms of all scales, channels and levels are concatenated with equal weights.

    Parameters
    ----------
    scales, method, channels, pyramid
        See `LBP`.
    cache, n_jobs
        See `Extractor`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The class labels, in column order.
    centers_ : array of shape (n_classes, n_bins)
        The classes' mean histograms.

    Examples
    --------
    >>> LBPDissimilarity().fit([np.eye(8), np.ones((8, 8))], ["line", "flat"]).feature_names()
    ['distance_to_flat', 'distance_to_line']
    """

    def __init__(
        self,
        *,
        scales: Sequence[tuple[int, float]] = ((8, 1), (16, 2)),
        method: str = "uniform",
        channels: Channels = "gray",
        pyramid: Levels = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.scales = scales
        self.method = method
        self.channels = channels
        self.pyramid = pyramid
        super().__init__(cache=cache, n_jobs=n_jobs)

    def feature_names(self) -> list[str]:
        check_is_fitted(self, "classes_")
        return [f"distance_to_{label}" for label in self.classes_]

    def describe_columns(self) -> dict[str, str]:
        check_is_fitted(self, "classes_")
        return {
            f"distance_to_{label}": f"texture unlike that of {label} (LBP histogram distance)"
            for label in self.classes_
        }

    def _make_base_extractor(self) -> LBP:
        return LBP(**self.get_params())

    def _fit_base_features(self, histograms: np.ndarray, y: ArrayLike | None) -> None:
        if y is None:
            raise ParameterError(
                "LBPDissimilarity learns a histogram per class: call fit(X, y).", parameter="y"
            )
        y = check_per_row("y", y, len(histograms))
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        means = [histograms[y == label].mean(axis=0) for label in self.classes_]
        self.centers_ = _normalize_histograms(np.array(means))

    def _transform_base_features(self, histograms: np.ndarray) -> np.ndarray:
        # Avoid a matrix product, whose rounding depends on the number of rows.
        roots = np.sqrt(_normalize_histograms(histograms))
        overlap = np.column_stack([(roots * np.sqrt(mean)).sum(axis=1) for mean in self.centers_])
        return np.log(1 / np.clip(overlap, 1e-12, 1))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _normalize_histograms(histograms: np.ndarray) -> np.ndarray:
    totals = histograms.sum(axis=1, keepdims=True)
    return histograms / np.where(totals > 0, totals, 1)
