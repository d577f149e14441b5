"""The public scans in which radiologists marked every finding, to train and test a detector."""

import csv
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from srrl_app.vocabulary import Point

CUBE_TABLE, CUBE_MARK_TABLE = Path("lidc/nodules.csv"), Path("lidc/other-marks.csv")
LUNG_MARK_TABLE = Path("lungs/marks.csv")
_Row = dict[str, str]


@dataclass(frozen=True)
class Mark:
    kind: str  # a "nodule" must be found. Any other kind is neither a hit nor a false positive.
    point_lps: Point
    diameter_mm: float | None
    attenuation: str | None = None


@dataclass(frozen=True)
class MarkedScan:
    person_id: str
    fold: int
    path: Path  # a NIfTI file, or a directory of DICOM files
    marks: tuple[Mark, ...]  # a cube's own nodule is first
    mask_path: Path | None = None  # only a cube has one


def list_marked_scans(data_directory: Path) -> list[MarkedScan]:
    return [*_list_cubes(data_directory), *_list_whole_scans(data_directory)]


def _list_cubes(data_directory: Path) -> list[MarkedScan]:
    directory = (data_directory / CUBE_TABLE).parent
    other_rows = _group_rows(data_directory / CUBE_MARK_TABLE, "nodule_id")
    cubes = []
    for nodule_id, (row,) in _group_rows(data_directory / CUBE_TABLE, "nodule_id").items():
        own = Mark("nodule", _parse_point(row), float(row["long_axis_mm"]), row["attenuation"])
        marks = own, *(_parse_mark(other, "diameter_mm") for other in other_rows.get(nodule_id, ()))
        paths = directory / row["scan"], directory / row["mask"]
        cubes.append(MarkedScan(row["person_id"], int(row["fold"]), paths[0], marks, paths[1]))
    return cubes


def _list_whole_scans(data_directory: Path) -> list[MarkedScan]:
    scans = []
    for person_id, rows in _group_rows(data_directory / LUNG_MARK_TABLE, "person_id").items():
        path = data_directory / "scans" / person_id
        if not path.exists():
            path = data_directory / LUNG_MARK_TABLE.with_name(f"{person_id}.nii.gz")
        marks = tuple(_parse_mark(row, "long_axis_mm") for row in rows)
        scans.append(MarkedScan(person_id, int(rows[0]["fold"]), path, marks))
    return scans


def _group_rows(table: Path, column: str) -> dict[str, list[_Row]]:
    with table.open(newline="") as stream:
        rows = sorted(csv.DictReader(stream), key=itemgetter(column))
    return {key: list(group) for key, group in groupby(rows, itemgetter(column))}


def _parse_mark(row: _Row, diameter_column: str) -> Mark:
    attenuation = None
    if texture := float(row.get("texture") or 0):  # the readers' mean rating
        attenuation = "solid" if texture >= 4 else "non-solid" if texture <= 2 else "part-solid"
    diameter_mm = float(row[diameter_column]) if row[diameter_column] else None
    return Mark(row["kind"], _parse_point(row), diameter_mm, attenuation)


def _parse_point(row: _Row) -> Point:
    return float(row["x"]), float(row["y"]), float(row["z"])
