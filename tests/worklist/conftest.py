from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
from fastapi.testclient import TestClient

from srrl_app.receiver import storage
from srrl_app.server import lifespan
from srrl_app.server.app import create_app
from srrl_app.server.settings import Settings
from srrl_app.server.worklist import catalog, scheduler, worklist
from srrl_app.server.worklist.searcher import Searcher
from tests.worklist.helpers import receive_slices
from tests.worklist.scripted import ScriptedScorer


class InProcessWorker:
    """Runs the worker's code on the scheduler's thread, which saves starting a process."""

    is_alive = True

    def __init__(self, settings, scorer, is_busy):
        self._searcher = Searcher(settings, scorer)

    def run_task(self, task, stopping):
        return self._searcher.run_task(task)

    def suspend(self):
        pass

    def kill(self):
        pass


@pytest.fixture(autouse=True)
def remove_delays(monkeypatch):
    monkeypatch.setattr(storage, "RELEASE_QUIET_SECONDS", 0)
    monkeypatch.setattr(storage, "INTERRUPTION_QUIET_SECONDS", 0)
    monkeypatch.setattr(scheduler, "RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setattr(scheduler, "_MAX_POLL_INTERVAL_SECONDS", 0.25)
    monkeypatch.setattr(lifespan, "_run_warmup_inference", lambda _: None)
    monkeypatch.setattr(catalog, "_MIN_LISTING_AGE_SECONDS", {False: 0, True: 0})
    monkeypatch.setattr(catalog, "_MAX_LISTING_TIME_FRACTION", float("inf"))


@pytest.fixture
def in_process_worker(monkeypatch):
    monkeypatch.setattr(worklist, "Worker", InProcessWorker)


@pytest.fixture(scope="session")
def scripted_scorer():
    return ScriptedScorer.load()


@pytest.fixture
def receive(tmp_path):
    return partial(receive_slices, tmp_path / "data")


@pytest.fixture
def run_app(scripted_scorer, tmp_path):
    """`with run_app(**settings) as client`. Each app of a test has the same data directory."""

    @contextmanager
    def run_client(scorer=scripted_scorer, **settings):
        app = create_app(Settings(data_directory=tmp_path / "data", **settings), scorer)
        with TestClient(app, "http://127.0.0.1:8000") as client:
            yield client

    return run_client


@pytest.fixture
def serve(run_app):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(run_app(**settings))
