"""The OHIF build of the MONAI Label 0.8.5 wheel, unchanged, against `srrl serve`."""

import json
import math

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.system.browser import open_viewer
from tests.system.ohif_support import format_point, run_score_command

NODULE = (-47.4, -30.2, -169.6)
AXIAL_VIEWPORT = "mpr-axial"
OUTLINE_POINTS_SCRIPT = """segmentLabel => {
  const { segments } = services.segmentationService.getSegmentation('1');
  const { segmentIndex } = Object.values(segments).find(each => each.label === segmentLabel);
  const { voxelManager, imageData, dimensions: [columns, rows] } =
    services.segmentationService.getLabelmapVolume('1');
  const points = [];
  voxelManager.getCompleteScalarDataArray().forEach((label, at) => {
    if (label !== segmentIndex) return;
    const ijk = [at % columns, Math.floor(at / columns) % rows, Math.floor(at / columns / rows)];
    points.push([...imageData.indexToWorld(ijk)]);
  });
  return points.length && { points, voxelMm3: imageData.getSpacing().reduce((a, b) => a * b) };
}"""


def wait_for_segment(page, label):
    return page.wait_for_function(OUTLINE_POINTS_SCRIPT, arg=label, polling=2000).json_value()


def check_auto_segmentation(page):
    page.get_by_text("Auto-Segmentation", exact=True).click()
    with page.expect_response("**/infer/srrl-detector*") as response_info:
        page.locator(".tab", has_text="Auto-Segmentation").locator("button.actionButton").click()
    assert response_info.value.ok
    points = wait_for_segment(page, "nodule candidate")["points"]
    assert np.linalg.norm(np.subtract(points, NODULE), axis=1).min() < 2


@pytest.mark.parametrize("source", ["archive", "directory"])
def test_stock_ohif_click_returns_outline(
    source, request, start_server, monailabel_wheel, lidc_directory, lidc_header
):
    studies = (
        request.getfixturevalue("orthanc").dicomweb_url if source == "archive" else lidc_directory
    )
    build_directory = monailabel_wheel / "monailabel" / "endpoints" / "static" / "ohif"
    server = start_server("--studies", studies, "--stock-ohif", build_directory)
    with open_viewer(server.url) as viewer:
        page = viewer.page
        page.goto(f"/ohif/monai-label?StudyInstanceUIDs={lidc_header.StudyInstanceUID}")
        page.get_by_role("button", name="Confirm and hide").click()
        viewer.wait_for_image(AXIAL_VIEWPORT)
        page.locator("#monailabelServerURL").fill(f"{server.url}/")
        page.locator(".settingsTable button").click()
        page.get_by_text("Point Prompts", exact=True).click()
        prompts = page.locator(".tab", has_text="Point Prompts")
        prompts.get_by_role("cell", name="nodule").click()
        page.wait_for_function("services.segmentationService.getSegmentation('1')", polling=250)
        viewer.click(NODULE, AXIAL_VIEWPORT)
        expect(viewer.get_overlay(AXIAL_VIEWPORT).locator("circle")).not_to_have_count(0)
        with page.expect_response("**/infer/srrl*") as response_info:
            prompts.locator("button.actionButton").click()
        assert response_info.value.ok
        outline = wait_for_segment(page, "nodule")
        if source == "directory":  # one search is enough, as it takes seconds
            check_auto_segmentation(page)

    [result] = json.loads(
        run_score_command(lidc_directory, f"--at={format_point(NODULE)}", "--json")
    )["nodules"]
    assert math.dist(np.mean(outline["points"], axis=0), result["centre_lps"]) < 1.5
    volume_mm3 = len(outline["points"]) * outline["voxelMm3"]
    assert volume_mm3 == pytest.approx(result["volume_mm3"], rel=0.25)
