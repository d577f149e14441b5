"""Carry the nodules of the prior's signed read to the current scan."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from srrl_app.cores import map_in_threads
from srrl_app.export.report import NoduleTrack, SizeRecord
from srrl_app.reads.model import Read
from srrl_app.reads.numbering import get_centre, is_at_nodule, pair_nearest_first
from srrl_app.scan.base import Scan
from srrl_app.scoring.exam.categories import EXAM_RANKS, get_exam_category, strip_modifier
from srrl_app.scoring.exam.model import MissingNodule
from srrl_app.scoring.result import Result
from srrl_app.scoring.scorer import Scorer
from srrl_app.vocabulary import Point

_FINDING_DIAMETER_MM = 10.0  # of the site that is aligned, for a finding with no size
_LASTING_RISK_FACTORS = ("family_history", "emphysema")


@dataclass(frozen=True)
class FollowUp:
    signed: Read
    expected_points_lps: dict[int, Point | None]  # on the current scan, by number

    @classmethod
    def locate_nodules(cls, signed: Read, scorer: Scorer, scan: Scan, prior: Scan) -> FollowUp:
        def locate_result(result: Result) -> Point | None:
            diameter_mm = result.case.long_axis_mm or _FINDING_DIAMETER_MM
            centre_lps = get_centre(result)
            return scorer.locate_counterpart(prior, scan, centre_lps, result.outline, diameter_mm)

        results = _get_nodules(signed) | _get_findings(signed)
        points = dict(zip(results, map_in_threads(locate_result, results.values()), strict=True))
        return cls(signed, points)

    @cached_property
    def nodules(self) -> dict[int, Result]:
        return _get_nodules(self.signed)

    @property
    def reserved_count(self) -> int:
        """A new nodule never takes the number of one that has resolved."""
        return max([self.signed.assessment.reserved_count, *self.nodules])

    def get_risk_factors(self) -> dict[str, Any]:
        params = self.signed.assessment.params
        return {
            name: params[name] for name in _LASTING_RISK_FACTORS if params.get(name) is not None
        }

    def find_number(self, prior_point_lps: Point) -> int | None:
        """Return the number of the prior's nodule at a point of the prior scan."""
        return next((n for n, r in self.nodules.items() if is_at_nodule(prior_point_lps, r)), None)

    def link_nodules(self, results: Mapping[int, Result]) -> dict[int, int]:
        """Return, by mark index, the number of the prior's nodule that each result is."""
        costs = {}
        for index, result in results.items():
            case = result.case
            is_new = any(
                result.sources.get(name) == "reader" and getattr(case, name) in (0, "new")
                for name in ("prior_long_axis_mm", "prior_volume_mm3", "change")
            )
            if is_new or result.prior_match == "not_covered":
                continue
            for number, earlier in self.nodules.items():
                if case.prior_point_lps and result.prior_match in ("matched", "given"):
                    if is_at_nodule(case.prior_point_lps, earlier):
                        costs[index, number] = (
                            False,
                            math.dist(case.prior_point_lps, get_centre(earlier)),
                        )
                elif (point := self.expected_points_lps[number]) and is_at_nodule(point, result):
                    costs[index, number] = True, math.dist(point, get_centre(result))
        return pair_nearest_first(costs)

    def extend_track(self, number: int) -> NoduleTrack:
        track, case = self.signed.assessment.tracks[number], self.nodules[number].case
        study_date = self.signed.series.metadata.study_date
        sizes = case.long_axis_mm, case.short_axis_mm, case.volume_mm3
        size = SizeRecord(study_date, *sizes, self.nodules[number].has_reader_size())
        return replace(track, earlier_sizes=(*track.earlier_sizes, size))

    def iter_missing_nodules(self, linked_numbers: Mapping[int, int]) -> Iterator[MissingNodule]:
        for number, result in sorted(self.nodules.items()):
            if number not in linked_numbers.values():
                yield self._describe_missing(number, result)
        for key, result in _get_findings(self.signed).items():
            yield self._describe_missing(key, result)
        # The prior did not cover these, so nothing has been said of them since.
        for nodule in self.signed.exam.missing_nodules:
            if nodule.decision == "not-covered":
                name = f"earlier-{nodule.id}"
                yield replace(
                    nodule, id=name, prior_point_lps=None, expected_lps=None, decision=None
                )

    def get_category(self, number: int) -> str | None:
        """An override of the exam's category sets that of its leading nodule, and caps the rest."""
        exam, override = self.signed.exam, self.signed.options.override
        if exam.guideline != "lung-rads":
            return None
        category = get_exam_category(self.nodules[number])
        if override is None or (overridden := strip_modifier(override.lung_rads)) == "0":
            return category
        if exam.nodules[0].number == number:
            return overridden
        return min(category, overridden, key=EXAM_RANKS.__getitem__)

    def _describe_missing(self, key: int, result: Result) -> MissingNodule:
        case, is_nodule = result.case, key > 0
        return MissingNodule(
            id=f"prior-{key}" if is_nodule else f"prior-finding{key}",
            number=key if is_nodule else None,
            prior_point_lps=get_centre(result),
            expected_lps=self.expected_points_lps[key],
            side=case.side,
            lobe=case.lobe,
            attenuation=case.attenuation,
            long_axis_mm=case.long_axis_mm,
            short_axis_mm=case.short_axis_mm,
            lung_rads=self.get_category(key) if is_nodule else get_exam_category(result),
            findings=() if is_nodule else case.finding or (),
        )


def _get_nodules(read: Read) -> dict[int, Result]:
    return {nodule.number: read.assessment.results[nodule.index] for nodule in read.exam.nodules}


def _get_findings(read: Read) -> dict[int, Result]:
    """Findings without a nodule have no number, so their keys are -1, -2 and so on."""
    indices = read.exam.finding_indices
    return {-key: read.assessment.results[index] for key, index in enumerate(indices, 1)}
