"""A model's predictions for a cohort, as a table."""

import pandas as pd
from sklearn.base import BaseEstimator

from histofeat._data import Tile
from histofeat.datasets import Cohort

from ._predictions import SCORE_METHODS, compute_predictions


def make_prediction_table(model: BaseEstimator, cohort: Cohort) -> pd.DataFrame:
    """Return each row's patient, prediction, class scores, missing branches, shift and location."""
    classes = getattr(model, "classes_", None)
    predictions = compute_predictions(model, cohort.X, classes)
    table = pd.DataFrame({"patient": cohort.groups, "prediction": predictions.labels})
    if method := next((name for name in SCORE_METHODS if name in predictions.scores), None):
        scores = pd.DataFrame(predictions.scores[method], columns=classes)
        table = table.join(scores.add_prefix("p_" if method == "predict_proba" else "score_"))
    if predictions.missing is not None:
        table["missing"] = predictions.missing
    if predictions.shift is not None:
        table = table.assign(**predictions.shift.to_columns())
    return table.join(get_row_locations(cohort))


def get_row_locations(cohort: Cohort) -> pd.DataFrame:
    """Return each row's ``path`` if it has one, and its ``x`` and ``y`` if it is in a slide."""
    first_row = cohort.X[0] if cohort.X.ndim == 1 else None
    is_in_slide = isinstance(first_row, Tile) and first_row.slide is not None
    return cohort.table.filter(["path", "x", "y"] if is_in_slide else ["path"])


def count_missing_branches(table: pd.DataFrame) -> dict[str, int]:
    """Return the number of patients for each nonempty value of the column ``missing``."""
    if "missing" not in table:
        return {}
    return table[table["missing"] != ""].groupby("missing")["patient"].nunique().to_dict()
