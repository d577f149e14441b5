"""`srrl batch` with workers that log each scan that they open, and with fault injection.

A file SCAN.crash makes the worker abort. A file SCAN.stall blocks it while that file exists.
A file SCAN.detections has the arguments of `build_detections` as JSON, and replaces the detector.
"""

import builtins
import json
import os
import resource
import sys
import time
from pathlib import Path

from srrl_app.batch import isolation
from srrl_app.cli.main import main
lazy from srrl_app.batch import worker
lazy from tests.detection.fixed import build_detections, patch_detector

REPOSITORY_ROOT = Path(__file__).parents[2]
WORKER_COMMAND = [sys.executable, "-m", "tests.batch.instrumented_worker", "worker"]
BATCH_COMMAND = [sys.executable, "-m", "tests.batch.instrumented_worker", "batch"]


def dask_setup(_worker):
    """The hook of `dask worker --preload`."""
    isolation.WORKER_COMMAND = WORKER_COMMAND


def read_opened_scans(directory):
    """Return (scan name, worker PID, parent PID) for each scan opened in `directory`."""
    log = directory / "opened.log"
    lines = log.read_text().splitlines() if log.exists() else []
    return [(name, int(pid), int(parent)) for name, pid, parent in map(str.split, lines)]


def read_opened_names(directory):
    return sorted(name for name, *_ in read_opened_scans(directory))


def _run_worker():
    open_scan, detections = worker.open_scan, {}

    def open_instrumented_scan(path, series):
        with (path.parent / "opened.log").open("a") as log:
            log.write(f"{path.name} {os.getpid()} {os.getppid()}\n")
        if Path(f"{path}.crash").exists():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.abort()
        while Path(f"{path}.stall").exists():
            time.sleep(0.02)
        print("output of a decoder", flush=True)
        scan = open_scan(path, series)
        if (detections_path := Path(f"{path}.detections")).exists():
            detections[id(scan)] = build_detections(*json.loads(detections_path.read_text()))
            patch_detector(builtins, lambda searched: detections[id(searched)])
        return scan

    worker.open_scan = open_instrumented_scan
    worker.main()


if __name__ == "__main__":
    if sys.argv[1] == "worker":
        _run_worker()
    else:
        dask_setup(None)
        sys.exit(main(sys.argv[1:]))
