"""The series of an export, and the UIDs, times and description of each."""

from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

import highdicom as hd
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian

from srrl_app import __version__
from srrl_app.export import signing
from srrl_app.export.dicom.concepts import MANUFACTURER
from srrl_app.export.dicom.tracking import PLANAR_FILE_PREFIX, PLANAR_SERIES_NUMBER, derive_uid
from srrl_app.export.exam_text import format_exam_category
from srrl_app.export.report import Report

_MAX_DESCRIPTION_LENGTH = 64


class SeriesKind(NamedTuple):
    number: int
    name: str
    file_prefix: str


SEG = SeriesKind(9901, "outlines", "srrl-seg-")
VOLUMETRIC_SR = SeriesKind(9902, "volumes", "srrl-sr-volumetric-")
PLANAR_SR = SeriesKind(PLANAR_SERIES_NUMBER, "planar", PLANAR_FILE_PREFIX)
PDF = SeriesKind(9904, "report", "srrl-pdf-")
KEY_IMAGES = SeriesKind(9905, "key images", "srrl-key-image-")
SERIES_KINDS = {kind.number: kind for kind in (SEG, VOLUMETRIC_SR, PLANAR_SR, PDF, KEY_IMAGES)}


def build_header(report: Report, kind: SeriesKind, instance_number: int = 1) -> dict[str, Any]:
    """Return the keyword arguments that every highdicom constructor accepts."""
    series_uid, instance_uid = derive_uids(report.revision_uid or hd.UID(), kind, instance_number)
    return {
        "series_instance_uid": series_uid,
        "series_number": kind.number,
        "sop_instance_uid": instance_uid,
        "instance_number": instance_number,
        "series_description": _format_description(report, kind),
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": "srrl-app",
        "software_versions": __version__,
        "device_serial_number": "0",
        "specific_character_set": "ISO_IR 192",
        "transfer_syntax_uid": ExplicitVRLittleEndian,
    }


def derive_uids(revision_uid: str, kind: SeriesKind, instance_number: int = 1) -> tuple[str, str]:
    """Return the series and instance UIDs, so that a second export adds nothing to an archive."""
    name = f"{revision_uid} {kind.number}"
    return derive_uid(name), derive_uid(f"{name} {instance_number}")


def add_predecessor(dataset: Dataset, report: Report, kind: SeriesKind) -> None:
    """Reference the document of the same kind that a signed amendment replaces."""
    replaced = signing.get_replaced_signature(report)
    if not (replaced and replaced.revision_uid):
        return
    study, series, instance = Dataset(), Dataset(), Dataset()
    study.StudyInstanceUID = dataset.StudyInstanceUID
    instance.ReferencedSOPClassUID = dataset.SOPClassUID
    uids = derive_uids(replaced.revision_uid, kind)
    series.SeriesInstanceUID, instance.ReferencedSOPInstanceUID = uids
    series.ReferencedSOPSequence, study.ReferencedSeriesSequence = [instance], [series]
    dataset.PredecessorDocumentsSequence = [study]


def set_times(dataset: Dataset, saved_at: datetime) -> None:
    """Replace the current time, which highdicom records, with `saved_at` in local time."""
    local = saved_at.astimezone()
    for name in ("InstanceCreation{}", "Content{}", "Series{}", "{}OfSecondaryCapture"):
        if name == "Series{}" or name.format("Date") in dataset:
            setattr(dataset, name.format("Date"), f"{local:%Y%m%d}")
            setattr(dataset, name.format("Time"), f"{local:%H%M%S.%f}")
    for equipment in dataset.get("ContributingEquipmentSequence", ()):
        equipment.pop("ContributionDateTime", None)


def _format_description(report: Report, kind: SeriesKind) -> str:
    """Viewers list no coded values, so the description repeats the exam's category."""
    if report.search:
        return f"SRRL {kind.name} (research): unreviewed detector candidates"
    exam, status = report.exam, ""
    if signing.is_draft(report):
        status = " DRAFT"
    elif signing.get_replaced_signature(report):
        status = f" amendment {len(report.signatures) - 1}"
    category = format_exam_category(replace(exam, lung_rads_if_new=None))
    description = f"SRRL {kind.name} (research){status}: {category}"
    if len(description) > _MAX_DESCRIPTION_LENGTH:
        description = f"SRRL{status}: {category}"
    return description
