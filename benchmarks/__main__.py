"""Time SRRL and the baseline side by side, and print the ratios.

    SRRL_DATA=... python -m benchmarks [SECTION ...]

Run it on an idle machine. `archive` needs Orthanc and tests/system/setup/monailabel-server.sh.
`detection` needs torchvision, for RetinaNet, and GNU time.
"""

import argparse
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed import clicks, commands, detection, features, reads, receiver, worklist
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import TABLE_HEADER
from srrl_app.cores import get_cpu_count

SECTIONS = {
    "clicks": clicks.time_directory_clicks,
    "archive": clicks.time_dicomweb_clicks,
    "large": clicks.time_large_scans,
    "clients": clicks.time_concurrent_clients,
    "reads": reads.time_saved_reads,
    "detection": detection.time_detection,
    "worklist": worklist.time_worklist,
    "receiver": receiver.time_receiving,
    "command": commands.time_score_command,
    "batch": commands.time_scan_batches,
    "table": commands.time_measurement_batch,
    "exports": features.time_prior_and_exports,
    "training": features.time_training_and_evaluation,
}


def read_cpu_model():
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "sections", nargs="*", choices=SECTIONS, metavar="SECTION", help="%(choices)s"
    )
    parser.add_argument("--repeats", type=int, default=3, help="runs per median")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="cache the phantoms in DIR")
    arguments = parser.parse_args()
    if "SRRL_DATA" not in os.environ:
        parser.error("set SRRL_DATA to the public data directory (see docs/data.md)")

    start_time = time.monotonic()
    print(f"{read_cpu_model()}, {get_cpu_count()} cores, Python {platform.python_version()}\n")
    print(TABLE_HEADER)
    with tempfile.TemporaryDirectory(prefix="srrl-benchmarks-") as root_directory:
        for name in arguments.sections or SECTIONS:
            with tempfile.TemporaryDirectory(dir=root_directory) as work_directory:
                inputs = Inputs(
                    Path(os.environ["SRRL_DATA"]).resolve(),
                    (arguments.keep or Path(root_directory)).resolve(),
                    Path(work_directory),
                    arguments.repeats,
                )
                for row in SECTIONS[name](inputs):
                    print(row, flush=True)
            print(f"{name}: done at {time.monotonic() - start_time:.0f} s", file=sys.stderr)
    print(f"\nMedians of {arguments.repeats}, but for batches of scans, exports and training.")


if __name__ == "__main__":
    main()
