"""Resolve each input from the reader, the model and DICOM tags, and record its source.

A value is only ever added to an unknown field, so the reader's value takes precedence.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from srrl_app.case_validation import Contradiction, compute_sphere_volume_mm3, find_contradiction
from srrl_app.clinical.size import compute_diameter_tenths, round_to_tenths
from srrl_app.errors import SrrlError
from srrl_app.model.segmentation import NoduleSegmentation
from srrl_app.notes import Note, NoteCode, create_note
from srrl_app.scan.base import ScanMetadata
from srrl_app.vocabulary import (
    CASE_FIELD_NAMES,
    FIELD_SPECS,
    Attenuation,
    Case,
    Source,
    get_case_values,
)

AXIS_TOLERANCE_MM = 2.0  # a given axis that differs from the outline's by more rejects the outline
_MIN_HALO_MM = 1.0  # the least difference between a part-solid nodule's diameter and its solid part


class ResolvedInputs(NamedTuple):
    case: Case
    sources: Mapping[str, Source]  # of each field of `case` that is not None
    given: tuple[str, ...]  # the fields of the query, in declaration order
    notes: tuple[Note, ...] = ()
    solid_part_limit_mm: float | None = None  # exclusive bound of a solid part too small to measure
    caliper_axes: tuple[str, ...] = ()  # those of `given` that the reader dragged
    # The values measured on a corrected outline have the source "model" until `build_result`.
    has_corrected_outline: bool = False

    @property
    def is_drawn(self) -> bool:
        """Whether the reader corrected today's size on the image, and did not only type it."""
        return self.has_corrected_outline or bool(self.caliper_axes)

    def add_note(self, note: Note) -> ResolvedInputs:
        return self._replace(notes=(*self.notes, note))

    def add_values(self, source: Source, /, **values: Any) -> ResolvedInputs:
        """Return a copy in which each unknown field has its value from `values`."""
        unknown_names = values.keys() - self.sources.keys()
        return self.replace_values(source, **{n: values[n] for n in values if n in unknown_names})

    def replace_values(self, source: Source, /, **values: Any) -> ResolvedInputs:
        """Return a copy with those of `values` that are not None. See `validate_inputs`."""
        changes = {name: value for name, value in values.items() if value is not None}
        if not changes:
            return self
        case = self.case.copy_unvalidated(**changes)
        sources = frozendict(self.sources, **dict.fromkeys(changes, source))
        return ResolvedInputs(case, sources, *self[2:])


def resolve_reader_inputs(case: Case) -> ResolvedInputs:
    """`margin` determines `spiculated`, and `spiculated=True` determines `margin`.

    `lobe` determines `side`.
    """
    values = zip(CASE_FIELD_NAMES, get_case_values(case), strict=True)
    given = tuple([name for name, value in values if value is not None])
    inputs = ResolvedInputs(case, frozendict.fromkeys(given, "reader"), given)
    derived: dict[str, Any] = {"side": case.lobe_side} if case.lobe and not case.side else {}
    if case.spiculated is None and case.margin is not None:
        derived["spiculated"] = case.is_spiculated
    elif case.spiculated and case.margin is None:
        derived["margin"] = "spiculated"
    return inputs.replace_values("derived", **derived) if derived else inputs


def add_scan_metadata(inputs: ResolvedInputs, metadata: ScanMetadata) -> ResolvedInputs:
    return inputs.add_values("dicom", age=metadata.age, sex=metadata.sex)


def validate_inputs(inputs: ResolvedInputs) -> ResolvedInputs:
    """Return `inputs`, or raise `contradiction` if the merged values cannot describe one nodule."""
    if contradiction := find_contradiction(inputs.case):
        raise build_contradiction_error(inputs, contradiction)
    return inputs


def build_contradiction_error(inputs: ResolvedInputs, contradiction: Contradiction) -> SrrlError:
    """The message names the value that the reader did not give."""
    names = contradiction.first_name, contradiction.second_name
    if measured_names := " and ".join(name for name in names if name not in inputs.given):
        origin = f", and the model measured {measured_names}"
        remedy = f"Correct the value that you gave, or give {measured_names} too."
        error = contradiction.build_error(inputs.case, origin, remedy)
        return error.copy_with(field=next(filter(inputs.given.__contains__, names), names[0]))
    return contradiction.build_error(inputs.case)


def add_measurements(inputs: ResolvedInputs, segmentation: NoduleSegmentation) -> ResolvedInputs:
    """Add the model's values that agree with the reader's.

    Raises `contradiction` if a given size is impossible for the long axis that the model measured.
    """
    inputs = _add_short_axis(_add_long_axis(inputs, segmentation), segmentation)
    inputs = _add_ratings(_add_volume(inputs, segmentation), segmentation)
    return validate_inputs(_add_solid_part(inputs, segmentation))


def _add_long_axis(inputs: ResolvedInputs, segmentation: NoduleSegmentation) -> ResolvedInputs:
    if inputs.case.long_axis_mm is not None:
        return inputs
    long_mm = _round_size("long_axis_mm", segmentation.long_axis_mm)
    inputs = validate_inputs(inputs.add_values("model", long_axis_mm=long_mm))
    volume_mm3 = inputs.case.volume_mm3
    short_mm = inputs.case.short_axis_mm or segmentation.short_axis_mm
    if volume_mm3 and not _is_volume_plausible(volume_mm3, long_mm, short_mm):
        contradiction = Contradiction("volume_mm3", "contradicts", "long_axis_mm")
        raise build_contradiction_error(inputs, contradiction)
    return inputs


def _add_short_axis(inputs: ResolvedInputs, segmentation: NoduleSegmentation) -> ResolvedInputs:
    """A typed long axis keeps the outline's aspect ratio. A caliper moves only its own axis."""
    case = inputs.case
    assert case.long_axis_mm is not None
    if case.short_axis_mm is not None:
        return inputs
    is_derived = "long_axis_mm" in inputs.given
    scale = case.long_axis_mm / segmentation.long_axis_mm if is_derived else 1
    if "long_axis_mm" in inputs.caliper_axes:
        scale, is_derived = 1, round(segmentation.short_axis_mm, 1) > case.long_axis_mm
    short_mm = _round_size("short_axis_mm", scale * segmentation.short_axis_mm)
    short_mm = min(short_mm, case.long_axis_mm)
    diameter_tenths = compute_diameter_tenths(case.long_axis_mm, short_mm)
    if round_to_tenths(case.solid_part_mm or 0) > diameter_tenths:
        return _discard_measurement(inputs, "short_axis_mm", "solid_part_mm")
    if case.volume_mm3 and case.volume_mm3 < _compute_min_volume_mm3(case.long_axis_mm, short_mm):
        return _discard_measurement(inputs, "short_axis_mm", "volume_mm3")
    return inputs.add_values("derived" if is_derived else "model", short_axis_mm=short_mm)


def _add_volume(inputs: ResolvedInputs, segmentation: NoduleSegmentation) -> ResolvedInputs:
    """A caliper or a small typed correction scales the volume. A large one rejects the outline."""
    case = inputs.case
    assert case.long_axis_mm is not None
    if case.volume_mm3 is not None:
        return inputs
    corrections_mm = _compute_axis_corrections_mm(inputs, segmentation)
    if not corrections_mm:
        volume_mm3 = _round_size("volume_mm3", segmentation.volume_mm3)
        return inputs.add_values("model", volume_mm3=volume_mm3)
    for name, correction_mm in corrections_mm.items():
        if abs(correction_mm) > AXIS_TOLERANCE_MM and name not in inputs.caliper_axes:
            return _discard_measurement(inputs, "volume_mm3", name)
    long_scale = case.long_axis_mm / segmentation.long_axis_mm
    short_scale = (
        case.short_axis_mm / segmentation.short_axis_mm if case.short_axis_mm else long_scale
    )
    volume_mm3 = segmentation.volume_mm3 * (long_scale * short_scale) ** 1.5
    message = "The volume is the outline's, scaled to the axis that you gave."
    inputs = inputs.add_note(create_note(NoteCode.MEASUREMENT_DERIVED, message, field="volume_mm3"))
    return inputs.add_values("derived", volume_mm3=_round_size("volume_mm3", volume_mm3))


def _add_ratings(inputs: ResolvedInputs, segmentation: NoduleSegmentation) -> ResolvedInputs:
    given = inputs.case
    if given.attenuation is None and (implied := _derive_attenuation(given, segmentation)):
        inputs = inputs.add_values("derived", attenuation=implied)
    if not segmentation.heads:
        # Partial volume makes a small solid nodule look subsolid, so HU establish only "solid".
        is_solid = segmentation.attenuation == "solid" and given.solid_part_mm is None
        return inputs.add_values("derived", attenuation="solid" if is_solid else None)
    if segmentation.calcified and inputs.case.attenuation in ("part-solid", "non-solid"):
        inputs = inputs.add_values("derived", calcified=False)
    inputs = inputs.add_values(
        "model",
        attenuation=segmentation.attenuation,
        spiculated=segmentation.spiculated,
        margin=segmentation.margin
        if given.spiculated is None
        else segmentation.unspiculated_margin,
        calcified=segmentation.calcified,
    )
    # Tables record 0 for solid nodules too, so 0 must not turn a solid nodule into category 2.
    is_solid_by_model = given.attenuation is None and inputs.case.attenuation == "solid"
    if given.solid_part_mm == 0 and is_solid_by_model:
        contradiction = Contradiction("solid_part_mm", "contradicts", "attenuation")
        raise build_contradiction_error(inputs, contradiction)
    return inputs


def _derive_attenuation(case: Case, segmentation: NoduleSegmentation) -> Attenuation | None:
    """Return the attenuation that the reader's values imply, if it is not the model's."""
    assert case.long_axis_mm is not None
    implied: Attenuation | None = None
    if case.solid_part_mm:
        diameter_mm = compute_diameter_tenths(case.long_axis_mm, case.short_axis_mm) / 10
        has_halo = case.solid_part_mm <= max(diameter_mm - _MIN_HALO_MM, case.long_axis_mm / 2)
        if case.solid_part_mm >= diameter_mm:
            implied = "solid"
        elif has_halo or segmentation.attenuation == "non-solid":
            implied = "part-solid"
    elif case.solid_part_mm == 0:
        implied = None if segmentation.attenuation == "solid" else "non-solid"
    elif case.calcified:
        implied = "solid"
    return None if segmentation.heads and implied == segmentation.attenuation else implied


def _add_solid_part(inputs: ResolvedInputs, segmentation: NoduleSegmentation) -> ResolvedInputs:
    """The solid part is measured by density, so it is kept or discarded, and never scaled."""
    case = inputs.case
    assert case.long_axis_mm is not None
    if case.attenuation != "part-solid" or case.solid_part_mm is not None:
        return inputs
    corrections_mm = _compute_axis_corrections_mm(inputs, segmentation)
    for name, correction_mm in corrections_mm.items():
        if correction_mm < -AXIS_TOLERANCE_MM:  # the outline includes what the reader excluded
            return _discard_measurement(inputs, "solid_part_mm", name)
    solid_mm, min_mm = round(segmentation.solid_part_mm, 1), segmentation.min_solid_part_mm
    if not solid_mm or segmentation.solid_part_mm < min_mm:
        if segmentation.attenuation != "part-solid":
            return _discard_measurement(inputs, "solid_part_mm", "attenuation")
        message = f"The solid part is under {min_mm:.1f} mm, which this scan cannot resolve."
        note = create_note(NoteCode.SOLID_PART_BELOW_RESOLUTION, message, limit_mm=round(min_mm, 1))
        return inputs.add_note(note)._replace(solid_part_limit_mm=min_mm)
    diameter_mm = compute_diameter_tenths(case.long_axis_mm, case.short_axis_mm) / 10
    if solid_mm >= diameter_mm and corrections_mm:
        return _discard_measurement(inputs, "solid_part_mm", next(iter(corrections_mm)))
    if solid_mm > diameter_mm - _MIN_HALO_MM and segmentation.attenuation == "solid":
        return _discard_measurement(inputs, "solid_part_mm", "attenuation")
    return inputs.add_values("model", solid_part_mm=min(solid_mm, diameter_mm))


def _compute_axis_corrections_mm(
    inputs: ResolvedInputs, segmentation: NoduleSegmentation
) -> dict[str, float]:
    """Return each given axis minus the outline's, by field name."""
    return {
        name: getattr(inputs.case, name) - getattr(segmentation, name)
        for name in ("long_axis_mm", "short_axis_mm")
        if name in inputs.given
    }


def _discard_measurement(inputs: ResolvedInputs, name: str, given_name: str) -> ResolvedInputs:
    label, given_label = (FIELD_SPECS[each].label.lower() for each in (name, given_name))
    message = (
        f"The model's {label} does not fit the {given_label} that you gave, so it is unknown: "
        f"give {name}."
    )
    return inputs.add_note(create_note(NoteCode.MEASUREMENT_DISCARDED, message, parameter=name))


def _is_volume_plausible(volume_mm3: float, long_mm: float, short_mm: float) -> bool:
    """The bounds include every LIDC-IDRI nodule, as the readers measured it."""
    max_volume_mm3 = 1.25 * compute_sphere_volume_mm3(long_mm + 1)
    return _compute_min_volume_mm3(long_mm, short_mm) <= volume_mm3 <= max_volume_mm3


def _compute_min_volume_mm3(long_mm: float, short_mm: float) -> float:
    return 0.15 * compute_sphere_volume_mm3(short_mm) * long_mm / short_mm


def _round_size(name: str, size: float) -> float:
    return max(round(size, 1), FIELD_SPECS[name].minimum or 0)
