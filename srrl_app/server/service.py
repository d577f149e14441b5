"""The state of a running server, and the operations that its routes share."""

from collections.abc import Callable, Iterable
from typing import Annotated, cast

from fastapi import Depends, Request

from srrl_app.reads.store import ReadStore
from srrl_app.repository.scan_cache import ScanCache
from srrl_app.scan.base import Scan
from srrl_app.scoring.result import Result
from srrl_app.scoring.scorer import Scorer
from srrl_app.server.authentication import Authenticator
from srrl_app.server.dicom_node import DicomNode
from srrl_app.server.executors import Executors
from srrl_app.server.forms import Form, read_form
from srrl_app.server.logs import logger
from srrl_app.server.metrics import Metrics
from srrl_app.server.prefetch import SlicePrefetcher
from srrl_app.server.series_resolver import SeriesResolver
from srrl_app.server.settings import Settings
from srrl_app.server.studies import Studies
from srrl_app.server.uploads import UploadStore
from srrl_app.server.worklist.worklist import Worklist


class Service:
    def __init__(self, settings: Settings, scorer: Scorer | None) -> None:
        scan_cache = ScanCache()
        self.settings, self.limits = settings, settings.limits
        self.authenticator = Authenticator(settings)
        self.studies = Studies(settings, scan_cache)
        self.uploads = UploadStore(scan_cache, self.limits)
        self.reads = ReadStore(settings.data_directory)
        self.series = SeriesResolver(self.studies, self.uploads, self.reads)
        self.scorer = scorer or Scorer.load(settings.model, settings.device)
        self.scorer.load_networks()
        self.executors = Executors(self.limits.open_requests)
        self.prefetcher = SlicePrefetcher(lambda: self.executors.open_request_count > 0)
        self.metrics = Metrics()
        self.metrics.open_requests.set_function(lambda: self.executors.open_request_count)
        self.metrics.stored_uploads.set_function(lambda: len(self.uploads))
        self.worklist = Worklist(
            settings, self.studies, self.reads, self.scorer, self.executors, self.metrics
        )
        self.dicom_node = DicomNode(self)

    def open_image(self, request: Request, image_id: str) -> Scan:
        return self.uploads.open_named_upload(request, image_id) or self.studies.open_scan(image_id)

    async def run_slow_job[T](self, request: Request, job: Callable[[], T]) -> T:
        with self.executors.reserve_slot():
            return await self.executors.slow.run_job(request, job)

    async def process_form[T](self, request: Request, field: str, job: Callable[[Form], T]) -> T:
        """Receive a form whose files are in `field`, and run `job` on it in the slow pool."""
        with self.executors.reserve_slot():
            async with read_form(request, self.limits, field) as form:
                return await self.executors.slow.run_job(request, lambda: job(form))

    def record_scores(self, request: Request, results: Iterable[Result]) -> None:
        ids = request.state.request_id, self.scorer.model_info["sha256"]
        for result in results:
            self.metrics.nodules.labels(result.status, result.tier or "none").inc()
            values = result.status, result.score, result.tier
            logger.info("score request=%s model=%s status=%s score=%s tier=%s", *ids, *values)


async def _get_service(request: Request) -> Service:
    return cast(Service, request.app.state.service)


ServiceDependency = Annotated[Service, Depends(_get_service)]
