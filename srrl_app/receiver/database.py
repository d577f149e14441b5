"""A SQLite file that several processes share, and that the first write creates."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from srrl_app.errors import ErrorCode, SrrlError

_LOCK_TIMEOUT_SECONDS = 30
_SCHEMA_VERSION = 1
# With a write-ahead log, a durable commit costs one fsync and does not block readers.
_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON", "foreign_keys = ON")


class SharedDatabase:
    """Thread-safe. Each statement of `schema` must be idempotent."""

    def __init__(self, path: Path, schema: str) -> None:
        self.path, self._schema = path, schema
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()

    def fetch_rows(self, query: str, *parameters: object) -> list[sqlite3.Row]:
        if self._connection is None and not self.path.exists():
            return []
        with self._use_connection() as connection:
            return connection.execute(query, parameters).fetchall()

    def execute_statement(self, statement: str, *parameters: object) -> None:
        with self.open_transaction() as connection:
            connection.execute(statement, parameters)

    def truncate_log(self) -> None:
        """Call it after a deletion: the log retains copies of deleted rows."""
        self.fetch_rows("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Hold the write lock, and commit durably if the block succeeds."""
        with self._use_connection() as connection:
            connection.execute("BEGIN IMMEDIATE")
            try:
                yield connection
                connection.execute("COMMIT")
            finally:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")

    @contextmanager
    def _use_connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                self._connection = self._connection or self._connect()
                yield self._connection
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            message = f"Cannot use {self.path.name}: {cause}. Check the server's --data-dir."
            raise SrrlError(ErrorCode.BAD_DATA_DIRECTORY, message) from None

    def _connect(self) -> sqlite3.Connection:
        if not self.path.exists():
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.path.touch(0o600)  # the log inherits this mode
        connection = sqlite3.connect(
            self.path, timeout=_LOCK_TIMEOUT_SECONDS, autocommit=True, check_same_thread=False
        )
        weakref.finalize(self, connection.close).atexit = False  # a daemon thread may be using it
        connection.row_factory = sqlite3.Row
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > _SCHEMA_VERSION:
            message = f"{self.path.name} is from a later release. Upgrade SRRL."
            raise SrrlError(ErrorCode.NEWER_DATABASE, message, version=version)
        if version < _SCHEMA_VERSION:
            connection.executescript(f"{self._schema}; PRAGMA user_version = {_SCHEMA_VERSION}")
        return connection
