"""HU inside an outline, on simulated spheres."""

import numpy as np
import pytest
from scipy import ndimage

from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.density import measure_density
from srrl_app.spatial.affine import build_affine
from srrl_app.spatial.grid import Cube

RADII_MM = np.linalg.norm(np.indices((60, 60, 60)) - 30, axis=0) / 2


def measure_sphere(diameter_mm, hu, slice_mm, core_hu=None):
    """The outline is 1 mm too wide. The scan has a blur of 0.6 mm, and noise of 10 HU."""
    values = np.where(diameter_mm / 2 >= RADII_MM, hu, -850.0)
    values[RADII_MM <= 2.5] = core_hu or values[RADII_MM <= 2.5]
    values = ndimage.gaussian_filter(values, 1.2).reshape(-1, round(2 * slice_mm), 60, 60).mean(1)
    values += np.random.default_rng(0).normal(0, 10, values.shape)
    affine = build_affine(np.diag([0.5, 0.5, slice_mm]), (0, 0, slice_mm / 2 - 0.25))
    outline = Cube((diameter_mm / 2 + 0.5 >= RADII_MM).astype(np.float32), (0, 0, 0), 0.5)
    return measure_density(ArrayScan(values, affine), outline)


@pytest.mark.parametrize(("diameter_mm", "slice_mm"), [(7, 1), (10, 2.5), (20, 3)])
@pytest.mark.parametrize("hu", [-600, -90, 40, 400])
def test_mean_is_that_of_tissue_and_not_of_edge(diameter_mm, slice_mm, hu):
    density = measure_sphere(diameter_mm, hu, slice_mm)
    assert density.mean_hu == pytest.approx(hu, abs=15)
    assert hu <= density.peak_hu <= hu + 50


def test_peak_shows_central_calcium():
    density = measure_sphere(16, 40, 1, core_hu=700)
    assert density.peak_hu == pytest.approx(700, abs=40)
    assert density.mean_hu < 200
    assert not density.has_partial_volume


def test_cavity_does_not_lower_mean():
    assert measure_sphere(14, 40, 1, core_hu=-950).mean_hu == pytest.approx(40, abs=25)


def test_nodule_of_about_one_slice_has_partial_volume():
    density = measure_sphere(4, 40, 3)
    assert density.mean_hu < -20
    assert density.has_partial_volume
