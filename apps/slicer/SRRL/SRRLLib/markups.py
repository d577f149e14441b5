"""Points and calipers in the scene. Each class draws a mapping, and reports the reader's edits."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

from . import volumes
from .volumes import Point

_MOVE_TOLERANCE_MM = 0.01
_RING_DIAMETER_MM = 25


class LabelledPoint(NamedTuple):
    point_lps: Point
    label: str
    is_locked: bool = False


class PointChanges(NamedTuple):
    added: list[Point]
    moved: dict[Any, Point]  # by key
    removed: list[Any]  # keys


class _Markup:
    """A markups node in the frame of `volume`."""

    def __init__(self, volume: Any, class_name: str, name: str) -> None:
        self.is_dragging = False
        node = self.node = volumes.add_annotation_node(volume, class_name, name)
        display = node.GetDisplayNode()
        display.SetGlyphType(display.Cross2D)  # the default sphere would hide a small nodule
        self._observer_tags = [
            node.AddObserver(event, lambda *_, value=value: setattr(self, "is_dragging", value))
            for event, value in (
                (node.PointStartInteractionEvent, True),
                (node.PointEndInteractionEvent, False),
            )
        ]

    @property
    def is_in_scene(self) -> bool:
        return self.node.GetScene() is not None

    def read_points(self) -> dict[str, Point]:
        """Return the points by control point ID, excluding a placement preview."""
        node, points = self.node, {}
        for index in range(node.GetNumberOfControlPoints()):
            if node.GetNthControlPointPositionStatus(index) == node.PositionDefined:
                point_ras = node.GetNthControlPointPosition(index)
                points[node.GetNthControlPointID(index)] = volumes.swap_ras_and_lps(point_ras)
        return points

    def place_point(self, index: int, point_lps: Point) -> None:
        self.node.SetNthControlPointPosition(index, *volumes.swap_ras_and_lps(point_lps))

    def remove_node(self) -> None:
        for tag in self._observer_tags:
            self.node.RemoveObserver(tag)
        if self.is_in_scene:
            self.node.GetScene().RemoveNode(self.node)


class PointList(_Markup):
    def __init__(self, volume: Any, name: str) -> None:
        super().__init__(volume, "vtkMRMLMarkupsFiducialNode", name)
        self.node.GetDisplayNode().SetTextScale(2.0)
        self._drawn: dict[Hashable, tuple[str, Point]] = {}  # control point ID and position, by key

    def collect_changes(self) -> PointChanges:
        """New points leave the scene, and return when `draw_points` is given their keys."""
        points, changes = self.read_points(), PointChanges([], {}, [])
        for key, (point_id, drawn_lps) in list(self._drawn.items()):
            point_lps = points.pop(point_id, None)
            if point_lps is None:
                changes.removed.append(key)
                self._remove_point(self._drawn.pop(key)[0])
            elif not _is_same_position(point_lps, drawn_lps):
                changes.moved[key], self._drawn[key] = point_lps, (point_id, point_lps)
        for point_id, point_lps in points.items():
            changes.added.append(point_lps)
            self._remove_point(point_id)
        return changes

    def draw_points(self, points: dict[Any, LabelledPoint]) -> None:
        node = self.node
        for key in self._drawn.keys() - points.keys():
            self._remove_point(self._drawn.pop(key)[0])
        for key, point in points.items():
            if key in self._drawn:
                index = node.GetNthControlPointIndexByID(self._drawn[key][0])
            else:
                index = node.AddControlPoint([0.0, 0.0, 0.0], point.label)
            self.place_point(index, point.point_lps)
            node.SetNthControlPointLabel(index, point.label)
            node.SetNthControlPointLocked(index, point.is_locked)
            self._drawn[key] = node.GetNthControlPointID(index), point.point_lps

    def set_ring_glyph(self, colour: tuple[float, float, float]) -> None:
        display = self.node.GetDisplayNode()
        display.SetGlyphType(display.Circle2D)
        display.SetUseGlyphScale(False)
        display.SetGlyphSize(_RING_DIAMETER_MM)
        display.SetSelectedColor(*colour)  # control points are selected by default

    def restore_positions(self) -> None:
        for point_id, point_lps in self._drawn.values():
            if (index := self.node.GetNthControlPointIndexByID(point_id)) >= 0:
                self.place_point(index, point_lps)

    def _remove_point(self, point_id: str) -> None:
        index = self.node.GetNthControlPointIndexByID(point_id)
        if index >= 0:
            self.node.RemoveNthControlPoint(index)


class Caliper(_Markup):
    def __init__(self, volume: Any, name: str) -> None:
        super().__init__(volume, "vtkMRMLMarkupsLineNode", name)
        display = self.node.GetDisplayNode()
        display.SetPropertiesLabelVisibility(False)
        self.node.GetMeasurement("length").SetEnabled(False)  # the table has the server's
        display.SetGlyphScale(1.5)
        for _ in range(2):
            self.node.AddControlPoint([0.0, 0.0, 0.0])
        self.ends_lps: list[Point] = []

    @property
    def is_intact(self) -> bool:
        return self.is_in_scene and self.node.GetNumberOfDefinedControlPoints() == 2

    def update_ends(self) -> bool:
        """Return True if the reader has moved an end."""
        previous_lps, self.ends_lps = self.ends_lps, list(self.read_points().values())
        return not all(map(_is_same_position, previous_lps, self.ends_lps))

    def draw_ends(self, name: str, ends_lps: list[Point]) -> None:
        self.node.SetName(name)
        for index, end_lps in enumerate(ends_lps):
            self.place_point(index, end_lps)
        self.ends_lps = ends_lps


def _is_same_position(first: Point, second: Point) -> bool:
    return math.dist(first, second) <= _MOVE_TOLERANCE_MM
