"""Resolve the id of a read or a prior to its scan, stable id and fingerprint."""

import hashlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from fastapi import Request

from srrl_app.errors import ErrorCode, SrrlError, mark_prior_scan_errors
from srrl_app.reads.fingerprint import ScanFingerprint, compute_voxel_digest
from srrl_app.reads.late_images import select_saved_images
from srrl_app.reads.series import OpenSeries, SeriesRecord, describe_series
from srrl_app.reads.store import ReadStore
from srrl_app.scan.base import Scan
from srrl_app.server.errors import ARCHIVE_ERROR_CODES
from srrl_app.server.studies import Studies
from srrl_app.server.uploads import UploadStore


@dataclass
class _ScanState:
    lock: threading.Lock = field(default_factory=threading.Lock)
    fingerprint: ScanFingerprint | None = None
    may_have_study: bool = True  # False once `--studies` is known to have no copy of an upload


class SeriesResolver:
    """Thread-safe. An upload of a series in `--studies` resolves to that copy, with its headers."""

    def __init__(self, studies: Studies, uploads: UploadStore, store: ReadStore) -> None:
        self._studies, self._uploads, self._store = studies, uploads, store
        self._states = WeakKeyDictionary[Scan, _ScanState]()
        self._lock = threading.Lock()

    def open_upload(self, request: Request, image_id: str) -> Scan | None:
        uploads = self._uploads
        return uploads.open_session(image_id) or uploads.open_named_upload(request, image_id)

    def open_series(self, request: Request, image_id: str) -> OpenSeries:
        if (scan := self.open_upload(request, image_id)) is None:
            return self.open_study(image_id)
        upload, state = self._describe_upload(scan), self._get_state(scan)
        if session := self._uploads.find_upload(image_id):
            session.series_id = upload.record.id
        if scan.metadata.series_uid and state.may_have_study:
            try:
                study = self.open_study(scan.metadata.series_uid)
            except SrrlError as error:
                state.may_have_study = error.code in ARCHIVE_ERROR_CODES
            else:
                if study.record.matches(upload.record):
                    return study
                state.may_have_study = False
        return upload

    def open_study(self, image_id: str) -> OpenSeries:
        scan, version = self._studies.open_versioned_scan(image_id)
        fingerprint = self._get_fingerprint(scan, version)
        return describe_series(image_id, scan, fingerprint, version.partition(" ")[0])

    def open_prior(self, request: Request, image_id: str, saved: SeriesRecord | None) -> OpenSeries:
        """The id of the `saved` prior denotes that very scan, with any late slices."""
        with mark_prior_scan_errors():
            if saved is None or image_id != saved.id:
                return self._open_by_id(request, image_id)
            if series := self.find_saved_series(saved):
                return series if series.is_upload else self.open_study(saved.id)
            message = "The server does not have it, or it has changed. Load it, or choose it again."
            raise SrrlError(ErrorCode.UNKNOWN_IMAGE, message)

    def find_saved_series(self, saved: SeriesRecord) -> OpenSeries | None:
        """Return exactly the images of `saved`, without any slice that arrived later."""
        try:
            if study := select_saved_images(self._store, self.open_study(saved.id), saved):
                return study
        except SrrlError as error:
            if error.code in ARCHIVE_ERROR_CODES:
                raise
        return next(
            (each for each in self._iter_uploads(saved.id) if each.record.matches(saved)), None
        )

    def _open_by_id(self, request: Request, image_id: str) -> OpenSeries:
        """A client's undo sends the stable id of an upload, in place of its session id."""
        try:
            return self.open_series(request, image_id)
        except SrrlError as error:
            if error.code == ErrorCode.UNKNOWN_IMAGE and (
                upload := next(self._iter_uploads(image_id), None)
            ):
                return upload
            raise

    def _iter_uploads(self, series_id: str) -> Iterator[OpenSeries]:
        for upload in self._uploads.list_uploads():
            if upload.series_id == series_id and (scan := self._uploads.open_session(upload.id)):
                yield self._describe_upload(scan)

    def _describe_upload(self, scan: Scan) -> OpenSeries:
        fingerprint = self._get_fingerprint(scan)
        series_id = scan.metadata.series_uid or f"upload-{fingerprint.voxel_digest[:32]}"
        return describe_series(series_id, scan, fingerprint, listed_version=None)

    def _get_state(self, scan: Scan) -> _ScanState:
        with self._lock:
            return self._states.setdefault(scan, _ScanState())

    def _get_fingerprint(self, scan: Scan, version: str | None = None) -> ScanFingerprint:
        state = self._get_state(scan)
        with state.lock:
            if state.fingerprint is None:
                digest = (
                    self._get_voxel_digest(scan, version) if version else compute_voxel_digest(scan)
                )
                state.fingerprint = ScanFingerprint.from_scan(scan, digest)
            return state.fingerprint

    def _get_voxel_digest(self, scan: Scan, version: str) -> str:
        """Decode the whole scan only if its source has changed since the digest was stored."""
        is_remote = self._studies.is_remote(scan.metadata.series_uid or "")
        source_digest = _hash_instances(scan) if is_remote else version
        if (digest := self._store.find_voxel_digest(source_digest)) is None:
            digest = compute_voxel_digest(scan)
            self._store.save_voxel_digest(source_digest, digest)
        return digest


def _hash_instances(scan: Scan) -> str:
    """DICOM gives changed pixels a new UID. The middle slice exposes an editor that does not."""
    digest = hashlib.sha256(scan.read_slices([scan.geometry.shape_ijk[2] // 2]).tobytes())
    digest.update(repr([header.SOPInstanceUID for header in scan.read_dicom_headers()]).encode())
    return digest.hexdigest()
