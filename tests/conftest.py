import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

lazy from srrl_app.scoring.scorer import Scorer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The test workers occupy every core, so idle threads of torch and OpenBLAS would only spin.
# This must precede the import of NumPy. Subprocesses inherit it.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Exclude the imported modules' objects, which live until exit, from garbage collection."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def data_directory():
    """The public scans and tables. Missing data is a skip for a user and a failure in CI."""
    directory = os.environ.get("SRRL_DATA")
    if directory:
        return Path(directory).resolve()
    if os.environ.get("CI"):
        pytest.fail("SRRL_DATA must be set in CI")
    pytest.skip("set SRRL_DATA to the public data (see docs/data.md) to run this test")


@pytest.fixture(scope="session")
def scorer():
    return Scorer.load()
