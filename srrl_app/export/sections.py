"""The sections of the radiology report, which the findings text and the PDF both print."""

from collections.abc import Iterator, Sequence
from datetime import UTC
from typing import NamedTuple

from srrl_app.export import formatting
from srrl_app.export.baseline import assume_baseline, has_comparison, list_baseline_lines
from srrl_app.export.caveats import list_caveats
from srrl_app.export.exam_text import (
    format_due_date,
    format_exam_category,
    format_finding_label,
    format_missing_nodule,
)
from srrl_app.export.items import list_described_nodules
from srrl_app.export.nodule_text import format_findings
from srrl_app.export.report import Report
from srrl_app.export.search_text import list_search_lines
from srrl_app.scan.base import ScanMetadata
from srrl_app.scoring.exam.assessment import format_nodule_labels, join_words
from srrl_app.scoring.exam.model import ExamNodule
from srrl_app.scoring.result import Result


class Section(NamedTuple):
    heading: str
    lines: list[str]  # each is a paragraph
    nodule: ExamNodule | None = None  # set if the section describes one nodule


def build_sections(report: Report) -> list[Section]:
    """Return the non-empty sections, in reading order."""
    baseline_lines = list_baseline_lines(report)
    report = assume_baseline(report)
    exam, results = report.exam, report.results
    sections = [
        Section("Status", _list_status_lines(report)),
        Section("Technique", [_format_technique(report.metadata)]),
        Section("Comparison", [_format_comparison(report)]),
        *(
            Section(f"{exam.noun} {each.number}", _list_lines(results[each.index], report), each)
            for each in list_described_nodules(report)
        ),
        *(
            Section(
                format_finding_label(exam, number),
                _list_lines(results[index], report),
            )
            for number, index in enumerate(exam.finding_indices, 1)
        ),
        Section("Prior nodules", [f"{format_missing_nodule(n)}." for n in exam.missing_nodules]),
        Section("Impression", list(_iter_impression(report))),
        Section("Recommendation", list_recommendation_lines(report)),
        Section("Open items", list_open_item_lines(report)),
        Section(
            "Notes",
            [
                *baseline_lines,
                *list_exam_caveats(report),
                *exam.exclusions,
                formatting.format_model_line(report.model_info),
            ],
        ),
        Section("Signature", list(_iter_signatures(report))),
    ]
    return [section for section in sections if section.lines]


def list_exam_caveats(report: Report, *, include_notes: bool = True) -> list[str]:
    exam = report.exam
    nodules = {nodule.number: report.results[nodule.index] for nodule in exam.nodules}
    return list_caveats(nodules, exam.guideline, include_notes=include_notes, noun=exam.noun)


def list_recommendation_lines(report: Report) -> list[str]:
    if report.exam.recommendation is None:
        return ["None until the open items are decided."]
    due = format_due_date(report.exam)
    return [report.exam.recommendation, *([f"{due}."] if due else [])]


def list_open_item_lines(report: Report) -> list[str]:
    """Marks without a score share one line, as they are not findings. So do candidates."""
    items = report.exam.open_items
    lines = [item.message for item in items if item.kind not in ("no_score", "candidate")]
    lines += _list_unscored_mark_lines(report)
    messages = [item.message for item in items if item.kind == "candidate"]
    if len(messages) > 1:
        messages = [
            f"{len(messages)} candidates of the detector are undecided. Accept or reject each."
        ]
    return lines + messages


def _list_unscored_mark_lines(report: Report) -> list[str]:
    items = [item for item in report.exam.open_items if item.kind == "no_score"]
    marks = [report.results[i.index] for i in items if i.index is not None]
    if len(marks) < 2:
        return [item.message for item in items]
    images = sorted({mark.image_number for mark in marks if mark.image_number is not None})
    location = f" (image{'s' * (len(images) > 1)} {join_words(images)})" if images else ""
    return [
        f"{len(marks)} marks{location} got no score, which does not mean benign. "
        "Measure each, or dismiss it.",
    ]


def _list_status_lines(report: Report) -> list[str]:
    if report.search:
        return list_search_lines(report.search)
    if report.is_signed or report.saved_at is None:
        return []
    if not report.signatures:
        return ["Draft, not signed."]
    return [f"Draft amendment, not signed.{_format_reason(report.amendment_reason)}"]


def _format_technique(metadata: ScanMetadata) -> str:
    details = formatting.join_text(
        metadata.series_number is not None and f"series {metadata.series_number}",
        metadata.slice_mm and f"{metadata.slice_mm:.3g} mm slices",
        metadata.kvp and f"{metadata.kvp:g} kVp",
        metadata.has_contrast is not None
        and f"{'with' if metadata.has_contrast else 'without'} contrast",
    )
    if not details and not metadata.study_date:
        return "Not recorded."
    study = f"CT of {metadata.study_date}" if metadata.study_date else "CT"
    return f"{formatting.join_text(study, details)}."


def _format_comparison(report: Report) -> str:
    if prior := report.prior_metadata:
        return f"CT of {prior.study_date}." if prior.study_date else "An earlier CT, date unknown."
    return "Prior values given by the reader." if has_comparison(report) else "None."


def _list_lines(result: Result, report: Report) -> list[str]:
    findings = format_findings(result, report.exam.guideline, include_caveats=False)
    return [f"{heading}: {text}" for heading, text in findings.items()]


def _iter_impression(report: Report) -> Iterator[str]:
    exam = report.exam
    if report.search:
        yield _summarize_candidates(report.results)
    elif exam.nodules:
        description = formatting.format_description(report.results[exam.nodules[0].index])
        if exam.nodule_count == 1:
            yield f"One nodule: {description}."
        else:
            label = f"Nodule {exam.nodules[0].number}"
            yield f"{exam.nodule_count} nodules. The most important is {label}: {description}."
        if numbers := [
            nodule.number
            for nodule in exam.nodules[1:]
            if formatting.is_change_indeterminate(report.results[nodule.index])
        ]:
            yield f"The change in {format_nodule_labels(numbers)} is indeterminate."
    elif not exam.is_provisional:
        yield "The reader marked no nodule."
    yield f"{format_exam_category(exam)}."
    yield from exam.reasons
    if report.options.comment:
        first_line, *other_lines = filter(str.strip, report.options.comment.splitlines())
        yield from (f"Reader's comment: {first_line}", *other_lines)


def _summarize_candidates(results: Sequence[Result]) -> str:
    if not results:
        return "None: no reader has reviewed the scan."
    description = formatting.format_description(results[0]) or "not measured"
    if len(results) == 1:
        return f"One unreviewed candidate: {description}."
    return (
        f"{len(results)} unreviewed candidates. The most important is Candidate 1: {description}."
    )


def _iter_signatures(report: Report) -> Iterator[str]:
    for index, signature in enumerate(report.signatures):
        action = "Amended and signed" if index else "Signed"
        time = f"{signature.signed_at.astimezone(UTC):%Y-%m-%d at %H:%M} UTC"
        reason = _format_reason(signature.amendment_reason)
        yield f"{action} by {signature.signed_by} on {time}.{reason}"


def _format_reason(reason: str | None) -> str:
    return f" Reason: {' '.join(reason.split())}" if reason else ""
