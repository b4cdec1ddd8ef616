"""Segment tissue from the slide's background."""

from collections.abc import Callable

import cv2
import numpy as np
from sklearn.base import BaseEstimator

from histofeat._cache import CacheOption
from histofeat._data import Pixels, SlideRows, Tile, as_rows, is_bag
from histofeat._utils import check_choice, check_number
from histofeat.base import Segmenter
from histofeat.exceptions import ParameterError

from ._overview import as_slide, get_overview

type SegmenterLike = BaseEstimator | Callable[[np.ndarray], np.ndarray]

_METHODS = ("auto", "intensity", "otsu", "otsu_a", "hsv", "hysteresis")
_DEFAULT_THRESHOLDS = {"auto": 8, "intensity": 220, "hsv": 20, "hysteresis": 50}
_MIN_BACKGROUND_LEVEL = 190
_MAX_HOLE_AREA = 400  # in pixels, for method="hsv"


class TissueMask(Segmenter):
    """Compute a boolean mask of the tissue in each slide or image.

    A slide's mask covers the whole slide, downsampled to at most 3,200 pixels per side. A plain
    image's mask has the image's size, up to the same limit.

    Parameters
    ----------
    method : {"auto", "intensity", "otsu", "otsu_a", "hsv", "hysteresis"}, default "auto"
        "auto" thresholds the chroma relative to the image's background color, which excludes gray
        shadows, black borders, and green or blue pen marks. The others are published methods:

        - "intensity": a fixed threshold of the gray level.
        - "otsu": Otsu's threshold of the gray level.
        - "otsu_a": Otsu's threshold of a*, then morphological closing.
        - "hsv": thresholds of saturation and value, then hole filling.
        - "hysteresis": hysteresis thresholding of the inverted gray level.
    threshold : float, optional
        A value from 0 to 255. For "auto", the minimum chroma (default 8); for "intensity", the
        maximum gray level (220); for "hsv", the minimum saturation (20); for "hysteresis", the low
        threshold (50), which is half the high threshold.
    cache, n_jobs
        See `histofeat.features.Extractor`.

    Examples
    --------
    >>> image = np.full((64, 64, 3), 243, np.uint8)
    >>> image[:, :16] = (200, 120, 180)
    >>> float(TissueMask().transform([image])[0].mean())
    0.25
    """

    def __init__(
        self,
        method: str = "auto",
        *,
        threshold: float | None = None,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.threshold = threshold
        self.cache = cache
        self.n_jobs = n_jobs

    def segment(self, image: Pixels) -> np.ndarray:
        if self.method == "otsu":
            return _apply_otsu_threshold(255 - image.channel("gray"), background_range=(20, 60))
        if self.method == "otsu_a":
            return _apply_morphology(
                _apply_otsu_threshold(image.channel("lab_a"), background_range=(131, 134)),
                cv2.MORPH_CLOSE,
                5,
            )
        threshold = _DEFAULT_THRESHOLDS[self.method] if self.threshold is None else self.threshold
        if self.method == "intensity":
            return image.channel("gray") <= threshold
        if self.method == "hsv":
            is_saturated = (image.channel("saturation") >= threshold) & (
                image.channel("value") >= 30
            )
            return _apply_morphology(_fill_holes(is_saturated), cv2.MORPH_OPEN, 3)
        if self.method == "hysteresis":
            inverted_gray = 255 - image.channel("gray")
            return _apply_hysteresis(inverted_gray >= threshold, inverted_gray >= 2 * threshold)
        closed = _apply_morphology(_detect_stained_pixels(image, threshold), cv2.MORPH_CLOSE, 5)
        return _apply_morphology(closed, cv2.MORPH_OPEN, 3)

    def _check_params(self) -> None:
        check_choice("method", self.method, _METHODS)
        if self.threshold is not None:
            check_number("threshold", self.threshold, 0, 255)
            if self.method not in _DEFAULT_THRESHOLDS:
                raise ParameterError(
                    f"threshold must be None with method={self.method!r}, which computes it.",
                    parameter="threshold",
                )

    def _check_rows(self, X: SlideRows) -> list[Tile]:
        items = enumerate(as_rows(X, "TissueMask"))
        tiles = [
            item if is_bag(item) else get_overview(as_slide(item, row, "TissueMask"))
            for row, item in items
        ]
        return super()._check_rows(tiles)


def _estimate_background_color(rgb: np.ndarray) -> np.ndarray:
    """Return the median color of the bright, nearly gray pixels, or white if they are rare."""
    stride = 1 + max(rgb.shape) // 256
    pixels = rgb[::stride, ::stride].reshape(-1, 3)
    min_channel = np.minimum(np.minimum(pixels[:, 0], pixels[:, 1]), pixels[:, 2])
    max_channel = np.maximum(np.maximum(pixels[:, 0], pixels[:, 1]), pixels[:, 2])
    # Exclude pure white, which is padding or an unscanned area rather than scanned background.
    background = pixels[
        (min_channel >= _MIN_BACKGROUND_LEVEL)
        & (max_channel - min_channel <= 16)
        & (min_channel < 255)
    ]
    return (
        np.median(background, axis=0) if len(background) > 0.02 * len(pixels) else np.full(3, 255.0)
    )


def detect_ink(red: np.ndarray, green: np.ndarray) -> np.ndarray:
    """Return the mask of green and blue ink. Both stains transmit at least as much red as green."""
    return cv2.subtract(green, red) > 30


def _detect_stained_pixels(image: Pixels, min_chroma: float) -> np.ndarray:
    background = _estimate_background_color(image.rgb)
    red, green, blue = (
        cv2.convertScaleAbs(image.channel(name), alpha=255 / white_level)
        for name, white_level in zip(("red", "green", "blue"), background, strict=True)
    )
    min_channel, max_channel = (
        cv2.min(cv2.min(red, green), blue),
        cv2.max(cv2.max(red, green), blue),
    )
    is_dark = (min_channel < 240) & (max_channel > 20)
    if all(np.array_equal(image.channel("green"), image.channel(name)) for name in ("red", "blue")):
        return is_dark  # a grayscale image has no chroma
    return is_dark & (max_channel - min_channel >= min_chroma) & ~detect_ink(red, green)


def _apply_otsu_threshold(channel: np.ndarray, background_range: tuple[int, int]) -> np.ndarray:
    """Return Otsu's upper class, unless both classes are background or both are tissue.

    Values below ``background_range[0]`` are certainly background, and values above
    ``background_range[1]`` are certainly tissue.
    """
    is_upper = channel > cv2.threshold(channel, 0, 1, cv2.THRESH_OTSU)[0]
    if is_upper.all() or not is_upper.any():
        return channel > background_range[1]
    lower_mean, upper_mean = channel[~is_upper].mean(), channel[is_upper].mean()
    if lower_mean > background_range[1]:
        return channel > background_range[0]
    return (
        is_upper
        if upper_mean - lower_mean > background_range[1] - background_range[0]
        else channel > background_range[1]
    )


def _apply_morphology(mask: np.ndarray, operation: int, kernel_size: int) -> np.ndarray:
    return (
        cv2.morphologyEx(
            mask.view(np.uint8), operation, np.ones((kernel_size, kernel_size), np.uint8)
        )
        > 0
    )


def _fill_holes(mask: np.ndarray) -> np.ndarray:
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(
        (~mask).view(np.uint8), connectivity=4
    )
    is_hole = statistics[:, cv2.CC_STAT_AREA] <= _MAX_HOLE_AREA
    is_hole[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = False
    return mask | is_hole[labels]


def _apply_hysteresis(weak: np.ndarray, strong: np.ndarray) -> np.ndarray:
    """Return the connected components of `weak` that contain a pixel of `strong`."""
    count, labels = cv2.connectedComponents(weak.view(np.uint8))
    return (np.bincount(labels[strong], minlength=count) > 0)[labels]
