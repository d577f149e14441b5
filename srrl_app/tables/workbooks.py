"""Read the cells of an .xlsx workbook as text."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import openpyxl

from srrl_app.errors import ErrorCode, SrrlError

MAX_UNCOMPRESSED_BYTES = 2**30


def read_sheets(content: bytes) -> dict[str, list[list[str]]]:
    """Return the rows of each visible sheet, by its title."""
    try:
        entries = zipfile.ZipFile(io.BytesIO(content)).infolist()
        if sum(entry.file_size for entry in entries) <= MAX_UNCOMPRESSED_BYTES:
            with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
                return _read_cells(content)
    except Exception as error:  # openpyxl has no exception class for a corrupt file
        message = f"The workbook is unreadable ({error!s:.80}). Save it as .xlsx or 'CSV UTF-8'."
        raise SrrlError(ErrorCode.BAD_TABLE, message) from None
    message = f"The workbook exceeds {MAX_UNCOMPRESSED_BYTES >> 30} GB uncompressed. Split it."
    raise SrrlError(ErrorCode.TABLE_TOO_LARGE, message, max_bytes=MAX_UNCOMPRESSED_BYTES)


def _read_cells(content: bytes) -> dict[str, list[list[str]]]:
    sheets: dict[str, list[list[str]]] = {}
    has_formulas = False
    for title, cells in _iter_rows(content, data_only=False):
        sheets.setdefault(title, []).append([_format_cell(cell) for cell in cells])
        has_formulas = has_formulas or any(cell.data_type == "f" for cell in cells)
    rows = [row for sheet in sheets.values() for row in sheet]
    if has_formulas:
        # A formula with no stored result keeps its text, so it is an error rather than unknown.
        for row, (_, cells) in zip(rows, _iter_rows(content, data_only=True), strict=True):
            for index, cell in enumerate(cells):
                if cell.value is not None or cell.data_type != "n":
                    row[index] = _format_cell(cell)
    for row in rows:
        while row and not row[-1]:
            row.pop()
    return sheets


def _iter_rows(content: bytes, data_only: bool) -> Iterator[tuple[str, Any]]:
    workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # some programs store wrong dimensions, which would drop rows
            for cells in sheet.iter_rows():
                yield sheet.title, cells


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"  # the precision that a spreadsheet displays
    if isinstance(value, int) and re.fullmatch("0+", cell.number_format):
        return str(value).zfill(len(cell.number_format))  # an ID displayed as 007
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
