"""What one result contributes to the exam's category, and the order of importance."""

from typing import cast

from srrl_app.clinical.findings import is_nodule_excluded
from srrl_app.clinical.lung_rads_findings import UNCLASSIFIED_RULE
from srrl_app.clinical.size_table import WORK_UP_CATEGORIES
from srrl_app.notes import NoteCode
from srrl_app.scoring.result import Result
from srrl_app.vocabulary import LungRadsCategory

# Our convention: category 0 outranks 1 to 3, and never hides a 4. An unknown category may be a 4.
EXAM_RANKS: dict[str | None, int] = {
    category: rank for rank, category in enumerate(("1", "2", "3", "0", None, "4A", "4B", "4X"))
}


def strip_modifier(label: str) -> LungRadsCategory:
    return cast(LungRadsCategory, label.removesuffix("S"))


def get_replaced_category(result: Result) -> LungRadsCategory | None:
    """Return the category 4 that a finding of category 0 replaced in `result`."""
    for note in result.notes:
        if note.code == NoteCode.FINDING_CONFLICT and "lung_rads" in note.fields:
            return strip_modifier(note.fields["lung_rads"])
    return None


def get_exam_category(result: Result) -> LungRadsCategory | None:
    """Only infection is a judgement of the nodule itself, so only it replaces a category 4."""
    if result.lung_rads is None:
        return None
    category = strip_modifier(result.lung_rads)
    if category == "0" and "infection" not in (result.case.finding or ()):
        return get_replaced_category(result) or category
    return category


def is_unclassified(result: Result) -> bool:
    """Lung-RADS assigns no category to a thin-walled cyst, so there is nothing to decide."""
    if result.lung_rads is not None or "thin-walled-cyst" not in (result.case.finding or ()):
        return False
    if result.status == "no_nodule":  # it has no rule
        return is_nodule_excluded(result.case)
    return (result.lung_rads_rule or "").startswith(UNCLASSIFIED_RULE)


def is_calcification_unconfirmed(result: Result) -> bool:
    return bool(result.case.calcified) and result.sources.get("calcified") != "reader"


def can_calcification_lower(result: Result) -> bool:
    """Return True if confirming the model's rating would give category 1."""
    return (
        is_calcification_unconfirmed(result)
        and result.case.prior_lung_rads not in WORK_UP_CATEGORIES
    )


def rank_importance(result: Result) -> tuple[int, float, float]:
    """Return a sort key that rises with the category, then the score, then the size."""
    rank = -1 if is_unclassified(result) else EXAM_RANKS[get_exam_category(result)]
    return rank, -1 if result.score is None else result.score, result.case.long_axis_mm or 0
