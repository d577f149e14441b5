"""Exchange the server's token for an access token: for stock Slicer, and in a browser."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import SecretStr

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.server.authentication import ACCESS_TOKEN_TTL_SECONDS
from srrl_app.server.forms import read_form
from srrl_app.server.schemas import ResponseModel, describe_form
from srrl_app.server.service import Service, ServiceDependency

router = APIRouter(tags=["Login"])

_FORM = describe_form("application/x-www-form-urlencoded", username=str, password=SecretStr)
_INVALID_TOKEN_MESSAGE = "The token is invalid. Get it from the server's administrator."
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Log in to SRRL</title>
<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
<style>
  :root { color-scheme: dark; font: 16px system-ui }
  form { display: grid; gap: .8em; width: 22em; margin: 25vh auto }
  input, button { font: inherit; padding: .5em }
</style>
<form method="post">
  <h1>SRRL</h1>
  <label for="token">The server's token</label>
  <input id="token" name="password" type="password" required autofocus>
  %s<button>Log in</button>
</form>
</html>"""


class AuthStatus(ResponseModel):
    enabled: bool


class AccessToken(ResponseModel):
    token_type: str = "Bearer"
    access_token: str
    expires_in: int = ACCESS_TOKEN_TTL_SECONDS


class TokenStatus(ResponseModel):
    valid: bool = True


@router.get("/auth/", summary="Whether a login is required")
async def get_auth_status(service: ServiceDependency) -> AuthStatus:
    return AuthStatus(enabled=service.settings.token is not None)


@router.post("/auth/token", summary="Issue an access token", openapi_extra=_FORM)
async def issue_access_token(request: Request, service: ServiceDependency) -> AccessToken:
    """`password` is the server's token, and `username` is ignored."""
    if not await _has_valid_password(request, service):
        raise SrrlError(ErrorCode.BAD_LOGIN, _INVALID_TOKEN_MESSAGE)
    return AccessToken(access_token=service.authenticator.issue_access_token())


@router.get("/auth/token/valid", summary="Whether the client is logged in")
async def get_token_status() -> TokenStatus:
    return TokenStatus()  # AccessMiddleware has rejected every other client


@router.get("/login", include_in_schema=False)
async def get_login_page() -> Response:
    return HTMLResponse(_PAGE % "")


@router.post("/login", include_in_schema=False)
async def log_in(request: Request, service: ServiceDependency, next: str = "/") -> Response:
    if not await _has_valid_password(request, service):
        return HTMLResponse(_PAGE % f'<p role="alert">{_INVALID_TOKEN_MESSAGE}</p>', 401)
    is_same_origin = re.fullmatch(r"/(?![/\\])[!-~]*", next)
    response = RedirectResponse(next if is_same_origin else "/", 303)
    # Origin says https even behind a proxy that terminates TLS.
    is_secure = request.headers.get("origin", request.url.scheme).startswith("https")
    name, value = service.authenticator.cookie_name, service.authenticator.issue_access_token()
    response.set_cookie(name, value, secure=is_secure, httponly=True, samesite="lax")
    return response


async def _has_valid_password(request: Request, service: Service) -> bool:
    async with read_form(request, service.limits) as form:
        return service.authenticator.is_server_token(form.get_text("password"))
