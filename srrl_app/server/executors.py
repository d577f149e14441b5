"""Thread pools that keep blocking work off the event loop, behind one bounded queue."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from starlette.requests import ClientDisconnect, Request

from srrl_app.cores import get_cpu_count
from srrl_app.errors import ErrorCode, SrrlError


class BoundedExecutor:
    def __init__(self, name: str, thread_count: int) -> None:
        self._pool = ThreadPoolExecutor(thread_count, name)
        self._idle_threads = asyncio.Semaphore(thread_count)

    async def run_job[T](self, request: Request, job: Callable[[], T]) -> T:
        """Run `job` once a thread is idle, unless the client has disconnected by then."""
        async with self._idle_threads:
            if await request.is_disconnected():
                raise ClientDisconnect
            outcome = await asyncio.get_running_loop().run_in_executor(self._pool, _try_job, job)
        if isinstance(outcome, SrrlError):
            raise outcome
        return outcome


def _try_job[T](job: Callable[[], T]) -> T | SrrlError:
    """A raised error would retain the job's frames, and so its scan, until garbage collection."""
    try:
        return job()
    except SrrlError as error:
        return error.copy_with()


class Executors:
    """Separate pools, so that a click never waits behind an upload, a report or a slow archive."""

    def __init__(self, max_open_requests: int) -> None:
        self.fast = BoundedExecutor("fast", min(max(get_cpu_count(), 2), 8))
        self.reads = BoundedExecutor("reads", 4)  # a save can wait for the archive, or the disk
        self.slow = BoundedExecutor("slow", 4)
        self.worklist = BoundedExecutor("worklist", 2)
        self.open_request_count = 0
        self.on_request_opened: Callable[[], None] = lambda: None
        self._max_open_requests = max_open_requests

    @contextmanager
    def reserve_slot(self) -> Iterator[None]:
        if self.open_request_count >= (limit := self._max_open_requests):
            message = f"The server is at its limit of {limit} open requests. Retry shortly."
            raise SrrlError(ErrorCode.BUSY, message, limit=limit)
        self.open_request_count += 1
        try:
            self.on_request_opened()
            yield
        finally:
            self.open_request_count -= 1
