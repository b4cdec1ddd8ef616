"""Color rules that initialize and constrain the four tissue components.

Unconstrained clustering finds four unnamed clusters in any image. These rules give each color an
initial component and a set of allowed components, so that a label has the same meaning in every
image. A component without initial colors stays empty.
"""

from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

from histofeat._data import OPTICAL_DENSITY, Pixels, as_read_only
from histofeat._utils import kernel

_MIN_PIXEL_FRACTION = 0.002  # A smaller fraction of the image is treated as dust or noise.
# The ratio of red to green optical density is 0.07 for pure eosin and 0.93 for pure hematoxylin.
_MAX_STROMA_RATIO = 0.6
_PRIOR_STROMA_DENSITY = np.array([0.3, 0.7])  # red, green


class Component(IntEnum):
    """The labels of `EMLDASegmenter` and `GraphCutSegmenter`.

    Attributes
    ----------
    BACKGROUND : 0
        Glass, lumina and fat.
    NUCLEI : 1
        Tissue that is more purple and much darker than the image's stroma.
    CYTOPLASM : 2
        Tissue that is more purple than the stroma, but not dark.
    STROMA : 3
        All other tissue, including neuropil.

    Examples
    --------
    >>> np.array([0, 1, 3]) == Component.NUCLEI
    array([False,  True, False])
    """

    BACKGROUND = 0
    NUCLEI = 1
    CYTOPLASM = 2
    STROMA = 3


class Palette(NamedTuple):
    """An indexed-color image. It has far fewer colors than pixels, so clustering them is faster."""

    colors: np.ndarray  # (n_colors, 3) uint8
    counts: np.ndarray  # (n_colors,): the pixel count of each color
    color_indices: np.ndarray  # (height, width): each pixel's row of `colors`


def make_palette(image: Pixels) -> Palette:
    """Return the palette of `image` after a 3 × 3 median filter, at six bits per channel."""
    filtered = as_read_only(cv2.medianBlur(image.rgb, 3))
    colors, counts, color_indices = _quantize_colors(filtered.reshape(-1))
    return Palette(colors, counts, color_indices.reshape(image.shape))


@kernel
def _quantize_colors(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # `indices` holds 18-bit color codes at first, and `table` their counts. Both are then reused
    # for the palette indices.
    indices = np.empty(rgb.size // 3, np.uint32)
    for i in range(indices.size):
        indices[i] = (rgb[3 * i] >> 2) << 12 | (rgb[3 * i + 1] >> 2) << 6 | rgb[3 * i + 2] >> 2
    table = np.zeros(1 << 18, np.uint32)
    for i in range(indices.size):
        table[indices[i]] += np.uint32(1)
    codes = np.flatnonzero(table)
    colors, counts = np.empty((codes.size, 3), np.uint8), np.empty(codes.size)
    for row, code in enumerate(codes):
        for channel in range(3):
            colors[row, channel] = (code >> (12 - 6 * channel) & 63) << 2 | 2
        counts[row], table[code] = table[code], row
    for i in range(indices.size):
        indices[i] = table[indices[i]]
    return colors, counts, indices


def initialize_components(colors: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each color's initial label, and its allowed labels as an (n_colors, 4) mask."""
    min_count = _MIN_PIXEL_FRACTION * counts.sum()
    red, green, blue = OPTICAL_DENSITY[colors.T]
    # Both stains absorb green most, whereas dim or tinted illumination does not.
    is_gray = (green < 0.5) & (green - (red + blue) / 2 < 0.04)
    min_green = OPTICAL_DENSITY[255 - _find_robust_minimum(255 - colors[:, 1], counts, min_count)]
    is_glass = (green < 0.12) | (is_gray & (green < min_green + 0.15))
    is_faint = is_gray | (green < 0.25)

    max_red = OPTICAL_DENSITY[_find_robust_minimum(colors[:, 0], counts, min_count)]
    is_light = red < 0.38
    if counts @ is_glass > min_count:
        red, green = (
            density - np.average(density, weights=counts * is_glass) for density in (red, green)
        )
    # Staining differs between laboratories, so the thresholds are relative to the image's stroma.
    ratio = red / np.maximum(green, 0.01)
    stroma_red, stroma_ratio = _estimate_stroma(red, green, ratio, counts * ~is_faint, min_count)
    excess_ratio = np.where(is_faint, 0, ratio - stroma_ratio)
    is_dark = ~is_light & (red > max(1.5 * stroma_red + 0.18, 0.3 * max_red))
    is_cell = (excess_ratio > 0.12) & (excess_ratio * green > 0.05)

    labels = np.where(is_glass, Component.BACKGROUND, Component.STROMA).astype(np.uint8)
    labels[is_cell] = np.where(is_dark[is_cell], Component.NUCLEI, Component.CYTOPLASM)
    allows_nuclei = (excess_ratio > 0) & (red > 1.3 * stroma_red + 0.05)
    allows_cytoplasm = (excess_ratio > 0.06) & ~is_dark
    is_allowed = np.column_stack([is_faint, allows_nuclei, allows_cytoplasm, ~is_glass])
    is_present = np.bincount(labels, counts, len(Component)) > min_count
    is_allowed &= is_present
    # A color whose allowed components are all absent may take any component that is present.
    is_allowed[~is_allowed.any(axis=1)] = is_present
    return labels, is_allowed


def _find_robust_minimum(values: np.ndarray, counts: np.ndarray, ignored_count: float) -> int:
    """Return the minimum of `values` after dropping the lowest `ignored_count` pixels."""
    return int(np.searchsorted(np.bincount(values, counts).cumsum(), ignored_count))


def _estimate_stroma(
    red: np.ndarray, green: np.ndarray, ratio: np.ndarray, counts: np.ndarray, prior_count: float
) -> tuple[float, float]:
    """Return the red density and the red/green ratio of the tissue with a below-average `ratio`.

    `prior_count` pixels of typical stroma are added, for images that contain only nuclei.
    """
    counts = counts * ((ratio < 0.55) | (red < 0.9))  # Other colors are nuclear in any image.
    counts *= ratio <= counts @ ratio / max(counts.sum(), 1) + 1e-9
    sums = np.array([counts @ red, counts @ green]) + prior_count * _PRIOR_STROMA_DENSITY
    stroma_ratio = min(sums[0] / sums[1], _MAX_STROMA_RATIO)
    return stroma_ratio * sums[1] / (counts.sum() + prior_count), stroma_ratio
