import numpy as np
import pytest
from scipy import ndimage

from srrl_app.registration.density import DensityComparison
from srrl_app.scan.arrays import ArrayScan
from tests.export.samples import create_ellipsoid

CENTRE = (30, 30, 30)


def create_part_solid_scan(core_mm, blur_mm=0.6, lung_hu=-850):
    distances_mm = np.linalg.norm(np.indices((61, 61, 61)) - 30, axis=0)
    hu = lung_hu + 250.0 * (distances_mm < 7) + 600 * (distances_mm < core_mm / 2)
    return ArrayScan(ndimage.gaussian_filter(hu, blur_mm), np.eye(4))


@pytest.mark.parametrize(
    ("core_mm", "prior_options", "expected"),
    [
        (3.5, {"core_mm": 0}, True),
        (4.5, {"core_mm": 0, "lung_hu": -780}, True),
        (4, {"core_mm": 6}, False),
        (5.6, {"core_mm": 4}, True),
        (11.6, {"core_mm": 10}, True),
        (4.5, {"core_mm": 4.5, "blur_mm": (1.3, 0.6, 0.6)}, False),
        (4.5, {"core_mm": 4.5, "lung_hu": -910}, False),
    ],
)
def test_has_density_increased_detects_tissue_but_not_blur_or_inspiration(
    core_mm, prior_options, expected
):
    scans = create_part_solid_scan(core_mm), create_part_solid_scan(**prior_options)
    comparison = DensityComparison(*scans, CENTRE, create_ellipsoid(CENTRE, (7, 7, 7)), np.eye(4))
    assert comparison.has_density_increased == expected
