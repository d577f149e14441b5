"""Time clicks during background searches, and `GET /worklist/` with many series."""

import json
import sqlite3
import time
from contextlib import closing
from statistics import median, quantiles

import httpx2

from benchmarks.speed.clicks import ClickClient
from benchmarks.speed.timing import format_duration, format_row, time_call, wait_until_idle
from srrl_app.reads.store import ReadStore
from srrl_app.receiver.storage import InstanceStore
from srrl_app.server.worklist.catalog import Series
from srrl_app.server.worklist.jobs import JobStore, Priority
from tests.server.client_helpers import read_metric
from tests.server.processes import run_srrl_server, wait_until

CLICK_COUNT, SERIES_COUNT, QUEUED_COPY_COUNT, SAMPLE_COUNT = 40, 10_000, 3, 9
PAUSES_SECONDS = {"Clicks 0.3 s apart": 0.3, "Clicks with no pause": 0}
MAX_SLOWDOWN = 2


def time_worklist(inputs):
    yield from time_clicks_during_searches(inputs)
    yield from time_long_worklist(inputs)


def time_clicks_during_searches(inputs):
    studies, phantom = inputs.work_directory / "studies", inputs.prepare_phantom(300)
    clicked = inputs.prepare_lidc_scan().link_files(studies / "lidc")
    inputs.prepare_phantom(300, earlier=True).link_files(studies / "prior")
    ids = [phantom.copy_with_new_id(studies / str(n)).image_id for n in range(QUEUED_COPY_COUNT)]
    with run_srrl_server(inputs.work_directory, "--studies", studies) as server:
        client = ClickClient(server)
        client.time_later_clicks(clicked, 3)
        wait_until_idle(server)

        def count_queued_series():
            return read_metric(client.http, "srrl_queued_series")

        def search_series(series_ids):
            client.http.post("/worklist/", json={"ids": series_ids}).raise_for_status()
            wait_until(lambda: count_queued_series() == 0, 600)

        def time_clicks(pause_seconds, keeps_queue_full):
            times = []
            for n in range(CLICK_COUNT):
                if keeps_queue_full and count_queued_series() < 2:
                    client.http.post("/worklist/", json={"ids": ids}).raise_for_status()
                time.sleep(pause_seconds)
                point = clicked.points[n % len(clicked.points)]
                times.append(client.time_click(clicked.image_id, point))
            return times

        idle_times = {label: time_clicks(pause, False) for label, pause in PAUSES_SECONDS.items()}
        for label, series_id in (("starting the worker", ids[0]), ("a running worker", ids[1])):
            seconds = time_call(search_series, [series_id])
            yield format_row(f"300 slices and a prior, with {label}", format_duration(seconds))
        for label, pause_seconds in PAUSES_SECONDS.items():
            yield from format_slowdown_rows(
                label, time_clicks(pause_seconds, True), idle_times[label]
            )
        rows = client.http.get("/worklist/").json()["series"]
        assert {row["status"] for row in rows} <= {"queued", "ready"}, rows


def format_slowdown_rows(label, times, idle_times):
    statistics = {"median": median, "90th percentile": lambda values: quantiles(values, n=10)[-1]}
    for name, compute in statistics.items():
        seconds, idle_seconds = compute(times), compute(idle_times)
        ratio = seconds / idle_seconds
        yield format_row(
            f"{label} during a search, {name}",
            format_duration(seconds),
            f"idle {format_duration(idle_seconds)}",
            f"{ratio:.2f}x",
            f"under {MAX_SLOWDOWN}x",
            ratio <= MAX_SLOWDOWN,
        )


def write_simulated_series(data_directory):
    """Write the index rows, jobs and summaries of searched series, two a patient, with no files."""
    reads, store, jobs = (
        ReadStore(data_directory),
        InstanceStore(data_directory),
        JobStore(data_directory, ""),
    )
    store.recover_transfers()
    uids = [f"2.25.{n}" for n in range(SERIES_COUNT)]
    with closing(sqlite3.connect(store.directory / "index.sqlite3")) as connection, connection:
        for n, uid in enumerate(uids):
            tags = {
                "PatientID": f"P{n // 2}",
                "PatientName": f"Simulated^{n // 2}",
                "StudyDate": f"{2024 + n % 2}{n % 12 + 1:02}15",
                "StudyInstanceUID": f"{uid}.1",
                "SeriesDescription": "Chest",
            }
            connection.execute(
                """INSERT INTO series (uid, generation, patient_id, tags, instance_count,
                received_at, transfer) VALUES (?, ?, ?, ?, 300, ?, 'released')""",
                (uid, uid, tags["PatientID"], json.dumps(tags), time.time()),
            )
    series = [Series(s.series_uid, s.metadata, 300, s.version, True) for s in store.list_series()]
    jobs.queue_series(series, Priority.NORMAL)
    with closing(sqlite3.connect(jobs.path)) as connection, connection:
        connection.executemany(
            """UPDATE jobs SET state = 'searched', prior_keys = ?
            WHERE source = '' AND series_id = ?""",
            [(json.dumps([f"{uids[n - n % 2]}:300"]), uid) for n, uid in enumerate(uids)],
        )
    with reads.database.open_transaction() as connection:
        connection.executemany(
            """INSERT INTO summaries (series_id, is_searched, candidate_count, undecided_count,
            highest_tier) VALUES (?, 1, 3, 3, 'low')""",
            [[uid] for uid in uids],
        )


def time_long_worklist(inputs):
    data_directory = inputs.work_directory / "long-worklist"
    write_simulated_series(data_directory)
    with (
        run_srrl_server(inputs.work_directory, "--data-dir", data_directory) as server,
        httpx2.Client(base_url=server.url, timeout=60) as client,
    ):
        wait_until_idle(server)
        rows = client.get("/worklist/").json()["series"]
        assert [row["status"] for row in rows] == ["ready"] * SERIES_COUNT
        for query in ("", "?limit=100", "?search=P1234"):
            times = [time_call(client.get, f"/worklist/{query}") for _ in range(SAMPLE_COUNT)]
            label = f"`GET /worklist/{query}`, {SERIES_COUNT:,} simulated series"
            yield format_row(label, format_duration(median(times)))
