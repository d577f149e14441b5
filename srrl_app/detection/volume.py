"""The detector's input: a whole scan at 1 mm, one byte per voxel, in training and in use."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scan.base import Hu, Scan
from srrl_app.scan.geometry import Geometry
from srrl_app.spatial.affine import Floats
from srrl_app.spatial.grid import AIR_HU
from srrl_app.vocabulary import Point

Levels = NDArray[np.uint8]
HU_PER_LEVEL = 6
MAX_HU = 496  # the public whole lungs are clipped here, so every input is
MAX_VOLUME_LITRES = 1000  # a whole body, at 2 m by 0.7 m by 0.7 m
_SLICES_PER_READ = 32


@dataclass(frozen=True)
class Volume:
    """The axes are the scan's own, reordered and reversed to lie nearest to z, y and x."""

    levels: Levels
    geometry: Geometry
    scan_axes: tuple[int, ...]  # the scan's axis (0 for i) along each axis of `levels`
    scan_indices: tuple[Floats, ...]  # of each voxel, along each axis of `levels`

    def convert_to_lps(self, indices_zyx: Floats) -> Floats:
        indices_ijk = np.empty(indices_zyx.shape)
        for axis, indices in enumerate(self.scan_indices):
            values = np.interp(indices_zyx[..., axis], np.arange(len(indices)), indices)
            indices_ijk[..., self.scan_axes[axis]] = values
        return self.geometry.index_to_lps(indices_ijk)

    def convert_to_indices(self, point_lps: Point) -> Floats:
        """The point may lie outside the volume. The slices must be evenly spaced."""
        index_ijk = self.geometry.lps_to_index(point_lps)[list(self.scan_axes)]
        first, second = np.array([indices[:2] for indices in self.scan_indices]).T
        return np.asarray((index_ijk - first) / (second - first))


def convert_to_hu(levels: Levels) -> Hu:
    return levels * np.float32(HU_PER_LEVEL) + np.float32(AIR_HU)


def resample_scan(scan: Scan) -> Volume:
    geometry = scan.geometry
    positions_mm = _compute_positions_mm(geometry)
    if (litres := np.prod([np.ptp(axis) for axis in positions_mm]) / 1e6) > MAX_VOLUME_LITRES:
        message = f"The scan spans {litres:.0f} litres. A search allows {MAX_VOLUME_LITRES}."
        raise SrrlError(ErrorCode.TOO_LARGE, message)
    grids_mm = [_build_centred_grid(axis) for axis in positions_mm]
    i_matrix, j_matrix, k_matrix = (
        build_resampling_matrix(*axis) for axis in zip(positions_mm, grids_mm, strict=True)
    )
    levels = np.empty((len(positions_mm[2]), len(grids_mm[1]), len(grids_mm[0])), np.uint8)
    for start in range(0, len(levels), _SLICES_PER_READ):
        for k, hu in enumerate(scan.read_hu(start, start + _SLICES_PER_READ), start):
            hu = (i_matrix @ (j_matrix @ hu.clip(AIR_HU)).T).T
            levels[k] = (np.fmin(np.fmax(hu, AIR_HU), MAX_HU) - AIR_HU) / HU_PER_LEVEL + 0.5
    levels = _resample_first_axis(levels, k_matrix)

    scan_axes = _match_axes(geometry)
    steps = [1 if geometry.affine[2 - n, axis] > 0 else -1 for n, axis in enumerate(scan_axes)]
    levels = levels.transpose([2 - axis for axis in scan_axes])
    scan_indices = tuple(
        np.interp(grids_mm[axis], positions_mm[axis], np.arange(len(positions_mm[axis])))[::step]
        for axis, step in zip(scan_axes, steps, strict=True)
    )
    levels = np.ascontiguousarray(levels[:: steps[0], :: steps[1], :: steps[2]])
    return Volume(levels, geometry, scan_axes, scan_indices)


def rescale_levels(levels: Levels, voxel_mm: float) -> tuple[Levels, Floats]:
    """Resample from 1 mm to `voxel_mm`. Also return the first voxel's index in `levels`."""
    origin = []
    for count in levels.shape:
        positions_mm = np.arange(count, dtype=float)
        grid_mm = _build_centred_grid(positions_mm, voxel_mm)
        levels = _resample_first_axis(levels, build_resampling_matrix(positions_mm, grid_mm))
        levels = np.ascontiguousarray(levels.transpose(1, 2, 0))
        origin.append(grid_mm[0])
    return levels, np.array(origin)


def build_resampling_matrix(positions_mm: Floats, grid_mm: Floats) -> sparse.csr_array:
    """Interpolate linearly. Where the grid is coarser, average, so that noise does not alias."""
    step_mm = grid_mm[1] - grid_mm[0] if len(grid_mm) > 1 else 1.0
    gaps_mm = np.diff(positions_mm) if len(positions_mm) > 1 else np.ones(1)
    gap_indices = (np.searchsorted(positions_mm, grid_mm) - 1).clip(0, len(gaps_mm) - 1)
    widths_mm = np.maximum(gaps_mm[gap_indices], step_mm)
    weights = (1 - np.abs(grid_mm[:, None] - positions_mm) / widths_mm[:, None]).clip(min=0)
    return sparse.csr_array((weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))


def _resample_first_axis(levels: Levels, matrix: sparse.csr_array) -> Levels:
    source = levels.reshape(len(levels), -1)
    output = np.empty((matrix.shape[0], source.shape[1]), np.uint8)
    for start in range(0, source.shape[1], 1024):  # the floats stay in the CPU's cache
        columns = slice(start, start + 1024)
        output[:, columns] = matrix @ source[:, columns].astype(np.float32) + 0.5
    return output.reshape(-1, *levels.shape[1:])


def _compute_positions_mm(geometry: Geometry) -> list[Floats]:
    """Return each voxel's distance from the first, along i, j and k."""
    column_count, row_count, slice_count = geometry.shape_ijk
    origins = geometry.index_to_lps(np.outer(np.arange(slice_count), [0, 0, 1]))
    k_step = geometry.affine[:3, 2]
    return [
        np.arange(column_count, dtype=float) * geometry.spacing_mm[0],
        np.arange(row_count, dtype=float) * geometry.spacing_mm[1],
        (origins - origins[0]) @ k_step / np.linalg.norm(k_step),
    ]


def _build_centred_grid(positions_mm: Floats, voxel_mm: float = 1.0) -> Floats:
    """A centred grid is the same whichever way the axis is stored."""
    count = int(positions_mm[-1] / voxel_mm + 1e-3) + 1
    return np.asarray(positions_mm[-1] / 2 + (np.arange(count) - (count - 1) / 2) * voxel_mm)


def _match_axes(geometry: Geometry) -> tuple[int, ...]:
    """Return the scan's axes that lie nearest to z, y and x."""
    cosines = np.abs(geometry.affine[:3, :3]) / np.linalg.norm(geometry.affine[:3, :3], axis=0)

    def measure_alignment(axes: Sequence[int]) -> float:
        return float(cosines[[2, 1, 0], list(axes)].sum())

    return max(permutations(range(3)), key=measure_alignment)
