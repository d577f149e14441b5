"""LIDC-IDRI-0003 in the OHIF viewer, from a directory and from a real archive."""

import math

import httpx2
import numpy as np
import pytest
from playwright.sync_api import expect

from srrl_app.server.viewer.pages import build_study_url
from tests.system.browser import open_viewer
from tests.system.ohif_support import assert_clean, assert_shows_srrl_score, get_viewer_environment

MASS, ANTERIOR_RIGHT, ANTERIOR_LEFT = (
    (72.3, 76.9, -190.5),
    (-47.4, -30.2, -169.6),
    (23.5, -47.6, -172.3),
)
CLICK_TOLERANCE_MM = 2  # half a slice plus one pixel
PLANES = "mpr-axial", "mpr-coronal", "mpr-sagittal"
TOKEN = "a-long-token-for-this-test"


def add_and_check_nodule(viewer, scan, point, viewport="default"):
    viewer.add_nodule(point, viewport)
    assert math.dist(viewer.get_displayed_point(), point) < CLICK_TOLERANCE_MM
    result = assert_shows_srrl_score(viewer, scan, viewport=viewport)
    boxes = viewer.get_outline_boxes_lps(viewport)
    corners = min(boxes, key=lambda box: math.dist(np.mean(box, axis=0), point))
    assert math.dist(np.mean(corners, axis=0), point) < result["long_axis_mm"] / 4
    drawn_mm = np.ptp(corners, axis=0).max()  # a plane may cut across the long axis
    assert 0.7 * result["short_axis_mm"] < drawn_mm < 1.4 * result["long_axis_mm"]
    return result


def check_three_planes(viewer, scan):
    assert viewer.get_window() == pytest.approx((-1350, 150), abs=1)
    assert any(url.endswith("/prepare") for url in viewer.requests)
    add_and_check_nodule(viewer, scan, MASS)

    viewer.select_layout("MPR", "mpr-coronal")
    for viewport in PLANES:
        viewer.wait_for_plane(MASS, viewport)
    add_and_check_nodule(viewer, scan, ANTERIOR_RIGHT, "mpr-coronal")
    viewer.page.locator('[data-cy="Crosshairs"]').first.click()
    viewer.scroll_to_point(ANTERIOR_LEFT, "mpr-axial")  # puts a reference line over the nodule
    add_and_check_nodule(viewer, scan, ANTERIOR_LEFT, "mpr-sagittal")

    viewer.scroll_to_point((0, 0, -171), "mpr-axial")  # it cuts both anterior nodules
    viewer.expect_text(viewer.get_overlay("mpr-axial"), "#2", "#3")
    labels = viewer.get_overlay("mpr-axial").locator("g", has_text="#").all()
    first, second = (label.bounding_box() for label in labels)
    assert any(
        a[start] + a[size] <= b[start]
        for a, b in ((first, second), (second, first))
        for start, size in (("x", "width"), ("y", "height"))
    )

    # The outline's upper edge in the coronal view belongs to the same nodule.
    viewer.scroll_to_point(MASS, "mpr-coronal")
    viewer.expect_text(viewer.get_overlay("mpr-coronal"), "#1")
    [corners] = viewer.get_outline_boxes_lps("mpr-coronal")
    viewer.click((*MASS[:2], np.max(corners, axis=0)[2]), "mpr-coronal")
    viewer.wait_for_results()
    viewer.expect_text(viewer.detail, "Nodule 1")
    expect(viewer.rows).to_have_count(3)

    viewer.select_row(1)
    for viewport in PLANES:
        viewer.wait_for_plane(MASS, viewport)
        viewer.expect_text(viewer.get_overlay(viewport), "#1")


def test_viewer_directory_source_scores_in_three_planes(start_server, system_cache, lidc_directory):
    server = start_server("--studies", lidc_directory, env=get_viewer_environment(system_cache))
    with open_viewer(server.url) as viewer:
        viewer.page.goto("/")
        viewer.open_from_list("LIDC-IDRI-0003")
        check_three_planes(viewer, lidc_directory)

        viewer.evaluate_in_viewport(
            "mpr-coronal", "viewport.setSlabThickness(20), viewport.render()"
        )
        viewer.expect_text(viewer.get_overlay("mpr-coronal"), "thick slab")
        viewer.page.mouse.click(*viewer.get_page_position((-80, MASS[1], -150), "mpr-coronal"))
        expect(viewer.rows).to_have_count(3)
        assert_clean(viewer)


def test_viewer_authenticated_archive_scores_and_exports(
    start_orthanc, start_server, system_cache, lidc_directory, lidc_header
):
    archive = start_orthanc(auth=("reader", "archive-password"))
    archive.load(lidc_directory)
    secrets = {"SRRL_TOKEN": TOKEN, "SRRL_ARCHIVE_PASSWORD": "archive-password"}
    options = "--studies", archive.dicomweb_url, "--archive-user", "reader"
    server = start_server(*options, env=get_viewer_environment(system_cache) | secrets)
    url = build_study_url(server.url, lidc_header.StudyInstanceUID)

    with open_viewer(server.url) as viewer:
        page = viewer.page
        page.goto(url)
        page.get_by_label("token").fill(TOKEN)
        page.get_by_role("button", name="Log in").click()
        viewer.wait_for_read()
        mass = add_and_check_nodule(viewer, lidc_directory, MASS)
        add_and_check_nodule(viewer, lidc_directory, ANTERIOR_RIGHT)

        viewer.scroll_to_point(ANTERIOR_LEFT)
        assert_clean(viewer)
        page.context.clear_cookies()
        viewer.click(ANTERIOR_LEFT)
        viewer.expect_text(viewer.messages, "Your login has ended")
        viewer.get_button("Log in…").click()
        for token in ("another-token", TOKEN):
            viewer.dialog.get_by_label("token").fill(token)
            viewer.dialog.get_by_label("token").press("Enter")
            expect(viewer.dialog.get_by_text("invalid")).to_have_count(int(token != TOKEN))
        expect(viewer.save_state).to_have_text("Saved")
        assert viewer.list_numbers()[0] == "1"
        assert sorted(viewer.list_numbers()) == ["1", "2", "3"]
        viewer.errors.clear()  # the rejected requests, which can include prefetched images

        for part in ("/frames/1", "/metadata", "/proxy/dicom/qido/studies?"):
            protected_url = next(request for request in viewer.requests if part in request)
            assert httpx2.get(protected_url).status_code == 401

        with page.expect_response("**/reads/*/export*") as response_event:
            viewer.get_button("Save to archive").click()
        expect(viewer.status).to_contain_text("saved to the archive")
        [saved] = [
            item for item in response_event.value.json()["stored"] if item["modality"] == "SEG"
        ]

        viewer.open_study(url)
        expect(viewer.rows).to_have_count(3)
        centres = viewer.load_segmentation(saved["series_uid"])
        assert len(centres) == 3
        assert math.dist(centres[0], mass["centre_lps"]) < 1.5
        for centre, point in zip(centres[1:], (ANTERIOR_RIGHT, ANTERIOR_LEFT), strict=True):
            assert math.dist(centre, point) < 3
        assert_clean(viewer)
