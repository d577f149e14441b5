"""The progress file: an SQLite database of completed jobs, deleted once the output is written."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from srrl_app.batch.jobs import JobResult
from srrl_app.batch.rows import Cell
from srrl_app.errors import ErrorCode, SrrlError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Journal:
    """Output rows by job key and input row number. `stamp` holds the job's fingerprint."""

    database: sqlite3.Connection

    def store_result(self, key: str, result: JobResult) -> None:
        rows = [(key, n, result.fingerprint, json.dumps(each)) for n, each in result.rows.items()]
        with self.database:  # one transaction, so that a killed run leaves no partial job
            self.database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)", rows)

    def read_fingerprint(self, key: str) -> str | None:
        row = self.database.execute("SELECT stamp FROM results WHERE job = ?", [key]).fetchone()
        return row[0] if row else None

    def read_rows(self, key: str, row_number: int) -> list[list[Cell]]:
        query = "SELECT cells FROM results WHERE job = ? AND row = ?"
        return list(json.loads(self.database.execute(query, [key, row_number]).fetchone()[0]))


@contextmanager
def open_journal(output_path: Path) -> Iterator[Journal]:
    """Lock the journal of `output_path`, and delete it if the block succeeds."""
    path = output_path.with_name(f"{output_path.name}.progress")
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            # With an exclusive lock the WAL needs no shared memory, so it works on network disks.
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL")
            if database.execute("PRAGMA user_version").fetchone()[0] not in (0, FORMAT_VERSION):
                raise sqlite3.DatabaseError("it is from another version of srrl")
            database.executescript(
                f"PRAGMA synchronous = NORMAL; PRAGMA user_version = {FORMAT_VERSION}; "
                "CREATE TABLE IF NOT EXISTS results "
                "(job, row, stamp, cells, PRIMARY KEY (job, row))"
            )
            yield Journal(database)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            message = f"Another run is writing {output_path}. Wait, or choose another --out."
            raise SrrlError(ErrorCode.BATCH_RUNNING, message, file=path.name) from None
        message = (
            f"Cannot save progress in {path} ({error}). Verify that its directory is "
            "writable and has free space. If the file is corrupt, delete it to restart."
        )
        raise SrrlError(ErrorCode.BAD_PROGRESS_FILE, message, file=path.name) from None
    path.unlink()
