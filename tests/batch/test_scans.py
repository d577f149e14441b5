import csv
import json
import math
import shutil

import nibabel
import numpy as np
import psutil
import pydicom
import pytest

from srrl_app.batch.jobs import plan_jobs
from srrl_app.cli.main import main
from srrl_app.scan.phantom import EARLIER_NODULES, PHANTOM_NODULES, write_phantom
from srrl_app.tables import read_table
from tests.batch.helpers import copy_cubes, read_rows, run_batch_command
from tests.batch.instrumented_worker import read_opened_names


def test_plan_jobs_groups_scans_linked_as_priors(tmp_path):
    (tmp_path / "nodules.csv").write_text(
        "scan,prior_scan,age\nb,a,\ne,,\nd,c,\n,,60\n./a,,\nc,b,\ne,,old\nf,f,\n"
    )
    jobs = plan_jobs(read_table(tmp_path / "nodules.csv"))
    assert [list(job) for job in jobs] == [[2, 4, 6, 7], [3], [9]]


def test_batch_scores_and_outlines_match_score_command(tmp_path, data_directory, capsys):
    nodules = copy_cubes(data_directory, tmp_path, 2)
    with (tmp_path / "nodules.csv").open("a") as table:
        table.write("a,0.nii.gz,900,0,0,60\nb,missing.nii,0,0,0,60\nc,nodules.csv,0,0,0,60\n")
    rows = run_batch_command(
        tmp_path, "--outlines", tmp_path / "masks", "--workers", 1, output_name="new/scores.csv"
    )
    assert [row["status"] for row in rows] == ["scored"] * 4 + ["refused"] * 3
    assert [row["code"] for row in rows[4:]] == ["outside_scan", "not_found", "unreadable"]
    assert all(row["reason"] and not row["outline"] for row in rows[4:])
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["scores.csv"]
    for row, nodule in zip(rows[:4], nodules * 2, strict=True):
        point = [float(nodule[axis]) for axis in "xyz"]
        scan = str(tmp_path / row["scan"])
        main(["score", scan, "--at", ",".join(map(str, point)), "--age", row["age"], "--json"])
        (expected,) = json.loads(capsys.readouterr().out)["nodules"]
        assert float(row["score"]) == pytest.approx(expected["score"], abs=0.001)
        assert row["outline"].startswith("../masks/")
        mask = nibabel.load(tmp_path / "new" / row["outline"])
        centre = nibabel.affines.apply_affine(mask.affine, np.argwhere(mask.get_fdata()).mean(0))
        assert centre * [-1, -1, 1] == pytest.approx(point, abs=3)


def test_batch_rescored_results_are_measured_again(tmp_path, data_directory):
    nodule = read_rows(data_directory / "lidc" / "nodules.csv")[0]
    location = ",".join([str(data_directory / "lidc" / nodule["scan"]), *map(nodule.get, "xyz")])
    table = f"scan,x,y,z,long_axis_mm\n{location},\n{location},25\n"
    measured, corrected = first = run_batch_command(tmp_path, table=table)
    length_mm = math.dist(*json.loads(measured["long_axis_ends_lps"]))
    assert length_mm == pytest.approx(float(measured["long_axis_mm"]), abs=0.1)
    assert math.dist(*json.loads(corrected["long_axis_ends_lps"])) == pytest.approx(25, abs=0.02)
    assert corrected["given"] == "long_axis_mm"
    assert run_batch_command(tmp_path, table=(tmp_path / "scores.csv").read_text()) == first


@pytest.mark.usefixtures("instrumented_workers")
def test_batch_series_and_priors_open_each_scan_once(tmp_path):
    write_phantom(tmp_path / "both" / "current", slices=120, matrix=256)
    write_phantom(tmp_path / "prior", earlier=True, slices=120, matrix=256)
    shutil.copytree(tmp_path / "prior", tmp_path / "both" / "prior")
    uid = pydicom.dcmread(next((tmp_path / "both" / "current").iterdir())).SeriesInstanceUID
    point = ",".join(map(str, PHANTOM_NODULES[0].point_lps_mm))
    prior_point = ",".join(map(str, EARLIER_NODULES[0].point_lps_mm))
    table = (
        "scan,series,x,y,z,prior_scan\n"
        f"both,{uid},{point},prior\n./prior/,,{prior_point},\nboth,,{point},\n"
        f"prior,NA,{prior_point},both\n"
    )
    follow_up, baseline, ambiguous, ambiguous_prior = run_batch_command(
        tmp_path, "--workers", 2, table=table
    )
    assert (follow_up["change"], follow_up["prior_scan"]) == ("growing", "prior")
    assert float(follow_up["prior_long_axis_mm"]) == pytest.approx(
        float(baseline["long_axis_mm"]), abs=1
    )
    assert ambiguous["code"] == ambiguous_prior["code"] == "several_series"
    assert ambiguous["reason"].endswith(" Use the column series.")
    assert ambiguous_prior["reason"].startswith("Prior scan: ")
    assert ambiguous_prior["reason"].endswith(" Use the column prior_series.")
    assert read_opened_names(tmp_path).count("prior") == 1


@pytest.mark.usefixtures("instrumented_workers")
def test_batch_worker_crash_fails_only_its_scan(tmp_path, data_directory):
    copy_cubes(data_directory, tmp_path, 3)
    (tmp_path / "1.nii.gz.crash").touch()
    initial_children = set(psutil.Process().children())  # such as the training tests' fork server
    rows = run_batch_command(tmp_path, "--workers", 2)
    assert [row["code"] for row in rows] == ["", "worker_crashed", ""] * 2
    assert read_opened_names(tmp_path) == ["0.nii.gz", "1.nii.gz", "1.nii.gz", "2.nii.gz"]
    assert set(psutil.Process().children()) <= initial_children


def test_batch_edited_size_in_results_gets_row_note(tmp_path, data_directory):
    copy_cubes(data_directory, tmp_path, 1)
    rows = run_batch_command(tmp_path, "--workers", 1)
    rows[0]["long_axis_mm"] = "55"
    with (tmp_path / "nodules.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    edited, unedited = run_batch_command(tmp_path, "--workers", 1)
    assert "long_axis_mm (55) was replaced" in edited["notes"]
    assert unedited == rows[1]
