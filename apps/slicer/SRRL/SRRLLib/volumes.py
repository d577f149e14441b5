"""Coordinate frames of a volume, and its encoding as NRRD. No other file converts RAS to LPS.

"LPS" is the volume's own frame, before any parent transform: the frame of the file that it was
loaded from. Points and voxels are sent in it, and outlines are returned in it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Optional
from urllib.parse import quote

import numpy as np
import slicer
import vtk
from numpy.typing import NDArray

from .client import Chunks, ClientError

Array = NDArray[Any]
Point = list[float]  # as in JSON
DicomLookup = Callable[[str, str], Optional[str]]  # (instance UID, "gggg,eeee") to the tag's value

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse
_TAGS = {  # docs/slicer.md lists them
    "SeriesInstanceUID": "0020,000E",
    "StudyInstanceUID": "0020,000D",
    "SeriesNumber": "0020,0011",
    "SeriesDescription": "0008,103E",
    "AccessionNumber": "0008,0050",
    "StudyDate": "0008,0020",
    "PatientID": "0010,0020",
    "PatientName": "0010,0010",
    "PatientAge": "0010,1010",
    "PatientSex": "0010,0040",
    "Modality": "0008,0060",
    "SliceThickness": "0018,0050",
    "KVP": "0018,0060",
}


def get_index_to_lps(volume: Any) -> Array:
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return convert_matrix_to_lps(matrix)


def convert_matrix_to_lps(index_to_ras: Any) -> Array:
    return np.asarray(_RAS_TO_LPS @ slicer.util.arrayFromVTKMatrix(index_to_ras))


def convert_matrix_to_ras(index_to_lps: Array) -> Any:
    return slicer.util.vtkMatrixFromArray(_RAS_TO_LPS @ index_to_lps)


def swap_ras_and_lps(point: Sequence[float]) -> Point:
    x, y, z = (round(float(mm), 4) for mm in point)
    return [-x, -y, z]


def convert_lps_to_world(volume: Any, point_lps: Sequence[float]) -> list[float]:
    return [float(mm) for mm in (_get_lps_to_world(volume) @ [*point_lps, 1])[:3]]


def _get_lps_to_world(volume: Any) -> Array:
    parent, matrix = volume.GetParentTransformNode(), vtk.vtkMatrix4x4()
    if parent and not parent.IsTransformToWorldLinear():
        # Slicer adds one to a tilted or unevenly spaced series, whose raw grid is incorrect.
        raise ClientError(
            f"{volume.GetName()} is under a non-linear transform. Harden it in the Data module."
        )
    if parent:
        parent.GetMatrixTransformToWorld(matrix)
    return np.asarray(slicer.util.arrayFromVTKMatrix(matrix) @ _RAS_TO_LPS)


def compute_revision(volume: Any) -> tuple[Any, ...]:
    """Return a value that changes with the volume's voxels or geometry."""
    image = volume.GetImageData()
    if image is None or image.GetNumberOfScalarComponents() != 1 or not image.GetNumberOfPoints():
        raise ClientError(f"{volume.GetName()} is not a CT volume.")
    _get_lps_to_world(volume)  # raises for a non-linear transform
    return image.GetMTime(), get_index_to_lps(volume).tobytes()


def get_instance_uid(volume: Any) -> str | None:
    """Return the first slice's SOPInstanceUID, if the DICOM module loaded `volume`."""
    return next(iter((volume.GetAttribute("DICOM.instanceUIDs") or "").split()), None)


def add_annotation_node(volume: Any, class_name: str, name: str) -> Any:
    """Add a node in `volume`'s frame. A saved scene omits it, as its scores would become stale."""
    node = volume.GetScene().AddNewNodeByClass(class_name, name)
    node.CreateDefaultDisplayNodes()
    node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
    node.SetSaveWithScene(False)
    node.GetDisplayNode().SetSaveWithScene(False)
    return node


def list_nodes(scene: Any, class_name: str) -> list[Any]:
    count = scene.GetNumberOfNodesByClass(class_name)
    return [scene.GetNthNodeByClass(index, class_name) for index in range(count)]


def read_dicom_tags(volume: Any, lookup: DicomLookup) -> dict[str, str]:
    """Return an empty dict for a volume that was not loaded from DICOM."""
    instance_uid = get_instance_uid(volume)
    texts = {name: lookup(instance_uid, tag) for name, tag in _TAGS.items()} if instance_uid else {}
    return {name: text.strip() for name, text in texts.items() if text and text.strip()}


@dataclass
class VolumeCopy:
    """A copy of voxels that a worker thread can use."""

    values: Array  # [k, j, i]
    index_to_lps: Array
    tags: dict[str, str]

    def encode_nrrd(self) -> Chunks:
        def format_vector(column: int) -> str:
            return "({!r},{!r},{!r})".format(*self.index_to_lps[:3, column].tolist())

        is_int16 = self.values.dtype == np.int16
        values = np.ascontiguousarray(self.values, "<i2" if is_int16 else "<f4")
        header = [
            "NRRD0004",
            f"type: {'short' if is_int16 else 'float'}",
            "dimension: 3",
            "sizes: {2} {1} {0}".format(*self.values.shape),
            "space: left-posterior-superior",
            f"space directions: {format_vector(0)} {format_vector(1)} {format_vector(2)}",
            f"space origin: {format_vector(3)}",
            "endian: little",
            "encoding: raw",
            *(f"{name}:={quote(text, safe=' ^')}" for name, text in self.tags.items()),
        ]
        return ["\n".join([*header, "", ""]).encode(), values.data.cast("B")]


def copy_volume(volume: Any, lookup: DicomLookup) -> VolumeCopy:
    tags = read_dicom_tags(volume, lookup)
    return VolumeCopy(slicer.util.arrayFromVolume(volume).copy(), get_index_to_lps(volume), tags)
