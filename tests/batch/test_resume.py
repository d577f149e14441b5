import dataclasses
import subprocess
from unittest.mock import patch

import psutil
import pytest
import SimpleITK

from srrl_app.cli.main import main
from srrl_app.model.bundle import list_network_files, save_bundle
from tests.batch.helpers import copy_cubes, is_result_stored, run_batch_command
from tests.batch.instrumented_worker import (
    BATCH_COMMAND,
    REPOSITORY_ROOT,
    read_opened_names,
    read_opened_scans,
)
from tests.server.processes import wait_until

pytestmark = pytest.mark.usefixtures("instrumented_workers")


def build_arguments(directory):
    input_path, output_path = directory / "nodules.csv", directory / "scores.csv"
    return [str(input_path), "--out", str(output_path), "--workers", "1"]


def run_interrupted_batch(directory):
    """Interrupt a run after its last job, so that the progress file has every result."""
    with patch("srrl_app.batch.pipeline.write_table", side_effect=KeyboardInterrupt):
        assert main(["batch", *build_arguments(directory)]) == 130
    (directory / "opened.log").unlink()


def rename_scan_in_table(directory, old_name, new_name):
    table_path = directory / "nodules.csv"
    table_path.write_text(table_path.read_text().replace(old_name, new_name))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_resume_after_kill_scores_only_incomplete_scans(tmp_path, data_directory):
    nodules = copy_cubes(data_directory, tmp_path, 3)
    (tmp_path / "2.nii.gz.stall").touch()
    batch = subprocess.Popen([*BATCH_COMMAND, *build_arguments(tmp_path)], cwd=REPOSITORY_ROOT)
    try:
        wait_until(lambda: len(read_opened_scans(tmp_path)) == 3)
        wait_until(lambda: is_result_stored(nodules[1], tmp_path))
        worker = psutil.Process(read_opened_scans(tmp_path)[-1][1])
    finally:
        batch.kill()
        batch.wait()
        (tmp_path / "2.nii.gz.stall").unlink()
    wait_until(lambda: not is_running(worker))
    assert not (tmp_path / "scores.csv").exists()
    (tmp_path / "opened.log").unlink()

    rows = run_batch_command(tmp_path, "--workers", 1)
    assert read_opened_names(tmp_path) == ["2.nii.gz"]
    assert not list(tmp_path.glob("*.progress*"))
    assert rows == run_batch_command(tmp_path, "--workers", 1, output_name="uninterrupted.csv")


def test_resume_with_other_model_rescores_all_scans(tmp_path, data_directory, scorer):
    copy_cubes(data_directory, tmp_path, 2)
    run_interrupted_batch(tmp_path)
    bundle = dataclasses.replace(scorer.bundle, version="other")
    save_bundle(bundle, tmp_path / "other", list_network_files(bundle, scorer.stored.directory))
    run_batch_command(tmp_path, "--workers", 1, "--model", tmp_path / "other")
    assert read_opened_names(tmp_path) == ["0.nii.gz", "1.nii.gz"]


def test_resume_with_changed_row_or_scan_rescores_only_those(tmp_path, data_directory):
    copy_cubes(data_directory, tmp_path, 3)
    run_interrupted_batch(tmp_path)
    table = (tmp_path / "nodules.csv").read_text().replace(",55\n", ",56\n", 1)
    (tmp_path / "1.nii.gz").write_bytes(b"another file")
    rows = run_batch_command(tmp_path, "--workers", 1, table=table)
    assert read_opened_names(tmp_path) == ["0.nii.gz", "1.nii.gz"]
    assert (rows[0]["age"], rows[1]["status"]) == ("56", "refused")


def test_resume_with_replaced_raw_file_rescores(tmp_path, data_directory):
    copy_cubes(data_directory, tmp_path, 1)
    SimpleITK.WriteImage(SimpleITK.ReadImage(tmp_path / "0.nii.gz"), tmp_path / "0.mhd")
    rename_scan_in_table(tmp_path, "0.nii.gz", "0.mhd")
    run_interrupted_batch(tmp_path)
    (tmp_path / "0.raw").write_bytes(b"truncated")
    assert [row["code"] for row in run_batch_command(tmp_path)] == ["damaged_file"] * 2


def test_resume_with_change_under_symbolic_link_rescores(tmp_path, data_directory):
    copy_cubes(data_directory, tmp_path, 1)
    for name in ("scan", "storage"):
        (tmp_path / name).mkdir()
    (tmp_path / "scan" / "link").symlink_to(tmp_path / "storage")
    volume_path = (tmp_path / "0.nii.gz").move_into(tmp_path / "storage")
    rename_scan_in_table(tmp_path, "0.nii.gz", "scan")
    run_interrupted_batch(tmp_path)
    volume_path.write_bytes(volume_path.read_bytes()[:2000])
    assert [row["code"] for row in run_batch_command(tmp_path)] == ["damaged_file"] * 2


def test_resume_with_restored_scan_retries_it(tmp_path, data_directory):
    copy_cubes(data_directory, tmp_path, 2)
    backup_path = (tmp_path / "0.nii.gz").rename(tmp_path / "backup")
    (tmp_path / "1.nii.gz").unlink()
    run_interrupted_batch(tmp_path)
    backup_path.rename(tmp_path / "0.nii.gz")
    rows = run_batch_command(tmp_path, "--workers", 1)
    assert [(row["status"], row["code"]) for row in rows[:2]] == [
        ("scored", ""),
        ("refused", "not_found"),
    ]
