"""Grouping of DICOM files into series."""

from collections.abc import Iterable

from srrl_app.scan.dicom.header_parser import DicomFile, Tags
from srrl_app.scan.dicom.slices import list_slices
from srrl_app.scan.dicom.stack import Stack, build_stack
from srrl_app.scan.sources import build_damage_error
from srrl_app.scan.validation import require_ct

_CT_IMAGE_CLASS = "1.2.840.10008.5.1.4.1.1.2"  # Enhanced and Legacy Converted append .1 and .2


def is_ct_image(tags: Tags) -> bool:
    sop_class = tags.get("SOPClassUID") or tags.get("MediaStorageSOPClassUID", "")
    return f"{sop_class}.".startswith(f"{_CT_IMAGE_CLASS}.")


def group_by_series(files: Iterable[DicomFile]) -> dict[str, list[DicomFile]]:
    """Group by SeriesInstanceUID. Other files, such as a DICOMDIR, are skipped unless CT images."""
    files_by_uid: dict[str, list[DicomFile]] = {}
    orphans = []
    for file in files:
        if uid := file.tags.get("SeriesInstanceUID"):
            files_by_uid.setdefault(uid, []).append(file)
        elif is_ct_image(file.tags):
            orphans.append(file)
    for orphan in orphans:  # a slice truncated before its UID invalidates its directory's series
        affected_series = [
            series
            for series in files_by_uid.values()
            if not orphan.is_complete and series[0].source.directory == orphan.source.directory
        ]
        for series in affected_series or [files_by_uid.setdefault("", [])]:
            series.append(orphan)
    return files_by_uid


def get_series_tags(files: list[DicomFile]) -> Tags:
    return next((file for file in files if file.tags.get("Modality") == "CT"), files[0]).tags


def build_series_stack(files: list[DicomFile]) -> Stack:
    require_ct(get_series_tags(files).get("Modality"))
    images = [file for file in files if is_ct_image(file.tags) or file.pixel_spans]
    for file in images:
        if not file.is_complete or not file.pixel_spans:
            raise build_damage_error(file.source.name, "the slice is truncated")
    return build_stack([image for file in images for image in list_slices(file)])
