from pathlib import Path

import pytest

from srrl_app.cohort.marked_scans import Mark, MarkedScan
from srrl_app.evaluation.froc import MISSED, estimate_sensitivities, match_candidates

MARKS = (
    Mark("nodule", (0, 0, 0), 20.0),
    Mark("nodule", (100, 0, 0), 4.0),
    Mark("disputed", (0, 100, 0), 12.0),
    Mark("non-nodule", (0, 0, 100), None),
)


def build_scan(person_id="a", mask_path=None):
    return MarkedScan(person_id, 0, Path("scan"), MARKS, mask_path)


def test_match_candidates_ignores_repeated_hits_and_other_marks():
    candidates = [
        ((9, 0, 0), 0.5),
        ((1, 0, 0), 0.9),
        ((104.1, 0, 0), 0.8),
        ((0, 105, 0), 0.7),
        ((0, 0, 103), 0.6),
    ]
    outcome = match_candidates(build_scan(), candidates)
    assert [confidence for _, confidence in outcome.nodules] == [0.9, MISSED]
    assert outcome.false_confidences == (0.8,)
    cube = match_candidates(build_scan(mask_path=Path("mask")), [((103, 0, 0), 0.8)])
    assert (cube.nodules, cube.false_confidences) == (((MARKS[0], MISSED),), ())


def test_estimate_sensitivities_counts_nodules_above_each_threshold():
    false = {"a": (0.9, 0.6), "b": (0.4, 0.2)}
    scans = [match_candidates(build_scan(p), [((50, 50, 50), c) for c in false[p]]) for p in false]
    nodules = [("a", 0.95), ("c", 0.6), ("d", 0.5), ("e", 0.1), ("f", MISSED)]
    rows = estimate_sensitivities(scans, nodules, [0, 0.5, 1, 8], resample_count=200)
    assert rows[:, 0] == pytest.approx([0.2, 0.2, 0.6, 0.8])  # a tie with 0.6 is not a hit
    assert (rows[:, 1] < rows[:, 0]).all() and (rows[:, 0] < rows[:, 2]).all()
