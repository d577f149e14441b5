"""The only wording of a search and its candidates. No text says that a scan is clear."""

from typing import TypedDict

from srrl_app.export import formatting
from srrl_app.scoring.candidates import Search
from srrl_app.scoring.result import Result
from srrl_app.vocabulary import NODULE_STATUSES

UNREVIEWED_NOTICE = "Unreviewed candidates of a detector: these are not a reader's findings."
_DETECTOR_LIMIT = "It can miss nodules, so read the whole scan."


class CandidateDisplayText(TypedDict):
    """Text that does not apply is empty."""

    summary: str  # size and appearance, or why there is no measurement
    location: str
    confidence: str
    change: str  # empty without a prior


def describe_search(candidate_count: int, coverage_warning: str | None) -> str:
    """
    >>> describe_search(1, None)
    'The detector suggested 1 candidate. It can miss nodules, so read the whole scan.'
    """
    count = f"{candidate_count or 'no'} candidate{'s' * (candidate_count != 1)}"
    outcome = f"The detector suggested {count}."
    if not candidate_count:
        outcome = f"{outcome[:-1]}, which does not rule out a nodule."
    return formatting.join_text(outcome, _DETECTOR_LIMIT, coverage_warning, separator=" ")


def list_search_lines(search: Search) -> list[str]:
    """Return the lines that open every output of a search that no reader has reviewed."""
    return [
        UNREVIEWED_NOTICE if search.results else "Unreviewed result of a detector, not a report.",
        describe_search(len(search.results), search.coverage_warning),
        f"The minimum detection confidence is {search.min_confidence:g}. "
        "A confidence is not a probability of cancer.",
    ]


def describe_candidate(result: Result, has_prior: bool) -> CandidateDisplayText:
    return CandidateDisplayText(
        summary=_format_summary(result),
        location=formatting.format_location(result),
        confidence=formatting.format_detection_confidence(result, prefix="Detection confidence "),
        change=_format_change(result) if has_prior else "",
    )


def _format_summary(result: Result) -> str:
    if result.status == "refused":
        return f"Not measured: {formatting.replace_names_with_labels(result.reason or '')}"
    if result.status not in NODULE_STATUSES:
        return "Not outlined, which does not mean benign"
    case = result.case
    return formatting.join_text(
        formatting.format_size(case.long_axis_mm, case.short_axis_mm),
        case.attenuation,
        case.spiculated and "spiculated",
        formatting.format_calcification(result),
    )


def _format_change(result: Result) -> str:
    if result.change == "new":
        return "New"
    if result.prior_match == "doubtful":
        return "Doubtful match on the prior"
    if result.prior_match == "not_covered":
        return "Not covered by the prior"
    if result.change:
        return f"On the prior: {result.change}"
    if formatting.is_change_indeterminate(result):
        return "On the prior: change indeterminate"
    return "Not compared"
