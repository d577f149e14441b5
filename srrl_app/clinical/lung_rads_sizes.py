"""Apply Lung-RADS's size table to every value that an unknown input could take."""

from srrl_app.case_validation import can_be_solid
from srrl_app.clinical.findings import compute_size_tenths
from srrl_app.clinical.growth import Growth
from srrl_app.clinical.size import compute_sphere_diameter_tenths, round_to_tenths
from srrl_app.clinical.size_table import (
    SEVERITY,
    WORK_UP_CATEGORIES,
    CategoryAssignment,
    NoduleSizes,
    SizeTableRow,
    assign_at_follow_up,
    assign_by_size,
    get_retained_category,
    reduce_prior_category,
    select_more_severe,
)
from srrl_app.notes import NoteCode, create_note
from srrl_app.vocabulary import Attenuation, Case


def assign_by_measurements(
    case: Case, growth: Growth | None, solid_part_limit_mm: float | None
) -> CategoryAssignment:
    size_tenths = compute_size_tenths(case)
    if size_tenths is None:
        return CategoryAssignment(None, "Lung-RADS needs a size: give long_axis_mm")
    candidates = _list_possible_sizes(case, size_tenths, solid_part_limit_mm)
    row: SizeTableRow | None = None
    if growth is not None and growth.change != "new":
        assignments = [
            assign_at_follow_up(
                sizes,
                growth if case.attenuation else assume_attenuation(growth, case, sizes.attenuation),
                case,
            )
            for sizes in candidates
        ]
    else:
        row = "baseline" if growth is None else "new"
        assignments = [assign_by_size(sizes, row) for sizes in candidates]
        if case.prior_lung_rads:
            assignments = [_apply_prior_category(each, case) for each in assignments]

    category, rule, notes = assignments[0]
    if len(assignments) > 1 and any(each.category != category for each in assignments):
        return _describe_ambiguity(assignments, candidates, case)
    if not case.long_axis_mm:
        rule = f"{rule} (by volume, {case.volume_mm3:.0f} mm3)"
        return CategoryAssignment(category, rule, notes)

    measure = "long axis alone" if case.short_axis_mm is None else "mean diameter"
    basis = f"{measure} {size_tenths / 10} mm"
    if len(candidates) > 1 and candidates[0].attenuation == "solid":
        basis += "; the same for any attenuation"
    if case.volume_mm3 and row:
        sphere_tenths = compute_sphere_diameter_tenths(case.volume_mm3)
        by_volume = assign_by_size(candidates[0]._replace(size_tenths=sphere_tenths), row)
        if by_volume.category != assign_by_size(candidates[0], row).category:
            basis += f"; by volume it would be {by_volume.category}"
    return CategoryAssignment(category, f"{rule} ({basis})", notes)


def assume_attenuation(growth: Growth, case: Case, attenuation: Attenuation) -> Growth:
    """Return `growth` for a hypothetical type: any solid tissue is new if the prior had none."""
    had_no_solid_part = case.prior_attenuation == "non-solid" or (
        case.prior_attenuation is None and case.prior_solid_part_mm == 0 and case.solid_part_mm != 0
    )
    is_stability_given = growth.is_given and growth.change != "growing"
    if had_no_solid_part and attenuation != "non-solid" and not is_stability_given:
        return growth._replace(has_solid_part_grown=True)
    return growth


def is_known_new(case: Case) -> bool:
    """Return False for a nodule that is only assumed to be new, for lack of a prior size."""
    if case.change:
        return case.change == "new"
    return case.prior_long_axis_mm == 0 or case.prior_volume_mm3 == 0


def _apply_prior_category(assignment: CategoryAssignment, case: Case) -> CategoryAssignment:
    """Combine `prior_lung_rads` with the category of a nodule that has no size on the prior."""
    prior = case.prior_lung_rads
    if SEVERITY[prior] <= SEVERITY[assignment.category]:
        return assignment
    if prior in WORK_UP_CATEGORIES:
        assignment = select_more_severe(assignment, reduce_prior_category(case))
    if not is_known_new(case):
        return select_more_severe(assignment, get_retained_category(case, "prior_long_axis_mm"))
    message = f"The nodule is new, but prior_lung_rads gives it category {prior} on the prior scan."
    note = create_note(NoteCode.PRIOR_CATEGORY_CONFLICT, message, prior_lung_rads=prior)
    return assignment.add_notes(note)


def _describe_ambiguity(
    assignments: list[CategoryAssignment], candidates: list[NoduleSizes], case: Case
) -> CategoryAssignment:
    lowest, *_, highest = sorted((each.category for each in assignments), key=SEVERITY.__getitem__)
    span = f"Category {lowest} to {highest}"
    if "suspicious" in (case.finding or ()) and lowest != "2":
        return CategoryAssignment(lowest, f"{span} by size")  # every candidate becomes 4X
    if candidates[0].attenuation == "part-solid":
        return CategoryAssignment(None, f"{span}, depending on the solid part: give solid_part_mm")
    rule = f"{span}, and {assignments[0].category} if solid: give attenuation"
    return CategoryAssignment(None, rule)


def _list_possible_sizes(
    case: Case, size_tenths: int, solid_part_limit_mm: float | None
) -> list[NoduleSizes]:
    solid = NoduleSizes("solid", size_tenths, size_tenths)
    if case.attenuation == "solid" or "cavitary" in (case.finding or ()):
        return [solid]
    non_solid = [] if case.solid_part_mm else [NoduleSizes("non-solid", size_tenths, 0)]
    if case.attenuation == "non-solid":
        return non_solid
    if case.solid_part_mm is not None:
        solid_parts = [round_to_tenths(case.solid_part_mm)]
    else:
        max_tenths = (
            round_to_tenths(solid_part_limit_mm) - 1 if solid_part_limit_mm else size_tenths
        )
        solid_parts = [0, max_tenths]
    part_solid = [
        NoduleSizes("part-solid", size_tenths, min(tenths, size_tenths)) for tenths in solid_parts
    ]
    if case.attenuation or not can_be_solid(case.long_axis_mm, case.solid_part_mm):
        return part_solid
    return [solid, *part_solid, *non_solid]
