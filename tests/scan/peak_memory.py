"""Measures the memory that reading a scan takes, in a new process.

`tracemalloc` misses `mmap` and C allocations, and the resident set size misses untouched pages,
so the result is the larger of the two. In the test process, freed heap would hide any growth.
"""

import json
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import imagecodecs
import isal.igzip_lib  # noqa: F401

from srrl_app.errors import SrrlError
from srrl_app.scan import zip_members  # noqa: F401
from srrl_app.scan.opening import open_scan
from srrl_app.scan.volumes import voxels


def measure_peak_memory(path, max_in_memory_bytes=voxels.MAX_IN_MEMORY_BYTES):
    """Return the peak growth in MiB from reading 20 slices, and the error code or None."""
    command = [sys.executable, "-m", __spec__.name, path, str(max_in_memory_bytes)]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))


def read_status_bytes(key):
    return 1024 * int(re.search(rf"{key}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1])


def main(path, max_in_memory_bytes):
    voxels.MAX_IN_MEMORY_BYTES = int(max_in_memory_bytes)
    imagecodecs.jpegls_version()  # loads the codec before the measurement
    initial_bytes, code = read_status_bytes("VmRSS"), None
    tracemalloc.start()
    try:
        open_scan(Path(path)).read_hu(0, 20)
    except SrrlError as error:
        code = error.code
    growth_bytes = max(
        read_status_bytes("VmHWM") - initial_bytes, tracemalloc.get_traced_memory()[1]
    )
    print(json.dumps([growth_bytes / 2**20, code]))


if __name__ == "__main__":
    main(*sys.argv[1:])
