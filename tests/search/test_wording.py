"""The exam and the display text of candidates, from results that need no scan."""

from dataclasses import replace

import pytest

from srrl_app.export.findings import format_findings_text
from srrl_app.export.report import build_report, build_search_report
from srrl_app.export.search_text import describe_candidate
from srrl_app.scan.base import ScanMetadata
from srrl_app.scoring.candidates import Search
from srrl_app.scoring.exam.builder import build_exam
from srrl_app.scoring.exam.model import ExamOptions
from srrl_app.scoring.result import Query
from srrl_app.vocabulary import Case
from tests.search.helpers import assert_unreviewed


@pytest.fixture
def create_candidate(scorer):
    def score_candidate(long_axis_mm=9, confidence=0.9, **values):
        case = Case(long_axis_mm=long_axis_mm, attenuation="solid", age=60, **values)
        [result] = scorer.score(None, [Query((0, 0, 10 * long_axis_mm), case)])
        return replace(result, detection_confidence=confidence)

    return score_candidate


def test_undecided_candidates_keep_a_read_open(scorer, create_candidate):
    empty = build_exam([], candidate_ids=["a", "b"])
    assert (empty.lung_rads, empty.recommendation, empty.is_provisional) == (None, None, True)
    assert [(item.kind, item.id) for item in empty.open_items] == [
        ("candidate", "a"),
        ("candidate", "b"),
    ]
    accepted = [create_candidate()]
    report = build_report(accepted, scorer.model_info, None, None, ExamOptions())
    exam = build_exam(accepted, candidate_ids=["a", "b"])
    assert (exam.lung_rads, exam.nodule_count, exam.is_provisional) == ("4A", 1, True)
    text = format_findings_text(replace(report, exam=exam))
    assert "Nodule 1\nDetection confidence: 0.90" in text
    assert text.count("undecided") == 1


@pytest.mark.parametrize("guideline", ["lung-rads", "fleischner"])
def test_draft_names_no_candidate_a_nodule(guideline, scorer, create_candidate):
    class ScanWithoutMetadata:
        metadata = ScanMetadata()

    results = create_candidate(40), create_candidate(9, change="new"), create_candidate(4)
    search, options = Search(results, 0.5, None), ExamOptions(guideline)
    report = build_search_report(search, scorer.model_info, ScanWithoutMetadata, None, options)
    text = format_findings_text(report)
    assert_unreviewed(text)
    assert ("of Candidates 1 and 2" if guideline == "lung-rads" else "Evaluate Candidate 1") in text
    assert "(Candidate 2)" in text  # in the caveat of the cancer risk


def test_candidate_display_states_only_a_known_change(create_candidate):
    unmatched = create_candidate(confidence=0.999)
    assert describe_candidate(unmatched, has_prior=False) == {
        "summary": "9.0 mm, solid",
        "location": "",
        "confidence": "Detection confidence 0.99",
        "change": "",
    }
    for result, expected in (
        (unmatched, "Not compared"),
        (create_candidate(change="new"), "New"),
        (create_candidate(change="stable"), "On the prior: stable"),
        (replace(unmatched, size_change_mm=1.0), "On the prior: change indeterminate"),
        (replace(unmatched, prior_match="doubtful"), "Doubtful match on the prior"),
        (replace(unmatched, prior_match="not_covered"), "Not covered by the prior"),
    ):
        assert describe_candidate(result, has_prior=True)["change"] == expected
