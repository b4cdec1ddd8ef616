"""One row of measurements per gland, which the gland extractors share."""

import cv2
import numpy as np

from histofeat._data import OPTICAL_DENSITY, Pixels
from histofeat.base import SegmenterLike, check_segmenter
from histofeat.segmentation import (
    GlandSegmenter,
    Objects,
    compute_distance_transform,
    fill_small_holes,
    find_nuclei,
)

_MIN_LUMEN_AREA = 20.0  # µm²
_DENSITY = OPTICAL_DENSITY.astype(np.float32)


def _resolve_gland_segmenter(segmenter: SegmenterLike | None) -> SegmenterLike:
    return GlandSegmenter() if segmenter is None else segmenter


def check_gland_segmenters(
    segmenter: SegmenterLike | None, nucleus_segmenter: SegmenterLike | None
) -> None:
    """Raise an error unless each parameter is None or a usable segmenter."""
    check_segmenter("segmenter", _resolve_gland_segmenter(segmenter))
    if nucleus_segmenter is not None:
        check_segmenter("nucleus_segmenter", nucleus_segmenter)


def measure_glands(
    image: Pixels, segmenter: SegmenterLike | None, nucleus_segmenter: SegmenterLike | None
) -> dict[str, np.ndarray]:
    """Return columns with one value per gland, in µm. Undefined values are NaN."""
    glands = find_nuclei(_resolve_gland_segmenter(segmenter), image)  # works for any object type
    nuclei = find_nuclei(nucleus_segmenter, image) if len(glands) else glands
    # `image` holds references to both objects, so their ids cannot be reused.
    key = "glands", id(glands), id(nuclei)
    return image.shared(key, lambda: _compute_gland_table(image, glands, nuclei))


def _compute_gland_table(image: Pixels, glands: Objects, nuclei: Objects) -> dict[str, np.ndarray]:
    mpp, (x, y) = image.known_mpp, np.rint(nuclei.centers).astype(np.intp).T
    enclosing_labels = glands.label_map[y, x]
    table = glands.compute_shapes(mpp)
    table |= {"touches_border": glands.touches_border, "center": glands.centers * mpp}
    table |= {name: np.full(len(glands), np.nan) for name in ("lumen_area", "thickness", "nuclei")}
    for index, label in enumerate(glands.labels):
        runs = glands.runs[glands.starts[index] : glands.starts[index + 1]]
        top, left = runs[0, 0], runs[:, 1].min()
        box = np.s_[top : runs[-1, 0] + 1, left : runs[:, 2].max()]
        gland, density = glands.label_map[box] == label, _DENSITY.take(image.rgb[box][..., 1])
        lumen = _find_lumen(density, gland, nuclei.label_map[box] > 0, mpp)
        nucleus_indices = np.flatnonzero(enclosing_labels == label)
        table["nuclei"][index] = nucleus_indices.size
        if lumen is None:
            continue
        moments = cv2.moments(lumen.view(np.uint8))
        table["lumen_area"][index] = moments["m00"] * mpp**2
        center = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        table["center"][index] = np.add(center, (left, top)) * mpp
        if nucleus_indices.size:
            # The lumen's edge is half a pixel beyond the centers of its outermost pixels.
            distances = (
                compute_distance_transform(~lumen)[
                    y[nucleus_indices] - top, x[nucleus_indices] - left
                ]
                - 0.5
            )
            table["thickness"][index] = distances.clip(0).mean() * mpp
    table["lumen_share"] = table["lumen_area"] / table["area"]
    return table


def _find_lumen(
    density: np.ndarray, gland: np.ndarray, nuclei: np.ndarray, mpp: float
) -> np.ndarray | None:
    """Return the mask of a gland's main pale region, or None. `density` is the green channel's."""
    density = cv2.GaussianBlur(density, (0, 0), 0.75 / mpp)
    values = density[gland & ~nuclei]
    values = np.sort(values[:: 1 + values.size // 4096])
    if values.size == 0:
        return None
    lumen_density = values[values.size // 100]
    stained = values[values > lumen_density + 0.1]
    cytoplasm_density = stained[stained.size // 2] if stained.size else 0
    if lumen_density >= cytoplasm_density / 2:
        return None
    is_pale = gland & (density < (lumen_density + cytoplasm_density) / 2)
    _, regions, stats, _ = cv2.connectedComponentsWithStats(is_pale.view(np.uint8), connectivity=4)
    # Weight pixels by their distance from the gland's boundary, so that a retraction cleft around
    # the gland is not selected.
    scores = np.bincount(regions[is_pale], compute_distance_transform(gland)[is_pale], len(stats))
    scores[stats[:, cv2.CC_STAT_AREA] * mpp**2 < _MIN_LUMEN_AREA] = 0
    return fill_small_holes(regions == scores.argmax(), np.inf) & gland if scores.any() else None
