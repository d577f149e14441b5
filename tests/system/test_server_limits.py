"""Under a memory limit, a 2,000-slice scan is scored and oversized requests are rejected."""

import gzip
import http.client
import json
import shutil
import zipfile
from pathlib import Path

import httpx2
import numpy as np
import psutil
import pytest

from srrl_app.protocol.nrrd import encode_nrrd
from srrl_app.scan.geometry import Geometry
from srrl_app.server.settings import Limits
from tests.scan.builders import (
    SERIES_UID,
    Volume,
    create_clean_volume,
    create_dicom_slices,
    set_pixels,
    write_dicom,
    write_nifti,
)
from tests.server.client_helpers import CLICK, get_error, get_single_nodule, post_inference

SLICE_COUNT, SLICE_WIDTH = 2000, 512
MAX_MEMORY_BYTES = 10**9


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    directory = tmp_path_factory.mktemp("large")
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def server(start_server, studies):
    server = start_server("--studies", studies)
    process = psutil.Process(server.process.pid)
    # The limit counts reserved address space, of which thread stacks already take much.
    limit = process.memory_info().data + MAX_MEMORY_BYTES
    process.rlimit(psutil.RLIMIT_DATA, (limit, limit))
    yield server
    status = Path(f"/proc/{process.pid}/status").read_text()
    assert int(status.partition("VmHWM:")[2].split()[0]) * 1024 < MAX_MEMORY_BYTES
    assert "ERROR" not in server.log


@pytest.fixture(scope="module")
def client(server):
    with httpx2.Client(base_url=server.url, timeout=300) as client:
        yield client


@pytest.fixture(scope="module")
def expected(client, tmp_path_factory):
    path = write_nifti(tmp_path_factory.mktemp("small") / "small.nii")
    nodule = get_single_nodule(post_inference(client, files={"file": path}))
    return pytest.approx(nodule["score"], abs=0.01)


def iter_large_slices():
    """Yield the small phantom in the corner of each slice, with its last slice repeated."""
    _, rows, columns = create_clean_volume().hu.shape
    padding = [(0, 0), (0, SLICE_WIDTH - rows), (0, SLICE_WIDTH - columns)]
    planes = np.pad(create_clean_volume().hu, padding, constant_values=-1000)
    return (planes[min(k, len(planes) - 1)] for k in range(SLICE_COUNT))


def test_stored_series_of_2000_slices_returns_score_and_full_mask(client, studies, expected):
    headers = create_dicom_slices(
        Volume(np.zeros((SLICE_COUNT, 1, 1), np.int16), create_clean_volume().affine)
    )
    for k, (dataset, plane) in enumerate(zip(headers, iter_large_slices(), strict=True)):
        set_pixels(dataset, plane)
        write_dicom(studies, [dataset], [f"{k}.dcm"])
        del dataset.PixelData
    assert get_single_nodule(post_inference(client, image=SERIES_UID))["score"] == expected
    form = {"params": json.dumps(CLICK | {"result_compress": False})}
    with client.stream(
        "POST", f"/infer/srrl?image={SERIES_UID}&output=image", data=form
    ) as response:
        assert 0 < sum(map(len, response.iter_raw())) - SLICE_COUNT * SLICE_WIDTH**2 < 1000


@pytest.mark.parametrize("is_compressed", [False, True])
def test_upload_of_2000_slices_is_scored(client, tmp_path, expected, is_compressed):
    geometry = Geometry.from_affine(
        create_clean_volume().affine, (SLICE_WIDTH, SLICE_WIDTH, SLICE_COUNT)
    )
    slices = (plane.tobytes() for plane in iter_large_slices())
    with (tmp_path / "large.nrrd").open("w+b") as file:
        Path(file.name).unlink()
        file.writelines(encode_nrrd(geometry, "int16", slices, gzip=is_compressed))
        file.seek(0)
        form = {"params": json.dumps(CLICK)}
        response = client.post("/infer/srrl?output=json", data=form, files={"file": file})
    assert get_single_nodule(response)["score"] == expected


def test_content_length_over_limit_is_rejected_before_body(server):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=30)
    headers = {
        "Content-Type": "multipart/form-data; boundary=x",
        "Content-Length": str(Limits.upload_bytes + 1),
    }
    connection.request("PUT", "/session/", headers=headers)
    assert json.load(connection.getresponse())["code"] == "too_large"


def test_upload_with_excessive_decompressed_size_is_rejected(client, tmp_path):
    zeros = bytes(2**24)

    def build_gzip_nrrd(shape_ijk):
        geometry = Geometry.from_affine(create_clean_volume().affine, shape_ijk)
        header = next(encode_nrrd(geometry, "int16", [], gzip=True))
        return header + gzip.compress(zeros) * 200

    def get_upload_error(content):
        form = {"params": json.dumps(CLICK)}
        return get_error(client.post("/infer/srrl", data=form, files={"file": content}))

    assert get_upload_error(build_gzip_nrrd((4096, 4096, 4096))) == (413, "too_large")
    assert get_upload_error(build_gzip_nrrd((64, 80, 40))) == (422, "damaged_file")
    with (
        zipfile.ZipFile(tmp_path / "z.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zip_file,
        zip_file.open("slice.dcm", "w") as member,
    ):
        member.write((write_dicom(tmp_path / "one") / "000.dcm").read_bytes())
        member.writelines([zeros] * 70)
    assert get_upload_error((tmp_path / "z.zip").read_bytes())[0] in (413, 422)
