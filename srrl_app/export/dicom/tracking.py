"""One tracking UID for each physical nodule, for exports that have no saved read.

A UID is inherited from an earlier planar report if one is available. Otherwise it is derived from
the nodule's location in the earlier study, exactly as the export of that study derives it.
"""

import json
import math
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from highdicom.sr.utils import find_content_items
from pydicom import Dataset, dcmread
from pydicom.sr.codedict import codes
lazy from dicomweb_client import DICOMwebClient

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.export.dicom.concepts import CENTRE, MANUFACTURER
from srrl_app.model.measurement import compute_centroid_zyx
from srrl_app.scan.base import Scan
from srrl_app.scoring.result import Result
from srrl_app.spatial.affine import as_point
from srrl_app.spatial.grid import Cube
from srrl_app.vocabulary import Point

PLANAR_FILE_PREFIX = "srrl-sr-planar-"
PLANAR_SERIES_NUMBER = 9903
_CELL_MM = 6.0
_MIN_RADIUS_MM = 3.0  # a recorded centre within this distance is of the same nodule
_NAMESPACE = uuid.UUID("0c5fd0f6-6a3b-4f0e-9d55-3f6f1c1b7a52")


class _Location(NamedTuple):
    study_uid: str
    point_lps: Point


def derive_uid(name: str) -> str:
    return f"2.25.{uuid.uuid5(_NAMESPACE, name).int}"


def assign_tracking_uids(
    results: Sequence[Result], scan: Scan, prior: Scan | None, earlier_reports: Iterable[Dataset]
) -> list[str]:
    """Return a distinct UID for each result. The results must be of distinct nodules."""
    study_uids = _get_study_uids([scan, prior])
    reports = [report for report in earlier_reports if report.get("StudyInstanceUID") in study_uids]
    reports.sort(key=lambda sr: (sr.get("ContentDate", ""), sr.get("ContentTime", "")))
    recorded = [entry for report in reversed(reports) for entry in _iter_recorded_uids(report)]
    assigned: list[str] = []
    for result in results:
        locations = _list_locations(result, scan, prior)
        radius_mm = max(_MIN_RADIUS_MM, (result.case.short_axis_mm or 0) / 4)
        candidates = [
            uid
            for study_uid, point_lps in locations
            for other, uid in recorded
            if other.study_uid == study_uid and math.dist(other.point_lps, point_lps) <= radius_mm
        ]
        # The 0.1 mm cell is the fallback if a neighbour in the same cell already has its UID.
        candidates += [
            _derive_cell_uid(locations[0], _CELL_MM),
            _derive_cell_uid(locations[-1], 0.1),
        ]
        assigned.append(next(candidate for candidate in candidates if candidate not in assigned))
    return assigned


def find_directory_reports(directory: Path) -> list[Dataset]:
    """Return the planar reports of earlier exports in `directory` and its subdirectories."""
    return [read_report(path) for path in directory.rglob(f"{PLANAR_FILE_PREFIX}*.dcm")]


def find_archive_reports(client: DICOMwebClient, scans: Iterable[Scan | None]) -> list[Dataset]:
    """Return the planar reports of earlier exports in the studies of `scans`."""
    return [
        report
        for study_uid in _get_study_uids(scans)
        for match in client.search_for_series(study_uid, search_filters={"Modality": "SR"})
        if (series := Dataset.from_json(match)).get("SeriesNumber") == PLANAR_SERIES_NUMBER
        for report in client.retrieve_series(study_uid, series.SeriesInstanceUID)
        if report.get("Manufacturer") == MANUFACTURER
    ]


def _get_study_uids(scans: Iterable[Scan | None]) -> set[str]:
    return {scan.metadata.study_uid for scan in scans if scan and scan.metadata.study_uid}


def read_report(path: Path) -> Dataset:
    try:
        return dcmread(path)
    except Exception as error:  # pydicom raises many exception types on corrupt data
        message = (
            f"The earlier report {path.name} is unreadable, so its tracking IDs would be "
            "lost. Restore or remove it."
        )
        raise SrrlError(ErrorCode.DAMAGED_REPORT, message, file=path.name) from error


def _list_locations(result: Result, scan: Scan, prior: Scan | None) -> list[_Location]:
    """Return the nodule's known locations, the earlier study first."""
    centre = _compute_centre(result.outline) if result.outline else result.point_lps
    assert centre is not None
    current = _Location(scan.metadata.study_uid or "", centre)
    if result.prior_outline and result.change != "new" and prior and prior.metadata.study_uid:
        return [_Location(prior.metadata.study_uid, _compute_centre(result.prior_outline)), current]
    return [current]


def _compute_centre(outline: Cube) -> Point:
    """Return the centroid, which unlike the clicked point does not depend on the reader."""
    centroid_xyz = compute_centroid_zyx(outline.values)[::-1]
    return as_point(centroid_xyz * outline.voxel_mm + outline.origin_lps_mm)


def _derive_cell_uid(location: _Location, cell_mm: float) -> str:
    # The offset keeps cell boundaries off round coordinates, where slices tend to lie.
    cell = [math.floor(mm / cell_mm + 0.137) for mm in location.point_lps]
    return derive_uid(f"{location.study_uid} {cell_mm} {cell}")


def _iter_recorded_uids(report: Dataset) -> Iterator[tuple[_Location, str]]:
    sections = find_content_items(report, codes.DCM.ImagingMeasurements)
    names = (CENTRE, codes.DCM.TrackingUniqueIdentifier)
    for group in (group for section in sections for group in section.ContentSequence):
        try:
            [centre], [uid] = (find_content_items(group, name) for name in names)
            location = _Location(report.StudyInstanceUID, as_point(json.loads(centre.TextValue)))
        except ValueError:  # an anonymiser has removed or replaced the text
            continue
        yield location, str(uid.UID)
