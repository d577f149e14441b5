"""Score the marks of a read, with what they take from each other and from the prior's read."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from uuid import UUID

from srrl_app.cores import map_in_threads
from srrl_app.export.report import NoduleTrack
from srrl_app.reads import corrections
from srrl_app.reads.carried_values import (
    DESCRIPTION_NAMES,
    collect_descriptions,
    collect_prior_values,
)
from srrl_app.reads.follow_up import FollowUp
from srrl_app.reads.marks import Marks
from srrl_app.reads.model import Assessment, PriorRecord, Read, derive_dicom_uid
from srrl_app.reads.numbering import assign_numbers, update_sites
from srrl_app.reads.series import OpenSeries
from srrl_app.scoring.exam.assessment import format_nodule_labels
from srrl_app.scoring.exam.marks import group_marks
from srrl_app.scoring.pair_validation import require_comparable_prior
from srrl_app.scoring.result import Query, Result
from srrl_app.scoring.scorer import Scorer
from srrl_app.spatial.affine import as_point
from srrl_app.vocabulary import Point

_MAX_PASS_COUNT = 4  # the count and the links settle in two or three


@dataclass(frozen=True)
class _Context:
    """What a mark's result takes from outside the mark."""

    nodule_count: int | None = None
    prior_numbers: dict[int, int] = field(default_factory=dict)  # by mark index
    carried_values: dict[int, dict[str, Any]] = field(default_factory=dict)


@dataclass
class Assessor:
    """Turns one request's marks into an `Assessment`. A mark that is unchanged is not scored."""

    scorer: Scorer
    read_uid: UUID
    series: OpenSeries
    prior: OpenSeries | None
    signed_prior: Read | None
    previous: Assessment | None
    has_late_images: bool  # `previous` was scored on fewer slices
    candidates: Sequence[Result]
    notices: list[str] = field(default_factory=list)

    def assess_marks(self, marks: Marks) -> Assessment:
        scan, previous = self.series.scan, self.previous
        if self.prior and not self._is_prior_unchanged:
            require_comparable_prior(scan, self.prior.scan)
        marks, move_notices = corrections.drop_values_of_moved_marks(marks, self.scorer, scan)
        prior_record = self.prior.record if self.prior else None
        marks, prior_notices = corrections.drop_values_of_other_prior(marks, previous, prior_record)
        self.notices += move_notices + prior_notices
        if self._follow_up and not self._is_follow_up_unchanged:
            marks = self._add_prior_nodules(marks, self._follow_up)
            marks = self._add_descriptions(marks, self._follow_up)
            if self._follow_up.signed.exam.guideline == "fleischner":
                self.notices.append(
                    "The prior was read under Fleischner 2017. Check the guideline."
                )
        saved_prior = previous.prior if previous and self._is_prior_unchanged else None
        if saved_prior and saved_prior.signed_revision_uid and self.signed_prior is None:
            self.notices.append("The prior's read was deleted, so its values no longer apply.")
        context, digests, results = self._score_until_settled(marks)
        if self.prior:
            corrections.require_plausible_prior_points(
                marks, results, previous, self.scorer, scan, self.prior.scan
            )
        if previous and previous.model != self.scorer.model_info:
            self.notices.append("The server's model has changed, so every nodule was scored again.")
        return self._build_assessment(marks, context, digests, results)

    @cached_property
    def _is_prior_unchanged(self) -> bool:
        saved = self.previous.prior if self.previous else None
        return bool(saved and self.prior and saved.series.matches(self.prior.record))

    @cached_property
    def _is_follow_up_unchanged(self) -> bool:
        saved, signed = self.previous.prior if self.previous else None, self.signed_prior
        return bool(saved and signed and saved.signed_revision_uid == signed.revision_uid)

    @cached_property
    def _follow_up(self) -> FollowUp | None:
        if self.prior is None or self.signed_prior is None:
            return None
        saved = self.previous.prior if self.previous and not self.has_late_images else None
        if saved and self._is_follow_up_unchanged:
            return FollowUp(self.signed_prior, saved.expected_points_lps)
        scans = self.series.scan, self.prior.scan
        return FollowUp.locate_nodules(self.signed_prior, self.scorer, *scans)

    @cached_property
    def _results_by_digest(self) -> dict[str, Result]:
        previous = None if self.has_late_images else self.previous
        return dict(zip(previous.query_digests, previous.results, strict=True)) if previous else {}

    def _add_prior_nodules(self, marks: Marks, follow_up: FollowUp) -> Marks:
        marks = replace(marks, shared=follow_up.get_risk_factors() | marks.shared)
        context, _, results = self._score_until_settled(marks)
        expected_points = {
            missing.number: as_point([round(mm, 1) for mm in missing.expected_lps])
            for missing in follow_up.iter_missing_nodules(context.prior_numbers)
            if missing.expected_lps and missing.number
        }
        scored = map_in_threads(self._score_queries, [[Query(p)] for p in expected_points.values()])
        points: list[Point] = []
        for (number, point), [found] in zip(expected_points.items(), scored, strict=True):
            is_distinct = len(group_marks([*results, found])) > len(group_marks(results))
            if is_distinct and follow_up.link_nodules({0: found}) == {0: number}:
                points.append(point)
                results = [*results, found]
        if not points:
            return marks
        self.notices.append(
            f"Found {len(points)} of the {len(follow_up.nodules)} nodules of the signed prior read."
            if not context.prior_numbers
            else f"Marked {len(points)} more of the nodules of the signed prior read."
        )
        return marks.append_points(points)

    def _add_descriptions(self, marks: Marks, follow_up: FollowUp) -> Marks:
        """They go into `params`, where the reader sees them and can remove them."""
        context, _, results = self._score_until_settled(marks)
        marks, numbers = marks.append_points([]), []
        for index, *_ in group_marks(results):
            if (number := context.prior_numbers.get(index)) is None:
                continue
            [bare] = self._score_queries([Query(marks.points_lps[index])])
            descriptions = collect_descriptions(follow_up.nodules[number], bare)
            # What the reader has already said of today's nodule could contradict them.
            if descriptions and DESCRIPTION_NAMES.isdisjoint(marks.values[index]):
                marks = marks.replace_values(index, marks.values[index] | descriptions)
                numbers.append(number)
        if numbers:
            labels = format_nodule_labels(sorted(numbers))
            self.notices.append(f"The prior's description was kept for {labels}. Check it.")
        return marks

    def _score_until_settled(self, marks: Marks) -> tuple[_Context, list[str], list[Result]]:
        """The context follows from the results, so start from the stored ones, and repeat."""
        queries = marks.build_queries()
        saved = self.previous.results if self.previous else ()
        saved_by_point = {result.point_lps: result for result in (*self.candidates, *saved)}
        known = {
            i: saved_by_point[q.point_lps]
            for i, q in enumerate(queries)
            if q.point_lps in saved_by_point
        }
        context = _Context()
        if len(known) == len(queries):
            context = self._derive_context(queries, [*known.values()], self._is_follow_up_unchanged)
        for _ in range(_MAX_PASS_COUNT):
            scored_context = context
            digests, results = self._score_marks(marks, queries, context)
            context = self._derive_context(queries, results)
            if context == scored_context:
                break
        return scored_context, digests, results

    def _derive_context(
        self, queries: Sequence[Query], results: Sequence[Result], should_link: bool = True
    ) -> _Context:
        groups, follow_up = group_marks(results), self._follow_up
        if follow_up is None or not should_link:
            return _Context(len(groups) or None)
        links = follow_up.link_nodules({group[0]: results[group[0]] for group in groups})
        numbers: dict[int, int] = {}
        values: dict[int, dict[str, Any]] = {}
        for group in groups:
            if number := links.get(group[0]):
                # Every mark on a nodule gets the same values, so that the marks do not conflict.
                given = [queries[index].given for index in group]
                numbers |= dict.fromkeys(group, number)
                earlier, category = follow_up.nodules[number], follow_up.get_category(number)
                carried = collect_prior_values(earlier, category, given, results[group[0]])
                values |= dict.fromkeys(group, carried)
        return _Context(len(groups) or None, numbers, values)

    def _score_marks(
        self, marks: Marks, queries: Sequence[Query], context: _Context
    ) -> tuple[list[str], list[Result]]:
        prior = (self.prior.record.id, self.prior.record.fingerprint) if self.prior else None
        shared = self.scorer.model_info, prior, marks.shared, context.nodule_count
        digests, pending = [], {}
        for index, query in enumerate(queries):
            carried = context.carried_values.get(index, {})
            inputs = shared, query.point_lps, marks.values[index], carried
            digests.append(digest := hashlib.sha256(repr(inputs).encode()).hexdigest())
            if digest not in self._results_by_digest:
                given = query.given.copy_unvalidated(**carried)
                pending[digest] = replace(
                    query, given=given, marked_nodule_count=context.nodule_count
                )
        scored = self._score_queries([*pending.values()])
        self._results_by_digest.update(zip(pending, scored, strict=True))
        results = [self._results_by_digest[digest] for digest in digests]
        for position, result in enumerate(results, 1):
            if result.error:
                raise result.error.copy_with(nodule=position)
        return digests, results

    def _score_queries(self, queries: Sequence[Query]) -> list[Result]:
        if self.prior is None:
            return self.scorer.score(self.series.scan, queries)
        return self.scorer.score(self.series.scan, queries, self.prior.scan, self.prior.record.id)

    def _build_assessment(
        self, marks: Marks, context: _Context, digests: list[str], results: list[Result]
    ) -> Assessment:
        follow_up, links = self._follow_up, context.prior_numbers
        nodules = {group[0]: results[group[0]] for group in sorted(group_marks(results), key=min)}
        sites = self.previous.sites if self.previous else ()
        reserved_count = follow_up.reserved_count if follow_up else 0
        numbers = assign_numbers(nodules, sites, links, reserved_count)
        if follow_up and not self._is_follow_up_unchanged:
            kept = assign_numbers(nodules, sites, {}, 0)
            last_number = max((site.number for site in sites), default=0)
            if any(numbers[index] != kept[index] <= last_number for index in nodules):
                self.notices.append("Nodules were renumbered, to agree with the signed prior read.")
        tracks = {
            number: follow_up.extend_track(number)
            if follow_up and index in links
            else NoduleTrack(derive_dicom_uid(self.read_uid, f"nodule {number}"))
            for index, number in numbers.items()
        }
        prior = PriorRecord(self.prior.record, None, {}) if self.prior else None
        if prior and follow_up:
            prior = PriorRecord(
                prior.series, follow_up.signed.revision_uid, follow_up.expected_points_lps
            )
        return Assessment(
            params=marks.to_params(),
            model=self.scorer.model_info,
            results=tuple(results),
            query_digests=tuple(digests),
            prior=prior,
            numbers=numbers,
            reserved_count=reserved_count,
            sites=update_sites(sites, nodules, numbers),
            tracks=tracks,
            missing_nodules=tuple(follow_up.iter_missing_nodules(links)) if follow_up else (),
        )
