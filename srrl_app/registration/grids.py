"""Read, resample and filter isotropic grids for registration. NaN marks an invalid voxel."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from srrl_app.scan.base import Hu, Scan
from srrl_app.spatial.affine import Floats, as_point, get_box_corners, transform_points
from srrl_app.spatial.grid import AIR_HU, Cube, build_grid_points

_IDENTITY = np.eye(4)
_MAX_HU = 400.0
_TISSUE_HU = -100.0
_MAX_LUNG_HU = -500.0
_MAX_VESSEL_WIDTH_MM = 7.5
_SLICES_PER_BATCH = 32


def read_grid(
    scan: Scan, centre_lps: ArrayLike, radius_mm: ArrayLike, voxel_mm: float = 1.5
) -> Cube:
    """Return HU in a box, clipped to the scan's bounds. Reads about one slice per `voxel_mm`."""
    geometry = scan.geometry
    box = [np.subtract(centre_lps, radius_mm), np.add(centre_lps, radius_mm)]
    low, high = np.clip(box, *geometry.compute_bounds_lps_mm())
    shape_xyz = np.maximum((high - low) // voxel_mm, 1).astype(int)
    origin = (low + high - (shape_xyz - 1) * voxel_mm) / 2
    grid = Cube(np.empty(shape_xyz[::-1], np.float32), as_point(origin), voxel_mm)

    size = np.array(geometry.shape_ijk)
    steps = np.clip(np.rint(voxel_mm / np.array(geometry.spacing_mm)), 1, size).astype(int)
    corners = geometry.lps_to_index(get_box_corners(low, high))
    start = np.clip(np.floor(corners.min(axis=0)), 0, size - steps).astype(int)
    start[2] -= start[2] % steps[2]  # so that overlapping grids decode the same slices
    stop = np.clip(np.ceil(corners.max(axis=0)).astype(int) + 1, start + steps, size)
    binned = _read_binned_slices(scan, start, stop, steps)

    indices = geometry.lps_to_index(compute_positions_lps(grid))
    bins = np.moveaxis((indices - start - (steps - 1) / 2 * (1, 1, 0)) / steps, -1, 0)[::-1]
    values = ndimage.map_coordinates(binned, bins, order=1, mode="nearest")
    values[((indices < -0.5) | (indices > size - 0.5)).any(axis=-1)] = np.nan
    return replace(grid, values=values)


def _read_binned_slices(
    scan: Scan, start: NDArray[np.intp], stop: NDArray[np.intp], steps: NDArray[np.intp]
) -> Hu:
    """Return every `steps[2]`th slice, averaged over bins of `steps[:2]` pixels."""
    columns, rows, _ = (stop - start) // steps
    column_span = slice(start[0], start[0] + columns * steps[0])
    row_span = slice(start[1], start[1] + rows * steps[1])
    ks = range(start[2], stop[2], steps[2])
    batches = []
    for offset in range(0, len(ks), _SLICES_PER_BATCH):
        hu = scan.read_slices(ks[offset : offset + _SLICES_PER_BATCH], row_span, column_span)
        hu.clip(AIR_HU, _MAX_HU, out=hu)
        row_means = hu.reshape(len(hu), rows, steps[1], -1).mean(axis=2)
        batches.append(row_means.reshape(len(hu), rows, columns, steps[0]).mean(axis=3))
    return np.concatenate(batches)


def compute_positions_lps(grid: Cube) -> Floats:
    return build_grid_points(grid.origin_lps_mm, grid.values.shape, grid.voxel_mm)


def resample_grid(
    source: Cube, target: Cube, transform: Floats = _IDENTITY, padding_voxels: int = 0
) -> Cube:
    """Sample `source` on the padded grid of `target`. `transform` maps `target` to `source`."""
    origin = np.array(target.origin_lps_mm) - padding_voxels * target.voxel_mm
    matrix = transform[2::-1, 2::-1] * target.voxel_mm / source.voxel_mm
    offset = (transform_points(transform, origin) - source.origin_lps_mm)[::-1] / source.voxel_mm
    shape = tuple(np.add(target.values.shape, 2 * padding_voxels))
    values = ndimage.affine_transform(source.values, matrix, offset, shape, order=1, cval=np.nan)
    return Cube(values, as_point(origin), target.voxel_mm)


def crop_grid(grid: Cube, centre_lps: ArrayLike, radius_mm: float, stride: int = 1) -> Cube:
    centre = np.subtract(centre_lps, grid.origin_lps_mm) / grid.voxel_mm
    low = np.maximum(np.rint(centre - radius_mm / grid.voxel_mm), 0).astype(int)
    high = np.rint(centre + radius_mm / grid.voxel_mm).astype(int) + 1
    box = tuple(slice(start, stop, stride) for start, stop in zip(low, high, strict=True))
    origin = as_point(low * grid.voxel_mm + grid.origin_lps_mm)
    return Cube(grid.values[box[::-1]], origin, grid.voxel_mm * stride)


def smooth_grid(grid: Cube, sigma_mm: float) -> Cube:
    """Apply a Gaussian filter, normalized over the valid voxels."""
    is_valid = np.isfinite(grid.values)
    sigma = sigma_mm / grid.voxel_mm
    values = ndimage.gaussian_filter(np.nan_to_num(grid.values), sigma, truncate=2.5)
    if not is_valid.all():
        weights = ndimage.gaussian_filter(is_valid.astype(np.float32), sigma, truncate=2.5)
        values /= np.where(is_valid, weights, np.nan)
    return replace(grid, values=values)


def extract_vessels(grid: Cube) -> Cube:
    """Apply a top-hat filter inside the lung. The chest wall slides, so it becomes invalid."""
    width = 2 * round((_MAX_VESSEL_WIDTH_MM / grid.voxel_mm - 1) / 2) + 1
    hu = np.minimum(np.nan_to_num(grid.values, nan=_TISSUE_HU), _TISSUE_HU)
    # Without the padding, a thin section of wall at the grid's border would pass the filter.
    padded = np.pad(hu, width, constant_values=_TISSUE_HU)
    background = ndimage.grey_opening(padded, width)[(slice(width, -width),) * 3]
    is_invalid = ndimage.binary_dilation(background > _MAX_LUNG_HU) | np.isnan(grid.values)
    # The square root keeps one bright vessel from dominating many faint ones.
    return replace(grid, values=np.where(is_invalid, np.nan, np.sqrt(hu - background + 50)))


def mask_grid(grid: Cube, mask: Cube) -> Cube:
    """Return `grid` with NaN where `mask` is positive."""
    return replace(grid, values=np.where(resample_grid(mask, grid).values > 0, np.nan, grid.values))
