"""Change from a reader's values, from two scans, and from both."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.simulated_rescans import GROWTH_MODES, LidcNodule, Rescan, read_nodule_rows
from srrl_app.cli.main import main
from srrl_app.export.formatting import format_change
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.base import ScanMetadata
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.exam.builder import build_exam
from srrl_app.scoring.result import Query
from srrl_app.spatial.affine import build_translation
from srrl_app.vocabulary import Case
from tests.scan.builders import Volume, write_nrrd
from tests.scoring.scenes import (
    CENTRE,
    create_sphere_scan,
    create_uniform_lung,
    get_note_fields,
    score_measurements,
)

NODULE_ID = "LIDC-IDRI-0003-91"  # solid, 12.5 by 8.3 mm
OPPOSITE_CHANGES = {"growing": "smaller", "smaller": "growing"}


@pytest.fixture(scope="module")
def nodule(data_directory):
    rows = read_nodule_rows(data_directory / "lidc", range(5))
    [row] = [row for row in rows if row["nodule_id"] == NODULE_ID]
    return LidcNodule(data_directory / "lidc", row)


@pytest.fixture(scope="module")
def original(nodule):
    return Rescan(nodule.scan, nodule.point_lps)


@pytest.fixture(scope="module")
def unchanged(nodule):
    return nodule.simulate_rescan(np.random.default_rng(0), 2.5)


@pytest.fixture(scope="module")
def doubled(nodule):
    return nodule.simulate_rescan(np.random.default_rng(1), 2.5, 2.0, "local")


@pytest.fixture
def score_pair(scorer):
    def score_pair(current, prior, **given):
        query = Query(current.point_lps, Case(days_since_prior=365, **given))
        return scorer.score(current.scan, [query], prior and prior.scan)[0]

    return score_pair


def assert_consistent_sizes(result):
    case = result.case
    percent = 100 * (case.volume_mm3 / case.prior_volume_mm3 - 1)
    assert result.volume_change_percent == pytest.approx(percent, abs=0.06)
    sum_change_mm = (case.long_axis_mm + case.short_axis_mm) - (
        case.prior_long_axis_mm + case.prior_short_axis_mm
    )
    assert result.size_change_mm == pytest.approx(sum_change_mm / 2)


def assert_opposite_results(forward, backward):
    assert backward.change == OPPOSITE_CHANGES.get(forward.change, forward.change)
    assert backward.size_change_mm == pytest.approx(-forward.size_change_mm, abs=0.11)
    ratio, inverse = (1 + each.volume_change_percent / 100 for each in (forward, backward))
    assert ratio * inverse == pytest.approx(1, abs=0.01)
    assert_consistent_sizes(forward)
    assert_consistent_sizes(backward)


def test_thick_slices_with_noise_are_stable_in_both_directions(score_pair, original, unchanged):
    forward, backward = score_pair(original, unchanged), score_pair(unchanged, original)
    assert forward.change == "stable"
    assert abs(forward.volume_change_percent) < 10
    assert_opposite_results(forward, backward)


def test_doubled_volume_is_growing_and_smaller_when_swapped(score_pair, original, doubled):
    forward, backward = score_pair(doubled, original), score_pair(original, doubled)
    assert forward.change == "growing"
    assert forward.doubling_days == pytest.approx(365, rel=0.15)
    assert_opposite_results(forward, backward)


@pytest.mark.parametrize("mode", GROWTH_MODES)
def test_volume_up_by_half_is_measured(score_pair, nodule, original, mode):
    grown = nodule.simulate_rescan(np.random.default_rng(2), 2.5, 1.5, mode)
    result = score_pair(grown, original, prior_point_lps=original.point_lps)
    assert result.change in ("growing", None)
    assert result.volume_change_percent == pytest.approx(50, abs=20)


def test_scaled_affine_is_growth_and_not_the_same_scan(score_pair, original):
    scale = np.diag([*[2 ** (1 / 3)] * 3, 1])
    about_nodule = build_translation(original.point_lps)
    affine = about_nodule @ scale @ np.linalg.inv(about_nodule) @ original.scan.geometry.affine
    scaled = original._replace(scan=ArrayScan(original.scan.read_hu(0, 99), affine))
    result = score_pair(scaled, original)
    assert result.change == "growing"
    assert result.volume_change_percent == pytest.approx(100, abs=15)


def test_real_pair_that_cavitated_is_not_stable_in_either_direction(score_pair, data_directory):
    first, second = (
        Rescan(open_scan(data_directory / "pairs" / f"LIDC-IDRI-0132-{name}.nii.gz"), point_lps)
        for name, point_lps in (("a", (93.9, -118.3, 381.8)), ("b", (82.7, -102.1, -99.9)))
    )
    forward, backward = score_pair(first, second), score_pair(second, first)
    assert forward.prior_match == backward.prior_match == "matched"
    assert forward.change != "stable"
    assert forward.change or "change_indeterminate" in get_note_fields(forward)
    assert_opposite_results(forward, backward)


def test_new_solid_core_is_not_stable_in_either_direction(score_pair):
    current, prior = (
        Rescan(create_sphere_scan(create_uniform_lung(60), 16, -600, core_mm), CENTRE)
        for core_mm in (7, 0)
    )
    assert score_pair(current, prior, prior_point_lps=CENTRE).change in ("growing", None)
    assert score_pair(prior, current, prior_point_lps=CENTRE).change in ("smaller", None)


@pytest.mark.parametrize("has_prior_scan", [False, True])
@pytest.mark.parametrize(("factor", "change"), [(0.4, "growing"), (1, "stable"), (0, "new")])
def test_given_prior_volume_is_used_with_scan(
    score_pair, original, unchanged, has_prior_scan, factor, change
):
    prior_volume_mm3 = factor * score_pair(original, None).case.volume_mm3
    prior = unchanged if has_prior_scan else None
    result = score_pair(original, prior, prior_volume_mm3=prior_volume_mm3)
    assert (result.change, result.case.prior_volume_mm3) == (change, prior_volume_mm3)
    assert result.case.prior_long_axis_mm is None
    assert result.volume_change_percent == (round(100 / factor - 100, 1) if factor else None)
    assert ("prior_measurement_overridden" in get_note_fields(result)) == (
        has_prior_scan and not factor
    )


def test_given_prior_short_axis_of_zero_is_kept_with_note(score_pair, original, unchanged):
    result = score_pair(original, unchanged, prior_short_axis_mm=0)
    assert (result.case.prior_short_axis_mm, result.change) == (0, "stable")
    assert get_note_fields(result)["prior_value_not_compared"]["field"] == "prior_short_axis_mm"


def test_given_prior_short_axis_above_measured_long_axis_is_refused(
    score_pair, original, unchanged
):
    assert score_pair(original, unchanged, prior_short_axis_mm=25).code == "contradiction"


@pytest.mark.parametrize(
    "names", [["long_axis_mm"], ["prior_long_axis_mm"], ["long_axis_mm", "prior_long_axis_mm"]]
)
def test_axis_close_to_outline_keeps_measured_volume_change(score_pair, original, doubled, names):
    measured = score_pair(doubled, original)
    given = {name: round(getattr(measured.case, name)) for name in names}
    result = score_pair(doubled, original, **given)
    assert result.change == "growing"
    assert result.volume_change_percent == pytest.approx(measured.volume_change_percent, abs=0.2)


@pytest.mark.parametrize(("long_mm", "prior_mm"), [(20, 20), (20, 23), (13, 12)])
def test_given_axes_do_not_conceal_doubled_volume(score_pair, original, doubled, long_mm, prior_mm):
    result = score_pair(doubled, original, long_axis_mm=long_mm, prior_long_axis_mm=prior_mm)
    assert result.change in ("growing", None)
    assert result.volume_change_percent > 70
    text = f"volume {result.volume_change_percent:+.0f}%"
    assert result.change or any(text in message for message in result.note_messages)


@pytest.mark.parametrize(("gain_mm", "change"), [(0.5, "stable"), (1.8, "growing")])
def test_given_axes_decide_beside_unchanged_volume(
    score_pair, original, unchanged, gain_mm, change
):
    long_mm = score_pair(original, None).case.long_axis_mm
    given = {"long_axis_mm": long_mm + gain_mm, "prior_long_axis_mm": long_mm}
    assert score_pair(original, unchanged, **given).change == change


@pytest.mark.parametrize("change", ["stable", "smaller", "new"])
def test_given_change_replaces_measured_change(score_pair, original, doubled, change):
    result = score_pair(doubled, original, change=change)
    assert (result.change, result.sources["change"]) == (change, "reader")
    assert result.case.prior_volume_mm3 is result.size_change_mm is result.doubling_days is None
    assert get_note_fields(result)["change_conflict"] == {"measured_change": "growing"}
    assert result.score == score_pair(doubled, None, change=change).score


def test_given_change_that_agrees_keeps_measurements(score_pair, original, unchanged):
    result = score_pair(original, unchanged, change="stable")
    assert "change_conflict" not in get_note_fields(result)
    assert_consistent_sizes(result)


def test_given_volumes_give_same_score_as_given_change(scorer):
    nodule = {"long_axis_mm": 9, "volume_mm3": 400, "attenuation": "solid"}
    by_volume = score_measurements(scorer, **nodule, prior_volume_mm3=150)
    assert by_volume.change == "growing"
    assert by_volume.score == score_measurements(scorer, **nodule, change="growing").score


@pytest.mark.parametrize(
    ("given", "missing_name"),
    [
        ({"prior_volume_mm3": 150}, "volume_mm3"),
        ({"prior_long_axis_mm": 9, "prior_short_axis_mm": 7}, "short_axis_mm"),
        ({"short_axis_mm": 8, "prior_short_axis_mm": 7}, "prior_long_axis_mm"),
        ({"prior_long_axis_mm": 9, "prior_solid_part_mm": 3}, "solid_part_mm"),
    ],
)
def test_prior_value_without_counterpart_gets_note(scorer, given, missing_name):
    result = score_measurements(scorer, long_axis_mm=9, **given)
    assert get_note_fields(result)["prior_value_not_compared"]["parameter"] == missing_name


@pytest.mark.parametrize(
    ("change", "prior_mm", "is_refused"),
    [("stable", 7, True), ("smaller", 7, True), ("growing", 12, True), ("growing", 8.5, False)],
)
def test_given_change_against_given_sizes_is_refused_or_noted(scorer, change, prior_mm, is_refused):
    result = score_measurements(scorer, long_axis_mm=9, prior_long_axis_mm=prior_mm, change=change)
    assert (result.code == "contradiction") == is_refused
    assert is_refused or "change_conflict" in get_note_fields(result)


def test_scan_and_its_copies_are_refused_as_prior(score_pair, original, tmp_path):
    hu, affine = original.scan.read_hu(0, 99), original.scan.geometry.affine
    write_nrrd(tmp_path / "copy.nrrd", Volume(hu, affine).reorient_axes((1, 2, 0), flips=(1,)))
    copies = [
        original.scan,
        open_scan(tmp_path / "copy.nrrd"),
        ArrayScan(hu[3:, 2:-2, 4:], affine @ build_translation((4, 2, 3))),
        ArrayScan(hu, build_translation((30.3, -7, 400)) @ affine),
    ]
    for copy in copies:
        assert score_pair(original, original._replace(scan=copy)).code == "prior_is_same_scan"


def test_series_with_same_uid_is_refused_as_prior(score_pair, original):
    hu, affine = original.scan.read_hu(0, 99), original.scan.geometry.affine
    metadata = ScanMetadata(series_uid="1.2.3")
    noisy_hu = hu + np.random.default_rng(0).normal(0, 5, hu.shape)
    current = original._replace(scan=ArrayScan(hu, affine, metadata))
    for uid, code in (("1.2.3", "prior_is_same_scan"), ("1.2.4", None)):
        prior = ArrayScan(noisy_hu, affine, replace(metadata, series_uid=uid))
        assert score_pair(current, original._replace(scan=prior)).code == code


@pytest.mark.parametrize("offset_voxels", [0, 19])
def test_copy_with_one_edited_region_is_accepted_as_prior(score_pair, original, offset_voxels):
    geometry, hu = original.scan.geometry, original.scan.read_hu(0, 99)
    i, j, k = np.rint(geometry.lps_to_index(original.point_lps)).astype(int)
    hu[k - 3 : k + 3, j - 3 : j + 3, i + offset_voxels - 2 : i + offset_voxels + 4] += 30
    prior = original._replace(scan=ArrayScan(hu, geometry.affine))
    assert score_pair(original, prior, prior_point_lps=original.point_lps).change == "stable"


def test_command_refuses_renamed_copy_as_prior(nodule, data_directory, tmp_path, capsys):
    path = data_directory / "lidc" / nodule.row["scan"]
    copy_path = shutil.copyfile(path, tmp_path / "last-year.nii.gz")
    point = ",".join(map(str, nodule.point_lps))
    assert main(["score", str(path), f"--at={point}", "--prior-scan", str(copy_path)]) != 0
    assert "The prior scan is this scan" in "".join(capsys.readouterr())


def scale_as_prior_sizes(result, factor):
    case = result.case
    return {
        "prior_long_axis_mm": round(case.long_axis_mm * factor, 1),
        "prior_short_axis_mm": round(case.short_axis_mm * factor, 1),
        "prior_volume_mm3": round(case.volume_mm3 * factor**3),
    }


@pytest.mark.parametrize(("factor", "prior_category"), [(1.0, "4A"), (1.2, "4A"), (1.0, "2")])
def test_reader_prior_size_does_not_conceal_growth(
    score_pair, original, doubled, factor, prior_category
):
    given = scale_as_prior_sizes(score_pair(doubled, None), factor)
    result = score_pair(doubled, original, prior_lung_rads=prior_category, **given)
    assert (result.change, result.lung_rads) == (None, prior_category)
    assert get_note_fields(result)["sizes_conflict_with_scans"]["volume_change_percent"] > 60
    assert [item.kind for item in build_exam([result]).open_items] == ["no_category"]
    given |= {"change": "growing", "prior_lung_rads": prior_category}
    decided = score_pair(doubled, original, **given)
    assert (decided.lung_rads, build_exam([decided]).open_items) == ("4B", ())


def test_reader_sizes_of_both_scans_are_not_disputed(score_pair, original, doubled):
    measured = score_pair(doubled, None)
    prior_sizes = scale_as_prior_sizes(measured, 1.0)
    sizes = {name.removeprefix("prior_"): size for name, size in prior_sizes.items()}
    assert score_pair(doubled, original, **sizes, **prior_sizes).change == "stable"


def test_growth_from_reader_prior_size_quotes_the_scans(score_pair, original, unchanged):
    result = score_pair(
        unchanged, original, **scale_as_prior_sizes(score_pair(unchanged, None), 0.8)
    )
    assert result.change == "growing"
    assert abs(get_note_fields(result)["growth_unconfirmed"]["volume_change_percent"]) < 15


def test_change_text_omits_model_volume_beside_reader_axis(score_pair, original, doubled):
    long_mm = round(score_pair(doubled, original).case.prior_long_axis_mm + 1.5, 1)
    text = format_change(score_pair(doubled, original, prior_long_axis_mm=long_mm))
    assert f"was {long_mm} mm, 365 days earlier" in text
    assert "mm from the reader's size" in text and "% as the model measured both scans" in text
