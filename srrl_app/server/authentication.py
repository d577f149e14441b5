"""Check the server's token, and the access tokens that are issued in exchange for it."""

import hashlib
import secrets

from itsdangerous import TimestampSigner
from starlette.requests import Request

from srrl_app.server.settings import Settings

ACCESS_TOKEN_TTL_SECONDS = 12 * 3600


class Authenticator:
    def __init__(self, settings: Settings) -> None:
        self._token = settings.token
        # A login outlasts a restart and ends with the token. scrypt keeps a stolen cookie from
        # revealing that token.
        key = secrets.token_bytes()
        if settings.token:
            key = hashlib.scrypt(settings.token.encode(), salt=b"srrl login", n=2**14, r=8, p=1)
        self._signer = TimestampSigner(key, digest_method=hashlib.sha256)
        # Cookies ignore ports, so two servers on one host need different names.
        self.cookie_name = f"srrl_login_{settings.port}"

    def is_server_token(self, text: str) -> bool:
        token = self._token
        return token is not None and secrets.compare_digest(text.strip().encode(), token.encode())

    def issue_access_token(self) -> str:
        return self._signer.sign("srrl").decode()

    def is_authenticated(self, request: Request) -> bool:
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        is_bearer = scheme.lower() == "bearer"
        if self._token is None or (is_bearer and self.is_server_token(credential)):
            return True
        access_token = credential if is_bearer else request.cookies.get(self.cookie_name, "")
        return self._signer.validate(access_token, ACCESS_TOKEN_TTL_SECONDS)
