"""Find the cells of a slide's tile grid that contain tissue."""

from dataclasses import dataclass

import numpy as np
import shapely

from histofeat._data import Pixels
from histofeat.base import run_segmenter

from ._overview import compute_coverage, restrict_mask
from ._tissue import SegmenterLike


@dataclass(frozen=True)
class TissueGrid:
    """A level-0 tile grid, whose fields form the cache key of its tissue cells."""

    slide_shape: tuple[int, int]
    overview_downsample: int
    cell_size: int
    stride: int
    min_tissue: float
    tissue: SegmenterLike
    annotation_wkb: bytes | None

    def __call__(self, overview: Pixels) -> np.ndarray:
        """Return the row (tissue pixel count, content seed), then each selected cell's (x, y)."""
        mask, origin = run_segmenter(self.tissue, overview) != 0, (0, 0)
        if self.annotation_wkb is not None:
            annotation = shapely.from_wkb(self.annotation_wkb)
            mask = restrict_mask(mask, annotation, self.overview_downsample)
            if not annotation.is_empty:
                # Align the grid with the annotation, or a small one could straddle several cells
                # and reach `min_tissue` in none.
                origin = np.maximum(np.ceil(annotation.bounds[:2]), 0).astype(int)
        last_positions = (length - self.cell_size for length in self.slide_shape[::-1])
        x, y = (
            np.arange(min(first, max(last, 0)), last + 1, self.stride)
            for first, last in zip(origin, last_positions, strict=True)
        )
        cells = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
        boxes = np.hstack([cells, np.full_like(cells, self.cell_size)])
        fractions = compute_coverage(mask, boxes, self.overview_downsample)
        is_selected = fractions >= self.min_tissue
        if self.annotation_wkb is not None:
            is_selected &= fractions > 0
        header = np.count_nonzero(mask), overview.random(0).integers(2**62)
        return np.vstack([header, cells[is_selected]])
