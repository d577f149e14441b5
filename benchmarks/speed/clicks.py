"""Time clicks on a running server. SRRL is timed over HTTP, the baseline as a warm call."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import httpx2
import numpy as np

from benchmarks.speed.timing import (
    format_duration,
    format_limit_row,
    format_row,
    format_speedup_row,
    time_call,
    wait_until_idle,
)
from tests.server.processes import find_free_port, run_server_process, run_srrl_server
from tests.system.orthanc import run_orthanc
lazy from benchmarks import baseline

CLIENT_COUNT, LOAD_SECONDS, LATER_CLICK_COUNT = 8, 4, 20
SMALL_SLICE_COUNT, LARGE_SLICE_COUNT = 200, 2000


class ClickClient:
    """Requests the outline and all results. Random jitter makes every point distinct."""

    def __init__(self, server, seed=0):
        self.http = httpx2.Client(base_url=server.url, timeout=300)
        self._rng = np.random.default_rng(seed)

    def time_click(self, image_id, point):
        point = (point + self._rng.uniform(-1.5, 1.5, 3)).tolist()
        form = {"params": json.dumps({"points_lps": [point], "outlines": True})}
        start_time = time.perf_counter()
        response = self.http.post(f"/infer/srrl?image={image_id}&output=json", data=form)
        seconds = time.perf_counter() - start_time
        assert response.status_code == 200, response.text
        return seconds

    def time_first_click(self, sample):
        return self.time_click(sample.image_id, sample.points[0])

    def time_later_clicks(self, sample, count=LATER_CLICK_COUNT):
        image_id, points = sample.image_id, sample.points
        return [self.time_click(image_id, points[(n + 1) % len(points)]) for n in range(count)]


def _copy_samples(samples, directory, copy_count):
    return [
        [sample.copy_with_new_id(directory / f"{index}-{n}") for n in range(copy_count)]
        for index, sample in enumerate(samples)
    ]


def time_directory_clicks(inputs):
    network, studies = baseline.build_resnet18(), inputs.work_directory / "studies"
    copies = _copy_samples(inputs.prepare_typical_scans(), studies, inputs.repeat_count + 1)
    with run_srrl_server(inputs.work_directory, "--studies", studies) as server:
        client = ClickClient(server)
        for warmup, *samples in copies:
            client.time_first_click(warmup)
            baseline.score_point(network, warmup.path, warmup.points[0])
            first_times, later_times, baseline_times = [], [], []
            for sample in samples:
                wait_until_idle(server)
                baseline_times.append(
                    time_call(baseline.score_point, network, sample.path, sample.points[0])
                )
                first_times.append(client.time_first_click(sample))
                later_times += client.time_later_clicks(sample, 4)  # during the prefetch
            label, min_speedup = f"First click: {warmup.label}", 2 if warmup.path.is_dir() else 1.5
            yield format_speedup_row(label, first_times, baseline_times, min_speedup)
            yield format_speedup_row("Later clicks on it", later_times, baseline_times, 5)
            yield format_limit_row("Later clicks on it", median(later_times), 0.05)


def time_dicomweb_clicks(inputs):
    cache = Path(os.environ.get("SRRL_SYSTEM_CACHE") or Path.home() / ".cache" / "srrl-system")
    executable = cache / "monailabel-server" / "bin" / "monailabel"
    assert executable.exists(), "run tests/system/setup/monailabel-server.sh"
    scans, directory = [inputs.prepare_lidc_scan(), inputs.get_nlst_scan()], inputs.work_directory
    copies = _copy_samples(scans, directory, inputs.repeat_count + 1)
    with run_orthanc(directory) as archive:
        for samples in copies:
            for sample in samples:
                archive.load(sample.path)
        with (
            run_srrl_server(directory, "--studies", archive.dicomweb_url) as server,
            _run_stock_server(executable, archive.dicomweb_url, directory) as stock_server,
        ):
            clients = ClickClient(server), ClickClient(stock_server)
            for samples in copies:
                first_times, later_times = ([], []), ([], [])
                for sample in samples:
                    for index, client in enumerate(clients):
                        wait_until_idle(server)
                        first_times[index].append(client.time_first_click(sample))
                        later_times[index].extend(client.time_later_clicks(sample, 2))
                label = f"First click through DICOMweb: {samples[0].label}"
                warm_times = [times[1:] for times in first_times]
                yield format_speedup_row(label, *warm_times, 10, "stock server")
                yield format_speedup_row("Later clicks on it", *later_times, None, "stock server")


def _run_stock_server(executable, studies, directory):
    port, app = find_free_port(), Path(__file__).parents[2] / "apps" / "srrl"
    options = ["--app", app, "--studies", studies, "--host", "127.0.0.1", "--port", port]
    # The stock server caches series under HOME, so each run needs an empty one.
    env = {"HOME": directory, "PATH": f"{executable.parent}{os.pathsep}{os.environ['PATH']}"}
    command = [executable, "start_server", *options]
    return run_server_process(command, port, directory / "stock.log", env)


def time_large_scans(inputs):
    for convert in (lambda sample: sample, inputs.convert_to_nifti):
        later_seconds = []
        for slice_count in (SMALL_SLICE_COUNT, LARGE_SLICE_COUNT):
            studies = inputs.choose_unused_path("studies")
            sample = convert(inputs.prepare_phantom(slice_count)).link_files(studies / "scan")
            with run_srrl_server(inputs.work_directory, "--studies", studies) as server:
                client = ClickClient(server)
                wait_until_idle(server)
                first_seconds = client.time_first_click(sample)
                wait_until_idle(server)
                later_seconds.append(median(client.time_later_clicks(sample)))
                peak_gb = _read_peak_memory_bytes(server.process.pid) / 1e9
        small_seconds, large_seconds = later_seconds
        yield format_row(f"First click: {sample.label}", format_duration(first_seconds))
        yield format_row(
            "Server's peak memory with it",
            f"{peak_gb:.2f} GB",
            target="under 1 GB",
            is_met=peak_gb < 1,
        )
        yield format_row(
            "Later clicks on it",
            format_duration(large_seconds),
            reference=f"{SMALL_SLICE_COUNT} slices {format_duration(small_seconds)}",
            ratio=f"{large_seconds / small_seconds:.1f}x the time",
            target="2x at most",
            is_met=large_seconds <= 2 * small_seconds,
        )


def _read_peak_memory_bytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def time_concurrent_clients(inputs):
    sample = inputs.prepare_lidc_scan()
    with run_srrl_server(inputs.work_directory, "--studies", sample.path) as server:
        ClickClient(server).time_later_clicks(sample)  # warm-up
        wait_until_idle(server)
        single_rate, _ = _measure_throughput(server, sample, 1)
        rate, info_times = _measure_throughput(server, sample, CLIENT_COUNT)
    yield format_row(
        f"{CLIENT_COUNT} clients at once",
        f"{rate:.0f} clicks/s",
        reference=f"one client {single_rate:.0f}/s",
        ratio=f"{rate / single_rate:.2f}x",
        target="1x",
        is_met=rate >= single_rate,
    )
    label = f"`/info/` meanwhile, slowest of {len(info_times)}"
    yield format_limit_row(label, max(info_times), 0.05)


def _measure_throughput(server, sample, client_count):
    """Return the clicks per second, and the latencies of concurrent `/info/` requests."""
    image_id, clients = sample.image_id, [ClickClient(server, seed) for seed in range(client_count)]
    info_client, info_times = ClickClient(server).http, []
    start_time = time.perf_counter()

    def click_until_deadline(client):
        click_count = 0
        while time.perf_counter() < start_time + LOAD_SECONDS:
            client.time_click(image_id, sample.points[click_count % len(sample.points)])
            click_count += 1
        return click_count

    with ThreadPoolExecutor(client_count) as executor:
        click_counts = executor.map(click_until_deadline, clients)
        while time.perf_counter() < start_time + LOAD_SECONDS:
            info_times.append(time_call(lambda: info_client.get("/info/").raise_for_status()))
            time.sleep(0.05)
        return sum(click_counts) / (time.perf_counter() - start_time), info_times
