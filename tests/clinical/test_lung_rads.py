from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from srrl_app.clinical.growth import Growth
from srrl_app.clinical.lung_rads import assess_lung_rads
from srrl_app.clinical.size_table import SEVERITY
from srrl_app.vocabulary import Attenuation, Case, Finding, LungRadsCategory
from tests.clinical.cases import assess_growth


def assess_case(case):
    return assess_lung_rads(case, assess_growth(case))


def build_case(size, attenuation="solid", **overrides):
    return Case(**{"long_axis_mm": size, "attenuation": attenuation, **overrides})


def build_new_case(size, attenuation="solid", **overrides):
    return build_case(size, attenuation, prior_long_axis_mm=0, **overrides)


def build_follow_up_case(prior_mm, current_mm, category, days, attenuation="solid", **overrides):
    prior = {"prior_long_axis_mm": prior_mm, "prior_lung_rads": category, "days_since_prior": days}
    return build_case(current_mm, attenuation, **prior, **overrides)


def build_part_solid_case(size, solid, build=build_case):
    return build(size, "part-solid", solid_part_mm=solid)


def build_solid_part_follow_up(sizes, solid_parts, category="3"):
    prior_mm, current_mm = solid_parts
    return build_follow_up_case(
        *sizes, category, 182, "part-solid", prior_solid_part_mm=prior_mm, solid_part_mm=current_mm
    )


def build_slow_growth_case(prior_mm, current_mm, category, days, attenuation="non-solid"):
    return build_follow_up_case(
        prior_mm, current_mm, category, days, attenuation, finding=("slow-growth",)
    )


def build_given_change_case(change, size, category, days=365, attenuation="solid", **overrides):
    return build_follow_up_case(None, size, category, days, attenuation, change=change, **overrides)


def build_finding_case(*findings, size=7, **overrides):
    return build_case(size, finding=findings, **overrides)


# The test cases of the clinical reference, in its order.
BOUNDARIES = [
    *zip(
        map(build_case, (5.9, 6, 7.9, 8, 14.9, 15)), ("2", "3", "3", "4A", "4A", "4B"), strict=True
    ),
    (build_case(6.1, short_axis_mm=5.8), "3"),
    (build_case(7.0, short_axis_mm=4.8), "2"),
    *zip(
        map(build_new_case, (3.9, 4, 5.9, 6, 7.9, 8)),
        ("2", "3", "3", "4A", "4A", "4B"),
        strict=True,
    ),
    (build_follow_up_case(4.0, 5.5, "2", 365), "2"),
    (build_follow_up_case(4.0, 5.6, "2", 365), "4A"),
    (build_follow_up_case(5.5, 6.2, "2", 365), "3"),
    (build_follow_up_case(7.0, 7.0, "3", 182), "2"),
    (build_follow_up_case(6.8, 8.3, "3", 182), "4A"),
    (build_follow_up_case(6.4, 8.0, "3", 182), "4B"),
    (build_follow_up_case(10, 10, "4A", 90), "3"),
    (build_follow_up_case(16, 16, "4B", 90), "4B"),
    (build_part_solid_case(5.9, 3), "2"),
    (build_part_solid_case(6.0, 3), "3"),
    (build_part_solid_case(20, 5.9), "3"),
    (build_part_solid_case(20, 6.0), "4A"),
    (build_part_solid_case(20, 8.0), "4B"),
    (build_part_solid_case(5.9, 2, build_new_case), "3"),
    (build_part_solid_case(9, 3.9, build_new_case), "4A"),
    (build_part_solid_case(9, 4.0, build_new_case), "4B"),
    (
        build_follow_up_case(
            12, 12, "2", 365, "part-solid", prior_attenuation="non-solid", solid_part_mm=3.9
        ),
        "4A",
    ),
    (
        build_follow_up_case(
            12, 12, "2", 365, "part-solid", prior_attenuation="non-solid", solid_part_mm=4.0
        ),
        "4B",
    ),
    (build_case(29.9, "non-solid"), "2"),
    (build_case(30, "non-solid"), "3"),
    (build_follow_up_case(10, 14, "2", 365, "non-solid"), "2"),
    (build_follow_up_case(32, 32, "3", 182, "non-solid"), "2"),
    (build_follow_up_case(32, 32, None, None, "non-solid"), "2"),
    (build_finding_case("juxtapleural", size=9.9), "2"),
    (build_finding_case("juxtapleural", size=10), "4A"),
    (build_finding_case("suspicious", size=5, spiculated=True), "2"),
    (build_finding_case("suspicious", size=7, spiculated=True), "4X"),
    (build_finding_case("airway-segmental"), "4A"),
    (build_follow_up_case(7, 7, "4A", 90, finding=("airway-segmental",)), "4B"),
    (build_case(20, calcified=True), "1"),
]

FINDINGS = [
    (build_finding_case("prior-awaited"), "0"),
    (build_finding_case("lungs-not-assessable"), "0"),
    (build_finding_case("infection", "suspicious", size=20), "0"),
    (build_finding_case("fat", size=20), "1"),
    (build_finding_case("perifissural", size=8), "2"),
    (build_finding_case("juxtapleural", size=8, spiculated=True), "4A"),
    (build_finding_case("juxtapleural", size=8, prior_long_axis_mm=0), "2"),
    (build_finding_case("juxtapleural", size=9, prior_long_axis_mm=6), "4B"),
    (build_finding_case("airway-subsegmental"), "2"),
    (build_finding_case("airway-subsegmental", prior_long_axis_mm=4), "4A"),
    (build_finding_case("airway-secretions", size=9), "2"),
    (build_finding_case("airway-segmental", prior_long_axis_mm=0), "4A"),
    (build_finding_case("thin-walled-cyst"), None),
    (build_finding_case("thick-walled-cyst"), "4A"),
    (build_follow_up_case(20, 20, "4A", 90, finding=("thick-walled-cyst",)), "3"),
    (build_follow_up_case(20, 20, "2", 365, finding=("multilocular-cyst",)), "4A"),
    (build_finding_case("thick-walled-cyst", "cyst-cavity-growing"), "3"),
    (build_finding_case("multilocular-cyst"), "4A"),
    (build_finding_case("multilocular-cyst-growing"), "4B"),
    (build_finding_case("cyst-wall-growing"), "4B"),
    (build_finding_case("thick-walled-cyst", "cyst-with-nodule", size=5), "4A"),
    (build_finding_case("thick-walled-cyst", "cyst-with-nodule", size=16), "4B"),
    (build_finding_case("thin-walled-cyst", "cyst-with-nodule"), "3"),
    (build_finding_case("cavitary", size=16, attenuation="non-solid"), "4B"),
    (build_finding_case("slow-growth"), "4B"),
    (build_finding_case("slow-growth", size=35, attenuation="non-solid"), "2"),
    (build_follow_up_case(16, 16, "4B", 90, finding=("proven-benign",)), "2"),
    (build_finding_case("significant-other", size=5), "2S"),
    (build_finding_case("suspicious", "significant-other"), "4XS"),
    (build_case(7, spiculated=True), "3"),
    (build_follow_up_case(12, 20, "4A", 90, finding=("multilocular-cyst",)), "4B"),
    (build_follow_up_case(12, 20, "4B", 90, finding=("thick-walled-cyst",)), "4B"),
    (build_follow_up_case(7, 7, "4X", 90, finding=("airway-segmental",)), "4X"),
    (build_finding_case("suspicious", size=12, attenuation="part-solid"), "4X"),
    (build_finding_case("suspicious", size=12, attenuation=None), None),
]

CONVENTIONS = [
    (build_follow_up_case(10, 10, "4A", 30), "4A"),
    (build_follow_up_case(7, 7, "3", 90), "3"),
    (build_follow_up_case(7, 7, "3", None), "3"),
    (build_follow_up_case(10, 10, None, 365), "4A"),
    (build_follow_up_case(10, 10, "4X", 365), "4X"),
    (build_follow_up_case(10, 7, "4A", 90), "3"),
    (build_follow_up_case(5, 7, "2", 900), "4A"),
    (build_follow_up_case(5, 7, "4B", 90), "4B"),
    (build_follow_up_case(28, 31, "2", 365, "non-solid"), "3"),
    (build_follow_up_case(6.5, 7, "2", 365, short_axis_mm=5.2), "3"),
    (build_solid_part_follow_up((12, 15), (3, 3)), "3"),
    (build_solid_part_follow_up((12, 12), (3, 3)), "2"),
    (build_solid_part_follow_up((12, 12), (3, 4.6)), "4B"),
    (build_solid_part_follow_up((12, 12), (5.5, 6.2)), "4A"),
    (build_solid_part_follow_up((12, 15), (None, 3)), "4A"),
    (build_solid_part_follow_up((12, 12), (None, 3)), "3"),
    (build_solid_part_follow_up((9, 9), (0, 0)), "2"),
    (build_follow_up_case(12, 12, "3", 182, prior_attenuation="part-solid"), "4A"),
    (build_follow_up_case(5, 7, "2", 365, prior_attenuation="part-solid"), "4B"),
    (build_follow_up_case(9, 9, "3", 182, prior_solid_part_mm=3, solid_part_mm=0), "4B"),
    (build_follow_up_case(5, 5, "2", 365, prior_solid_part_mm=0, solid_part_mm=0), "2"),
    (build_follow_up_case(5, 7, "2", 365, prior_solid_part_mm=5, solid_part_mm=7), "4A"),
    (replace(build_solid_part_follow_up((7, 7), (7, 5)), prior_attenuation="solid"), "2"),
    (build_follow_up_case(5, 5, "2", 365, None, prior_attenuation="non-solid"), None),
    (build_case(5, prior_lung_rads="4A", days_since_prior=365), "4A"),
    (build_case(20, None, solid_part_mm=9), "4B"),
    (build_case(5, None), "2"),
    (build_case(10, None), None),
    (build_part_solid_case(5, None), "2"),
    (build_part_solid_case(12, None), None),
    *(
        (build_case(None, volume_mm3=volume), category)
        for volume, category in {
            112: "2",
            113: "3",
            267: "3",
            268: "4A",
            1766: "4A",
            1767: "4B",
        }.items()
    ),
]

VOLUME_GROWTH = {"prior_volume_mm3": 150, "volume_mm3": 200}
CHANGES = [
    # Slow growth depends on the attenuation.
    (build_slow_growth_case(29.5, 32.5, None, 1100), "2"),
    (build_slow_growth_case(29.5, 32.5, "2", 1100), "2"),
    (build_slow_growth_case(30, 33, "3", 1100), "2"),
    (build_slow_growth_case(29.5, 32.5, "2", 300), "3"),
    (build_slow_growth_case(20, 32.5, "2", 1100), "3"),
    (build_slow_growth_case(5, 7, "2", 1100, "solid"), "4B"),
    (build_slow_growth_case(5, 7, "2", 1100, "part-solid"), "4B"),
    (build_slow_growth_case(5, 7, "2", 1100, None), None),
    (build_slow_growth_case(5, 7, "4B", 1100, None), "4B"),
    # A growing nodule does not step down.
    (replace(build_solid_part_follow_up((12, 16), (3, 3), "4A"), days_since_prior=100), "4A"),
    (build_follow_up_case(10, 14, "3", 365, "non-solid"), "3"),
    (build_follow_up_case(9, 9.5, "4A", 100, **VOLUME_GROWTH), "4A"),
    (build_follow_up_case(7, 7.5, "3", 200, **VOLUME_GROWTH), "3"),
    (build_follow_up_case(8, 8.5, "4A", 100, finding=("juxtapleural",), **VOLUME_GROWTH), "4A"),
    (build_follow_up_case(5, 9, "4A", 100, finding=("airway-secretions",)), "4A"),
    (build_follow_up_case(20, 23, "4A", 100, finding=("thick-walled-cyst",)), "4A"),
    # The reader's change, with no prior size.
    (build_given_change_case("new", 7, None), "4A"),
    (build_given_change_case("new", 3, "3"), "2"),
    (build_given_change_case("new", 3, "4B"), "4B"),
    (build_given_change_case("growing", 5, "2"), "4A"),
    (build_given_change_case("growing", 8, None), "4B"),
    (build_given_change_case("growing", 12, "3", 182, "part-solid", solid_part_mm=4), "4B"),
    (build_given_change_case("growing", 12, "2", 365, "non-solid"), "2"),
    (build_given_change_case("stable", 10, "4A", 90), "3"),
    (build_given_change_case("stable", 10, "4A", None), "4A"),
    (build_given_change_case("stable", 10, None), "4A"),
    (build_given_change_case("smaller", 7, "3"), "2"),
    (build_given_change_case("stable", 12, "3", 182, "part-solid", solid_part_mm=4), "2"),
    (build_given_change_case("stable", 7, None, finding=("airway-segmental",)), "4B"),
    # A prior volume alone.
    (build_case(9, volume_mm3=400, prior_volume_mm3=150), "4B"),
    (build_case(3, prior_volume_mm3=0, prior_lung_rads="3"), "2"),
    # Findings in combination.
    (build_follow_up_case(16, 16, "4B", 90, finding=("fat", "proven-benign")), "1"),
    (build_finding_case("multilocular-cyst", "cyst-cavity-growing"), "4B"),
    (build_finding_case("thick-walled-cyst", "cavitary", size=16), "4B"),
    (build_finding_case("juxtapleural", size=9, attenuation=None, solid_part_mm=8), None),
    (build_finding_case("infection", "significant-other"), "0S"),
    (build_finding_case("fat", "significant-other"), "1S"),
    (
        build_follow_up_case(
            10, 10, "4X", 90, None, finding=("thick-walled-cyst", "cyst-with-nodule")
        ),
        "4X",
    ),
]


@pytest.mark.parametrize(("case", "expected"), BOUNDARIES + FINDINGS + CONVENTIONS + CHANGES)
def test_assess_lung_rads_returns_expected_category(case, expected):
    assessment = assess_case(case)
    assert assessment.label == expected
    assert assessment.rule
    assert bool(assessment.management) == bool(expected)


@pytest.mark.parametrize("prior_category", ["4B", "4X"])
@pytest.mark.parametrize("prior_long_axis_mm", [7, None])
@pytest.mark.parametrize(
    "values",
    [
        {"calcified": True},
        {"finding": ("slow-growth",), "attenuation": "non-solid"},
        *(
            {"finding": (finding,)}
            for finding in (
                "fat", "juxtapleural", "perifissural", "airway-subsegmental", "airway-secretions",
                "thin-walled-cyst",
            )
        ),
    ],
)  # fmt: skip
def test_benign_finding_keeps_prior_work_up_category_and_names_conflict(
    values, prior_long_axis_mm, prior_category
):
    case = build_follow_up_case(prior_long_axis_mm, 7, prior_category, 90, **values)
    assessment = assess_case(case)
    assert assessment.category == prior_category
    [note] = assessment.notes
    assert (note.code, note.fields["prior_lung_rads"]) == ("finding_conflict", prior_category)


@pytest.mark.parametrize(
    ("case", "code"),
    [
        (build_finding_case("juxtapleural", size=12), "finding_not_benign"),
        (build_slow_growth_case(29.5, 32.5, "2", 300), "finding_not_benign"),
        (build_finding_case("suspicious", size=5), "finding_conflict"),
        (build_finding_case("infection", size=20), "finding_conflict"),
        (build_finding_case("fat", "airway-segmental"), "finding_conflict"),
        (build_finding_case("fat", size=12, prior_long_axis_mm=7), "finding_conflict"),
        (build_finding_case("juxtapleural", "slow-growth"), "finding_conflict"),
        (build_new_case(3, prior_lung_rads="4A"), "prior_category_conflict"),
    ],
)
def test_overruled_input_is_named_in_a_note(case, code):
    assert [note.code for note in assess_case(case).notes] == [code]


@pytest.mark.parametrize(
    "case",
    [
        build_finding_case("significant-other", size=10, attenuation=None),
        build_finding_case("significant-other", size=12, attenuation="part-solid"),
        build_finding_case("significant-other", "thin-walled-cyst"),
        build_finding_case("significant-other", size=None),
    ],
)
def test_s_modifier_is_kept_without_a_category(case):
    assessment = assess_case(case)
    assert (assessment.category, assessment.has_s_modifier) == (None, True)
    assert assessment.rule.endswith("the modifier S applies")
    assert "other significant finding" in assessment.management


@pytest.mark.parametrize(
    ("case", "change_tenths", "expected"),
    [
        (build_case(10, prior_lung_rads="4A"), 8, "4A"),
        (build_case(7, prior_lung_rads="3"), 8, "3"),
        (build_case(5, prior_lung_rads="2"), 8, "2"),
        (build_case(6.2, prior_lung_rads="2"), 8, "3"),
        (build_case(7, prior_lung_rads="2"), 16, "4A"),
        (build_case(12, prior_lung_rads="4A"), 16, "4B"),
        (build_case(33, "non-solid"), 8, "3"),
        (build_finding_case("juxtapleural", size=9), 8, "4A"),
        (build_finding_case("thick-walled-cyst", prior_lung_rads="4A"), 8, "4A"),
    ],
)
def test_indeterminate_change_never_steps_down_and_keeps_diameter_threshold(
    case, change_tenths, expected
):
    growth = Growth(None, diameter_change_tenths=change_tenths)
    assert assess_lung_rads(replace(case, days_since_prior=365), growth).category == expected


@pytest.mark.parametrize(
    ("values", "limit_mm", "expected"),
    [({}, 2.5, "3"), ({}, 6, "3"), ({"change": "new"}, 4, "4A"), ({"change": "new"}, 5, None)],
)
def test_solid_part_below_limit_gives_category_common_to_all_such_sizes(values, limit_mm, expected):
    case = build_case(12, "part-solid", **values)
    assert assess_lung_rads(case, assess_growth(case), limit_mm).category == expected


def test_rule_names_table_row_and_size():
    assessment = assess_case(build_case(9, short_axis_mm=7.1, volume_mm3=200))
    assert assessment.rule == (
        "Solid nodule, 8 to under 15 mm (mean diameter 8.1 mm; by volume it would be 3)"
    )
    assert "3 months" in assessment.management


def test_rule_names_deciding_unknown_input_and_range():
    assert assess_case(build_part_solid_case(12, None)).rule.startswith("Category 3 to 4B")
    assert "4A if solid: give attenuation" in assess_case(build_case(10, None)).rule


def test_rule_describes_growth_when_prior_category_is_higher():
    assessment = assess_case(build_follow_up_case(8, 12, "4A", 365, "non-solid"))
    assert assessment.category == "4A"
    assert assessment.rule.startswith(
        "Growing non-solid nodule, under 30 mm, and category 4A on the"
    )


def test_rule_includes_interval_above_one_year():
    assert "900 days" in assess_case(build_follow_up_case(5, 7, "2", 900)).rule


SIZES = st.integers(20, 400).map(lambda tenths: tenths / 10)


@st.composite
def draw_case(draw):
    attenuation = draw(st.sampled_from(get_args(Attenuation)))
    prior_mm = draw(st.none() | st.just(0) | SIZES)
    return Case(
        long_axis_mm=draw(SIZES),
        attenuation=attenuation,
        solid_part_mm=draw(st.sampled_from([None, 2.0])) if attenuation == "part-solid" else None,
        prior_long_axis_mm=prior_mm,
        prior_solid_part_mm=draw(st.sampled_from([None, 0.0, 2.0])) if prior_mm else None,
        prior_lung_rads=draw(st.none() | st.sampled_from(get_args(LungRadsCategory))),
        days_since_prior=draw(st.none() | st.integers(1, 900)),
    )


CASES = draw_case()
FINDING_SETS = st.lists(st.sampled_from(get_args(Finding)), max_size=3).map(tuple)


@given(CASES)
def test_growing_nodule_is_never_below_its_prior_category(case):
    assessment, growth = assess_case(case), assess_growth(case)
    if growth and growth.change == "growing" and assessment.category and case.prior_lung_rads:
        assert SEVERITY[assessment.category] >= SEVERITY[case.prior_lung_rads]


@given(CASES, FINDING_SETS, st.sampled_from(["4B", "4X"]))
def test_only_proven_benign_lowers_a_work_up_category(case, findings, prior_category):
    assessment = assess_case(replace(case, finding=findings, prior_lung_rads=prior_category))
    if "proven-benign" not in findings:
        assert assessment.category in ("0", prior_category, "4X")


@given(CASES, FINDING_SETS)
def test_s_modifier_is_kept_and_does_not_change_the_category(case, findings):
    with_modifier = assess_case(replace(case, finding=(*findings, "significant-other")))
    assert with_modifier.has_s_modifier
    assert with_modifier.category == assess_case(replace(case, finding=findings)).category


@given(CASES, st.integers(1, 100))
def test_category_is_monotone_in_size(case, gain_tenths):
    if case.attenuation == "part-solid":  # an unknown solid part gives no category
        case = replace(case, solid_part_mm=2.0)
    larger = replace(case, long_axis_mm=case.long_axis_mm + gain_tenths / 10)
    assert SEVERITY[assess_case(larger).category] >= SEVERITY[assess_case(case).category]


@given(CASES, FINDING_SETS)
def test_assessment_is_independent_of_finding_order(case, findings):
    forwards = assess_case(replace(case, finding=findings))
    assert forwards == assess_case(replace(case, finding=tuple(reversed(findings))))
