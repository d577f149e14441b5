"""What binds a read to its scan. Saved reads depend on `compute_voxel_digest` never changing."""

import hashlib
from dataclasses import dataclass
from datetime import date
from itertools import batched

import numpy as np
from isal import isal_zlib

from srrl_app.scan.base import Scan
from srrl_app.spatial.affine import as_point, get_box_corners
from srrl_app.vocabulary import Point

_HU_RANGE = (-1024, 3071)  # viewers differ in how they load padding and metal
_CORNER_TOLERANCE_MM = 0.2  # and in how they round slice positions
_SLICES_PER_READ = 8


@dataclass(frozen=True)
class ScanFingerprint:
    patient_id: str | None
    patient_name: str | None
    study_date: date | None
    voxel_digest: str
    corners_lps: tuple[Point, ...]

    @classmethod
    def from_scan(cls, scan: Scan, voxel_digest: str) -> ScanFingerprint:
        metadata, ks = scan.metadata, _get_canonical_slice_order(scan)
        column_count, row_count, _ = scan.geometry.shape_ijk
        corners = get_box_corners([0, 0, ks[0]], [column_count - 1, row_count - 1, ks[-1]])
        return cls(
            metadata.patient_id,
            metadata.normalized_name or None,
            metadata.study_date,
            voxel_digest,
            tuple(map(as_point, scan.geometry.index_to_lps(corners).round(3))),
        )

    @property
    def digest(self) -> str:
        """For clients, which compare text. Unlike `matches`, it rounds the geometry."""
        corners = np.rint(self.corners_lps).astype(int).tolist()
        values = self.patient_id, self.patient_name, self.study_date, self.voxel_digest, corners
        return hashlib.sha256(repr(values).encode()).hexdigest()

    def has_same_identity(self, other: ScanFingerprint) -> bool:
        identity = self.patient_id, self.patient_name, self.study_date
        return identity == (other.patient_id, other.patient_name, other.study_date)

    def matches(self, other: ScanFingerprint) -> bool:
        return (
            self.has_same_identity(other)
            and self.voxel_digest == other.voxel_digest
            and np.allclose(self.corners_lps, other.corners_lps, 0, _CORNER_TOLERANCE_MM)
        )


def compute_voxel_digest(scan: Scan) -> str:
    """Hash every voxel. The result is the same in any file format, and in either slice order."""
    digest = hashlib.sha256(repr(scan.geometry.shape_ijk).encode())
    for ks in batched(_get_canonical_slice_order(scan), _SLICES_PER_READ, strict=False):
        hu = scan.read_slices(ks)
        np.rint(np.clip(hu, *_HU_RANGE, out=hu), out=hu)
        # A CRC of each slice is ten times faster than SHA-256 of its voxels.
        for plane in hu.astype("<i2", order="C"):
            digest.update(isal_zlib.crc32(plane.data).to_bytes(4))
    return digest.hexdigest()


def _get_canonical_slice_order(scan: Scan) -> range:
    """Slicer reverses the slices of a left-handed volume."""
    ks = range(scan.geometry.shape_ijk[2])
    return ks if np.linalg.det(scan.geometry.affine) > 0 else ks[::-1]
