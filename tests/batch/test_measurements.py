import subprocess
import sys

import openpyxl
import pytest

from srrl_app.batch.journal import open_journal
from srrl_app.batch.pipeline import run_batch
from srrl_app.batch.rows import EXAM_COLUMNS
from srrl_app.errors import SrrlError
from srrl_app.scoring.result import RESULT_FIELD_NAMES, Query
from srrl_app.vocabulary import Case
from tests.batch.helpers import run_batch_command

TABLE = "Person ID,Long axis,Sex,remark,delta\n007,14,F,=1+1,-2.5\n008,5,M,,\n"


def assert_batch_fails(directory, code, table=TABLE, output_name="scores.csv"):
    (directory / "nodules.csv").write_text(table)
    with pytest.raises(SrrlError, check=lambda error: error.code == code):
        run_batch(directory / "nodules.csv", directory / output_name)


def test_batch_output_has_copied_columns_then_result_fields(tmp_path, scorer):
    first, second = run_batch_command(tmp_path, table=TABLE)
    assert list(first) == ["Person ID", "remark", "delta", *RESULT_FIELD_NAMES, *EXAM_COLUMNS]
    assert list(first.values())[:3] == ["007", "'=1+1", "-2.5"]
    (expected,) = scorer.score(None, [Query(None, Case(sex="female", long_axis_mm=14))])
    assert (float(first["score"]), first["tier"]) == (expected.score, expected.tier)
    assert (first["sex"], first["emphysema"], first["given"]) == ("female", "", "sex; long_axis_mm")
    assert float(second["score"]) < float(first["score"])


def test_batch_summary_includes_caveats(tmp_path, scorer, capsys):
    rows = run_batch_command(tmp_path, table=TABLE)
    stderr = capsys.readouterr().err
    assert "2/2" in stderr
    assert all(scorer.format_caveat(row["tier"]) in stderr for row in rows)


def test_batch_invalid_rows_do_not_affect_other_rows(tmp_path):
    table = "id,long_axis_mm,age,prior_scan\na,8,60,\nb,8,old,\nc,,60,\nd,8,60,p.nii\ne,8,60,\n"
    first, *invalid, last = run_batch_command(tmp_path, table=table)
    assert [(row["status"], row["code"]) for row in invalid] == [
        ("refused", code) for code in ("bad_value", "nothing_to_score", "prior_without_scan")
    ]
    assert invalid[0]["reason"].startswith("Row 3, column age: 'old'")
    assert [invalid[0][name] for name in ("age", "long_axis_mm", "score")] == ["old", "8", ""]
    assert first["score"] == last["score"] != ""


def test_batch_earlier_row_of_same_person_is_not_a_prior(tmp_path):
    header, later_row = "person_id,year,long_axis_mm,cancer\n", "1,1,9,1\n"
    _, actual = run_batch_command(tmp_path, table=f"{header}1,0,4,1\n{later_row}")
    assert [actual] == run_batch_command(tmp_path, table=header + later_row)
    assert actual["change"] == actual["prior_long_axis_mm"] == ""


def test_batch_unread_columns_print_warnings(tmp_path, capsys):
    (row,) = run_batch_command(tmp_path, table="long_axis_mm,emphysma,score,Volume\n8,1,99,0.3\n")
    stderr = capsys.readouterr().err
    assert "If it means emphysema" in stderr and "'score' is not read" in stderr
    assert "If it means volume_mm3 and is in mm3" in stderr
    assert float(row["score"]) <= 1


def test_batch_workbook_output_is_valid_input(tmp_path):
    expected = run_batch_command(tmp_path, table=TABLE)
    workbook_path = tmp_path / "scores.xlsx"
    run_batch(tmp_path / "nodules.csv", workbook_path)
    assert openpyxl.load_workbook(workbook_path).active["A2"].value == "007"
    workbook_path.replace(tmp_path / "nodules.csv")
    actual = run_batch_command(tmp_path)
    assert [row["score"] for row in actual] == [row["score"] for row in expected]


@pytest.mark.parametrize("output_name", ["scores.csv", "scores.xlsx"])
def test_batch_empty_file_or_earlier_results_are_replaced(tmp_path, output_name):
    output_path = tmp_path / output_name
    output_path.touch()
    for table in (TABLE, "long_axis_mm\n8\n"):
        previous = output_path.read_bytes()
        (tmp_path / "nodules.csv").write_text(table)
        run_batch(tmp_path / "nodules.csv", output_path)
        assert output_path.read_bytes() != previous


@pytest.mark.parametrize(
    ("output_name", "content"),
    [
        ("cohort.csv", TABLE.encode()),
        ("cohort.xlsx", TABLE.encode()),
        ("binary.csv", b"\xff\xfe\x00"),
        ("binary.xlsx", b"\xff\xfe\x00"),
        ("notes.csv", b"Columns\rraw_score,tier,unused"),
    ],
)
def test_batch_other_existing_file_is_not_replaced(tmp_path, output_name, content):
    (tmp_path / output_name).write_bytes(content)
    assert_batch_fails(tmp_path, "out_exists", output_name=output_name)
    assert (tmp_path / output_name).read_bytes() == content


@pytest.mark.parametrize(
    ("output_name", "code"),
    [("nodules.csv", "out_is_input"), ("link.csv", "out_is_input"), ("directory", "out_exists")],
)
def test_batch_output_is_input_or_directory_raises(tmp_path, output_name, code):
    (tmp_path / "link.csv").symlink_to("nodules.csv")
    (tmp_path / "directory").mkdir()
    assert_batch_fails(tmp_path, code, output_name=output_name)
    assert (tmp_path / "nodules.csv").read_text() == TABLE


def test_batch_missing_column_keeps_earlier_results(tmp_path):
    run_batch_command(tmp_path, table=TABLE)
    expected = (tmp_path / "scores.csv").read_bytes()
    assert_batch_fails(tmp_path, "missing_column", table="age,size\n60,8\n")
    assert (tmp_path / "scores.csv").read_bytes() == expected


def test_batch_locked_journal_raises(tmp_path):
    with open_journal(tmp_path / "scores.csv"):
        assert_batch_fails(tmp_path, "batch_running")


def test_batch_corrupt_journal_raises(tmp_path):
    (tmp_path / "scores.csv.progress").write_text("not a database")
    assert_batch_fails(tmp_path, "bad_progress_file")


def test_batch_rescored_results_keep_calcified_only_if_given_by_reader(tmp_path):
    table = (
        "long_axis_mm,attenuation,calcified,status,given\n"
        "9,solid,1,calcified,age\n"
        "9,solid,1,calcified,age; calcified\n"
    )
    assert [row["lung_rads"] for row in run_batch_command(tmp_path, table=table)] == ["4A", "1"]


def test_batch_rescored_results_keep_change_only_if_given_by_reader(tmp_path, capsys):
    table = "long_axis_mm,prior_long_axis_mm,change\n9,6,\n9,,stable\n9,0,stable\n"
    first = run_batch_command(tmp_path, table=table)
    assert [row["change"] for row in first] == ["growing", "stable", "stable"]
    assert ["change" in row["given"] for row in first] == [False, True, False]
    assert first[2]["code"] == "contradiction"
    assert "table of results" not in capsys.readouterr().err

    results = (tmp_path / "scores.csv").read_text()
    second = run_batch_command(tmp_path, table=results)
    for name in ("change", "score", "lung_rads", "given", "code"):
        assert [row[name] for row in second] == [row[name] for row in first]
    assert "table of results" in capsys.readouterr().err


def test_batch_edited_result_cell_is_used_or_noted(tmp_path):
    rows = run_batch_command(
        tmp_path,
        table="long_axis_mm,prior_long_axis_mm,change,calcified,status,given\n"
        "9,,growing,,scored,long_axis_mm\n"
        "9,9,growing,,scored,long_axis_mm; prior_long_axis_mm\n"
        "9,9,stable,,scored,long_axis_mm; prior_long_axis_mm\n"
        "9,,,0,calcified,long_axis_mm\n",
    )
    assert [row["change"] for row in rows] == ["growing", "stable", "stable", ""]
    assert ["change (growing) was replaced" in row["notes"] for row in rows] == [0, 1, 0, 0]
    assert "was replaced" not in rows[2]["notes"]
    assert (rows[3]["status"], rows[3]["calcified"]) == ("scored", "0")


def test_batch_rescored_results_do_not_give_derived_values(tmp_path, capsys):
    table = "long_axis_mm,margin,spiculated,finding\n9,smooth,,\n9,,1,\n9,,,slow-growth\n"
    first = run_batch_command(tmp_path, table=table)
    results = (tmp_path / "scores.csv").read_text()
    assert run_batch_command(tmp_path, table=results) == first
    assert "is not read" not in capsys.readouterr().err
    edited, *_ = run_batch_command(tmp_path, table=results.replace(",smooth,", ",spiculated,"))
    assert (edited["status"], edited["spiculated"]) == ("scored", "1")


def test_batch_counts_benign_rows_and_accepts_prior_volume_alone(tmp_path, capsys):
    table = "long_axis_mm,finding,volume_mm3,prior_volume_mm3\n20,fat,,\n9,,400,150\n"
    benign, grown = run_batch_command(tmp_path, table=table)
    assert (benign["status"], benign["score"], benign["cancer_risk"]) == ("benign", "", "")
    assert (grown["status"], grown["change"]) == ("scored", "growing")
    assert "1 benign, with no score" in capsys.readouterr().err


def test_batch_without_priors_does_not_import_scipy(tmp_path):
    (tmp_path / "nodules.csv").write_text("scan,x,y,z,long_axis_mm\nmissing.nii,0,0,0,\n,,,,8\n")
    program = "import sys; from srrl_app.cli.main import main; main(); print(*sys.modules)"
    arguments = ["batch", tmp_path / "nodules.csv", "--out", tmp_path / "scores.csv"]
    modules = subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)
    assert (tmp_path / "scores.csv").exists()
    assert "scipy" not in modules.split()
