"""Draws a read's rows in the scene, and converts the reader's changes there into edits."""

from __future__ import annotations

from collections.abc import Callable

from . import display, edits, views
from .client import ClientError
from .edits import Edit
from .layer import Layer
from .markups import LabelledPoint, PointChanges
from .rows import Row
from .segments import NamedOutline
from .state import ReadState, create_mark_id
from .volumes import Point

_CALIPER_LABELS = {"long_axis_ends_lps": "long axis", "short_axis_ends_lps": "short axis"}
_TIER_COLOURS = {"low": (0.34, 0.71, 0.91), "medium": (0.94, 0.89, 0.26), "high": (0.9, 0.4, 0.1)}
_NO_TIER_COLOUR = (0.8, 0.8, 0.8)
_CANDIDATE_COLOUR = (1.0, 0.3, 1.0)  # unlike any tier's, since a candidate is not a finding


def draw_scan(layer: Layer, rows: list[Row], draft: ReadState, is_paused: bool) -> None:
    points, outlines, calipers = {}, {}, {}
    for row in rows:
        if row.mark_id is None:
            continue
        mark, name = draft.marks[row.mark_id], display.build_name(row)
        label = display.build_point_label(row, is_paused)
        points[row.mark_id] = LabelledPoint(mark.point_lps, label)
        outline = mark.values.get("corrected_outline") or row.result.get("outline")
        colour = _TIER_COLOURS.get(row.result.get("tier") or "", _NO_TIER_COLOUR)
        outlines[row.mark_id] = NamedOutline(name, colour, outline)
        for field, axis in _CALIPER_LABELS.items():
            caliper = None if row.is_current else layer.calipers.get((row.mark_id, field))
            if ends_lps := caliper.ends_lps if caliper else row.result.get(field):
                calipers[row.mark_id, field] = f"{name}, {axis}", ends_lps
    layer.points.draw_points(points)
    layer.segments.draw_outlines(outlines)
    layer.draw_calipers(calipers)


def draw_candidates(layer: Layer, rows: list[Row]) -> None:
    points, outlines = {}, {}
    for row in rows:
        if candidate := row.candidate:
            label = display.build_candidate_label(row)
            points[row.key] = LabelledPoint(candidate["point_lps"], label, is_locked=True)
            if outline := candidate["outline"]:
                name = display.build_name(row)
                outlines[row.key] = NamedOutline(name, _CANDIDATE_COLOUR, outline)
    layer.points.set_ring_glyph(_CANDIDATE_COLOUR)
    layer.points.draw_points(points)
    layer.segments.draw_outlines(outlines)


def draw_prior(layer: Layer, rows: list[Row], draft: ReadState) -> None:
    points, outlines = {}, {}
    for row in rows:
        given = draft.get_values(row.mark_id).get("prior_point_lps") if row.mark_id else None
        # A typed point is text until the server has parsed it.
        point_lps = given if isinstance(given, list) else row.prior_point_lps
        if point_lps:
            label = display.build_prior_label(row)
            points[row.key] = LabelledPoint(point_lps, label, is_locked=not row.mark_ids)
        if outline := (row.candidate or row.result).get("prior_outline"):
            colour = _CANDIDATE_COLOUR if row.candidate else _NO_TIER_COLOUR
            outlines[row.key] = NamedOutline(f"{display.build_name(row)}, prior", colour, outline)
    layer.points.draw_points(points)
    layer.segments.draw_outlines(outlines)


class EditCollector:
    """Collects the changes of one poll. `has_changes` is also set by those that are reverted."""

    def __init__(self, rows: list[Row], draft: ReadState) -> None:
        self._rows, self._draft = rows, draft
        self._mark_ids = {row.key: row.mark_ids for row in rows}
        self.edits: list[Edit] = []
        self.message = ""
        self.touched_mark_id: int | None = None
        self.has_changes = False

    def collect_scan_edits(self, layer: Layer, show_scans: Callable[[], None]) -> None:
        changes = self._collect_points(layer, show_scans)
        if removed_ids := [i for key in changes.removed for i in self._mark_ids.get(key, ())]:
            self.edits.append(edits.remove_marks(removed_ids))
        for mark_id, point_lps in changes.moved.items():
            duplicate_ids = self._mark_ids.get(mark_id, [])[1:]
            self._add_edit(mark_id, edits.move_mark(mark_id, point_lps, duplicate_ids))
        self._add_marks(changes.added)
        for row in self._rows:
            self._collect_calipers(layer, row)
        for mark_id in layer.segments.collect_changed_ids():
            self.has_changes = True
            try:
                if outline := layer.segments.build_correction(mark_id):
                    self._set_value("Outline", mark_id, "corrected_outline", outline)
                    if not self._draft.get_values(mark_id).keys().isdisjoint(edits.SIZE_NAMES):
                        self.message = "The edited outline replaces your calipers and typed sizes."
            except ClientError as error:
                self.message = str(error)

    def collect_candidate_edits(self, layer: Layer, show_scans: Callable[[], None]) -> None:
        """A point added to the candidates' list is a mark. Any other change is reverted."""
        self._add_marks(self._collect_points(layer, show_scans).added)
        if layer.segments.collect_changed_ids():
            self.has_changes = True
            self.message = "Accept the candidate first, and then correct its outline."

    def collect_prior_edits(
        self, layer: Layer, selected_mark_id: int | None, show_scans: Callable[[], None]
    ) -> None:
        changes = self._collect_points(layer, show_scans)
        points = dict.fromkeys(changes.removed) | changes.moved
        if changes.added and selected_mark_id is None:
            self.message = "Select a marked nodule first, and then click it on the prior."
        elif changes.added:
            points[selected_mark_id] = changes.added[-1]
        for key, point_lps in points.items():
            if self._mark_ids.get(key):
                self._set_value("Prior point", key, "prior_point_lps", point_lps)
        if layer.segments.collect_changed_ids():
            self.has_changes = True
            self.message = "An outline on the prior cannot be corrected. Enter its size instead."

    def _collect_calipers(self, layer: Layer, row: Row) -> None:
        calipers = {name: each for (id_, name), each in layer.calipers.items() if id_ == row.key}
        names = [name for name, caliper in calipers.items() if caliper.update_ends()]
        if not names:
            return
        # The server swaps the axes if the short one is longer, so the saved names may be reversed.
        sources = row.result.get("sources", {})
        is_both_given = sources.get("long_axis_mm") == sources.get("short_axis_mm") == "reader"
        ends = {name: calipers[name].ends_lps for name in (calipers if is_both_given else names)}
        self._add_edit(row.mark_id, edits.set_values("Caliper", row.mark_id, ends))

    def _collect_points(self, layer: Layer, show_scans: Callable[[], None]) -> PointChanges:
        """Discard any new point that was clicked on another volume."""
        changes = layer.points.collect_changes()
        self.has_changes |= any(changes)
        added = [p for p in changes.added if not views.is_on_other_volume(layer.scene, layer, p)]
        if added != changes.added:
            show_scans()
            self.message = f"That view did not show {layer.volume.GetName()}. Click on that volume."
        return changes._replace(added=added)

    def _add_marks(self, points_lps: list[Point]) -> None:
        for point_lps in points_lps:
            mark_id = create_mark_id()
            self._add_edit(mark_id, edits.add_mark(mark_id, point_lps))

    def _set_value(self, description: str, mark_id: int, name: str, value: object) -> None:
        self._add_edit(mark_id, edits.set_values(description, mark_id, {name: value}))

    def _add_edit(self, mark_id: int, edit: Edit) -> None:
        self.edits.append(edit)
        self.touched_mark_id, self.has_changes = mark_id, True
