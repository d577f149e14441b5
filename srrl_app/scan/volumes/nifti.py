"""The NIfTI-1 and NIfTI-2 header parser. `benchmarks.plumbing` compares it with nibabel."""

import math
import struct
import zlib
from contextlib import suppress
from typing import Any

import numpy as np

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scan.sources import Source, build_damage_error
from srrl_app.scan.validation import build_not_hu_error
from srrl_app.scan.volumes.layout import Layout, build_no_geometry_error, build_not_a_volume_error
from srrl_app.spatial.affine import (
    Floats,
    build_affine,
    convert_affine_to_lps,
    get_box_corners,
    transform_points,
)

PREFIX_BYTES = 4096  # contains the header, even if compressed
# Field: (struct format, offset) in NIfTI-1, then in NIfTI-2.
_FIELDS = {
    "dim": (("8h", 40), ("8q", 16)),
    "datatype": (("h", 70), ("h", 12)),
    "pixdim": (("4f", 76), ("4d", 104)),
    "vox_offset": (("f", 108), ("q", 168)),
    "scl": (("2f", 112), ("2d", 176)),
    "xyzt_units": (("B", 123), ("i", 500)),
    "form_codes": (("2h", 252), ("2i", 344)),
    "quatern": (("6f", 256), ("6d", 352)),
    "srow": (("12f", 280), ("12d", 400)),
}
_DTYPES = {
    2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8",
    256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8",
}  # fmt: skip
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # metres and micrometres; the default is millimetres
_MAX_VOXEL_OFFSET = 16 * 2**20
_MAX_FORM_DISTANCE_MM = 0.5


def extract_nifti_header(prefix: bytes) -> bytes | None:
    """Return the header from the start of a raw or gzip file, or None if it is not NIfTI."""
    if prefix.startswith(b"\x1f\x8b"):
        with suppress(zlib.error):
            prefix = zlib.decompressobj(wbits=31).decompress(prefix, 544)
    return prefix if prefix[344:348] == b"n+1\0" or prefix[4:8] == b"n+2\0" else None


def read_nifti_layout(source: Source) -> Layout:
    prefix = source.read_prefix(PREFIX_BYTES)
    header = extract_nifti_header(prefix) or b""
    is_nifti_2 = header[344:348] != b"n+1\0"
    byte_order = "<" if header[0] else ">"  # the first field is the header's size: 348 or 540
    fields = {}
    for name, versions in _FIELDS.items():
        format, offset = versions[is_nifti_2]
        fields[name] = struct.unpack_from(byte_order + format, header, offset)
    dimension_count, *shape = fields["dim"]
    if dimension_count < 3 or math.prod(shape[3:dimension_count]) != 1:
        raise build_not_a_volume_error(source, shape[:dimension_count])
    if fields["datatype"][0] not in _DTYPES:
        raise build_not_hu_error("data_type", "they are colours or complex numbers")
    (voxel_offset,) = fields["vox_offset"]
    if not 348 <= voxel_offset <= _MAX_VOXEL_OFFSET:
        raise build_damage_error(source.name, f"its vox_offset is {voxel_offset:g}")
    slope, intercept = fields["scl"]
    if slope == 0 or not math.isfinite(slope):
        slope, intercept = 1.0, 0.0
    return Layout(
        shape_ijk=tuple(shape[:3]),
        index_to_lps=convert_affine_to_lps(_select_ras_affine(source, fields), "RAS"),
        dtype=np.dtype(byte_order + _DTYPES[fields["datatype"][0]]),
        source=source,
        encoding="raw" if header == prefix else "gzip",
        voxel_offset=int(voxel_offset),
        slope=slope,
        intercept=intercept,
    )


def _select_ras_affine(source: Source, fields: dict[str, tuple[Any, ...]]) -> Floats:
    has_qform, has_sform = (code > 0 for code in fields["form_codes"])
    if not has_qform and not has_sform:
        raise build_no_geometry_error(source, "sform_code", "its qform and sform codes are both 0")
    to_mm = np.diag([_MM_PER_UNIT.get(fields["xyzt_units"][0] & 7, 1.0)] * 3 + [1.0])
    qform: Floats = to_mm @ _build_qform(fields["quatern"], fields["pixdim"])
    sform: Floats = to_mm @ np.reshape([*fields["srow"], 0, 0, 0, 1], (4, 4))
    if has_qform and has_sform:
        corners = get_box_corners([0] * 3, np.array(fields["dim"][1:4]) - 1)
        # A qform cannot represent shear, so writers store the nearest rotation.
        distance_mm = min(
            np.linalg.norm(transform_points(form - qform, corners), axis=1).max()
            for form in (sform, _remove_shear(sform))
        )
        if distance_mm > _MAX_FORM_DISTANCE_MM:
            message = (
                f"The qform and sform of {source.name} differ by up to {distance_mm:.1f} mm, so a "
                "point is ambiguous. Set the wrong one's code to 0, or export the scan again."
            )
            raise SrrlError(ErrorCode.AMBIGUOUS_GEOMETRY, message, file=source.name)
    return sform if has_sform else qform


def _build_qform(quatern: tuple[float, ...], pixdim: tuple[float, ...]) -> Floats:
    vector = np.array(quatern[:3])
    a_squared = 1 - vector @ vector
    a = math.sqrt(a_squared) if a_squared > 4e-7 else 0.0  # smaller values are float32 rounding
    cross = np.cross(np.eye(3), vector)
    rotation = np.eye(3) + 2 * (a * cross + cross @ cross) / (a * a + vector @ vector)
    spacing = np.abs(pixdim[1:]) * [1, 1, -1 if pixdim[0] < 0 else 1]
    return build_affine((rotation * spacing).T, quatern[3:])


def _remove_shear(affine: Floats) -> Floats:
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    if not (np.isfinite(spacing).all() and spacing.all()):
        return affine
    left, _, right = np.linalg.svd(affine[:3, :3] / spacing)
    return build_affine((left @ right * spacing).T, affine[:3, 3])
