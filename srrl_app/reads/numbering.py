"""Give each nodule of a read a number that edits, deletions and undo do not change."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from srrl_app.reads.model import NumberedSite
from srrl_app.scoring.exam.marks import is_point_on_nodule
from srrl_app.scoring.result import Result
from srrl_app.vocabulary import Point

_SAME_CENTRE_MM = 2.0  # the centre of a crescent lies outside its outline


def get_centre(result: Result) -> Point:
    centre = result.centre_lps or result.point_lps
    assert centre is not None  # each mark of a read has a point
    return centre


def is_at_nodule(point_lps: Point, result: Result) -> bool:
    is_centre = math.dist(point_lps, get_centre(result)) <= _SAME_CENTRE_MM
    return is_centre or is_point_on_nodule(point_lps, result)


def pair_nearest_first(costs: Mapping[tuple[int, int], tuple[bool, float]]) -> dict[int, int]:
    """Map mark indices to numbers one to one. A cost is whether it is a fallback, and a distance.

    >>> pair_nearest_first({(0, 7): (False, 2.0), (1, 7): (False, 1.0), (0, 8): (True, 0.0)})
    {1: 7, 0: 8}
    """
    numbers: dict[int, int] = {}
    for index, number in sorted(costs, key=costs.__getitem__):
        if index not in numbers and number not in numbers.values():
            numbers[index] = number
    return numbers


def assign_numbers(
    nodules: Mapping[int, Result],
    sites: Sequence[NumberedSite],
    prior_numbers: Mapping[int, int],
    reserved_count: int,
) -> dict[int, int]:
    """Return numbers by mark index. Those up to `reserved_count` belong to the prior's read."""
    numbers = {index: prior_numbers[index] for index in nodules if index in prior_numbers}
    numbers |= pair_nearest_first(
        {
            (index, site.number): (site.is_deleted, math.dist(site.point_lps, get_centre(result)))
            for index, result in nodules.items()
            for site in sites
            if index not in numbers
            and site.number > reserved_count
            and is_at_nodule(site.point_lps, result)
        }
    )
    last_number = max([reserved_count, *(site.number for site in sites)])
    new_indices = [index for index in nodules if index not in numbers]
    return numbers | {index: number for number, index in enumerate(new_indices, last_number + 1)}


def update_sites(
    sites: Sequence[NumberedSite], nodules: Mapping[int, Result], numbers: Mapping[int, int]
) -> tuple[NumberedSite, ...]:
    deleted = [replace(s, is_deleted=True) for s in sites if s.number not in numbers.values()]
    return (*(NumberedSite(numbers[i], get_centre(nodules[i])) for i in nodules), *deleted)
