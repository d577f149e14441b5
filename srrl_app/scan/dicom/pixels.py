"""Decoding of one DICOM frame to stored values. `benchmarks.plumbing` compares it with pydicom."""

import io
import math
import re
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import imagecodecs
lazy from pydicom.encaps import get_frame
lazy from pydicom.uid import UID

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scan.dicom.header_parser import (
    BIG_ENDIAN,
    DEFLATED,
    EXPLICIT_LITTLE_ENDIAN,
    IMPLICIT_LITTLE_ENDIAN,
    MAX_FRAME_BYTES,
    DicomFile,
    Tags,
)
from srrl_app.scan.sources import build_damage_error

Frame = NDArray[Any]

_NATIVE_SYNTAXES = (IMPLICIT_LITTLE_ENDIAN, EXPLICIT_LITTLE_ENDIAN, BIG_ENDIAN, DEFLATED)
_LOSSY_SYNTAXES = {f"1.2.840.10008.1.2.4.{n}" for n in (51, 81, 91, 203)}
# The decoders of imagecodecs release the GIL, so slices decode in parallel.
_CODEC_BY_SYNTAX = {
    "1.2.840.10008.1.2.5": "packbits",
    **{f"1.2.840.10008.1.2.4.{n}": "jpeg8" for n in (51, 57, 70)},
    **{f"1.2.840.10008.1.2.4.{n}": "jpegls" for n in (80, 81)},
    **{f"1.2.840.10008.1.2.4.{n}": "jpeg2k" for n in (90, 91, 201, 202, 203)},
}
_JPEG_HEADER = re.compile(
    rb"\xff[\xc0\xc1\xc3\xf7]\x00\x0b(?P<bits>.)(?P<rows>..)(?P<columns>..)\x01", re.DOTALL
)
_JPEG_2000_HEADER = re.compile(
    rb"\xff\x4f\xff\x51.{4}(?P<columns>.{4})(?P<rows>.{4}).{24}\x00\x01(?P<bits>.)", re.DOTALL
)
_END_OF_IMAGE = b"\xff\xd9"
_RLE_HEADER_BYTES = 64
_MAX_PADDING_BYTES = 16  # some writers pad the pixel data


def get_transfer_syntax(tags: Tags) -> str:
    return tags.get("TransferSyntaxUID", IMPLICIT_LITTLE_ENDIAN)


def is_possibly_lossy(tags: Tags) -> bool:
    return tags.get("LossyImageCompression") == "01" or get_transfer_syntax(tags) in _LOSSY_SYNTAXES


def is_supported_syntax(syntax: str) -> bool:
    return syntax in _NATIVE_SYNTAXES or syntax in _CODEC_BY_SYNTAX


def require_supported_syntax(tags: Tags) -> None:
    syntax = get_transfer_syntax(tags)
    if not is_supported_syntax(syntax):
        cause = f"The transfer syntax {UID(syntax).name} ({syntax}) cannot be decoded to HU"
        message = f"{cause}. Export the series uncompressed or lossless."
        raise SrrlError(ErrorCode.UNSUPPORTED_SYNTAX, message, transfer_syntax=syntax)


def has_all_frames(file: DicomFile) -> bool:
    """Return True if the length of native pixel data matches the tags."""
    keywords = ("Rows", "Columns", "NumberOfFrames", "BitsAllocated")
    size = math.prod(int(file.tags.get(keyword, 1)) for keyword in keywords) // 8
    return bool(file.pixel_spans) and 0 <= file.pixel_spans[0][1] - size <= _MAX_PADDING_BYTES


def decode_frame(file: DicomFile, index: int) -> Frame:
    tags, syntax = file.tags, get_transfer_syntax(file.tags)
    require_supported_syntax(tags)
    if not file.is_complete or not file.pixel_spans:
        raise build_damage_error(file.source.name, "its pixel data is truncated")
    try:
        shape = int(tags["Rows"]), int(tags["Columns"])
        bit_count = int(tags["BitsAllocated"])
        kind = "i" if tags.get("PixelRepresentation") == "1" else "u"
        dtype = np.dtype(f"{'>' if syntax == BIG_ENDIAN else '<'}{kind}{bit_count // 8}")
        precision = bit_count
        if not file.is_encapsulated:
            values = _read_native_frame(file, index, shape, dtype)
        elif (codec := _CODEC_BY_SYNTAX[syntax]) == "packbits":
            values = _decode_rle(_read_fragments(file, index), shape, dtype)
        else:
            values, precision = _decode_jpeg(_read_fragments(file, index), shape, dtype, codec)
        # The unused high bits are arbitrary. The right shift also extends the sign.
        unused_bit_count = bit_count - min(int(tags.get("BitsStored", bit_count)), precision)
        if 0 < unused_bit_count < bit_count:
            values <<= unused_bit_count
            values >>= unused_bit_count
        return values
    except (RuntimeError, ValueError, KeyError, TypeError, IndexError) as error:
        raise build_damage_error(file.source.name, "its pixel data cannot be decoded") from error


def _read_native_frame(
    file: DicomFile, index: int, shape: tuple[int, int], dtype: np.dtype[Any]
) -> Frame:
    if not has_all_frames(file):
        raise ValueError("the length of the pixel data does not match Rows and Columns")
    size = math.prod(shape) * dtype.itemsize
    offset = file.pixel_spans[0][0] + index * size
    return np.frombuffer(_read_spans(file, [(offset, size)]), dtype).reshape(shape)


def _read_fragments(file: DicomFile, index: int) -> bytes:
    offset_table, *fragments = file.pixel_spans
    frame_count = int(file.tags.get("NumberOfFrames", 1))
    if frame_count in (1, len(fragments)):
        return bytes(_read_spans(file, fragments if frame_count == 1 else [fragments[index]]))
    with file.source.open() as stream:
        stream.seek(offset_table[0] - 8)
        return get_frame(stream, index, number_of_frames=frame_count)


def _read_spans(file: DicomFile, spans: list[tuple[int, int]]) -> memoryview:
    """Read into one writable buffer: page faults in new memory cost more than the read."""
    if (size := sum(length for _, length in spans)) > MAX_FRAME_BYTES:
        raise ValueError("the frame exceeds MAX_FRAME_BYTES")
    buffer, end = np.empty(size, np.uint8).data, 0
    with file.load_dataset_source().open() as stream:
        for offset, length in spans:
            stream.seek(offset)
            end += stream.readinto(buffer[end : end + length])  # type: ignore[attr-defined]
        stream.seek(0, io.SEEK_END)  # a zip member's CRC is verified at its end
    return buffer[:end]


def _decode_rle(content: bytes, shape: tuple[int, int], dtype: np.dtype[Any]) -> Frame:
    """`imagecodecs.dicomrle_decode` crashes on an invalid offset, so decode each segment."""
    segment_count, *offsets = np.frombuffer(content, "<u4", 1 + dtype.itemsize).tolist()
    if segment_count != dtype.itemsize or offsets[0] != _RLE_HEADER_BYTES:
        raise ValueError("expected one RLE segment for each byte of a pixel")
    planes = [
        np.frombuffer(imagecodecs.packbits_decode(content[start:stop]), np.uint8, math.prod(shape))
        for start, stop in pairwise([*offsets, len(content)])
    ]
    return np.stack(planes[::-1], axis=-1).view(dtype).reshape(shape)


def _decode_jpeg(
    content: bytes, shape: tuple[int, int], dtype: np.dtype[Any], codec: str
) -> tuple[Frame, int]:
    """Return the values, and the stream's precision in bits."""
    # A decoder allocates any size that the stream declares, and pads a truncated one with grey.
    header = (_JPEG_2000_HEADER if codec == "jpeg2k" else _JPEG_HEADER).search(content)
    if header is None or _END_OF_IMAGE not in content.rstrip(b"\0")[-16:]:
        raise ValueError("expected a complete stream with one component")
    if (int.from_bytes(header["rows"]), int.from_bytes(header["columns"])) != shape:
        raise ValueError("the stream does not match Rows and Columns")
    values = getattr(imagecodecs, f"{codec}_decode")(content).astype(dtype, copy=False)
    return values.reshape(shape), (header["bits"][0] & 0x7F) + (codec == "jpeg2k")
