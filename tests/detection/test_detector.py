"""The shipped detector on real anatomy. This tests the path, not accuracy on unseen people."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from srrl_app.detection import detector
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.model.bundle import list_network_files, save_bundle
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.geometry import Geometry
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.candidates import search_scan
from srrl_app.scoring.result import Query
from srrl_app.scoring.scorer import Scorer

NODULE = (-47.4, -30.2, -169.6)  # 14 mm


def count_hits(scorer, scan, point_lps, radius_mm):
    results = search_scan(scorer, scan).results
    return sum(math.dist(result.point_lps, point_lps) <= radius_mm for result in results)


def test_candidate_has_result_of_click_at_its_point(scorer, chest):
    scan = chest.crop_cube(NODULE, 64).to_scan()
    search = search_scan(scorer, scan)
    candidate = search.results[0]
    assert math.dist(candidate.point_lps, NODULE) < 3
    assert scorer.default_min_confidence <= candidate.detection_confidence <= 1
    (click,) = scorer.score(scan, [Query(candidate.point_lps)])
    assert replace(candidate, detection_confidence=None).to_dict() == click.to_dict()
    assert "does not cover both lungs" in search.coverage_warning


def test_storage_order_does_not_change_detections(scorer, chest):
    scene = chest.crop_cube(NODULE, 60)
    last = np.array(scene.hu.shape[::-1]) - 1
    reordering = np.array([[0, -1, 0, last[0]], [0, 0, 1, 0], [-1, 0, 0, last[2]], [0, 0, 0, 1]])
    reordered = ArrayScan(scene.hu[::-1, :, ::-1].transpose(1, 2, 0), scene.affine @ reordering)
    first, second = (scorer.detect_nodules(s).detections[0] for s in (scene.to_scan(), reordered))
    assert second.point_lps == pytest.approx(first.point_lps, abs=0.02)
    assert second.confidence == first.confidence


def test_nodule_is_found_when_anatomy_is_upside_down(scorer, chest):
    scene = chest.crop_cube(NODULE, 60)
    scan = ArrayScan(scene.hu, np.diag([-1, -1, 1, 1]) @ scene.affine)
    assert count_hits(scorer, scan, np.multiply(NODULE, [-1, -1, 1]), 4) == 1


@pytest.mark.parametrize("slice_mm", [0.5, 3.0])
def test_nodule_is_found_at_any_slice_thickness(scorer, chest, slice_mm):
    scene = chest.crop_cube(NODULE, 61)
    hu = ndimage.uniform_filter1d(scene.hu, math.ceil(slice_mm), axis=0)
    hu = ndimage.zoom(hu, ((60 / slice_mm + 1) / 61, 1, 1), order=1)
    assert count_hits(scorer, ArrayScan(hu, scene.affine @ np.diag([1, 1, slice_mm, 1])), NODULE, 4)


@pytest.mark.parametrize(
    ("centre", "diameter_mm", "hu"),
    [
        pytest.param((-70, 50, -200), 60, 30, id="mass"),
        pytest.param((-105, 40, -200), 50, 30, id="pleural mass"),
        pytest.param((-62, 50, -92), 12, 30, id="apical"),
        pytest.param((-90, 50, -220), 14, -600, id="non-solid"),
    ],
)
def test_simulated_lesion_is_found_once(scorer, chest, centre, diameter_mm, hu):
    scene = chest.crop_cube(centre, diameter_mm * 1.4 + 50).add_sphere(centre, diameter_mm, hu)
    assert count_hits(scorer, scene.to_scan(), centre, diameter_mm / 2) == 1


def test_non_solid_nodule_is_found(scorer, data_directory):
    scan = open_scan(data_directory / "lungs/LIDC-IDRI-0120.nii.gz")
    point = (-59.7, -45.8, 1448.5)
    assert count_hits(scorer, scan, point, 12.5) == 1


def test_slabs_give_detections_of_whole_volume(scorer, chest, monkeypatch):
    scene = chest.crop_box((-80, -60, -250), (-20, 0, -100))
    expected = scorer.detect_nodules(scene.to_scan()).detections[0]
    monkeypatch.setattr(detector, "_MAX_SLAB_VOXELS", 100_000)
    actual = scorer.detect_nodules(scene.to_scan()).detections[0]
    assert actual.point_lps == pytest.approx(expected.point_lps, abs=0.3)
    assert actual.confidence == pytest.approx(expected.confidence, abs=0.01)


def test_scan_with_missing_slices_is_refused(scorer, chest):
    ks = [*range(25), *range(33, 60)]
    scan = ArrayScan(chest.crop_cube(NODULE, 60).hu[ks], np.eye(4))
    scan.geometry = Geometry.from_slices(*np.eye(3)[:2], np.outer(ks, [0, 0, 1.0]), (60, 60))
    with pytest.raises(SrrlError) as error:
        scorer.detect_nodules(scan)
    assert error.value.code == ErrorCode.MISSING_SLICE
    assert "point" not in str(error.value)


def test_bundle_without_detector_loads_and_refuses_to_search(scorer, chest, tmp_path):
    bundle = replace(scorer.bundle, detector=None)
    save_bundle(bundle, tmp_path / "bundle", list_network_files(bundle, scorer.stored.directory))
    plain, scan = Scorer.load(tmp_path / "bundle"), chest.crop_cube(NODULE, 50).to_scan()
    assert plain.score(scan, [Query(NODULE)])[0].status == "scored"
    with pytest.raises(SrrlError) as error:
        search_scan(plain, scan)
    assert error.value.code == ErrorCode.NO_DETECTOR
