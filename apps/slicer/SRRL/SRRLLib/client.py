"""The HTTP client. It follows no redirect and uses no proxy, so scans reach only `Client.url`."""

from __future__ import annotations

import http.client
import json
import ssl
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Union
from urllib.parse import urlencode, urlsplit

Chunks = list[Union[bytes, memoryview]]  # a body in parts, so that voxels are not copied

TIMEOUT_SECONDS = 60
_REJECTION_STATUSES = (404, 409, 413, 422)


class ClientError(Exception):
    """A failure whose message is shown to the reader. The other values are the server's, if any."""

    def __init__(
        self,
        message: str,
        status: int | None = None,
        code: str | None = None,
        fields: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.fields = status, code, fields or {}

    @property
    def is_rejection(self) -> bool:
        """True if the server refused the request's content, so that a retry would fail too."""
        return self.code is not None and self.status in _REJECTION_STATUSES


class Response(NamedTuple):
    content: bytes
    content_type: str
    file_name: str  # from Content-Disposition, or empty


@dataclass(frozen=True)
class Client:
    url: str
    token: str = field(default="", repr=False)
    ca_file: str = ""  # replaces the system's certificate authorities
    timeout_seconds: float = TIMEOUT_SECONDS

    def send_request(
        self,
        method: str,
        route: str,
        query: dict[str, Any] | None = None,
        document: dict[str, Any] | None = None,
        nrrd: Chunks | None = None,
    ) -> Response:
        """The body is `document` as JSON, or `nrrd` as the form field `files`."""
        headers = {"Authorization": f"Bearer {self.token.strip()}"} if self.token.strip() else {}
        body = None
        if document is not None:
            headers["Content-Type"], body = "application/json", json.dumps(document).encode()
        elif nrrd is not None:
            headers["Content-Type"], body = _encode_form(nrrd)
            headers["Content-Length"] = str(sum(map(len, body)))
        try:
            connection, path_prefix = self._create_connection()
            with closing(connection):
                target = f"{path_prefix}{route}?{urlencode(query or {})}".rstrip("?")
                connection.request(method, target, body, headers)
                response = connection.getresponse()
                status, content = response.status, response.read()
        except ssl.SSLCertVerificationError as error:
            raise ClientError(
                f"The server's certificate is not trusted ({error.verify_message}). "
                "Check the address, or select the certificate authority's PEM file."
            ) from None
        except (OSError, http.client.HTTPException) as error:
            raise ClientError(
                f"No response from {self.url} ({error}). Check that `srrl serve` is running."
            ) from None
        except ValueError:  # its message could contain the token
            raise ClientError("The address or the token contains an invalid character.") from None
        if status != 200:
            raise _parse_error(status, content)
        file_name = response.headers.get_filename("")
        return Response(content, response.headers.get_content_type(), file_name)

    def request_json(self, method: str, route: str, **options: Any) -> Any:
        try:
            return json.loads(self.send_request(method, route, **options).content)
        except ValueError:
            raise ClientError(f"{self.url} is not an SRRL server. Check the address.") from None

    def _create_connection(self) -> tuple[http.client.HTTPConnection, str]:
        url = urlsplit(self.url.strip())
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ClientError("Enter a complete URL, such as http://127.0.0.1:8000.")
        path_prefix, timeout = url.path.rstrip("/"), self.timeout_seconds
        if url.scheme == "http":
            return http.client.HTTPConnection(url.netloc, timeout=timeout), path_prefix
        try:
            tls = ssl.create_default_context(cafile=self.ca_file or None)
        except OSError as error:
            raise ClientError(f"{self.ca_file} is not a PEM certificate file ({error}).") from None
        return http.client.HTTPSConnection(url.netloc, timeout=timeout, context=tls), path_prefix


def _encode_form(nrrd: Chunks) -> tuple[str, Chunks]:
    boundary = uuid.uuid4().hex
    disposition = 'Content-Disposition: form-data; name="files"; filename="scan.nrrd"'
    header, footer = f"--{boundary}\r\n{disposition}\r\n\r\n", f"\r\n--{boundary}--\r\n"
    body = [header.encode(), *nrrd, footer.encode()]
    return f"multipart/form-data; boundary={boundary}", body


def _parse_error(status: int, content: bytes) -> ClientError:
    if status == 401:
        return ClientError("The token is missing or incorrect. Enter it and press Connect.")
    try:
        body = json.loads(content)
        # The stock MONAI Label server sends only `detail`.
        message = str(body.get("display") or body["detail"])
        return ClientError(message, status, body.get("code"), body.get("fields"))
    except (ValueError, LookupError, AttributeError):
        return ClientError(f"The server responded with HTTP {status}. Check the address.")
