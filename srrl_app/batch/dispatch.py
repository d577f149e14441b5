"""Run jobs locally or on a Dask cluster, and yield their results in order of completion."""

import logging
import queue
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any

lazy import distributed

from srrl_app.batch.isolation import build_crash_result, run_job, stop_workers
from srrl_app.batch.jobs import Job, JobResult, WorkerConfig
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.extras import require_extra

CompletedJobs = Generator[tuple[Job, JobResult]]

_MAX_PENDING_CLUSTER_JOBS = 5000  # exceeds a cluster's core count without loading its scheduler


def run_locally(jobs: Sequence[Job], config: WorkerConfig, worker_count: int) -> CompletedJobs:
    executor = ThreadPoolExecutor(worker_count)
    try:
        for job, future in _iter_completed(jobs, executor.submit, config, 2 * worker_count):
            yield job, future.result()
    finally:
        executor.shutdown(cancel_futures=True)
        stop_workers(config)


def run_on_cluster(jobs: Sequence[Job], config: WorkerConfig, address: str) -> CompletedJobs:
    require_extra("cluster", "--cluster")
    distributed.client.logger.setLevel(logging.CRITICAL)  # no traceback besides CLUSTER_LOST
    try:
        client = distributed.Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError) as error:
        raise SrrlError(
            ErrorCode.NO_CLUSTER,
            f"Cannot connect to a Dask scheduler at {address} ({error}). "
            "Set --cluster to its address, such as tcp://head-node:8786.",
        ) from None
    with client:
        submit = partial(client.submit, pure=False)  # a scan may have changed since another run
        for job, future in _iter_completed(jobs, submit, config, _MAX_PENDING_CLUSTER_JOBS):
            try:
                result = future.result()
            except distributed.KilledWorker:
                result = build_crash_result(job, "its Dask worker also terminated")
            except CancelledError, distributed.comm.core.CommClosedError:
                raise SrrlError(
                    ErrorCode.CLUSTER_LOST,
                    f"Lost the connection to the scheduler at {address}. "
                    "Completed scans are saved. Repeat the command to resume.",
                ) from None
            yield job, result
        client.run(stop_workers, config, on_error="ignore")


def _iter_completed(
    jobs: Sequence[Job], submit: Callable[..., Any], config: WorkerConfig, max_pending: int
) -> Iterator[tuple[Job, Any]]:
    """Keep up to `max_pending` jobs submitted, and yield each with its completed future."""
    unsubmitted = iter(jobs)
    pending: dict[Any, Job] = {}
    completed: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for _ in jobs:
        for job in islice(unsubmitted, max_pending - len(pending)):
            future = submit(run_job, job, config)
            pending[future] = job
            future.add_done_callback(completed.put)
        future = completed.get()
        yield pending.pop(future), future
