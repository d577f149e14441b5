"""Free-response ROC of a detector, by LUNA16's rules (Setio et al. 2017)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from srrl_app.cohort.marked_scans import Mark, MarkedScan
from srrl_app.spatial.affine import Floats
from srrl_app.vocabulary import Point

MIN_RADIUS_MM = 4.0
MISSED = -1.0  # the confidence of a nodule that no candidate hits


@dataclass(frozen=True)
class ScanOutcome:
    scan: MarkedScan
    nodules: tuple[tuple[Mark, float], ...]  # each with the highest confidence that hits it
    false_confidences: tuple[float, ...]


def match_candidates(
    scan: MarkedScan,
    candidates: Sequence[tuple[Point, float]],
    min_radius_mm: float = MIN_RADIUS_MM,
) -> ScanOutcome:
    """`candidates` are points with confidences. One on any other mark counts for nothing.

    Of a cube's nodules only its own must be found, because the others have their own cubes.
    """

    def is_hit(mark: Mark, point_lps: Point) -> bool:
        radius_mm = max((mark.diameter_mm or 0) / 2, min_radius_mm)
        return math.dist(mark.point_lps, point_lps) <= radius_mm

    targets = scan.marks[:1] if scan.mask_path else [m for m in scan.marks if m.kind == "nodule"]
    nodules = tuple(
        (mark, max((c for point, c in candidates if is_hit(mark, point)), default=MISSED))
        for mark in targets
    )
    false = [c for point, c in candidates if not any(is_hit(mark, point) for mark in scan.marks)]
    return ScanOutcome(scan, nodules, tuple(false))


def find_thresholds(whole_scans: Sequence[ScanOutcome], rates: Sequence[float]) -> Floats:
    """Return the confidence that a candidate must exceed, for each rate of false positives."""
    confidences = sorted((c for s in whole_scans for c in s.false_confidences), reverse=True)
    counts = [int(rate * len(whole_scans)) for rate in rates]
    return np.array(
        [confidences[count] if count < len(confidences) else MISSED for count in counts]
    )


def estimate_sensitivities(
    whole_scans: Sequence[ScanOutcome],
    nodules: Sequence[tuple[str, float]],
    rates: Sequence[float],
    resample_count: int = 2000,
) -> Floats:
    """Return rows of the sensitivity at each rate, and the limits of its 95% interval.

    `nodules` are person ids with confidences. The bootstrap draws people, and finds the thresholds
    again each time, so the interval includes their uncertainty.
    """
    people = sorted({p for p, _ in nodules} | {outcome.scan.person_id for outcome in whole_scans})
    nodule_people = [people.index(person) for person, _ in nodules]
    scan_people = [people.index(outcome.scan.person_id) for outcome in whole_scans]
    confidences = np.array([confidence for _, confidence in nodules])

    def compute_sensitivities(counts: Floats) -> Floats:
        repeats = zip(whole_scans, counts[scan_people], strict=True)
        scans = [outcome for outcome, count in repeats for _ in range(int(count))]
        weights = counts[nodule_people]
        if not scans or not weights.any():
            return np.full(len(rates), np.nan)
        is_found = confidences > find_thresholds(scans, rates)[:, None]
        return np.asarray(is_found @ weights / weights.sum())

    shares = np.full(len(people), 1 / len(people))
    draws = np.random.default_rng(0).multinomial(len(people), shares, resample_count)
    limits = np.nanquantile([*map(compute_sensitivities, draws.astype(float))], [0.025, 0.975], 0)
    return np.column_stack([compute_sensitivities(np.ones(len(people))), *limits])
