"""The series of `--studies` and the received ones, and the server's queries over them."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

lazy from pydicom import Dataset

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.filesystem import require_accessible
from srrl_app.receiver.repository import ReceivedRepository
from srrl_app.receiver.storage import InstanceStore
from srrl_app.repository.base import EmptyRepository, SeriesEntry, SeriesRepository
from srrl_app.repository.directory import DirectoryRepository
from srrl_app.repository.scan_cache import ScanCache
from srrl_app.scan.base import Scan, ScanMetadata
from srrl_app.server.settings import Settings
lazy from srrl_app.export.dicom.concepts import MANUFACTURER
lazy from srrl_app.export.dicom.tracking import (
    PLANAR_SERIES_NUMBER,
    find_archive_reports,
    find_directory_reports,
    read_report,
)
lazy from srrl_app.repository.dicomweb.archive import DicomWebRepository
lazy from srrl_app.repository.dicomweb.transport import translate_archive_errors


class Studies:
    def __init__(self, settings: Settings, scan_cache: ScanCache) -> None:
        self.configured_repository = _create_repository(settings)  # `--studies` alone
        self.received = InstanceStore(settings.data_directory)
        self.repository = ReceivedRepository(self.received, self.configured_repository)
        self.scorable_count = 0  # as of the last `list_scorable_entries`
        self._scan_cache = scan_cache

    def open_scan(self, image_id: str) -> Scan:
        return self.open_versioned_scan(image_id)[0]

    def open_versioned_scan(self, image_id: str) -> tuple[Scan, str]:
        if series := self.received.find_series(image_id):  # one lookup, since it may be growing
            version, open_scan = series.version, partial(self.repository.open_version, series)
        else:
            version = self.configured_repository.compute_fingerprint(image_id)
            open_scan = partial(self.configured_repository.open_scan, image_id)
        return self._scan_cache.get_or_open(("study", image_id), version, open_scan), version

    def is_remote(self, image_id: str) -> bool:
        """Return True if the series is read from the archive."""
        return self.repository.is_remote and self.received.find_series(image_id) is None

    def list_scorable_entries(self) -> list[SeriesEntry]:
        entries = [entry for entry in self.repository.list_entries() if entry.error is None]
        self.scorable_count = len(entries)
        return entries

    def list_priors(self, current: ScanMetadata) -> list[SeriesEntry]:
        """Return the patient's earlier scorable series, by descending date and instance count."""
        if current.patient_id is None or current.study_date is None:
            return []
        priors = [
            entry
            for entry in self.repository.list_entries(current.patient_id)
            if entry.error is None
            and (study_date := entry.metadata.study_date)
            and study_date < current.study_date
        ]
        priors.sort(key=lambda e: (e.metadata.study_date, e.instance_count or 0), reverse=True)
        return priors

    def find_reports(self, scans: Iterable[Scan | None]) -> list[Dataset]:
        """Return the exported reports from which the nodules of `scans` inherit tracking ids."""
        scans = list(scans)
        reports = self._find_received_reports(scans)
        match self.configured_repository:
            case DirectoryRepository(directory=directory):
                reports += find_directory_reports(directory)
            case DicomWebRepository() as archive:
                with translate_archive_errors():
                    reports += find_archive_reports(archive.client, scans)
        return reports

    def _find_received_reports(self, scans: Iterable[Scan | None]) -> list[Dataset]:
        return [
            report
            for patient_id in {scan.metadata.patient_id for scan in scans if scan}
            for series in self.received.list_series(patient_id)
            if series.metadata.series_number == PLANAR_SERIES_NUMBER
            for report in map(read_report, self.received.list_paths(series))
            if report.get("Manufacturer") == MANUFACTURER
        ]


def _create_repository(settings: Settings) -> SeriesRepository:
    if settings.studies is None:
        return EmptyRepository()
    location = str(settings.studies)
    if location.lower().startswith(("http://", "https://")):
        if "@" in location.split("/")[2]:
            raise SrrlError(
                ErrorCode.BAD_ARCHIVE_LOGIN,
                "The --studies URL contains credentials, which other users of this machine can "
                "read. Use --archive-user, and SRRL_ARCHIVE_PASSWORD or --archive-password-file.",
            )
        return DicomWebRepository(
            location,
            token=settings.archive_token,
            user=settings.archive_user,
            password=settings.archive_password,
        )
    if not Path(location).is_dir():
        require_accessible(Path(location))
        message = f"--studies {location} is neither a directory nor an http(s) URL."
        raise SrrlError(ErrorCode.NOT_FOUND, message)
    return DirectoryRepository(Path(location).resolve())
