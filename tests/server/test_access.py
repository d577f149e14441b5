"""Authentication, and the Host and Origin checks."""

import re
import time

import pytest

from srrl_app.server.authentication import ACCESS_TOKEN_TTL_SECONDS
from tests.scan.builders import SERIES_UID
from tests.server.client_helpers import TOKEN, get_error, get_single_nodule, post_inference

BEARER_HEADERS = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def client(serve, studies):
    return serve(studies=studies, token=TOKEN)


def get_statuses(client, header_name, values):
    return [
        client.get("/info/", headers=BEARER_HEADERS | {header_name: value}).status_code
        for value in values
    ]


def request_access_headers(client):
    body = client.post("/auth/token", data={"username": "any", "password": TOKEN}).json()
    return {"Authorization": f"{body['token_type']} {body['access_token']}"}


def test_routes_without_token_require_login_except_health_and_auth(client):
    paths = client.get("/openapi.json", headers=BEARER_HEADERS).json()["paths"]
    calls = [(method, re.sub(r"{\w+}", "srrl", path)) for path in paths for method in paths[path]]
    pages = ["/", "/docs", "/openapi.json", "/app-config.js", "/proxy/dicom/qido/studies"]
    public_paths = {
        path
        for method, path in calls + [("get", page) for page in pages]
        if client.request(method, path).json().get("code") != "login_required"
    }
    assert public_paths == {"/health", "/auth/", "/auth/token"}
    assert SERIES_UID in client.get("/datastore/", headers=BEARER_HEADERS).text


@pytest.mark.parametrize(
    "header", [f"Bearer {TOKEN}x", "Bearer", f"Basic {TOKEN}", "Bearer srrl.99999.00", "Bearer é"]
)
def test_authorization_with_invalid_token_returns_401(client, header):
    response = client.get("/info/", headers={"Authorization": header.encode()})
    assert get_error(response) == (401, "login_required")


def test_access_token_request_with_invalid_password_returns_401(client):
    assert get_error(client.post("/auth/token", data={"password": "x"})) == (401, "bad_login")


@pytest.mark.parametrize(("offset_seconds", "status"), [(-600, 200), (2, 401)])
def test_access_token_is_valid_only_within_ttl(client, monkeypatch, offset_seconds, status):
    headers = request_access_headers(client)
    later_time = time.time() + ACCESS_TOKEN_TTL_SECONDS + offset_seconds
    monkeypatch.setattr(time, "time", lambda: later_time)
    assert client.get("/auth/token/valid", headers=headers).status_code == status


def test_access_token_outlasts_a_restart_but_not_a_new_server_token(client, serve):
    headers = request_access_headers(client)
    assert serve(token=TOKEN).get("/info/", headers=headers).status_code == 200
    response = serve(token=TOKEN[::-1]).get("/info/", headers=headers)
    assert get_error(response) == (401, "login_required")


def test_openapi_schema_declares_the_bearer_scheme(client):
    schema = client.get("/openapi.json", headers=request_access_headers(client)).json()
    assert schema["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    assert {"token": []} in schema["security"]


def test_login_page_with_token_sets_cookie_and_redirects_back(client):
    page = client.get("/docs?a=1&b=2", headers={"Accept": "text/html,*/*"})
    assert page.url.path == "/login"
    rejection = client.post(page.url, data={"password": "wrong"})
    assert rejection.status_code == 401
    assert 'role="alert"' in rejection.text and 'role="alert"' not in page.text
    response = client.post(page.url, data={"password": TOKEN}, follow_redirects=False)
    assert response.headers["location"] == "/docs?a=1&b=2"
    cookie = response.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and TOKEN not in cookie
    assert get_single_nodule(post_inference(client, image="small"))["status"] == "scored"


@pytest.mark.parametrize("target", ["//other.test", "https://other.test", "/\\other.test", "/\t/x"])
def test_login_with_external_target_redirects_to_root(client, target):
    response = client.post(
        "/login", params={"next": target}, data={"password": TOKEN}, follow_redirects=False
    )
    assert response.headers["location"] == "/"


def test_host_check_with_unlisted_name_returns_400(serve):
    hosts = ["localhost:9", "[::1]:8000", "192.0.2.1", "ct.test", "localhost.other.test", "a@b", ""]
    assert get_statuses(serve(), "Host", hosts) == [200, 200, 400, 400, 400, 400, 400]
    client = serve(host="0.0.0.0", token=TOKEN, allowed_hosts=("CT.test",))
    assert get_statuses(client, "Host", hosts) == [200, 200, 200, 200, 400, 400, 400]


def test_origin_check_with_unlisted_origin_returns_403(serve):
    origins = ["http://127.0.0.1:8000", "https://pacs.test", "http://127.0.0.1:3000", "null"]
    default_client, cors_client = serve(), serve(token=TOKEN, allowed_origins=(origins[1],))
    assert get_statuses(default_client, "Origin", origins) == [200, 403, 403, 403]
    assert get_statuses(cors_client, "Origin", origins) == [200, 200, 403, 403]
    preflight = {"Origin": origins[1], "Access-Control-Request-Method": "POST"}
    allowed_origins = [
        client.options("/infer/srrl", headers=preflight).headers.get("access-control-allow-origin")
        for client in (default_client, cors_client)
    ]
    assert allowed_origins == [None, origins[1]]


def test_cross_site_request_other_than_navigation_returns_403(client):
    client.headers["Sec-Fetch-Site"] = "cross-site"
    destinations = ["document", "image", "script", "iframe"]
    assert get_statuses(client, "Sec-Fetch-Dest", destinations) == [200, 403, 403, 403]
