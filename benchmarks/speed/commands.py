"""Time `srrl score` and `srrl batch` as subprocesses."""

import csv
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from statistics import median

from benchmarks.speed.timing import (
    format_limit_row,
    format_speedup_row,
    run_python,
    time_call,
    time_srrl_command,
)
from srrl_app.cores import get_cpu_count
lazy from benchmarks import baseline

BASELINE_SCRIPT = Path(__file__).parents[1] / "baseline.py"
SCANS_PER_CPU, BASELINE_SCANS_PER_CPU = 40, 6
MEASUREMENT_ROW_COUNT = 100_000


def format_at_option(point):
    return "--at={},{},{}".format(*point)


def time_score_command(inputs):
    for sample in inputs.prepare_typical_scans():
        times, baseline_times, point = [], [], sample.points[0]
        for _ in range(inputs.repeat_count):
            times.append(time_srrl_command("score", sample.path, format_at_option(point)))
            baseline_times.append(time_call(run_python, BASELINE_SCRIPT, sample.path, *point))
        yield format_speedup_row(f"`srrl score`: {sample.label}", times, baseline_times, 2)
    seconds = median(time_srrl_command("--help") for _ in range(inputs.repeat_count))
    yield format_limit_row("`srrl --help`", seconds, 0.3)


def time_scan_batches(inputs):
    """Yield the time per scan, with one point each. Start-up is excluded on both sides."""
    cpu_count, directory = get_cpu_count(), inputs.work_directory
    with ProcessPoolExecutor(cpu_count, multiprocessing.get_context("spawn")) as pool:

        def time_baseline(samples):
            return time_call(lambda: list(pool.map(_score_with_baseline, samples)))

        for index, sample in enumerate(inputs.prepare_typical_scans()):
            source = sample.link_files(directory / f"{index}-source")
            scan_count = cpu_count * (SCANS_PER_CPU + 1)
            copies = [source.link_files(directory / f"{index}-{n}") for n in range(scan_count)]
            startup_seconds = min(_time_scan_batch(copies[:cpu_count], directory) for _ in range(2))
            total_seconds = _time_scan_batch(copies, directory)
            seconds = (total_seconds - startup_seconds) / (scan_count - cpu_count)
            time_baseline(copies[: 2 * cpu_count])  # warm-up
            subset = copies[: cpu_count * BASELINE_SCANS_PER_CPU]
            baseline_seconds = time_baseline(subset) / len(subset)
            label = f"`srrl batch`, each scan: {sample.label}"
            yield format_speedup_row(label, [seconds], [baseline_seconds], 3)


@cache
def _load_single_threaded_baseline():
    baseline.torch.set_num_threads(1)
    baseline.SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    return baseline.build_resnet18()


def _score_with_baseline(sample):
    return baseline.score_point(_load_single_threaded_baseline(), sample.path, sample.points[0])


def _time_scan_batch(samples, directory):
    with (directory / "scans.csv").open("w", newline="") as file:
        rows = [(sample.path, *sample.points[0]) for sample in samples]
        csv.writer(file).writerows([("scan", "x", "y", "z"), *rows])
    return _time_batch(directory / "scans.csv", len(samples))


def _time_batch(table_path, expected_row_count):
    output_path = table_path.with_suffix(".scores.csv")
    seconds = time_srrl_command("batch", table_path, "--out", output_path)
    with output_path.open(newline="") as file:
        assert sum(row["status"] != "refused" for row in csv.DictReader(file)) == expected_row_count
    return seconds


def time_measurement_batch(inputs):
    table_path = inputs.write_screen_table(MEASUREMENT_ROW_COUNT)
    times = [_time_batch(table_path, MEASUREMENT_ROW_COUNT) for _ in range(inputs.repeat_count)]
    label = f"`srrl batch`, {MEASUREMENT_ROW_COUNT:,} rows of measurements"
    yield format_limit_row(label, median(times), 10)
