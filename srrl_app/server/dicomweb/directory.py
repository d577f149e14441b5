"""The subset of DICOMweb that OHIF reads, served from local files."""

import threading
from collections.abc import Iterable, Mapping

from cachetools import LRUCache
from fastapi import APIRouter, Request, Response

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.protocol.multipart import encode_multipart
from srrl_app.repository.base import SeriesRepository
from srrl_app.server.dicomweb import search
from srrl_app.server.dicomweb.retrieval import SeriesFiles
from srrl_app.server.errors import create_json_response

_SERIES_PATH = "/studies/{study}/series/{series}"
_MAX_CACHED_SERIES = 32


class DirectoryService:
    def __init__(self, repository: SeriesRepository) -> None:
        self._repository = repository
        self._cache = LRUCache[str, SeriesFiles](_MAX_CACHED_SERIES)
        self._cache_lock = threading.Lock()

    def search_studies(self, query: Mapping[str, str]) -> Response:
        rows = map(search.build_study_row, search.group_by_study(self._repository).values())
        return create_json_response(search.search_rows(rows, query))

    def search_series(self, study: str, query: Mapping[str, str]) -> Response:
        rows = map(search.build_series_row, search.group_by_study(self._repository)[study])
        return create_json_response(search.search_rows(rows, query))

    def retrieve_study_metadata(self, study: str) -> Response:
        entries = search.group_by_study(self._repository)[study]
        return _create_metadata_response(self._load_series(study, entry.id) for entry in entries)

    def retrieve_series_metadata(self, study: str, series: str) -> Response:
        return _create_metadata_response([self._load_series(study, series)])

    def retrieve_instance(self, study: str, series: str, instance: str) -> Response:
        content, syntax = self._get_series(study, series).read_instance(instance)
        return _create_multipart_response("application/dicom", content, syntax)

    def retrieve_frame(self, study: str, series: str, instance: str, number: int) -> Response:
        content, syntax = self._get_series(study, series).read_frame(instance, number)
        return _create_multipart_response("application/octet-stream", content, syntax)

    def _load_series(self, study_uid: str, series_uid: str) -> SeriesFiles:
        entry = self._repository.get_entry(series_uid)
        if entry.tags.get("StudyInstanceUID") != study_uid:
            raise SrrlError(ErrorCode.UNKNOWN_IMAGE, "The study has no such series.")
        files = SeriesFiles(entry.paths)
        with self._cache_lock:
            self._cache[series_uid] = files
        return files

    def _get_series(self, study_uid: str, series_uid: str) -> SeriesFiles:
        """Return the files as of the last metadata request. A changed one raises `scan_changed`."""
        with self._cache_lock:
            files = self._cache.get(series_uid)
        return files or self._load_series(study_uid, series_uid)


def create_directory_router(repository: SeriesRepository) -> APIRouter:
    router, service = APIRouter(), DirectoryService(repository)

    @router.get("/studies")
    def search_studies(request: Request) -> Response:
        return service.search_studies(request.query_params)

    @router.get("/studies/{study}/series")
    def search_series(study: str, request: Request) -> Response:
        return service.search_series(study, request.query_params)

    router.get("/studies/{study}/metadata")(service.retrieve_study_metadata)
    router.get(_SERIES_PATH + "/metadata")(service.retrieve_series_metadata)
    router.get(_SERIES_PATH + "/instances/{instance}")(service.retrieve_instance)
    router.get(_SERIES_PATH + "/instances/{instance}/frames/{number}")(service.retrieve_frame)
    return router


def _create_metadata_response(series: Iterable[SeriesFiles]) -> Response:
    instances = ",".join(instance for files in series for instance in files.iter_metadata())
    return Response(f"[{instances}]", media_type="application/dicom+json")


def _create_multipart_response(media_type: str, content: bytes, syntax: str) -> Response:
    part = {"Content-Type": f"{media_type}; transfer-syntax={syntax}"}, [content]
    content_type, chunks = encode_multipart(f'multipart/related; type="{media_type}"', [part])
    return Response(b"".join(chunks), media_type=content_type)
