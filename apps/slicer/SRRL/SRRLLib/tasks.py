"""Runs functions on worker threads, and their callbacks on the thread that owns the scene."""

from __future__ import annotations

import logging
import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from .client import ClientError


class TaskRunner:
    def __init__(self) -> None:
        self.pending_count = 0
        self._callbacks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def start_task(
        self,
        function: Callable[[], Any],
        on_success: Callable[[Any], None],
        on_error: Callable[[ClientError], None],
    ) -> None:
        def run_task() -> None:
            try:
                callback = partial(on_success, function())
            except ClientError as error:
                callback = partial(on_error, error)
            except Exception as error:  # otherwise the task would stay pending indefinitely
                logging.exception("SRRL request failed")
                callback = partial(on_error, ClientError(f"The request failed: {error!r}"))
            self._callbacks.put(callback)

        self.pending_count += 1
        threading.Thread(target=run_task, daemon=True).start()

    def start_cleanup(self, function: Callable[[], None]) -> None:
        """Run a task whose outcome the reader does not need."""
        self.start_task(function, lambda _: None, lambda _: None)

    def run_callbacks(self) -> bool:
        """Run the callbacks of completed tasks. Return True if there were any."""
        has_callbacks = not self._callbacks.empty()
        while not self._callbacks.empty():
            self.pending_count -= 1
            self._callbacks.get()()
        return has_callbacks
