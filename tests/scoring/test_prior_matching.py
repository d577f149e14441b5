import math
from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.base import ScanMetadata
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.result import Query
from srrl_app.spatial.affine import build_affine
from srrl_app.vocabulary import Case
from tests.scan.builders import Volume
from tests.scoring.scenes import get_note_fields


def crop_scan(scan, centre_lps, radius_mm, **metadata):
    geometry = scan.geometry
    middle, radius = geometry.lps_to_index(centre_lps), radius_mm / np.array(geometry.spacing_mm)
    low, high = np.maximum(middle - radius, 0).astype(int), (middle + radius + 1).astype(int)
    hu = scan.read_hu(low[2], high[2], slice(low[1], high[1]), slice(low[0], high[0]))
    affine = build_affine(geometry.affine[:3, :3].T, geometry.index_to_lps(low))
    return ArrayScan(hu, affine, replace(scan.metadata, **metadata))


@pytest.fixture
def score_site(simulated, scorer):
    def score_site(site_name, scan=simulated[0], prior=simulated[1], **given):
        return scorer.score(scan, [Query(simulated[2][site_name].point_lps, Case(**given))], prior)[
            0
        ]

    return score_site


@pytest.fixture
def crop_prior(simulated):
    _, prior, sites = simulated
    return lambda site_name, **metadata: crop_scan(
        prior, sites[site_name].prior_point_lps, 25, **metadata
    )


def assert_prior_point(result, site):
    assert math.dist(result.case.prior_point_lps, site.prior_point_lps) <= 3


def assert_doubtful(result):
    assert (result.status, result.prior_match, result.change) == ("scored", "doubtful", None)
    assert result.case.prior_long_axis_mm is result.case.prior_point_lps is None
    assert result.lung_rads_condition == "if new"
    assert "prior_match_doubtful" in get_note_fields(result)


def test_unchanged_nodule_is_matched_and_stable(score_site, simulated):
    result = score_site("unchanged")
    assert_prior_point(result, simulated[2]["unchanged"])
    assert (result.prior_match, result.change, result.doubling_days) == ("matched", "stable", None)
    assert abs(result.size_change_mm) <= 1
    assert abs(result.volume_change_percent) <= 15
    assert result.case.days_since_prior == 365
    assert (result.sources["days_since_prior"], result.sources["prior_volume_mm3"]) == (
        "dicom",
        "model",
    )


def test_grown_nodule_is_growing_and_scores_higher(score_site, simulated):
    result = score_site("grown", days_since_prior=200)
    assert_prior_point(result, simulated[2]["grown"])
    assert (result.change, result.lung_rads) == ("growing", "4B")
    ratio = result.case.volume_mm3 / result.case.prior_volume_mm3
    assert 1.5 < ratio < 6
    assert result.doubling_days == pytest.approx(200 / math.log2(ratio), abs=0.01)
    assert result.raw_score > score_site("grown", prior=None).raw_score


def test_new_nodule_is_absent_on_prior(score_site, simulated):
    result = score_site("new")
    assert_prior_point(result, simulated[2]["new"])
    assert (result.prior_match, result.change) == ("absent", "new")
    assert (result.case.prior_long_axis_mm, result.lung_rads_condition) == (0, None)
    assert result.tier != "low"


@pytest.mark.parametrize(
    ("radius_mm", "prior_radius_mm"), [(65, 500), (25, 500), (500, 25), (25, 25)]
)
@pytest.mark.parametrize(("site_name", "change"), [("grown", "growing"), ("new", "new")])
def test_cropped_scans_give_same_change(
    score_site, simulated, radius_mm, prior_radius_mm, site_name, change
):
    scan, prior, sites = simulated
    off_centre = np.add(sites[site_name].prior_point_lps, (4, -3, 2))
    crops = (
        crop_scan(scan, sites[site_name].point_lps, radius_mm),
        crop_scan(prior, off_centre, prior_radius_mm),
    )
    result = score_site(site_name, *crops)
    assert result.change == change
    assert_prior_point(result, sites[site_name])


def test_reoriented_prior_is_matched(score_site, simulated):
    _, prior, sites = simulated
    crop = crop_scan(prior, sites["grown"].prior_point_lps, 70)
    volume = Volume(crop.read_hu(0, 999), crop.geometry.affine).reorient_axes((1, 2, 0), flips=(1,))
    assert_prior_point(
        score_site("grown", prior=ArrayScan(volume.hu, volume.affine)), sites["grown"]
    )


def test_different_nodule_is_doubtful(score_site, crop_prior):
    assert_doubtful(score_site("grown", prior=crop_prior("unchanged")))


def test_anonymous_scan_of_other_patient_is_doubtful(score_site, data_directory):
    other_patient = open_scan(data_directory / "scans" / "NLST-101287-T0")
    other_patient.metadata = ScanMetadata()
    result = score_site("grown", prior=other_patient)
    assert_doubtful(result)
    assert "patient_id_missing" in get_note_fields(result)


def test_prior_that_does_not_cover_nodule_is_doubtful(score_site, simulated):
    _, prior, sites = simulated
    below = np.subtract(sites["new"].prior_point_lps, (0, 0, 63))
    assert_doubtful(score_site("new", prior=crop_scan(prior, below, np.array([200, 200, 60]))))


@pytest.mark.parametrize("shape", [(40, 40, 40), (2, 3, 3)])
def test_blank_prior_is_doubtful(score_site, shape):
    assert_doubtful(score_site("new", prior=ArrayScan(np.full(shape, -900), np.eye(4))))


@pytest.fixture
def alter_prior_segmentation(simulated, scorer, monkeypatch):
    segment_nodule = scorer.segment_nodule

    def patch_scorer(alter):
        def segment_and_alter(scan, point):
            segmentation = segment_nodule(scan, point)
            return alter(segmentation) if scan is simulated[1] else segmentation

        monkeypatch.setattr(scorer, "segment_nodule", segment_and_alter)

    return patch_scorer


def test_nodule_missed_on_prior_is_doubtful(score_site, alter_prior_segmentation):
    alter_prior_segmentation(lambda original: replace(original, is_nodule=False))
    assert_doubtful(score_site("grown"))


def test_attenuation_change_without_density_increase_is_ignored(
    score_site, alter_prior_segmentation
):
    ground_glass = {"subsolid": 9, "non_solid": 9}
    alter_prior_segmentation(
        lambda original: replace(original, heads=original.heads | ground_glass)
    )
    result = score_site("unchanged")
    assert result.case.prior_attenuation == result.case.attenuation != "non-solid"


@pytest.mark.parametrize(("site_name", "match"), [("grown", "given"), ("new", "absent")])
def test_given_prior_point_is_used(score_site, simulated, site_name, match):
    point = simulated[2][site_name].prior_point_lps
    result = score_site(site_name, prior_point_lps=point)
    assert (result.prior_match, result.change) == (match, score_site(site_name).change)
    assert result.case.prior_point_lps == pytest.approx(point, abs=0.01)


def test_prior_point_outside_prior_is_refused(score_site):
    result = score_site("grown", prior_point_lps=(0, 0, 9000))
    assert result.code == "outside_scan"
    assert result.error.fields["scan"] == "prior"


def test_given_prior_long_axis_that_conceals_growth_is_indeterminate(score_site):
    current_mm = score_site("grown", prior=None).case.long_axis_mm
    result = score_site("grown", prior_long_axis_mm=current_mm)
    assert (result.change, result.size_change_mm) == (None, 0)
    assert result.volume_change_percent > 100
    assert result.prior_outline is not None


@pytest.mark.parametrize(
    ("metadata", "code"),
    [
        ({"patient_id": "another"}, "prior_other_patient"),
        ({"patient_id": None, "patient_name": "Roe^Bo"}, "prior_other_patient"),
        ({"sex": "male"}, "prior_other_patient"),
        ({"study_date": date(2021, 1, 2)}, "prior_is_later"),
        ({"patient_id": None, "patient_name": "DOE^ANN^^"}, None),
        ({"patient_name": "Roe^Ann", "study_date": None}, None),
    ],
)
def test_scan_pair_metadata_is_validated(score_site, simulated, crop_prior, metadata, code):
    person = {"patient_name": "Doe^Ann", "sex": "female"}
    scan = crop_scan(simulated[0], simulated[2]["grown"].point_lps, 25, **person)
    result = score_site(
        "grown", scan, crop_prior("grown", **person | metadata), days_since_prior=90
    )
    assert result.code == code
    assert code or get_note_fields(result).keys() & {"patient_id_missing", "patient_name_mismatch"}


def test_stability_after_anatomy_only_match_does_not_lower_score(score_site, scorer, monkeypatch):
    solid = {"attenuation": "solid"}
    first_screen, certain = (
        score_site("unchanged", **solid | each) for each in ({"prior": None}, {})
    )
    aligner = scorer._matcher._aligner
    align_nodule = aligner.align_nodule
    monkeypatch.setattr(
        aligner, "align_nodule", lambda *args: replace(align_nodule(*args), is_vessel_match=False)
    )
    uncertain = score_site("unchanged", **solid)
    assert uncertain.change == certain.change == "stable"
    assert certain.raw_score < uncertain.raw_score == first_screen.raw_score
