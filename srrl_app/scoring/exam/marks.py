"""Decide which marks are on one nodule, and which of them represents it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from srrl_app.scoring.exam.categories import rank_importance
from srrl_app.scoring.result import Result
from srrl_app.spatial.affine import Floats
from srrl_app.spatial.grid import OUTLINE_LEVEL, Cube
from srrl_app.vocabulary import FIELD_SPECS, NODULE_STATUSES, Point

# How far outside a nodule a click on it can be: two pixels in x and y, and one slice in z.
_CLICK_MARGIN_MM = np.array([1.5, 1.5, 3.0])
_MIN_OVERLAP_FRACTION = 0.5  # of the smaller outline
_MAX_COMPARED = 8  # marks of one nodule, which keeps the time linear in their count
_NODULE_FIELD_NAMES = frozenset(
    name for name, spec in FIELD_SPECS.items() if spec.scope in ("nodule", "prior")
)


def group_marks(results: Sequence[Result]) -> list[tuple[int, ...]]:
    """Return the result indices on each nodule, its representative first, in order of first mark.

    A click that is on no nodule is in no group.
    """
    groups: list[list[int]] = []
    for index, result in enumerate(results):
        if result.status not in NODULE_STATUSES:
            continue
        # Comparing with several marks stops an outline that spans two nodules from joining them.
        for group in groups:
            if all(is_same_nodule(results[other], result) for other in group[:_MAX_COMPARED]):
                group.append(index)
                break
        else:
            groups.append([index])
    groups = [_sort_representative_first(group, results) for group in groups]
    for index, result in enumerate(results):
        if _is_empty_click(result):
            candidates = [group for group in groups if is_same_nodule(results[group[0]], result)]
            if candidates:
                min(candidates, key=lambda g: _measure_gap(result, results[g[0]])).append(index)
    return sorted(map(tuple, groups), key=min)


def is_same_nodule(first: Result, second: Result) -> bool:
    """A result without a point is always a nodule of its own."""
    if first.point_lps is None or second.point_lps is None:
        return False
    if first.status not in NODULE_STATUSES:
        return _is_empty_click(first) and is_point_on_nodule(first.point_lps, second)
    if second.status not in NODULE_STATUSES:
        return _is_empty_click(second) and is_point_on_nodule(second.point_lps, first)
    if first.outline is not None and second.outline is not None:
        return _do_outlines_overlap(first.outline, second.outline)
    if first.outline is not None:
        first, second = second, first
    assert first.point_lps is not None and second.point_lps is not None
    if second.outline is None:
        radius_mm = max(_get_radius_mm(first), _get_radius_mm(second))
        return math.dist(first.point_lps, second.point_lps) <= radius_mm
    # The centre of an adjacent nodule is at least its own radius from the outline.
    is_near = is_point_on_nodule(first.point_lps, second)
    return is_near and _measure_gap(first, second) < _get_radius_mm(first) / 2


def is_point_on_nodule(point_lps: Point, result: Result) -> bool:
    """Return True inside the nodule, on its edge, or one slice past it."""
    if result.point_lps is None or result.status not in NODULE_STATUSES:
        return False
    if result.outline is None:
        offset_mm = np.subtract(point_lps, result.point_lps)
        return bool(np.linalg.norm(offset_mm / (_get_radius_mm(result) + _CLICK_MARGIN_MM)) <= 1)
    axes = zip(point_lps, _CLICK_MARGIN_MM, *result.outline.inside_bounds, strict=True)
    for coordinate, margin_mm, low, high in axes:
        if not low - margin_mm <= coordinate <= high + margin_mm:
            return False
    offsets = _compute_offsets_mm(point_lps, result.outline) / _CLICK_MARGIN_MM
    return bool((np.linalg.norm(offsets, axis=1) <= 1).any())


def list_conflicting_fields(marks: Sequence[Result]) -> list[str]:
    """Return the names of the reader's values that the representative, `marks[0]`, lacks."""
    names = {
        name
        for mark in marks[1:]
        for name, value in _get_reader_values(mark)
        if value != getattr(marks[0].case, name)
    }
    return [name for name in FIELD_SPECS if name in names]


def _is_empty_click(result: Result) -> bool:
    """A finding with a category of its own, such as a cyst, is not part of a nearby nodule."""
    return result.status == "no_nodule" and result.lung_rads is None


def _sort_representative_first(group: list[int], results: Sequence[Result]) -> list[int]:
    if len(group) == 1:
        return group
    values = {index: _get_reader_values(results[index]) for index in group}
    # A mark with fewer of the reader's values competes only if one of them conflicts.
    fullest = max(values.values(), key=len)
    candidates = [index for index in group if not values[index] < fullest]
    representative = max(candidates, key=lambda index: rank_importance(results[index]))
    return [representative, *(index for index in group if index != representative)]


def _get_reader_values(result: Result) -> set[tuple[str, Any]]:
    return {
        (name, getattr(result.case, name))
        for name, source in result.sources.items()
        if source == "reader" and name in _NODULE_FIELD_NAMES
    }


def _get_radius_mm(result: Result) -> float:
    return (result.case.short_axis_mm or result.case.long_axis_mm or 0) / 2


def _measure_gap(click: Result, nodule: Result) -> float:
    assert click.point_lps is not None and nodule.point_lps is not None
    if nodule.outline is None:
        return math.dist(click.point_lps, nodule.point_lps) - _get_radius_mm(nodule)
    return float(np.linalg.norm(_compute_offsets_mm(click.point_lps, nodule.outline), axis=1).min())


def _compute_offsets_mm(point_lps: Point, outline: Cube) -> Floats:
    """Return the distance along each axis from the point to the face of each inside voxel."""
    offsets_mm = np.abs(outline.inside_points - point_lps) - outline.voxel_mm / 2
    return np.asarray(offsets_mm.clip(min=0))


def _do_outlines_overlap(first: Cube, second: Cube) -> bool:
    bounds = zip(*first.inside_bounds, *second.inside_bounds, strict=True)
    for low, high, other_low, other_high in bounds:
        if high < other_low or other_high < low:
            return False
    pairs = (first, second), (second, first)
    return any(_compute_inside_fraction(*pair) >= _MIN_OVERLAP_FRACTION for pair in pairs)


def _compute_inside_fraction(inner: Cube, outer: Cube) -> float:
    points = inner.inside_points
    indices = np.rint((points - outer.origin_lps_mm) / outer.voxel_mm).astype(int)[:, ::-1]
    indices = indices[((indices >= 0) & (indices < outer.values.shape)).all(axis=1)]
    return int((outer.values[tuple(indices.T)] >= OUTLINE_LEVEL).sum()) / max(len(points), 1)
