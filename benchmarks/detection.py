"""Print the detector's FROC on people whom it was not trained on.

    python -m benchmarks.detection $SRRL_DATA BUNDLE [BUNDLE ...]

Each scan is searched by the first bundle whose detector excludes the scan's fold. With one bundle
from `srrl train-detector --test-fold N` for each fold, that is every scan.
"""

import argparse
from pathlib import Path

import numpy as np

from srrl_app.cohort.marked_scans import list_marked_scans
from srrl_app.evaluation.froc import MIN_RADIUS_MM, estimate_sensitivities, match_candidates
from srrl_app.progress import ProgressBar
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.scorer import Scorer

RATES = (0.125, 0.25, 0.5, 1, 2, 4, 8)  # false positives per scan, as in LUNA16
GROUPS = {
    "all": lambda mark: True,
    "under 6 mm": lambda mark: mark.diameter_mm < 6,
    "6 to 10 mm": lambda mark: 6 <= mark.diameter_mm < 10,
    "10 to 20 mm": lambda mark: 10 <= mark.diameter_mm < 20,
    "20 mm or more": lambda mark: mark.diameter_mm >= 20,
    "solid": lambda mark: mark.attenuation == "solid",
    "part-solid": lambda mark: mark.attenuation == "part-solid",
    "non-solid": lambda mark: mark.attenuation == "non-solid",
}


def search_unseen_scans(data_directory, scorers):
    """Return the points and confidences of each scan."""
    candidates = {}
    for scan in ProgressBar(list_marked_scans(data_directory), mininterval=20):
        unseen = [s for s in scorers if scan.fold not in s.bundle.training["detector"]["folds"]]
        if unseen:
            detections = unseen[0].detect_nodules(open_scan(scan.path)).detections
            candidates[scan] = [(d.point_lps, d.confidence) for d in detections]
    return candidates


def list_nodules(outcomes, is_selected=GROUPS["all"]):
    return [
        (outcome.scan.person_id, confidence)
        for outcome in outcomes
        for mark, confidence in outcome.nodules
        if is_selected(mark)
    ]


def print_row(label, scans, nodules):
    if nodules:
        rows = estimate_sensitivities(scans, nodules, RATES)
        cells = [f"{value:.3f} ({low:.2f} to {high:.2f})" for value, low, high in rows]
        print(f"| {label} | {len(nodules)} | {' | '.join(cells)} |")


def match_scans(candidates, min_radius_mm=MIN_RADIUS_MM):
    """Return the outcomes of the whole scans, and those of the cubes."""
    outcomes = [match_candidates(*item, min_radius_mm) for item in candidates.items()]
    return [o for o in outcomes if not o.scan.mask_path], [o for o in outcomes if o.scan.mask_path]


def print_report(candidates, min_confidence):
    scans, cubes = match_scans(candidates)
    print(f"{len(scans)} whole scans set the thresholds.\n")
    print(f"| False positives per scan | Nodules | {' | '.join(map(str, RATES))} |")
    print("|---" * (len(RATES) + 2) + "|")
    for name, outcomes in ("Whole scans", scans), ("Cubes", cubes):
        for group, is_selected in GROUPS.items():
            print_row(f"{name}, {group}", scans, list_nodules(outcomes, is_selected))
    strict_scans, strict_cubes = match_scans(candidates, min_radius_mm=2.0)
    print_row("Cubes, hit within the radius or 2 mm", strict_scans, list_nodules(strict_cubes))

    print(f"\nAt the default confidence of {min_confidence}:")
    shown = [sum(c >= min_confidence for _, c in candidates[o.scan]) for o in scans]
    false = [sum(c >= min_confidence for c in o.false_confidences) for o in scans]
    print(f"- per whole scan, {np.mean(shown):.1f} candidates, {np.mean(false):.2f} of them false")
    for name, outcomes in ("whole scans", scans), ("cubes", cubes):
        is_found = [confidence >= min_confidence for _, confidence in list_nodules(outcomes)]
        print(f"- {name}: {sum(is_found)} of {len(is_found)} nodules")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("bundles", type=Path, nargs="+")
    arguments = parser.parse_args()
    scorers = [Scorer.load(bundle) for bundle in arguments.bundles]
    if not (candidates := search_unseen_scans(arguments.data, scorers)):
        parser.error("every bundle's detector was trained on all folds")
    print_report(candidates, scorers[0].default_min_confidence)


if __name__ == "__main__":
    main()
