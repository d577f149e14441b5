"""Score or detect nodules, and return the results, a summary page or DICOM objects."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request, Response

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.protocol.responses import APP_NAME, DETECTOR_NAME, list_tasks
from srrl_app.server import responses
from srrl_app.server.inference import ScoringHandler
from srrl_app.server.schemas import (
    PARAMS_TABLE,
    SCORING_FORM,
    SEARCH_FORM,
    SEARCH_PARAMS_TABLE,
    ScoringResponse,
    SearchResponse,
)
from srrl_app.server.service import ServiceDependency

router = APIRouter(tags=["Scoring"])
_post = partial(router.post, openapi_extra=SCORING_FORM)


_MODEL_NAMES = [APP_NAME, DETECTOR_NAME]


async def _create_handler(
    request: Request,
    service: ServiceDependency,
    model: Annotated[str, Path(examples=[APP_NAME], json_schema_extra={"enum": [*_MODEL_NAMES]})],
    image: Annotated[str | None, Query(description="A series UID, or a volume file's stem")] = None,
    session_id: Annotated[str, Query(description="From `PUT /session/`")] = "",
) -> ScoringHandler:
    if model not in _MODEL_NAMES:
        names = ", ".join(list_tasks(service.scorer))
        raise SrrlError(ErrorCode.UNKNOWN_MODEL, f"This server's models are: {names}.")
    return ScoringHandler(request, service, image, session_id, is_search=model == DETECTOR_NAME)


def _describe_response(model: Any, *media_types: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"model": model, "content": {name: {} for name in media_types}}}


_FILE_MEDIA_TYPES = "multipart/form-data", "application/octet-stream", "application/dicom"
Handler = Annotated[ScoringHandler, Depends(_create_handler)]
_OUTPUT_QUERY = Query(
    description="`json`: the results. `image`: the mask as NRRD. `all`: both, as multipart, or "
    "JSON if there is no scan. `dicom_seg`: a DICOM SEG.",
    openapi_examples={"json": {"value": "json"}},
)


@_post(
    "/infer/{model}",
    description="Select a scan by `session_id`, `file` or `image`, and give `points_lps`. With a "
    "long axis and no scan, only the given values are scored. Every key of `params` is optional, "
    f"and unknown keys are ignored. The model `{DETECTOR_NAME}` searches, as `/detect/srrl` does."
    f"\n\n{PARAMS_TABLE}",
    responses=_describe_response(ScoringResponse | SearchResponse, *_FILE_MEDIA_TYPES),
)
async def score_nodules(
    handler: Handler, output: Annotated[responses.Output, _OUTPUT_QUERY] = "all"
) -> Response:
    build_response = partial(responses.build_infer_response, output)
    return await handler.handle_request(build_response, is_fast=output != "dicom_seg")


@router.post(
    "/detect/{model}",
    description="Search a scan, and score each candidate as a click. `nodules` has the candidates, "
    "the most important first. They are unreviewed, `exam` is a draft, and no candidates is not a "
    f"clear scan: display `search.display`.\n\n{SEARCH_PARAMS_TABLE}",
    responses=_describe_response(SearchResponse, *_FILE_MEDIA_TYPES),
    openapi_extra=SEARCH_FORM,
)
async def detect_nodules(
    handler: Handler, output: Annotated[responses.Output, _OUTPUT_QUERY] = "json"
) -> Response:
    build_response = partial(responses.build_infer_response, output)
    return await replace(handler, is_search=True).handle_request(build_response)


@_post("/report/{model}", response_class=Response, responses={200: {"content": {"text/html": {}}}})
async def render_summary(handler: Handler) -> Response:
    """Score as `/infer/srrl` does, and return a one-page summary."""
    return await handler.handle_request(responses.build_summary_response)


@_post(
    "/export/{model}",
    responses=_describe_response(ScoringResponse | SearchResponse, "application/zip"),
)
async def export_dicom(handler: Handler) -> Response:
    """Score as `/infer/srrl` does. A SEG and Structured Reports go to the archive, or in a zip."""
    return await handler.handle_request(responses.build_export_response)
