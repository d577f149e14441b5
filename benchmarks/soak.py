"""Soak test of one server: `python -m benchmarks.soak [--seconds 600] [--data DATA]`.

Concurrent clients send valid, invalid and cancelled requests. The test passes if every response
equals a single client's, memory use is stable, and the server leaves no temporary file.
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import httpx2
import psutil

from benchmarks.simulated_pairs import REAL_NODULES
from srrl_app.scan.opening import open_scan
from srrl_app.scan.phantom import write_phantom
from tests.scan.builders import (
    Volume,
    rewrite_file,
    truncate_to_half,
    write_nifti,
    write_nrrd,
    write_zip,
)
from tests.server.client_helpers import (
    post_inference,
    put_session,
    read_metric,
    start_partial_upload,
)
from tests.server.processes import run_srrl_server, wait_until

MAX_MEMORY_GROWTH = 0.05  # from the third fifth of the run, when the caches are full, to the last


@dataclass(frozen=True)
class Sample:
    image_id: str | None
    upload_path: Path | None
    point_lps: tuple[float, float, float]


def write_samples(directory, data_directory):
    """Return the samples and the path of a truncated file."""
    studies, samples = directory / "studies", []
    for earlier in (False, True):
        series = write_phantom(studies / f"phantom-{earlier}", earlier=earlier)
        samples += [Sample(series.series_uid, None, n.point_lps_mm) for n in series.nodules]
    for name, points in REAL_NODULES.items() if data_directory else ():
        scan = open_scan(shutil.copytree(data_directory / "scans" / name, studies / name))
        samples += [Sample(scan.metadata.series_uid, None, point) for point in points]

    small_phantom = write_phantom(directory / "small", slices=120, matrix=192)
    scan = open_scan(small_phantom.directory)
    volume = Volume(scan.read_hu(0, 120).astype("int16"), scan.geometry.affine)
    paths = [
        write_nifti(studies / "compressed.nii.gz", volume),
        write_nrrd(studies / "raw.nrrd", volume, encoding="raw"),
        write_zip(directory / "series.zip", small_phantom.directory),
    ]
    for nodule in small_phantom.nodules[:2]:
        samples += [Sample(name, None, nodule.point_lps_mm) for name in ("compressed", "raw")]
        samples += [Sample(None, path, nodule.point_lps_mm) for path in paths]
    return samples, rewrite_file(shutil.copy(paths[0], directory / "half.nii.gz"), truncate_to_half)


def request_nodules(http, sample, **source):
    source = source or (
        {"image": sample.image_id} if sample.image_id else {"files": {"file": sample.upload_path}}
    )
    response = post_inference(http, {"points_lps": [sample.point_lps], "outlines": True}, **source)
    return response.json().get("nodules", response.text)


class SoakClient:
    """Each action returns the actual and the expected response."""

    def __init__(self, url, seed, expected_by_sample, truncated_path):
        self._url, self._expected, self._truncated_path = url, expected_by_sample, truncated_path
        self._http = httpx2.Client(base_url=url, timeout=300)
        self._random = random.Random(seed)
        self._stored_samples = [sample for sample in expected_by_sample if sample.image_id]
        self._upload_samples = [sample for sample in expected_by_sample if sample.upload_path]

    def run_until(self, deadline):
        weight_by_action = {
            ("click", self._score_stored_scan): 12,
            ("upload", self._score_upload): 2,
            ("session", self._score_session): 1,
            ("bad", self._send_invalid_request): 3,
            ("abandon", self._cancel_request): 2,
        }
        actions, weights = zip(*weight_by_action.items(), strict=True)
        counts = Counter()
        while time.monotonic() < deadline:
            [(label, action)] = self._random.choices(actions, weights)
            actual, expected = action()
            counts[label] += 1
            if actual != expected:
                counts["mismatch"] += 1
                print(f"{label}: expected {expected!s:.300}, got {actual!s:.300}")
        return counts

    def _score_stored_scan(self):
        sample = self._random.choice(self._stored_samples)
        return request_nodules(self._http, sample), self._expected[sample]

    def _score_upload(self):
        sample = self._random.choice(self._upload_samples)
        return request_nodules(self._http, sample), self._expected[sample]

    def _score_session(self):
        sample = self._random.choice(self._upload_samples)
        session_id = put_session(self._http, sample.upload_path).json()["session_id"]
        actual = request_nodules(self._http, sample, session_id=session_id)
        self._http.delete(f"/session/{session_id}").raise_for_status()
        return actual, self._expected[sample]

    def _send_invalid_request(self):
        sample = self._random.choice(self._stored_samples)
        click = {"points_lps": [self._upload_samples[0].point_lps]}
        expected_code, params, source = self._random.choice(
            [
                ("outside_scan", {"points_lps": [[0, 0, 9000]]}, {"image": sample.image_id}),
                ("bad_value", click | {"age": "old"}, {"image": sample.image_id}),
                ("unknown_image", click, {"image": "undefined"}),
                ("damaged_file", click, {"files": {"file": self._truncated_path}}),
            ]
        )
        return post_inference(self._http, params, **source).json().get("code"), expected_code

    def _cancel_request(self):
        """Disconnect during an upload, or before the response arrives."""
        if self._random.random() < 0.5:
            sample = self._random.choice(self._upload_samples)
            start_partial_upload(self._url, sample.upload_path)[0].close()
        else:
            http = httpx2.Client(base_url=self._url, timeout=0.02, verify=False)
            with http, suppress(httpx2.TimeoutException):
                request_nodules(http, self._random.choice(list(self._expected)))
        return None, None


def run_soak_test(directory, client_count, seconds, data_directory):
    """Print the measurements, and return whether the test passed."""
    samples, truncated_path = write_samples(directory, data_directory)
    temporary_directory = directory / "temp"
    temporary_directory.mkdir()
    env = {"TMPDIR": temporary_directory}
    with run_srrl_server(directory, "--studies", directory / "studies", env=env) as server:
        http = httpx2.Client(base_url=server.url, timeout=300)
        expected = {sample: request_nodules(http, sample) for sample in samples}
        assert all(isinstance(nodules, list) for nodules in expected.values()), expected
        process, memory_mb = psutil.Process(server.process.pid), []
        deadline = time.monotonic() + seconds
        with ThreadPoolExecutor(client_count) as executor:
            futures = []
            for seed in range(client_count):
                client = SoakClient(server.url, seed, expected, truncated_path)
                futures.append(executor.submit(client.run_until, deadline))
            while time.monotonic() < deadline:
                memory_mb.append(process.memory_info().rss / 1e6)
                time.sleep(0.25)
        counts = sum((future.result() for future in futures), Counter())
        wait_until(lambda: read_metric(http, "srrl_open_requests") == 0)
        file_count = len(list(temporary_directory.iterdir()))
        error_count = server.log.count("ERROR")

    window = len(memory_mb) // 5
    medians_mb = [median(memory_mb[n * window : (n + 1) * window]) for n in range(5)]
    mismatch_count = counts.pop("mismatch", 0)
    scan_count = len({sample.image_id or sample.upload_path for sample in samples})
    print(f"{client_count} clients for {seconds} s on {scan_count} scans")
    print(", ".join(f"{count} {label}" for label, count in sorted(counts.items())))
    print(
        f"Wrong answers: {mismatch_count}. Faults in the log: {error_count}. "
        f"Temporary files: {file_count}."
    )
    print("Memory in each fifth, MB:", *(f"{mb:.0f}" for mb in medians_mb))
    print(f"Peak memory: {max(memory_mb):.0f} MB")
    is_memory_stable = medians_mb[4] <= medians_mb[2] * (1 + MAX_MEMORY_GROWTH)
    return is_memory_stable and not (mismatch_count or error_count or file_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--data", type=Path, help="the public data directory, for its real scans")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        has_passed = run_soak_test(Path(directory), options.clients, options.seconds, options.data)
    print("Passed" if has_passed else "FAILED")
    sys.exit(not has_passed)


if __name__ == "__main__":
    main()
