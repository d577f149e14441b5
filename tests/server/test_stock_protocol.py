"""The requests of the stock plugins: clicks by voxel index, and requests for files."""

import json

import numpy as np
import pytest
from fastapi.testclient import TestClient

from tests.scan.builders import (
    NODULE,
    SERIES_UID,
    copy_instance,
    create_clean_volume,
    create_dicom_slices,
    rewrite_file,
    truncate_to_half,
    write_dicom,
    write_nifti,
)
from tests.server.client_helpers import (
    compute_mask_centre_lps,
    find_nearest_index,
    get_error,
    get_single_nodule,
    parse_multipart_response,
    post_inference,
    put_session,
    read_nrrd,
)

SLICER_PARAMS = {
    "client_id": "user-xyz",
    "label": "nodule",
    "background": [],
    "result_dtype": "uint8",
}
OHIF_PARAMS = {"restore_label_idx": False, "result_compress": False, "background": []}


def build_click(volume):
    return {"foreground": [find_nearest_index(volume.affine)]}


SLICER_CLICK = SLICER_PARAMS | build_click(create_clean_volume())


@pytest.mark.parametrize(
    ("order", "flips"), [((0, 1, 2), ()), ((0, 1, 2), (2,)), ((2, 0, 1), (0, 1)), ((1, 0, 2), ())]
)
def test_index_click_on_upload_uses_stored_axis_order(client, tmp_path, expected, order, flips):
    volume = create_clean_volume().reorient_axes(order, flips)
    session = put_session(client, write_nifti(tmp_path / "v.nii.gz", volume)).json()["session_id"]
    params = SLICER_PARAMS | build_click(volume) | {"result": "outline"}
    body, name, file = parse_multipart_response(
        post_inference(client, params, image="Doe", session_id=session, output=())
    )
    assert body["nodules"][0]["point_lps"] == pytest.approx(NODULE, abs=0.76)
    assert body["nodules"][0]["score"] == pytest.approx(expected.score, abs=1e-3)
    assert name == "mask.nrrd"
    assert read_nrrd(file)[0].shape == volume.hu.shape
    assert compute_mask_centre_lps(file) == pytest.approx(expected.centre_lps, abs=0.5)


def test_slicer_click_by_default_returns_score_as_markup(client, expected):
    choices = client.get("/info/").json()["models"]["srrl"]["config"]["result"]
    for options in ({}, {"result": choices[0]}):
        response = post_inference(client, SLICER_CLICK | options, image="small", output=())
        _, name, file = parse_multipart_response(response)
        [point] = json.loads(file)["markups"][0]["controlPoints"]
        assert name.endswith(".mrk.json")
        assert f"{expected.score:.2f}" in point["label"]
        assert point["position"] == pytest.approx(NODULE, abs=0.76)


@pytest.mark.parametrize("flips", [(), (1, 2), (0, 2)])
def test_ohif_click_returns_full_raw_mask_with_k_along_normal(serve, tmp_path, flips):
    volume = create_clean_volume().reorient_axes(flips=flips)
    write_dicom(tmp_path, create_dicom_slices(volume)[::-1])
    params = OHIF_PARAMS | build_click(volume) | {"result": "score"}
    response = post_inference(serve(studies=tmp_path), params, image=SERIES_UID, output="image")
    mask = np.frombuffer(response.content.partition(b"\n\n")[2], np.uint8).reshape(volume.hu.shape)
    assert set(np.unique(mask)) == {0, 1}
    assert volume.hu[mask == 1].mean() > -200
    assert mask[tuple(build_click(volume)["foreground"][0][::-1])] == 1


def test_mask_of_uneven_series_is_centred_on_nodule(serve, tmp_path, expected):
    slices = create_dicom_slices()
    del slices[1:6:2]
    write_dicom(tmp_path, slices)
    response = post_inference(serve(studies=tmp_path), image=SERIES_UID, output="image")
    assert compute_mask_centre_lps(response.content) == pytest.approx(expected.centre_lps, abs=0.5)


def write_uneven_series(directory):
    slices = create_dicom_slices()
    write_dicom(directory, slices[:1] + slices[2:])


def write_series_with_localizer(directory):
    slices = create_dicom_slices()
    localizer = copy_instance(slices[0], ImageType=["ORIGINAL", "", "LOCALIZER"])
    write_dicom(directory, [*slices, localizer])


def write_left_handed_volume(directory):
    write_nifti(directory / f"{SERIES_UID}.nii", create_clean_volume().reorient_axes(flips=[2]))


@pytest.mark.parametrize(
    "write_scan", [write_uneven_series, write_series_with_localizer, write_left_handed_volume]
)
def test_index_click_with_ambiguous_slice_order_returns_422(serve, tmp_path, write_scan):
    write_scan(tmp_path)
    client = serve(studies=tmp_path)
    response = post_inference(client, SLICER_CLICK, image=SERIES_UID)
    assert get_error(response) == (422, "ambiguous_index")
    assert client.get("/datastore/image", params={"image": SERIES_UID}).status_code == 422
    assert get_single_nodule(post_inference(client, image=SERIES_UID))["status"] == "scored"


@pytest.mark.parametrize(
    ("foreground", "code"),
    [
        ([], "nothing_to_score"),
        ([[-1, 40, 20]], "outside_scan"),
        ([[30, 40, 40]], "outside_scan"),
        ([[30, 40]], "bad_params"),
    ],
)
def test_index_click_with_invalid_foreground_returns_422(client, foreground, code):
    response = post_inference(
        client, SLICER_PARAMS | {"foreground": foreground}, image="small", output=()
    )
    assert get_error(response) == (422, code)


def test_click_with_expired_session_does_not_fall_back_to_image(client):
    assert client.get("/session/expired").json() == {}
    response = post_inference(client, SLICER_CLICK, image="small", session_id="expired")
    assert get_error(response) == (404, "unknown_session")


def test_info_contains_keys_required_by_stock_plugins(client):
    info = client.get("/info/").json()
    model = info["models"]["srrl"]
    assert (model["type"], model["dimension"], model["labels"]) == ("deepgrow", 3, ["nodule"])
    assert (info["labels"], info["trainers"], info["datastore"]["total"]) == (["nodule"], {}, 2)
    assert "config" not in info
    assert None not in info.values()
    assert client.get("/train/?check_if_running=true").status_code == 404
    assert client.get("/auth/").json() == {"enabled": False}


def test_sample_download_has_same_indices_as_clicks(client):
    [strategy] = client.get("/info/").json()["strategies"]
    sample = client.post(f"/activelearning/{strategy}").json()
    assert sample["id"] in ("small", SERIES_UID)
    hu, header = read_nrrd(client.get("/datastore/image", params={"image": SERIES_UID}).content)
    volume = create_clean_volume()
    assert np.array_equal(hu, volume.hu)
    assert pytest.approx(volume.affine[:3, :3], abs=1e-5) == header["space directions"].T
    assert header["space origin"] == pytest.approx(volume.affine[:3, 3])


def upload_image(client, name, path):
    return client.put("/datastore/", params={"image": name}, files={"file": path.read_bytes()})


def test_named_upload_with_different_content_returns_409(
    serve, studies, volume, tmp_path, expected
):
    client = serve({"kept_uploads": 2}, studies=studies)
    phantom = create_clean_volume()
    same = write_nifti(tmp_path / "same.nii")
    other = write_nifti(tmp_path / "other.nii", phantom.replace_values(phantom.hu[::-1]))
    assert upload_image(client, "../2: CT", volume).json() == {"image": "../2: CT"}
    assert get_error(upload_image(client, "../2: CT", other)) == (409, "name_taken")
    assert get_error(upload_image(client, "small", other)) == (409, "name_taken")
    assert get_single_nodule(post_inference(client, image="../2: CT"))["score"] == expected.score

    assert upload_image(client, "3: CT", same).status_code == 200
    put_session(client, volume)  # evicts the first upload
    assert get_error(post_inference(client, image="../2: CT")) == (404, "unknown_image")
    assert get_error(upload_image(client, "../2: CT", other)) == (409, "name_taken")
    assert upload_image(client, "../2: CT", same).status_code == 200


def test_named_upload_of_study_copy_keeps_study_tags(serve, tmp_path, temporary_directory):
    client = serve(
        studies=write_dicom(tmp_path / "studies", create_dicom_slices(PatientAge="071Y"))
    )
    copy = tmp_path / "sample.nrrd"
    copy.write_bytes(client.get("/datastore/image", params={"image": SERIES_UID}).content)
    assert upload_image(client, SERIES_UID, copy).json() == {"image": SERIES_UID}
    assert get_single_nodule(post_inference(client, SLICER_CLICK, image=SERIES_UID))["age"] == 71
    assert not any(temporary_directory.iterdir())


def test_failed_session_upload_removes_named_uploads_of_that_client(client, volume, tmp_path):
    other_client = TestClient(client.app, str(client.base_url), client=("192.0.2.7", 1))
    for uploader in (client, other_client):
        upload_image(uploader, "2: CT", volume).raise_for_status()
    session_id = put_session(client, volume).json()["session_id"]
    next_patient = rewrite_file(write_nifti(tmp_path / "next.nii.gz"), truncate_to_half)
    assert get_error(put_session(client, next_patient)) == (422, "damaged_file")

    assert get_error(post_inference(client, SLICER_CLICK, image="2: CT")) == (404, "unknown_image")
    assert post_inference(client, SLICER_CLICK, session_id=session_id).status_code == 200
    assert post_inference(other_client, SLICER_CLICK, image="2: CT").status_code == 200


def test_named_upload_is_unknown_to_other_client(client, volume):
    upload_image(client, "2: CT", volume).raise_for_status()
    other_client = TestClient(client.app, str(client.base_url), client=("192.0.2.7", 1))
    assert get_error(post_inference(other_client, image="2: CT")) == (404, "unknown_image")


def test_label_submitted_twice_is_stored_twice(client, volume, tmp_path, temporary_directory):
    def submit_label(image, content):
        files = {"label": ("../mask.nii.gz", content), "params": (None, '{"model": "srrl"}')}
        return client.put("/datastore/label", params={"image": image, "tag": "../x"}, files=files)

    ids = {submit_label("small", volume.read_bytes()).json()["label"] for _ in range(2)}
    assert get_error(submit_label("unknown", volume.read_bytes())) == (404, "unknown_image")
    assert get_error(submit_label("small", b"text")) == (422, "bad_label")
    saved = list((tmp_path / "labels").iterdir())
    assert sorted(path.name for path in saved) == sorted(ids) and len(ids) == 2
    assert (saved[0] / "label.nii.gz").read_bytes() == volume.read_bytes()
    record = {"format_version": 1, "image": "small", "tag": "../x", "params": {"model": "srrl"}}
    assert json.loads((saved[0] / "label.json").read_text()) == record
    assert not any(temporary_directory.iterdir())
