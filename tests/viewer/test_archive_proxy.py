"""The DICOMweb proxy, against a stub archive. The system tests use Orthanc."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.repository.mock_archive import reserve_unreachable_url

FRAME_TYPE = 'multipart/related; type="application/octet-stream"; boundary=abc'
SERIES_PATH = "/proxy/dicom/wado/studies/1.2/series/3.4"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        metadata = [{"BulkDataURI": f"{self.server.url}/studies/1.2/bulk"}]
        is_frame = "/frames/" in self.path
        self.send_response(self.server.status)
        self.send_header("Content-Type", FRAME_TYPE if is_frame else "application/dicom+json")
        self.send_header("Location", f"{self.server.url}/studies")
        self.send_header("Set-Cookie", "archive=secret")
        self.end_headers()
        self.wfile.write(b"\0pixels" if is_frame else json.dumps(metadata).encode())


@pytest.fixture
def archive():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/dicom-web"
        server.requests, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def get_viewer_requests(archive):
    return [request for request in archive.requests if "/studies" in request.path]


def test_proxy_forwards_query_and_media_types_but_not_credentials(serve, archive):
    client = serve(studies=archive.url, token="client-access-token", archive_token="archive-token")
    client.headers["Authorization"] = "Bearer client-access-token"
    query = [("PatientName", "*O'Neil & Ü*"), ("includefield", "a"), ("includefield", "b")]
    client.get("/proxy/dicom/qido/studies", params=query)
    frame = client.get(f"{SERIES_PATH}/instances/5.6/frames/1", headers={"Accept": FRAME_TYPE})

    search, retrieval = get_viewer_requests(archive)
    assert parse_qsl(urlsplit(search.path).query) == query
    assert retrieval.headers["Accept"] == FRAME_TYPE
    assert retrieval.headers.get_all("Authorization") == ["Bearer archive-token"]
    assert (frame.content, frame.headers["content-type"]) == (b"\0pixels", FRAME_TYPE)
    assert "set-cookie" not in frame.headers


def test_proxy_rewrites_bulk_data_uris(serve, archive):
    metadata = serve(studies=archive.url).get(f"{SERIES_PATH}/metadata").json()
    assert metadata == [{"BulkDataURI": "/proxy/dicom/wado/studies/1.2/bulk"}]


def test_proxy_rejects_other_paths_and_methods(serve, archive):
    client = serve(studies=archive.url)
    for path in (
        SERIES_PATH,
        f"{SERIES_PATH}/instances/%2e%2e/%2e%2e",
        "/proxy/dicom/wado/servers",
    ):
        assert client.get(path).status_code == 404
    for method in ("POST", "PUT", "DELETE"):
        assert client.request(method, "/proxy/dicom/wado/studies").status_code == 405
    assert get_viewer_requests(archive) == []


@pytest.mark.parametrize(
    ("status", "code"), [(401, "archive_login"), (302, "archive_error"), (500, "archive_error")]
)
def test_proxy_translates_archive_status_to_error_code(serve, archive, status, code):
    archive.status = status
    assert serve(studies=archive.url).get(f"{SERIES_PATH}/metadata").json()["code"] == code
    assert len(get_viewer_requests(archive)) == 1


def test_proxy_closed_port_returns_archive_unreachable(serve):
    with reserve_unreachable_url() as url:
        response = serve(studies=url).get("/proxy/dicom/qido/studies")
    assert response.json()["code"] == "archive_unreachable"
