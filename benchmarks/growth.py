"""Change on simulated second scans of real nodules: `python -m benchmarks.growth DATA`.

`--fit` prints the weights for `srrl_app/clinical/repeatability.py`. Report on other folds than
those of the fit, and preferably with a model that was trained without them.
"""

import argparse
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import optimize

from benchmarks.simulated_rescans import GROWTH_MODES, LidcNodule, Rescan, read_nodule_rows
from srrl_app.clinical.repeatability import Repeatability, compute_terms
from srrl_app.scoring.joint_measurement import SegmentedScan, measure_jointly
from srrl_app.scoring.result import Query, Result
from srrl_app.scoring.scorer import Scorer
from srrl_app.spatial.affine import as_point
from srrl_app.vocabulary import Case

_SLICE_THICKNESSES_MM = (1.0, 2.0, 2.5, 3.0)
_VOLUME_RATIOS = {"Doubled": 2.0, "Up by half": 1.5}
_MAX_CLICK_OFFSET_MM = 1.0  # along each axis
_SWAP_STRIDE = 4
_LIMIT_QUANTILE = 0.995
_OPPOSITE_CHANGES = {"growing": "smaller", "smaller": "growing"}


def iter_nodules(
    lidc_directory: Path, folds: list[int], stride: int
) -> Iterator[tuple[LidcNodule, Generator]]:
    for row in read_nodule_rows(lidc_directory, folds)[::stride]:
        rng = np.random.default_rng(zlib.crc32(row["nodule_id"].encode()))
        yield LidcNodule(lidc_directory, row), rng


def simulate_pair(
    nodule: LidcNodule, rng: Generator, volume_ratio: float = 1.0, mode: str = "zoom"
) -> tuple[Rescan, Rescan]:
    """Return the current scan and the prior, each with a random slice thickness."""
    slice_mm, prior_slice_mm = rng.choice(_SLICE_THICKNESSES_MM, 2).tolist()
    current = nodule.simulate_rescan(rng, slice_mm, volume_ratio, mode)
    return current, nodule.simulate_rescan(rng, prior_slice_mm)


def fit_repeatability(
    scorer: Scorer, nodules: Iterable[tuple[LidcNodule, Generator]]
) -> tuple[Repeatability, int]:
    """Fit the mean absolute error, scale it to `_LIMIT_QUANTILE`, and return the pair count too."""
    terms, errors = [], []
    for nodule, rng in nodules:
        pair = [
            SegmentedScan(scan, scorer.segment_nodule(scan, point_lps))
            for scan, point_lps in simulate_pair(nodule, rng)
        ]
        if all(each.segmentation.is_nodule for each in pair):
            joint = measure_jointly(*pair, scorer.segment_nodule)
            terms.append(compute_terms(joint.mean_volume_mm3, joint.slice_mm))
            errors.append(abs(joint.log_volume_ratio))
    weights, _ = optimize.nnls(terms, errors)
    weights *= np.quantile(errors / (terms @ weights), _LIMIT_QUANTILE)
    return Repeatability(*weights.round(3).tolist()), len(errors)


def run_trials(
    scorer: Scorer, nodules: Iterable[tuple[LidcNodule, Generator]], has_prior_point: bool
) -> Iterator[tuple[str, Result]]:
    def score_pair(current: Rescan, prior: Rescan) -> Result:
        click_lps = current.point_lps + rng.uniform(-1, 1, 3) * _MAX_CLICK_OFFSET_MM
        prior_point_lps = prior.point_lps if has_prior_point else None
        given = Case(days_since_prior=365, prior_point_lps=prior_point_lps)
        return scorer.score(current.scan, [Query(as_point(click_lps), given)], prior.scan)[0]

    for index, (nodule, rng) in enumerate(nodules):
        pair = [Rescan(nodule.scan, nodule.point_lps), nodule.simulate_rescan(rng, 2.5)]
        yield "Unchanged, 1 and 2.5 mm", score_pair(*pair[:: 1 if index % 2 else -1])
        yield "Unchanged, 1 to 3 mm", score_pair(*simulate_pair(nodule, rng))
        mode = GROWTH_MODES[index % len(GROWTH_MODES)]
        for label, volume_ratio in _VOLUME_RATIOS.items():
            pair = simulate_pair(nodule, rng, volume_ratio, mode)
            yield f"{label}: {mode}", score_pair(*pair)
        if index % _SWAP_STRIDE == 0:
            yield "Swapped", score_pair(*pair[::-1])


def summarize_trials(trials: Iterable[tuple[str, Result]]) -> Iterator[str]:
    """A click without an outline is counted as `no_nodule`, and stays in the denominator."""
    results_by_label, previous, swap_counts = defaultdict(list), None, Counter()
    for label, result in trials:
        if label == "Swapped":
            expected = _OPPOSITE_CHANGES.get(previous.change, previous.change)
            if result.size_change_mm is None or previous.size_change_mm is None:
                swap_counts["not measured in both directions"] += 1
            else:
                swap_counts["opposite or equal" if result.change == expected else "other"] += 1
        else:
            for key in dict.fromkeys((label.partition(":")[0], label)):
                results_by_label[key].append(result)
        previous = result
    for label, results in sorted(results_by_label.items()):
        percents = [r.volume_change_percent for r in results if r.volume_change_percent is not None]
        quantiles = np.quantile(percents or [math.nan], (0.025, 0.5, 0.975))
        yield f"{label}: {_format_counts(Counter(map(_get_outcome, results)))}"
        yield "    volume {1:+.0f}% (95% within {0:+.0f}% to {2:+.0f}%)".format(*quantiles)
    yield f"Up by half, with the scans swapped: {_format_counts(swap_counts)}"


def _get_outcome(result: Result) -> str:
    if result.change or result.prior_match is None:
        return result.change or result.code or result.status
    return "doubtful" if result.prior_match == "doubtful" else "indeterminate"


def _format_counts(counts: Counter) -> str:
    total = counts.total()
    parts = [f"{name} {count} ({count / total:.1%})" for name, count in counts.most_common()]
    return f"{', '.join(parts)} of {total}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the public data directory: see docs/data.md")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--fit", action="store_true", help="fit the repeatability")
    parser.add_argument("--folds", type=int, nargs="+", help="default: 4, or 0 to 3 with --fit")
    parser.add_argument("--stride", type=int, default=1, help="use every nth nodule")
    parser.add_argument("--prior-point", action="store_true", help="give it, and skip the search")
    arguments = parser.parse_args()
    scorer = Scorer.load(arguments.model, threads=1)
    folds = arguments.folds or ([0, 1, 2, 3] if arguments.fit else [4])
    nodules = iter_nodules(arguments.data / "lidc", folds, arguments.stride)
    if arguments.fit:
        print("{} from {} pairs".format(*fit_repeatability(scorer, nodules)))
    else:
        print(*summarize_trials(run_trials(scorer, nodules, arguments.prior_point)), sep="\n")


if __name__ == "__main__":
    main()
