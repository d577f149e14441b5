"""The series that the worklist covers: the received ones, and those of `--studies`."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.receiver.classification import PROJECTION_REASON, is_projection
from srrl_app.receiver.storage import ReceivedSeries
from srrl_app.repository.base import SeriesEntry
from srrl_app.scan.base import ScanMetadata
from srrl_app.server.logs import log_exception
from srrl_app.server.studies import Studies

_MIN_LISTING_AGE_SECONDS = {False: 1.0, True: 15.0}  # by `is_remote`
_MAX_LISTING_TIME_FRACTION = 0.05
_FIRST_TIMEOUT_SECONDS, _TIMEOUT_SECONDS = 10, 2  # for which a request waits for a listing


@dataclass(frozen=True)
class Series:
    id: str
    metadata: ScanMetadata
    instance_count: int | None
    version: str
    is_received: bool = False
    is_complete: bool = True
    was_interrupted: bool = False
    has_conflict: bool = False
    exclusion_reason: str | None = None  # why its headers rule out a search
    listed_at: float = float("inf")  # a Unix time; received series are always current

    @property
    def prior_key(self) -> str:
        return format_prior_key(self.id, self.instance_count) + ":conflict" * self.has_conflict


class Catalog:
    """An immutable snapshot. A received series hides one of `--studies` with the same id."""

    def __init__(self, series: Iterable[Series]) -> None:
        self.series_by_id = {each.id: each for each in series}
        self.receiving_ids = {s.id for s in self.series_by_id.values() if not s.is_complete}
        self._series_by_patient = defaultdict[str | None, list[Series]](list)
        for each in self.series_by_id.values():
            self._series_by_patient[each.metadata.patient_id].append(each)

    def list_earlier_series(self, current: Series) -> list[Series]:
        patient_id, study_date = current.metadata.patient_id, current.metadata.study_date
        if patient_id is None or study_date is None:
            return []
        return [
            each
            for each in self._series_by_patient.get(patient_id, ())
            if (each.metadata.study_date or study_date) < study_date
        ]


class CatalogLoader:
    """Thread-safe. Caches the listing of `--studies`, which walks a tree or queries an archive."""

    def __init__(self, studies: Studies) -> None:
        self._studies = studies
        self._listing: list[Series] = []
        self._listing_expiry = self._deadline = 0.0
        self._listing_lock, self._thread_lock = threading.Lock(), threading.Lock()
        self._thread: threading.Thread | None = None
        self.listing_error: SrrlError | None = SrrlError(
            ErrorCode.BUSY, "The series of --studies are still being listed."
        )
        self._cached: tuple[list[Series], object, Catalog] = [], None, Catalog([])

    def load_catalog(self) -> Catalog:
        """Use the last listing of `--studies`. Return the same object while nothing changes."""
        listing, store = self._listing, self._studies.received
        token = store.get_change_token()
        cached_listing, cached_token, catalog = self._cached
        if listing is not cached_listing or token != cached_token:
            catalog = Catalog([*listing, *map(_convert_received_series, store.list_series())])
            self._cached = listing, token, catalog
        return catalog

    def refresh_listing(self) -> None:
        """Replace an expired listing. A slow `--studies` must not hide the received series."""
        with self._thread_lock:
            is_running = self._thread is not None and self._thread.is_alive()
            if not is_running and time.monotonic() >= self._listing_expiry:
                timeout_seconds = _TIMEOUT_SECONDS if self._thread else _FIRST_TIMEOUT_SECONDS
                self._deadline = time.monotonic() + timeout_seconds
                self._thread = threading.Thread(target=self.replace_listing, daemon=True)
                self._thread.start()
            thread, deadline = self._thread, self._deadline
        if thread:
            thread.join(max(0, deadline - time.monotonic()))

    def replace_listing(self) -> None:
        """On an error, keep the last listing and set `listing_error`."""
        repository = self._studies.configured_repository
        with self._listing_lock:
            listed_at, start_time = time.time(), time.monotonic()
            max_age_seconds = _MIN_LISTING_AGE_SECONDS[repository.is_remote]
            try:
                entries = repository.list_entries()
            except SrrlError as error:
                self.listing_error = error.copy_with()
            except Exception as error:
                log_exception("listing", error)
                message = "--studies could not be listed. See the server's log."
                self.listing_error = SrrlError(ErrorCode.INTERNAL_ERROR, message)
            else:
                if entries or self._listing:  # otherwise the cached catalog stays valid
                    self._listing = [_convert_entry(entry, listed_at) for entry in entries]
                self.listing_error = None
                if self._listing_expiry:  # the first listing may wait for the index
                    seconds = time.monotonic() - start_time
                    max_age_seconds = max(max_age_seconds, seconds / _MAX_LISTING_TIME_FRACTION)
            self._listing_expiry = time.monotonic() + max_age_seconds


def format_prior_key(series_id: str, instance_count: int | None) -> str:
    """Identify a possible prior, so that a late slice makes it a different one."""
    return f"{series_id}:{instance_count}"


def _convert_received_series(received: ReceivedSeries) -> Series:
    return Series(
        received.series_uid,
        received.metadata,
        received.instance_count,
        received.version,
        is_received=True,
        is_complete=received.is_complete,
        was_interrupted=received.was_interrupted,
        has_conflict=received.has_conflict,
        exclusion_reason=received.skip_reason,
    )


def _convert_entry(entry: SeriesEntry, listed_at: float) -> Series:
    is_projected = is_projection(entry.tags.get("ImageType", ""))
    reason = entry.error.message if entry.error else PROJECTION_REASON if is_projected else None
    return Series(
        entry.id,
        entry.metadata,
        entry.instance_count,
        entry.version,
        exclusion_reason=reason,
        listed_at=listed_at,
    )
