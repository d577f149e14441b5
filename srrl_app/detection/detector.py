"""Search a scan in two stages: one network proposes points, and another verifies each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy.special import expit

from srrl_app.detection.lungs import Lungs, find_lungs
from srrl_app.detection.model import Detection, ScanDetections
from srrl_app.detection.peaks import Peak, decode_cell, find_peaks, merge_peaks
from srrl_app.detection.volume import Levels, resample_scan, rescale_levels
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.model.bundle import DETECTOR_NETWORKS, get_network_paths
from srrl_app.model.config import COARSE_SCALE, PATCH_VOXELS, DetectorSettings
from srrl_app.model.runtime import Array, Network, compile_onnx_network
from srrl_app.scan.base import Scan
from srrl_app.spatial.affine import as_point

MAX_DETECTION_COUNT = 200  # of one scan; far more than a reader can decide on
_CROP_MARGIN_MM = 12
_COARSE_CROP_MARGIN_MM = 50  # a mass can replace an apex
_MIN_MASS_MM = 22  # on coarse voxels the networks were trained from this size
_MAX_GAP_MM = 8  # between a nodule's surface and aerated lung
_MIN_PROPOSAL_LOGIT = -6.0
_MIN_NODULE_PROPOSALS, _MIN_MASS_PROPOSALS, _ALWAYS_VERIFIED_LOGIT = 40, 8, -1.0
_MIN_RETRY_LOGIT = -1.5  # a proposal that is lower after the first view gets no others
_FLIPPED_AXES = ((), (0, 1, 2), (0,), (1, 2))  # one for each view
_PROPOSER_WEIGHT = 0.25
_TYPICAL_MM = 5.0
_LOGIT_SCALE = 0.5  # else every clear nodule has a confidence of 1
_MAX_SLAB_VOXELS, _SLAB_OVERLAP_VOXELS = 14_000_000, 16


@dataclass(frozen=True)
class Detector:
    settings: DetectorSettings
    proposer: Network
    verifier: Network

    @classmethod
    def load(cls, settings: DetectorSettings, directory: Path, threads: int | None) -> Self:
        paths = [get_network_paths(directory, name)[0] for name in DETECTOR_NETWORKS]
        return cls(settings, *(compile_onnx_network(path, threads) for path in paths))

    def detect_nodules(self, scan: Scan) -> ScanDetections:
        if gaps := scan.geometry.missing_slice_gap_indices:
            cause = f"A slice is missing: {scan.geometry.describe_gap(gaps[0])}"
            message = f"{cause}. It could hide a nodule. Copy the whole series again."
            raise SrrlError(ErrorCode.MISSING_SLICE, message)
        volume = resample_scan(scan)
        lungs = find_lungs(volume.levels)
        peaks = self._search_volume(volume.levels, lungs)
        detections = tuple(
            Detection(
                as_point(volume.convert_to_lps(peak.centre).round(2)),
                round(float(expit(_LOGIT_SCALE * (peak.logit + self.settings.logit_offset))), 4),
            )
            for peak in peaks
        )
        return ScanDetections(detections, lungs.coverage_warning)

    def _search_volume(self, levels: Levels, lungs: Lungs) -> list[Peak]:
        """Return peaks by descending logit, in indices of `levels`."""
        voxel_mm = self.settings.voxel_mm
        fine = lungs.crop_levels(levels, _CROP_MARGIN_MM)
        crop, crop_origin = lungs.crop_levels(levels, _COARSE_CROP_MARGIN_MM)
        coarse_levels, origin = rescale_levels(crop, COARSE_SCALE)
        coarse_origin = crop_origin + origin
        proposals = [
            peak.convert_to_volume(fine[1], 1) for peak in self._propose(fine[0], voxel_mm)
        ]
        masses = [
            peak.convert_to_volume(coarse_origin, COARSE_SCALE)
            for peak in self._propose(coarse_levels, voxel_mm)
            if peak.diameter * COARSE_SCALE >= _MIN_MASS_MM
        ]
        peaks = []
        for group, count, source, origin, scale in (
            (proposals, _MIN_NODULE_PROPOSALS, levels, np.zeros(3), 1.0),
            (masses, _MIN_MASS_PROPOSALS, coarse_levels, coarse_origin, COARSE_SCALE),
        ):
            for peak in _select_proposals(merge_peaks(group), lungs, count):
                verified = self._verify(peak.convert_to_volume(-origin / scale, 1 / scale), source)
                peaks.append(_weight_by_size(verified.convert_to_volume(origin, scale)))
        return merge_peaks(peaks)[:MAX_DETECTION_COUNT]

    def _propose(self, levels: Levels, voxel_mm: float) -> Iterator[Peak]:
        levels, origin = rescale_levels(levels, voxel_mm)
        shape = np.array(levels.shape)
        # Mirroring would turn tissue in a corner of the scan into a ball.
        before = (-shape % 8) // 2 + 4 * (shape.prod() < 64**3)
        levels = np.pad(levels, np.column_stack([before, before + shape % 2]), "edge")
        slabs = _split_into_slabs(len(levels), levels[0].size)
        output = np.concatenate(
            [self.proposer(_to_batch(levels[rows]))[0][0][:, cells] for rows, cells in slabs],
            axis=1,
        )
        for peak in find_peaks(output, _MIN_PROPOSAL_LOGIT, 5 * MAX_DETECTION_COUNT):
            if ((peak.centre > before - 1) & (peak.centre < before + shape)).all():
                yield peak.convert_to_volume(origin - before * voxel_mm, voxel_mm)

    def _verify(self, proposal: Peak, levels: Levels) -> Peak:
        origin = np.rint(proposal.centre - (PATCH_VOXELS - 1) / 2)
        indices = [
            (np.arange(PATCH_VOXELS) + int(start)).clip(0, side - 1)
            for start, side in zip(origin, levels.shape, strict=True)
        ]
        patch, views = levels[np.ix_(*indices)], list[Peak]()
        for axes in _FLIPPED_AXES:
            output = self.verifier(_to_batch(np.flip(patch, axes)))[0][0]
            view = _find_central_peak(output, proposal.diameter)
            view.centre[list(axes)] = PATCH_VOXELS - 1 - view.centre[list(axes)]
            views.append(view)
            if views[0].logit < _MIN_RETRY_LOGIT:
                break
        logit, centre, diameter = (np.mean(values, axis=0) for values in zip(*views, strict=True))
        logit += _PROPOSER_WEIGHT * (proposal.logit - logit)
        return Peak(float(logit), origin + centre, float(diameter))


def _weight_by_size(peak: Peak) -> Peak:
    """Most false positives are small, and a large nodule is the worst to miss."""
    return peak._replace(logit=peak.logit + math.log(peak.diameter / _TYPICAL_MM))


def _select_proposals(peaks: list[Peak], lungs: Lungs, min_count: int) -> list[Peak]:
    peaks = [peak for peak in peaks if lungs.is_near(peak.centre, peak.diameter / 2 + _MAX_GAP_MM)]
    count = max(min_count, sum(peak.logit > _ALWAYS_VERIFIED_LOGIT for peak in peaks))
    return peaks[: min(count, MAX_DETECTION_COUNT)]


def _split_into_slabs(slice_count: int, slice_voxels: int) -> Iterator[tuple[slice, slice]]:
    """Yield each slab's slices with their overlap, and the output cells without it."""
    slab_count = math.ceil(slice_count * slice_voxels / _MAX_SLAB_VOXELS)
    depth = math.ceil(slice_count / slab_count / 8) * 8
    for start in range(0, slice_count, depth):
        first = max(start - _SLAB_OVERLAP_VOXELS, 0)
        cells = slice((start - first) // 2, (start - first + depth) // 2)
        yield slice(first, start + depth + _SLAB_OVERLAP_VOXELS), cells


def _find_central_peak(output: Array, diameter: float) -> Peak:
    radius, middle = 1 + (diameter > 10), PATCH_VOXELS // 4
    centre = output[0][(slice(middle - radius, middle + radius),) * 3]
    cell = np.add(np.unravel_index(centre.argmax(), centre.shape), middle - radius)
    return decode_cell(output, tuple(cell))


def _to_batch(levels: Levels) -> Array:
    return levels[None, None].astype(np.float32)
