"""The published OpenAPI schema, against real responses."""

import json

import jsonschema_rs
import pytest

from srrl_app.protocol.requests import OPTION_SPECS
from srrl_app.repository.directory import DirectoryRepository
from srrl_app.scoring.result import RESULT_FIELD_NAMES
from srrl_app.vocabulary import FIELD_SPECS
from tests.detection.fixed import build_detections, patch_detector
from tests.scan.builders import NODULE, create_dicom_slices, write_dicom
from tests.server.client_helpers import CLICK, TOKEN, get_single_nodule, post_inference, put_session
from tests.server.rescans import create_rescanned_volume
from tests.worklist.helpers import create_series, receive_slices


@pytest.fixture
def openapi(client):
    return client.get("/openapi.json").json()


@pytest.fixture
def params_string_schema(openapi):
    content = openapi["paths"]["/infer/{model}"]["post"]["requestBody"]["content"]
    return content["multipart/form-data"]["schema"]["properties"]["params"]


def list_json_schemas(openapi):
    """Return the schema of each JSON response by (path, method, status)."""
    return {
        (path, method, status): response["content"]["application/json"]["schema"]
        for path, operations in openapi["paths"].items()
        for method, operation in operations.items()
        for status, response in operation["responses"].items()
        if "application/json" in response.get("content", {})
    }


def is_typed(schema):
    if "anyOf" in schema:
        return all(map(is_typed, schema["anyOf"]))
    if schema.get("type") == "array":
        return all(map(is_typed, schema.get("prefixItems") or [schema.get("items", {})]))
    if schema.get("type") == "object" and "properties" not in schema:
        return isinstance(values := schema.get("additionalProperties"), dict) and is_typed(values)
    return "type" in schema or "$ref" in schema


def test_nodule_schema_types_every_result_field(openapi):
    schema = openapi["components"]["schemas"]["Nodule"]
    assert schema["required"] == list(RESULT_FIELD_NAMES)
    assert [name for name, value in schema["properties"].items() if not is_typed(value)] == []


def test_json_responses_are_all_typed(openapi):
    schemas = list_json_schemas(openapi)
    assert [key for key, schema in schemas.items() if not is_typed(schema)] == []
    assert {path for path, _, status in schemas if status == "4XX"} == set(openapi["paths"])


def test_responses_of_every_route_match_schema(serve, tmp_path, volume, monkeypatch):
    for uid, study_date in (("1.1", "20240101"), ("1.2", "20250101")):
        tags = {"SeriesInstanceUID": uid, "StudyInstanceUID": f"2.{uid}", "StudyDate": study_date}
        slices = create_dicom_slices(create_rescanned_volume() if uid == "1.1" else None, **tags)
        write_dicom(tmp_path / "studies" / uid, slices)
    received_uid = receive_slices(tmp_path / "data", create_series(slice_count=1, Modality="MR"))
    monkeypatch.setattr(DirectoryRepository, "store_datasets", lambda *_: True)
    patch_detector(monkeypatch, build_detections([NODULE]))
    client = serve(studies=tmp_path / "studies", token=TOKEN)
    client.headers["Authorization"] = f"Bearer {TOKEN}"
    session = put_session(client, volume)
    session_url = f"/session/{session.json()['session_id']}"
    follow_up = CLICK | {"prior_scan": "1.1", "prior_point_lps": NODULE, "outlines": True}
    no_nodule = {"points_lps": [[NODULE[0] + 24, *NODULE[1:]]], "outlines": True}
    measurements = {"long_axis_mm": 40, "finding": ["cavitary"], "sex": "F", "nodule_count": 2}
    files = {"file": volume.read_bytes(), "label": ("mask.nii.gz", volume.read_bytes())}
    responses_by_path = {
        "/infer/{model}": [
            *(post_inference(client, params, image="1.2") for params in (follow_up, no_nodule)),
            *(post_inference(client, measurements | {"calcified": flag}) for flag in (True, False)),
            post_inference(client, CLICK | {"age": "old"}),
        ],
        "/detect/{model}": [post_inference(client, {}, route="detect", image="1.2")],
        "/export/{model}": [post_inference(client, route="export", image="1.2")],
        "/reads/{image}": [
            client.put("/reads/1.1", json={"revision": 0, "params": CLICK, "signed_by": "Dr Lee"}),
            client.put("/reads/1.2", json={"revision": 0, "params": {"prior_scan": "1.1"}}),
            client.put("/reads/1.2", json={"revision": 1, "params": follow_up | no_nodule}),
            client.get("/reads/1.1"),
            client.delete("/reads/1.2"),
        ],
        "/reads/{image}/export": [client.post("/reads/1.1/export")],
        "/reads/{image}/search": [
            *(client.post(f"/reads/{uid}/search") for uid in ("1.1", "1.2")),
            client.delete("/reads/1.2/search"),
        ],
        "/worklist/": [client.get("/worklist/"), client.post("/worklist/", json={})],
        "/received/{series_uid}": [client.delete(f"/received/{received_uid}")],
        "/studies/{image}/identity": [client.get("/studies/1.2/identity")],
        "/session/": [session],
        "/session/{session_id}": [client.request(m, session_url) for m in ("GET", "DELETE", "GET")],
        "/studies/{image}/priors": [client.get("/studies/1.2/priors")],
        "/studies/{image}/prepare": [client.post("/studies/1.2/prepare")],
        "/datastore/": [client.get("/datastore/"), client.put("/datastore/?image=a", files=files)],
        "/datastore/label": [client.put("/datastore/label?image=a", files=files)],
        "/activelearning/{strategy}": [client.post("/activelearning/random")],
        "/auth/token": [client.post("/auth/token", data={"password": TOKEN})],
        **{
            path: [client.get(path)]
            for path in ("/info/", "/health", "/train/", "/auth/", "/auth/token/valid")
        },
    }

    assert get_single_nodule(responses_by_path["/infer/{model}"][0])["change"] == "stable"
    openapi = client.get("/openapi.json").json()
    for component in openapi["components"]["schemas"].values():
        component["additionalProperties"] = False  # so that an undeclared key fails
    schemas, validated_keys = list_json_schemas(openapi), set()
    for path, responses in responses_by_path.items():
        for response in responses:
            key = path, response.request.method.lower(), "200" if response.is_success else "4XX"
            schema = schemas[key] | {"components": openapi["components"]}
            jsonschema_rs.validate(schema, response.json())
            validated_keys.add(key)
    assert validated_keys >= {key for key in schemas if key[2] == "200"}


def test_params_schema_follows_field_specs(params_string_schema):
    schema = params_string_schema["contentSchema"]
    assert all(map(is_typed, schema["properties"].values()))
    for name, spec in (FIELD_SPECS | OPTION_SPECS).items():
        assert schema["properties"][name]["type"] == spec.json_type
    validator = jsonschema_rs.validator_for(schema)
    assert validator.is_valid(json.loads(params_string_schema["example"]))
    assert validator.is_valid(CLICK | {"nodules": [{"finding": ["fat"]}], "client_id": "unknown"})
    for params in ({"age": 121}, {"finding": ["other"]}, {"nodules": [{"sex": 1}]}):
        assert not validator.is_valid(params)


def test_params_example_without_studies_is_scored(serve, params_string_schema):
    response = serve().post("/infer/srrl", data={"params": params_string_schema["example"]})
    nodule = get_single_nodule(response)
    assert (nodule["status"], nodule["point_lps"], nodule["long_axis_mm"]) == ("scored", None, 14)
