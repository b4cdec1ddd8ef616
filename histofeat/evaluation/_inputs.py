"""Validation of the data arguments of `evaluate`, `fit_by_patient` and `permutation_test`."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from histofeat._compose import check_index_order, check_per_row
from histofeat._data import Rows, count_rows, is_bag
from histofeat.datasets import Cohort, check_distinct_mri, check_patient_ids
from histofeat.exceptions import ParameterError


class StudyData(NamedTuple):
    """Rows, with a validated label, patient and site for each."""

    X: Rows
    y: np.ndarray | None
    groups: np.ndarray
    sites: np.ndarray | None
    excluded: pd.DataFrame | None
    distinct_patients: bool


def check_study_data(
    X: Cohort | Rows, y: ArrayLike | None, groups: ArrayLike | None, sites: ArrayLike | None
) -> StudyData:
    """Validate the arguments. A `Cohort` supplies those that are None."""
    excluded, distinct_patients = None, False
    if isinstance(X, Cohort):
        y = X.y if y is None else y
        groups = X.groups if groups is None else groups
        sites = X.sites if sites is None else sites
        X, excluded, distinct_patients = X.X, X.excluded, X.distinct_patients
    check_index_order(X=X, y=y, groups=groups, sites=sites)
    row_count = count_rows(X)
    y = None if y is None else check_per_row("y", y, row_count)
    if groups is None:
        columns = [X[name] for name in X] if isinstance(X, pd.DataFrame) else [X]
        has_duplicate_index = isinstance(X, pd.Series | pd.DataFrame) and X.index.has_duplicates
        if has_duplicate_index or not any(map(_contains_only_bags, columns)):
            raise ParameterError(
                "This needs groups=, the patient of each row, to keep patients apart. If each row "
                "is a different patient, pass groups=range(len(y)).",
                parameter="groups",
            )
        groups = range(row_count)
    sites = None if sites is None else check_per_row("sites", sites, row_count)
    groups = check_per_row("groups", groups, row_count)
    if not distinct_patients:
        check_patient_ids(groups, X)
    check_distinct_mri(X, groups)
    return StudyData(X, y, groups, sites, excluded, distinct_patients)


def _contains_only_bags(column: Iterable[object]) -> bool:
    """Return whether each row is a bag, or None for a patient without slides."""
    return any(map(is_bag, column)) and all(row is None or is_bag(row) for row in column)
