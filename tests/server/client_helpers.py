"""Build requests, and parse responses."""

import email
import http.client
import io
import json

import httpx2
import nrrd
import numpy as np

from tests.scan.builders import NODULE

CLICK = {"points_lps": [NODULE]}
TOKEN = "a-token-for-these-tests"


def post_inference(client, params=CLICK, route="infer", files=None, **query):
    files = {name: (path.name, path.read_bytes()) for name, path in (files or {}).items()}
    return client.post(
        f"/{route}/srrl",
        params={name: value for name, value in ({"output": "json"} | query).items() if value != ()},
        files={"params": (None, json.dumps(params)), **files},
    )


def put_session(client, *paths, **query):
    files = [("files", (path.name, path.read_bytes())) for path in paths]
    return client.put("/session/", params=query, files=files)


def get_single_nodule(response):
    assert response.status_code == 200, response.text
    [nodule] = response.json()["nodules"]
    return nodule


def get_error(response):
    """Return the status and the code, after checking the keys of the error body."""
    body = response.json()
    assert set(body) == {"detail", "code", "fields", "display"}, body
    assert body["detail"] and body["display"] and isinstance(body["fields"], dict)
    return response.status_code, body["code"]


def parse_multipart_response(response):
    """Return the JSON, the file name and the file content."""
    assert int(response.headers["content-length"]) == len(response.content)
    header = f"Content-Type: {response.headers['content-type']}\r\n\r\n".encode()
    params, file = email.message_from_bytes(header + response.content).get_payload()
    assert params.get_filename() is None
    return json.loads(params.get_payload()), file.get_filename(), file.get_payload(decode=True)


def read_nrrd(content):
    """Return the voxels as [k, j, i], and the header."""
    file = io.BytesIO(content)
    header = nrrd.read_header(file)
    return nrrd.read_data(header, file, index_order="C"), header


def compute_mask_centre_lps(content):
    mask, header = read_nrrd(content)
    index = np.argwhere(mask).mean(axis=0)[::-1]
    return index @ header["space directions"] + header["space origin"]


def find_nearest_index(affine, point_lps=NODULE):
    return np.rint(np.linalg.solve(affine, [*point_lps, 1])[:3]).astype(int).tolist()


def start_partial_upload(server_url, path, route="POST /infer/srrl?output=json", field="file"):
    """Send half of an upload. Return the connection and the remaining bytes."""
    params = {"params": (None, json.dumps(CLICK))}
    request = httpx2.Request("POST", server_url, files={**params, field: path.read_bytes()})
    body = request.read()
    connection = http.client.HTTPConnection(request.url.host, request.url.port, timeout=120)
    connection.putrequest(*route.split())
    for name in ("content-type", "content-length"):
        connection.putheader(name, request.headers[name])
    connection.endheaders(body[: len(body) // 2])
    return connection, body[len(body) // 2 :]


def read_metric(client, name):
    lines = client.get("/metrics").text.splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))
