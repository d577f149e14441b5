"""The mapping between points in LPS millimetres and voxel indices.

An index is (i, j, k) with i varying fastest. Integer indices are voxel centres.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.spatial.affine import (
    Floats,
    as_point,
    build_affine,
    format_point,
    get_box_corners,
    transform_points,
)
from srrl_app.vocabulary import Point

MAX_SLICE_MM = 3.0
_MAX_ROUNDING_MM = 0.06  # positions rounded to one decimal still form an even stack
_MAX_GAP_RATIO = 1.5  # of a gap to the median gap on either side
_GAP_WINDOW_SIZE = 5
_TIE_BREAK_MM = (0.0013, 0.0017, 0.0023)  # well above the rounding error of a float32 affine


class Geometry:
    """Parallel slices of equal size, each at its own position: tilt and uneven gaps are preserved.

    >>> geometry = Geometry.from_affine(np.diag([0.5, 0.5, 2.0, 1.0]), (20, 20, 10))
    >>> geometry.lps_to_index((4.0, 1.0, 9.0)).tolist()
    [8.0, 2.0, 4.5]
    """

    def __init__(
        self, affine: Floats, shape_ijk: Sequence[int], slice_origins_mm: Floats | None = None
    ) -> None:
        steps_mm = np.linalg.norm(affine[:3, :3], axis=0)
        min_volume_mm3 = 0.1 * steps_mm.prod()
        if not (np.isfinite(affine).all() and abs(np.linalg.det(affine[:3, :3])) > min_volume_mm3):
            message = "The scan's affine is singular or not finite. Export it again from DICOM."
            raise SrrlError(ErrorCode.BAD_GEOMETRY, message)
        column_count, row_count, slice_count = map(int, shape_ijk)
        self.shape_ijk = (column_count, row_count, slice_count)
        self.affine = affine  # index to LPS: exact if `is_even`, else only at the end slices
        self.is_even = slice_origins_mm is None
        self._inverse: Floats = np.linalg.inv(affine).astype(float)
        # Each slice's origin in the index space of `affine`: if evenly spaced, and in fact.
        origins = even_origins = np.outer(np.arange(slice_count, dtype=float), [0.0, 0.0, 1.0])
        if slice_origins_mm is not None:
            origins = transform_points(self._inverse, slice_origins_mm)
        self._slice_depths, self._slice_offsets = origins[:, 2], origins - even_origins
        depth_step_mm = 1 / np.linalg.norm(self._inverse[2, :3])
        self._gaps_mm: Floats = np.diff(self._slice_depths) * depth_step_mm
        median_gap_mm = depth_step_mm if self.is_even else compute_lower_median(self._gaps_mm)
        self.spacing_mm = as_point([steps_mm[0], steps_mm[1], float(median_gap_mm)])
        self.missing_slice_gap_indices = [] if self.is_even else _find_missing_slices(self._gaps_mm)

    @classmethod
    def from_affine(cls, index_to_lps: ArrayLike, shape_ijk: Sequence[int]) -> Geometry:
        return cls(np.array(index_to_lps, dtype=float), shape_ijk)

    @classmethod
    def from_slices(
        cls, i_step_mm: Floats, j_step_mm: Floats, origins_mm: Floats, shape_ij: tuple[int, int]
    ) -> Geometry:
        """`origins_mm` holds the first voxel of each slice, in ascending order along the normal."""
        shape_ijk = (*shape_ij, len(origins_mm))
        ks = np.arange(len(origins_mm)) - (len(origins_mm) - 1) / 2
        mean_origin = origins_mm.mean(axis=0)
        k_step = ks @ (origins_mm - mean_origin) / (ks @ ks)
        fitted = mean_origin + np.outer(ks, k_step)
        if np.abs(fitted - origins_mm).max() <= min(_MAX_ROUNDING_MM, np.linalg.norm(k_step) / 5):
            return cls(build_affine([i_step_mm, j_step_mm, k_step], fitted[0]), shape_ijk)
        k_step = (origins_mm[-1] - origins_mm[0]) / (len(origins_mm) - 1)
        affine = build_affine([i_step_mm, j_step_mm, k_step], origins_mm[0])
        return cls(affine, shape_ijk, origins_mm)

    def lps_to_index(self, points_lps_mm: ArrayLike) -> Floats:
        """Return the fractional indices of points with shape (..., 3)."""
        indices = transform_points(self._inverse, points_lps_mm)
        if not self.is_even:
            indices -= self._interpolate_offsets(indices[..., 2], self._slice_depths)
        return indices

    def index_to_lps(self, indices_ijk: ArrayLike) -> Floats:
        indices = np.asarray(indices_ijk, dtype=float)
        if not self.is_even:
            ks = np.arange(self.shape_ijk[2], dtype=float)
            indices = indices + self._interpolate_offsets(indices[..., 2], ks)
        return transform_points(self.affine, indices)

    def _interpolate_offsets(self, depths: Floats, knots: Floats) -> Floats:
        return np.stack([np.interp(depths, knots, axis) for axis in self._slice_offsets.T], axis=-1)

    def contains_points(self, points_lps_mm: ArrayLike) -> NDArray[np.bool_]:
        indices = self.lps_to_index(points_lps_mm)
        half_shape = np.array(self.shape_ijk) / 2
        return np.asarray((np.abs(indices + 0.5 - half_shape) <= half_shape + 1e-3).all(axis=-1))

    def compute_bounds_lps_mm(self) -> tuple[Point, Point]:
        """Return the minimum and maximum corners of the bounding box of all voxels."""
        corners = self.index_to_lps(get_box_corners([-0.5] * 3, np.array(self.shape_ijk) - 0.5))
        return as_point(corners.min(axis=0)), as_point(corners.max(axis=0))

    def require_inside(self, point_lps_mm: Sequence[float]) -> None:
        if np.isfinite(point_lps_mm).all() and self.contains_points(point_lps_mm):
            return
        low, high = self.compute_bounds_lps_mm()
        spans = ", ".join(f"{'xyz'[n]} from {low[n]:.1f} to {high[n]:.1f}" for n in range(3))
        message = (
            f"The point {format_point(point_lps_mm)} is outside the scan, which spans {spans} mm. "
            "Give it in LPS millimetres; from RAS, change the signs of x and y."
        )
        raise SrrlError(ErrorCode.OUTSIDE_SCAN, message, min_lps=list(low), max_lps=list(high))

    def require_no_missing_slice(self, min_k: float, max_k: float) -> None:
        for k in self.missing_slice_gap_indices:
            if min_k < k + 1 and max_k > k:
                cause = f"A slice is missing near the point: {self.describe_gap(k)}"
                message, gap_mm = f"{cause}. Copy the whole series again.", self._gaps_mm[k].item()
                raise SrrlError(ErrorCode.MISSING_SLICE, message, after_slice=k, gap_mm=gap_mm)

    def describe_gap(self, k: int) -> str:
        """Describe the width and position of the gap between slices `k` and `k + 1`."""
        centre_ij = np.array(self.shape_ijk[:2]) / 2
        before, after = self.index_to_lps([[*centre_ij, k], [*centre_ij, k + 1]])
        axis = int(np.abs(after - before).argmax())
        return (
            f"there is a gap of {self._gaps_mm[k]:.3g} mm between {'xyz'[axis]} = "
            f"{before[axis]:.1f} and {after[axis]:.1f} mm, where the usual gap is "
            f"{self.spacing_mm[2]:.3g} mm"
        )

    def find_nearest_voxel_centre(self, point_lps_mm: Sequence[float]) -> Point:
        """Ties are broken in patient space, so the result is independent of the storage order."""
        index = np.rint(self.lps_to_index(np.add(point_lps_mm, _TIE_BREAK_MM)))
        return as_point(self.index_to_lps(np.clip(index, 0, np.array(self.shape_ijk) - 1)))


def compute_lower_median(values: Floats) -> Floats:
    """Reduce the first axis. Unlike `np.median`, the result is always one of the values."""
    return np.asarray(np.sort(values, axis=0)[(len(values) - 1) // 2])


def _find_missing_slices(gaps_mm: Floats) -> list[int]:
    """Return the indices of isolated wide gaps. A run of them is a change of slice spacing.

    >>> _find_missing_slices(np.array([1.0] * 3 + [2.0] + [1.0] * 6 + [2.0] * 8))
    [3]
    """
    padded = np.pad(gaps_mm, _GAP_WINDOW_SIZE, constant_values=compute_lower_median(gaps_mm))
    windows = np.lib.stride_tricks.sliding_window_view(padded, _GAP_WINDOW_SIZE)
    medians = compute_lower_median(windows.T)
    neighbours_mm = np.maximum(medians[: len(gaps_mm)], medians[_GAP_WINDOW_SIZE + 1 :])
    max_mm = np.minimum(_MAX_GAP_RATIO * neighbours_mm, MAX_SLICE_MM + 2 * _MAX_ROUNDING_MM)
    return np.flatnonzero(gaps_mm > max_mm).tolist()
