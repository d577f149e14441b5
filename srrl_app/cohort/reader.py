"""Read a cohort table, and validate all of it before training or evaluation starts."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from srrl_app.cohort.membership import normalize_id
from srrl_app.cohort.model import Cohort, Screen, group_screens, group_steps, map_over_scans
from srrl_app.cohort.rounds import assign_rounds
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.model.change import STABLE_CHANGES
from srrl_app.scan.opening import open_scan
from srrl_app.tables import Row, Table, read_table
from srrl_app.tables.reader import COLUMN_NAMES, describe_misspelled_columns
from srrl_app.tables.table import TYPED_COLUMNS

_logger = logging.getLogger(__name__)
_COLUMN_SPECS = {**TYPED_COLUMNS, "diagnosis_year": TYPED_COLUMNS["year"]}


class RowError(NamedTuple):
    row: int
    message: str  # starts with the row number

    @classmethod
    def from_cause(cls, screen: Screen, cause: Exception | str) -> RowError:
        return cls(screen.row, f"Row {screen.row} (person {screen.person_id}): {cause}")


def read_cohort(
    path: Path, *, use_scans: bool = True, skip_bad_rows: bool = False, worker_count: int = 1
) -> Cohort:
    """If the table has scans and points, each scan's header and each point is validated too."""
    table = read_table(path, (*COLUMN_NAMES, "diagnosis_year"))
    has_points = any(_has_values(table, name) for name in ("x", "y", "z", "point_lps"))
    has_scans = use_scans and has_points and _has_values(table, "scan")
    _require_columns(table, has_scans)
    for warning in describe_misspelled_columns(table, table.names):
        _logger.warning("%s", warning)
    required = ["cancer", *(name for name in ("year", "fold") if _has_values(table, name))]

    parsed_rows = (_parse_row(table, row, required, has_scans) for row in table.rows)
    screens, errors = _partition_results(chain.from_iterable(parsed_rows))
    # Such a table lists each exam's nodules, where others follow selected nodules through time.
    has_every_nodule = "change" in table.names or any(
        map(_is_multi_nodule_exam, group_steps(screens))
    )
    screens = assign_rounds(table, screens, has_every_nodule)
    errors += _find_contradictions(screens, has_every_nodule)
    _log_ignored_inputs(screens)
    # A table may give `diagnosis_year` only on the last row, and evaluation reads it at baseline.
    years = {s.nodule: s.diagnosis_year for s in screens if s.diagnosis_year is not None}
    screens = [
        replace(s, diagnosis_year=years[s.nodule]) if s.nodule in years else s for s in screens
    ]
    if has_scans:
        results = map_over_scans(_validate_scan, screens, worker_count, "Checking scans")
        screens, scan_errors = _partition_results(results.values())
        errors += scan_errors
    return exclude_bad_rows(Cohort(path, screens), errors, skip_bad_rows)


def exclude_bad_rows(cohort: Cohort, errors: list[RowError], skip_bad_rows: bool) -> Cohort:
    """Raise one error that lists `errors` or, if `skip_bad_rows`, log them and drop their rows."""
    if not errors:
        return cohort
    errors, bad_rows = sorted(errors), {error.row for error in errors}
    heading = f"{cohort.path.name} has {len(bad_rows)} bad row{'s' * (len(bad_rows) > 1)}"
    details = "".join(f"\n  {error.message}" for error in errors)
    screens = [screen for screen in cohort.screens if screen.row not in bad_rows]
    if not (skip_bad_rows and screens):
        hint = ", or add --skip-bad-rows to exclude those rows" if screens else ""
        message = f"{heading}. Correct the table{hint}.{details}"
        raise SrrlError(ErrorCode.BAD_COHORT, message, error_rows=[error.row for error in errors])
    _logger.warning("%s, excluded.%s", heading, details)
    return Cohort(cohort.path, screens, cohort.skipped_row_count + len(bad_rows))


def _partition_results(results: Iterable[Screen | RowError]) -> tuple[list[Screen], list[RowError]]:
    results = list(results)
    screens = [result for result in results if isinstance(result, Screen)]
    return screens, [result for result in results if isinstance(result, RowError)]


def _has_values(table: Table, name: str) -> bool:
    return name in table.names and any(table.get_known_text(row, name) for row in table.rows)


def _is_multi_nodule_exam(step: list[Screen]) -> bool:
    """Whether `nodule_count` accounts for several rows without a `nodule_id`."""
    return all(not s.nodule_id and 1 < len(step) <= (s.case.nodule_count or 0) for s in step)


def _log_ignored_inputs(screens: list[Screen]) -> None:
    def count_rows(name: str) -> int:
        return sum(not s.case.change and getattr(s.case, name) is not None for s in screens)

    if row_count := max(map(count_rows, ("prior_long_axis_mm", "prior_volume_mm3"))):
        message = "%d rows have a prior size and no change. Prior sizes are ignored: give change."
        _logger.warning(message, row_count)
    if row_count := sum(s.change in STABLE_CHANGES and s.interval_days is None for s in screens):
        message = "%d stable rows have no interval, and count as first screens in the score: %s."
        _logger.warning(message, row_count, "give days_since_prior")


def _require_columns(table: Table, has_scans: bool) -> None:
    if not table.rows:
        raise SrrlError(ErrorCode.BAD_COHORT, f"{table.path.name} has a header and no rows.")
    required = ["person_id", "cancer", *([] if has_scans else ["long_axis_mm"])]
    if missing := [name for name in required if not _has_values(table, name)]:
        hint = " (or scan with x, y and z)" if "long_axis_mm" in missing else ""
        message = f"{table.path.name} lacks required columns: {', '.join(missing)}{hint}."
        raise SrrlError(ErrorCode.BAD_COHORT, message, missing_columns=missing)


def _parse_row(
    table: Table, row: Row, required: list[str], has_scans: bool
) -> Iterator[Screen | RowError]:
    """Yield the row's screen, or each of its errors."""
    values, nodule = {}, None
    messages = set()  # a set, because parsing the nodule raises a cell's error again
    for name in filter(_COLUMN_SPECS.__contains__, table.names):
        try:
            values[name] = table.parse_cell(row, name, _COLUMN_SPECS[name])
        except SrrlError as error:
            messages.add(error.message)
    try:
        nodule = table.parse_nodule(row)
    except SrrlError as error:
        messages.add(error.message)

    person_id = table.get_known_text(row, "person_id")
    cells = {"person_id": person_id, **{name: values[name] for name in required if name in values}}
    if nodule and has_scans:
        cells |= {"scan": nodule.scan, "x, y and z": nodule.point_lps}
    elif nodule:
        cells["long_axis_mm"] = nodule.case.long_axis_mm
    for name, value in cells.items():
        if value is None:
            messages.add(f"Row {row.number}, column {name}: a required value is missing.")
    if messages or not (nodule and person_id):
        yield from (RowError(row.number, message) for message in messages)
        return
    person, year = normalize_id(person_id), values.get("year") or 0.0
    nodule_id = table.get_known_text(row, "nodule_id") or ""
    yield Screen(
        row.number,
        person,
        person_id,
        (person, normalize_id(nodule_id)),
        nodule_id,
        year,
        False,  # until `assign_rounds`
        values["cancer"],
        values.get("fold"),
        values.get("diagnosis_year"),
        nodule.case,
        *((nodule.scan, nodule.series, nodule.point_lps) if has_scans else ()),
    )


def _find_contradictions(screens: list[Screen], has_every_nodule: bool) -> Iterator[RowError]:
    for group in group_steps(screens):
        if len(group) > 1 and (group[0].nodule_id or not has_every_nodule):
            hint = "Give each nodule its own nodule_id, and each round its own year."
            yield from _report_conflict(group, f"is a duplicate of person, nodule and year. {hint}")
    for group in group_screens(screens, attrgetter("nodule")):
        cancer_years = [screen.year for screen in group if screen.cancer]
        benign_years = [screen.year for screen in group if not screen.cancer]
        # An outcome with a horizon can turn positive in a later round, but never negative.
        is_horizon = has_every_nodule and max(benign_years, default=0) < min(
            cancer_years, default=0
        )
        if cancer_years and benign_years and not is_horizon:
            hint = "Give each nodule its own nodule_id, and its final outcome on every row."
            yield from _report_conflict(group, f"is the same nodule, but cancer varies. {hint}")
    for group in group_screens(screens, attrgetter("person")):
        if len({screen.fold for screen in group}) > 1:
            hint = "Splits are by person, so give each person one fold."
            yield from _report_conflict(group, f"is the same person, but fold varies. {hint}")
        if row := next((screen.row for screen in group if screen.nodule_id), None):
            hint = "Give it on all of a person's rows, so that the rounds can be linked."
            cause = f"nodule_id is missing, but row {row} has one. {hint}"
            yield from (RowError.from_cause(s, cause) for s in group if not s.nodule_id)


def _report_conflict(group: list[Screen], conflict: str) -> Iterator[RowError]:
    for screen in group:
        other = group[1] if screen is group[0] else group[0]
        yield RowError.from_cause(screen, f"row {other.row} {conflict}")


def _validate_scan(screens: list[Screen]) -> Iterator[Screen | RowError]:
    """Fill a missing age or sex from the DICOM tags, as scoring does."""
    assert screens[0].scan is not None
    try:
        scan = open_scan(screens[0].scan, screens[0].series)
    except (SrrlError, OSError) as error:
        yield from [RowError.from_cause(screen, error) for screen in screens]
        return
    for screen in screens:
        assert screen.point_lps is not None
        try:
            scan.geometry.require_inside(screen.point_lps)
        except SrrlError as error:
            yield RowError.from_cause(screen, error)
        else:
            age = scan.metadata.age if screen.case.age is None else screen.case.age
            case = replace(screen.case, age=age, sex=screen.case.sex or scan.metadata.sex)
            yield replace(screen, case=case)
