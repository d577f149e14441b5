"""The checks before every route: Host, Origin and authentication."""

import ipaddress
import re
import socket
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.server.authentication import Authenticator
from srrl_app.server.errors import create_error_response
from srrl_app.server.settings import Settings, is_loopback

_PUBLIC_PATHS = {"/health", "/auth/", "/auth/token", "/login"}
_HOST_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")


class AccessMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings, authenticator: Authenticator) -> None:
        self._app, self._authenticator = app, authenticator
        self._origins = settings.allowed_origins
        self._is_loopback = is_loopback(settings.host)
        own_names = () if self._is_loopback else (settings.host, socket.gethostname())
        self._host_names = {name.lower() for name in (*own_names, *settings.allowed_hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        rejection = self._build_rejection(Request(scope)) if scope["type"] == "http" else None
        await (rejection or self._app)(scope, receive, send)

    def _build_rejection(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        if not self._is_allowed_host(host):
            message = "The Host header is not an allowed name. Add it with --allow-host."
            return create_error_response(request, SrrlError(ErrorCode.BAD_HOST, message))
        if not self._is_allowed_origin(request, host):
            message = "The request is from another origin. Allow it with --allow-origin."
            return create_error_response(request, SrrlError(ErrorCode.BAD_ORIGIN, message))
        if request.scope["path"] in _PUBLIC_PATHS or self._authenticator.is_authenticated(request):
            return None
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            relative_url = request.url.replace(scheme="", netloc="")
            return RedirectResponse(f"/login?{urlencode({'next': relative_url})}", 303)
        message = "Log in, or send the server's token as 'Authorization: Bearer TOKEN'."
        return create_error_response(request, SrrlError(ErrorCode.LOGIN_REQUIRED, message))

    def _is_allowed_host(self, host: str) -> bool:
        """DNS rebinding can point any name at this server, but not an IP address."""
        if (match := _HOST_PATTERN.fullmatch(host)) is None:
            return False
        name = match[1] or match[2]
        if name in self._host_names or is_loopback(name):
            return True
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return False
        return not self._is_loopback

    def _is_allowed_origin(self, request: Request, host: str) -> bool:
        if origin := request.headers.get("origin"):
            return origin.lower() in (f"http://{host}", f"https://{host}", *self._origins)
        # Images, scripts and frames send no Origin. Navigation, as from a worklist, is allowed.
        if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
        return True
