"""Run each job in a worker process, so that a crash in a decoder fails only that job.

These are plain subprocesses because a Dask worker may not start `multiprocessing` children, and
because a process pool does not report which job broke it.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import suppress
from typing import Any

from srrl_app.batch.jobs import Job, JobResult, WorkerConfig
from srrl_app.batch.rows import build_cells, keep_confidence
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scoring.result import Query, Result

WORKER_COMMAND = [sys.executable, "-P", "-m", "srrl_app.batch.worker"]
_MAX_ATTEMPTS = 2  # the first crash may be unrelated to the scan

_idle_workers: dict[WorkerConfig, list[_WorkerProcess]] = defaultdict(list)
_idle_lock = threading.Lock()


class _WorkerProcess(subprocess.Popen[bytes]):
    is_configured = False

    def __init__(self, thread_count: int) -> None:
        limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(thread_count))
        super().__init__(
            WORKER_COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | limits | {"PYTHONPATH": os.pathsep.join(sys.path)},  # the same code
            start_new_session=True,  # otherwise Ctrl-C would count as a crash of each open job
        )

    def send_request(self, request: WorkerConfig | Job) -> Any:
        assert self.stdin and self.stdout
        try:
            self.stdin.write(pickle.dumps(request))
            self.stdin.flush()
            response = pickle.load(self.stdout)
        except EOFError, BrokenPipeError, pickle.UnpicklingError:
            self.close()
            raise ChildProcessError(f"exit status {self.returncode}") from None
        if isinstance(response, Exception):
            self.close()
            raise response
        return response

    def close(self) -> None:
        with suppress(BrokenPipeError), self:  # closes the pipes and waits
            self.kill()


def run_job(job: Job, config: WorkerConfig) -> JobResult:
    """Score a job in an idle worker or a new one. Thread-safe."""
    for attempt in range(_MAX_ATTEMPTS):
        with _idle_lock:
            idle = _idle_workers[config]
            worker = idle.pop() if idle and not attempt else _WorkerProcess(config.thread_count)
        try:
            if not worker.is_configured:
                worker.send_request(config)
                worker.is_configured = True
            result: JobResult = worker.send_request(job)
        except ChildProcessError as error:
            cause = str(error)
            continue
        with _idle_lock:
            _idle_workers[config].append(worker)
        return result
    if not worker.is_configured:
        message = f"A worker process failed to start ({cause}). If memory is low, reduce --workers."
        raise SrrlError(ErrorCode.WORKER_FAILED, message)
    return build_crash_result(job, cause)


def build_crash_result(job: Job, cause: str) -> JobResult:
    message = (
        f"The worker crashed on this scan in every attempt ({cause}). The scan may be "
        "corrupt, or memory may be low: try it separately with `srrl score`."
    )
    error = SrrlError(ErrorCode.WORKER_CRASHED, message)
    rows = {}
    for number, row in job.items():
        result = Result.from_error(Query(row.point_lps, row.case), error)
        rows[number] = [build_cells(keep_confidence(result, row))]
    return JobResult(rows, None)


def stop_workers(config: WorkerConfig) -> None:
    with _idle_lock:
        for worker in _idle_workers.pop(config, []):
            worker.close()
