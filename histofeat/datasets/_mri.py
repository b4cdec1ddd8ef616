"""Read a table's ``mri_`` columns, which give each patient one `MRICase`."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from histofeat._data import is_case
from histofeat._utils import format_truncated_list
from histofeat.exceptions import CohortError

from ._content import hash_sequences
from ._table import is_missing

if TYPE_CHECKING:
    from histofeat.radiology import MRICase

_MASK_PARAMETERS = ("brain_mask", "tumor_mask")
_REFERENCE_PARAMETERS = ("brain_on", "tumor_on")  # the sequence that each mask was drawn on
_CASE_PARAMETERS = (*_MASK_PARAMETERS, *_REFERENCE_PARAMETERS)
_STANDARD_SUFFIXES = ("t1", "t1c", "t1ce", "t2", "flair", *_CASE_PARAMETERS)
_VOLUME_EXTENSIONS = (".nii", ".nii.gz", ".nrrd")


def find_mri_columns(table: pd.DataFrame, source: Path) -> dict[str, str]:
    """Return the standard name of each column that describes MRI volumes, by its heading.

    A column such as ``mri_date``, which lists no volume, remains a clinical column.
    """
    names: dict[str, str] = {}
    for heading, column in table.items():
        prefix, _, suffix = re.sub(r"[\s_-]+", "_", heading.casefold()).partition("_")
        suffix = suffix.replace("tumour", "tumor")
        if prefix != "mri" or not suffix:
            continue
        if suffix not in _STANDARD_SUFFIXES:
            if not any(_is_volume_path(source.parent, text) for text in column):
                continue
            if re.search("mask|seg|label|roi|tumor|brain", suffix):
                raise CohortError(
                    f"{heading!r} would be read as a sequence. If it is a mask, call it "
                    "'mri_tumor_mask' or 'mri_brain_mask'.",
                    source=str(source),
                )
        if f"mri_{suffix}" in names.values():
            raise CohortError(f"{source} has two 'mri_{suffix}' columns. Remove or rename one.")
        names[heading] = f"mri_{suffix}"
    return names


def is_path_column(column_name: str) -> bool:
    """Return whether an MRI column lists volumes, rather than the names of sequences."""
    return column_name.removeprefix("mri_") not in _REFERENCE_PARAMETERS


def find_rows_with_mri(table: pd.DataFrame, mri_columns: list[str]) -> pd.Series:
    """Return a boolean mask of the rows that list a volume."""
    return (table[list(filter(is_path_column, mri_columns))] != "").any(axis=1)


def _is_volume_path(directory: Path, text: str) -> bool:
    path = os.path.join(directory, os.path.expanduser(text.replace("\\", "/")))
    is_directory = any(map(str.isalnum, text)) and os.path.isdir(path)
    return is_directory or text.lower().endswith(_VOLUME_EXTENSIONS)


def read_cases(table: pd.DataFrame, mri_columns: list[str], source: Path) -> dict[str, MRICase]:
    """Return the case of each patient who has one. Its volumes may be listed in several rows."""
    from histofeat.radiology import MRICase

    cells_by_patient: dict[str, dict[str, str]] = defaultdict(dict)
    for name in mri_columns:
        for patient, text in zip(table["patient"], table[name], strict=True):
            if is_missing(text):
                continue
            first_text = cells_by_patient[patient].setdefault(name.removeprefix("mri_"), text)
            if first_text != text:
                raise CohortError(
                    f"patient {patient} has two values of {name}, {first_text} and {text}. Keep "
                    "one.",
                    source=str(source),
                    patients=[patient],
                )
    cases = {}
    for patient, sequences in cells_by_patient.items():
        parameters: dict[str, Any] = {name: sequences.pop(name, None) for name in _CASE_PARAMETERS}
        if sequences:
            try:
                cases[patient] = MRICase(sequences, name=f"patient {patient}", **parameters)
            except ValueError as error:
                raise CohortError(
                    f"mri_{error}", source=f"{source}, patient {patient}", patients=[patient]
                ) from error
        elif any(parameters[name] for name in _MASK_PARAMETERS):
            raise CohortError(
                f"patient {patient} has an MRI mask, and no sequence.",
                source=str(source),
                patients=[patient],
            )
    return cases


def make_case_rows(
    table: pd.DataFrame, cases: dict[str, MRICase], source: Path, labeled: bool
) -> pd.DataFrame:
    """Return a table row for each case, with the index of one of its patient's rows."""
    rows = table[table["patient"].isin(cases)]
    for name in rows.columns.intersection(["label", "site"] if labeled else ["site"]):
        value_counts = rows.groupby("patient")[name].nunique()
        if len(patients := value_counts.index[value_counts > 1]):
            raise CohortError(
                f"patient {format_truncated_list(patients)} has an MRI, and more than one {name}. "
                "Correct the table, or ignore the MRI with mri=False.",
                source=str(source),
                parameter="mri",
                patients=patients,
            )
    # A row without a slide describes the MRI, so its values take precedence.
    rows = rows.sort_values("path", key=pd.notna, kind="stable")
    case_rows = rows.groupby("patient", sort=False, as_index=False).first()
    case_rows.index = rows.drop_duplicates("patient").index
    case_rows["path"] = [cases[patient].path for patient in case_rows["patient"]]
    return case_rows


def check_distinct_mri(X: object, patients: Iterable[object]) -> None:
    """Raise `CohortError` if one MRI volume, in any column of `X`, belongs to two patients."""
    columns: Any = (
        X.loc[:, X.dtypes == "object"].to_numpy().T if isinstance(X, pd.DataFrame) else [X]
    )
    for column in columns:
        if getattr(column, "ndim", 1) > 1 or not any(map(is_case, column)):
            continue
        uses_by_digest: dict[bytes, dict[str, str]] = defaultdict(dict)
        for row, patient in zip(column, patients, strict=True):
            for name, digest in hash_sequences(row) if is_case(row) else ():
                uses_by_digest[digest].setdefault(str(patient), name)
        for names_by_patient in uses_by_digest.values():
            if len(names_by_patient) > 1:
                uses = (f"{patient!r} ({name})" for patient, name in names_by_patient.items())
                raise CohortError(
                    f"One MRI volume has the patient {format_truncated_list(uses, ' and ')}. "
                    "Keep one.",
                    patients=names_by_patient,
                )
