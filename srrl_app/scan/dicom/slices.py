"""One representation for single-frame images and the frames of Enhanced CT."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from tempfile import TemporaryFile
from typing import Any

lazy from pydicom import Dataset, dcmread

from srrl_app.scan.dicom.header_parser import DicomFile, Tags
from srrl_app.scan.dicom.pixels import Frame, decode_frame
from srrl_app.scan.sources import BufferedSource, FileSource, Source, build_damage_error

_KEYWORDS_BY_FUNCTIONAL_GROUP = {
    "PixelMeasuresSequence": ("PixelSpacing", "SliceThickness"),
    "PlanePositionSequence": ("ImagePositionPatient",),
    "PlaneOrientationSequence": ("ImageOrientationPatient",),
    "PixelValueTransformationSequence": ("RescaleIntercept", "RescaleSlope", "RescaleType"),
    "CTImageFrameTypeSequence": ("FrameType",),
}

# An alias is evaluated lazily. As a dataclass field's annotation, `Dataset` would import pydicom.
type HeaderReader = Callable[[], Dataset]


@dataclass(frozen=True, slots=True)
class Slice:
    tags: Tags
    file_name: str
    load_file: Callable[[], DicomFile]  # may download it from an archive
    read_header: HeaderReader
    frame_index: int = 0

    def decode_pixels(self) -> Frame:
        return decode_frame(self.load_file(), self.frame_index)


def list_slices(file: DicomFile) -> list[Slice]:
    source = file.source
    if not file.has_functional_groups:
        return [Slice(file.tags, source.name, lambda: file, lambda: _read_header(source))]
    header = _read_header(source)
    if not isinstance(source, FileSource):  # a seek in a zip decompresses all preceding frames
        file = replace(file, source=BufferedSource(source, source.iter_chunks, TemporaryFile))
    return [
        Slice(tags, source.name, lambda: file, lambda: header, frame_index)
        for frame_index, tags in enumerate(extract_frame_tags(header, file.tags, source.name))
    ]


def _read_header(source: Source) -> Dataset:
    with source.open() as file:
        try:
            buffered = io.BufferedReader(file) if isinstance(file, io.FileIO) else file
            return dcmread(buffered, stop_before_pixels=True, force=True)
        except Exception as error:  # pydicom raises many exception types on invalid input
            raise build_damage_error(source.name, "its header cannot be parsed") from error


def extract_frame_tags(header: Dataset, file_tags: Tags, file_name: str) -> list[Tags]:
    try:
        shared = _extract_group_tags((header.get("SharedFunctionalGroupsSequence") or [{}])[0])
        frames = header.PerFrameFunctionalGroupsSequence
        if len(frames) == int(file_tags["NumberOfFrames"]):
            return [file_tags | shared | _extract_group_tags(groups) for groups in frames]
    except Exception as error:  # pydicom parses sequences on first access
        raise build_damage_error(file_name, "its functional groups cannot be parsed") from error
    raise build_damage_error(file_name, "its functional groups do not match NumberOfFrames")


def _extract_group_tags(groups: Any) -> Tags:
    tags = {}
    for sequence, keywords in _KEYWORDS_BY_FUNCTIONAL_GROUP.items():
        for item in groups.get(sequence) or []:
            for keyword in keywords:
                if (value := item.get(keyword)) is not None:
                    values = [value] if isinstance(value, str | int | float) else value
                    tags[keyword.replace("FrameType", "ImageType")] = "\\".join(map(str, values))
    return tags
