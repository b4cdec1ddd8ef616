"""Tile quality scores: background, pen marks, tissue folds and blur."""

from functools import partial

import cv2
import numpy as np

from histofeat._cache import (
    CacheOption,
    Measurement,
    compute_fingerprint,
    compute_per_row,
    open_store,
)
from histofeat._data import ImageRows, Pixels, as_tiles, compute_scaled_size, resize_image
from histofeat._utils import check_number
from histofeat.base import Extractor

from ._tissue import detect_ink

FAULTS = ("blank", "pen", "fold", "blur")
_FINEST_MPP = 0.5  # finer scans add little detail, and would all be scored as blurred
_FOLD_WIDTH = 16.0  # µm: wider than a nucleus


class TileQuality(Extractor):
    """Score each tile for background, pen marks, folds and blur, from 0 (best) to 1 (worst).

    ``TileSampler(quality=TileQuality())`` rejects the tiles with a score above its threshold.
    Tiles of unknown scale are scored as if they had 0.5 µm per pixel.

    Parameters
    ----------
    max_blank : float, default 0.9
        The maximum fraction of pixels that are bright and nearly gray.
    max_pen : float, default 0.05
        The maximum fraction of pixels covered by green, blue or black ink.
    max_fold : float, default 0.1
        The maximum fraction of pixels in dark regions that are at least 16 µm wide, and have a
        higher optical density than the tile's other tissue.
    max_blur : float, default 0.8
        The maximum fraction of the tissue's gradient magnitude that remains after further blurring.
    min_fold_width : float, default 24
        A tile of known scale is rejected as a fold only if it also exceeds `max_fold` in regions of
        this width, from 16 to 200 µm. A layer of epithelial nuclei is as dark, but narrower.
    cache, n_jobs
        See `histofeat.features.Extractor`.

    Examples
    --------
    >>> TileQuality().faults([np.full((64, 64, 3), 240, np.uint8)]).tolist()
    ['blank']
    """

    depends_on_scale = False

    def __init__(
        self,
        *,
        max_blank: float = 0.9,
        max_pen: float = 0.05,
        max_fold: float = 0.1,
        max_blur: float = 0.8,
        min_fold_width: float = 24.0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.max_blank = max_blank
        self.max_pen = max_pen
        self.max_fold = max_fold
        self.max_blur = max_blur
        self.min_fold_width = min_fold_width
        super().__init__(cache=cache, n_jobs=n_jobs)

    def __setstate__(self, state: dict[str, object]) -> None:
        # A saved model without this parameter must reject the same tiles as in its training.
        super().__setstate__({"min_fold_width": _FOLD_WIDTH} | state)

    def _check_params(self) -> None:
        check_number("min_fold_width", self.min_fold_width, _FOLD_WIDTH, 200)
        self._check_thresholds()

    def feature_names(self) -> tuple[str, ...]:
        return FAULTS

    def describe_columns(self) -> dict[str, str]:
        return {
            "blank": "blank glass (fraction of the area)",
            "pen": "pen marks (fraction of the area)",
            "fold": "tissue folds (fraction of the area)",
            "blur": "blur (fraction of the gradient that remains after further blurring)",
        }

    def extract(self, image: Pixels) -> np.ndarray:
        return _compute_scores(image, _FOLD_WIDTH)

    def faults(self, X: ImageRows) -> np.ndarray:
        """Return the name of each tile's first score that exceeds its threshold.

        Parameters
        ----------
        X : sequence of images
            The images: arrays, paths, PIL images or tiles.

        Returns
        -------
        array of str, of shape (n_images,)
            "blank", "pen", "fold" or "blur", or "" for an acceptable tile.
        """
        tiles, fold_index = as_tiles(X, "TileQuality"), FAULTS.index("fold")
        scores = np.array(self.transform(tiles))
        rows = np.flatnonzero(
            (scores[:, fold_index] > self.max_fold)
            & np.array([bool(tile.mpp) for tile in tiles], bool)
        )
        compute_scores = partial(_compute_scores, fold_width=self.min_fold_width)
        key = compute_fingerprint([_compute_scores, self.min_fold_width])
        wide_fold_scores = compute_per_row(
            [Measurement(compute_scores, key, open_store(self.cache))] * len(rows),
            [tiles[row] for row in rows],
            n_jobs=self.n_jobs,
            description="Measuring folds",
        )
        scores[rows, fold_index] = [values[fold_index] for values in wide_fold_scores]
        exceeds_threshold = scores > self._check_thresholds()
        return np.where(
            exceeds_threshold.any(axis=1), np.array(FAULTS)[exceeds_threshold.argmax(axis=1)], ""
        )

    def _check_thresholds(self) -> list[float]:
        return [check_number(f"max_{name}", getattr(self, f"max_{name}"), 0, 1) for name in FAULTS]


def _compute_scores(image: Pixels, fold_width: float) -> np.ndarray:
    """Return the score for each of `FAULTS`. A fold is at least `fold_width` µm wide."""
    image = _remove_oversampling(image)
    red, green, blue = (image.channel(name) for name in ("red", "green", "blue"))
    min_channel, max_channel = (
        cv2.min(cv2.min(red, green), blue),
        cv2.max(cv2.max(red, green), blue),
    )
    is_gray = max_channel - min_channel <= 16
    is_blank = is_gray & (min_channel >= 190)
    mpp = image.mpp or _FINEST_MPP
    width, min_width = (max(1, round(length / mpp)) for length in (_FOLD_WIDTH, fold_width))
    is_pen = _remove_thin_regions(
        detect_ink(red, green) | (is_gray & (max_channel < 80)), max(1, width // 4)
    )
    is_fold = _detect_folds(image.channel("gray"), ~is_blank & ~is_pen, width, min_width)
    fractions = [np.count_nonzero(mask) / mask.size for mask in (is_blank, is_pen, is_fold)]
    return np.array([*fractions, _compute_blur_score(image.channel("gray"), ~is_blank)])


def _remove_oversampling(image: Pixels) -> Pixels:
    """Downsample an interpolated or very finely scanned image, which would be scored as blurred."""
    if image.mpp is None:
        return image
    source_mpp = image.mpp / min(getattr(image.tile and image.tile.source, "downsample", 1), 1)
    mpp = max(_FINEST_MPP, source_mpp)
    if image.mpp > 0.9 * mpp:
        return image
    return Pixels(
        resize_image(
            image.rgb, compute_scaled_size(image.shape[1], image.shape[0], mpp / image.mpp)
        ),
        mpp,
    )


def _remove_thin_regions(mask: np.ndarray, width: int) -> np.ndarray:
    """Return the regions of `mask` that are at least `width` pixels wide."""
    square = np.ones((width | 1, width | 1), np.uint8)
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, square, borderValue=0) > 0


def _detect_folds(gray: np.ndarray, tissue: np.ndarray, width: int, min_width: int) -> np.ndarray:
    """Return wide regions that have 1.3 times the median optical density, or are nearly black."""
    smoothed = cv2.blur(gray, (width // 2 | 1, width // 2 | 1))
    sample = smoothed[::4, ::4][tissue[::4, ::4]]
    threshold = np.clip(255 * (np.median(sample) / 255) ** 1.3, 40, 110) if sample.size else 0
    return _remove_thin_regions(smoothed < int(threshold), min_width) & tissue


def _compute_blur_score(gray: np.ndarray, tissue: np.ndarray) -> float:
    """Return the gradient ratio after to before blurring, which is independent of contrast."""
    if not tissue.any():
        return 0.0
    # Suppress sensor noise, which would be measured as detail.
    denoised = cv2.GaussianBlur(gray.astype(np.float32), (3, 3), 0)
    original_energy, blurred_energy = (
        sum(
            cv2.norm(
                cv2.Sobel(image, -1, dx, 1 - dx, ksize=1), cv2.NORM_L2SQR, tissue.view(np.uint8)
            )
            for dx in (0, 1)
        )
        for image in (denoised, cv2.GaussianBlur(denoised, (7, 7), 1.5))
    )
    return min(1.0, np.sqrt(blurred_energy / original_energy)) if original_energy > 0 else 1.0
