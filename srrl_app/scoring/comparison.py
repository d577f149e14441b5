"""Compare a nodule with its prior, and reconcile the result with the reader's `change`."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from srrl_app.case_validation import find_growth_finding
from srrl_app.clinical.growth import (
    VOLUME_RATIO_THRESHOLD,
    Growth,
    apply_given_change,
    is_contradiction,
    mark_indeterminate,
    measure_growth,
)
from srrl_app.clinical.repeatability import compute_error_ratio
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.notes import Note, NoteCode, create_note
from srrl_app.scoring.inputs import ResolvedInputs
from srrl_app.scoring.prior_matching import PriorMatch
from srrl_app.vocabulary import FIELD_SPECS, Case, Change

_SIZE_NAMES = {name: f"prior_{name}" for name in ("long_axis_mm", "short_axis_mm", "volume_mm3")}
_PRIOR_NAMES = (*_SIZE_NAMES.values(), "prior_solid_part_mm", "prior_attenuation")
_PRIOR_NAME_SET = frozenset(_PRIOR_NAMES)
_INDETERMINATE_MESSAGES = {
    "within_error": "The difference in size is within measurement error, but too large for stable",
    "conflicting_measurements": "The measurements of change conflict",
    "appearance_changed": "The nodule's shape or density differs, though its size is similar",
}
_VOLUME_GROWTH_NOTE = create_note(
    NoteCode.VOLUME_GROWTH_ONLY,
    "The volume grew by 25% or more. Lung-RADS counts only a diameter up by over 1.5 mm.",
)
_GIVEN_GROWTH_NOTE = create_note(
    NoteCode.GROWTH_BELOW_THRESHOLD,
    "The score counts the nodule as growing. Lung-RADS counts only a diameter up by over 1.5 mm, "
    "which your sizes do not show.",
)


class PriorComparison(NamedTuple):
    case: Case  # without the model's prior sizes that are not comparable with the current ones
    growth: Growth | None = None
    notes: tuple[Note, ...] = ()


def compare_with_prior(
    inputs: ResolvedInputs, match: PriorMatch | None = None, slice_mm: float = 0.0
) -> PriorComparison:
    """The one growth measurement, which the result, the score and the guidelines all use.

    `slice_mm` is the current scan's. Raises if `change` contradicts the reader's own sizes.
    """
    case = inputs.case
    has_prior_value = not _PRIOR_NAME_SET.isdisjoint(inputs.sources)
    growth_finding = find_growth_finding(case.finding)
    if case.long_axis_mm is None or not (has_prior_value or case.change or growth_finding):
        return PriorComparison(case)
    case = _drop_incomparable_values(inputs)
    growth = measure_comparable_growth(inputs, match, slice_mm)
    notes = list(_iter_source_notes(inputs, case))
    if case.change:
        is_measured_by_reader = has_prior_value and _check_given_sizes(inputs)
        is_noted = any(note.code == NoteCode.CHANGE_CONFLICT for note in inputs.notes)
        if growth and not is_noted and _is_conflict(case.change, growth):
            notes.append(create_conflict_note(case.change, growth))
        if growth and not is_measured_by_reader and not _is_confirmed(case.change, growth):
            growth = None  # the reader's `change` also replaces the model's differences
        compared_case = case
        if match and "prior_solid_part_mm" not in inputs.given:
            compared_case = case.copy_unvalidated(prior_solid_part_mm=None, prior_attenuation=None)
        growth = apply_given_change(compared_case, growth)
    if growth_finding and not (growth and growth.change in ("new", "growing")):
        notes.append(_create_growth_finding_note(growth_finding, growth))
        growth = (growth or Growth(None))._replace(change="growing", indeterminate_cause=None)
    elif growth:
        notes += _iter_growth_notes(growth)
        if growth.change == "new" and "prior_attenuation" in inputs.given:
            message = "prior_attenuation was not compared, because the nodule is new. Check both."
            code = NoteCode.PRIOR_VALUE_NOT_COMPARED
            notes.append(create_note(code, message, field="prior_attenuation"))
    return PriorComparison(case, growth, tuple(notes))


def measure_comparable_growth(
    inputs: ResolvedInputs, match: PriorMatch | None, slice_mm: float = 0.0
) -> Growth | None:
    """Return the change that the sizes show, ignoring a given `change`."""
    case, joint = _drop_incomparable_values(inputs), match.joint if match else None
    sources = inputs.sources
    is_prior_measured = "model" in map(sources.get, ("prior_long_axis_mm", "prior_volume_mm3"))
    error_ratio = None
    if joint and is_prior_measured:
        error_ratio = compute_error_ratio(joint.mean_volume_mm3, joint.slice_mm)
    elif case.volume_mm3 and case.prior_volume_mm3 and "volume_mm3" not in inputs.given:
        mean_volume_mm3 = math.sqrt(case.volume_mm3 * case.prior_volume_mm3)
        error_ratio = compute_error_ratio(mean_volume_mm3, slice_mm)
    growth = measure_growth(case, error_ratio)
    if growth is None or match is None:
        return growth
    if joint:
        growth = _reconcile_given_axes(growth, inputs, math.exp(joint.log_volume_ratio))
        if is_prior_measured and growth.change == "stable" and joint.has_appearance_changed:
            growth = mark_indeterminate(growth, "appearance_changed")
    is_certain = match.is_certain or sources.get("prior_long_axis_mm") != "model"
    return growth._replace(is_match_certain=is_certain)


def _reconcile_given_axes(growth: Growth, inputs: ResolvedInputs, volume_ratio: float) -> Growth:
    """A given axis can establish growth, but cannot conceal the scans' `volume_ratio`."""
    has_risen = volume_ratio >= VOLUME_RATIO_THRESHOLD
    has_fallen = volume_ratio <= 1 / VOLUME_RATIO_THRESHOLD
    if growth.volume_change_percent is None:  # a given axis rejected an outline
        is_hidden_rise = has_risen and growth.change in ("stable", "smaller")
        if is_hidden_rise or (has_fallen and growth.change == "stable"):
            growth = growth._replace(volume_change_percent=100 * (volume_ratio - 1))
            return mark_indeterminate(growth, "conflicting_measurements")
    elif growth.change is None and growth.has_diameter_grown and not has_fallen:
        given = set(inputs.given)
        has_given_axis = not given.isdisjoint(("long_axis_mm", "prior_long_axis_mm"))
        if has_given_axis and given.isdisjoint(("volume_mm3", "prior_volume_mm3")):
            return growth._replace(change="growing", indeterminate_cause=None)
    return growth


def _create_growth_finding_note(finding: str, measured: Growth | None) -> Note:
    message = f'The finding "{finding}" makes the nodule growing'
    if measured:
        change = measured.change or "indeterminate"
        message += f", though by the measurements it is {change} ({_describe_growth(measured)})"
    return create_note(NoteCode.GROWTH_FROM_FINDING, f"{message}.", finding=finding)


def create_conflict_note(change: Change, measured: Growth) -> Note:
    return create_note(
        NoteCode.CHANGE_CONFLICT,
        f"Your change ({change}) was used. By the measurements it is "
        f"{measured.change or 'indeterminate'} ({_describe_growth(measured)}).",
        measured_change=measured.change,
    )


def _is_conflict(change: Change, measured: Growth) -> bool:
    """A reader who resolves an indeterminate change conflicts only by contradicting its sizes."""
    return measured.change not in (change, None) or is_contradiction(change, measured)


def _is_confirmed(change: Change, measured: Growth) -> bool:
    """Lung-RADS counts a reader's `growing` as growth, which the model's 1 mm must not undo."""
    return measured.change == change and (change != "growing" or measured.is_lung_rads_growth)


def _check_given_sizes(inputs: ResolvedInputs) -> bool:
    """Return whether the reader's own sizes show a change. Raise if they contradict `change`."""
    given = inputs.case.copy_unvalidated(**dict.fromkeys(inputs.sources.keys() - inputs.given))
    measured = measure_growth(given)
    if measured and is_contradiction(given.change, measured):
        raise SrrlError(
            ErrorCode.CONTRADICTION,
            f"change ({given.change}) contradicts the given sizes ({_describe_growth(measured)}). "
            "Correct one, or leave it out.",
            names=["change", *(name for name in _PRIOR_NAMES if name in inputs.given)],
            field="change",
        )
    return measured is not None


def _drop_incomparable_values(inputs: ResolvedInputs) -> Case:
    """The model's prior size is compared only with a current size of the same kind."""
    sources = inputs.sources
    short_source, volume_source = map(sources.get, ("prior_short_axis_mm", "prior_volume_mm3"))
    dropped_names = []
    is_measured = sources.get("short_axis_mm") == "model" or inputs.caliper_axes
    if short_source == "model" and not (is_measured and inputs.case.short_axis_mm):
        dropped_names.append("prior_short_axis_mm")
    if volume_source == "model" and inputs.case.volume_mm3 is None:
        dropped_names.append("prior_volume_mm3")
    if not dropped_names:
        return inputs.case
    return inputs.case.copy_unvalidated(**dict.fromkeys(dropped_names))


def _iter_source_notes(inputs: ResolvedInputs, case: Case) -> Iterator[Note]:
    was_absent = 0 in (case.prior_long_axis_mm, case.prior_volume_mm3)
    for name, prior_name in _SIZE_NAMES.items():
        prior_size = getattr(case, prior_name)
        if prior_size is None or was_absent:
            continue
        is_prior_given = prior_name in inputs.given
        if getattr(case, name) is None:
            yield _create_uncompared_note(prior_name, name)
        elif name == "short_axis_mm" and case.prior_long_axis_mm is None:
            yield _create_uncompared_note(prior_name, "prior_long_axis_mm")
        elif prior_size == 0:
            message = f"{prior_name} was not compared: it is 0, though the nodule was present."
            yield create_note(NoteCode.PRIOR_VALUE_NOT_COMPARED, message, field=prior_name)
        elif is_prior_given != (name in inputs.given):
            given, measured = (
                ("the prior's", "today's") if is_prior_given else ("today's", "the prior's")
            )
            yield create_note(
                NoteCode.MIXED_MEASUREMENT_SOURCES,
                f"The change compares {given} {FIELD_SPECS[name].label.lower()}, as given, with "
                f"{measured}, as the model measured it. Give both to compare like with like.",
                parameter=name if is_prior_given else prior_name,
            )
    is_solid_part_unknown = case.solid_part_mm is None and case.attenuation in (None, "part-solid")
    if is_solid_part_unknown and case.prior_solid_part_mm and "prior_solid_part_mm" in inputs.given:
        yield _create_uncompared_note("prior_solid_part_mm", "solid_part_mm")


def _create_uncompared_note(prior_name: str, missing_name: str) -> Note:
    message = f"{prior_name} was not compared, because {missing_name} is unknown: give it."
    code = NoteCode.PRIOR_VALUE_NOT_COMPARED
    return create_note(code, message, field=prior_name, parameter=missing_name)


def _iter_growth_notes(growth: Growth) -> Iterator[Note]:
    if cause := growth.indeterminate_cause:
        yield create_note(
            NoteCode.CHANGE_INDETERMINATE,
            f"{_INDETERMINATE_MESSAGES[cause]} ({_describe_growth(growth)}). "
            "Compare the two scans, and give change.",
            cause=cause,
            parameter="change",
        )
    elif growth.change == "growing" and not growth.is_lung_rads_growth:
        yield _GIVEN_GROWTH_NOTE if growth.is_given else _VOLUME_GROWTH_NOTE


def _describe_growth(growth: Growth) -> str:
    if growth.change == "new":
        return "absent on the prior scan"
    parts = []
    if growth.diameter_change_tenths is not None:
        parts.append(f"diameter {growth.diameter_change_tenths / 10:+.1f} mm")
    if growth.volume_change_percent is not None:
        parts.append(f"volume {growth.volume_change_percent:+.0f}%")
    if growth.has_solid_part_grown:
        parts.append("solid part new or larger")
    return ", ".join(parts)
