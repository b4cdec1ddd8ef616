"""The clinical columns that a model uses, as numeric features."""

import pandas as pd
from sklearn.base import BaseEstimator

from histofeat._inference import find_clinical_columns
from histofeat.datasets import Cohort

_MAX_CATEGORY_COUNT = 10  # a column with more distinct values is free text or an id


def encode_clinical_features(
    model: BaseEstimator, cohort: Cohort
) -> tuple[pd.DataFrame, pd.Series] | None:
    """Return the clinical columns, one-hot encoded if categorical, and their descriptions."""
    columns, descriptions = {}, {}
    for name in find_clinical_columns(model, cohort.X):
        column = cohort.X[name].reset_index(drop=True)
        if pd.api.types.is_numeric_dtype(column):
            columns[name], descriptions[name] = column.astype(float), name
        elif len(categories := sorted(column.dropna().unique(), key=str)) <= _MAX_CATEGORY_COUNT:
            for category in categories[1:] if len(categories) == 2 else categories:
                key = f"{name}_{category}"
                columns[key] = (column == category).astype(float).where(column.notna())
                descriptions[key] = f"{name}: fraction with {category}"
    return (pd.DataFrame(columns), pd.Series(descriptions)) if columns else None
