"""Score the detector's output as clicks. Every interface finds its candidates here."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scan.base import Scan
from srrl_app.scoring.exam.categories import rank_importance
from srrl_app.scoring.exam.marks import is_same_nodule
from srrl_app.scoring.pair_validation import require_comparable_prior
from srrl_app.scoring.result import Query, Result
from srrl_app.scoring.scorer import Scorer
from srrl_app.scoring.search_inputs import require_search_fields
from srrl_app.vocabulary import Case


@dataclass(frozen=True)
class Search:
    """The candidates of one scan. An empty search does not mean that the scan is clear."""

    results: tuple[Result, ...]  # the most important first; each has a `detection_confidence`
    min_confidence: float
    coverage_warning: str | None  # must be displayed with the candidates


def search_scan(
    scorer: Scorer,
    scan: Scan,
    given: Case | None = None,
    prior: Scan | None = None,
    prior_name: str | None = None,
    min_confidence: float | None = None,
) -> Search:
    """Return one result for each candidate. `min_confidence` defaults to the bundle's.

    A prior that is not an earlier scan of this patient is an error, also with no candidate.
    """
    given = given or Case()
    require_search_fields(given)
    if min_confidence is None:
        min_confidence = scorer.default_min_confidence
    if not 0 <= min_confidence <= 1:
        message = f"min_confidence must be from 0 to 1, but is {min_confidence:g}."
        raise SrrlError(ErrorCode.BAD_VALUE, message, field="min_confidence")
    found = scorer.detect_nodules(scan)
    detections = [d for d in found.detections if d.confidence >= min_confidence]
    queries = [Query(detection.point_lps, given) for detection in detections]
    scored = scorer.score(scan, queries, prior, prior_name)
    # Scoring validates the pair at each point, so an empty search has not validated it.
    if prior is not None and all(result.error for result in scored):
        require_comparable_prior(scan, prior)
    results = _merge_candidates(
        replace(result, detection_confidence=detection.confidence)
        for detection, result in zip(detections, scored, strict=True)
    )
    return Search(sort_candidates(results), min_confidence, found.coverage_warning)


def sort_candidates(results: Iterable[Result]) -> tuple[Result, ...]:
    """The most important comes first. One without an outline has no category, and comes last."""
    return tuple(sorted(results, key=lambda r: (bool(r.outline), rank_importance(r)), reverse=True))


def _merge_candidates(results: Iterable[Result]) -> list[Result]:
    """Keep each nodule's first outlined result, with the highest confidence of its points."""
    merged: list[Result] = []
    for result in sorted(results, key=lambda result: result.outline is None):
        index = next((i for i, other in enumerate(merged) if is_same_nodule(other, result)), None)
        if index is None:
            merged.append(result)
        else:
            confidence = max(each.detection_confidence or 0 for each in (merged[index], result))
            merged[index] = replace(merged[index], detection_confidence=confidence)
    return merged


def derive_candidate_id(result: Result) -> str:
    """The id depends on the position alone, so it never names another candidate later."""
    assert result.point_lps is not None
    position = ",".join(f"{coordinate:.1f}" for coordinate in result.point_lps)
    return f"candidate-{hashlib.sha256(position.encode()).hexdigest()[:8]}"
