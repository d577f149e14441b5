"""`srrl serve` as a process: its log, signals, TLS, concurrency and disconnects."""

import json
import shutil
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from srrl_app.server.settings import Limits
from tests.scan.builders import SERIES_UID
from tests.server.client_helpers import (
    CLICK,
    TOKEN,
    get_error,
    get_single_nodule,
    post_inference,
    put_session,
    read_metric,
    start_partial_upload,
)
from tests.server.processes import run_srrl_server, wait_until


@pytest.fixture(scope="module")
def upload_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("uploads")


@pytest.fixture(scope="module")
def server(tmp_path_factory, studies, upload_directory):
    log_directory, env = tmp_path_factory.mktemp("server"), {"TMPDIR": upload_directory}
    with run_srrl_server(log_directory, "--studies", studies, env=env) as server:
        yield server


@pytest.fixture
def client(server):
    with httpx2.Client(base_url=server.url, timeout=120) as client:
        yield client


def is_listening(url):
    try:
        httpx2.get(f"{url}/health")
    except httpx2.TransportError:
        return False
    return True


def test_log_and_metrics_contain_scores_and_no_patient_data(server, client, volume, tmp_path):
    named_volume = shutil.copy(volume, tmp_path / "Doe_Jane.nii.gz")
    (tmp_path / "Doe_Jane.txt").write_text("not a scan")
    response = post_inference(client, CLICK | {"client_id": "Doe"}, image=SERIES_UID)
    post_inference(client, files={"file": named_volume})
    post_inference(client, files={"file": tmp_path / "Doe_Jane.txt"})
    post_inference(client, CLICK | {"sex": "Doe"}, image="Doe_Jane")
    post_inference(client, image="Doe_Jane")
    client.get("/studies/Doe_Jane/priors")
    client.get("/Doe/Jane/x?Doe")
    client.get("/proxy/dicom/qido/studies?PatientName=PHANTOM*")
    last_id = post_inference(client, route="export", image=SERIES_UID).headers["x-request-id"]
    wait_until(lambda: f"request={last_id} POST" in server.log)

    model, score = response.json()["model"]["sha256"], get_single_nodule(response)["score"]
    line = f"request={response.headers['x-request-id']} model={model} status=scored score={score}"
    assert line in server.log
    assert "status=404 code=unknown_image" in server.log
    for text in (server.log, client.get("/metrics").text):
        assert not [word for word in ("Doe", "PHANTOM", "1.2.826", ".nii", ".dcm") if word in text]
    assert read_metric(client, 'srrl_requests_total{route="/infer/{model}",status="200"}') >= 2


def test_concurrent_requests_match_sequential_results(client):
    def score_nodule(index):
        image_id = ("small", SERIES_UID)[index % 2]
        params = CLICK | {"age": 50 + index}
        return get_single_nodule(post_inference(client, params, image=image_id))

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(score_nodule, [*range(8)] * 2))
    assert results == list(map(score_nodule, range(8))) * 2


def test_full_queue_returns_429_and_disconnects_release_it(
    server, client, volume, upload_directory
):
    routes = [("POST /infer/srrl", "file"), ("PUT /session/", "files")] * 32
    connections = [start_partial_upload(server.url, volume, *route)[0] for route in routes]
    wait_until(lambda: len(list(upload_directory.iterdir())) == Limits.open_requests)
    assert get_error(post_inference(client, image="small")) == (429, "busy")
    assert client.get("/info/").status_code == 200
    for connection in connections:
        connection.close()
    wait_until(lambda: read_metric(client, "srrl_open_requests") == 0)
    assert not any(upload_directory.iterdir())
    assert get_single_nodule(post_inference(client, image="small"))["status"] == "scored"
    assert "ERROR" not in server.log


def test_uploads_are_removed_after_sigkill_restart_and_sigterm(tmp_path, volume, expected):
    (upload_directory := tmp_path / "uploads").mkdir()
    with run_srrl_server(tmp_path, env={"TMPDIR": upload_directory}) as server:
        put_session(httpx2.Client(base_url=server.url), volume).raise_for_status()
        server.process.kill()
    assert any(upload_directory.iterdir())

    with run_srrl_server(tmp_path, env={"TMPDIR": upload_directory}) as server:
        assert not any(upload_directory.iterdir())
        put_session(httpx2.Client(base_url=server.url), volume).raise_for_status()
        connection, remaining_bytes = start_partial_upload(server.url, volume)
        wait_until(lambda: len(list(upload_directory.iterdir())) == 2)
        server.process.terminate()
        wait_until(lambda: not is_listening(server.url))
        connection.send(remaining_bytes)
        assert json.load(connection.getresponse())["nodules"][0]["score"] == expected.score
        assert server.process.wait(60) == 0
    assert not any(upload_directory.iterdir())


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to create a certificate")
def test_login_over_tls_sets_secure_cookie(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=srrl"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", cert, "-keyout", key], check=True)
    options, context = (
        ["--tls-cert", cert, "--tls-key", key],
        ssl.create_default_context(cafile=cert),
    )
    with (
        run_srrl_server(tmp_path, *options, env={"SRRL_TOKEN": TOKEN}) as server,
        httpx2.Client(base_url=server.url, verify=context) as client,
    ):
        assert client.get("/info/").status_code == 401
        assert "Secure" in client.post("/login", data={"password": TOKEN}).headers["set-cookie"]
        assert client.get("/info/").status_code == 200
    assert TOKEN not in server.log
