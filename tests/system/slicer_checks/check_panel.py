"""The panel on real Qt widgets, offscreen, driven by its own timer and by input events."""

import dataclasses
import signal
import zipfile

import numpy as np
import pytest
import slicer
from driver import PANEL_SIZE, Qt
from PySide6 import QtCore, QtWidgets
from PySide6.QtTest import QTest
from SRRLLib import api, views, volumes
from SRRLLib.client import Client
from support import (
    CLEAR_LUNG_POINT,
    CLIENT,
    DEFAULT_RESULTS,
    DIRECTORY_CLIENT,
    FEW_SLICES,
    NODULE_SLICES,
    POINTS,
    SERIES_UIDS,
    add_point,
    drag_point,
    fetch_saved_read,
    get_view_centre,
    list_labels,
    load_volume,
    measure_segments,
    paint_box,
    to_world,
)

GROUND_GLASS_POINT = (74.0, 74.5, -213.1)


def get_clipboard_text():
    return QtWidgets.QApplication.clipboard().text()


def save_from_other_viewer(params, revision=0, **options):
    """Save as OHIF does: under the series UID, with JSON numbers and booleans."""
    document = {"revision": revision, "params": params, **options}
    route = f"/reads/{SERIES_UIDS['scan']}"
    return DIRECTORY_CLIENT.request_json("PUT", route, document=document)


def is_in_view(driver, widget):
    is_unclipped = widget.visibleRegion().boundingRect() == widget.rect()
    return (
        is_unclipped and widget.mapTo(driver.root, widget.rect().bottomLeft()).y() < PANEL_SIZE[1]
    )


def test_panel_login_stores_the_address_but_not_the_token(open_panel):
    driver = open_panel(CLIENT)
    server = driver.panel.server
    assert driver.get_field("age") is None
    QTest.keyClicks(server.token.target, CLIENT.token)
    server.ca_file.currentPath = CLIENT.ca_file
    driver.click_button("Connect")
    assert server.frame.collapsed
    assert not driver.get_field("age").isEnabled()
    assert driver.panel.report.export_button.text == "Save to archive"
    assert CLIENT.token not in server.token.displayText
    settings = QtCore.QSettings()
    assert {settings.value(key) for key in settings.allKeys()} == {CLIENT.url, CLIENT.ca_file}


def test_panel_edits_change_only_their_target(open_panel, tmp_path):
    driver = open_panel()
    panel = driver.panel
    driver.open_scan()
    assert (driver.status, driver.list_rows()) == ("New read", [])
    driver.add_marks(POINTS[1])
    expected, scan = DEFAULT_RESULTS[1], driver.study.scan
    text = expected["display"]
    assert driver.list_rows() == [
        [
            "1",
            "right",
            text["size"],
            expected["attenuation"],
            text["lung_rads_brief"].removeprefix("Lung-RADS "),
            text["headline"],
            "",
        ]
    ]
    assert text["location"] in driver.heading and "image" in text["location"]
    assert text["density"] in driver.heading and "HU" in text["density"]
    assert expected["caveat"] in panel.form.details.text
    assert expected["lung_rads_management"] in panel.exam.recommendation.text
    assert "not a probability" in panel.report.caveat.text
    assert panel.scan.place_widget.target.node is scan.points.node

    assert driver.find_button("LUL") is None
    driver.double_click_button("RML")
    driver.enter_text("long_axis_mm", "14.95")
    driver.choose_item("emphysema", "yes")
    driver.click_button("suspicious")
    assert driver.list_rows()[0][1] == "RML"
    assert driver.list_rows()[0][2].startswith("15.0 x")
    assert "Given by you: emphysema, long axis, lobe, findings" in panel.form.details.text

    # The table and the selected nodule's fields fit together.
    driver.add_marks(POINTS[0], GROUND_GLASS_POINT, POINTS[2])
    assert sorted(driver.list_numbers()) == ["1", "2", "3", "4"]
    assert driver.heading.startswith("Nodule 4")
    assert driver.get_field("long_axis_mm").text() == ""
    assert driver.get_field("emphysema").currentText() == "yes"
    exam_display = fetch_saved_read()["exam_display"]
    assert panel.exam.category.text == exam_display["category"] != ""
    assert exam_display["recommendation"] in panel.exam.recommendation.text
    assert exam_display["due"] in panel.exam.recommendation.text
    driver.show_widget(driver.get_field("long_axis_mm"))
    driver.root.grab().save(str(tmp_path / "panel.png"))
    assert driver.root.width() == PANEL_SIZE[0]
    assert not driver.table.verticalScrollBar().isVisible()
    assert driver.table.columnViewportPosition(6) < driver.table.viewport().width()
    for widget in (driver.table, *map(driver.get_field, ("long_axis_mm", "calcified"))):
        assert is_in_view(driver, widget)

    prior_page = driver.show_widget(driver.get_field("change")).parent()
    assert prior_page.width() <= prior_page.parent().width()

    # A second click on a nodule selects its row.
    numbers, rows = driver.list_numbers(), driver.list_rows()
    driver.add_marks(np.add(POINTS[0], (5, 0, 5)))
    assert (driver.list_rows(), len(list_labels(scan))) == (rows, 4)
    assert driver.heading.startswith("Nodule 2")
    assert len(fetch_saved_read()["nodules"]) == 4
    driver.click_button("Undo")  # one step, although three marks were saved together
    assert sorted(driver.list_numbers()) == ["1", "2", "3"]
    driver.click_button("Redo")

    # A bad value is marked, keeps the last result, and blocks the outputs.
    driver.click_row(1)
    rows, field = driver.list_rows(), driver.get_field("long_axis_mm")
    assert field.text() == "14.95"
    driver.enter_text("long_axis_mm", "999")
    assert (field.text(), driver.list_rows()) == ("999", rows)
    assert "border" in field.styleSheet()
    assert "Long axis" in driver.message and "long_axis_mm" not in driver.message
    assert "Nodule 1" in measure_segments(scan)
    driver.click_row(2)
    assert (field.text(), field.styleSheet()) == ("", "")
    driver.sign_read()
    assert driver.message.startswith("Not signed. Correct or clear the marked field.")
    assert field.text() == "999"
    driver.click_button("Undo")
    assert (field.text(), field.styleSheet(), driver.message) == ("14.95", "", "")

    # The arrow keys move the selection, and text typed before belongs to the previous nodule.
    driver.click_row(numbers[0])
    first_id = driver.study.selected_mark_id
    driver.type_text(driver.get_field("solid_part_mm"), "5")
    QTest.keyClick(driver.table, Qt.Key_Down)
    driver.wait_until_idle()
    assert driver.heading.startswith(f"Nodule {numbers[1]}")
    assert driver.study.queue.saved.get_values(first_id)["solid_part_mm"] == "5"
    assert driver.get_field("solid_part_mm").text() == ""
    driver.press_keys("Ctrl+Z")
    driver.choose_item("margin", "smooth")
    assert [row.number for row in driver.study.rows if "margin" in row.result["given"]] == [
        int(numbers[1])
    ]
    driver.press_keys("Del")
    assert sorted(driver.list_numbers()) == sorted({*numbers} - {numbers[1]}), driver.message
    driver.press_keys("Ctrl+Z")
    assert sorted(driver.list_numbers()) == sorted(numbers)

    driver.click_row(1)
    driver.double_click_button("Delete")
    assert sorted(driver.list_numbers()) == ["2", "3", "4"]
    driver.click_button("Undo")
    driver.click_row(1)
    assert field.text() == "14.95"
    driver.press_keys("Ctrl+Y")
    assert sorted(driver.list_numbers()) == ["2", "3", "4"]

    # Deleting a caliper, a segment or the point list in another module deletes no nodule.
    revision, segment_names = fetch_saved_read()["revision"], set(measure_segments(scan))
    caliper_count = driver.scene.GetNumberOfNodesByClass("vtkMRMLMarkupsLineNode")
    first_line, second_line, *_ = (caliper.node for caliper in scan.calipers.values())
    driver.scene.RemoveNode(first_line)
    second_line.RemoveNthControlPoint(0)
    driver.scene.RemoveNode(scan.points.node)
    segmentation = scan.segments.node.GetSegmentation()
    segmentation.RemoveSegment(segmentation.GetNthSegmentID(0))
    driver.wait_until_idle()
    assert driver.scene.GetNumberOfNodesByClass("vtkMRMLMarkupsLineNode") == caliper_count
    assert (len(list_labels(scan)), set(measure_segments(scan))) == (3, segment_names)
    assert panel.scan.place_widget.target.node is scan.points.node
    assert fetch_saved_read()["revision"] == revision

    # The keys work only while the module is entered, and not in a text field.
    numbers = driver.list_numbers()
    driver.click_row(numbers[-1])
    driver.press_keys("J")
    assert driver.heading.startswith(f"Nodule {numbers[0]}")
    centre = to_world(driver.result["centre_lps"])
    assert get_view_centre(driver.scene, "Red") == pytest.approx(centre, abs=0.01)
    driver.press_keys("W")
    assert views.get_window(scan) == views.SOFT_TISSUE_WINDOW
    driver.press_keys("W", driver.show_widget(driver.get_field("comment")))
    assert driver.get_field("comment").text() == "w"
    panel.exit()
    for keys in ("W", "J", "Ctrl+Z"):
        driver.press_keys(keys)
    assert views.get_window(scan) == views.SOFT_TISSUE_WINDOW
    assert driver.heading.startswith(f"Nodule {numbers[0]}")
    assert fetch_saved_read()["comment"] == "w"
    panel.enter()
    driver.press_keys("W")
    assert views.get_window(scan) == views.LUNG_WINDOW


def test_panel_calipers_and_outline_follow_the_reader(open_panel, monkeypatch):
    driver, modules = open_panel(), []
    volume = driver.open_scan(NODULE_SLICES)
    driver.add_marks(POINTS[2], POINTS[1])
    scan, original, mark_id = driver.study.scan, driver.result, driver.study.selected_mark_id

    def drag_caliper(name, length_mm):
        line = scan.calipers[mark_id, name].node
        start, end = slicer.util.arrayFromMarkupsControlPoints(line, world=True)
        drag_point(line, 1, start + (end - start) * length_mm / np.linalg.norm(end - start))
        driver.wait_until_idle()

    def get_axes():
        return [driver.result[name] for name in ("long_axis_mm", "short_axis_mm")]

    driver.enter_text("short_axis_mm", "9")
    score = driver.result["score"]
    drag_caliper("long_axis_ends_lps", 20)
    assert get_axes() == [20, 9]
    assert driver.result["score"] > score
    driver.enter_text("short_axis_mm", "")
    drag_caliper("short_axis_ends_lps", 24)  # longer than the long axis, so the two swap
    assert get_axes() == [24, 20]
    drag_caliper("short_axis_ends_lps", 10)
    assert get_axes() == [24, 10]

    monkeypatch.setattr(slicer.util, "selectModule", modules.append)
    driver.click_button("Edit outline")
    editor = driver.scene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
    segment_id = editor.GetSelectedSegmentID()
    assert (modules, editor.GetSourceVolumeNode()) == (["SegmentEditor"], volume)
    segmentation = editor.GetSegmentationNode().GetSegmentation()
    assert segmentation.GetSegment(segment_id).GetName() == "Nodule 2"
    segmentation.CollapseBinaryLabelmaps(False)  # as saving the scene does; it changes no voxel
    read = driver.study.queue.read
    driver.wait_until_idle()
    assert driver.study.queue.read is read

    segments = measure_segments(scan)
    to_index = np.linalg.inv(volumes.get_index_to_lps(volume))
    centre = np.rint(to_index @ [*original["centre_lps"], 1])[:3].astype(int)
    paint_box(scan, segment_id, np.add(centre, (0, -3, -1)), np.add(centre, (16, 4, 2)))
    painted = measure_segments(scan)
    added_mm3 = painted["Nodule 2"][1] - segments["Nodule 2"][1]
    driver.wait_until_idle()
    result = driver.result
    assert added_mm3 > 200
    assert result["volume_mm3"] - original["volume_mm3"] == pytest.approx(added_mm3, rel=0.15)
    assert to_world(result["centre_lps"]) == pytest.approx(painted["Nodule 2"][0], abs=0.3)
    assert original["long_axis_mm"] + 3 < result["long_axis_mm"] < 24
    assert "replaces your calipers" in driver.message
    assert [*driver.study.queue.read["params"]["nodules"][1]] == ["corrected_outline"]

    # After undo and redo, the segment is drawn from the saved outline.
    driver.click_button("Undo")
    assert (measure_segments(scan), get_axes()) == (segments, [24, 10])
    driver.click_button("Redo")
    assert measure_segments(scan) == painted

    paint_box(scan, segment_id, centre - 40, centre + 40, is_erasing=True)
    driver.wait_until_idle()
    assert "cannot be empty" in driver.message
    assert measure_segments(scan) == painted
    driver.click_button("Reset outline")
    assert measure_segments(scan) == segments
    for name in ("volume_mm3", "long_axis_mm", "short_axis_mm", "score"):
        assert driver.result[name] == original[name]


def test_panel_read_from_another_viewer_is_signed_amended_and_deleted(
    open_panel, monkeypatch, tmp_path
):
    params = {"points_lps": [POINTS[1]], "nodules": [{"long_axis_mm": 15.5}], "emphysema": True}
    saved = save_from_other_viewer(params, comment="<b>Aorta</b>")
    driver = open_panel()
    panel = driver.panel
    driver.open_scan()
    assert driver.result == saved["nodules"][0] | saved["details"][0]
    assert list(driver.study.scan.points.read_points().values()) == [POINTS[1]]
    assert driver.get_field("long_axis_mm").text() == "15.5"
    assert driver.get_field("emphysema").currentText() == "yes"
    assert driver.get_field("comment").text() == "<b>Aorta</b>"
    assert "Model {name} {version}.".format(**saved["model"]) in panel.report.caveat.text
    assert fetch_saved_read()["revision"] == 1

    second_mark = {
        "points_lps": [POINTS[1]] * 2,
        "nodules": [*params["nodules"], {"long_axis_mm": 9}],
    }
    save_from_other_viewer(params | second_mark | {"age": 30}, 1)
    driver.enter_text("long_axis_mm", "7")
    assert "changed elsewhere" in driver.message and "Not saved: Long axis" in driver.message
    assert (driver.get_field("age").text(), driver.result["long_axis_mm"]) == ("30", 15.5)
    assert fetch_saved_read()["revision"] == 2
    assert not driver.find_button("Undo").isEnabled()
    assert "different values" in panel.exam.open_items.text
    driver.click_button("Keep these values")
    assert fetch_saved_read()["params"]["nodules"] == params["nodules"]

    driver.choose_item("guideline", "Fleischner")
    assert "35" in driver.message and "border" in driver.get_field("guideline").styleSheet()
    driver.enter_text("age", "60")
    driver.choose_item("guideline", "Fleischner")
    driver.choose_item("fleischner_risk", "high")
    assert panel.exam.category.text == "Fleischner 2017"
    read = fetch_saved_read()
    assert read["fleischner_risk"] == "high"
    assert panel.form.exclusions.text == "\n".join(read["exam_display"]["exclusions"]) != ""
    driver.choose_item("guideline", "Lung-RADS")

    # Copy findings waits for an edit in progress, and Enter presses it.
    driver.type_text(driver.get_field("long_axis_mm"), "31")
    driver.press_keys("Return", driver.find_button("Copy findings"))
    assert get_clipboard_text() == fetch_saved_read()["findings"] != read["findings"]
    assert "4B" in get_clipboard_text() and "4B" in panel.exam.category.text

    driver.add_marks(CLEAR_LUNG_POINT)
    assert driver.list_rows()[1][1] == "No nodule found"
    assert "provisional" in panel.exam.category.text
    driver.sign_read()
    assert "cannot be signed yet" in driver.message
    driver.click_button("Dismiss")
    driver.click_button("Other significant finding (S)")
    driver.choose_item("override_category", "3")
    assert "reason" in driver.message.lower()
    driver.enter_text("override_reason", "Likely infection")
    assert "3S" in panel.exam.category.text
    driver.sign_read()
    assert driver.status == "Signed by Dr A. Reader"
    assert QtCore.QSettings().value("SRRL/reader") == "Dr A. Reader"

    signed = fetch_saved_read()
    drag_point(driver.study.scan.points.node, 0, to_world(POINTS[2]))
    driver.wait_until_idle()
    assert (driver.status, list_labels(driver.study.scan)) == ("Not saved", ["1: Not saved"])
    driver.click_button("Cancel")
    assert list(driver.study.scan.points.read_points().values()) == [POINTS[1]]
    driver.choose_item("override_category", "none")
    assert fetch_saved_read() == signed
    driver.type_text(panel.status.reason.target, "No infection")
    driver.click_button("Amend")
    driver.enter_text("comment", "Aneurysm")
    assert driver.status == "Amendment saved"
    driver.click_button("Sign")
    first, second = panel.report.history.text.splitlines()
    assert "Lung-RADS 3S" in first and "Lung-RADS 4BS, amended: No infection" in second

    pdfs = []
    for text in ("Save PDF", "Save this version's PDF"):
        driver.click_button(text)
        (path,) = tmp_path.glob("*.pdf")
        pdfs.append(path.read_bytes())
        path.unlink()
    assert pdfs[0] != pdfs[1] and all(pdf.startswith(b"%PDF") for pdf in pdfs)
    driver.click_button("Save DICOM files")
    (path,) = tmp_path.glob("*.zip")
    assert "LIDC-IDRI-0003" in path.name
    assert len(zipfile.ZipFile(path).namelist()) == 5

    monkeypatch.setattr(slicer.util, "confirmOkCancelDisplay", lambda _text: False)
    driver.click_button("Delete the read")
    assert fetch_saved_read()["status"] == "signed"
    monkeypatch.setattr(slicer.util, "confirmOkCancelDisplay", lambda _text: True)
    driver.click_button("Delete the read")
    assert (driver.status, driver.list_rows(), list_labels(driver.study.scan)) == (
        "New read",
        [],
        [],
    )
    driver.click_button("Sign")
    assert fetch_saved_read()["exam"]["lung_rads"] == "1"


def test_panel_outage_and_restart_lose_no_edit(open_panel, directory_server, monkeypatch, requests):
    driver = open_panel()
    volume = driver.open_scan()
    driver.add_marks(POINTS[1])
    rows, send_request = driver.list_rows(), Client.send_request

    def send_with_short_timeout(client, *arguments, **options):
        return send_request(dataclasses.replace(client, timeout_seconds=0.3), *arguments, **options)

    directory_server.process.send_signal(signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(Client, "send_request", send_with_short_timeout)
            driver.enter_text("long_axis_mm", "16", should_wait=False)
            QtWidgets.QApplication.clipboard().setText("earlier text")
            driver.click_button("Copy findings")
    finally:
        directory_server.process.send_signal(signal.SIGCONT)
    assert "timed out" in driver.message and driver.message.startswith("Not copied.")
    assert (driver.status, driver.list_rows()) == ("Not saved", rows)
    assert get_clipboard_text() == "earlier text"
    driver.click_button("Retry")
    first, retry = [request.document for request in requests if request.document][-2:]
    assert first == retry
    assert (driver.status, driver.message, fetch_saved_read()["revision"]) == ("Saved", "", 2)

    directory_server.stop_process()
    try:
        driver.enter_text("age", "61")
        driver.choose_item("sex", "male")
        add_point(driver.study.scan, to_world(POINTS[2]))
        driver.wait_until_idle()
        assert "No response" in driver.message
        assert [row[1] for row in driver.list_rows()] == ["right", "Not saved"]
        monkeypatch.setattr(slicer.util, "confirmOkCancelDisplay", lambda _text: False)
        driver.select_volume(load_volume(driver.scene, "prior", FEW_SLICES))
        assert driver.panel.scan.volume_selector.target.node is driver.study.scan.volume is volume
    finally:
        directory_server.start_process()
    driver.click_button("Retry")
    assert (driver.status, driver.find_button("Retry")) == ("Saved", None)
    read = fetch_saved_read()
    assert read["revision"] == 4  # the failed request, and one for the two later edits
    assert [(n["age"], n["sex"]) for n in read["nodules"]] == [(61, "male")] * 2
    assert read["nodules"][0]["long_axis_mm"] == 16
    assert len([request for request in requests if request.header]) == 2


def test_form_added_terms_follow_their_scope(open_panel, monkeypatch):
    fetch_server_info = api.fetch_server_info

    def fetch_extended_info(client):
        info = fetch_server_info(client)
        terms = info["terms"]
        templates = {"pack_years": "age", "depth_mm": "long_axis_mm", "old_mm": "prior_volume_mm3"}
        terms.update({name: terms[template] for name, template in templates.items()})
        return info

    monkeypatch.setattr(api, "fetch_server_info", fetch_extended_info)
    driver = open_panel()
    volume = load_volume(driver.scene, "scan", FEW_SLICES)
    volume.RemoveAttribute("DICOM.instanceUIDs")
    driver.select_volume(volume)
    driver.add_marks((volumes.get_index_to_lps(volume) @ [120, 300, 10, 1])[:3])
    for name in ("pack_years", "depth_mm", "old_mm"):
        driver.enter_text(name, "30")
    driver.choose_item("screen", "baseline")
    params = driver.study.queue.read["params"]
    assert (params["pack_years"], params["screen"]) == ("30", "baseline")
    assert params["nodules"] == [{"depth_mm": "30", "old_mm": "30"}]
    pairs = [("pack_years", "age"), ("depth_mm", "long_axis_mm"), ("old_mm", "prior_volume_mm3")]
    pages = [{driver.get_field(name).parent() for name in pair} for pair in pairs]
    assert [len(page) for page in pages] == [1, 1, 1] and len(set.union(*pages)) == 3

    # A volume without tags finds its read again, and has no series for a DICOM export.
    driver.select_volume(None)
    driver.select_volume(volume)
    assert driver.get_field("depth_mm").text() == "30"
    driver.click_button("Save DICOM files")
    assert driver.message.startswith("Not exported.") and "DICOM" in driver.message
    driver.study.api.delete_read(include_signed=False)
