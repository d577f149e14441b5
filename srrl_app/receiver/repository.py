"""A repository of the received series together with those of another repository."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter

from cachetools import LRUCache, cached
lazy from pydicom import Dataset

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.receiver.storage import InstanceStore, ReceivedSeries
from srrl_app.repository.base import (
    SeriesEntry,
    SeriesRepository,
    build_entry,
    build_unknown_image_error,
)
from srrl_app.scan.base import Scan
from srrl_app.scan.opening import ScanCandidate, collect_candidates
from srrl_app.scan.sources import FileSource, build_damage_error

_MAX_CACHED_CANDIDATES = 8
_MAX_CACHED_ENTRIES = 256
_get_version = attrgetter("version")


class ReceivedRepository(SeriesRepository):
    """A received series takes precedence over one with the same UID in `fallback`."""

    def __init__(self, store: InstanceStore, fallback: SeriesRepository) -> None:
        self._store, self._fallback = store, fallback
        self.is_remote = fallback.is_remote
        self._get_candidate = cached(
            LRUCache(_MAX_CACHED_CANDIDATES), _get_version, threading.Lock()
        )(self._parse_headers)
        self.validate_series = cached(
            LRUCache(_MAX_CACHED_ENTRIES), _get_version, threading.Lock()
        )(self._build_validated_entry)

    def list_entries(self, patient_id: str | None = None) -> list[SeriesEntry]:
        """Only with `patient_id` are the headers of received series validated."""
        received = {
            series.series_uid: (
                self.validate_series(series)
                if patient_id is not None and not series.skip_reason
                else build_indexed_entry(series)
            )
            for series in self._store.list_series(patient_id)
        }
        others = self._fallback.list_entries(patient_id)
        return [*received.values(), *(entry for entry in others if entry.id not in received)]

    def get_entry(self, image_id: str) -> SeriesEntry:
        series = self._store.find_series(image_id)
        return self.validate_series(series) if series else self._fallback.get_entry(image_id)

    def compute_fingerprint(self, image_id: str) -> str:
        series = self._store.find_series(image_id)
        return series.version if series else self._fallback.compute_fingerprint(image_id)

    def open_scan(self, image_id: str) -> Scan:
        series = self._store.find_series(image_id)
        return self.open_version(series) if series else self._fallback.open_scan(image_id)

    def open_version(self, series: ReceivedSeries) -> Scan:
        """Open the first `series.instance_count` instances, even if more have arrived."""
        return self._get_candidate(series).open()

    def store_datasets(self, datasets: Sequence[Dataset]) -> bool:
        return self._fallback.store_datasets(datasets)

    def _build_validated_entry(self, series: ReceivedSeries) -> SeriesEntry:
        try:
            return replace(build_entry(self._get_candidate(series)), version=series.version)
        except SrrlError as error:
            return replace(build_indexed_entry(series), error=error.copy_with())

    def _parse_headers(self, series: ReceivedSeries) -> ScanCandidate:
        paths = self._store.list_paths(series)
        if not paths:
            raise build_unknown_image_error(series.series_uid)
        # A missing end slice leaves no gap, so compare with the index.
        with suppress(OSError):
            for candidate in collect_candidates(map(FileSource.from_path, paths)):
                if len(candidate.sources) == len(paths):
                    return candidate
        raise build_damage_error("The received series", "a file is missing from --data-dir")


def build_indexed_entry(series: ReceivedSeries) -> SeriesEntry:
    """Describe a series without reading its files."""
    error = SrrlError(ErrorCode.NOT_CT, f"{series.skip_reason}.") if series.skip_reason else None
    uid, count = series.series_uid, series.instance_count
    return SeriesEntry(uid, "DICOM", series.tags, count, error, version=series.version)
