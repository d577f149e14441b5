"""Invariants of a click, on simulated lesions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.opening import open_scan
from srrl_app.scan.phantom import write_phantom
from srrl_app.scoring.scorer import READ_RADIUS_MM
from tests.scoring.scenes import (
    CENTRE,
    create_sphere_scan,
    create_uniform_lung,
    get_note_fields,
    score_click,
    score_measurements,
)

SMALL_LUNG = create_uniform_lung(64)
WIDE_LUNG = create_uniform_lung(80, 2.0)


@pytest.fixture(scope="module")
def sphere_scan():
    return create_sphere_scan(SMALL_LUNG, 12)


@pytest.mark.parametrize("diameter_mm", [5, 8, 12, 20, 28])
def test_sphere_measurements_match_its_geometry(scorer, diameter_mm):
    case = score_click(scorer, create_sphere_scan(SMALL_LUNG, diameter_mm), (1.0, -1.0, 0.5)).case
    assert case.long_axis_mm == pytest.approx(diameter_mm, abs=1.5)
    assert case.volume_mm3 == pytest.approx(np.pi / 6 * diameter_mm**3, rel=0.3)
    assert (case.attenuation, case.spiculated, case.calcified) == ("solid", False, False)


def test_part_solid_nodule_has_solid_part_measured(scorer):
    case = score_click(scorer, create_sphere_scan(SMALL_LUNG, 18, hu=-580, core_mm=7)).case
    assert case.attenuation == "part-solid"
    assert case.long_axis_mm == pytest.approx(18, abs=2.5)
    assert case.solid_part_mm == pytest.approx(7, abs=1)


def test_phantom_nodules_are_rated_as_rendered(scorer, tmp_path):
    phantom = write_phantom(tmp_path)
    scan = open_scan(phantom.directory)
    for nodule in phantom.nodules:
        case = score_click(scorer, scan, nodule.point_lps_mm).case
        assert (case.attenuation, case.spiculated) == (nodule.attenuation, nodule.spiculated)


@settings(max_examples=15)
@given(st.floats(30, 80), st.floats(0, 0.35))
def test_mass_is_high_at_any_click_position(scorer, diameter_mm, off_centre):
    result = score_click(
        scorer, create_sphere_scan(WIDE_LUNG, diameter_mm), (off_centre * diameter_mm, 0, 0)
    )
    assert result.tier == "high"
    assert result.case.long_axis_mm == pytest.approx(diameter_mm, rel=0.15)


@pytest.mark.parametrize("diameter_mm", [45, 60, 65])
def test_mass_truncated_by_scan_edge_is_high(scorer, diameter_mm):
    result = score_click(scorer, create_sphere_scan(create_uniform_lung(50), diameter_mm))
    assert result.tier == "high"
    assert "near_scan_edge" in get_note_fields(result)


@pytest.mark.parametrize("voxels", [50, 140])
@pytest.mark.parametrize("hu", [-850, 40, 700])
def test_uniform_tissue_gives_no_nodule_without_category(scorer, hu, voxels):
    result = score_click(scorer, create_sphere_scan(create_uniform_lung(voxels, hu=hu)))
    assert result.status == "no_nodule"
    assert (result.score, result.tier, result.lung_rads, result.brock_low) == (None,) * 4
    assert "does not mean benign" in result.reason
    assert "long axis" in result.reason


def test_click_beside_nodule_gives_no_nodule(scorer, sphere_scan):
    assert score_click(scorer, sphere_scan, (14.0, 0, 0)).status == "no_nodule"


def test_given_long_axis_overrides_no_nodule(scorer):
    result = score_click(scorer, create_sphere_scan(SMALL_LUNG), long_axis_mm=9)
    assert (result.status, result.outline) == ("scored", None)
    assert "not_segmented" in get_note_fields(result)
    assert result.score == score_measurements(scorer, long_axis_mm=9).score


def test_given_values_override_measurements(scorer, sphere_scan):
    reader_values = {
        "long_axis_mm": 6,
        "short_axis_mm": 5,
        "attenuation": "non-solid",
        "margin": "smooth",
    }
    result = score_click(scorer, sphere_scan, **reader_values)
    assert result.given == tuple(reader_values)
    assert {result.sources[name] for name in reader_values} == {"reader"}
    assert get_note_fields(result)["long_axis_mismatch"]["outline_long_axis_mm"] > 10
    assert {name: getattr(result.case, name) for name in reader_values} == reader_values
    assert result.score == score_measurements(scorer, **reader_values).score


def test_score_is_monotone_in_corrections(scorer, sphere_scan):
    by_size = [score_click(scorer, sphere_scan, long_axis_mm=mm) for mm in (5, 9, 12, 16, 31)]
    assert [r.score for r in by_size] == sorted({r.score for r in by_size})
    assert all(r.case.short_axis_mm <= r.case.long_axis_mm for r in by_size)
    no, unknown, yes = (
        score_click(scorer, sphere_scan, spiculated=s).score for s in (False, None, True)
    )
    assert no <= unknown < yes


def test_calcified_nodule_has_no_score_unless_overridden(scorer):
    calcified_scan = create_sphere_scan(SMALL_LUNG, 8, hu=900)
    result = score_click(scorer, calcified_scan)
    assert (result.status, result.score, result.tier) == ("calcified", None, None)
    assert None not in (result.outline, result.suspicion, result.case.long_axis_mm)
    assert result.lung_rads != "1"
    assert score_click(scorer, calcified_scan, calcified=True).lung_rads == "1"
    assert score_click(scorer, calcified_scan, calcified=False).status == "scored"


def test_crop_of_read_radius_gives_same_result_as_full_scan(scorer):
    full_scan, point = create_sphere_scan(create_uniform_lung(110, 2.0), 78), (28.0, 0.0, 0.0)
    low, high = (
        np.rint(full_scan.geometry.lps_to_index(np.add(point, sign * READ_RADIUS_MM))).astype(int)
        for sign in (-1, 1)
    )
    affine = full_scan.geometry.affine.copy()
    affine[:3, 3] = full_scan.geometry.index_to_lps(low)
    box = [slice(a, b + 1) for a, b in zip(low, high, strict=True)]
    crop = ArrayScan(full_scan.read_hu(low[2], high[2] + 1, box[1], box[0]), affine)
    assert (
        score_click(scorer, crop, point).to_dict()
        == score_click(scorer, full_scan, point).to_dict()
    )


def test_click_outside_scan_is_refused(scorer, sphere_scan):
    assert score_click(scorer, sphere_scan, np.add(CENTRE, 500)).code == "outside_scan"
