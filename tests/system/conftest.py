"""Fixtures for real servers and external environments. A missing one fails the test."""

import os
from contextlib import ExitStack
from pathlib import Path

import pydicom
import pytest

from tests.server.processes import run_srrl_server
from tests.system.orthanc import run_orthanc
from tests.system.stock_support import clicks, expected, image, series_directory, stock, volume  # noqa: F401

collect_ignore = ["slicer_checks"]  # they run in Slicer's own environment


@pytest.fixture(scope="session")
def system_cache():
    """The directory in which the scripts in `setup/` install their environments."""
    return Path(os.environ.get("SRRL_SYSTEM_CACHE") or Path.home() / ".cache" / "srrl-system")


@pytest.fixture(scope="session")
def monailabel_wheel(system_cache):
    """The unpacked MONAI Label 0.8.5 wheel."""
    directory = system_cache / "monailabel-wheel"
    assert directory.is_dir(), "run tests/system/setup/monailabel-wheel.sh"
    return directory


@pytest.fixture(scope="session")
def lidc_directory(data_directory):
    return data_directory / "scans" / "LIDC-IDRI-0003"


@pytest.fixture(scope="session")
def lidc_header(lidc_directory):
    """The header of one CT slice in `lidc_directory`, for its study, series and patient IDs."""
    headers = (
        pydicom.dcmread(path, stop_before_pixels=True) for path in lidc_directory.rglob("*.dcm")
    )
    return next(header for header in headers if header.Modality == "CT")


@pytest.fixture(scope="session")
def orthanc(tmp_path_factory, lidc_directory):
    """A shared archive with LIDC-IDRI-0003. Tests that write must use `start_orthanc`."""
    with run_orthanc(tmp_path_factory.mktemp("orthanc")) as archive:
        archive.load(lidc_directory)
        yield archive


@pytest.fixture(scope="module")
def _module_exit_stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def start_orthanc(tmp_path_factory, _module_exit_stack):
    """`start_orthanc(auth=None)` returns an empty archive that runs until the module ends."""
    return lambda auth=None: _module_exit_stack.enter_context(
        run_orthanc(tmp_path_factory.mktemp("orthanc"), auth)
    )


@pytest.fixture(scope="module")
def start_server(tmp_path_factory, _module_exit_stack):
    """`start_server("--studies", directory, env=...)` runs `srrl serve` until the module ends."""
    return lambda *options, env=None: _module_exit_stack.enter_context(
        run_srrl_server(tmp_path_factory.mktemp("server"), *options, env=env)
    )
