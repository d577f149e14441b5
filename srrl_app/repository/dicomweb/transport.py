"""An HTTP session with bounded response time and size, and the translation of its errors."""

import io
import logging
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, override

import requests
import retrying
import urllib3

from srrl_app.errors import ErrorCode, SrrlError

MAX_CONCURRENT_REQUESTS = 6
MAX_RESPONSE_BYTES = 2 * 2**30
_MIN_BYTES_PER_SECOND = 50_000  # a slower response times out
_CHUNK_BYTES = 2**20
_URL_HINT = "Verify that --studies is the DICOMweb base URL"

# Its warnings contain URLs and the archive's messages, which can identify a patient.
logging.getLogger("dicomweb_client").setLevel(logging.CRITICAL)


def create_archive_session(url: str) -> requests.Session:
    session = requests.Session()
    # Read proxies and certificates once: each lookup costs as much as retrieving a slice.
    settings = session.merge_environment_settings(url, {}, None, None, None)
    session.proxies, session.verify = dict(settings["proxies"]), settings["verify"]
    session.trust_env = False
    session.headers["Accept-Encoding"] = "identity"  # compression is slower than the transfer
    for scheme in ("http://", "https://"):
        session.mount(scheme, _BufferingAdapter())
    return session


class _BufferingAdapter(requests.adapters.HTTPAdapter):
    def __init__(self) -> None:
        super().__init__(pool_maxsize=4 * MAX_CONCURRENT_REQUESTS)
        # The chain and the host name are verified. Strict mode would also reject a private
        # authority that has no keyUsage extension, which is what `openssl req -x509` creates.
        self._tls_context = urllib3.util.create_urllib3_context()
        self._tls_context.verify_flags &= ~ssl.VERIFY_X509_STRICT

    @override
    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool_options = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, pool_options | {"ssl_context": self._tls_context}

    def send(self, request: requests.PreparedRequest, *_: Any, **options: Any) -> requests.Response:
        request.headers.pop("Host", None)  # dicomweb-client omits the port from it
        try:
            response = super().send(request, **options)
        except requests.ConnectionError as error:  # the archive may have closed an idle connection
            if request.method != "GET" or isinstance(error, requests.Timeout):
                raise
            response = super().send(request, **options)
        with response:
            deadline, body = time.monotonic() + options["timeout"], io.BytesIO()
            if response.status_code == 206:  # dicomweb-client treats it as success
                raise requests.HTTPError(response=response)
            while chunk := response.raw.read1(_CHUNK_BYTES, decode_content=True):
                body.write(chunk)
                if time.monotonic() > deadline + body.tell() / _MIN_BYTES_PER_SECOND:
                    raise requests.Timeout
                if body.tell() > MAX_RESPONSE_BYTES:
                    message = f"The DICOMweb response exceeds {MAX_RESPONSE_BYTES // 2**30} GiB."
                    raise SrrlError(ErrorCode.TOO_LARGE, message, max_bytes=MAX_RESPONSE_BYTES)
        body.seek(0)
        response.raw = body
        return response


@contextmanager
def translate_archive_errors() -> Iterator[None]:
    """Raise any exception as an `SrrlError` without the URL, which can identify a patient."""
    try:
        yield
    except SrrlError:
        raise
    except retrying.RetryError as error:
        raise build_status_error(error.last_attempt.value.status_code) from error
    except requests.HTTPError as error:
        raise build_status_error(get_status_code(error)) from error
    except (requests.Timeout, urllib3.exceptions.TimeoutError) as error:
        message = "The request to the DICOMweb archive timed out. Try again later."
        raise SrrlError(ErrorCode.ARCHIVE_TIMEOUT, message) from error
    except requests.exceptions.SSLError as error:
        message = "The archive's TLS certificate is not trusted. Set REQUESTS_CA_BUNDLE to its CA."
        raise SrrlError(ErrorCode.ARCHIVE_UNREACHABLE, message, cause="tls") from error
    except requests.ConnectionError as error:
        message = f"Cannot connect to the archive. {_URL_HINT}, and that the archive is running."
        raise SrrlError(ErrorCode.ARCHIVE_UNREACHABLE, message, cause="connection") from error
    except urllib3.exceptions.ProtocolError as error:
        raise build_partial_error("the connection was closed") from error
    except Exception as error:  # dicomweb-client and pydicom raise many types on a bad response
        message = f"The archive's response is incomplete or is not DICOMweb. {_URL_HINT}."
        raise SrrlError(ErrorCode.ARCHIVE_ERROR, message) from error


def get_status_code(error: requests.HTTPError) -> int:
    assert error.response is not None
    return error.response.status_code


def build_status_error(status: int) -> SrrlError:
    if status in (206, 406, 410):
        return build_partial_error(f"HTTP {status}", http_status=status)
    if status in (401, 403):
        code, hint = ErrorCode.ARCHIVE_LOGIN, "Verify the archive's token or password"
    else:
        code, hint = ErrorCode.ARCHIVE_ERROR, f"{_URL_HINT}, and that the archive has the series"
    message = f"DICOMweb request failed with HTTP {status}. {hint}."
    return SrrlError(code, message, http_status=status)


def build_partial_error(cause: str, **fields: int) -> SrrlError:
    message = f"Incomplete DICOMweb response: {cause}. Retry when the archive has the whole series."
    return SrrlError(ErrorCode.ARCHIVE_PARTIAL, message, **fields)
