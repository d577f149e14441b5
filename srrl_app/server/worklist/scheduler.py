"""The thread that queues the series that need a search, and passes each job to the worker."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

from filelock import FileLock, Timeout

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.reads.store import ReadStore
from srrl_app.server.errors import ARCHIVE_ERROR_CODES
from srrl_app.server.logs import log_exception, logger
from srrl_app.server.metrics import Metrics
from srrl_app.server.worklist.catalog import Catalog, CatalogLoader
from srrl_app.server.worklist.jobs import Job, JobStore, Priority
from srrl_app.server.worklist.searcher import STORAGE_ERROR_CODES, SearchOutcome, SearchTask
from srrl_app.server.worklist.staleness import is_possible_prior, needs_search
from srrl_app.server.worklist.worker import Worker

MAX_FAILURE_COUNT = 3
MAX_START_COUNT = 10  # also counts the attempts during which the server itself died
RETRY_DELAYS_SECONDS = (10, 120)
WORKER_IDLE_TIMEOUT_SECONDS = 30
_MIN_POLL_INTERVAL_SECONDS = 0.25
_MAX_POLL_INTERVAL_SECONDS = 5
_MAX_OVERHEAD_FRACTION = 0.02
_TRANSIENT_ERROR_CODES = ARCHIVE_ERROR_CODES | STORAGE_ERROR_CODES


class Scheduler:
    def __init__(
        self,
        loader: CatalogLoader,
        jobs: JobStore,
        reads: ReadStore,
        metrics: Metrics,
        create_worker: Callable[[], Worker],
    ) -> None:
        self._loader, self._jobs, self._reads, self._metrics = loader, jobs, reads, metrics
        self._create_worker = create_worker
        self._worker: Worker | None = None
        self._last_job_time = 0.0
        self.index_seconds = 0.0  # each new worker takes this long to index `--studies`
        self._synchronized_catalog: Catalog | None = None
        self._stopping, self._wakeup = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._stopping.clear()
        self._thread = threading.Thread(target=self._run_loop, name="scheduler", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Kill the worker. Its job stays queued."""
        self._stopping.set()
        self._wakeup.set()
        if self._thread:
            self._thread.join()

    def notify_queued(self) -> None:
        """A series can need a search without a change of the catalog: its read was deleted."""
        self._synchronized_catalog = None
        self._wakeup.set()

    def suspend_worker(self) -> None:
        if worker := self._worker:
            worker.suspend()

    def _run_loop(self) -> None:
        while not self._stopping.is_set():
            self._wakeup.clear()
            start_time = time.thread_time()
            try:
                if self._run_next_job(self._queue_stale_series()):
                    continue
                interval_seconds = (time.thread_time() - start_time) / _MAX_OVERHEAD_FRACTION
            except Exception as error:
                log_exception("scheduling", error)
                self._stop_worker()  # it may still send the reply to an abandoned task
                interval_seconds = _MAX_POLL_INTERVAL_SECONDS
            idle_timeout_seconds = max(
                WORKER_IDLE_TIMEOUT_SECONDS, self.index_seconds / _MAX_OVERHEAD_FRACTION
            )
            if time.monotonic() - self._last_job_time > idle_timeout_seconds:
                self._stop_worker()
            self._wakeup.wait(
                min(max(interval_seconds, _MIN_POLL_INTERVAL_SECONDS), _MAX_POLL_INTERVAL_SECONDS)
            )
        self._stop_worker()

    def _queue_stale_series(self) -> Catalog:
        catalog = self._loader.load_catalog()
        if catalog is self._synchronized_catalog:
            return catalog
        jobs, summaries = self._jobs.list_jobs(), self._reads.list_held_summaries()
        stale = []
        for series in catalog.series_by_id.values():
            job = jobs.pop((series.is_received, series.id), None)
            if needs_search(catalog, series, job, summaries.get(series.id)):
                stale.append(series)
        self._jobs.queue_series(stale, Priority.NORMAL)
        orphaned = [job for job in jobs.values() if job.is_received]
        for job in orphaned:
            self._reads.delete_search(job.series_id)  # its series was deleted, maybe in mid-search
        self._jobs.delete_jobs(orphaned)
        self._synchronized_catalog = catalog
        return catalog

    def _run_next_job(self, catalog: Catalog) -> bool:
        if self._jobs.find_next_job(catalog.receiving_ids) is None:
            return False
        try:
            # Servers that share a data directory take turns. The kernel releases it on a kill.
            with FileLock(self._jobs.path.with_suffix(".lock"), mode=0o600, blocking=False):
                if job := self._jobs.find_next_job(catalog.receiving_ids):
                    self._run_job(job, catalog)
        except Timeout:
            return False
        self._last_job_time, self._synchronized_catalog = time.monotonic(), None
        return True

    def _run_job(self, job: Job, catalog: Catalog) -> None:
        start_time = time.monotonic()
        if job.start_count >= MAX_START_COUNT:
            message = f"The server stopped during each of {job.start_count} attempts to search it."
            finished = replace(job, state="failed", reason=message)
        else:
            started = replace(job, start_count=job.start_count + 1)
            self._jobs.update_job(started)
            try:
                finished = self._search_series(started, catalog) or job  # a shutdown is no attempt
            except SrrlError as error:
                finished = _apply_error(started, error)
        self._jobs.update_job(finished)
        if finished is not job:
            outcome = "retried" if finished.state == "queued" else finished.state
            seconds = time.monotonic() - start_time
            self._metrics.searches.labels(outcome).inc()
            self._metrics.search_latency.observe(seconds)
            values = job.id, outcome, finished.error_code or "-", seconds * 1000
            logger.info("search job=%d outcome=%s code=%s ms=%.0f", *values)

    def _search_series(self, job: Job, catalog: Catalog) -> Job | None:
        series = catalog.series_by_id.get(job.series_id)
        earlier = catalog.list_earlier_series(series) if series else []
        is_last_attempt = job.failure_count == MAX_FAILURE_COUNT - 1
        task = SearchTask(
            job.series_id,
            frozenset(e.id for e in earlier if e.is_received and not is_possible_prior(e)),
            may_use_prior=not (is_last_attempt and job.error_code == ErrorCode.WORKER_CRASHED),
        )
        if (outcome := self._run_task(task)) is None:
            return None
        # If the archive was down, its series count as new when it is next listed.
        is_listed = outcome.prior_keys is not None
        prior_keys = {
            e.prior_key for e in earlier if is_possible_prior(e) and (is_listed or e.is_received)
        }.union(outcome.prior_keys or ())
        return replace(
            job,
            state="searched",
            error_code=None,
            reason=None,
            warning=outcome.warning,
            prior_id=outcome.prior_id,
            prior_date=outcome.prior_date,
            is_prior_received=any(e.is_received and e.id == outcome.prior_id for e in earlier),
            prior_keys=tuple(sorted(prior_keys)),
        )

    def _run_task(self, task: SearchTask) -> SearchOutcome | None:
        if self._worker is None or not self._worker.is_alive:
            self._stop_worker()
            try:
                self._worker = self._create_worker()
            except OSError as error:
                message = f"The search process could not start: {error.strerror}."
                raise SrrlError(ErrorCode.WORKER_CRASHED, message) from None
        return self._worker.run_task(task, self._stopping)

    def _stop_worker(self) -> None:
        if worker := self._worker:
            self._worker = None
            worker.kill()


def _apply_error(job: Job, error: SrrlError) -> Job:
    failure_count = job.failure_count + 1
    job = replace(job, failure_count=failure_count, error_code=error.code, reason=error.message)
    if error.code == ErrorCode.NO_LUNGS:
        return replace(job, state="skipped")
    if error.code != ErrorCode.WORKER_CRASHED and error.code not in _TRANSIENT_ERROR_CODES:
        return replace(job, state="failed")
    if failure_count >= MAX_FAILURE_COUNT:
        reason = f"{error.message} The search was attempted {failure_count} times."
        return replace(job, state="failed", reason=reason)
    if error.code == ErrorCode.WORKER_CRASHED:
        return job
    return replace(job, retry_at=time.time() + RETRY_DELAYS_SECONDS[failure_count - 1])
