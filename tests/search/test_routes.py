"""`POST /detect/srrl`, and the detector as the stock plugins' segmentation model."""

import json

import jsonschema_rs
import numpy as np
import pytest
from fastapi.testclient import TestClient

from srrl_app.server.app import create_app
from srrl_app.server.settings import Settings
from tests.scan.builders import (
    NODULE,
    build_grid_affine,
    create_dicom_slices,
    write_dicom,
    write_nifti,
)
from tests.search.helpers import (
    BUNDLE_WITHOUT_DETECTOR,
    COVERAGE_WARNING,
    POINTS,
    assert_unreviewed,
    run_json_command,
)
from tests.server.client_helpers import (
    find_nearest_index,
    get_error,
    parse_multipart_response,
    post_inference,
    read_nrrd,
)

SLICER, OHIF = {"client_id": "user"}, {"restore_label_idx": False, "result_compress": False}


@pytest.fixture
def client(fixed_detector, serve, studies):
    return serve(studies=studies)


def post_params(client, url, params):
    return client.post(url, data={"params": json.dumps(params)})


def test_route_matches_command_and_schema(client, studies, tmp_path, capsys):
    params = {"min_confidence": 0, "age": 70}
    body = post_params(client, "/detect/srrl?image=1.2", params).json()
    printed = run_json_command(capsys, "detect", studies / "1.2", "--min-confidence=0", "--age=70")
    assert body == printed | {"findings": body["findings"]}
    assert len(body["nodules"]) == 2
    assert_unreviewed(body["findings"])
    assert client.get("/reads/1.2").status_code == 404  # the route is stateless

    volume = write_nifti(tmp_path / "small.nii.gz")
    uploaded = post_inference(client, {"outlines": True}, "detect", {"file": volume}).json()
    assert [nodule["point_lps"] for nodule in uploaded["nodules"]] == [list(NODULE)]
    assert uploaded["nodules"][0]["outline"]
    empty = post_params(client, "/detect/srrl?image=1.2", {"min_confidence": 1}).json()
    assert (empty["nodules"], empty["exam"]["lung_rads"]) == ([], None)
    openapi = client.get("/openapi.json").json()
    for component in openapi["components"]["schemas"].values():
        component["additionalProperties"] = False
    operation = openapi["paths"]["/detect/{model}"]["post"]
    schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
    for response in (body, uploaded, empty):
        jsonschema_rs.validate(schema | {"components": openapi["components"]}, response)
    assert "`min_confidence`" in operation["description"]

    for params, expected in (
        ({"points_lps": [NODULE]}, "bad_params"),
        ({"override": {"lung_rads": "1", "reason": "None found"}}, "bad_params"),
        ({"lobe": "RUL"}, "ambiguous_measurement"),
        ({"spiculated": False}, "ambiguous_measurement"),
        ({"min_confidence": "high"}, "bad_value"),
        ({"prior_scan": "1.9"}, "prior_other_patient"),
    ):
        assert get_error(post_params(client, "/detect/srrl?image=1.2", params)) == (422, expected)
    assert get_error(client.post("/detect/srrl")) == (422, "needs_scan")
    assert get_error(client.post("/detect/other?image=1.2")) == (404, "unknown_model")


def test_stock_plugins_get_every_candidate_and_never_an_empty_success(client):
    info = client.get("/info/").json()
    assert info["srrl"]["has_detector"]
    [name] = [name for name, model in info["models"].items() if model["type"] == "segmentation"]
    url, everything = f"/infer/{name}?image=1.2", {"min_confidence": 0}
    _, file_name, slicer_mask = parse_multipart_response(
        post_params(client, url, SLICER | everything)
    )
    assert file_name.endswith(".nrrd")
    ohif_mask = post_params(client, f"{url}&output=image", OHIF | everything).content
    for content in (slicer_mask, ohif_mask):
        mask, _ = read_nrrd(content)
        assert np.unique(mask).tolist() == [0, 1]
        for point in POINTS:  # the second has no outline
            assert mask.T[*find_nearest_index(build_grid_affine(), point)] == 1

    response = post_params(client, url, SLICER | everything | {"result": "score"})
    [point_list] = json.loads(parse_multipart_response(response)[2])["markups"]
    labels = [" ".join(point["label"].split()) for point in point_list["controlPoints"]]
    for number, label in enumerate(labels, 1):
        assert label.startswith(f"Candidate {number} (unreviewed)")
    assert len(labels) == 2
    assert COVERAGE_WARNING in labels[0]

    for params in (SLICER, OHIF):
        response = post_params(client, url, params | {"min_confidence": 1})
        assert get_error(response) == (422, "no_candidates")
        assert "does not rule out a nodule" in response.json()["detail"]


@pytest.mark.usefixtures("fixed_detector")
def test_stock_ohif_gets_no_mask_if_its_slices_may_differ(serve, tmp_path):
    slices = create_dicom_slices(SeriesInstanceUID="1.5")
    x, y, z = slices[-1].ImagePositionPatient
    slices[-1].ImagePositionPatient = [x, y, z + 0.6]
    client = serve(studies=write_dicom(tmp_path / "uneven", slices))
    url = "/infer/srrl-detector?image=1.5&output=image"
    assert get_error(post_params(client, url, OHIF)) == (422, "ambiguous_index")
    assert post_params(client, url, {}).status_code == 200


def test_bundle_without_detector_offers_no_detection(tmp_path):
    settings = Settings(model=BUNDLE_WITHOUT_DETECTOR, data_directory=tmp_path)
    with TestClient(create_app(settings), "http://127.0.0.1:8000") as client:
        info = client.get("/info/").json()
        assert (list(info["models"]), info["srrl"]["has_detector"]) == (["srrl"], False)
        for url in ("/detect/srrl", "/infer/srrl-detector"):
            assert get_error(client.post(f"{url}?image=unknown")) == (422, "no_detector")
