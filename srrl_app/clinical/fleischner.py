"""Fleischner 2017's table for incidental nodules. docs/guidelines.md has our conventions."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from srrl_app.clinical.follow_up import FollowUp
from srrl_app.clinical.size import round_to_tenths
from srrl_app.vocabulary import Case

FleischnerRisk = Literal["low", "high"]
MIN_AGE = 35
EXCLUSIONS = (
    "lung cancer screening",
    f"age under {MIN_AGE}",
    "known cancer",
    "immune compromise",
)

NO_FOLLOW_UP = FollowUp("No routine follow-up.")
OPTIONAL_CT = FollowUp("Optional CT at 12 months.", (12, 12))
_SOLID = {
    "low": FollowUp("CT at 6 to 12 months, then optional CT at 18 to 24 months.", (6, 12)),
    "high": FollowUp("CT at 6 to 12 months, then CT at 18 to 24 months.", (6, 12)),
}
_LARGE_SOLID = FollowUp("CT at 3 months, PET/CT or tissue sampling.", (3, 3))
_MULTIPLE_SOLID = {
    "low": FollowUp("CT at 3 to 6 months, then optional CT at 18 to 24 months.", (3, 6)),
    "high": FollowUp("CT at 3 to 6 months, then CT at 18 to 24 months.", (3, 6)),
}
_NON_SOLID = FollowUp("CT at 6 to 12 months, then every 2 years until 5 years.", (6, 12))
_PART_SOLID = FollowUp(
    "CT at 3 to 6 months, then yearly for 5 years. Work up a solid part of 6 mm or more.", (3, 6)
)
_LARGE_SOLID_PART = FollowUp(
    "CT at 3 to 6 months, and work up the solid part of 6 mm or more if it persists.", (3, 6)
)
_SMALL_MULTIPLE_SUBSOLID = FollowUp(
    "CT at 3 to 6 months, then optional CT at 2 and 4 years.", (3, 6)
)
_MULTIPLE_SUBSOLID = FollowUp(
    "CT at 3 to 6 months, then management by the most suspicious nodule.", (3, 6)
)
# From the least to the most demanding: by the first CT, then by what follows it.
_BY_DEMAND = (
    NO_FOLLOW_UP, OPTIONAL_CT, _SOLID["low"], _SOLID["high"], _NON_SOLID,
    _MULTIPLE_SOLID["low"], _SMALL_MULTIPLE_SUBSOLID, _MULTIPLE_SOLID["high"],
    _MULTIPLE_SUBSOLID, _PART_SOLID, _LARGE_SOLID_PART, _LARGE_SOLID,
)  # fmt: skip


class TableCell(NamedTuple):
    rule: str
    follow_up: FollowUp


def compute_size_mm(case: Case) -> int:
    """Return the mean of the axes, rounded half up to a whole millimetre, and only once.

    >>> [compute_size_mm(Case(long_axis_mm=5.5, short_axis_mm=short)) for short in (5.4, 5.5)]
    [5, 6]
    """
    assert case.long_axis_mm is not None
    axes_mm = case.long_axis_mm, case.short_axis_mm or case.long_axis_mm
    return (sum(map(round_to_tenths, axes_mm)) + 10) // 20


def assess_fleischner(nodules: Sequence[Case], risk: FleischnerRisk) -> TableCell:
    """Return the more demanding of the solid nodules' cell and the subsolid nodules' cell.

    `nodules` is not empty, and each has a long axis and an attenuation.
    """
    solid = [case for case in nodules if case.attenuation == "solid"]
    subsolid = [case for case in nodules if case.attenuation != "solid"]
    cells = [_assess_solid(solid, risk)] if solid else []
    cells += [_assess_subsolid(subsolid)] if subsolid else []
    return max(cells, key=lambda cell: _BY_DEMAND.index(cell.follow_up))


def _assess_solid(nodules: Sequence[Case], risk: FleischnerRisk) -> TableCell:
    size_mm = max(map(compute_size_mm, nodules))
    is_single = len(nodules) == 1
    row = "Single solid nodule," if is_single else "Multiple solid nodules, the largest"
    if size_mm < 6:
        return TableCell(f"{row} under 6 mm", NO_FOLLOW_UP if risk == "low" else OPTIONAL_CT)
    if size_mm <= 8:
        return TableCell(f"{row} 6 to 8 mm", (_SOLID if is_single else _MULTIPLE_SOLID)[risk])
    if is_single:
        return TableCell(f"{row} over 8 mm", _LARGE_SOLID)
    return TableCell(
        f"{row} over 8 mm: the most suspicious one guides management", _MULTIPLE_SOLID[risk]
    )


def _assess_subsolid(nodules: Sequence[Case]) -> TableCell:
    is_small = max(map(compute_size_mm, nodules)) < 6
    size = "under 6 mm" if is_small else "6 mm or more"
    if len(nodules) > 1:
        follow_up = _SMALL_MULTIPLE_SUBSOLID if is_small else _MULTIPLE_SUBSOLID
        return TableCell(f"Multiple subsolid nodules, the largest {size}", follow_up)
    (case,) = nodules
    rule = f"Single {case.attenuation} nodule, {size}"
    if is_small:
        return TableCell(rule, NO_FOLLOW_UP)
    if case.attenuation == "non-solid":
        return TableCell(rule, _NON_SOLID)
    if round_to_tenths(case.solid_part_mm or 0) >= 55:  # 6 mm, once rounded
        return TableCell(f"{rule}, solid part 6 mm or more", _LARGE_SOLID_PART)
    return TableCell(rule, _PART_SOLID)
