"""Load, save and delete reads and searches. A read keeps its signed revisions and its latest."""

import sqlite3
from collections.abc import Iterable, Iterator
from compression import zstd
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from pydantic import TypeAdapter

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.reads.database import Database
from srrl_app.reads.fingerprint import ScanFingerprint
from srrl_app.reads.model import Read, SearchRecord
from srrl_app.reads.series import SeriesRecord
from srrl_app.reads.summaries import SeriesSummary, summarize_series

_READ_ADAPTER = TypeAdapter(Read)
_SEARCH_ADAPTER = TypeAdapter(SearchRecord)
_FINGERPRINT_ADAPTER = TypeAdapter(ScanFingerprint)
_FINGERPRINTS_ADAPTER = TypeAdapter(list[ScanFingerprint])
_SELECT_READS = "SELECT * FROM reads WHERE series_id = ?"
_SELECT_CONTENT = """SELECT uid, fingerprint, earlier_fingerprints, content
    FROM reads JOIN revisions ON read_uid = uid WHERE series_id = ? AND revisions.revision = """
_SELECT_LATEST_CONTENT = _SELECT_CONTENT + "reads.revision"
_SELECT_SEARCHES = "SELECT * FROM searches WHERE series_id = ? ORDER BY is_upload, rowid DESC"
_SELECT_SEARCH_UIDS = "SELECT uid FROM searches WHERE series_id = ?"
_COMPRESSION_OPTIONS: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}


class SignedRevision(NamedTuple):
    sequence: int  # rises with each signature, and is never reused
    read: Read


class SearchChangedError(Exception):
    """A search of the series was stored while a signature was being prepared."""


class ReadStore:
    """Thread-safe. One id can have several reads and searches, if it has denoted several scans."""

    def __init__(self, directory: Path | None) -> None:
        self.database = Database(directory)

    def has_reads(self, series_id: str) -> bool:
        return bool(self.database.fetch_rows(_SELECT_READS, series_id))

    def has_matching_read(self, series: SeriesRecord) -> bool:
        return bool(_find_matching_row(self.database.fetch_rows(_SELECT_READS, series.id), series))

    def find_read(self, series: SeriesRecord, revision: int | None = None) -> Read | None:
        query = _SELECT_CONTENT + "coalesce(?, reads.revision)"
        return _decode_matching_read(self.database.fetch_rows(query, series.id, revision), series)

    def list_reads(self, series_id: str) -> list[Read]:
        """Return the latest revision of each read under `series_id`."""
        return list(map(_decode_read, self.database.fetch_rows(_SELECT_LATEST_CONTENT, series_id)))

    def find_signed_read(self, series: SeriesRecord) -> Read | None:
        """Return the last signed revision, also while an amendment is open.

        `series` may also be the images that the read had before late slices arrived.
        """
        rows = self.database.fetch_rows(_SELECT_CONTENT + "signed_revision", series.id)
        earlier_rows = (
            row
            for row in rows
            if any(map(series.fingerprint.matches, _decode_earlier_fingerprints(row)))
        )
        row = _find_matching_row(rows, series) or next(earlier_rows, None)
        return _decode_read(row) if row else None

    def iter_signed_revisions(self, after: int) -> Iterator[SignedRevision]:
        """Yield the signatures whose `sequence` exceeds `after`, in order.

        Those of deleted reads, and those from before schema 2, are omitted.
        """
        query = """SELECT sequence, content FROM signatures JOIN revisions
            USING (read_uid, revision) WHERE sequence > ? ORDER BY sequence LIMIT 1"""
        while rows := self.database.fetch_rows(query, after):
            yield SignedRevision(after := rows[0]["sequence"], _decode_read(rows[0]))

    def get_last_signature_sequence(self) -> int:
        rows = self.database.fetch_rows("SELECT max(sequence) FROM signatures")
        return int(rows[0][0] or 0) if rows else 0

    def save_read(self, read: Read, previous_series: SeriesRecord, search_uids: set[UUID]) -> Read:
        """Raise unless `read` follows the stored revision. Return it as it will be loaded.

        `previous_series` has the images of that revision. `search_uids` is the value of
        `list_search_uids` from before `read` was built, and a signature requires it unchanged.
        """
        document, uid, is_signed = (
            _READ_ADAPTER.dump_json(read),
            read.uid.hex,
            read.status == "signed",
        )
        loaded = _READ_ADAPTER.validate_json(document)  # never store what cannot be loaded
        content = zstd.compress(document, options=_COMPRESSION_OPTIONS)
        signed_revision = read.signatures[-1].revision if read.signatures else None
        with self.database.open_transaction() as connection:
            rows = connection.execute(_SELECT_READS, [read.series.id]).fetchall()
            row = _find_matching_row(rows, read.series) or _find_matching_row(rows, previous_series)
            stored_uid, stored_revision = (row["uid"], row["revision"]) if row else (uid, 0)
            if (stored_uid, stored_revision) != (uid, read.revision - 1):
                raise build_stale_revision_error(stored_revision)
            stored_uids = connection.execute(_SELECT_SEARCH_UIDS, [read.series.id])
            if is_signed and {UUID(each) for [each] in stored_uids} != search_uids:
                raise SearchChangedError
            earlier = _decode_earlier_fingerprints(row) if row else []
            if not read.series.matches(previous_series):
                earlier.append(previous_series.fingerprint)
            connection.execute(
                """INSERT INTO reads VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET
                fingerprint = ?3, revision = ?4, signed_revision = ?5, earlier_fingerprints = ?6""",
                (
                    uid,
                    read.series.id,
                    _encode_fingerprint(read.series),
                    read.revision,
                    signed_revision,
                    _FINGERPRINTS_ADAPTER.dump_json(earlier).decode(),
                ),
            )
            connection.execute("DELETE FROM revisions WHERE read_uid = ? AND NOT is_signed", [uid])
            connection.execute(
                "INSERT INTO revisions VALUES (?, ?, ?, ?)",
                (uid, read.revision, is_signed, content),
            )
            if is_signed:
                statement = "INSERT INTO signatures (read_uid, revision) VALUES (?, ?)"
                connection.execute(statement, (uid, read.revision))
            _update_summary(connection, read.series.id, loaded)
        return loaded

    def delete_reads(
        self, series_id: str, series: SeriesRecord | None, include_signed: bool
    ) -> int:
        """Delete the read of `series` or, if there is none, those of the id's earlier scans.

        While the id denotes a different scan, those need `include_signed` too.
        """
        if not self.has_reads(series_id):
            return 0
        with self.database.open_transaction() as connection:
            rows = connection.execute(_SELECT_READS, [series_id]).fetchall()
            if series and (row := _find_matching_row(rows, series)):
                rows = [row]
            elif series and not include_signed:
                return 0  # they may be another patient's
            if not include_signed and any(row["signed_revision"] for row in rows):
                message = "This read has been signed, and deleting it removes its history too."
                raise SrrlError(ErrorCode.READ_IS_SIGNED, message, parameter="include_signed")
            connection.executemany("DELETE FROM reads WHERE uid = ?", [[r["uid"]] for r in rows])
            _update_summary(connection, series_id)
        return len(rows)

    def list_search_uids(self, series_id: str) -> set[UUID]:
        return {UUID(uid) for [uid] in self.database.fetch_rows(_SELECT_SEARCH_UIDS, series_id)}

    def list_searches(self, series_id: str, loaded: SearchRecord | None) -> list[SearchRecord]:
        """`loaded` stands in for the stored search with its `uid`, which is then not decoded."""
        rows = self.database.fetch_rows(_SELECT_SEARCHES, series_id)
        return [_decode_search(row, loaded) for row in rows]

    def save_search(self, search: SearchRecord, is_upload: bool) -> None:
        """An upload's search replaces only that of the same images."""
        series, document = search.series, _SEARCH_ADAPTER.dump_json(search)
        _SEARCH_ADAPTER.validate_json(document)  # never store what cannot be loaded
        content = zstd.compress(document, options=_COMPRESSION_OPTIONS)
        with self.database.open_transaction() as connection:
            for row in connection.execute(_SELECT_SEARCHES, [series.id]).fetchall():
                if not (is_upload or row["is_upload"]) or _find_matching_row([row], series):
                    connection.execute("DELETE FROM searches WHERE uid = ?", [row["uid"]])
            connection.execute(
                "INSERT INTO searches VALUES (?, ?, ?, ?, ?)",
                (search.uid.hex, series.id, _encode_fingerprint(series), is_upload, content),
            )
            _update_summary(connection, series.id)

    def delete_search(self, series_id: str, series: SeriesRecord | None = None) -> int:
        """Delete the id's searches, or only that of `series`. A read keeps its candidates."""
        if not self.list_search_uids(series_id):
            return 0
        with self.database.open_transaction() as connection:
            rows = connection.execute(_SELECT_SEARCHES, [series_id]).fetchall()
            uids = [[r["uid"]] for r in rows if not series or _find_matching_row([r], series)]
            connection.executemany("DELETE FROM searches WHERE uid = ?", uids)
            _update_summary(connection, series_id)
        return len(uids)

    def list_summaries(self) -> dict[str, SeriesSummary]:
        """Return a summary, by series id, of each series that has a read or a search."""
        rows = self.database.fetch_rows("SELECT * FROM summaries")
        return {row["series_id"]: _decode_summary(row) for row in rows}

    def list_held_summaries(self) -> dict[str, SeriesSummary]:
        """Omit those of uploads, which can have a held series' id and other voxels."""
        rows = self.database.fetch_rows("SELECT * FROM summaries WHERE listed_version NOT NULL")
        return {row["series_id"]: _decode_summary(row) for row in rows}

    def find_voxel_digest(self, source_digest: str) -> str | None:
        query = "SELECT voxel_digest FROM voxel_digests WHERE source_digest = ?"
        rows = self.database.fetch_rows(query, source_digest)
        return str(rows[0][0]) if rows else None

    def save_voxel_digest(self, source_digest: str, voxel_digest: str) -> None:
        """This is a cache, so a full disk must not prevent opening a read."""
        statement = "INSERT OR REPLACE INTO voxel_digests VALUES (?, ?)"
        with suppress(SrrlError), self.database.open_transaction() as connection:
            connection.execute(statement, (source_digest, voxel_digest))


def build_stale_revision_error(stored_revision: int) -> SrrlError:
    return SrrlError(
        ErrorCode.STALE_REVISION,
        "The read was changed or deleted elsewhere, so this change was not saved. Open it again.",
        revision=stored_revision,
    )


def _find_matching_row(rows: Iterable[sqlite3.Row], series: SeriesRecord) -> sqlite3.Row | None:
    for row in rows:
        if _FINGERPRINT_ADAPTER.validate_json(row["fingerprint"]).matches(series.fingerprint):
            return row
    return None


def _decode_matching_read(rows: Iterable[sqlite3.Row], series: SeriesRecord) -> Read | None:
    row = _find_matching_row(rows, series)
    return _decode_read(row) if row else None


def _decode_read(row: sqlite3.Row) -> Read:
    return _READ_ADAPTER.validate_json(zstd.decompress(row["content"]))


def _decode_search(row: sqlite3.Row, loaded: SearchRecord | None) -> SearchRecord:
    if loaded and loaded.uid.hex == row["uid"]:
        return loaded
    return _SEARCH_ADAPTER.validate_json(zstd.decompress(row["content"]))


def _decode_summary(row: sqlite3.Row) -> SeriesSummary:
    values = dict(row)
    del values["series_id"]
    for name in ("is_searched", "is_read_outdated"):
        values[name] = bool(values[name])
    return SeriesSummary(**values)


def _decode_earlier_fingerprints(row: sqlite3.Row) -> list[ScanFingerprint]:
    return _FINGERPRINTS_ADAPTER.validate_json(row["earlier_fingerprints"])


def _encode_fingerprint(series: SeriesRecord) -> str:
    return _FINGERPRINT_ADAPTER.dump_json(series.fingerprint).decode()


def _update_summary(
    connection: sqlite3.Connection, series_id: str, loaded: Read | None = None
) -> None:
    """`loaded` is the revision that this transaction has saved."""
    reads = [
        loaded if loaded and loaded.uid.hex == row["uid"] else _decode_read(row)
        for row in connection.execute(_SELECT_LATEST_CONTENT, [series_id])
    ]
    row = connection.execute(_SELECT_SEARCHES + " LIMIT 1", [series_id]).fetchone()
    search = _decode_search(row, loaded.search if loaded else None) if row else None
    connection.execute("DELETE FROM summaries WHERE series_id = ?", [series_id])
    if summary := summarize_series(reads, search):
        statement = "INSERT INTO summaries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        connection.execute(statement, (series_id, *astuple(summary)))
