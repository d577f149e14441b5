"""A read-only repository over a directory tree, with an incrementally refreshed index."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched, groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.repository.base import (
    SeriesEntry,
    SeriesRepository,
    build_entry,
    build_unknown_image_error,
)
from srrl_app.scan.base import Scan
from srrl_app.scan.opening import ScanCandidate, collect_candidates
from srrl_app.scan.sources import FileSource, find_data_files, hash_file_states, walk_files

_MAX_BATCH_FILES = 10_000  # bounds the headers in memory while indexing
_MAX_CACHED_SLICES = 12_000  # about 40 MB of headers

_Files = tuple[FileSource, ...]
_ScanKey = tuple[str, str]  # an id and, for a volume file, its path, since names can repeat


class _IndexRecord(NamedTuple):
    entry: SeriesEntry
    files: _Files
    fingerprint: str


class DirectoryRepository(SeriesRepository):
    """Each listing walks the tree, but parses only new and changed files."""

    is_remote = False

    def __init__(self, directory: Path, validate_voxels: bool = False) -> None:
        self.directory = directory
        self._validate_voxels = validate_voxels
        self._keys_by_file: dict[FileSource, list[_ScanKey]] = {}
        self._records_by_id: dict[str, list[_IndexRecord]] = {}
        self._directory_mtimes: dict[str, int] = {}
        self._index_lock = threading.Lock()
        # Parsed headers and their slice count, by fingerprint.
        self._candidates = LRUCache[str, tuple[ScanCandidate, int]](
            _MAX_CACHED_SLICES, itemgetter(1)
        )
        self._candidates_lock = threading.Lock()

    def list_entries(self, patient_id: str | None = None) -> list[SeriesEntry]:
        self._refresh_index()
        return [
            replace(entry, error=_build_ambiguous_error(entry.id)) if len(records) > 1 else entry
            for records in self._records_by_id.values()
            for entry, _, _ in records
            if patient_id in (None, entry.tags.get("PatientID"))
        ]

    def get_entry(self, image_id: str) -> SeriesEntry:
        return self._get_current_record(image_id).entry

    def compute_fingerprint(self, image_id: str) -> str:
        return self._get_current_record(image_id).fingerprint

    def open_scan(self, image_id: str) -> Scan:
        record = self._get_current_record(image_id)
        with self._candidates_lock:
            cached = self._candidates.get(record.fingerprint)
        candidate = cached[0] if cached else _find_candidate(image_id, record.files)
        if candidate is None:
            raise build_unknown_image_error(image_id)
        return candidate.open()

    def _refresh_index(self) -> None:
        with self._index_lock:
            records = {r.files: r for group in self._records_by_id.values() for r in group}
            keys: dict[FileSource, list[_ScanKey]] = {}
            mtimes: dict[str, int] = {}
            for _, group in groupby(walk_files(self.directory, mtimes), attrgetter("directory")):
                files = list(group)
                keys |= {file: self._keys_by_file.get(file, []) for file in files}
                new_files = [file for file in files if file not in self._keys_by_file]
                for candidate in _iter_candidates(new_files):
                    record = self._build_record(candidate)
                    records[record.files] = record
                    if candidate.format == "DICOM":
                        for file in record.files:
                            keys[file].append((candidate.id, ""))
                    else:
                        keys[record.files[0]].append((candidate.id, record.files[0].path))
            self._records_by_id = self._merge_records(keys, records)
            self._keys_by_file, self._directory_mtimes = keys, mtimes

    def _merge_records(
        self, keys_by_file: dict[FileSource, list[_ScanKey]], records: dict[_Files, _IndexRecord]
    ) -> dict[str, list[_IndexRecord]]:
        """Group files by scan, and parse again each group that is not a key of `records`."""
        groups: dict[_ScanKey, list[FileSource]] = defaultdict(list)
        for file, keys in keys_by_file.items():
            for key in keys:
                groups[key] += [file, *find_data_files(file)] if key[1] else [file]
        records_by_id = defaultdict(list)
        for (image_id, _), files in groups.items():
            if record := records.get(tuple(files)):
                records_by_id[image_id].append(record)
            elif candidate := _find_candidate(image_id, files):
                records_by_id[image_id].append(self._build_record(candidate))
        return dict(records_by_id)

    def _build_record(self, candidate: ScanCandidate) -> _IndexRecord:
        files = tuple(source for source in candidate.sources if isinstance(source, FileSource))
        if candidate.format != "DICOM":
            files += tuple(find_data_files(files[0]))
        entry, fingerprint = build_entry(candidate, self._validate_voxels), hash_file_states(files)
        if candidate.format == "DICOM" and entry.shape_ijk:
            with self._candidates_lock:
                self._candidates[fingerprint] = candidate, entry.shape_ijk[2]
        return _IndexRecord(replace(entry, version=fingerprint), files, fingerprint)

    def _get_current_record(self, image_id: str) -> _IndexRecord:
        records = self._records_by_id.get(image_id)
        if not records or not all(self._is_unchanged(record.files) for record in records):
            self._refresh_index()
            records = self._records_by_id.get(image_id)
        if not records or not image_id:
            raise build_unknown_image_error(image_id)
        if len(records) > 1:
            raise _build_ambiguous_error(image_id)
        return records[0]

    def _is_unchanged(self, files: _Files) -> bool:
        with suppress(OSError):
            return all(file.is_unchanged() for file in files) and all(
                Path(directory).stat().st_mtime_ns == self._directory_mtimes.get(directory)
                for directory in {file.directory for file in files}
            )
        return False


def _iter_candidates(files: Sequence[FileSource]) -> Iterator[ScanCandidate]:
    for batch in batched(files, _MAX_BATCH_FILES, strict=False):
        yield from collect_candidates(batch, skips_unreadable=True)


def _find_candidate(image_id: str, files: Sequence[FileSource]) -> ScanCandidate | None:
    candidates = collect_candidates(files, skips_unreadable=True)
    return next((candidate for candidate in candidates if candidate.id == image_id), None)


def _build_ambiguous_error(image_id: str) -> SrrlError:
    message = f"Several files in the directory are named {image_id}. Give each a unique name."
    return SrrlError(ErrorCode.AMBIGUOUS_IMAGE, message)
