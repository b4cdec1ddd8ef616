"""`TileSampler`: convert slides to bags of tiles."""

import heapq
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from operator import itemgetter

import numpy as np
import pandas as pd
import shapely
from sklearn.base import clone

from histofeat._cache import (
    CacheOption,
    Measurement,
    compute_fingerprint,
    compute_per_row,
    open_store,
)
from histofeat._data import (
    SCALE_TOLERANCE,
    Pixels,
    SlideRows,
    Tile,
    as_rows,
    is_bag,
    wrap_like_input,
)
from histofeat._utils import (
    as_list,
    check_flag,
    check_integer,
    check_number,
    check_positive,
    check_seed,
    format_truncated_list,
)
from histofeat.base import RowStep, check_segmenter
from histofeat.exceptions import (
    HistofeatError,
    HistofeatWarning,
    ParameterError,
    TileShortageWarning,
)
from histofeat.io import Region, Slide

from ._grid import TissueGrid
from ._overview import as_slide, compute_overview_downsample, get_overview
from ._quality import FAULTS, TileQuality
from ._tissue import SegmenterLike, TissueMask

MAX_TILE_COUNT = 5_000_000


@dataclass
class _SlideSample:
    """The candidate tiles of one slide, and those that were accepted or rejected."""

    row: int
    slide: Slide
    positions: np.ndarray
    downsample: float
    mpp: float | None
    tissue_area: float  # in µm², or in level-0 pixels if the scale is unknown
    seed: int  # derived from the slide's pixels
    is_precut: bool
    accepted: dict[int, Tile] = field(default_factory=dict)  # by index in `positions`
    rejection_counts: Counter[str] = field(default_factory=Counter)

    @property
    def is_empty(self) -> bool:
        """Whether the slide has no candidate tile, or all of them were rejected."""
        return self.rejection_counts.total() == len(self.positions)

    def make_tile(self, index: int, size: int) -> Tile:
        if self.is_precut:
            return self.slide._as_tile()
        x, y = self.positions[index].tolist()
        return Region(self.slide, x, y, (size, size), self.downsample).tile(self.mpp)


def _measure_precut_tile(image: Pixels) -> np.ndarray:
    """Return the output of a `TissueGrid` whose only cell is the entire image."""
    return np.array([[image.shape[0] * image.shape[1], image.random(0).integers(2**62)], [0, 0]])


class TileSampler(RowStep):
    """Sample lazy tiles of tissue from each row's slides.

    An input row is a slide, an image, or one patient's list of them. An output row is a list of
    `Tile`.

    Parameters
    ----------
    size : int, default 512
        The side length of a tile, in pixels at the scale `mpp`.
    mpp : float, optional
        The scale of the tiles, in micrometers per pixel. By default, each slide's native scale.
    n_tiles : int, optional
        The number of grid cells to draw at random per row, allocated to its slides in proportion to
        their tissue area. If fewer are available, all are returned, with a `TileShortageWarning`.
        By default, all cells are returned.
    overlap : int or float, default 0
        The overlap of adjacent tiles: in pixels, or as a fraction of `size` if below 1. It cannot
        be combined with `n_tiles`.
    min_tissue : float, default 0.5
        The minimum fraction of a tile that must be tissue.
    within : str or list of str, optional
        Count only the tissue inside the slide's annotations of these classes.
    tissue : segmenter or callable, optional
        Segments the tissue in a downsampled overview of each slide. By default, ``TissueMask()``.
    quality : TileQuality, optional
        Reject the tiles that exceed its thresholds, and draw replacements.
    keep_precut : bool, default False
        Return each pre-cut tile whole and at its own scale. That is a plain image with sides below
        ``2 * size`` pixels, unless `within` is set or it can be downsampled to a tile at `mpp`. A
        plain image without a usable tile is then skipped with a warning, if its row has another.
    random_state : int, default 0
        Seeds the sample, together with each slide's pixels. Increasing `n_tiles` only adds tiles.
    cache, n_jobs
        See `histofeat.features.Extractor`.

    Examples
    --------
    >>> pink = np.full((100, 200, 3), (200, 120, 180), np.uint8)
    >>> [tile.position for tile in TileSampler(size=100, overlap=50).transform([pink])[0]]
    [(0, 0), (50, 0), (100, 0)]
    """

    input_kind = "bag"

    def __init__(
        self,
        size: int = 512,
        *,
        mpp: float | None = None,
        n_tiles: int | None = None,
        overlap: float = 0,
        min_tissue: float = 0.5,
        within: str | list[str] | None = None,
        tissue: SegmenterLike | None = None,
        quality: TileQuality | None = None,
        keep_precut: bool = False,
        random_state: int = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.size = size
        self.mpp = mpp
        self.n_tiles = n_tiles
        self.overlap = overlap
        self.min_tissue = min_tissue
        self.within = within
        self.tissue = tissue
        self.quality = quality
        self.keep_precut = keep_precut
        self.random_state = random_state
        self.cache = cache
        self.n_jobs = n_jobs

    def transform(self, X: SlideRows) -> list[list[Tile]] | pd.Series:
        """Return a bag of tiles for each row.

        Parameters
        ----------
        X : sequence
            For each row: a slide, an image, or a list of them.

        Returns
        -------
        list of list of Tile
            Each row's tiles, ordered by slide and then in raster order. A Series with the same
            index if `X` is a pandas object.

        Raises
        ------
        HistofeatError
            If a row has no usable tile, or a slide has none and `can_skip` is False for it.
        """
        rows = self._sample_tiles(X)
        samples = list(chain.from_iterable(rows))
        self._check_empty_slides(rows)
        bags = [
            [sample.accepted[index] for sample in row for index in sorted(sample.accepted)]
            for row in rows
        ]
        if self.within is not None and samples:
            classes = {name for sample in samples for name in sample.slide.annotations or ()}
            if missing_classes := [name for name in as_list(self.within) if name not in classes]:
                warnings.warn(
                    f"No slide has a {missing_classes[0]!r} annotation, only {sorted(classes)}.",
                    HistofeatWarning,
                    stacklevel=2,
                )
        target_count = self.n_tiles or 0
        if shortages := [
            f"row {row} has {len(bag)}"
            for row, bag in enumerate(bags)
            if len(bag) < target_count and not all(sample.is_precut for sample in rows[row])
        ]:
            warnings.warn(
                f"Fewer than n_tiles={target_count} tiles are available, so all were used: "
                f"{format_truncated_list(shortages)}.",
                TileShortageWarning,
                stacklevel=2,
            )
        return wrap_like_input(X, bags)

    def report(self, X: SlideRows) -> pd.DataFrame:
        """Count each slide's tiles, without raising an error for a slide that has none.

        Parameters
        ----------
        X : sequence
            For each row: a slide, an image, or a list of them.

        Returns
        -------
        DataFrame
            One row per slide, with the columns ``row`` (its index in `X`), ``slide`` (its path),
            ``available`` (tiles with enough tissue), ``blank``, ``pen``, ``fold`` and ``blur``
            (tiles rejected by `quality`), ``taken`` (tiles returned), and ``problem`` (why no tile
            is usable, or "").
        """
        records = [
            (
                sample.row,
                sample.slide.path,
                len(sample.positions),
                *(sample.rejection_counts[fault] for fault in FAULTS),
                len(sample.accepted),
                self._describe_problem(sample) if sample.is_empty else "",
            )
            for sample in chain.from_iterable(self._sample_tiles(X))
        ]
        return pd.DataFrame(
            records, columns=["row", "slide", "available", *FAULTS, "taken", "problem"]
        )

    def can_skip(self, slide: Slide) -> bool:
        """Return whether a slide may have no usable tile, provided that its row has one.

        Parameters
        ----------
        slide : Slide
            A slide or an image of a row.

        Returns
        -------
        bool
            True for a plain image if `keep_precut` is set.
        """
        return self.keep_precut and slide.is_plain_image

    def _check_params(self) -> None:
        check_flag("keep_precut", self.keep_precut)
        check_integer("size", self.size, 1, 8192)
        check_number("min_tissue", self.min_tissue, 0, 1)
        check_number("overlap", self.overlap, 0, max(self.size - 1, 0))
        check_seed(self.random_state)
        if self.mpp is not None:
            check_positive("mpp", self.mpp)
        if self.n_tiles is not None and check_integer("n_tiles", self.n_tiles, 1) and self.overlap:
            raise ParameterError(
                "Set n_tiles or overlap, not both: random tiles never overlap.", parameter="overlap"
            )
        if self.tissue is not None:
            check_segmenter("tissue", self.tissue)
        if not isinstance(self.quality, TileQuality | None):
            raise ParameterError(
                f"quality must be None or a TileQuality, not {self.quality!r}.", parameter="quality"
            )

    def _check_rows(self, X: SlideRows) -> list[list[Slide]]:
        self._check_params()
        rows = [
            [as_slide(item, row, "TileSampler") for item in (items if is_bag(items) else [items])]
            for row, items in enumerate(as_rows(X, "TileSampler"))
        ]
        if [] in rows:
            raise HistofeatError("the list of slides is empty.", row=rows.index([]))
        return rows

    def _sample_tiles(self, X: SlideRows) -> list[list[_SlideSample]]:
        slide_rows = self._check_rows(X)
        indexed_slides = [(row, slide) for row, slides in enumerate(slide_rows) for slide in slides]
        grids = [
            _measure_precut_tile if self._is_precut(slide) else self._make_grid(slide)
            for _, slide in indexed_slides
        ]
        store = open_store(self.cache)
        measurements = [Measurement(grid, compute_fingerprint(grid), store) for grid in grids]
        overviews = [
            slide._as_tile() if self._is_precut(slide) else get_overview(slide)
            for _, slide in indexed_slides
        ]
        results = compute_per_row(
            measurements, overviews, n_jobs=self.n_jobs, description="Finding tissue"
        )
        rows: list[list[_SlideSample]] = [[] for _ in slide_rows]
        for (row, slide), result in zip(indexed_slides, results, strict=True):
            tissue_pixel_count, seed = result[0].tolist()
            pixel_size = compute_overview_downsample(slide) * (slide.mpp or 1)
            sample = _SlideSample(
                row,
                slide,
                positions=result[1:],
                downsample=slide.downsample(self.mpp),
                mpp=self.mpp or slide.mpp,
                tissue_area=tissue_pixel_count * pixel_size**2,
                seed=seed,
                is_precut=self._is_precut(slide),
            )
            rows[row].append(sample)
        self._draw_tiles(rows)
        return rows

    def _is_precut(self, slide: Slide) -> bool:
        if not self.can_skip(slide) or self.within is not None or max(slide.shape) >= 2 * self.size:
            return False
        downsample = slide.downsample(self.mpp)
        return downsample <= SCALE_TOLERANCE or min(slide.shape) < round(self.size * downsample)

    def _check_empty_slides(self, rows: list[list[_SlideSample]]) -> None:
        """Raise for the slides without a usable tile, or warn once if all can be skipped."""
        errors: list[str] = []
        skipped: list[str] = []
        for samples in rows:
            has_tiles = any(sample.accepted for sample in samples)
            for sample in samples:
                if sample.is_empty:
                    problems = skipped if has_tiles and self.can_skip(sample.slide) else errors
                    reason = self._describe_problem(sample)
                    problems.append(f"row {sample.row}, {sample.slide!r}: {reason}")
        if errors:
            raise HistofeatError(
                f"No usable tile in {format_truncated_list(errors, separator='; ')}."
            )
        if skipped:
            warnings.warn(
                f"Skipped {len(skipped)} of {sum(map(len, rows))} images, which TileSampler.report "
                f"lists: {format_truncated_list(skipped, separator='; ')}.",
                HistofeatWarning,
                stacklevel=3,
            )

    def _make_grid(self, slide: Slide) -> TissueGrid:
        downsample = slide.downsample(self.mpp)
        overlap = self.overlap * self.size if self.overlap < 1 else self.overlap
        cell_size, stride = (
            max(1, round(length * downsample)) for length in (self.size, self.size - overlap)
        )
        if slide.shape[0] * slide.shape[1] > MAX_TILE_COUNT * stride**2:
            raise ParameterError(
                f"{slide!r} has over {MAX_TILE_COUNT:,} tiles. Increase size or mpp, or decrease "
                "overlap.",
                parameter="size",
            )
        annotation_wkb = None
        if self.within is not None:
            if slide.annotations is None:
                raise ParameterError(
                    f"within={self.within!r} requires Slide(path, annotations=...), but {slide!r} "
                    "has no annotations.",
                    parameter="within",
                )
            polygons = [
                polygon
                for name in as_list(self.within)
                if name in slide.annotations
                for polygon in shapely.get_parts(slide.annotations[name])
            ]
            annotation_wkb = shapely.to_wkb(shapely.GeometryCollection(polygons))
        return TissueGrid(
            slide.shape,
            compute_overview_downsample(slide),
            cell_size,
            stride,
            self.min_tissue,
            TissueMask() if self.tissue is None else self.tissue,
            annotation_wkb,
        )

    def _draw_tiles(self, rows: list[list[_SlideSample]]) -> None:
        """Draw batches for all rows at once, until each has `n_tiles` or no candidates remain."""
        queues = [self._iter_candidates(samples) for samples in rows]
        missing_counts = [self.n_tiles] * len(rows)
        while candidates := list(
            chain.from_iterable(map(islice, queues, missing_counts, strict=True))
        ):
            tiles = [sample.make_tile(index, int(self.size)) for sample, index in candidates]
            faults = [""] * len(tiles)
            if self.quality is not None:
                quality = clone(self.quality).set_params(cache=self.cache, n_jobs=self.n_jobs)
                faults = quality.faults(tiles)
            for (sample, index), tile, fault in zip(candidates, tiles, faults, strict=True):
                if fault:
                    sample.rejection_counts[str(fault)] += 1
                else:
                    sample.accepted[index] = tile
            missing_counts = [
                self.n_tiles and self.n_tiles - sum(len(sample.accepted) for sample in row)
                for row in rows
            ]

    def _iter_candidates(self, samples: list[_SlideSample]) -> Iterator[tuple[_SlideSample, int]]:
        """Interleave the slides' shuffled tiles, so that any prefix is proportional to area."""

        def iter_by_priority(
            sample: _SlideSample,
        ) -> Iterator[tuple[tuple[float, int], _SlideSample, int]]:
            rng = np.random.default_rng([self.random_state, sample.seed])
            for rank, index in enumerate(rng.permutation(len(sample.positions))):
                # Pre-cut tiles have equal areas and ranks, so a random offset orders them.
                offset = rng.random() if sample.is_precut else 0.5
                priority = (rank + offset) / max(sample.tissue_area, 1e-9), sample.seed
                yield priority, sample, int(index)

        for _, sample, index in heapq.merge(*map(iter_by_priority, samples), key=itemgetter(0)):
            yield sample, index

    def _describe_problem(self, sample: _SlideSample) -> str:
        """Return the reason that a slide has no usable tile."""
        if sample.is_precut:
            return f"it was rejected for {', '.join(sample.rejection_counts)}"
        if sample.rejection_counts:
            counts = (f"{fault} ({count})" for fault, count in sample.rejection_counts.items())
            return f"all were rejected for {', '.join(counts)}"
        if (cell_size := round(self.size * sample.downsample)) > min(sample.slide.shape):
            return f"it is smaller than one tile, which spans {cell_size} of its pixels"
        classes = list(sample.slide.annotations or ())
        if self.within is not None and set(as_list(self.within)).isdisjoint(classes):
            return f"it has no {self.within!r} annotation, only {classes}"
        location = "" if self.within is None else f" within {self.within!r}"
        if not sample.tissue_area:
            return f"no tissue was found{location}"
        return f"no tile reaches min_tissue={self.min_tissue}{location}"
