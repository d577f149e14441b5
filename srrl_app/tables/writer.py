"""Write a table in which text stays text and numbers stay numbers when a spreadsheet opens it."""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

lazy from openpyxl import Workbook
lazy from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

from srrl_app.filesystem import write_atomically

_FORMULA_PREFIXES = frozenset("=+-@\t\r\n ")
_NON_FORMULA = re.compile(r" *([-+][\d.,]*([eE][-+]?\d+)?)? *| +[^-+=@\s].*", re.DOTALL)
_ROUND_TRIP_NUMBER = re.compile(r"-?(0|[1-9]\d{0,8})(\.\d{0,5}[1-9])?")  # displayed unchanged


def write_table(path: Path, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV, or a workbook if `path` ends in .xlsx. Cells are text, numbers or None."""
    write_rows = _write_workbook if path.suffix.lower() == ".xlsx" else _write_csv
    with write_atomically(path) as temporary_path:
        write_rows(temporary_path, chain([headers], rows))


def _write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(_escape_formulas, rows))


def _escape_formulas(row: Sequence[object]) -> list[object]:
    """Prefix an apostrophe to each text that a spreadsheet would evaluate."""
    return [
        f"'{c}"
        if c and type(c) is str and c[0] in _FORMULA_PREFIXES and not _NON_FORMULA.fullmatch(c)
        else c
        for c in row
    ]


def _write_workbook(path: Path, rows: Iterable[Sequence[object]]) -> None:
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def create_cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        if _ROUND_TRIP_NUMBER.fullmatch(value):
            return float(value)
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
        cell.data_type = "s"  # openpyxl would store "=..." as a formula
        return cell if value else None

    for row in rows:
        sheet.append([create_cell(value) for value in row])
    workbook.save(path)
