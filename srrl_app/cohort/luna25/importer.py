"""`srrl import luna25`: convert the annotations, with whole scans or blocks, to a cohort table."""

import logging
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from srrl_app.cohort.luna25.blocks import convert_block
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.filesystem import require_replaceable
from srrl_app.progress import ProgressBar
from srrl_app.tables import Row, Table, read_table, write_table
from srrl_app.vocabulary import Point

_logger = logging.getLogger(__name__)
_TEXT_COLUMNS = ("AnnotationID", "PatientID", "NoduleID", "SeriesInstanceUID", "StudyDate")
_TYPED_COLUMNS = {"CoordX": "x", "CoordY": "y", "CoordZ": "z", "label": "cancer"}
_OPTIONAL_COLUMNS = {"Age_at_StudyDate": "age", "Gender": "sex"}
_YEAR_BY_DATE = {"19990102": 0, "20000102": 1, "20010102": 2}
_HEADERS = ("person_id", "nodule_id", "year", "screen", "scan", *"xyz", "cancer", "age", "sex")
_MAX_LISTED_IDS = 5


@dataclass(frozen=True)
class _Annotation:
    id: str
    nodule: tuple[str, str]  # PatientID and NoduleID
    series: str
    year: int
    point_lps: Point
    cancer: bool
    age: float | None
    sex: str | None
    scan: Path | None = None


def import_luna25(table_path: Path, image_directory: Path, output: Path, worker_count: int) -> None:
    """`image_directory` contains, at any depth, .mha scans or image/ and metadata/ of blocks."""
    require_replaceable(output, ErrorCode.EXISTS)
    rows = _read_annotations(table_path)
    scans = {path.stem: path for path in image_directory.rglob("*.mha")}
    blocks = {path.stem: path for path in image_directory.rglob("image/*.npy")}

    def attach_scan(row: _Annotation) -> _Annotation:
        if row.series in scans or row.id not in blocks:
            return replace(row, scan=scans.get(row.series))
        scan = output.with_name(f"{output.stem}-blocks") / f"{row.id}.nii.gz"
        return replace(row, scan=scan, point_lps=convert_block(blocks[row.id], scan))

    with ThreadPoolExecutor(worker_count) as pool:
        results = pool.map(partial(_try_convert, attach_scan), rows)
        progress = ProgressBar(results, "Importing", len(rows), unit="row", disable=None)
        rows = _unwrap_results(progress, "Some blocks are damaged")
    if not (imported := [row for row in rows if row.scan]):
        raise SrrlError(
            ErrorCode.NO_IMAGES,
            f"{image_directory} has no image for any row. Expected <SeriesInstanceUID>.mha, or "
            "image/<AnnotationID>.npy with metadata/<AnnotationID>.npy.",
        )
    if missing := [row.id for row in rows if not row.scan]:
        ids = ", ".join(missing[:_MAX_LISTED_IDS]) + " and more" * (len(missing) > _MAX_LISTED_IDS)
        _logger.warning("Excluded %d of %d rows with no image: %s.", len(missing), len(rows), ids)
    cancers = {row.nodule for row in rows if row.cancer}
    if count := sum(row.nodule in cancers and not row.cancer for row in imported):
        _logger.warning("Relabelled %d rows whose nodule is cancer in another round.", count)
    cells = [_format_row(row, row.nodule in cancers, output.parent.resolve()) for row in imported]
    write_table(output, _HEADERS, cells)
    person_count = len({row.nodule[0] for row in imported})
    _logger.info("Wrote %d screens of %d people to %s.", len(imported), person_count, output)


def _read_annotations(path: Path) -> list[_Annotation]:
    names = {name: name for name in _TEXT_COLUMNS} | _TYPED_COLUMNS | _OPTIONAL_COLUMNS
    table = read_table(path, names)
    if missing := [name for name in (*_TEXT_COLUMNS, *_TYPED_COLUMNS) if name not in table.names]:
        message = f"{path.name} lacks LUNA25 annotation columns: {', '.join(missing)}."
        raise SrrlError(ErrorCode.BAD_TABLE, message, missing_columns=missing)
    if not table.rows:
        raise SrrlError(ErrorCode.BAD_TABLE, f"{path.name} has a header and no rows.")
    # `Table` parses values and detects the decimal mark only in columns that have SRRL's names.
    table = replace(table, names=[names.get(name, "") for name in table.names])
    results = (_try_convert(partial(_parse_annotation, table), row) for row in table.rows)
    return _unwrap_results(results, f"{path.name} has bad rows")


def _parse_annotation(table: Table, row: Row) -> _Annotation:
    def build_cell_error(name: str, cause: str) -> SrrlError:
        message = f"{table.format_location(row, name)}: {cause}."
        column = table.headers[table.names.index(name)].strip()
        return SrrlError(ErrorCode.BAD_VALUE, message, row=row.number, column=column)

    if len(row.cells) > len(table.headers):
        message = f"Row {row.number} has more cells than the header."
        raise SrrlError(ErrorCode.RAGGED_ROW, message, row=row.number)
    texts = {name: table.get_text(row, name) or "" for name in _TEXT_COLUMNS}
    values = {name: table.parse_cell(row, name) for name in _TYPED_COLUMNS.values()}
    if missing := [name for name, value in (texts | values).items() if value in (None, "")]:
        raise build_cell_error(missing[0], "a required value is missing")
    row_id, person_id, nodule_id, series, date = texts.values()
    if (year := _YEAR_BY_DATE.get(re.sub(r"-|\.0$", "", date))) is None:
        raise build_cell_error("StudyDate", f"{date} is not {' or '.join(_YEAR_BY_DATE)}")
    x, y, z, cancer = values.values()
    age, sex = table.parse_cell(row, "age"), table.parse_cell(row, "sex")
    return _Annotation(row_id, (person_id, nodule_id), series, year, (x, y, z), cancer, age, sex)


def _format_row(row: _Annotation, cancer: bool, table_directory: Path) -> list[object]:
    assert row.scan is not None
    scan = row.scan.resolve()
    scan = scan.relative_to(table_directory) if scan.is_relative_to(table_directory) else scan
    # A person's first annotation can be from a later round of the trial.
    screen = "follow-up" if row.year else "baseline"
    point = [round(coordinate, 4) for coordinate in row.point_lps]
    return [*row.nodule, row.year, screen, scan.as_posix(), *point, int(cancer), row.age, row.sex]


def _try_convert[T](function: Callable[[T], _Annotation], row: T) -> _Annotation | SrrlError:
    try:
        return function(row)
    except SrrlError as error:
        return error.copy_with()


def _unwrap_results(results: Iterable[_Annotation | SrrlError], heading: str) -> list[_Annotation]:
    """Return the annotations, or raise one error that lists every error in `results`."""
    results = list(results)
    if errors := [result for result in results if isinstance(result, SrrlError)]:
        lines = [f"{heading}, so no cohort was written.", *(error.message for error in errors)]
        causes = [{"code": error.code, **error.fields} for error in errors]
        raise SrrlError(ErrorCode.BAD_TABLE, "\n  ".join(lines), causes=causes)
    return [result for result in results if isinstance(result, _Annotation)]
