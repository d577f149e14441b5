"""Select the DICOMweb service: local files, or an archive together with the received series."""

import json
from typing import Any

from fastapi import APIRouter, Request, Response

from srrl_app.errors import SrrlError
from srrl_app.receiver.repository import ReceivedRepository
from srrl_app.repository.base import EmptyRepository
from srrl_app.repository.dicomweb.archive import DicomWebRepository
from srrl_app.repository.dicomweb.transport import translate_archive_errors
from srrl_app.server.dicomweb.directory import DirectoryService, create_directory_router
from srrl_app.server.dicomweb.proxy import forward_request
from srrl_app.server.studies import Studies

_STUDY_UID_TAG, _SERIES_UID_TAG = "0020000D", "0020000E"
_PARTIAL_WARNING = '299 srrl "The archive did not respond, so only received series are listed"'


def create_dicomweb_router(studies: Studies) -> APIRouter:
    archive = studies.configured_repository
    if not isinstance(archive, DicomWebRepository):
        return create_directory_router(studies.repository)
    router = APIRouter()
    local = DirectoryService(ReceivedRepository(studies.received, EmptyRepository()))

    def merge_lists(received: Response, uid_tag: str, path: str, request: Request) -> Response:
        """The received items come first, and replace the archive's with the same UID."""
        if not (items := json.loads(bytes(received.body))):
            return forward_request(archive, path, request)
        uids, headers = {_get_uid(item, uid_tag) for item in items}, {}
        if request.query_params.get("offset", "0") != "0":
            items = []
        try:
            body = bytes(forward_request(archive, path, request).body)
            with translate_archive_errors():
                items += [i for i in json.loads(body or "[]") if _get_uid(i, uid_tag) not in uids]
        except SrrlError as error:  # a received series stays viewable while the archive is down
            if error.fields.get("http_status") != 404:
                headers["Warning"] = _PARTIAL_WARNING
        return Response(json.dumps(items), 200, headers, "application/dicom+json")

    @router.get("/{path:path}")
    def route_request(path: str, request: Request) -> Response:
        # The first page has every received item.
        query = {k: v for k, v in request.query_params.items() if k not in ("offset", "limit")}
        match path.split("/"):
            case ["studies"]:
                return merge_lists(local.search_studies(query), _STUDY_UID_TAG, path, request)
            case ["studies", study, "series"]:
                received = local.search_series(study, query)
                return merge_lists(received, _SERIES_UID_TAG, path, request)
            case ["studies", study, "metadata"]:
                received = local.retrieve_study_metadata(study)
                return merge_lists(received, _SERIES_UID_TAG, path, request)
            case ["studies", study, "series", series, *rest] if not studies.is_remote(series):
                match rest:
                    case ["metadata"]:
                        return local.retrieve_series_metadata(study, series)
                    case ["instances", instance]:
                        return local.retrieve_instance(study, series, instance)
                    case ["instances", instance, "frames", number] if number.isdecimal():
                        return local.retrieve_frame(study, series, instance, int(number[:12]))
        return forward_request(archive, path, request)

    return router


def _get_uid(item: dict[str, Any], tag: str) -> str:
    return str(item.get(tag, {}).get("Value"))
