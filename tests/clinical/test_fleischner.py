from datetime import date

import pytest

from srrl_app.clinical.fleischner import assess_fleischner
from srrl_app.clinical.follow_up import add_months
from srrl_app.vocabulary import Case

NONE = "No routine follow-up.", None
OPTIONAL = "Optional CT at 12 months.", (12, 12)
SOLID_LOW = "CT at 6 to 12 months, then optional CT at 18 to 24 months.", (6, 12)
SOLID_HIGH = "CT at 6 to 12 months, then CT at 18 to 24 months.", (6, 12)
LARGE = "CT at 3 months, PET/CT or tissue sampling.", (3, 3)
MULTIPLE_LOW = "CT at 3 to 6 months, then optional CT at 18 to 24 months.", (3, 6)
MULTIPLE_HIGH = "CT at 3 to 6 months, then CT at 18 to 24 months.", (3, 6)
NON_SOLID = "CT at 6 to 12 months, then every 2 years until 5 years.", (6, 12)
PART_SOLID = (
    "CT at 3 to 6 months, then yearly for 5 years. Work up a solid part of 6 mm or more.",
    (3, 6),
)
WORK_UP = "CT at 3 to 6 months, and work up the solid part of 6 mm or more if it persists.", (3, 6)
SMALL_SUBSOLID = "CT at 3 to 6 months, then optional CT at 2 and 4 years.", (3, 6)
SUBSOLID = "CT at 3 to 6 months, then management by the most suspicious nodule.", (3, 6)
# The axes at both ends of each column: their means round to 5, to 6 and 8, and to 9.
COLUMNS = ([(2, 2), (5.5, 5.4)], [(5.5, 5.5), (7, 4), (8.5, 8.4)], [(8.5, 8.5), (30, None)])


def create_case(attenuation, long_mm, short_mm=None, solid_mm=None):
    return Case(
        attenuation=attenuation,
        long_axis_mm=long_mm,
        short_axis_mm=short_mm,
        solid_part_mm=solid_mm,
    )


@pytest.mark.parametrize(
    ("attenuation", "other_attenuation", "risks", "expected_row"),
    [
        ("solid", None, ["low"], (NONE, SOLID_LOW, LARGE)),
        ("solid", None, ["high"], (OPTIONAL, SOLID_HIGH, LARGE)),
        ("solid", "solid", ["low"], (NONE, MULTIPLE_LOW, MULTIPLE_LOW)),
        ("solid", "solid", ["high"], (OPTIONAL, MULTIPLE_HIGH, MULTIPLE_HIGH)),
        ("non-solid", None, ["low", "high"], (NONE, NON_SOLID, NON_SOLID)),
        ("part-solid", None, ["low", "high"], (NONE, PART_SOLID, PART_SOLID)),
        ("non-solid", "non-solid", ["low", "high"], (SMALL_SUBSOLID, SUBSOLID, SUBSOLID)),
        ("part-solid", "non-solid", ["low", "high"], (SMALL_SUBSOLID, SUBSOLID, SUBSOLID)),
    ],
)
def test_assess_fleischner_returns_each_cell(attenuation, other_attenuation, risks, expected_row):
    others = [create_case(other_attenuation, 2)] if other_attenuation else []
    for column, expected in zip(COLUMNS, expected_row, strict=True):
        for axes in column:
            for risk in risks:
                cases = [*others, create_case(attenuation, *axes)]
                assert assess_fleischner(cases, risk).follow_up == expected, (axes, risk)


@pytest.mark.parametrize(("solid_mm", "expected"), [(5.4, PART_SOLID), (5.5, WORK_UP)])
def test_assess_fleischner_works_up_solid_part_from_6_mm(solid_mm, expected):
    cases = [create_case("part-solid", 14, 12, solid_mm)]
    assert assess_fleischner(cases, "low").follow_up == expected


@pytest.mark.parametrize(
    ("solid_mm", "subsolid", "expected"),
    [
        (4, [("non-solid", 4)], NONE),
        (4, [("non-solid", 7)], NON_SOLID),
        (7, [("non-solid", 4)], SOLID_LOW),
        (7, [("part-solid", 7)], PART_SOLID),
        (7, [("non-solid", 4), ("non-solid", 4)], SMALL_SUBSOLID),
        (12, [("part-solid", 20), ("non-solid", 7)], LARGE),
    ],
)
def test_assess_fleischner_mixed_nodules_get_most_demanding_cell(solid_mm, subsolid, expected):
    cases = [create_case("solid", solid_mm), *(create_case(*each) for each in subsolid)]
    assert assess_fleischner(cases, "low").follow_up == expected


@pytest.mark.parametrize(
    ("start", "month_count", "expected"),
    [
        (date(2024, 2, 29), 12, date(2025, 2, 28)),
        (date(2024, 9, 30), 3, date(2024, 12, 30)),
        (date(2024, 11, 30), 3, date(2025, 2, 28)),
        (date(9999, 12, 31), 1, None),
    ],
)
def test_add_months_uses_calendar_months(start, month_count, expected):
    assert add_months(start, month_count) == expected
