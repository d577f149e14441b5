"""The interfaces through which the tests read a scan: Python, the command line and REST."""

import io
import json
import zipfile
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from unittest import mock

import pytest
from fastapi.testclient import TestClient

from srrl_app.cli.main import main
from srrl_app.errors import SrrlError
from srrl_app.scan.cube import cut_cube
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.scorer import Scorer
from srrl_app.server.app import create_app
from srrl_app.server.settings import Settings
from tests.scan.builders import NODULE


def cut_nodule_cube(scan, point=NODULE):
    scan.geometry.require_inside(point)
    return cut_cube(scan, point, 32, 1.0).values


def read_nodule_cube(path, point=NODULE):
    return cut_nodule_cube(open_scan(path), point)


@contextmanager
def expect_error(code, text="", /, **fields):
    with pytest.raises(SrrlError) as raised:
        yield raised
    assert raised.value.code == code, raised.value.message
    assert text in raised.value.message
    assert_error_fields(raised.value, fields)


def assert_error_fields(error, expected):
    assert {name: error.fields.get(name) for name in expected} == expected
    json.dumps(error.fields, allow_nan=False)


def assert_path_absent(error, directory):
    assert str(directory) not in f"{error.message} {error.fields}"


def run_command(*arguments):
    """Return the exit status, stdout and stderr of `srrl`."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr):
        status = main([str(argument) for argument in arguments])
    return status, stdout.getvalue(), stderr.getvalue()


def score_by_command(scorer, path, point=NODULE, *options):
    """Return the nodule's result, or stderr on an error. `scorer` avoids reloading the model."""
    with mock.patch.object(Scorer, "load", return_value=scorer):
        status, stdout, stderr = run_command(
            "score", path, "--at={},{},{}".format(*point), "--json", *options
        )
    if status == 0:
        return json.loads(stdout)["nodules"][0]
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    return stderr


def create_rest_client(scorer, studies=None):
    return TestClient(create_app(Settings(studies=studies), scorer), "http://127.0.0.1:8000")


def score_by_rest(client, path=None, point=NODULE, image=None):
    """Return the nodule's result, or "code: message" on an error. A directory is sent as a zip."""
    files = path and {
        "file": ("scan.zip", _create_zip(path)) if path.is_dir() else (path.name, path.read_bytes())
    }
    response = client.post(
        "/infer/srrl",
        params={"output": "json"} | ({} if image is None else {"image": image}),
        data={"params": json.dumps({"points_lps": [list(point)]})},
        files=files,
    )
    if response.status_code == 200:
        return response.json()["nodules"][0]
    assert 400 <= response.status_code < 500
    return "{code}: {detail}".format(**response.json())


def _create_zip(directory):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for file in directory.rglob("*"):
            archive.write(file, file.relative_to(directory))
    return content.getvalue()


def assert_same_result(result, expected, resampled=False):
    assert isinstance(result, dict), result
    assert result["status"] == expected["status"] == "scored"
    tolerances = (0.03, 0.7, 0.5) if resampled else (0.001, 0.01, 0.01)
    for name, tolerance in zip(("score", "long_axis_mm", "centre_lps"), tolerances, strict=True):
        assert result[name] == pytest.approx(expected[name], abs=tolerance), name
    assert result["volume_mm3"] == pytest.approx(
        expected["volume_mm3"], rel=0.1 if resampled else 0.002
    )
    assert resampled or result["tier"] == expected["tier"]
