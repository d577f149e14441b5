"""The shipped model on real scans. It was trained on them, so this tests the path, not accuracy."""

import csv

import nibabel
import numpy as np
import pytest

from srrl_app.scan.cube import cut_cube
from srrl_app.scan.opening import open_scan
from srrl_app.training.segmentation.negatives import sample_negative_points
from srrl_app.training.segmentation.volumes import Volume, convert_cube_index_to_lps
from tests.scoring.scenes import create_sphere_scan, cut_real_lung, score_click

PERSON = "LIDC-IDRI-0003"


@pytest.fixture(scope="module")
def scan(data_directory):
    return open_scan(data_directory / "scans" / PERSON)


@pytest.fixture(scope="module")
def nodules(data_directory):
    with (data_directory / "lidc/nodules.csv").open() as table:
        rows = [row for row in csv.DictReader(table) if row["person_id"] == PERSON]
    assert len(rows) == 3
    return [(row, tuple(float(row[axis]) for axis in "xyz")) for row in rows]


def test_long_axis_is_within_a_tenth_of_readers_mean(scorer, scan, nodules):
    for row, point in nodules:
        result = score_click(scorer, scan, point)
        assert result.case.long_axis_mm == pytest.approx(float(row["long_axis_mm"]), rel=0.1)
    assert score_click(scorer, scan, (72.3, 76.9, -190.5)).tier == "high"


def test_cube_and_full_scan_give_same_score(scorer, scan, nodules, data_directory):
    for row, point in nodules:
        from_cube = score_click(scorer, open_scan(data_directory / "lidc" / row["scan"]), point)
        assert from_cube.score == pytest.approx(score_click(scorer, scan, point).score, abs=0.03)


def test_score_is_stable_under_click_offset(scorer, scan, nodules):
    for _, point in nodules:
        offsets_mm = [*np.eye(3) * 2, *np.eye(3) * -2]
        assert (
            np.ptp([score_click(scorer, scan, tuple(point + m)).score for m in offsets_mm]) < 0.02
        )


def test_faint_ground_glass_nodule_is_scored(scorer, scan):
    result = score_click(scorer, scan, (74.0, 74.5, -213.1))
    assert (result.status, result.case.attenuation) == ("scored", "non-solid")


def test_nodule_that_needs_coarse_patch_is_scored_below_mass_size(scorer, data_directory):
    cube = open_scan(data_directory / "lidc/cubes/LIDC-IDRI-0120-995.nii.gz")
    result = score_click(scorer, cube, (-58.69, -46.44, 1449.37))
    assert (result.status, result.case.attenuation) == ("scored", "non-solid")


def test_clicks_on_plain_lung_give_no_nodule(scorer, data_directory):
    """The whole scan is not in the training data. Its lung is mottled."""
    lungs = open_scan(data_directory / "lungs/LIDC-IDRI-0144.nii.gz")
    centre_ijk = np.multiply(lungs.geometry.shape_ijk, (0.28, 0.5, 0.5))
    cube = cut_cube(lungs, tuple(lungs.geometry.index_to_lps(centre_ijk)), 90, 1.0)
    volume = Volume(None, cube, np.full(cube.values.shape, np.inf))
    indices = sample_negative_points(volume, 40, np.random.default_rng(0))["lung"]
    clicks = [convert_cube_index_to_lps(cube, index) for index in indices]
    assert len(clicks) == 40
    assert sum(scorer.segment_nodule(lungs, click).is_nodule for click in clicks) <= 1


@pytest.mark.parametrize("diameter_mm", [30, 45, 60, 80])
def test_simulated_mass_in_real_lung_is_high(scorer, scan, diameter_mm):
    result = score_click(
        scorer, create_sphere_scan(cut_real_lung(scan, (-75, 30, -170)), diameter_mm)
    )
    assert result.tier == "high"
    assert result.case.long_axis_mm == pytest.approx(diameter_mm, rel=0.2)


def test_compressed_screening_scan_is_scored(scorer, data_directory):
    result = score_click(
        scorer, open_scan(data_directory / "scans/NLST-101287-T0"), (4.1, 2.6, 1181.6)
    )
    assert result.status == "scored"


def test_any_click_inside_large_nodule_gives_one_outline(scorer, scan, nodules, data_directory):
    row, point = nodules[0]
    mask = nibabel.load(data_directory / "lidc" / row["mask"])
    voxels = np.random.default_rng(0).choice(np.argwhere(mask.get_fdata()), 12)
    clicks = nibabel.affines.apply_affine(mask.affine, voxels) * (-1, -1, 1)
    expected = scorer.segment_nodule(scan, point)
    assert expected.is_nodule
    for click in clicks:
        actual = scorer.segment_nodule(scan, tuple(click))
        assert actual.long_axis_mm == expected.long_axis_mm
        assert np.array_equal(actual.outline.values, expected.outline.values)


def test_axis_ends_span_reported_axes_and_lie_at_outline(scorer, scan, nodules):
    for _, point in nodules:
        result = score_click(scorer, scan, point)
        long_axis, short_axis = np.diff(
            [result.long_axis_ends_lps, result.short_axis_ends_lps], axis=1
        )[:, 0]
        assert np.linalg.norm(long_axis) == pytest.approx(result.case.long_axis_mm, abs=0.07)
        assert np.linalg.norm(short_axis) == pytest.approx(result.case.short_axis_mm, abs=0.12)
        assert long_axis[2] == short_axis[2] == 0
        outline = result.outline
        inside = np.argwhere(outline.values > 0.5)[:, ::-1] * outline.voxel_mm
        for end in np.subtract(result.long_axis_ends_lps, outline.origin_lps_mm):
            distance_mm = np.linalg.norm(inside - end, axis=1).min()
            assert distance_mm < outline.voxel_mm + max(0.6, result.case.long_axis_mm / 20)
