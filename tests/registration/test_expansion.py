import math

import numpy as np
import pytest

from srrl_app.registration.expansion import NoduleImage, fit_expansion
from srrl_app.registration.resolution import resample_to_thick_slices
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.cube import cut_cube
from srrl_app.spatial.grid import Cube
from tests.scoring.scenes import CENTRE, create_sphere_scan, create_uniform_lung


def create_image(diameter_mm, outline_mm, lung_hu=-850.0):
    scan = create_sphere_scan(create_uniform_lung(48, hu=lung_hu), diameter_mm)
    mask = np.linalg.norm(np.indices((33, 33, 33)) - 16, axis=0) <= outline_mm / 2
    return NoduleImage(scan, CENTRE, Cube(mask.astype(np.float32), (-16.0,) * 3, 1.0))


@pytest.mark.parametrize("outline_mm", [8, 10, 13])
def test_fit_expansion_measures_image_despite_outline_error(outline_mm):
    first, second = create_image(8, 8), create_image(10, outline_mm)
    forward, backward = fit_expansion(first, second), fit_expansion(second, first)
    assert forward.log_volume_ratio == pytest.approx(3 * math.log(10 / 8), abs=0.04)
    assert backward.log_volume_ratio == pytest.approx(-forward.log_volume_ratio, abs=1e-5)
    assert backward.rigid_transform @ forward.rigid_transform == pytest.approx(np.eye(4), abs=1e-3)


def test_fit_expansion_ignores_lung_density():
    expansion = fit_expansion(create_image(6, 6), create_image(6, 6, lung_hu=-700.0))
    assert expansion.log_volume_ratio == pytest.approx(0, abs=0.04)


@pytest.mark.parametrize("axis_kji", [0, 1])
def test_resample_to_thick_slices_matches_averaged_slices(axis_kji):
    thin = create_image(8, 8).scan
    hu = np.moveaxis(thin.read_hu(0, 48), axis_kji, 0).reshape(16, 3, 48, 48).mean(axis=1)
    affine, axis = thin.geometry.affine.copy(), 2 - axis_kji
    affine[axis, axis], affine[axis, 3] = 3, affine[axis, 3] + 1
    thick = ArrayScan(np.moveaxis(hu, 0, axis_kji), affine)
    resampled = resample_to_thick_slices(thin, thick, np.eye(4), CENTRE, radius_mm=15)
    expected, actual = (cut_cube(scan, CENTRE, 16, 1.0).values for scan in (thick, resampled))
    assert np.abs(actual - expected).max() < 25
