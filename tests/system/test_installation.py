"""Each documented installation method, in a new environment. Git sources use HEAD."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pydicom
import pytest

from srrl_app.scan.phantom import PHANTOM_NODULES
from srrl_app.server.viewer.installation import DIRECTORY_VARIABLE
from srrl_app.server.viewer.pages import build_study_url
from tests.server.processes import find_free_port, run_server_process
from tests.system.browser import open_viewer
from tests.system.ohif_support import assert_clean, assert_shows_srrl_score, format_point, run_demo
from tests.system.stock_support import NODULES, check_scores
from tests.training.cohorts import add_scans, save_table, simulate_measurements

ROOT = Path(__file__).resolve().parents[2]
PIP_INSTALL = "install", "--no-compile"  # bytecode for unused modules takes most of the time
PYTHON_DEFAULTS = {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}
NO_COMPILER = {"CC": "false", "CXX": "false"}


def run_command(*command, cwd, variables=None, check=True):
    environment = os.environ | PYTHON_DEFAULTS | (variables or {})
    arguments = [str(argument) for argument in command]
    process = subprocess.run(arguments, cwd=cwd, env=environment, capture_output=True, text=True)
    assert not check or process.returncode == 0, process.stderr
    return process


def list_packages(environment):
    paths = environment.glob("lib/*/site-packages/*.dist-info")
    return {path.name.partition("-")[0] for path in paths}


def install_wheel(pip, directory):
    """A plain `pip install`: pip resolves the declared dependencies, and compiles pyjpegls."""
    run_command(pip, "wheel", "--no-deps", ROOT, cwd=directory)
    [wheel] = directory.glob("*.whl")
    run_command(pip, *PIP_INSTALL, "--constraint", ROOT / "constraints.txt", wheel, cwd=directory)


def install_git_url(pip, directory):
    requirements = ["--no-deps", "--requirement", ROOT / "requirements.txt"]
    url = f"git+{ROOT.as_uri()}"
    run_command(pip, *PIP_INSTALL, *requirements, url, cwd=directory, variables=NO_COMPILER)


INSTALL_METHODS = install_wheel, install_git_url


@pytest.fixture(scope="module")
def environments(tmp_path_factory):
    """An installation outside the checkout for each method."""
    root, environments = tmp_path_factory.mktemp("installations"), {}
    for install in INSTALL_METHODS:
        environment = environments[install] = root / install.__name__
        run_command(sys.executable, "-m", "venv", environment, cwd=root)
        install(environment / "bin" / "pip", root)
    yield environments
    shutil.rmtree(root)


@pytest.fixture(scope="module")
def srrl(environments):
    """The executable of the smaller installation, which is a subset of the other."""
    return environments[install_git_url] / "bin" / "srrl"


@pytest.fixture
def clone(tmp_path):
    run_command("git", "clone", ROOT, "clone", cwd=tmp_path)
    yield tmp_path / "clone"
    shutil.rmtree(tmp_path / "clone")


@pytest.fixture
def small_clone(clone):
    """A clone with one dependency, for the script's own logic. The demo test installs them all."""
    path = clone / "pyproject.toml"
    pattern, replacement = r"(?ms)^dependencies = \[.*?^\]", 'dependencies = ["cachetools"]'
    path.write_text(re.sub(pattern, replacement, path.read_text()))
    return clone


def test_wheel_installation_includes_the_git_installation_and_no_extra(environments):
    def list_contents(install):
        [directory] = environments[install].glob("lib/*/site-packages")
        paths = [*directory.glob("*.dist-info"), *directory.glob("srrl_app/**")]
        return {path.relative_to(directory) for path in paths if "__pycache__" not in path.parts}

    assert list_contents(install_git_url) < list_contents(install_wheel)
    packages = list_packages(environments[install_wheel])
    assert packages & {"openvino", "torch", "monai", "onnx"} == {"openvino"}


@pytest.mark.parametrize("install", INSTALL_METHODS)
def test_installed_command_scores_a_real_scan(
    environments, install, lidc_directory, expected, tmp_path
):
    srrl = environments[install] / "bin" / "srrl"
    points = [f"--at={format_point(point)}" for point in NODULES]
    process = run_command(srrl, "score", lidc_directory, *points, "--json", cwd=tmp_path)
    check_scores(json.loads(process.stdout), expected)


@pytest.mark.parametrize("install", INSTALL_METHODS)
def test_installed_command_exports_a_jpeg_ls_scan(environments, install, data_directory, tmp_path):
    srrl = environments[install] / "bin" / "srrl"
    scan = data_directory / "scans" / "NLST-101287-T0"
    run_command(srrl, "score", scan, "--at=4.1,2.6,1181.6", "--dicom", "dicom", cwd=tmp_path)
    modalities = [pydicom.dcmread(path).Modality for path in (tmp_path / "dicom").iterdir()]
    assert sorted(modalities) == ["SEG", "SR", "SR"]


def test_installed_command_trains_and_evaluates_on_measurements(srrl, data_directory, tmp_path):
    cohort = data_directory / "nlst" / "screens.csv"
    run_command(srrl, "train", cohort, "--out", "bundle", "--test-fold", 0, cwd=tmp_path)
    run_command(srrl, "evaluate", cohort, "--model", "bundle", "--out", "report", cwd=tmp_path)
    report = json.loads((tmp_path / "report" / "report.json").read_text())
    assert report["auc"]["baseline"]["bundle"]["value"] > 0.8


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("train cohort.csv --out output", "train"),
        ("recipe . --out output --held-out held-out", "train"),
        ("score --long-axis-mm 9 --device cuda", "train"),
        ("serve --device cuda --port {port}", "train"),
        ("batch cohort.csv --out output --device cuda", "train"),
        ("evaluate cohort.csv --out output --device cuda", "train"),
        ("batch cohort.csv --out output --cluster tcp://127.0.0.1:{port}", "cluster"),
    ],
)
def test_command_without_its_extra_prints_the_install_command(srrl, command, extra, tmp_path):
    save_table(add_scans(simulate_measurements(12), tmp_path), tmp_path / "cohort.csv")
    arguments = command.format(port=find_free_port()).split()
    process = run_command(srrl, *arguments, cwd=tmp_path, check=False)
    assert process.returncode == 2
    assert f"pip install 'srrl-app[{extra}]'" in process.stderr
    assert "Traceback" not in process.stderr
    assert not (tmp_path / "output").exists()


def test_installed_server_scores_a_click_in_the_viewer(
    srrl, lidc_directory, lidc_header, system_cache, tmp_path
):
    port = find_free_port()
    command = [srrl, "serve", "--port", port, "--studies", lidc_directory]
    variables = {DIRECTORY_VARIABLE: system_cache / "viewer"} | PYTHON_DEFAULTS
    with (
        run_server_process(command, port, tmp_path / "log", variables) as server,
        open_viewer(server.url) as viewer,
    ):
        viewer.open_study(
            build_study_url(server.url, lidc_header.StudyInstanceUID, lidc_header.SOPInstanceUID)
        )
        viewer.add_nodule(NODULES[0])
        assert assert_shows_srrl_score(viewer, lidc_directory)["tier"] == "high"


def test_demo_script_on_a_fresh_clone_serves_a_scorable_phantom(clone, tmp_path):
    variables = NO_COMPILER | {"PYTHON": sys.executable, DIRECTORY_VARIABLE: tmp_path / "viewer"}
    with (
        run_demo(tmp_path, variables, [clone / "scripts" / "demo"]) as (server, url),
        open_viewer(server.url) as viewer,
    ):
        viewer.open_study(url)
        viewer.wait_for_image("srrl-prior")
        viewer.expect_text(viewer.get_overlay(), "Candidate 1")
        viewer.press_key("a")
        viewer.select_row(1)
        [scan] = tmp_path.glob("srrl-demo-*/studies/today")
        prior = f"--prior-scan={scan.with_name('a-year-earlier')}"
        assert assert_shows_srrl_score(viewer, scan, prior)["tier"] == "high"
        assert math.dist(viewer.get_displayed_point(), PHANTOM_NODULES[0].point_lps_mm) < 5
        assert_clean(viewer)
    assert list_packages(clone / ".venv") & {"openvino", "torch", "pyjpegls"} == {"openvino"}
    run_command("scripts/install", cwd=clone, variables={"PIP_NO_INDEX": "1", "UV_OFFLINE": "1"})


def test_install_script_requires_python_3_15_and_replaces_an_older_environment(
    small_clone, system_cache
):
    clone = small_clone
    older_python = system_cache / "slicer" / "bin" / "python"
    run_command(older_python, "-m", "venv", ".venv", cwd=clone)
    variables = {"PYTHON": str(older_python)}
    process = run_command("scripts/install", cwd=clone, variables=variables, check=False)
    assert process.returncode == 1
    assert "requires Python 3.15" in process.stderr
    assert "pip" in list_packages(clone / ".venv")

    run_command("scripts/install", cwd=clone, variables={"PYTHON": sys.executable})
    assert run_command(".venv/bin/srrl", "--version", cwd=clone).stdout.startswith("srrl ")
    assert [path.name for path in (clone / ".venv" / "lib").iterdir()] == ["python3.15"]
    assert "cachetools" in list_packages(clone / ".venv")
    assert list(clone.glob(".venv/lib/*/site-packages/cachetools/__pycache__/*.pyc"))


def test_install_script_repairs_a_moved_checkout_and_updates_installed_extras(small_clone):
    clone = small_clone
    run_command(sys.executable, "-m", "venv", "old-location", cwd=clone)
    (clone / "old-location").rename(clone / ".venv")
    run_command("scripts/install", cwd=clone, variables={"PYTHON": sys.executable})
    process = run_command("bash", "-c", ". .venv/bin/activate && command -v srrl", cwd=clone)
    assert Path(process.stdout.strip()) == clone / ".venv" / "bin" / "srrl"

    run_command(".venv/bin/pip", "install", "zict==2.2.0", cwd=clone)  # from the extra `cluster`
    lock_text = (clone / "constraints.txt").read_text()
    (clone / "constraints.txt").write_text(f"{lock_text}# changed\n")
    run_command("scripts/install", cwd=clone)
    installed_pins = run_command(".venv/bin/pip", "freeze", cwd=clone).stdout.splitlines()
    [pin] = (line for line in installed_pins if line.startswith("zict=="))
    assert pin in lock_text.splitlines()
