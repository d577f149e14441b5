import re
from dataclasses import replace
from datetime import UTC, date, datetime

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from srrl_app.cli.score_table import format_score_table
from srrl_app.errors import SrrlError
from srrl_app.export import formatting
from srrl_app.export.findings import format_findings_text
from srrl_app.export.markups import build_markups
from srrl_app.export.report import Signature
from srrl_app.export.serialization import serialize_report
from srrl_app.scan.base import ScanMetadata
from srrl_app.scoring.exam.builder import build_exam
from srrl_app.scoring.exam.model import MissingNodule
from srrl_app.vocabulary import FIELD_SPECS
from tests.export.reports import create_report
from tests.export.samples import (
    RISK_TEXT,
    create_growing_result,
    create_no_nodule_result,
    create_scored_result,
)
from tests.scan.builders import NODULE
from tests.scoring.scenes import score_measurements

SIZES_MM = st.sampled_from([3, 5, 7, 9, 16, 35])
READER_VALUES = st.fixed_dictionaries(
    {"long_axis_mm": SIZES_MM},
    optional={
        **{
            name: st.sampled_from(FIELD_SPECS[name].choices)
            for name in ("attenuation", "prior_attenuation", "prior_lung_rads", "change", "screen")
        },
        "finding": st.lists(st.sampled_from(FIELD_SPECS["finding"].choices), max_size=2).map(tuple),
        "prior_long_axis_mm": SIZES_MM,
        "days_since_prior": st.sampled_from([30, 365]),
        "calcified": st.booleans(),
        "spiculated": st.booleans(),
    },
)


def format_text(*results, **options):
    return format_findings_text(create_report(results, **options))


def test_findings_growing_nodule_contain_every_section(scorer):
    text = format_text(create_growing_result(lobe="RUL"))
    assert text.isascii()
    for phrase in (
        "Location: Right upper lobe",
        "solid, 14.0 x 8.0 mm, 645 mm3",
        "growing; was 11.0 x 6.4 mm, 322 mm3, 365 days earlier",
        "diameter +2.3 mm, volume +100%, doubling time 365 days",
        "Lung-RADS 4B (v2022). Growing solid nodule, 8 mm or more",
        "Brock probability: ",
        "S-RRL score 0.61, high tier",
        scorer.format_caveat("high").partition(' "Low"')[0],
        "not a medical device",
    ):
        assert phrase in text


def test_findings_conditional_category_state_the_condition():
    text = format_text(create_scored_result())
    assert "Lung-RADS 4A if baseline, 4B if new" in text
    assert "Lung-RADS 4A if baseline, 4B if new.\n\nRecommendation\nLow-dose CT in 3 months" in text


def test_findings_no_nodule_do_not_imply_benign():
    text = format_text(create_no_nodule_result())
    assert "does not mean benign" in text
    assert "Lung-RADS" not in text and "12 months" not in text and "no nodule" not in text


def test_findings_doubtful_match_report_unknown_change():
    assert "change is unknown" in format_text(
        replace(create_scored_result(), prior_match="doubtful")
    )


@pytest.mark.parametrize("score", [0.348, 0.3499])
def test_format_score_near_tier_threshold_adds_decimals(score):
    assert f"{score}, low" in formatting.format_score(
        replace(create_scored_result(), score=score, tier="low")
    )


def test_findings_size_is_rounded_as_lung_rads():
    text = format_text(create_scored_result(long_axis_mm=14.95, short_axis_mm=None))
    assert "solid, 15.0 mm" in text and "Lung-RADS 4B" in text


def test_format_change_solid_part_growth_describes_the_prior():
    current = {"attenuation": "part-solid", "solid_part_mm": 5, "prior_long_axis_mm": 14}
    gained, grew = (
        create_scored_result(**current, prior_attenuation="non-solid"),
        create_scored_result(**current, prior_solid_part_mm=3),
    )
    assert formatting.format_change(gained).startswith("growing; was non-solid, 14.0 mm;")
    assert formatting.format_change(grew).startswith("growing; was 14.0 mm, solid part 3.0 mm;")


def test_markups_label_contains_score_and_caveat():
    stray = replace(create_no_nodule_result(), point_lps=(500, 0, 0))
    report = create_report([create_scored_result(), stray, create_no_nodule_result()])
    [points] = build_markups(report)["markups"]
    first, second, third = points["controlPoints"]
    assert (points["coordinateSystem"], first["position"]) == ("LPS", list(NODULE))
    assert first["label"].splitlines() == [
        "Nodule 1: S-RRL score 0.61, high tier",
        "14.0 mm, Lung-RADS 4A if baseline, 4B if new",
        "Cancer risk 12.3% (95% CI 9.9% to 15.4%) for sample nodules, diagnosed",
        "within 3 years",
        "A score is not a probability.",
    ]
    assert "does not mean benign" in second["label"]
    assert third["label"] == "Nodule 1, marked again"


@pytest.mark.parametrize("format_report", [format_findings_text, format_score_table])
def test_text_shows_cancer_risk_and_not_tier_rate(format_report):
    text = " ".join(format_report(create_report([create_scored_result()])).split())
    assert f"Cancer risk: {RISK_TEXT}" in text
    assert "23.4%" not in text


def test_findings_state_population_and_horizon_once(scorer):
    result = score_measurements(scorer, long_axis_mm=12, attenuation="solid")
    assert format_text(result).count(result.cancer_risk_basis) == 1


def test_findings_benign_nodule_have_appearance_and_no_score(scorer):
    result = score_measurements(scorer, long_axis_mm=20, attenuation="solid", finding=("fat",))
    text = format_text(result)
    for phrase in ("solid, 20.0 mm", "Lung-RADS 1", "Benign finding, not scored"):
        assert phrase in text
    assert "tier" not in text and "Brock" not in text


def test_findings_of_exam_have_one_recommendation_and_each_caveat_once(scorer):
    results = [
        score_measurements(scorer, long_axis_mm=4, attenuation="solid", sex="male"),
        replace(create_scored_result(lobe="LLL"), series_number=3, image_number=45),
        replace(create_no_nodule_result(), point_lps=(500, 0, 0), image_number=8),
        create_no_nodule_result(),
        create_scored_result(lobe="LLL"),
        score_measurements(scorer, long_axis_mm=7, attenuation="solid"),
        replace(create_no_nodule_result(), point_lps=(600, 0, 0), image_number=9),
    ]
    text = format_text(*results)
    assert re.findall(r"^Nodule (\d)$", text, re.MULTILINE) == ["2", "3", "1"]
    for phrase in (
        "Location: Left lower lobe, series 3, image 45",
        "3 nodules. The most important is Nodule 2: left lower lobe, solid, 14.0 x 8.0 mm.",
        "Lung-RADS 4A if baseline, 4B if new (provisional).",
        "months",
        "not a probability",
        "does not cancel",
        "does not mean benign",
        "2 marks (images 8 and 9) got no score",
        "Brock is a range",
    ):
        assert text.count(phrase) == 1, phrase
    assert re.search(r'^Nodule 1: "Low" does not cancel', text, re.MULTILINE)
    assert "LPS" not in text


def test_findings_qualify_unconfirmed_calcification():
    result = create_scored_result()
    text = format_text(replace(result, case=result.case.copy_unvalidated(calcified=True)))
    assert "appears calcified" in text
    assert "Category 1 if the calcification is confirmed." in text
    assert "the exam would be category 1" in text


def test_findings_of_saved_read_state_its_history():
    time = datetime(2025, 3, 4, 9, 5, tzinfo=UTC)
    signatures = Signature(1, "A. Lee", time, None, "1"), Signature(3, "B. Ng", time, "Typo", "3")
    resolved = MissingNodule("a", 2, NODULE, None, "left", None, "solid", 7, 6, "3", "resolved")
    report = create_report([], override={"lung_rads": "3", "reason": "Mucus"}, comment="Aneurysm.")
    metadata = ScanMetadata(study_date=date(2025, 3, 3), slice_mm=1.25, kvp=120, series_number=2)
    report = replace(
        report,
        exam=build_exam([], report.options, metadata.study_date, missing_nodules=[resolved]),
        metadata=metadata,
        prior_metadata=ScanMetadata(study_date=date(2024, 3, 1)),
        saved_at=time,
    )
    assert format_findings_text(report).startswith("Status\nDraft, not signed.")
    amending = replace(report, signatures=signatures[:1], amendment_reason="Typo")
    assert "Draft amendment, not signed. Reason: Typo" in format_findings_text(amending)
    signed = replace(report, signatures=signatures, is_signed=True)
    assert format_findings_text(signed).split("\n\n") == [
        "Technique\nCT of 2025-03-03, series 2, 1.25 mm slices, 120 kVp.",
        "Comparison\nCT of 2024-03-01.",
        "Prior nodules\nNodule 2 of the prior exam (left lung, solid, 7.0 x 6.0 mm): resolved.",
        "Impression\nThe reader marked no nodule.\nLung-RADS 3.\n"
        "The reader set the category in place of the computed 1. Reason: Mucus\n"
        "Reader's comment: Aneurysm.",
        "Recommendation\nLow-dose CT in 6 months.\nNext CT due 2025-09-03.",
        f"Notes\n{formatting.format_model_line(report.model_info)}",
        "Signature\nSigned by A. Lee on 2025-03-04 at 09:05 UTC.\n"
        "Amended and signed by B. Ng on 2025-03-04 at 09:05 UTC. Reason: Typo\n",
    ]
    assert format_findings_text(replace(signed, signed_findings="As signed")) == "As signed"


@settings(max_examples=50)
@given(st.lists(READER_VALUES, min_size=1, max_size=2))
def test_findings_contain_no_parameter_name_and_no_other_guideline(scorer, nodules):
    try:
        results = [score_measurements(scorer, **values) for values in nodules]
    except SrrlError:  # contradictory values
        reject()
    text = format_text(*results)
    assert text.isascii()
    assert re.findall(r'\w+_\w+|: give |"(?!Low)\w|\bNone\b[^ .]', text) == []
    report = create_report(results, guideline="fleischner")
    response = serialize_report(report)
    texts = [
        format_findings_text(report),
        response["exam"],
        response["exam_display"],
        [details["notes"] for details in response["details"]],
        [details["display"] | {"given": "", "unused": ""} for details in response["details"]],
    ]
    assert re.findall(r"Lung-RADS|Screen again|\b4[ABX]\b|[Cc]ategory \d", str(texts)) == []
