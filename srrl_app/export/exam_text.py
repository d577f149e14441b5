"""The text that viewers and reports print for the exam as a whole."""

from typing import TypedDict

from srrl_app.export import formatting
from srrl_app.scoring.exam.model import Exam, MissingNodule

_DECISION_TEXTS = {
    None: "not found again",
    "resolved": "resolved",
    "not-covered": "not covered by this scan",
    "reject": "on review, not a nodule",
    "accept": "present, and described above",
}
# For the menus of both viewers.
EXAM_CHOICES = {
    "exam_findings": {
        "prior-awaited": "Prior CT awaited (0)",
        "lungs-not-assessable": "Part of the lungs cannot be assessed (0)",
        "infection": "Findings suggest infection (0)",
        "significant-other": "Other significant finding (S)",
    },
    "decisions": {
        "resolved": "Resolved",
        "not-covered": "Not covered by this scan",
        "reject": "Not a nodule",
        "accept": "Marked again",
    },
    "lung_rads": {
        "0": "0, incomplete",
        "1": "1, negative",
        "2": "2, benign",
        "3": "3, probably benign",
        "4A": "4A, suspicious",
        "4B": "4B, very suspicious",
        "4X": "4X, very suspicious with added features",
    },
}


class ExamDisplayText(TypedDict):
    """Text that does not apply is empty."""

    category: str
    recommendation: str
    due: str
    reasons: list[str]
    exclusions: list[str]
    missing: dict[str, str]  # by the id of each missing nodule


def build_exam_display(exam: Exam) -> ExamDisplayText:
    return ExamDisplayText(
        category=format_exam_category(exam),
        recommendation=exam.recommendation or "",
        due=format_due_date(exam),
        reasons=list(exam.reasons),
        exclusions=list(exam.exclusions),
        missing={nodule.id: format_missing_nodule(nodule) for nodule in exam.missing_nodules},
    )


def format_exam_category(exam: Exam) -> str:
    """Return text such as "Lung-RADS 3 if baseline, 4A if new (provisional)"."""
    if exam.guideline == "fleischner":
        text = "Fleischner 2017"
    elif exam.lung_rads is None:
        text = "No category"
    else:
        text = formatting.join_text(
            formatting.join_text(
                "Lung-RADS", exam.lung_rads, exam.lung_rads_condition, separator=" "
            ),
            exam.lung_rads_if_new and f"{exam.lung_rads_if_new} if new",
        )
    if exam.is_search:
        return f"{text} (provisional, unreviewed)"
    return f"{text} (provisional)" if exam.is_provisional else text


def format_mark_label(index: int, exam: Exam) -> str:
    """A candidate, and a point on no nodule, is named by its order."""
    if exam.is_search:
        return f"{exam.noun} {index + 1}"
    numbers = exam.numbers_by_index
    return f"Nodule {numbers[index]}" if index in numbers else f"Point {index + 1}"


def format_finding_label(exam: Exam, ordinal: int) -> str:
    return f"Other finding {ordinal}" if len(exam.finding_indices) > 1 else "Other finding"


def format_due_date(exam: Exam) -> str:
    if exam.due_date is None:
        return ""
    latest = f" to {exam.latest_due_date}" if exam.latest_due_date else ""
    return f"Next CT due {exam.due_date}{latest}"


def format_missing_nodule(nodule: MissingNodule) -> str:
    description = formatting.join_text(
        formatting.format_site(nodule.side, nodule.lobe),
        nodule.attenuation,
        formatting.format_size(nodule.long_axis_mm, nodule.short_axis_mm),
        ", ".join(nodule.findings).replace("-", " "),
    )
    return (
        f"{nodule.label}{description and f' ({description})'}: {_DECISION_TEXTS[nodule.decision]}"
    )
