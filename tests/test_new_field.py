"""A field that is declared in `Case`, and nowhere else, reaches every interface."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from srrl_app.field_spec import FieldSpec
from tests.server.client_helpers import post_inference
from tests.server.processes import run_srrl_server

ROOT = Path(__file__).parents[1]
DECLARATION = """
    pack_years: float | None = define_field("patient", "Pack-years", "100% of smoking", 0, 200)
    # fmt: on"""


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The environment of a process that imports a copy of the package with the new field."""
    checkout = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "srrl_app", checkout / "srrl_app")
    for name in ("models", "apps"):
        (checkout / name).symlink_to(ROOT / name)
    path = checkout / "srrl_app" / "vocabulary.py"
    path.write_text(path.read_text().replace("\n    # fmt: on", DECLARATION))
    return {"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"}


def run_srrl(environment, *arguments):
    command = [sys.executable, "-m", "srrl_app", *arguments]
    return subprocess.check_output(command, env=os.environ | environment)


def test_new_field_is_a_command_option(environment):
    output = run_srrl(environment, "score", "--long-axis-mm=9", "--pack-years=30,5", "--json")
    [nodule] = json.loads(output)["nodules"]
    assert (nodule["pack_years"], nodule["unused"]) == (30.5, ["pack_years"])


def test_new_field_is_in_the_help_text(environment):
    assert b"100% of smoking" in run_srrl(environment, "score", "--help")


def test_numeric_field_without_limits_is_rejected_at_declaration():
    with pytest.raises(TypeError):
        FieldSpec("Weight", "body weight", "number")


def test_new_field_is_a_validated_table_column(environment, tmp_path):
    (tmp_path / "in.csv").write_text("Long axis (mm),Pack years\n9,30\n9,300\n")
    run_srrl(environment, "batch", tmp_path / "in.csv", "--out", tmp_path / "out.csv")
    valid, invalid = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (valid["pack_years"], valid["status"], invalid["code"]) == ("30", "scored", "bad_value")


def test_new_field_is_a_rest_parameter_with_schema_and_form_spec(environment, tmp_path):
    with (
        run_srrl_server(tmp_path, env=environment) as server,
        httpx2.Client(base_url=server.url) as client,
    ):
        response = post_inference(client, {"long_axis_mm": 9, "pack_years": 30}).json()
        spec = client.get("/info/").json()["srrl"]["terms"]["pack_years"]
        schema = client.get("/openapi.json").json()["components"]["schemas"]["Nodule"]
    assert response["nodules"][0]["pack_years"] == 30
    assert response["details"][0]["sources"]["pack_years"] == "reader"
    assert (spec["label"], spec["scope"], spec["maximum"]) == ("Pack-years", "patient", 200)
    assert {"type": "number"} in schema["properties"]["pack_years"]["anyOf"]
