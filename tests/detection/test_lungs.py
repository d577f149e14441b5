import numpy as np
import pytest

from srrl_app.cohort.marked_scans import list_marked_scans
from srrl_app.detection.lungs import describe_coverage, find_lungs
from srrl_app.detection.volume import resample_scan
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.opening import open_scan

BODY = (-170, -110, -400), (170, 170, 0)


def test_mask_reaches_every_nodule_of_whole_lungs(data_directory):
    # Pleural nodules, a mass of 37 mm, and a scan that omits the lungs' bases.
    warnings = {}
    for marked in list_marked_scans(data_directory):
        if not marked.mask_path and marked.person_id[-4:] in ("0023", "0144", "0841"):
            volume = resample_scan(open_scan(marked.path))
            lungs = find_lungs(volume.levels)
            warnings[marked.person_id[-4:]] = lungs.coverage_warning
            for mark in marked.marks:
                index = volume.convert_to_indices(mark.point_lps)
                assert mark.kind != "nodule" or lungs.is_near(index, mark.diameter_mm / 2 + 3)
    assert warnings.pop("0841").startswith("This scan does not cover both lungs")
    assert warnings == {"0023": None, "0144": None}


def test_mask_excludes_bowel_gas_and_room(data_directory):
    volume = resample_scan(open_scan(data_directory / "scans/NLST-101287-T0"))
    lungs = find_lungs(volume.levels)
    assert lungs.coverage_warning is None
    assert lungs.is_near(volume.convert_to_indices((4.1, 2.6, 1181.6)), 8)  # against the spine
    for colon in (91.7, -26.9, 945.3), (66.0, -71.7, 937.1):
        assert not lungs.is_near(volume.convert_to_indices(colon), 12)
    assert not lungs.mask[:, :3].any()


@pytest.mark.parametrize(
    ("low", "high", "cause"),
    [
        ((-170, -110, -400), (170, 170, -150), "(top)"),
        ((-170, -110, -220), (170, 170, 0), "(bottom)"),
        ((-90, -110, -400), (170, 170, 0), "(side)"),
    ],
)
def test_cropped_chest_names_its_cut_edge(chest, low, high, cause):
    assert cause in describe_coverage(chest.crop_box(low, high).to_scan())


def test_field_of_view_that_cuts_lungs_keeps_them_in_mask(chest):
    scene = chest.crop_box((-100, -70, -400), (100, 130, 0))
    y, x = np.ogrid[-100:100, -100:100]
    volume = resample_scan(ArrayScan(np.where(np.hypot(x, y) < 100, scene.hu, -2000), scene.affine))
    lungs = find_lungs(volume.levels)
    assert "side)" in lungs.coverage_warning
    assert lungs.is_near(volume.convert_to_indices((85, 30, -190)), 4)


def test_one_lung_is_reported_and_two_are_not(chest):
    assert describe_coverage(chest.crop_box(*BODY).to_scan()) is None
    right_half = chest.crop_box((-230, -211, -400), (-14, 211, 0))
    assert "two whole, aerated lungs" in describe_coverage(right_half.to_scan())


def test_scan_without_lung_raises():
    z, y, x = np.ogrid[-40:40, -60:60, -60:60]
    hu = np.where(np.hypot(x, y) + 0 * z < 45, 30, -1000)
    hu[30:40, 30:45, 50:65] = -1000  # a sinus
    with pytest.raises(SrrlError) as error:
        describe_coverage(ArrayScan(hu, np.diag([2, 2, 2, 1])))
    assert error.value.code == ErrorCode.NO_LUNGS


def test_scan_above_volume_limit_is_refused_before_it_is_read():
    with pytest.raises(SrrlError) as error:
        resample_scan(ArrayScan(np.zeros((100, 100, 100)), np.diag([50, 50, 3, 1])))
    assert error.value.code == ErrorCode.TOO_LARGE
