"""A read is shown on its own scan, however that arrives, and on no other."""

import shutil

import numpy as np
import pytest

from srrl_app.reads.fingerprint import compute_voxel_digest
from srrl_app.scan.arrays import ArrayScan
from srrl_app.server import series_resolver
from tests.reads.helpers import TAGS, Reader, change_one_voxel, upload_volume
from tests.scan.builders import (
    NODULE,
    SERIES_UID,
    Volume,
    create_clean_volume,
    create_dicom_slices,
    write_dicom,
    write_nifti,
)
from tests.server.client_helpers import get_error
from tests.server.rescans import create_rescanned_volume


def shift_volume():
    volume = create_clean_volume()
    return Volume(volume.hu, volume.affine + np.eye(4, k=3))


def test_voxel_digest_is_that_of_released_reads():
    scan = ArrayScan(np.arange(-1500, 3300, 4).reshape(10, 12, 10), np.eye(4))
    assert (
        compute_voxel_digest(scan)
        == "6b25abaf0bad3433a46566364173c500653b61085fe353836a05a2670298aae4"
    )


@pytest.mark.parametrize(
    "create_slices",
    [
        lambda: create_dicom_slices(change_one_voxel()),
        lambda: create_dicom_slices(shift_volume()),
        lambda: create_dicom_slices(PatientID="OTHER"),
        lambda: create_dicom_slices(PatientName="OTHER^Name"),
    ],
)
def test_read_is_hidden_on_another_scan_with_its_id_and_is_not_lost(serve, tmp_path, create_slices):
    directory = write_dicom(tmp_path / "studies")
    reader = Reader(serve(studies=directory), SERIES_UID)
    saved = reader.mark_points(NODULE)
    write_dicom(directory, create_slices())
    for response in (reader.fetch_read(), reader.client.get(f"{reader.url}/report.pdf")):
        assert get_error(response) == (404, "unknown_read")
        assert response.json()["fields"] == {"has_other_scan": True}
    assert get_error(reader.try_save_read()) == (409, "stale_revision")
    assert get_error(reader.client.delete(reader.url)) == (404, "unknown_read")
    assert Reader(reader.client, SERIES_UID).save_read()["nodules"] == []
    assert reader.client.delete(reader.url).json() == {"deleted": 1}
    write_dicom(directory)
    assert reader.fetch_read().json() == saved


def test_unchanged_files_are_not_decoded_to_open_a_read(serve, studies, monkeypatch):
    saved = Reader(serve(studies=studies), "small").mark_points(NODULE)
    monkeypatch.delattr(series_resolver, "compute_voxel_digest")
    assert Reader(serve(studies=studies), "small").fetch_read().json() == saved


def test_read_of_a_removed_scan_can_be_deleted(serve, tmp_path):
    write_nifti(write_dicom(tmp_path / "studies", []) / "scan.nii.gz")
    reader = Reader(serve(studies=tmp_path / "studies"), "scan")
    reader.mark_points(NODULE)
    shutil.rmtree(tmp_path / "studies")
    assert get_error(reader.fetch_read()) == (404, "unknown_image")
    assert reader.client.delete(reader.url).json() == {"deleted": 1}


def test_upload_shares_the_read_of_its_series_in_either_slice_order(serve, studies, tmp_path):
    client = serve(studies=studies)
    saved = Reader(client, SERIES_UID).mark_points(NODULE)
    reversed_volume = create_clean_volume().reorient_axes(flips=[2])
    session_id = upload_volume(client, tmp_path / "same.nrrd", reversed_volume, **TAGS)
    assert Reader(client, session_id).fetch_read().json() == saved
    filtered_id = upload_volume(client, tmp_path / "filtered.nrrd", change_one_voxel(), **TAGS)
    assert get_error(Reader(client, filtered_id).fetch_read()) == (404, "unknown_read")
    same, filtered = (
        client.get(f"/studies/{i}/identity").json() for i in (session_id, filtered_id)
    )
    assert (same["is_held"], filtered["is_held"]) == (True, False)
    assert same["digest"] != filtered["digest"]


def test_read_of_uploads_is_found_again_and_signed_without_its_prior(serve, tmp_path):
    client = serve()
    prior_id = upload_volume(client, tmp_path / "prior.nrrd", create_rescanned_volume())
    reader = Reader(client, upload_volume(client, tmp_path / "scan.nrrd"))
    reader.mark_points(NODULE, prior_scan=prior_id, days_since_prior=365)
    assert reader.params["prior_scan"] == reader.read["prior"]["id"] != prior_id
    reader.save_read(reader.edit_mark(0, prior_lung_rads="3"))

    reader.client = client = serve()
    reader.url = f"/reads/{upload_volume(client, tmp_path / 'scan.nrrd')}"
    assert reader.fetch_read().json() == reader.read
    response = reader.try_save_read(reader.edit_mark(0, spiculated=True))
    assert (*get_error(response), response.json()["fields"]["scan"]) == (
        404,
        "unknown_image",
        "prior",
    )
    assert reader.save_read(signed_by="Dr Lee")["nodules"][0]["prior_match"] == "matched"
