"""Locate the header and the data rows of a CSV file or a workbook."""

import csv
import difflib
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.parsing.cases import normalize_name
from srrl_app.tables.table import TEXT_COLUMNS, TYPED_COLUMNS, Row, Table
lazy from srrl_app.tables.workbooks import read_sheets

Grid = list[list[str]]
KnownNames = Mapping[str, str]  # column names by their normalized form

MAX_TABLE_BYTES = 256 * 2**20
MAX_COLUMNS = 2000
COLUMN_NAMES = (*TEXT_COLUMNS, *TYPED_COLUMNS)

_MAX_HEADER_ROW = 50
_DELIMITERS = ",;\t|"
_ZIP_SIGNATURE = b"PK\x03\x04"
_LEADING_NUMBER = re.compile(r"\W*\d")
_ALIASES = {"gender": "sex", "ageyears": "age", "xmm": "x", "ymm": "y", "zmm": "z"} | {
    normalize_name(name.removesuffix("_mm")): name for name in COLUMN_NAMES if name.endswith("_mm")
}


def read_table(path: Path, names: Collection[str] = COLUMN_NAMES) -> Table:
    """Read a table. Its header is the row that contains the most of `names`, in any spelling."""
    with path.open("rb") as file:
        content = file.read(MAX_TABLE_BYTES + 1)
    known = {normalize_name(name): name for name in names}
    try:
        if len(content) > MAX_TABLE_BYTES:
            message = f"The file exceeds {MAX_TABLE_BYTES >> 20} MB. Split it."
            raise SrrlError(ErrorCode.TABLE_TOO_LARGE, message, max_bytes=MAX_TABLE_BYTES)
        if content.startswith(_ZIP_SIGNATURE):
            return _build_table(path, _select_sheet(read_sheets(content), known), known, None)
        text = _decode_utf8(content)
        delimiter = max(_DELIMITERS, key=lambda d: _find_header(_iter_sample(text, d), known)[0])
        return _build_table(path, _parse_csv(text, delimiter), known, delimiter)
    except SrrlError as error:
        raise error.copy_with(f"{path.name}: ", file=path.name) from None


def _decode_utf8(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        message = f"The text is not UTF-8 (line {line}). Save it as 'CSV UTF-8' or as .xlsx."
        raise SrrlError(ErrorCode.BAD_TABLE, message, line=line) from None


def _iter_sample(text: str, delimiter: str) -> Iterator[list[str]]:
    with suppress(csv.Error):  # the text need not parse with a wrong delimiter
        yield from csv.reader(io.StringIO(text[: 2**20], newline=""), delimiter=delimiter)


def _parse_csv(text: str, delimiter: str) -> Grid:
    lines = [*io.StringIO(text, newline=""), "\n"]
    create_reader = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    reader, grid, line_count = create_reader(lines), [], 0
    try:
        for cells in reader:
            if reader.line_num > line_count + 1:  # an unclosed quote would absorb later rows
                list(create_reader(lines[line_count : reader.line_num], strict=True))
            line_count = reader.line_num
            grid.append(cells)
    except csv.Error as error:
        message = f"Row {len(grid) + 1} is not valid CSV ({error}). Check its quotation marks."
        raise SrrlError(ErrorCode.BAD_TABLE, message, row=len(grid) + 1) from None
    return grid


def _select_sheet(sheets: Mapping[str, Grid], known: KnownNames) -> Grid:
    match_counts = {title: _find_header(grid, known)[0] for title, grid in sheets.items()}
    titles = [title for title in sheets if match_counts[title] > 1]
    if len(titles) > 1:
        message = f"The sheets {', '.join(titles)} each have a table. Save one as a separate file."
        raise SrrlError(ErrorCode.SEVERAL_SHEETS, message, sheets=titles)
    return sheets[max(sheets, key=match_counts.__getitem__)] if sheets else []


def _find_header(rows: Iterable[list[str]], known: KnownNames) -> tuple[int, int]:
    """Return the highest count of known names in a row, and the index of the first such row."""
    counts = [
        len(_find_known_names(cells[:MAX_COLUMNS], known))
        for cells in islice(rows, _MAX_HEADER_ROW)
    ] or [0]
    return max(counts), counts.index(max(counts))


def _find_known_names(cells: list[str], known: KnownNames) -> set[str]:
    return set(_resolve_names(cells, known)) & set(known.values())


def _resolve_names(headers: list[str], known: KnownNames) -> list[str]:
    """Map each header to a known name, if any. An alias applies only where the name is absent."""
    keys = [normalize_name(header) for header in headers]
    absent = set(known.values()) - {known.get(key) for key in keys}
    lookup = {**{alias: name for alias, name in _ALIASES.items() if name in absent}, **known}
    return [lookup.get(key, header.strip()) for key, header in zip(keys, headers, strict=True)]


def _build_table(path: Path, grid: Grid, known: KnownNames, delimiter: str | None) -> Table:
    match_count, header_index = _find_header(grid, known)
    if not match_count:
        raise SrrlError(
            ErrorCode.NO_HEADER,
            f"There is no header row. One of the first {_MAX_HEADER_ROW} rows must name the "
            f"columns, such as {', '.join(islice(known.values(), 12))}.",
        )
    headers = grid[header_index]
    if len(headers) > MAX_COLUMNS:
        message = f"The table has more than {MAX_COLUMNS} columns. Remove some."
        raise SrrlError(ErrorCode.TABLE_TOO_LARGE, message, max_columns=MAX_COLUMNS)
    _require_no_table_above(grid, header_index, known)
    rows = list(_iter_data_rows(grid, header_index, known))
    _pad_rows(headers, rows, delimiter)
    names = _resolve_names(headers, known)
    for name in known.values():
        columns = [number for number, other in enumerate(names, 1) if other == name]
        if len(columns) > 1:
            row = header_index + 1
            message = (
                f"Row {row}: columns {columns[0]} and {columns[1]} both mean {name}. "
                "Remove or rename one."
            )
            raise SrrlError(ErrorCode.REPEATED_COLUMN, message, row=row, columns=columns)
    return Table(path, headers, names, rows, delimiter)


def _require_no_table_above(grid: Grid, header_index: int, known: KnownNames) -> None:
    """A known name above a number is a header rather than a title, and its rows would be lost."""
    for index, (cells, next_cells) in enumerate(pairwise(grid[:header_index])):
        columns = zip(_resolve_names(cells[:MAX_COLUMNS], known), next_cells, strict=False)
        if any(name in known.values() and _LEADING_NUMBER.match(cell) for name, cell in columns):
            raise _build_second_header_error(index + 1, header_index + 1)


def _iter_data_rows(grid: Grid, header_index: int, known: KnownNames) -> Iterator[Row]:
    """Skip the repeated header of concatenated files. A different one would reassign columns."""
    headers = grid[header_index]
    min_name_count = min(2, len(_find_known_names(headers, known)))
    for number, cells in enumerate(grid[header_index + 1 :], header_index + 2):
        if cells == headers:
            continue
        if not any(map(_LEADING_NUMBER.match, cells)):
            if not any(map(str.strip, cells)) or _normalize_row(cells) == _normalize_row(headers):
                continue
            names = _find_known_names(cells, known)
            if len(names) >= min_name_count and names - {"x", "y"}:  # x and y can be check marks
                raise _build_second_header_error(header_index + 1, number)
        yield Row(number, cells)


def _normalize_row(cells: list[str]) -> str:
    return " ".join(map(normalize_name, cells)).rstrip()


def _build_second_header_error(first_row: int, second_row: int) -> SrrlError:
    message = (
        f"There is one header in row {first_row} and another in row {second_row}. "
        "Put all rows under one header, or each table in a separate file."
    )
    return SrrlError(ErrorCode.SEVERAL_HEADERS, message, rows=[first_row, second_row])


def _pad_rows(headers: list[str], rows: list[Row], delimiter: str | None) -> None:
    """Pad short rows and delete empty unnamed columns, in place. Long rows fail when parsed.

    In a CSV file an extra cell, even an empty one, may be a value split at its decimal comma,
    which shifts every value after it. Only empty cells that end every row are harmless.
    """
    widths = [len(row.cells) for row in rows]
    if delimiter is None:
        headers.extend([""] * (max(widths, default=0) - len(headers)))
    elif not any(any(row.cells[len(headers) :]) for row in rows):
        headers.extend([""] * (min(widths, default=0) - len(headers)))
    for row in rows:
        row.cells.extend([""] * (len(headers) - len(row.cells)))
    for column in reversed(range(len(headers))):
        if not headers[column].strip() and not any(row.cells[column].strip() for row in rows):
            del headers[column]
            for row in rows:
                del row.cells[column]


def describe_misspelled_columns(table: Table, names: Iterable[str]) -> Iterator[str]:
    """Yield a warning for each unknown name in `names` that resembles a column `table` lacks."""
    absent = {
        normalize_name(spelling): name
        for name in COLUMN_NAMES
        if name not in table.names
        for spelling in (name, name.removesuffix("_mm3"), name.removeprefix("current_"))
    }
    for name in names:
        matches = difflib.get_close_matches(normalize_name(name), absent, n=1, cutoff=0.85)
        if matches and name not in COLUMN_NAMES:
            suggestion = absent[matches[0]]
            if (spec := TYPED_COLUMNS.get(suggestion)) and spec.unit:
                suggestion += f" and is in {spec.unit}"
            yield f"Column {name!r} is not read. If it means {suggestion}, rename it."
