"""Received instances: a file for each, and an index that several processes read."""

import json
import os
import shutil
import sqlite3
import sys
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import platformdirs

from srrl_app.errors import SrrlError
from srrl_app.receiver.classification import find_skip_reason
from srrl_app.receiver.database import SharedDatabase
from srrl_app.receiver.instances import (
    InstanceRefusedError,
    StoreStatus,
    is_same_image,
    is_same_patient_and_study,
    parse_instance,
)
from srrl_app.scan.base import ScanMetadata
from srrl_app.scan.dicom.header_parser import DicomFile, Tags
from srrl_app.scan.dicom.metadata import build_scan_metadata

RELEASE_QUIET_SECONDS = 3.0
INTERRUPTION_QUIET_SECONDS = 30.0  # the sender is likely to retry
OPEN_QUIET_SECONDS = 120.0  # for an association that stays open to send other series
_RESERVED_BYTES = 2**30  # of free space, so that reads can still be saved
_MAX_RESERVED_FRACTION = 0.02
_SERIES_KEYWORDS = (
    "StudyDate", "StudyTime", "AccessionNumber", "Modality",
    "StudyDescription", "SeriesDescription", "PatientName", "PatientID", "PatientBirthDate",
    "PatientSex", "PatientAge", "SliceThickness", "StudyInstanceUID", "SeriesInstanceUID",
    "SeriesNumber",
)  # fmt: skip
_SCHEMA = """
CREATE TABLE IF NOT EXISTS series (
    uid TEXT PRIMARY KEY,
    generation TEXT NOT NULL,  -- distinguishes a series that was deleted and received again
    patient_id TEXT,
    tags TEXT NOT NULL,
    skip_reason TEXT,
    has_conflict INTEGER NOT NULL DEFAULT 0,
    instance_count INTEGER NOT NULL DEFAULT 0,
    received_at REAL NOT NULL DEFAULT 0,
    complete_at REAL NOT NULL DEFAULT 0,
    transfer TEXT NOT NULL DEFAULT 'open' CHECK (transfer IN ('open', 'released', 'interrupted'))
) STRICT;
CREATE INDEX IF NOT EXISTS series_by_patient ON series (patient_id);
CREATE INDEX IF NOT EXISTS series_by_completion ON series (complete_at);
CREATE TABLE IF NOT EXISTS instances (
    uid TEXT PRIMARY KEY,
    series_uid TEXT NOT NULL REFERENCES series ON DELETE CASCADE,
    ordinal INTEGER NOT NULL,
    byte_count INTEGER NOT NULL,
    UNIQUE (series_uid, ordinal)
) STRICT, WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS usage (
    id INTEGER PRIMARY KEY,
    byte_count INTEGER NOT NULL,
    change_count INTEGER NOT NULL
) STRICT;
INSERT OR IGNORE INTO usage VALUES (0, 0, 0);
CREATE TRIGGER IF NOT EXISTS count_update AFTER UPDATE ON series
    BEGIN UPDATE usage SET change_count = change_count + 1; END;
CREATE TRIGGER IF NOT EXISTS count_deletion AFTER DELETE ON series
    BEGIN UPDATE usage SET change_count = change_count + 1; END;
CREATE TRIGGER IF NOT EXISTS add_usage AFTER INSERT ON instances
    BEGIN UPDATE usage SET byte_count = byte_count + new.byte_count; END;
CREATE TRIGGER IF NOT EXISTS subtract_usage AFTER DELETE ON instances
    BEGIN UPDATE usage SET byte_count = byte_count - old.byte_count; END
"""


@dataclass(frozen=True, slots=True)
class ReceivedSeries:
    series_uid: str
    tags: Tags  # those of the patient, the study and the series
    metadata: ScanMetadata
    generation: str
    instance_count: int
    received_at: float  # the Unix time of its last new instance
    is_complete: bool
    was_interrupted: bool  # its last association was not released, so slices may be missing
    skip_reason: str | None
    has_conflict: bool  # a resend differed, as after a correction of the patient, and was refused

    @property
    def version(self) -> str:
        return f"{self.generation}-{self.instance_count}"


class InstanceStore:
    """Thread-safe. Any process may read, and one stores. Reading creates no file."""

    def __init__(self, data_directory: Path | None, quota_bytes: int = sys.maxsize) -> None:
        data_directory = data_directory or platformdirs.user_data_path("srrl")
        self.directory = data_directory.absolute() / "received"
        self._incoming_directory = self.directory / ".incoming"
        self._quota_bytes = quota_bytes
        self._database = SharedDatabase(self.directory / "index.sqlite3", _SCHEMA)

    def list_series(self, patient_id: str | None = None) -> list[ReceivedSeries]:
        if patient_id is None:
            return self._select_series("")
        return self._select_series("WHERE patient_id = ?", patient_id)

    def get_change_token(self) -> object:
        """Return a value that changes whenever `list_series` does, in a fraction of its time."""
        query = """SELECT change_count, (SELECT count(*) FROM series WHERE complete_at > ?)
            FROM usage"""
        return [tuple(row) for row in self._database.fetch_rows(query, time.time())]

    def find_series(self, series_uid: str) -> ReceivedSeries | None:
        if not series_uid.isascii():  # SQLite rejects a lone surrogate
            return None
        return next(iter(self._select_series("WHERE uid = ?", series_uid)), None)

    def list_paths(self, series: ReceivedSeries) -> list[Path]:
        """Return the files in order of arrival, without those that arrived after `series`."""
        query = "SELECT uid FROM instances WHERE series_uid = ? AND ordinal <= ? ORDER BY ordinal"
        rows = self._database.fetch_rows(query, series.series_uid, series.instance_count)
        return [self._get_path(series.series_uid, row["uid"]) for row in rows]

    def recover_transfers(self) -> None:
        """Clean up after the last process that stored. Call it before `store_instance`."""
        with self._database.open_transaction() as connection:
            connection.execute(
                """UPDATE series SET transfer = 'interrupted', complete_at = ?
                WHERE transfer = 'open'""",
                [time.time() + INTERRUPTION_QUIET_SECONDS],
            )
            shutil.rmtree(self._incoming_directory, ignore_errors=True)
            self._incoming_directory.mkdir(0o700, exist_ok=True)
            for directory in (self.directory, self.directory.parent):
                _sync_directory(directory)

    def store_instance(self, file: DicomFile, content: bytes) -> None:
        """Return once `content`, which `parse_instance` parsed as `file`, is on disk."""
        temporary_path = self._incoming_directory / uuid.uuid4().hex
        try:
            if self._is_stored(file, content):
                return self._extend_transfer(file.tags["SeriesInstanceUID"])
            self._require_capacity(len(content))
            _write_durably(temporary_path, content)
            with self._database.open_transaction() as connection:
                if not self._is_stored(file, content):  # another association may have stored it
                    self._require_capacity(len(content))
                    self._index_instance(connection, file.tags, len(content))
                    self._move_durably(temporary_path, file.tags)
        except InstanceRefusedError as error:
            if error.status == StoreStatus.DUPLICATE_INSTANCE:
                self._record_conflict(file.tags["SeriesInstanceUID"])
            raise
        except OSError, SrrlError:
            comment = "The instance cannot be written to disk"
            raise InstanceRefusedError(StoreStatus.OUT_OF_RESOURCES, comment) from None
        finally:
            with suppress(OSError):
                temporary_path.unlink()

    def end_transfers(self, series_uids: Iterable[str], is_interrupted: bool) -> None:
        """Start the quiet time of series that no association is sending any more."""
        transfer, quiet_seconds = "released", RELEASE_QUIET_SECONDS
        if is_interrupted:
            transfer, quiet_seconds = "interrupted", INTERRUPTION_QUIET_SECONDS
        now = time.time()
        with self._database.open_transaction() as connection:
            # A series that is complete stays so. A released resend shows that it lacks nothing.
            connection.executemany(
                """UPDATE series SET transfer = :transfer,
                complete_at = CASE WHEN complete_at > :now THEN :complete_at ELSE complete_at END
                WHERE uid = :uid AND (transfer = 'open' OR :transfer = 'released')""",
                [
                    {
                        "uid": uid,
                        "transfer": transfer,
                        "now": now,
                        "complete_at": now + quiet_seconds,
                    }
                    for uid in series_uids
                ],
            )

    def delete_series(self, series: ReceivedSeries) -> bool:
        """Return False, and delete nothing, if an instance has arrived since `series` was read."""
        with self._database.open_transaction() as connection:
            current = self.find_series(series.series_uid)
            if current is None or current.version != series.version:
                return False
            # Files first: after a crash, the row remains and the deletion is repeated.
            with suppress(FileNotFoundError):
                shutil.rmtree(self.directory / series.series_uid)
            connection.execute("DELETE FROM series WHERE uid = ?", [series.series_uid])
        self._database.truncate_log()
        return True

    def _select_series(self, condition: str, *parameters: object) -> list[ReceivedSeries]:
        rows = self._database.fetch_rows(f"SELECT * FROM series {condition}", *parameters)
        now = time.time()
        return [
            ReceivedSeries(
                row["uid"],
                *_decode_tags(row["tags"]),
                row["generation"],
                row["instance_count"],
                row["received_at"],
                is_complete=row["complete_at"] <= now,
                was_interrupted=row["transfer"] == "interrupted"
                or (row["transfer"] == "open" and row["complete_at"] <= now),
                skip_reason=row["skip_reason"],
                has_conflict=bool(row["has_conflict"]),
            )
            for row in rows
        ]

    def _record_conflict(self, series_uid: str) -> None:
        statement = "UPDATE series SET has_conflict = 1 WHERE uid = ? AND NOT has_conflict"
        with suppress(SrrlError):  # the sender still gets the refusal
            self._database.execute_statement(statement, series_uid)

    def _get_path(self, series_uid: str, instance_uid: str) -> Path:
        return self.directory / series_uid / f"{instance_uid}.dcm"

    def _is_stored(self, file: DicomFile, content: bytes) -> bool:
        """Raise if the instance's UID denotes another image, or its series another patient."""
        series_uid, instance_uid = file.tags["SeriesInstanceUID"], file.tags["SOPInstanceUID"]
        series = self.find_series(series_uid)
        if series and not is_same_patient_and_study(series.tags, file.tags):
            comment = "SeriesInstanceUID is in use by another patient or study"
            raise InstanceRefusedError(StoreStatus.DUPLICATE_INSTANCE, comment)
        query = "SELECT series_uid FROM instances WHERE uid = ?"
        if not (rows := self._database.fetch_rows(query, instance_uid)):
            return False
        if rows[0]["series_uid"] == series_uid:
            try:
                stored = self._get_path(series_uid, instance_uid).read_bytes()
                stored_file = None if stored == content else parse_instance(stored)
            except FileNotFoundError, InstanceRefusedError:
                return False  # the resend restores a file that was deleted or truncated
            if stored_file is None or is_same_image(stored_file, file):
                return True
        comment = "SOPInstanceUID is in use by an instance with other content"
        raise InstanceRefusedError(StoreStatus.DUPLICATE_INSTANCE, comment)

    def _extend_transfer(self, series_uid: str) -> None:
        """A resend of a complete series does not reopen it."""
        now = time.time()
        self._database.execute_statement(
            """UPDATE series SET transfer = 'open', complete_at = ?
            WHERE uid = ? AND complete_at > ?""",
            *(now + OPEN_QUIET_SECONDS, series_uid, now),
        )

    def _require_capacity(self, byte_count: int) -> None:
        [(used_bytes,)] = self._database.fetch_rows("SELECT byte_count FROM usage")
        if used_bytes + byte_count > self._quota_bytes:
            comment = "The quota for received instances is exhausted"
            raise InstanceRefusedError(StoreStatus.OUT_OF_RESOURCES, comment)
        disk = shutil.disk_usage(self.directory)
        if disk.free - byte_count < min(_RESERVED_BYTES, disk.total * _MAX_RESERVED_FRACTION):
            raise InstanceRefusedError(StoreStatus.OUT_OF_RESOURCES, "The disk is full")

    def _index_instance(self, connection: sqlite3.Connection, tags: Tags, byte_count: int) -> None:
        now = time.time()
        values = {
            "uid": tags["SOPInstanceUID"],
            "series_uid": tags["SeriesInstanceUID"],
            "generation": uuid.uuid4().hex,
            "patient_id": tags.get("PatientID"),
            "tags": json.dumps({key: tags[key] for key in _SERIES_KEYWORDS if key in tags}),
            "skip_reason": find_skip_reason(tags),
            "byte_count": byte_count,
            "now": now,
            "complete_at": now + OPEN_QUIET_SECONDS,
        }
        # A series may begin with a localizer, so its first searchable instance describes it.
        connection.execute(
            """INSERT INTO series (uid, generation, patient_id, tags, skip_reason)
            VALUES (:series_uid, :generation, :patient_id, :tags, :skip_reason)
            ON CONFLICT DO UPDATE SET tags = :tags, skip_reason = NULL
            WHERE skip_reason IS NOT NULL AND :skip_reason IS NULL""",
            values,
        )
        values["is_new"] = connection.execute(
            """INSERT OR IGNORE INTO instances (uid, series_uid, ordinal, byte_count)
            SELECT :uid, uid, instance_count + 1, :byte_count FROM series
            WHERE uid = :series_uid""",
            values,
        ).rowcount
        connection.execute(
            """UPDATE series SET instance_count = instance_count + :is_new,
            generation = CASE WHEN :is_new THEN generation ELSE :generation END,
            received_at = :now, complete_at = :complete_at, transfer = 'open'
            WHERE uid = :series_uid""",
            values,
        )

    def _move_durably(self, temporary_path: Path, tags: Tags) -> None:
        path = self._get_path(tags["SeriesInstanceUID"], tags["SOPInstanceUID"])
        if not path.parent.exists():
            path.parent.mkdir(0o700)
            _sync_directory(self.directory)
        temporary_path.replace(path)
        _sync_directory(path.parent)


@lru_cache(maxsize=2**15)
def _decode_tags(document: str) -> tuple[Tags, ScanMetadata]:
    tags: Tags = json.loads(document)
    return tags, build_scan_metadata(tags)


def _write_durably(path: Path, content: bytes) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync_directory(directory: Path) -> None:
    if sys.platform != "win32":  # which cannot open a directory
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
