"""Gland segmentation: regions without nuclei that contain a lumen and are lined with nuclei."""

import cv2
import numpy as np
from scipy import ndimage

from histofeat._cache import CacheOption
from histofeat._data import OPTICAL_DENSITY, Pixels
from histofeat._utils import check_number
from histofeat.base import Segmenter

from ._connected_components import fill_small_holes
from ._filters import resample_to_mpp
from ._watershed import compute_distance_transform, compute_watershed

_WORKING_MPP = 2.0  # At this scale, adjacent nuclei merge into a continuous band.
_CLOSING_RADIUS = 7.0  # µm. Gaps of up to twice this width in the lining are closed.
_SPLIT_DEPTH = 16.0  # µm, of the watershed that separates adjacent candidates
_LINING_WIDTH, _MAX_WALL_WIDTH = 3, 15  # pixels at _WORKING_MPP
_MIN_LUMEN_CONTRAST = 0.25  # optical density of cytoplasm above lumen. Fat and tears have none.
_DENSITY = OPTICAL_DENSITY.astype(np.float32)

type BoundingBox = tuple[slice, slice]


class GlandSegmenter(Segmenter):
    """Segment glands in H&E, each with its lumen and its lining of nuclei.

    A candidate is a region without nuclei. It is accepted if its center is paler than its edge,
    cytoplasm lies between that lumen and the nuclei, and the nuclei are denser in the lining than
    beyond it. These conditions exclude fat, tears and glass. A gland's mask is its convex hull,
    unless it is clearly curved or branched. Solid nests without a lumen are not detected.

    Parameters
    ----------
    min_radius : float, default 10
        The minimum radius, in µm, of the largest circle inside the lining.
    min_lining : float, default 0.5
        The minimum fraction of the 6 µm band around a candidate that is nuclear. The threshold is
        raised for a candidate that is small, irregular, cut by the image border, or barely paler at
        its center. Lower values detect more malignant glands, and more false positives.
    cache : bool or path, default True
        Cache label maps in memory (True), in this directory, or not at all (False).
    n_jobs : int, optional
        The number of threads. See `histofeat.features.Extractor`.

    Examples
    --------
    >>> from histofeat.io import Tile
    >>> radius = np.hypot(*np.mgrid[-60:60, -60:60])
    >>> colors = np.uint8([(245, 245, 245), (220, 160, 205), (80, 50, 140), (230, 150, 195)])
    >>> image = colors[np.digitize(radius, [12, 24, 34])]
    >>> GlandSegmenter().transform([Tile(image, mpp=1.0)])[0][60, ::20]
    array([0, 0, 1, 1, 1, 0], dtype=int32)
    """

    needs_scale = True

    def __init__(
        self,
        *,
        min_radius: float = 10.0,
        min_lining: float = 0.5,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.min_radius = min_radius
        self.min_lining = min_lining
        self.cache = cache
        self.n_jobs = n_jobs

    def _check_params(self) -> None:
        check_number("min_radius", self.min_radius, _CLOSING_RADIUS)
        check_number("min_lining", self.min_lining, 0, 1)

    def segment(self, image: Pixels) -> np.ndarray:
        """Segment one image.

        Parameters
        ----------
        image : Pixels
            The decoded image.

        Returns
        -------
        int32 array of shape (height, width)
            A label map with glands labeled from 1. A gland includes its lumen.
        """
        rgb = resample_to_mpp(image, _WORKING_MPP)
        nuclei = _threshold_nuclei(_DENSITY.take(rgb[..., 0]))
        green_density = _DENSITY.take(rgb[..., 1])
        nucleus_distance = compute_distance_transform(~nuclei) * _WORKING_MPP
        cores = compute_watershed(
            nucleus_distance, nucleus_distance > _CLOSING_RADIUS, _SPLIT_DEPTH
        )
        labels, min_distance = np.zeros_like(cores), np.full(cores.shape, np.inf, np.float32)
        for label, box in enumerate(ndimage.find_objects(cores), 1):
            if nucleus_distance[box][cores[box] == label].max() < self.min_radius:
                continue
            window = _pad_box(box, round(_CLOSING_RADIUS / _WORKING_MPP) + _MAX_WALL_WIDTH + 1)
            candidate = _GlandCandidate(cores[window] == label, nuclei[window])
            if candidate.is_gland(nucleus_distance[window], green_density[window], self.min_lining):
                # A pixel in two glands is assigned to the one with the nearer interior.
                mask = candidate.compute_mask() & (candidate.distance < min_distance[window])
                labels[window][mask], min_distance[window][mask] = label, candidate.distance[mask]
        return _resize_labels(labels, image.shape)


def _threshold_nuclei(red_density: np.ndarray) -> np.ndarray:
    """Return the mask where `red_density` exceeds both its local mean and its 55th percentile."""
    smoothed = cv2.GaussianBlur(red_density, (0, 0), 1.7 / _WORKING_MPP)
    local_mean = cv2.GaussianBlur(smoothed, (0, 0), 30 / _WORKING_MPP)
    background = np.maximum(local_mean, np.percentile(smoothed, 55))
    return smoothed > np.maximum(1.15 * background + 0.03, 0.25)


def _pad_box(box: BoundingBox, margin: int) -> BoundingBox:
    rows, columns = (slice(max(axis.start - margin, 0), axis.stop + margin) for axis in box)
    return rows, columns


def _fill_convex_hull(mask: np.ndarray) -> np.ndarray:
    vertices = cv2.convexHull(cv2.findNonZero(mask.view(np.uint8)))
    return cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), vertices, 1).view(bool)


def _count_border_pixels(mask: np.ndarray) -> int:
    """Count pixels on the edge of a padded window, which are all on the image border."""
    return mask[[0, -1]].sum() + mask[:, [0, -1]].sum()


class _GlandCandidate:
    """A region without nuclei, and the nuclear density in one-pixel rings around it.

    Attributes
    ----------
    core : boolean array
        The watershed basin, with holes filled.
    interior : boolean array
        `core` dilated by the closing radius, so that it extends to the nuclei.
    distance : array
        The distance to `interior` in pixels, which is at most 0 inside it.
    ring_areas, ring_nuclear_areas : array
        The count of all pixels and of nuclear pixels in each ring.
    wall_width : float or None
        The width of the lining in pixels, or None if the nuclear density never drops.
    """

    def __init__(self, core: np.ndarray, nuclei: np.ndarray) -> None:
        self.core = fill_small_holes(core, np.inf)
        self.distance = compute_distance_transform(~self.core) - _CLOSING_RADIUS / _WORKING_MPP
        self.interior = self.distance <= 0
        rings = np.ceil(self.distance).clip(0, _MAX_WALL_WIDTH + 1).astype(np.intp).ravel()
        self.ring_areas, self.ring_nuclear_areas = (
            np.bincount(rings, weights, _MAX_WALL_WIDTH + 2)[1:-1]
            for weights in (None, nuclei.ravel())
        )
        density = self.ring_nuclear_areas / np.maximum(self.ring_areas, 1)
        peak = density[:5].argmax()
        sparse_rings = peak + np.flatnonzero(density[peak:] < 0.6 * density[peak])
        self.wall_width = sparse_rings[0] + 0.5 if sparse_rings.size else None

    def is_gland(
        self, nucleus_distance: np.ndarray, green_density: np.ndarray, min_lining: float
    ) -> bool:
        """Return whether the candidate has a lumen and a lining. `nucleus_distance` is in µm."""
        interior, perimeter = self.interior, self.ring_areas[:_LINING_WIDTH].mean()
        lining_area = max(_LINING_WIDTH * perimeter, 1)
        lining_fraction = self.ring_nuclear_areas[:_LINING_WIDTH].sum() / lining_area
        if self.wall_width is None or lining_fraction < min_lining:
            return False
        border_length = _count_border_pixels(interior)
        border_fraction = border_length / (border_length + perimeter)
        radius = nucleus_distance[self.core].max()
        edge_density = green_density[interior & ~self.core]
        lumen, cytoplasm = np.percentile(green_density[interior], 5), np.median(edge_density)
        if border_fraction > 0.6 or lumen > min(0.6 * cytoplasm, cytoplasm - _MIN_LUMEN_CONTRAST):
            return False
        center = self.core & (nucleus_distance > radius / 2)
        center_ratio = green_density[center].mean() / edge_density.mean()
        # Each penalty raises `min_lining` for resemblance to one kind of false positive.
        random_gap_penalty = 2 / radius + 0.2 * center_ratio + 0.15 * border_fraction - 0.15
        stroma_penalty = 0.4 * (1 - interior.sum() / _fill_convex_hull(interior).sum())
        is_open = _count_border_pixels(center) * _WORKING_MPP > radius
        glass_penalty = 0.15 * (center_ratio < 0.3 and is_open)
        # The nuclei along a tear have no cytoplasm on its side.
        tear_penalty = 0.9 * np.mean(edge_density < lumen + 0.15 * (cytoplasm - lumen))
        penalty = max(random_gap_penalty, stroma_penalty + glass_penalty, tear_penalty)
        return center_ratio < 1 and lining_fraction >= min_lining + penalty

    def compute_mask(self) -> np.ndarray:
        """Return the interior and the wall, or their convex hull if they fill over 80% of it."""
        gland = self.distance <= self.wall_width
        hull = _fill_convex_hull(gland)
        return hull if gland.sum() > 0.8 * hull.sum() else gland


def _resize_labels(labels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resize a label map with smooth contours. Nearest-neighbor resizing inflates perimeters."""
    resized, label_count = np.zeros(shape, np.int32), 0
    y_scale, x_scale = np.divide(shape, labels.shape)
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        if box is None:
            continue
        rows, columns = _pad_box(box, 3)
        blurred = cv2.GaussianBlur((labels[rows, columns] == label) * np.uint8(255), (0, 0), 1)
        top, bottom = int(box[0].start * y_scale), int(box[0].stop * y_scale) + 1
        left, right = int(box[1].start * x_scale), int(box[1].stop * x_scale) + 1
        target = resized[top:bottom, left:right]
        affine = np.array(
            [
                [x_scale, 0, (columns.start + 0.5) * x_scale - 0.5 - left],
                [0, y_scale, (rows.start + 0.5) * y_scale - 0.5 - top],
            ]
        )
        size = target.shape[::-1]
        mask = cv2.warpAffine(blurred, affine, size, borderMode=cv2.BORDER_REPLICATE) > 127
        label_count += bool(mask.any())
        target[mask] = label_count
    return resized
