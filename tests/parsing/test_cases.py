import argparse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from srrl_app.cli.options import add_case_options
from srrl_app.errors import SrrlError
from srrl_app.parsing import parse_case, parse_point
from srrl_app.vocabulary import CASE_FIELD_NAMES, Case


@pytest.mark.parametrize(
    ("name", "spellings", "expected"),
    [
        ("sex", ["F", "Female", " female ", "woman"], "female"),
        ("sex", ["M", "MALE"], "male"),
        ("emphysema", ["yes", "Y", "1", 1, "1.0", "TRUE", True], True),
        ("emphysema", ["no", "0", 0, "False", False], False),
        ("emphysema", ["", " ", "NA", "n/a", "unknown", "?", None], None),
        ("attenuation", ["ground glass", "GGN", "Non Solid", "nonsolid"], "non-solid"),
        ("attenuation", ["part solid", "Part_Solid", "semi-solid"], "part-solid"),
        ("margin", ["Poorly defined", "ill-defined"], "poorly-defined"),
        ("lobe", ["rul", "Right upper lobe"], "RUL"),
        ("screen", ["Follow up", "followup"], "follow-up"),
        ("prior_lung_rads", ["4a", "4 A", "4AS"], "4A"),
        ("prior_lung_rads", [3, 3.0, "3.0", "3,0"], "3"),
        ("long_axis_mm", [5.8, "5.8", "5,8", "5.8 mm", "0.58cm", "+5.80", "5,800", "5.8e0"], 5.8),
        ("volume_mm3", ["6005.3", "6,005.3", "6.005,3", "6 005,3", "6'005.3 mm³"], 6005.3),
        ("age", [63, "63", "063Y", "\uff16\uff13\uff0e\uff10", "63 years"], 63),
        ("nodule_count", ["2", "2.0", 2.0], 2),
        ("prior_long_axis_mm", ["0", 0], 0),
        (
            "finding",
            ["Fat; cavitary", "fat,cavitary,fat", ["fat", "cavitary"]],
            ("fat", "cavitary"),
        ),
        ("finding", ["none", []], None),
    ],
)
def test_parse_case_accepts_spelling_variants(name, spellings, expected):
    for spelling in spellings:
        assert parse_case({name: spelling}) == Case(**{name: expected}), spelling


@pytest.mark.parametrize(
    ("name", "values"),
    [
        (
            "age",
            [0, -1, 630, "nan", float("nan"), float("inf"), 10**400, True, [63], "780M", "6 3"],
        ),
        (
            "long_axis_mm",
            [0, "0.8", 301, "<6", "6-8", "12 x 8", "12 in", "1_2", "12³", "1.2.3", "." * 2],
        ),
        ("nodule_count", [0, 1.5, "many"]),
        ("sex", [0, 1, "2", True, ["male"]]),
        ("attenuation", ["subsolid", "solid?", "not solid", 1]),
        ("emphysema", [2, "maybe", "none"]),
        ("prior_lung_rads", ["4", "-1", "3+", "0.2", "1-2"]),
        ("finding", ["fat; lump", [["fat"]], {"fat": False}]),
        ("prior_point_lps", ["1,2", [1, 2, None], 5]),
    ],
)
def test_parse_case_with_invalid_value_names_field(name, values):
    for value in values:
        with pytest.raises(SrrlError) as raised:
            parse_case({name: value})
        assert raised.value.code in ("bad_value", "bad_point")
        assert raised.value.fields["location"] == name


def test_parse_case_rejects_ambiguous_decimal_mark():
    with pytest.raises(SrrlError, match=r"could mean 1\.234 or 1234"):
        parse_case({"volume_mm3": "1,234"})


@pytest.mark.parametrize(
    "values",
    [
        {"short_axis_mm": 9, "long_axis_mm": 8},
        {"solid_part_mm": 9, "long_axis_mm": 8},
        {"prior_short_axis_mm": 4, "prior_long_axis_mm": 0},
        {"solid_part_mm": 3, "attenuation": "non-solid"},
        {"margin": "smooth", "spiculated": "yes"},
        {"margin": "spiculated", "spiculated": "no"},
    ],
)
def test_parse_case_with_contradiction_names_both_fields(values):
    with pytest.raises(SrrlError) as raised:
        parse_case(values)
    assert raised.value.code == "contradiction"
    assert raised.value.fields == {"names": list(values), "field": next(iter(values))}


@pytest.mark.parametrize(
    "text",
    [
        "-47.4,-30.2,169.6",
        "(-47.4, -30.2, 169.6)",
        "[-47.4 -30.2\t169.6]",
        "-47,4;-30,2;169,6",
        "-47,4 -30,2 169,6",
        "-47,4, -30,2, 169,6",
        "\N{MINUS SIGN}47.4,\N{MINUS SIGN}30.2, 169.6",
    ],
)
def test_parse_point_accepts_notation_variants(text):
    assert parse_point(text) == (-47.4, -30.2, 169.6)


@pytest.mark.parametrize("value", ["-47,4,-30,2,169,6", "1,2", "1,,3", "nan,0,0", [0, 0, 1e9]])
def test_parse_point_rejects_invalid_value(value):
    with pytest.raises(SrrlError, check=lambda error: error.fields == {"location": "point"}):
        parse_point(value)


@given(st.tuples(*[st.floats(-2000, 2000)] * 3))
def test_parse_point_round_trips_printed_point(point):
    assert parse_point(str(point)) == point


@given(
    st.sampled_from(CASE_FIELD_NAMES),
    st.recursive(
        st.none() | st.booleans() | st.floats() | st.text() | st.text("0123456789.,' -+e"), st.lists
    ),
)
def test_parse_case_with_arbitrary_value_returns_or_names_field(name, value):
    try:
        assert isinstance(parse_case({name: value}), Case)
    except SrrlError as error:
        assert error.fields["location"] == name


def test_case_options_accept_negative_points_flags_and_repeats():
    parser = argparse.ArgumentParser()
    parser.add_argument("--at")
    add_case_options(parser)
    arguments_text = "--at -47.4,-30.2,-169.6 --prior-point-lps -1,2,3 --spiculated --emphysema no"
    arguments = parser.parse_args(
        [*arguments_text.split(), "--finding", "fat", "--finding", "cavitary"]
    )
    assert parse_point(arguments.at) == (-47.4, -30.2, -169.6)
    assert parse_case(vars(arguments)) == Case(
        prior_point_lps=(-1, 2, 3), spiculated=True, emphysema=False, finding=("fat", "cavitary")
    )
