"""Read the cohort or the slide that a command's options name."""

from collections.abc import Sequence
from pathlib import Path

from sklearn.base import BaseEstimator

from histofeat._inference import (
    RuntimeOptions,
    TileOptions,
    check_has_mri,
    choose_default_recipe,
    get_label_source,
    prepare_rows,
    takes_mri,
)
from histofeat.datasets import Cohort, load_cohort
from histofeat.exceptions import ParameterError
from histofeat.io import Slide

from ._console import log_status
from ._models import create_model
from ._options import CohortOptions, RecipeOptions, parse_assignments


def load_recipe_and_rows(
    recipe: RecipeOptions,
    source: CohortOptions,
    tiling: TileOptions,
    runtime: RuntimeOptions,
    *,
    labeled: bool,
) -> tuple[str, BaseEstimator, Cohort]:
    """Return the name of the requested or default recipe, its model, and the model's rows."""
    if name := recipe.name:
        # An invalid recipe fails before the cohort is read.
        model = create_model(name, recipe.params, runtime)
        cohort = _read_cohort(model, source, tiling, labeled)
        if takes_mri(model):
            check_has_mri(cohort)
    else:
        cohort = _read_cohort(None, source, tiling, labeled)
        name = choose_default_recipe(cohort, tiling)
        log_status(f"Using the recipe {name}.")
        model = create_model(name, recipe.params, runtime)
    return name, model, _prepare_rows(model, cohort, source, tiling, runtime, labeled)


def load_rows(
    model: BaseEstimator,
    source: CohortOptions,
    tiling: TileOptions,
    runtime: RuntimeOptions,
    *,
    labeled: bool,
) -> Cohort:
    """Read a cohort as rows of the kind that a saved `model` takes."""
    cohort = _read_cohort(model, source, tiling, labeled)
    return _prepare_rows(model, cohort, source, tiling, runtime, labeled)


def open_slide(
    path: Path, mpp: float | None, annotations_path: Path | None, within: Sequence[str] | None
) -> Slide:
    """Open a slide. Raise `ParameterError` if ``--within`` lacks ``--annotations``."""
    if within and annotations_path is None:
        raise ParameterError("--within requires --annotations.", parameter="--annotations")
    return Slide(path, mpp, annotations_path)


def _read_cohort(
    model: BaseEstimator | None, source: CohortOptions, tiling: TileOptions, labeled: bool
) -> Cohort:
    return load_cohort(
        source.path,
        patient=source.patient_pattern,
        mpp=source.mpp,
        clinical=source.clinical_path,
        columns=parse_assignments("--column", source.column_names),
        labeled=labeled and get_label_source(model, tiling) == "patient",
        missing="keep",  # missing files are reported with the other unusable ones
        mri=takes_mri(model),
        distinct_patients=source.distinct_patients,
    )


def _prepare_rows(
    model: BaseEstimator,
    cohort: Cohort,
    source: CohortOptions,
    tiling: TileOptions,
    runtime: RuntimeOptions,
    labeled: bool,
) -> Cohort:
    rows = prepare_rows(
        model,
        cohort,
        tiling,
        runtime,
        labeled=labeled,
        skip_unreadable=source.skip_unreadable,
        log_status=log_status,
    )
    log_status(f"{rows!r}.")
    return rows
