"""Builds a scene like the application's, and simulates the reader's actions in it."""

import functools
import json
import os
import time
from pathlib import Path

import numpy as np
import slicer
import vtk
from SRRLLib.client import Client
from vtk.util import numpy_support

FIXTURE = json.loads(Path(os.environ["SRRL_TEST_FIXTURE"]).read_text())
CLIENT = Client(**FIXTURE["server"])
DIRECTORY_CLIENT = Client(f"http://127.0.0.1:{FIXTURE['directory_server']['port']}")
SERIES_UIDS = {name: FIXTURE[name]["tags"]["0020,000E"] for name in ("scan", "prior")}
POINTS, DEFAULT_RESULTS = FIXTURE["points"], FIXTURE["default"]
CLEAR_LUNG_POINT = (-70.0, 10.0, -169.6)
TIMEOUT_SECONDS = 180
NODULE_SLICES, FEW_SLICES = (60, 100), (0, 20)  # ranges that upload faster than the scan
IDENTITY = np.eye(4)


def create_scene():
    scene = slicer.vtkMRMLScene()
    scene.logic = slicer.vtkSlicerSegmentationsModuleLogic()
    scene.logic.SetMRMLScene(scene)
    scene.AddNewNodeByClass("vtkMRMLLayoutNode")
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene)
    for name in ("Red", "Yellow", "Green"):
        for kind in ("vtkMRMLSliceNode", "vtkMRMLSliceCompositeNode"):
            node = scene.CreateNodeByClass(kind)
            node.UnRegister(None)
            node.SetSingletonTag(name)
            scene.AddNode(node)
    return scene


@functools.cache
def _read_series(file):
    scene = slicer.vtkMRMLScene()
    return scene, load_file(scene, file)


def load_volume(scene, name, slice_range=None):
    """Read the series with Slicer's loader, and set the attribute that the DICOM module sets."""
    volume = scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", name)
    source = _read_series(FIXTURE[name]["file"])[1]
    if slice_range:
        index_to_ras = vtk.vtkMatrix4x4()
        source.GetIJKToRASMatrix(index_to_ras)
        volume.CopyOrientation(source)
        volume.SetOrigin(index_to_ras.MultiplyPoint([0, 0, slice_range[0], 1])[:3])
        voxels = slicer.util.arrayFromVolume(source)[slice(*slice_range)]
        slicer.util.updateVolumeFromArray(volume, voxels)
    else:
        volume.CopyContent(source, False)  # it shares the voxels, which no test then modifies
    volume.SetAttribute("DICOM.instanceUIDs", FIXTURE[name]["instance"])
    return volume


def load_file(scene, path):
    volume = scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", Path(path).name)
    storage = scene.AddNewNodeByClass("vtkMRMLVolumeArchetypeStorageNode")
    storage.SetFileName(path)
    assert storage.ReadData(volume)
    return volume


def create_tag_lookup(**overrides):
    """Return a stub of the DICOM database. `overrides` maps a series name to replacement tags."""
    names = {FIXTURE[name]["instance"]: name for name in ("scan", "prior")}

    def look_up_tag(instance_uid, tag):
        name = names[instance_uid]
        return (FIXTURE[name]["tags"] | overrides.get(name, {})).get(tag, "")

    return look_up_tag


def add_transform(volume, degrees=35, shift=(40, -25, 90)):
    """Set a parent transform on `volume`, and return its matrix."""
    transform = vtk.vtkTransform()
    transform.Translate(*shift)
    transform.RotateWXYZ(degrees, 1, 2, 3)
    parent = volume.GetScene().AddNewNodeByClass("vtkMRMLLinearTransformNode")
    parent.SetMatrixTransformToParent(transform.GetMatrix())
    volume.SetAndObserveTransformNodeID(parent.GetID())
    return slicer.util.arrayFromVTKMatrix(transform.GetMatrix())


def to_world(point_lps, transform=IDENTITY):
    x, y, z = point_lps
    return (transform @ [-x, -y, z, 1])[:3]


def add_point(layer, world):
    layer.points.node.AddControlPointWorld(vtk.vtkVector3d(*world))


def list_labels(layer):
    node = layer.points.node
    return [node.GetNthControlPointLabel(i) for i in range(node.GetNumberOfControlPoints())]


def drag_point(node, index, world, poll=lambda: None):
    """Invoke the events of Slicer's markups widget. `poll` runs while the button is down."""
    node.InvokeEvent(node.PointStartInteractionEvent)
    node.SetNthControlPointPositionWorld(index, *world)
    poll()
    node.InvokeEvent(node.PointEndInteractionEvent)


def paint_box(layer, segment_id, start_ijk, stop_ijk, is_erasing=False):
    """Change a segment through the logic of Slicer's Segment Editor."""
    scene = layer.scene
    editor = slicer.vtkSlicerSegmentEditorLogic()
    editor.SetMRMLScene(scene)
    editor.SetSegmentEditorNode(scene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode"))
    brush, index_to_ras = slicer.vtkOrientedImageData(), vtk.vtkMatrix4x4()
    brush.SetExtent(*np.column_stack([start_ijk, np.subtract(stop_ijk, 1)]).ravel().tolist())
    brush.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 1)
    brush.GetPointData().GetScalars().Fill(1)
    layer.volume.GetIJKToRASMatrix(index_to_ras)
    brush.SetImageToWorldMatrix(index_to_ras)
    mode = editor.ModificationModeRemove if is_erasing else editor.ModificationModeAdd
    editor.ModifySegmentByLabelmap(layer.segments.node, segment_id, brush, mode, False, False)
    editor.SetMRMLScene(None)


def fetch_saved_read(client=DIRECTORY_CLIENT, name="scan"):
    return client.request_json("GET", f"/reads/{SERIES_UIDS[name]}")


def get_results(controller):
    """Return each mark's result, in the order of marking."""
    study = controller.study
    rows = sorted(study.rows, key=lambda row: row.mark_id) if study else []
    return [row.result for row in rows]


def wait_for_results(controller):
    """Poll, as the panel's timer does, until `controller` is idle."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while controller.poll_changes() or controller.is_busy:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return get_results(controller)


def get_view_centre(scene, name):
    view = scene.GetNodeByID(f"vtkMRMLSliceNode{name}")
    return slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, 3]


def measure_segments(layer):
    """Return each segment's world centre and volume in mm3, by name."""
    measurements = {}
    segmentation = layer.segments.node.GetSegmentation()
    for segment_id in segmentation.GetSegmentIDs():
        image, image_to_world = slicer.vtkOrientedImageData(), vtk.vtkMatrix4x4()
        layer.segments.node.GetBinaryLabelmapRepresentation(segment_id, image)
        if image.IsEmpty():
            continue
        image.GetImageToWorldMatrix(image_to_world)
        values = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars())
        inside = np.argwhere(values.reshape(image.GetDimensions()[::-1]))[:, ::-1]
        centre = image_to_world.MultiplyPoint([*(inside.mean(axis=0) + image.GetExtent()[::2]), 1])
        world = [0.0, 0.0, 0.0]
        layer.segments.node.TransformPointToWorld(centre[:3], world)
        volume_mm3 = len(inside) * np.prod(image.GetSpacing())
        name = segmentation.GetSegment(segment_id).GetName()
        measurements[name] = (np.round(world, 4).tolist(), round(volume_mm3, 3))
    return measurements
