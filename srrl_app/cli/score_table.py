"""Results as a table for a terminal, with the exam under it."""

import textwrap
from collections.abc import Iterable, Iterator

from srrl_app.export import formatting
from srrl_app.export.caveats import list_applicable_notes
from srrl_app.export.exam_text import format_exam_category, format_mark_label
from srrl_app.export.nodule_text import format_findings
from srrl_app.export.report import Report
from srrl_app.export.search_text import describe_candidate, list_search_lines
from srrl_app.export.sections import (
    list_exam_caveats,
    list_open_item_lines,
    list_recommendation_lines,
)
from srrl_app.scoring.exam.model import Guideline
from srrl_app.scoring.result import Result

_MAX_LINE_WIDTH = 100


def format_score_table(report: Report) -> str:
    """Return one row for each point, then each nodule's details, then the exam."""
    exam, results = report.exam, report.results
    numbers = exam.numbers_by_index
    lines = _list_table_lines(report)
    if report.search:
        notices = [
            textwrap.fill(line, _MAX_LINE_WIDTH) for line in list_search_lines(report.search)
        ]
        lines = [*notices, "", *lines] if results else notices
    representatives = {nodule.index for nodule in exam.nodules}
    for index, result in enumerate(results):
        if index in representatives or index not in numbers:
            label = format_mark_label(index, exam)
            lines += _iter_paragraph(label, _list_detail_lines(result, exam.guideline))
    if caveats := list_exam_caveats(report, include_notes=False):
        lines += _iter_paragraph("Caveats", caveats)
    lines += _iter_paragraph("Draft exam" if report.search else "Exam", _list_exam_lines(report))
    return "\n".join([*lines, "", formatting.format_model_line(report.model_info)])


def _list_table_lines(report: Report) -> list[str]:
    numbers = report.exam.numbers_by_index
    headers = ["#", "Point", "Result", "Long axis"]
    headers += ["Guideline"] if report.exam.guideline == "lung-rads" else []
    if report.search:
        numbers = {index: index + 1 for index in range(len(report.results))}
        headers += ["Confidence", "Change"] if report.prior_metadata else ["Confidence"]
    cells = [_format_cells(numbers.get(i), result) for i, result in enumerate(report.results)]
    rows = [headers, *([row[header] or "-" for header in headers] for row in cells)]
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


def _iter_paragraph(heading: str, lines: Iterable[str]) -> Iterator[str]:
    yield from ("", heading)
    for line in lines:
        yield textwrap.fill(line, _MAX_LINE_WIDTH, initial_indent="  ", subsequent_indent="    ")


def _format_cells(number: int | None, result: Result) -> dict[str, str]:
    return {
        "#": str(number or ""),
        "Point": formatting.format_position(result.point_lps) if result.point_lps else "",
        "Result": formatting.format_score(result) if result.status == "scored" else result.status,
        "Long axis": formatting.format_size(result.case.long_axis_mm),
        "Guideline": formatting.format_lung_rads(result),
        "Confidence": formatting.format_detection_confidence(result),
        "Change": describe_candidate(result, has_prior=True)["change"],
    }


def _list_detail_lines(result: Result, guideline: Guideline) -> list[str]:
    details = format_findings(result, guideline, include_caveats=False) | {
        "Reason": result.reason,
        "What moved the score": ", ".join(result.drivers),
        "Suspicion": formatting.format_suspicion(result),
        "Not used by the score": ", ".join(result.unused),
    }
    lines = [f"{heading}: {text}" for heading, text in details.items() if text]
    return lines + [f"Note: {note.message}" for note in list_applicable_notes(result, guideline)]


def _list_exam_lines(report: Report) -> list[str]:
    exam = report.exam
    return [
        f"Candidates: {len(report.results)}" if report.search else f"Nodules: {exam.nodule_count}",
        " ".join([f"{format_exam_category(exam)}.", *exam.reasons, *exam.exclusions]),
        f"Recommendation: {' '.join(list_recommendation_lines(report))}",
        *(f"Open: {line}" for line in list_open_item_lines(report)),
    ]
