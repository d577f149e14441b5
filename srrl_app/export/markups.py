"""Results as a 3D Slicer point list (.mrk.json), with each score in its point's label."""

import textwrap
from typing import Any

from srrl_app.export import formatting
from srrl_app.export.caveats import list_applicable_notes
from srrl_app.export.items import list_items
from srrl_app.export.report import Report
from srrl_app.export.search_text import describe_search
from srrl_app.scoring.exam.model import Guideline
from srrl_app.scoring.result import Result

_MAX_LINE_LENGTH = 70
_SCHEMA_URL = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/"
    "Schema/markups-schema-v1.0.3.json#"
)


def build_markups(report: Report) -> dict[str, Any]:
    exam = report.exam
    guideline, numbers = exam.guideline, exam.numbers_by_index
    names = {nodule.index: f"Nodule {nodule.number}" for nodule in exam.nodules}
    if report.search:
        names = {item.number - 1: item.label for item in list_items(report)}
    points: list[dict[str, Any]] = [
        {
            "label": _format_label(result, names.get(index), guideline)
            if index in names or index not in numbers
            else f"Nodule {numbers[index]}, marked again",
            "description": " ".join(
                note.message for note in list_applicable_notes(result, guideline)
            ),
            "position": list(result.point_lps),
            "locked": True,  # the label is valid only at this position
        }
        for index, result in enumerate(report.results)
        if result.point_lps is not None
    ]
    if report.search and points:  # a point list has no text of its own
        text = describe_search(len(points), report.search.coverage_warning)
        points[0]["label"] += f"\n{textwrap.fill(text, _MAX_LINE_LENGTH)}"
    point_list = {"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": points}
    return {"@schema": _SCHEMA_URL, "markups": [point_list]}


def _format_label(result: Result, name: str | None, guideline: Guideline) -> str:
    size = formatting.format_size(result.case.long_axis_mm)
    category = guideline == "lung-rads" and formatting.format_lung_rads(result)
    details = formatting.join_text(size, result.change, category)
    risk = formatting.format_cancer_risk(result)
    return formatting.join_text(
        formatting.join_text(name, formatting.format_score(result), separator=": "),
        formatting.format_detection_confidence(result, prefix="Detection confidence "),
        details,
        risk and textwrap.fill(f"Cancer risk {risk}", _MAX_LINE_LENGTH),
        " ".join(formatting.list_score_caveats(result)),
        separator="\n",
    )
