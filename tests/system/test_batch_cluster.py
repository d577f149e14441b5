"""`srrl batch --cluster` on a real Dask scheduler with two workers, on loopback."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import distributed
import pytest

from tests.batch.helpers import copy_cubes, is_result_stored, read_rows, run_batch_command
from tests.batch.instrumented_worker import REPOSITORY_ROOT, read_opened_names, read_opened_scans
from tests.server.processes import find_free_port, wait_until


@contextmanager
def start_process(*command, **options):
    process = subprocess.Popen(list(map(str, command)), cwd=REPOSITORY_ROOT, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def cluster(tmp_path):
    port, dask = find_free_port(), [sys.executable, "-m", "dask"]
    address = f"tcp://127.0.0.1:{port}"
    local_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", address, *local_options, "--nthreads", 1, "--no-nanny"]
    worker += [
        "--preload",
        "tests.batch.instrumented_worker",
        "--local-directory",
        tmp_path / "dask",
    ]
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            start_process(*dask, "scheduler", "--port", port, *local_options)
        )
        workers = [stack.enter_context(start_process(*worker)) for _ in range(2)]
        with distributed.Client(address, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield SimpleNamespace(address=address, scheduler=scheduler, workers=workers)


def start_batch(cluster, directory):
    arguments = [
        directory / "nodules.csv",
        "--out",
        directory / "scores.csv",
        "--cluster",
        cluster.address,
    ]
    return start_process(
        sys.executable, "-m", "srrl_app", "batch", *arguments, stderr=subprocess.PIPE
    )


def test_cluster_killed_worker_and_crashing_scan_keep_other_rows(tmp_path, data_directory, cluster):
    copy_cubes(data_directory, tmp_path, 8)
    expected = run_batch_command(tmp_path, "--workers", 1, output_name="local.csv")
    (tmp_path / "6.nii.gz.crash").touch()
    (tmp_path / "3.nii.gz.stall").touch()
    with start_batch(cluster, tmp_path) as batch:
        wait_until(lambda: "3.nii.gz" in read_opened_names(tmp_path), 120)
        (dask_worker_pid,) = [
            parent for name, _, parent in read_opened_scans(tmp_path) if name == "3.nii.gz"
        ]
        assert dask_worker_pid in [worker.pid for worker in cluster.workers]
        os.kill(dask_worker_pid, signal.SIGKILL)
        (tmp_path / "3.nii.gz.stall").unlink()
        batch.communicate(timeout=120)
    assert batch.returncode == 0
    for row, local in zip(read_rows(tmp_path / "scores.csv"), expected, strict=True):
        if row["scan"] == "6.nii.gz":
            assert (row["nodule_id"], row["code"]) == (local["nodule_id"], "worker_crashed")
        else:
            assert (row["nodule_id"], row["status"]) == (local["nodule_id"], local["status"])
            assert float(row["score"] or 0) == pytest.approx(float(local["score"] or 0), abs=0.001)
    assert len({parent for *_, parent in read_opened_scans(tmp_path)}) == 2
    assert read_opened_names(tmp_path).count("3.nii.gz") == 2

    # The remaining worker searches a scan.
    points = [json.loads(expected[0]["point_lps"])]
    (tmp_path / "0.nii.gz.detections").write_text(json.dumps([points, [0.2]]))
    options = ["--cluster", cluster.address, "--detect", "--min-confidence", 0.1]
    [row] = run_batch_command(tmp_path, *options, table="scan\n0.nii.gz\n")
    assert (json.loads(row["point_lps"]), row["detection_confidence"]) == (points[0], "0.2")


@pytest.mark.parametrize("killed", ["batch", "scheduler"])
def test_cluster_resume_after_kill_reuses_results(tmp_path, data_directory, cluster, killed):
    nodules = copy_cubes(data_directory, tmp_path, 3)
    (tmp_path / "2.nii.gz.stall").touch()
    with start_batch(cluster, tmp_path) as batch:
        wait_until(lambda: len(read_opened_scans(tmp_path)) == 3, 120)
        wait_until(lambda: all(is_result_stored(nodule, tmp_path) for nodule in nodules[:2]))
        (batch if killed == "batch" else cluster.scheduler).kill()
        _, stderr = batch.communicate(timeout=120)
    (tmp_path / "2.nii.gz.stall").unlink()
    assert read_opened_names(tmp_path) == ["0.nii.gz", "1.nii.gz", "2.nii.gz"]
    if killed == "scheduler":
        assert batch.returncode == 2
        assert cluster.address.encode() in stderr and b"Traceback" not in stderr
    (tmp_path / "0.nii.gz.crash").touch()  # fails its rows if the scan is read again
    rows = run_batch_command(
        tmp_path, *(["--cluster", cluster.address] if killed == "batch" else [])
    )
    assert [row["nodule_id"] for row in rows] == [
        f"{n}-{age}" for age in (55, 75) for n in range(3)
    ]
    assert {row["status"] for row in rows} == {"scored"}
