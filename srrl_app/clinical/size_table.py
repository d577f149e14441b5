"""Lung-RADS v2022's categories by size, for baseline, new, growing and unchanged nodules."""

from bisect import bisect_right
from itertools import pairwise
from typing import Literal, NamedTuple, get_args

from srrl_app.clinical.growth import Growth
from srrl_app.clinical.size import round_to_tenths
from srrl_app.notes import Note, NoteCode, create_note
from srrl_app.vocabulary import Attenuation, Case, LungRadsCategory

SizeTableRow = Literal["baseline", "new", "growing"]
SEVERITY: dict[LungRadsCategory | None, int] = {
    category: rank for rank, category in enumerate(get_args(LungRadsCategory))
}
WORK_UP_CATEGORIES = ("4B", "4X")

# An appointment may fall up to two weeks early.
THREE_MONTHS_DAYS = 77
SIX_MONTHS_DAYS = 168
TWELVE_MONTHS_DAYS = 366


class CategoryAssignment(NamedTuple):
    category: LungRadsCategory | None
    rule: str
    notes: tuple[Note, ...] = ()

    def add_notes(self, *notes: Note) -> CategoryAssignment:
        return self._replace(notes=self.notes + notes)


class NoduleSizes(NamedTuple):
    attenuation: Attenuation
    size_tenths: int
    solid_tenths: int


class _SizeRanges:
    """Categories between integer thresholds in mm. A threshold belongs to the upper range."""

    def __init__(
        self, rule: str, thresholds_mm: list[int], categories: list[LungRadsCategory]
    ) -> None:
        self._thresholds_tenths = [10 * cut for cut in thresholds_mm]
        ranges = [
            f"under {thresholds_mm[0]} mm",
            *(f"{low} to under {high} mm" for low, high in pairwise(thresholds_mm)),
            f"{thresholds_mm[-1]} mm or more",
        ]
        self._assignments = [
            CategoryAssignment(category, f"{rule} {sizes}")
            for category, sizes in zip(categories, ranges, strict=True)
        ]

    def __call__(self, size_tenths: int) -> CategoryAssignment:
        return self._assignments[bisect_right(self._thresholds_tenths, size_tenths)]


_SOLID = {
    "baseline": _SizeRanges("Solid nodule,", [6, 8, 15], ["2", "3", "4A", "4B"]),
    "new": _SizeRanges("New solid nodule,", [4, 6, 8], ["2", "3", "4A", "4B"]),
    "growing": _SizeRanges("Growing solid nodule,", [8], ["4A", "4B"]),
}
_NON_SOLID = {
    "baseline": _SizeRanges("Non-solid nodule,", [30], ["2", "3"]),
    "new": _SizeRanges("New non-solid nodule,", [30], ["2", "3"]),
    "growing": _SizeRanges("Growing non-solid nodule,", [30], ["2", "3"]),
}
_BY_SOLID_PART = {
    "baseline": _SizeRanges(
        "Part-solid nodule of 6 mm or more, solid part", [6, 8], ["3", "4A", "4B"]
    ),
    "new": _SizeRanges("New part-solid nodule of 6 mm or more, solid part", [4], ["4A", "4B"]),
    "growing": _SizeRanges("New or growing solid part,", [4], ["4A", "4B"]),
}
_SMALL_PART_SOLID = {
    "baseline": CategoryAssignment("2", "Part-solid nodule, under 6 mm"),
    "new": CategoryAssignment("3", "New part-solid nodule, under 6 mm"),
}


def assign_by_size(nodule: NoduleSizes, row: SizeTableRow) -> CategoryAssignment:
    if nodule.attenuation == "solid":
        return _SOLID[row](nodule.size_tenths)
    if nodule.attenuation == "non-solid":
        return _NON_SOLID[row](nodule.size_tenths)
    if row != "growing" and nodule.size_tenths < 60:
        return _SMALL_PART_SOLID[row]
    return _BY_SOLID_PART[row](nodule.solid_tenths)


def select_more_severe(
    first: CategoryAssignment, second: CategoryAssignment | None
) -> CategoryAssignment:
    if second is not None and SEVERITY[second.category] > SEVERITY[first.category]:
        return second
    return first


def is_growth_possible(growth: Growth | None) -> bool:
    """Return True if the nodule has grown by any measure, or its change is indeterminate."""
    return growth is not None and (growth.change in ("growing", None) or growth.is_lung_rads_growth)


def assign_at_follow_up(nodule: NoduleSizes, growth: Growth, case: Case) -> CategoryAssignment:
    """Assign the category of a nodule that was present on the prior scan."""
    can_step_down = not is_growth_possible(growth)
    by_prior = reduce_prior_category(case) if can_step_down else retain_prior_category(case, growth)
    grown = _assign_by_growth(nodule, growth, case)
    if grown is not None:
        days = case.days_since_prior
        if days is not None and days > TWELVE_MONTHS_DAYS:
            grown = grown._replace(rule=f"{grown.rule}, over {days:.0f} days")
        if by_prior is None:
            return grown
        rule = (
            f"{grown.rule}, and category {case.prior_lung_rads} on the prior scan: "
            "a growing nodule does not step down"
        )
        return select_more_severe(grown, by_prior._replace(rule=rule))

    current = assign_by_size(nodule, "baseline")
    on_prior = assign_by_size(_compute_prior_sizes(nodule, growth, case), "baseline")
    description = "not growing" if can_step_down else "no growth over 1.5 mm"
    if SEVERITY[current.category] > SEVERITY[on_prior.category]:
        rule = f"{current.rule}: {description}, but now past a size threshold"
        return select_more_severe(current._replace(rule=rule), by_prior)
    if _is_solid_growth_unknown(nodule, growth, case):
        name = "prior_solid_part_mm" if case.prior_solid_part_mm is None else "solid_part_mm"
        retained = select_more_severe(current, get_retained_category(case, name))
        return retained._replace(notes=(_create_step_down_note(name),))
    if by_prior is not None:
        if growth.change != "growing":
            return by_prior
        rule = f"{current.rule}: growing, though by 1.5 mm at most"
        return select_more_severe(by_prior, current._replace(rule=rule))
    days = case.days_since_prior
    is_followed = days is None or days >= SIX_MONTHS_DAYS
    can_step_down = can_step_down and not _is_suspicious(case)
    if nodule.attenuation == "non-solid" and can_step_down and is_followed:
        return CategoryAssignment("2", "Non-solid nodule, not growing")
    current = current._replace(rule=f"{current.rule}, {description}")
    if current.category == "2" or case.prior_lung_rads or not can_step_down:
        return current
    message = "Lung-RADS goes by size alone: give prior_lung_rads to step it down."
    return current.add_notes(_create_missing_input_note(message, "prior_lung_rads"))


def retain_prior_category(case: Case, growth: Growth) -> CategoryAssignment | None:
    """Return the prior's category, for a nodule of which `is_growth_possible` holds."""
    prior = case.prior_lung_rads
    if prior is None or prior in ("0", "1"):
        return None
    if prior == "2":
        return CategoryAssignment("2", "Previously category 2, no growth over 1.5 mm")
    cause = "the nodule is growing" if growth.change else "growth is not excluded"
    return CategoryAssignment(prior, f"Category {prior} stays, because {cause}")


def get_retained_category(case: Case, missing_field: str) -> CategoryAssignment | None:
    """Return the prior's category, which applies while growth cannot be excluded."""
    prior = case.prior_lung_rads
    if prior is None:
        return None
    return CategoryAssignment(
        prior, f"Category {prior} on the prior scan", (_create_step_down_note(missing_field),)
    )


def _create_step_down_note(missing_field: str) -> Note:
    message = f"Lung-RADS is not stepped down: give {missing_field} to rule out growth."
    return _create_missing_input_note(message, missing_field)


def _create_missing_input_note(message: str, missing_field: str) -> Note:
    return create_note(NoteCode.LUNG_RADS_INPUT_MISSING, message, parameter=missing_field)


def reduce_prior_category(case: Case) -> CategoryAssignment | None:
    """Return the stepped-down category for a finding that has not grown."""
    prior = case.prior_lung_rads
    if prior is None or prior in ("0", "1"):
        return None
    if prior == "2":
        return CategoryAssignment("2", "Previously category 2, not growing")
    if prior in WORK_UP_CATEGORIES:
        return CategoryAssignment(prior, f"Category {prior} stays until work-up proves it benign")
    if _is_suspicious(case):
        return CategoryAssignment(prior, f"Category {prior} does not step down")
    days, months = (THREE_MONTHS_DAYS, 3) if prior == "4A" else (SIX_MONTHS_DAYS, 6)
    if case.days_since_prior is None:
        note = _create_missing_input_note(
            "Lung-RADS is not stepped down: give days_since_prior.", "days_since_prior"
        )
        return CategoryAssignment(
            prior, f"Previously category {prior}, not growing over an unknown interval", (note,)
        )
    if case.days_since_prior < days:
        return CategoryAssignment(
            prior, f"Previously category {prior}, not yet followed for {months} months"
        )
    lower: LungRadsCategory = "3" if prior == "4A" else "2"
    return CategoryAssignment(
        lower, f"Previously category {prior}, not growing after {months} months or more"
    )


def _is_suspicious(case: Case) -> bool:
    return "suspicious" in (case.finding or ())


def _is_solid_growth_unknown(nodule: NoduleSizes, growth: Growth, case: Case) -> bool:
    turned_solid = nodule.attenuation == "solid" and case.prior_attenuation == "part-solid"
    return growth.has_solid_part_grown is None and (
        nodule.attenuation == "part-solid" or turned_solid
    )


def _assign_by_growth(nodule: NoduleSizes, growth: Growth, case: Case) -> CategoryAssignment | None:
    if nodule.attenuation != "non-solid" and growth.has_solid_part_grown:
        return _BY_SOLID_PART["growing"](nodule.solid_tenths)
    if not growth.has_diameter_grown:
        return None
    if _is_solid_growth_unknown(nodule, growth, case):
        note = _create_missing_input_note(
            "Lung-RADS takes the solid part to have grown too: give prior_solid_part_mm.",
            "prior_solid_part_mm",
        )
        return _BY_SOLID_PART["growing"](nodule.solid_tenths).add_notes(note)
    if nodule.attenuation != "part-solid":
        return assign_by_size(nodule, "growing")
    assignment = assign_by_size(nodule, "baseline")
    return assignment._replace(rule=f"{assignment.rule}: only the non-solid part grows")


def _compute_prior_sizes(nodule: NoduleSizes, growth: Growth, case: Case) -> NoduleSizes:
    """Subtract the measured change, so that a mean diameter is never compared to a long axis."""
    prior_solid_mm = case.prior_solid_part_mm
    return NoduleSizes(
        nodule.attenuation,
        nodule.size_tenths - (growth.diameter_change_tenths or 0),
        nodule.solid_tenths if prior_solid_mm is None else round_to_tenths(prior_solid_mm),
    )
