import pytest

from srrl_app.scoring.assembly import build_result
from srrl_app.scoring.comparison import compare_with_prior
from srrl_app.scoring.guidelines import assess_guidelines
from srrl_app.scoring.inputs import resolve_reader_inputs
from srrl_app.scoring.malignancy import Malignancy
from srrl_app.scoring.measurement import MeasuredNodule
from srrl_app.scoring.prior_matching import PriorMatch
from srrl_app.vocabulary import Case
from tests.scoring.scenes import get_note_fields, score_measurements


def assess_nodule(tier=None, measured=None, prior_match=None, **given):
    """Run the stages after measurement, with `measured` in place of the model's values."""
    inputs = resolve_reader_inputs(Case(**given))
    inputs = inputs.add_values("model", **{"attenuation": "solid"} | (measured or {}))
    match = prior_match and PriorMatch(prior_match)
    comparison = compare_with_prior(inputs, match)
    nodule = MeasuredNodule(None, inputs, comparison, prior_match=match)
    return build_result(nodule, Malignancy(tier=tier), assess_guidelines(nodule), set(), None)


@pytest.mark.parametrize(
    ("known", "category", "condition", "if_new"),
    [
        ({}, "3", "if baseline", "4A"),
        ({"screen": "baseline"}, "3", None, None),
        ({"screen": "follow-up"}, "4A", "if new", None),
        ({"prior_match": "doubtful"}, "4A", "if new", None),
        ({"prior_volume_mm3": 100}, "4A", "provisional", None),
        ({"prior_attenuation": "solid"}, "4A", "provisional", None),
        ({"prior_long_axis_mm": 0}, "4A", None, None),
        ({"prior_lung_rads": "4B"}, "4B", None, None),
        ({"prior_lung_rads": "2"}, "4A", "if new", None),
        ({"finding": ("juxtapleural",), "prior_lung_rads": "4B"}, "4B", None, None),
        ({"finding": ("juxtapleural",)}, "2", "if baseline", "2"),  # not if it is growing
        ({"finding": ("fat",)}, "1", None, None),
        ({"finding": ("prior-awaited",), "screen": "follow-up"}, "0", None, None),
        ({"finding": ("suspicious",)}, "4X", "if baseline", "4X"),
        (
            {"prior_long_axis_mm": 7, "prior_lung_rads": "3", "days_since_prior": 182},
            "2",
            None,
            None,
        ),
    ],
)
def test_lung_rads_condition_depends_on_screening_round(known, category, condition, if_new):
    result = assess_nodule(long_axis_mm=7, **known)
    assert (result.lung_rads, result.lung_rads_condition) == (category, condition)
    assert result.lung_rads_if_new == if_new


def test_brock_is_null_until_every_input_is_known():
    known = {"age": 65, "sex": "male", "family_history": False, "spiculated": False}
    known |= {"lobe": "RLL", "nodule_count": 1, "long_axis_mm": 10}
    incomplete, complete = assess_nodule(**known), assess_nodule(**known, emphysema=False)
    assert incomplete.brock is None
    assert (
        incomplete.brock_high > incomplete.brock_low == complete.brock == pytest.approx(0.03468206)
    )


def test_brock_outside_derivation_range_adds_note():
    result = assess_nodule(long_axis_mm=35, age=40, prior_long_axis_mm=0)
    assert get_note_fields(result)["brock_extrapolated"] == {
        "causes": ("age", "long_axis_mm", "change")
    }


def test_category_1_requires_calcification_from_reader():
    by_model = assess_nodule(measured={"calcified": True}, long_axis_mm=20)
    by_reader = assess_nodule(calcified=True, long_axis_mm=20)
    assert (by_model.lung_rads, by_reader.lung_rads) == ("4B", "1")
    assert by_model.case.calcified
    assert by_model.brock_high is by_reader.brock_high is None


def test_tier_and_predicted_spiculation_do_not_change_category():
    result = assess_nodule(tier="high", measured={"spiculated": True}, long_axis_mm=7)
    assert result.lung_rads == "3"
    assert get_note_fields(result)["tier_category_mismatch"] == {"tier": "high", "lung_rads": "3"}
    assert not assess_nodule(tier="medium", long_axis_mm=7).notes


@pytest.mark.parametrize(
    ("given", "category"),
    [
        ({}, None),
        ({"calcified": True}, None),
        ({"finding": ("fat",)}, None),
        ({"finding": ("airway-secretions",), "prior_long_axis_mm": 0}, None),
        ({"finding": ("thick-walled-cyst",)}, "4A"),
    ],
)
def test_no_nodule_never_gets_benign_category(given, category):
    result = assess_nodule(**given)
    assert (result.lung_rads, result.brock_high, result.change) == (category, None, None)


@pytest.mark.parametrize("findings", [(), ("fat",), ("thin-walled-cyst",)])
def test_no_nodule_keeps_s_modifier(findings):
    result = assess_nodule(finding=(*findings, "significant-other"))
    assert (result.status, result.lung_rads, result.lung_rads_modifier) == ("no_nodule", None, "S")
    assert "other significant finding" in result.lung_rads_management


STABLE = {"prior_long_axis_mm": 8, "prior_lung_rads": "3", "days_since_prior": 365}


@pytest.mark.parametrize(
    ("given", "status", "category"),
    [
        ({"finding": ("fat",), "long_axis_mm": 35}, "benign", "1"),
        ({"finding": ("fat", "prior-awaited")}, "benign", "0"),
        ({"finding": ("proven-benign",), "prior_lung_rads": "4B"}, "benign", "2"),
        ({"finding": ("juxtapleural",)}, "benign", "2"),
        ({"finding": ("perifissural", "significant-other")}, "benign", "2S"),
        ({"finding": ("juxtapleural",), "change": "new"}, "benign", "2"),
        ({"finding": ("juxtapleural",), **STABLE}, "benign", "2"),
        ({"calcified": True}, "calcified", "1"),
        ({"calcified": True, "finding": ("fat",)}, "calcified", "1"),
        ({"finding": ("juxtapleural",), "long_axis_mm": 10}, "scored", "4A"),
        ({"finding": ("juxtapleural",), "spiculated": True}, "scored", "4A"),
        ({"finding": ("juxtapleural",), "change": "growing"}, "scored", "4B"),
        ({"finding": ("juxtapleural",), "prior_lung_rads": "4B"}, "scored", "4B"),
        ({"finding": ("juxtapleural", "prior-awaited")}, "scored", "0"),
        ({"finding": ("juxtapleural",), "attenuation": "non-solid"}, "scored", "2"),
        ({"finding": ("airway-subsegmental",)}, "scored", "2"),
        ({"long_axis_mm": 5}, "scored", "2"),
        (STABLE, "scored", "2"),
    ],
)
def test_benign_finding_withholds_score_tier_risk_and_brock(scorer, given, status, category):
    result = score_measurements(scorer, **{"long_axis_mm": 8, "attenuation": "solid"} | given)
    assert (result.status, result.lung_rads) == (status, category)
    values = result.score, result.tier, result.cancer_risk, result.brock_low, result.caveat
    if status == "scored":
        assert None not in (result.score, result.tier, result.brock_low)
    else:
        assert values == (None,) * 5
        assert "no score" in result.reason


def test_given_benign_finding_takes_precedence_over_model_calcification():
    result = assess_nodule(measured={"calcified": True}, long_axis_mm=8, finding=("juxtapleural",))
    assert (result.status, result.lung_rads) == ("benign", "2")


def test_baseline_screen_with_prior_size_adds_note():
    result = assess_nodule(long_axis_mm=9, prior_long_axis_mm=6, screen="baseline")
    assert result.lung_rads == "4B"
    assert "baseline_with_prior" in get_note_fields(result)


UNCHANGED = {
    **{"long_axis_mm": 8, "short_axis_mm": 6, "volume_mm3": 200},
    **{"prior_long_axis_mm": 8, "prior_short_axis_mm": 6, "prior_volume_mm3": 200},
}


def test_given_attenuation_does_not_hide_new_solid_part():
    measured = UNCHANGED | {"prior_attenuation": "non-solid", "solid_part_mm": 3}
    result = assess_nodule(measured=measured, prior_match="matched", attenuation="part-solid")
    assert (result.change, result.lung_rads) == ("growing", "4A")


def test_given_volume_is_compared_with_measured_prior_volume():
    result = assess_nodule(measured=UNCHANGED, prior_match="matched", volume_mm3=300)
    assert (result.change, result.volume_change_percent) == ("growing", 50)
    assert "mixed_measurement_sources" in get_note_fields(result)


def test_volume_growth_alone_is_not_lung_rads_growth():
    measured = UNCHANGED | {"long_axis_mm": 8.6, "short_axis_mm": 6.6, "volume_mm3": 260}
    result = assess_nodule(measured=measured, prior_match="matched", days_since_prior=100)
    assert (result.change, result.volume_change_percent, result.lung_rads) == ("growing", 30, "3")
    assert result.doubling_days == pytest.approx(264.19)
    assert "volume_growth_only" in get_note_fields(result)
