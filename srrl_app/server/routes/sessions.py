"""Upload a scan once, and score it in many requests."""

import asyncio
from typing import Annotated, TypedDict

from fastapi import APIRouter, Query, Request

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.server.forms import Form
from srrl_app.server.schemas import EmptyObject, ScanFile, describe_form
from srrl_app.server.service import ServiceDependency
from srrl_app.server.uploads import Upload, get_client_host

router = APIRouter(tags=["Sessions"])


class SessionInfo(TypedDict):
    name: str
    create_ts: int
    last_access_ts: int
    expiry: int


class Session(TypedDict):
    session_id: str
    session_info: SessionInfo


@router.put("/session/", openapi_extra=describe_form(files=list[ScanFile]))
async def create_session(
    request: Request,
    service: ServiceDependency,
    expiry: Annotated[int, Query(ge=0, description="Idle seconds; 0 selects the maximum")] = 0,
    series: Annotated[str, Query(description="Its UID or number, if there are several")] = "",
) -> Session:
    """`files` is one scan, or the slices of a DICOM series."""
    uploads, max_ttl_seconds = service.uploads, service.limits.keep_seconds

    def store_session(form: Form) -> Upload:
        ttl_seconds = min(expiry or max_ttl_seconds, max_ttl_seconds)
        upload = Upload.from_form(form, "files", ttl_seconds, series or None)
        service.prefetcher.prefetch_scan(uploads.store_upload(upload))
        return upload

    try:
        upload = await service.process_form(request, "files", store_session)
    except Exception:
        # Stock Slicer now sends only the volume's name, which an earlier patient's may share.
        host = get_client_host(request)
        await asyncio.to_thread(uploads.remove_uploads, lambda upload: upload.named_by == host)
        raise
    if await request.is_disconnected():  # no client will receive the id
        await asyncio.to_thread(uploads.remove_upload, upload.id)
    return Session(session_id=upload.id, session_info=_describe_session(upload))


@router.get("/session/{session_id}")
async def get_session(service: ServiceDependency, session_id: str) -> SessionInfo | EmptyObject:
    """An expired session is `{}`. Stock Slicer then uploads again, whereas a 404 would stop it."""
    upload = service.uploads.find_upload(session_id)
    return _describe_session(upload) if upload else {}


@router.delete("/session/{session_id}")
async def delete_session(service: ServiceDependency, session_id: str) -> SessionInfo:
    if (upload := service.uploads.find_upload(session_id)) is None:
        raise SrrlError(ErrorCode.UNKNOWN_SESSION, "The session has expired or is unknown.")
    await asyncio.to_thread(service.uploads.remove_upload, upload.id)
    return _describe_session(upload)


def _describe_session(upload: Upload) -> SessionInfo:
    return SessionInfo(
        name=upload.id,
        create_ts=int(upload.created_at),
        last_access_ts=int(upload.used_at),
        expiry=upload.ttl_seconds,
    )
