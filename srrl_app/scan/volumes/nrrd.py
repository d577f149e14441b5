"""Conversion of a NRRD header to a `Layout`."""

import io
from urllib.parse import unquote

import numpy as np
lazy import nrrd
lazy from nrrd.reader import _determine_datatype

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scan.dicom.header_parser import TAGS
from srrl_app.scan.sources import Source
from srrl_app.scan.volumes.layout import (
    MAX_HEADER_BYTES,
    Encoding,
    Layout,
    build_no_geometry_error,
    build_not_a_volume_error,
    resolve_data_file,
)
from srrl_app.spatial.affine import build_affine, convert_affine_to_lps

_FRAME_BY_SPACE = {
    "left-posterior-superior": "LPS", "lps": "LPS",
    "right-anterior-superior": "RAS", "ras": "RAS",
    "left-anterior-superior": "LAS", "las": "LAS",
}  # fmt: skip
_ENCODINGS: dict[str, Encoding] = {"raw": "raw", "gzip": "gzip", "gz": "gzip"}
_MM_PER_UNIT = {"mm": 1.0, "": 1.0, "cm": 10.0, "m": 1000.0, "um": 0.001}


def read_nrrd_layout(source: Source) -> Layout:
    stream = io.BytesIO(source.read_prefix(MAX_HEADER_BYTES))
    try:
        header = nrrd.read_header(stream)
        dtype = _determine_datatype(header)
    except nrrd.NRRDError as error:
        raise ValueError(error) from error
    data_file = header.get("data file", header.get("datafile"))
    data_source = source if data_file is None else resolve_data_file(source, data_file)
    shape = header["sizes"].tolist()
    axes = [axis for axis, size in enumerate(shape) if size != 1 or len(shape) == 3]
    if len(axes) != 3:
        raise build_not_a_volume_error(source, shape)
    if header.get("space dimension") == 4:  # ITK writes this for a fourth axis; its frame is LPS
        header.setdefault("space", "LPS")
    absent = [key for key in ("space", "space directions", "space origin") if key not in header]
    if absent:
        raise build_no_geometry_error(source, absent[0], f"it has no {' or '.join(absent)}")
    if not (frame := _FRAME_BY_SPACE.get(header["space"].lower())):
        raise build_no_geometry_error(source, "space", "its space is not LPS, RAS or LAS")
    has_skip = any(header.get(key) for key in ("line skip", "lineskip", "byte skip", "byteskip"))
    if has_skip or not (encoding := _ENCODINGS.get(header["encoding"].lower())):
        message = f"{source.name} has an unsupported encoding or skip. Save it as raw or gzip."
        raise SrrlError(ErrorCode.UNSUPPORTED_FORMAT, message, file=source.name)
    to_mm = np.array([_MM_PER_UNIT[unit] for unit in header.get("space units", ["mm"] * 3)[:3]])
    steps = np.array([header["space directions"][axis][:3] for axis in axes])
    affine = build_affine(steps * to_mm, header["space origin"][:3] * to_mm)
    return Layout(
        shape_ijk=tuple(shape[axis] for axis in axes),
        index_to_lps=convert_affine_to_lps(affine, frame),
        dtype=dtype,
        source=data_source,
        encoding=encoding,
        stream_offset=stream.tell() if data_file is None else 0,
        # The Slicer module sends DICOM tags as percent-encoded key/value pairs.
        tags={key: unquote(header[key]) for key in TAGS.values() if header.get(key)},
    )
