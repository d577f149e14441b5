"""A minimal DICOMweb archive on loopback, with fault injection."""

import io
import json
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from pydicom import Dataset


class MockArchive(ThreadingHTTPServer):
    """An endpoint is "series", "instances", "metadata", "instance" or "store"."""

    def __init__(self, datasets, tls_context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.server_port}/dicom-web"
        self.datasets = list(datasets)
        self.requests = []  # (endpoint, headers)
        self.faults = {}  # endpoint: function(handler, correct_body) that sends the response
        self.reports_instance_count = True
        self.page_size = 1000
        self.omitted_metadata_count = 0  # instances omitted from the end of the metadata
        self.shutdown_event = threading.Event()

    def count_requests(self, endpoint):
        return sum(requested == endpoint for requested, _ in self.requests)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url, datasets = urlsplit(self.path), self.server.datasets
        segments, query = url.path.split("/"), parse_qs(url.query)
        offset = int(query.get("offset", [0])[0])
        page = slice(offset, offset + self.server.page_size)
        if segments[-1] == "series":
            self._dispatch_response("series", _encode_json(self._search_series(query)[page]))
            return
        datasets = [dataset for dataset in datasets if dataset.SeriesInstanceUID in segments]
        if segments[-1] == "instances":
            results = [_select_elements(dataset, "SOPInstanceUID") for dataset in datasets[page]]
            self._dispatch_response("instances", _encode_json(results))
        elif segments[-1] == "metadata":
            datasets = datasets[: len(datasets) - self.server.omitted_metadata_count]
            self._dispatch_response("metadata", _encode_json(d[:0x7FE00000] for d in datasets))
        else:
            content = io.BytesIO()
            dataset = next(d for d in datasets if d.SOPInstanceUID == segments[-1])
            dataset.save_as(content, enforce_file_format=True)
            body = b"--part\r\nContent-Type: application/dicom\r\n\r\n%b\r\n--part--"
            content_type = 'multipart/related; type="application/dicom"; boundary=part'
            self._dispatch_response("instance", body % content.getvalue(), content_type)

    def do_POST(self):
        """Confirm every instance of `server.datasets`, whatever the request contains."""
        self.rfile.read(int(self.headers["Content-Length"]))
        self._dispatch_response("store", encode_store_response(self.server.datasets))

    def _search_series(self, query):
        """Ignore every filter but SeriesInstanceUID."""
        results = []
        for uid, dataset in {d.SeriesInstanceUID: d for d in self.server.datasets}.items():
            if uid in query.get("SeriesInstanceUID", [uid]):
                keywords = "SeriesInstanceUID", "StudyInstanceUID", "Modality", "PatientID"
                results.append(_select_elements(dataset, *keywords, "StudyDate"))
                if self.server.reports_instance_count:
                    count = sum(d.SeriesInstanceUID == uid for d in self.server.datasets)
                    results[-1].NumberOfSeriesRelatedInstances = count
        return results

    def _dispatch_response(self, endpoint, body, content_type="application/dicom+json"):
        self.server.requests.append((endpoint, self.headers))
        self.content_type = content_type
        with suppress(ConnectionError):
            self.server.faults.get(endpoint, _Handler.send_body)(self, body)

    def send_body(self, body, status=200, content_length=None):
        self.send_response(status)
        self.send_header("Content-Type", self.content_type)
        self.send_header("Content-Length", content_length or len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _select_elements(dataset, *keywords):
    return Dataset({dataset[keyword].tag: dataset[keyword] for keyword in keywords})


def _encode_json(datasets):
    return json.dumps([dataset.to_json_dict() for dataset in datasets]).encode()


def encode_store_response(stored, failed=()):
    def create_reference(dataset):
        item = Dataset()
        item.ReferencedSOPInstanceUID = dataset.SOPInstanceUID
        return item

    response = Dataset()
    response.ReferencedSOPSequence = list(map(create_reference, stored))
    response.FailedSOPSequence = list(map(create_reference, failed))
    return response.to_json().encode()


@contextmanager
def run_mock_archive(datasets, tls_context=None):
    with MockArchive(datasets, tls_context) as archive:
        threading.Thread(target=archive.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield archive
        finally:
            archive.shutdown_event.set()
            archive.shutdown()


@contextmanager
def reserve_unreachable_url():
    """Yield a DICOMweb URL whose port is bound but not listening."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}/dicom-web"
