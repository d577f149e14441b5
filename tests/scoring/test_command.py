import csv
import json
import subprocess
import sys

import pytest
from fastapi.testclient import TestClient
from PIL import Image
from pydicom import dcmread

from srrl_app.cli import score as score_command
from srrl_app.cli.main import main
from srrl_app.errors import SrrlError
from srrl_app.scan.phantom import write_phantom
from srrl_app.scoring.result import RESULT_FIELD_NAMES
from srrl_app.server.app import create_app
from srrl_app.server.settings import Settings
from srrl_app.vocabulary import CASE_FIELD_NAMES


@pytest.fixture(scope="module")
def phantom(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("studies") / "phantom", slices=120, matrix=256)


@pytest.fixture
def reported_errors(monkeypatch):
    """The errors that the command raises, before `main` prints them."""
    errors, run = [], score_command.run

    def run_and_record(arguments):
        try:
            run(arguments)
        except SrrlError as error:
            errors.append(error)
            raise

    monkeypatch.setattr(score_command, "run", run_and_record)
    return errors


def format_point_option(nodule):
    return "--at={},{},{}".format(*nodule.point_lps_mm)


def run_score_json(capsys, *arguments):
    assert main(["score", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_score_json_returns_one_flat_object_per_point_in_order(phantom, capsys, scorer):
    response = run_score_json(capsys, phantom.directory, *map(format_point_option, phantom.nodules))
    assert response["model"] == scorer.model_info
    for actual, expected in zip(response["nodules"], phantom.nodules, strict=True):
        assert tuple(actual) == RESULT_FIELD_NAMES
        assert (actual["status"], tuple(actual["point_lps"])) == ("scored", expected.point_lps_mm)
        assert actual["long_axis_mm"] == pytest.approx(expected.long_axis_mm, rel=0.3)
        assert actual["attenuation"] == expected.attenuation


def test_score_reads_age_and_sex_from_tags_unless_given(phantom, capsys):
    arguments = phantom.directory, format_point_option(phantom.nodules[0])
    (from_tags,) = run_score_json(capsys, *arguments)["nodules"]
    (overridden,) = run_score_json(capsys, *arguments, "--age", from_tags["age"] + 10)["nodules"]
    assert (from_tags["given"], overridden["given"], overridden["sex"]) == (
        [],
        ["age"],
        from_tags["sex"],
    )
    assert from_tags["sex"] in ("female", "male")
    assert overridden["score"] > from_tags["score"]


def test_score_json_details_give_sources_and_note_codes(phantom, capsys):
    options = ["--age=40", "--margin=smooth"]
    response = run_score_json(
        capsys, phantom.directory, format_point_option(phantom.nodules[0]), *options
    )
    [nodule], [details] = response["nodules"], response["details"]
    expected = {"age": "reader", "sex": "dicom", "long_axis_mm": "model", "spiculated": "derived"}
    assert details["sources"].items() >= expected.items()
    assert list(details["sources"]) == [n for n in CASE_FIELD_NAMES if nodule[n] is not None]
    assert [note["message"] for note in details["notes"]] == nodule["notes"]
    assert ("brock_extrapolated", {"causes": ["age"]}) in [
        (note["code"], note["fields"]) for note in details["notes"]
    ]


def test_command_batch_and_rest_return_equal_scores(phantom, capsys, tmp_path):
    points = [nodule.point_lps_mm for nodule in phantom.nodules]
    output = run_score_json(capsys, phantom.directory, *map(format_point_option, phantom.nodules))
    expected, exam = [nodule["score"] for nodule in output["nodules"]], output["exam"]
    assert exam["nodule_count"] == len(points)

    lines = ["scan,x,y,z", *(",".join(map(str, (phantom.directory, *point))) for point in points)]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    assert main(["batch", str(tmp_path / "in.csv"), "--out", str(tmp_path / "out.csv")]) == 0
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as table:
        rows = list(csv.DictReader(table))
    assert [float(row["score"]) for row in rows] == pytest.approx(expected, abs=1e-3)
    for name in ("lung_rads", "lung_rads_management", "nodule_count", "due_date"):
        assert {row[f"exam_{name}"] for row in rows} == {str(exam[name] or "")}

    app = create_app(Settings(studies=phantom.directory.parent))
    with TestClient(app, base_url="http://127.0.0.1") as client:
        response = client.post(
            f"/infer/srrl?image={phantom.series_uid}&output=json",
            data={"params": json.dumps({"points_lps": points})},
        )
        params = {"long_axis_mm": 7, "attenuation": "solid", "age": 34, "guideline": "fleischner"}
        refused = client.post("/infer/srrl?output=json", data={"params": json.dumps(params)})
    assert [n["score"] for n in response.json()["nodules"]] == pytest.approx(expected, abs=1e-3)
    assert response.json()["exam"] == exam
    assert (refused.status_code, refused.json()["code"]) == (422, "guideline_not_applicable")


def test_score_with_fleischner_prints_no_lung_rads(capsys):
    values = ["--long-axis-mm=7", "--attenuation=solid", "--age=50", "--spiculated"]
    assert main(["score", *values, "--guideline=fleischner", "--fleischner-risk=high"]) == 0
    text = capsys.readouterr().out
    assert "Recommendation: CT at 6 to 12 months, then CT at 18 to 24 months." in text
    assert "Lung-RADS" not in text and "4X" not in text


def test_score_prints_table_and_writes_exports(phantom, capsys, tmp_path):
    files = [
        "--picture",
        tmp_path / "a.png",
        "--summary",
        tmp_path / "a.html",
        "--dicom",
        tmp_path / "d",
    ]
    assert (
        main(
            [
                "score",
                *map(str, (phantom.directory, format_point_option(phantom.nodules[0]), *files)),
            ]
        )
        == 0
    )
    text = " ".join(capsys.readouterr().out.split())
    for phrase in ("high tier", "not a probability", "if baseline", "What moved the score: size"):
        assert phrase in text
    assert "Exam Nodules: 1 Lung-RADS 4" in text
    assert Image.open(tmp_path / "a.png").format == "PNG"
    assert "high tier" in (tmp_path / "a.html").read_text()
    assert sorted(dcmread(f).Modality for f in (tmp_path / "d").iterdir()) == ["SEG", "SR", "SR"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["{scan}", "--at=0,0,900"], "outside_scan"),
        (["{empty}", "--at=0,0,0"], "no_ct"),
        (["{junk}", "--at=0,0,0"], "unreadable"),
        (["{scan}"], "no_points"),
        ([], "nothing_to_score"),
        (["{scan}", "--at=0,0,-150", "--at=1,0,-150", "--long-axis-mm=9"], "ambiguous_measurement"),
        (["{scan}", "--at=0,0,-150", "--at=1,0,-150", "--finding=fat"], "ambiguous_measurement"),
        (["{scan}", "--at=0,0,-150", "--at=1,0,-150", "--calcified=yes"], "ambiguous_measurement"),
        (["{scan}", "--at=0,0,-150", "--picture", "{junk}"], "bad_output"),
        (["{scan}", "--at=0,0,-150", "--prior-scan", "{empty}"], "no_ct"),
    ],
)
def test_score_error_prints_one_line_and_exits_with_2(
    phantom, capsys, tmp_path, reported_errors, arguments, code
):
    (tmp_path / "empty").mkdir()
    (tmp_path / "junk.nii").write_text("not a scan")
    paths = {"scan": phantom.directory, "empty": tmp_path / "empty", "junk": tmp_path / "junk.nii"}
    assert main(["score", *(word.format(**paths) for word in arguments)]) == 2
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert [error.code for error in reported_errors] == [code]
    assert reported_errors[0].message in output.err
    assert reported_errors[0].fields.get("scan") == (
        "prior" if "--prior-scan" in arguments else None
    )


def test_score_imports_no_heavy_library_or_telemetry(phantom):
    program = (
        "import sys; from srrl_app.cli.main import main; assert main(sys.argv[1:]) == 0;"
        "print(*sys.modules, file=sys.stderr)"
    )
    command = [
        sys.executable,
        "-c",
        program,
        "score",
        phantom.directory,
        format_point_option(phantom.nodules[0]),
    ]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())
    assert "openvino" in loaded
    assert not loaded & {"openvino_telemetry", "torch", "monai", "scipy", "pandas", "matplotlib"}
    assert not loaded & {"pydicom", "SimpleITK", "requests"}
