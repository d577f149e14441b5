"""Results as the JSON of `srrl score --json` and the REST API."""

from dataclasses import asdict
from typing import Any, TypedDict, get_args

from srrl_app.export.caveats import list_applicable_notes
from srrl_app.export.display import DisplayText, build_display_text
from srrl_app.export.exam_text import build_exam_display
from srrl_app.export.formatting import replace_names_with_labels
from srrl_app.export.report import Report
from srrl_app.export.search_text import describe_search
from srrl_app.notes import NoteCode
from srrl_app.scoring.exam.model import Exam, Guideline
from srrl_app.scoring.result import Result
from srrl_app.vocabulary import CASE_FIELD_NAMES, LOBES_BY_SIDE, Lobe, Source


class NoteDetails(TypedDict):
    code: NoteCode
    message: str
    fields: dict[str, Any]
    display: str


class NoduleDetails(TypedDict):
    sources: dict[str, Source]
    notes: list[NoteDetails]
    display: DisplayText
    lobes: list[Lobe]  # those that the reader can choose


class SearchDetails(TypedDict):
    min_confidence: float
    covers_both_lungs: bool
    coverage_warning: str | None
    display: str  # must be displayed with the candidates, and in their absence


def serialize_report(report: Report) -> dict[str, Any]:
    """`details[i]` describes `nodules[i]`, which stays a flat object like a table's row."""
    serialized: dict[str, Any] = {
        "model": dict(report.model_info),
        "nodules": [result.to_dict() for result in report.results],
        "details": [_build_details(result, report.exam.guideline) for result in report.results],
        "exam": serialize_exam(report.exam),
        "exam_display": build_exam_display(report.exam),
    }
    if search := report.search:
        serialized["search"] = SearchDetails(
            min_confidence=search.min_confidence,
            covers_both_lungs=search.coverage_warning is None,
            coverage_warning=search.coverage_warning,
            display=describe_search(len(search.results), search.coverage_warning),
        )
    return serialized


def serialize_exam(exam: Exam) -> dict[str, Any]:
    dates = {"due_date": exam.due_date, "latest_due_date": exam.latest_due_date}
    return asdict(exam) | {name: day and day.isoformat() for name, day in dates.items()}


def _build_details(result: Result, guideline: Guideline) -> NoduleDetails:
    return NoduleDetails(
        sources={name: result.sources[name] for name in CASE_FIELD_NAMES if name in result.sources},
        notes=[
            NoteDetails(
                code=code,
                message=message,
                fields=dict(fields),
                display=replace_names_with_labels(message),
            )
            for code, message, fields in list_applicable_notes(result, guideline)
        ],
        display=build_display_text(result, guideline),
        lobes=list(LOBES_BY_SIDE[result.case.side] if result.case.side else get_args(Lobe)),
    )
