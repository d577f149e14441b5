"""`srrl batch --detect`, and scoring its output again."""

import csv
import json
from unittest.mock import patch

import pytest

from srrl_app.cli.main import main
from tests.batch.conftest import instrumented_workers  # noqa: F401
from tests.batch.helpers import run_batch_command
from tests.batch.instrumented_worker import read_opened_names
from tests.scan.builders import NODULE
from tests.search.helpers import CONFIDENCES, COVERAGE_WARNING, POINTS

pytestmark = pytest.mark.usefixtures("fixed_detector", "instrumented_workers")
OPTIONS = ["--workers", "1", "--detect", "--min-confidence", "0.2"]
TABLE = """\
case,scan,age,x,y,z,long_axis_mm,lobe,prior_scan
found,1.2,70,,,,,,
empty,1.1,55,,,,,,
missing,absent,,,,,,,
click,1.9,,{},{},{},,,
lobe,1.2,,,,,,RUL,
other-prior,1.2,,,,,,,1.9
invalid,1.2,old,,,,,,
scanless,,,,,,9,,
compared,copy,,,,,,,1.1
""".format(*NODULE)


@pytest.fixture
def directory(studies, tmp_path):
    directory = studies.copy(tmp_path / "studies")
    (directory / "1.2.detections").write_text(json.dumps([POINTS, CONFIDENCES, None]))
    (directory / "1.1.detections").write_text(json.dumps([[NODULE], [0.1], COVERAGE_WARNING]))
    (directory / "1.2").copy(directory / "copy")
    (directory / "copy.detections").write_text(json.dumps([[NODULE]]))
    return directory


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def select_cells(row, *names):
    return tuple(row[name] for name in names)


def test_rows_of_a_search_and_scoring_them_again(directory, capsys):
    rows = run_batch_command(directory, *OPTIONS, "--outlines", directory / "masks", table=TABLE)
    assert [select_cells(row, "case", "code") for row in rows] == [
        ("found", ""),
        ("found", ""),
        ("empty", ""),
        ("missing", "not_found"),
        ("click", ""),
        ("lobe", "ambiguous_measurement"),
        ("other-prior", "prior_other_patient"),
        ("invalid", "bad_value"),
        ("scanless", ""),
        ("compared", ""),
    ]
    nodule, unoutlined = sorted(rows[:2], key=lambda row: row["status"], reverse=True)
    empty, click = rows[2], rows[4]
    assert [json.loads(row["point_lps"]) for row in (nodule, unoutlined)] == [*map(list, POINTS)]
    names = "status", "detection_confidence", "age", "exam_is_provisional"
    assert select_cells(nodule, *names) == ("scored", "0.9", "70", "1")
    assert select_cells(unoutlined, *names) == ("no_nodule", "0.3", "70", "1")
    assert select_cells(empty, *names) == ("no_candidates", "", "55", "1")
    assert select_cells(click, *names[:2], "exam_is_provisional") == ("scored", "", "0")
    assert select_cells(rows[-1], "prior_scan", "days_since_prior") == ("1.1", "366")
    assert rows[-1]["prior_match"]
    assert nodule["exam_lung_rads_management"].startswith("If a reader confirms")
    assert (directory / nodule["outline"]).is_file()
    assert (nodule["coverage_warning"], empty["coverage_warning"]) == ("", COVERAGE_WARNING)
    assert "does not rule out a nodule" in empty["reason"]
    assert [name for name in empty if name.startswith("exam_") and empty[name]] == [
        "exam_is_provisional"
    ]
    summary = capsys.readouterr().err
    for expected in ("1 of 9 rows have a point", "1 no_candidates", "1 searched without both"):
        assert expected in summary

    # Scoring again is no review, with or without a new search.
    compared = [name for name in nodule if name not in ("outline", "given", "unused", "notes")]
    write_rows(directory / "nodules.csv", rows[:3])
    for options in (OPTIONS, OPTIONS[:2]):
        rescored = run_batch_command(directory, *options)
        assert [select_cells(row, *compared) for row in rescored] == [
            select_cells(row, *compared) for row in rows[:3]
        ]
        assert "stays an unreviewed candidate" in capsys.readouterr().err

    write_rows(directory / "nodules.csv", [nodule | {"detection_confidence": ""}])
    [accepted] = run_batch_command(directory)
    assert (accepted["score"], accepted["exam_is_provisional"]) == (nodule["score"], "0")
    assert accepted["exam_lung_rads_management"] == accepted["lung_rads_management"]


def test_resume_reuses_a_search_only_with_the_same_options(directory):
    (directory / "nodules.csv").write_text("scan\n1.2\n")
    command = ["batch", str(directory / "nodules.csv"), "--out", str(directory / "scores.csv")]
    with patch("srrl_app.batch.pipeline.write_table", side_effect=KeyboardInterrupt):
        for options in (OPTIONS, OPTIONS[:3]):
            assert main([*command, *options]) == 130
    assert read_opened_names(directory) == ["1.2"] * 2
    rows = run_batch_command(directory, *OPTIONS)
    assert sorted(row["detection_confidence"] for row in rows) == ["0.3", "0.9"]
    assert read_opened_names(directory) == ["1.2"] * 2


@pytest.mark.parametrize(
    ("table", "options", "expected"),
    [
        ("long_axis_mm\n9\n", ["--detect"], "needs the column scan"),
        ("scan\na\n", ["--min-confidence=0"], "Use --detect."),
        ("scan\na\n", ["--detect", "--min-confidence=-1"], "from 0 to 1"),
    ],
)
def test_invalid_options_fail_the_run(table, options, expected, tmp_path, capsys):
    (tmp_path / "scans.csv").write_text(table)
    assert main(["batch", str(tmp_path / "scans.csv"), f"--out={tmp_path}/out.csv", *options]) == 2
    assert expected in capsys.readouterr().err
    assert not (tmp_path / "out.csv").exists()
