import highdicom
import numpy as np
import pydicom
import pytest

from srrl_app.scan.cube import cut_cube
from srrl_app.scan.opening import open_scan
from srrl_app.scan.phantom import EARLIER_NODULES, PHANTOM_NODULES, write_phantom


@pytest.mark.parametrize("earlier", [False, True])
def test_write_phantom_renders_nodules_at_declared_positions_and_sizes(tmp_path, earlier):
    phantom = write_phantom(tmp_path, earlier=earlier, slices=120, matrix=256)
    assert phantom.nodules == (EARLIER_NODULES if earlier else PHANTOM_NODULES)
    scan = open_scan(tmp_path)
    assert (scan.metadata.age, scan.metadata.sex) == (63 - earlier, "female")
    assert "PHANTOM" in scan.metadata.patient_name
    assert scan.metadata.series_uid == phantom.series_uid
    for nodule in phantom.nodules:
        cube = cut_cube(scan, nodule.point_lps_mm, 48, 0.5).values
        assert np.median(cube) < -750
        radius_voxels = max(round(nodule.long_axis_mm) + 3, 8)
        profile = cube[24, 24, 24 - radius_voxels : 24 + radius_voxels]
        threshold_hu = -420 if nodule.attenuation == "solid" else -710
        assert (profile > threshold_hu).sum() * 0.5 == pytest.approx(nodule.long_axis_mm, abs=2)


def write_small_phantom(directory):
    return sorted(write_phantom(directory, slices=6, matrix=64).directory.iterdir())


def test_write_phantom_with_same_options_writes_same_bytes(tmp_path):
    first, second = (write_small_phantom(tmp_path / name) for name in "ab")
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]


def test_write_phantom_output_is_a_valid_volume_for_highdicom(tmp_path):
    datasets = [pydicom.dcmread(path) for path in write_small_phantom(tmp_path)]
    assert highdicom.get_volume_from_series(datasets).shape == (6, 64, 64)
