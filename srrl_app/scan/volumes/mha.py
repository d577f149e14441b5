"""The MetaImage header parser. ITK would substitute defaults for missing geometry."""

import io
import math

import numpy as np

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scan.sources import Source
from srrl_app.scan.volumes.layout import (
    MAX_HEADER_BYTES,
    Layout,
    build_no_geometry_error,
    build_not_a_volume_error,
    resolve_data_file,
)
from srrl_app.spatial.affine import Floats, build_affine

_DTYPES = {
    "MET_CHAR": "i1", "MET_UCHAR": "u1", "MET_SHORT": "i2", "MET_USHORT": "u2",
    "MET_INT": "i4", "MET_UINT": "u4", "MET_LONG": "i4", "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8", "MET_ULONG_LONG": "u8", "MET_FLOAT": "f4", "MET_DOUBLE": "f8",
}  # fmt: skip


def read_mha_layout(source: Source) -> Layout:
    stream = io.BytesIO(source.read_prefix(MAX_HEADER_BYTES))
    header = {}
    for line in stream:
        key, _, value = line.decode(errors="replace").partition("=")
        header[key.strip()] = value.strip()
        if "ElementDataFile" in header:
            break

    def parse_numbers(*synonyms: str) -> Floats:
        for key in synonyms:
            if key in header:
                return np.array(header[key].split(), dtype=float)
        raise build_no_geometry_error(source, synonyms[0], f"it has no {synonyms[0]}")

    def parse_flag(key: str, default: str = "false") -> bool:
        return header.get(key, default).lower() in ("true", "1")

    is_local = header["ElementDataFile"].upper() == "LOCAL"
    data_source = source if is_local else resolve_data_file(source, header["ElementDataFile"])
    shape = [int(size) for size in header["DimSize"].split()]
    channel_count = int(header.get("ElementNumberOfChannels", 1))
    if len(shape) < 3 or math.prod(shape[3:]) * channel_count != 1:
        raise build_not_a_volume_error(source, [channel_count] * (channel_count != 1) + shape)
    if not parse_flag("BinaryData", "true") or header.get("HeaderSize", "0") != "0":
        message = f"{source.name} has ASCII voxels or a HeaderSize. Save it as a binary .mha file."
        raise SrrlError(ErrorCode.UNSUPPORTED_FORMAT, message, file=source.name)
    spacing = parse_numbers("ElementSpacing", "ElementSize")[:3]
    matrix = parse_numbers("TransformMatrix", "Orientation", "Rotation")
    directions = matrix.reshape(len(shape), len(shape))[:3, :3]
    origin = parse_numbers("Offset", "Position", "Origin")[:3]
    is_big_endian = parse_flag("BinaryDataByteOrderMSB") or parse_flag("ElementByteOrderMSB")
    return Layout(
        shape_ijk=tuple(shape[:3]),
        index_to_lps=build_affine(directions * spacing[:, None], origin),
        dtype=np.dtype((">" if is_big_endian else "<") + _DTYPES[header["ElementType"]]),
        source=data_source,
        encoding="zlib" if parse_flag("CompressedData") else "raw",
        stream_offset=stream.tell() if is_local else 0,
    )
