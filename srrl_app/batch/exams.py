"""The columns that give each row the exam of its scan."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np

from srrl_app.batch.rows import EXAM_COLUMNS, Cell
from srrl_app.errors import SrrlError
from srrl_app.scoring.exam.builder import build_exam
from srrl_app.scoring.result import RESULT_FIELD_NAMES, Result
from srrl_app.spatial.affine import as_point
from srrl_app.spatial.grid import OUTLINE_LEVEL, Cube
from srrl_app.tables import Row, Table

_EXAM_CELLS = slice(len(RESULT_FIELD_NAMES), len(RESULT_FIELD_NAMES) + len(EXAM_COLUMNS))
_PROVISIONAL_INDEX = _EXAM_CELLS.start + EXAM_COLUMNS.index("exam_is_provisional")


def build_exam_cells(
    results: Sequence[Result], refused: Sequence[Result], study_date: date | None, is_search: bool
) -> list[list[Cell]]:
    """Return `EXAM_COLUMNS` for each result. `refused` rows may be of this series too."""
    exam = build_exam([*results, *refused], study_date=study_date, is_search=is_search)
    numbers = exam.numbers_by_index
    cells: list[Cell] = [
        exam.lung_rads,
        exam.lung_rads_management,
        exam.nodule_count or (None if is_search else 0),  # 0 would read as a clear scan
        int(exam.is_provisional),
        exam.due_date.isoformat() if exam.due_date else None,
    ]
    return [[numbers.get(index), *cells] for index in range(len(results))]


def crop_outlines(result: Result) -> Result:
    """Keep only the voxels that merging needs, as a scan's results stay in memory together."""
    outline = result.outline
    if outline is not None and len(inside := np.argwhere(outline.values >= OUTLINE_LEVEL)):
        low, high = inside.min(axis=0), inside.max(axis=0) + 1
        values = outline.values[tuple(map(slice, low, high, strict=True))].copy()
        origin = as_point(outline.origin_lps_mm + low[::-1] * outline.voxel_mm)
        outline = Cube(values, origin, outline.voxel_mm)
    return replace(result, outline=outline, prior_outline=None)


class InvalidRowLinks:
    """A row that failed to parse reaches no worker, but it leaves its scan's exam provisional."""

    def __init__(self, table: Table, job_row_numbers: Collection[int]) -> None:
        self._provisional_rows: set[int] = set()
        self._source_by_row: dict[int, int] = {}  # a valid row of the same exam
        rows_by_scan: dict[Path, list[Row]] = defaultdict(list)
        for row in table.rows if job_row_numbers else ():
            with suppress(SrrlError):
                if path := table.resolve_path(row, "scan"):
                    rows_by_scan[path].append(row)
        for rows in rows_by_scan.values():
            series = {row.number: table.get_known_text(row, "series") for row in rows}
            valid = {number: name for number, name in series.items() if number in job_row_numbers}
            source_by_series = {name: number for number, name in valid.items()}
            if len(valid) < len(series):  # one series has several names, so flag the whole path
                self._provisional_rows.update(valid)
            for number in series.keys() - valid.keys():
                if series[number] in source_by_series:
                    self._source_by_row[number] = source_by_series[series[number]]

    def update_cells(
        self, row_number: int, cells: list[Cell], read_cells: Callable[[int], list[Cell]]
    ) -> None:
        if source := self._source_by_row.get(row_number):
            cells += [None, *read_cells(source)[_EXAM_CELLS][1:]]
        elif row_number not in self._provisional_rows:
            return
        if len(cells) > _PROVISIONAL_INDEX:  # a scan that did not open has no exam
            cells[_PROVISIONAL_INDEX] = 1
