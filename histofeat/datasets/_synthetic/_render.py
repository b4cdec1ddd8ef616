"""Render a synthetic section from its stain concentrations, by the Beer-Lambert law."""

import math
from collections.abc import Iterator

import cv2
import numpy as np
import shapely
from scipy import fft

from ._ellipses import draw_ellipses
from ._layout import FiberField
from ._truth import SyntheticTruth

_COARSEST_MPP = 0.5  # coarser images are averaged from finer ones, as in a sensor
_BLUR_SIGMA = 0.22  # µm
_TEXEL, _TEXELS = 0.3, 512  # µm, and the period of the textures
_BLOCK_SIZE = 512
_SUBPIXEL_BITS = 6

# For each zone, then for hematoxylin and eosin: the mean, and the weights of fibers and grain.
_ZONES = np.zeros((256, 2, 3), np.float32)
_GLASS, _STROMA, _TUMOR, _EPITHELIUM = range(4)
_ZONES[_STROMA] = [[0.035, -0.035, 0.025], [0.62, 0.26, 0.07]]
_ZONES[_TUMOR] = [[0.14, -0.02, 0.05], [0.58, 0.13, 0.11]]
_ZONES[_EPITHELIUM] = [[0.27, 0, 0.06], [0.48, 0, 0.09]]
_MIN_CONCENTRATIONS = (0.025, 0.02)  # of each stain, since glass is never pure white
# Hematoxylin in each kind of nucleus, and how much darker its border is than its center.
_NUCLEUS_STAINING = np.array([[1.55, 0.2], [1.45, 0.35], [1.5, 0.1], [2.2, 0]])


class SlideRenderer:
    """Renders one slide block by block, so that the whole image is never in memory."""

    def __init__(
        self,
        truth: SyntheticTruth,
        strengths: np.ndarray,
        fiber_field: FiberField,
        rng: np.random.Generator,
    ) -> None:
        self._truth, self._fiber_field = truth, fiber_field
        self._oversampling = math.ceil(truth.mpp / _COARSEST_MPP)
        self._absorbance = -(truth.stains * strengths[:, None]).T
        self._fibers = _generate_texture([(9, 0.55, 1), (22, 2.2, 0.8)], rng)
        self._grain = _generate_texture([(0.4, 0.4, 1), (1.6, 1.6, 0.6)], rng)
        self._nuclei = _NUCLEUS_STAINING[truth.nuclei["kind"].cat.codes].astype(np.float32)
        self._nuclei[:, 0] *= rng.lognormal(0, 0.12, len(self._nuclei))
        shapes = [truth.tissue, *shapely.get_parts(truth.tumor), *truth.glands, *truth.lumens]
        counts = [1, shapely.get_num_geometries(truth.tumor), len(truth.glands), len(truth.lumens)]
        self._zones = np.repeat([_STROMA, _TUMOR, _EPITHELIUM, _GLASS], counts)
        self._shapes = shapely.STRtree(shapes)

    def iter_strips(self, size: int) -> Iterator[np.ndarray]:
        """Yield a square image of `size` pixels as RGB strips, from the top."""
        block = _BLOCK_SIZE // self._oversampling
        starts = range(0, size, block)
        for y in starts:
            yield np.hstack(
                [self._render_block(x, y, block)[: size - y, : size - x] for x in starts]
            )

    def _render_block(self, x: int, y: int, size: int) -> np.ndarray:
        oversampling = self._oversampling
        sigma = _BLUR_SIGMA * oversampling / self._truth.mpp
        margin = math.ceil(3 * sigma)
        corner = (x - margin / oversampling, y - margin / oversampling)
        concentrations = self._compute_concentrations(
            corner, size * oversampling + 2 * margin, 1 / oversampling
        )
        concentrations = cv2.GaussianBlur(concentrations, (2 * margin + 1,) * 2, sigma)
        concentrations = concentrations[margin:-margin, margin:-margin]
        light = cv2.exp(cv2.transform(concentrations, self._absorbance))
        rgb = cv2.convertScaleAbs(light, alpha=255)
        return cv2.resize(rgb, (size, size), interpolation=cv2.INTER_AREA)

    def _compute_concentrations(
        self, corner: tuple[float, float], size: int, step: float
    ) -> np.ndarray:
        """Return hematoxylin and eosin on a square grid with `step` level-0 pixels between."""
        x, y = ((start + (np.arange(size) + 0.5) * step) * self._truth.mpp for start in corner)
        cos, sin = self._fiber_field.normal
        across = (
            self._fiber_field.compute_distance_term(0, x),
            self._fiber_field.compute_distance_term(1, y),
        )
        fibers = _sample_texture(self._fibers, (-sin * x, cos * y), across)
        grain = _sample_texture(self._grain, (0.8 * x, 0.6 * y), (-0.6 * x, 0.8 * y))
        zones = self._draw_zone_map(corner, size, step)
        hematoxylin, eosin = (
            cv2.LUT(zones, mean)
            + cv2.LUT(zones, fiber_weight) * fibers
            + cv2.LUT(zones, grain_weight) * grain
            for mean, fiber_weight, grain_weight in _ZONES.transpose(1, 2, 0).copy()
        )
        rows, ellipses = self._truth._find_nuclei(corner, (size, size), step)
        labels, radius = draw_ellipses(ellipses, size, size)
        inside = np.flatnonzero(labels > 0)
        darkness, border_contrast = self._nuclei[rows].T.take(labels.take(inside) - 1, axis=1)
        chromatin = 1 + border_contrast * (radius.take(inside) - 0.5) + 0.14 * grain.take(inside)
        hematoxylin.put(inside, darkness * chromatin)
        eosin.put(inside, 0)
        return cv2.merge(
            [
                np.maximum(hematoxylin, _MIN_CONCENTRATIONS[0]),
                np.maximum(eosin, _MIN_CONCENTRATIONS[1]),
            ]
        )

    def _draw_zone_map(self, corner: tuple[float, float], size: int, step: float) -> np.ndarray:
        zones = np.full((size, size), _GLASS, np.uint8)
        window = shapely.box(*corner, *np.add(corner, size * step))
        for index in np.sort(self._shapes.query(window)):
            contour = (shapely.get_coordinates(self._shapes.geometries[index]) - corner) / step
            points = np.rint((contour - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
            cv2.fillPoly(zones, [points], int(self._zones[index]), shift=_SUBPIXEL_BITS)
        return zones


def _generate_texture(
    scales: list[tuple[float, float, float]], rng: np.random.Generator
) -> np.ndarray:
    """Return periodic noise of unit variance, from (width, height, weight) of its components."""
    fx, fy = 2 * np.pi * fft.rfftfreq(_TEXELS, _TEXEL), 2 * np.pi * fft.fftfreq(_TEXELS, _TEXEL)
    gain = sum(
        weight
        * np.sqrt(width * height)
        * np.outer(np.exp(-((fy * height) ** 2) / 2), np.exp(-((fx * width) ** 2) / 2))
        for width, height, weight in scales
    )
    noise = fft.irfft2(fft.rfft2(rng.normal(size=(_TEXELS, _TEXELS))) * gain)
    noise = ((noise - noise.mean()) / noise.std()).astype(np.float32)
    # `_sample_texture` adds two coordinates that are each within one period.
    return np.pad(noise, (0, _TEXELS + 2), mode="wrap")


def _sample_texture(texture: np.ndarray, *coordinates: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Look up a texture at two coordinates in µm, each a term per column plus a term per row."""
    terms = (np.array(coordinates) / _TEXEL % _TEXELS).astype(np.float32)
    return cv2.remap(texture, *(x + y[:, None] for x, y in terms), cv2.INTER_LINEAR)
