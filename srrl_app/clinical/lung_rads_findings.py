"""The Lung-RADS category of a nodule with special findings, before 0, 4X and S are applied."""

import math
from collections.abc import Iterator

from srrl_app.clinical.findings import CYST_FINDINGS, JUXTAPLEURAL_FINDINGS, has_lymph_node_shape
from srrl_app.clinical.growth import DIAMETER_THRESHOLD_TENTHS, Growth
from srrl_app.clinical.lung_rads_sizes import assign_by_measurements, is_known_new
from srrl_app.clinical.size_table import (
    SEVERITY,
    TWELVE_MONTHS_DAYS,
    WORK_UP_CATEGORIES,
    CategoryAssignment,
    is_growth_possible,
    reduce_prior_category,
    retain_prior_category,
    select_more_severe,
)
from srrl_app.notes import Note, NoteCode, create_note
from srrl_app.vocabulary import Case, Finding

JUXTAPLEURAL_ASSIGNMENT = CategoryAssignment(
    "2", "Juxtapleural nodule of benign shape, under 10 mm"
)
UNCLASSIFIED_RULE = "Lung-RADS does not classify a thin-walled cyst"
_UNMET_CONDITIONS: dict[Finding, str] = {
    "juxtapleural": (
        "Juxtapleural is category 2 only if solid, smooth, under 10 mm and not growing."
    ),
    "airway-subsegmental": (
        "Lung-RADS lists no growing subsegmental airway nodule: judge this one yourself."
    ),
    "slow-growth": "Slow growth is at most 1.5 mm in 12 months, which this nodule's change is not.",
}
_CATEGORY_2_FINDINGS: tuple[Finding, ...] = (
    *JUXTAPLEURAL_FINDINGS, "airway-subsegmental", "airway-secretions",
)  # fmt: skip


def assign_by_findings(
    case: Case, growth: Growth | None, solid_part_limit_mm: float | None
) -> CategoryAssignment:
    findings = case.finding or ()
    by_suspicious = _assign_by_suspicious_findings(case, growth)
    if case.calcified or "fat" in findings or "proven-benign" in findings:
        return _assign_by_benign_proof(case, growth, by_suspicious)

    by_size = assign_by_measurements(case, growth, solid_part_limit_mm)
    if (
        "slow-growth" in findings
        and _is_solidity_unknown(case)
        and case.prior_lung_rads not in WORK_UP_CATEGORIES
        and (by_suspicious is None or by_suspicious.category != "4B")
    ):
        rule = "Slow growth is category 2 if non-solid, and 4B otherwise: give attenuation"
        return CategoryAssignment(None, rule)
    has_nodule = "cyst-with-nodule" in findings or "cavitary" in findings
    if by_suspicious is not None:
        assignment = _combine_with_nodule(by_suspicious, by_size) if has_nodule else by_suspicious
        return assignment.add_notes(*_iter_overruled_notes(findings, assignment))
    if "thin-walled-cyst" in findings and not has_nodule:
        unclassified = CategoryAssignment(None, UNCLASSIFIED_RULE)
        return _apply_prior_category(unclassified, "thin-walled-cyst", case, None)

    notes = []
    for finding, benign in _iter_benign_assignments(case, growth):
        if benign is not None:
            return _apply_prior_category(benign, finding, case, growth)
        notes.append(
            create_note(NoteCode.FINDING_NOT_BENIGN, _UNMET_CONDITIONS[finding], finding=finding)
        )
    return by_size.add_notes(*notes)


def _assign_by_benign_proof(
    case: Case, growth: Growth | None, by_suspicious: CategoryAssignment | None
) -> CategoryAssignment:
    """Calcification, fat and work-up decide even for a growing nodule."""
    findings = case.finding or ()
    if case.calcified:
        name, assignment = "calcified", CategoryAssignment("1", "Benign calcification")
    elif "fat" in findings:
        name, assignment = "fat", CategoryAssignment("1", "Fat in the nodule")
    else:
        return CategoryAssignment("2", "Proven benign by work-up")
    if "proven-benign" in findings:
        return assignment
    if case.prior_lung_rads in WORK_UP_CATEGORIES:
        return _apply_prior_category(assignment, name, case, None)
    if by_suspicious is not None:
        evidence = f"another finding gives category {by_suspicious.category}"
    elif growth and (growth.change == "growing" or growth.is_lung_rads_growth):
        evidence = "the nodule is growing"
    else:
        return assignment
    message = f'"{name}" gives category 1, but {evidence}. Check both.'
    return assignment.add_notes(create_note(NoteCode.FINDING_CONFLICT, message, finding=name))


def _assign_by_suspicious_findings(case: Case, growth: Growth | None) -> CategoryAssignment | None:
    """Return the most severe category among airway nodules, cysts and slow growth."""
    findings = case.finding or ()
    assignments = []
    if "airway-segmental" in findings:
        was_category_4 = case.prior_lung_rads in ("4A", "4B", "4X") and not is_known_new(case)
        if was_category_4 or (growth and growth.change != "new"):
            rule = "Segmental or larger airway nodule that persists"
            assignments.append(CategoryAssignment("4B", rule))
        else:
            rule = "Segmental or larger airway nodule, first seen"
            assignments.append(CategoryAssignment("4A", rule))
    if "slow-growth" in findings and _has_solid_tissue(case):
        rule = "Solid or part-solid nodule that grows over several screens"
        assignments.append(CategoryAssignment("4B", rule))
    if "multilocular-cyst" in findings and (
        "cyst-cavity-growing" in findings or (growth and growth.has_diameter_grown)
    ):
        assignments.append(CategoryAssignment(*CYST_FINDINGS["multilocular-cyst-growing"]))

    reduced = reduce_prior_category(case)
    if cyst_finding := next((name for name in CYST_FINDINGS if name in findings), None):
        cyst = CategoryAssignment(*CYST_FINDINGS[cyst_finding])
        is_unchanged = growth and growth.change != "new" and not is_growth_possible(growth)
        # A cyst of category 2 may have become multilocular or thick-walled since the prior.
        can_step_down = is_unchanged and cyst.category == "4A" and case.prior_lung_rads != "2"
        assignments.append(reduced if reduced and can_step_down else cyst)
    if assignments and reduced and case.prior_lung_rads in WORK_UP_CATEGORIES:
        assignments.append(reduced)
    return max(assignments, key=lambda assignment: SEVERITY[assignment.category], default=None)


def _combine_with_nodule(
    by_finding: CategoryAssignment, by_size: CategoryAssignment
) -> CategoryAssignment:
    if by_size.category is None:
        return by_finding if by_finding.category in WORK_UP_CATEGORIES else by_size
    return select_more_severe(by_finding, by_size)


def _iter_overruled_notes(
    findings: tuple[Finding, ...], assignment: CategoryAssignment
) -> Iterator[Note]:
    for finding in _CATEGORY_2_FINDINGS:
        if finding in findings:
            message = f'The finding "{finding}" is overruled by another: {assignment.rule}.'
            yield create_note(NoteCode.FINDING_CONFLICT, message, finding=finding)


def _iter_benign_assignments(
    case: Case, growth: Growth | None
) -> Iterator[tuple[Finding, CategoryAssignment | None]]:
    """Yield each finding that can give category 2, with None if its conditions do not hold."""
    findings = case.finding or ()
    is_growth_excluded = not is_growth_possible(growth)
    if any(finding in findings for finding in JUXTAPLEURAL_FINDINGS):
        is_benign = is_growth_excluded and has_lymph_node_shape(case)
        yield "juxtapleural", JUXTAPLEURAL_ASSIGNMENT if is_benign else None
    if "airway-secretions" in findings:
        rule = "Airway secretions with no soft-tissue nodule"
        yield "airway-secretions", CategoryAssignment("2", rule)
    if "slow-growth" in findings and not _is_solidity_unknown(case):
        slow = CategoryAssignment("2", "Non-solid nodule that grows slowly")
        yield "slow-growth", slow if _is_slow_growth_possible(case, growth) else None
    if "airway-subsegmental" in findings:
        subsegmental = CategoryAssignment("2", "Subsegmental airway nodule")
        yield "airway-subsegmental", subsegmental if is_growth_excluded else None


def _apply_prior_category(
    benign: CategoryAssignment, finding: str, case: Case, growth: Growth | None
) -> CategoryAssignment:
    """No finding but `proven-benign` lowers 4B or 4X, and a growing nodule does not step down."""
    prior = case.prior_lung_rads
    if prior in WORK_UP_CATEGORIES:
        retained, remedy = reduce_prior_category(case), ', until you give "proven-benign"'
    elif finding == "slow-growth" and prior == "3":
        return benign  # the guideline's own step, for a non-solid nodule of 30 mm or more
    elif growth and is_growth_possible(growth) and prior in ("3", "4A"):
        retained, remedy = retain_prior_category(case, growth), ", because growth is not excluded"
    else:
        return benign
    assert retained is not None
    outcome = f"category {benign.category}" if benign.category else "no category"
    message = (
        f'"{finding}" gives {outcome}, which conflicts with prior_lung_rads {prior}. '
        f"Category {prior} stays{remedy}."
    )
    note = create_note(NoteCode.FINDING_CONFLICT, message, finding=finding, prior_lung_rads=prior)
    return retained._replace(rule=f'{retained.rule}, despite "{finding}"').add_notes(note)


def _has_solid_tissue(case: Case) -> bool:
    is_cavitary = "cavitary" in (case.finding or ())
    return case.attenuation in ("solid", "part-solid") or bool(case.solid_part_mm) or is_cavitary


def _is_solidity_unknown(case: Case) -> bool:
    return case.attenuation is None and not _has_solid_tissue(case)


def _is_slow_growth_possible(case: Case, growth: Growth | None) -> bool:
    """Return False if the nodule is new, or must have gained over 1.5 mm in some 12 months."""
    if is_known_new(case):
        return False
    if growth is None or growth.diameter_change_tenths is None or case.days_since_prior is None:
        return True
    year_count = math.ceil(case.days_since_prior / TWELVE_MONTHS_DAYS)
    return growth.diameter_change_tenths <= year_count * DIAMETER_THRESHOLD_TENTHS
