"""Outlines as masks on the scan's grid and as polylines."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import nibabel
lazy from contourpy import contour_generator

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.filesystem import write_atomically
from srrl_app.scan.base import Scan
from srrl_app.scan.cube import rasterize_outline
from srrl_app.scan.geometry import Geometry
from srrl_app.scoring.result import Result
from srrl_app.spatial.affine import Floats, build_affine, convert_affine_to_ras
from srrl_app.spatial.grid import OUTLINE_LEVEL, Cube

MARGIN_MM = 32.0
_XFORM_SCANNER_ANAT = 1  # NIfTI's code for patient coordinates


def write_outline_nifti(result: Result, scan: Scan, path: Path) -> None:
    """Write the mask on the scan's voxels around the nodule, in patient coordinates.

    NIfTI readers reject tilted or uneven slices, so for those it uses the outline's grid.
    """
    outline = result.outline
    if outline is None:
        raise SrrlError(ErrorCode.NO_OUTLINE, "There is no outline: the model found no nodule.")
    if _is_regular_grid(scan.geometry):
        mask, index_to_lps = _crop_mask(outline, scan.geometry)
    else:
        mask = (outline.values >= OUTLINE_LEVEL).astype(np.uint8)
        index_to_lps = build_affine(np.eye(3) * outline.voxel_mm, outline.origin_lps_mm)
    index_to_ras = convert_affine_to_ras(index_to_lps)
    image: Any = nibabel.Nifti1Image(mask.T, index_to_ras)  # type: ignore[no-untyped-call]
    image.set_qform(index_to_ras, _XFORM_SCANNER_ANAT)
    image.set_sform(index_to_ras, _XFORM_SCANNER_ANAT)
    image.header.set_xyzt_units("mm")
    with write_atomically(path) as temporary_path:
        image.to_filename(temporary_path)


def find_contours(outline: Cube, normal_axis: int, position_mm: float) -> list[Floats]:
    """Return closed LPS polylines of the outline at `position_mm` along `normal_axis`."""
    planes = np.moveaxis(outline.values.T, normal_axis, 0)
    index = (position_mm - outline.origin_lps_mm[normal_axis]) / outline.voxel_mm
    weights = np.maximum(1 - np.abs(np.arange(len(planes)) - index), 0)
    return [
        np.insert(line[:, ::-1], normal_axis, index, axis=1) * outline.voxel_mm
        + outline.origin_lps_mm
        for line in find_plane_contours(np.tensordot(weights, planes, 1))
    ]


def find_plane_contours(plane: Floats) -> list[Floats]:
    """Return closed polylines of (column, row) around the values above `OUTLINE_LEVEL`."""
    lines = contour_generator(z=np.pad(plane, 1), line_type="Separate").lines(OUTLINE_LEVEL)
    return [np.asarray(line) - 1 for line in lines]


def _is_regular_grid(geometry: Geometry) -> bool:
    steps = geometry.affine[:3, :3]
    directions = steps / np.linalg.norm(steps, axis=0)
    return geometry.is_even and np.allclose(directions.T @ directions, np.eye(3), atol=1e-4)


def _crop_mask(outline: Cube, geometry: Geometry) -> tuple[NDArray[np.uint8], Floats]:
    mask, start_ijk = rasterize_outline(outline, geometry)
    margin = np.ceil(MARGIN_MM / np.array(geometry.spacing_mm)).astype(int)
    low = np.maximum(start_ijk - margin, 0)
    high = np.minimum(start_ijk + margin + mask.shape[::-1], geometry.shape_ijk)
    before, after = start_ijk - low, high - start_ijk - mask.shape[::-1]
    crop = np.pad(mask, np.transpose([before, after])[::-1]).astype(np.uint8)
    return crop, build_affine(geometry.affine[:3, :3].T, geometry.index_to_lps(low))
