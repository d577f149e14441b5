"""Measure elapsed time, and format it as a row of a Markdown table."""

import subprocess
import sys
import time
from statistics import median

import psutil

TABLE_HEADER = "| Job | SRRL | Compared with | Ratio | Target | |\n|---|---|---|---|---|---|"


def time_call(function, *arguments):
    """Return the wall-clock duration in seconds."""
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def run_python(*arguments):
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def time_srrl_command(*arguments):
    return time_call(run_python, "-m", "srrl_app", *arguments)


def wait_until_idle(server):
    """The server prefetches slices after a click, which would slow the next measurement."""
    process = psutil.Process(server.process.pid)
    while process.cpu_percent(0.25) > 10:
        pass


def format_duration(seconds):
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.2f} s"


def format_row(label, measurement, reference="", ratio="", target="", is_met=None):
    status = {None: "", True: "met", False: "MISSED"}[is_met]
    return f"| {label} | {measurement} | {reference} | {ratio} | {target} | {status} |"


def format_speedup_row(label, times, reference_times, min_speedup=None, reference_name="baseline"):
    seconds, reference_seconds = median(times), median(reference_times)
    speedup = reference_seconds / seconds
    reference = f"{reference_name} {format_duration(reference_seconds)}"
    target = (f"{min_speedup}x", speedup >= min_speedup) if min_speedup else ()
    return format_row(label, format_duration(seconds), reference, f"{speedup:.1f}x", *target)


def format_limit_row(label, seconds, max_seconds):
    target = f"under {format_duration(max_seconds)}"
    return format_row(label, format_duration(seconds), target=target, is_met=seconds < max_seconds)
