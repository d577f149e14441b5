"""The nodules and other findings that an export shows on the scan, each with its one label."""

from collections.abc import Sequence
from typing import NamedTuple

from srrl_app.export.exam_text import format_finding_label
from srrl_app.export.report import NoduleTrack, Report
from srrl_app.scoring.exam.model import ExamNodule
from srrl_app.scoring.result import Result


class ExamItem(NamedTuple):
    number: int  # a nodule's own; other findings follow the highest
    label: str
    result: Result
    track: NoduleTrack | None  # of a nodule in a saved read


def list_described_nodules(report: Report) -> Sequence[ExamNodule]:
    """Return the exam's nodules or, of a search, every candidate: also one without an outline."""
    if report.exam.is_search:
        return [ExamNodule(index + 1, index, (index,)) for index in range(len(report.results))]
    return report.exam.nodules


def list_items(report: Report) -> list[ExamItem]:
    """Return the items that have a point, in the order of the findings text."""
    exam, results = report.exam, report.results
    suffix = " (unreviewed)" if exam.is_search else ""
    items = [
        ExamItem(
            n.number,
            f"{exam.noun} {n.number}{suffix}",
            results[n.index],
            report.tracks.get(n.number),
        )
        for n in list_described_nodules(report)
    ]
    last_number = max((item.number for item in items), default=0)
    for ordinal, index in enumerate(exam.finding_indices, 1):
        label = format_finding_label(exam, ordinal)
        items.append(ExamItem(last_number + ordinal, label, results[index], None))
    return [item for item in items if item.result.point_lps]
