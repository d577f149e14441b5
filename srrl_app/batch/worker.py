"""The worker process: reads pickled jobs on standard input, and writes results to standard output.

It exits when its input closes, so a killed run leaves no orphan process.
"""

import os
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date
from functools import lru_cache
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from srrl_app import __version__
from srrl_app.batch.exams import build_exam_cells, crop_outlines
from srrl_app.batch.jobs import (
    Job,
    JobResult,
    WorkerConfig,
    compute_job_fingerprint,
    compute_job_key,
    requests_search,
)
from srrl_app.batch.rows import (
    Cell,
    build_cells,
    build_no_candidates_cells,
    keep_confidence,
    note_replaced_cells,
)
from srrl_app.errors import ErrorCode, SrrlError, mark_prior_scan_errors
from srrl_app.scan.base import Scan
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.candidates import search_scan
from srrl_app.scoring.result import Query, Result
from srrl_app.scoring.scorer import Scorer
from srrl_app.tables import NoduleRow
lazy from srrl_app.export.masks import write_outline_nifti

_MAX_OPEN_SCANS = 4  # enough for the screening rounds of one person
_CHUNK_ROWS = 64  # bounds memory, since each result holds its outline until it is written


class _ScoredRow(NamedTuple):
    number: int  # of the input row
    result: Result | None  # None for a search without candidates
    scan: Scan | None  # None if it did not open
    is_search: bool = False
    coverage_warning: str | None = None


class _ExamRow(NamedTuple):
    number: int
    result: Result
    is_search: bool
    cells: list[Cell]  # the output row, to which the exam's cells and `last_cells` are appended
    last_cells: list[Cell]


def load_scorer(config: WorkerConfig) -> Scorer:
    scorer = Scorer.load(config.bundle, config.device, config.thread_count)
    if (scorer.model_info["sha256"], __version__) != (config.model_sha256, config.version):
        raise SrrlError(
            ErrorCode.WORKER_DIFFERS,
            "A worker's model or srrl version differs from this run's. Install the same on "
            "every machine, and do not modify the bundle during a run.",
        )
    return scorer


def score_job(job: Job, config: WorkerConfig, scorer: Scorer) -> JobResult:
    fingerprint = compute_job_fingerprint(job)
    # File names include a digest of the inputs, so no run overwrites an outline with another.
    digest = compute_job_key(job, config)[:6] + fingerprint[:6]
    rows_by_path: dict[Path | None, Job] = defaultdict(dict)
    for number, row in job.items():
        rows_by_path[row.scan][number] = row
    open_cached = lru_cache(_MAX_OPEN_SCANS)(open_scan)
    output_rows: dict[int, list[list[Cell]]] = {}
    for rows in rows_by_path.values():
        scored_rows = _iter_results(rows, config, scorer, open_cached)
        output_rows |= _score_path(rows, scored_rows, config, digest)
    return JobResult(output_rows, fingerprint)


def _score_path(
    rows: Job, scored_rows: Iterator[_ScoredRow], config: WorkerConfig, digest: str
) -> dict[int, list[list[Cell]]]:
    """Return the output rows of one path, which has one exam for each of its series."""
    output_rows: dict[int, list[list[Cell]]] = defaultdict(list)
    exams: dict[tuple[str | None, date | None], list[_ExamRow]] = defaultdict(list)
    unopened = []
    for number, result, scan, is_search, coverage_warning in scored_rows:
        row = rows[number]
        if result is None:
            cells = build_no_candidates_cells(row, coverage_warning)
            result = Result(None, row.case, "no_nodule")
        else:
            cells = build_cells(note_replaced_cells(result, row))
        output_rows[number].append(cells)
        if scan is None:
            unopened.append(result)
            continue
        last_cells: list[Cell] = [] if config.min_confidence is None else [coverage_warning]
        if config.outline_directory and result.outline:
            rank = f"-{len(output_rows[number]):03}" if requests_search(row, config) else ""
            path = config.outline_directory / f"row-{number:06}{rank}-{digest}.nii.gz"
            write_outline_nifti(result, scan, path)
            last_cells.append(Path(os.path.relpath(path, config.output_directory)).as_posix())
        exams[scan.metadata.series_uid or row.series, scan.metadata.study_date].append(
            _ExamRow(number, crop_outlines(result), is_search, cells, last_cells)
        )
    for (_, study_date), exam_rows in exams.items():
        exam_rows.sort(key=lambda each: each.number)
        results = [each.result for each in exam_rows]
        is_search = any(each.is_search for each in exam_rows)
        exam_cells = build_exam_cells(results, unopened, study_date, is_search)
        for each, cells in zip(exam_rows, exam_cells, strict=True):
            each.cells.extend([*cells, *each.last_cells])
    return output_rows


def _iter_results(
    job: Job, config: WorkerConfig, scorer: Scorer, open_cached: Callable[..., Scan]
) -> Iterator[_ScoredRow]:
    row_numbers = defaultdict(list)
    for number, row in job.items():
        search_number = number if requests_search(row, config) else None  # each is its own chunk
        row_numbers[row.scan, row.series, row.prior_scan, row.prior_series, search_number].append(
            number
        )
    for (path, series, prior_path, prior_series, search_number), numbers in row_numbers.items():
        for chunk in batched(numbers, _CHUNK_ROWS, strict=False):
            queries = [Query(job[number].point_lps, job[number].case) for number in chunk]
            scan = None
            try:
                scan = open_cached(path, series)
                with mark_prior_scan_errors():
                    prior = open_cached(prior_path, prior_series) if prior_path else None
                if search_number is not None:
                    yield from _search_row(search_number, job, config, scorer, scan, prior)
                    continue
                results = scorer.score(scan, queries, prior)
            except Exception as error:  # no failure on one scan may stop the others
                results = [Result.from_error(query, _wrap_error(error)) for query in queries]
            for number, result in zip(chunk, results, strict=True):
                yield _mark_search_row(_ScoredRow(number, result, scan), job[number], config)


def _search_row(
    number: int, job: Job, config: WorkerConfig, scorer: Scorer, scan: Scan, prior: Scan | None
) -> list[_ScoredRow]:
    assert config.min_confidence is not None
    search = search_scan(scorer, scan, job[number].case, prior, None, config.min_confidence)
    return [
        _ScoredRow(number, result, scan, True, search.coverage_warning)
        for result in search.results or [None]
    ]


def _mark_search_row(scored: _ScoredRow, row: NoduleRow, config: WorkerConfig) -> _ScoredRow:
    """Mark a row that was scored as a query, but belongs to a search."""
    if requests_search(row, config):  # the search failed
        return scored._replace(is_search=True)
    if row.earlier_search is None:
        return scored
    coverage_warning = row.earlier_search.coverage_warning
    assert scored.result is not None
    result = keep_confidence(scored.result, row)
    is_empty = not row.has_nodule and scored.scan is not None
    return _ScoredRow(
        scored.number, None if is_empty else result, scored.scan, True, coverage_warning
    )


def _wrap_error(error: Exception) -> SrrlError:
    if isinstance(error, SrrlError):
        return error
    message = f"Scoring failed ({type(error).__name__}: {error}). Run `srrl inspect` on the scan."
    return SrrlError(ErrorCode.SCAN_FAILED, message)


def main() -> None:
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # decoders print to standard output

    def send_response(response: object) -> None:
        responses.write(pickle.dumps(response))
        responses.flush()

    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # the parent has exited
        config: WorkerConfig = pickle.load(sys.stdin.buffer)
        try:
            scorer = load_scorer(config)
            send_response(None)
            while True:
                send_response(score_job(pickle.load(sys.stdin.buffer), config, scorer))
        except (SrrlError, OSError) as error:  # a bad model or a full disk fails every job
            send_response(error)


if __name__ == "__main__":
    main()
