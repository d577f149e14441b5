"""Add the measurements of the nodule on the prior scan to the inputs."""

import math
from typing import Any

import numpy as np

from srrl_app.clinical.growth import is_diameter_growth
from srrl_app.clinical.size import compute_diameter_tenths, round_to_tenths
from srrl_app.model.segmentation import NoduleSegmentation
from srrl_app.notes import NoteCode, create_note
from srrl_app.scoring.comparison import create_conflict_note, measure_comparable_growth
from srrl_app.scoring.inputs import AXIS_TOLERANCE_MM, ResolvedInputs, validate_inputs
from srrl_app.scoring.joint_measurement import JointMeasurement
from srrl_app.scoring.prior_matching import PriorMatch
from srrl_app.vocabulary import Case

_ATTENUATIONS_BY_DENSITY = ("non-solid", "part-solid", "solid")
_OVERRIDING_NAMES = ("prior_long_axis_mm", "prior_volume_mm3")
_MIN_AXIS_TENTHS = 5
_CORRECTION_FACTOR_RANGE = (1.25, 2.0)  # between the corrected volume and the model's


def add_prior_measurements(
    inputs: ResolvedInputs, match: PriorMatch, current: NoduleSegmentation | None
) -> ResolvedInputs:
    """Add the model's values, unless the reader's replace them. A doubtful match adds none.

    `current` is the model's own segmentation, which `match.joint` measured.
    Raises `contradiction` if a given prior size is impossible for the measured long axis.
    """
    inputs = inputs.add_values("dicom", days_since_prior=match.interval_days or None)
    inputs = inputs.add_values("model", prior_point_lps=match.point_lps)
    case = inputs.case
    if match.kind == "doubtful":
        return inputs
    if inputs.has_corrected_outline and match.segmentation and not inputs.caliper_axes:
        inputs = _note_corrected_outline(inputs, current)
    sizes = {}
    if match.segmentation:
        sizes = _derive_sizes(current, match.segmentation, match.joint)
        if inputs.is_drawn and current and case.volume_mm3:
            sizes = _blend_sizes(sizes, match.segmentation, case.volume_mm3 / current.volume_mm3)
    # A given prior size overrides the outline and every measurement of it, unless it confirms it.
    given_names = [name for name in _OVERRIDING_NAMES if name in inputs.given]
    if match.joint and _is_axis_confirmed(case, sizes, "prior_long_axis_mm"):
        given_names.remove("prior_long_axis_mm")
    if match.kind == "absent":
        given_names += [
            n for n in ("prior_short_axis_mm", "prior_solid_part_mm") if getattr(case, n)
        ]
    if given_names:
        return _note_disputed_presence(inputs, match, given_names[0])

    if match.segmentation is None:
        merged = inputs.add_values("model", prior_long_axis_mm=0.0)
    else:
        merged = _add_sizes(inputs, sizes, match.joint)
        merged = merged.add_values("model", **_select_composition(merged.case, match))
    if case.change:
        measured = measure_comparable_growth(merged, match)
        if measured and measured.change not in (case.change, None):
            return inputs.add_note(create_conflict_note(case.change, measured))
        if case.change == "new" and match.segmentation:
            return _note_disputed_presence(inputs, match, "change")
    return validate_inputs(merged)


def _note_corrected_outline(
    inputs: ResolvedInputs, current: NoduleSegmentation | None
) -> ResolvedInputs:
    case = inputs.case
    is_similar = current and math.isclose(case.volume_mm3 or 0, current.volume_mm3, rel_tol=0.1)
    if is_similar or case.change or case.prior_volume_mm3 is not None:
        return inputs
    message = (
        "The change compares your outline with the model's on the prior scan. If that one is "
        "wrong too, give prior_long_axis_mm."
    )
    code = NoteCode.MIXED_MEASUREMENT_SOURCES
    return inputs.add_note(create_note(code, message, parameter="prior_long_axis_mm"))


def _note_disputed_presence(inputs: ResolvedInputs, match: PriorMatch, name: str) -> ResolvedInputs:
    is_given_absent = getattr(inputs.case, name) in (0, "new")
    if is_given_absent == (match.kind == "absent"):
        return inputs
    found = "a nodule" if is_given_absent else "clear lung"
    message = f"Your {name} was used, but the model sees {found} there on the prior scan."
    return inputs.add_note(create_note(NoteCode.PRIOR_MEASUREMENT_OVERRIDDEN, message, field=name))


def _is_axis_confirmed(case: Case, sizes: dict[str, float], name: str) -> bool:
    given_mm = getattr(case, name)
    return bool(given_mm) and abs(given_mm - sizes[name]) <= AXIS_TOLERANCE_MM


def _add_sizes(
    inputs: ResolvedInputs, sizes: dict[str, float], joint: JointMeasurement | None
) -> ResolvedInputs:
    """A small typed correction of an axis keeps the measured volume ratio."""
    case, values = inputs.case, dict(sizes)
    is_scaled = inputs.sources.get("volume_mm3") == "derived" and not inputs.is_drawn
    if joint and case.volume_mm3 and is_scaled:
        volume_mm3 = case.volume_mm3 / math.exp(joint.log_volume_ratio)
        values["prior_volume_mm3"] = max(round(volume_mm3, 1), 0.1)
    if case.prior_long_axis_mm:
        del values["prior_short_axis_mm"]
    if case.prior_short_axis_mm and not _is_axis_confirmed(case, sizes, "prior_short_axis_mm"):
        del values["prior_volume_mm3"]
    return inputs.add_values("model", **values)


def _derive_sizes(
    current: NoduleSegmentation | None, prior: NoduleSegmentation, joint: JointMeasurement | None
) -> dict[str, float]:
    """Return today's sizes minus the measured change, so that the reported values agree."""
    if current is None or joint is None:
        long_tenths, short_tenths = map(round_to_tenths, (prior.long_axis_mm, prior.short_axis_mm))
        volume_mm3 = prior.volume_mm3
    else:
        long_tenths, short_tenths = (
            round_to_tenths(round(mm, 1)) for mm in (current.long_axis_mm, current.short_axis_mm)
        )
        sum_tenths = long_tenths + short_tenths - 2 * round(10 * joint.diameter_change_mm)
        sum_tenths = max(sum_tenths, 2 * _MIN_AXIS_TENTHS)
        long_tenths -= round(10 * joint.long_axis_change_mm)
        long_tenths = min(max(long_tenths, (sum_tenths + 1) // 2), sum_tenths - _MIN_AXIS_TENTHS)
        short_tenths = sum_tenths - long_tenths
        volume_mm3 = round(current.volume_mm3, 1) / math.exp(joint.log_volume_ratio)
    return {
        "prior_long_axis_mm": long_tenths / 10,
        "prior_short_axis_mm": short_tenths / 10,
        "prior_volume_mm3": max(round(volume_mm3, 1), 0.1),
    }


def _blend_sizes(
    sizes: dict[str, float], prior: NoduleSegmentation, correction_ratio: float
) -> dict[str, float]:
    """`sizes` inherit any error in today's outline, so a large correction selects the prior's."""
    factor = max(correction_ratio, 1 / correction_ratio)
    weight = float(np.interp(factor, _CORRECTION_FACTOR_RANGE, (0, 1)))
    own_sizes = _derive_sizes(None, prior, None)
    return {
        name: round(size + weight * (own_sizes[name] - size), 1) for name, size in sizes.items()
    }


def _select_composition(case: Case, match: PriorMatch) -> dict[str, Any]:
    """Return the prior's attenuation and solid part, as far as the peak density confirms them.

    A rating or a threshold can flip between two scans, and a new or growing solid part is
    category 4. So a difference is accepted only if the density changed in the same direction.
    """
    prior = match.segmentation
    assert prior is not None
    assert case.prior_long_axis_mm is not None
    if case.prior_solid_part_mm is not None:  # it determines the attenuation
        return {}
    density_sign = match.joint.density_sign if match.joint else int(match.has_density_increased)
    attenuation = case.prior_attenuation or prior.attenuation
    if case.attenuation and not case.prior_attenuation:
        rank, prior_rank = map(_ATTENUATIONS_BY_DENSITY.index, (case.attenuation, attenuation))
        if (rank - prior_rank) * density_sign <= 0:
            attenuation = case.attenuation
    diameter_tenths = compute_diameter_tenths(
        case.prior_long_axis_mm, case.prior_short_axis_mm or None
    )
    solid_mm = min(round(prior.solid_part_mm, 1), diameter_tenths / 10)
    current_mm = case.solid_part_mm
    if case.attenuation == "solid" and case.long_axis_mm and not current_mm:
        current_mm = compute_diameter_tenths(case.long_axis_mm, case.short_axis_mm) / 10
    is_unconfirmed = current_mm is not None and (
        (density_sign <= 0 and is_diameter_growth(current_mm, solid_mm))
        or (density_sign >= 0 and is_diameter_growth(solid_mm, current_mm))
    )
    has_solid_part = attenuation == "part-solid" and solid_mm and not is_unconfirmed
    return {
        "prior_attenuation": attenuation,
        "prior_solid_part_mm": solid_mm if has_solid_part else None,
    }
