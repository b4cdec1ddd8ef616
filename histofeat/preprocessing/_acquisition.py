"""Augmentation that simulates the staining, scanner and compression of other laboratories."""

from functools import cache

import cv2
import numpy as np

from histofeat._data import STANDARD_STAINS, Pixels, Step, resize_cubic
from histofeat._utils import check_number, check_seed, kernel, multiply_add, round_to_uint8

from ._augment import BaseAugmenter
from ._reproducible import compute_gaussian_weights, convolve_separable

# The ranges at strength 1. Those of factors and exponents are sampled log-uniformly.
_ZOOM_RANGE = 0.8, 1.25  # Fixation shrinks tissue, and scanners of equal magnification differ.
_GAMMA_RANGE = 0.8, 1.6  # an exponent of optical density: the scanner's tone curve
_FLARE_RANGE = 1, 20  # in gray levels: stray light, which limits the density of dark nuclei
_STAIN_GAIN_RANGE = 0.7, 1.4  # the concentration and age of each dye
_RESIDUAL_GAIN_RANGE = 0, 1.5  # color that neither dye explains, such as that of blood
_CROSSTALK_STD = 0.12  # the spectra of the dyes and of the camera's filters
_CHANNEL_GAIN_RANGE = 0.8, 1.25  # the scanner's color calibration
_DENSITY_GAIN_RANGE = 0.33, 1.3  # section thickness, and fading, which only lowers the density
_EXPOSURE_RANGE = 0.9, 1.05  # the brightness of glass
_WHITE_BALANCE_RANGE = 0.98, 1.02  # the tint of glass
_BLUR_SIGMA_RANGE = 0.6, 1.8  # in pixels: the point spread function
_SHARPENING_RANGE = -1, 1.5  # -1 is defocus by that blur; above 0 is the scanner's unsharp mask
_NOISE_STD_RANGE = 0, 3  # in gray levels: sensor noise
_JPEG_PROBABILITY = 0.75  # Most slide formats are lossy.
_JPEG_QUALITY_RANGE = 60, 95

_BLUR_RADIUS = 4
_NOISE_TABLE_SIZE = 512
_MAX_JPEG_SIZE = 65500
_RESIDUAL_STAIN = np.cross(*STANDARD_STAINS)
_STAIN_BASIS = np.vstack([STANDARD_STAINS, _RESIDUAL_STAIN / np.linalg.norm(_RESIDUAL_STAIN)])
_INVERSE_STAIN_BASIS = np.linalg.inv(_STAIN_BASIS)


class AcquisitionAugmenter(BaseAugmenter):
    """Change each training image as another laboratory could have stained, scanned and stored it.

    It varies the magnification, tone curve, stain colors and density, white point, focus, noise and
    JPEG compression. Like `Augmenter`, it changes images only in `fit_transform`, and is seeded by
    `random_state` and the image's pixels, so augmented features can be cached.

    A result keeps its `mpp`, since the zoom simulates an unrecorded difference in size. It is never
    larger than its original, and can be 20% smaller.

    Parameters
    ----------
    strength : float, default 1
        The extent of every change, from 0 (images are unchanged) to 1.
    random_state : int, default 0
        The seed of the augmentation. Use a different one for each copy of the training set.

    Examples
    --------
    >>> images = [np.full((40, 40, 3), (200, 120, 180), np.uint8)]
    >>> augmenter = AcquisitionAugmenter()
    >>> np.array_equal(augmenter.fit_transform(images)[0], images[0])
    False
    >>> np.array_equal(augmenter.transform(images)[0], images[0])
    True
    """

    def __init__(self, *, strength: float = 1.0, random_state: int = 0) -> None:
        self.strength = strength
        self.random_state = random_state

    def apply(self, image: Pixels) -> np.ndarray:
        if self.strength == 0:
            return image.rgb
        return simulate_acquisition(image.rgb, image.random(self.random_state), self.strength)

    def _make_step(self) -> Step:
        step = super()._make_step()
        return _AcquisitionStep(step.apply, step.key)

    def _check_params(self) -> None:
        check_number("strength", self.strength, 0, 1)
        check_seed(self.random_state)


class _AcquisitionStep(Step):
    __slots__ = ()


def exclude_acquisition_steps(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """Return the `steps` through which a slide's stains are measured.

    Patches with independent acquisitions have no common stains. An estimate from them would follow
    the darkest patches, and make every training tile paler than any tile at prediction time.
    """
    return tuple(step for step in steps if not isinstance(step, _AcquisitionStep))


def simulate_acquisition(rgb: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    """Return a uint8 RGB image after random changes. `strength` must be above 0."""
    image = _simulate_colors(_simulate_zoom(rgb, rng, strength), rng, strength)
    blur_weights = compute_gaussian_weights(rng.uniform(*_BLUR_SIGMA_RANGE), _BLUR_RADIUS)
    sharpening = np.float32(strength * rng.uniform(*_SHARPENING_RANGE))
    noise_offset = rng.integers(_NOISE_TABLE_SIZE, size=2)
    noise_std = np.float32(strength * rng.uniform(*_NOISE_STD_RANGE))
    blurred = convolve_separable(image, blur_weights, 3)
    rgb = _digitize_image(image, blurred, sharpening, _get_noise_table(), noise_offset, noise_std)
    if rng.random() < strength * _JPEG_PROBABILITY and max(rgb.shape) <= _MAX_JPEG_SIZE:
        return _compress_jpeg(rgb, int(rng.integers(*_JPEG_QUALITY_RANGE, endpoint=True)))
    return rgb


def _sample_factors(
    bounds: tuple[float, float], count: int, rng: np.random.Generator, strength: float
) -> np.ndarray:
    """Return `count` log-uniform samples within `bounds`, raised to the power `strength`."""
    low, high = bounds
    return (low * (high / low) ** rng.random(count)) ** strength


def _simulate_zoom(rgb: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    height, width = rgb.shape[:2]
    zoom = _sample_factors(_ZOOM_RANGE, 1, rng, strength).item()
    if zoom <= 1:
        return resize_cubic(rgb, (round(width * zoom), round(height * zoom)))
    # The crop keeps the pixel count, and so the cost of feature extraction, from growing.
    crop_height, crop_width = round(height / zoom), round(width / zoom)
    top, left = rng.integers(height - crop_height + 1), rng.integers(width - crop_width + 1)
    return resize_cubic(rgb[top : top + crop_height, left : left + crop_width], (width, height))


def _simulate_colors(rgb: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    """Apply a tone curve and a linear map of optical density. Return float32 rows of RGB."""
    gamma = _sample_factors(_GAMMA_RANGE, 1, rng, strength)
    flare = strength * rng.uniform(*_FLARE_RANGE)
    density_table = np.log((255 + flare) / (np.arange(256) + flare)) ** gamma

    stain_gains = _sample_factors(_STAIN_GAIN_RANGE, 2, rng, strength)
    residual_gain = 1 + strength * (rng.uniform(*_RESIDUAL_GAIN_RANGE) - 1)
    mixing = _INVERSE_STAIN_BASIS * [*stain_gains, residual_gain] @ _STAIN_BASIS
    crosstalk = rng.normal(0, strength * _CROSSTALK_STD, (3, 3))
    mixing = mixing @ (np.eye(3) + crosstalk - crosstalk.mean(axis=0))  # Gray stays gray.
    mixing *= _sample_factors(_CHANNEL_GAIN_RANGE, 3, rng, strength)
    mixing *= _sample_factors(_DENSITY_GAIN_RANGE, 1, rng, strength)
    white_gains = rng.uniform(*_EXPOSURE_RANGE) * rng.uniform(*_WHITE_BALANCE_RANGE, 3)

    # A linear map of density is a product of one transmittance for each input channel.
    transmittances = np.exp(-density_table[:, None] * mixing[:, None])
    transmittances[0] *= 255 * white_gains**strength
    intensities = _multiply_transmittances(rgb.reshape(-1), transmittances.astype(np.float32))
    return intensities.reshape(len(rgb), -1)


@kernel
def _multiply_transmittances(rgb: np.ndarray, tables: np.ndarray) -> np.ndarray:
    intensities = np.empty(rgb.size, np.float32)
    for i in range(rgb.size // 3):
        red, green, blue = rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2]
        for channel in range(3):
            intensities[3 * i + channel] = (
                tables[0, red, channel] * tables[1, green, channel] * tables[2, blue, channel]
            )
    return intensities


@kernel
def _digitize_image(
    image: np.ndarray,
    blurred: np.ndarray,
    sharpening: np.float32,
    noise: np.ndarray,
    noise_offset: np.ndarray,
    noise_std: np.float32,
) -> np.ndarray:
    """Apply an unsharp mask, add the periodic `noise`, and round to a uint8 RGB image."""
    out = np.empty(image.shape, np.uint8)
    for y in range(len(image)):
        noise_row = noise[(y + noise_offset[0]) % len(noise)]
        start, noise_start = 0, 3 * noise_offset[1]
        while start < image.shape[1]:
            values, smooth, target = image[y, start:], blurred[y, start:], out[y, start:]
            samples = noise_row[noise_start:]
            for i in range(min(target.size, samples.size)):
                sharpened = multiply_add(sharpening, values[i] - smooth[i], values[i])
                target[i] = round_to_uint8(multiply_add(noise_std, samples[i], sharpened))
            start, noise_start = start + samples.size, 0
    return out.reshape(len(out), -1, 3)


@cache
def _get_noise_table() -> np.ndarray:
    """Return standard normal rows. Reading them is faster than drawing a value per pixel."""
    shape = _NOISE_TABLE_SIZE, 3 * _NOISE_TABLE_SIZE
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def _compress_jpeg(rgb: np.ndarray, quality: int) -> np.ndarray:
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))
