"""Hematoxylin intensity, normalized per image so that thresholds hold across laboratories."""

from typing import NamedTuple

import cv2
import numpy as np

from histofeat._data import Pixels, as_read_only
from histofeat._utils import kernel

from ._filters import blur_image, halve_image

# A square-root transform of intensity. Optical density would make the darkest nuclei outliers.
DARKNESS = (255 - np.sqrt(255 * np.arange(256))).astype(np.float32)
# Hematoxylin absorbs red. Eosin and blood absorb some red too, but far more green and blue.
HEMATOXYLIN_WEIGHTS = np.array([1, -0.2, -0.3])
_MIN_GLASS_GREEN = 217
_MIN_NUCLEUS_DARKNESS = 28  # of the red channel: an intensity of 202
_MIN_DARKNESS_NEAR_GLASS = 70  # an intensity of 134, which excludes the membranes of fat cells
# The red/green darkness ratio of a nucleus exceeds that of other tissue by 0.1, within this range.
_RATIO_THRESHOLD_RANGE = 0.35, 0.6
DEFAULT_MIN_CONTRAST = 18.0


class NuclearStain(NamedTuple):
    """Float32 maps with the height and width of one image."""

    stain: np.ndarray  # 0 at the threshold between nuclei and other tissue, which differ by about 1
    color_margin: np.ndarray  # positive where the color is dark and purple enough for a nucleus


def get_nuclear_stain(image: Pixels, min_contrast: float = DEFAULT_MIN_CONTRAST) -> NuclearStain:
    """Return the read-only result of `measure_nuclear_stain`, computed once per image."""
    return image.shared(
        ("nuclear stain", min_contrast),
        lambda: NuclearStain(*map(as_read_only, measure_nuclear_stain(image.rgb, min_contrast))),
    )


def measure_nuclear_stain(
    rgb: np.ndarray, min_contrast: float = DEFAULT_MIN_CONTRAST
) -> NuclearStain:
    """Measure hematoxylin relative to Otsu's threshold of the tissue, for nuclei of about 14 px."""
    darkness = blur_image(cv2.LUT(halve_image(rgb), DARKNESS), 0.5)
    red, green, _ = cv2.split(darkness)
    is_tissue = green > DARKNESS[_MIN_GLASS_GREEN]
    values = blur_image(cv2.transform(darkness, HEMATOXYLIN_WEIGHTS[None]), 0.5)[is_tissue]
    if not values.size:
        return NuclearStain(*(np.full(rgb.shape[:2], value, np.float32) for value in (-0.5, -1)))

    # Clipping at the 20th percentile keeps Otsu's method from splitting off the palest tissue.
    lower_bound = float(np.partition(values, values.size // 5)[values.size // 5])
    values = np.maximum(values - lower_bound, 0)
    quantized = cv2.convertScaleAbs(values, alpha=2)
    otsu_threshold = cv2.threshold(quantized, 0, 1, cv2.THRESH_OTSU)[0]
    is_background = quantized.ravel() <= otsu_threshold
    background = lower_bound + float(values[is_background].mean())
    contrast = 0.0
    if not is_background.all():
        contrast = lower_bound + float(values[~is_background].mean()) - background
    # Otsu's method also splits stroma without nuclei, so `min_contrast` bounds the threshold.
    threshold = max(lower_bound + (otsu_threshold + 0.5) / 2, background + min_contrast / 2)
    stain = _normalize_stain(rgb, background, threshold, max(contrast, min_contrast))

    glass_fraction = blur_image((~is_tissue).astype(np.float32), 8)
    darkness_range = _MIN_DARKNESS_NEAR_GLASS - _MIN_NUCLEUS_DARKNESS
    min_darkness = _MIN_NUCLEUS_DARKNESS + darkness_range * glass_fraction
    background_red, background_green = (
        float(channel[is_tissue][is_background].mean()) for channel in (red, green)
    )
    low, high = _RATIO_THRESHOLD_RANGE
    min_ratio = min(max(background_red / background_green + 0.1, low), high)
    color_margin = red - np.maximum(np.maximum(min_ratio * green, min_darkness), background_red)
    return NuclearStain(stain.reshape(rgb.shape[:2]), cv2.resize(color_margin, rgb.shape[1::-1]))


def _normalize_stain(
    rgb: np.ndarray, background: float, threshold: float, contrast: float
) -> np.ndarray:
    """Return ``(hematoxylin - threshold) / contrast`` for each pixel, as a flat array."""
    tables = np.outer(HEMATOXYLIN_WEIGHTS / contrast, DARKNESS).astype(np.float32)
    tables[0] -= np.float64(threshold / contrast)
    # Glass is bluer than eosin and would score higher, so it is capped at the background value.
    upper_bounds = np.full(256, np.inf, np.float32)
    upper_bounds[_MIN_GLASS_GREEN:] = (background - threshold) / contrast
    return _apply_lookup_tables(as_read_only(rgb).reshape(-1), tables, upper_bounds)


@kernel
def _apply_lookup_tables(
    rgb: np.ndarray, tables: np.ndarray, upper_bounds: np.ndarray
) -> np.ndarray:
    stain = np.empty(rgb.size // 3, np.float32)
    for i in range(stain.size):
        red, green, blue = rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2]
        stain[i] = min(tables[0, red] + tables[1, green] + tables[2, blue], upper_bounds[green])
    return stain
