"""Load the outlined nodules and the whole scans as volumes of 1 mm voxels."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import ndimage

from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.base import Scan
from srrl_app.scan.cube import cut_cube
from srrl_app.scan.opening import open_scan
from srrl_app.spatial.affine import as_point
from srrl_app.spatial.grid import Cube
from srrl_app.vocabulary import Point

NODULE_CUBE_VOXELS, WHOLE_SCAN_CUBE_VOXELS = 50, 340
OTHER_MARKS_NAME = "other-marks.csv"


@dataclass(frozen=True)
class Volume:
    path: Path
    cube: Cube  # HU
    nodule_distance_mm: NDArray[np.float32]  # from each voxel to the nearest annotated nodule


@dataclass(frozen=True)
class Nodule:
    volume: Volume
    mask: NDArray[np.bool_]  # on the volume's grid
    row: dict[str, Any]  # of the nodule table


def load_nodules(table: Path, folds: Collection[int]) -> list[Nodule]:
    """Nodule-free points avoid the person's other nodules, and those that any reader outlined."""
    rows, marks = pd.read_csv(table), pd.read_csv(table.with_name(OTHER_MARKS_NAME))
    marks["radius_mm"] = marks.diameter_mm.fillna(0).clip(lower=0) / 2
    marks = marks[marks.kind != "point"]
    nodules = []
    for row in rows[rows.fold.isin(folds)].to_dict("records"):
        scan = open_scan(table.parent / row["scan"])
        cube = _cut_centered_cube(scan, NODULE_CUBE_VOXELS)
        mask_ijk = np.asarray(nibabel.Nifti1Image.from_filename(table.parent / row["mask"]).dataobj)
        mask_scan = ArrayScan(mask_ijk.T, scan.geometry.affine)
        mask = _cut_centered_cube(mask_scan, NODULE_CUBE_VOXELS).values > 0.5
        others = rows[(rows.person_id == row["person_id"]) & (rows.nodule_id != row["nodule_id"])]
        others = others.assign(radius_mm=others.long_axis_mm / 2)
        spheres = pd.concat([others, marks[marks.nodule_id == row["nodule_id"]]])
        distance = _compute_distance_mm(cube, spheres)
        distance = np.minimum(distance, ndimage.distance_transform_edt(~mask), dtype=np.float32)
        nodules.append(Nodule(Volume(table.parent / row["scan"], cube, distance), mask, row))
    return nodules


def load_whole_scans(table: Path, data_directory: Path, folds: Collection[int]) -> list[Volume]:
    """`table` has one bounding sphere for every nodule of each scan."""
    rows = pd.read_csv(table)
    volumes = []
    for name, spheres in rows[rows.fold.isin(folds)].groupby("scan"):
        path = data_directory / str(name)
        cube = _cut_centered_cube(open_scan(path), WHOLE_SCAN_CUBE_VOXELS)
        volumes.append(Volume(path, cube, _compute_distance_mm(cube, spheres)))
    return volumes


def convert_cube_index_to_lps(cube: Cube, index_zyx: NDArray[Any]) -> Point:
    return as_point(cube.origin_lps_mm + index_zyx[::-1] * cube.voxel_mm)


def _cut_centered_cube(scan: Scan, voxels: int) -> Cube:
    last_index = np.subtract(scan.geometry.shape_ijk, 1)
    return cut_cube(scan, as_point(scan.geometry.index_to_lps(last_index / 2) + 0.5), voxels, 1.0)


def _compute_distance_mm(cube: Cube, spheres: pd.DataFrame) -> NDArray[np.float32]:
    """Return the signed distance from each voxel to the nearest sphere's surface."""
    x, y, z = (np.arange(len(cube.values), dtype=np.float32) + o for o in cube.origin_lps_mm)
    distance = np.full(cube.values.shape, np.inf, np.float32)
    for sphere in spheres.to_dict("records"):
        squares_zy = (z - sphere["z"])[:, None, None] ** 2 + (y - sphere["y"])[:, None] ** 2
        center_distance = np.sqrt(squares_zy + (x - sphere["x"]) ** 2)
        np.minimum(distance, center_distance - sphere["radius_mm"], out=distance)
    return distance
