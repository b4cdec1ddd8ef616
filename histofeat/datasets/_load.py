"""`load_cohort`: read a cohort from a table or from class directories."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from histofeat._data import FilePath, Tile
from histofeat._utils import check_choice, check_flag, check_positive
from histofeat.exceptions import CohortError
from histofeat.io import Slide

from ._cohort import Cohort, list_mri_only_patients
from ._cohort_table import STANDARD_COLUMNS, join_clinical_table, read_cohort_table, resolve_path
from ._content import has_image_suffix
from ._directories import make_single_image_table, read_class_directories
from ._image_kinds import ImageKindCache
from ._mri import check_distinct_mri, is_path_column, make_case_rows, read_cases
from ._patient_ids import check_id_spellings, check_not_one_id_per_tile
from ._table import convert_column, is_missing, parse_number
from ._table_validation import (
    check_files_exist,
    check_labels_and_sites,
    check_no_conflicting_copies,
    format_location,
    warn_of_repeated_paths,
)

if TYPE_CHECKING:
    from histofeat.radiology import MRICase


def load_cohort(
    source: FilePath,
    *,
    patient: str | re.Pattern[str] | None = None,
    mpp: float | None = None,
    clinical: FilePath | None = None,
    columns: Mapping[str, str] | None = None,
    labeled: bool = True,
    missing: str = "raise",
    mri: bool = True,
    distinct_patients: bool = False,
) -> Cohort:
    r"""List a cohort's images, labels and patients.

    Parameters
    ----------
    source : path
        A CSV or Excel table with the columns ``path``, ``patient`` and ``label``, and optionally
        ``mpp``, ``annotations``, ``site`` and any others; its paths are relative to itself. Or a
        directory with a subdirectory of images for each class. Columns such as ``mri_t1c``,
        ``mri_flair`` and ``mri_tumor_mask`` give a patient an `MRICase`, beside or instead of a
        ``path``.
    patient : regular expression, optional
        Required for a directory. It is searched for in each image's path relative to `source`,
        written with ``/``. The id is the group named ``patient``, else the first group, else the
        whole match: ``r"HE-(\d+)"``.
    mpp : float, optional
        Micrometers per pixel, for the images whose scale neither the table nor the slide records.
    clinical : path, optional
        A second table with a row per ``patient``. Its columns are joined to the first, including
        ``label`` and ``site``.
    columns : dict, optional
        The tables' headings for standard columns, such as ``{"label": "Diagnosis"}``.
    labeled : bool, default True
        With False, labels are not read, `y` is None, and similar patient ids are accepted.
        `source` may then also be a directory without subdirectories, or one image.
    missing : {"raise", "keep"}, default "raise"
        What to do about files that do not exist. `Cohort.check` lists those that are kept.
    mri : bool, default True
        With False, MRI columns are ignored. Patients who have only MRI are listed in `excluded`.
    distinct_patients : bool, default False
        Confirm that different ids denote different people, even if they are similar (``P007`` and
        ``P7``) or are the file names of many tiles.

    Returns
    -------
    Cohort
        It has a row for each image, and one for each patient's MRI. Patient ids are strings.
        Labels are strings, or numbers if all are written as numbers.

    Raises
    ------
    AmbiguousPatientError
        If one person may have several ids.
    CohortError
        If a table is invalid, or if one image is listed under two patients or labels.
    FileNotFoundError
        If a listed file does not exist.

    See Also
    --------
    make_cohort : Write a synthetic cohort.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     table = Path(directory, "cohort.csv")
    ...     _ = table.write_text("path,patient,label\na.png,P1,tumor\nb.png,P2,stroma\n")
    ...     load_cohort(table, missing="keep")
    Cohort of 2 rows from 2 patients: stroma (1), tumor (1)
    """
    source, columns = Path(source).expanduser(), dict(columns or {})
    mpp = None if mpp is None else check_positive("mpp", mpp)
    check_choice("missing", missing, ("raise", "keep"))
    check_flag("distinct_patients", distinct_patients)
    for name in columns:
        if not str(name).startswith("mri_"):
            check_choice("A key of columns", name, STANDARD_COLUMNS)
    checks_ids = labeled and not distinct_patients

    mri_columns: list[str] = []
    is_directory = source.is_dir()
    is_table = not (is_directory or has_image_suffix(source.name))
    if is_directory:
        table = read_class_directories(source, patient, labeled)
    elif not is_table:
        table = make_single_image_table(source, labeled)
    elif patient is not None and source.exists():
        raise CohortError(
            "patient= is for class directories. A table has a 'patient' column instead.",
            parameter="patient",
        )
    else:
        required = ["path", "patient", *(["label"] if labeled and clinical is None else [])]
        table, mri_columns = read_cohort_table(source, required, columns)
    if table.empty:
        raise CohortError(f"{source} holds no images.")
    if checks_ids:
        first_rows = table["patient"].drop_duplicates()
        locations = dict(zip(first_rows, map(format_location, first_rows.index), strict=True))
        check_id_spellings(first_rows, source=source, locations=locations)
    if clinical is not None:
        clinical_path = Path(clinical).expanduser()
        table, added_columns = join_clinical_table(table, clinical_path, columns, checks_ids)
        mri_columns += [name for name in added_columns if name not in mri_columns]
    if unknown_headings := [heading for name, heading in columns.items() if name not in table]:
        raise CohortError(
            f"columns= names {unknown_headings[0]!r}, which is not a column of {source}.",
            parameter="columns",
        )
    check_labels_and_sites(table, source, labeled)

    directory = source if is_directory else source.parent
    for name in table.columns.intersection(["path", "annotations"]):
        table[name] = [resolve_path(directory, text, is_table) for text in table[name]]
    cases = read_cases(table, mri_columns, source) if mri_columns and mri else {}
    if missing == "raise":
        check_files_exist(table, list(filter(is_path_column, mri_columns)) if mri else [], source)
    check_distinct_mri(list(cases.values()), list(cases))
    table = table.drop(columns=mri_columns)
    image_table = table[table["path"].notna()]
    if image_table.empty and not cases:
        raise CohortError(f"{source} lists only MRI, and slides or tiles are needed here.")
    check_no_conflicting_copies(image_table, source)
    warn_of_repeated_paths(table, source)

    kinds = ImageKindCache()
    table["mpp"] = _resolve_scales(table, source, mpp, kinds)
    for name in table.columns.difference(["path", "patient", "annotations", "site", "mpp"]):
        table[name] = convert_column(table[name].rename(name))
    excluded = list_mri_only_patients(table["patient"], [*image_table["patient"], *cases])
    table, X = _build_rows(table.reset_index(drop=True), cases, source, labeled)
    groups = table["patient"].to_numpy(str)
    if checks_ids:
        check_not_one_id_per_tile(
            groups.tolist(), X, kinds, source=source, from_pattern=is_directory
        )
    y = np.array(table["label"].tolist()) if labeled else None
    return Cohort(X, y, groups, table, excluded, distinct_patients=distinct_patients, _kinds=kinds)


def _build_rows(
    table: pd.DataFrame, cases: dict[str, MRICase], source: Path, labeled: bool
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table with a row for each image and each MRI case, and the matching `X`."""
    row_table = table[table["path"].notna()]
    annotations = row_table.get("annotations", [None] * len(row_table))
    rows: list[object] = list(
        map(_make_image, row_table["path"], row_table["mpp"], annotations, strict=True)
    )
    if cases:
        case_table = make_case_rows(table, cases, source, labeled)
        rows += [cases[patient] for patient in case_table["patient"]]
        case_table = case_table.drop(columns=["mpp", "annotations"], errors="ignore")
        row_table = pd.concat([row_table, case_table])
    order = np.argsort(row_table.index, kind="stable")
    return row_table.iloc[order].reset_index(drop=True), np.fromiter(rows, object)[order]


def _make_image(path: str, mpp: float, annotations: str | None) -> Tile | Slide:
    scale = None if np.isnan(mpp) else mpp
    if pd.isna(annotations):
        return Tile(path, scale)
    return Slide(path, scale, annotations, lazy=True)


def _resolve_scales(
    table: pd.DataFrame, source: Path, default_mpp: float | None, kinds: ImageKindCache
) -> list[float]:
    """Return each row's mpp: the table's, else the slide's or `default_mpp`, else NaN."""
    scales = []
    texts = table.get("mpp", [""] * len(table))
    for line, path, text in zip(table.index, table["path"], texts, strict=True):
        scale = None if is_missing(text) else parse_number(text)
        if not is_missing(text) and not (scale and 0 < scale < np.inf):
            raise CohortError(
                f"mpp must be a number above 0, or empty, not {text!r}.",
                source=f"{source}, line {line}",
            )
        if scale is None and default_mpp is not None:
            scale = _read_slide_mpp(path, kinds) or default_mpp
        scales.append(scale or np.nan)
    return scales


def _read_slide_mpp(path: str | None, kinds: ImageKindCache) -> float | None:
    """Return the scale that a slide file records. A tile's resolution tag is never trusted."""
    if not isinstance(path, str) or kinds.detect_file_kind(path) != "slide":
        return None
    try:
        return Slide(path).mpp
    except OSError, ValueError:
        return None  # reported when the slide is read
