"""Apply a request's decisions on candidates to its marks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.reads.candidates import derive_decisions, find_mark_index, transfer_rejections
from srrl_app.reads.marks import Marks
from srrl_app.reads.model import Read, SearchRecord
from srrl_app.scan.base import Scan
from srrl_app.scoring.exam.model import PriorDecision
from srrl_app.scoring.result import Query, Result
from srrl_app.scoring.scorer import Scorer
from srrl_app.spatial.affine import as_point
from srrl_app.vocabulary import Point


@dataclass(frozen=True)
class CandidateEdits:
    search: SearchRecord | None
    previous: Read | None
    decisions: Mapping[str, PriorDecision]  # the request's, including those on missing nodules
    # The decisions that the request's marks already reflect. Without them, a repeated request
    # would be identical to one that deletes the mark of an accepted candidate.
    applied_decisions: Mapping[str, object]

    @cached_property
    def candidates(self) -> dict[str, Result]:
        """Includes those of a replaced search, which the client may still display."""
        searches = self.previous.search if self.previous else None, self.search
        return {name: r for each in searches if each for name, r in each.candidates.items()}

    def list_candidate_ids(self, decision: PriorDecision) -> list[str]:
        return [name for name in self.candidates if self.decisions.get(name) == decision]

    def apply_to_marks(self, marks: Marks, scorer: Scorer, scan: Scan) -> Marks:
        decided_ids = self.candidates.keys() & self.decisions.keys()
        for name in decided_ids:
            if (decision := self.decisions[name]) not in ("accept", "reject"):
                message = f"decisions[{name!r}] must be accept or reject, but is {decision}."
                raise SrrlError(ErrorCode.BAD_VALUE, message, field="decisions")
        if decided_ids and not self.applied_decisions:
            marks = self._add_displayed_prior(marks)
        # A mark at any other point is the reader's own or the prior's, and is never removed here.
        marks = marks.omit_points({each.point_lps for each in self._list_unapplied("reject")})
        accepted = [
            each
            for each in self._list_unapplied("accept")
            if each.point_lps not in marks.points_lps
        ]
        results = self._measure_marks(marks, scorer, scan) if accepted else []
        for candidate in accepted:
            if (point := candidate.point_lps) and find_mark_index(candidate, results) is None:
                marks = marks.append_points([point])
                marks = marks.replace_values(len(results), self._saved_values.get(point, {}))
                results.append(candidate)
        return marks

    def resolve_decisions(self, mark_indices: Mapping[str, int]) -> dict[str, PriorDecision]:
        """An accepted candidate whose mark the reader deleted becomes rejected."""
        requested = dict(self.decisions)
        for name in self.list_candidate_ids("accept"):
            if self.applied_decisions.get(name) == "accept" and name not in mark_indices:
                requested[name] = "reject"
        if self.previous:
            requested = transfer_rejections(self.previous, self.search, requested)
        return derive_decisions(self.search, mark_indices, requested)

    def _list_unapplied(self, decision: PriorDecision) -> list[Result]:
        return [
            self.candidates[name]
            for name in self.list_candidate_ids(decision)
            if self.applied_decisions.get(name) != decision
        ]

    def _add_displayed_prior(self, marks: Marks) -> Marks:
        """Without its prior, a candidate that was displayed as growing gets a lower category."""
        if self.previous:
            prior = self.previous.assessment.prior and self.previous.assessment.prior.series
        else:
            prior = self.search.prior if self.search else None
        return replace(marks, shared={"prior_scan": prior.id} | marks.shared) if prior else marks

    @cached_property
    def _saved_values(self) -> dict[Point, dict[str, Any]]:
        """A repeated acceptance keeps its mark's values, such as those from the prior's read."""
        if self.previous is None:
            return {}
        params = self.previous.assessment.params
        return dict(zip(map(as_point, params["points_lps"]), params["nodules"], strict=True))

    def _measure_marks(self, marks: Marks, scorer: Scorer, scan: Scan) -> list[Result]:
        """Reuse the last save's results: only the extent of each mark's nodule matters here."""
        saved = self.previous.assessment.results if self.previous else ()
        results = {result.point_lps: result for result in saved}
        queries = [Query(point) for point in marks.points_lps if point not in results]
        results |= {result.point_lps: result for result in scorer.score(scan, queries)}
        return [results[point] for point in marks.points_lps]
