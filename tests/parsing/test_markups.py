import json

import pytest

from srrl_app.errors import SrrlError
from srrl_app.parsing.markups import read_points


def write_markups(directory, *markups, encoding="utf-8"):
    path = directory / "points.mrk.json"
    path.write_text(json.dumps({"markups": markups}), encoding=encoding)
    return path


def build_point_list(*positions, **properties):
    return {"type": "Fiducial", "controlPoints": [{"position": p} for p in positions], **properties}


@pytest.mark.parametrize(
    "markup",
    [
        build_point_list([1, -2, 3]),  # the schema's default is LPS
        build_point_list([-1, 2, 3], coordinateSystem="RAS"),
        build_point_list([1000, -2000, 3000], coordinateUnits="um"),
        build_point_list([1, -2, 3], coordinateUnits=["mm", "UCUM", "millimeter"]),
    ],
)
def test_read_points_converts_to_lps_millimetres(tmp_path, markup):
    assert read_points(write_markups(tmp_path, markup, encoding="utf-8-sig")) == [(1, -2, 3)]


def test_read_points_skips_rulers_and_undefined_points(tmp_path):
    with_undefined_point = build_point_list([1, 2, 3], [0, 0, 0])
    with_undefined_point["controlPoints"][1]["positionStatus"] = "undefined"
    ruler = build_point_list([7, 7, 7], [8, 8, 8], type="Line")
    path = write_markups(tmp_path, with_undefined_point, ruler, build_point_list([4, 5, 6]))
    assert read_points(path) == [(1, 2, 3), (4, 5, 6)]


@pytest.mark.parametrize(
    "markup",
    [
        build_point_list(),
        build_point_list([1, 2]),
        build_point_list([1, 2, 3], coordinateSystem="IJK"),
        "text",
        {},
    ],
)
def test_read_points_with_invalid_file_names_file(tmp_path, markup):
    with pytest.raises(SrrlError, match=r"points\.mrk\.json"):
        read_points(write_markups(tmp_path, markup))


def test_read_points_rejects_unknown_position_status(tmp_path):
    points = build_point_list([1, 2, 3], [4, 5, 6])
    points["controlPoints"][0]["positionStatus"] = "placed"
    with pytest.raises(SrrlError, check=lambda error: error.code == "bad_points_file"):
        read_points(write_markups(tmp_path, points))
