"""List the worklist, and queue series for a search."""

from functools import partial
from typing import Annotated, Any, Self, TypedDict

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, TypeAdapter, ValidationError, model_validator

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.server.forms import read_body
from srrl_app.server.service import ServiceDependency
from srrl_app.server.worklist.rows import SORT_KEYS
from srrl_app.server.worklist.worklist import WorklistPage

router = APIRouter(tags=["Worklist"], prefix="/worklist")
_JSON_ADAPTER: TypeAdapter[Any] = TypeAdapter(Any)

_BODY_HINT = 'Send the JSON {"ids": [ID, ...]} or {"all": true}.'


class QueueRequest(BaseModel, extra="forbid", strict=True):
    ids: list[str] | None = Field(None, description="Series UIDs, or names of volume files")
    all: bool = Field(False, description="Every series that is unqueued or has failed")

    @model_validator(mode="after")
    def require_one_selection(self) -> Self:
        if (self.ids is not None) == self.all:
            raise ValueError("Give either ids or all.")
        return self


class QueueResponse(TypedDict):
    queued: list[str]


_QUEUE_CONTENT = {"application/json": {"schema": QueueRequest.model_json_schema()}}


@router.get("/", summary="The series to read, with their status", response_model=WorklistPage)
async def get_worklist(
    request: Request,
    service: ServiceDependency,
    search: Annotated[str, Query(max_length=256, description="Words that a row contains")] = "",
    sort: Annotated[
        str, Query(pattern=f"^-?({'|'.join(SORT_KEYS)})$", description="A leading - reverses it")
    ] = "-study_date",
    limit: Annotated[int | None, Query(ge=1, le=2**31, description="Rows in each list")] = None,
) -> Response:
    def build_response() -> Response:
        page = service.worklist.build_page(search, sort, limit, service.dicom_node.get_delivery)
        return Response(_JSON_ADAPTER.dump_json(page), media_type="application/json")

    # It takes no request slot, because a viewer's polling must not suspend the worker.
    return await service.executors.worklist.run_job(request, build_response)


@router.post(
    "/",
    summary="Queue series for a search",
    status_code=202,
    openapi_extra={"requestBody": {"required": True, "content": _QUEUE_CONTENT}},
)
async def queue_series(request: Request, service: ServiceDependency) -> QueueResponse:
    """If any id is unknown, nothing is queued."""
    with service.executors.reserve_slot():
        content = await read_body(request, service.limits.text_bytes, service.limits)
        try:
            body = QueueRequest.model_validate_json(content)
        except ValidationError:
            raise SrrlError(ErrorCode.BAD_REQUEST, _BODY_HINT) from None
        job = partial(service.worklist.queue_series, body.ids)
        return QueueResponse(queued=await service.executors.slow.run_job(request, job))
