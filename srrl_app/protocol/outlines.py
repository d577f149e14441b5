"""The JSON form of an outline, in responses and in a reader's correction."""

import base64
import math
from typing import Any

import numpy as np

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.field_spec import FieldSpec
from srrl_app.parsing import parse_point, parse_value
from srrl_app.spatial.grid import Cube

MAX_SIDE_VOXELS = 128
_KEYS = ("origin_lps_mm", "voxel_mm", "shape_zyx", "values")
_VOXEL_SPEC = FieldSpec("Voxel size", "the side of a voxel", "number", (), 0.3, 3, "mm")


def serialize_outline(outline: Cube | None) -> dict[str, Any] | None:
    """Quantize to 0..255, with the surface at 128, and crop with a margin of one voxel."""
    if outline is None:
        return None
    values = np.rint(outline.values * 255).astype(np.uint8)
    inside = np.argwhere(values >= 128)
    if not len(inside):
        return None
    low, high = np.maximum(inside.min(axis=0) - 1, 0), inside.max(axis=0) + 2
    crop = values[tuple(map(slice, low, high, strict=True))]
    return {
        "origin_lps_mm": (outline.origin_lps_mm + low[::-1] * outline.voxel_mm).tolist(),
        "voxel_mm": outline.voxel_mm,
        "shape_zyx": crop.shape,
        "values": base64.b64encode(crop.tobytes()).decode(),
    }


def parse_outline(value: object, name: str = "corrected_outline") -> Cube:
    """The inverse of `serialize_outline`. Every error has `name` as its `field`."""
    if not isinstance(value, dict) or any(value.get(key) is None for key in _KEYS):
        raise _build_outline_error(name, f"must be an object with {', '.join(_KEYS)}")
    try:
        origin_lps_mm = parse_point(value["origin_lps_mm"], f"{name}.origin_lps_mm")
        voxel_mm = parse_value(value["voxel_mm"], _VOXEL_SPEC, f"{name}.voxel_mm")
    except SrrlError as error:
        raise error.copy_with(field=name) from None
    if voxel_mm is None:
        raise _build_outline_error(name, f"needs a voxel_mm: {_VOXEL_SPEC.describe_values()}")
    shape_zyx = value["shape_zyx"]
    if not (
        isinstance(shape_zyx, list | tuple)
        and len(shape_zyx) == 3
        and all(type(size) is int and 1 <= size <= MAX_SIDE_VOXELS for size in shape_zyx)
    ):
        requirement = f"needs a shape_zyx of three integers from 1 to {MAX_SIDE_VOXELS}"
        raise _build_outline_error(name, requirement)
    voxel_count = math.prod(shape_zyx)
    data = _decode_base64(value["values"], voxel_count)
    if data is None:
        requirement = f"needs values in base64, one byte for each of its {voxel_count} voxels"
        raise _build_outline_error(name, requirement)
    values = np.divide(np.frombuffer(data, np.uint8).reshape(shape_zyx), 255, dtype=np.float32)
    return Cube(values, origin_lps_mm, voxel_mm)


def _decode_base64(text: object, byte_count: int) -> bytes | None:
    """Return None unless `text` encodes `byte_count` bytes. The length is checked first."""
    if not isinstance(text, str) or len(text) != 4 * math.ceil(byte_count / 3):
        return None
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        return None
    return data if len(data) == byte_count else None


def _build_outline_error(name: str, requirement: str) -> SrrlError:
    return SrrlError(ErrorCode.BAD_VALUE, f"{name} {requirement}.", field=name)
