import os

import numpy as np
import pytest
import SimpleITK

from srrl_app.cohort.reader import read_cohort
from srrl_app.scan.cube import cut_cube
from srrl_app.scan.opening import open_scan
from srrl_app.training.config import TrainingSettings
from srrl_app.training.recipes.paper.cubes import cache_cubes
from tests.training.cohorts import add_scans, save_table, simulate_measurements

SMALL_CUBES = TrainingSettings(sampling={"voxels": 16})


@pytest.fixture
def cohort(tmp_path):
    table = add_scans(simulate_measurements(2), tmp_path).assign(x=0.3, z=-1.2)
    return read_cohort(save_table(table, tmp_path / "cohort.csv"))


def fill_cache(cohort, settings=SMALL_CUBES):
    cubes, errors = cache_cubes(cohort, settings, cohort.path.with_name("cache"), worker_count=2)
    assert not errors
    return cubes


def write_scan(path, centre_hu):
    hu = np.full((40, 40, 40), -850, np.int16)
    hu[12:29, 12:29, 12:29] = centre_hu
    path.parent.mkdir(exist_ok=True)
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(hu), path)


def load_cached_centre_hu(scan_path):
    table_path = scan_path.with_name("cohort.csv")
    table_path.write_text(f"person_id,cancer,scan,x,y,z\n1,0,{scan_path.name},20,20,20\n")
    cohort = read_cohort(table_path)
    return fill_cache(cohort).load_centred(cohort.screens[0])[8, 8, 8]


def test_cache_cubes_default_sampling_matches_scoring_cube(cohort):
    screen = cohort.screens[0]
    expected = cut_cube(open_scan(screen.scan), screen.point_lps, 64, 0.5, "spline").values
    actual = fill_cache(cohort, TrainingSettings()).load_centred(screen)
    assert np.abs(actual - expected).max() < 0.6


def test_cache_cubes_one_modified_scan_cuts_only_its_cube(cohort):
    before = [path.stat().st_ino for path in fill_cache(cohort).paths.values()]
    os.utime(cohort.screens[0].scan, (0, 0))
    after = [path.stat().st_ino for path in fill_cache(cohort).paths.values()]
    assert before[0] != after[0] and before[1:] == after[1:] != []


def test_cache_cubes_replaced_raw_file_returns_new_voxels(tmp_path):
    write_scan(tmp_path / "scan.mhd", 40)
    assert load_cached_centre_hu(tmp_path / "scan.mhd") == 40
    write_scan(tmp_path / "new" / "scan.mhd", -300)
    (tmp_path / "new" / "scan.raw").replace(tmp_path / "scan.raw")
    assert load_cached_centre_hu(tmp_path / "scan.mhd") == -300


def test_cache_cubes_change_under_symbolic_link_returns_new_voxels(tmp_path):
    write_scan(tmp_path / "target" / "scan.nii", 40)
    (tmp_path / "scan").mkdir()
    (tmp_path / "scan" / "link").symlink_to(tmp_path / "target")
    assert load_cached_centre_hu(tmp_path / "scan") == 40
    write_scan(tmp_path / "target" / "scan.nii", -300)
    assert load_cached_centre_hu(tmp_path / "scan") == -300


def test_cache_cubes_deleted_scan_returns_row_error(cohort, tmp_path):
    cohort.screens[1].scan.unlink()
    cubes, errors = cache_cubes(cohort, SMALL_CUBES, tmp_path / "cache", worker_count=2)
    assert [error.row for error in errors] == [cohort.screens[1].row]
    assert len(cubes.paths) == len(cohort.screens) - 1


def test_cache_cubes_unwritable_cache_raises_instead_of_excluding_rows(cohort):
    with pytest.raises(FileExistsError):
        cache_cubes(cohort, SMALL_CUBES, cohort.path, worker_count=1)
