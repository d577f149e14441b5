"""Forward a viewer's DICOMweb reads to the archive, with credentials that stay on the server."""

import re

from fastapi import Request, Response

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.repository.dicomweb import transport
from srrl_app.repository.dicomweb.archive import DicomWebRepository

_TIMEOUT_SECONDS = 120  # the metadata of a large study is slow to assemble
# Searches, metadata and single instances; a whole study would have to fit in memory. No segment
# starts with a dot, which prevents path traversal into the archive's other APIs.
_ALLOWED_PATH = re.compile(
    r"studies(/{0}(/series/{0})?/(series|metadata|instances(/{0})*))?".format(r"\w[\w.,-]*"),
    re.ASCII,
)


def forward_request(archive: DicomWebRepository, path: str, request: Request) -> Response:
    if not _ALLOWED_PATH.fullmatch(path):
        message = "Only searches, metadata and single instances are forwarded to the archive."
        raise SrrlError(ErrorCode.UNKNOWN_IMAGE, message)
    with transport.translate_archive_errors():
        response = archive.session.get(
            f"{archive.url}/{path}",
            params=request.query_params.multi_items(),
            headers={"Accept": request.headers.get("accept", "*/*")},
            timeout=_TIMEOUT_SECONDS,
            allow_redirects=False,
        )
    if response.status_code >= 300:
        raise transport.build_status_error(response.status_code)
    content = response.content
    content_type = response.headers.get("content-type", "application/octet-stream")
    if content_type.startswith(("application/json", "application/dicom+json")):
        # Bulk data URIs point to the archive, to which the browser has no access.
        proxy_root = request.url.path.removesuffix(path)
        content = content.replace(f'"{archive.url}/'.encode(), f'"{proxy_root}'.encode())
    # The sandbox prevents HTML from the archive from running scripts on this origin.
    headers = {"Content-Type": content_type, "Content-Security-Policy": "sandbox"}
    return Response(content, response.status_code, headers)
