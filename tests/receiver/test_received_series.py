"""Received series in the server's routes, and their deletion."""

import io
import time
import zipfile
from dataclasses import replace

import pydicom
import pytest
from fastapi.testclient import TestClient

from srrl_app.receiver.settings import DicomSettings, PacsAddress
from srrl_app.server.app import create_app
from srrl_app.server.settings import Settings
from srrl_app.server.worklist.catalog import CatalogLoader
from srrl_app.server.worklist.jobs import JobStore, Priority
from tests.detection.fixed import build_detections, patch_detector
from tests.reads.helpers import Reader
from tests.receiver.helpers import store_datasets
from tests.repository.mock_archive import run_mock_archive
from tests.scan.builders import NODULE, SERIES_UID, create_dicom_slices, write_dicom
from tests.server.client_helpers import get_error, get_single_nodule, post_inference
from tests.server.processes import find_free_port

pytestmark = pytest.mark.usefixtures("no_quiet_time")
WADO = "/proxy/dicom/wado/studies"


@pytest.fixture
def create_client(scorer, tmp_path):
    """The app has no background threads, so nothing is searched or swept on its own."""

    def create_idle_client(**settings):
        app = create_app(Settings(data_directory=tmp_path / "data", **settings), scorer)
        return TestClient(app, "http://127.0.0.1:8000")

    return create_idle_client


def list_values(response, tag):
    assert response.status_code == 200, response.text
    return [item[tag]["Value"][0] for item in response.json()]


@pytest.mark.parametrize("source", ["directory", "archive"])
def test_received_series_are_served_with_studies(create_client, store, slices, tmp_path, source):
    study_url = f"{WADO}/{slices[0].StudyInstanceUID}"
    series_url = f"{study_url}/series/{SERIES_UID}"
    prior = create_dicom_slices(
        SeriesInstanceUID="1.2.3", StudyInstanceUID="1.2", StudyDate="20240102"
    )
    store_datasets(store, slices)
    with run_mock_archive(prior) as archive:
        studies = archive.url if source == "archive" else write_dicom(tmp_path / "studies", prior)
        client = create_client(studies=studies)
        assert get_single_nodule(post_inference(client, image=SERIES_UID))["status"] == "scored"
        assert [p["image"] for p in client.get(f"/studies/{SERIES_UID}/priors").json()] == ["1.2.3"]
        assert set(client.get("/datastore/").json()["objects"]) == {SERIES_UID, "1.2.3"}
        assert len(client.get(f"{WADO}/1.2/series/1.2.3/metadata").json()) == len(prior)
        service = client.app.state.service
        [entry] = service.studies.configured_repository.list_entries()
        assert service.series.open_study("1.2.3").record.listed_version == entry.version != ""
        if source == "archive":  # the mock lists all of its series for any study
            archive.datasets += slices[:1]
            merged = client.get(f"{study_url}/series")
            assert list_values(merged, "0020000E") == [SERIES_UID, "1.2.3"]
            assert list_values(merged, "00201209") == [len(slices), len(prior)]

    # The archive is down from here on.
    assert list_values(client.get(WADO), "0020000D")[0] == slices[0].StudyInstanceUID
    assert list_values(client.get(f"{study_url}/series"), "0020000E") == [SERIES_UID]
    assert len(client.get(f"{series_url}/metadata").json()) == len(slices)
    frame = client.get(f"{series_url}/instances/{slices[7].SOPInstanceUID}/frames/1")
    assert slices[7].PixelData in frame.content
    assert Reader(client, SERIES_UID).mark_points(NODULE)["exam"]["nodule_count"] == 1

    # The last slice leaves no gap, so only the index can reveal that it is missing.
    store.list_paths(store.find_series(SERIES_UID))[-1].unlink()
    response = post_inference(create_client(), image=SERIES_UID)
    assert get_error(response) == (422, "damaged_file")


def test_export_inherits_tracking_uid_from_received_report(create_client, store, slices):
    def export_planar_report():
        response = post_inference(client, route="export", image=SERIES_UID)
        with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
            [name] = [name for name in archive.namelist() if "planar" in name]
            return pydicom.dcmread(archive.open(name))

    def find_tracking_element(report):
        [item] = [
            item
            for element in report.iterall()
            if element.keyword == "ContentSequence"
            for item in element.value
            if item.ConceptNameCodeSequence[0].CodeValue == "112040"
        ]
        return item["UID"]

    store_datasets(store, slices)
    client = create_client()
    report = export_planar_report()
    find_tracking_element(report).value = "2.25.77"
    store_datasets(store, [report])
    assert find_tracking_element(export_planar_report()).value == "2.25.77"


def test_sweep_deletes_only_expired_series_that_nothing_needs(create_client, store, monkeypatch):
    patch_detector(monkeypatch, build_detections([]))
    tags_by_name = {
        "signed": {},
        "localizer": {"ImageType": "LOCALIZER"},
        "thick": {},
        "no lungs": {},
        "crashed": {},
        "queued": {},
        "unread": {},
        "draft": {},
        "amending": {},
        "undelivered": {},
        "late slice": {},
        "prior of unread": {"PatientID": "unread", "StudyDate": "20240102"},
    }
    uids = {name: f"1.2.{n}" for n, name in enumerate(tags_by_name)}
    datasets = {
        name: create_dicom_slices(SeriesInstanceUID=uids[name], **{"PatientID": name} | tags)[:6]
        for name, tags in tags_by_name.items()
    }
    store_datasets(store, [each for series in datasets.values() for each in series[:5]])
    client = create_client()
    readers = {name: Reader(client, uid) for name, uid in uids.items()}
    for name in ("signed", "amending", "late slice", "prior of unread"):
        readers[name].save_read(signed_by="A. Lee")
    readers["amending"].save_read(amendment_reason="A comment", comment="New")
    readers["draft"].save_read()
    assert client.post(f"/reads/{uids['unread']}/search").is_success
    store_datasets(store, datasets["late slice"])

    pacs = PacsAddress("PACS", "127.0.0.1", find_free_port())
    client = create_client(dicom=DicomSettings(pacs=pacs, retention_days=30))
    Reader(client, uids["undelivered"]).save_read(signed_by="A. Lee")
    service, jobs = client.app.state.service, JobStore(store.directory.parent, "")
    catalog = CatalogLoader(service.studies).load_catalog()
    for name, state, code in (
        ("thick", "failed", "thick_slices"),
        ("no lungs", "skipped", "no_lungs"),
        ("crashed", "failed", "worker_crashed"),
    ):
        jobs.queue_series([catalog.series_by_id[uids[name]]], Priority.NORMAL)
        jobs.update_job(replace(jobs.list_jobs()[True, uids[name]], state=state, error_code=code))

    def list_deleted_names(elapsed_days):
        now = time.time()
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: now + elapsed_days * 86_400)
            service.dicom_node.retention.delete_expired_series()
        return [name for name, uid in uids.items() if not (store.directory / uid).exists()]

    assert list_deleted_names(29.9) == []
    assert list_deleted_names(30.1) == ["signed", "localizer", "thick", "no lungs"]
    assert client.delete(f"/received/{uids['unread']}").json() == {"deleted_instances": 5}
    assert list_deleted_names(30.1)[4:] == ["unread", "prior of unread"]

    url = f"/received/{uids['draft']}"
    assert get_error(client.delete(url)) == (409, "series_in_use")
    assert client.delete(f"{url}?even_if_read=true").is_success
    assert get_error(client.delete(url)) == (404, "unknown_image")
    assert readers["signed"].fetch_read().status_code == 404
    store_datasets(store, datasets["signed"][:5])
    assert readers["signed"].fetch_read().json()["status"] == "signed"
