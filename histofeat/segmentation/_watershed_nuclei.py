"""The default nucleus segmenter."""

from typing import NamedTuple

import cv2
import numpy as np

from histofeat._cache import CacheOption
from histofeat._data import Pixels
from histofeat._utils import check_number, check_positive
from histofeat.base import Segmenter

from ._connected_components import fill_small_holes, keep_largest_components, sum_by_label
from ._contours import fit_contours, rasterize_contours
from ._filters import blur_image, halve_image, resample_to_mpp
from ._nuclear_stain import DEFAULT_MIN_CONTRAST, NuclearStain, get_nuclear_stain
from ._objects import Objects
from ._watershed import compute_distance_transform, compute_watershed

# Images are resampled so that a typical nucleus has this diameter. All sizes here are in pixels.
_WORKING_DIAMETER = 14
_MAX_HOLE_AREA = 200
_OPENING_FOOTPRINT = cv2.getStructuringElement(cv2.MORPH_RECT, (5, 5))
_OPENING_FOOTPRINT[::4, ::4] = 0
_SPLIT_DEPTH = 0.2


class WatershedNuclei(Segmenter):
    """Segment nuclei in H&E, without training.

    Hematoxylin is thresholded locally, and a watershed separates touching nuclei. A smooth contour
    is then fitted to the stain's edges around each candidate, and kept if those edges are sharp.

    Parameters
    ----------
    diameter : float, default 7
        The diameter of a typical nucleus, in µm. Nuclei of 0.5 to 3 times that are detected.
    min_area : float, default 7
        The minimum area of a nucleus, in µm².
    min_contrast : float, default 18
        The minimum expected contrast between nuclei and other tissue, on a scale of 0 to 255. It
        prevents false detections in stroma without nuclei. Lower it for faded slides.
    min_sharpness : float, default 0.38
        The minimum edge score of a nucleus, from 0 to 1. Lower it for blurred images.
    cache : bool or path, default True
        Cache label maps in memory (True), in this directory, or not at all (False).
    n_jobs : int, optional
        The number of threads. See `histofeat.features.Extractor`.

    Examples
    --------
    >>> from histofeat.io import Tile
    >>> y, x = np.mgrid[-20:20, -30:30]
    >>> is_nucleus = np.hypot(abs(x) - 7, y)[..., None] < 8  # two touching disks
    >>> image = np.uint8(np.where(is_nucleus, (90, 50, 140), (225, 160, 200)))
    >>> np.unique(WatershedNuclei().transform([Tile(image, mpp=0.5)])[0])
    array([0, 1, 2], dtype=int32)
    """

    needs_scale = True

    def __init__(
        self,
        *,
        diameter: float = 7.0,
        min_area: float = 7.0,
        min_contrast: float = DEFAULT_MIN_CONTRAST,
        min_sharpness: float = 0.38,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.diameter = diameter
        self.min_area = min_area
        self.min_contrast = min_contrast
        self.min_sharpness = min_sharpness
        self.cache = cache
        self.n_jobs = n_jobs

    def _check_params(self) -> None:
        check_positive("diameter", self.diameter)
        check_number("min_area", self.min_area, 0)
        check_number("min_contrast", self.min_contrast, 1, 255)
        check_number("min_sharpness", self.min_sharpness, 0, 1)

    def segment(self, image: Pixels) -> np.ndarray:
        """Segment one image.

        Parameters
        ----------
        image : Pixels
            The decoded image.

        Returns
        -------
        int32 array of shape (height, width)
            A label map with nuclei labeled from 1.
        """
        mpp = float(self.diameter) / _WORKING_DIAMETER
        rgb = resample_to_mpp(image, mpp)
        resampled = image if rgb is image.rgb else Pixels(rgb)
        nuclear_stain = get_nuclear_stain(resampled, float(self.min_contrast))
        if (result := find_nucleus_candidates(nuclear_stain)) is None:
            return np.zeros(image.shape, np.int32)
        label_map, stain, local_contrast = result
        candidates = Objects(label_map)
        _, margin_sums = sum_by_label(label_map, nuclear_stain.color_margin, len(candidates) + 1)
        is_selected = (margin_sums[1:] > 0) & (candidates.pixel_counts * mpp**2 >= self.min_area)

        region_score = cv2.addWeighted(stain, 0.5, local_contrast, 0.5, -0.12, dst=local_contrast)
        centers = candidates.centers[is_selected]
        contours, scores = fit_contours(
            stain,
            region_score,
            candidates.label_map,
            candidates.labels[is_selected],
            centers,
            candidates.compute_covariances()[is_selected],
        )
        order = np.argsort(-scores, kind="stable")[: np.sum(scores >= self.min_sharpness)]
        # Rasterizing at the original scale keeps the contours smooth.
        y_scale, x_scale = np.divide(image.shape, stain.shape)
        vertices, seeds = (
            x_scale * (points.real + 0.5) + 1j * y_scale * (points.imag + 0.5)
            for points in (contours[order], centers[order] @ [1, 1j])
        )
        labels = rasterize_contours(vertices - (0.5 + 0.5j), seeds, *image.shape)
        return keep_largest_components(labels, self.min_area / image.known_mpp**2)


class NucleusCandidates(NamedTuple):
    """The thresholded and split regions of a nuclear stain, and the maps that they come from."""

    label_map: np.ndarray
    stain: np.ndarray  # denoised
    local_contrast: np.ndarray


def find_nucleus_candidates(nuclear_stain: NuclearStain) -> NucleusCandidates | None:
    """Threshold and split `nuclear_stain`. Return None if the image cannot contain a nucleus."""
    stain, color_margin = nuclear_stain
    if min(stain.shape) < len(_OPENING_FOOTPRINT) or color_margin.max() <= 0:
        return None
    stain = blur_image(stain, 0.55)
    local_contrast = _subtract_local_threshold(stain)
    return NucleusCandidates(_label_candidates(local_contrast > 0, stain), stain, local_contrast)


def _subtract_local_threshold(stain: np.ndarray) -> np.ndarray:
    """Return a map that is positive in nuclei, including pale, textured and crowded ones."""
    # Without the lower bound, the edge of a gap in the tissue would exceed its local threshold.
    stain = np.maximum(stain, -1)
    buffer = blur_image(stain, 1.5)  # It is reused, as allocation costs as much as the arithmetic.
    coarse, texture = halve_image(stain), halve_image(cv2.absdiff(stain, buffer, buffer))
    local_mean = 1.5 * blur_image(coarse, 2.2) + 0.65 * blur_image(coarse, 8)
    threshold = cv2.resize(local_mean - blur_image(texture, 1.4) + 0.31, stain.shape[::-1], buffer)
    return cv2.addWeighted(stain, 2.5, threshold, -1, 0, stain)


def _label_candidates(mask: np.ndarray, stain: np.ndarray) -> np.ndarray:
    """Fill the pale centers of nuclei, remove fibers by opening, and split at constrictions."""
    filled = fill_small_holes(mask, _MAX_HOLE_AREA).view(np.uint8)
    mask = cv2.morphologyEx(filled, cv2.MORPH_OPEN, _OPENING_FOOTPRINT).view(bool)
    height = compute_distance_transform(mask)
    blur_image(cv2.scaleAdd(stain, 0.8, height, height), 0.9, out=height)
    return compute_watershed(height, mask, _SPLIT_DEPTH)
