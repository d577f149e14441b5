"""A DICOM header parser for the few tags that position and decode a slice.

The first click on a series parses all of its headers, so this skips the other elements and does
not import pydicom. `benchmarks.plumbing` compares the two.
"""

import struct
import zlib
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO

lazy from pydicom.charset import convert_encodings, decode_bytes

from srrl_app.scan.sources import BytesSource, Source, build_damage_error
from srrl_app.scan.validation import MAX_SLICE_VOXELS

TAGS = {
    0x00020002: "MediaStorageSOPClassUID",
    0x00020010: "TransferSyntaxUID",
    0x00080005: "SpecificCharacterSet",
    0x00080008: "ImageType",
    0x00080016: "SOPClassUID",
    0x00080018: "SOPInstanceUID",
    0x00080020: "StudyDate",
    0x00080030: "StudyTime",
    0x00080050: "AccessionNumber",
    0x00080060: "Modality",
    0x00081030: "StudyDescription",
    0x0008103E: "SeriesDescription",
    0x00100010: "PatientName",
    0x00100020: "PatientID",
    0x00100030: "PatientBirthDate",
    0x00100040: "PatientSex",
    0x00101010: "PatientAge",
    0x00180010: "ContrastBolusAgent",
    0x00180015: "BodyPartExamined",
    0x00180050: "SliceThickness",
    0x00180060: "KVP",
    0x0020000D: "StudyInstanceUID",
    0x0020000E: "SeriesInstanceUID",
    0x00200011: "SeriesNumber",
    0x00200012: "AcquisitionNumber",
    0x00200013: "InstanceNumber",
    0x00200032: "ImagePositionPatient",
    0x00200037: "ImageOrientationPatient",
    0x00200052: "FrameOfReferenceUID",
    0x00280002: "SamplesPerPixel",
    0x00280008: "NumberOfFrames",
    0x00280010: "Rows",
    0x00280011: "Columns",
    0x00280030: "PixelSpacing",
    0x00280100: "BitsAllocated",
    0x00280101: "BitsStored",
    0x00280103: "PixelRepresentation",
    0x00281052: "RescaleIntercept",
    0x00281053: "RescaleSlope",
    0x00281054: "RescaleType",
    0x00282110: "LossyImageCompression",
    0x00282112: "LossyImageCompressionRatio",
}
Tags = dict[str, str]  # keyword: text, with backslashes between values; empty values are omitted

IMPLICIT_LITTLE_ENDIAN = "1.2.840.10008.1.2"
EXPLICIT_LITTLE_ENDIAN = "1.2.840.10008.1.2.1"
BIG_ENDIAN = "1.2.840.10008.1.2.2"
DEFLATED = "1.2.840.10008.1.2.1.99"
MAX_FRAME_BYTES = 8 * MAX_SLICE_VOXELS

_BINARY_TAGS = {0x00280002, 0x00280010, 0x00280011, 0x00280100, 0x00280101, 0x00280103}
_LONG_VRS = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
_SHORT_VRS = frozenset(b"AE AS AT CS DA DS DT FD FL IS LO LT PN SH SL SS ST TM UI UL US".split())
_FUNCTIONAL_GROUPS = 0x52009230
_PIXEL_DATA = 0x7FE00010
_ITEM = 0xFFFEE000
_UNDEFINED_LENGTH = 0xFFFFFFFF
_BUFFER_BYTES = 8192
_MAX_VALUE_BYTES = 1024
_MAX_ELEMENTS = 2_000_000


@dataclass(slots=True)
class DicomFile:
    source: Source
    tags: Tags = field(default_factory=dict)
    # (offset, length) of the pixel data, or of its offset table and fragments if encapsulated
    pixel_spans: list[tuple[int, int]] = field(default_factory=list)
    is_encapsulated: bool = False
    has_functional_groups: bool = False
    is_complete: bool = False
    deflate_offset: int | None = None

    def load_dataset_source(self) -> Source:
        """Return the source that the offsets in `pixel_spans` refer to."""
        if self.deflate_offset is None:
            return self.source
        with self.source.open() as file:
            file.seek(self.deflate_offset)
            compressed = file.read(MAX_FRAME_BYTES)
        try:
            content = zlib.decompressobj(wbits=-15).decompress(compressed, MAX_FRAME_BYTES)
        except zlib.error as error:
            raise build_damage_error(self.source.name, "its deflate stream is invalid") from error
        return BytesSource(self.source.name, content)


def parse_dicom_file(source: Source) -> DicomFile | None:
    """Return None if `source` is not DICOM. A truncated file has `is_complete` set to False."""
    dicom = DicomFile(source)
    with source.open() as file:
        buffer = file.read(_BUFFER_BYTES)
        start = 132 if buffer[128:132] == b"DICM" else 0
        if not start and not (buffer[:2] in (b"\2\0", b"\10\0") and buffer[3:4] == b"\0"):
            return None
        offset = _parse_elements(dicom, file, buffer, start, source.size, is_meta=True)
        if dicom.tags.get("TransferSyntaxUID") == DEFLATED:
            dicom.deflate_offset = offset
        else:
            _parse_elements(dicom, file, buffer, offset, source.size)
    if dicom.deflate_offset is not None:
        inflated = dicom.load_dataset_source()
        with inflated.open() as file:
            _parse_elements(dicom, file, file.read(_BUFFER_BYTES), 0, inflated.size)
    return dicom if start or "SOPClassUID" in dicom.tags else None


def _parse_elements(
    dicom: DicomFile, file: IO[bytes], buffer: bytes, offset: int, size: int, is_meta: bool = False
) -> int:
    """Parse the elements from `offset` into `dicom`, and return the offset at which they end."""
    tags = dicom.tags
    is_big_endian = not is_meta and tags.get("TransferSyntaxUID") == BIG_ENDIAN
    unpack_header = struct.Struct(">HH2sH" if is_big_endian else "<HH2sH").unpack_from
    unpack_length = struct.Struct(">I" if is_big_endian else "<I").unpack_from
    buffer_offset, refill_offset = 0, len(buffer) - 12 - _MAX_VALUE_BYTES
    # The transfer syntax can be wrong, so the first element decides, as it does in pydicom.
    first_vr = buffer[offset + 4 : offset + 6]
    is_explicit = first_vr in _SHORT_VRS or first_vr in _LONG_VRS
    depth = 0
    for _ in range(_MAX_ELEMENTS):
        if offset + 8 > size:
            dicom.is_complete = offset == size and depth == 0 and not is_meta
            break
        if offset > refill_offset:
            file.seek(offset)
            buffer = file.read(_BUFFER_BYTES).ljust(12, b"\0")
            buffer_offset, refill_offset = offset, offset + _BUFFER_BYTES - 12 - _MAX_VALUE_BYTES
        index = offset - buffer_offset
        group, element, vr, length = unpack_header(buffer, index)
        if is_meta and group != 2:
            break
        tag = group << 16 | element
        if is_explicit and vr in _SHORT_VRS and group != 0xFFFE:
            offset += 8
        elif is_explicit and vr in _LONG_VRS and group != 0xFFFE:
            (length,) = unpack_length(buffer, index + 8)
            offset += 12
        else:
            (length,) = unpack_length(buffer, index + 4)
            offset += 8
        if depth:
            if group == 0xFFFE and tag != _ITEM:
                depth -= 1
        elif tag in TAGS:
            if length <= _MAX_VALUE_BYTES and offset + length <= size:
                value = buffer[offset - buffer_offset : offset - buffer_offset + length]
                if tag in _BINARY_TAGS:
                    number = int.from_bytes(value, "big" if is_big_endian else "little")
                    tags[TAGS[tag]] = str(number)
                elif value := value.strip(b" \0"):
                    if value.isascii() and 0x1B not in value:  # ESC switches the character set
                        tags[TAGS[tag]] = value.decode()
                    else:
                        tags[TAGS[tag]] = _decode_text(value, tags.get("SpecificCharacterSet", ""))
        elif tag == _PIXEL_DATA:
            _locate_pixels(dicom, file, offset, length, size)
            break
        elif tag == _FUNCTIONAL_GROUPS:
            dicom.has_functional_groups = True
        elif not tag and not length:
            break  # zero fill from an interrupted copy
        if length == _UNDEFINED_LENGTH:
            depth += 1
        else:
            offset += length
    return offset


def _locate_pixels(dicom: DicomFile, file: IO[bytes], offset: int, length: int, size: int) -> None:
    if length != _UNDEFINED_LENGTH:
        dicom.pixel_spans.append((offset, length))
        dicom.is_complete = offset + length <= size
        return
    dicom.is_encapsulated = True
    while offset + 8 <= size and len(dicom.pixel_spans) < _MAX_ELEMENTS:
        file.seek(offset)
        group, element, length = struct.unpack("<HHI", file.read(8))
        if group << 16 | element != _ITEM:
            dicom.is_complete = (group, element) == (0xFFFE, 0xE0DD)
            return
        dicom.pixel_spans.append((offset + 8, length))
        offset += 8 + length


@lru_cache(maxsize=16)
def _decode_text(value: bytes, character_set: str) -> str:
    return decode_bytes(value, convert_encodings(character_set.split("\\")), set(b"^=\\"))
