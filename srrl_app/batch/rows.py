"""The header and the rows of the output table."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from srrl_app.errors import SrrlError
from srrl_app.notes import NoteCode, create_note
from srrl_app.parsing.cases import normalize_name
from srrl_app.scoring.result import RESULT_FIELD_NAMES, Result, get_result_values
from srrl_app.tables import NoduleRow, Row, Table, read_table
from srrl_app.tables.reader import COLUMN_NAMES, describe_misspelled_columns
from srrl_app.tables.table import NO_CANDIDATES
from srrl_app.vocabulary import CASE_FIELD_NAMES
lazy from srrl_app.export.search_text import describe_search

Cell = str | float | None

FIELD_INDICES = {name: index for index, name in enumerate(RESULT_FIELD_NAMES)}
EXAM_COLUMNS = (
    "nodule_number", "exam_lung_rads", "exam_lung_rads_management", "exam_nodule_count",
    "exam_is_provisional", "exam_due_date",
)  # fmt: skip
COVERAGE_INDEX = len(RESULT_FIELD_NAMES) + len(EXAM_COLUMNS)  # with `--detect` only
_ROUNDING_TOLERANCE = 0.05
_RESULT_MARKER_COLUMNS = ("raw_score", "tier", "unused")


class OutputLayout:
    """The input columns that no result field replaces, then the result fields and the exam."""

    def __init__(self, table: Table, has_outlines: bool, is_detecting: bool) -> None:
        self.table = table
        fields = [*RESULT_FIELD_NAMES, *EXAM_COLUMNS]
        fields += ["coverage_warning"] * is_detecting + ["outline"] * has_outlines
        replaced = set(map(normalize_name, fields))
        self._copied_indices = [
            index for index, name in enumerate(table.names) if normalize_name(name) not in replaced
        ]
        self.headers = [*(table.headers[index] for index in self._copied_indices), *fields]

    def build_row(self, row: Row, cells: list[Cell]) -> list[Cell]:
        cells[FIELD_INDICES["prior_scan"]] = self.table.get_text(row, "prior_scan")
        output = [*[row.cells[index] for index in self._copied_indices], *cells]
        return output + [None] * (len(self.headers) - len(output))  # no exam, or no outline

    def build_invalid_row_cells(self, row: Row, error: SrrlError) -> list[Cell]:
        """Return the result cells of a row that failed to parse, with its inputs as text."""
        outputs: dict[str, Cell] = {
            "status": "refused",
            "reason": _format_reason(error),
            "code": error.code,
        }
        if self.table.is_results:
            outputs["detection_confidence"] = self.table.get_text(row, "detection_confidence")
        return [
            self.table.get_text(row, name) if name in COLUMN_NAMES else outputs.get(name)
            for name in RESULT_FIELD_NAMES
        ]

    def iter_warnings(self) -> Iterator[str]:
        names = self.table.names
        if self.table.is_results:
            yield (
                "This is a table of results, so change and the model's values are measured again. "
                "To give one yourself, add its name to that row's column 'given'."
            )
        else:
            for index, name in enumerate(names):
                if name not in COLUMN_NAMES and index not in self._copied_indices:
                    yield f"Column {name!r} is not read, and the result of that name replaces it."
        yield from describe_misspelled_columns(self.table, [names[i] for i in self._copied_indices])


def note_replaced_cells(result: Result, row: NoduleRow) -> Result:
    """Add a note for each omitted cell that differs from the new value, as an edited one does."""
    if not row.omitted_values or result.error:
        return result
    notes = [
        create_note(
            NoteCode.RESULT_CELL_REPLACED,
            f"The table's {name} ({_convert_value(value)}) was replaced, as it is not in the "
            f"column 'given'. To keep it, enter it again and add {name} to that column.",
            field=name,
        )
        for name, value in row.omitted_values.items()
        if not _is_same_value(value, getattr(result.case, name))
    ]
    return replace(result, notes=(*notes, *result.notes)) if notes else result


def keep_confidence(result: Result, row: NoduleRow) -> Result:
    """Scoring a table again is no review, so a candidate stays one until its cell is cleared."""
    if row.earlier_search is None:
        return result
    return replace(result, detection_confidence=row.earlier_search.confidence)


def _is_same_value(cell_value: Any, value: Any) -> bool:
    if isinstance(value, tuple):  # a point
        return math.dist(cell_value, value) < _ROUNDING_TOLERANCE
    return bool(cell_value == value)


def build_cells(result: Result) -> list[Cell]:
    """Return one cell for each of `RESULT_FIELD_NAMES`."""
    cells = [
        value if value is None or type(value) is str else _convert_value(value)
        for value in get_result_values(result)
    ]
    if result.error:
        cells[FIELD_INDICES["reason"]] = _format_reason(result.error)
    return cells


def build_no_candidates_cells(row: NoduleRow, coverage_warning: str | None) -> list[Cell]:
    given = tuple(name for name in CASE_FIELD_NAMES if getattr(row.case, name) is not None)
    reason = describe_search(0, coverage_warning)
    cells = build_cells(Result(None, row.case, "no_nodule", reason, given=given))
    cells[FIELD_INDICES["status"]] = NO_CANDIDATES  # it is a status of a row, not of a `Result`
    return cells


def _format_reason(error: SrrlError) -> str:
    return error.format_message(lambda name: f"the column {name}")


def _convert_value(value: Any) -> Cell:
    if isinstance(value, (float, int)):
        return float(value) if value % 1 else int(value)  # True becomes 1, and 63.0 becomes 63
    if isinstance(value, str):  # an `ErrorCode`
        return value
    if value and not isinstance(value[0], str):
        return json.dumps(_convert_coordinates(value))
    return "; ".join(value) or None


def _convert_coordinates(value: Any) -> Any:
    """Return a point, or the ends of a line segment, as nested lists of floats."""
    return [_convert_coordinates(each) if type(each) is tuple else float(each) for each in value]


def is_empty_or_results(path: Path) -> bool:
    """Return True if `path` is an empty file or the output of an earlier batch."""
    if not path.is_file():
        return False
    with path.open("rb") as file:  # CSV results may exceed the size limit of `read_table`
        lines = file.read(2**20).splitlines()
    if lines and path.suffix.lower() == ".xlsx":
        with suppress(SrrlError):
            return set(_RESULT_MARKER_COLUMNS) <= set(read_table(path).names)
        return False
    return not lines or all(name.encode() in lines[0] for name in _RESULT_MARKER_COLUMNS)
