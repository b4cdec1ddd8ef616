"""Texture, color and area fraction of the tissue components."""

from itertools import combinations

import cv2
import numpy as np

from histofeat._cache import CacheOption
from histofeat._data import Pixels, as_read_only, check_channels
from histofeat._utils import check_empty_value, check_integer
from histofeat.base import Extractor, SegmenterLike, check_segmenter, run_segmenter
from histofeat.exceptions import ParameterError
from histofeat.segmentation import Component, GraphCutSegmenter

from ._channelwise import CHANNEL_TERMS, Channels
from ._cooccurrence import (
    N_STATISTICS,
    STATISTICS,
    compute_region_statistics,
    describe_cooccurrence_statistics,
)
from ._pooling import POOLING_LABELS

_TISSUE_COMPONENTS = (Component.NUCLEI, Component.CYTOPLASM, Component.STROMA)
_MATRICES = [*combinations(_TISSUE_COMPONENTS, 1), *combinations(_TISSUE_COMPONENTS, 2)]
_COMPONENT_PAIRS = np.array([(matrix[0], matrix[-1]) for matrix in _MATRICES])
# The name of each matrix in column names, and the location of its pixel pairs in descriptions.
_LOCATIONS = {
    "_".join(names): f"where {' and '.join(names)} meet" if names[1:] else f"within {names[0]}"
    for names in ([component.name.lower() for component in matrix] for matrix in _MATRICES)
}


class ComponentTexture(Extractor):
    """Co-occurrence within nuclei, cytoplasm and stroma and across their three pairs.

    Each of the six matrices is symmetric and pools four directions. The first columns are each
    component's area fraction and color.

    Parameters
    ----------
    segmenter : callable or transformer, optional
        Computes an image's `Component` labels. By default, ``GraphCutSegmenter()``.
    n_statistics : int, default 4
        The number of Haralick's 13 features to use. The first four are energy, contrast,
        correlation and variance.
    levels : int, default 32
        Number of gray levels, up to 256.
    distance : int, default 1
        Distance between the pixels of a pair.
    channels : str or list of str, default "gray"
        The channels whose texture is measured, as in `Haralick`.
    empty_value : float, default 0
        The color of an absent component, and the features of a matrix without pairs.
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> table = ComponentTexture().set_output(transform="pandas").transform([np.ones((8, 8))])
    >>> table[["background_share", "nuclei_stroma_pairs", "gray_nuclei_stroma_contrast"]].values
    array([[1., 0., 0.]])
    """

    def __init__(
        self,
        *,
        segmenter: SegmenterLike | None = None,
        n_statistics: int = 4,
        levels: int = 32,
        distance: int = 1,
        channels: Channels = "gray",
        empty_value: float = 0.0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.segmenter = segmenter
        self.n_statistics = n_statistics
        self.levels = levels
        self.distance = distance
        self.channels = channels
        self.empty_value = empty_value
        super().__init__(cache=cache, n_jobs=n_jobs)

    def _check_params(self) -> None:
        check_channels(self.channels)
        check_integer("n_statistics", self.n_statistics, 1, N_STATISTICS)
        check_integer("levels", self.levels, 2, 256)
        check_integer("distance", self.distance, 1, 1000)
        check_empty_value(self.empty_value)
        if self.segmenter is not None:
            check_segmenter("segmenter", self.segmenter)

    def feature_names(self) -> list[str]:
        return list(self._build_columns())

    def describe_columns(self) -> dict[str, str]:
        return self._build_columns()

    def _build_columns(self) -> dict[str, str]:
        """Return each column's description by name, in column order."""
        columns = {
            f"{name}_share": f"amount of {name} (fraction of the area)"
            for name in (component.name.lower() for component in Component)
        }
        for name in (component.name.lower() for component in _TISSUE_COMPONENTS):
            for statistic, description in [("mean", "color"), ("std", "uneven color")]:
                for color in ("red", "green", "blue"):
                    formula = f"{POOLING_LABELS[statistic]} of {color}"
                    columns[f"{name}_{color}_{statistic}"] = f"{description} of {name} ({formula})"
        for matrix, location in _LOCATIONS.items():
            columns[f"{matrix}_pairs"] = f"amount of tissue {location} (number of pixel pairs)"
        for channel in check_channels(self.channels):
            label, high, _ = CHANNEL_TERMS[channel]
            descriptions = describe_cooccurrence_statistics(high)
            for matrix, location in _LOCATIONS.items():
                for statistic in STATISTICS[: self.n_statistics]:
                    description = f"{descriptions[statistic]} {location}, in {label}"
                    columns[f"{channel}_{matrix}_{statistic}"] = description
        return columns

    def extract(self, image: Pixels) -> np.ndarray:
        labels = run_segmenter(
            GraphCutSegmenter() if self.segmenter is None else self.segmenter, image
        )
        masks = [(labels == component.value).view(np.uint8) for component in Component]
        pixel_counts = np.array([np.count_nonzero(mask) for mask in masks])
        if pixel_counts.sum() != labels.size:
            raise ParameterError(
                "the segmenter must return only the labels 0 (background), 1 (nuclei), "
                "2 (cytoplasm) and 3 (stroma), "
                f"but returned {np.setdiff1d(labels, list(Component))[0]}.",
                parameter="segmenter",
            )
        colors = np.array(
            [cv2.meanStdDev(image.rgb, mask=masks[component]) for component in _TISSUE_COMPONENTS]
        )
        colors[pixel_counts[list(_TISSUE_COMPONENTS)] == 0] = self.empty_value
        arguments = (
            as_read_only(labels.astype(np.uint8)),
            _COMPONENT_PAIRS,
            int(self.levels),
            int(self.distance),
        )
        channels = check_channels(self.channels)
        tables = np.array(
            [compute_region_statistics(image.channel(name), *arguments) for name in channels]
        )
        pair_counts, texture = tables[0, :, -1], tables[..., : self.n_statistics]
        texture[:, pair_counts == 0] = self.empty_value
        return np.concatenate([pixel_counts / labels.size, colors, pair_counts, texture], axis=None)
