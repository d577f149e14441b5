"""The real worker process: its lifetime, its priority, crashes, and `kill -9` of the server."""

import sys
from dataclasses import replace
from pathlib import Path

import httpx2
import psutil
import pytest

from srrl_app.server.worklist import scheduler, worker
from srrl_app.server.worklist.jobs import JobStore
from tests.scan.builders import write_dicom
from tests.server.client_helpers import read_metric, start_partial_upload
from tests.server.processes import find_free_port, run_server_process, wait_until
from tests.worklist.helpers import (
    NODULE_SLICE_COUNT,
    create_series,
    fetch_rows,
    fetch_worklist,
    wait_for_empty_queue,
)
from tests.worklist.scripted import BLOCK_FILE_VARIABLE


def list_workers():
    return [
        child
        for child in psutil.Process().children()
        if is_running(child) and "worker_main" in " ".join(child.cmdline())
    ]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def block_file(tmp_path, monkeypatch):
    path = tmp_path / "block"
    path.touch()
    monkeypatch.setenv(BLOCK_FILE_VARIABLE, str(path))
    return path


@pytest.mark.usefixtures("in_process_worker")  # after the restart
def test_kill_9_ends_the_suspended_worker_and_loses_no_job(serve, receive, block_file, tmp_path):
    blocked = receive(create_series("blocks", slice_count=NODULE_SLICE_COUNT))
    port, repository = find_free_port(), Path(__file__).parents[2]
    command = [sys.executable, "-m", "tests.worklist.scripted", "serve", "--port", port]
    environment = {"SRRL_DATA_DIR": tmp_path / "data", "PYTHONPATH": repository}
    with (
        run_server_process(command, port, tmp_path / "log", environment) as server,
        httpx2.Client(base_url=server.url, timeout=60) as client,
    ):
        wait_until(block_file.read_text, 180)
        process = psutil.Process(int(block_file.read_text()))
        assert process.ppid() == server.process.pid
        assert {psutil.Process(thread.id).nice() for thread in process.threads()} == {19}
        waiting = receive(create_series(PatientID="B"))
        assert [row["status"] for row in fetch_rows(client).values()] == ["queued"] * 2
        assert process.status() != psutil.STATUS_STOPPED

        connection, _ = start_partial_upload(server.url, block_file)
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        wait_until(lambda: process.status() != psutil.STATUS_STOPPED)  # so that it cannot starve
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        server.process.kill()
        wait_until(lambda: not is_running(process))
        connection.close()

    block_file.unlink()
    rows = wait_for_empty_queue(client := serve())
    assert (rows[blocked]["status"], rows[blocked]["candidate_count"]) == ("ready", 1)
    assert rows[waiting]["status"] == "ready"
    assert read_metric(client, "srrl_queued_series") == 0


def test_crashes_fail_only_their_series_and_no_log_names_the_patient(
    serve, receive, monkeypatch, capfd, caplog, tmp_path
):
    monkeypatch.setattr(scheduler, "MAX_FAILURE_COUNT", 2)
    caplog.set_level("INFO", "srrl")
    client = serve(studies=write_dicom(tmp_path / "studies", create_series("crashes", 2024)))
    assert not fetch_worklist(client)["series"] and not list_workers()
    current = receive(create_series())  # its prior crashes the worker
    raising = receive(create_series("raises", PatientID="B"))
    rows = wait_for_empty_queue(client)
    assert rows[current]["status"] == "ready" and "comparison failed" in rows[current]["warning"]
    assert rows[raising]["status"] == "failed" and "ValueError" in rows[raising]["reason"]
    assert len(list_workers()) == 1
    log = capfd.readouterr().err + caplog.text
    assert "failed with ValueError" in log and "outcome=retried code=worker_crashed" in log
    assert "PHANTOM" not in log and "1.2.3." not in log

    monkeypatch.setattr(scheduler, "WORKER_IDLE_TIMEOUT_SECONDS", 0)
    client.app.state.service.worklist.scheduler.index_seconds = 0
    wait_until(lambda: not list_workers())


def test_job_fails_after_crashes_timeouts_or_many_deaths_of_the_server(
    run_app, receive, block_file, monkeypatch, tmp_path
):
    series_id, jobs = (
        receive(create_series("blocks")),
        JobStore(tmp_path / "data", ""),
    )
    with run_app():
        wait_until(list_workers)
    assert not list_workers()
    [job] = jobs.list_jobs().values()
    assert (job.state, job.start_count) == ("queued", 0)  # a shutdown is not an attempt

    jobs.update_job(replace(job, start_count=scheduler.MAX_START_COUNT))
    with run_app() as client:
        assert "server stopped" in wait_for_empty_queue(client)[series_id]["reason"]
        client.post("/worklist/", json={"ids": [series_id]}).raise_for_status()
        for _ in range(scheduler.MAX_FAILURE_COUNT):
            wait_until(list_workers)
            [process] = list_workers()
            process.kill()
            wait_until(lambda process=process: not is_running(process))
        reason = wait_for_empty_queue(client)[series_id]["reason"]
        assert "signal 9" in reason and "3 times" in reason

        monkeypatch.setattr(worker, "TASK_TIMEOUT_SECONDS", 0)
        client.post("/worklist/", json={"ids": [series_id]}).raise_for_status()
        assert "did not finish" in wait_for_empty_queue(client)[series_id]["reason"]
        assert not list_workers()
