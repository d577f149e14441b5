"""The SQLite file of the data directory: its permissions, schema and transactions."""

import json
import sqlite3
from collections.abc import Iterator
from compression import zstd
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import platformdirs

from srrl_app.errors import ErrorCode, SrrlError

FILE_NAME = "reads.sqlite3"
_LOCK_TIMEOUT_SECONDS = 10
# Entry n upgrades `user_version` n to n + 1. A released entry must not change.
_MIGRATIONS = [
    (
        """CREATE TABLE reads (
            uid TEXT PRIMARY KEY,
            series_id TEXT NOT NULL,
            fingerprint TEXT NOT NULL,
            revision INTEGER NOT NULL,
            signed_revision INTEGER
        ) STRICT""",
        "CREATE INDEX reads_by_series ON reads (series_id)",
        """CREATE TABLE revisions (
            read_uid TEXT NOT NULL REFERENCES reads ON DELETE CASCADE,
            revision INTEGER NOT NULL,
            is_signed INTEGER NOT NULL,
            content BLOB NOT NULL,
            PRIMARY KEY (read_uid, revision)
        ) STRICT""",
        """CREATE TABLE voxel_digests (
            source_digest TEXT PRIMARY KEY,
            voxel_digest TEXT NOT NULL
        ) STRICT, WITHOUT ROWID""",
    ),
    (
        # A JSON array of the fingerprints that the read had before late slices arrived.
        "ALTER TABLE reads ADD COLUMN earlier_fingerprints TEXT NOT NULL DEFAULT '[]'",
        """CREATE TABLE searches (
            uid TEXT PRIMARY KEY,
            series_id TEXT NOT NULL,
            fingerprint TEXT NOT NULL,
            is_upload INTEGER NOT NULL,
            content BLOB NOT NULL
        ) STRICT""",
        "CREATE INDEX searches_by_series ON searches (series_id)",
        """CREATE TABLE signatures (
            sequence INTEGER PRIMARY KEY AUTOINCREMENT,
            read_uid TEXT NOT NULL,
            revision INTEGER NOT NULL,
            UNIQUE (read_uid, revision),
            FOREIGN KEY (read_uid, revision) REFERENCES revisions ON DELETE CASCADE
        ) STRICT""",
        """CREATE TABLE summaries (
            series_id TEXT PRIMARY KEY,
            read_status TEXT,
            is_searched INTEGER NOT NULL DEFAULT 0,
            candidate_count INTEGER NOT NULL DEFAULT 0,
            undecided_count INTEGER NOT NULL DEFAULT 0,
            highest_tier TEXT,
            lung_rads TEXT,
            coverage_warning TEXT,
            is_read_outdated INTEGER NOT NULL DEFAULT 0
        ) STRICT, WITHOUT ROWID""",
        """INSERT OR REPLACE INTO summaries (series_id, read_status, lung_rads, highest_tier)
        SELECT series_id, status, summary ->> 0, summary ->> 1 FROM (
            SELECT series_id, summarize_schema_1(content) AS summary, CASE
                WHEN signed_revision IS NULL THEN 'draft'
                WHEN signed_revision = reads.revision THEN 'signed' ELSE 'amending' END AS status
            FROM reads JOIN revisions ON read_uid = uid AND revisions.revision = reads.revision
            ORDER BY reads.rowid LIMIT -1  -- LIMIT makes SQLite call the function once a row
        )""",
    ),
    ("ALTER TABLE summaries ADD COLUMN listed_version TEXT DEFAULT ''",),
]


class Database:
    """Thread-safe. The file is created by the first write.

    It uses a rollback journal: unlike a write-ahead log, that needs no disk space for reading,
    and retains no copy of a deleted read.
    """

    def __init__(self, directory: Path | None) -> None:
        self._is_default_directory = directory is None
        self.path = (directory or platformdirs.user_data_path("srrl")).absolute() / FILE_NAME
        if directory is not None or self.path.exists():
            with _translate_errors(ErrorCode.BAD_DATA_DIRECTORY, f"Cannot use {self.path}"):
                self._prepare_file()

    def fetch_rows(self, query: str, *parameters: object) -> list[sqlite3.Row]:
        if not self.path.exists():
            return []
        with (
            _translate_errors(ErrorCode.BAD_DATA_DIRECTORY, "Saved reads cannot be opened"),
            closing(self._connect()) as connection,
        ):
            has_schema = _get_schema_version(connection) > 0
            return connection.execute(query, parameters).fetchall() if has_schema else []

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Hold the write lock, and commit durably if the block succeeds."""
        with _translate_errors(ErrorCode.READ_NOT_SAVED, "The change was not saved"):
            if not self.path.exists():
                self._prepare_file()
            with closing(self._connect()) as connection:
                connection.execute("BEGIN IMMEDIATE")
                _migrate_schema(connection)
                yield connection
                connection.execute("COMMIT")

    def _prepare_file(self) -> None:
        directory = self.path.parent
        directory.mkdir(0o700, parents=True, exist_ok=True)
        # A directory that holds other files may be shared on purpose.
        if self._is_default_directory or not any(directory.iterdir()):
            with suppress(PermissionError):  # a mounted volume can belong to another user
                directory.chmod(0o700)
        if not self.path.exists():
            self.path.touch(0o600)
        self.path.chmod(0o600)  # the journal inherits this mode
        with closing(self._connect()) as connection:
            if _get_schema_version(connection) < len(_MIGRATIONS):
                connection.execute("BEGIN IMMEDIATE")
                _migrate_schema(connection)
                connection.execute("COMMIT")

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?mode=rw"  # SQLite would create a file that others can read
        connection = sqlite3.connect(uri, timeout=_LOCK_TIMEOUT_SECONDS, autocommit=True, uri=True)
        connection.row_factory = sqlite3.Row
        try:
            for pragma in ("synchronous = EXTRA", "secure_delete = ON", "foreign_keys = ON"):
                connection.execute(f"PRAGMA {pragma}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection


def _get_schema_version(connection: sqlite3.Connection) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > len(_MIGRATIONS):
        raise SrrlError(
            ErrorCode.NEWER_DATABASE,
            f"{FILE_NAME} has schema version {version}, and this release reads up to "
            f"{len(_MIGRATIONS)}. Upgrade SRRL, or choose another --data-dir.",
            version=version,
        )
    return version


def _migrate_schema(connection: sqlite3.Connection) -> None:
    connection.create_function("summarize_schema_1", 1, _summarize_schema_1)
    for version in range(_get_schema_version(connection), len(_MIGRATIONS)):
        for statement in _MIGRATIONS[version]:
            connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {version + 1}")


def _summarize_schema_1(content: bytes) -> str | None:
    """Return `[lung_rads, highest_tier]` as JSON. A damaged revision must not block the upgrade."""
    try:
        read = json.loads(zstd.decompress(content))
    except zstd.ZstdError:
        return None
    results, exam = read["assessment"]["results"], read["exam"]
    tiers = {results[nodule["index"]]["tier"] for nodule in exam["nodules"]}
    tier = next((each for each in ("high", "medium", "low") if each in tiers), None)
    return json.dumps([exam["lung_rads"], tier])


@contextmanager
def _translate_errors(code: ErrorCode, subject: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SrrlError(code, f"{subject}: {cause}. Check the server's --data-dir.") from None
