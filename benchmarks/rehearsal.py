"""Run the paper's recipe at the paper's cohort size: train, evaluate, and score through REST.

    python -m benchmarks.rehearsal DATA OUT

The cohort is simulated, so the results test the pipeline and are not clinical evidence.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pandas as pd

from benchmarks.simulated_cohort import TEST_FOLD, simulate_cohort
from tests.server.processes import run_srrl_server

NARROW_CONFIG = Path(__file__).with_suffix(".toml")
_MAX_AUC_DEFICIT, _MAX_MINUTES, _MAX_MEMORY_GB = 0.03, 60, 4


@dataclass(frozen=True)
class CohortSize:
    """The defaults are the paper's, except that the NLST table has only 330 cancers."""

    person_count: int = 1951
    test_person_count: int = 547
    cancer_count: int = 330


def run_rehearsal(
    data_directory: Path, output_directory: Path, size: CohortSize, config: Path
) -> dict:
    cohort = simulate_cohort(data_directory, output_directory, **vars(size))
    bundle, report_directory = output_directory / "rehearsal", output_directory / "report"
    training_options = ["--out", bundle, "--test-fold", TEST_FOLD, "--config", config]
    costs = {
        "train": _measure_command("train", cohort, *training_options),
        "evaluate": _measure_command(
            "evaluate", cohort, "--model", bundle, "--out", report_directory
        ),
    }
    report = json.loads((report_directory / "report.json").read_text())
    return {
        "cohort": report["cohort"],
        "tested": report["tested"],
        "auc": report["auc"],
        "costs": costs,
        "click": _score_through_server(cohort, bundle, report_directory),
    }


def list_missed_targets(metrics: dict) -> list[str]:
    costs, aucs, click = metrics["costs"].values(), metrics["auc"]["baseline"], metrics["click"]
    targets = {
        "AUC": aucs["rehearsal"]["value"] >= aucs["size"]["value"] - _MAX_AUC_DEFICIT,
        "time": sum(cost["wall_minutes"] for cost in costs) < _MAX_MINUTES,
        "memory": max(cost["peak_gb"] for cost in costs) < _MAX_MEMORY_GB,
        "click": abs(click["served_score"] - click["reported_score"]) < 1e-3,
    }
    return [name for name, is_met in targets.items() if not is_met]


def _measure_command(*arguments: object) -> dict:
    start_time = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "srrl_app", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return {
        "wall_minutes": (time.monotonic() - start_time) / 60,
        "cpu_minutes": (usage.ru_utime + usage.ru_stime) / 60,
        "peak_gb": usage.ru_maxrss * 1024 / 1e9,
    }


def _score_through_server(cohort: Path, bundle: Path, report_directory: Path) -> dict:
    """Upload the test scan with the highest score, and return the served and reported scores."""
    scores = pd.read_csv(report_directory / "report-scores.csv").dropna(subset="score")
    reported = scores.loc[scores.score.idxmax()]
    screen = pd.read_csv(cohort).iloc[reported.row - 2]  # the header is row 1
    given = screen[["age", "sex", "long_axis_mm"]].to_dict()
    params = {"points_lps": [[screen.x, screen.y, screen.z]], **given}
    scan_path = cohort.parent / screen.scan
    with run_srrl_server(bundle.parent, "--model", bundle) as server:
        response = httpx2.post(
            f"{server.url}/infer/srrl?output=json",
            data={"params": json.dumps(params)},
            files={"file": (scan_path.name, scan_path.read_bytes())},
            timeout=120,
        )
    body = response.raise_for_status().json()
    return {
        "model": body["model"]["name"],
        "served_score": body["nodules"][0]["score"],
        "reported_score": float(reported.score),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the public data directory")
    parser.add_argument("out", type=Path, help="a new directory, with 4 GB of free space")
    parser.add_argument("--config", type=Path, default=NARROW_CONFIG)
    arguments = parser.parse_args()
    metrics = run_rehearsal(arguments.data, arguments.out, CohortSize(), arguments.config)
    print(json.dumps(metrics, indent=1))
    if missed_targets := list_missed_targets(metrics):
        sys.exit(f"Missed: {', '.join(missed_targets)}")


if __name__ == "__main__":
    main()
