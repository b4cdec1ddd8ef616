"""Read a cohort's table of images, and join its clinical table."""

import os
import unicodedata
import warnings
from pathlib import Path

import pandas as pd

from histofeat._utils import format_truncated_list
from histofeat.exceptions import CohortError, HistofeatWarning

from ._mri import find_mri_columns, find_rows_with_mri, is_path_column
from ._patient_ids import check_id_spellings, find_id_variants
from ._table import is_missing, parse_number, read_table
from ._table_validation import check_spelling, format_location

STANDARD_COLUMNS = ("path", "patient", "label", "mpp", "annotations", "site")


def resolve_path(directory: Path, text: str, is_from_table: bool = True) -> str | None:
    """Return the absolute path for `text`, or None for a missing value.

    A path that `is_from_table` may have backslashes as separators, and may start with ``~``.
    """
    if is_from_table:
        text = os.path.expanduser(text.replace("\\", "/"))
    return None if is_missing(text) else os.path.abspath(os.path.join(directory, text))


def read_cohort_table(
    path: Path, required: list[str], columns: dict[str, str]
) -> tuple[pd.DataFrame, list[str]]:
    """Return a table of strings, and the names of its MRI columns, whose paths are absolute."""
    table = read_table(path, required, list(dict.fromkeys([*STANDARD_COLUMNS, *columns])), columns)
    names_by_heading = find_mri_columns(table, path)
    table, mri_columns = table.rename(columns=names_by_heading), list(names_by_heading.values())
    for name in mri_columns:
        table[name] = [
            (resolve_path(path.parent, text) or "") if is_path_column(name) else text.casefold()
            for text in table[name]
        ]
    if "path" in required and "path" not in table:
        if not mri_columns:
            raise CohortError(
                f"{path} has no 'path' column, and no MRI column such as 'mri_t1c'. Rename the "
                "columns, or give their names with columns=.",
                parameter="columns",
            )
        table.insert(0, "path", "")
    # NA can be a patient's initials, so it does not count as a missing id.
    lacks_patient = [is_missing(text) and not text.isalpha() for text in table["patient"]]
    _check_no_missing_cells(table.index[lacks_patient], "patient", path)
    if "path" in required:
        mri_patients = table["patient"][find_rows_with_mri(table, mri_columns)]
        lacks_path = table["path"].map(is_missing).astype(bool) & ~table["patient"].isin(
            mri_patients
        )
        _check_no_missing_cells(table.index[lacks_path], "path", path)
    if "label" in table and table.loc[table["patient"] == "NA", "label"].nunique() > 1:
        raise CohortError(
            "patient 'NA' has several labels. If it means unknown, remove those rows. Otherwise, "
            "rename the patient.",
            source=str(path),
        )
    table["patient"] = [unicodedata.normalize("NFC", text) for text in table["patient"]]
    for name in table.columns.intersection(["label", "site"]):
        table[name] = check_spelling(table[name], path)
    return table, mri_columns


def _check_no_missing_cells(lines: pd.Index, column_name: str, path: Path) -> None:
    if len(lines):
        raise CohortError(
            f"no {column_name}. Fill it in, or remove the row.",
            source=f"{path}, line {format_truncated_list(map(str, lines))}",
        )


def join_clinical_table(
    table: pd.DataFrame, path: Path, columns: dict[str, str], checks_ids: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Return `table` with the columns of the clinical table at `path`, and its MRI columns.

    Raise `CohortError` if that table lacks a patient, or contradicts `table`.
    """
    clinical, mri_columns = read_cohort_table(path, ["patient"], columns)
    clinical = clinical.drop_duplicates()
    if (repeated := clinical["patient"][clinical["patient"].duplicated()].unique()).size:
        raise CohortError(
            f"{path} has differing rows for patient {format_truncated_list(repeated)}. Keep one "
            "row per patient.",
            patients=repeated,
        )
    is_new = find_rows_with_mri(clinical, mri_columns) & ~clinical["patient"].isin(table["patient"])
    if is_new.any():
        new_rows = clinical.loc[is_new, ["patient"]].rename(
            lambda line: f"{path.name}, line {line}"
        )
        table = pd.concat([table, new_rows.reindex(columns=table.columns, fill_value="")])
    patients = pd.Index(table["patient"].unique())
    if checks_ids:
        _check_joined_ids(patients, clinical["patient"], path)
    clinical = clinical.set_index("patient")
    _check_same_patients(patients, clinical.index, path)
    existing_names = {name.casefold(): name for name in table}
    for heading, column in clinical.items():
        name = existing_names.get(heading.casefold(), heading)
        values = table["patient"].map(column)
        if name in table:
            _check_columns_agree(table[name], values, table["patient"])
            values = values.where(table[name].map(is_missing), table[name])
        table[name] = values.astype(object)
    return table, mri_columns


def _check_joined_ids(patients: pd.Index, clinical_ids: pd.Series, path: Path) -> None:
    """Raise `AmbiguousPatientError` if a clinical id is another spelling of one in `patients`."""
    pairs = find_id_variants([*patients, *clinical_ids])
    # Variants among the patients who have no image cannot affect a result.
    similar_ids = [each for pair in pairs if any(map(patients.__contains__, pair)) for each in pair]
    locations = dict(zip(clinical_ids, map(format_location, clinical_ids.index), strict=True))
    check_id_spellings(similar_ids, source=path, locations=locations)


def _check_same_patients(patients: pd.Index, clinical_ids: pd.Index, path: Path) -> None:
    """Raise `CohortError` for patients without a clinical row, and warn of unused rows."""
    unused_names = format_truncated_list(clinical_ids.difference(patients))
    if (unmatched_ids := patients.difference(clinical_ids)).size:
        hint = f" It has these patients without images: {unused_names}." if unused_names else ""
        raise CohortError(
            f"{path} has no row for patient {format_truncated_list(unmatched_ids)}.{hint}",
            patients=unmatched_ids,
        )
    if unused_names:
        message = f"These patients of {path} have no image: {unused_names}."
        warnings.warn(message, HistofeatWarning, stacklevel=4)


def _check_columns_agree(left: pd.Series, right: pd.Series, patients: pd.Series) -> None:
    def parse_value(text: str) -> float | str:
        return text if (number := parse_number(text)) is None else number

    has_both = ~left.map(is_missing) & ~right.map(is_missing)
    differs = has_both & (left.map(parse_value) != right.map(parse_value))
    if (conflicting_ids := patients[differs].unique()).size:
        raise CohortError(
            f"The two tables disagree on the {left.name!r} of patient "
            f"{format_truncated_list(conflicting_ids)}.",
            patients=conflicting_ids,
        )
