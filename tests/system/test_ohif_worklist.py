"""Series go from a DICOM sender, through the worklist and the viewer, to a PACS."""

import sys

import httpx2
import pytest
from playwright.sync_api import expect

from tests.receiver.helpers import open_association, run_pacs, send_datasets
from tests.scan.builders import write_dicom
from tests.server.processes import find_free_port, run_server_process
from tests.system.browser import open_viewer
from tests.system.ohif_support import assert_clean, get_viewer_environment
from tests.worklist.helpers import NODULE_SLICE_COUNT, create_series, get_id
from tests.worklist.scripted import PARTIAL_COVERAGE

MARKUP = "<img src=x onerror=alert(1)>"


def create_patient(name, description, **tags):
    """The description selects the output of the scripted detector."""
    defaults = {"PatientID": name, "PatientName": f"{name}^Test", "slice_count": NODULE_SLICE_COUNT}
    return create_series(description, **defaults | tags)


@pytest.fixture
def ports():
    return {name: find_free_port() for name in ("http", "dicom", "pacs")}


@pytest.fixture
def server(ports, system_cache, tmp_path):
    for name, description in (("QUEUED", "nodule"), ("OPENED", "partial")):
        write_dicom(tmp_path / "studies" / name, create_patient(name, description, year=2020))
    command = [sys.executable, "-m", "tests.worklist.scripted", "serve", "--port", ports["http"]]
    command += ["--studies", tmp_path / "studies", "--dicom-port", ports["dicom"]]
    command += ["--pacs", f"PACS@127.0.0.1:{ports['pacs']}"]
    environment = get_viewer_environment(system_cache)
    with run_server_process(command, ports["http"], tmp_path / "log", environment) as server:
        yield server


def test_worklist_follows_series_from_the_sender_to_the_pacs(server, ports):
    with open_viewer(server.url) as viewer, run_pacs(ports["pacs"]):
        viewer.page.goto("/")
        viewer.expect_text(viewer.worklist, "No series is on the worklist")
        late_slice = check_arrivals(viewer, ports["dicom"])
        check_sorting_and_search(viewer)
        assert not any("bundle" in url for url in viewer.requests)  # OHIF has not been loaded
        viewer.page.keyboard.press("Enter")
        viewer.wait_for_read()
        check_delivery_and_late_slice(viewer, ports["dicom"], late_slice)
        check_find_nodules(viewer)
        check_search_while_open(viewer, server)
        assert_clean(viewer)


def check_arrivals(viewer, dicom_port):
    """The page is never reloaded. Return a slice that was not sent."""
    *slices, late_slice = create_patient("NODULE", "nodule", year=2023)
    with open_association(dicom_port, slices) as association:
        association.send_c_store(slices[0])
        viewer.expect_text(viewer.get_worklist_row("NODULE"), "Receiving")
        expect(viewer.get_worklist_row("NODULE").get_by_role("link")).to_have_count(0)
    # This series would be the viewer's own choice in the study, since it has more slices.
    sibling = create_patient(
        "NODULE", "head", year=2023, StudyInstanceUID=slices[0].StudyInstanceUID
    )
    empty = create_patient("EMPTY", "empty", slice_count=20, PatientName=MARKUP)
    failing = create_patient("FAILING", "raises", year=2024, slice_count=20)
    assert set(send_datasets(dicom_port, [*sibling, *slices, *empty, *failing])) == {0}
    viewer.get_worklist_row("QUEUED").get_by_role("button", name="Queue").click()

    for name in ("QUEUED", "NODULE"):
        viewer.expect_text(viewer.get_worklist_row(name), f"{name}, Test", "Ready", "▲ high")
    row = viewer.get_worklist_row("EMPTY")
    viewer.expect_text(row, MARKUP, "2025-01-02", "None suggested", "Read the whole scan")
    row = viewer.get_worklist_row("FAILING")
    viewer.expect_text(row, "Failed", "Internal error")
    with viewer.page.expect_response(lambda response: response.status == 202) as response_event:
        row.get_by_role("button", name="Retry").click()
    assert response_event.value.json() == {"queued": [get_id(failing)]}

    viewer.expect_text(viewer.worklist.locator("summary"), "1 skipped series")
    expect(viewer.worklist.get_by_text("no aerated lung")).to_be_hidden()
    viewer.worklist.locator("summary").click()
    expect(viewer.worklist.get_by_text("no aerated lung")).to_be_visible()
    return late_slice


def check_sorting_and_search(viewer):
    page, table = viewer.page, viewer.worklist.locator(".srrl-series")
    patient_ids = table.locator("td:nth-child(2)")
    expect(patient_ids).to_have_text(["EMPTY", "FAILING", "NODULE", "QUEUED"])  # the latest first
    for _ in range(2):
        table.get_by_role("button", name="ID", exact=True).click()
    expect(patient_ids).to_have_text(["QUEUED", "NODULE", "FAILING", "EMPTY"])
    expect(table.locator('[aria-sort="descending"]')).to_have_text("ID")

    page.keyboard.type("/nodule test")
    expect(patient_ids).to_have_text(["QUEUED", "NODULE"])
    for key in ("ArrowDown", "j"):
        page.keyboard.press(key)
    expect(viewer.get_worklist_row("NODULE")).to_be_focused()


def check_delivery_and_late_slice(viewer, dicom_port, late_slice):
    viewer.expect_text(viewer.get_overlay(), "Candidate 1")
    viewer.press_button("Accept")
    expect(viewer.rows).to_have_count(1)
    viewer.sign_read(name="Dr A. Reader")
    assert send_datasets(dicom_port, [late_slice]) == [0]
    viewer.expect_text(viewer.messages.first, "more images than are shown")
    viewer.expect_text(viewer.exam, "does not include the images", "Signed by")

    viewer.return_to_worklist()
    expect(viewer.worklist.get_by_role("searchbox")).to_have_value("nodule test")
    row = viewer.get_worklist_row("NODULE")
    expect(row).to_be_focused()
    viewer.expect_text(row, "Signed", "Sent to PACS", "after this read was signed")
    viewer.worklist.get_by_role("searchbox").clear()


def check_find_nodules(viewer):
    viewer.open_from_list("OPENED")
    viewer.expect_text(viewer.search, "has not searched")
    viewer.press_button("Find nodules")
    viewer.expect_text(viewer.search, "does not rule out a nodule", PARTIAL_COVERAGE)
    viewer.search.get_by_role("button", name="Add").click()
    viewer.expect_text(viewer.exam, "Lung-RADS 0")
    viewer.return_to_worklist()
    viewer.expect_text(viewer.get_worklist_row("OPENED"), "In progress", PARTIAL_COVERAGE)


def check_search_while_open(viewer, server):
    [row] = httpx2.get(f"{server.url}/worklist/?search=QUEUED", timeout=60).json()["series"]
    httpx2.delete(f"{server.url}/reads/{row['id']}/search", timeout=60).raise_for_status()
    viewer.open_from_list("QUEUED")
    viewer.press_button("Baseline")
    expect(viewer.candidates).to_have_count(0)
    httpx2.post(f"{server.url}/worklist/", json={"ids": [row["id"]]}, timeout=60).raise_for_status()
    expect(viewer.candidates).to_have_count(1)
    viewer.expect_text(viewer.exam, "provisional", "1 to decide")
