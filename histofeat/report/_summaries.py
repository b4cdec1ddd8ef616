"""Summaries of an evaluation: its main metrics, its patients and its worst predictions."""

import json

import numpy as np
import pandas as pd

from histofeat._utils import get_library_versions
from histofeat.evaluation import Evaluation, RegressionEvaluation

type EvaluationResult = Evaluation | RegressionEvaluation

METRIC_TITLES = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "r2": "R²",
    "rank_correlation": "Rank correlation",
    "mean_absolute_error": "Mean absolute error",
}


def count_folds(result: EvaluationResult) -> int:
    """Return the number of folds that were run, which may be fewer than were requested."""
    return int(result.folds.max()) + 1


def compute_summary_metrics(result: EvaluationResult) -> pd.DataFrame:
    """Return the main metrics, the primary one first, with intervals and chance levels."""
    if isinstance(result, Evaluation):
        counts = np.unique_counts(result.y).counts
        chance = {"balanced_accuracy": 1 / len(counts), "accuracy": counts.max() / counts.sum()}
    else:
        baseline_error = np.abs(result.y - np.median(result.y)).mean()
        chance = {"r2": 0.0, "rank_correlation": 0.0, "mean_absolute_error": baseline_error}
    return result.intervals.loc[list(chance)].assign(chance=list(chance.values()))


def aggregate_by_patient(result: EvaluationResult) -> EvaluationResult | None:
    """Return the patient-level result if rows are tiles and each patient has one label, or None."""
    table = result.to_frame()
    has_tiles = table.duplicated(["patient", "fold"]).any()
    has_one_label = table.groupby("patient")["label"].nunique().max() == 1
    return result.by_patient() if has_tiles and has_one_label else None


def collect_metrics(result: EvaluationResult) -> dict[str, object]:
    """Return the counts, metrics, exclusions and library versions, in JSON-serializable form."""
    metrics = {
        "n_patients": result.n_patients,
        "n_predictions": len(result.y),
        "n_folds": count_folds(result),
        "metrics": _serialize_intervals(result),
    }
    if isinstance(result, Evaluation):
        metrics["confusion_matrix"] = _serialize_table(result.confusion_matrix, "index")
        if result.label_map is not None:
            metrics["label_map"] = {str(label): names for label, names in result.label_map.items()}
    if (flags := result.out_of_distribution) is not None:
        metrics["out_of_distribution"] = {
            "count": int(flags.sum()),
            "fraction": float(flags.mean()),
            "families": _serialize_table(summarize_shifted_families(result), "index"),
        }
    if (patient_result := aggregate_by_patient(result)) is not None:
        metrics["by_patient"] = _serialize_intervals(patient_result)
    if result.sites is not None:
        metrics["per_site"] = _serialize_table(result.per_site.reset_index(), "records")
    metrics["excluded"] = _serialize_table(result.excluded, "records")
    metrics["versions"] = get_library_versions()
    return metrics


def _serialize_intervals(result: EvaluationResult) -> object:
    chance = compute_summary_metrics(result)["chance"]
    return _serialize_table(result.intervals.assign(chance=chance), "index")


def _serialize_table(table: pd.DataFrame, orient: str) -> object:
    return json.loads(table.to_json(orient=orient))  # NaN becomes None


def summarize_shifted_families(result: EvaluationResult) -> pd.DataFrame:
    """Return each feature family's deviation over all rows, the largest ``rms`` first.

    ``offset`` is the root mean square of its features' mean deviations, and ``flagged_count`` the
    number of flagged rows in which it deviates most.
    """
    features = result.feature_shift
    assert features is not None
    families = (features[["rms", "mean"]] ** 2).groupby(features["family"]).mean() ** 0.5
    counts = pd.Series(result.shifted).value_counts().reindex(families.index, fill_value=0)
    families = families.rename(columns={"mean": "offset"}).assign(flagged_count=counts)
    return families.sort_values("rms", ascending=False, kind="stable")


def count_flags(result: EvaluationResult, column: str) -> pd.DataFrame:
    """Return the flagged rows for each "patient" or "site", the highest fraction first."""
    table = result.to_frame()
    counts = table.groupby(column)["out_of_distribution"].agg(
        flagged_count="sum", row_count="size", fraction="mean"
    )
    families = table[table["out_of_distribution"]].groupby(column)["shifted"]
    counts["shifted"] = families.agg(_format_value_counts).reindex(counts.index, fill_value="")
    return counts.sort_values("fraction", ascending=False, kind="stable")


def summarize_patients(result: EvaluationResult) -> pd.DataFrame:
    """Return a row per patient, sorted from the worst predictions to the best."""
    table, is_classification = result.to_frame(), isinstance(result, Evaluation)
    if isinstance(result, Evaluation):
        table["accuracy"] = result.y == result.predictions
        if result.has_probabilities:
            table["probability"] = _get_class_scores(result, result.y)
    else:
        table["error"] = np.abs(result.y - result.predictions)
    sort_columns = [name for name in ("accuracy", "probability", "error") if name in table]
    aggregate_labels = _format_value_counts if is_classification else "mean"
    aggregations = {
        "site": _format_value_counts,
        "label": aggregate_labels,
        "prediction": aggregate_labels,
        "missing": "first",
        **dict.fromkeys(sort_columns, "mean"),
    }
    grouped = table.groupby("patient")
    patients = grouped.agg({name: how for name, how in aggregations.items() if name in table})
    patients["prediction_count"] = grouped.size()
    return patients.sort_values(
        sort_columns, ascending=is_classification, kind="stable"
    ).reset_index()


def _format_value_counts(values: pd.Series) -> str:
    counts = values.value_counts()
    if len(counts) == 1:
        return str(counts.index[0])
    return ", ".join(f"{value} ({count})" for value, count in counts.items())


def find_worst_predictions(result: EvaluationResult) -> pd.DataFrame:
    """Return the wrong predictions by descending severity, with every patient's worst one first."""
    table = result.to_frame()
    if not isinstance(result, Evaluation):
        table["severity"] = np.abs(result.y - result.predictions)
    elif result.scores is None:
        table["severity"] = 0.0
    else:
        predicted_scores = _get_class_scores(result, result.predictions)
        table["severity"] = predicted_scores - _get_class_scores(result, result.y)
        if result.has_probabilities:
            table["probability"] = predicted_scores
    errors = table[result.y != result.predictions]
    errors = errors.sort_values("severity", ascending=False, kind="stable").drop_duplicates("row")
    return errors.iloc[np.argsort(errors.groupby("patient").cumcount(), kind="stable")]


def _get_class_scores(result: Evaluation, labels: np.ndarray) -> np.ndarray:
    """Return each prediction's score for the class at the same index of `labels`."""
    assert result.scores is not None
    return result.scores[labels[:, None] == result.classes]
