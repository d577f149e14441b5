"""The HTTP status and the JSON body of an error."""

import json
from http import HTTPStatus
from typing import Any, Literal, TypedDict

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.export.formatting import replace_names_with_labels

ARCHIVE_ERROR_CODES = {code for code in ErrorCode if code.name.startswith("ARCHIVE_")}
_STATUS_BY_CODE = dict.fromkeys(ARCHIVE_ERROR_CODES, 424) | {
    ErrorCode.BAD_HOST: 400,
    ErrorCode.LOGIN_REQUIRED: 401,
    ErrorCode.BAD_LOGIN: 401,
    ErrorCode.BAD_ORIGIN: 403,
    ErrorCode.UNKNOWN_IMAGE: 404,
    ErrorCode.UNKNOWN_MODEL: 404,
    ErrorCode.UNKNOWN_SESSION: 404,
    ErrorCode.UNKNOWN_READ: 404,
    ErrorCode.NOT_TRAINING: 404,
    ErrorCode.STALLED: 408,
    ErrorCode.NAME_TAKEN: 409,
    ErrorCode.READ_IS_SIGNED: 409,
    ErrorCode.SERIES_IN_USE: 409,
    ErrorCode.STALE_REVISION: 409,
    ErrorCode.TOO_LARGE: 413,
    ErrorCode.NOT_A_FORM: 415,
    ErrorCode.BUSY: 429,
    ErrorCode.INTERNAL_ERROR: 500,
    ErrorCode.BAD_DATA_DIRECTORY: 503,
    ErrorCode.NEWER_DATABASE: 503,
    ErrorCode.READ_NOT_SAVED: 507,
}
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class ErrorBody(TypedDict):
    """`display` is `detail` with the labels of a form in place of field names."""

    detail: str
    code: ErrorCode | Literal["method_not_allowed"]
    fields: dict[str, Any]
    display: str


def create_json_response(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(content, allow_nan=False), status, headers, "application/json")


def get_http_status(error: SrrlError) -> int:
    return _STATUS_BY_CODE.get(error.code, 422)


def create_error_response(request: Request, error: SrrlError) -> Response:
    request.state.error_code = error.code
    status, display = get_http_status(error), replace_names_with_labels(str(error))
    body = ErrorBody(detail=str(error), code=error.code, fields=error.fields, display=display)
    return create_json_response(body, status, _HEADERS_BY_STATUS.get(status))


def register_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(SrrlError)
    async def handle_srrl_error(request: Request, error: SrrlError) -> Response:
        return create_error_response(request, error)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        causes = {item["loc"][-1]: item["msg"] for item in error.errors()}
        message = " ".join(f"{name}: {cause}." for name, cause in causes.items())
        bad_request = SrrlError(ErrorCode.BAD_REQUEST, message, names=list(causes))
        return create_error_response(request, bad_request)

    @app.exception_handler(HTTPException)
    async def handle_http_exception(request: Request, error: HTTPException) -> Response:
        code = HTTPStatus(error.status_code).name.lower()
        body = {"detail": error.detail, "code": code, "fields": {}, "display": error.detail}
        return create_json_response(body, error.status_code, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnect(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=499)  # nginx's "client closed request"; only logged
