"""Checks for data entry errors in a cohort table."""

import os
import unicodedata
import warnings
from collections.abc import Hashable
from pathlib import Path

import pandas as pd

from histofeat._utils import format_truncated_list
from histofeat.exceptions import CohortError, HistofeatWarning

from ._duplicates import find_duplicate_images
from ._table import is_missing


def format_location(index: Hashable) -> str:
    """Return the location of a row, whose `index` is a line number or already a description."""
    return index if isinstance(index, str) else f"line {index}"


def check_spelling(column: pd.Series, source: Path) -> list[str]:
    """Return a column's values in NFC form. Raise `CohortError` if two are nearly equal."""
    values = [unicodedata.normalize("NFC", text) for text in column]
    first_occurrences: dict[str, tuple[str, Hashable]] = {}
    for value, index in zip(values, column.index, strict=True):
        normalized = "".join(unicodedata.normalize("NFKC", value).casefold().split()).rstrip(".")
        first_value, first_index = first_occurrences.setdefault(normalized, (value, index))
        if first_value != value:
            raise CohortError(
                f"column {column.name!r} has values that differ only in case, whitespace or a "
                f"trailing period: {first_value!r} ({format_location(first_index)}) and "
                f"{value!r} ({format_location(index)}). Use one spelling.",
                source=str(source),
            )
    return values


def warn_of_repeated_paths(table: pd.DataFrame, source: Path) -> None:
    """Warn if a file is listed more than once with the same annotations."""
    is_repeated = table.duplicated(table.columns.intersection(["path", "annotations"]))
    if (repeated_paths := table["path"][is_repeated].dropna().unique()).size:
        warnings.warn(
            f"{source} lists these files more than once: {format_truncated_list(repeated_paths)}.",
            HistofeatWarning,
            stacklevel=3,
        )


def check_labels_and_sites(table: pd.DataFrame, source: Path, labeled: bool) -> None:
    """Raise `CohortError` if a row lacks a label or a site. An empty site column is dropped."""
    if labeled and "label" not in table:
        raise CohortError(
            "Neither table has a 'label' column. Give its name with columns=.", parameter="columns"
        )
    if "site" in table and not table["site"].any():
        del table["site"]
    for name in table.columns.intersection(["label", "site"] if labeled else ["site"]):
        table[name] = check_spelling(table[name], source)
        patients = table["patient"][table[name].map(is_missing)].drop_duplicates()
        if len(patients):
            descriptions = format_truncated_list(
                f"{patient} ({format_location(index)})" for index, patient in patients.items()
            )
            raise CohortError(
                f"no {name} for patient {descriptions}. Fill it in, or remove the rows.",
                source=str(source),
                patients=patients,
            )


def check_files_exist(table: pd.DataFrame, volume_columns: list[str], source: Path) -> None:
    """Raise `FileNotFoundError` that lists the missing files. A volume may be a directory."""
    if missing_paths := [
        f"{path} ({format_location(index)})"
        for name in table.columns.intersection(["path", "annotations", *volume_columns])
        for index, path in table[name].dropna().items()
        if path and not (os.path.exists if name in volume_columns else os.path.isfile)(path)
    ]:
        raise FileNotFoundError(
            f"{source} lists files that do not exist: {format_truncated_list(missing_paths)}."
        )


def check_no_conflicting_copies(table: pd.DataFrame, source: Path) -> None:
    """Raise `CohortError` if one image is listed under two patients or two labels."""
    row_indices = None
    for paths in find_duplicate_images(table["path"]):
        row_indices = row_indices or table.groupby("path", sort=False).indices
        rows = table.iloc[sorted({index for path in paths for index in row_indices[path]})]
        for name in rows.columns.intersection(["patient", "label"]):
            if len(conflicting_rows := rows.drop_duplicates(name)) > 1:
                descriptions = (
                    f"{row[name]!r} ({format_location(index)}, {row['path']})"
                    for index, row in conflicting_rows.iterrows()
                )
                raise CohortError(
                    f"one image has the {name} {format_truncated_list(descriptions, ' and ')}. "
                    "Keep one.",
                    source=str(source),
                    patients=rows["patient"].unique(),
                )
