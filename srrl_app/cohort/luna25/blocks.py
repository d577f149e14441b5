"""Convert a LUNA25 block to a NIfTI file in patient coordinates."""

import pickle
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.filesystem import write_atomically
from srrl_app.spatial.affine import Floats, as_point, build_affine, convert_affine_to_ras
from srrl_app.vocabulary import Point

_MAX_METADATA_BYTES = 2**16
_MAX_VOXELS = 256**3
_ALLOWED_NAMES = {"ndarray", "dtype", "_reconstruct", "scalar"}


class _NumpyStub:
    """Replaces each NumPy constructor, and only stores its arguments and state."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _RestrictedUnpickler(pickle.Unpickler):
    """A pickle can call any global that it names, so none is resolved, not even NumPy's."""

    def find_class(self, module: str, name: str) -> type[_NumpyStub]:
        if module.partition(".")[0] != "numpy" or name not in _ALLOWED_NAMES:
            raise pickle.UnpicklingError(f"the pickle global {module}.{name} is not allowed")
        return _NumpyStub


def convert_block(image_path: Path, output_path: Path) -> Point:
    """Write `output_path`, and return the nodule's point: the block's central voxel."""
    try:
        hu = np.load(image_path, mmap_mode="r")
        if hu.ndim != 3 or hu.size > _MAX_VOXELS:
            raise ValueError(f"unsupported shape {hu.shape}")
        hu = hu.astype(np.int16 if np.can_cast(hu.dtype, np.int16) else np.float32)
    except (ValueError, EOFError, AttributeError) as error:
        raise _build_block_error(image_path, error) from None
    metadata_path = image_path.parents[1] / "metadata" / image_path.name
    try:
        index_to_lps = _read_affine(metadata_path)
    except Exception as error:  # unpickling a corrupt file can raise any exception
        raise _build_block_error(metadata_path, error) from None
    block: Any = nibabel.Nifti1Image(hu.T, convert_affine_to_ras(index_to_lps))  # type: ignore[no-untyped-call]
    with write_atomically(output_path) as temporary_path:
        block.to_filename(temporary_path)
    return as_point((index_to_lps @ [*(size // 2 for size in hu.T.shape), 1])[:3])


def _read_affine(path: Path) -> Floats:
    if path.stat().st_size > _MAX_METADATA_BYTES:
        raise ValueError(f"the metadata exceeds {_MAX_METADATA_BYTES:,} bytes")
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        (fields,) = _RestrictedUnpickler(file).load().state[-1]  # an array of one dict
    # All three fields are in z, y, x order.
    origin, spacing = (_to_array(fields[name]).reshape(3)[::-1] for name in ("origin", "spacing"))
    direction = _to_array(fields["transform"]).reshape(3, 3)[::-1, ::-1]
    affine = build_affine((direction * spacing).T, origin)
    if not (np.isfinite(affine).all() and (spacing > 0).all() and np.linalg.det(affine)):
        raise ValueError("invalid origin, spacing or transform")
    return affine


def _to_array(value: Any, max_depth: int = 2) -> Floats:
    """Convert a stub array, a stub scalar, a number, or lists of them nested to `max_depth`."""
    if isinstance(value, list | tuple) and max_depth and len(value) <= 9:
        return np.array([_to_array(item, max_depth - 1) for item in value])
    if not isinstance(value, _NumpyStub):
        return np.array(float(value))
    shape, dtype, is_fortran, buffer = (
        value.state[1:] if value.state else ((), value.arguments[0], False, value.arguments[1])
    )
    array = np.frombuffer(buffer, dtype.state[1] + dtype.arguments[0])  # byte order and type code
    return array.reshape(shape, order="F" if is_fortran else "C").astype(np.float64)


def _build_block_error(path: Path, cause: Exception) -> SrrlError:
    return SrrlError(ErrorCode.BAD_BLOCK, f"{path} is invalid ({cause!s:.120}). Download it again.")
