"""Read a CSV or Excel table as strings, with its line numbers for error messages."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from histofeat.exceptions import CohortError, HistofeatWarning

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell

_MAX_BYTES = 2**29
_MAX_TITLE_LINES = 50
_MRI_PREFIX = "mri_"
_MISSING_VALUES = ("", "na", "n/a", "nan", "null", "?")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)?([.,]\d+)?(?<=\d)([eE][+-]?\d+)?", re.ASCII)

type Row = tuple[int, list[str]]  # a line number and its cells
type HeadingChoices = tuple[str, ...]  # headings, any one of which satisfies a required column


def read_table(
    path: Path, required: Sequence[str], standard_names: Sequence[str], columns: Mapping[str, str]
) -> pd.DataFrame:
    """Return a table of stripped strings, indexed by line number.

    The header is the first line that names the `required` columns. Lines above it, empty rows and
    repeats of the header are skipped. A column gets one of the `standard_names` if its heading
    equals that name, or the heading that `columns` maps it to, ignoring case.
    """
    if path.stat().st_size > _MAX_BYTES:
        raise CohortError(f"{path} is over {_MAX_BYTES // 2**20} MB, too large for a cohort table.")
    headings = {name: _normalize_heading(columns.get(name, name)) for name in standard_names}
    alternative_headings = {
        # Of two joined tables, one may use the standard heading although `columns` gives another.
        "patient": ["patient"],
        # A table of only MRI needs no path column.
        "path": [
            _MRI_PREFIX,
            *(headings[name] for name in headings if name.startswith(_MRI_PREFIX)),
        ],
    }
    required_headings = [(headings[name], *alternative_headings.get(name, ())) for name in required]
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    candidates = _read_sheets(path) if is_workbook else _read_with_each_delimiter(path)
    header, header_line, rows = _find_header(candidates, required_headings, path)
    if headings["patient"] not in map(_normalize_heading, header):
        headings["patient"] = "patient"
    names = _name_columns(header, headings, f"{path}, line {header_line}")
    records = {}
    for line, cells in rows:
        if not any(cells) or cells[: len(header)] == header:
            continue
        if any(cells[len(header) :]):
            raise CohortError(
                "there are more cells than the header has columns. Give each column a name, and "
                "quote any value that contains the delimiter.",
                source=f"{path}, line {line}",
            )
        records[line] = (cells + [""] * len(header))[: len(header)]
    table = pd.DataFrame(list(records.values()), list(records), names, dtype=object)
    return table[[name for name in names if header[names.index(name)] or table[name].any()]]


def is_missing(text: str) -> bool:
    """Return whether a cell is empty, or holds a missing value of R, pandas or a spreadsheet."""
    return text.lower() in _MISSING_VALUES or bool(_SPREADSHEET_ERROR.fullmatch(text))


def parse_number(text: str) -> float | None:
    """Return the number in a cell, or None. A value with leading zeros is an id, not a number."""
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def convert_column(column: pd.Series) -> pd.Series:
    """Return a column of strings as numbers if all are numeric, with NaN for missing values."""
    texts = column[[not is_missing(text) for text in column]]
    numbers = [parse_number(text) for text in texts]
    if None in numbers:
        if numbers.count(None) <= len(numbers) / 10:
            line, text = list(texts.items())[numbers.index(None)]
            message = f"Column {column.name!r} is read as text, because line {line} holds {text!r}."
            warnings.warn(message, HistofeatWarning, stacklevel=3)
        return texts.reindex(column.index)
    comma_cells = [(line, text) for line, text in texts.items() if "," in text]
    if comma_cells and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) for _, text in comma_cells):
        line, text = comma_cells[0]
        raise CohortError(
            f"the comma in {text!r} may be a decimal or a thousands separator. Write the numbers "
            "without it.",
            source=f"Column {column.name!r}, line {line}",
        )
    values = pd.Series(numbers, texts.index, dtype=float).reindex(column.index)
    is_integer = len(texts) == len(column) and all(
        text.lstrip("+-").isdigit() and len(text) < 16 for text in texts
    )
    return values.astype(np.int64) if is_integer else values


def _normalize_heading(heading: str) -> str:
    return " ".join(heading.casefold().split())


def _read_with_each_delimiter(path: Path) -> list[Iterator[Row]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise CohortError(
            f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as .xlsx."
        ) from error
    return [_parse_csv(text, delimiter, path) for delimiter in ",;\t"]


def _parse_csv(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            cell_contains_rows = any(
                "\n" in cell and cell.count(delimiter) >= len(cells) - 1 > 0 for cell in cells
            )
            if reader.line_num > line and (cell_contains_rows or text.count('"') % 2):
                raise csv.Error("a quotation mark is never closed")
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise CohortError(f"{error}.", source=f"{path}, line {line}") from error


def _read_sheets(path: Path) -> list[Iterator[Row]]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MAX_BYTES:
                raise CohortError(
                    f"{path} unpacks to over {_MAX_BYTES // 2**20} MB. Save it as CSV."
                )
        content = io.BytesIO(path.read_bytes())
        sheets = openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets
    except (zipfile.BadZipFile, KeyError) as error:
        raise CohortError(f"{path} is damaged, or is not an Excel workbook.") from error
    for sheet in sheets:
        sheet.reset_dimensions()  # the recorded dimensions are often wrong
    return [enumerate((list(map(_format_cell, row)) for row in sheet), 1) for sheet in sheets]


def _format_cell(cell: ReadOnlyCell) -> str:
    """Return a cell's text. An id shown as 007 is stored as the number 7 with the format 000."""
    if isinstance(cell.value, int) and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value).strip()


def _find_header(
    candidates: Iterable[Iterator[Row]], required: Sequence[HeadingChoices], path: Path
) -> tuple[list[str], int, Iterator[Row]]:
    """Return the header, its line and the rows below it, from the sheet or parse that has it."""
    matches = []
    best_score, best_line, best_cells = (0, 0), 1, [""]
    for rows in candidates:
        for line, cells in islice(rows, _MAX_TITLE_LINES):
            match_count = len(required) - len(_find_missing_headings(required, cells))
            if match_count == len(required):
                column_count = max(index for index, cell in enumerate(cells) if cell) + 1
                matches.append((cells[:column_count], line, rows))
                break
            # The number of non-empty cells breaks ties, so that a title is not taken for a header.
            if (score := (match_count, sum(map(bool, cells)))) > best_score:
                best_score, best_line, best_cells = score, line, cells
    if not matches:
        missing_headings = sorted(_find_missing_headings(required, best_cells))
        raise CohortError(
            f"{path} has no {' or '.join(map(repr, missing_headings))} column: line {best_line} "
            f"has {best_cells!s:.200}. Rename the columns, or give their names with columns=.",
            parameter="columns",
        )
    if len(matches) > 1 and path.suffix.lower().startswith(".xls"):
        raise CohortError(f"{path} has {len(matches)} sheets with these columns. Keep one.")
    return matches[0]


def _find_missing_headings(required: Sequence[HeadingChoices], cells: list[str]) -> list[str]:
    headings = set(map(_normalize_heading, cells))
    headings |= {re.sub(r"^mri[ _-].+", _MRI_PREFIX, heading) for heading in headings}
    return [choices[0] for choices in required if headings.isdisjoint(choices)]


def _name_columns(header: list[str], headings: Mapping[str, str], location: str) -> list[str]:
    names_by_heading = {heading: name for name, heading in headings.items()}
    names = []
    for number, cell in enumerate(header, 1):
        heading = _normalize_heading(cell)
        # A column with a standard name is renamed if `columns` assigns that name to another.
        fallback = f"{cell} (other)" if heading in headings else cell or f"column {number}"
        names.append(names_by_heading.get(heading, fallback))
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise CohortError(
            f"there are two {duplicates[0]!r} columns. Remove or rename one.", source=location
        )
    return names
