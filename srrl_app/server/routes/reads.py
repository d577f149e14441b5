"""Open, search, save, delete and export the read of a series."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.export.report import Report
from srrl_app.reads.editor import ReadEditor
from srrl_app.reads.late_images import find_latest_read, find_signed_read, select_saved_images
from srrl_app.reads.model import Read
from srrl_app.reads.requests import MAX_BODY_BYTES, parse_read_request
from srrl_app.reads.review import (
    ReadView,
    build_read_view,
    count_late_images,
    iter_stale_search_notices,
)
from srrl_app.reads.searching import apply_signed_prior, find_search, search_series
from srrl_app.reads.serialization import serialize_read, serialize_search
from srrl_app.reads.series import OpenSeries, SeriesRecord
from srrl_app.scan.base import Scan
from srrl_app.server import responses
from srrl_app.server.errors import ARCHIVE_ERROR_CODES, create_json_response
from srrl_app.server.forms import read_body
from srrl_app.server.read_schemas import READ_BODY, ExportResponse, ReadResponse, SearchedResponse
from srrl_app.server.service import Service, ServiceDependency

router = APIRouter(tags=["Reads"], prefix="/reads/{image}")

ImageId = Annotated[str, Path(description="A series UID, a volume file's stem, or a session id")]
Revision = Annotated[
    int | None, Query(ge=1, le=2**31, description="A signed revision, or the latest")
]
_OTHER_SCAN_MESSAGE = (
    "A read was saved under this id for other images or another patient. It is not shown."
)


@router.get(
    "",
    summary="The saved read of a series, or its candidates",
    response_model=ReadResponse | SearchedResponse,
)
async def get_read(
    request: Request, service: ServiceDependency, image: ImageId, revision: Revision = None
) -> Response:
    def build_response() -> Response:
        return _build_read_response(service, _open_series(request, service, image), revision)

    with service.executors.reserve_slot():
        return await service.executors.reads.run_job(request, build_response)


@router.put("", summary="Save or sign it", response_model=ReadResponse, openapi_extra=READ_BODY)
async def save_read(request: Request, service: ServiceDependency, image: ImageId) -> Response:
    def build_response(content: bytes) -> Response:
        read_request = parse_read_request(content, ReadResponse.__required_keys__)
        editor = ReadEditor(
            service.reads,
            service.scorer,
            service.limits.points,
            partial(service.record_scores, request),
            service.series.find_saved_series,
        )
        series = service.series.open_series(request, image)
        read = editor.apply_request(
            series, read_request, partial(service.series.open_prior, request)
        )
        view = ReadView(read, read.notices)
        return create_json_response(serialize_read(view, service.scorer.model_info))

    with service.executors.reserve_slot():
        content = await read_body(request, MAX_BODY_BYTES, service.limits)
        return await service.executors.reads.run_job(request, partial(build_response, content))


@router.post(
    "/search", summary="Search it for candidates", response_model=ReadResponse | SearchedResponse
)
async def search_image(request: Request, service: ServiceDependency, image: ImageId) -> Response:
    """The candidates are compared with the read's prior or, without a read, the last search's."""

    def build_response() -> Response:
        series = service.series.open_series(request, image)
        if read := find_latest_read(service.reads, series):
            saved_prior = read.assessment.prior.series if read.assessment.prior else None
        else:
            search = find_search(service.reads, series, None)
            saved_prior = search.prior if search else None
        prior = service.series.find_saved_series(saved_prior) if saved_prior else None
        search_series(service.reads, service.scorer, series, prior)
        return _build_read_response(service, series, None)

    return await service.run_slow_job(request, build_response)


@router.delete("/search", summary="Delete its search")
async def delete_search(
    request: Request, service: ServiceDependency, image: ImageId
) -> dict[str, int]:
    def delete_searches() -> int:
        if service.series.open_upload(request, image) is None:
            return service.reads.delete_search(image)
        record = service.series.open_series(request, image).record
        return service.reads.delete_search(record.id, record)

    if not (count := await service.run_slow_job(request, delete_searches)):
        raise SrrlError(ErrorCode.UNKNOWN_READ, "This series has no stored search.")
    return {"deleted": count}


@router.delete("", summary="Delete it, with its history")
async def delete_read(
    request: Request, service: ServiceDependency, image: ImageId, include_signed: bool = False
) -> dict[str, int]:
    def delete_reads() -> int:
        try:
            series = service.series.open_series(request, image)
        except SrrlError as error:
            if error.code in ARCHIVE_ERROR_CODES:
                raise
            return service.reads.delete_reads(image, None, include_signed)  # its scan is gone
        record = series.record
        if not service.reads.has_matching_read(record):  # a damaged read cannot be decoded
            if series.is_upload:
                return 0  # the id's other reads may be of a held series
            read = find_latest_read(service.reads, series)
            record = read.series if read else record
        return service.reads.delete_reads(record.id, record, include_signed)

    if not (count := await service.run_slow_job(request, delete_reads)):
        raise _build_unknown_read_error(has_other_scan=False)
    return {"deleted": count}


@router.get(
    "/report.pdf", response_class=Response, responses={200: {"content": {"application/pdf": {}}}}
)
async def render_report(
    request: Request, service: ServiceDependency, image: ImageId, revision: Revision = None
) -> Response:
    def build_response() -> Response:
        return responses.build_pdf_response(*_open_report(request, service, image, revision))

    return await service.run_slow_job(request, build_response)


@router.post(
    "/export", responses={200: {"model": ExportResponse, "content": {"application/zip": {}}}}
)
async def export_read(
    request: Request, service: ServiceDependency, image: ImageId, revision: Revision = None
) -> Response:
    """The PDF, key images, SEG and Structured Reports go to the archive, or in a zip."""

    def build_response() -> Response:
        report, scan, prior = _open_report(request, service, image, revision)
        return responses.build_read_export_response(service, report, scan, prior)

    return await service.run_slow_job(request, build_response)


def _open_series(request: Request, service: Service, image_id: str) -> OpenSeries:
    store = service.reads
    is_known = store.has_reads(image_id) or store.list_search_uids(image_id)
    if not (is_known or service.series.open_upload(request, image_id)):
        raise _build_unknown_read_error(has_other_scan=False)  # without decoding the scan
    return service.series.open_series(request, image_id)


def _find_view(service: Service, series: OpenSeries, revision: int | None) -> ReadView | None:
    store = service.reads
    if (latest := find_latest_read(store, series)) is None:
        return None
    if revision in (None, latest.revision):
        find_series = service.series.find_saved_series
        return build_read_view(store, service.scorer, series, latest, find_series)
    if (read := store.find_read(latest.series, revision)) is None:
        message = f"Revision {revision} is neither a signed one nor the latest, {latest.revision}."
        raise SrrlError(ErrorCode.STALE_REVISION, message, revision=latest.revision)
    return ReadView(read, (), count_late_images(series.record, read.series))


def _build_read_response(service: Service, series: OpenSeries, revision: int | None) -> Response:
    store, model_info = service.reads, service.scorer.model_info
    if view := _find_view(service, series, revision):
        return create_json_response(serialize_read(view, model_info))
    has_other_scan = store.has_reads(series.record.id)
    if revision or (search := find_search(store, series, None)) is None:
        raise _build_unknown_read_error(has_other_scan)
    notices = [*search.notices, *iter_stale_search_notices(series.record, search)]
    if has_other_scan:
        notices.append(_OTHER_SCAN_MESSAGE)
    signed_prior = _find_signed_prior(service, search.prior) if search.prior else None
    find_series = service.series.find_saved_series
    search = apply_signed_prior(service.scorer, series, search, signed_prior, find_series)
    return create_json_response(serialize_search(search, model_info, notices, bool(signed_prior)))


def _find_signed_prior(service: Service, saved: SeriesRecord) -> Read | None:
    """Open the scan only if its read may be from before late slices."""
    store = service.reads
    if store.has_matching_read(saved) or not store.has_reads(saved.id):
        return store.find_signed_read(saved)
    series = service.series.find_saved_series(saved)
    return find_signed_read(store, series) if series else None


def _open_report(
    request: Request, service: Service, image_id: str, revision: int | None
) -> tuple[Report, Scan, Scan | None]:
    """Return the report with exactly the images that it describes, and those of its prior."""
    series = _open_series(request, service, image_id)
    view = _find_view(service, series, revision)
    images = select_saved_images(service.reads, series, view.read.series) if view else None
    if view is None or images is None:
        raise _build_unknown_read_error(service.reads.has_reads(series.record.id))
    saved_prior = view.read.assessment.prior
    prior = service.series.find_saved_series(saved_prior.series) if saved_prior else None
    return view.read.to_report(), images.scan, prior.scan if prior else None


def _build_unknown_read_error(has_other_scan: bool) -> SrrlError:
    message = _OTHER_SCAN_MESSAGE if has_other_scan else "This series has no saved read."
    return SrrlError(ErrorCode.UNKNOWN_READ, message, has_other_scan=has_other_scan)
