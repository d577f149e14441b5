"""Changes to the studies directory, priors and prefetching."""

import os
import threading

import numpy as np
import pytest

from srrl_app.scan.opening import open_scan
from srrl_app.server.prefetch import SlicePrefetcher
from tests.scan.builders import (
    NODULE,
    SERIES_UID,
    create_clean_volume,
    create_dicom_slices,
    write_dicom,
    write_nifti,
)
from tests.server.client_helpers import (
    CLICK,
    get_error,
    get_single_nodule,
    post_inference,
    put_session,
)
from tests.server.processes import wait_until
from tests.server.rescans import create_rescanned_volume


def create_volume_without_nodule():
    volume = create_clean_volume()
    return volume.replace_values(np.minimum(volume.hu, -850) + (volume.hu > 35).astype(np.int16))


def test_inference_follows_added_changed_and_removed_volume(serve, tmp_path, expected):
    client, path = serve(studies=tmp_path), tmp_path / "late.nii"
    assert get_error(post_inference(client, image="late")) == (404, "unknown_image")
    original = write_nifti(path).stat()
    assert get_single_nodule(post_inference(client, image="late"))["score"] == expected.score
    assert list(client.get("/datastore/").json()["objects"]) == ["late"]
    write_nifti(path, create_volume_without_nodule())
    os.utime(path, ns=(original.st_atime_ns, original.st_mtime_ns))  # as `cp -p` does
    assert get_single_nodule(post_inference(client, image="late"))["status"] == "no_nodule"
    path.unlink()
    assert get_error(post_inference(client, image="late")) == (404, "unknown_image")


def test_inference_reopens_series_after_copy_completes(serve, tmp_path, expected):
    write_dicom(tmp_path / "series", create_dicom_slices()[:10])
    client = serve(studies=tmp_path)
    assert get_error(post_inference(client, image=SERIES_UID)) == (422, "outside_scan")
    write_dicom(tmp_path / "series")
    nodule = get_single_nodule(post_inference(client, image=SERIES_UID))
    assert nodule["score"] == pytest.approx(expected.score, 1e-3)


def test_inference_discards_cached_headers_after_file_change(serve, tmp_path):
    client = serve(studies=write_dicom(tmp_path, create_dicom_slices(PatientAge="060Y")))
    write_dicom(tmp_path, create_dicom_slices(PatientAge="070Y"))
    assert get_single_nodule(post_inference(client, image=SERIES_UID))["age"] == 70


@pytest.fixture(scope="module")
def patient_history(tmp_path_factory):
    directory = tmp_path_factory.mktemp("patient_history")
    series = {
        "1.1": {"StudyDate": "20230101"},
        "1.2": {"StudyDate": "20240102", "SeriesDescription": "Lung"},
        "1.3": {"StudyDate": "20250102"},
        "1.4": {"StudyDate": "20260101"},
        "1.5": {"StudyDate": "20240101", "PatientID": "OTHER", "PatientName": "Other"},
        "1.6": {"StudyDate": "20240101", "SliceThickness": 5},
    }
    for uid, tags in series.items():
        tags |= {"SeriesInstanceUID": uid, "StudyInstanceUID": f"2.{uid}"}
        volume = create_rescanned_volume() if uid == "1.3" else None
        write_dicom(directory / uid, create_dicom_slices(volume, **tags))
    return directory


def test_list_priors_returns_earlier_scorable_series_of_same_patient(serve, patient_history):
    priors = serve(studies=patient_history).get("/studies/1.3/priors").json()
    assert [prior["image"] for prior in priors] == ["1.2", "1.1"]
    assert priors[0] == {
        "image": "1.2",
        "study_uid": "2.1.2",
        "study_date": "2024-01-02",
        "description": "Lung",
        "instances": 40,
        "series_number": 2,
        "slice_mm": 1.5,
        "label": "2024-01-02, series 2, Lung, 1.5 mm, 40 images",
        "signed_read": None,
    }


def test_inference_accepts_prior_as_image_session_or_file(serve, patient_history, volume):
    client = serve(studies=patient_history)
    click = CLICK | {"prior_point_lps": NODULE, "days_since_prior": 366}
    session_id = put_session(client, volume).json()["session_id"]
    for name, params, files in (
        ("1.2", click | {"prior_scan": "1.2"}, {}),
        (session_id, click | {"prior_scan": session_id}, {}),
        ("prior_file", click, {"prior_file": volume}),
    ):
        nodule = get_single_nodule(post_inference(client, params, image="1.3", files=files))
        assert (nodule["prior_scan"], nodule["change"]) == (name, "stable")
        assert nodule["prior_long_axis_mm"] == pytest.approx(nodule["long_axis_mm"], abs=0.2)
    errors = {"1.3": "prior_is_same_scan", "1.4": "prior_is_later", "1.5": "prior_other_patient"}
    for prior_id, code in errors.items():
        response = post_inference(client, CLICK | {"prior_scan": prior_id}, image="1.3")
        assert get_error(response) == (422, code)


def test_prepare_returns_shape_or_validation_error(serve, patient_history):
    client = serve(studies=patient_history)
    assert client.post("/studies/1.3/prepare").json() == {"shape_ijk": [64, 80, 40]}
    assert get_error(client.post("/studies/1.6/prepare")) == (422, "thick_slices")


def test_prefetch_waits_until_server_is_idle(tmp_path):
    scan, read_indices, is_busy = open_scan(write_dicom(tmp_path)), [], threading.Event()
    read_slices = scan.read_slices
    scan.read_slices = lambda indices, *box: (
        read_indices.extend(indices) or read_slices(indices, *box)
    )
    is_busy.set()
    polls = threading.Semaphore(0)
    SlicePrefetcher(lambda: polls.release() or is_busy.is_set()).prefetch_scan(scan, near_k=30.2)
    assert polls.acquire(timeout=60) and polls.acquire(timeout=60)
    assert read_indices == []
    is_busy.clear()
    wait_until(lambda: len(read_indices) == 40)
    assert read_indices[:3] == [30, 31, 29]
