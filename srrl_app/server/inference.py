"""The steps of every scoring route: read the form, open the scans, score or search."""

from collections.abc import Callable
from dataclasses import dataclass

from fastapi import Request, Response

from srrl_app.errors import ErrorCode, SrrlError, mark_prior_scan_errors
from srrl_app.export.report import Report
from srrl_app.protocol.requests import (
    InferenceRequest,
    decode_params,
    parse_inference_request,
    parse_search_request,
    run_request,
)
from srrl_app.scan.base import Scan
from srrl_app.scoring.exam.model import ExamOptions
from srrl_app.scoring.exam.options import parse_exam_options
from srrl_app.server.forms import Form, read_form
from srrl_app.server.service import Service
from srrl_app.server.uploads import open_uploaded_scan, strip_parameter_hint


@dataclass(frozen=True)
class ScoredRequest:
    params: InferenceRequest
    scan: Scan | None
    prior: Scan | None
    report: Report

    def require_scan(self) -> Scan:
        if self.scan is None:
            message = "This output requires a scan. Give image, session_id or file."
            raise SrrlError(ErrorCode.NEEDS_SCAN, message)
        return self.scan


@dataclass(frozen=True)
class ScoringHandler:
    request: Request
    service: Service
    image_id: str | None
    session_id: str
    is_search: bool = False

    async def handle_request(
        self, build_response: Callable[[Service, ScoredRequest], Response], is_fast: bool = False
    ) -> Response:
        """With `is_fast`, `build_response` may run in `executors.fast`."""
        service, executors = self.service, self.service.executors
        if self.is_search:
            service.scorer.require_detector()  # before the upload is received
            is_fast = False
        with executors.reserve_slot():
            async with read_form(self.request, service.limits, "file", "prior_file") as form:
                values = decode_params(form.get_text("params"))
                params = (
                    parse_search_request(values, service.scorer)
                    if self.is_search
                    else parse_inference_request(values, service.limits.points)
                )
                options = parse_exam_options(values)
                is_remote = self.image_id and service.studies.is_remote(self.image_id)
                is_slow = (is_remote and not self.session_id) or form.directory or params.prior_scan
                return await (executors.slow if is_slow or not is_fast else executors.fast).run_job(
                    self.request,
                    lambda: build_response(service, self._score_form(params, options, form)),
                )

    def _score_form(
        self, params: InferenceRequest, options: ExamOptions, form: Form
    ) -> ScoredRequest:
        service = self.service
        scan, is_upload = self._open_scan(params, form)
        prior = self._open_prior(params, form)
        report = run_request(service.scorer, params, options, scan, prior, is_upload=is_upload)
        service.record_scores(self.request, report.results)
        point = report.results[-1].point_lps if report.results else None
        is_local = is_upload or not service.studies.is_remote(self.image_id or "")
        if scan is not None and is_local and not form.directory and point:
            service.prefetcher.prefetch_scan(scan, near_k=scan.geometry.lps_to_index(point)[2])
        return ScoredRequest(params, scan, prior, report)

    def _open_scan(self, params: InferenceRequest, form: Form) -> tuple[Scan | None, bool]:
        """Return the scan, and whether it is an upload."""
        if scan := self.service.uploads.open_session(self.session_id):
            return scan, True
        if path := form.get_path("file"):
            return open_uploaded_scan(path, params.series), True
        if self.session_id:  # no fallback to `image_id`: the clicks refer to the uploaded volume
            message = "The session has expired or is unknown. Upload the scan again."
            raise SrrlError(ErrorCode.UNKNOWN_SESSION, message)
        if self.image_id is None:
            return None, True
        scan = self.service.open_image(self.request, self.image_id)
        return scan, self.service.uploads.has_name(self.request, self.image_id)

    def _open_prior(self, params: InferenceRequest, form: Form) -> Scan | None:
        service, name, path = self.service, params.prior_scan, form.get_path("prior_file")
        if name and path:
            raise SrrlError(ErrorCode.BAD_PARAMS, "Give prior_scan or prior_file, not both.")
        with mark_prior_scan_errors(), strip_parameter_hint():
            if name:
                return service.uploads.open_session(name) or service.open_image(self.request, name)
            return open_uploaded_scan(path) if path else None
