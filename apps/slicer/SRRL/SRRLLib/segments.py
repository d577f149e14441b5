"""Outlines as the segments of one segmentation node, which the Segment Editor can change."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import slicer

from . import outlines, volumes
from .outlines import Grid, Outline

Colour = tuple[float, float, float]

_LABELMAP = "Binary labelmap"
_EDITOR_SINGLETON_TAG = "SegmentEditor"  # of the Segment Editor module's parameter node


class NamedOutline(NamedTuple):
    name: str
    colour: Colour
    outline: Outline | None  # None gives an empty segment, to paint in


@dataclass
class _DrawnSegment:
    outline: Outline | None
    mask: Grid | None = None
    modified_time: int = 0
    is_edited: bool = False  # `mask` is the reader's, and has no outline yet


class SegmentList:
    def __init__(self, volume: Any, name: str) -> None:
        self._volume = volume
        self._drawn: dict[Any, _DrawnSegment] = {}  # by the ID of a mark or a candidate
        self.node = volumes.add_annotation_node(volume, "vtkMRMLSegmentationNode", name)
        self.node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
        self.node.GetDisplayNode().SetVisibility2DFill(False)

    def collect_changed_ids(self) -> list[int]:
        """Return the marks whose voxels the reader changed, or whose segment was deleted."""
        changed_ids = []
        for mark_id, drawn in list(self._drawn.items()):
            previous_mask = drawn.mask
            if self._get_segment(mark_id) is None:
                del self._drawn[mark_id]
                changed_ids.append(mark_id)
            elif self._update_mask(mark_id) and not outlines.is_same_mask(
                previous_mask, drawn.mask
            ):
                drawn.is_edited = True
                changed_ids.append(mark_id)
        return changed_ids

    def build_correction(self, mark_id: int) -> Outline | None:
        """Return the edited outline, or None for a deleted segment, which is only drawn again."""
        drawn = self._drawn.get(mark_id)
        if drawn is None:
            return None
        drawn.outline = outlines.build_corrected_outline(drawn.outline, drawn.mask)
        drawn.is_edited = False
        return drawn.outline

    def draw_outlines(self, named_outlines: dict[Any, NamedOutline]) -> None:
        """Update segments in place: removing one would move the Segment Editor to another."""
        segmentation = self.node.GetSegmentation()
        for mark_id in self._drawn.keys() - named_outlines.keys():
            segmentation.RemoveSegment(_get_segment_id(mark_id))
            del self._drawn[mark_id]
        for mark_id, (name, colour, outline) in named_outlines.items():
            if self._get_segment(mark_id) is None:
                segmentation.AddEmptySegment(_get_segment_id(mark_id), name)
            segment, drawn = self._get_segment(mark_id), self._drawn.get(mark_id)
            segment.SetName(name)
            segment.SetColor(*colour)
            if drawn is None or drawn.is_edited or drawn.outline != outline:
                self._replace_labelmap(mark_id, outline)

    def select_in_editor(self, mark_id: int) -> None:
        scene, class_name = self.node.GetScene(), "vtkMRMLSegmentEditorNode"
        editor = scene.GetSingletonNode(_EDITOR_SINGLETON_TAG, class_name)
        if editor is None:
            editor = slicer.vtkMRMLSegmentEditorNode()
            editor.SetSingletonTag(_EDITOR_SINGLETON_TAG)
            editor = scene.AddNode(editor)
        editor.SetAndObserveSegmentationNode(self.node)
        editor.SetAndObserveSourceVolumeNode(self._volume)
        editor.SetSelectedSegmentID(_get_segment_id(mark_id))
        editor.SetOverwriteMode(editor.OverwriteNone)  # painting must not erase a neighbour

    def remove_node(self) -> None:
        if self.node.GetScene():
            self.node.GetScene().RemoveNode(self.node)

    def _replace_labelmap(self, mark_id: int, outline: Outline | None) -> None:
        segmentation, segment = self.node.GetSegmentation(), self._get_segment(mark_id)
        labelmap = outlines.create_labelmap(outline, volumes.get_index_to_lps(self._volume))
        segmentation.SeparateSegmentLabelmap(_get_segment_id(mark_id))
        segment.SetLabelValue(1)
        segment.GetRepresentation(_LABELMAP).DeepCopy(labelmap)
        segment.GetRepresentation(_LABELMAP).Modified()
        self._drawn[mark_id] = _DrawnSegment(outline)
        self._update_mask(mark_id)

    def _update_mask(self, mark_id: int) -> bool:
        """Return True if the labelmap, which segments can share, has been modified."""
        drawn, segment = self._drawn[mark_id], self._get_segment(mark_id)
        labelmap = segment.GetRepresentation(_LABELMAP)
        if labelmap is None or labelmap.GetMTime() == drawn.modified_time:
            return False
        drawn.mask = outlines.read_mask(labelmap, segment.GetLabelValue())
        drawn.modified_time = labelmap.GetMTime()
        return True

    def _get_segment(self, mark_id: int) -> Any:
        return self.node.GetSegmentation().GetSegment(_get_segment_id(mark_id))


def _get_segment_id(mark_id: int) -> str:
    return f"nodule-{mark_id}"
