"""Blurring and resampling that the segmenters share."""

import cv2
import numpy as np

from histofeat._data import Pixels, compute_scaled_size, resize_image
from histofeat.exceptions import HistofeatError

_MAX_UPSAMPLING = 5


def blur_image(image: np.ndarray, sigma: float, out: np.ndarray | None = None) -> np.ndarray:
    """Return a Gaussian blur of `image`. If `sigma` >= 8, it is computed at a lower resolution."""
    if sigma < 8:
        return cv2.GaussianBlur(image, (2 * round(3 * sigma) + 1,) * 2, sigma, out)
    size = image.shape[1], image.shape[0]
    downsampled = cv2.resize(image, compute_scaled_size(*size, 4))
    return cv2.resize(blur_image(downsampled, sigma / 4), size, out)


def halve_image(image: np.ndarray) -> np.ndarray:
    """Return `image` at half its width and height."""
    return cv2.resize(image, compute_scaled_size(image.shape[1], image.shape[0], 2))


def resample_to_mpp(image: Pixels, mpp: float) -> np.ndarray:
    """Return the RGB array of `image` at a scale within 3% of `mpp`."""
    if image.known_mpp > _MAX_UPSAMPLING * mpp:
        raise HistofeatError(
            f"{image.known_mpp:g} µm/px is too coarse for a segmenter that works at {mpp:g} µm/px. "
            f"Provide images at {_MAX_UPSAMPLING * mpp:g} µm/px or finer."
        )
    downsample = mpp / image.known_mpp
    if abs(downsample - 1) < 0.03:  # Resampling by so little would only blur the image.
        return image.rgb
    return resize_image(image.rgb, compute_scaled_size(*image.shape[::-1], downsample))
