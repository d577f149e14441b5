import csv
import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from srrl_app.errors import SrrlError
from srrl_app.tables import read_table
from srrl_app.vocabulary import Case


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("long_axis_mm", [0, -5, 301, float("nan"), float("inf"), "8", True, [8]]),
        ("age", [0, 630, 10**400, 63j]),
        ("nodule_count", [0, 1.5]),
        ("sex", ["F", 1, ("male",)]),
        ("attenuation", ["subsolid", ""]),
        ("change", ["larger", True]),
        ("prior_lung_rads", [3, "4"]),
        ("emphysema", ["no", 2, float("nan")]),
        ("finding", ["fat", ("lump",), 3]),
        ("prior_point_lps", [(1, 2), (1, 2, float("nan")), "123", 5]),
    ],
)
def test_case_with_invalid_value_raises_and_names_field(name, values):
    for value in values:
        with pytest.raises(SrrlError) as raised:
            Case(**{name: value})
        assert raised.value.code == "bad_value"
        assert raised.value.fields == {"location": name, "field": name}


def test_case_converts_numpy_scalars_and_lists_to_built_in_types():
    case = Case(
        long_axis_mm=np.float32(8),
        nodule_count=np.int64(2),
        emphysema=np.True_,
        spiculated=0,
        finding=["fat"],
        prior_point_lps=np.zeros(3),
    )
    values = json.loads(json.dumps(asdict(case)))
    assert (values["emphysema"] is True, values["spiculated"] is False) == (True, True)
    assert (case.finding, case.prior_point_lps) == (("fat",), (0, 0, 0))


SIZE_CONTRADICTIONS = [
    ({"short_axis_mm": 9, "long_axis_mm": 8}, {}),
    ({"solid_part_mm": 9, "long_axis_mm": 8}, {}),
    ({"solid_part_mm": 8, "short_axis_mm": 6}, {"long_axis_mm": 8, "attenuation": "part-solid"}),
    ({"solid_part_mm": 7.5, "short_axis_mm": 6}, {"long_axis_mm": 8}),
    ({"solid_part_mm": 3, "attenuation": "non-solid"}, {}),
    ({"solid_part_mm": 3, "attenuation": "solid"}, {"long_axis_mm": 20, "short_axis_mm": 18}),
    ({"volume_mm3": 4915, "long_axis_mm": 8}, {}),
    ({"volume_mm3": 1.4, "long_axis_mm": 14}, {}),
]


@pytest.mark.parametrize("prefix", ["", "prior_"])
@pytest.mark.parametrize(("conflicting", "others"), SIZE_CONTRADICTIONS)
def test_case_with_impossible_sizes_names_both_fields(prefix, conflicting, others):
    with pytest.raises(SrrlError) as raised:
        Case(**{prefix + name: value for name, value in (conflicting | others).items()})
    assert raised.value.code == "contradiction"
    assert raised.value.fields["names"] == [prefix + name for name in conflicting]


@pytest.mark.parametrize(
    "values",
    [
        {"change": "growing", "screen": "baseline"},
        {"change": "new", "prior_long_axis_mm": 6},
        {"change": "new", "prior_volume_mm3": 100},
        {"change": "new", "prior_solid_part_mm": 3},
        {"change": "stable", "prior_long_axis_mm": 0},
        {"change": "growing", "prior_volume_mm3": 0},
        {"prior_volume_mm3": 0, "prior_long_axis_mm": 6},
        {"prior_volume_mm3": 100, "prior_long_axis_mm": 0},
    ],
)
def test_case_with_contradictory_prior_names_both_fields(values):
    with pytest.raises(SrrlError) as raised:
        Case(**values)
    assert raised.value.code == "contradiction"
    assert raised.value.fields == {"names": list(values), "field": next(iter(values))}


@pytest.mark.parametrize(
    "values",
    [
        {"long_axis_mm": 6.1, "short_axis_mm": 5.8, "solid_part_mm": 6},
        {"long_axis_mm": 10, "short_axis_mm": 8, "solid_part_mm": 10, "attenuation": "solid"},
        {"long_axis_mm": 10, "solid_part_mm": 0, "attenuation": "solid"},
        {"long_axis_mm": 9, "volume_mm3": 400, "prior_volume_mm3": 150},
        {"change": "new", "prior_long_axis_mm": 0, "prior_volume_mm3": 0, "screen": "follow-up"},
    ],
)
def test_case_accepts_conventional_values_unchanged(values):
    case = Case(**values)
    assert {name: getattr(case, name) for name in values} == values


def test_replace_validates_and_copy_unvalidated_does_not():
    case = Case(long_axis_mm=8, age=60)
    with pytest.raises(SrrlError):
        replace(case, short_axis_mm=9)
    assert case.copy_unvalidated(short_axis_mm=7) == replace(case, short_axis_mm=7)
    assert case.copy_unvalidated(short_axis_mm=9).short_axis_mm == 9


@pytest.mark.parametrize("name", ["lidc/nodules.csv", "nlst/screens.csv", "nlst/nodules.csv"])
def test_every_row_of_public_table_is_valid(data_directory, name):
    table = read_table(data_directory / name)
    cases = [table.parse_nodule(row).case for row in table.rows]
    with (data_directory / name).open() as file:
        expected = [row.get("change") or None for row in csv.DictReader(file)]
    assert [case.change for case in cases] == expected
