"""The options, secrets and start-up errors of `srrl serve`."""

import argparse
import math
import shutil
from functools import partial

import pytest
from fastapi.testclient import TestClient

from srrl_app.cli import demo, serve
from srrl_app.cli.main import main
from srrl_app.errors import SrrlError
from srrl_app.scan.phantom import PHANTOM_NODULES, write_phantom
from srrl_app.server import runner
from srrl_app.server.app import create_app
from tests.server.client_helpers import TOKEN


def run_serve(*options):
    parser = argparse.ArgumentParser()
    serve.add_arguments(parser)
    serve.run(parser.parse_args(["--port", "0", *map(str, options)]))


@pytest.fixture
def get_startup_error(monkeypatch):
    monkeypatch.setattr(runner, "_Server", lambda *_: pytest.fail("the server started"))

    def get_error(*options):
        with pytest.raises(SrrlError) as raised:
            run_serve(*options)
        return raised.value

    return get_error


@pytest.fixture
def parse_settings(monkeypatch):
    calls = []
    monkeypatch.setattr(runner, "run_server", calls.append)
    return lambda *options: run_serve(*options) or calls.pop()


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["--host", "0.0.0.0"], "token_required"),
        (["--host", ""], "token_required"),
        (["--allow-host", "ct.test"], "token_required"),
        (["--token", "secret-15-chars"], "weak_token"),
        (["--token", "a secret with spaces"], "weak_token"),
        (["--token", ""], "weak_token"),
        (["--allow-origin", "*"], "bad_origin"),
        (["--archive-user", "me"], "bad_archive_login"),
        (["--tls-cert", __file__], "bad_tls"),
        (["--tls-key", __file__], "bad_tls"),
        (["--port", "70000"], "cannot_listen"),
        (["--studies", "missing"], "not_found"),
        (["--studies", "http://me:secret@127.0.0.1/dicom-web"], "bad_archive_login"),
        (["--studies", "http://[::1/dicom-web"], "bad_archive_url"),
    ],
)
def test_serve_with_invalid_option_raises_without_secret(get_startup_error, options, code):
    error = get_startup_error(*options)
    assert error.code == code
    assert "secret" not in f"{error} {error.fields}"


@pytest.mark.parametrize(
    ("file_name", "modify", "code"),
    [
        ("outline-network.onnx", lambda data: data[:-100], "bad_bundle"),
        ("bundle.json", lambda data: data.replace(b'on": 2,', b'on": 99,'), "newer_bundle"),
    ],
)
def test_serve_with_invalid_bundle_raises(
    get_startup_error, scorer, tmp_path, file_name, modify, code
):
    bundle = shutil.copytree(scorer.stored.directory, tmp_path / "bundle")
    (bundle / file_name).write_bytes(modify((bundle / file_name).read_bytes()))
    assert get_startup_error("--model", bundle).code == code


def test_secret_file_missing_or_not_utf8_raises(get_startup_error, tmp_path):
    path = tmp_path / "password"
    options = ["--archive-user", "me", "--archive-password-file", path]
    with pytest.raises(FileNotFoundError):
        run_serve(*options)
    path.write_bytes("sécret".encode("latin-1"))
    error = get_startup_error(*options)
    assert (error.code, error.fields) == ("bad_value", {"field": "archive_password"})


def test_secret_precedence_is_option_then_variable_and_text_then_file(
    parse_settings, tmp_path, monkeypatch
):
    for name in ("variable", "option"):
        (tmp_path / name).write_bytes(f"\ufeff{TOKEN}-{name}-file\r\n".encode())
    monkeypatch.setenv("SRRL_TOKEN_FILE", str(tmp_path / "variable"))
    assert parse_settings().token == f"{TOKEN}-variable-file"
    monkeypatch.setenv("SRRL_TOKEN", f"{TOKEN}-variable")
    assert parse_settings().token == f"{TOKEN}-variable"
    file_option = ["--token-file", tmp_path / "option"]
    assert parse_settings(*file_option).token == f"{TOKEN}-option-file"
    assert parse_settings(*file_option, "--token", TOKEN).token == TOKEN


def test_settings_from_environment_omit_secrets_from_repr(parse_settings, monkeypatch):
    values = {"studies": "scans", "archive_user": "me", "archive_password": "a b", "token": TOKEN}
    for name, value in values.items():
        monkeypatch.setenv(f"SRRL_{name.upper()}", value)
    settings = parse_settings()
    assert values.items() <= vars(settings).items()
    assert TOKEN not in repr(settings) and "a b" not in repr(settings)


def test_demo_serves_the_real_detector_s_candidates_from_a_temporary_directory(monkeypatch, scorer):
    started = []

    def fetch_pages(settings, _):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        client = TestClient(create_app(settings, scorer), settings.url, headers=headers)
        page = client.get("/worklist/").json()
        started.append((settings, page, client.get(f"/reads/{page['series'][0]['id']}").json()))

    monkeypatch.setenv("SRRL_TOKEN", TOKEN)
    monkeypatch.setattr(demo, "write_phantom", partial(write_phantom, slices=120, matrix=256))
    monkeypatch.setattr(runner, "run_server", fetch_pages)
    assert main(["demo"]) == 0
    [(settings, page, read)] = started
    assert settings.token == TOKEN
    assert not settings.data_directory.parent.exists()
    [row], [earlier] = page["series"], page["unqueued"]
    assert (row["status"], row["highest_tier"], row["warning"]) == ("ready", "high", None)
    assert read["search"]["prior"]["id"] == earlier["id"]
    point = PHANTOM_NODULES[0].point_lps_mm
    [candidate] = [c for c in read["candidates"] if math.dist(c["point_lps"], point) < 5]
    assert candidate["change"] == "growing"
