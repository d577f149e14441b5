"""Check `find_side` at every mark, against the lungs' connected components in three dimensions.

python -m benchmarks.side $SRRL_DATA
"""

import argparse
import csv
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from srrl_app.scan.anatomy.side import find_side
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.base import Scan
from srrl_app.scan.opening import open_scan
from srrl_app.spatial.affine import Floats, as_point, transform_points
from srrl_app.vocabulary import Point, Side

Array = NDArray[Any]
SIDES: tuple[Side, Side] = ("right", "left")
_WHOLE_SCAN_POINTS = {"NLST-101287-T0": [(4.1, 2.6, 1181.6)]}
_MAX_EROSION_COUNT = 12


def label_lungs(hu: Array, affine: Floats) -> Array:
    """Return 1 for the right lung and 2 for the left: erode until they separate, then regrow."""
    air = hu < -500
    labels, _ = ndimage.label(ndimage.binary_opening(air, iterations=2))
    outside = np.isin(labels, np.union1d(labels[:, [0, -1]], labels[..., [0, -1]])) & (labels > 0)
    air &= ~ndimage.binary_dilation(outside, iterations=3)
    core = air = ndimage.binary_closing(air) & (ndimage.uniform_filter(hu, 3) < -400)
    for _ in range(_MAX_EROSION_COUNT):
        core = ndimage.binary_erosion(core)
        labels, _ = ndimage.label(core)
        sizes = np.bincount(labels.ravel())[1:]
        largest = np.argsort(sizes)[::-1][:2]
        if sizes[largest[-1]] > 0.3 * sizes[largest[0]] and len(largest) == 2:
            break
    masks = [labels == label + 1 for label in largest]
    masks.sort(key=lambda mask: transform_points(affine, np.argwhere(mask).mean(0)[::-1])[0])
    lungs = (masks[0] + 2 * masks[1]).astype(np.int8)
    for _ in range(_MAX_EROSION_COUNT):
        lungs = np.where(air & (lungs == 0), ndimage.maximum_filter(lungs, 3), lungs)
    return lungs


def iter_outcomes(scan: Scan, points: list[Point]) -> Iterator[tuple[str, str]]:
    """Yield (variant, outcome). The variants are simulated from a copy with voxels of 2 mm."""
    steps = np.maximum(np.rint(2 / np.array(scan.geometry.spacing_mm)), 1).astype(int)
    ks = range(0, scan.geometry.shape_ijk[2], steps[2])
    hu = scan.read_slices(ks, slice(None, None, steps[1]), slice(None, None, steps[0]))
    affine = scan.geometry.affine @ np.diag([*steps, 1])
    lungs = label_lungs(hu, affine)
    lung_kji = np.argwhere(lungs)[::5]
    lung_points = transform_points(affine, lung_kji[:, ::-1])
    nearest = [np.square(lung_points - point).sum(axis=1).argmin() for point in points]
    expected = [SIDES[label - 1] for label in lungs[*lung_kji[nearest].T]]

    flip = np.array([[-1, 0, 0, hu.shape[2] - 1], [0, -1, 0, hu.shape[1] - 1], *np.eye(4)[2:]])
    variants: dict[str, tuple[Scan, Floats]] = {
        "original": (scan, np.eye(4)),
        "stored prone": (ArrayScan(hu[:, ::-1, ::-1], affine @ flip), np.eye(4)),
    }
    for degrees in (0, 25, 90, 180):
        sin, cos = math.sin(math.radians(degrees)), math.cos(math.radians(degrees))
        motion = np.array([[cos, -sin, 0, 200], [sin, cos, 0, -90], [0, 0, 1, 33], [0, 0, 0, 1]])
        variants[f"shifted, rotated by {degrees}"] = ArrayScan(hu, motion @ affine), motion
    one_lung_scans = {
        side: ArrayScan(np.where(_dilate_lung(lungs, 2 - index), np.maximum(hu, 20), hu), affine)
        for index, side in enumerate(SIDES)
    }
    for point, side in zip(points, expected, strict=True):
        variants["other lung airless"] = one_lung_scans[side], np.eye(4)
        for name, (variant, motion) in variants.items():
            actual = find_side(variant, as_point(transform_points(motion, point)))
            yield name, "unknown" if actual is None else "correct" if actual == side else "wrong"


def _dilate_lung(lungs: Array, label: int) -> Array:
    return np.asarray((ndimage.maximum_filter(lungs == label, 3)) & (lungs != 3 - label))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    directory = parser.parse_args().data_directory
    points = defaultdict[str, list[Point]](list, _WHOLE_SCAN_POINTS)
    with (directory / "lungs" / "marks.csv").open() as file:
        for row in csv.DictReader(file):
            points[row["person_id"]].append(as_point([float(row[axis]) for axis in "xyz"]))
    counts = defaultdict[str, Counter[str]](Counter)
    for name, scan_points in points.items():
        path = directory / "lungs" / f"{name}.nii.gz"
        scan = open_scan(path if path.exists() else directory / "scans" / name)
        for variant, outcome in iter_outcomes(scan, scan_points):
            counts[variant][outcome] += 1
    for variant, outcomes in counts.items():
        print(f"{variant}: {dict(outcomes)}")


if __name__ == "__main__":
    main()
