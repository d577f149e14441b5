"""The server's handle on the worker process: start it, send it a task, suspend it and kill it."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scoring.scorer import Scorer
from srrl_app.server.settings import Settings
from srrl_app.server.worklist.searcher import SearchOutcome, SearchTask

TASK_TIMEOUT_SECONDS = 1800
_POLL_INTERVAL_SECONDS = 0.02
# Constant requests must not starve the queue, and a request may need a lock that the worker holds.
_MAX_SUSPENSION_SECONDS = 1.0
_MAX_SUSPENDED_TO_RUNNING_RATIO = 4


class Worker:
    """`suspend` is thread-safe. The thread that constructs a worker must outlive it."""

    def __init__(self, settings: Settings, scorer: Scorer, is_busy: Callable[[], bool]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker_main"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0 if sys.platform != "win32" else None,  # Ctrl+C is for the server
        )
        self._is_busy = is_busy
        self._replies = SimpleQueue[SearchOutcome | SrrlError | None]()
        self._signal_lock = threading.Lock()
        self._is_ready = self._is_suspended = self._is_suspension_blocked = False
        self._suspended_seconds = 0.0  # not yet compensated by running
        threading.Thread(target=self._read_replies, name="worker replies", daemon=True).start()
        # Over stdin, since other users can read a command line and `settings` holds secrets.
        load_scorer = partial(type(scorer).load, scorer.stored.directory, settings.device)
        self._send_message((settings, load_scorer))

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run_task(self, task: SearchTask, stopping: threading.Event) -> SearchOutcome | None:
        """Return None if `stopping` is set first. Raise the task's error, or `worker_crashed`."""
        self._set_suspended(False)
        self._send_message(task)
        start_time = last_time = time.monotonic()
        while not stopping.is_set():
            try:
                reply = self._replies.get(timeout=_POLL_INTERVAL_SECONDS)
            except Empty:
                now = time.monotonic()
                if now - start_time > TASK_TIMEOUT_SECONDS:
                    self.kill()
                    message = f"The search did not finish in {TASK_TIMEOUT_SECONDS:g} s."
                    raise SrrlError(ErrorCode.WORKER_CRASHED, message) from None
                self._update_suspension(now - last_time)
                last_time = now
                continue
            if isinstance(reply, SearchOutcome):
                return reply
            raise reply or self._build_crash_error()
        return None

    def suspend(self) -> None:
        """Priority is not enough: a hyperthread slows its sibling whatever their priorities."""
        self._set_suspended(not self._is_suspension_blocked)

    def kill(self) -> None:
        """Every write of the worker is a transaction, so it needs no orderly shutdown."""
        self._process.kill()
        self._process.wait()
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()

    def _update_suspension(self, elapsed_seconds: float) -> None:
        rate = 1 if self._is_suspended else -_MAX_SUSPENDED_TO_RUNNING_RATIO
        self._suspended_seconds = max(0, self._suspended_seconds + rate * elapsed_seconds)
        if not 0 < self._suspended_seconds < _MAX_SUSPENSION_SECONDS:
            self._is_suspension_blocked = self._suspended_seconds > 0
        self._set_suspended(self._is_busy() and not self._is_suspension_blocked)

    def _set_suspended(self, is_suspended: bool) -> None:
        with self._signal_lock:
            if sys.platform != "win32" and self._is_ready and is_suspended != self._is_suspended:
                self._is_suspended = is_suspended
                self._process.send_signal(signal.SIGSTOP if is_suspended else signal.SIGCONT)

    def _send_message(self, message: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `_read_replies` reports the exit
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def _read_replies(self) -> None:
        assert self._process.stdout
        try:
            with self._process.stdout as stdout, suppress(EOFError, pickle.UnpicklingError):
                pickle.load(stdout)
                self._is_ready = True
                while True:
                    self._replies.put(pickle.load(stdout))
        finally:
            self._replies.put(None)

    def _build_crash_error(self) -> SrrlError:
        self.kill()
        status = self._process.returncode
        cause = f"signal {-status}" if status < 0 else f"exit status {status}"
        message = f"The search process ended with {cause}. The server may be short of memory."
        return SrrlError(ErrorCode.WORKER_CRASHED, message)
