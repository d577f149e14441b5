"""Time edits and the opening of a saved read with ten nodules, over HTTP."""

import sqlite3
import time
import uuid
from contextlib import closing, contextmanager
from dataclasses import replace
from statistics import median
from unittest.mock import patch

import httpx2
import numpy as np

from benchmarks.speed.inputs import LIDC_POINTS
from benchmarks.speed.timing import format_limit_row, format_row, time_call, wait_until_idle
from srrl_app.reads.database import FILE_NAME
from srrl_app.scan.phantom import series, write_phantom
from srrl_app.scan.phantom.renderer import PhantomNodule
from tests.reads.helpers import Reader, list_points
from tests.server.processes import run_srrl_server
from tests.system.orthanc import run_orthanc

STORED_READ_COUNT, SAMPLE_COUNT = 100_000, 15
EDIT_SECONDS, OPEN_SECONDS = 0.15, 0.3
TEN_NODULES = tuple(
    PhantomNodule((x_mm, y_mm, -95.0 - 11 * n), 7.0 + n, "solid", False)
    for n, (x_mm, y_mm) in enumerate([(-78.0, 14.0), (84.0, 46.0)] * 5)
)


def write_ten_nodule_phantoms(directory, slice_count=300):
    """Return the baseline and the follow-up. Each nodule grows by 1 mm."""
    shift_mm = np.subtract(
        *(n[0].point_lps_mm for n in (series.EARLIER_NODULES, series.PHANTOM_NODULES))
    )
    earlier_nodules = tuple(
        replace(
            n,
            point_lps_mm=tuple((n.point_lps_mm + shift_mm).tolist()),
            long_axis_mm=n.long_axis_mm - 1,
        )
        for n in TEN_NODULES
    )
    with patch.multiple(series, PHANTOM_NODULES=TEN_NODULES, EARLIER_NODULES=earlier_nodules):
        return [
            write_phantom(directory / name, earlier=name == "baseline", slices=slice_count)
            for name in ("baseline", "follow-up")
        ]


def add_stored_reads(path, source_id):
    """Copy one read to other ids, until the database has `STORED_READ_COUNT`."""
    with closing(sqlite3.connect(path)) as connection, connection:
        fingerprint, content = connection.execute(
            "SELECT fingerprint, content FROM reads JOIN revisions ON read_uid = uid "
            "WHERE series_id = ?",
            [source_id],
        ).fetchone()
        for uid in (uuid.uuid4() for _ in range(STORED_READ_COUNT)):
            row = uid.hex, f"2.25.{uid.int}", fingerprint
            connection.execute("INSERT INTO reads VALUES (?, ?, ?, 1, 1, '[]')", row)
            connection.execute("INSERT INTO revisions VALUES (?, 1, 1, ?)", (uid.hex, content))
            connection.execute("INSERT INTO voxel_digests VALUES (?, ?)", [uid.hex * 2] * 2)


def time_operations(reader):
    """Return the median seconds of each operation. No edit repeats an earlier one."""
    sizes_mm = np.random.default_rng().uniform(17, 19, SAMPLE_COUNT).tolist()
    edits = {
        "edit of one nodule": lambda n: reader.edit_mark(n % 10, long_axis_mm=sizes_mm[n]),
        "edit of the patient": lambda n: reader.params | {"age": 50 + sizes_mm[n]},
    }
    times = {
        name: [time_call(reader.save_read, build_params(n)) for n in range(SAMPLE_COUNT)]
        for name, build_params in edits.items()
    }
    times["opening"] = [time_call(open_read, reader) for _ in range(SAMPLE_COUNT)]
    return {name: median(seconds) for name, seconds in times.items()}


def open_read(reader):
    reader.read = reader.fetch_read().raise_for_status().json()
    assert reader.read["exam"]["nodule_count"] == 10


@contextmanager
def start_reader(inputs, studies, image_id):
    options = "--studies", studies, "--data-dir", inputs.work_directory / "data"
    with (
        run_srrl_server(inputs.work_directory, *options) as server,
        httpx2.Client(base_url=server.url, timeout=300) as client,
    ):
        wait_until_idle(server)
        yield server, Reader(client, image_id)


def time_reopened_read(inputs, studies, image_id):
    """Return the times of `time_operations`, and those of the first requests to a new server."""
    with start_reader(inputs, studies, image_id) as (server, reader):
        times = {"first opening after a restart": time_call(open_read, reader)}
        reader.client.post(f"/studies/{image_id}/prepare").raise_for_status()
        wait_until_idle(server)
        params = reader.edit_mark(0, long_axis_mm=16 + time.time() % 1)
        times["first edit after a restart"] = time_call(reader.save_read, params)
        reader.save_read(reader.params | {"age": 70 + time.time() % 1})
        wait_until_idle(server)
        return times | time_operations(reader)


def format_rows(label, times):
    for name, seconds in times.items():
        yield format_limit_row(
            f"{label}: {name}", seconds, OPEN_SECONDS if "opening" in name else EDIT_SECONDS
        )


def time_saved_reads(inputs):
    studies = inputs.work_directory / "studies"
    baseline, follow_up = write_ten_nodule_phantoms(studies)
    lidc = inputs.prepare_lidc_scan().link_files(studies / "lidc")
    with start_reader(inputs, studies, baseline.series_uid) as (_, reader):
        reader.mark_points(*list_points(baseline))
        reader.save_read(signed_by="Benchmark")
        reader = Reader(reader.client, follow_up.series_uid)
        seconds = time_call(reader.save_read, {"prior_scan": baseline.series_uid})
        yield format_row("Finding the ten nodules of a signed prior", f"{seconds:.1f} s")
        # This scan has three solid nodules, so seven marks are the reader's own measurements.
        points = [*LIDC_POINTS, *((-70.0, 20.0, -100.0 - 22 * n) for n in range(7))]
        values = [{}] * 3 + [{"long_axis_mm": 6, "attenuation": "solid"}] * 7
        Reader(reader.client, lidc.image_id).mark_points(*points, nodules=values)

    yield from format_rows("LIDC-IDRI-0003", time_reopened_read(inputs, studies, lidc.image_id))
    times = time_reopened_read(inputs, studies, follow_up.series_uid)
    yield from format_rows("Phantom with a prior", times)
    with run_orthanc(inputs.work_directory) as orthanc:
        orthanc.load(lidc.path)
        with start_reader(inputs, orthanc.dicomweb_url, lidc.image_id) as (_, reader):
            open_read(reader)  # stores the digest of the archive's copy
        archive_times = time_reopened_read(inputs, orthanc.dicomweb_url, lidc.image_id)
        yield from format_rows("LIDC-IDRI-0003 in Orthanc", archive_times)

    add_stored_reads(inputs.work_directory / "data" / FILE_NAME, lidc.image_id)
    for name, seconds in time_reopened_read(inputs, studies, follow_up.series_uid).items():
        ratio = seconds / times[name]
        label = f"Phantom with a prior, {STORED_READ_COUNT:,} reads: {name}"
        yield format_row(label, f"{seconds * 1000:.0f} ms", "", f"{ratio:.2f}x", "2x", ratio <= 2)
