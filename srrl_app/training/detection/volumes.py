"""Load the cubes and the whole lungs, with every mark, as the detector sees a scan."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from srrl_app.cohort.marked_scans import MarkedScan, list_marked_scans
from srrl_app.detection.lungs import CELL_MM, find_lungs
from srrl_app.detection.volume import MAX_HU, Levels, Volume, resample_scan, rescale_levels
from srrl_app.model.config import COARSE_SCALE
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.base import Scan
from srrl_app.scan.opening import open_scan
from srrl_app.spatial.affine import Floats
from srrl_app.spatial.grid import AIR_HU

NODULE, DISPUTED, POINT = range(3)  # the last column of `TrainingVolume.marks`
_KINDS = {"nodule": NODULE, "disputed": DISPUTED}
_POINT_DIAMETER_MM = 3.0
_MIN_COARSE_DIAMETER_MM = 20.0
# The cubes have steps of 8 HU and the lungs of 16. With one step, it cannot identify the set.
_COMMON_STEP_HU = 32


@dataclass(frozen=True)
class TrainingVolume:
    """Lengths are in voxels. A coarse volume is a whole scan at `COARSE_SCALE` millimetres."""

    fold: int
    levels: Levels
    marks: Floats  # rows of z, y, x, diameter and kind; a cube's own nodule is first
    lung_points: Floats  # rows of z, y, x
    mask: NDArray[np.bool_] | None = None  # of a cube's own nodule, dilated by one voxel
    is_coarse: bool = False


def load_training_volumes(data_directory: Path) -> list[TrainingVolume]:
    marked_scans = [scan for scan in list_marked_scans(data_directory) if scan.path.is_file()]
    return [volume for marked in marked_scans for volume in iter_training_volumes(marked)]


def iter_training_volumes(marked: MarkedScan) -> Iterator[TrainingVolume]:
    scan = open_scan(marked.path)
    volume = resample_scan(_quantize_scan(scan))
    marks = np.array(
        [
            [
                *volume.convert_to_indices(mark.point_lps),
                mark.diameter_mm or _POINT_DIAMETER_MM,
                _KINDS.get(mark.kind, POINT),
            ]
            for mark in marked.marks
        ]
    ).reshape(-1, 5)
    lungs = find_lungs(volume.levels)
    lung_points = np.argwhere(lungs.mask) * CELL_MM + lungs.origin
    mask = _load_mask(marked.mask_path, scan) if marked.mask_path else None
    yield TrainingVolume(marked.fold, volume.levels, marks, lung_points, mask)
    if mask is None:
        levels, origin = rescale_levels(volume.levels, COARSE_SCALE)
        marks = marks[marks[:, 4] != POINT]
        marks[marks[:, 3] < _MIN_COARSE_DIAMETER_MM, 4] = DISPUTED
        marks[:, :4] = (marks[:, :4] - [*origin, 0]) / COARSE_SCALE
        lung_points = (lung_points[::16] - origin) / COARSE_SCALE
        yield TrainingVolume(marked.fold, levels, marks, lung_points, None, True)


def _quantize_scan(scan: Scan) -> Scan:
    hu = scan.read_hu(0, scan.geometry.shape_ijk[2]).clip(AIR_HU, MAX_HU)
    hu = (hu - AIR_HU) // _COMMON_STEP_HU * _COMMON_STEP_HU + AIR_HU + _COMMON_STEP_HU / 3
    return ArrayScan(hu, scan.geometry.affine)


def _load_mask(path: Path, scan: Scan) -> NDArray[np.bool_]:
    mask_kji = np.asarray(nibabel.Nifti1Image.from_filename(path).dataobj).T > 0
    volume: Volume = resample_scan(ArrayScan(np.where(mask_kji, 0, AIR_HU), scan.geometry.affine))
    return np.asarray(ndimage.binary_dilation(volume.levels > volume.levels.max() / 2))
