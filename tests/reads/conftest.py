from typing import NamedTuple

import pytest

from srrl_app.scan.phantom import write_phantom
from tests.server.conftest import serve, studies, temporary_directory  # noqa: F401


class Patient(NamedTuple):
    directory: object
    baseline: object
    follow_up: object


@pytest.fixture(scope="session")
def patient(tmp_path_factory):
    """A year after the baseline, nodule 0 has grown, 1 and 2 are stable, and 3 is new."""
    directory = tmp_path_factory.mktemp("patient")
    size = {"slices": 120, "matrix": 256}
    baseline = write_phantom(directory / "baseline", earlier=True, **size)
    return Patient(directory, baseline, write_phantom(directory / "follow-up", **size))
