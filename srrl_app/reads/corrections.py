"""Drop the corrections that an edit has made untrue, and question an unlikely prior point."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.parsing import parse_point
from srrl_app.reads.marks import Marks, index_values_by_point
from srrl_app.reads.model import Assessment
from srrl_app.reads.numbering import get_centre, is_at_nodule
from srrl_app.reads.series import SeriesRecord
from srrl_app.scan.base import Scan, ScanMetadata
from srrl_app.scoring.exam.marks import group_marks, is_same_nodule
from srrl_app.scoring.result import Query, Result
from srrl_app.scoring.scorer import Scorer
from srrl_app.vocabulary import FIELD_SPECS, Point

_PRIOR_POINT_NAMES = {"prior_point_lps", "prior_point_confirmed", "prior_not_covered"}
_PRIOR_NAMES = _PRIOR_POINT_NAMES | {
    "days_since_prior",
    *(name for name, spec in FIELD_SPECS.items() if spec.scope == "prior"),
}
_MAX_PRIOR_OFFSET_MM = 10.0
_MIN_PRIOR_SEPARATION_MM = 3.0


def drop_values_of_moved_marks(marks: Marks, scorer: Scorer, scan: Scan) -> tuple[Marks, list[str]]:
    """A mark keeps its values if its `moved_from_lps` is on the same nodule."""
    notices = []
    for index, values in enumerate(marks.values):
        if values.get("moved_from_lps") is None:
            continue
        origin, point = (
            parse_point(values["moved_from_lps"], "moved_from_lps"),
            marks.points_lps[index],
        )
        kept = _omit_keys(values, {"moved_from_lps"})
        if kept:
            [query] = Marks({}, [origin], [_omit_keys(kept, _PRIOR_NAMES)]).build_queries()
            before, after = scorer.score(scan, [query, Query(point)])
            if not (is_at_nodule(point, before) or is_same_nodule(before, after)):
                notices.append("The mark left its nodule, so its corrections were removed.")
                kept = {}
        marks = marks.replace_values(index, kept)
    return marks, notices


def drop_values_of_other_prior(
    marks: Marks, previous: Assessment | None, prior: SeriesRecord | None
) -> tuple[Marks, list[str]]:
    """What was said of one prior is not true of another. Values that are new to this save stay."""
    if (
        previous is None
        or previous.prior is None
        or (prior and previous.prior.series.matches(prior))
    ):
        return marks, []
    old, new = previous.prior.series.metadata, prior.metadata if prior else ScanMetadata()
    # An anonymizer can leave one UID on two studies, so the dates must agree too.
    is_same_study = old.study_uid and (old.study_uid, old.study_date) == (
        new.study_uid,
        new.study_date,
    )
    names = _PRIOR_POINT_NAMES if is_same_study else _PRIOR_NAMES

    def drop_unchanged(values: dict[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
        return _omit_keys(
            values, {n for n in names if saved.get(n) is not None and saved[n] == values.get(n)}
        )

    old_values = index_values_by_point(previous.params)
    updated = replace(
        marks,
        shared=drop_unchanged(marks.shared, previous.params),
        values=[
            drop_unchanged(values, old_values.get(point, {}))
            for point, values in zip(marks.points_lps, marks.values, strict=True)
        ],
    )
    notice = "The prior changed, so your entries about the previous one were removed."
    return updated, [notice] if updated != marks else []


def require_plausible_prior_points(
    marks: Marks,
    results: Sequence[Result],
    previous: Assessment | None,
    scorer: Scorer,
    scan: Scan,
    prior: Scan,
) -> None:
    """A stray click on the prior would report a nodule as new, or as many times larger."""
    saved_points = {
        r.case.prior_point_lps
        for r in (previous.results if previous else ())
        if _has_given_point(r)
    }
    groups = group_marks(results)
    for index, result in enumerate(results):
        point = result.case.prior_point_lps
        is_confirmed = (marks.shared | marks.values[index]).get("prior_point_confirmed") is True
        if point is None or not _has_given_point(result) or is_confirmed or point in saved_points:
            continue
        others = [results[group[0]] for group in groups if index not in group]
        if cause := _describe_implausibility(point, result, others, scorer, scan, prior):
            raise SrrlError(
                ErrorCode.CONFIRMATION_REQUIRED,
                f"{cause} Confirm the point, or say that the prior does not cover the nodule.",
                nodule=index + 1,
                field="prior_point_lps",
                confirm_with="prior_point_confirmed",
            )


def _has_given_point(result: Result) -> bool:
    return result.sources.get("prior_point_lps") == "reader"


def _describe_implausibility(
    point: Point, result: Result, others: Sequence[Result], scorer: Scorer, scan: Scan, prior: Scan
) -> str | None:
    for other in others:
        case = other.case
        radius_mm = max((case.prior_long_axis_mm or 0) / 2, _MIN_PRIOR_SEPARATION_MM)
        if case.prior_point_lps and math.dist(point, case.prior_point_lps) <= radius_mm:
            return "That point on the prior is already matched to another nodule."
    if (diameter_mm := result.case.long_axis_mm) is None:
        return None
    expected = scorer.locate_counterpart(
        scan, prior, get_centre(result), result.outline, diameter_mm
    )
    if expected is None:
        return "The nodule's site was not found on the prior, which may not cover it."
    if (offset_mm := math.dist(point, expected)) > max(_MAX_PRIOR_OFFSET_MM, diameter_mm / 2):
        return f"That point is {offset_mm:.0f} mm from where the nodule is expected on the prior."
    return None


def _omit_keys(values: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}
