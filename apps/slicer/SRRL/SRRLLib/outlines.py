"""Conversion between the server's outline, on an isotropic grid, and a mask on a volume's grid."""

from __future__ import annotations

import base64
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from . import volumes
from .client import ClientError
from .volumes import Array

Outline = dict[str, Any]

_INSIDE, _SURFACE_THRESHOLD = 255, 127.5  # the range of an outline's values starts at 0
_MAX_SIDE_VOXELS = 128  # the server's limit
_MIN_VOXEL_MM = 0.35
_MAX_COARSENED_VOXEL_MM = 1.5
_SUPERSAMPLING = 3  # odd, so that no partial volume equals the threshold


@dataclass(frozen=True)
class Grid:
    values: Array  # [k, j, i]
    index_to_lps: Array

    def list_corners(self, padding_voxels: float) -> Array:
        limits = [(-padding_voxels, size - 1 + padding_voxels) for size in self.values.shape[::-1]]
        return _transform_points(self.index_to_lps, np.array([*itertools.product(*limits)]))

    def resample_values(self, index_to_lps: Array, shape: Any, is_linear: bool) -> Array:
        """Points outside the grid are 0."""
        values = np.pad(self.values, 1)
        image = vtk.vtkImageData()
        image.SetDimensions(*values.shape[::-1])
        image.SetOrigin(-1, -1, -1)
        image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(values.ravel(), deep=True))
        reslice = vtk.vtkImageReslice()
        reslice.SetInputData(image)
        axes = np.linalg.solve(self.index_to_lps, index_to_lps)
        reslice.SetResliceAxes(slicer.util.vtkMatrixFromArray(axes))
        reslice.SetOutputOrigin(0, 0, 0)
        reslice.SetOutputSpacing(1, 1, 1)
        reslice.SetOutputExtent(*(limit for size in shape[::-1] for limit in (0, int(size) - 1)))
        if is_linear:
            reslice.SetInterpolationModeToLinear()
        reslice.Update()
        return _get_image_values(reslice.GetOutput()).copy()


def create_labelmap(outline: Outline | None, index_to_lps: Array) -> Any:
    """Return the voxels whose centres are inside `outline`, on the grid of `index_to_lps`."""
    labelmap = slicer.vtkOrientedImageData()
    if outline:
        grid = _decode_outline(outline)
        start, shape = _find_bounding_box(grid.list_corners(1), index_to_lps)
        mask = _rasterize_grid(grid, _shift_origin(index_to_lps, start), shape)
        labelmap.SetExtent(*np.column_stack([start, start + shape[::-1] - 1]).ravel().tolist())
        labelmap.GetPointData().SetScalars(numpy_support.numpy_to_vtk(mask.ravel(), deep=True))
    labelmap.SetImageToWorldMatrix(volumes.convert_matrix_to_ras(index_to_lps))
    return labelmap


def read_mask(labelmap: Any, label_value: int) -> Grid | None:
    """Return the voxels of `label_value`, cropped to their bounding box, or None if it has none."""
    if labelmap is None or labelmap.IsEmpty() or not labelmap.GetPointData().GetScalars():
        return None
    matrix = vtk.vtkMatrix4x4()
    labelmap.GetImageToWorldMatrix(matrix)
    to_lps = _shift_origin(volumes.convert_matrix_to_lps(matrix), labelmap.GetExtent()[::2])
    is_inside = _get_image_values(labelmap) == label_value
    return _crop_grid(Grid(is_inside.astype(np.uint8), to_lps)) if is_inside.any() else None


def is_same_mask(first: Grid | None, second: Grid | None) -> bool:
    if first is None or second is None:
        return first is second
    is_same_position = np.allclose(first.index_to_lps, second.index_to_lps, 0, 1e-3)
    return bool(is_same_position and np.array_equal(first.values, second.values))


def build_corrected_outline(outline: Outline | None, mask: Grid | None) -> Outline:
    """Return `outline`, changed to `mask` in and beside the voxels where the two differ.

    Elsewhere it keeps its subvoxel surface: on thick slices, a mask alone would change the volume
    by more than a small correction does. Changed voxels contribute their partial volumes, whereas
    interpolation would shrink them.
    """
    if mask is None:
        raise ClientError("An outline cannot be empty. To remove the nodule, press Delete.")
    original = _decode_outline(outline) if outline else Grid(np.zeros((1, 1, 1)), mask.index_to_lps)
    corners = np.vstack([mask.list_corners(1), original.list_corners(1)])
    to_lps, shape = _choose_output_grid(corners, outline)

    start, mask_shape = _find_bounding_box(corners, mask.index_to_lps)
    mask_to_lps = _shift_origin(mask.index_to_lps, start)
    edited = mask.resample_values(mask_to_lps, mask_shape, is_linear=False)
    is_changed = _dilate_mask(edited != _rasterize_grid(original, mask_to_lps, mask_shape))
    is_changed |= 1 - _dilate_mask(edited)  # a part that the mask does not show cannot be erased
    changed_fraction = _compute_partial_volumes(Grid(is_changed, mask_to_lps), to_lps, shape)
    edited_fraction = _compute_partial_volumes(
        Grid(edited & is_changed, mask_to_lps), to_lps, shape
    )
    values = original.resample_values(to_lps, shape, is_linear=True) * (1 - changed_fraction)
    values = np.rint(values + edited_fraction * _INSIDE).clip(0, _INSIDE).astype(np.uint8)
    if values.max() < _SURFACE_THRESHOLD:
        raise ClientError("The outline is too small to measure.")
    cropped = _crop_grid(Grid(values, to_lps))
    return {
        "origin_lps_mm": cropped.index_to_lps[:3, 3].tolist(),
        "voxel_mm": float(to_lps[0, 0]),
        "shape_zyx": list(cropped.values.shape),
        "values": base64.b64encode(cropped.values.tobytes()).decode(),
    }


def _choose_output_grid(corners_lps: Array, outline: Outline | None) -> tuple[Array, Array]:
    """Return the finest grid that fits. It is aligned with `outline`, to interpolate it exactly."""
    origin, original_mm = (outline["origin_lps_mm"], outline["voxel_mm"]) if outline else (0, 1.0)
    for voxel_mm in (original_mm * 2.0**exponent for exponent in range(-3, 3)):
        to_lps = _build_isotropic_affine(origin, voxel_mm)
        start, shape = _find_bounding_box(corners_lps, to_lps)
        is_allowed = _MIN_VOXEL_MM <= voxel_mm <= max(original_mm, _MAX_COARSENED_VOXEL_MM)
        if is_allowed and shape.max() <= _MAX_SIDE_VOXELS:
            return _shift_origin(to_lps, start), shape
    raise ClientError("The outline is too large. Erase any paint that is far from the nodule.")


def _compute_partial_volumes(mask: Grid, index_to_lps: Array, shape: Array) -> Array:
    offsets = (np.arange(_SUPERSAMPLING) + 0.5) / _SUPERSAMPLING - 0.5
    counts = np.zeros(shape, np.uint8)
    for offset in itertools.product(offsets, repeat=3):
        counts += mask.resample_values(_shift_origin(index_to_lps, offset), shape, is_linear=False)
    return counts / _SUPERSAMPLING**3


def _dilate_mask(mask: Array) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(mask, 1), (3, 3, 3))
    return np.asarray(windows.any(axis=(3, 4, 5)), np.uint8)


def _decode_outline(outline: Outline) -> Grid:
    values = np.frombuffer(base64.b64decode(outline["values"]), np.uint8)
    to_lps = _build_isotropic_affine(outline["origin_lps_mm"], outline["voxel_mm"])
    return Grid(values.reshape(outline["shape_zyx"]).astype(np.float32), to_lps)


def _rasterize_grid(grid: Grid, index_to_lps: Array, shape: Array) -> Array:
    values = grid.resample_values(index_to_lps, shape, is_linear=True)
    return (values >= _SURFACE_THRESHOLD).astype(np.uint8)


def _crop_grid(grid: Grid) -> Grid:
    indices = np.argwhere(grid.values)
    start, stop = indices.min(axis=0), indices.max(axis=0) + 1
    values = grid.values[tuple(map(slice, start, stop))]
    return Grid(values.copy(), _shift_origin(grid.index_to_lps, start[::-1]))


def _find_bounding_box(points_lps: Array, index_to_lps: Array) -> tuple[Array, Array]:
    """Return the first index (i, j, k) and the shape (k, j, i)."""
    indices = _transform_points(np.linalg.inv(index_to_lps), points_lps)
    start, last = np.floor(indices.min(axis=0)), np.ceil(indices.max(axis=0))
    return start.astype(int), (last - start + 1).astype(int)[::-1]


def _build_isotropic_affine(origin_lps: Any, voxel_mm: float) -> Array:
    affine = np.diag([voxel_mm, voxel_mm, voxel_mm, 1.0])
    affine[:3, 3] = origin_lps
    return affine


def _shift_origin(index_to_lps: Array, start_ijk: Any) -> Array:
    shifted = index_to_lps.copy()
    shifted[:, 3] = index_to_lps @ [*start_ijk, 1]
    return shifted


def _transform_points(affine: Array, points: Array) -> Array:
    return np.asarray(points @ affine[:3, :3].T + affine[:3, 3])


def _get_image_values(image: Any) -> Array:
    values = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars())
    return np.asarray(values.reshape(image.GetDimensions()[::-1]))
