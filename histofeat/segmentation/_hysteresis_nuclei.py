"""Nucleus segmentation by top-hat filtering and hysteresis thresholding."""

import cv2
import numpy as np

from histofeat._cache import CacheOption
from histofeat._data import Pixels
from histofeat._utils import check_number
from histofeat.base import Segmenter

from ._connected_components import fill_small_holes, keep_labels, sum_by_label
from ._filters import blur_image, resample_to_mpp
from ._nuclear_stain import measure_nuclear_stain

_WORKING_MPP = 0.5
_MAX_HOLE_AREA = 50  # µm²


class HysteresisNuclei(Segmenter):
    """Segment nuclear material in H&E with a top-hat filter and two thresholds.

    Touching nuclei form one object. To count or measure nuclei, use `WatershedNuclei`.

    Parameters
    ----------
    max_diameter : float, default 20
        The width of the top-hat filter, in µm. Wider stained regions are treated as background.
    low, high : float, default 0.4 and 0.7
        A connected region whose top-hat response exceeds `low` is kept if any of its pixels exceeds
        `high`. A response of 1 is the image's contrast between nuclei and other tissue.
    min_area : float, default 6
        The minimum area of an object, in µm².
    cache : bool or path, default True
        Cache label maps in memory (True), in this directory, or not at all (False).
    n_jobs : int, optional
        The number of threads. See `histofeat.features.Extractor`.

    Examples
    --------
    >>> from histofeat.io import Tile
    >>> is_nucleus = np.hypot(*np.mgrid[-30:30, -30:30])[..., None] < 8
    >>> image = np.uint8(np.where(is_nucleus, (90, 50, 140), (225, 160, 200)))
    >>> HysteresisNuclei().transform([Tile(image, mpp=0.5)])[0][30, ::15]
    array([0, 0, 1, 0], dtype=int32)
    """

    needs_scale = True

    def __init__(
        self,
        *,
        max_diameter: float = 20.0,
        low: float = 0.4,
        high: float = 0.7,
        min_area: float = 6.0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.max_diameter = max_diameter
        self.low = low
        self.high = high
        self.min_area = min_area
        self.cache = cache
        self.n_jobs = n_jobs

    def _check_params(self) -> None:
        check_number("max_diameter", self.max_diameter, 1, 200)
        check_number("high", self.high, check_number("low", self.low, 0))
        check_number("min_area", self.min_area, 0)

    def segment(self, image: Pixels) -> np.ndarray:
        """Segment one image.

        Parameters
        ----------
        image : Pixels
            The decoded image.

        Returns
        -------
        int32 array of shape (height, width)
            A label map with objects labeled from 1.
        """
        stain, color_margin = measure_nuclear_stain(resample_to_mpp(image, _WORKING_MPP))
        footprint = np.ones((round(self.max_diameter / _WORKING_MPP) | 1,) * 2, np.uint8)
        # Without the lower bound, gaps in the tissue would lower the estimated background.
        smoothed = np.maximum(blur_image(stain, 1.2), -0.4)
        response = cv2.morphologyEx(smoothed, cv2.MORPH_TOPHAT, footprint)
        response = cv2.resize(response * (color_margin > 0), image.shape[::-1])
        pixel_area = image.known_mpp**2
        mask = fill_small_holes(response > self.low, _MAX_HOLE_AREA / pixel_area)
        label_count, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
        pixel_counts, high_counts = sum_by_label(labels, response > self.high, label_count)
        return keep_labels(labels, (high_counts > 0) & (pixel_counts * pixel_area >= self.min_area))
