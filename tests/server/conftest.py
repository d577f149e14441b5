import tempfile
from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from srrl_app.scan.opening import open_scan
from srrl_app.scoring.result import Query
from srrl_app.server.app import create_app
from srrl_app.server.settings import Limits, Settings
from tests.scan.builders import NODULE, write_dicom, write_nifti


@pytest.fixture(scope="session")
def studies(tmp_path_factory):
    """The small phantom as a DICOM series, and as the volume `small`. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("studies")
    write_dicom(directory / "series")
    write_nifti(directory / "small.nii.gz")
    return directory


@pytest.fixture(scope="session")
def volume(studies):
    return studies / "small.nii.gz"


@pytest.fixture(scope="session")
def expected(scorer, volume):
    """The result for the phantom's nodule, from the scorer directly."""
    [result] = scorer.score(open_scan(volume), [Query(NODULE)])
    assert result.status == "scored"
    return result


@pytest.fixture
def temporary_directory(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("temp")
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


@pytest.fixture
def serve(scorer, temporary_directory, tmp_path):
    """`serve(limits={...}, **settings)` returns a client of a started app."""
    with ExitStack() as stack:

        def start_app(limits=None, **settings):
            settings = Settings(
                limits=Limits(**limits or {}),
                **{"labels": tmp_path / "labels", "data_directory": tmp_path / "data"} | settings,
            )
            client = TestClient(create_app(settings, scorer), "http://127.0.0.1:8000")
            return stack.enter_context(client)

        yield start_app


@pytest.fixture
def client(serve, studies):
    return serve(studies=studies)
