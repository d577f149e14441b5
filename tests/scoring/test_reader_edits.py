"""Calipers, outlines and the other edits of a viewer, and the cache that makes them fast."""

import gc
import math
import weakref
from dataclasses import replace

import numpy as np
import pytest

from srrl_app.errors import SrrlError
from srrl_app.protocol.outlines import parse_outline, serialize_outline
from srrl_app.protocol.requests import parse_inference_request
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.memoization import MAX_ENTRIES_PER_SCAN, memoize_by_scan
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.result import Query
from srrl_app.spatial.affine import as_point, resize_segment
from srrl_app.spatial.grid import Cube
from srrl_app.vocabulary import Case
from tests.scoring.scenes import (
    CENTRE,
    create_sphere_scan,
    create_uniform_lung,
    get_note_fields,
    score_measurements,
)

SIZE_NAMES = ("long_axis_mm", "short_axis_mm", "volume_mm3")
RIGHT_POINT = (-47.4, -30.2, -169.6)


def create_sphere_outline(diameter_mm, centre=CENTRE, voxel_mm=0.5):
    radius = math.ceil(diameter_mm / 2 / voxel_mm)
    distances_mm = np.linalg.norm(np.indices([2 * radius + 1] * 3) - radius, axis=0) * voxel_mm
    origin = as_point(np.subtract(centre, radius * voxel_mm))
    return Cube((distances_mm < diameter_mm / 2).astype(np.float32), origin, voxel_mm)


def get_sizes(result, prefix=""):
    return [getattr(result.case, prefix + name) for name in SIZE_NAMES]


@pytest.fixture(scope="module")
def score_sphere(scorer):
    scan = create_sphere_scan(create_uniform_lung(64), 7)
    return lambda point=CENTRE, **edits: scorer.score(scan, [Query(point, **edits)])[0]


@pytest.fixture(scope="module")
def score_pair(scorer, simulated):
    scan, prior, sites = simulated

    def score_pair(site="unchanged", **edits):
        return scorer.score(scan, [Query(sites[site].point_lps, **edits)], prior)[0]

    return score_pair


def test_caliper_sets_its_axis_and_volume_score_and_category_follow(score_sphere):
    model = score_sphere()
    ends = resize_segment(model.long_axis_ends_lps, 11)
    result = score_sphere(long_axis_ends_lps=ends)
    assert (result.case.long_axis_mm, result.long_axis_ends_lps) == (11, ends)
    assert result.sources["long_axis_mm"] == "reader"
    assert result.short_axis_ends_lps == model.short_axis_ends_lps
    assert result.case.volume_mm3 > 1.5 * model.case.volume_mm3
    assert result.score > model.score
    assert (model.lung_rads, result.lung_rads) == ("3", "4A")


def test_short_caliper_over_long_axis_swaps_axes(score_sphere):
    model = score_sphere()
    ends = resize_segment(model.short_axis_ends_lps, 10)
    result = score_sphere(short_axis_ends_lps=ends)
    assert get_sizes(result)[:2] == [10, model.case.long_axis_mm]
    assert result.long_axis_ends_lps == ends
    assert np.allclose(result.short_axis_ends_lps, model.long_axis_ends_lps, atol=0.05)


@pytest.mark.parametrize("point", [CENTRE, (20.0, 20.0, 20.0)], ids=["nodule", "clear lung"])
def test_typed_axes_have_calipers(score_sphere, point):
    result = score_sphere(point, given=Case(long_axis_mm=12, short_axis_mm=5))
    ends = result.long_axis_ends_lps, result.short_axis_ends_lps
    assert [math.dist(*each) for each in ends] == pytest.approx([12, 5], abs=0.02)
    assert np.allclose(np.mean(ends, axis=1), point, atol=1.5)


def test_caliper_changes_growth_and_not_prior(score_pair):
    model = score_pair()
    result = score_pair(
        long_axis_ends_lps=resize_segment(model.long_axis_ends_lps, model.case.long_axis_mm + 1),
    )
    assert get_sizes(result, "prior_") == get_sizes(model, "prior_")
    assert result.size_change_mm == pytest.approx(model.size_change_mm + 0.5, abs=0.11)
    assert result.volume_change_percent > model.volume_change_percent + 4
    given = Case(prior_lung_rads="2", days_since_prior=365)
    ends = resize_segment(model.long_axis_ends_lps, model.case.long_axis_mm + 6)
    model, grown = score_pair(given=given), score_pair(given=given, long_axis_ends_lps=ends)
    assert (model.change, grown.change) == ("stable", "growing")
    assert grown.score > model.score
    assert (model.lung_rads, grown.lung_rads) == ("2", "4B")


@pytest.mark.parametrize("site", ["unchanged", "grown"])
def test_outline_sent_back_changes_nothing_and_one_voxel_changes_little(score_pair, site):
    model = score_pair(site)
    outline = parse_outline(serialize_outline(model.outline))
    result = score_pair(site, corrected_outline=outline)
    assert {result.sources[name] for name in SIZE_NAMES} == {"reader"}
    assert result.to_dict() == model.to_dict() | {
        "centre_lps": pytest.approx(model.centre_lps),
        "mean_hu": pytest.approx(model.mean_hu, abs=2),
    }
    values = outline.values.copy()
    values[*np.argwhere(values > 0.5)[0]] = 0
    edited = score_pair(site, corrected_outline=replace(outline, values=values))
    assert get_sizes(edited) == pytest.approx(get_sizes(model), rel=0.02)
    assert edited.case.volume_mm3 < model.case.volume_mm3
    assert edited.change == model.change


def test_redrawn_outline_gives_its_own_sizes_and_growth(score_pair):
    model = score_pair()
    diameter_mm = 1.5 * model.case.long_axis_mm
    result = score_pair(corrected_outline=create_sphere_outline(diameter_mm, model.centre_lps))
    expected = [diameter_mm, diameter_mm, math.pi / 6 * diameter_mm**3]
    assert get_sizes(result) == pytest.approx(expected, rel=0.03)
    assert math.dist(*result.long_axis_ends_lps) == pytest.approx(diameter_mm, rel=0.03)
    assert (result.change, result.score > model.score) == ("growing", True)
    assert "mixed_measurement_sources" in get_note_fields(result)


def test_outline_is_measured_where_model_finds_no_nodule(score_sphere):
    point = (20.0, 20.0, 20.0)
    assert score_sphere(point).status == "no_nodule"
    result = score_sphere(point, corrected_outline=create_sphere_outline(9, (21, 20, 20)))
    assert (result.status, result.case.attenuation, result.suspicion) == ("scored", None, None)
    assert get_sizes(result) == pytest.approx([9, 9, 382], rel=0.05)
    assert result.centre_lps == pytest.approx((21, 20, 20), abs=0.01)
    assert result.mean_hu == pytest.approx(-850, abs=10)


@pytest.mark.parametrize(
    ("field", "edits"),
    [
        ("corrected_outline", {"corrected_outline": Cube(np.zeros((4, 4, 4)), CENTRE, 1.0)}),
        ("corrected_outline", {"corrected_outline": create_sphere_outline(6, (25, 0, 0))}),
        ("long_axis_ends_lps", {"long_axis_ends_lps": (CENTRE, CENTRE)}),
        ("short_axis_ends_lps", {"short_axis_ends_lps": ((90, 0, 0), (95, 0, 0))}),
        (
            "long_axis_mm",
            {"long_axis_ends_lps": (CENTRE, (9, 0, 0)), "given": Case(long_axis_mm=8)},
        ),
        ("short_axis_mm", {"given": Case(short_axis_mm=20)}),
        ("prior_point_lps", {"prior_not_covered": True, "given": Case(prior_point_lps=CENTRE)}),
    ],
)
def test_invalid_edit_is_refused_with_its_field(score_sphere, field, edits):
    result = score_sphere(**edits)
    assert (result.status, result.error.fields["field"]) == ("refused", field)


OUTLINE = {"origin_lps_mm": [0, 0, 0], "voxel_mm": 1, "shape_zyx": [1, 1, 3], "values": "AP8A"}


def test_request_has_corrections_of_each_nodule_and_ignores_unknown_keys():
    nodule = {"corrected_outline": OUTLINE, "short_axis_ends_lps": [CENTRE, [1, 2, 3]], "id": 7}
    params = {"points_lps": [CENTRE] * 2, "nodules": [nodule, {"prior_not_covered": True}]}
    first, second = parse_inference_request(params, 10).queries
    assert first.corrected_outline.values.tolist() == [[[0, 1, 0]]]
    assert first.short_axis_ends_lps == (CENTRE, (1, 2, 3))
    assert second == Query(CENTRE, prior_not_covered=True)
    with pytest.raises(SrrlError, match="corrected_outline describes one nodule"):
        parse_inference_request({"points_lps": [CENTRE] * 2, "corrected_outline": OUTLINE}, 10)


@pytest.mark.parametrize(
    "nodule",
    [
        {"long_axis_mm": 999},
        {"prior_not_covered": "maybe"},
        {"long_axis_ends_lps": [CENTRE]},
        {"long_axis_ends_lps": [CENTRE, [0, 0, math.nan]]},
        {"corrected_outline": []},
        {"corrected_outline": OUTLINE | {"voxel_mm": 0.1}},
        {"corrected_outline": OUTLINE | {"shape_zyx": [1, 1, 129], "values": "A" * 172}},
        {"corrected_outline": OUTLINE | {"values": "AP8AAAAA"}},
        {"corrected_outline": OUTLINE | {"values": "AP8é"}},
    ],
)
def test_invalid_parameter_names_field_and_nodule(nodule):
    with pytest.raises(SrrlError) as raised:
        parse_inference_request({"points_lps": [CENTRE] * 2, "nodules": [{}, nodule]}, 10)
    assert (raised.value.fields["field"], raised.value.fields["nodule"]) == (*nodule, 2)


def test_nodule_outside_prior_has_baseline_category(score_pair, scorer, simulated):
    result = score_pair("new", prior_not_covered=True, given=Case(screen="follow-up"))
    (baseline,) = scorer.score(simulated[0], [Query(result.point_lps, Case(screen="baseline"))])
    assert (result.prior_match, result.change) == ("not_covered", None)
    for name in ("lung_rads", "lung_rads_condition", "lung_rads_rule", "score", "notes"):
        assert getattr(result, name) == getattr(baseline, name)


def test_count_of_marks_fills_only_unknown_count(score_sphere):
    result = score_sphere(marked_nodule_count=3)
    assert (result.case.nodule_count, result.sources["nodule_count"]) == (3, "derived")
    assert result.brock_missing_inputs == ("age", "sex", "family_history", "emphysema", "lobe")
    assert score_sphere(marked_nodule_count=3, given=Case(nodule_count=5)).case.nodule_count == 5


def test_counterpart_is_located_on_prior_and_not_on_blank_scan(score_pair, scorer, simulated):
    scan, prior, sites = simulated
    result = score_pair("new")
    nodule = result.centre_lps, result.outline, result.case.long_axis_mm
    point = scorer.locate_counterpart(scan, prior, *nodule)
    assert math.dist(point, sites["new"].prior_point_lps) < 3
    blank = ArrayScan(np.full((8, 8, 8), -900), np.eye(4))
    assert scorer.locate_counterpart(scan, blank, *nodule) is None


def test_location_has_side_series_and_image_and_checks_lobe(scorer, data_directory):
    scan = open_scan(data_directory / "scans" / "LIDC-IDRI-0003")
    cases = Case(), Case(lobe="RML"), Case(lobe="LUL"), Case(lobe="LUL", side="left")
    found, agreeing, conflicting, overridden = scorer.score(
        scan, [Query(RIGHT_POINT, case) for case in cases]
    )
    header = min(
        scan.read_dicom_headers(),
        key=lambda header: abs(header.ImagePositionPatient[2] - found.centre_lps[2]),
    )
    assert (found.series_number, found.image_number) == (header.SeriesNumber, header.InstanceNumber)
    assert (scan.metadata.kvp, scan.metadata.has_contrast) == (header.KVP, True)
    for result in (found, agreeing):
        assert (result.case.side, result.sources["side"]) == ("right", "model")
    assert (conflicting.code, conflicting.error.fields["field"]) == ("contradiction", "lobe")
    assert "right lung" in conflicting.reason
    assert overridden.case.side == "left"
    assert get_note_fields(overridden)["side_overridden"] == {"scan_side": "right"}


def test_side_follows_from_lobe_without_anatomy(scorer, score_sphere):
    assert (score_sphere().case.side, score_sphere().image_number) == (None, None)
    assert score_sphere(given=Case(lobe="lingula")).case.side == "left"
    assert score_measurements(scorer, long_axis_mm=8, lobe="RML").sources["side"] == "derived"
    with pytest.raises(SrrlError, match=r"lobe \(RML\) is in the other lung than side \(left\)"):
        Case(lobe="RML", side="left")


def test_edit_of_known_click_reads_no_voxel_and_runs_no_network(
    score_pair, scorer, simulated, monkeypatch
):
    expected = {site: score_pair(site) for site in simulated[2]}
    monkeypatch.setattr(scorer, "_get_network", None)
    for scan in simulated[:2]:
        monkeypatch.setattr(scan, "read_slices", None)
    for site, result in expected.items():
        edited = score_pair(site, given=Case(emphysema=True))
        assert (edited.change, edited.mean_hu) == (result.change, result.mean_hu)


def test_cache_is_bounded_and_freed_with_its_scan():
    compute_value = memoize_by_scan(lambda scan, other, number: np.zeros(1))
    scan, other = (ArrayScan(np.zeros((2, 2, 2)), np.eye(4)) for _ in range(2))
    values = [weakref.ref(compute_value(scan, other, n)) for n in range(MAX_ENTRIES_PER_SCAN + 9)]
    assert sum(value() is not None for value in values) == MAX_ENTRIES_PER_SCAN
    references = [weakref.ref(scan), weakref.ref(other), *values]
    del scan, other
    gc.collect()
    assert all(reference() is None for reference in references)
