"""Convert a cohort of files to the rows that a model takes, and record every excluded file."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypedDict

import numpy as np
from sklearn.base import BaseEstimator

from histofeat._compose import InputKindMixin, iter_estimators
from histofeat._data import SCALE_TOLERANCE, is_case
from histofeat.datasets import Cohort, TrainingRecord, get_training_record
from histofeat.exceptions import CohortError, ParameterError, UnknownScaleError
from histofeat.preprocessing import Rescale, TileSampler, as_slide

from ._model_input import find_tile_sampler, takes_mri, takes_patients, takes_table


@dataclass(frozen=True)
class TileOptions:
    """How to tile slides for a model of tiles. None defers to the model's `TrainingRecord`."""

    size: int | None = None
    mpp: float | None = None
    n_tiles: int | None = None
    labels: Literal["patient", "annotations"] | None = None

    @property
    def requests_tiling(self) -> bool:
        """Whether every image is to be tiled. `mpp` alone only rescales."""
        return bool(self.size or self.n_tiles or self.labels)


class _RuntimeParams(TypedDict):
    n_jobs: int
    cache: Path | bool


@dataclass(frozen=True)
class RuntimeOptions:
    """The thread count and the cache directory of the steps that read images."""

    n_jobs: int = -1
    cache_directory: Path | None = None

    def to_params(self) -> _RuntimeParams:
        """Return the options as constructor parameters of a step."""
        return {"n_jobs": self.n_jobs, "cache": self.cache_directory or True}


def set_runtime_params(model: BaseEstimator, runtime: RuntimeOptions) -> None:
    """Set `n_jobs` and `cache` on each histofeat step within `model`, fitted clones included."""
    for step in iter_estimators(model, fitted=True):
        if isinstance(step, InputKindMixin):
            attributes = vars(step)
            if "n_jobs" in attributes:
                attributes["n_jobs"] = runtime.n_jobs
            if "cache" in attributes and runtime.cache_directory is not None:
                attributes["cache"] = runtime.cache_directory


def get_tile_geometry(model: BaseEstimator, tiling: TileOptions) -> tuple[int, float | None]:
    """Return the tile size and mpp from `tiling`, or else from the model's training record."""
    record = get_training_record(model) or TrainingRecord()
    if (size := tiling.size or record.tile_size) is None:
        raise ParameterError(
            "This model takes tiles, and has no recorded tile size with which to tile slides. "
            "Set the size and scale, or use a recipe for slides, such as slide_classifier.",
            parameter="tile_size",
        )
    return size, record.tile_mpp if tiling.mpp is None else tiling.mpp


def get_label_source(model: BaseEstimator | None, tiling: TileOptions) -> str:
    """Return the source of tile labels from `tiling`, or else from the model's training record."""
    record = get_training_record(model) or TrainingRecord()
    return tiling.labels or record.tile_labels or "patient"


def choose_default_recipe(cohort: Cohort, tiling: TileOptions) -> str:
    """Return the name of the recipe for a cohort of slides, or of tiles."""
    slide_count, tile_count = _count_image_kinds(cohort)
    if tiling.requests_tiling or not slide_count:
        return "tissue_texture"
    if tile_count:
        raise CohortError(
            f"The cohort has both whole slides ({slide_count}) and tile images ({tile_count}), "
            "so there is no default recipe. Choose a recipe, or a tile size for all of them.",
            parameter="recipe",
        )
    return "slide_classifier"


def check_has_mri(cohort: Cohort) -> None:
    """Raise `CohortError` if no patient of `cohort` has MRI."""
    if not any(map(is_case, cohort.X)):
        raise CohortError("This model needs MRI. List it in a table, in columns such as mri_t1c.")


def prepare_rows(
    model: BaseEstimator,
    cohort: Cohort,
    tiling: TileOptions,
    runtime: RuntimeOptions,
    *,
    labeled: bool,
    skip_unreadable: bool,
    log_status: Callable[[str], None],
) -> Cohort:
    """Check every file, and return a row per patient or per tile, whichever `model` takes.

    Unless `labeled`, tiles need no annotations, even if the model's training tiles had them.
    An unusable file raises `CohortError`, or with `skip_unreadable` is recorded in `excluded`.
    """

    def check_files(cohort: Cohort, sampler: TileSampler | None) -> Cohort:
        return _check_files(cohort, sampler, runtime.n_jobs, skip_unreadable, log_status)

    if takes_patients(model):
        if tiling != TileOptions():
            raise ParameterError(
                "This model takes a row per patient, so its own parameters determine the size, "
                "scale, number and labels of its tiles.",
                parameter="tiling",
            )
        cohort.by_patient()  # rejects a patient with two labels before the slow file check
        if takes_mri(model) and not takes_table(model):
            cohort = _select_mri_rows(cohort)
        cohort = check_files(cohort, find_tile_sampler(model))
        return cohort.by_patient(clinical=takes_table(model))
    slide_count, _ = _count_image_kinds(cohort)
    if tiling.requests_tiling or slide_count:
        size, mpp = get_tile_geometry(model, tiling)
        labels = get_label_source(model if labeled else None, tiling)
        sampler = TileSampler(size, mpp=mpp, n_tiles=tiling.n_tiles, **runtime.to_params())
        return check_files(cohort, sampler).tiles(
            size, labels=labels, mpp=mpp, n_tiles=tiling.n_tiles, **runtime.to_params()
        )
    cohort = check_files(cohort, None)
    if tiling.mpp is None:
        return _match_training_scale(model, cohort, log_status)
    return replace(cohort, X=np.fromiter(Rescale(tiling.mpp).transform(cohort.X), object))


def _match_training_scale(
    model: BaseEstimator, cohort: Cohort, log_status: Callable[[str], None]
) -> Cohort:
    """Downsample the tiles that are clearly finer than those in the model's training record.

    Coarser tiles are unchanged, so a step that measures in pixels rejects them.
    """
    record = get_training_record(model) or TrainingRecord()
    scales = np.array([getattr(row, "mpp", None) or np.nan for row in cohort.X])
    if record.tile_mpp is None:
        if record.tile_size and np.isfinite(scales).any():
            log_status("The model was trained without a scale, so that of the tiles is unchecked.")
        return cohort
    if not (finer_rows := np.flatnonzero(scales * SCALE_TOLERANCE < record.tile_mpp)).size:
        return cohort
    log_status(f"Rescaling {len(finer_rows)} tiles to {record.tile_mpp:g} µm/px, as in training.")
    tiles = np.fromiter(cohort.X, object)
    for row in finer_rows:
        tiles[row] = tiles[row].at(record.tile_mpp)
    return replace(cohort, X=tiles)


def _count_image_kinds(cohort: Cohort) -> tuple[int, int]:
    """Return the numbers of whole slides and of tile images."""
    kinds = list(cohort.image_kinds)
    return kinds.count("slide"), kinds.count("tile")


def _select_mri_rows(cohort: Cohort) -> Cohort:
    """Return the rows that are MRI cases, with the patients who have none in `excluded`."""
    check_has_mri(cohort)
    is_mri = np.array(list(map(is_case, cohort.X)))
    without_mri = cohort.table[~np.isin(cohort.groups, cohort.groups[is_mri])]
    return cohort.subset(is_mri).without(without_mri.assign(problem="has no MRI"))


def _check_files(
    cohort: Cohort,
    sampler: TileSampler | None,
    n_jobs: int,
    skip_unreadable: bool,
    log_status: Callable[[str], None],
) -> Cohort:
    log_status(f"Checking {len(cohort)} files.")
    problems = cohort.check(sampler, n_jobs=n_jobs)
    if problems.empty:
        return cohort
    for path, patient, problem in problems.itertuples(index=False):
        log_status(f"  {path} (patient {patient}): {problem}")
    if len(problems) == len(cohort):
        reason = f"No file can be used. The first problem: {problems['problem'].iloc[0]}"
        if sampler is not None and sampler.mpp is not None and _has_unknown_scale(cohort):
            raise UnknownScaleError(reason, parameter="mpp")
        raise CohortError(reason)
    count = f"{len(problems)} of {len(cohort)} files"
    if not skip_unreadable:
        raise CohortError(f"{count} cannot be used. Fix or skip them.", parameter="skip_unreadable")
    log_status(f"Excluding {count}.")
    return cohort.without(problems)


def _has_unknown_scale(cohort: Cohort) -> bool:
    """Return whether the first row is a readable image without a scale."""
    with suppress(OSError, TypeError, ValueError):
        return as_slide(cohort.X[0], 0, "TileSampler").mpp is None
    return False
