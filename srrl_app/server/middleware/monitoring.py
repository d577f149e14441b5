"""The outermost middleware, through which every response and unhandled exception passes."""

import secrets
import time
from http import HTTPMethod

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.server.errors import create_error_response
from srrl_app.server.logs import log_exception, logger
from srrl_app.server.metrics import Metrics

_DEFAULT_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "SAMEORIGIN",
}


class MonitoringMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request_id = scope.setdefault("state", {})["request_id"] = secrets.token_hex(8)
        start_time, status = time.perf_counter(), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                headers["X-Request-ID"] = request_id
                for name, value in _DEFAULT_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except Exception as exception:
            log_exception(f"request={request_id}", exception)
            if not status:
                detail = f"Internal error. The server's log has the traceback under {request_id}."
                error = SrrlError(ErrorCode.INTERNAL_ERROR, detail, request_id=request_id)
                response = create_error_response(Request(scope), error)
                await response(scope, receive, send_with_headers)
        finally:
            self._record_request(scope, status, time.perf_counter() - start_time)

    def _record_request(self, scope: Scope, status: int, seconds: float) -> None:
        # The route's pattern, since the path and the query identify a patient's series.
        route, state = getattr(scope.get("route"), "path", "other"), scope["state"]
        self._metrics.requests.labels(route, status).inc()
        self._metrics.latency.labels(route).observe(seconds)
        method = scope["method"] if scope["method"] in HTTPMethod else "other"
        if method != "GET" or status >= 400:
            values = method, route, status, state.get("error_code", "-"), seconds * 1000
            logger.info("request=%s %s %s status=%d code=%s ms=%.0f", state["request_id"], *values)
