"""The lifetime of uploads, and their confinement to a temporary directory."""

import zipfile

import pytest

from srrl_app.errors import SrrlError
from srrl_app.server.temporary_directories import UploadDirectory, remove_orphaned_directories
from srrl_app.server.uploads import open_uploaded_scan
from tests.scan.builders import rewrite_file, truncate_to_half, write_itk, write_nifti, write_nrrd
from tests.server.client_helpers import (
    CLICK,
    get_error,
    get_single_nodule,
    post_inference,
    put_session,
)
from tests.server.processes import wait_until


def test_upload_after_success_or_error_is_removed(client, volume, temporary_directory):
    responses = [
        post_inference(client, files={"file": volume, "label": volume}),
        post_inference(client, {"points_lps": [[0, 0, 0]]}, files={"file": volume}),
        post_inference(client, CLICK | {"age": "x"}, files={"file": volume, "prior_file": volume}),
        client.put("/session/", files={"wrong_field": volume.read_bytes()}),
    ]
    assert [response.status_code for response in responses] == [200, 422, 422, 422]
    assert not any(temporary_directory.iterdir())


@pytest.mark.parametrize("kind", ["nifti", "dicom", "zip", "empty_zip", "text"])
def test_invalid_upload_returns_error_without_server_path(
    client, studies, volume, tmp_path, temporary_directory, kind
):
    path = tmp_path / "invalid"
    if kind == "nifti":
        path = rewrite_file(write_nifti(tmp_path / "invalid.nii.gz"), truncate_to_half)
    elif kind == "empty_zip":
        zipfile.ZipFile(path, "w").close()
    else:
        dicom_content = next((studies / "series").iterdir()).read_bytes()[:300]
        path.write_bytes({"dicom": dicom_content, "zip": b"PK\3\4", "text": b"text"}[kind])
    for response in (
        post_inference(client, files={"file": path}),
        post_inference(client, files={"file": volume, "prior_file": path}),
        put_session(client, path),
        put_session(client, path, path),
        client.put("/datastore/?image=new", files={"file": path.read_bytes()}),
    ):
        assert get_error(response)[0] == 422
        assert str(temporary_directory) not in response.text and "srrl-upload" not in response.text
    assert not any(temporary_directory.iterdir())


def test_open_uploaded_scan_with_deleted_file_raises_without_path(tmp_path):
    with pytest.raises(SrrlError) as raised:
        open_uploaded_scan(tmp_path / "1-scan.nii")
    assert raised.value.code == "not_found"
    assert str(tmp_path) not in f"{raised.value} {raised.value.fields}"


def test_session_after_delete_is_removed(client, volume, temporary_directory):
    session = put_session(client, volume, expiry=10**9).json()
    assert session["session_info"]["expiry"] == 3600
    url = f"/session/{session['session_id']}"
    assert client.get(url).json()["name"] == session["session_id"]
    assert client.delete(url).status_code == 200
    assert get_error(client.delete(url)) == (404, "unknown_session")
    assert not any(temporary_directory.iterdir())


def test_session_after_expiry_is_removed(client, volume, temporary_directory):
    session_id = put_session(client, volume, expiry=1).json()["session_id"]
    wait_until(lambda: not any(temporary_directory.iterdir()))
    assert client.get(f"/session/{session_id}").json() == {}
    assert get_error(post_inference(client, session_id=session_id)) == (404, "unknown_session")


@pytest.mark.parametrize("limit", ["kept_uploads", "kept_upload_bytes"])
def test_sessions_over_limit_evict_least_recently_used(serve, volume, temporary_directory, limit):
    client = serve({limit: 2 if limit == "kept_uploads" else 2 * volume.stat().st_size})
    session_ids = [put_session(client, volume).json()["session_id"] for _ in range(2)]
    get_single_nodule(post_inference(client, session_id=session_ids[0]))
    session_ids.append(put_session(client, volume).json()["session_id"])
    is_stored = [bool(client.get(f"/session/{session_id}").json()) for session_id in session_ids]
    assert is_stored == [True, False, True]
    assert len(list(temporary_directory.iterdir())) == 2


@pytest.mark.parametrize(
    ("file_name", "write_volume", "key"),
    [("a.nhdr", write_nrrd, "data file:"), ("b.mhd", write_itk, "File =")],
)
def test_upload_with_detached_header_is_rejected(client, tmp_path, file_name, write_volume, key):
    path = write_volume(tmp_path / file_name)
    path.write_text(path.read_text().replace(f"{key} ", f"{key} {tmp_path}/"))
    assert f"{tmp_path}/" in path.read_text()
    assert get_error(post_inference(client, files={"file": path})) == (422, "detached_header")


def test_upload_with_path_in_file_name_writes_nothing_outside(
    client, volume, tmp_path, temporary_directory
):
    names = [f"../../../{tmp_path.name}/escaped", str(tmp_path / "escaped")]
    with zipfile.ZipFile(tmp_path / "names.zip", "w") as zip_file:
        for name in names:
            zip_file.writestr(name, b"text")
    assert post_inference(client, files={"file": tmp_path / "names.zip"}).status_code == 422
    for name in [*names, "..", "é" * 300]:
        files = {"file": (name, volume.read_bytes()), "params": (None, '{"long_axis_mm": 9}')}
        assert client.post("/infer/srrl?output=json", files=files).status_code == 200
    assert not (tmp_path / "escaped").exists()
    assert not any(temporary_directory.iterdir())


def test_remove_orphaned_directories_keeps_locked_and_unrelated(temporary_directory):
    locked_directory, unrelated_path = UploadDirectory(), temporary_directory / "srrl-other"
    unrelated_path.mkdir()
    (temporary_directory / "srrl-upload-orphaned" / "file").mkdir(parents=True)
    remove_orphaned_directories()
    assert set(temporary_directory.iterdir()) == {locked_directory.path, unrelated_path}
    locked_directory.cleanup()
