"""Send each signed revision to the PACS. The only input is the reads' list of signatures."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

lazy from pydicom import Dataset

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.reads.model import Read
from srrl_app.reads.store import ReadStore
from srrl_app.receiver.outbox import Delivery, Outbox, OutboxEntry
from srrl_app.receiver.settings import DicomSettings
from srrl_app.server.errors import ARCHIVE_ERROR_CODES
from srrl_app.server.logs import log_exception, logger
from srrl_app.server.series_resolver import SeriesResolver
lazy from srrl_app.export.dicom.objects import build_dicom_objects
lazy from srrl_app.receiver.sender import send_datasets

_MIN_DELAY_SECONDS = 1.0
_MAX_CONNECTION_DELAY_SECONDS = 60.0
_MAX_REVISION_DELAY_SECONDS = 3600.0


@dataclass
class _Backoff:
    max_delay_seconds: float = _MAX_REVISION_DELAY_SECONDS
    delay_seconds: float = 0.0
    retry_time: float = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self.retry_time

    def record_failure(self) -> None:
        delay_seconds = max(2 * self.delay_seconds, _MIN_DELAY_SECONDS)
        self.delay_seconds = min(delay_seconds, self.max_delay_seconds)
        self.retry_time = time.monotonic() + self.delay_seconds


class Forwarder:
    """One thread calls `forward_revisions`. A restart resets the delays, and loses no revision."""

    def __init__(self, settings: DicomSettings, reads: ReadStore, series: SeriesResolver) -> None:
        self._settings, self._reads, self._series = settings, reads, series
        self._outbox = Outbox(reads.database.path.parent)
        self._connection_backoff = _Backoff(_MAX_CONNECTION_DELAY_SECONDS)
        self._backoffs = defaultdict[OutboxEntry, _Backoff](_Backoff)
        self._reads_modified_ns: int | None = None
        self._queue_lock = threading.Lock()
        if settings.pacs:
            settings.create_pacs_context()
            self._outbox.initialize_cursor(reads.get_last_signature_sequence())

    def get_delivery(self, series_id: str) -> Delivery | None:
        # An amendment that was just signed must not show its predecessor's `sent`.
        with self._queue_lock, suppress(OSError, SrrlError):
            modified_ns = self._reads.database.path.stat().st_mtime_ns
            if modified_ns != self._reads_modified_ns:
                self._queue_signatures()
                self._reads_modified_ns = modified_ns
        return self._outbox.get_delivery(series_id)

    def forward_revisions(self, is_stopping: Callable[[], bool]) -> None:
        """Make one attempt for each revision that is due, in the order of signing."""
        self._queue_signatures()
        is_connection_due = self._connection_backoff.is_due
        for entry in self._outbox.list_unsent_entries():
            if is_stopping() or not self._backoffs[entry].is_due:
                continue
            try:
                # Build at once, even if the PACS is down: an uploaded scan expires.
                if not self._outbox.has_objects(entry) and (read := self._load_read(entry)):
                    self._outbox.save_objects(entry, self._build_objects(read))
                if is_connection_due and (read := self._load_read(entry)):
                    self._send_objects(entry, read)
            except Exception as error:  # one revision must not block the others
                is_connection_due &= self._record_failure(entry, error)

    def _queue_signatures(self) -> None:
        if (cursor := self._outbox.get_cursor()) is not None:
            for sequence, read in self._reads.iter_signed_revisions(cursor):
                self._outbox.add_entry(OutboxEntry(read.revision_uid, sequence), read.series.id)

    def _load_read(self, entry: OutboxEntry) -> Read | None:
        """The entry of a deleted read is removed."""
        signed = next(self._reads.iter_signed_revisions(entry.sequence - 1), None)
        if signed and signed.read.revision_uid == entry.revision_uid:
            return signed.read
        self._outbox.cancel_revision(entry.revision_uid)
        self._backoffs.pop(entry, None)
        return None

    def _build_objects(self, read: Read) -> list[Dataset]:
        if (series := self._series.find_saved_series(read.series)) is None:
            message = "The server no longer has the images that were read. Send them again."
            raise SrrlError(ErrorCode.UNKNOWN_IMAGE, message)
        saved_prior = read.assessment.prior
        prior = self._series.find_saved_series(saved_prior.series) if saved_prior else None
        return build_dicom_objects(read.to_report(), series.scan, prior.scan if prior else None)

    def _send_objects(self, entry: OutboxEntry, read: Read) -> None:
        datasets = self._outbox.load_objects(entry)
        causes_by_uid = send_datasets(datasets, self._settings)
        self._connection_backoff.delay_seconds = 0
        stored_uids = {dataset.SOPInstanceUID for dataset in datasets} - causes_by_uid.keys()
        if stored_uids:  # a superseded report must not arrive as the latest
            for signature in read.signatures[:-1]:
                self._outbox.cancel_revision(signature.revision_uid)
        if causes_by_uid:
            causes = "; ".join(dict.fromkeys(causes_by_uid.values()))
            detail = f"The PACS did not store {len(causes_by_uid)} of the objects: {causes}."
            self._backoffs[entry].record_failure()
            self._outbox.record_attempt(entry, "failed", detail, stored_uids)
            logger.warning("pacs signature=%d failed: %s", entry.sequence, detail)
        else:
            self._outbox.record_attempt(entry, "sent", "Sent to the PACS.", stored_uids)
            del self._backoffs[entry]
            logger.info("pacs signature=%d sent", entry.sequence)

    def _record_failure(self, entry: OutboxEntry, error: Exception) -> bool:
        """Return False if the PACS is unreachable."""
        if not isinstance(error, SrrlError):
            log_exception("forwarding", error)
            error = SrrlError(ErrorCode.INTERNAL_ERROR, "Sending failed. See the server's log.")
        is_unreachable = error.code == ErrorCode.PACS_UNREACHABLE
        (self._connection_backoff if is_unreachable else self._backoffs[entry]).record_failure()
        is_transient = is_unreachable or error.code in ARCHIVE_ERROR_CODES
        self._outbox.record_attempt(entry, "pending" if is_transient else "failed", error.message)
        logger.warning("pacs signature=%d failed: %s", entry.sequence, error.code)
        return not is_unreachable
