"""Read a scan's slices ahead of the next click, while no request is open."""

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from srrl_app.errors import SrrlError
from srrl_app.scan.base import Scan
from srrl_app.server.logs import log_exception

_MAX_QUEUED_SCANS = 3
_POLL_INTERVAL_SECONDS = 0.05


class SlicePrefetcher:
    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self._is_busy = is_busy
        # Weak references, so that eviction from the scan cache frees a scan's memory.
        self._queue: deque[tuple[weakref.ref[Scan], list[int]]] = deque(maxlen=_MAX_QUEUED_SCANS)
        self._idle_jobs: deque[Iterator[object]] = deque(maxlen=_MAX_QUEUED_SCANS)
        self._seen_scans: weakref.WeakSet[Scan] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._is_running = False

    def prefetch_scan(self, scan: Scan, near_k: float | None = None) -> None:
        """Queue as many slices around `near_k` as the scan caches. The newest scan goes first."""
        with self._lock:
            if scan in self._seen_scans:
                return
            self._seen_scans.add(scan)
            column_count, row_count, slice_count = scan.geometry.shape_ijk
            capacity = scan.memory_bytes // (column_count * row_count * 2) if scan.is_dicom else 1
            centre_k = slice_count / 2 if near_k is None else near_k
            indices = sorted(range(slice_count), key=lambda k: abs(k - centre_k))[:capacity]
            self._queue.append((weakref.ref(scan), indices[::-1]))
            self._start_thread()

    def run_when_idle(self, steps: Iterator[object]) -> None:
        """Advance `steps` once the queued slices have been read, while no request is open."""
        with self._lock:
            self._idle_jobs.append(steps)
            self._start_thread()

    def _start_thread(self) -> None:
        if not self._is_running:
            self._is_running = True
            threading.Thread(target=self._process_queue, name="prefetch", daemon=True).start()

    def _run_step(self, steps: Iterator[object]) -> None:
        if next(steps, None) is not None:
            with self._lock:
                self._idle_jobs.append(steps)

    def _process_queue(self) -> None:
        while True:
            while self._is_busy():
                time.sleep(_POLL_INTERVAL_SECONDS)
            with self._lock:
                if self._queue:
                    reference, indices = self._queue[-1]
                    if not indices:
                        self._queue.pop()
                        continue
                    job: Callable[[], object] = partial(_read_slice, reference, indices.pop())
                elif self._idle_jobs:
                    job, indices = partial(self._run_step, self._idle_jobs.pop()), []
                else:
                    self._is_running = False
                    return
            if not _try_job(job):
                indices.clear()


def _read_slice(reference: weakref.ref[Scan], k: int) -> bool:
    scan = reference()
    return scan is not None and scan.read_slices([k], slice(0, 1), slice(0, 1)).size > 0


def _try_job(job: Callable[[], object]) -> bool:
    try:
        return bool(job())
    except Exception as error:
        if not isinstance(error, SrrlError):  # which a click will raise again, and report
            log_exception("prefetching", error)
        return False
