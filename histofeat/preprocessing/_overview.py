"""A slide's overview: the downsampled image in which tissue coverage is measured."""

import math
import os

import cv2
import numpy as np
import shapely
from PIL import Image
from scipy import ndimage

from histofeat._cache import raise_for_row
from histofeat._data import Tile
from histofeat.io import Slide

_MAX_OVERVIEW_SIZE = 3200
_MIN_OVERVIEW_SIZE = 512


def as_slide(item: object, row: int, step: str) -> Slide:
    """Return `item`, a slide or an image, as a `Slide`. Errors name `row` and `step`."""
    if isinstance(item, Slide):
        return item
    if not isinstance(item, str | os.PathLike | np.ndarray | Image.Image | Tile):
        raise TypeError(f"{step} takes slides or images, and row {row} is {item!r:.60}.")
    try:
        return Slide(item)
    except (OSError, ValueError) as error:
        raise_for_row(error, row, Tile(item).source)


def compute_overview_downsample(slide: Slide) -> int:
    """Return the overview's downsample factor: a power of two, to match a pyramid level."""
    long_side = max(slide.shape)
    required_level = math.ceil(math.log2(long_side / _MAX_OVERVIEW_SIZE))
    # A factor of 8 still resolves tissue. A plain image is reduced only to fit the maximum size.
    preferred_level = (
        0 if slide.is_plain_image else min(3, math.floor(math.log2(long_side / _MIN_OVERVIEW_SIZE)))
    )
    return 2 ** max(0, required_level, preferred_level)


def get_overview(slide: Slide) -> Tile:
    """Return the slide's overview as a lazy tile."""
    return slide.whole(compute_overview_downsample(slide))


def restrict_mask(mask: np.ndarray, geometry: shapely.Geometry, downsample: float) -> np.ndarray:
    """Return the pixels of an overview `mask` whose centers are inside the level-0 `geometry`."""
    restricted = np.zeros(mask.shape, bool)
    for polygon in shapely.get_parts(geometry):
        if polygon.is_empty:
            continue
        left, top, right, bottom = (max(0, int(edge / downsample)) for edge in polygon.bounds)
        window = slice(top, bottom + 1), slice(left, right + 1)
        y, x = np.nonzero(mask[window])
        shapely.prepare(polygon)
        is_inside = shapely.contains_xy(
            polygon, (left + x + 0.5) * downsample, (top + y + 0.5) * downsample
        )
        restricted[window][y[is_inside], x[is_inside]] = True
    return restricted


def compute_coverage(mask: np.ndarray, boxes: np.ndarray, downsample: float) -> np.ndarray:
    """Return the fraction of each level-0 box (x, y, width, height) that `mask` covers."""
    # Interpolating the integral image weights each border pixel by its area inside the box.
    integral_image = cv2.integral(np.not_equal(mask, 0).view(np.uint8))
    mask_size = np.array(mask.shape[::-1])
    top_left = np.clip(boxes[:, :2] / downsample, 0, mask_size)
    bottom_right = np.clip((boxes[:, :2] + boxes[:, 2:]) / downsample, 0, mask_size)

    def interpolate_integral(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(integral_image, [y, x], np.float64, order=1, mode="nearest")

    covered_areas = (
        interpolate_integral(*bottom_right.T)
        + interpolate_integral(*top_left.T)
        - interpolate_integral(top_left[:, 0], bottom_right[:, 1])
        - interpolate_integral(bottom_right[:, 0], top_left[:, 1])
    )
    return np.round(covered_areas / np.maximum((bottom_right - top_left).prod(axis=1), 1e-9), 6)
