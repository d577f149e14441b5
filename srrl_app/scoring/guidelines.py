"""Apply Brock and Lung-RADS to a measured nodule. Neither depends on the score."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from srrl_app.clinical.brock import (
    DERIVATION_AGE_RANGE,
    DERIVATION_MAX_SIZE_MM,
    compute_brock_range,
    get_brock_exclusion,
)
from srrl_app.clinical.growth import Growth
from srrl_app.clinical.lung_rads import LungRadsAssessment, assess_lung_rads
from srrl_app.clinical.lung_rads_sizes import assume_attenuation
from srrl_app.notes import Note, NoteCode, create_note
from srrl_app.scoring.measurement import MeasuredNodule
from srrl_app.vocabulary import TIER_BY_CATEGORY, Attenuation, Case, Tier

_ASSUMED_NEW = Growth("new")
_ASSUMED_PRESENT = (
    Growth("growing", is_given=True),
    Growth("stable", has_solid_part_grown=False, is_given=True),
)
_UNKNOWN_CHANGE_NOTE = create_note(
    NoteCode.LUNG_RADS_INPUT_MISSING,
    "The change is unknown, and Lung-RADS depends on it: give prior_long_axis_mm, or give change.",
    parameter="prior_long_axis_mm",
)
_UNCONFIRMED_CALCIFICATION_NOTE = create_note(
    NoteCode.CALCIFICATION_UNCONFIRMED,
    "Lung-RADS goes by size: give calcified true to confirm category 1.",
    parameter="calcified",
)
_BASELINE_WITH_PRIOR_NOTE = create_note(
    NoteCode.BASELINE_WITH_PRIOR,
    "The screen is given as baseline, but the nodule has a prior, so it is judged by its change.",
)
_SPICULATION_NOTE = create_note(
    NoteCode.CONSIDER_4X, 'If the spiculation adds suspicion, the finding "suspicious" gives 4X.'
)


class GuidelineAssessment(NamedTuple):
    brock_range: tuple[float, float] | None = None
    lung_rads: LungRadsAssessment | None = None
    lung_rads_condition: str | None = None
    lung_rads_if_new: str | None = None
    notes: tuple[Note, ...] = ()


def assess_guidelines(nodule: MeasuredNodule) -> GuidelineAssessment:
    measured_case, growth = nodule.comparison.case, nodule.comparison.growth
    if measured_case.long_axis_mm is None:
        return _assess_findings_only(nodule.guideline_case)

    exclusion = get_brock_exclusion(measured_case, growth)
    brock_range = None if exclusion else compute_brock_range(measured_case, growth)
    notes = list(_iter_brock_notes(measured_case, growth, exclusion))
    case = nodule.guideline_case
    if measured_case.calcified and not case.calcified:
        notes.append(_UNCONFIRMED_CALCIFICATION_NOTE)
    if growth is not None and case.screen == "baseline":
        notes.append(_BASELINE_WITH_PRIOR_NOTE)

    is_round_assumed = growth is None and case.screen != "baseline" and not nodule.is_uncovered
    if growth is None and nodule.is_follow_up:
        growth = _ASSUMED_NEW
    limit_mm = nodule.inputs.solid_part_limit_mm
    lung_rads = assess_lung_rads(case, growth, limit_mm)
    condition = label_if_new = None
    if is_round_assumed and not _is_independent_of_change(case, lung_rads, limit_mm):
        if growth is None:
            condition = "if baseline"
            label_if_new = assess_lung_rads(case, _ASSUMED_NEW, limit_mm).label
        else:
            condition, lung_rads = _qualify_unknown_change(nodule, lung_rads)
    notes += lung_rads.notes
    if nodule.segmentation and nodule.inputs.sources.get("attenuation") == "model":
        notes += _iter_attenuation_notes(nodule, growth, lung_rads)
    if case.spiculated and lung_rads.category in ("3", "4A", "4B"):
        notes.append(_SPICULATION_NOTE)
    condition = condition if lung_rads.category else None
    return GuidelineAssessment(brock_range, lung_rads, condition, label_if_new, tuple(notes))


def _is_independent_of_change(
    case: Case, lung_rads: LungRadsAssessment, limit_mm: float | None
) -> bool:
    """Whether a finding or the prior category decides. A size rule differs for a new nodule."""
    if not (case.finding or case.calcified or case.prior_lung_rads):
        return False
    baseline, new = (assess_lung_rads(case, each, limit_mm) for each in (None, _ASSUMED_NEW))
    return baseline.rule == new.rule and all(
        assess_lung_rads(case, each, limit_mm).category == lung_rads.category
        for each in _ASSUMED_PRESENT
    )


def _qualify_unknown_change(
    nodule: MeasuredNodule, lung_rads: LungRadsAssessment
) -> tuple[str, LungRadsAssessment]:
    """Return the condition of a category that was assigned as for a new nodule."""
    is_requested = any(note.code == _UNKNOWN_CHANGE_NOTE.code for note in lung_rads.notes)
    if not is_requested and not nodule.prior_match:  # a doubtful match has its own note
        lung_rads = lung_rads._replace(notes=(*lung_rads.notes, _UNKNOWN_CHANGE_NOTE))
    case = nodule.inputs.case
    prior_sizes = case.prior_short_axis_mm, case.prior_solid_part_mm, case.prior_volume_mm3
    if not case.prior_attenuation and not any(prior_sizes):
        return "if new", lung_rads
    return "provisional", lung_rads._replace(
        rule=lung_rads.rule.replace("New ", "Change unknown: ")
    )


def _iter_attenuation_notes(
    nodule: MeasuredNodule, growth: Growth | None, lung_rads: LungRadsAssessment
) -> Iterator[Note]:
    assert nodule.segmentation is not None
    for attenuation in nodule.segmentation.alternative_attenuations:
        alternative = _assess_alternative_attenuation(nodule, growth, attenuation)
        if alternative is None or alternative.category == lung_rads.category:
            continue
        outcome = alternative.label or f"uncertain ({alternative.rule.partition(':')[0]})"
        yield create_note(
            NoteCode.ATTENUATION_UNCERTAIN,
            f"The attenuation is uncertain. If the nodule is {attenuation}, and not "
            f"{nodule.inputs.case.attenuation}, Lung-RADS is {outcome}: give attenuation.",
            attenuation=attenuation,
            lung_rads=alternative.label,
            parameter="attenuation",
        )


def _assess_alternative_attenuation(
    nodule: MeasuredNodule, growth: Growth | None, attenuation: Attenuation
) -> LungRadsAssessment | None:
    """Return None if the reader's values exclude `attenuation`."""
    assert nodule.segmentation is not None
    case, sources = nodule.guideline_case, nodule.inputs.sources
    changes: dict[str, Any] = {"attenuation": attenuation}
    limit_mm = None
    if sources.get("solid_part_mm") != "reader":
        is_part_solid = attenuation == "part-solid"
        changes["solid_part_mm"] = (is_part_solid and nodule.segmentation.solid_part_mm) or None
        limit_mm = nodule.segmentation.min_solid_part_mm
    elif attenuation != "part-solid":
        return None
    # The model's rating of the prior has the same uncertainty, so it is no evidence of change.
    if sources.get("prior_attenuation") == "model" and case.prior_attenuation == case.attenuation:
        changes["prior_attenuation"] = attenuation
    case = case.copy_unvalidated(**changes)
    return assess_lung_rads(
        case, growth and assume_attenuation(growth, case, attenuation), limit_mm
    )


@cache
def check_tier_agreement(tier: Tier | None, lung_rads_label: str | None) -> tuple[Note, ...]:
    category = (lung_rads_label or "").removesuffix("S")
    if tier is None or TIER_BY_CATEGORY.get(category, tier) == tier:
        return ()
    message = (
        f"The tier ({tier}) and Lung-RADS ({lung_rads_label}) disagree. "
        "The score does not change the category or its management."
    )
    code = NoteCode.TIER_CATEGORY_MISMATCH
    return (create_note(code, message, tier=tier, lung_rads=lung_rads_label),)


def _iter_brock_notes(case: Case, growth: Growth | None, exclusion: str | None) -> Iterator[Note]:
    if exclusion:
        yield create_note(NoteCode.BROCK_NOT_APPLICABLE, f"Brock does not apply to {exclusion}.")
        return
    if not case.long_axis_mm:
        return
    min_age, max_age = DERIVATION_AGE_RANGE
    groups = {}
    if case.age is not None and not min_age <= case.age <= max_age:
        groups["age"] = f"ages outside {min_age} to {max_age}"
    if case.long_axis_mm > DERIVATION_MAX_SIZE_MM:
        groups["long_axis_mm"] = f"nodules over {DERIVATION_MAX_SIZE_MM} mm"
    if growth and growth.change in ("new", "growing"):
        groups["change"] = f"{growth.change} nodules"
    if groups:
        message = f"Brock was not built for {' or '.join(groups.values())}."
        yield create_note(NoteCode.BROCK_EXTRAPOLATED, message, causes=tuple(groups))


def _assess_findings_only(case: Case) -> GuidelineAssessment:
    """A cyst or airway finding needs no outline, but a missed nodule is never rated benign."""
    if not case.finding and not case.calcified:
        return GuidelineAssessment()
    case = case.copy_unvalidated(volume_mm3=None)
    growth = Growth(case.change, is_given=True) if case.change else None
    lung_rads = assess_lung_rads(case, growth)
    if lung_rads.category in (None, "1", "2"):
        if not lung_rads.has_s_modifier:
            return GuidelineAssessment()
        lung_rads = assess_lung_rads(Case(finding=("significant-other",)), None)
    return GuidelineAssessment(lung_rads=lung_rads, notes=lung_rads.notes)
