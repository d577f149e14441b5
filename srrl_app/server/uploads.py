"""Uploads that outlive their request: sessions, and volumes that stock Slicer uploads by name."""

import hashlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cachetools import LRUCache
from starlette.requests import Request

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.repository.scan_cache import ScanCache
from srrl_app.scan.base import Scan
from srrl_app.scan.opening import open_scan
from srrl_app.server.forms import Form
from srrl_app.server.settings import Limits
from srrl_app.server.temporary_directories import UploadDirectory

_MAX_NAMES = 100_000


@dataclass
class Upload:
    directory: UploadDirectory
    path: Path
    series: str | None
    size_bytes: int
    ttl_seconds: int
    named_by: str | None = None  # the host of the client that uploaded it under a name
    series_id: str | None = None  # its id in saved reads, once one has used it
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    created_at: float = field(default_factory=time.time)
    used_at: float = field(default_factory=time.time)

    @classmethod
    def from_form(
        cls, form: Form, name: str, ttl_seconds: int, series: str | None = None
    ) -> Upload:
        """Take ownership of the form's directory, whose field `name` holds the scan."""
        path, directory = form.get_path(name), form.directory
        if path is None or directory is None:
            message = f"Send the scan as a file in the form field '{name}'."
            raise SrrlError(ErrorCode.NEEDS_SCAN, message, field=name)
        form.directory = None
        return cls(directory, path, series, form.size_bytes, ttl_seconds)

    @property
    def is_expired(self) -> bool:
        return time.time() > self.used_at + self.ttl_seconds


class UploadStore:
    def __init__(self, scan_cache: ScanCache, limits: Limits) -> None:
        self._scan_cache, self._limits = scan_cache, limits
        self._uploads: dict[str, Upload] = {}
        # The upload id and content hash of each name. Slicer still sends a name after its upload
        # has expired, so the entry remains, to keep the name from denoting another scan.
        self._names: LRUCache[bytes, tuple[str, bytes]] = LRUCache(_MAX_NAMES)
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._uploads)

    def store_upload(self, upload: Upload) -> Scan:
        """Store the upload if it holds a readable scan, and otherwise delete its files."""
        try:
            scan = self._open_upload(upload)
            scan.read_hu(0, 1)
        except BaseException:
            self._delete_files(upload)
            raise
        upload.used_at = time.time()
        with self._lock:
            self._uploads[upload.id] = upload
        self.evict_uploads()
        return scan

    def store_named_upload(
        self, request: Request, name: str, upload: Upload, study_scan: Scan | None
    ) -> None:
        """Raise if `name` denotes a different scan: an earlier upload, or `study_scan`."""
        key, upload.named_by = _hash_name(request, name), get_client_host(request)
        scan = self.store_upload(upload)
        try:
            content_hash = _hash_content(scan)
            if study_scan and _hash_content(study_scan) != content_hash:
                raise build_name_taken_error()
            with self._lock:
                previous_id, previous_hash = self._names.get(key, ("", content_hash))
                if previous_hash != content_hash:
                    raise build_name_taken_error()
                if study_scan:
                    self._names.pop(key, None)
                else:
                    self._names[key] = upload.id, content_hash
        except BaseException:
            self.remove_upload(upload.id)
            raise
        if study_scan:  # a copy would hide the study's tags, and then expire
            self.remove_upload(upload.id)
        self.remove_upload(previous_id)

    def find_upload(self, upload_id: str) -> Upload | None:
        """Return the upload unless it has expired, and restart its TTL."""
        with self._lock:
            upload = self._uploads.get(upload_id)
            if upload is None or upload.is_expired:
                return None
            upload.used_at = time.time()
            return upload

    def list_uploads(self) -> list[Upload]:
        with self._lock:
            return list(self._uploads.values())

    def open_session(self, upload_id: str) -> Scan | None:
        upload = self.find_upload(upload_id)
        return self._open_upload(upload) if upload else None

    def has_name(self, request: Request, name: str) -> bool:
        with self._lock:
            return _hash_name(request, name) in self._names

    def open_named_upload(self, request: Request, name: str) -> Scan | None:
        with self._lock:
            upload_id, _ = self._names.get(_hash_name(request, name), ("", b""))
        if (scan := self.open_session(upload_id)) is None and upload_id:
            message = "The upload of this name has expired. Upload it again."
            raise SrrlError(ErrorCode.UNKNOWN_IMAGE, message)
        return scan

    def remove_upload(self, upload_id: str) -> None:
        with self._lock:
            upload = self._uploads.pop(upload_id, None)
        if upload:
            self._delete_files(upload)

    def remove_uploads(self, predicate: Callable[[Upload], bool]) -> None:
        for upload in filter(predicate, self.list_uploads()):
            self.remove_upload(upload.id)

    def evict_uploads(self) -> None:
        """Remove expired uploads and, over the limits, the least recently used."""
        self.remove_uploads(lambda upload: upload.is_expired)
        with self._lock:
            newest_first = sorted(self._uploads.values(), key=lambda upload: -upload.used_at)
        size_bytes = 0
        for count, upload in enumerate(newest_first, 1):
            size_bytes += upload.size_bytes
            if count > self._limits.kept_uploads or size_bytes > self._limits.kept_upload_bytes:
                self.remove_upload(upload.id)

    def _open_upload(self, upload: Upload) -> Scan:
        open_scan = partial(open_uploaded_scan, upload.path, upload.series)
        return self._scan_cache.get_or_open(upload.id, None, open_scan)

    def _delete_files(self, upload: Upload) -> None:
        self._scan_cache.evict_entry(upload.id)
        upload.directory.cleanup()


def open_uploaded_scan(path: Path, series: str | None = None) -> Scan:
    try:
        return open_scan(path, series)
    except SrrlError as error:
        if error.code != ErrorCode.NOT_FOUND:  # the only error that contains the absolute path
            raise
        raise SrrlError(error.code, "The uploaded file was deleted. Upload it again.") from None


@contextmanager
def strip_parameter_hint() -> Iterator[None]:
    """Do not recommend a parameter, such as `series`, for a file that has none."""
    try:
        yield
    except SrrlError as error:
        fields = {name: value for name, value in error.fields.items() if name != "parameter"}
        raise SrrlError(error.code, error.message, **fields) from None


def get_client_host(request: Request) -> str:
    return request.client.host if request.client else ""


def build_name_taken_error() -> SrrlError:
    message = "A different scan already has this name. Rename the volume and upload it again."
    return SrrlError(ErrorCode.NAME_TAKEN, message)


def _hash_name(request: Request, name: str) -> bytes:
    """Names such as "2: CHEST" recur, so each client has its own. Others name the patient."""
    return hashlib.sha256(ascii((get_client_host(request), name)).encode()).digest()


def _hash_content(scan: Scan) -> bytes:
    """Equal for the same voxels and geometry, in any file format."""
    digest = hashlib.sha256(repr(scan.geometry.shape_ijk).encode())
    digest.update((scan.geometry.affine * 64).round().astype(int).tobytes())
    for k in range(scan.geometry.shape_ijk[2]):
        digest.update(scan.read_slices([k]).tobytes())
    return digest.digest()
