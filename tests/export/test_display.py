import json
import re
from dataclasses import replace

import pytest

from srrl_app.cli.score_table import format_score_table
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.export.display import build_display_text
from srrl_app.export.formatting import replace_names_with_labels
from srrl_app.export.serialization import serialize_report
from srrl_app.model.value_function import HIGH_THRESHOLD, MEDIUM_THRESHOLD, get_tier
from srrl_app.scoring.result import Query, Result
from srrl_app.vocabulary import Case
from tests.export.reports import create_report
from tests.export.samples import (
    RISK_TEXT,
    create_growing_result,
    create_no_nodule_result,
    create_scored_result,
)


def test_display_growing_nodule_has_expected_text():
    result = replace(
        create_growing_result(spiculated=True), drivers=("size +0.30", "nodule_count -0.02")
    )
    display = build_display_text(replace(result, suspicion=4.12, unused=("prior_lung_rads",)))
    expected = {
        "headline": "0.61 high",
        "score": "0.61",
        "caveat": ["A score is not a probability."],
        "cancer_risk": RISK_TEXT,
        "reason": "",
        "summary": "14.0 x 8.0 mm, solid, spiculated, growing",
        "volume": "645 mm3",
        "lung_rads": "4B",
        "change": [
            "growing",
            "was 11.0 x 6.4 mm, 322 mm3, 365 days earlier",
            "diameter +2.3 mm, volume +100%, doubling time 365 days",
        ],
        "suspicion": "4.1 of 5, as radiologists would rate it",
        "drivers": "size +0.30, nodule count -0.02",
        "unused": "prior Lung-RADS",
    }
    assert {name: display[name] for name in expected} == expected
    low_caveat = build_display_text(replace(result, score=0.1, tier="low"))["caveat"]
    assert low_caveat == [*expected["caveat"], '"Low" does not cancel follow-up.']


def test_details_give_location_density_and_lobes_of_the_side():
    left = replace(create_scored_result(side="left"), image_number=0, mean_hu=0, peak_hu=210)
    report = create_report([left, create_no_nodule_result()])
    first, second = serialize_report(report)["details"]
    assert (first["lobes"], len(second["lobes"])) == (["LUL", "lingula", "LLL"], 6)
    assert first["display"]["location"] == "Left lung, image 0"
    assert first["display"]["density"] == "mean 0 HU, peak 210 HU"
    assert (second["display"]["location"], second["display"]["density"]) == ("", "")


def test_display_and_table_round_sizes_as_lung_rads():
    result = create_scored_result(long_axis_mm=14.95, short_axis_mm=None)
    display = build_display_text(result)
    assert (display["size"], display["lung_rads"]) == ("15.0 mm", "4B if baseline")
    assert "  15.0 mm  " in format_score_table(create_report([result])).splitlines()[1]


@pytest.mark.parametrize("threshold", [MEDIUM_THRESHOLD, HIGH_THRESHOLD])
@pytest.mark.parametrize("offset", [-0.0051, -0.0049, -0.0001, 0, 0.0001, 0.0049, 0.0051])
def test_display_score_near_threshold_is_in_its_tier(threshold, offset):
    score = round(threshold + offset, 4)
    display = build_display_text(replace(create_scored_result(), score=score, tier=get_tier(score)))
    assert get_tier(float(display["score"])) == get_tier(score)


def test_display_brief_forms_keep_the_condition_and_the_range():
    display = build_display_text(replace(create_scored_result(), brock_low=0.0004, brock_high=0.25))
    assert display["lung_rads"] == "4A if baseline, 4B if new"
    assert display["lung_rads_brief"] == "Lung-RADS 4A if baseline"
    assert display["brock"] == (
        "under 0.1% to 25.0%, as age, sex, family history, emphysema, spiculation, lobe and "
        "nodule count are unknown"
    )
    assert display["brock_brief"] == "under 0.1% to 25.0%"


def test_display_without_cancer_risk_does_not_show_tier_rate():
    display = build_display_text(replace(create_scored_result(), cancer_risk=None))
    assert display["cancer_risk"] == ""
    assert "Cancer risk" not in display["findings"]
    assert "23.4" not in str(display)


def test_display_indeterminate_change_keeps_the_measurements():
    result = create_growing_result()
    result = replace(result, case=result.case.copy_unvalidated(change=None), doubling_days=None)
    kind, prior, differences = build_display_text(result)["change"]
    assert (kind, differences) == ("indeterminate", "diameter +2.3 mm, volume +100%")
    assert prior.startswith("was 11.0 x 6.4 mm")


def test_display_s_modifier_without_category():
    result = create_scored_result(attenuation=None, finding=("significant-other",))
    display = build_display_text(result)
    assert display["lung_rads_brief"] == "Lung-RADS modifier S, no category"
    assert "modifier S applies" in display["findings"]["Category"]


@pytest.mark.parametrize(
    ("prior_match", "prior_long_axis_mm", "expected"),
    [
        (None, 6, ""),
        ("matched", 5.95, "was 6.0 mm"),
        ("absent", 0, "not there"),
        ("given", None, "not measured"),
        ("doubtful", None, "doubtful match"),
        ("doubtful", 6, "doubtful match"),
    ],
)
def test_display_prior_label_follows_the_match(prior_match, prior_long_axis_mm, expected):
    result = replace(
        create_scored_result(prior_long_axis_mm=prior_long_axis_mm), prior_match=prior_match
    )
    assert build_display_text(result)["prior_label"] == expected


def test_display_no_nodule_does_not_imply_benign():
    display = build_display_text(create_no_nodule_result())
    assert (display["headline"], display["score"]) == ("No nodule found", "")
    assert display["caveat"] == ['"No nodule found" does not mean benign.']


def test_display_given_excludes_values_from_other_sources():
    result = create_scored_result()
    result = replace(result, sources=result.sources | {"volume_mm3": "model"})
    assert build_display_text(result)["given"] == "long axis, short axis, attenuation"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("give days_since_prior.", 'give "Since prior".'),
        ("give calcified true to confirm", 'give "Calcified" as yes to confirm'),
        ("a calcified nodule in scan_1: true", "a calcified nodule in scan_1: true"),
    ],
)
def test_replace_names_changes_only_field_references(message, expected):
    assert replace_names_with_labels(message) == expected


def test_details_display_contains_no_parameter_name():
    error = SrrlError(ErrorCode.BAD_VALUE, "Invalid long_axis_mm.")
    results = [
        create_growing_result(family_history=True, current_smoker=True, nodule_count=9),
        create_scored_result(prior_long_axis_mm=14, prior_short_axis_mm=8),
        create_scored_result(attenuation="part-solid"),
        create_scored_result(calcified=True),
        Result.from_error(Query(None, Case()), error),
    ]
    details = json.loads(json.dumps(serialize_report(create_report(results))))["details"]
    notes = [note for entry in details for note in entry["notes"]]
    assert any("_" in note["message"] for note in notes)
    texts = [list(entry["display"].values()) for entry in details]
    assert re.findall(r"\w+_\w+", str([texts, [note["display"] for note in notes]])) == []
    assert details[-1]["display"]["headline"] == "Not scored"
