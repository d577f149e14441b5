"""Validate a received instance, and compare it with a stored one that has its UID."""

import re
from enum import IntEnum

import numpy as np

from srrl_app.errors import SrrlError
from srrl_app.scan.dicom.header_parser import DicomFile, Tags, parse_dicom_file
from srrl_app.scan.dicom.metadata import build_scan_metadata
from srrl_app.scan.dicom.pixels import decode_frame, has_all_frames
from srrl_app.scan.dicom.series import is_ct_image
from srrl_app.scan.sources import BytesSource

# Leading zeros violate the standard, but some scanners write them.
_UID_PATTERN = re.compile(r"(?=.{1,64}$)[0-9]+(\.[0-9]+)*")
_UID_KEYWORDS = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID")
_IMAGE_KEYWORDS = (
    "SOPClassUID", "StudyDate", "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing",
    "Rows", "Columns", "NumberOfFrames", "RescaleIntercept", "RescaleSlope",
)  # fmt: skip


class StoreStatus(IntEnum):
    """The statuses of a C-STORE response: PS3.4 B.2.3 and PS3.7 C.5."""

    SUCCESS = 0x0000
    DUPLICATE_INSTANCE = 0x0111
    OUT_OF_RESOURCES = 0xA700
    DATASET_MISMATCH = 0xA900
    CANNOT_UNDERSTAND = 0xC000


class InstanceRefusedError(Exception):
    """`comment` is logged and sent as ErrorComment: up to 64 characters, with no DICOM value."""

    def __init__(self, status: StoreStatus, comment: str) -> None:
        super().__init__(comment)
        self.status, self.comment = status, comment


def parse_instance(content: bytes) -> DicomFile:
    """Parse the header of a DICOM file. The UIDs of the result are safe as file names."""
    try:
        file = parse_dicom_file(BytesSource("the instance", content))
    except SrrlError, ValueError, LookupError:
        file = None
    if file is None or not file.is_complete or not _has_expected_pixels(file):
        comment = "The dataset is truncated or cannot be parsed"
        raise InstanceRefusedError(StoreStatus.CANNOT_UNDERSTAND, comment)
    for keyword in _UID_KEYWORDS:
        if not _UID_PATTERN.fullmatch(file.tags.get(keyword, "")):
            comment = f"{keyword} is absent or is not a valid UID"
            raise InstanceRefusedError(StoreStatus.CANNOT_UNDERSTAND, comment)
    return file


def is_same_patient_and_study(first: Tags, second: Tags) -> bool:
    identities = {
        (metadata.patient_id, metadata.normalized_name.casefold(), metadata.study_uid)
        for metadata in map(build_scan_metadata, (first, second))
    }
    return len(identities) == 1


def is_same_image(first: DicomFile, second: DicomFile) -> bool:
    """Ignore what a router changes: the transfer syntax, and elements that scoring does not use."""
    if any(first.tags.get(keyword) != second.tags.get(keyword) for keyword in _IMAGE_KEYWORDS):
        return False
    if not is_ct_image(first.tags):
        return True
    try:
        return all(
            np.array_equal(decode_frame(first, index), decode_frame(second, index))
            for index in range(int(first.tags.get("NumberOfFrames", 1)))
        )
    except SrrlError, ValueError:
        return False


def _has_expected_pixels(file: DicomFile) -> bool:
    """A stored slice is never replaced, so a truncated one must not be stored."""
    if not is_ct_image(file.tags) or file.is_encapsulated:
        return True
    try:
        return file.tags.get("SamplesPerPixel", "1") != "1" or has_all_frames(file)
    except ValueError:
        return False
