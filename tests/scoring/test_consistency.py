"""The change, the score, the risk and the guidelines of one result must agree."""

import pytest

from srrl_app.errors import SrrlError
from srrl_app.scan.opening import open_scan
from srrl_app.vocabulary import Case
from tests.scoring.scenes import get_note_fields, score_click, score_measurements

GROWTH_FINDINGS = [
    "slow-growth", "cyst-wall-growing", "cyst-cavity-growing", "multilocular-cyst-growing",
]  # fmt: skip
PART_SOLID = {"attenuation": "part-solid", "solid_part_mm": 3, "prior_solid_part_mm": 3}


@pytest.fixture
def score_follow_up(scorer):
    def score_follow_up(long_mm, prior_mm=None, **given):
        given = {"attenuation": "solid", "days_since_prior": 365, **given}
        return score_measurements(
            scorer, long_axis_mm=long_mm, prior_long_axis_mm=prior_mm, **given
        )

    return score_follow_up


@pytest.mark.parametrize("finding", GROWTH_FINDINGS)
@pytest.mark.parametrize("prior_mm", [None, 6, 9])
def test_finding_that_states_growth_is_scored_as_growing(score_follow_up, finding, prior_mm):
    result = score_follow_up(7, prior_mm, finding=(finding,))
    assert (result.change, result.score) == ("growing", score_follow_up(7, change="growing").score)
    assert get_note_fields(result)["growth_from_finding"] == {"finding": finding}


def test_finding_that_states_growth_contradicts_given_stability():
    with pytest.raises(SrrlError, match=r"change \(stable\) contradicts finding \(slow-growth\)"):
        Case(change="stable", finding=("slow-growth",))


@pytest.mark.parametrize(
    ("prior_mm", "given", "resolution"),
    [
        (8, {"prior_attenuation": "part-solid"}, {"prior_solid_part_mm": 7}),
        (6.5, {}, {"change": "stable"}),
        (6.5, {}, {"volume_mm3": 200, "prior_volume_mm3": 190}),
    ],
)
def test_stability_counts_only_once_growth_is_excluded(
    score_follow_up, prior_mm, given, resolution
):
    first, result = score_follow_up(8), score_follow_up(8, prior_mm, **given)
    assert (result.change, result.score) == ("stable", first.score)
    assert result.cancer_risk == first.cancer_risk
    assert "stability_not_counted" in get_note_fields(result)
    assert score_follow_up(8, prior_mm, **given, **resolution).score < first.score


@pytest.mark.parametrize(
    ("given", "code"),
    [
        ({"change": "growing"}, "growth_below_threshold"),
        ({"volume_mm3": 380, "prior_volume_mm3": 270}, "volume_growth_only"),
    ],
)
def test_growth_below_threshold_gets_at_least_baseline_category(score_follow_up, given, code):
    result = score_follow_up(9, 8, prior_lung_rads="2", **given)
    assert (result.change, result.lung_rads) == ("growing", "4A")
    assert code in get_note_fields(result)


@pytest.mark.parametrize(
    ("given", "category"), [(PART_SOLID, "4A"), ({"prior_attenuation": "solid"}, "4B")]
)
def test_nodule_present_on_prior_is_not_called_new(score_follow_up, given, category):
    result = score_follow_up(12, prior_lung_rads="2", **given)
    assert (result.lung_rads, result.lung_rads_condition) == (category, "provisional")
    assert "new" not in result.lung_rads_rule.lower()
    assert get_note_fields(result)["lung_rads_input_missing"] == {"parameter": "prior_long_axis_mm"}


@pytest.mark.parametrize("given", [{"change": "new"}, {"prior_mm": 0}])
def test_prior_attenuation_of_new_nodule_gets_note(score_follow_up, given):
    result = score_follow_up(9, prior_attenuation="solid", **given)
    assert get_note_fields(result)["prior_value_not_compared"] == {"field": "prior_attenuation"}


def test_given_growth_with_unchanged_solid_part_is_non_solid_growth(score_follow_up):
    result = score_follow_up(12, change="growing", **PART_SOLID)
    assert result.lung_rads == "3"
    assert "lung_rads_input_missing" not in get_note_fields(result)


@pytest.mark.parametrize(
    ("long_mm", "given"),
    [(12, {"prior_lung_rads": "3"}), (32, {"attenuation": "non-solid"})],
)
def test_suspicious_nodule_does_not_step_down(score_follow_up, long_mm, given):
    assert score_follow_up(long_mm, long_mm, **given).lung_rads == "2"
    assert score_follow_up(long_mm, long_mm, finding=("suspicious",), **given).lung_rads == "4X"


def test_caveat_is_that_of_follow_up_beside_follow_up_category(scorer):
    result = score_measurements(scorer, long_axis_mm=9, attenuation="solid", prior_volume_mm3=150)
    assert result.lung_rads == "4B"
    assert "at follow-up screens" in result.caveat


@pytest.mark.parametrize("change", ["new", "growing"])
def test_model_calcification_does_not_withhold_score_of_changing_nodule(
    scorer, data_directory, change
):
    scan = open_scan(data_directory / "lidc" / "cubes" / "LIDC-IDRI-0044-423.nii.gz")
    point_lps = (-85.42, 25.26, -220.83)
    assert score_click(scorer, scan, point_lps).status == "calcified"
    result = score_click(scorer, scan, point_lps, change=change)
    assert (result.status, result.case.calcified) == ("scored", False)
    codes = get_note_fields(result)
    assert "calcification_conflict" in codes and "calcification_unconfirmed" not in codes
    assert score_click(scorer, scan, point_lps, change=change, calcified=True).score is None


@pytest.mark.parametrize("finding", ["perifissural", "juxtapleural"])
@pytest.mark.parametrize(
    ("prior_mm", "category", "status"),
    [(8, None, "benign"), (5, None, "scored"), (8, "4B", "scored")],
)
def test_brock_is_withheld_only_if_benign(score_follow_up, finding, prior_mm, category, status):
    result = score_follow_up(8, prior_mm, finding=(finding,), prior_lung_rads=category)
    assert (result.status, result.brock_low is None) == (status, status == "benign")


@pytest.mark.parametrize("finding", ["airway-secretions", "thin-walled-cyst", "thick-walled-cyst"])
def test_finding_that_is_not_a_nodule_has_no_cancer_risk(score_follow_up, finding):
    result = score_follow_up(20, finding=(finding,))
    assert result.cancer_risk is result.cancer_risk_basis is None
    assert get_note_fields(result)["risk_unsupported"] == {"cause": "finding"}
    assert score_follow_up(20, finding=(finding, "cyst-with-nodule")).cancer_risk


def test_small_solid_part_excludes_solid_attenuation(scorer):
    assert score_measurements(scorer, long_axis_mm=12, solid_part_mm=4).lung_rads == "3"
