"""Label tiles from their slide's annotations."""

from collections import defaultdict

import numpy as np

from histofeat._data import BagRows, ImageRows, flatten_tiles
from histofeat._utils import check_number
from histofeat.base import check_segmenter, run_segmenter
from histofeat.exceptions import HistofeatError
from histofeat.io import Region, Slide

from ._overview import compute_coverage, compute_overview_downsample, get_overview, restrict_mask
from ._tissue import SegmenterLike, TissueMask


def label_tiles(
    tiles: ImageRows | BagRows,
    *,
    min_share: float = 0.5,
    outside: str | None = None,
    tissue: SegmenterLike | None = None,
) -> np.ndarray:
    """Label each tile with the annotation class that covers most of its tissue.

    Background inside an annotation is ignored. If overlapping classes cover a tile equally, as
    necrosis annotated inside tumor does, the class with the smaller total area is chosen.

    Parameters
    ----------
    tiles : list of Tile
        Tiles of slides that have annotations. Bags, as `TileSampler` returns, are concatenated.
    min_share : float, default 0.5
        The minimum fraction of a tile's tissue that its class must cover.
    outside : str, optional
        The class of tissue that no annotation covers, such as "normal".
    tissue : segmenter or callable, optional
        Segments the tissue in each slide's overview. By default, ``TissueMask()``.

    Returns
    -------
    object array of shape (n_tiles,)
        The class names. None for a tile that has no tissue, or no class that reaches `min_share`.

    Examples
    --------
    >>> from shapely import box
    >>> from histofeat.preprocessing import TileSampler
    >>> image = np.full((100, 200, 3), (200, 120, 180), np.uint8)
    >>> slide = Slide(image, annotations={"tumor": box(0, 0, 100, 100)})
    >>> label_tiles(TileSampler(100).transform([slide]), outside="normal").tolist()
    ['tumor', 'normal']
    """
    flat_tiles = flatten_tiles(tiles, "label_tiles")
    check_number("min_share", min_share, 0, 1)
    tissue = TissueMask() if tissue is None else tissue
    check_segmenter("tissue", tissue)
    boxes_by_slide: dict[Slide, dict[int, tuple[float, ...]]] = defaultdict(dict)
    for row, tile in enumerate(flat_tiles):
        region = tile.source
        if not isinstance(region, Region) or region.slide.annotations is None:
            raise HistofeatError(
                "label_tiles requires tiles from a Slide with annotations.",
                source=str(region),
                row=row,
            )
        box = region.x, region.y, *np.multiply(region.size, region.downsample)
        boxes_by_slide[region.slide][row] = box

    labels = np.full(len(flat_tiles), None, dtype=object)
    for slide, box_by_row in boxes_by_slide.items():
        rows, boxes = np.array(list(box_by_row)), np.array(list(box_by_row.values()))
        downsample = compute_overview_downsample(slide)
        tissue_mask = run_segmenter(tissue, get_overview(slide).load()) != 0
        # `argmax` returns the first of equal values, so ties go to the smaller class.
        annotations = sorted((slide.annotations or {}).items(), key=lambda item: item[1].area)
        masks = [restrict_mask(tissue_mask, geometry, downsample) for _, geometry in annotations]
        masks.append(tissue_mask & ~np.any(masks, axis=0))
        class_names = np.array([*(name for name, _ in annotations), outside], dtype=object)
        fractions = np.array([compute_coverage(mask, boxes, downsample) for mask in masks])
        max_fractions = fractions.max(axis=0)
        thresholds = min_share * compute_coverage(tissue_mask, boxes, downsample)
        is_labeled = (max_fractions > 0) & (max_fractions >= thresholds)
        labels[rows[is_labeled]] = class_names[fractions.argmax(axis=0)[is_labeled]]
    return labels
