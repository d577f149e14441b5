"""A received series' way through the worklist."""

import pytest

from tests.server.client_helpers import get_error, read_metric
from tests.server.processes import wait_until
from tests.worklist.helpers import (
    NODULE_SLICE_COUNT,
    create_series,
    fetch_rows,
    fetch_worklist,
    save_read,
    wait_for_empty_queue,
)
from tests.worklist.scripted import PARTIAL_COVERAGE, ScorerWithoutDetector

pytestmark = pytest.mark.usefixtures("in_process_worker")
SEARCH_COUNT = 'srrl_searches_total{outcome="searched"}'


def test_series_is_searched_once_and_a_late_slice_leaves_its_signed_read(serve, receive):
    client, slices = serve(), create_series("nodule", slice_count=NODULE_SLICE_COUNT)
    series_id = receive(slices[:20], transfer="open")
    assert fetch_rows(client)[series_id]["status"] == "receiving"

    receive(slices[20:-1])
    row = wait_for_empty_queue(client)[series_id]
    [candidate] = client.get(f"/reads/{series_id}").json()["candidates"]
    expected = {
        "status": "ready",
        "patient_name": "PHANTOM^Small",
        "study_date": "2025-01-02",
        "instance_count": len(slices) - 1,
        "candidate_count": 1,
        "undecided_count": 1,
        "highest_tier": candidate["tier"],
        "lung_rads": None,
        "warning": None,
    }
    assert {key: row[key] for key in expected} == expected

    receive(slices[:3])  # an identical resend
    save_read(client, series_id)
    assert fetch_rows(client)[series_id]["status"] == "in_progress"
    signed = save_read(client, series_id, signed_by="A. Lee")
    row = fetch_rows(client)[series_id]
    assert (row["status"], row["undecided_count"], row["lung_rads"]) == ("signed", 0, "1")
    assert row["warning"] is None and read_metric(client, SEARCH_COUNT) == 1

    receive(slices[-1:])
    assert "changed after this read was signed" in fetch_rows(client)[series_id]["warning"]
    wait_until(lambda: read_metric(client, SEARCH_COUNT) == 2)
    row = fetch_rows(client)[series_id]
    assert (row["status"], row["instance_count"], row["lung_rads"]) == ("signed", 26, "1")
    assert "changed after this read was signed" in row["warning"]
    reopened = client.get(f"/reads/{series_id}", params={"revision": signed["revision"]}).json()
    assert (reopened["status"], reopened["exam"]) == ("signed", signed["exam"])


def test_each_series_that_is_not_ready_says_why(serve, receive):
    def receive_series(name, description="empty", transfer="released", **tags):
        slices = create_series(description, PatientID=name, **tags)
        return receive(slices, transfer)

    localizer = receive_series("a", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    head, thick = receive_series("b", "head"), receive_series("c", SliceThickness=10)
    partial = receive_series("d", "partial", transfer="interrupted")
    apices = receive_series("e", "head", transfer="interrupted")
    client = serve()
    rows = wait_for_empty_queue(client)
    assert rows[apices]["status"] == "failed" and "interrupted" in rows[apices]["warning"]
    assert [(rows[id]["section"], rows[id]["status"]) for id in (localizer, head, thick)] == [
        ("skipped", None),
        ("skipped", None),
        ("series", "failed"),
    ]
    assert "localizer" in rows[localizer]["reason"] and "no aerated lung" in rows[head]["reason"]
    assert rows[thick]["reason"] == client.post(f"/studies/{thick}/prepare").json()["detail"]
    assert rows[thick]["candidate_count"] is None
    assert (rows[partial]["status"], rows[partial]["candidate_count"]) == ("ready", 0)
    assert PARTIAL_COVERAGE in rows[partial]["warning"]
    assert "interrupted" in rows[partial]["warning"]
    assert get_error(client.post("/worklist/", json={"ids": [localizer]})) == (422, "bad_request")

    mislabelled = receive_series("f", BodyPartExamined="HEAD")
    assert fetch_rows(client)[mislabelled]["section"] == "skipped"
    client.post(f"/reads/{mislabelled}/search").raise_for_status()
    assert fetch_rows(client)[mislabelled]["status"] == "ready"

    service = client.app.state.service
    client.delete(f"/received/{mislabelled}").raise_for_status()
    for series in service.studies.received.list_series():
        service.studies.received.delete_series(series)
    assert not fetch_worklist(client)["series"]
    wait_until(lambda: not service.worklist.jobs.list_jobs())
    assert not service.reads.list_summaries()


def test_series_that_failed_without_a_detector_is_searched_after_an_upgrade(run_app, receive):
    series_id = receive(create_series())
    with run_app(ScorerWithoutDetector.load()) as client:
        row = wait_for_empty_queue(client)[series_id]
        assert row["status"] == "failed" and "no detector" in row["reason"]
        assert get_error(client.post("/worklist/", json={"all": True})) == (422, "no_detector")
    with run_app() as client:
        assert wait_for_empty_queue(client)[series_id]["status"] == "ready"


def test_delivery_is_shown_only_with_a_signed_read(serve, receive):
    series_id, client = receive(create_series()), serve()
    delivery = {"status": "sent", "detail": "Sent to the PACS."}
    client.app.state.service.dicom_node.get_delivery = lambda _: delivery
    wait_for_empty_queue(client)
    save_read(client, series_id, signed_by="A. Lee")
    save_read(client, series_id, amendment_reason="A comment", comment="New")
    assert fetch_rows(client)[series_id]["delivery"] == delivery
    client.delete(f"/reads/{series_id}?include_signed=true").raise_for_status()
    save_read(client, series_id)
    assert fetch_rows(client)[series_id]["delivery"] is None
