"""The scoring routes with points in LPS, and the error body."""

import base64
import io
import json
import zipfile

import numpy as np
import pydicom
import pytest

from srrl_app.cli.main import main
from srrl_app.scoring.scorer import Scorer
from tests.scan.builders import NODULE, SERIES_UID, create_dicom_slices, write_dicom, write_zip
from tests.server.client_helpers import (
    CLICK,
    get_error,
    get_single_nodule,
    post_inference,
    put_session,
)


@pytest.fixture(scope="module")
def two_series_zip(tmp_path_factory):
    directory = tmp_path_factory.mktemp("two-series")
    write_dicom(directory / "scans" / "a")
    slices = create_dicom_slices(SeriesInstanceUID="1.2.3", PatientAge="071Y")
    write_dicom(directory / "scans" / "b", slices)
    return write_zip(directory / "scans.zip", directory / "scans")


def test_infer_with_each_scan_source_returns_same_score(client, studies, expected, tmp_path):
    slice_paths = sorted((studies / "series").iterdir())
    zip_path = write_zip(tmp_path / "series.zip", studies / "series")
    sources = [
        {"image": SERIES_UID},
        {"image": "small"},
        {"files": {"file": studies / "small.nii.gz"}},
        {"files": {"file": zip_path}},
        {"session_id": put_session(client, *slice_paths).json()["session_id"]},
        {"session_id": put_session(client, zip_path, uncompress=True).json()["session_id"]},
    ]
    scores = [get_single_nodule(post_inference(client, **source))["score"] for source in sources]
    assert scores == pytest.approx([expected.score] * len(sources), abs=1e-3)


def test_infer_response_includes_command_output(client, volume, capsys):
    point_option = "--at=" + ",".join(map(str, NODULE))
    assert main(["score", str(volume), point_option, "--age", "63", "--sex", "F", "--json"]) == 0
    command_output = json.loads(capsys.readouterr().out)
    body = post_inference(client, CLICK | {"age": "63", "sex": "F"}, image="small").json()
    assert command_output.items() <= body.items()
    assert "not a probability" in body["nodules"][0]["caveat"]
    assert body["findings"].count("not a probability") == 1
    assert body["nodules"][0]["cancer_risk_basis"] in body["findings"]


def test_infer_without_studies_scores_only_uploads(serve, volume, expected):
    client = serve()
    nodule = get_single_nodule(post_inference(client, files={"file": volume}))
    assert nodule["score"] == expected.score
    assert get_error(post_inference(client, image="small")) == (404, "unknown_image")


def test_infer_with_nodules_overrides_shared_values(client):
    nodules = [{}, {"long_axis_mm": 25, "age": None}]
    params = {"points_lps": [NODULE, NODULE], "age": 70, "nodules": nodules}
    first, second = post_inference(client, params, image="small").json()["nodules"]
    assert (first["given"], first["age"]) == (["age"], 70)
    assert (second["given"], second["long_axis_mm"]) == (["long_axis_mm"], 25)


def test_infer_takes_change_and_benign_finding_for_each_nodule(client):
    nodules = [{"change": "growing"}, {"finding": ["fat"]}]
    params = {"points_lps": [NODULE, NODULE], "nodules": nodules}
    body = post_inference(client, params, image="small").json()
    growing, benign = body["nodules"]
    assert (growing["change"], body["details"][0]["sources"]["change"]) == ("growing", "reader")
    assert (benign["status"], benign["tier"], benign["lung_rads"]) == ("benign", None, "1")
    assert body["details"][1]["display"]["headline"] == "Benign finding, no score"


def test_infer_with_size_that_contradicts_measurement_is_rejected(client):
    response = post_inference(client, CLICK | {"short_axis_mm": 60}, image="small")
    assert get_error(response) == (422, "contradiction")


def test_infer_with_outlines_returns_outline_centred_on_nodule(client, expected):
    response = post_inference(client, CLICK | {"outlines": True}, image="small")
    outline = get_single_nodule(response)["outline"]
    values = np.frombuffer(base64.b64decode(outline["values"]), np.uint8)
    indices = np.argwhere(values.reshape(outline["shape_zyx"]) >= 128)
    centre = indices.mean(axis=0)[::-1] * outline["voxel_mm"] + outline["origin_lps_mm"]
    assert centre == pytest.approx(expected.centre_lps, abs=0.5)
    assert indices.min() == 1
    assert "outline" not in get_single_nodule(post_inference(client, image="small"))


@pytest.mark.parametrize(
    ("params", "code", "fields"),
    [
        ([], "bad_params", {}),
        ({}, "nothing_to_score", {}),
        ({"points_lps": "1,2,3"}, "bad_params", {}),
        ({"points_lps": list(NODULE)}, "bad_point", {}),
        ({"points_lps": [[float("nan"), 0, 0]]}, "bad_value", {}),
        ({"points_lps": [NODULE, [0, 0, 0]]}, "outside_scan", {"nodule": 2}),
        ({"points_lps": [NODULE] * 201}, "too_many_points", {}),
        (CLICK | {"foreground": [[1, 1, 1]]}, "bad_params", {}),
        (CLICK | {"age": "old"}, "bad_value", {}),
        (CLICK | {"nodules": [{}, {}]}, "bad_params", {}),
        (CLICK | {"nodules": [{"prior_scan": "small"}]}, "bad_params", {}),
    ],
)
def test_infer_with_invalid_params_returns_422(client, params, code, fields):
    response = post_inference(client, params, image="small")
    assert get_error(response) == (422, code)
    assert fields.items() <= response.json()["fields"].items()


def test_error_body_has_fields_and_display_text_with_labels(client):
    params = {"points_lps": [NODULE] * 2, "long_axis_mm": 9}
    body = post_inference(client, params, image="small").json()
    assert body["code"] == "ambiguous_measurement"
    assert body["fields"] == {"field": "long_axis_mm", "point_count": 2, "parameter": "nodules"}
    assert body["detail"].endswith("Use the parameter nodules.")
    assert (
        body["detail"] != body["display"] == body["detail"].replace("long_axis_mm", '"Long axis"')
    )


def test_invalid_requests_return_same_error_keys(client):
    responses = {
        (404, "unknown_model"): client.post("/infer/other?image=small"),
        (422, "bad_request"): post_inference(client, image="small", output="png"),
        (422, "bad_params"): client.post("/infer/srrl", data={"params": "[" * 100_000}),
        (415, "not_a_form"): client.post("/infer/srrl", json=CLICK),
        (422, "needs_scan"): post_inference(client, {"long_axis_mm": 9}, output="image"),
        (405, "method_not_allowed"): client.get("/infer/srrl"),
        (404, "not_found"): client.get("/no/such/route"),
    }
    assert [get_error(response) for response in responses.values()] == list(responses)


def test_unhandled_exception_returns_500_without_its_message(client, monkeypatch, caplog):
    patient_name = "Doe^Jane"
    monkeypatch.setattr(Scorer, "score", lambda *_: int(patient_name))
    response = post_inference(client, image="small")
    assert get_error(response) == (500, "internal_error")
    request_id = response.headers["x-request-id"]
    assert response.json()["fields"] == {"request_id": request_id}
    assert f"request={request_id} failed with ValueError" in caplog.text
    assert patient_name not in response.text + caplog.text


@pytest.mark.parametrize("image", ["undefined", "null", "", "Doe, Jane"])
def test_infer_with_unknown_image_and_long_axis_returns_404(client, image):
    response = post_inference(client, CLICK | {"long_axis_mm": 9}, image=image)
    assert get_error(response) == (404, "unknown_image")


def test_infer_with_lone_surrogate_as_prior_returns_404(client):
    response = post_inference(client, CLICK | {"prior_scan": "\ud800"}, image="small")
    assert get_error(response) == (404, "unknown_image")
    assert response.json()["fields"]["scan"] == "prior"


def test_infer_with_path_as_id_opens_no_file(serve, volume, tmp_path):
    (tmp_path / "empty").mkdir()
    client = serve(studies=tmp_path / "empty")
    for path in (str(volume), f"../../{volume.parent.name}/{volume.name}"):
        assert get_error(post_inference(client, image=path)) == (404, "unknown_image")
        assert get_error(post_inference(client, session_id=path)) == (404, "unknown_session")
        response = post_inference(client, CLICK | {"prior_scan": path}, files={"file": volume})
        assert get_error(response) == (404, "unknown_image")
        params = CLICK | {"image": path, "scan": path, "file": path}
        assert get_error(post_inference(client, params)) == (422, "nothing_to_score")


def test_infer_with_series_selects_it_from_upload(client, two_series_zip):
    response = post_inference(client, CLICK | {"series": "1.2.3"}, files={"file": two_series_zip})
    assert get_single_nodule(response)["age"] == 71


def test_several_series_error_names_parameter_only_where_one_exists(client, two_series_zip):
    responses = [
        post_inference(client, files={"file": two_series_zip}),
        put_session(client, two_series_zip),
        post_inference(client, image="small", files={"prior_file": two_series_zip}),
        client.put("/datastore/?image=new", files={"file": two_series_zip.read_bytes()}),
    ]
    assert {get_error(response) for response in responses} == {(422, "several_series")}
    fields = [response.json()["fields"] for response in responses]
    assert [entry.get("parameter") for entry in fields] == ["series", "series", None, None]
    assert [entry.get("scan") for entry in fields] == [None, None, "prior", None]


def test_report_with_markup_in_tag_escapes_it(serve, tmp_path, expected):
    write_dicom(tmp_path / "scans", create_dicom_slices(PatientName="<b>Doe</b>"))
    response = post_inference(serve(studies=tmp_path / "scans"), route="report", image=SERIES_UID)
    assert response.headers["content-type"].startswith("text/html")
    assert f"{expected.score:.2f}" in response.text
    assert "&lt;b&gt;Doe" in response.text
    assert "<b>Doe" not in response.text


def test_export_with_read_only_repository_returns_zip(client):
    response = post_inference(client, route="export", image=SERIES_UID)
    with zipfile.ZipFile(io.BytesIO(response.content)) as zip_file:
        datasets = [pydicom.dcmread(zip_file.open(name)) for name in zip_file.namelist()]
    assert [dataset.Modality for dataset in datasets] == ["SEG", "SR", "SR"]
    response = post_inference(client, image=SERIES_UID, output="dicom_seg")
    segmentation = pydicom.dcmread(io.BytesIO(response.content))
    assert segmentation.ReferencedSeriesSequence[0].SeriesInstanceUID == SERIES_UID
    assert np.array_equal(segmentation.pixel_array, datasets[0].pixel_array)
    assert get_error(post_inference(client, route="export", image="small")) == (422, "not_dicom")
