"""`DicomWebRepository` and its transport, against a mock archive."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from pydicom import dcmread, uid

from srrl_app.errors import SrrlError
from srrl_app.repository.dicomweb import archive as archive_module
from srrl_app.repository.dicomweb import transport
from srrl_app.repository.dicomweb.archive import DicomWebRepository
from tests.repository.mock_archive import encode_store_response, reserve_unreachable_url
from tests.scan.builders import (
    SERIES_UID,
    compress_dataset,
    copy_instance,
    create_enhanced_ct,
    truncate_to_half,
    write_dicom,
)
from tests.scan.interfaces import (
    assert_same_result,
    create_rest_client,
    cut_nodule_cube,
    expect_error,
    read_nodule_cube,
    score_by_rest,
)

CUBE_SLICE_COUNT = 22  # 31 mm at a slice spacing of 1.5 mm


@pytest.fixture
def repository(archive):
    return DicomWebRepository(archive.url)


def assert_same_cube(scan, expected_path):
    assert np.abs(cut_nodule_cube(scan) - read_nodule_cube(expected_path)).max() < 0.2


def create_status_fault(status):
    return lambda handler, body: handler.send_body(body, status)


def wait_for_shutdown(handler, body):
    handler.server.shutdown_event.wait()


def send_slow_body(handler, body):
    handler.send_body(b"", content_length=len(body))
    while not handler.server.shutdown_event.wait(0.02):
        handler.wfile.write(b" ")


def send_truncated_body(handler, body):
    handler.send_body(truncate_to_half(body), content_length=len(body))
    handler.close_connection = True


def send_html_page(handler, body):
    handler.send_body(b"<html>Log in</html>")


def close_connection(handler, body):
    handler.close_connection = True


def test_cut_cube_fetches_only_its_slices_once_and_concurrently(archive, repository, clean_nifti):
    overlap_event = threading.Event()

    def wait_for_concurrent_request(handler, body):
        if archive.count_requests("instance") > 2:
            overlap_event.set()
        is_hu_validation = archive.count_requests("instance") == 1
        handler.send_body(body, 200 if is_hu_validation or overlap_event.wait(10) else 500)

    archive.faults["instance"] = wait_for_concurrent_request
    scan = repository.open_scan(SERIES_UID)
    assert archive.count_requests("instance") == 0
    for _ in range(2):
        assert_same_cube(scan, clean_nifti)
    assert archive.count_requests("instance") == CUBE_SLICE_COUNT
    assert [header.InstanceNumber for header in scan.read_dicom_headers()] == list(range(1, 41))


def test_cut_cube_after_prefetch_sends_no_request(archive, repository):
    scan = repository.open_scan(SERIES_UID)
    scan.read_slices(range(40), slice(0, 1), slice(0, 1))
    cut_nodule_cube(scan)
    assert archive.count_requests("instance") == 40


@pytest.mark.parametrize("is_enhanced", [False, True])
def test_open_scan_decodes_jpeg_ls(archive, repository, clean_nifti, tmp_path, is_enhanced):
    if is_enhanced:
        write_dicom(tmp_path, [create_enhanced_ct(archive.datasets)])
        archive.datasets = [dcmread(tmp_path / "000.dcm")]
    for dataset in archive.datasets:
        compress_dataset(dataset, uid.JPEGLSLossless)
    assert_same_cube(repository.open_scan(SERIES_UID), clean_nifti)
    assert archive.count_requests("instance") == (1 if is_enhanced else CUBE_SLICE_COUNT)


@pytest.mark.parametrize(
    ("credentials", "authorization"),
    [
        ({"token": "abc"}, "Bearer abc"),
        ({"user": "a", "password": "é:"}, "Basic YTrDqTo="),
        ({}, None),
    ],
)
def test_requests_include_credentials_and_port(archive, credentials, authorization):
    DicomWebRepository(archive.url, **credentials).open_scan(SERIES_UID).read_hu(0, 1)
    actual = {(headers["Authorization"], headers["Host"]) for _, headers in archive.requests}
    assert actual == {(authorization, f"127.0.0.1:{archive.server_port}")}


@pytest.mark.parametrize("endpoint", ["metadata", "instance"])
@pytest.mark.parametrize(
    ("fault", "code", "http_status"),
    [
        (create_status_fault(206), "archive_partial", 206),
        (create_status_fault(406), "archive_partial", 406),
        (create_status_fault(401), "archive_login", 401),
        (create_status_fault(404), "archive_error", 404),
        (create_status_fault(503), "archive_error", 503),
        (wait_for_shutdown, "archive_timeout", None),
        (send_slow_body, "archive_timeout", None),
        (send_truncated_body, "archive_partial", None),
        (send_html_page, "archive_error", None),
    ],
)
def test_archive_fault_raises_and_is_not_cached(
    archive, clean_nifti, endpoint, fault, code, http_status
):
    timeout_seconds = 0.5 if code == "archive_timeout" else 15
    repository = DicomWebRepository(archive.url, timeout_seconds=timeout_seconds)
    scan = repository.open_scan(SERIES_UID)
    archive.faults[endpoint] = fault
    with pytest.raises(SrrlError) as raised:
        repository.open_scan(SERIES_UID) if endpoint == "metadata" else cut_nodule_cube(scan)
    assert (raised.value.code, raised.value.fields.get("http_status")) == (code, http_status)
    archive.faults.clear()
    assert_same_cube(scan, clean_nifti)


def test_session_retries_get_after_disconnect_without_logging_url(archive, caplog):
    def close_connection_once(handler, body):
        archive.faults.clear()
        close_connection(handler, body)

    archive.faults["series"] = close_connection_once
    session = transport.create_archive_session(archive.url)
    assert session.get(f"{archive.url}/series?PatientID=Doe", timeout=15).status_code == 200
    assert archive.count_requests("series") == 2
    assert "Doe" not in caplog.text


@pytest.mark.parametrize(
    ("method", "fault", "code", "request_count"),
    [
        ("GET", close_connection, "archive_unreachable", 2),
        ("GET", wait_for_shutdown, "archive_timeout", 1),
        ("POST", close_connection, "archive_unreachable", 1),
    ],
)
def test_session_retries_only_disconnected_get(archive, method, fault, code, request_count):
    archive.faults = {"series": fault, "store": fault}
    session = transport.create_archive_session(archive.url)
    timeout_seconds = 1 if code == "archive_timeout" else 15
    with expect_error(code), transport.translate_archive_errors():
        session.request(method, f"{archive.url}/series", timeout=timeout_seconds)
    assert len(archive.requests) == request_count


def test_oversized_response_raises_too_large(repository, monkeypatch):
    monkeypatch.setattr(transport, "MAX_RESPONSE_BYTES", 1000)
    with expect_error("too_large"):
        repository.open_scan(SERIES_UID)


def test_truncated_pixel_data_raises_archive_partial(archive, repository):
    archive.faults["instance"] = lambda handler, body: handler.send_body(truncate_to_half(body))
    with expect_error("archive_partial"):
        cut_nodule_cube(repository.open_scan(SERIES_UID))


def test_slice_differing_from_metadata_raises_archive_error(archive, repository):
    scan = repository.open_scan(SERIES_UID)
    archive.datasets[18].RescaleIntercept = -24
    with expect_error("archive_error"):
        cut_nodule_cube(scan)


@pytest.mark.parametrize("reports_count", [True, False])
def test_open_scan_missing_end_slices_raises_archive_partial(archive, repository, reports_count):
    archive.reports_instance_count = reports_count
    archive.omitted_metadata_count, archive.page_size = 2, 15
    with pytest.raises(SrrlError) as raised:
        repository.open_scan(SERIES_UID)
    assert raised.value.code == "archive_partial"
    assert raised.value.fields == {"count": 38, "expected_count": 40}


def test_compute_fingerprint_without_instance_count_follows_instance_list(archive, repository):
    archive.reports_instance_count = False
    fingerprint = repository.compute_fingerprint(SERIES_UID)
    last_instance = archive.datasets.pop()
    assert repository.compute_fingerprint(SERIES_UID) != fingerprint
    archive.datasets.append(last_instance)
    assert repository.compute_fingerprint(SERIES_UID) == fingerprint


def test_compute_fingerprint_expires_after_15_minutes(archive, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 100)
    monkeypatch.setattr(archive_module, "time", clock)
    repository = DicomWebRepository(archive.url)
    fingerprint = repository.compute_fingerprint(SERIES_UID)
    clock.monotonic = lambda: 999
    assert repository.compute_fingerprint(SERIES_UID) == fingerprint
    clock.monotonic = lambda: 1000
    assert repository.compute_fingerprint(SERIES_UID) != fingerprint


def test_open_scan_closed_port_raises_archive_unreachable():
    with reserve_unreachable_url() as url, pytest.raises(SrrlError) as raised:
        DicomWebRepository(url).open_scan(SERIES_UID)
    assert raised.value.code == "archive_unreachable"
    assert raised.value.fields == {"cause": "connection"}


def test_open_scan_malformed_uid_sends_no_request(archive, repository):
    for image_id in ("undefined", "null", "", "1.2/../3", "1.2.*"):
        with expect_error("unknown_image"):
            repository.open_scan(image_id)
    assert not archive.requests


def test_list_entries_fetches_every_page(archive, repository):
    uids = [f"1.2.{index}" for index in range(4)]
    archive.datasets += [copy_instance(archive.datasets[0], SeriesInstanceUID=u) for u in uids]
    archive.page_size = 2
    assert [entry.id for entry in repository.list_entries()] == [SERIES_UID, *uids]


@pytest.mark.parametrize(("status", "stored_count"), [(202, 1), (409, 0)])
def test_store_datasets_unconfirmed_instance_raises(
    archive, repository, clean_dicom, status, stored_count
):
    datasets = [dcmread(clean_dicom / name) for name in ("000.dcm", "001.dcm")]
    body = encode_store_response(datasets[:stored_count], failed=datasets[stored_count:])
    archive.faults["store"] = lambda handler, _: handler.send_body(body, status)
    with pytest.raises(SrrlError) as raised:
        repository.store_datasets(datasets)
    assert raised.value.code == "archive_store_failed"
    assert raised.value.fields == {"failed_count": 2 - stored_count}
    assert archive.count_requests("store") == 1


def test_rest_inference_recovers_after_partial_responses(archive, scorer, clean_result):
    with create_rest_client(scorer, archive.url) as client:
        archive.omitted_metadata_count = 2
        assert score_by_rest(client, image=SERIES_UID).startswith("archive_partial")
        archive.omitted_metadata_count = 0
        for status in (206, 406):
            archive.faults["instance"] = create_status_fault(status)
            assert score_by_rest(client, image=SERIES_UID).startswith("archive_partial")
        archive.faults.clear()
        assert_same_result(score_by_rest(client, image=SERIES_UID), clean_result)
