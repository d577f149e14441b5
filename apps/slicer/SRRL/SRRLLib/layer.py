"""The point list, segmentation and calipers of one volume. All follow its parent transform."""

from __future__ import annotations

from typing import Any

import numpy as np
import slicer

from . import volumes
from .markups import Caliper, PointList
from .segments import SegmentList
from .volumes import Point

CaliperKey = tuple[int, str]  # a mark's ID, and "long_axis_ends_lps" or "short_axis_ends_lps"


class Layer:
    def __init__(self, volume: Any, name: str) -> None:
        self.scene, self.volume, self._name = volume.GetScene(), volume, name
        self.points = PointList(volume, f"{name} points")
        self.segments = SegmentList(volume, f"{name} outlines")
        self.calipers: dict[CaliperKey, Caliper] = {}
        self._index_to_lps, self._voxel_time = volumes.get_index_to_lps(volume), 0
        self.sync_transform()

    @property
    def is_dragging(self) -> bool:
        markups = (self.points, *self.calipers.values())
        return any(markup.is_dragging and markup.is_in_scene for markup in markups)

    def restore_nodes(self) -> bool:
        """Revert a node's deletion or transformation in another module: neither edits the read.

        Return True if the layer must be drawn again.
        """

        def is_unaltered(node: Any) -> bool:
            return node.GetScene() is not None and node.GetTransformNodeID() == self._parent_id

        nodes = self._list_nodes()
        if all(map(is_unaltered, nodes)) and all(c.is_intact for c in self.calipers.values()):
            return False
        if not self.points.is_in_scene:
            self.points.remove_node()
            self.points = PointList(self.volume, f"{self._name} points")
        elif not is_unaltered(self.points.node):
            self.points.node.SetAndObserveTransformNodeID(self._parent_id)
            self.points.restore_positions()
        if not is_unaltered(self.segments.node):
            self.clear_measurements()
        for key, caliper in list(self.calipers.items()):
            if not (is_unaltered(caliper.node) and caliper.is_intact):
                self.calipers.pop(key).remove_node()
        return True

    def clear_measurements(self) -> None:
        self.draw_calipers({})
        self.segments.remove_node()
        self.segments = SegmentList(self.volume, f"{self._name} outlines")

    def sync_transform(self) -> None:
        """Keep the points on the same anatomy when a transform is set, removed or hardened."""
        image, parent_id = self.volume.GetImageData(), self.volume.GetTransformNodeID()
        index_to_lps, voxel_time = volumes.get_index_to_lps(self.volume), image and image.GetMTime()
        if voxel_time != self._voxel_time:
            if self.points.node.GetTransformNodeID() != parent_id:  # hardening resampled the voxels
                self.points.node.HardenTransform()
        elif not np.array_equal(index_to_lps, self._index_to_lps):
            old, new = (
                slicer.util.arrayFromVTKMatrix(volumes.convert_matrix_to_ras(affine))
                for affine in (self._index_to_lps, index_to_lps)
            )
            matrix = slicer.util.vtkMatrixFromArray(new @ np.linalg.inv(old))
            self.points.node.ApplyTransformMatrix(matrix)
        for node in self._list_nodes():
            if node.GetTransformNodeID() != parent_id:
                node.SetAndObserveTransformNodeID(parent_id)
        self._index_to_lps, self._voxel_time = index_to_lps, voxel_time
        self._parent_id = parent_id

    def draw_calipers(self, calipers: dict[CaliperKey, tuple[str, list[Point]]]) -> None:
        """`calipers` holds each line's name and ends."""
        for key in self.calipers.keys() - calipers.keys():
            self.calipers.pop(key).remove_node()
        for key, (name, ends_lps) in calipers.items():
            if key not in self.calipers:
                self.calipers[key] = Caliper(self.volume, name)
            self.calipers[key].draw_ends(name, ends_lps)

    def set_views(self, view_ids: list[str]) -> None:
        for node in self._list_nodes():
            display = node.GetDisplayNode()
            expected_ids = view_ids or ["none"]  # an empty list means all views
            if display and list(display.GetViewNodeIDs()) != expected_ids:
                display.SetViewNodeIDs(expected_ids)

    def remove_nodes(self) -> None:
        for annotation in (self.points, self.segments, *self.calipers.values()):
            annotation.remove_node()

    def _list_nodes(self) -> list[Any]:
        return [item.node for item in (self.points, self.segments, *self.calipers.values())]
