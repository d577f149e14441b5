"""A follow-up exam in the panel, against the server with an archive. The prior is simulated."""

import math

import numpy as np
import pytest
import slicer
from PySide6.QtTest import QTest
from SRRLLib import display, views
from SRRLLib.client import Client, ClientError
from SRRLLib.priors import PriorChoice
from support import (
    CLEAR_LUNG_POINT,
    CLIENT,
    FEW_SLICES,
    FIXTURE,
    POINTS,
    SERIES_UIDS,
    add_point,
    add_transform,
    drag_point,
    fetch_saved_read,
    get_view_centre,
    list_labels,
    load_file,
    load_volume,
    measure_segments,
    to_world,
    wait_for_results,
)

POINT, PRIOR_POINTS = POINTS[1], np.add(POINTS, FIXTURE["prior_shift_mm"])
PRIOR_CLEAR_LUNG_POINT = np.add(CLEAR_LUNG_POINT, FIXTURE["prior_shift_mm"])


@pytest.fixture
def driver(open_panel):
    driver = open_panel(CLIENT)
    QTest.keyClicks(driver.panel.server.token.target, CLIENT.token)
    driver.panel.server.ca_file.currentPath = CLIENT.ca_file
    driver.click_button("Connect")
    return driver


def get_layout(scene):
    return scene.GetFirstNodeByClass("vtkMRMLLayoutNode").GetViewArrangement()


def test_prior_loaded_volume_is_matched_displayed_and_corrected(driver, monkeypatch, requests):
    scene, side_by_side = driver.scene, slicer.vtkMRMLLayoutNode.SlicerLayoutSideBySideView
    transform = add_transform(driver.open_scan())
    study, prior = driver.study, load_volume(scene, "prior")
    prior_transform = add_transform(prior, degrees=-20, shift=(5, 5, -300))
    driver.wait_until_idle()
    add_point(study.scan, to_world(POINT, transform))
    driver.wait_until_idle()

    def refuse_request(*_arguments, **_options):
        raise ClientError("No response.")

    with monkeypatch.context() as patch:
        patch.setattr(Client, "send_request", refuse_request)
        driver.choose_prior("prior")
    assert "The prior prior was not uploaded" in driver.message and study.prior is None
    driver.click_button("Retry")
    result = driver.result
    assert result["status"] == "scored", driver.message
    assert result["score"] == pytest.approx(FIXTURE["follow_up"]["score"], abs=0.001)
    assert (result["change"], result["days_since_prior"]) == ("stable", 365)
    assert driver.list_rows()[0][-1] == "stable"
    upload = study.priors.uploads[study.queue.saved.prior_id]
    assert requests[-1].document["params"]["prior_scan"] == upload.session_id
    assert study.queue.read["params"]["prior_scan"] == SERIES_UIDS["prior"]

    assert get_layout(scene) == side_by_side
    prior_world = to_world(PRIOR_POINTS[1], prior_transform)
    for name, layer, other, world in (
        ("Red", study.scan, study.prior, to_world(POINT, transform)),
        ("Yellow", study.prior, study.scan, prior_world),
    ):
        volume_id = scene.GetNodeByID(f"vtkMRMLSliceCompositeNode{name}").GetBackgroundVolumeID()
        assert volume_id == layer.volume.GetID()
        assert get_view_centre(scene, name) == pytest.approx(world, abs=3)
        view_id = f"vtkMRMLSliceNode{name}"
        assert layer.segments.node.GetDisplayNode().IsDisplayableInView(view_id)
        assert not other.segments.node.GetDisplayNode().IsDisplayableInView(view_id)
    assert measure_segments(study.prior)["Nodule 1, prior"][0] == pytest.approx(prior_world, abs=3)
    prior_size = "{prior_long_axis_mm} x {prior_short_axis_mm} mm".format(**result)
    assert list_labels(study.prior) == [f"1: was {prior_size}"]

    # The two views share one window, and scroll together unless the reader unlinks them.
    red, yellow = (scene.GetNodeByID(f"vtkMRMLSliceNode{name}") for name in ("Red", "Yellow"))
    offset = red.GetSliceOffset()
    prior.GetDisplayNode().SetWindowLevel(900, -200)
    yellow.SetSliceOffset(yellow.GetSliceOffset() + 5)
    driver.wait_until_idle()
    assert views.get_window(study.scan) == (900, -200)
    assert red.GetSliceOffset() == pytest.approx(offset + 5)
    driver.click_button("Scroll both scans together")
    yellow.SetSliceOffset(yellow.GetSliceOffset() + 5)
    driver.wait_until_idle()
    assert red.GetSliceOffset() == pytest.approx(offset + 5)

    driver.click_button("Save to archive")
    assert driver.message == "Saved 5 objects to the archive."

    # The reader marks the prior nodule, after the upload sessions have expired.
    for session_id in (study.api.scan.session_id, upload.session_id):
        CLIENT.send_request("DELETE", f"/session/{session_id}")
    add_point(study.prior, prior_world)
    driver.wait_until_idle()
    assert driver.result["prior_match"] == "given"
    assert driver.result["prior_point_lps"] == pytest.approx(PRIOR_POINTS[1], abs=0.01)
    assert len(list_labels(study.prior)) == 1

    def drag_prior_point(point_lps):
        drag_point(study.prior.points.node, 0, to_world(point_lps, prior_transform))
        driver.wait_until_idle()

    def get_prior_point():
        (point_lps,) = study.prior.points.read_points().values()
        return pytest.approx(point_lps, abs=0.01)

    drag_prior_point(PRIOR_CLEAR_LUNG_POINT)
    assert "from where the nodule is expected" in driver.message
    assert driver.result["change"] == "stable"
    driver.click_button("Cancel")
    assert get_prior_point() == PRIOR_POINTS[1]
    drag_prior_point(PRIOR_POINTS[2])
    driver.click_button("Use this point")
    assert get_prior_point() == driver.result["prior_point_lps"] == pytest.approx(PRIOR_POINTS[2])
    drag_prior_point(PRIOR_CLEAR_LUNG_POINT)  # a confirmation holds for one point only
    driver.click_button("Not covered")
    assert (driver.result["prior_match"], driver.result["change"]) == ("not_covered", None)
    assert driver.get_field("prior_not_covered").isChecked()
    driver.click_button("Undo")
    driver.click_button("Undo")
    assert get_prior_point() == PRIOR_POINTS[1]

    driver.enter_text("prior_long_axis_mm", "9")
    read = study.queue.read
    driver.choose_prior("prior")
    assert study.queue.read is read and driver.result["prior_long_axis_mm"] == 9

    driver.choose_prior("None")
    assert driver.result["change"] is driver.result["prior_point_lps"] is None
    assert "entries about the previous one were removed" in driver.message
    assert (driver.get_field("prior_long_axis_mm").text(), study.prior) == ("", None)
    assert get_layout(scene) != side_by_side
    driver.click_button("Undo")
    assert (driver.result["prior_long_axis_mm"], study.prior.volume) == (9, prior)

    # A prior that is closed in Slicer stays the read's prior.
    scene.RemoveNode(prior)
    driver.enter_text("age", "66")
    assert (study.prior, driver.result["prior_long_axis_mm"]) == (None, 9)
    assert driver.panel.scan.prior_selector.currentText.startswith("Not loaded: 1999-01-01")

    session_ids = study.api.scan.session_id, upload.session_id
    driver.select_volume(None)
    assert [CLIENT.request_json("GET", f"/session/{id_}") for id_ in session_ids] == [{}, {}]


def test_prior_signed_read_is_offered_and_survives_reopening(driver):
    params = {
        "points_lps": [PRIOR_POINTS[2].tolist(), PRIOR_CLEAR_LUNG_POINT.tolist()],
        "nodules": [{}, {"long_axis_mm": 7, "short_axis_mm": 7, "attenuation": "solid"}],
    }
    document = {"revision": 0, "params": params, "signed_by": "Dr B. Reader"}
    CLIENT.request_json("PUT", f"/reads/{SERIES_UIDS['prior']}", document=document)
    volume = driver.open_scan()
    driver.click_button("Compare with the signed read of 1999-01-01")
    assert "Found 1 of the 2 nodules" in driver.message
    assert driver.list_numbers() == ["1", "2"]
    assert driver.list_rows()[0][-1] == "stable"
    assert "Nodule 2 of the prior exam was not found" in driver.panel.exam.open_items.text
    driver.click_row(2)
    expected = to_world(CLEAR_LUNG_POINT)
    assert get_view_centre(driver.scene, "Red") == pytest.approx(expected, abs=3)
    driver.click_button("Resolved")
    assert driver.panel.exam.open_items.text == ""

    driver.select_volume(None)
    driver.select_volume(volume)
    driver.enter_text("age", "66")
    driver.sign_read()
    read = fetch_saved_read(CLIENT)
    assert (read["status"], read["prior"]["id"]) == ("signed", SERIES_UIDS["prior"])
    assert (read["nodules"][0]["change"], [*read["decisions"].values()]) == ("stable", ["resolved"])

    # Loading the prior displays it, and needs no amendment.
    prior = load_volume(driver.scene, "prior")
    driver.wait_until_idle()
    assert driver.study.prior.volume is prior
    assert list_labels(driver.study.prior)[1] == "2: not found again"
    assert driver.panel.scan.prior_selector.currentText == "prior"
    add_transform(prior)
    prior.HardenTransform()
    driver.wait_until_idle()
    assert driver.study.prior is None and "has been modified" in driver.message
    assert fetch_saved_read(CLIENT) == read


def test_candidates_of_the_real_detector_are_compared_with_the_prior(driver):
    document = {"revision": 0, "params": {"points_lps": [PRIOR_POINTS[2].tolist()]}}
    document["signed_by"] = "Dr B. Reader"
    CLIENT.request_json("PUT", f"/reads/{SERIES_UIDS['prior']}", document=document)
    driver.open_scan()
    driver.click_button("Compare with the signed read of 1999-01-01")
    driver.click_button("Find nodules")
    assert "The detector suggested" in driver.panel.exam.search.text, driver.message

    # Without its read, the series is as the worklist leaves it: searched, with a signed prior.
    driver.controller.delete_read(driver.study.queue.read)
    load_volume(driver.scene, "prior")
    driver.wait_until_idle()
    assert fetch_saved_read(CLIENT)["status"] == "searched"
    assert driver.panel.scan.prior_selector.currentText == "prior"
    [row] = (r for r in driver.study.rows if math.dist(r.candidate["point_lps"], POINT) < 6)
    driver.click_row(f"C{row.candidate_rank}")
    assert "On the prior" in driver.list_rows()[driver.table.currentRow()][1]
    assert any("On the prior" in label for label in list_labels(driver.study.candidates))
    assert get_view_centre(driver.scene, "Yellow") == pytest.approx(
        to_world(PRIOR_POINTS[1]), abs=6
    )

    # The first save marks the prior's nodule, and an undo keeps that mark.
    driver.press_keys("A")
    read = fetch_saved_read(CLIENT)
    assert (read["prior"]["id"], len(read["nodules"])) == (SERIES_UIDS["prior"], 2)
    driver.press_keys("Ctrl+Z")
    [nodule] = fetch_saved_read(CLIENT)["nodules"]
    assert math.dist(nodule["point_lps"], POINTS[2]) < 3
    assert not driver.find_button("Undo").isEnabled()


def test_prior_not_on_the_server_survives_reopening(open_panel):
    """The prior is another person's, so its match is doubtful."""
    driver, (current, other) = open_panel(), FIXTURE["cubes"]
    volume, prior = (load_file(driver.scene, cube["file"]) for cube in (current, other))
    driver.select_volume(volume)
    driver.add_marks(current["point"])
    assert "calcification" in driver.panel.exam.open_items.text
    driver.click_button("Not calcified")
    assert (driver.result["status"], driver.panel.exam.open_items.text) == ("scored", "")
    driver.choose_prior(prior.GetName())
    driver.enter_text("days_since_prior", "400")
    assert "doubtful" in driver.panel.exam.open_items.text
    driver.click_button("New")
    assert (driver.result["change"], driver.panel.exam.open_items.text) == ("new", "")

    read = driver.study.queue.read
    driver.select_volume(None)
    driver.select_volume(volume)
    assert driver.panel.scan.prior_selector.currentText.startswith("Not loaded")
    driver.enter_text("age", "66")
    assert "Load it" in driver.message
    driver.choose_prior(prior.GetName())
    assert (driver.study.prior.volume, driver.study.queue.read) == (prior, read)
    driver.press_keys("Return", driver.show_widget(driver.get_field("age")))
    assert [driver.result[name] for name in ("age", "change", "days_since_prior")] == [
        66,
        "new",
        400,
    ]


def test_prior_other_patient_or_later_date_is_rejected(start_read):
    tags = {}
    scene, controller, _ = start_read(slice_range=FEW_SLICES, prior=tags)
    wait_for_results(controller)
    study = controller.study
    for change, text in [
        ({"0010,0020": "someone else"}, "patient"),
        ({"0008,0020": "20050101"}, "later"),
    ]:
        tags.clear()
        tags.update(change)
        study.select_prior(PriorChoice("", volume=load_volume(scene, "prior", FEW_SLICES)))
        wait_for_results(controller)
        message = display.build_message(study, controller.message)
        assert message.startswith("Prior was not saved.") and text in message
        assert study.prior is study.queue.draft.prior_id is None
