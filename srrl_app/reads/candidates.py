"""Link a search's candidates to a read's marks, and derive the decisions that the marks imply."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from srrl_app.reads.model import Read, SearchRecord
from srrl_app.reads.numbering import get_centre
from srrl_app.scoring.exam.marks import is_same_nodule
from srrl_app.scoring.exam.model import PriorDecision
from srrl_app.scoring.result import Result
from srrl_app.vocabulary import NODULE_STATUSES

_SAME_SITE_MM = 3.0
_SAME_SIZE_MM = 1.0


def find_mark_index(candidate: Result, marks: Sequence[Result]) -> int | None:
    """Return the index of the mark at the candidate's point, or else of the first on its nodule."""
    points = [mark.point_lps for mark in marks]
    if candidate.point_lps in points:
        return points.index(candidate.point_lps)
    return next((i for i, mark in enumerate(marks) if _is_on_candidate(mark, candidate)), None)


def _is_on_candidate(mark: Result, candidate: Result) -> bool:
    if mark.status in NODULE_STATUSES:
        return is_same_nodule(mark, candidate)
    # A mark with no nodule must not stand for an outlined candidate, which would then not count.
    distance_mm = math.dist(get_centre(mark), get_centre(candidate))
    return candidate.status not in NODULE_STATUSES and distance_mm <= _SAME_SITE_MM


def link_candidates(search: SearchRecord | None, marks: Sequence[Result]) -> dict[str, int]:
    """Return the mark index of each candidate that has a mark, by candidate id."""
    candidates = search.candidates if search else {}
    indices = {name: find_mark_index(result, marks) for name, result in candidates.items()}
    return {name: index for name, index in indices.items() if index is not None}


def derive_decisions(
    search: SearchRecord | None,
    mark_indices: Mapping[str, int],
    requested: Mapping[str, PriorDecision],
) -> dict[str, PriorDecision]:
    """A candidate is accepted if and only if it has a mark."""
    return {
        name: "accept" if name in mark_indices else "reject"
        for name in (search.candidates if search else ())
        if name in mark_indices or requested.get(name) == "reject"
    }


def transfer_rejections(
    read: Read, search: SearchRecord | None, decisions: Mapping[str, PriorDecision]
) -> dict[str, PriorDecision]:
    """Return `decisions` for `search`, which may replace that of `read`.

    A saved rejection passes to an equivalent candidate, whatever its id, and otherwise lapses.
    """
    if read.search is None or search is None or read.search.uid == search.uid:
        return dict(decisions)
    rejected = {n: r for n, r in read.search.candidates.items() if decisions.get(n) == "reject"}
    transferred: dict[str, PriorDecision] = {
        name: "reject"
        for name, candidate in search.candidates.items()
        if any(_is_equivalent(candidate, other) for other in rejected.values())
    }
    saved_ids = {name for name in rejected if read.decisions.get(name) == "reject"}
    return transferred | {n: decision for n, decision in decisions.items() if n not in saved_ids}


def _is_equivalent(candidate: Result, other: Result) -> bool:
    """Late slices can complete a truncated nodule, which then needs a new decision."""
    sizes_mm = candidate.case.long_axis_mm or 0, other.case.long_axis_mm or 0
    return (
        candidate.status == other.status
        and math.dist(get_centre(candidate), get_centre(other)) <= _SAME_SITE_MM
        and abs(sizes_mm[0] - sizes_mm[1]) <= _SAME_SIZE_MM
    )


def list_undecided_ids(search: SearchRecord | None, decisions: Mapping[str, object]) -> list[str]:
    return [name for name in (search.candidates if search else ()) if name not in decisions]


def replace_search(read: Read, search: SearchRecord) -> Read:
    """Return `read` with the candidates of `search`. Its `exam` is not rebuilt."""
    mark_indices = link_candidates(search, read.assessment.results)
    old_ids = read.search.candidates if read.search else {}
    decisions = {name: each for name, each in read.decisions.items() if name not in old_ids}
    requested = transfer_rejections(read, search, read.decisions)
    decisions |= derive_decisions(search, mark_indices, requested)
    return replace(read, search=search, candidate_mark_indices=mark_indices, decisions=decisions)


def add_confidences(marks: Sequence[Result], sources: Sequence[Result]) -> tuple[Result, ...]:
    """Give each mark the `detection_confidence` of the last of `sources` with the same point."""
    confidences = {each.point_lps: each.detection_confidence for each in sources}
    return tuple(
        replace(mark, detection_confidence=confidences.get(mark.point_lps)) for mark in marks
    )
