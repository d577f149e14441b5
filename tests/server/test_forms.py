"""Form parsing: limits, encodings, timeouts and streaming to disk."""

import asyncio
import errno
import io
import json
import tracemalloc
from pathlib import Path

import pytest
from starlette.requests import Request

from srrl_app.errors import SrrlError
from srrl_app.server.forms import read_form
from srrl_app.server.settings import Limits
from tests.server.client_helpers import CLICK, get_error, get_single_nodule, post_inference

MULTIPART_HEADERS = {"content-type": "multipart/form-data; boundary=x"}
URLENCODED_HEADERS = {"content-type": "application/x-www-form-urlencoded"}
FILE_PART_HEADER = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'


def read_file_sizes(chunks, **limits):
    """Parse a multipart body. The request stalls after the last chunk, unless that is empty."""
    chunks = iter(chunks)

    async def receive_message():
        if (chunk := next(chunks, None)) is None:
            await asyncio.Event().wait()
        return {"type": "http.request", "body": chunk, "more_body": bool(chunk)}

    async def read_sizes():
        headers = [(name.encode(), value.encode()) for name, value in MULTIPART_HEADERS.items()]
        request = Request({"type": "http", "headers": headers}, receive_message)
        async with read_form(request, Limits(**limits), "file") as form:
            return [path.stat().st_size for path in form.files["file"]]

    return asyncio.run(read_sizes())


def test_read_form_with_stalled_upload_raises_and_removes_files(temporary_directory):
    with pytest.raises(SrrlError) as raised:
        read_file_sizes([FILE_PART_HEADER + bytes(1000)], stall_seconds=0.01)
    assert (raised.value.code, raised.value.fields) == ("stalled", {"timeout_seconds": 0.01})
    assert not any(temporary_directory.iterdir())


def test_read_form_with_many_slices_uses_bounded_memory(temporary_directory):
    slice_bytes, slice_count = 2**19, 60
    chunks = [FILE_PART_HEADER + bytes(slice_bytes) + b"\r\n"] * slice_count + [b"--x--", b""]
    tracemalloc.start()
    try:
        sizes = read_file_sizes(chunks)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sizes == [slice_bytes] * slice_count
    assert peak_bytes < 10 * slice_bytes


def test_form_over_limit_returns_413_with_or_without_content_length(
    serve, volume, temporary_directory
):
    client = serve({"upload_bytes": 20_000, "text_bytes": 1000, "upload_files": 3})
    chunks = iter([FILE_PART_HEADER, bytes(30_000)])
    responses = [
        post_inference(client, files={"file": volume}),
        client.post("/infer/srrl", content=chunks, headers=MULTIPART_HEADERS),
        client.post("/infer/srrl", files=dict.fromkeys(("params", "other"), (None, "x" * 600))),
        client.post("/infer/srrl", data={"params": "x" * 1000}),
        client.post("/auth/token", files={"file": bytes(1000)}),
        client.put("/session/", files=[("files", b"x")] * 4),
    ]
    assert {get_error(response) for response in responses} == {(413, "too_large")}
    limits = [response.json()["fields"]["limit"] for response in responses]
    assert limits == [20_000, 20_000, 1000, 1000, 1000, 3]
    assert not any(temporary_directory.iterdir())


@pytest.mark.parametrize(
    ("headers", "content"),
    [
        (MULTIPART_HEADERS, b"--x\r\nabc"),
        (MULTIPART_HEADERS, FILE_PART_HEADER + b"no closing boundary"),
        (MULTIPART_HEADERS, FILE_PART_HEADER.replace(b"file", b"\xe9", 1) + b"\r\n--x--"),
        ({"content-type": "multipart/form-data"}, FILE_PART_HEADER + b"\r\n--x--"),
        (URLENCODED_HEADERS, b"%E9=1"),
    ],
)
def test_form_with_malformed_body_returns_bad_form(client, temporary_directory, headers, content):
    response = client.post("/infer/srrl", content=content, headers=headers)
    assert get_error(response) == (422, "bad_form")
    assert not any(temporary_directory.iterdir())


def test_form_with_non_utf8_params_returns_bad_form(client):
    params = '{"long_axis_mm": 9, "comment": "é"}'
    for encoding, status in (("utf-8-sig", 200), ("latin-1", 422)):
        content = params.encode(encoding)
        for response in (
            client.post("/infer/srrl", files={"params": (None, content)}),
            client.post("/infer/srrl", files={"params": ("params.json", content)}),
            client.post("/infer/srrl", content=b"params=" + content, headers=URLENCODED_HEADERS),
        ):
            assert response.status_code == status
            assert status == 200 or response.json()["fields"] == {"field": "params"}


@pytest.mark.parametrize("field", ["file", "prior_file"])
def test_file_field_with_text_returns_bad_form(client, field):
    def post_text(text):
        form = {"params": (None, json.dumps(CLICK)), field: (None, text)}
        return client.post("/infer/srrl?image=small&output=json", files=form)

    assert get_error(post_text("scan.nii.gz")) == (422, "bad_form")
    assert post_text("").status_code == 200  # how a browser sends an empty file input


def test_upload_to_full_disk_returns_busy(client, temporary_directory, monkeypatch):
    class FullDisk(io.RawIOBase):
        def writable(self):
            return True

        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    def open_failing_file(*_):
        file = io.BufferedWriter(FullDisk())
        file.write(b"buffered, so that closing fails too")
        return file

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_failing_file)
        response = client.put("/session/", files={"files": bytes(100_000)})
    assert get_error(response) == (429, "busy")
    assert not any(temporary_directory.iterdir())


def test_session_with_over_1000_files_is_scored(client, studies, expected):
    files = [("files", path.read_bytes()) for path in (studies / "series").iterdir()]
    session = client.put("/session/", files=files + [("files", b"not DICOM")] * 1000).json()
    nodule = get_single_nodule(post_inference(client, session_id=session["session_id"]))
    assert nodule["score"] == pytest.approx(expected.score, abs=1e-3)
