"""`write_report`: render the HTML template."""

from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np
from sklearn.base import BaseEstimator

from histofeat._compose import (
    find_networks,
    fit_with_groups,
    is_fitted,
    is_stateless,
    iter_leaf_steps,
)
from histofeat._data import FilePath
from histofeat._inference import StepRunner, count_missing_branches
from histofeat._utils import get_library_versions, write_atomically
from histofeat.bags import BagDissimilarity
from histofeat.datasets import Cohort
from histofeat.evaluation import Evaluation, RegressionEvaluation, SlideMap
from histofeat.exceptions import ParameterError

from ._figures import render_map_chart, render_result_charts
from ._report_data import ReportData
from ._summaries import (
    METRIC_TITLES,
    EvaluationResult,
    aggregate_by_patient,
    compute_summary_metrics,
    count_folds,
    summarize_patients,
)

_RUNTIME_PARAMETERS = ("cache", "checkpoint", "n_jobs", "memory", "verbose")
_STEP_LIST_PARAMETERS = ("steps", "transformer_list", "transformers", "branches")


def write_report(
    result: Evaluation | RegressionEvaluation,
    path: FilePath,
    *,
    model: BaseEstimator,
    cohort: Cohort,
    title: str = "Held-out evaluation",
    notes: Sequence[str] = (),
    slide_map: SlideMap | None = None,
) -> None:
    """Write an evaluation as a self-contained HTML file.

    The file contains patient ids and tissue images, so it is as confidential as the cohort.

    Parameters
    ----------
    result : Evaluation or RegressionEvaluation
        The return value of `evaluate` or `validate`.
    path : path
        The file to write. An existing file is replaced atomically.
    model : estimator
        The model that was evaluated. If it is unfitted, a clone is fitted on the whole cohort to
        obtain tiles and features; no score depends on that. If it trains a network, only the
        steps that produce tiles and named features are fitted.
    cohort : Cohort
        The labeled cohort that was evaluated.
    title : str, default "Held-out evaluation"
        The heading of the page.
    notes : list of str, optional
        Paragraphs to show below the heading.
    slide_map : SlideMap, optional
        A map to show in a section of its own.

    Examples
    --------
    >>> import tempfile
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from histofeat.evaluation import evaluate
    >>> X, y = np.array([[0], [1], [2], [7], [8], [9]]), ["low"] * 3 + ["high"] * 3
    >>> model, cohort = GaussianNB(), Cohort(X, y, list("abcdef"))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "report.html")
    ...     write_report(evaluate(model, cohort), path, model=model, cohort=cohort)
    ...     "6 predictions for 6 patients" in path.read_text("utf-8")
    True
    """
    _check_result_matches_cohort(result, cohort)
    has_network = not all(map(is_stateless, find_networks(model)))
    runner = _create_step_runner(model, cohort, has_network)
    data, patient_result = ReportData(result, runner), aggregate_by_patient(result)
    slide_steps, parameters = iter_leaf_steps(runner.model, "slides"), _format_parameters(model)
    html = _load_template().render(
        title=title,
        notes=notes,
        result=result,
        is_classification=isinstance(result, Evaluation),
        fold_count=count_folds(result),
        error_count=int(np.count_nonzero(result.y != result.predictions)),
        metric_titles=METRIC_TITLES,
        summary_metrics=compute_summary_metrics(result),
        patient_metrics=patient_result and compute_summary_metrics(patient_result),
        charts=render_result_charts(result),
        patients=summarize_patients(result).to_dict("records"),
        site_bias=data.compute_site_bias(),
        tile_features=data.summarize_tile_features(),
        mri_features=data.summarize_mri_features(),
        clinical_features=data.summarize_clinical_features(),
        has_network=has_network,
        missing_counts=count_missing_branches(result.to_frame()),
        uses_distances=any(isinstance(step, BagDissimilarity) for step in slide_steps),
        shift=data.summarize_shift(),
        errors=data.summarize_errors(),
        slide_map=slide_map,
        map_chart=slide_map and render_map_chart(slide_map),
        exclusions=[] if result.excluded is None else result.excluded.to_dict("records"),
        versions=get_library_versions(),
        parameters=parameters,
        best_params=dict(enumerate(result.best_params)),
        seeds={name: seed for name, seed in parameters.items() if name.endswith("random_state")},
    )
    write_atomically(path, html.encode(errors="replace"))


def _check_result_matches_cohort(result: EvaluationResult, cohort: Cohort) -> None:
    if not isinstance(cohort, Cohort) or cohort.y is None:
        raise TypeError("cohort must be a Cohort with labels. From arrays: Cohort(X, y, groups).")
    cohort_labels = getattr(result, "cohort_labels", None)
    labels = result.y if cohort_labels is None else cohort_labels
    if result.rows.max() >= len(cohort) or (np.asarray(cohort.y)[result.rows] != labels).any():
        raise ParameterError(
            "The rows of result do not match those of cohort. Pass the cohort that evaluate or "
            "validate received, and their unmodified result.",
            parameter="cohort",
        )


def _create_step_runner(model: BaseEstimator, cohort: Cohort, has_network: bool) -> StepRunner:
    if is_fitted(model):
        return StepRunner(model, cohort, fit=False)
    if has_network:  # training it may take hours, and the report shows nothing of it
        return StepRunner(model, cohort, fit=True)
    fitted_model = fit_with_groups(model, cohort.X, cohort.y, np.asarray(cohort.groups))
    return StepRunner(fitted_model, cohort, fit=False)


def _format_parameters(model: BaseEstimator) -> dict[str, str]:
    """Return each parameter that can affect the result, and the class name of each step."""
    return {
        name: type(value).__name__
        if hasattr(value, "get_params")
        else f"{getattr(value, '__name__', None) or repr(value):.300}"
        for name, value in {"model": model, **model.get_params()}.items()
        if name.rpartition("__")[2] not in (*_RUNTIME_PARAMETERS, *_STEP_LIST_PARAMETERS)
    }


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_score": lambda score: f"{score:.2f}" if np.isfinite(score) else "–",
        "format_percent": "{:.1%}".format,
        "format_value": _format_value,
        "basename": lambda path: Path(path).name if path else "",
    }
    return environment.get_template("report.html")


def _format_value(value: object) -> object:
    """Round a float for display, and return any other value unchanged."""
    if not isinstance(value, float | np.floating):
        return value
    return "–" if np.isnan(value) else f"{value:,.0f}" if np.abs(value) >= 1000 else f"{value:.3g}"
