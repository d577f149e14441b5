"""C-ECHO and C-STORE over real associations."""

import copy
import errno
import os
import shutil
import socket
import ssl
import struct
import time
from types import SimpleNamespace

import numpy as np
import pytest
from pydicom import uid
from pynetdicom import AE, build_context
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind

from srrl_app.receiver import storage
from srrl_app.receiver.repository import ReceivedRepository
from srrl_app.receiver.settings import AllowedSender
from srrl_app.receiver.storage import InstanceStore
from srrl_app.repository.base import EmptyRepository
from tests.receiver.helpers import open_association, run_listener, send_datasets
from tests.repository.test_dicomweb_tls import create_certificate
from tests.scan.builders import (
    SERIES_UID,
    compress_dataset,
    copy_instance,
    create_clean_volume,
    set_pixels,
)
from tests.server.processes import wait_until

SUCCESS, DUPLICATE, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0x0111, 0xA700, 0xC000


@pytest.fixture
def port(store):
    with run_listener(store) as port:
        yield port


def list_files(store):
    return sorted(path for path in store.directory.glob("*/*") if path.is_file())


def read_voxels(store):
    return ReceivedRepository(store, EmptyRepository()).open_scan(SERIES_UID).read_hu(0, 1000)


def can_echo(port, **options):
    with open_association(port, **options) as association:
        return association.is_established and association.send_c_echo().Status == SUCCESS


def test_each_transfer_syntax_is_stored_as_received(store, port, slices):
    compressed = [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless]
    native = [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]
    syntaxes = [*compressed, *native, uid.ExplicitVRBigEndian, uid.ExplicitVRLittleEndian]
    slices = slices[: len(syntaxes)]
    for dataset, syntax in zip(slices, syntaxes, strict=True):
        if syntax in compressed:
            compress_dataset(dataset, syntax)
            dataset["PixelData"].is_undefined_length = True
        elif syntax == uid.ExplicitVRBigEndian:
            dataset.PixelData = dataset.pixel_array.byteswap().tobytes()
        dataset.file_meta.TransferSyntaxUID = syntax
    assert send_datasets(port, slices) == [SUCCESS] * len(slices)
    for path, syntax in zip(store.list_paths(store.find_series(SERIES_UID)), syntaxes, strict=True):
        assert syntax.encode() in path.read_bytes()[:400]
        assert path.stat().st_mode & 0o077 == 0
    np.testing.assert_array_equal(read_voxels(store), create_clean_volume().hu[: len(slices)])


def test_negotiation_prefers_lossless_and_rejects_undecodable_ct(port):
    private_class = "1.3.12.2.1107.5.9.1"
    contexts = [
        build_context(uid.CTImageStorage, [uid.JPEG2000, uid.ImplicitVRLittleEndian]),
        build_context(uid.CTImageStorage, uid.JPEGBaseline8Bit),
        build_context(uid.CTImageStorage, uid.JPEG2000),
        build_context(uid.EnhancedCTImageStorage, uid.MPEG2MPML),
        build_context(uid.SecondaryCaptureImageStorage, uid.JPEGBaseline8Bit),
        build_context(private_class, uid.ExplicitVRLittleEndian),
        build_context(StudyRootQueryRetrieveInformationModelFind),
    ]
    association = AE().associate("127.0.0.1", port, contexts, "SRRL")
    association.release()
    assert [(c.abstract_syntax, *c.transfer_syntax) for c in association.accepted_contexts] == [
        (uid.CTImageStorage, uid.ImplicitVRLittleEndian),
        (uid.CTImageStorage, uid.JPEG2000),
        (uid.SecondaryCaptureImageStorage, uid.JPEGBaseline8Bit),
        (private_class, uid.ExplicitVRLittleEndian),
    ]


def test_whole_study_is_accepted_and_only_chest_slices_are_searchable(store, port, slices):
    localizer = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}
    coronal = {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}
    abdomen = {"BodyPartExamined": "ABDOMEN", "StudyDescription": "CT Thorax+Abdomen"}
    cases = [
        (localizer, "A localizer"),
        ({"SOPClassUID": uid.XRayRadiationDoseSRStorage, "Modality": "SR"}, "A dose report"),
        ({"SOPClassUID": uid.MRImageStorage, "Modality": "MR"}, "Not CT: the modality is MR"),
        ({"SOPClassUID": "1.3.12.2.1107.5.9.1", "Modality": "OT"}, "Not CT: the modality is OT"),
        ({"ImageType": ["DERIVED", "SECONDARY", "MIP"]}, "A projection, such as a MIP"),
        ({"ImageType": ["DERIVED", "PRIMARY", "CT_SOM5 MIP"]}, "A projection, such as a MIP"),
        ({"ImageType": ["DERIVED", "SECONDARY"], **coronal}, "A coronal or sagittal reformat"),
        ({"BodyPartExamined": "HEAD"}, "Not the chest: the body part is HEAD"),
        ({"BodyPartExamined": "HEAD", "SeriesDescription": "Thorax 1.0"}, None),
        (abdomen | {"BodyPartExamined": "HEAD"}, "Not the chest: the body part is HEAD"),
        (abdomen | {"BodyPartExamined": "PELVIS"}, None),
        (abdomen | {"SeriesDescription": "Abdomen"}, "Not the chest: the body part is ABDOMEN"),
        (abdomen | {"SeriesDescription": "Body 1.0"}, None),
        ({"BodyPartExamined": "CHESTABDOMEN"}, None),
        (coronal, None),
    ]
    datasets = [
        copy_instance(slices[0], SeriesInstanceUID=f"1.2.{n}", **tags)
        for n, (tags, _) in enumerate(cases)
    ]
    datasets += [copy_instance(slices[0], **localizer), slices[0]]  # in one series
    assert set(send_datasets(port, datasets)) == {SUCCESS}
    assert [series.skip_reason for series in store.list_series()] == [*(c[1] for c in cases), None]


def test_resend_keeps_first_copy_and_conflicting_content_is_refused(store, port, slices):
    send_datasets(port, slices[:3])
    version, contents = store.list_series()[0].version, [p.read_bytes() for p in list_files(store)]
    transcoded, repainted = copy.deepcopy(slices[0]), copy.deepcopy(slices[0])
    compress_dataset(transcoded, uid.RLELossless)
    transcoded.InstitutionName = "Added by a router"
    set_pixels(repainted, repainted.pixel_array + 1)
    same_uid = {"SOPInstanceUID": slices[0].SOPInstanceUID}
    conflicts = [
        repainted,
        copy_instance(slices[0], **same_uid, RescaleIntercept=-1024),
        copy_instance(slices[0], **same_uid, PatientID="OTHER"),
        copy_instance(slices[0], **same_uid, SeriesInstanceUID="1.2.3"),
        copy_instance(slices[4], PatientID="OTHER"),
        copy_instance(slices[4], PatientName="OTHER^Person"),
        copy_instance(slices[4], StudyInstanceUID="1.2.3"),
    ]
    statuses = send_datasets(port, [*slices[:3], transcoded, *conflicts])
    assert statuses == [SUCCESS] * 4 + [DUPLICATE] * len(conflicts)
    assert [(each.version, each.has_conflict) for each in store.list_series()] == [(version, True)]
    assert [path.read_bytes() for path in list_files(store)] == contents

    list_files(store)[0].unlink()
    assert send_datasets(port, slices[:1]) == [SUCCESS]
    assert [path.read_bytes() for path in list_files(store)] == contents
    assert store.list_series()[0].instance_count == 3


@pytest.mark.filterwarnings("ignore:.*VR UI")
def test_invalid_uid_or_truncated_slice_is_refused_without_a_file(store, port, slices, tmp_path):
    datasets = [
        copy_instance(slices[0], **{keyword: value})
        for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID")
        for value in ("../../escaped", "..", str(tmp_path / "x")[-60:], "1.2/3", "1.2.")
    ]
    datasets.append(copy_instance(slices[0], SeriesInstanceUID=""))
    datasets.append(copy_instance(slices[0], PixelData=slices[0].PixelData[:100]))
    assert set(send_datasets(port, datasets)) == {CANNOT_UNDERSTAND}
    assert not store.list_series() and not list(tmp_path.rglob("*.dcm"))

    # A refused end slice leaves no gap, so only the status of the transfer reveals it.
    assert send_datasets(port, [datasets[-1], slices[1]]) == [CANNOT_UNDERSTAND, SUCCESS]
    wait_until(lambda: store.list_series()[0].was_interrupted, 10)


def test_file_and_directory_are_synced_before_success(store, port, slices, monkeypatch):
    synced_inodes, fsync = [], os.fsync

    def record_fsync(descriptor):
        time.sleep(0.02)  # a response that did not wait would arrive first
        fsync(descriptor)
        synced_inodes.append(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", record_fsync)
    with open_association(port, slices) as association:
        assert association.send_c_store(slices[0]).Status == SUCCESS
        [path] = list_files(store)
        assert {p.stat().st_ino for p in (path, path.parent, store.directory)} <= {*synced_inodes}
        assert InstanceStore(store.directory.parent).list_series()[0].instance_count == 1


def test_quota_and_full_disk_get_out_of_resources(tmp_path, slices, monkeypatch):
    store = InstanceStore(tmp_path, quota_bytes=int(3.5 * len(slices[0].PixelData)))

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with run_listener(store) as port:
        for target, name, replacement in (
            (os, "fsync", raise_disk_full),
            (shutil, "disk_usage", lambda _: SimpleNamespace(total=10**12, free=10**9)),
        ):
            with monkeypatch.context() as patch:
                patch.setattr(target, name, replacement)
                assert send_datasets(port, slices[:1]) == [OUT_OF_RESOURCES]
            assert not list_files(store) and not store.list_series()
        assert send_datasets(port, slices[:4]) == [SUCCESS] * 3 + [OUT_OF_RESOURCES]
        wait_until(lambda: store.list_series()[0].was_interrupted)
        assert send_datasets(port, slices[:1]) == [SUCCESS]  # a resend needs no space
        assert store.delete_series(store.list_series()[0])
        assert send_datasets(port, slices[3:6]) == [SUCCESS] * 3


@pytest.mark.usefixtures("no_quiet_time")
def test_series_is_complete_only_after_its_last_association_is_released(store, port, slices):
    def get_series():
        return store.find_series(SERIES_UID)

    with open_association(port, slices) as association:
        association.send_c_store(slices[0])
        send_datasets(port, slices[1:3])
        time.sleep(0.2)
        assert not get_series().is_complete
        association.abort()
    wait_until(lambda: get_series().was_interrupted)
    assert not get_series().is_complete

    token = store.get_change_token()
    send_datasets(port, slices[:3])
    wait_until(lambda: get_series().is_complete, storage.INTERRUPTION_QUIET_SECONDS / 2)
    assert not get_series().was_interrupted and store.get_change_token() != token

    version, token = get_series().version, store.get_change_token()
    with open_association(port, slices) as association:
        association.send_c_store(slices[0])
        assert get_series().is_complete and store.get_change_token() == token
        association.send_c_store(slices[3])
        assert not get_series().is_complete and get_series().version != version
        store.recover_transfers()  # as after a restart
        assert get_series().was_interrupted and not get_series().is_complete


def test_sender_needs_allowed_address_and_titles(store):
    for rules, allowed_titles in (
        (["CT1@127.0.0.1", "CT2@192.0.2.7"], ["CT1"]),
        (["127.0.0.0/8"], ["CT1", "CT2"]),
        (["192.0.2.0/24"], []),
    ):
        senders = tuple(map(AllowedSender.parse_text, rules))
        with run_listener(store, allowed_senders=senders) as port:
            assert [t for t in ("CT1", "CT2") if can_echo(port, calling_title=t)] == allowed_titles
            assert not can_echo(port, ae_title="OTHER")


def test_limits_refuse_input_and_listener_stays_available(store, slices):
    limits = {"max_associations": 2, "max_instance_bytes": 50_000}
    with run_listener(store, **limits) as port:
        with open_association(port), open_association(port), open_association(port) as third:
            assert third.is_rejected and third.acceptor.primitive.result == 0x02  # transient
        wait_until(lambda: can_echo(port))
        assert set(send_datasets(port, slices[:6])) == {SUCCESS}  # the limit is for each instance
        set_pixels(slices[6], np.zeros((200, 200), np.int16))
        assert send_datasets(port, slices[6:7]) == [None]
        with socket.create_connection(("127.0.0.1", port), timeout=20) as connection:
            connection.sendall(struct.pack(">BBI", 1, 0, 2**32 - 1))
            assert connection.recv(100) == b""
    assert len(list_files(store)) == 6


def test_stalled_pdu_times_out(store):
    with (
        run_listener(store, timeout_seconds=0.2) as port,
        socket.create_connection(("127.0.0.1", port), timeout=20) as connection,
    ):
        connection.sendall(struct.pack(">BBI", 1, 0, 100))
        assert connection.recv(100) == b""


@pytest.mark.skipif(not shutil.which("openssl"), reason="requires openssl")
def test_tls_requires_trusted_client_certificate(store, slices, tmp_path):
    create_certificate(tmp_path, "server", "-addext subjectAltName=IP:127.0.0.1")
    for name in ("trusted", "untrusted"):
        create_certificate(tmp_path, name)

    def build_options(name=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(tmp_path / "server.pem")
        if name:
            context.load_cert_chain(tmp_path / f"{name}.pem", tmp_path / f"{name}.key")
        return {"tls_args": (context, "127.0.0.1")}

    files = {"tls_cert": tmp_path / "server.pem", "tls_key": tmp_path / "server.key"}
    # A connection that never starts its handshake must not block the others.
    with run_listener(store, **files) as port, socket.create_connection(("127.0.0.1", port)):
        assert can_echo(port, **build_options()) and not can_echo(port)
    with run_listener(store, **files, tls_client_ca=tmp_path / "trusted.pem") as port:
        assert not any(can_echo(port, **build_options(name)) for name in (None, "untrusted"))
        with open_association(port, slices, **build_options("trusted")) as association:
            assert association.send_c_store(slices[0]).Status == SUCCESS
