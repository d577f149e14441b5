"""Time C-STORE against DCMTK's storescp, and clicks while series arrive."""

import os
import subprocess
import time
from statistics import median

import psutil

from benchmarks.speed.clicks import ClickClient
from benchmarks.speed.timing import format_duration, format_row, wait_until_idle
from tests.server.processes import find_free_port, run_srrl_server, wait_until

SENDER_COUNT = 4
DCMTK_DIRECTORY = "/usr/bin"  # pynetdicom installs scripts with the same names
DCMTK_ENV = os.environ | {"TCP_NODELAY": "1"}  # without it, storescp waits 40 ms for each instance


def start_dcmtk(tool, *arguments):
    command = [f"{DCMTK_DIRECTORY}/{tool}", *map(str, arguments)]
    return subprocess.Popen(command, env=DCMTK_ENV, stderr=subprocess.DEVNULL)


def start_sender(port, directory):
    return start_dcmtk("storescu", "-aec", "SRRL", "+sd", "127.0.0.1", port, directory)


def time_transfers(process, port, directories):
    """Return the median instances per second of wall-clock time, and of `process`'s CPU time."""
    rates = []
    for directory in directories:
        start_time, start_cpu_seconds = time.perf_counter(), sum(process.cpu_times()[:2])
        assert start_sender(port, directory).wait() == 0
        seconds = time.perf_counter() - start_time, sum(process.cpu_times()[:2]) - start_cpu_seconds
        rates.append([len(list(directory.iterdir())) / each for each in seconds])
    return [median(column) for column in zip(*rates, strict=True)]


def time_receiving(inputs):
    work_directory, sample, port = (
        inputs.work_directory,
        inputs.prepare_lidc_scan(),
        find_free_port(),
    )
    copies = [
        sample.copy_with_new_id(work_directory / f"copy-{n}").path
        for n in range(inputs.repeat_count + SENDER_COUNT)
    ]
    timed, concurrent = copies[:-SENDER_COUNT], copies[-SENDER_COUNT:]
    (output_directory := work_directory / "storescp").mkdir()
    with start_dcmtk("storescp", "+B", "-pdu", 131072, "-od", output_directory, port) as storescp:
        try:
            wait_until(lambda: start_dcmtk("echoscu", "127.0.0.1", port).wait() == 0)
            reference_rates = time_transfers(psutil.Process(storescp.pid), port, timed)
        finally:
            storescp.terminate()

    # A server for each measurement, since a search starts 3 s after a series has arrived.
    options = "--studies", sample.path, "--dicom-port", port
    with run_srrl_server(work_directory, *options) as server:
        client = ClickClient(server)
        client.time_first_click(sample)
        wait_until_idle(server)
        idle_seconds, busy_times = median(client.time_later_clicks(sample)), []
        senders = [start_sender(port, directory) for directory in concurrent]
        while any(sender.poll() is None for sender in senders):
            busy_times += client.time_later_clicks(sample, 3)
        assert not any(sender.returncode for sender in senders)
    with run_srrl_server(work_directory, *options) as server:
        assert start_dcmtk("echoscu", "-aec", "SRRL", "127.0.0.1", port).wait() == 0
        children = psutil.Process(server.process.pid).children()
        [listener] = [c for c in children if any(s.status == "LISTEN" for s in c.net_connections())]
        rates = time_transfers(listener, port, timed)

    for unit, rate, reference in zip(("second", "CPU second"), rates, reference_rates, strict=True):
        label, ratio = f"C-STORE: instances per {unit}", f"{rate / reference:.2f}x"
        yield format_row(label, f"{rate:.0f}", f"storescp {reference:.0f}", ratio)
    ratio = median(busy_times) / idle_seconds
    yield format_row(
        f"Click while {SENDER_COUNT} senders store",
        format_duration(median(busy_times)),
        f"idle {format_duration(idle_seconds)}",
        f"{ratio:.1f}x",
        "under 2x",
        ratio < 2,
    )
