"""Split a table into jobs, so that each scan goes to one worker."""

import hashlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

lazy from scipy.cluster.hierarchy import DisjointSet

from srrl_app.batch.rows import Cell
from srrl_app.errors import SrrlError
from srrl_app.scan.sources import compute_fingerprint
from srrl_app.tables import NoduleRow, Table

# The rows of one scan, or of several scans that are linked as priors, by row number.
Job = dict[int, NoduleRow]


@dataclass(frozen=True)
class WorkerConfig:
    bundle: Path | None
    model_sha256: str
    version: str
    device: str
    thread_count: int
    outline_directory: Path | None
    output_directory: Path
    min_confidence: float | None = None  # None without `--detect`


@dataclass(frozen=True)
class JobResult:
    rows: dict[int, list[list[Cell]]]  # the output rows' cells, by input row number
    fingerprint: str | None  # from before the scans were read; None makes a resumed run retry


def requests_search(row: NoduleRow, config: WorkerConfig) -> bool:
    """A row that names its nodule is scored as without `--detect`."""
    return config.min_confidence is not None and not row.has_nodule


def compute_job_key(job: Job, config: WorkerConfig) -> str:
    """Hash everything that determines the job's results, except the scan files."""
    directories = config.outline_directory, config.output_directory
    return _hash_values(
        job, config.model_sha256, config.version, config.min_confidence, *directories
    )


def compute_job_fingerprint(job: Job) -> str:
    """Hash the state of the scan files. A missing scan changes the hash when it reappears."""
    fingerprints = {}
    for path in sorted({p for row in job.values() for p in (row.scan, row.prior_scan) if p}):
        with suppress(OSError):
            fingerprints[path] = compute_fingerprint(path)
    return _hash_values(fingerprints)


def plan_jobs(table: Table) -> list[Job]:
    """Group the valid rows that name a scan. Other rows need no worker."""
    nodules = {}
    for row in table.rows if "scan" in table.names else ():
        with suppress(SrrlError):
            if table.get_known_text(row, "scan"):
                nodules[row.number] = table.parse_nodule(row, measures_scan=True)
    links = [(nodule.scan, nodule.prior_scan) for nodule in nodules.values() if nodule.prior_scan]
    roots = {}
    if links:  # importing SciPy is slow
        components = DisjointSet(chain.from_iterable(links))
        for scan, prior_scan in links:
            components.merge(scan, prior_scan)
        roots = {scan: components[scan] for scan in components}
    jobs: dict[Path | None, Job] = defaultdict(dict)
    for number, nodule in nodules.items():
        jobs[roots.get(nodule.scan, nodule.scan)][number] = nodule
    return list(jobs.values())


def _hash_values(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()
