"""Prior matching on simulated pairs: `python -m benchmarks.prior_matching DATA`.

The matching thresholds were tuned on seeds below 100, so the default seeds are held out.
"""

import argparse
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.simulated_pairs import REAL_NODULES, SIMULATED_CHANGES, SimulatedNodule, Simulator
from srrl_app.scoring.result import Query, Result
from srrl_app.scoring.scorer import Scorer
from srrl_app.spatial.affine import as_point

Trial = tuple[SimulatedNodule, Result]
_MAX_CLICK_OFFSET_MM = 1.0  # along each axis
_OTHER_PATIENT_CLICK_COUNT = 2
_OTHER_PATIENT_LABEL = "stranger"


def run_trials(data_directory: Path, scorer: Scorer, seeds: range) -> Iterator[Trial]:
    """Score every nodule against its own prior, and a subset against the other patient's."""
    simulators = [Simulator(data_directory, name, scorer.segment_nodule) for name in REAL_NODULES]
    for seed in seeds:
        rng = np.random.default_rng(seed)
        pairs = [each.simulate_pair(seed + 10_000 * n) for n, each in enumerate(simulators)]
        for (scan, prior, nodules), (_, other_prior, _) in zip(pairs, pairs[::-1], strict=True):
            offsets_mm = rng.uniform(-_MAX_CLICK_OFFSET_MM, _MAX_CLICK_OFFSET_MM, (len(nodules), 3))
            clicks = [nodule.point_lps for nodule in nodules] + offsets_mm
            queries = [Query(as_point(click)) for click in clicks]
            yield from zip(nodules, scorer.score(scan, queries, prior), strict=True)

            # Simulate a scan filed under the wrong patient, which passes the patient ID check.
            original_metadata, other_prior.metadata = other_prior.metadata, prior.metadata
            results = scorer.score(scan, queries[-_OTHER_PATIENT_CLICK_COUNT:], other_prior)
            other_prior.metadata = original_metadata
            for nodule, result in zip(nodules[-_OTHER_PATIENT_CLICK_COUNT:], results, strict=True):
                yield replace(nodule, change=_OTHER_PATIENT_LABEL), result


def is_matched(nodule: SimulatedNodule, result: Result) -> bool:
    if result.prior_match != "matched":
        return False
    return math.dist(result.case.prior_point_lps, nodule.prior_point_lps) <= 3


def is_within_1_mm(_: SimulatedNodule, result: Result) -> bool:
    return abs(result.case.long_axis_mm - result.case.prior_long_axis_mm) <= 1 + 1e-9


def is_within_15_percent(_: SimulatedNodule, result: Result) -> bool:
    return abs(result.volume_change_percent) <= 15


def summarize_trials(all_trials: Sequence[Trial]) -> Iterator[str]:
    trials = [(nodule, result) for nodule, result in all_trials if result.outline is not None]
    yield f"Outlined on today's scan: {len(trials)} of {len(all_trials)} clicks. Among those:"
    present = [(n, r) for n, r in trials if n.change in ("unchanged", "grown")]
    unchanged = [
        (n, r) for n, r in trials if n.change == "unchanged" and r.prior_match == "matched"
    ]
    yield _format_rate("On both scans, matched within 3 mm", present, is_matched)
    yield _format_rate("Unchanged and matched, long axis within 1 mm", unchanged, is_within_1_mm)
    yield _format_rate("Unchanged and matched, volume within 15%", unchanged, is_within_15_percent)
    for label in (*SIMULATED_CHANGES, _OTHER_PATIENT_LABEL):
        counts = Counter(r.change or "unknown" for n, r in trials if n.change == label)
        yield f"{label}: " + ", ".join(f"{n} {change}" for change, n in counts.most_common())


def _format_rate(
    label: str, trials: Sequence[Trial], predicate: Callable[[SimulatedNodule, Result], bool]
) -> str:
    count = sum(predicate(*trial) for trial in trials)
    return f"{label}: {count} of {len(trials)} ({count / max(len(trials), 1):.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the public data directory: see docs/data.md")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=10, help="each seed gives one pair per scan")
    arguments = parser.parse_args()
    scorer = Scorer.load(arguments.model)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    print(*summarize_trials(list(run_trials(arguments.data, scorer, seeds))), sep="\n")


if __name__ == "__main__":
    main()
