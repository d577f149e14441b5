"""The format-independent description of a volume file, and the errors that its parsers share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scan.dicom.header_parser import Tags
from srrl_app.scan.sources import Source, find_data_files
from srrl_app.spatial.affine import Floats

Encoding = Literal["raw", "gzip", "zlib"]
MAX_HEADER_BYTES = 2**20


@dataclass(frozen=True)
class Layout:
    shape_ijk: tuple[int, ...]
    index_to_lps: Floats
    dtype: np.dtype[Any]
    source: Source
    encoding: Encoding
    stream_offset: int = 0  # of the raw or compressed stream in `source`
    voxel_offset: int = 0  # of the first voxel in the decompressed stream
    slope: float = 1.0
    intercept: float = 0.0
    tags: Tags = field(default_factory=dict)  # of the DICOM series that the volume came from

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape_ijk) * self.dtype.itemsize


def build_no_geometry_error(source: Source, tag: str, detail: str) -> SrrlError:
    message = f"{source.name} does not define its geometry: {detail}. Export it again from DICOM."
    return SrrlError(ErrorCode.NO_GEOMETRY, message, file=source.name, tag=tag)


def build_not_a_volume_error(source: Source, shape: Sequence[int]) -> SrrlError:
    cause = f"{source.name} is not one 3D volume: its shape is {' x '.join(map(str, shape))}"
    message = f"{cause}. Save a single 3D CT volume."
    return SrrlError(ErrorCode.NOT_A_VOLUME, message, file=source.name, shape=list(shape))


def resolve_data_file(header: Source, data_file_name: str) -> Source:
    for file in find_data_files(header):
        if file.name == data_file_name:
            return file
    cause = f"{header.name} is a detached header that references another file for its voxels"
    message = f"{cause}. Save the scan as a single .nrrd or .mha file."
    raise SrrlError(ErrorCode.DETACHED_HEADER, message, file=header.name)
