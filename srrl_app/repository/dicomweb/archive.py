"""A repository over a DICOMweb archive: QIDO-RS, WADO-RS and STOW-RS."""

import hashlib
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import requests
from dicomweb_client.web import DICOMwebClient
from pydicom import Dataset
from requests.auth import HTTPBasicAuth

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.repository.base import SeriesEntry, SeriesRepository, build_unknown_image_error
from srrl_app.repository.dicomweb.instances import DicomJson, RemoteInstance, extract_tags
from srrl_app.repository.dicomweb.transport import (
    MAX_CONCURRENT_REQUESTS,
    build_partial_error,
    create_archive_session,
    get_status_code,
    translate_archive_errors,
)
from srrl_app.scan.base import Scan
from srrl_app.scan.dicom.scan import DicomScan
from srrl_app.scan.dicom.series import is_ct_image
from srrl_app.scan.dicom.stack import build_stack
from srrl_app.scan.validation import require_ct

FINGERPRINT_TTL_SECONDS = 900  # an archive does not report that it has replaced an instance
_MAX_SEARCH_RESULTS = 100_000
_SEARCH_FIELDS = (
    "StudyInstanceUID", "StudyDate", "StudyTime", "StudyDescription", "AccessionNumber",
    "PatientID", "PatientName", "PatientSex", "SeriesDescription", "SeriesNumber",
    "NumberOfSeriesRelatedInstances",
)  # fmt: skip
_SERIES_UID_TAG, _INSTANCE_UID_TAG, _INSTANCE_COUNT_TAG = "0020000E", "00080018", "00201209"


class DicomWebRepository(SeriesRepository):
    """Caches nothing. Wrap other uses of `client` or `session` in `translate_archive_errors`."""

    is_remote = True

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        user: str | None = None,
        password: str | None = None,
        timeout_seconds: float = 15.0,
    ) -> None:
        self.url = url.rstrip("/")
        try:
            self.session = create_archive_session(self.url)
            self.client = DICOMwebClient(self.url, self.session, timeout=timeout_seconds)
        except ValueError:
            message = "The --studies URL is malformed. Use the archive's DICOMweb base URL."
            raise SrrlError(ErrorCode.BAD_ARCHIVE_URL, message) from None
        if token:
            self.session.headers["Authorization"] = f"Bearer {token}"
        elif user is not None:  # requests would encode text as Latin-1
            self.session.auth = HTTPBasicAuth(user.encode(), (password or "").encode())
        self.client.set_http_retry_params(max_attempts=2, wait_exponential_multiplier=100)
        self._search_series = partial(self.client.search_for_series, fields=_SEARCH_FIELDS)
        self._start_time = time.monotonic()

    @translate_archive_errors()
    def list_entries(self, patient_id: str | None = None) -> list[SeriesEntry]:
        """An entry's `error` covers only its modality; `open_scan` validates the rest."""
        filters = {} if patient_id is None else {"PatientID": patient_id}
        search = partial(self._search_series, search_filters=filters)
        entries = map(_parse_entry, _fetch_all_pages(search, _SERIES_UID_TAG))
        # The archive treats * and ? in `patient_id` as wildcards, and may ignore case.
        return [entry for entry in entries if patient_id in (None, entry.tags.get("PatientID"))]

    @translate_archive_errors()
    def get_entry(self, image_id: str) -> SeriesEntry:
        if not re.fullmatch(r"[0-9]+(\.[0-9]+)+", image_id) or len(image_id) > 64:
            raise build_unknown_image_error(image_id)
        results = self._search_series(search_filters={"SeriesInstanceUID": image_id})
        entries = [entry for entry in map(_parse_entry, results) if entry.id == image_id]
        if not entries:
            raise build_unknown_image_error(image_id)
        if len({entry.tags.get("StudyInstanceUID") for entry in entries}) > 1:
            message = "The archive has this series UID in several studies. Remove the wrong one."
            raise SrrlError(ErrorCode.AMBIGUOUS_IMAGE, message)
        return entries[0]

    @translate_archive_errors()
    def compute_fingerprint(self, image_id: str) -> str:
        entry = self.get_entry(image_id)
        instances = entry.instance_count or sorted(self._list_instance_uids(entry))
        epoch = (time.monotonic() - self._start_time) // FINGERPRINT_TTL_SECONDS
        digest = hashlib.sha256(repr((instances, entry.tags, epoch)).encode()).hexdigest()
        return f"{entry.version} {digest}"

    def open_scan(self, image_id: str) -> Scan:
        entry = self.get_entry(image_id)
        if entry.error:
            raise entry.error
        with translate_archive_errors():
            series_key = entry.tags["StudyInstanceUID"], image_id
            instances = [
                RemoteInstance(metadata, partial(self.client.retrieve_instance, *series_key))
                for metadata in self.client.retrieve_series_metadata(*series_key)
            ]
            # Missing end slices leave no gap, so only the archive's count or list reveals them.
            uids = {instance.tags["SOPInstanceUID"] for instance in instances}
            expected_count = entry.instance_count or len(uids | self._list_instance_uids(entry))
            if len(uids) < expected_count or not uids:
                cause = f"metadata for {len(uids)} of {expected_count} instances"
                raise build_partial_error(cause, count=len(uids), expected_count=expected_count)
            images = [i for i in instances if is_ct_image(i.tags) or "Rows" in i.tags]
            slices = [frame for instance in images for frame in instance.build_slices()]
        return DicomScan(build_stack(slices), threads=MAX_CONCURRENT_REQUESTS)

    @translate_archive_errors()
    def store_datasets(self, datasets: Sequence[Dataset]) -> bool:
        try:
            response = self.client.store_instances(datasets)
        except requests.HTTPError as error:
            if get_status_code(error) not in (400, 409):  # these reject every instance
                raise
            response = Dataset()
        stored, failed = (
            {item.get("ReferencedSOPInstanceUID") for item in response.get(keyword, [])}
            for keyword in ("ReferencedSOPSequence", "FailedSOPSequence")
        )
        if count := sum(dataset.SOPInstanceUID not in stored - failed for dataset in datasets):
            raise SrrlError(
                ErrorCode.ARCHIVE_STORE_FAILED,
                f"The archive did not confirm {count} of {len(datasets)} instances. See its log.",
                failed_count=count,
            )
        return True

    def _list_instance_uids(self, entry: SeriesEntry) -> set[str]:
        search = partial(self.client.search_for_instances, entry.tags["StudyInstanceUID"], entry.id)
        results = _fetch_all_pages(search, _INSTANCE_UID_TAG)
        return {extract_tags(instance)["SOPInstanceUID"] for instance in results}


def _fetch_all_pages(search: Callable[..., list[DicomJson]], uid_tag: str) -> list[DicomJson]:
    """Stop at a page with no new UID, since an archive may cap results or ignore `offset`."""
    results: dict[str, DicomJson] = {}
    while len(results) < _MAX_SEARCH_RESULTS:
        page = {repr(item.get(uid_tag)): item for item in search(offset=len(results) or None)}
        if page.keys() <= results.keys():
            break
        results |= page
    return list(results.values())


def _parse_entry(series: DicomJson) -> SeriesEntry:
    tags, counts = extract_tags(series), series.get(_INSTANCE_COUNT_TAG, {}).get("Value")
    count = int(counts[0]) if counts else None
    values = count, *map(tags.get, ("PatientID", "PatientName", "StudyDate"))
    version = hashlib.sha256(repr(values).encode()).hexdigest()
    entry = SeriesEntry(tags["SeriesInstanceUID"], "DICOM", tags, count, version=version)
    try:
        require_ct(tags.get("Modality", "CT"))
    except SrrlError as error:
        return replace(entry, error=error)
    return entry
