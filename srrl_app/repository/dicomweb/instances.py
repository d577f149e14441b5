"""An instance with local DICOM JSON metadata, whose pixel data is retrieved on demand."""

import io
import json
import threading
from collections.abc import Callable
from typing import Any

from cachetools import cached
from pydicom import Dataset

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.repository.dicomweb.transport import build_partial_error, translate_archive_errors
from srrl_app.scan.dicom.header_parser import TAGS, DicomFile, Tags, parse_dicom_file
from srrl_app.scan.dicom.pixels import has_all_frames
from srrl_app.scan.dicom.slices import Slice, extract_frame_tags
from srrl_app.scan.sources import BytesSource

DicomJson = dict[str, Any]

_KEYWORD_BY_TAG = {f"{tag:08X}": keyword for tag, keyword in TAGS.items()}
_PER_FRAME_GROUPS_TAG = "52009230"
_PIXEL_DATA_TAG = "7FE00010"
_VERIFIED_KEYWORDS = (
    "Rows", "Columns", "ImagePositionPatient", "PixelSpacing", "RescaleIntercept", "RescaleSlope"
)  # fmt: skip


def extract_tags(metadata: DicomJson) -> Tags:
    tags = {}
    for tag, keyword in _KEYWORD_BY_TAG.items():
        if values := metadata.get(tag, {}).get("Value"):
            parts = (v.get("Alphabetic") if isinstance(v, dict) else v for v in values)
            if text := "\\".join("" if part is None else str(part) for part in parts).strip():
                tags[keyword] = text
    return tags


class RemoteInstance:
    def __init__(self, metadata: DicomJson, retrieve_instance: Callable[[str], Dataset]) -> None:
        self.tags = extract_tags(metadata)
        self._name = f"instance {self.tags['SOPInstanceUID']}"
        self._is_multi_frame = _PER_FRAME_GROUPS_TAG in metadata
        metadata.pop(_PIXEL_DATA_TAG, None)
        self._metadata_json = json.dumps(metadata)  # a tenth of the memory of the dictionaries
        self._retrieve_instance = retrieve_instance

    def build_slices(self) -> list[Slice]:
        if not self._is_multi_frame:
            return [Slice(self.tags, self._name, self._fetch_file, self._parse_header)]
        header = self._parse_header()
        fetch_file_once = cached({}, condition=threading.Condition())(self._fetch_file)
        return [
            Slice(tags, self._name, fetch_file_once, lambda: header, frame_index)
            for frame_index, tags in enumerate(extract_frame_tags(header, self.tags, self._name))
        ]

    def _parse_header(self) -> Dataset:
        return Dataset.from_json(self._metadata_json, bulk_data_uri_handler=lambda *_: None)

    def _fetch_file(self) -> DicomFile:
        content = io.BytesIO()
        with translate_archive_errors():
            self._retrieve_instance(self.tags["SOPInstanceUID"]).save_as(content)
        file = parse_dicom_file(BytesSource(self._name, content.getvalue()))
        if file is None or not _is_same_instance(file.tags, self.tags):
            raise SrrlError(
                ErrorCode.ARCHIVE_ERROR,
                "A slice from the archive does not match its metadata. Try again, and verify that "
                "the archive serves each instance's own metadata.",
            )
        if not file.is_encapsulated and not has_all_frames(file):
            raise build_partial_error("the pixel data of a slice is truncated")
        return file


def _is_same_instance(actual: Tags, expected: Tags) -> bool:
    """An archive may extrapolate metadata from a few instances, or replace an instance."""
    try:
        return actual.get("SOPInstanceUID") == expected["SOPInstanceUID"] and all(
            abs(float(actual_value) - float(expected_value)) < 1e-3
            for keyword in _VERIFIED_KEYWORDS
            for actual_value, expected_value in zip(
                *(tags.get(keyword, "0").split("\\") for tags in (actual, expected)), strict=True
            )
        )
    except ValueError:
        return False
