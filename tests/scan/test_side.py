"""The side of a point. Every variant is simulated from two real scans."""

import numpy as np
import pytest

from srrl_app.scan.anatomy.side import find_side
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.opening import open_scan
from srrl_app.spatial.affine import as_point, build_affine, transform_points
from tests.scan.builders import Volume, build_rotation

# Each side was read from the images.
SIDES_BY_SCAN = {
    "LIDC-IDRI-0003": {(-47.4, -30.2, -169.6): "right", (23.5, -47.6, -172.3): "left"},
    "NLST-101287-T0": {(4.1, 2.6, 1181.6): "left"},  # against the spine
}


@pytest.fixture(scope="module", params=SIDES_BY_SCAN)
def slab(request, data_directory):
    """The slices around the points, at half the resolution, and the side of each point."""
    scan, sides = open_scan(data_directory / "scans" / request.param), SIDES_BY_SCAN[request.param]
    k = round(scan.geometry.lps_to_index(next(iter(sides)))[2])
    hu = scan.read_hu(k - 6, k + 7, slice(None, None, 2), slice(None, None, 2))
    steps = scan.geometry.affine[:3, :3].T * [[2], [2], [1]]
    return Volume(hu, build_affine(steps, scan.geometry.index_to_lps((0, 0, k - 6)))), sides


def find_sides(volume, points, motion=None):
    motion = np.eye(4) if motion is None else motion
    scan = ArrayScan(volume.hu, motion @ volume.affine)
    return {point: find_side(scan, as_point(transform_points(motion, point))) for point in points}


def test_side_is_independent_of_origin_rotation_and_storage_order(slab):
    volume, sides = slab
    for degrees, shift_mm in ((0, 300), (0, -300), (30, 0), (-30, 0)):
        motion = build_affine(build_rotation(degrees).T, (shift_mm, 40, 0))
        assert find_sides(volume, sides, motion) == sides
    for order, flips in (((0, 1, 2), (0, 1)), ((1, 0, 2), (0,)), ((0, 2, 1), (2,))):
        assert find_sides(volume.reorient_axes(order, flips), sides) == sides
    off_centre = np.pad(volume.hu, ((0, 0), (0, 0), (0, 150)), constant_values=-1000)
    assert find_sides(volume.replace_values(off_centre), sides) == sides


def test_side_of_patient_rotated_against_header_is_never_wrong(slab):
    volume, sides = slab
    for degrees in (90, -90):
        actual = find_sides(volume, sides, build_affine(build_rotation(degrees).T, (0, 0, 0)))
        assert all(actual[point] in (side, None) for point, side in sides.items())


def test_side_of_single_lung_is_found(slab):
    volume, sides = slab
    point = next(point for point, side in sides.items() if side == "left")
    column = round(transform_points(np.linalg.inv(volume.affine), point)[0]) - 20
    is_tissue = volume.hu > -500
    is_body = np.maximum.accumulate(is_tissue, 2) & (np.arange(is_tissue.shape[2]) < column)
    filled = volume.replace_values(np.where(is_body & ~is_tissue, 20, volume.hu))
    assert find_sides(filled, [point]) == {point: "left"}


def test_side_is_unknown_without_anatomy(data_directory):
    cube = open_scan(next((data_directory / "lidc").rglob("*.nii.gz")))
    crop = open_scan(data_directory / "pairs" / "LIDC-IDRI-0132-a.nii.gz")
    blanks = [ArrayScan(np.full((3, 60, 60), hu), np.diag([5, 5, 2, 1])) for hu in (-1000, 0, 500)]
    for scan in (cube, crop, *blanks):
        centre = as_point(np.mean(scan.geometry.compute_bounds_lps_mm(), axis=0))
        assert find_side(scan, centre) is None
