"""Per-image statistics of nuclear density and morphology."""

from collections.abc import Sequence

import numpy as np

from histofeat._cache import CacheOption
from histofeat._data import Pixels
from histofeat._utils import check_empty_value
from histofeat.base import Extractor, SegmenterLike
from histofeat.segmentation import check_nucleus_segmenter, find_nuclei

from ._nucleus_table import (
    DEFAULT_COLUMNS,
    check_columns,
    compute_tissue_mask,
    describe_measurements,
    get_measurement_names,
    measure_nuclei,
)
from ._summary import describe_summaries, list_summary_names, summarize_columns

_IMAGE_COLUMNS = {
    "count": "number of nuclei",
    "measured_count": "number of nuclei measured",
    "tissue_area": "amount of tissue (mm²)",
    "density": "cellularity (nuclei per mm² of tissue)",
    "area_fraction": "cellularity (fraction of the tissue that is nuclei)",
}


class NucleiMorphometry(Extractor):
    """The density of nuclei, and the mean, spread and median of `nucleus_table`'s measurements.

    Parameters
    ----------
    segmenter : segmenter or callable, optional
        Computes an image's label map or mask. The default is `WatershedNuclei`. Wrap a trained
        segmenter in ``FrozenEstimator``.
    columns : str or list of str, default all but "zernike"
        Any of "shape", "intensity", "gradient", "texture", "cytoplasm" and "zernike".
    channel : str, default "hematoxylin"
        The channel whose intensity, gradient and texture are measured.
    cytoplasm_width : float, default 3
        The tissue within this distance in µm of a nucleus counts as its cytoplasm.
    exclude_border : bool, default True
        Count the nuclei that touch the image border, but do not measure them.
    empty_value : float, default 0
        The value of an undefined statistic, for example if ``measured_count`` is 0.
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> NucleiMorphometry(columns="shape").feature_names()[:6]
    ['count', 'measured_count', 'tissue_area', 'density', 'area_fraction', 'area_mean']
    """

    needs_scale = True

    def __init__(
        self,
        *,
        segmenter: SegmenterLike | None = None,
        columns: str | Sequence[str] = DEFAULT_COLUMNS,
        channel: str = "hematoxylin",
        cytoplasm_width: float = 3.0,
        exclude_border: bool = True,
        empty_value: float = 0.0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.segmenter = segmenter
        self.columns = columns
        self.channel = channel
        self.cytoplasm_width = cytoplasm_width
        self.exclude_border = exclude_border
        self.empty_value = empty_value
        super().__init__(cache=cache, n_jobs=n_jobs)

    def _check_params(self) -> None:
        check_columns(self.columns, self.channel, self.cytoplasm_width)
        check_nucleus_segmenter(self.segmenter)
        check_empty_value(self.empty_value)

    def feature_names(self) -> list[str]:
        return [*_IMAGE_COLUMNS, *list_summary_names(get_measurement_names(self.columns))]

    def describe_columns(self) -> dict[str, str]:
        measurements = describe_measurements(self.columns, self.channel)
        return _IMAGE_COLUMNS | describe_summaries(measurements, "nuclei")

    def extract(self, image: Pixels) -> list[float]:
        nuclei = find_nuclei(self.segmenter, image)
        table = measure_nuclei(image, nuclei, self.columns, self.channel, self.cytoplasm_width)
        is_measured = ~(nuclei.touches_border & bool(self.exclude_border))
        tissue_pixel_count = np.count_nonzero(compute_tissue_mask(image) | (nuclei.label_map > 0))
        tissue_area_mm2 = tissue_pixel_count * (image.known_mpp / 1000) ** 2
        return [
            len(nuclei),
            is_measured.sum(),
            tissue_area_mm2,
            len(nuclei) / tissue_area_mm2 if tissue_pixel_count else self.empty_value,
            nuclei.pixel_counts.sum() / tissue_pixel_count
            if tissue_pixel_count
            else self.empty_value,
            *summarize_columns(
                (table[name][is_measured] for name in get_measurement_names(self.columns)),
                self.empty_value,
            ),
        ]
