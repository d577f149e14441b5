"""A volume file as a scan. The format is detected from the content, never from the name."""

import re
import struct
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from srrl_app.scan import validation
from srrl_app.scan.base import FULL_SLICE, Hu, Scan
from srrl_app.scan.dicom.metadata import build_scan_metadata, parse_thickness_mm
from srrl_app.scan.geometry import Geometry
from srrl_app.scan.sources import Source, build_damage_error
from srrl_app.scan.volumes.mha import read_mha_layout
from srrl_app.scan.volumes.nifti import PREFIX_BYTES, extract_nifti_header, read_nifti_layout
from srrl_app.scan.volumes.nrrd import read_nrrd_layout
from srrl_app.scan.volumes.voxels import VoxelReader

_LAYOUT_READERS = {"NIfTI": read_nifti_layout, "NRRD": read_nrrd_layout, "MHA": read_mha_layout}
_SAMPLE_SLICE_COUNT = 5


def detect_volume_format(source: Source) -> str | None:
    prefix = source.read_prefix(PREFIX_BYTES)
    if extract_nifti_header(prefix):
        return "NIfTI"
    if prefix.startswith(b"NRRD000"):
        return "NRRD"
    return "MHA" if re.search(rb"^NDims *=", prefix[:512], re.MULTILINE) else None


class VolumeScan(Scan):
    def __init__(self, source: Source, format: str) -> None:
        super().__init__()
        try:
            self._layout = layout = _LAYOUT_READERS[format](source)
        except (KeyError, ValueError, TypeError, IndexError, AssertionError, struct.error) as error:
            raise build_damage_error(source.name, "its header cannot be parsed") from error
        validation.require_supported_shape(layout.shape_ijk)
        self.geometry = Geometry.from_affine(layout.index_to_lps, layout.shape_ijk)
        validation.require_ct(layout.tags.get("Modality", "CT"))
        thickness_mm = parse_thickness_mm(layout.tags)
        validation.require_supported_spacing(self.geometry, thickness_mm)
        slice_mm = thickness_mm or max(self.geometry.spacing_mm)
        self.metadata = replace(build_scan_metadata(layout.tags), slice_mm=slice_mm)
        self._is_rescaled = (layout.slope, layout.intercept) != (1, 0)
        self._reader = VoxelReader(layout)
        self.memory_bytes = self._reader.memory_bytes

    def _read_unvalidated(
        self, ks: Sequence[int], rows: slice = FULL_SLICE, columns: slice = FULL_SLICE
    ) -> Hu:
        with np.errstate(all="ignore"):  # `_validate_values` rejects overflows as not finite
            hu = self._reader.read_voxels(ks, rows, columns).astype(np.float32, copy=False)
            return hu * self._layout.slope + self._layout.intercept if self._is_rescaled else hu

    def _validate_values(self) -> None:
        dtype, slice_count = self._layout.dtype, self.geometry.shape_ijk[2]
        ks = slice_count * (2 * np.arange(_SAMPLE_SLICE_COUNT) + 1) // (2 * _SAMPLE_SLICE_COUNT)
        sample = self._read_unvalidated(ks.tolist())
        slices = (self._read_unvalidated([k]) for k in range(slice_count) if dtype.kind == "f")
        if not all(np.isfinite(hu).all() for hu in chain([sample], slices)):
            detail = "some are NaN or infinite"
            if (finite := sample[np.isfinite(sample)]).size:
                detail += f", and others range from {finite.min():.5g} to {finite.max():.5g}"
            raise validation.build_not_hu_error("not_finite", detail)
        if dtype.itemsize == 1 and not self._is_rescaled:
            detail = f"they have 8 bits and range from {sample.min():g} to {sample.max():g}"
            raise validation.build_not_hu_error("data_type", detail)
        validation.require_hounsfield_units(sample, self.geometry)
