"""The per-pixel features of `TrainableSegmenter`."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from histofeat._data import Pixels

from ._filters import blur_image
from ._nuclear_stain import DARKNESS, measure_nuclear_stain
from ._watershed_nuclei import WatershedNuclei


def find_boundaries(labels: np.ndarray) -> np.ndarray:
    """Return the mask of pixels that have an 8-neighbor with a different label."""
    return cv2.morphologyEx(labels.astype(float), cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0


def compute_pixel_features(
    rgb: np.ndarray, sigmas: Sequence[float], output: str
) -> list[np.ndarray]:
    """Return one flat float32 array per feature. `sigmas` are in pixels."""
    return [plane.reshape(-1) for plane in _iter_feature_planes(rgb, sigmas, output)]


def _iter_feature_planes(
    rgb: np.ndarray, sigmas: Sequence[float], output: str
) -> Iterator[np.ndarray]:
    darkness, (stain, color_margin) = cv2.LUT(rgb, DARKNESS), measure_nuclear_stain(rgb)
    if output == "instance":
        # Local contrast identifies objects, whereas absolute color would identify the slide.
        darkness = darkness - blur_image(darkness, 4 * max(sigmas))
        # The default segmentation adds object-level shape, which local filters cannot provide.
        nuclei = WatershedNuclei().segment(Pixels(rgb, 0.5))
        foreground = (nuclei > 0).astype(np.float32)
        yield from (blur_image(foreground, 0.7), blur_image(foreground, 2.5))
        yield blur_image(find_boundaries(nuclei).astype(np.float32), 1)
    red, green, blue = cv2.split(darkness)
    texture = np.abs(stain - blur_image(stain, 1.5))
    for sigma in sigmas:
        smoothed = blur_image(stain, sigma)
        dx, dy, dxx, dxy, dyy = (
            cv2.Sobel(smoothed, -1, *order) for order in [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
        )
        yield from (smoothed, np.sqrt(dx**2 + dy**2))
        half_trace, half_gap = (dxx + dyy) / 2, np.sqrt(((dxx - dyy) / 2) ** 2 + dxy**2)
        yield from (half_trace + half_gap, half_trace - half_gap)  # the Hessian's eigenvalues
        yield blur_image(texture, 1.5 * sigma)
        yield from (blur_image(green, sigma), blur_image(blue - green, sigma))
    smoothed = blur_image(stain, min(sigmas))
    for diameter in (5, 9):
        footprint = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))
        for operation in (cv2.MORPH_OPEN, cv2.MORPH_CLOSE, cv2.MORPH_DILATE):
            yield cv2.morphologyEx(smoothed, operation, footprint)
    yield from (blur_image(red, min(sigmas)), blur_image(red, max(sigmas)))
    yield from (blur_image(stain, 3 * max(sigmas)), color_margin)
