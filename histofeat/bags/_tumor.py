"""`TumorSampler`: train a tumor segmenter on annotations, and sample only tumor tiles."""

import warnings
from functools import partial
from itertools import groupby
from typing import Self

import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from histofeat._cache import (
    CacheOption,
    Measurement,
    compute_fingerprint,
    compute_per_row,
    open_store,
)
from histofeat._compose import GroupAwareMixin
from histofeat._data import ImageLike, Pixels, SlideRows, Tile, wrap_like_input
from histofeat._utils import as_list, check_integer, check_number, format_truncated_list
from histofeat.base import RowStep, run_segmenter
from histofeat.exceptions import HistofeatWarning, ParameterError
from histofeat.io import Slide
from histofeat.preprocessing import TileSampler, TissueMask

from ._flattened import FlattenedBags
from ._tile_masks import (
    MaskedRegion,
    PackedMask,
    compute_annotation_masks,
    get_region,
    pack_mask,
    stitch_masks,
)


class TumorSampler(GroupAwareMixin, RowStep):
    """Sample tumor tiles from each row's slides, and mask out their non-tumor pixels.

    `fit` trains a segmenter on the tissue inside the slides' annotations. `fit_transform`, which a
    `Pipeline` calls while fitting, uses those annotations as the tumor masks. `transform` uses the
    segmenter's predictions, and never reads annotations.

    A row with no tumor tile causes a warning. Its tiles with at least half of its highest tumor
    fraction are then returned unmasked. If no tumor was detected, that is all of its tiles.

    Parameters
    ----------
    segmenter : segmenter
        Is trained on tiles and masks, as `DeepSegmenter` and `TrainableSegmenter` are.
    sampler : TileSampler, optional
        Samples the tiles to segment. By default, ``TileSampler()``.
    outline : str or list of str, default "tumor"
        The annotation classes that mark tumor.
    min_share : float, default 0.5
        A tile is selected if its tumor fraction exceeds this value.
    overlap : int or float, default 0
        The overlap of training tiles, as in `TileSampler`. Ignored if `sampler` has `n_tiles`.
    fill : int, default 255
        The gray level of masked pixels, from 0 (black) to 255 (white, like the background).
    cache, n_jobs
        Used for the predicted masks. See `histofeat.features.Extractor`.

    Attributes
    ----------
    segmenter_ : segmenter
        The fitted clone of `segmenter`.

    Examples
    --------
    >>> image = np.full((32, 96, 3), (225, 160, 200), np.uint8)
    >>> image[:, :64] = (90, 50, 140)
    >>> slide = Slide(image, annotations={"tumor": shapely.box(0, 0, 64, 32)})
    >>> sampler = TumorSampler(TissueMask("intensity", threshold=128), TileSampler(32)).fit([slide])
    >>> [tile.position for tile in sampler.transform([image])[0]]
    [(0, 0), (32, 0)]
    """

    input_kind = "bag"
    requires_groups = False

    def __init__(
        self,
        segmenter: BaseEstimator,
        sampler: TileSampler | None = None,
        *,
        outline: str | list[str] = "tumor",
        min_share: float = 0.5,
        overlap: float = 0,
        fill: int = 255,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.segmenter = segmenter
        self.sampler = sampler
        self.outline = outline
        self.min_share = min_share
        self.overlap = overlap
        self.fill = fill
        self.cache = cache
        self.n_jobs = n_jobs

    def fit(
        self, X: SlideRows, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Train a clone of `segmenter` on annotated slides.

        Parameters
        ----------
        X : sequence
            For each row: a `Slide` with annotations, or a list of them.
        y : array-like of shape (n_rows,), optional
            The label of each row. The segmenter does not receive it.
        groups : array-like of shape (n_rows,), optional
            The patient of each row. `evaluate` and `fit_by_patient` supply it. By default, each
            row is a different patient.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._fit_segmenter(X, y, groups)
        return self

    def fit_transform(  # type: ignore[override]
        self, X: SlideRows, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> list[list[Tile]] | pd.Series:
        """Train the segmenter, and return the tiles of annotated tumor.

        Parameters
        ----------
        X : sequence
            For each row: a `Slide` with annotations, or a list of them.
        y : array-like of shape (n_rows,), optional
            The label of each row. The segmenter does not receive it.
        groups : array-like of shape (n_rows,), optional
            The patient of each row. `evaluate` and `fit_by_patient` supply it. By default, each
            row is a different patient.

        Returns
        -------
        list of list of Tile
            The masked tumor tiles of each row.
            A Series with the same index if `X` is a pandas object.
        """
        return wrap_like_input(X, self._select_tiles(*self._fit_segmenter(X, y, groups)))

    def transform(self, X: SlideRows) -> list[list[Tile]] | pd.Series:
        """Return the tiles of the tumor that the segmenter detects.

        Parameters
        ----------
        X : sequence
            For each row: a slide, or a list of slides.

        Returns
        -------
        list of list of Tile
            The masked tumor tiles of each row.
            A Series with the same index if `X` is a pandas object.
        """
        return wrap_like_input(X, self._select_tiles(*self._predict_masks(X)))

    def report(self, X: SlideRows) -> pd.DataFrame:
        """List the predicted tumor fraction of each sampled tile.

        Parameters
        ----------
        X : sequence
            For each row: a slide, or a list of slides.

        Returns
        -------
        DataFrame
            One row per tile, with the columns ``row`` (the index in `X`), ``slide`` (the path),
            ``x`` and ``y`` (at level 0), ``share`` (the tumor fraction), and ``is_tumor``
            (whether it exceeds `min_share`).
        """
        flattened, masks = self._predict_masks(X)
        table = pd.DataFrame(
            [
                (row, tile.path, *tile.position, mask.fraction)
                for row, tile, mask in zip(
                    flattened.bag_indices, flattened.rows, masks, strict=True
                )
            ],
            columns=["row", "slide", "x", "y", "share"],
        )
        return table.assign(is_tumor=table["share"] > self.min_share)

    def tumor_mask(self, slide: Slide | ImageLike) -> np.ndarray:
        """Stitch the predicted masks of one slide's tiles.

        Parameters
        ----------
        slide : Slide, path or image
            The slide to segment.

        Returns
        -------
        bool array
            The tumor mask, with the shape of the slide's `TissueMask`.
        """
        flattened, masks = self._predict_masks([[slide]])
        return stitch_masks(flattened.rows, masks)

    def _get_sampler(self) -> TileSampler:
        return TileSampler() if self.sampler is None else self.sampler

    def _check_rows(self, X: SlideRows) -> list[list[Slide]]:
        check_number("min_share", self.min_share, 0, 0.999)
        check_integer("fill", self.fill, 0, 255)
        if not hasattr(self.segmenter, "fit") or not hasattr(self.segmenter, "transform"):
            raise ParameterError(
                f"segmenter must have fit and transform, not {self.segmenter!r:.60}.",
                parameter="segmenter",
            )
        sampler = self._get_sampler()
        if not isinstance(sampler, TileSampler) or sampler.within is not None:
            raise ParameterError(
                f"sampler must be a TileSampler with within=None, not {sampler!r:.80}: within "
                "would read the annotations of the test slides.",
                parameter="sampler",
            )
        return sampler._check_rows(X)

    def _fit_segmenter(
        self, X: SlideRows, y: ArrayLike | None, groups: ArrayLike | None
    ) -> tuple[FlattenedBags[list[Tile]], list[PackedMask]]:
        rows, sampler = self._check_rows(X), clone(self._get_sampler())
        geometry_by_slide = self._merge_tumor_annotations(rows)
        if sampler.n_tiles is None:
            sampler.set_params(overlap=self.overlap)
        flattened = FlattenedBags[list[Tile]](sampler.transform(rows), "TumorSampler")
        tissue = TissueMask() if sampler.tissue is None else sampler.tissue
        masks = [
            mask
            for slide, tiles in groupby(flattened.rows, lambda tile: tile.slide)
            for mask in compute_annotation_masks(list(tiles), geometry_by_slide[slide], tissue)
        ]
        bags = enumerate(flattened.split(masks))
        if empty_rows := [str(row) for row, bag in bags if not any(mask.fraction for mask in bag)]:
            raise ParameterError(
                f"No tissue tile intersects the {self.outline!r} annotation in row "
                f"{format_truncated_list(empty_rows)}. Check the annotation's coordinates, or "
                "sample more tiles.",
                parameter="outline",
            )
        accepts_groups = has_fit_parameter(self.segmenter, "groups")
        params = (
            {"groups": self.resolve_groups(X, y, groups)[flattened.bag_indices]}
            if accepts_groups
            else {}
        )
        self.segmenter_ = clone(self.segmenter).fit(flattened.rows, masks, **params)
        return flattened, masks

    def _merge_tumor_annotations(self, rows: list[list[Slide]]) -> dict[Slide, shapely.Geometry]:
        """Return each slide's tumor geometry. One slide per row must have a nonempty one."""
        geometry_by_slide, problems = {}, []
        for row, slides in enumerate(rows):
            for slide in slides:
                if (annotations := slide.annotations) is None:
                    problems.append(f"row {row}, {slide!r} has no annotations")
                    continue
                geometries = [
                    annotations[name] for name in as_list(self.outline) if name in annotations
                ]
                geometry_by_slide[slide] = shapely.union_all(geometries)
            if all(
                slide in geometry_by_slide and geometry_by_slide[slide].is_empty for slide in slides
            ):
                classes = sorted({name for slide in slides for name in slide.annotations or ()})
                problems.append(f"row {row}, {slides[0]!r} has only {classes}")
        if problems:
            raise ParameterError(
                f"TumorSampler requires {self.outline!r} annotations on its training slides: "
                f"{format_truncated_list(problems, separator='; ')}. Provide "
                "Slide(path, annotations=...) or an annotations column, and set outline= to the "
                "tumor class.",
                parameter="outline",
            )
        return geometry_by_slide

    def _predict_masks(self, X: SlideRows) -> tuple[FlattenedBags[list[Tile]], list[PackedMask]]:
        check_is_fitted(self)
        rows, sampler = self._check_rows(X), self._get_sampler()
        flattened = FlattenedBags[list[Tile]](sampler.transform(rows), "TumorSampler")
        key = compute_fingerprint(["packed mask", self.segmenter_])
        measurement = Measurement(
            partial(_predict_packed_mask, self.segmenter_), key, open_store(self.cache)
        )
        contents = compute_per_row(
            [measurement] * len(flattened.rows),
            flattened.rows,
            n_jobs=self.n_jobs,
            description="Finding tumor",
        )
        return flattened, [PackedMask(content.tobytes(), int(sampler.size)) for content in contents]

    def _select_tiles(
        self, flattened: FlattenedBags[list[Tile]], masks: list[PackedMask]
    ) -> list[list[Tile]]:
        bags, problems = [], []
        for row, (tiles, bag_masks) in enumerate(
            zip(flattened.bags, flattened.split(masks), strict=True)
        ):
            fractions = np.array([mask.fraction for mask in bag_masks])
            selected = np.flatnonzero(fractions > self.min_share)
            bag = [self._mask_tile(tiles[index], bag_masks[index]) for index in selected]
            if not bag:
                problems.append(f"row {row}, {tiles[0].slide!r} has {fractions.max():.0%} at most")
                bag = [tiles[index] for index in np.flatnonzero(fractions >= fractions.max() / 2)]
            bags.append(bag)
        if problems:
            warnings.warn(
                f"No tile is over {self.min_share:.0%} tumor: "
                f"{format_truncated_list(problems, separator='; ')}. The unmasked tiles with the "
                "most tumor are used instead, so the results for these rows are unreliable.",
                HistofeatWarning,
                stacklevel=3,
            )
        return bags

    def _mask_tile(self, tile: Tile, mask: PackedMask) -> Tile:
        return Tile(
            MaskedRegion(get_region(tile), mask, int(self.fill)), tile.mpp, position=tile.position
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = True
        return tags


def _predict_packed_mask(segmenter: BaseEstimator, image: Pixels) -> np.ndarray:
    return np.frombuffer(pack_mask(run_segmenter(segmenter, image) != 0), np.uint8)
