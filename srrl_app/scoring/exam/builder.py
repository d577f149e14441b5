"""`build_exam`: the one function that makes an exam, for every interface."""

from collections.abc import Mapping, Sequence
from datetime import date

from srrl_app.clinical.follow_up import add_months
from srrl_app.scoring.exam.assessment import ExamContents, format_nodule_labels
from srrl_app.scoring.exam.categories import get_exam_category, is_unclassified, rank_importance
from srrl_app.scoring.exam.fleischner import assess_exam_fleischner, require_fleischner_age
from srrl_app.scoring.exam.lung_rads import assess_exam_lung_rads
from srrl_app.scoring.exam.marks import group_marks
from srrl_app.scoring.exam.model import (
    Exam,
    ExamNodule,
    ExamOptions,
    MissingNodule,
    OpenItem,
    select_noun,
)
from srrl_app.scoring.exam.open_items import (
    AGE_ITEM,
    UNREVIEWED_ITEM,
    create_candidate_item,
    create_click_item,
    create_missing_nodule_item,
    iter_nodule_items,
)
from srrl_app.scoring.exam.options import validate_override
from srrl_app.scoring.result import Result

_DEFAULT_OPTIONS = ExamOptions()
_SEARCH_CONDITION = "If a reader confirms the candidates and finds nothing else:"


def build_exam(
    results: Sequence[Result],
    options: ExamOptions = _DEFAULT_OPTIONS,
    study_date: date | None = None,
    *,
    numbers: Mapping[int, int] | None = None,
    missing_nodules: Sequence[MissingNodule] = (),
    age: float | None = None,
    history_items: Sequence[OpenItem] = (),
    candidate_ids: Sequence[str] = (),
    is_search: bool = False,
) -> Exam:
    """Merge the results of one series, and give them one category and one recommendation.

    `numbers` maps the index of each nodule's representative to the nodule's number. By default,
    nodules are numbered in order of their first mark. `age` applies if no result has one.
    `history_items` question the category on the evidence of earlier reads. `candidate_ids` are
    those of the undecided candidates. They are in `results` only with `is_search`, which returns
    a draft: it is provisional, its recommendation is conditional, and it has no due date.
    """
    validate_override(options)
    is_fleischner = options.guideline == "fleischner"
    nodules = [
        ExamNodule(numbers[group[0]] if numbers else number, group[0], group)
        for number, group in enumerate(group_marks(results), 1)
    ]
    nodules.sort(key=lambda nodule: nodule.number)
    nodules.sort(key=lambda nodule: rank_importance(results[nodule.index]), reverse=True)
    grouped = {index for nodule in nodules for index in nodule.mark_indices}
    others = {index: result for index, result in enumerate(results) if index not in grouped}
    findings = {index: result for index, result in others.items() if _is_finding(result)}

    noun = select_noun(is_search)
    items = [item for each in nodules for item in iter_nodule_items(each, results, options, noun)]
    if is_search:
        items.insert(0, UNREVIEWED_ITEM)
    else:
        items += [create_click_item(i, result) for i, result in others.items() if i not in findings]
    items += [create_missing_nodule_item(each) for each in missing_nodules if not each.decision]
    items += map(create_candidate_item, candidate_ids)
    if not is_fleischner and options.override is None:
        items += history_items
    contents = ExamContents(
        {nodule.number: results[nodule.index] for nodule in nodules},
        list(findings.values()),
        {*options.exam_findings, *(name for each in results for name in each.case.finding or ())},
        _format_uncovered_labels(missing_nodules),
        options,
        has_open_items=bool(items),
        noun=noun,
    )
    if is_fleischner:
        age = min((each.case.age for each in results if each.case.age is not None), default=age)
        if age is None:
            items.append(AGE_ITEM)
        else:
            require_fleischner_age(age)
    assessment = (assess_exam_fleischner if is_fleischner else assess_exam_lung_rads)(contents)

    recommendation, months = assessment.follow_up or (None, None)
    due_date = latest_due_date = None
    if is_search:
        if recommendation and nodules:
            recommendation = f"{_SEARCH_CONDITION} {recommendation}"
    elif study_date and months:
        due_date = add_months(study_date, months[0])
        latest_due_date = add_months(study_date, months[1]) if months[1] > months[0] else None
    return Exam(
        lung_rads=assessment.label,
        lung_rads_management=None if is_fleischner else recommendation,
        nodule_count=len(nodules),
        is_provisional=bool(items),
        due_date=due_date,
        guideline=options.guideline,
        recommendation=recommendation,
        computed_lung_rads=assessment.computed_label,
        nodules=tuple(nodules),
        missing_nodules=tuple(missing_nodules),
        open_items=tuple(items),
        latest_due_date=latest_due_date,
        lung_rads_condition=assessment.condition,
        lung_rads_if_new=assessment.label_if_new,
        reasons=assessment.reasons,
        exclusions=assessment.exclusions,
        finding_indices=tuple(findings),
    )


def _format_uncovered_labels(missing_nodules: Sequence[MissingNodule]) -> str:
    numbers = [each.number for each in missing_nodules if each.decision == "not-covered"]
    nodule_numbers = [number for number in numbers if number]
    labels = [format_nodule_labels(nodule_numbers)] if nodule_numbers else []
    return " or ".join([*labels, *(["a prior finding"] if None in numbers else [])])


def _is_finding(result: Result) -> bool:
    """Whether the reader said what is at a click with no nodule, such as a cyst or infection."""
    if result.status != "no_nodule":
        return False
    if get_exam_category(result) == "0":
        return "infection" in (result.case.finding or ())
    return result.lung_rads is not None or is_unclassified(result)
