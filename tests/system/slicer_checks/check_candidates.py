"""The detector's candidates in the panel. The directory server's detector is a fixed one."""

import signal

import numpy as np
import pytest
from driver import PANEL_SIZE, Qt
from PySide6 import QtGui, QtWidgets
from PySide6.QtTest import QTest
from support import (
    CLEAR_LUNG_POINT,
    DIRECTORY_CLIENT,
    FEW_SLICES,
    NODULE_SLICES,
    POINTS,
    SERIES_UIDS,
    add_transform,
    fetch_saved_read,
    get_view_centre,
    list_labels,
    measure_segments,
    to_world,
)


def search_from_other_client():
    return DIRECTORY_CLIENT.request_json("POST", f"/reads/{SERIES_UIDS['scan']}/search")


def list_saved_decisions():
    return [candidate["decision"] for candidate in fetch_saved_read()["candidates"]]


def assert_selected(driver, rank, candidate):
    assert driver.heading.startswith(f"Candidate {rank} ")
    expected = to_world(candidate["centre_lps"] or candidate["point_lps"])
    assert get_view_centre(driver.scene, "Red") == pytest.approx(expected, abs=0.01)


def get_segment_colours(layer):
    segmentation = layer.segments.node.GetSegmentation()
    return {segmentation.GetSegment(id_).GetColor() for id_ in segmentation.GetSegmentIDs()}


def test_candidates_stored_search_is_decided_undone_and_signed(
    open_panel, directory_server, tmp_path
):
    candidates = search_from_other_client()["candidates"]
    assert candidates[3]["point_lps"] == list(CLEAR_LUNG_POINT)
    driver = open_panel()
    volume, panel = driver.open_scan(), driver.panel
    assert driver.list_numbers() == ["C1", "C2", "C3", "C4"]
    for cells, candidate in zip(driver.list_rows(), candidates):
        assert candidate["display"]["summary"] in cells[1]
        assert candidate["display"]["confidence"] in cells[1]
    assert driver.table.horizontalHeader().length() == driver.table.viewport().width()
    assert "suggested 4 candidates" in panel.exam.search.text
    assert "4 candidates are undecided" in panel.exam.open_items.text
    assert (panel.exam.category.text, driver.find_button("Find nodules")) == ("", None)
    assert list_labels(driver.study.scan) == []
    assert len(list_labels(driver.study.candidates)) == 4
    centre, _ = measure_segments(driver.study.candidates)["Candidate 1 (to decide)"]
    assert centre == pytest.approx(to_world(candidates[0]["centre_lps"]), abs=1)
    assert_selected(driver, 1, candidates[0])
    driver.click_row("C4")
    assert_selected(driver, 4, candidates[3])
    driver.sign_read()
    assert driver.message == "Not signed. Accept or reject each candidate first."
    assert_selected(driver, 1, candidates[0])
    assert fetch_saved_read()["status"] == "searched"

    # Neither a held key nor a typed name decides.
    driver.press_keys("A", panel.report.reader_name.target)
    driver.table.setFocus()
    repeat = QtGui.QKeyEvent(QtGui.QKeyEvent.KeyPress, Qt.Key_A, Qt.NoModifier, "a", True)
    QtWidgets.QApplication.sendEvent(driver.table, repeat)
    assert driver.status == "New read"

    # The keys are all pressed before the first response. The fifth has no candidate left.
    directory_server.process.send_signal(signal.SIGSTOP)
    try:
        QTest.keyClicks(driver.table, "ax")
        assert_selected(driver, 3, candidates[2])
        QTest.keyClicks(driver.table, "axa")
    finally:
        directory_server.process.send_signal(signal.SIGCONT)
    driver.wait_until_idle()
    assert list_saved_decisions() == ["accept", "reject", "accept", "reject"]
    assert driver.list_numbers() == ["1", "2", "C2", "C4"]
    assert [n["detection_confidence"] for n in fetch_saved_read()["nodules"]] == [
        candidates[index]["detection_confidence"] for index in (0, 2)
    ]
    assert [label.split("\n")[0] for label in list_labels(driver.study.candidates)] == [
        "Candidate 4 (rejected)"  # only while it is selected
    ]

    # Each undo reverts one decision, and shows its candidate.
    driver.press_keys("Ctrl+Z")
    driver.press_keys("Ctrl+Z")
    assert list_saved_decisions() == ["accept", "reject", None, None]
    assert_selected(driver, 3, candidates[2])
    assert driver.list_numbers() == ["C3", "C4", "1", "C2"]
    assert fetch_saved_read()["exam"]["is_provisional"]
    assert panel.exam.open_items.text.count("undecided") == 1
    backgrounds = [driver.table.item(row, 1).background().color().name() for row in (0, 2, 3)]
    assert len(set(backgrounds)) == 3
    colours = [get_segment_colours(layer) for layer in (driver.study.scan, driver.study.candidates)]
    assert all(colours) and colours[0].isdisjoint(colours[1])
    driver.root.grab().save(str(tmp_path / "candidates.png"))
    assert driver.root.width() == PANEL_SIZE[0]
    assert not driver.table.horizontalScrollBar().isVisible()
    driver.press_keys("Ctrl+Y")
    assert list_saved_decisions() == ["accept", "reject", "accept", None]

    # With a nodule selected, a key only shows the next candidate.
    driver.click_row(1)
    driver.press_keys("X")
    assert_selected(driver, 4, candidates[3])
    driver.click_row("C2")
    driver.double_click_button("Restore")
    assert list_saved_decisions() == ["accept", None, "accept", None]

    # A hand mark accepts, and deleting a nodule rejects.
    driver.add_marks(np.add(candidates[1]["point_lps"], (1, 0, 0)))
    assert list_saved_decisions() == ["accept", "accept", "accept", None]
    assert driver.list_numbers()[0] == "C4" and len(driver.list_rows()) == 4
    driver.click_row(1)
    driver.click_button("Delete")
    assert list_saved_decisions() == ["reject", "accept", "accept", None]
    assert driver.list_rows()[-1][1].startswith("Rejected")
    driver.click_button("Undo")
    assert list_saved_decisions() == ["accept", "accept", "accept", None]

    # Deleting the candidates' nodes in another module decides nothing.
    driver.study.candidates.points.node.RemoveAllControlPoints()
    driver.scene.RemoveNode(driver.study.candidates.segments.node)
    driver.wait_until_idle()
    assert len(list_labels(driver.study.candidates)) == 1
    driver.click_row("C4")
    driver.click_button("Reject (X)")
    driver.sign_read()
    read = fetch_saved_read()
    assert (read["status"], read["exam"]["nodule_count"]) == ("signed", 3)
    rows = driver.list_rows()
    driver.select_volume(None)
    assert driver.scene.GetNumberOfNodesByClass("vtkMRMLMarkupsNode") == 0
    driver.select_volume(volume)
    assert driver.list_rows() == rows


def test_candidates_search_after_opening_blocks_the_signature(open_panel):
    driver = open_panel()
    driver.open_scan()
    driver.add_marks(POINTS[1])
    search_from_other_client()
    driver.sign_read()
    assert driver.message.startswith("Signature was not saved.")
    assert [number[0] for number in driver.list_numbers()] == ["C", "C", "C", "1"]
    driver.click_button("Undo")
    assert list_saved_decisions() == [None] * 4


def test_candidates_search_of_a_crop_warns_and_does_not_follow_a_modified_volume(open_panel):
    driver = open_panel()
    search = driver.panel.exam.search
    driver.open_scan(FEW_SLICES)
    assert search.text == ""
    driver.click_button("Find nodules")
    assert "no candidates, which does not rule out a nodule" in search.text
    assert "does not cover both lungs" in search.text and "background" in search.styleSheet
    assert (driver.list_rows(), driver.panel.exam.category.text) == ([], "")

    # A mark that is saved during the search is kept.
    volume = driver.open_scan(NODULE_SLICES)
    driver.click_button("Find nodules", should_wait=False)
    assert search.text == "Searching for nodules..."
    driver.add_marks(POINTS[1])
    *candidate_numbers, number = driver.list_numbers()
    assert number == "1" and all(text.startswith("C") for text in candidate_numbers)
    driver.click_row(candidate_numbers[0])
    driver.press_keys("X")
    add_transform(volume, degrees=0)
    driver.wait_until_idle()
    volume.HardenTransform()
    driver.wait_until_idle()
    assert (driver.list_numbers(), driver.status, search.text) == (["1"], "Saved", "")
    assert list_labels(driver.study.candidates) == []
    assert driver.find_button("Find nodules").isEnabled()
