"""Resampling between a scan's voxel grid and cubes in patient space, for training and scoring."""

import numpy as np
from numpy.typing import NDArray
lazy from scipy.ndimage import spline_filter

from srrl_app.scan.base import Hu, Scan
from srrl_app.scan.geometry import Geometry
from srrl_app.spatial.affine import Floats, as_point, get_box_corners
from srrl_app.spatial.grid import AIR_HU, OUTLINE_LEVEL, Cube, build_grid_points
from srrl_app.spatial.interpolation import (
    Interpolation,
    InterpolationWeights,
    sample_grid,
    sample_points,
)
from srrl_app.vocabulary import Point

_SPLINE_MARGIN_VOXELS = 8  # beyond it, a voxel's weight in the spline is below 1e-4
_ALIGNMENT_TOLERANCE_VOXELS = 1e-3  # maximum off-axis drift across an axis-aligned cube


def cut_cube(
    scan: Scan,
    centre_lps_mm: Point,
    voxels: int,
    voxel_mm: float,
    interpolation: Interpolation = "linear",
) -> Cube:
    """Resample HU so that voxel `voxels // 2` of each axis lies at `centre_lps_mm`.

    Values below `AIR_HU`, such as padding, are clipped first. Points outside the scan are air.
    """
    geometry = scan.geometry
    offsets_mm = (np.arange(voxels) - voxels // 2) * voxel_mm
    centre = np.array(centre_lps_mm, dtype=float)
    origin = centre + offsets_mm[0]
    # Indices (k, j, i) along three lines through the centre, in the order z, y, x.
    lines = geometry.lps_to_index(centre + offsets_mm[:, None] * np.eye(3)[::-1, None])[..., ::-1]
    is_varying = np.ptp(lines, axis=1) > _ALIGNMENT_TOLERANCE_VOXELS
    if (is_varying.sum(axis=0) == 1).all() and (is_varying.sum(axis=1) == 1).all():
        line_by_axis = is_varying.argmax(axis=0)
        indices_kji = [lines[line, :, axis] for axis, line in enumerate(line_by_axis)]
        values = _sample_scan(scan, indices_kji, interpolation).transpose(np.argsort(line_by_axis))
    else:
        indices = geometry.lps_to_index(build_grid_points(origin, (voxels,) * 3, voxel_mm))
        values = _sample_scan(scan, [indices[..., axis] for axis in (2, 1, 0)], interpolation)
    return Cube(np.ascontiguousarray(values), as_point(origin), voxel_mm)


def compute_outside_fraction(scan: Scan, cube: Cube) -> float:
    """Return the fraction of `cube` that lies outside `scan`, and was padded with air."""
    origin = np.array(cube.origin_lps_mm)
    far_corner = origin + (np.array(cube.values.shape[::-1]) - 1) * cube.voxel_mm
    if scan.geometry.contains_points(get_box_corners(origin, far_corner)).all():
        return 0.0
    points = build_grid_points(origin, cube.values.shape, cube.voxel_mm)
    return 1 - float(scan.geometry.contains_points(points).mean())


def rasterize_outline(
    outline: Cube, geometry: Geometry
) -> tuple[NDArray[np.bool_], tuple[int, int, int]]:
    """Return a mask indexed [k, j, i] on a crop of the scan's grid, and the crop's first (i, j, k).

    An outline that contains no voxel centre is assigned the voxel nearest to its centroid.
    """
    origin = np.array(outline.origin_lps_mm)
    inside_xyz = np.argwhere(outline.values >= OUTLINE_LEVEL)[:, ::-1]
    if len(inside_xyz):
        box = get_box_corners(inside_xyz.min(axis=0) - 1, inside_xyz.max(axis=0) + 1)
    else:
        box = np.array([outline.values.shape[::-1]]) / 2
    corners = geometry.lps_to_index(origin + box * outline.voxel_mm)
    last_index = np.array(geometry.shape_ijk) - 1
    start = np.clip(np.floor(corners.min(axis=0)), 0, last_index).astype(int)
    stop = np.clip(np.ceil(corners.max(axis=0)), 0, last_index).astype(int) + 1
    points = geometry.index_to_lps(build_grid_points(start, tuple(stop - start)[::-1], 1.0))
    mask = sample_outline(outline, points) >= OUTLINE_LEVEL
    if len(inside_xyz) and not mask.any():
        centroid = geometry.lps_to_index(origin + inside_xyz.mean(axis=0) * outline.voxel_mm)
        mask[tuple((np.clip(np.rint(centroid), start, stop - 1).astype(int) - start)[::-1])] = True
    return mask, tuple(start.tolist())


def sample_outline(outline: Cube, points_lps: Floats) -> NDArray[np.float32]:
    """Interpolate linearly at points with shape (..., 3). The value outside the cube is 0."""
    padded = np.pad(outline.values, [(1, 2)] * 3)
    indices_zyx = ((points_lps - outline.origin_lps_mm) / outline.voxel_mm + 1)[..., ::-1]
    indices_zyx = np.clip(indices_zyx, 0, np.array(padded.shape) - 2)
    weights = [InterpolationWeights.from_indices(indices_zyx[..., axis]) for axis in range(3)]
    return sample_points(padded, weights)


def _sample_scan(scan: Scan, indices_kji: list[Floats], interpolation: Interpolation) -> Hu:
    scan.geometry.require_no_missing_slice(indices_kji[0].min(), indices_kji[0].max())
    is_separable = indices_kji[0].ndim == 1
    margin = _SPLINE_MARGIN_VOXELS if interpolation == "spline" else 0
    axes = [
        InterpolationWeights.from_indices(indices.clip(-1 - margin, size + margin), interpolation)
        for indices, size in zip(indices_kji, scan.geometry.shape_ijk[::-1], strict=True)
    ]
    box_indices = [axis.get_index_range(margin) for axis in axes]
    if is_separable and interpolation == "linear":
        box_indices[0] = axes[0].get_weighted_indices()  # a coarse cube need not decode every slice
    box = _read_padded_box(scan, box_indices)
    if interpolation == "spline":
        box = spline_filter(box, output=np.float32)
    axes = [axis.crop_to_indices(indices) for axis, indices in zip(axes, box_indices, strict=True)]
    return sample_grid(box, axes) if is_separable else sample_points(box, axes)


def _read_padded_box(scan: Scan, indices_kji: list[NDArray[np.intp]]) -> Hu:
    """Read HU at ascending indices, consecutive in j and i. Indices outside the scan give air."""
    inside = tuple(
        slice(*np.searchsorted(indices, [0, size]))
        for indices, size in zip(indices_kji, scan.geometry.shape_ijk[::-1], strict=True)
    )
    ks, js, is_ = (indices[span] for indices, span in zip(indices_kji, inside, strict=True))
    box = np.full([len(indices) for indices in indices_kji], AIR_HU, np.float32)
    if len(ks) and len(js) and len(is_):
        hu = scan.read_slices(ks.tolist(), slice(js[0], js[-1] + 1), slice(is_[0], is_[-1] + 1))
        np.maximum(hu, AIR_HU, out=box[inside])
    return box
