"""Signed reads reach the PACS once, whatever fails in between."""

import shutil
import ssl

import pytest
from fastapi.testclient import TestClient

from srrl_app.errors import SrrlError
from srrl_app.receiver.sender import send_datasets
from srrl_app.receiver.settings import DicomSettings, PacsAddress
from srrl_app.server import forwarding
from srrl_app.server.app import create_app
from srrl_app.server.settings import Settings
from tests.reads.helpers import Reader
from tests.receiver.helpers import run_pacs, store_datasets
from tests.repository.test_dicomweb_tls import create_certificate
from tests.scan.builders import NODULE, SERIES_UID, create_dicom_slices, write_nifti
from tests.server.processes import find_free_port


@pytest.fixture
def start_server(scorer, tmp_path, monkeypatch):
    """The app has no background threads, so each test decides when the forwarder runs."""
    monkeypatch.setattr(forwarding, "_MIN_DELAY_SECONDS", 0)

    def start_app(pacs_port=None):
        dicom = DicomSettings(pacs=pacs_port and PacsAddress("PACS", "127.0.0.1", pacs_port))
        settings = Settings(
            studies=tmp_path / "studies", data_directory=tmp_path / "data", dicom=dicom
        )
        app = create_app(settings, scorer)
        return TestClient(app, "http://127.0.0.1:8000"), app.state.service.dicom_node

    (tmp_path / "studies").mkdir()
    return start_app


def test_each_signed_revision_is_sent_once_across_outages_and_restarts(
    start_server, store, slices, tmp_path
):
    port, old_uid, deleted_uid = find_free_port(), "1.2.3", "1.2.4"
    others = [
        s for uid in (old_uid, deleted_uid) for s in create_dicom_slices(SeriesInstanceUID=uid)[:5]
    ]
    store_datasets(store, slices[:-1] + others)
    write_nifti(tmp_path / "studies" / "volume.nii")
    client, node = start_server()
    Reader(client, old_uid).save_read(signed_by="A. Lee")

    client, node = start_server(port)
    reader = Reader(client, SERIES_UID)
    reader.mark_points(NODULE)
    node.forward_revisions()
    assert node.get_delivery(SERIES_UID) is None  # a draft
    reader.save_read(signed_by="A. Lee")
    store_datasets(store, slices[-1:])  # a late slice, before the objects are built
    for image_id in (deleted_uid, "volume"):
        Reader(client, image_id).save_read(signed_by="A. Lee")
    assert client.delete(f"/reads/{deleted_uid}?include_signed=true").is_success
    node.forward_revisions()
    expected = {"status": "pending", "detail": "Cannot connect to the PACS."}
    assert node.get_delivery(SERIES_UID) == expected
    assert node.get_delivery("volume")["status"] == "failed"
    assert "requires a DICOM series" in node.get_delivery("volume")["detail"]

    client, node = start_server(port)
    with run_pacs(port) as pacs:
        pacs.status_by_modality["SEG"] = 0xA700
        node.forward_revisions()
        assert node.get_delivery(SERIES_UID)["status"] == "failed"
        assert "1 of the objects: status 0xA700" in node.get_delivery(SERIES_UID)["detail"]
        pacs.status_by_modality.clear()
        node.forward_revisions()
        assert node.get_delivery(SERIES_UID)["status"] == "sent"
        assert sorted(each.SeriesNumber for each in pacs.stored) == [9901, 9902, 9903, 9904, 9905]
        assert not any("DRAFT" in each.SeriesDescription for each in pacs.stored)

        reader.client = client
        reader.save_read(amendment_reason="A late slice", comment="Unchanged")
        node.forward_revisions()
        assert len(pacs.stored) == 5  # the amendment is not signed
        reader.save_read(amendment_reason="A late slice", signed_by="A. Lee")
        assert node.get_delivery(SERIES_UID)["status"] == "pending"
        node.forward_revisions()
        node.forward_revisions()
        assert len({each.SOPInstanceUID for each in pacs.stored}) == len(pacs.stored) == 10
        assert all("amendment 1" in each.SeriesDescription for each in pacs.stored[5:])
        assert node.get_delivery(old_uid) is node.get_delivery(deleted_uid) is None


def test_superseded_revision_is_not_sent_after_its_amendment(start_server, store, slices):
    store_datasets(store, slices[:5])
    client, node = start_server(port := find_free_port())
    reader = Reader(client, SERIES_UID)
    reader.save_read(signed_by="A. Lee")
    with run_pacs(port) as pacs:
        pacs.status_by_modality = dict.fromkeys(("DOC", "SR"), 0xA700)
        node.forward_revisions()
        assert node.get_delivery(SERIES_UID)["status"] == "failed" and not pacs.stored
        [backoff] = node._forwarder._backoffs.values()
        pacs.status_by_modality.clear()
        reader.save_read(amendment_reason="A comment", comment="New", signed_by="A. Lee")
        for retry_time in (float("inf"), 0):
            backoff.retry_time = retry_time
            node.forward_revisions()
    assert pacs.stored and all("amendment 1" in each.SeriesDescription for each in pacs.stored)
    assert node.get_delivery(SERIES_UID)["status"] == "sent"


def test_delay_doubles_up_to_its_limit():
    backoff, delays_seconds = forwarding._Backoff(max_delay_seconds=5), []
    assert backoff.is_due
    for _ in range(5):
        backoff.record_failure()
        delays_seconds.append(backoff.delay_seconds)
    assert delays_seconds == [1, 2, 4, 5, 5] and not backoff.is_due


@pytest.mark.skipif(not shutil.which("openssl"), reason="requires openssl")
def test_pacs_needs_trusted_certificate_and_matching_title(tmp_path, slices):
    for name in ("pacs", "other"):
        create_certificate(tmp_path, name, "-addext subjectAltName=IP:127.0.0.1")
    context, port = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), find_free_port()
    context.load_cert_chain(tmp_path / "pacs.pem", tmp_path / "pacs.key")

    def send_slice(ae_title, authority):
        address, ca_path = PacsAddress(ae_title, "127.0.0.1", port), tmp_path / f"{authority}.pem"
        return send_datasets(slices[:1], DicomSettings(pacs=address, pacs_tls_ca=ca_path))

    with run_pacs(port, context) as pacs:
        with pytest.raises(SrrlError, match="TLS failed"):
            send_slice("PACS", "other")
        with pytest.raises(SrrlError, match="rejected the association: Called AE title"):
            send_slice("OTHER", "pacs")
        assert not pacs.stored
        assert send_slice("PACS", "pacs") == {} and len(pacs.stored) == 1
