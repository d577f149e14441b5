"""Decide which change state a nodule is scored in, and explain a stability that is not counted."""

from srrl_app.model.change import MIN_STABLE_DAYS, STABLE_CHANGES, ChangeState, classify_change
from srrl_app.model.value_function import ValueFunction
from srrl_app.notes import Note, NoteCode, create_note
from srrl_app.scoring.measurement import MeasuredNodule


def _create_uncounted_note(cause: str, **fields: object) -> Note:
    message = f"Stability was not counted: {cause}"
    return create_note(NoteCode.STABILITY_NOT_COUNTED, message, **fields)


_UNCERTAIN_MATCH_NOTE = _create_uncounted_note(
    "the match on the prior scan is not certain. Give prior_point_lps to confirm it.",
    parameter="prior_point_lps",
)
_UNKNOWN_INTERVAL_NOTE = _create_uncounted_note(
    "the interval is unknown. Give days_since_prior.", parameter="days_since_prior"
)
_SHORT_INTERVAL_NOTE = _create_uncounted_note(
    f"the interval is under {MIN_STABLE_DAYS} days. Compare with an earlier scan if there is one.",
    min_days=MIN_STABLE_DAYS,
)
_UNKNOWN_TYPE_NOTE = _create_uncounted_note(
    "the nodule is not known to be solid. Give its attenuation.", parameter="attenuation"
)
_IMPLIED_RISE_NOTE = _create_uncounted_note(
    "the diameters imply a rise of 25% or more in volume. Give both volumes, or give change.",
    parameter="change",
)
_UNKNOWN_SOLID_PART_NOTE = _create_uncounted_note(
    "the nodule was part-solid, so its solid part may have grown. Give prior_solid_part_mm.",
    parameter="prior_solid_part_mm",
)
_UNTRAINED_NOTE = _create_uncounted_note("this model was not trained on stable nodules.")
_STABLE_SUBSOLID_NOTE = create_note(
    NoteCode.STABLE_SUBSOLID,
    "A stable subsolid nodule keeps its first-screen score and tier, because such cancers grow "
    "slowly and many are diagnosed years later. A cancer risk counts only the diagnoses within "
    "its period, so it can be low beside the tier.",
)


def resolve_change_state(
    nodule: MeasuredNodule, value_function: ValueFunction
) -> tuple[ChangeState, tuple[Note, ...]]:
    growth, case = nodule.comparison.growth, nodule.inputs.case
    if growth is None:
        return "first", ()
    attenuation = None if _is_solid_uncertain(nodule) else case.attenuation
    state = classify_change(growth.change, attenuation, case.days_since_prior)
    if growth.change not in STABLE_CHANGES:
        return state, ()
    notes = [] if growth.is_match_certain else [_UNCERTAIN_MATCH_NOTE]
    if growth.is_volume_rise_implied:
        notes.append(_IMPLIED_RISE_NOTE)
    has_turned_solid = (case.prior_attenuation, case.attenuation) == ("part-solid", "solid")
    if has_turned_solid and growth.has_solid_part_grown is None:
        notes.append(_UNKNOWN_SOLID_PART_NOTE)
    if notes:
        state = "first"
    if state == "stable_subsolid":
        return state, (_STABLE_SUBSOLID_NOTE,)
    if "stable_solid" not in value_function.change_terms:
        return state, (_UNTRAINED_NOTE,)
    if case.days_since_prior is None:
        notes.append(_UNKNOWN_INTERVAL_NOTE)
    elif case.days_since_prior < MIN_STABLE_DAYS:
        return state, (_SHORT_INTERVAL_NOTE,)  # no other input would make stability count
    if attenuation is None:
        notes.append(_UNKNOWN_TYPE_NOTE)
    return state, tuple(notes)


def _is_solid_uncertain(nodule: MeasuredNodule) -> bool:
    """Whether the model rated the nodule solid, but finds a subsolid type plausible too."""
    inputs, segmentation = nodule.inputs, nodule.segmentation
    return (
        segmentation is not None
        and (inputs.case.attenuation, inputs.sources.get("attenuation")) == ("solid", "model")
        and bool(segmentation.alternative_attenuations)
    )
