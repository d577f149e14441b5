"""The exam's recommendation under Fleischner 2017."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from srrl_app.case_validation import find_growth_finding
from srrl_app.clinical.findings import INCOMPLETE_FINDINGS, INFECTION_MONTHS, is_nodule_excluded
from srrl_app.clinical.fleischner import (
    EXCLUSIONS,
    MIN_AGE,
    NO_FOLLOW_UP,
    OPTIONAL_CT,
    advance_follow_up,
    assess_fleischner,
    compute_size_mm,
)
from srrl_app.clinical.follow_up import FollowUp
from srrl_app.clinical.lung_rads import S_MANAGEMENT
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.notes import NoteCode
from srrl_app.scoring.exam.assessment import (
    ExamAssessment,
    ExamContents,
    format_nodule_labels,
    join_words,
)
from srrl_app.scoring.exam.categories import is_calcification_unconfirmed, is_unclassified
from srrl_app.scoring.result import Result

_MAX_NODULE_MM = 30
_DAYS_PER_MONTH = 365.25 / 12
_SHORT_INTERVAL_MONTHS = 3  # a later due date would suggest that further evaluation can wait
_EXCLUSIONS = (f"Fleischner 2017 does not apply to {join_words(EXCLUSIONS, 'or')}.",)


def require_fleischner_age(age: float) -> None:
    if age < MIN_AGE:
        message = f"Fleischner 2017 does not apply under the age of {MIN_AGE}, and age is {age:g}."
        raise SrrlError(ErrorCode.GUIDELINE_NOT_APPLICABLE, message, field="guideline", age=age)


def is_in_fleischner_table(result: Result) -> bool:
    """The model's rating of calcification excludes a nodule only once the reader confirms it."""
    if result.status == "benign" or is_nodule_excluded(result.case):
        return False
    return result.status == "scored" or is_calcification_unconfirmed(result)


def assess_exam_fleischner(contents: ExamContents) -> ExamAssessment:
    findings, risk = contents.finding_names, contents.options.fleischner_risk
    counted = {n: each for n, each in contents.nodules.items() if is_in_fleischner_table(each)}
    elapsed_months = _compute_stable_months(counted.values())
    reasons = []
    # Without a nodule in the table, only a complete read is evidence that none needs follow-up.
    follow_up = None if contents.has_open_items else NO_FOLLOW_UP
    required = None  # `follow_up`, unless that is none or optional
    if cases := [result.case for result in counted.values() if result.case.attenuation]:
        low, high = (
            assess_fleischner(cases, risk or "low"),
            assess_fleischner(cases, risk or "high"),
        )
        follow_up = _combine_risks(
            *(advance_follow_up(cell.follow_up, elapsed_months or 0) for cell in (low, high))
        )
        required = None if low.follow_up in (NO_FOLLOW_UP, OPTIONAL_CT) else follow_up
        reasons.append(f"{high.rule}.{f' The person is at {risk} risk.' if risk else ''}")

    # The table must not reassure about what it does not cover.
    if actions := list(_iter_actions(contents)):
        months = INFECTION_MONTHS if "infection" in findings else None
        if required:
            actions.append(f"By size alone: {required.text}")
            if not months and required.months and required.months[0] <= _SHORT_INTERVAL_MONTHS:
                months = required.months
        follow_up = FollowUp(" ".join(actions), months)
    if "significant-other" in findings:
        reasons.append("There is another significant finding.")
        if follow_up:
            follow_up = follow_up._replace(text=f"{follow_up.text} {S_MANAGEMENT}")

    reasons += [f"{rule}." for name, (rule, _) in INCOMPLETE_FINDINGS.items() if name in findings]
    if excluded := [number for number in contents.nodules if number not in counted]:
        labels = format_nodule_labels(excluded, contents.noun)
        reasons.append(f"Not counted, as benign or not a nodule: {labels}.")
    if unconfirmed := [n for n, each in counted.items() if is_calcification_unconfirmed(each)]:
        labels = format_nodule_labels(unconfirmed, contents.noun)
        reasons.append(f"Not counted if the calcification is confirmed: {labels}.")
    if elapsed_months is not None:
        reasons.append(
            f"No growth in {elapsed_months} month{'s' * (elapsed_months != 1)}. The intervals "
            "count from the prior scan, which is the latest possible first detection."
        )
    elif any(result.change in ("stable", "smaller") for result in counted.values()):
        reasons.append(
            "The intervals count from this scan, because not every nodule is known to be stable "
            "since a dated prior."
        )
    return ExamAssessment(follow_up, tuple(reasons), _EXCLUSIONS)


def _compute_stable_months(results: Collection[Result]) -> int | None:
    """Return the months, rounded, for which no nodule has grown. None if that is not known."""
    intervals_days = [
        result.case.days_since_prior or 0 if result.change in ("stable", "smaller") else 0
        for result in results
    ]
    days = min(intervals_days, default=0)
    return round(days / _DAYS_PER_MONTH) if days else None


def _combine_risks(low: FollowUp, high: FollowUp) -> FollowUp:
    """The next CT has a date only if that does not depend on the risk."""
    if low == high:
        return low
    months = low.months if low.months == high.months else None
    return FollowUp(f"Low risk: {low.text} High risk: {high.text}", months)


def _iter_actions(contents: ExamContents) -> Iterator[str]:
    numbers_by_feature: dict[str, list[int]] = defaultdict(list)
    for number, result in contents.nodules.items():
        if feature := _describe_uncovered_feature(result):
            numbers_by_feature[feature].append(number)
    for feature, numbers in numbers_by_feature.items():
        labels = format_nodule_labels(numbers, contents.noun)
        yield f"Evaluate {labels} further: Fleischner 2017 does not cover {feature}."
    if any(map(_describe_uncovered_feature, contents.other_findings)):
        yield "Evaluate the other findings further: Fleischner 2017 covers only nodules."
    if uncovered := contents.uncovered_labels:
        yield f"Image {uncovered}, which this scan does not cover."
    for name, (_, management) in INCOMPLETE_FINDINGS.items():
        if name in contents.finding_names:
            yield management


def _describe_uncovered_feature(result: Result) -> str | None:
    findings = result.case.finding or ()
    if "proven-benign" in findings:
        return None
    if result.change == "growing" or find_growth_finding(findings):
        return "growth"
    if result.status == "benign" or is_unclassified(result):
        return None
    if result.status == "calcified" and not is_calcification_unconfirmed(result):
        return None
    if any(note.code == NoteCode.SIZES_CONFLICT_WITH_SCANS for note in result.notes):
        return "possible growth"
    if "airway-segmental" in findings:
        return "an airway nodule"
    if is_nodule_excluded(result.case) and "airway-secretions" not in findings:
        return "a cyst"
    if result.case.long_axis_mm and compute_size_mm(result.case) > _MAX_NODULE_MM:
        return "a mass"
    return "added suspicious features" if "suspicious" in findings else None
