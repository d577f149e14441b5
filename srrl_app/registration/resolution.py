"""Describe a scan's resolution, and resample a thin-slice scan onto a thick-slice scan's voxels."""

import numpy as np
lazy from scipy import ndimage

from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.base import Hu, Scan
from srrl_app.spatial.affine import Floats, build_affine, transform_points
from srrl_app.spatial.grid import AIR_HU
from srrl_app.vocabulary import Point

_MAX_CROP_SIDE_VOXELS = 128


def get_slice_mm(scan: Scan) -> float:
    """Return the slice thickness, or the spacing if that is larger or the thickness is unknown."""
    return max(scan.metadata.slice_mm or 0, *scan.geometry.spacing_mm)


def find_slice_normal(scan: Scan) -> Floats:
    """Return the unit vector in LPS along which `scan` has its lowest resolution."""
    spacing_mm = np.round(scan.geometry.spacing_mm, 2)
    steps = scan.geometry.affine[:3, :3].T
    directions: Floats = steps / np.linalg.norm(steps, axis=1, keepdims=True)
    # Isotropic voxels do not show the slice axis, so the one nearest to z is assumed.
    axis = max(range(3), key=lambda axis: (spacing_mm[axis], abs(directions[axis, 2])))
    return np.asarray(directions[axis])


def resample_to_thick_slices(
    thin: Scan, thick: Scan, transform: Floats, centre_lps: Point, radius_mm: float
) -> ArrayScan:
    """Return `thin` with the voxel grid and slice profile of `thick`, near `centre_lps`.

    `centre_lps` is on `thick`. `transform` is rigid, from the LPS of `thick` to that of `thin`.
    """
    geometry = thick.geometry
    spacing_mm = np.array(geometry.spacing_mm)
    spacing_mm *= np.ceil(2 * radius_mm / spacing_mm / _MAX_CROP_SIDE_VOXELS)
    steps = geometry.affine[:3, :3].T
    steps = steps * (spacing_mm / np.linalg.norm(steps, axis=1))[:, None]
    radii = np.ceil(radius_mm / spacing_mm).astype(int)
    affine = build_affine(steps, geometry.find_nearest_voxel_centre(centre_lps) - radii @ steps)
    indices_ijk = np.moveaxis(np.indices(2 * radii[::-1] + 1)[::-1], 0, -1)

    # The variances of slice profiles add, and `thin` already has one.
    width_mm = np.sqrt(get_slice_mm(thick) ** 2 - get_slice_mm(thin) ** 2)
    offsets_mm = np.outer((-1 / 3, 0, 1 / 3), width_mm * find_slice_normal(thick))
    points = transform_points(affine, indices_ijk) + offsets_mm[:, None, None, None]
    return ArrayScan(_sample_points(thin, transform_points(transform, points)).mean(axis=0), affine)


def _sample_points(scan: Scan, points_lps: Floats) -> Hu:
    """Interpolate linearly. Points outside `scan` give air."""
    indices = np.moveaxis(scan.geometry.lps_to_index(points_lps), -1, 0)
    size = np.array(scan.geometry.shape_ijk)
    start = np.clip(np.floor(indices.reshape(3, -1).min(axis=1)), 0, size - 1).astype(int)
    stop = np.clip(np.ceil(indices.reshape(3, -1).max(axis=1)), 0, size - 1).astype(int) + 1
    hu = scan.read_hu(start[2], stop[2], slice(start[1], stop[1]), slice(start[0], stop[0]))
    indices_kji = [indices[axis] - start[axis] for axis in (2, 1, 0)]
    values: Hu = ndimage.map_coordinates(
        np.maximum(hu, AIR_HU), indices_kji, order=1, mode="grid-constant", cval=AIR_HU
    )
    return values
