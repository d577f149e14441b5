"""Start-up, background tasks and shutdown."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from threading import Event, Thread

import numpy as np

from srrl_app.export.report import build_report
from srrl_app.protocol import requests, responses
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scoring.exam.model import ExamOptions
from srrl_app.server.logs import log_exception, logger
from srrl_app.server.service import Service
from srrl_app.server.temporary_directories import remove_orphaned_directories

_INDEX_TIMEOUT_SECONDS = 10  # a larger directory is indexed while the server handles requests
_MIN_INDEX_INTERVAL_SECONDS = 15
_MAX_INDEX_TIME_FRACTION = 0.02
_EVICTION_INTERVAL_SECONDS = 0.5


@asynccontextmanager
async def run_lifespan(service: Service) -> AsyncIterator[None]:
    remove_orphaned_directories()
    _run_warmup_inference(service)
    indexed, stopping = Event(), Event()
    if not service.studies.repository.is_remote:
        Thread(target=_poll_studies, args=(service, indexed, stopping), daemon=True).start()
        if not await asyncio.to_thread(indexed.wait, _INDEX_TIMEOUT_SECONDS):
            logger.info("Still indexing --studies. Requests for its scans wait for the index.")
    eviction_task = asyncio.create_task(_evict_periodically(service))
    service.worklist.scheduler.start()
    try:
        service.dicom_node.start()
        yield
    finally:
        await asyncio.to_thread(service.dicom_node.stop)
        await asyncio.to_thread(service.worklist.scheduler.stop)
        stopping.set()
        eviction_task.cancel()
        service.uploads.remove_uploads(lambda _: True)


def _run_warmup_inference(service: Service) -> None:
    """Score a sphere in air, so that no request pays for imports or the network's first run."""
    distances_mm = np.linalg.norm(np.indices((48, 48, 48)) - 24, axis=0)
    scan = ArrayScan(np.where(distances_mm < 6, 30, -850), np.eye(4))
    params = requests.parse_inference_request({"points_lps": [[24, 24, 24]]}, 1)
    results = requests.score_request(service.scorer, params, scan, is_upload=True)
    report = build_report(results, service.scorer.model_info, scan, None, ExamOptions())
    responses.build_json_response(report, include_outlines=True)
    responses.build_mask_file(params, results, scan)


def _poll_studies(service: Service, indexed: Event, stopping: Event) -> None:
    interval_seconds = 0.0
    while not stopping.wait(interval_seconds):
        start_time = time.monotonic()
        try:
            service.studies.list_scorable_entries()
        except Exception as error:
            log_exception("indexing", error)
        # The first pass reads every header, so it does not predict the cost of the next.
        pass_seconds = time.monotonic() - start_time if indexed.is_set() else 0
        if not indexed.is_set():
            service.worklist.scheduler.index_seconds = time.thread_time()
        interval_seconds = max(_MIN_INDEX_INTERVAL_SECONDS, pass_seconds / _MAX_INDEX_TIME_FRACTION)
        indexed.set()


async def _evict_periodically(service: Service) -> None:
    while True:
        await asyncio.sleep(_EVICTION_INTERVAL_SECONDS)
        if len(service.uploads):
            await asyncio.to_thread(service.uploads.evict_uploads)
