"""The change state, the cancer risk and the drivers, with the shipped bundle and with format 1."""

from dataclasses import replace
from pathlib import Path

import pytest

from srrl_app.scoring.comparison import compare_with_prior
from srrl_app.scoring.inputs import add_measurements, resolve_reader_inputs
from srrl_app.scoring.malignancy import compute_scores
from srrl_app.scoring.measurement import MeasuredNodule
from srrl_app.scoring.scorer import Scorer
from srrl_app.vocabulary import Case
from tests.scoring.scenes import (
    CENTRE,
    create_sphere_scan,
    create_uniform_lung,
    get_note_fields,
    score_measurements,
)

SOLID = {"long_axis_mm": 14, "attenuation": "solid", "margin": "smooth", "age": 63, "lobe": "RUL"}
STABLE = {"change": "stable", "days_since_prior": 365}
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "regression" / "bundles" / "measurements"


@pytest.fixture(scope="module")
def segmentation(scorer):
    return scorer.segment_nodule(create_sphere_scan(create_uniform_lung(64), 12), CENTRE)


def build_nodule(segmentation, heads, **given):
    """Return the sphere as the model would measure it, if its heads had these logits."""
    segmentation = replace(segmentation, heads={**segmentation.heads, **heads})
    inputs = add_measurements(resolve_reader_inputs(Case(**given)), segmentation)
    comparison = compare_with_prior(inputs)
    return MeasuredNodule(CENTRE, inputs, comparison, segmentation)


def parse_drivers(result):
    return {name: float(effect) for name, effect in map(str.split, result.drivers)}


@pytest.mark.parametrize(
    ("change", "prior_mm", "prior_mm3"),
    [("growing", 6.5, 150), ("new", 0, 0), ("stable", 9, 400), ("smaller", 12, 900)],
)
def test_score_is_the_same_for_change_prior_size_and_prior_volume(
    scorer, change, prior_mm, prior_mm3
):
    nodule = SOLID | {"long_axis_mm": 9, "volume_mm3": 400, "days_since_prior": 365}
    priors = ({"change": change}, {"prior_long_axis_mm": prior_mm}, {"prior_volume_mm3": prior_mm3})
    results = [score_measurements(scorer, **nodule, **prior) for prior in priors]
    ((score, _),) = {(result.score, result.cancer_risk) for result in results}
    assert score != score_measurements(scorer, **nodule).score


def test_solid_nodule_stable_for_a_year_has_lower_tier_risk_and_tier_rate(scorer):
    first, stable = (score_measurements(scorer, **SOLID, **prior) for prior in ({}, STABLE))
    assert (first.tier, stable.tier) == ("high", "medium")
    assert stable.cancer_risk < first.cancer_risk / 3
    assert stable.tier_cancer_rate < 0.05
    assert parse_drivers(stable)["change"] == pytest.approx(stable.score - first.score, abs=0.005)
    assert "stability_not_counted" not in get_note_fields(stable)


@pytest.mark.parametrize(
    ("days", "expected_fields"),
    [(None, {"parameter": "days_since_prior"}), (299, {"min_days": 300})],
)
def test_stable_nodule_without_a_year_has_first_screen_state(scorer, days, expected_fields):
    first = score_measurements(scorer, **SOLID)
    stable = score_measurements(scorer, **SOLID, change="stable", days_since_prior=days)
    assert (stable.score, stable.cancer_risk) == (first.score, first.cancer_risk)
    assert get_note_fields(stable)["stability_not_counted"] == expected_fields


@pytest.mark.parametrize(
    ("attenuation", "expected_code"),
    [
        ("part-solid", "stable_subsolid"),
        ("non-solid", "stable_subsolid"),
        (None, "stability_not_counted"),
    ],
)
def test_stable_nodule_not_known_as_solid_keeps_score_and_has_own_risk(
    scorer, attenuation, expected_code
):
    nodule = SOLID | {"attenuation": attenuation}
    first, stable = (score_measurements(scorer, **nodule, **prior) for prior in ({}, STABLE))
    assert stable.score == first.score
    assert stable.cancer_risk < first.cancer_risk
    assert expected_code in get_note_fields(stable)


@pytest.mark.parametrize(
    ("subsolid_logit", "is_match_certain", "expected_parameter"),
    [(-6, True, None), (-1.2, True, "attenuation"), (-6, False, "prior_point_lps")],
)
def test_stability_from_image_counts_only_with_certain_type_and_match(
    scorer, segmentation, subsolid_logit, is_match_certain, expected_parameter
):
    heads = {"subsolid": subsolid_logit, "non_solid": -9}
    nodule = build_nodule(segmentation, heads, **STABLE)
    growth = nodule.comparison.growth._replace(is_match_certain=is_match_certain)
    nodule = nodule._replace(comparison=nodule.comparison._replace(growth=growth))
    first, stable = compute_scores(scorer.bundle, [build_nodule(segmentation, heads), nodule])
    assert (stable.score < first.score) == (expected_parameter is None)
    fields = get_note_fields(stable).get("stability_not_counted", {})
    assert fields.get("parameter") == expected_parameter


@pytest.mark.parametrize(
    ("prior", "screen"), [({}, "baseline"), (STABLE, "follow-up"), ({"change": "new"}, "follow-up")]
)
def test_caveat_gives_population_horizon_and_low_fraction_of_the_round(scorer, prior, screen):
    result = score_measurements(scorer, **SOLID, **prior)
    calibration = scorer.bundle.calibration
    assert 0 < result.cancer_risk_low < result.cancer_risk < result.cancer_risk_high < 1
    assert calibration.population in result.caveat and calibration.horizon in result.caveat
    assert f"{calibration.cancer_fractions[screen]['low']:.0%} of cancers" in result.caveat


@pytest.mark.parametrize(
    ("name", "value"), [("long_axis_mm", 2), ("long_axis_mm", 150), ("age", 25)]
)
def test_risk_is_null_outside_the_training_range(scorer, name, value):
    result = score_measurements(scorer, **SOLID | {name: value})
    assert result.score is not None
    assert (result.cancer_risk, result.cancer_risk_low, result.cancer_risk_high) == (None,) * 3
    assert get_note_fields(result)["risk_unsupported"] == {"cause": name}


def test_drivers_agree_with_the_reported_ratings(scorer, segmentation):
    """Each logit is just below its threshold, so its probability is above the cohort's mean."""
    heads = {"spiculated": -0.55, "poorly_defined": -0.05, "subsolid": -1.05, "non_solid": -1.05}
    nodule = build_nodule(segmentation, heads)
    assert (nodule.inputs.case.margin, nodule.inputs.case.attenuation) == ("smooth", "solid")
    (result,) = compute_scores(scorer.bundle, [nodule])
    assert list(parse_drivers(result)) == ["size"]


@pytest.mark.parametrize(
    ("margin", "expected_name", "is_positive"),
    [
        ("smooth", "margin", False),
        ("poorly-defined", "margin", True),
        ("spiculated", "spiculated", True),
    ],
)
def test_margin_is_one_driver_named_after_its_value(scorer, margin, expected_name, is_positive):
    drivers = parse_drivers(score_measurements(scorer, long_axis_mm=12, margin=margin))
    assert list(drivers) == ["size", expected_name]
    assert (drivers[expected_name] > 0) == is_positive


def test_drivers_of_a_raised_score_name_only_the_floor(scorer):
    result = score_measurements(scorer, long_axis_mm=4, age=50, lobe="RML", change="new")
    assert (result.score, list(parse_drivers(result))) == (0.35, ["change"])


def test_format_1_bundle_keeps_first_screen_scores_and_has_no_risk():
    scorer = Scorer.load(FORMAT_1_DIRECTORY)
    given = {"attenuation": "solid", "age": 63, "lobe": "RML"}
    small, first = (score_measurements(scorer, long_axis_mm=mm, **given) for mm in (5, 12))
    assert (small.score, first.score, first.tier_cancer_rate) == (0.1265, 0.7329, 0.7292)
    assert get_note_fields(first)["risk_unsupported"] == {"cause": "bundle"}
    for prior in (STABLE, {"change": "stable"}, {"change": "growing"}):
        result = score_measurements(scorer, long_axis_mm=12, **given, **prior)
        assert (result.score, result.cancer_risk) == (first.score, None)
        assert result.tier_cancer_rate is None
    assert score_measurements(scorer, long_axis_mm=5, **given, change="new").tier == "medium"
