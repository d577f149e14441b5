"""Lung-RADS v2022 for one nodule. docs/guidelines.md lists the conventions that fill its gaps."""

from collections.abc import Iterator
from typing import NamedTuple

from srrl_app.clinical.findings import (
    BENIGN_FINDINGS,
    INCOMPLETE_FINDINGS,
    JUXTAPLEURAL_FINDINGS,
)
from srrl_app.clinical.growth import Growth
from srrl_app.clinical.lung_rads_findings import JUXTAPLEURAL_ASSIGNMENT, assign_by_findings
from srrl_app.clinical.lung_rads_sizes import assign_by_measurements
from srrl_app.clinical.size_table import SEVERITY, CategoryAssignment
from srrl_app.notes import Note, NoteCode, create_note
from srrl_app.vocabulary import Case, Finding, LungRadsCategory

_WORK_UP = "Work up with any of: diagnostic CT, PET/CT if 8 mm or more is solid, biopsy, referral."
MANAGEMENT: dict[LungRadsCategory, str] = {
    "1": "Screen again in 12 months.",
    "2": "Screen again in 12 months.",
    "3": "Low-dose CT in 6 months.",
    "4A": "Low-dose CT in 3 months. PET/CT is an option if 8 mm or more is solid.",
    "4B": _WORK_UP,
    "4X": _WORK_UP,
}
AIRWAY_MANAGEMENT = "Refer, usually for bronchoscopy."
S_MANAGEMENT = "Manage the other significant finding in its own right."
_S_NOTE = create_note(
    NoteCode.S_MODIFIER_WITHOUT_CATEGORY,
    "The modifier S, for the other significant finding, applies whatever the category is.",
)
_SUSPICION_NOTE = create_note(
    NoteCode.FINDING_CONFLICT,
    'The finding "suspicious" gives 4X only from category 3, 4A or 4B.',
    finding="suspicious",
)


class LungRadsAssessment(NamedTuple):
    """`category` is None if the guideline assigns none or an unknown decides; `rule` says why."""

    category: LungRadsCategory | None
    rule: str
    management: str | None = None
    notes: tuple[Note, ...] = ()
    has_s_modifier: bool = False

    @property
    def label(self) -> str | None:
        return f"{self.category}S" if self.category and self.has_s_modifier else self.category


def assess_lung_rads(
    case: Case, growth: Growth | None, solid_part_limit_mm: float | None = None
) -> LungRadsAssessment:
    """`growth=None` selects the baseline table. `case.calcified` must come from the reader.

    `solid_part_limit_mm` is the exclusive upper bound of an unknown `case.solid_part_mm`.

    >>> assess_lung_rads(Case(long_axis_mm=6.1, short_axis_mm=5.8, attenuation="solid"), None).label
    '3'
    """
    if not case.finding and not case.calcified:
        category, rule, notes = assign_by_measurements(case, growth, solid_part_limit_mm)
        return LungRadsAssessment(category, rule, category and MANAGEMENT[category], notes)

    findings = case.finding or ()
    assignment = assign_by_findings(case, growth, solid_part_limit_mm)
    category, rule, notes = _apply_incompleteness(_apply_suspicion(assignment, findings), findings)
    has_s_modifier = "significant-other" in findings
    if has_s_modifier and category is None:
        rule, notes = f"{rule}; the modifier S applies", (*notes, _S_NOTE)
    management = " ".join(_iter_management(category, findings)) or None
    return LungRadsAssessment(category, rule, management, notes, has_s_modifier)


def find_benign_finding(case: Case, growth: Growth | None) -> Finding | None:
    """Return the finding that makes the nodule benign. Calcification is a field of its own."""
    findings = case.finding or ()
    if finding := next((name for name in BENIGN_FINDINGS if name in findings), None):
        return finding
    finding = next((name for name in JUXTAPLEURAL_FINDINGS if name in findings), None)
    if finding and assess_lung_rads(case, growth).rule == JUXTAPLEURAL_ASSIGNMENT.rule:
        return finding
    return None


def _apply_suspicion(
    assignment: CategoryAssignment, findings: tuple[Finding, ...]
) -> CategoryAssignment:
    if "suspicious" not in findings or assignment.category is None:
        return assignment
    if assignment.category in ("1", "2"):
        return assignment.add_notes(_SUSPICION_NOTE)
    rule = f"{assignment.rule}; the reader marked added suspicion"
    return assignment._replace(category="4X", rule=rule)


def _apply_incompleteness(
    assignment: CategoryAssignment, findings: tuple[Finding, ...]
) -> CategoryAssignment:
    """Category 0 takes precedence, and a note names a category 4 that it replaces."""
    rules = [rule for finding, (rule, _) in INCOMPLETE_FINDINGS.items() if finding in findings]
    if not rules:
        return assignment
    incomplete = CategoryAssignment("0", ". ".join(rules))
    if SEVERITY.get(assignment.category, 0) < SEVERITY["4A"]:
        return incomplete
    message = f"Without the finding that gives category 0, Lung-RADS is {assignment.category}."
    note = create_note(NoteCode.FINDING_CONFLICT, message, lung_rads=assignment.category)
    return incomplete.add_notes(note)


def _iter_management(
    category: LungRadsCategory | None, findings: tuple[Finding, ...]
) -> Iterator[str]:
    if category == "0":
        yield from (text for name, (_, text) in INCOMPLETE_FINDINGS.items() if name in findings)
    elif "airway-segmental" in findings and category in ("4B", "4X"):
        yield AIRWAY_MANAGEMENT
    elif category:
        yield MANAGEMENT[category]
    if "significant-other" in findings:
        yield S_MANAGEMENT
