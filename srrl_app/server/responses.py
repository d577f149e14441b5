"""Build each kind of HTTP response from a scored request or a saved read."""

import io
import re
import unicodedata
import zipfile
from collections.abc import AsyncIterator
from typing import Any, Literal
from urllib.parse import quote

from fastapi import Response
from fastapi.responses import HTMLResponse, StreamingResponse
lazy from pydicom import Dataset

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.export.identity import format_file_name
from srrl_app.export.report import Report
from srrl_app.export.search_text import describe_search
from srrl_app.export.signing import is_draft
from srrl_app.protocol import responses
from srrl_app.protocol.nrrd import Chunk
from srrl_app.scan.base import Scan
from srrl_app.server.errors import create_json_response
from srrl_app.server.inference import ScoredRequest
from srrl_app.server.schemas import StoredInstance
from srrl_app.server.service import Service
lazy from srrl_app.export.dicom.objects import build_dicom_objects, get_file_name
lazy from srrl_app.export.pdf.document import render_pdf
lazy from srrl_app.export.summary import render_summary_html

Output = Literal["json", "image", "all", "dicom_seg"]
_SUMMARY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def build_infer_response(output: Output, service: Service, scored: ScoredRequest) -> Response:
    if output == "image":
        results, scan = scored.report.results, scored.require_scan()
        mask = responses.build_mask_file(scored.params, results, scan)
        return _stream_chunks("application/octet-stream", mask.chunks, format_attachment(mask.name))
    if output == "dicom_seg":
        for dataset in _build_datasets(service, scored):
            if dataset.Modality == "SEG":
                headers = format_attachment(_format_report_name(scored.report, "nodules.dcm"))
                return Response(_encode_dataset(dataset), 200, headers, "application/dicom")
        message = "There is no outline: the model found no nodule."
        if search := scored.report.search:
            outcome = describe_search(len(search.results), search.coverage_warning)
            message = f"There is no outline. {outcome}"
        raise SrrlError(ErrorCode.NO_OUTLINE, message)
    body = responses.build_json_response(scored.report, scored.params.include_outlines)
    if output == "json" or scored.scan is None:
        return create_json_response(body)
    file = responses.build_result_file(scored.params, scored.report, scored.scan)
    return _stream_chunks(*responses.encode_multipart_response(body, file), headers={})


def build_summary_response(service: Service, scored: ScoredRequest) -> Response:
    page = render_summary_html(scored.report, scored.scan, scored.prior)
    return HTMLResponse(page, headers={"Content-Security-Policy": _SUMMARY_POLICY})


def build_export_response(service: Service, scored: ScoredRequest) -> Response:
    body = responses.build_json_response(scored.report, scored.params.include_outlines)
    return _deliver_datasets(service, scored.report, _build_datasets(service, scored), body)


def build_read_export_response(
    service: Service, report: Report, scan: Scan, prior: Scan | None
) -> Response:
    return _deliver_datasets(service, report, build_dicom_objects(report, scan, prior), {})


def build_pdf_response(report: Report, scan: Scan, prior: Scan | None) -> Response:
    headers = format_attachment(_format_report_name(report, "report.pdf"), "inline")
    headers["Cache-Control"] = "no-store"  # the URL stays the same when the read changes
    return Response(render_pdf(report, scan, prior), 200, headers, "application/pdf")


def format_attachment(file_name: str, disposition: str = "attachment") -> dict[str, str]:
    """Return the header with an ASCII name and, if that differs, the exact one (RFC 6266)."""
    letters = (c for c in unicodedata.normalize("NFKD", file_name) if not unicodedata.combining(c))
    ascii_name = re.sub(r"[^\w .-]+", "_", "".join(letters), flags=re.ASCII)
    ascii_name = re.sub(r"^[_-]{2,}", "", ascii_name)  # a name with no Latin letter
    value = f'{disposition}; filename="{ascii_name}"'
    if ascii_name != file_name:
        value += f"; filename*=UTF-8''{quote(file_name, safe='')}"
    return {"Content-Disposition": value}


def _format_report_name(report: Report, suffix: str) -> str:
    return format_file_name(report.metadata, f"draft-{suffix}" if is_draft(report) else suffix)


def _deliver_datasets(
    service: Service, report: Report, datasets: list[Dataset], body: dict[str, Any]
) -> Response:
    """Store `datasets` and list them in `body` or, without an archive, return them in a zip."""
    if service.studies.repository.store_datasets(datasets):
        stored = [
            StoredInstance(
                modality=dataset.Modality,
                study_uid=dataset.StudyInstanceUID,
                series_uid=dataset.SeriesInstanceUID,
                instance_uid=dataset.SOPInstanceUID,
            )
            for dataset in datasets
        ]
        return create_json_response(body | {"stored": stored})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zip_file:
        for dataset in datasets:
            zip_file.writestr(get_file_name(dataset), _encode_dataset(dataset))
    headers = format_attachment(_format_report_name(report, "nodules-dicom.zip"))
    return Response(buffer.getvalue(), 200, headers, "application/zip")


def _stream_chunks(media_type: str, chunks: list[Chunk], headers: dict[str, str]) -> Response:
    """Joined chunks can take 500 MB, and stock Slicer corrupts a body without Content-Length."""

    async def iter_chunks() -> AsyncIterator[Chunk]:
        for chunk in chunks:
            yield chunk

    headers["Content-Length"] = str(sum(map(len, chunks)))
    return StreamingResponse(iter_chunks(), headers=headers, media_type=media_type)


def _build_datasets(service: Service, scored: ScoredRequest) -> list[Dataset]:
    scan = scored.require_scan()
    reports = service.studies.find_reports([scan, scored.prior])
    return build_dicom_objects(scored.report, scan, scored.prior, reports)


def _encode_dataset(dataset: Dataset) -> bytes:
    dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()
