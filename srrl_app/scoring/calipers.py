"""Convert between a nodule's axes and the ends of the calipers that show them."""

import math
from dataclasses import replace

import numpy as np

from srrl_app.case_validation import normalize_value
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.model.segmentation import NoduleSegmentation
from srrl_app.scoring.corrected_outline import MAX_POINT_DISTANCE_MM
from srrl_app.scoring.result import Query
from srrl_app.spatial.affine import resize_segment
from srrl_app.vocabulary import FIELD_SPECS, Case, LineSegment

AxisEnds = tuple[LineSegment | None, LineSegment | None]  # of the long and the short axis
_LENGTH_TOLERANCE_MM = 0.1


def apply_calipers(query: Query, segmentation: NoduleSegmentation | None) -> Query:
    """Return `query` with each caliper's length as a given axis.

    A short caliper that exceeds the long axis changes places with it.
    """
    if not (query.long_axis_ends_lps or query.short_axis_ends_lps):
        return query
    long_ends, short_ends = query.long_axis_ends_lps, query.short_axis_ends_lps
    long_mm = _resolve_length_mm(query, long_ends, "long_axis")
    short_mm = _resolve_length_mm(query, short_ends, "short_axis")
    if short_ends and short_mm:
        current_mm = long_mm or (segmentation and round(segmentation.long_axis_mm, 1))
        if current_mm and short_mm > current_mm:
            model_ends = segmentation.long_axis_ends_lps if segmentation else None
            current_ends = long_ends or (model_ends and resize_segment(model_ends, current_mm))
            long_mm, short_mm = short_mm, current_mm
            long_ends, short_ends = short_ends, current_ends
    given = replace(query.given, long_axis_mm=long_mm, short_axis_mm=short_mm)
    return replace(query, given=given, long_axis_ends_lps=long_ends, short_axis_ends_lps=short_ends)


def list_caliper_axes(query: Query) -> tuple[str, ...]:
    """Return the field names of the axes that the reader set with a caliper."""
    ends = {"long_axis_mm": query.long_axis_ends_lps, "short_axis_mm": query.short_axis_ends_lps}
    return tuple(name for name in ends if ends[name])


def build_axis_ends(query: Query, case: Case, segmentation: NoduleSegmentation | None) -> AxisEnds:
    """Return the reader's calipers, or else calipers with the lengths of the axes in `case`."""
    long_ends, short_ends = query.long_axis_ends_lps, query.short_axis_ends_lps
    if segmentation:
        long_guide = segmentation.long_axis_ends_lps
        short_guide = segmentation.short_axis_ends_lps
    else:
        assert query.point_lps is not None
        start, end = np.array(long_ends or np.add(query.point_lps, [(-1, 0, 0), (1, 0, 0)]))
        step_x, step_y, _ = end - start
        normal = np.array((-step_y, step_x, 0) if step_x or step_y else (1, 0, 0))
        long_guide = resize_segment([start, end], 2.0)
        short_guide = resize_segment((start + end) / 2 + [-normal, normal], 2.0)
    return (
        long_ends or _fit_caliper(long_guide, case.long_axis_mm),
        short_ends or _fit_caliper(short_guide, case.short_axis_mm),
    )


def _fit_caliper(guide: LineSegment | None, length_mm: float | None) -> LineSegment | None:
    if guide is None or length_mm is None:
        return None
    is_rounded_length = abs(math.dist(*guide) - length_mm) < 0.065
    return guide if is_rounded_length else resize_segment(guide, length_mm)


def _resolve_length_mm(query: Query, ends: LineSegment | None, axis: str) -> float | None:
    name, ends_name = f"{axis}_mm", f"{axis}_ends_lps"
    given_mm: float | None = getattr(query.given, name)
    if ends is None:
        return given_mm
    length_mm = math.dist(*ends)
    try:
        normalize_value(round(length_mm, 1), FIELD_SPECS[name], name)
    except SrrlError as error:
        raise error.copy_with(f"The length of {ends_name} is invalid. ", field=ends_name) from None
    if query.point_lps is not None:
        distance_mm = math.dist(np.mean(ends, axis=0), query.point_lps)
        if distance_mm > length_mm / 2 + 2 * MAX_POINT_DISTANCE_MM:
            message = f"{ends_name} is {distance_mm:.0f} mm from the nodule's point. Move it back."
            raise SrrlError(ErrorCode.BAD_VALUE, message, field=ends_name)
    if given_mm is not None and abs(given_mm - length_mm) > _LENGTH_TOLERANCE_MM:
        raise SrrlError(
            ErrorCode.CONTRADICTION,
            f"{name} ({given_mm:g}) contradicts {ends_name}, which are {length_mm:.1f} mm apart. "
            "Correct one, or leave it out.",
            names=[name, ends_name],
            field=name,
        )
    return given_mm or round(length_mm, 1)
