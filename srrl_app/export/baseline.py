"""A report with no comparison reads as a baseline exam, and states the alternative once."""

from dataclasses import replace

from srrl_app.clinical.lung_rads import MANAGEMENT
from srrl_app.export.report import Report
from srrl_app.scoring.exam.categories import strip_modifier
from srrl_app.vocabulary import FIELD_SPECS

_PRIOR_FIELD_NAMES = {name for name, spec in FIELD_SPECS.items() if spec.scope == "prior"}
_CONDITION = "if baseline"


def has_comparison(report: Report) -> bool:
    return report.prior_metadata is not None or any(
        not _PRIOR_FIELD_NAMES.isdisjoint(result.given) for result in report.results
    )


def assume_baseline(report: Report) -> Report:
    """Return `report` without the conditions that `list_baseline_lines` states."""
    if has_comparison(report):
        return report
    exam = report.exam
    if exam.lung_rads_condition == _CONDITION:
        exam = replace(exam, lung_rads_condition=None, lung_rads_if_new=None)
    results = [
        replace(result, lung_rads_condition=None, lung_rads_if_new=None)
        if result.lung_rads_condition == _CONDITION
        else result
        for result in report.results
    ]
    return replace(report, exam=exam, results=results)


def list_baseline_lines(report: Report) -> list[str]:
    exam = report.exam
    is_assumed = any(result.lung_rads_condition == _CONDITION for result in report.results)
    if has_comparison(report) or exam.guideline != "lung-rads" or not is_assumed:
        return []
    text = "With no comparison, this is read as a baseline exam."
    if label := exam.lung_rads_if_new:
        subject = "the nodule is" if exam.nodule_count == 1 else "the nodules are"
        text += (
            f" If an earlier CT shows that {subject} new, the category is {label}, "
            f"with this recommendation: {MANAGEMENT[strip_modifier(label)]}"
        )
    return [text]
