"""A series as reads and searches record it, and the same series with its scan."""

from dataclasses import dataclass, replace

import numpy as np

from srrl_app.reads.fingerprint import ScanFingerprint
from srrl_app.scan.base import Scan, ScanMetadata

_POSITION_TOLERANCE_MM = 0.15  # an even stack's fitted positions shift when a slice is added


@dataclass(frozen=True)
class SeriesRecord:
    id: str  # a series UID, a volume's name, or a digest for an upload that has neither
    fingerprint: ScanFingerprint
    metadata: ScanMetadata
    slice_positions_mm: tuple[float, ...] = ()  # along the slices' normal; empty in schema 1
    listed_version: str | None = ""  # as in `SeriesEntry`; None for an upload, empty if unknown

    def matches(self, other: SeriesRecord) -> bool:
        return self.id == other.id and self.fingerprint.matches(other.fingerprint)

    def find_slice_indices(self, earlier: SeriesRecord) -> list[int] | None:
        """Return the indices of the slices of `earlier`, if this series has those and more.

        Only positions and the patient are compared, not voxels.
        """
        positions, earlier_positions = self.slice_positions_mm, earlier.slice_positions_mm
        if not 1 < len(earlier_positions) < len(positions):
            return None
        if self.id != earlier.id or not self.fingerprint.has_same_identity(earlier.fingerprint):
            return None
        distances_mm = np.abs(np.subtract.outer(earlier_positions, positions))
        indices: list[int] = np.unique(distances_mm.argmin(axis=1)).tolist()
        is_contained = distances_mm.min(axis=1).max() <= _POSITION_TOLERANCE_MM
        return indices if is_contained and len(indices) == len(earlier_positions) else None


@dataclass(frozen=True)
class OpenSeries:
    record: SeriesRecord
    scan: Scan
    is_upload: bool = False  # it can have the id of a held series with other voxels


def describe_series(
    series_id: str, scan: Scan, fingerprint: ScanFingerprint, listed_version: str | None
) -> OpenSeries:
    geometry = scan.geometry
    normal = np.cross(geometry.affine[:3, 0], geometry.affine[:3, 1])
    origins = geometry.index_to_lps(np.outer(np.arange(geometry.shape_ijk[2]), [0, 0, 1]))
    positions_mm = (origins @ normal / np.linalg.norm(normal)).round(2).tolist()
    metadata = replace(scan.metadata, notes=())  # each result has the scan's notes
    record = SeriesRecord(series_id, fingerprint, metadata, tuple(positions_mm), listed_version)
    return OpenSeries(record, scan, is_upload=listed_version is None)
