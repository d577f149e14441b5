"""Any axis order, flip, origin and container gives the same voxels, score and outline."""

from itertools import combinations, permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.cube import compute_outside_fraction, cut_cube, rasterize_outline
from srrl_app.scan.geometry import Geometry
from srrl_app.scan.opening import open_scan
from srrl_app.spatial.grid import Cube
from tests.scan import builders
from tests.scan.builders import (
    NODULE,
    Volume,
    build_rotation,
    create_clean_volume,
    render_transformed_volume,
)
from tests.scan.cases_volumes import FORMATS
from tests.scan.interfaces import (
    assert_same_result,
    cut_nodule_cube,
    read_nodule_cube,
    score_by_command,
    score_by_rest,
)

ORIENTATIONS = [
    (order, flips)
    for order in permutations(range(3))
    for count in range(4)
    for flips in combinations(range(3), count)
]
CONTAINERS = {
    **FORMATS,
    "dicom": lambda directory, volume: builders.write_dicom(
        directory, builders.create_dicom_slices(volume)
    ),
}


def create_array_scan(volume):
    return ArrayScan(volume.hu, volume.affine)


def create_ellipsoid_outline(radius_mm, centre=NODULE):
    offsets = np.stack(np.indices((32, 32, 32))[::-1], axis=-1) - 16
    values = np.clip(radius_mm - np.linalg.norm(offsets * (1, 1.2, 1.4), axis=-1) + 0.5, 0, 1)
    return Cube(values.astype("f4"), tuple(np.subtract(centre, 16)), 1.0)


def rasterize_to_points(outline, geometry):
    mask, start = rasterize_outline(outline, geometry)
    return {tuple(p) for p in geometry.index_to_lps(np.argwhere(mask)[:, ::-1] + start).round(2)}


@pytest.mark.parametrize(("order", "flips"), ORIENTATIONS, ids=str)
def test_open_scan_any_orientation_gives_same_result(
    order, flips, tmp_path, scorer, client, clean_nifti, clean_result
):
    path = builders.write_nifti(
        tmp_path / "scan.nii", create_clean_volume().reorient_axes(order, flips)
    )
    assert np.abs(read_nodule_cube(path) - read_nodule_cube(clean_nifti)).max() < 0.2
    assert_same_result(score_by_command(scorer, path), clean_result)
    assert_same_result(score_by_rest(client, path), clean_result)
    geometries = open_scan(path).geometry, open_scan(clean_nifti).geometry
    assert rasterize_to_points(create_ellipsoid_outline(7), geometries[0]) == rasterize_to_points(
        create_ellipsoid_outline(7), geometries[1]
    )


@settings(max_examples=25)
@given(
    st.sampled_from(ORIENTATIONS),
    st.tuples(*[st.integers(-15_000, 15_000).map(lambda tenths: tenths / 10)] * 3),
    st.sampled_from(sorted(CONTAINERS)),
)
def test_score_any_origin_and_container_gives_same_result(
    tmp_path_factory, scorer, clean_result, orientation, shift, container
):
    volume = create_clean_volume().reorient_axes(*orientation)
    volume.affine[:3, 3] += shift
    path = CONTAINERS[container](tmp_path_factory.mktemp("scan"), volume)
    result = score_by_command(scorer, path, np.add(NODULE, shift).tolist())
    result["centre_lps"] = np.subtract(result["centre_lps"], shift).tolist()
    assert_same_result(result, clean_result)


def test_find_nearest_voxel_centre_tie_is_independent_of_orientation():
    tie = create_array_scan(create_clean_volume()).geometry.index_to_lps([20.5, 30.5, 10.5])
    snapped = [
        create_array_scan(
            create_clean_volume().reorient_axes(*o)
        ).geometry.find_nearest_voxel_centre(tie)
        for o in ORIENTATIONS
    ]
    assert np.ptp(snapped, axis=0).max() < 1e-9


@settings(max_examples=40)
@given(
    st.lists(st.floats(0.5, 3), min_size=2, max_size=12), st.floats(-0.3, 0.3), st.floats(0, 360)
)
def test_geometry_uneven_tilted_stack_round_trips(gaps, tilt, degrees):
    axes = build_rotation(degrees) @ build_rotation(degrees / 3, (1, 2))
    origins = np.outer(np.cumsum([0, *gaps]), axes @ [0, tilt, 1]) + builders.ORIGIN_MM
    geometry = Geometry.from_slices(axes[:, 0] * 0.9, axes[:, 1] * 0.7, origins, (64, 80))
    first_voxels = np.outer(range(len(origins)), [0, 0, 1])
    assert np.abs(geometry.index_to_lps(first_voxels) - origins).max() <= 0.06
    indices = np.random.default_rng(0).uniform(-5, 20, (50, 3))
    assert np.allclose(geometry.lps_to_index(geometry.index_to_lps(indices)), indices, atol=1e-6)


@pytest.mark.parametrize(("interpolation", "order"), [("linear", 1), ("spline", 3)])
@pytest.mark.parametrize("degrees", [0, 25])
@pytest.mark.parametrize("voxel_mm", [0.5, 3.0])
def test_cut_cube_across_scan_boundary_matches_scipy(interpolation, order, degrees, voxel_mm):
    affine = render_transformed_volume(
        build_rotation(degrees) @ build_rotation(degrees, (0, 2))
    ).affine
    volume = Volume(
        np.random.default_rng(0).integers(-1500, 1000, create_clean_volume().hu.shape), affine
    )
    scan = create_array_scan(volume.reorient_axes((2, 0, 1), (1,)))
    cube = cut_cube(scan, NODULE, 25, voxel_mm, interpolation)
    points = np.stack(np.indices((25,) * 3)[::-1], axis=-1) * voxel_mm + cube.origin_lps_mm
    assert np.allclose(points[12, 12, 12], NODULE)
    indices = np.moveaxis((points - affine[:3, 3]) @ np.linalg.inv(affine[:3, :3]).T, -1, 0)[::-1]
    clipped = np.maximum(volume.hu, -1024.0)
    expected = ndimage.map_coordinates(
        clipped, indices, order=order, mode="grid-constant", cval=-1024
    )
    assert np.abs(cube.values - expected).max() < 0.5


def test_compute_outside_fraction_at_boundary_returns_half():
    scan = create_array_scan(create_clean_volume())
    assert compute_outside_fraction(scan, cut_cube(scan, NODULE, 32, 1.0)) == 0
    boundary_point = (builders.ORIGIN_MM[0], *NODULE[1:])
    assert compute_outside_fraction(scan, cut_cube(scan, boundary_point, 32, 1.0)) == 0.5


def test_cut_cube_outside_scan_returns_air():
    assert (
        cut_cube(create_array_scan(create_clean_volume()), (0, 0, 0), 8, 1.0).values == -1024
    ).all()


def test_cut_cube_clipping_does_not_modify_input_array():
    values = np.full((40, 80, 64), -3000, np.float32)
    cut_nodule_cube(ArrayScan(values, create_clean_volume().affine))
    assert (values == -3000).all()


@pytest.mark.parametrize("degrees", [0, 30])
def test_rasterize_outline_rotated_grid_preserves_volume_and_centroid(degrees):
    geometry = create_array_scan(
        render_transformed_volume(build_rotation(degrees, (1, 2)))
    ).geometry
    points = np.array(list(rasterize_to_points(create_ellipsoid_outline(9), geometry)))
    volume_mm3 = len(points) * np.prod(builders.SPACING_MM)
    assert volume_mm3 == pytest.approx(4 / 3 * np.pi * 9**3 / 1.2 / 1.4, rel=0.03)
    assert points.mean(axis=0) == pytest.approx(NODULE, abs=0.15)


def test_rasterize_outline_between_slices_sets_one_voxel_unless_empty():
    geometry = create_array_scan(create_clean_volume()).geometry
    midpoint = tuple(geometry.index_to_lps([30, 40, 20.5]))
    assert len(rasterize_to_points(create_ellipsoid_outline(0.1, midpoint), geometry)) == 1
    assert not rasterize_to_points(create_ellipsoid_outline(-1), geometry)
