"""The durable queue: one job for each series, which keeps the outcome of its last search."""

import json
import time
from collections.abc import Iterable, Set
from dataclasses import asdict, dataclass
from enum import IntEnum
from pathlib import Path
from sqlite3 import Row
from typing import Literal

from srrl_app.errors import ErrorCode
from srrl_app.receiver.database import SharedDatabase
from srrl_app.server.worklist.catalog import Series

FILE_NAME = "jobs.sqlite3"
_RECEIVED = ""  # the `source` of a received series
_SCHEMA = """
CREATE TABLE IF NOT EXISTS jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    source TEXT NOT NULL,
    series_id TEXT NOT NULL,
    version TEXT NOT NULL,
    priority INTEGER NOT NULL,
    queued_at REAL NOT NULL,
    state TEXT NOT NULL DEFAULT 'queued',
    start_count INTEGER NOT NULL DEFAULT 0,
    failure_count INTEGER NOT NULL DEFAULT 0,
    retry_at REAL NOT NULL DEFAULT 0,
    error_code TEXT,
    reason TEXT,
    warning TEXT,
    prior_id TEXT,
    prior_date TEXT,
    is_prior_received INTEGER NOT NULL DEFAULT 0,
    prior_keys TEXT NOT NULL DEFAULT '[]',
    UNIQUE (source, series_id)
) STRICT;
CREATE INDEX IF NOT EXISTS jobs_by_state ON jobs (state, priority, start_count, id)
"""
_COLUMNS = """id, source, series_id, version, queued_at, state, start_count, failure_count,
    retry_at, error_code, reason, warning, prior_id, prior_date, is_prior_received, prior_keys"""

JobState = Literal["queued", "searched", "skipped", "failed"]


class Priority(IntEnum):
    """A scan from the scanner must not wait behind a whole archive."""

    NORMAL = 0
    BULK = 1


@dataclass(frozen=True)
class Job:
    """A running job stays `queued`, so a killed server leaves nothing to recover."""

    id: int  # changes when the series is queued again, which discards a running job's outcome
    source: str
    series_id: str
    version: str
    queued_at: float
    state: JobState
    start_count: int
    failure_count: int
    retry_at: float
    error_code: str | None
    reason: str | None
    warning: str | None
    prior_id: str | None
    prior_date: str | None  # in ISO format
    is_prior_received: bool
    prior_keys: tuple[str, ...]  # of every earlier series that the search could have chosen

    @property
    def is_received(self) -> bool:
        return self.source == _RECEIVED


class JobStore:
    """Thread-safe. Servers that share a data directory see only the jobs of their `--studies`."""

    def __init__(self, data_directory: Path, studies_location: str) -> None:
        self.path = data_directory / FILE_NAME
        self._database = SharedDatabase(self.path, _SCHEMA)
        self._studies_location = studies_location

    def list_jobs(self) -> dict[tuple[bool, str], Job]:
        """Return the jobs by `is_received` and series id."""
        return {(job.is_received, job.series_id): job for job in self._select_jobs("")}

    def count_queued_jobs(self) -> int:
        query = "SELECT count(*) FROM jobs WHERE source IN (?, ?) AND state = 'queued'"
        rows = self._database.fetch_rows(query, _RECEIVED, self._studies_location)
        return int(rows[0][0]) if rows else 0

    def find_next_job(self, excluded_ids: Set[str]) -> Job | None:
        """A job that has been started before goes last, so that it cannot block the others."""
        clause = """AND state = 'queued' AND retry_at <= ?
            ORDER BY priority, start_count, id LIMIT ?"""
        jobs = self._select_jobs(clause, time.time(), len(excluded_ids) + 1)
        return next((job for job in jobs if job.series_id not in excluded_ids), None)

    def queue_series(self, series: Iterable[Series], priority: Priority) -> None:
        """Replace any job of each series by a new one."""
        statement = """INSERT OR REPLACE INTO jobs (source, series_id, version, priority, queued_at)
            VALUES (?, ?, ?, ?, ?)"""
        sources, now = (self._studies_location, _RECEIVED), time.time()
        if rows := [(sources[s.is_received], s.id, s.version, priority, now) for s in series]:
            with self._database.open_transaction() as connection:
                connection.executemany(statement, rows)

    def update_job(self, job: Job) -> None:
        """Do nothing if the series has been queued again since `job` was loaded."""
        statement = """UPDATE jobs SET state = :state, start_count = :start_count,
            failure_count = :failure_count, retry_at = :retry_at, error_code = :error_code,
            reason = :reason, warning = :warning, prior_id = :prior_id, prior_date = :prior_date,
            is_prior_received = :is_prior_received, prior_keys = :prior_keys WHERE id = :id"""
        with self._database.open_transaction() as connection:
            connection.execute(statement, asdict(job) | {"prior_keys": json.dumps(job.prior_keys)})

    def retry_failed_jobs(self, error_code: ErrorCode) -> None:
        if self._select_jobs("AND error_code = ? LIMIT 1", error_code):
            statement = """UPDATE jobs SET state = 'queued', start_count = 0, failure_count = 0
                WHERE state = 'failed' AND error_code = ?"""
            self._database.execute_statement(statement, error_code)

    def delete_jobs(self, jobs: Iterable[Job]) -> None:
        if rows := [(job.id,) for job in jobs]:
            with self._database.open_transaction() as connection:
                connection.executemany("DELETE FROM jobs WHERE id = ?", rows)

    def _select_jobs(self, clause: str, *parameters: object) -> list[Job]:
        query = f"SELECT {_COLUMNS} FROM jobs WHERE source IN (?, ?) {clause}"
        rows = self._database.fetch_rows(query, _RECEIVED, self._studies_location, *parameters)
        return [_decode_job(row) for row in rows]


def _decode_job(row: Row) -> Job:
    return Job(*row[:-1], tuple(json.loads(row[-1])))  # type: ignore[call-arg]
