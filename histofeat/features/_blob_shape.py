"""The density, size and shape of hematoxylin blobs."""

import math

import numpy as np

from histofeat._data import Pixels
from histofeat._utils import kernel
from histofeat.base import Extractor
from histofeat.segmentation import find_nucleus_candidates, get_nuclear_stain

_DESCRIPTIONS = {
    "area_fraction": "much of the image covered by nuclear blobs",
    "density": "many nuclear blobs per area",
    "log_area_mean": "large nuclear blobs",
    "log_area_std": "nuclear blobs of varied area",
    "log_minor_axis_mean": "wide nuclear blobs",
    "log_minor_axis_std": "nuclear blobs of varied width",
    "elongation_mean": "elongated nuclear blobs",
    "elongation_std": "nuclear blobs of varied elongation",
    "compactness_mean": "nuclear blobs with an elliptical outline",
    "stain_mean": "densely stained nuclear blobs",
    "stain_std": "nuclear blobs of varied stain density",
    "graininess_mean": "uneven stain within nuclear blobs",
    "small_round_fraction": "much area in small round blobs, as of lymphocytes",
    "large_round_fraction": "much area in large round blobs, as of tumor nuclei",
    "elongated_fraction": "much area in elongated blobs, as of fibroblast and muscle nuclei",
}
_MIN_AREA, _LARGE_AREA = 28, 140  # in pixels: 7 and 35 µm² at 0.5 µm/px
_MAX_ROUND_ASPECT_RATIO = 2


def compute_blob_statistics(
    label_map: np.ndarray, stain: np.ndarray, color_margin: np.ndarray
) -> np.ndarray:
    """Return the columns of `BlobShape`, for blobs with a positive mean `color_margin`."""
    blobs = _measure_blobs(label_map, stain, color_margin)
    if not len(blobs):
        return np.zeros(len(_DESCRIPTIONS))
    means = blobs.mean(axis=0)
    stds = np.sqrt(np.square(blobs - means).mean(axis=0))
    # Square roots stabilize the variance of counts.
    fractions = np.sqrt(means[6:] * len(blobs) / stain.size)
    return np.array(
        [
            *(math.hypot(*fractions), math.sqrt(len(blobs) / stain.size)),
            *(means[0], stds[0], means[1], stds[1], means[2], stds[2]),
            *(means[3], means[4], stds[4], means[5], *fractions),
        ]
    )


@kernel
def _measure_blobs(
    label_map: np.ndarray, stain: np.ndarray, color_margin: np.ndarray
) -> np.ndarray:
    """Return a row per selected blob: six measurements, and its area in one of three classes."""
    sums = _sum_moments(label_map, stain, color_margin)
    blobs, blob_count = np.zeros((len(sums), 9)), 0
    for label in range(1, len(sums)):
        area, x, y, xx, xy, yy, stain_sum, square_sum, margin_sum = sums[label]
        if area < _MIN_AREA or margin_sum <= 0:
            continue
        xx, xy, yy = (
            (xx - x * x / area) / area,
            (xy - x * y / area) / area,
            (yy - y * y / area) / area,
        )
        mean_variance = (xx + yy) / 2 + 1 / 12  # the variance within one pixel
        radius = np.sqrt((xx - yy) ** 2 / 4 + xy**2)
        major, minor = np.sqrt(mean_variance + radius), np.sqrt(mean_variance - radius)
        blob = blobs[blob_count]
        blob[0], blob[1], blob[2] = np.log(area / _MIN_AREA), np.log(minor), np.log(major / minor)
        blob[3], blob[4] = area / (4 * np.pi * major * minor), stain_sum / area
        blob[5] = np.sqrt(max(square_sum / area - blob[4] ** 2, 0))
        is_round = major < _MAX_ROUND_ASPECT_RATIO * minor
        blob[6 + (area >= _LARGE_AREA) if is_round else 8] = area
        blob_count += 1
    return blobs[:blob_count]


@kernel
def _sum_moments(label_map: np.ndarray, stain: np.ndarray, color_margin: np.ndarray) -> np.ndarray:
    """Return each label's sums of 1, x, y, x², xy, y², stain, stain² and color margin."""
    max_label = np.int32(0)
    labels = label_map.reshape(-1)
    for i in range(labels.size):
        max_label = max(max_label, labels[i])
    sums = np.zeros((max_label + 1, 9))
    for y in range(label_map.shape[0]):
        for x in range(label_map.shape[1]):
            label = np.uint32(label_map[y, x])
            if label:
                column, row, value = np.float64(x), np.float64(y), np.float64(stain[y, x])
                moments = 1.0, column, row, column * column, column * row, row * row
                for index in range(6):
                    sums[label, index] += moments[index]
                sums[label, 6] += value
                sums[label, 7] += value * value
                sums[label, 8] += color_margin[y, x]
    return sums


class BlobShape(Extractor):
    """The density, size and shape of hematoxylin blobs, most of which are nuclei.

    The blobs are the candidates of `WatershedNuclei`, without its contour fitting. Their threshold
    adapts to each image, so the columns barely depend on stain density. Lengths are in pixels, and
    suit nuclei about 14 px wide (0.5 µm/px): use `Rescale` first at other scales. An image without
    blobs gives zeros.

    Parameters
    ----------
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> y, x = np.mgrid[-20:20, -20:20]
    >>> image = np.uint8(np.where(np.hypot(x, y)[..., None] < 8, (90, 50, 140), (225, 160, 200)))
    >>> table = BlobShape().set_output(transform="pandas").transform([image])
    >>> round(table["density"].item() ** 2 * x.size)  # the number of blobs
    1
    """

    def feature_names(self) -> list[str]:
        return list(_DESCRIPTIONS)

    def describe_columns(self) -> dict[str, str]:
        return dict(_DESCRIPTIONS)

    def extract(self, image: Pixels) -> np.ndarray:
        nuclear_stain = get_nuclear_stain(image)
        if (candidates := find_nucleus_candidates(nuclear_stain)) is None:
            return np.zeros(len(_DESCRIPTIONS))
        return compute_blob_statistics(
            candidates.label_map, candidates.stain, nuclear_stain.color_margin
        )
