import pytest

from srrl_app.receiver import storage
from srrl_app.receiver.storage import InstanceStore
from tests.scan.builders import create_dicom_slices
from tests.server.conftest import serve, temporary_directory  # noqa: F401


@pytest.fixture
def store(tmp_path):
    """The store of the data directory that `serve` uses."""
    return InstanceStore(tmp_path / "data")


@pytest.fixture
def slices():
    return create_dicom_slices()


@pytest.fixture
def no_quiet_time(monkeypatch):
    monkeypatch.setattr(storage, "RELEASE_QUIET_SECONDS", 0)
