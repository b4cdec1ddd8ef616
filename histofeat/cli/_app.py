"""The commands. Each imports the library in its body, so that ``--help`` loads none of it."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from histofeat import __version__
from histofeat.exceptions import ParameterError

from . import _parameters as parameters
from ._console import log_status
from ._options import CohortOptions, RecipeOptions, parse_cv

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

_DEMO_NOTE = (
    "These slides are synthetic, so the scores do not apply to real tissue. The map is from a "
    "second model, trained on tumor and normal tiles from the other patients' annotations."
)
_DEFAULT_INSPECTION_MPP = 0.5


@app.callback(invoke_without_command=True)
def show_version_or_help(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Show the version.")] = False,
) -> None:
    """Train and evaluate models on histopathology images. For research use only."""
    if version or context.invoked_subcommand is None:
        typer.echo(__version__ if version else context.get_help())
        raise typer.Exit


@app.command("demo")
def run_demo(
    output_directory: parameters.OutputDirectory,
    n_jobs: parameters.JobCount = -1,
    cache_directory: parameters.CacheDirectory = None,
    scheduler_address: parameters.SchedulerAddress = None,
) -> None:
    """Run a small study on synthetic slides, with a map and a report."""
    from histofeat import datasets, evaluation, recipes

    from ._outputs import write_evaluation, write_slide_map
    from ._runtime import open_runtime
    from ._staging import stage_output_directory

    with (
        open_runtime(n_jobs, cache_directory, scheduler_address) as runtime,
        stage_output_directory(output_directory, {}) as directory,
    ):
        params = runtime.to_params()
        log_status("Generating 24 synthetic slides. The first run also compiles kernels.")
        slides = datasets.make_cohort(output_directory / "cohort", n_patients=24, mpp=0.5)
        log_status("Evaluating, one held-out patient at a time.")
        patients = slides.by_patient()
        model = recipes.slide_classifier(12, within="tumor", **params)
        result = evaluation.evaluate(model, patients)
        log_status("Mapping the first slide.")
        tiles = slides.subset(slice(1, None)).tiles(128, mpp=0.5, n_tiles=20, **params)
        tile_model = evaluation.fit_by_patient(
            recipes.tissue_texture(**params), tiles, n_jobs=n_jobs
        )
        slide_map = evaluation.map_slide(tile_model, slides.X[0], size=128, mpp=0.5, **params)
        write_slide_map(slide_map, directory)
        title, notes = "A synthetic study", [_DEMO_NOTE]
        write_evaluation(
            result, directory, model, patients, title=title, notes=notes, slide_map=slide_map
        )


@app.command("evaluate")
def evaluate_recipe(
    cohort_path: parameters.CohortPath,
    output_directory: parameters.OutputDirectory,
    cv: Annotated[
        str,
        Option(metavar="patient|site|N", help="Hold out each patient, each hospital, or N folds."),
    ] = "patient",
    recipe: parameters.Recipe = None,
    recipe_params: parameters.RecipeParams = None,
    patient_pattern: parameters.PatientPattern = None,
    mpp: parameters.DefaultMpp = None,
    clinical_path: parameters.ClinicalPath = None,
    column_names: parameters.ColumnNames = None,
    skip_unreadable: parameters.SkipUnreadable = False,
    distinct_patients: parameters.DistinctPatients = False,
    tile_size: parameters.TileSize = None,
    tile_mpp: parameters.TileMpp = None,
    n_tiles: parameters.TileCount = None,
    tile_labels: parameters.TileLabels = None,
    n_jobs: parameters.JobCount = -1,
    cache_directory: parameters.CacheDirectory = None,
    scheduler_address: parameters.SchedulerAddress = None,
) -> None:
    """Test a recipe on held-out patients, and write a report."""
    from histofeat._inference import TileOptions
    from histofeat.evaluation import evaluate
    from histofeat.report import count_folds

    from ._inputs import load_recipe_and_rows
    from ._outputs import write_evaluation
    from ._runtime import open_runtime
    from ._staging import stage_output_directory

    cv_argument = parse_cv(cv)
    source = CohortOptions(
        cohort_path,
        patient_pattern,
        mpp,
        clinical_path,
        column_names,
        skip_unreadable,
        distinct_patients,
    )
    tiling = TileOptions(tile_size, tile_mpp, n_tiles, tile_labels)
    with (
        open_runtime(n_jobs, cache_directory, scheduler_address) as runtime,
        stage_output_directory(output_directory, source.input_paths) as directory,
    ):
        name, model, cohort = load_recipe_and_rows(
            RecipeOptions(recipe, recipe_params), source, tiling, runtime, labeled=True
        )
        log_status("Evaluating.")
        result = evaluate(model, cohort, cv=cv_argument)
        unit = {"patient": "patients", "site": "hospitals"}.get(cv, "folds")
        note = (
            f"Recipe {name} on {cohort_path.name}, holding out each of {count_folds(result)} "
            f"{unit} in turn."
        )
        write_evaluation(
            result, directory, model, cohort, title="Held-out evaluation", notes=[note]
        )


@app.command("extract")
def extract_features(
    cohort_path: parameters.CohortPath,
    output_path: parameters.OutputTable,
    per: Annotated[Literal["tile", "patient"], Option(help="The unit of a row.")] = "tile",
    recipe: parameters.Recipe = None,
    recipe_params: parameters.RecipeParams = None,
    patient_pattern: parameters.PatientPattern = None,
    mpp: parameters.DefaultMpp = None,
    clinical_path: parameters.ClinicalPath = None,
    column_names: parameters.ColumnNames = None,
    skip_unreadable: parameters.SkipUnreadable = False,
    distinct_patients: parameters.DistinctPatients = False,
    tile_size: parameters.TileSize = None,
    tile_mpp: parameters.TileMpp = None,
    n_tiles: parameters.TileCount = None,
    tile_labels: parameters.TileLabels = None,
    n_jobs: parameters.JobCount = -1,
    cache_directory: parameters.CacheDirectory = None,
    scheduler_address: parameters.SchedulerAddress = None,
) -> None:
    """Write a table of features, per tile or per patient."""
    from histofeat._inference import TileOptions, feature_table

    from ._inputs import load_recipe_and_rows
    from ._outputs import write_exclusions
    from ._runtime import open_runtime
    from ._staging import stage_output_file
    from ._tables import get_table_writer

    write_table = get_table_writer(output_path)
    source = CohortOptions(
        cohort_path,
        patient_pattern,
        mpp,
        clinical_path,
        column_names,
        skip_unreadable,
        distinct_patients,
    )
    tiling = TileOptions(tile_size, tile_mpp, n_tiles, tile_labels)
    with (
        open_runtime(n_jobs, cache_directory, scheduler_address) as runtime,
        stage_output_file(output_path, source.input_paths) as path,
    ):
        _, model, cohort = load_recipe_and_rows(
            RecipeOptions(recipe, recipe_params), source, tiling, runtime, labeled=False
        )
        log_status("Extracting features.")
        write_table(feature_table(model, cohort, per=per), path)
        write_exclusions(cohort, path)


@app.command("fit")
def fit_recipe(
    cohort_path: parameters.CohortPath,
    output_path: Annotated[Path, Option("--out", metavar="FILE", help="The model file to write.")],
    recipe: parameters.Recipe = None,
    recipe_params: parameters.RecipeParams = None,
    patient_pattern: parameters.PatientPattern = None,
    mpp: parameters.DefaultMpp = None,
    clinical_path: parameters.ClinicalPath = None,
    column_names: parameters.ColumnNames = None,
    skip_unreadable: parameters.SkipUnreadable = False,
    distinct_patients: parameters.DistinctPatients = False,
    tile_size: parameters.TileSize = None,
    tile_mpp: parameters.TileMpp = None,
    n_tiles: parameters.TileCount = None,
    tile_labels: parameters.TileLabels = None,
    n_jobs: parameters.JobCount = -1,
    cache_directory: parameters.CacheDirectory = None,
    scheduler_address: parameters.SchedulerAddress = None,
) -> None:
    """Train a recipe on a whole cohort, and save the model."""
    from histofeat._inference import TileOptions
    from histofeat.evaluation import fit_by_patient
    from histofeat.persistence import save

    from ._inputs import load_recipe_and_rows
    from ._outputs import log_roster_key, write_exclusions
    from ._runtime import open_runtime
    from ._staging import stage_output_file

    source = CohortOptions(
        cohort_path,
        patient_pattern,
        mpp,
        clinical_path,
        column_names,
        skip_unreadable,
        distinct_patients,
    )
    tiling = TileOptions(tile_size, tile_mpp, n_tiles, tile_labels)
    with (
        open_runtime(n_jobs, cache_directory, scheduler_address) as runtime,
        stage_output_file(output_path, source.input_paths) as path,
    ):
        _, model, cohort = load_recipe_and_rows(
            RecipeOptions(recipe, recipe_params), source, tiling, runtime, labeled=True
        )
        log_status("Fitting.")
        model = fit_by_patient(model, cohort, n_jobs=n_jobs)
        save(model, path)
        log_roster_key(model)
        write_exclusions(cohort, path)


@app.command("predict")
def predict_cohort(
    model_path: parameters.ModelPath,
    cohort_path: parameters.CohortPath,
    output_path: parameters.OutputTable,
    trusted_names: parameters.TrustedNames = None,
    patient_pattern: parameters.PatientPattern = None,
    mpp: parameters.DefaultMpp = None,
    clinical_path: parameters.ClinicalPath = None,
    column_names: parameters.ColumnNames = None,
    skip_unreadable: parameters.SkipUnreadable = False,
    distinct_patients: parameters.DistinctPatients = False,
    tile_size: parameters.TileSize = None,
    tile_mpp: parameters.TileMpp = None,
    n_tiles: parameters.TileCount = None,
    tile_labels: parameters.TileLabels = None,
    n_jobs: parameters.JobCount = -1,
    cache_directory: parameters.CacheDirectory = None,
    scheduler_address: parameters.SchedulerAddress = None,
) -> None:
    """Apply a saved model to an unlabeled cohort, a directory of images, or one slide."""
    from histofeat._inference import TileOptions, make_prediction_table

    from ._inputs import load_rows
    from ._models import load_model
    from ._outputs import log_missing_branches, show_flag_count, write_exclusions
    from ._runtime import open_runtime
    from ._staging import stage_output_file
    from ._tables import get_table_writer

    write_table = get_table_writer(output_path)
    if patient_pattern is None and cohort_path.is_dir():
        log_status("Treating each file as a separate patient, because --patient is not set.")
        patient_pattern, distinct_patients = r"(.+)\.", True
    source = CohortOptions(
        cohort_path,
        patient_pattern,
        mpp,
        clinical_path,
        column_names,
        skip_unreadable,
        distinct_patients,
    )
    tiling = TileOptions(tile_size, tile_mpp, n_tiles, tile_labels)
    with (
        open_runtime(n_jobs, cache_directory, scheduler_address) as runtime,
        stage_output_file(output_path, source.input_paths | {"model": model_path}) as path,
    ):
        model = load_model(model_path, trusted_names, runtime)
        cohort = load_rows(model, source, tiling, runtime, labeled=False)
        log_status("Predicting.")
        table = make_prediction_table(model, cohort)
        log_missing_branches(table)
        show_flag_count(table)
        write_table(table, path)
        write_exclusions(cohort, path)


@app.command("validate")
def validate_model(
    model_path: parameters.ModelPath,
    cohort_path: parameters.CohortPath,
    output_directory: parameters.OutputDirectory,
    training_path: Annotated[
        Path | None,
        Option(
            "--training",
            metavar="FILE",
            help="The training table. It is checked in addition to the model's saved roster, and "
            "is required if there is none.",
        ),
    ] = None,
    label_map_texts: Annotated[
        list[str] | None,
        Option(
            "--label-map",
            metavar="LABEL=CLASS,CLASS",
            help="The model's class or classes for a label of the cohort. Repeatable.",
        ),
    ] = None,
    trusted_names: parameters.TrustedNames = None,
    patient_pattern: parameters.PatientPattern = None,
    mpp: parameters.DefaultMpp = None,
    clinical_path: parameters.ClinicalPath = None,
    column_names: parameters.ColumnNames = None,
    skip_unreadable: parameters.SkipUnreadable = False,
    distinct_patients: parameters.DistinctPatients = False,
    tile_size: parameters.TileSize = None,
    tile_mpp: parameters.TileMpp = None,
    n_tiles: parameters.TileCount = None,
    tile_labels: parameters.TileLabels = None,
    n_jobs: parameters.JobCount = -1,
    cache_directory: parameters.CacheDirectory = None,
    scheduler_address: parameters.SchedulerAddress = None,
) -> None:
    """Test a saved model on new patients, and write a report."""
    import numpy as np

    from histofeat._inference import TileOptions, takes_mri
    from histofeat.datasets import load_cohort
    from histofeat.evaluation import validate

    from ._inputs import load_rows
    from ._label_map import parse_label_map
    from ._models import load_model
    from ._outputs import write_evaluation
    from ._runtime import open_runtime
    from ._staging import stage_output_directory

    source = CohortOptions(
        cohort_path,
        patient_pattern,
        mpp,
        clinical_path,
        column_names,
        skip_unreadable,
        distinct_patients,
    )
    tiling = TileOptions(tile_size, tile_mpp, n_tiles, tile_labels)
    input_paths = source.input_paths | {"model": model_path, "training table": training_path}
    with (
        open_runtime(n_jobs, cache_directory, scheduler_address) as runtime,
        stage_output_directory(output_directory, input_paths) as directory,
    ):
        model = load_model(model_path, trusted_names, runtime)
        training = None
        if training_path is not None:
            training = load_cohort(
                training_path,
                labeled=False,
                mri=takes_mri(model),
                distinct_patients=distinct_patients,
            )
        cohort = load_rows(model, source, tiling, runtime, labeled=True)
        log_status("Predicting.")
        label_map = None
        if label_map_texts:
            labels, classes = np.unique(np.asarray(cohort.y)), getattr(model, "classes_", [])
            label_map = parse_label_map(
                label_map_texts, labels.tolist(), np.asarray(classes).tolist()
            )
        result = validate(
            model, cohort, training, label_map=label_map, distinct_patients=distinct_patients
        )
        note = f"The frozen model {model_path.name}, tested on {cohort_path.name}."
        write_evaluation(
            result, directory, model, cohort, title="External validation", notes=[note]
        )


@app.command("map")
def create_slide_map(
    model_path: parameters.ModelPath,
    slide_path: parameters.SlidePath,
    output_directory: parameters.OutputDirectory,
    tile_size: parameters.TileSize = None,
    tile_mpp: parameters.TileMpp = None,
    trusted_names: parameters.TrustedNames = None,
    mpp: parameters.SlideMpp = None,
    annotations_path: parameters.AnnotationsPath = None,
    within: parameters.Within = None,
    n_jobs: parameters.JobCount = -1,
    cache_directory: parameters.CacheDirectory = None,
    scheduler_address: parameters.SchedulerAddress = None,
) -> None:
    """Classify every tile of a slide, and write the map as an image and for QuPath."""
    from histofeat._inference import (
        TileOptions,
        get_tile_geometry,
        is_tile_voting_model,
        map_slide,
        takes_patients,
    )

    from ._inputs import open_slide
    from ._models import load_model
    from ._outputs import format_scale, show_flag_count, write_slide_map
    from ._runtime import open_runtime
    from ._staging import stage_output_directory

    input_paths = {"model": model_path, "slide": slide_path, "annotation file": annotations_path}
    with (
        open_runtime(n_jobs, cache_directory, scheduler_address) as runtime,
        stage_output_directory(output_directory, input_paths) as directory,
    ):
        model = load_model(model_path, trusted_names, runtime)
        slide = open_slide(slide_path, mpp, annotations_path, within)
        if is_tile_voting_model(model):
            log_status("Mapping the votes of the tiles from the model's sampler.")
        elif takes_patients(model) or not hasattr(model, "classes_"):
            raise ParameterError(
                f"A map needs a classifier of tiles, which {model_path} is not. Fit one, for "
                "example with --recipe tissue_texture --tile-size 256.",
                parameter="MODEL",
            )
        else:
            tile_size, tile_mpp = get_tile_geometry(model, TileOptions(tile_size, tile_mpp))
            log_status(f"Mapping with tiles of {tile_size} px at {format_scale(tile_mpp)}.")
        slide_map = map_slide(
            model, slide, size=tile_size, mpp=tile_mpp, within=within, **runtime.to_params()
        )
        write_slide_map(slide_map, directory)
        typer.echo(slide_map.areas.round(3).to_string())
        show_flag_count(slide_map.to_frame())


@app.command("inspect")
def inspect_slide(
    slide_path: parameters.SlidePath,
    output_path: Annotated[
        Path | None,
        Option("--out", metavar="FILE", help="The image to write; by default <slide>_tissue.png."),
    ] = None,
    tile_size: Annotated[
        int, Option(metavar="PIXELS", min=1, help="The side length of a tile.")
    ] = 256,
    tile_mpp: parameters.TileMpp = None,
    n_tiles: Annotated[int, Option(metavar="N", min=1, help="The number of tiles to draw.")] = 50,
    mpp: parameters.SlideMpp = None,
    annotations_path: parameters.AnnotationsPath = None,
    within: parameters.Within = None,
    n_jobs: parameters.JobCount = -1,
    cache_directory: parameters.CacheDirectory = None,
    scheduler_address: parameters.SchedulerAddress = None,
) -> None:
    """Print a slide's scale and levels, and draw its tissue and tiles."""
    from histofeat.preprocessing import TileQuality, TileSampler

    from ._inputs import open_slide
    from ._outputs import show_slide_summary, write_figure
    from ._runtime import open_runtime
    from ._staging import stage_output_file

    output_path = output_path or Path(f"{slide_path.stem}_tissue.png")
    input_paths = {"slide": slide_path, "annotation file": annotations_path}
    with (
        open_runtime(n_jobs, cache_directory, scheduler_address) as runtime,
        stage_output_file(output_path, input_paths) as path,
        write_figure(path) as ax,
    ):
        slide = open_slide(slide_path, mpp, annotations_path, within)
        if tile_mpp is None and slide.mpp:
            tile_mpp = max(slide.mpp, _DEFAULT_INSPECTION_MPP)
        sampler = TileSampler(
            tile_size,
            mpp=tile_mpp,
            n_tiles=n_tiles,
            within=within,
            quality=TileQuality(),
            **runtime.to_params(),
        )
        show_slide_summary(slide, slide_path.name, sampler, ax)
