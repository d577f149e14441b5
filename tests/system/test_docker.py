"""Tests of the container files that require no Docker engine."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import httpx2
import pytest

from srrl_app.scan.phantom import write_phantom
from tests.server.client_helpers import TOKEN, get_single_nodule, post_inference
from tests.server.processes import find_free_port, run_server_process

ROOT = Path(__file__).parents[2]
SECRETS = {"SRRL_TOKEN": TOKEN, "ORTHANC_PASSWORD": "a-password"}


def run_compose_config(system_cache, env, *overrides):
    executable = system_cache / "docker-compose" / "bin" / "docker-compose"
    files = [f"--file={ROOT / 'docker' / name}" for name in ("compose.yaml", *overrides)]
    command = [executable, *files, "config", "--format", "json"]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_compose_config_with_secrets_publishes_on_loopback_only(system_cache):
    process = run_compose_config(system_cache, SECRETS)
    assert process.returncode == 0, process.stderr
    services = json.loads(process.stdout)["services"]
    assert {port["host_ip"] for s in services.values() for port in s["ports"]} == {"127.0.0.1"}
    srrl_env, orthanc_env = services["srrl"]["environment"], services["orthanc"]["environment"]
    login = {srrl_env["SRRL_ARCHIVE_USER"]: srrl_env["SRRL_ARCHIVE_PASSWORD"]}
    assert json.loads(orthanc_env["ORTHANC__REGISTERED_USERS"]) == login == {"srrl": "a-password"}


@pytest.mark.parametrize("variable", SECRETS)
def test_compose_config_without_a_secret_fails(system_cache, variable):
    process = run_compose_config(system_cache, SECRETS | {variable: ""})
    assert process.returncode != 0
    assert f"set {variable}" in process.stderr


def test_receiver_override_requires_a_sender_and_publishes_on_loopback(system_cache):
    process = run_compose_config(system_cache, SECRETS, "compose.receiver.yaml")
    assert "set SRRL_DICOM_ALLOW" in process.stderr
    env = SECRETS | {"SRRL_DICOM_ALLOW": "CT1@192.0.2.7"}
    process = run_compose_config(system_cache, env, "compose.receiver.yaml")
    service = json.loads(process.stdout)["services"]["srrl"]
    ports = {(port["host_ip"], port["target"]) for port in service["ports"]}
    assert ports == {("127.0.0.1", 8000), ("127.0.0.1", 11112)}
    assert "--dicom-allow=CT1@192.0.2.7" in service["command"]


def copy_build_context(directory):
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        for path in ROOT.glob(line[1:]) if line.startswith("!") else ():
            target = directory / path.relative_to(ROOT)
            target.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if path.is_dir() else shutil.copy)(path, target)
    return directory


def test_cpu_image_install_step_yields_working_server_without_torch(tmp_path, data_directory):
    source, environment = copy_build_context(tmp_path / "source"), tmp_path / "srrl"
    dockerfile = (ROOT / "docker" / "Dockerfile").read_text()
    dockerfile = dockerfile.replace("/source", str(source)).replace("/opt/srrl", str(environment))
    install_step = re.search(r"^RUN (.*)", dockerfile, re.MULTILINE)[1]
    subprocess.run(install_step, shell=True, check=True)
    shutil.rmtree(source)
    assert not list(environment.glob("lib/*/site-packages/torch"))

    studies = shutil.copytree(data_directory / "scans" / "NLST-101287-T0", tmp_path / "studies")
    current, prior = (
        write_phantom(studies / str(earlier), earlier=earlier, matrix=256)
        for earlier in (False, True)
    )
    port = find_free_port()
    health_check = [environment / "bin" / "python", ROOT / "docker" / "health.py", str(port)]
    assert subprocess.run(health_check).returncode == 1
    command = [environment / "bin" / "srrl", "serve", "--port", port]
    env = {"SRRL_TOKEN": TOKEN, "SRRL_STUDIES": studies, "HOME": tmp_path, "PYTHONPATH": ""}
    with run_server_process(command, port, tmp_path / "log", env) as server:
        assert subprocess.run(health_check).returncode == 0
        headers = {"Authorization": f"Bearer {TOKEN}"}
        client = httpx2.Client(base_url=server.url, headers=headers, timeout=120)
        params = {"points_lps": [current.nodules[0].point_lps_mm], "prior_scan": prior.series_uid}
        nodule = get_single_nodule(post_inference(client, params, image=current.series_uid))
        assert (nodule["prior_match"], nodule["change"]) == ("matched", "growing")
        for route in ("report", "export"):
            response = post_inference(client, params, route, image=current.series_uid)
            assert response.is_success, server.log
        image_ids = set(client.get("/datastore/").json()["objects"])
        [jpeg_ls_id] = image_ids - {current.series_uid, prior.series_uid}
        response = post_inference(client, {"points_lps": [[4.1, 2.6, 1181.6]]}, image=jpeg_ls_id)
        assert get_single_nodule(response)["status"] == "scored"
        for page in ("/docs", "/extension/extension.js"):
            assert client.get(page).is_success
    shutil.rmtree(environment)
