"""The exam's Lung-RADS category, and its one recommendation."""

from collections.abc import Iterator, Set

from srrl_app.clinical.findings import INCOMPLETE_FINDINGS, INFECTION_MONTHS
from srrl_app.clinical.follow_up import FollowUp
from srrl_app.clinical.lung_rads import AIRWAY_MANAGEMENT, MANAGEMENT, S_MANAGEMENT
from srrl_app.clinical.size_table import WORK_UP_CATEGORIES
from srrl_app.scoring.exam.assessment import ExamAssessment, ExamContents, format_nodule_labels
from srrl_app.scoring.exam.categories import (
    EXAM_RANKS,
    can_calcification_lower,
    get_exam_category,
    get_replaced_category,
    is_unclassified,
    strip_modifier,
)
from srrl_app.scoring.result import Result
from srrl_app.vocabulary import LungRadsCategory

_INTERVAL_MONTHS = {"1": (12, 12), "2": (12, 12), "3": (6, 6), "4A": (3, 3)}
_UNSPECIFIED_INCOMPLETE = "Complete the exam, by comparison with a prior CT or by further imaging."
_AIRWAY_ADDITION = "For the airway nodule, refer, usually for bronchoscopy."


def assess_exam_lung_rads(contents: ExamContents) -> ExamAssessment:
    override = contents.options.override
    findings, uncovered = set(contents.finding_names), contents.uncovered_labels
    incomplete_rules = [rule for name, (rule, _) in INCOMPLETE_FINDINGS.items() if name in findings]
    if uncovered:
        findings.add("lungs-not-assessable")
        incomplete_rules.append(f"This scan does not cover {uncovered}")

    rated = [
        (category, result)
        for result in (*contents.nodules.values(), *contents.other_findings)
        if (category := get_exam_category(result))
    ]
    categories = [category for category, _ in rated]
    if incomplete_rules:
        categories.append("0")
    # Without a rated nodule, only a complete read is evidence of a negative screen.
    if not (categories or contents.has_open_items or _list_unrated_numbers(contents)):
        categories.append("1")
    computed = max(categories, key=EXAM_RANKS.__getitem__, default=None)
    modifier = "S" if "significant-other" in findings else ""
    computed_label = computed and computed + modifier
    category = computed
    if override:
        category = strip_modifier(override.lung_rads)
        modifier = "S" if override.lung_rads.endswith("S") else modifier
    deciding = [result for each, result in rated if each == category]
    if override:
        replaced = f" in place of the computed {computed_label}" if computed_label else ""
        reason = " ".join(override.reason.split())
        reasons: tuple[str, ...] = (f"The reader set the category{replaced}. Reason: {reason}",)
    else:
        reasons = tuple(_iter_category_reasons(contents, category, bool(incomplete_rules)))
    reasons += tuple(_iter_finding_reasons(contents, category, incomplete_rules, bool(modifier)))
    if category is None:
        return ExamAssessment(None, reasons)

    follow_up = _select_follow_up(category, deciding, findings)
    if modifier:
        follow_up = follow_up._replace(text=f"{follow_up.text} {S_MANAGEMENT}")
    condition = label_if_new = None
    if not override:
        if_new = [strip_modifier(r.lung_rads_if_new) for _, r in rated if r.lung_rads_if_new]
        highest_if_new = max([category, *if_new], key=EXAM_RANKS.__getitem__)
        if highest_if_new != category:
            condition, label_if_new = "if baseline", highest_if_new + modifier
        elif deciding and all(result.lung_rads_condition for result in deciding):
            condition = deciding[0].lung_rads_condition
    if condition == "provisional":  # an open item says so
        condition = None
    label = category + modifier
    return ExamAssessment(follow_up, reasons, (), label, computed_label, condition, label_if_new)


def _list_unrated_numbers(contents: ExamContents) -> list[int]:
    nodules = contents.nodules.items()
    return [number for number, each in nodules if not (each.lung_rads or is_unclassified(each))]


def _select_follow_up(
    category: LungRadsCategory, deciding: list[Result], findings: Set[str]
) -> FollowUp:
    if category == "0":
        texts = [text for name, (_, text) in INCOMPLETE_FINDINGS.items() if name in findings]
        months = INFECTION_MONTHS if "infection" in findings else None
        return FollowUp(" ".join(texts) or _UNSPECIFIED_INCOMPLETE, months)
    if category not in WORK_UP_CATEGORIES:
        return FollowUp(MANAGEMENT[category], _INTERVAL_MONTHS[category])
    is_airway = ["airway-segmental" in (result.case.finding or ()) for result in deciding]
    if not any(is_airway):
        return FollowUp(MANAGEMENT[category])
    return FollowUp(
        AIRWAY_MANAGEMENT if all(is_airway) else f"{MANAGEMENT[category]} {_AIRWAY_ADDITION}"
    )


def _iter_category_reasons(
    contents: ExamContents, category: LungRadsCategory | None, is_incomplete: bool
) -> Iterator[str]:
    if category is None:
        return
    nodules = contents.nodules
    numbers = [number for number, each in nodules.items() if get_exam_category(each) == category]
    if numbers and len(nodules) > 1:
        yield f"The category is that of {format_nodule_labels(numbers, contents.noun)}."
    if unrated := _list_unrated_numbers(contents):
        labels = format_nodule_labels(unrated, contents.noun)
        yield f"{labels} may raise the category, once assessed."
    remaining: list[LungRadsCategory] = ["0" if is_incomplete else "1"]
    for result in (*nodules.values(), *contents.other_findings):
        if not can_calcification_lower(result) and (each := get_exam_category(result)):
            remaining.append(each)
    if not unrated and (confirmed := max(remaining, key=EXAM_RANKS.__getitem__)) != category:
        yield f"With the calcification confirmed, the exam would be category {confirmed}."


def _iter_finding_reasons(
    contents: ExamContents,
    category: LungRadsCategory | None,
    incomplete_rules: list[str],
    has_modifier: bool,
) -> Iterator[str]:
    for rule in incomplete_rules:
        yield f"{rule}." if category == "0" else f"{rule}, which alone would be category 0."
    for number, result in contents.nodules.items():
        if get_exam_category(result) == "0" and (replaced := get_replaced_category(result)):
            yield f"{contents.noun} {number} is category {replaced} if it is not infection."
    if has_modifier:
        yield "Modifier S: a significant finding other than lung cancer."
