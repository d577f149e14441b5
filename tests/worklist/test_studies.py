"""Queue the series of `--studies`, and search, sort and limit the worklist."""

import threading

import pytest

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.repository.directory import DirectoryRepository
from srrl_app.server.worklist import catalog
from tests.reads.helpers import TAGS, Reader, upload_volume
from tests.scan.builders import create_clean_volume, write_dicom, write_nifti
from tests.server.client_helpers import get_error, read_metric
from tests.worklist.helpers import (
    NODULE_SLICE_COUNT,
    create_series,
    fetch_prior_id,
    fetch_rows,
    fetch_worklist,
    get_id,
    wait_for_empty_queue,
)
from tests.worklist.scripted import PARTIAL_COVERAGE

pytestmark = pytest.mark.usefixtures("in_process_worker")


def test_studies_are_searched_on_request_and_again_when_they_change(run_app, tmp_path):
    studies = tmp_path / "studies"
    slices = create_series("nodule", slice_count=NODULE_SLICE_COUNT, PatientName="Zoë^Adams")
    other = create_series(year=2026, PatientID="B-77", PatientName="baker^Tom")
    thick = create_series(year=2020, PatientID="C", SliceThickness=10)
    write_dicom(studies / "first", slices[:-1])
    write_dicom(studies / "other", other)
    write_dicom(studies / "thick", thick)
    write_dicom(studies / "mip", create_series(ImageType=["DERIVED", "SECONDARY", "MIP"]))
    write_nifti(studies / "volume.nii.gz")
    first, other, thick = map(get_id, (slices, other, thick))

    def list_ids(**query):
        return [row["id"] for row in fetch_worklist(client, **query)["series"]]

    with run_app(studies=studies) as client:
        for body in ({}, [], {"ids": first}, {"ids": [first], "all": True}, {"id": [first]}):
            assert get_error(client.post("/worklist/", json=body)) == (422, "bad_request")
        response = client.post("/worklist/", json={"ids": [first, "../other"]})
        assert get_error(response) == (404, "unknown_image")
        sections = {id: row["section"] for id, row in fetch_rows(client).items()}
        assert sections == dict.fromkeys([first, other, "volume"], "unqueued")
        assert not list((tmp_path / "data").glob("jobs*"))

        response = client.post("/worklist/", json={"ids": [first, first]})
        assert (response.status_code, response.json()) == (202, {"queued": [first]})
        assert client.post("/worklist/", json={"all": True}).json() == {"queued": [other, "volume"]}
        client.post("/worklist/", json={"ids": [thick]}).raise_for_status()
        rows = wait_for_empty_queue(client)
        assert [rows[id]["candidate_count"] for id in (first, other, "volume")] == [1, 0, 0]
        assert rows[thick]["status"] == "failed" and "10 mm" in rows[thick]["reason"]

        assert list_ids() == [other, first, thick, "volume"]
        assert list_ids(sort="study_date") == [thick, first, other, "volume"]
        assert list_ids(sort="patient_name") == [other, thick, first, "volume"]
        assert list_ids(sort="-candidate_count", limit=1) == [first]
        assert list_ids(sort="highest_tier")[0] == first and list_ids(sort="status")[-1] == thick
        assert fetch_worklist(client, limit=1)["totals"]["series"] == 4
        searches = "adams ZOË", "b-77", "2020-01", "volume", first, "adams baker"
        expected = [first], [other], [thick], ["volume"], [first], []
        assert tuple(list_ids(search=text) for text in searches) == expected
        for query in ({"sort": "reason"}, {"limit": 0}):
            assert get_error(client.get("/worklist/", params=query)) == (422, "bad_request")

    (tmp_path / "empty").mkdir()
    with run_app(studies=tmp_path / "empty") as client:
        assert not fetch_rows(client)

    write_dicom(studies / "first", slices[-1:], names=["late.dcm"])
    with run_app(studies=studies) as client:
        row = wait_for_empty_queue(client)[first]
        assert (row["status"], row["instance_count"]) == ("ready", len(slices))
        assert len(client.get(f"/reads/{first}").json()["candidates"]) == 1
        assert read_metric(client, 'srrl_searches_total{outcome="searched"}') == 1


def test_row_describes_the_held_images_and_not_replaced_or_uploaded_ones(serve, tmp_path):
    def write_series(name, **tags):
        slices = create_series(SeriesInstanceUID=uids[name], PatientID=name, **tags)
        write_dicom(tmp_path / "studies" / name, slices)

    def list_states():
        rows = wait_for_empty_queue(client)
        return [(rows[uid]["status"], rows[uid]["lung_rads"]) for uid in uids.values()]

    uids = {"signed": "1.2.1", "searched": "1.2.2", "unread": "1.2.3"}
    for name in uids:
        write_series(name)
    client = serve(studies=tmp_path / "studies")
    Reader(client, uids["signed"]).save_read(signed_by="A. Lee")
    Reader(client, uids["searched"]).search_series()
    expected = [("signed", "1"), ("ready", None), (None, None)]
    assert list_states() == expected

    volume = create_clean_volume()
    for name, uid in uids.items():
        tags = TAGS | {"SeriesInstanceUID": uid, "PatientID": name}
        path, cropped = tmp_path / f"{name}.nrrd", volume.replace_values(volume.hu[:4])
        upload = Reader(client, upload_volume(client, path, cropped, **tags))
        assert client.delete(f"{upload.url}?include_signed=true").status_code == 404
        assert client.delete(f"{upload.url}/search").status_code == 404
        upload.search_series()
        upload.save_read(**({} if name == "signed" else {"signed_by": "A. Lee"}))
    Reader(client, uids["searched"]).search_series()
    assert list_states() == expected

    write_series("signed")
    write_series("searched", description="partial")
    assert list_states() == [("ready", None), ("ready", None), (None, None)]
    rows = fetch_rows(client)
    assert "saved for other images" in rows[uids["signed"]]["warning"]
    assert rows[uids["searched"]]["warning"] == PARTIAL_COVERAGE


def test_outage_of_the_studies_fails_only_their_series(serve, receive, tmp_path, monkeypatch):
    def raise_outage(*_):
        raise SrrlError(ErrorCode.ARCHIVE_UNREACHABLE, "The archive is unreachable.")

    prior = create_series(year=2024)
    client = serve(studies=write_dicom(tmp_path / "studies", prior))
    with monkeypatch.context() as patch:
        patch.setattr(DirectoryRepository, "open_scan", raise_outage)
        client.post("/worklist/", json={"all": True}).raise_for_status()
        row = wait_for_empty_queue(client)[get_id(prior)]
        assert row["status"] == "failed" and "attempted 3 times" in row["reason"]

        patch.setattr(DirectoryRepository, "list_entries", raise_outage)
        current = receive(create_series())
        row = wait_for_empty_queue(client)[current]
        assert row["status"] == "ready" and "unreachable" in row["warning"]
        assert fetch_worklist(client)["studies_error"] == "The archive is unreachable."
        assert client.post("/worklist/", json={"all": True}).status_code == 424

    assert client.post("/worklist/", json={"all": True}).json() == {"queued": [get_id(prior)]}
    rows = wait_for_empty_queue(client)
    assert [(row["status"], row["warning"]) for row in rows.values()] == [("ready", None)] * 2
    assert fetch_prior_id(client, current) == get_id(prior)


def test_slow_listing_does_not_hide_the_received_series(serve, receive, tmp_path, monkeypatch):
    client, released = serve(studies=tmp_path), threading.Event()
    monkeypatch.setattr(catalog, "_FIRST_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(DirectoryRepository, "list_entries", lambda *_: released.wait() and [])
    series_id = receive(create_series(slice_count=2), transfer="open")
    page = fetch_worklist(client)
    released.set()
    assert [row["id"] for row in page["series"]] == [series_id]
    assert "still being listed" in page["studies_error"]
