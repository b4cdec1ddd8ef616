"""Classify every tissue tile of a slide."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import shapely
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from histofeat._compose import get_fitted_steps, get_last_step_and_input
from histofeat._data import FilePath, ImageLike, Tile
from histofeat.bags import Bag, BagClassifier, TumorSampler
from histofeat.exceptions import ParameterError
from histofeat.io import Annotations, Slide, write_geojson
from histofeat.preprocessing import TileSampler

from ._shift import ColumnNames, Shift
from ._shift_trace import ShiftTrace

if TYPE_CHECKING:  # matplotlib is imported only when a map is drawn
    from matplotlib.axes import Axes

    from histofeat.plotting import SlideMapDisplay

_BATCH_SIZE = 8192  # the number of tiles whose features are in memory at once
_NORMAL_LABEL = "normal"
_FLAGGED_LABEL = "out of distribution"


@dataclass(frozen=True, repr=False, eq=False)
class SlideMap:
    """The predicted class of each tissue tile of a slide, as returned by `map_slide`.

    Attributes
    ----------
    slide : Slide
        The mapped slide.
    classes : array of shape (n_classes,)
        The class labels.
    positions : array of shape (n_tiles, 2)
        The top left ``(x, y)`` of each tile, in level-0 pixels.
    extent : int
        The side length of a tile, in level-0 pixels.
    labels : array of shape (n_tiles,)
        The predicted class of each tile.
    probabilities : array of shape (n_tiles, n_classes), or None
        The class probabilities, if the classifier has `predict_proba`.
    levels : array of shape (n_tiles,)
        The pyramid level that decided each tile: 0, unless the classifier is a `CoarseToFine`.
    out_of_distribution : bool array of shape (n_tiles,), or None
        The tiles that are unlike the training tiles, if the classifier has a detector.
    shifted : array of shape (n_tiles,), or None
        The feature family that deviates most in each of those tiles, and "" for the others.
    """

    slide: Slide
    classes: np.ndarray
    positions: np.ndarray
    extent: int
    labels: np.ndarray
    probabilities: np.ndarray | None
    levels: np.ndarray
    out_of_distribution: np.ndarray | None = None
    shifted: np.ndarray | None = None

    @property
    def areas(self) -> pd.DataFrame:
        """Per class: the count ``tiles``, the fraction ``share``, and ``mm2`` (NaN without mpp)."""
        counts = (self.labels[:, None] == self.classes).sum(axis=0)
        tile_area = (self.extent * (self.slide.mpp or np.nan) / 1000) ** 2
        columns = {"tiles": counts, "share": counts / counts.sum(), "mm2": counts * tile_area}
        return pd.DataFrame(columns, index=pd.Index(self.classes, name="class"))

    def to_frame(self) -> pd.DataFrame:
        """Convert the map to a table.

        Returns
        -------
        DataFrame
            A row per tile, with ``x``, ``y``, ``label``, ``level`` and any ``p_<class>``,
            ``out_of_distribution`` and ``shifted``.
        """
        x, y = self.positions.T
        columns = {"x": x, "y": y, "label": self.labels, "level": self.levels}
        if self.probabilities is not None:
            for label, probabilities in zip(self.classes, self.probabilities.T, strict=True):
                columns[f"p_{label}"] = probabilities
        if self.out_of_distribution is not None and self.shifted is not None:
            columns |= {"out_of_distribution": self.out_of_distribution, "shifted": self.shifted}
        return pd.DataFrame(columns)

    def to_annotations(self) -> Annotations:
        """Merge the tiles of each class into polygons.

        Returns
        -------
        Annotations
            A geometry for each predicted class, in level-0 pixels. Flagged tiles are also in a
            geometry of the class "out of distribution".
        """
        boxes = shapely.box(*self.positions.T, *(self.positions + self.extent).T)
        masks = {str(label): self.labels == label for label in np.unique(self.labels)}
        if self.out_of_distribution is not None and self.out_of_distribution.any():
            masks[_FLAGGED_LABEL] = self.out_of_distribution
        return Annotations(
            {name: shapely.union_all(boxes[mask]).simplify(0) for name, mask in masks.items()}
        )

    def write_geojson(self, path: FilePath) -> None:
        """Write the result of `to_annotations` as GeoJSON that QuPath imports.

        Parameters
        ----------
        path : path
            The file to write.
        """
        write_geojson(self.to_annotations(), path)

    def overlay(self, max_side: int = 1024) -> np.ndarray:
        """Render the slide's thumbnail, with tiles tinted by class, and hatched if flagged.

        Parameters
        ----------
        max_side : int, default 1024
            The maximum side length of the thumbnail, in pixels.

        Returns
        -------
        uint8 array of shape (height, width, 3)
            The RGB image.
        """
        from histofeat.plotting import SlideMapDisplay

        return SlideMapDisplay(self, max_side=max_side).picture()

    def plot(self, ax: Axes | None = None) -> SlideMapDisplay:
        """Draw the overlay with a legend.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        SlideMapDisplay
            The display, with its axes in `ax_` and its figure in `figure_`.
        """
        from histofeat.plotting import SlideMapDisplay

        return SlideMapDisplay(self).plot(ax)

    def __repr__(self) -> str:
        text = f"Map of {self.slide!r}\n{self.areas.round(3).to_string()}"
        if (flags := self.out_of_distribution) is None:
            return text
        return f"{text}\n{flags.sum()} of {len(flags)} tiles are out of distribution"


def map_slide(
    estimator: BaseEstimator,
    slide: Slide | ImageLike,
    *,
    size: int | None = None,
    mpp: float | None = None,
    **sampling: object,
) -> SlideMap:
    """Classify every tissue tile of a slide, and skip the background.

    Parameters
    ----------
    estimator : fitted classifier of tiles, or pipeline from slides to a `BagClassifier`
        Such a pipeline tiles the slide with its own sampler, and the map shows each tile's vote.
        Tissue that a `TumorSampler` does not classify as tumor is labeled "normal".
    slide : Slide, path or image
        The slide to map.
    size : int, optional
        The side length of the training tiles, in pixels. A classifier of tiles requires it.
    mpp : float, optional
        The scale of the training tiles, in micrometers per pixel. By default, level 0 is read.
    **sampling
        Further parameters of `TileSampler`, such as `min_tissue`, `within` or `quality`.

    Returns
    -------
    SlideMap
        The position and predicted class of each tile.

    Examples
    --------
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from sklearn.pipeline import make_pipeline
    >>> from histofeat.features import ColorStats
    >>> tiles = [np.full((64, 64, 3), rgb, np.uint8) for rgb in [(225, 160, 200), (90, 50, 140)]]
    >>> model = make_pipeline(ColorStats(), KNeighborsClassifier(1)).fit(tiles, ["stroma", "tumor"])
    >>> map_slide(model, np.hstack(tiles), size=64).labels.tolist()
    ['stroma', 'tumor']
    """
    check_is_fitted(estimator)
    if name := next((name for name in ("overlap", "n_tiles") if name in sampling), None):
        raise ParameterError(
            f"map_slide does not take {name}, because it covers all tissue once.", parameter=name
        )
    if is_tile_voting_model(estimator):
        if size is not None or mpp is not None:
            raise ParameterError(
                "This model has its own tile sampler, so omit the tile size and mpp.",
                parameter="mpp" if size is None else "size",
            )
        return _map_tile_votes(estimator, slide, sampling)
    if isinstance(get_fitted_steps(estimator)[0], TileSampler | TumorSampler):
        raise ParameterError(
            "This model pools a patient's tiles, so it predicts no label per tile. A map needs a "
            "classifier of tiles, or a pipeline that ends in BagClassifier.",
            parameter="estimator",
        )
    if size is None:
        raise ParameterError(
            "map_slide needs size=, the side length of the model's training tiles.",
            parameter="size",
        )
    tiles = TileSampler(size, mpp=mpp, **sampling).transform([slide])[0]  # type: ignore[arg-type]
    slide = tiles[0].slide
    return _classify_tiles(estimator, slide, tiles, tiles, round(size * slide.downsample(mpp)))


def is_tile_voting_model(model: BaseEstimator) -> bool:
    """Return whether `model` starts with a tile sampler and ends in a `BagClassifier`."""
    steps = get_fitted_steps(model)
    return isinstance(steps[0], TileSampler | TumorSampler) and isinstance(steps[-1], BagClassifier)


def _map_tile_votes(
    model: BaseEstimator, image: Slide | ImageLike, sampling: Mapping[str, object]
) -> SlideMap:
    first_step, *transformers, bag_classifier = get_fitted_steps(model)
    tumor_sampler = copy.copy(first_step) if isinstance(first_step, TumorSampler) else None
    sampler = clone(first_step if tumor_sampler is None else tumor_sampler._get_sampler())
    sampler.set_params(n_tiles=None, overlap=0, **sampling)
    if tumor_sampler is not None:
        tumor_sampler.sampler = sampler
    tiles = rows = (sampler if tumor_sampler is None else tumor_sampler).transform([image])[0]
    slide = tiles[0].slide
    for transformer in transformers:
        rows = transformer.transform([rows])[0]
        tiles = tiles if isinstance(rows, Bag) else rows
    if len(rows) != len(tiles):
        raise ParameterError(
            f"map_slide requires one feature row per tile, but got {len(rows)} rows for "
            f"{len(tiles)} tiles. Apply the filter before feature extraction.",
            parameter="estimator",
        )
    extent = round(tiles[0].load().shape[0] * slide.downsample(tiles[0].mpp))
    rows, names = (rows.values, rows.columns) if isinstance(rows, Bag) else (rows, None)
    slide_map = _classify_tiles(bag_classifier.estimator_, slide, tiles, rows, extent, names)
    if tumor_sampler is None:
        return slide_map
    return _add_normal_tiles(slide_map, tumor_sampler.report([slide]), sampler)


def _add_normal_tiles(slide_map: SlideMap, report: pd.DataFrame, sampler: TileSampler) -> SlideMap:
    """Add the non-tumor tiles in a `TumorSampler` report.

    If no tile is tumor, `slide_map` holds only the sampler's fallback tiles, which are dropped.
    """
    corners = report.loc[~report["is_tumor"], ["x", "y"]].to_numpy()
    sampler_extent = sampler.size * slide_map.slide.downsample(sampler.mpp)
    grid = np.arange(round(sampler_extent / slide_map.extent)) * slide_map.extent
    offsets = np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 2)
    normal_positions = (corners[:, None] + offsets).reshape(-1, 2)
    normal_count = len(normal_positions)
    tumor_rows = slice(None if report["is_tumor"].any() else 0)
    classes = pd.unique(np.append(slide_map.classes.astype(str), _NORMAL_LABEL))
    probabilities = slide_map.probabilities
    if probabilities is not None:
        new_class_count = len(classes) - len(slide_map.classes)
        padded = np.pad(probabilities[tumor_rows], [(0, 0), (0, new_class_count)])
        probabilities = np.vstack([padded, np.tile(classes == _NORMAL_LABEL, (normal_count, 1))])
    if slide_map.out_of_distribution is not None and slide_map.shifted is not None:
        slide_map = replace(
            slide_map,
            out_of_distribution=np.pad(
                slide_map.out_of_distribution[tumor_rows], (0, normal_count)
            ),
            shifted=np.append(slide_map.shifted[tumor_rows], np.full(normal_count, "")),
        )
    tumor_labels = slide_map.labels[tumor_rows].astype(str)
    return replace(
        slide_map,
        classes=classes,
        positions=np.vstack([slide_map.positions[tumor_rows], normal_positions]),
        labels=np.append(tumor_labels, np.full(normal_count, _NORMAL_LABEL)),
        probabilities=probabilities,
        levels=np.pad(slide_map.levels[tumor_rows], (0, normal_count)),
    )


def _classify_tiles(
    model: BaseEstimator,
    slide: Slide,
    tiles: Sequence[Tile],
    rows: Sequence[Tile] | np.ndarray,
    extent: int,
    feature_names: ColumnNames = None,
) -> SlideMap:
    """Return the map for `rows`, which are `tiles` or their features."""
    batches = [rows[start : start + _BATCH_SIZE] for start in range(0, len(tiles), _BATCH_SIZE)]
    labels, probabilities, levels, shifts = zip(
        *(_classify_batch(model, batch, feature_names) for batch in batches), strict=True
    )
    return SlideMap(
        slide=slide,
        classes=np.asarray(model.classes_),
        positions=np.array([tile.position for tile in tiles]),
        extent=extent,
        labels=np.concatenate(labels),
        probabilities=None if probabilities[0] is None else np.concatenate(probabilities),
        levels=np.concatenate(levels),
        **({} if shifts[0] is None else Shift.concatenate(shifts).to_columns()),
    )


def _classify_batch(
    model: BaseEstimator, rows: Sequence[Tile] | np.ndarray, feature_names: ColumnNames
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, Shift | None]:
    """Return the labels, class probabilities, pyramid levels and shift of the rows."""
    trace = ShiftTrace(model, feature_names)
    classifier, X = get_last_step_and_input(trace.model, rows)
    if hasattr(classifier, "decide"):
        labels, probabilities, levels = classifier.decide(X)
        return labels, probabilities, levels, trace.finish()
    labels, shift = classifier.predict(X), trace.finish()
    probabilities = classifier.predict_proba(X) if hasattr(classifier, "predict_proba") else None
    return labels, probabilities, np.zeros(len(rows), int), shift
