"""Find the read and the search of a series that has received more slices since they were saved.

They still apply only if each of their slices is present with identical voxels.
"""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
lazy from pydicom import Dataset

from srrl_app.reads.fingerprint import ScanFingerprint, compute_voxel_digest
from srrl_app.reads.model import Read
from srrl_app.reads.series import OpenSeries, SeriesRecord
from srrl_app.reads.store import ReadStore
from srrl_app.scan.base import Hu, Scan
from srrl_app.scan.geometry import Geometry


class _SliceSubset(Scan):
    def __init__(self, scan: Scan, ks: Sequence[int]) -> None:
        super().__init__()
        self._scan, self._ks = scan, ks
        self.metadata, self.is_dicom, self.memory_bytes = scan.metadata, scan.is_dicom, 0
        geometry = scan.geometry
        i_step_mm, j_step_mm = geometry.affine[:3, :2].T
        origins_mm = geometry.index_to_lps(np.outer(ks, [0, 0, 1]))
        shape_ij = geometry.shape_ijk[:2]
        self.geometry = Geometry.from_slices(i_step_mm, j_step_mm, origins_mm, shape_ij)

    def get_image_number(self, k: int) -> int | None:
        return self._scan.get_image_number(self._ks[k])

    def read_dicom_headers(self) -> list[Dataset]:
        headers = self._scan.read_dicom_headers()
        return [headers[k] for k in self._ks]

    def _read_unvalidated(self, ks: Sequence[int], rows: slice, columns: slice) -> Hu:
        return self._scan.read_slices([self._ks[k] for k in ks], rows, columns)

    def _validate_values(self) -> None:
        """`read_slices` of the whole scan validates it."""


def select_saved_images(
    store: ReadStore, series: OpenSeries, saved: SeriesRecord
) -> OpenSeries | None:
    """Return exactly the images of `saved`: all of `series`, some of its slices, or None."""
    if series.record.matches(saved):
        return series
    if series.is_upload or (ks := series.record.find_slice_indices(saved)) is None:
        return None
    scan = _SliceSubset(series.scan, ks)
    source = series.record.fingerprint.voxel_digest, ks
    source_digest = hashlib.sha256(repr(source).encode()).hexdigest()
    if (voxel_digest := store.find_voxel_digest(source_digest)) is None:
        store.save_voxel_digest(source_digest, voxel_digest := compute_voxel_digest(scan))
    is_identical = ScanFingerprint.from_scan(scan, voxel_digest).matches(saved.fingerprint)
    return OpenSeries(saved, scan) if is_identical else None


def find_latest_read(store: ReadStore, series: OpenSeries) -> Read | None:
    """The read's `series` differs from `series.record` if slices arrived after its last save."""
    if read := store.find_read(series.record):
        return read
    reads = store.list_reads(series.record.id)
    saved = select_contained_record(store, series, (each.series for each in reads))
    return next((each for each in reads if each.series is saved), None)


def find_signed_read(store: ReadStore, series: OpenSeries) -> Read | None:
    """Return the last signed revision, also if slices arrived after its signature."""
    if signed := store.find_signed_read(series.record):
        return signed
    latest = find_latest_read(store, series)
    return store.find_signed_read(latest.series) if latest else None


def select_contained_record(
    store: ReadStore, series: OpenSeries, records: Iterable[SeriesRecord]
) -> SeriesRecord | None:
    """Return the record with the most slices of those whose images `series` contains."""
    ordered = sorted(records, key=lambda record: len(record.slice_positions_mm), reverse=True)
    return next((record for record in ordered if select_saved_images(store, series, record)), None)
