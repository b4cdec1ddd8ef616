"""Write and print the results of the commands."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator

from histofeat._inference import count_missing_branches, get_row_locations
from histofeat.datasets import Cohort, find_key, roster_of
from histofeat.evaluation import Evaluation, RegressionEvaluation, SlideMap
from histofeat.exceptions import ParameterError, TileShortageWarning
from histofeat.io import Slide
from histofeat.plotting import TissueDisplay, escape_mathtext
from histofeat.preprocessing import TileSampler
from histofeat.report import collect_metrics, compute_summary_metrics, write_report

from ._console import log_status
from ._staging import get_exclusions_path
from ._tables import MAX_SHEET_ROWS, write_csv, write_workbook


def write_exclusions(cohort: Cohort, output_path: Path) -> None:
    """Write the cohort's exclusions next to `output_path`, if there are any."""
    if len(cohort.excluded):
        write_csv(cohort.excluded, get_exclusions_path(output_path))


def log_missing_branches(predictions: pd.DataFrame) -> None:
    """Log the number of patients that a fusion predicted without each set of branches."""
    for branches, count in count_missing_branches(predictions).items():
        log_status(
            f"Patients predicted without {branches}: {count}. The column 'missing' marks them."
        )


def show_flag_count(predictions: pd.DataFrame) -> None:
    """Print the number of rows that are out of distribution, if the model has a detector."""
    if "out_of_distribution" not in predictions:
        return
    families = predictions.loc[predictions["out_of_distribution"], "shifted"]
    line = f"Out of distribution: {len(families)} of {len(predictions)} predictions"
    if len(families):
        line += f", most often in {families.mode()[0]}. The column 'out_of_distribution' marks them"
    typer.echo(f"{line}.")


def log_roster_key(model: BaseEstimator) -> None:
    """Log the path of the key file of the model's roster, if there is one."""
    if (roster := roster_of(model)) and (key := find_key(roster.key_id)) and key.path:
        log_status(f"The roster of training patients is keyed with {key.path}. Keep it private.")


def write_evaluation(
    result: Evaluation | RegressionEvaluation,
    directory: Path,
    model: BaseEstimator,
    cohort: Cohort,
    *,
    title: str,
    notes: Sequence[str],
    slide_map: SlideMap | None = None,
) -> None:
    """Write the report, the metrics and the predictions, and print the main metrics."""
    log_status("Writing the report.")
    path = directory / "report.html"
    write_report(
        result, path, model=model, cohort=cohort, title=title, notes=notes, slide_map=slide_map
    )
    metrics = json.dumps(collect_metrics(result), indent=2, ensure_ascii=False, allow_nan=False)
    (directory / "metrics.json").write_text(metrics + "\n", encoding="utf-8")
    table = result.to_frame().join(get_row_locations(cohort), on="row").drop(columns="row")
    write_csv(table, directory / "predictions.csv")
    if len(table) <= MAX_SHEET_ROWS:
        write_workbook(table, directory / "predictions.xlsx")
    log_missing_branches(table)
    typer.echo(f"{len(result.y)} predictions for {result.n_patients} held-out patients")
    for name, (estimate, low, high, chance) in compute_summary_metrics(result).iterrows():
        interval = f"95% interval {low:.3f} to {high:.3f}"
        typer.echo(f"{name:<20} {estimate:.3f}  ({interval}; chance {chance:.3f})")
    show_flag_count(table)


def write_slide_map(slide_map: SlideMap, directory: Path) -> None:
    """Write a map as an image, as GeoJSON for QuPath, and as a table of tiles."""
    with write_figure(directory / "map.png") as ax:
        slide_map.plot(ax)
    slide_map.write_geojson(directory / "map.geojson")
    write_csv(slide_map.to_frame(), directory / "map.csv")


def show_slide_summary(slide: Slide, name: str, sampler: TileSampler, ax: Axes) -> None:
    """Print a slide's size, scale, levels and tile counts, and draw its tissue and tiles."""
    counts = sampler.report([slide]).iloc[0]
    scale = format_scale(slide.mpp) if slide.mpp else "no plausible scale (pass --mpp)"
    levels = ", ".join(f"1/{factor:.4g}" for factor in np.round(slide.level_downsamples, 1))
    tiles = ", ".join(f"{count} {key}" for key, count in counts["available":"taken"].items())
    summary = (
        f"{name}: {slide.shape[1]} × {slide.shape[0]} px, {scale}\n"
        f"Levels: {levels}\n"
        f"Tiles of {sampler.size} px at {format_scale(sampler.mpp)}: {tiles}"
    )
    # The summary has the tile counts.
    with warnings.catch_warnings(action="ignore", category=TileShortageWarning):
        TissueDisplay.from_estimator(sampler, slide, ax=ax)
    ax.set_title(escape_mathtext(summary), fontsize="medium")
    typer.echo(summary)
    if counts["problem"]:
        typer.echo(f"No tile: {counts['problem']}")


def format_scale(mpp: float | None) -> str:
    """Format a scale for a message. None denotes level 0."""
    return "the slide's native scale" if mpp is None else f"{mpp:.4g} µm/px"


@contextmanager
def write_figure(path: Path) -> Iterator[Axes]:
    """Yield the axes of a new figure, and save it to `path` on success."""
    figure = Figure((10, 8))
    if path.suffix.lower()[1:] not in figure.canvas.get_supported_filetypes():
        raise ParameterError(
            f"--out must end in .png, .jpg, .svg or .pdf, and {path.name} does not.",
            parameter="--out",
        )
    yield figure.subplots()
    figure.savefig(path, dpi=150, bbox_inches="tight")
