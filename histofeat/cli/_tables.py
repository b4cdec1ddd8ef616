"""Write tables whose strings a spreadsheet does not interpret as formulas."""

import csv
import re
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import openpyxl
import pandas as pd
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

from histofeat.exceptions import ParameterError

MAX_SHEET_ROWS, _MAX_SHEET_COLUMNS = 1_048_575, 16_384
_FORMULA_PATTERN = re.compile(r"\s*[=+\-@].|[\t\r]", re.DOTALL)


def get_table_writer(path: Path) -> Callable[[pd.DataFrame, Path], None]:
    """Return the writer for the suffix of `path`. Call it early, to fail before any slow work."""
    writers = {".csv": write_csv, ".xlsx": write_workbook, ".parquet": _write_parquet}
    if (suffix := path.suffix.lower()) not in writers:
        raise ParameterError(
            f"--out must end in .csv, .xlsx or .parquet, and {path} does not.", parameter="--out"
        )
    if suffix == ".parquet" and not find_spec("pyarrow"):
        raise ImportError("Parquet files need pyarrow: pip install pyarrow")
    return writers[suffix]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a CSV file with every string quoted, and an apostrophe before any that is a formula."""

    def escape_formula(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and _FORMULA_PATTERN.match(value) else value

    table = table.copy()
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].map(escape_formula)
    text = table.rename(columns=escape_formula).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
    # Excel needs a byte order mark for UTF-8. Some parsers reject one, so ASCII output has none.
    path.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig"))


def write_workbook(table: pd.DataFrame, path: Path) -> None:
    """Write an Excel file with text cells. In a CSV file, a spreadsheet reads "007" as 7."""
    if len(table) > MAX_SHEET_ROWS or table.shape[1] > _MAX_SHEET_COLUMNS:
        raise ValueError(f"A table of shape {table.shape} does not fit in Excel. Use .csv.")
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def make_cell(value: object) -> object:
        if not isinstance(value, str):
            return None if pd.isna(value) else value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        cell.data_type, cell.number_format = "s", "@"
        return cell

    sheet.append([make_cell(name) for name in table])
    for row in table.itertuples(index=False):
        sheet.append([make_cell(value) for value in row])
    workbook.save(path)


def _write_parquet(table: pd.DataFrame, path: Path) -> None:
    table.to_parquet(path, index=False)
