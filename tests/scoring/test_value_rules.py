"""Invariants of the score for any measurements, with or without a scan."""

from dataclasses import replace
from itertools import product
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from srrl_app.scoring.result import Query
from srrl_app.vocabulary import Attenuation, Case, Change, Lobe
from tests.scoring.scenes import get_note_fields, score_measurements


def make_optional(values):
    return st.none() | values


cases = st.builds(
    Case,
    age=make_optional(st.integers(18, 100)),
    sex=make_optional(st.sampled_from(["female", "male"])),
    current_smoker=make_optional(st.booleans()),
    long_axis_mm=st.floats(2, 90),
    attenuation=make_optional(st.sampled_from(get_args(Attenuation))),
    lobe=make_optional(st.sampled_from(get_args(Lobe))),
    nodule_count=make_optional(st.integers(1, 30)),
    change=make_optional(st.sampled_from(get_args(Change))),
    days_since_prior=st.sampled_from([None, 90, 365, 730]),
)


def compute_scores(scorer, *variants):
    return [result.score for result in scorer.score(None, [Query(None, c) for c in variants])]


@given(
    cases,
    st.floats(0, 30),
    make_optional(st.floats(0.3, 1)),
    make_optional(st.booleans()),
    st.booleans(),
)
def test_score_is_monotone_in_size(scorer, case, increase_mm, ratio, spiculated, short_grows_too):
    case = replace(case, spiculated=spiculated, short_axis_mm=ratio and ratio * case.long_axis_mm)
    larger = replace(case, long_axis_mm=case.long_axis_mm + increase_mm)
    if ratio and short_grows_too:
        larger = replace(larger, short_axis_mm=ratio * larger.long_axis_mm)
    before, after = compute_scores(scorer, case, larger)
    assert after >= before


@given(cases)
def test_score_is_monotone_in_spiculation(scorer, case):
    no, unknown, yes = compute_scores(
        scorer, *(replace(case, spiculated=s) for s in (False, None, True))
    )
    assert no <= unknown <= yes
    margins = ("smooth", "poorly-defined", "spiculated")
    by_margin = compute_scores(scorer, *(replace(case, margin=margin) for margin in margins))
    assert by_margin == sorted(by_margin)
    assert by_margin[-1] == yes


@given(cases, make_optional(st.integers(1, 3000)))
def test_score_orders_stable_first_and_growing(scorer, case, days):
    case = replace(case, change=None, days_since_prior=days)
    stable, first, growing, new = compute_scores(
        scorer, *(replace(case, change=change) for change in ("stable", None, "growing", "new"))
    )
    assert stable <= first <= growing
    assert min(growing, new) >= 0.35


@given(cases, st.floats(30, 80), make_optional(st.floats(1, 30)))
def test_mass_is_always_high(scorer, case, long_mm, short_mm):
    mass = replace(case, long_axis_mm=long_mm, short_axis_mm=short_mm, margin="smooth")
    assert scorer.score(None, [Query(None, mass)])[0].tier == "high"


def test_score_with_unknown_inputs_lies_between_extremes(scorer):
    low_risk = {"age": 50, "short_axis_mm": 5, "attenuation": "non-solid", "margin": "smooth"}
    low_risk |= {"sex": "male", "current_smoker": False, "lobe": "RML", "nodule_count": 6}
    high_risk = {"age": 78, "short_axis_mm": 10, "attenuation": "solid", "margin": "spiculated"}
    high_risk |= {"sex": "female", "current_smoker": True, "lobe": "RUL", "nodule_count": 1}
    combinations = [
        Case(
            long_axis_mm=10,
            **{n: v for n, v in zip(low_risk, values, strict=True) if v is not None},
        )
        for values in product(*((low_risk[name], None, high_risk[name]) for name in low_risk))
    ]
    actual = compute_scores(scorer, *combinations)
    assert (min(actual), max(actual)) == (actual[0], actual[-1])
    assert actual[0] < actual[len(actual) // 2] < actual[-1]  # all unknown


@pytest.mark.parametrize(
    ("name", "no", "yes"),
    [("current_smoker", False, True), ("lobe", "RLL", "RUL"), ("nodule_count", 1, 8)],
)
def test_optional_input_gives_distinct_score_for_each_value(scorer, name, no, yes):
    actual = [
        score_measurements(scorer, long_axis_mm=10, **{name: value}) for value in (no, None, yes)
    ]
    assert len({result.score for result in actual}) == 3
    assert actual[0].unused == ()


def test_inputs_outside_bundle_are_listed_as_unused(scorer):
    result = score_measurements(scorer, long_axis_mm=10, emphysema=True, family_history=True)
    assert result.unused == ("family_history", "emphysema")
    assert result.given == ("family_history", "emphysema", "long_axis_mm")
    assert result.score == score_measurements(scorer, long_axis_mm=10).score


@pytest.mark.parametrize(("long_mm", "edge_mm"), [(2, 4), (55, 30)])
def test_size_out_of_range_is_clamped_with_note(scorer, long_mm, edge_mm):
    result, edge = (score_measurements(scorer, long_axis_mm=mm) for mm in (long_mm, edge_mm))
    assert (result.score, result.case.long_axis_mm) == (edge.score, long_mm)
    assert get_note_fields(result)["size_out_of_range"] == {"scored_as_mm": edge_mm}
    assert "size_out_of_range" not in get_note_fields(edge)


@pytest.mark.parametrize(("prior_mm", "change"), [(0, "new"), (2.2, "growing")])
def test_small_new_or_growing_nodule_is_not_low(scorer, prior_mm, change):
    small = {"long_axis_mm": 4, "age": 50, "margin": "smooth", "lobe": "RLL"}
    assert score_measurements(scorer, **small).tier == "low"
    result = score_measurements(scorer, **small, prior_long_axis_mm=prior_mm, days_since_prior=365)
    assert (result.change, result.tier) == (change, "medium")


def test_result_includes_caveat_and_drivers(scorer):
    result = score_measurements(scorer, long_axis_mm=14, spiculated=True, lobe="RLL")
    assert [driver.split()[0] for driver in result.drivers][:2] == ["size", "spiculated"]
    assert f"{result.tier_cancer_rate:.1%}" not in result.caveat
    assert "not a probability" in result.caveat
    assert "does not cancel follow-up" in result.caveat


def test_invalid_query_does_not_affect_other_queries(scorer):
    results = scorer.score(None, [Query(None, Case(age=60)), Query(None, Case(long_axis_mm=8))])
    assert [(r.status, r.code) for r in results] == [
        ("refused", "nothing_to_score"),
        ("scored", None),
    ]


def test_result_and_its_inputs_are_immutable(scorer):
    result = score_measurements(scorer, long_axis_mm=8, age=40)
    for value, name in ((result, "score"), (result.case, "age"), (result.notes[0], "message")):
        with pytest.raises(AttributeError):
            setattr(value, name, None)
    with pytest.raises(TypeError):
        result.sources["age"] = "model"
