"""The durable queue of signed revisions for the PACS, with their unconfirmed objects."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

lazy from pydicom import Dataset, dcmread

from srrl_app.receiver.database import SharedDatabase

DeliveryStatus = Literal["pending", "sent", "failed"]
_SCHEMA = """
CREATE TABLE IF NOT EXISTS cursor (id INTEGER PRIMARY KEY, sequence INTEGER NOT NULL) STRICT;
CREATE TABLE IF NOT EXISTS deliveries (
    revision_uid TEXT PRIMARY KEY,
    sequence INTEGER NOT NULL,
    series_id TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'pending',
    detail TEXT NOT NULL DEFAULT 'Waiting to be sent to the PACS.'
) STRICT;
CREATE INDEX IF NOT EXISTS deliveries_by_series ON deliveries (series_id);
CREATE INDEX IF NOT EXISTS unsent_deliveries ON deliveries (sequence) WHERE status != 'sent';
CREATE TABLE IF NOT EXISTS objects (
    uid TEXT PRIMARY KEY,
    revision_uid TEXT NOT NULL REFERENCES deliveries ON DELETE CASCADE,
    content BLOB NOT NULL
) STRICT;
CREATE INDEX IF NOT EXISTS objects_by_revision ON objects (revision_uid)
"""


class Delivery(TypedDict):
    status: DeliveryStatus
    detail: str


class OutboxEntry(NamedTuple):
    revision_uid: str
    sequence: int  # of the signature


class Outbox:
    """Thread-safe. The cursor is the sequence number of the last signature that was considered."""

    def __init__(self, data_directory: Path) -> None:
        self._database = SharedDatabase(data_directory / "outbox.sqlite3", _SCHEMA)

    def initialize_cursor(self, last_sequence: int) -> None:
        """A new cursor skips existing signatures. One beyond a restored backup moves back."""
        self._database.execute_statement(
            """INSERT INTO cursor VALUES (0, ?)
            ON CONFLICT DO UPDATE SET sequence = min(sequence, excluded.sequence)""",
            last_sequence,
        )

    def get_cursor(self) -> int | None:
        """Return None if no PACS has ever been configured."""
        rows = self._database.fetch_rows("SELECT sequence FROM cursor")
        return rows[0]["sequence"] if rows else None

    def add_entry(self, entry: OutboxEntry, series_id: str) -> None:
        with self._database.open_transaction() as connection:
            connection.execute(
                """INSERT OR IGNORE INTO deliveries (revision_uid, sequence, series_id)
                VALUES (?, ?, ?)""",
                (*entry, series_id),
            )
            connection.execute("UPDATE cursor SET sequence = max(sequence, ?)", [entry.sequence])

    def list_unsent_entries(self) -> list[OutboxEntry]:
        query = """SELECT revision_uid, sequence FROM deliveries WHERE status != 'sent'
            ORDER BY sequence"""
        return [OutboxEntry(*row) for row in self._database.fetch_rows(query)]

    def cancel_revision(self, revision_uid: str | None) -> None:
        statement = "DELETE FROM deliveries WHERE revision_uid = ? AND status != 'sent'"
        self._database.execute_statement(statement, revision_uid)
        self._database.truncate_log()

    def save_objects(self, entry: OutboxEntry, datasets: Iterable[Dataset]) -> None:
        rows = []
        for dataset in datasets:
            dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
            rows.append((dataset.SOPInstanceUID, entry.revision_uid, buffer.getvalue()))
        with self._database.open_transaction() as connection:
            connection.executemany("INSERT OR IGNORE INTO objects VALUES (?, ?, ?)", rows)

    def has_objects(self, entry: OutboxEntry) -> bool:
        query = "SELECT 1 FROM objects WHERE revision_uid = ?"
        return bool(self._database.fetch_rows(query, entry.revision_uid))

    def load_objects(self, entry: OutboxEntry) -> list[Dataset]:
        query = "SELECT content FROM objects WHERE revision_uid = ? ORDER BY rowid"
        rows = self._database.fetch_rows(query, entry.revision_uid)
        return [dcmread(io.BytesIO(row["content"])) for row in rows]

    def record_attempt(
        self,
        entry: OutboxEntry,
        status: DeliveryStatus,
        detail: str,
        stored_uids: Iterable[str] = (),
    ) -> None:
        with self._database.open_transaction() as connection:
            connection.executemany("DELETE FROM objects WHERE uid = ?", zip(stored_uids))
            connection.execute(
                "UPDATE deliveries SET status = ?, detail = ? WHERE revision_uid = ?",
                (status, detail, entry.revision_uid),
            )
        self._database.truncate_log()

    def get_delivery(self, series_id: str) -> Delivery | None:
        """Return the state of the series' latest unsent revision or, if none, its latest."""
        query = """SELECT status, detail FROM deliveries WHERE series_id = ?
            ORDER BY status = 'sent', rowid DESC LIMIT 1"""
        rows = self._database.fetch_rows(query, series_id)
        return Delivery(status=rows[0]["status"], detail=rows[0]["detail"]) if rows else None
