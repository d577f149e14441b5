"""Configures the slice views, for the scan alone or beside its prior."""

from __future__ import annotations

from typing import Any

import numpy as np
import slicer

from . import volumes
from .layer import Layer

_SCAN_VIEW, _PRIOR_VIEW = "Red", "Yellow"  # the two views of Slicer's side-by-side layout
LUNG_WINDOW = (1500.0, -600.0)  # width and level, in HU
SOFT_TISSUE_WINDOW = (400.0, 40.0)
_COMPARISON_FIELD_OF_VIEW_MM = 120
_SLICE_TOLERANCE_MM = 0.01


def get_window(layer: Layer) -> tuple[float, float]:
    display = layer.volume.GetDisplayNode()
    return display.GetWindow(), display.GetLevel()


def set_window(layer: Layer, window: tuple[float, float]) -> None:
    layer.volume.CreateDefaultDisplayNodes()
    layer.volume.GetDisplayNode().SetAutoWindowLevel(False)
    layer.volume.GetDisplayNode().SetWindowLevel(*window)


class ViewLink:
    """Shares the window and the scrolling of the two side-by-side views.

    Slicer's own link would show one volume, at one position, in both.
    """

    def __init__(self, scan: Layer, prior: Layer) -> None:
        self._layers = scan, prior
        self._views = [_get_slice_views(scan.scene)[name] for name in (_SCAN_VIEW, _PRIOR_VIEW)]
        self._window = get_window(scan)
        set_window(prior, self._window)
        self.store_offsets()

    def store_offsets(self) -> None:
        self._offsets = np.array([view.GetSliceOffset() for view in self._views])

    def sync_views(self, is_scrolling_linked: bool) -> None:
        windows = {get_window(layer) for layer in self._layers} - {self._window}
        if windows:
            self._window = windows.pop()
            for layer in self._layers:
                set_window(layer, self._window)
        previous_offsets = self._offsets
        self.store_offsets()
        steps = self._offsets - previous_offsets
        has_scrolled = np.abs(steps) > _SLICE_TOLERANCE_MM
        is_parallel = len({view.GetOrientation() for view in self._views}) == 1
        if is_scrolling_linked and is_parallel and has_scrolled.sum() == 1:
            other = int(has_scrolled.argmin())
            self._views[other].SetSliceOffset(self._offsets[other] + steps[1 - other])
            self.store_offsets()


def show_scans(scene: Any, scan: Layer, prior: Layer | None) -> None:
    for view in volumes.list_nodes(scene, "vtkMRMLSliceCompositeNode"):
        displayed = prior if prior and view.GetSingletonTag() == _PRIOR_VIEW else scan
        view.SetBackgroundVolumeID(displayed.volume.GetID())
        if prior:
            view.SetLinkedControl(False)  # linked views would show one volume in both
    layout = scene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    if prior:
        layout.SetViewArrangement(layout.SlicerLayoutSideBySideView)
        for name in (_SCAN_VIEW, _PRIOR_VIEW):
            _get_slice_views(scene)[name].SetOrientationToAxial()
    elif layout.GetViewArrangement() == layout.SlicerLayoutSideBySideView:
        layout.SetViewArrangement(layout.SlicerLayoutFourUpView)
        _get_slice_views(scene)[_PRIOR_VIEW].SetOrientationToSagittal()


def hide_on_other_volumes(scene: Any, layer: Layer) -> None:
    """Hide a layer's points and outlines in views that display another volume."""
    other_views = _list_other_volume_views(scene, layer)
    views = [*volumes.list_nodes(scene, "vtkMRMLViewNode"), *_get_slice_views(scene).values()]
    layer.set_views([view.GetID() for view in views if view not in other_views])


def is_on_other_volume(scene: Any, layer: Layer, point_lps: volumes.Point) -> bool:
    """Return True if all displayed slices through `point_lps` are of another volume."""
    world = [*volumes.convert_lps_to_world(layer.volume, point_lps), 1]
    other_views = _list_other_volume_views(scene, layer)
    intersecting_views = [
        view
        for view in _get_slice_views(scene).values()
        if abs(np.linalg.solve(slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS()), world)[2])
        < _SLICE_TOLERANCE_MM
    ]
    return bool(intersecting_views) and all(view in other_views for view in intersecting_views)


def _list_other_volume_views(scene: Any, layer: Layer) -> list[Any]:
    names = {
        view.GetSingletonTag()
        for view in volumes.list_nodes(scene, "vtkMRMLSliceCompositeNode")
        if view.GetBackgroundVolumeID() != layer.volume.GetID()
    }
    return [view for name, view in _get_slice_views(scene).items() if name in names]


def show_points(
    scene: Any,
    scan: Layer,
    point_lps: volumes.Point | None,
    prior: Layer | None,
    prior_point_lps: volumes.Point | None,
) -> None:
    """Centre the views on a nodule. Beside a prior, both are zoomed to the same scale."""
    for name, view in _get_slice_views(scene).items():
        layer, point = (
            (prior, prior_point_lps) if prior and name == _PRIOR_VIEW else (scan, point_lps)
        )
        if point is None:
            continue
        if prior:
            width, height, depth = view.GetFieldOfView()
            view.SetFieldOfView(
                _COMPARISON_FIELD_OF_VIEW_MM, _COMPARISON_FIELD_OF_VIEW_MM * height / width, depth
            )
        view.JumpSliceByCentering(*volumes.convert_lps_to_world(layer.volume, point))


def _get_slice_views(scene: Any) -> dict[str, Any]:
    views = volumes.list_nodes(scene, "vtkMRMLSliceNode")
    return {view.GetSingletonTag(): view for view in views}
