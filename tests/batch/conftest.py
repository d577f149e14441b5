import pytest

from srrl_app.batch import isolation
from tests.batch import instrumented_worker


@pytest.fixture
def instrumented_workers(monkeypatch):
    monkeypatch.setattr(isolation, "WORKER_COMMAND", instrumented_worker.WORKER_COMMAND)
    monkeypatch.chdir(instrumented_worker.REPOSITORY_ROOT)
