"""One batch run, from the input table to the output table."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import batched
from pathlib import Path
from typing import get_args

from srrl_app import __version__
from srrl_app.batch.dispatch import run_locally, run_on_cluster
from srrl_app.batch.exams import InvalidRowLinks
from srrl_app.batch.jobs import (
    Job,
    WorkerConfig,
    compute_job_fingerprint,
    compute_job_key,
    plan_jobs,
)
from srrl_app.batch.journal import open_journal
from srrl_app.batch.rows import (
    COVERAGE_INDEX,
    FIELD_INDICES,
    Cell,
    OutputLayout,
    build_cells,
    is_empty_or_results,
    note_replaced_cells,
)
from srrl_app.cores import get_cpu_count
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.filesystem import require_replaceable
from srrl_app.progress import ProgressBar
from srrl_app.scoring.result import Query
from srrl_app.scoring.scorer import Scorer
from srrl_app.scoring.search_inputs import parse_min_confidence
from srrl_app.tables import Row, Table, read_table, write_table
from srrl_app.tables.table import NO_CANDIDATES
from srrl_app.vocabulary import Status, Tier
lazy from srrl_app.export.search_text import UNREVIEWED_NOTICE

_CHUNK_ROWS = 2000
_MAX_GPU_WORKERS = 4  # each holds a copy of the network and a CUDA context


def run_batch(
    table_path: Path,
    output_path: Path,
    *,
    outline_directory: Path | None = None,
    bundle: Path | None = None,
    device: str = "cpu",
    worker_count: int | None = None,
    cluster_address: str | None = None,
    detect: bool = False,
    min_confidence: float | None = None,
) -> None:
    """Write one row for each input row, in order, and print a summary on standard error.

    With `detect`, a row that has a scan and no nodule becomes one row for each candidate.
    """
    table = read_table(table_path)
    _validate_input_and_output(table, output_path, detect)
    layout = OutputLayout(table, has_outlines=outline_directory is not None, is_detecting=detect)
    jobs = plan_jobs(table)
    scorer = Scorer.load(bundle, "cpu" if jobs else device)  # only the workers may have a GPU
    if detect:
        min_confidence = parse_min_confidence({"min_confidence": min_confidence}, scorer)
    elif min_confidence is not None:
        message = "A minimum confidence applies only to a search."
        raise SrrlError(ErrorCode.BAD_VALUE, message, parameter="detect")
    cpu_count = get_cpu_count()
    default_worker_count = cpu_count if device == "cpu" else min(cpu_count, _MAX_GPU_WORKERS)
    worker_count = min(worker_count or default_worker_count, len(jobs) or 1)
    for directory in filter(None, (output_path.parent, outline_directory)):
        directory.mkdir(parents=True, exist_ok=True)
    config = WorkerConfig(
        bundle=bundle and bundle.resolve(),
        model_sha256=scorer.model_info["sha256"],
        version=__version__,
        device=device,
        thread_count=1 if cluster_address else max(1, cpu_count // worker_count),
        outline_directory=outline_directory and outline_directory.resolve(),
        output_directory=output_path.parent.resolve(),
        min_confidence=min_confidence,
    )
    for warning in (*layout.iter_warnings(), *_iter_search_warnings(table, jobs, config)):
        print(warning, file=sys.stderr)
    counts: Counter[Cell] = Counter()
    uncovered_rows: set[int] = set()

    with open_journal(output_path) as journal:
        key_by_row: dict[int, str] = {}
        pending = []
        for job in jobs:
            key = compute_job_key(job, config)
            key_by_row |= dict.fromkeys(job, key)
            fingerprint = journal.read_fingerprint(key)
            if fingerprint is None or fingerprint != compute_job_fingerprint(job):
                pending.append(job)
        if resumed_count := len(key_by_row) - sum(map(len, pending)):
            print(f"Resuming: an earlier run completed {resumed_count} rows.", file=sys.stderr)
        completed = (
            run_on_cluster(pending, config, cluster_address)
            if cluster_address
            else run_locally(pending, config, worker_count)
        )

        invalid_rows = InvalidRowLinks(table, key_by_row)

        def read_cells(row_number: int) -> list[Cell]:
            return journal.read_rows(key_by_row[row_number], row_number)[0]

        def iter_output_rows(progress: ProgressBar) -> Iterator[list[Cell]]:
            for rows in batched(table.rows, _CHUNK_ROWS, strict=False):
                scanless_rows = [row for row in rows if row.number not in key_by_row]
                cells_by_row = _score_without_scans(scanless_rows, layout, scorer)
                progress.update(len(scanless_rows))
                for row in rows:
                    number, key = row.number, key_by_row.get(row.number)
                    for cells in journal.read_rows(key, number) if key else [cells_by_row[number]]:
                        invalid_rows.update_cells(number, cells, read_cells)
                        counts[cells[FIELD_INDICES["tier"]] or cells[FIELD_INDICES["status"]]] += 1
                        if detect and any(cells[COVERAGE_INDEX : COVERAGE_INDEX + 1]):
                            uncovered_rows.add(number)
                        yield layout.build_row(row, cells)

        with _create_progress_bar(len(table.rows), resumed_count) as progress, closing(completed):
            for job, result in completed:
                journal.store_result(compute_job_key(job, config), result)
                progress.update(len(job))
            write_table(output_path, layout.headers, iter_output_rows(progress))
    print(*_iter_summary(counts, output_path, scorer), sep="\n", file=sys.stderr)
    if min_confidence is not None:
        summary = _iter_search_summary(min_confidence, len(uncovered_rows))
        print(*summary, sep="\n", file=sys.stderr)


def _validate_input_and_output(table: Table, output_path: Path, detect: bool) -> None:
    if "scan" not in table.names and (detect or "long_axis_mm" not in table.names):
        columns = "column scan" if detect else "columns scan, x, y and z, or long_axis_mm"
        message = (
            f"{table.path.name} needs the {columns}. "
            f"Its header contains: {', '.join(table.headers)[:300]}."
        )
        raise SrrlError(ErrorCode.MISSING_COLUMN, message, file=table.path.name)
    if output_path.exists() and output_path.samefile(table.path):
        message = f"--out is the input table, {output_path}. Choose another name."
        raise SrrlError(ErrorCode.OUT_IS_INPUT, message, file=output_path.name)
    require_replaceable(output_path, ErrorCode.OUT_EXISTS, "a result table", is_empty_or_results)


def _iter_search_warnings(table: Table, jobs: list[Job], config: WorkerConfig) -> Iterator[str]:
    rows = [row for job in jobs for row in job.values()]
    if any(row.earlier_search and row.has_nodule for row in rows):
        yield (
            "A row with a detection_confidence stays an unreviewed candidate. "
            "To accept it, empty that cell. To reject it, delete the row."
        )
    if config.min_confidence is not None and (count := sum(row.has_nodule for row in rows)):
        yield (
            f"{count} of {len(table.rows)} rows have a point or a long axis, so they are scored "
            "and not searched. To search a scan, give it a row with neither."
        )


def _create_progress_bar(total: int, initial: int) -> ProgressBar:
    interval_seconds = 0.1 if sys.stderr.isatty() else 30  # keeps a log file short
    return ProgressBar(total=total, initial=initial, unit="row", mininterval=interval_seconds)


def _score_without_scans(
    rows: list[Row], layout: OutputLayout, scorer: Scorer
) -> dict[int, list[Cell]]:
    """Return cells by row number. Nothing is inferred from the other rows of a person."""
    cells, nodules = {}, {}
    for row in rows:
        try:
            nodule = layout.table.parse_nodule(row)
            if nodule.prior_scan:
                raise SrrlError(
                    ErrorCode.PRIOR_WITHOUT_SCAN,
                    f"{layout.table.format_location(row, 'prior_scan')}: a prior scan requires a "
                    "current scan. Give scan, x, y and z, or use prior_long_axis_mm instead.",
                )
            nodules[row.number] = nodule
        except SrrlError as error:
            cells[row.number] = layout.build_invalid_row_cells(row, error)
    queries = [Query(nodule.point_lps, nodule.case) for nodule in nodules.values()]
    results = map(note_replaced_cells, scorer.score(None, queries), nodules.values(), strict=True)
    return cells | dict(zip(nodules, map(build_cells, results), strict=True))


def _iter_summary(counts: Counter[Cell], output_path: Path, scorer: Scorer) -> Iterator[str]:
    name, sha256 = scorer.model_info["name"], scorer.model_info["sha256"]
    yield f"Wrote {counts.total()} rows to {output_path}, with {name} {sha256[:12]}."
    for tier in filter(counts.get, get_args(Tier)):
        yield f"{counts[tier]:>8} {tier}. {scorer.format_caveat(tier)}"
    for status in filter(counts.get, get_args(Status)):
        yield f"{counts[status]:>8} {status}, with no score: see the column reason."
    if count := counts[NO_CANDIDATES]:
        yield f"{count:>8} {NO_CANDIDATES}, which does not rule out a nodule."


def _iter_search_summary(min_confidence: float, uncovered_count: int) -> Iterator[str]:
    yield f"{UNREVIEWED_NOTICE} The minimum confidence is {min_confidence:g}."
    if uncovered_count:
        yield f"{uncovered_count:>8} searched without both whole lungs: see coverage_warning."
