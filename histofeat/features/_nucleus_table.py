"""Measurements of each nucleus."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from histofeat._data import ImageLike, Pixels, Tile, check_channels
from histofeat._utils import (
    as_list,
    check_choice,
    check_distinct_values,
    check_empty_value,
    check_positive,
)
from histofeat.exceptions import ParameterError
from histofeat.segmentation import SHAPE_COLUMNS, Objects

from ._channelwise import CHANNEL_TERMS
from ._cooccurrence import STATISTICS, describe_cooccurrence_statistics
from ._object_pixels import (
    ZERNIKE_ORDERS,
    compute_zernike_moments,
    measure_gradients,
    measure_intensities,
    measure_textures,
)

_CHROMATIN = ("energy", "contrast", "correlation", "homogeneity", "entropy")
# The first two moments are the same for every shape.
_ZERNIKE = [f"zernike{n}_{m}" for n, m in ZERNIKE_ORDERS[2:]]
_GROUPS = {
    "shape": SHAPE_COLUMNS,
    "intensity": [f"intensity_{name}" for name in ("mean", "std", "min", "max", "skewness")],
    "gradient": ["gradient_mean", "gradient_std"],
    "texture": [f"chromatin_{name}" for name in _CHROMATIN],
    "cytoplasm": ["cytoplasm_area", "cytoplasm_eosin", "nucleus_cytoplasm_ratio"],
    "zernike": _ZERNIKE,
}
DEFAULT_COLUMNS = ("shape", "intensity", "gradient", "texture", "cytoplasm")
_PIXEL_OFFSET = 0.5  # µm between the pixels that gradients and textures compare
_MIN_GLASS_VALUE = 220  # in each of red, green and blue


def check_columns(columns: str | Sequence[str], channel: str, cytoplasm_width: float) -> None:
    """Raise `ParameterError` if an option of `measure_nuclei` is invalid."""
    if len(check_channels(channel)) > 1:
        raise ParameterError(
            f'channel must be one channel, such as "hematoxylin", not {channel!r}.',
            parameter="channel",
        )
    check_positive("cytoplasm_width", cytoplasm_width)
    for group in check_distinct_values("columns", columns):
        check_choice("columns", group, _GROUPS)


def get_measurement_names(columns: str | Sequence[str]) -> list[str]:
    """Return the names of the measurements in the groups `columns`."""
    return [name for group in as_list(columns) for name in _GROUPS[group]]


def describe_measurements(columns: str | Sequence[str], channel: str) -> dict[str, str]:
    """Describe the measurements in the groups `columns`, taken on `channel`."""
    label, high, low = CHANNEL_TERMS[check_channels(channel)[0]]
    textures = describe_cooccurrence_statistics(high)
    descriptions = {
        "area": "nuclear size (area, µm²)",
        "perimeter": "nuclear size (perimeter, µm)",
        "major_axis": "nuclear length (µm)",
        "minor_axis": "nuclear width (µm)",
        "eccentricity": "nuclear elongation (eccentricity)",
        "solidity": "smooth nuclear contour, without indentations (solidity)",
        "circularity": "nuclear roundness (circularity)",
        "intensity_mean": f"{high} nuclei (mean of {label})",
        "intensity_std": f"uneven chromatin (standard deviation of {label})",
        "intensity_min": f"lack of {low} areas in a nucleus (minimum of {label})",
        "intensity_max": f"{high} spots in a nucleus (maximum of {label})",
        "intensity_skewness": f"more {high} than {low} specks in a nucleus (skewness of {label})",
        "gradient_mean": f"sharp chromatin detail (mean gradient of {label})",
        "gradient_std": f"uneven chromatin detail (standard deviation of the gradient of {label})",
        **{f"chromatin_{name}": f"{textures[name]} in chromatin" for name in _CHROMATIN},
        "cytoplasm_area": "amount of cytoplasm around a nucleus (µm²)",
        "cytoplasm_eosin": "eosinophilic cytoplasm (mean of eosin)",
        "nucleus_cytoplasm_ratio": "nuclear-to-cytoplasmic ratio (by area)",
        **{
            f"zernike{n}_{m}": f"nuclear shape (Zernike moment of order {n}, repetition {m})"
            for n, m in ZERNIKE_ORDERS
        },
    }
    return {name: descriptions[name] for name in get_measurement_names(columns)}


def compute_tissue_mask(image: Pixels) -> np.ndarray:
    """Return the mask of the pixels that are not bright glass."""
    return image.shared(
        "not glass", lambda: cv2.inRange(image.rgb, (_MIN_GLASS_VALUE,) * 3, (255,) * 3) == 0
    )


def measure_nuclei(
    image: Pixels,
    nuclei: Objects,
    columns: str | Sequence[str],
    channel: str,
    cytoplasm_width: float,
) -> dict[str, np.ndarray]:
    """Return the columns of the groups in `columns`. Undefined values are NaN."""
    mpp, encoding = image.known_mpp, (nuclei.runs, nuclei.starts)
    offset, (channel,) = max(1, round(_PIXEL_OFFSET / mpp)), check_channels(channel)
    table: dict[str, np.ndarray] = {}
    for group in as_list(columns):
        values: Iterable[np.ndarray]
        if group == "shape":
            values = nuclei.compute_shapes(mpp).values()
        elif group == "intensity":
            values = measure_intensities(*encoding, image.channel(channel)).T
        elif group == "gradient":
            values = measure_gradients(*encoding, image.channel(channel), offset).T / mpp
        elif group == "texture":
            statistics = measure_textures(
                *encoding, nuclei.label_map, image.channel(channel), offset
            ).T
            values = [statistics[STATISTICS.index(name)] for name in _CHROMATIN]
            table["chromatin_pairs"] = statistics[-1].astype(int)
        elif group == "cytoplasm":
            values = _measure_cytoplasm(image, nuclei, cytoplasm_width / mpp)
        else:
            values = compute_zernike_moments(*encoding, nuclei.centers).T[2:]
        table.update(zip(_GROUPS[group], values, strict=True))
    return table


def _measure_cytoplasm(image: Pixels, nuclei: Objects, width: float) -> list[np.ndarray]:
    """Measure the tissue within `width` pixels of each nucleus, and nearer to it than to others."""
    area, eosin = np.zeros(len(nuclei)), np.full(len(nuclei), np.nan)
    if len(nuclei):
        is_background = nuclei.label_map == 0
        distance, nearest_pixels = cv2.distanceTransformWithLabels(
            is_background.view(np.uint8),
            cv2.DIST_L2,
            cv2.DIST_MASK_5,
            labelType=cv2.DIST_LABEL_PIXEL,
        )
        # OpenCV numbers the nuclear pixels from 1, in row-major order.
        nucleus_labels = np.insert(nuclei.label_map[~is_background], 0, 0)
        rings = Objects(
            nucleus_labels.take(
                nearest_pixels * (is_background & (distance <= width) & compute_tissue_mask(image))
            )
        )
        rows = np.searchsorted(nuclei.labels, rings.labels)
        area[rows] = rings.pixel_counts
        eosin[rows] = measure_intensities(rings.runs, rings.starts, image.channel("eosin"))[:, 0]
    ratio = nuclei.pixel_counts / np.where(area > 0, area, np.nan)
    return [area * image.known_mpp**2, eosin, ratio]


def nucleus_table(
    image: ImageLike,
    labels: ArrayLike,
    *,
    mpp: float | None = None,
    columns: str | Sequence[str] = DEFAULT_COLUMNS,
    channel: str = "hematoxylin",
    cytoplasm_width: float = 3.0,
    empty_value: float = 0.0,
) -> pd.DataFrame:
    """Measure each nucleus of an image, with lengths in micrometers.

    Parameters
    ----------
    image : array, path, PIL image or Tile
        The image.
    labels : array of shape (height, width)
        A label map, or a boolean mask in which each connected region is a nucleus.
    mpp : float, optional
        Micrometers per pixel. Needed unless `image` is a `Tile` with a scale.
    columns, channel, cytoplasm_width
        See `NucleiMorphometry`.
    empty_value : float, default 0
        The value of an undefined measurement, where ``chromatin_pairs`` or ``cytoplasm_area`` is 0.

    Returns
    -------
    DataFrame
        A row per nucleus, indexed by label. ``x`` and ``y`` are its centroid, in level-0 pixels.

    Examples
    --------
    >>> labels = np.pad(np.full((4, 6), 7), 1)
    >>> nucleus_table(np.ones((6, 8)), labels, mpp=0.5)[["x", "y", "area"]].to_dict("index")
    {7: {'x': 3.5, 'y': 2.5, 'area': 6.0}}
    """
    check_columns(columns, channel, cytoplasm_width)
    check_empty_value(empty_value)
    tile, nuclei = Tile(image, mpp), Objects(labels)
    pixels = tile.load()
    if nuclei.label_map.shape != pixels.shape:
        raise ParameterError(
            f"labels has shape {np.shape(labels)}, but the image has shape {pixels.shape}.",
            parameter="labels",
        )
    table = measure_nuclei(pixels, nuclei, columns, channel, cytoplasm_width)
    table = {name: np.nan_to_num(column, nan=empty_value) for name, column in table.items()}
    x, y = (tile.position + (nuclei.centers + 0.5) * getattr(tile.source, "downsample", 1) - 0.5).T
    table = {"x": x, "y": y, "touches_border": nuclei.touches_border, **table}
    return pd.DataFrame(table, pd.Index(nuclei.labels, name="label"))
