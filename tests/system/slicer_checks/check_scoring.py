"""Scores, frames and the connection, without the panel."""

import dataclasses
import math
import threading

import numpy as np
import pytest
import slicer
import vtk
from SRRLLib import display, edits
from SRRLLib.client import _parse_error
from support import (
    CLIENT,
    DEFAULT_RESULTS,
    FEW_SLICES,
    FIXTURE,
    NODULE_SLICES,
    POINTS,
    add_point,
    add_transform,
    drag_point,
    get_results,
    list_labels,
    load_volume,
    measure_segments,
    to_world,
    wait_for_results,
)

EXACT_NAMES = ("tier", "lung_rads", "age", "sex", "attenuation")


def assert_same_result(result, expected, score_tolerance=0.001, size_tolerance_mm=0):
    assert result["status"] == "scored", result["display"]["reason"]
    assert result["score"] == pytest.approx(expected["score"], abs=score_tolerance)
    assert result["long_axis_mm"] == pytest.approx(expected["long_axis_mm"], abs=size_tolerance_mm)
    for name in EXACT_NAMES:
        assert result[name] == expected[name], name


def set_value(study, name, value, is_shared=False):
    mark_id = None if is_shared else study.selected_mark_id
    study.add_edit(edits.set_field(name, (mark_id, name), value))


def test_scoring_transformed_volume_matches_the_cli(start_read, requests):
    scene, controller, transform = start_read()
    study = controller.study
    for point in POINTS:
        add_point(study.scan, to_world(point, transform))
    results = wait_for_results(controller)
    segments, labels = measure_segments(study.scan), list_labels(study.scan)
    assert len(results) == len(segments) == 3
    for index, (result, expected) in enumerate(zip(results, FIXTURE["counted"])):
        assert_same_result(result, expected)
        (row,) = [row for row in study.rows if row.number == index + 1]
        assert labels[index].startswith(f"{index + 1}: {expected['display']['headline']}\n")
        assert "not a probability" in labels[index]
        assert result["caveat"] in display.build_details(row)
        assert f"{result['cancer_risk']:.1%} (95% CI" in display.build_details(row)
        assert "if baseline" in display.build_table_row(row, False)[4]
        assert result["image_number"] == expected["image_number"] > 0
        centre, volume_mm3 = segments[f"Nodule {index + 1}"]
        assert centre == pytest.approx(to_world(expected["centre_lps"], transform), abs=1)
        assert volume_mm3 == pytest.approx(expected["volume_mm3"], rel=0.25)
        for name in ("long_axis_ends_lps", "short_axis_ends_lps"):
            line = study.scan.calipers[row.mark_id, name].node
            ends = np.array([to_world(end, transform) for end in result[name]])
            actual = slicer.util.arrayFromMarkupsControlPoints(line, world=True)
            assert actual == pytest.approx(ends, abs=0.01)
    assert results[0]["lung_rads_management"] in display.build_recommendation(study.queue.read)
    saves = [request.method for request in requests if request.route.startswith("/reads/")]
    assert saves == ["GET", "PUT"]

    # A response for a point that has since been moved or deleted labels no other point.
    set_value(study, "emphysema", True, is_shared=True)
    controller.poll_changes()
    assert controller.is_busy
    study.scan.points.node.RemoveNthControlPoint(2)
    study.scan.points.node.RemoveNthControlPoint(0)
    study.scan.points.node.SetNthControlPointPositionWorld(0, *to_world(POINTS[2], transform))
    allowed_labels = ("Scoring...", DEFAULT_RESULTS[2]["display"]["headline"])
    while controller.poll_changes() or controller.is_busy:
        (label,) = list_labels(study.scan)
        assert label.splitlines()[0].endswith(allowed_labels)
    assert_same_result(*get_results(controller), DEFAULT_RESULTS[2])
    assert list(measure_segments(study.scan)) == ["Nodule 3"]
    assert len([request for request in requests if request.header]) == 1
    assert threading.main_thread() not in [request.thread for request in requests]

    session_id = study.api.scan.session_id
    client = study.api.client
    controller.set_volume(None)
    wait_for_results(controller)
    assert client.request_json("GET", f"/session/{session_id}") == {}
    assert scene.GetNumberOfNodesByClass("vtkMRMLMarkupsNode") == 0


def test_corrections_apply_until_the_point_leaves_the_nodule(start_read):
    scene, controller, transform = start_read(slice_range=NODULE_SLICES)
    study = controller.study
    add_point(study.scan, to_world(POINTS[1], transform))
    wait_for_results(controller)
    set_value(study, "change", "growing")
    controller.poll_changes()
    assert list_labels(study.scan) == ["1: Scoring..."]
    (result,) = wait_for_results(controller)
    assert display.build_table_row(study.selected_row, False)[-1] == "growing"
    assert result["given"] == ["change"]
    set_value(study, "change", None)
    set_value(study, "finding", ["fat"])
    wait_for_results(controller)
    assert list_labels(study.scan) == ["1: Benign finding, no score"]

    # One invalid value does not take the others of its request with it.
    set_value(study, "age", "70", is_shared=True)
    set_value(study, "long_axis_mm", "seven")
    set_value(study, "sex", "male", is_shared=True)
    set_value(study, "finding", ["suspicious"])
    (result,) = wait_for_results(controller)
    assert (result["age"], result["sex"], result["finding"]) == (70, "male", ["suspicious"])
    assert "'seven'" in controller.message
    set_value(study, "long_axis_mm", "7,0")
    assert_same_result(*wait_for_results(controller), FIXTURE["corrected"])
    ends_lps = study.scan.calipers[study.selected_mark_id, "long_axis_ends_lps"].ends_lps
    assert math.dist(*ends_lps) == pytest.approx(7, abs=0.05)

    # A drag that passes over another nodule is saved only where it ends.
    node, revision = study.scan.points.node, study.queue.read["revision"]

    def return_to_nodule():
        wait_for_results(controller)
        node.SetNthControlPointPositionWorld(0, *to_world(np.add(POINTS[1], 2), transform))

    drag_point(node, 0, to_world(POINTS[0], transform), return_to_nodule)
    assert wait_for_results(controller)[0]["long_axis_mm"] == 7
    assert (study.queue.read["revision"], study.queue.notices) == (revision + 1, [])

    drag_point(node, 0, to_world(POINTS[0], transform))
    (moved,) = wait_for_results(controller)
    assert (moved["long_axis_mm"], moved["age"]) == (DEFAULT_RESULTS[0]["long_axis_mm"], 70)
    assert "corrections were removed" in display.build_message(study, "")
    study.undo_edit()
    assert wait_for_results(controller)[0]["long_axis_mm"] == 7
    assert list_labels(study.scan)[0].startswith("1: ")

    add_point(study.scan, to_world((0, 0, 900), transform))
    controller.request_findings(pytest.fail)
    assert len(wait_for_results(controller)) == len(list_labels(study.scan)) == 1
    assert controller.message.startswith("Not copied. New mark was not saved.")
    assert "outside" in controller.message

    other, red = load_volume(scene, "prior", FEW_SLICES), scene.GetNodeByID("vtkMRMLSliceNodeRed")
    scene.GetNodeByID("vtkMRMLSliceCompositeNodeRed").SetBackgroundVolumeID(other.GetID())
    controller.poll_changes()
    assert not node.GetDisplayNode().IsDisplayableInView(red.GetID())
    red.JumpSliceByCentering(*to_world(POINTS[0], transform))
    add_point(study.scan, to_world(POINTS[0], transform))
    assert len(wait_for_results(controller)) == 1
    assert "did not show scan" in controller.message

    controller.set_volume(other)
    assert (wait_for_results(controller), controller.study.queue.draft.values) == ([], {})
    assert scene.GetNumberOfNodesByClass("vtkMRMLSegmentationNode") == 1
    scene.Clear(False)
    wait_for_results(controller)
    assert controller.study is None


def test_volume_transformed_hardened_or_filtered_is_scored_as_it_is(start_read, requests):
    tags = {"0010,1010": "074Y", "0010,0040": "F", "0010,0030": "19251231", "0008,0050": "A 1"}
    tags |= {"0010,0010": "Müller^Zoë", "0008,103E": "Lung: 2.5 mm"}
    scene, controller, transform = start_read(slice_range=NODULE_SLICES, scan=tags)
    study, expected = controller.study, FIXTURE["with_tags"]
    volume = study.scan.volume
    add_point(study.scan, to_world(POINTS[1], transform))
    assert_same_result(*wait_for_results(controller), expected)
    (header,) = [request.header for request in requests if request.header]
    assert {line.split(":=")[0] for line in header.splitlines() if ":=" in line} == {
        *("SeriesInstanceUID", "StudyInstanceUID", "SeriesNumber", "SeriesDescription"),
        *("AccessionNumber", "StudyDate", "PatientID", "PatientName", "PatientAge", "PatientSex"),
        *("Modality", "SliceThickness", "KVP"),
    }
    assert "19251231" not in repr(requests)

    transform = add_transform(volume, degrees=0, shift=(-60, 11, 5))
    assert_same_result(*wait_for_results(controller), expected)
    scan = study.scan
    for annotation in (scan.points, scan.segments, *scan.calipers.values()):
        annotation.node.HardenTransform()
    wait_for_results(controller)
    assert (study.queue.read["revision"], controller.message) == (1, "")
    scan.points.node.HardenTransform()
    volume.HardenTransform()
    # The anatomy moves against the survey's lattice, so the final patch can move by a voxel.
    assert_same_result(*wait_for_results(controller), expected, 0.02, 0.3)
    assert "separate read" in controller.message
    centre, _ = measure_segments(study.scan)["Nodule 1"]
    assert centre == pytest.approx(to_world(expected["centre_lps"], transform), abs=1)
    controller.export_dicom(pytest.fail)
    wait_for_results(controller)
    assert controller.message.startswith("Not exported.")
    assert "DICOM" in controller.message

    voxels = slicer.util.arrayFromVolume(volume)
    np.minimum(voxels[:, 100:400, 100:400], -900, out=voxels[:, 100:400, 100:400])
    slicer.util.arrayFromVolumeModified(volume)
    assert wait_for_results(controller)[0]["status"] == "no_nodule"
    warp = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    warp.SetAndObserveTransformToParent(vtk.vtkThinPlateSplineTransform())
    volume.SetAndObserveTransformNodeID(warp.GetID())
    controller.request_findings(pytest.fail)
    assert "Harden it" in controller.message


@pytest.mark.parametrize(
    ("tags", "code"), [({"0018,0050": "5"}, "thick_slices"), ({"0008,0060": "MR"}, "not_ct")]
)
def test_scoring_unsupported_scan_tags_return_an_error(start_read, tags, code):
    _, controller, _ = start_read(slice_range=FEW_SLICES, scan=tags)
    wait_for_results(controller)
    failure = controller.study.queue.failure
    assert failure.code == code
    assert str(failure) in display.build_message(controller.study, "")


def test_connection_invalid_token_or_certificate_sends_no_voxels(start_read, requests):
    _, controller, transform = start_read(dataclasses.replace(CLIENT, token=""), NODULE_SLICES)
    add_point(controller.study.scan, to_world(POINTS[1], transform))
    for change, message in [
        ({"token": ""}, "token is missing or incorrect"),
        ({"token": "not-the-token-of-this-server"}, "token is missing or incorrect"),
        ({"token": "two\nlines"}, "invalid character"),
        ({"ca_file": ""}, "not trusted"),
        ({"url": CLIENT.url.replace("https", "http")}, "No response"),
        ({"url": CLIENT.url.removeprefix("https://")}, "complete URL"),
    ]:
        controller.connect_server(dataclasses.replace(CLIENT, **change))
        assert wait_for_results(controller) == [{}]
        assert message in controller.message
    assert {request.route for request in requests} == {"/info/"}
    controller.connect_server(CLIENT)
    assert_same_result(*wait_for_results(controller), DEFAULT_RESULTS[1])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b'{"detail": "prior_lung_rads", "display": "Prior Lung-RADS"}', "Prior Lung-RADS"),
        (b'{"detail": "Not Found"}', "Not Found"),
        (b"[]", "HTTP 422"),
        (b"<html>", "HTTP 422"),
    ],
)
def test_parse_error_prefers_display_to_detail(body, expected):
    assert expected in str(_parse_error(422, body))
