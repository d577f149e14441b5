import csv
from dataclasses import replace
from itertools import product

import pytest

from srrl_app.clinical.brock import compute_brock_range
from srrl_app.vocabulary import Case

COMPLETE_CASE = Case(
    age=65,
    sex="male",
    family_history=False,
    emphysema=False,
    long_axis_mm=10,
    attenuation="solid",
    spiculated=False,
    lobe="RLL",
    nodule_count=1,
)


def test_brock_matches_reference_values(data_directory):
    with (data_directory / "reference-values" / "brock.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 30
    for row in rows:
        case = Case(
            age=float(row["age"]),
            sex=row["sex"],
            family_history=row["family_history"] == "1",
            emphysema=row["emphysema"] == "1",
            long_axis_mm=float(row["diameter_mm"]),
            attenuation=row["nodule_type"],
            lobe="RUL" if row["upper_lobe"] == "1" else "RML",
            nodule_count=int(row["nodule_count"]),
            spiculated=row["spiculation"] == "1",
        )
        assert compute_brock_range(case) == pytest.approx(
            (float(row["probability"]),) * 2, abs=1e-8
        )


def test_brock_range_spans_all_values_of_unknown_inputs():
    choices = {
        "age": (50, 80),
        "sex": ("female", "male"),
        "family_history": (False, True),
        "emphysema": (False, True),
        "attenuation": ("solid", "part-solid", "non-solid"),
        "spiculated": (False, True),
        "lobe": ("RUL", "RLL"),
        "nodule_count": (1, 4),
    }
    probabilities = [
        compute_brock_range(Case(long_axis_mm=9, **dict(zip(choices, values, strict=True))))[0]
        for values in product(*choices.values())
    ]
    expected = min(probabilities), max(probabilities)
    assert compute_brock_range(Case(long_axis_mm=9)) == pytest.approx(expected)


def test_brock_ignores_short_axis():
    assert compute_brock_range(replace(COMPLETE_CASE, short_axis_mm=5))[0] == pytest.approx(
        0.03468206
    )


def test_brock_treats_lingula_as_upper_lobe():
    assert compute_brock_range(replace(COMPLETE_CASE, lobe="lingula")) == compute_brock_range(
        replace(COMPLETE_CASE, lobe="LUL")
    )


@pytest.mark.parametrize(("margin", "spiculated"), [("spiculated", True), ("smooth", False)])
def test_brock_derives_spiculation_from_margin(margin, spiculated):
    by_margin = replace(COMPLETE_CASE, spiculated=None, margin=margin)
    assert compute_brock_range(by_margin) == compute_brock_range(
        replace(COMPLETE_CASE, spiculated=spiculated)
    )


@pytest.mark.parametrize(
    "overrides",
    [
        {"calcified": True},
        {"long_axis_mm": None},
        {"finding": ("fat",)},
        {"finding": ("perifissural",), "long_axis_mm": 7},
    ],
)
def test_brock_for_excluded_nodule_returns_none(overrides):
    assert compute_brock_range(replace(COMPLETE_CASE, **overrides)) is None


def test_brock_for_atypical_perifissural_nodule_returns_range():
    assert (
        compute_brock_range(replace(COMPLETE_CASE, finding=("perifissural",), long_axis_mm=14))
        is not None
    )
