"""`srrl detect` and its exports."""

import json
import math
import subprocess
import sys

import pytest
from PIL import Image
from pydicom import dcmread

from srrl_app.cli.main import main
from srrl_app.errors import SrrlError
from srrl_app.export.pdf.document import render_pdf
from srrl_app.export.report import build_search_report
from srrl_app.scan.opening import open_scan
from srrl_app.scan.phantom import write_phantom
from srrl_app.scoring.candidates import search_scan
from srrl_app.scoring.exam.model import ExamOptions
from srrl_app.vocabulary import Case
from tests.batch.helpers import run_batch_command
from tests.detection.fixed import build_detections, patch_detector
from tests.export import dicom_readers
from tests.export.pdf_readers import read_pages
from tests.scan.builders import NODULE
from tests.search.helpers import (
    BUNDLE_WITHOUT_DETECTOR,
    COVERAGE_WARNING,
    EMPTY_POINT,
    assert_unreviewed,
    run_json_command,
)


@pytest.mark.usefixtures("fixed_detector")
def test_candidate_equals_a_click_and_exam_is_a_draft(studies, capsys):
    options = [studies / "1.2", "--age", 70, "--family-history"]
    found = run_json_command(capsys, "detect", *options)
    clicked = run_json_command(capsys, "score", *options, "--at={},{},{}".format(*NODULE))
    [candidate], [click] = found["nodules"], clicked["nodules"]
    assert candidate == click | {"detection_confidence": 0.9}
    assert (candidate["age"], candidate["family_history"]) == (70, True)
    assert found["details"][0]["display"]["detection_confidence"] == "0.90"
    assert clicked["details"][0]["display"]["detection_confidence"] == ""
    assert "search" not in clicked
    search, exam = found["search"], found["exam"]
    assert (search["min_confidence"], search["covers_both_lungs"]) == (0.5, False)
    assert search["coverage_warning"] == COVERAGE_WARNING
    assert COVERAGE_WARNING in search["display"]
    assert (exam["lung_rads"], exam["is_provisional"]) == (clicked["exam"]["lung_rads"], True)
    assert exam["recommendation"].startswith("If a reader confirms the candidates")
    assert exam["recommendation"].endswith(clicked["exam"]["recommendation"])
    assert exam["due_date"] is None
    assert {"unreviewed", "candidate"} <= {item["kind"] for item in exam["open_items"]}


def test_points_on_one_nodule_are_one_candidate(studies, scorer, monkeypatch):
    x, y, z = NODULE
    points = [(x, y, z - 8), NODULE, (x + 2, y, z), EMPTY_POINT]  # the first is past its edge
    patch_detector(monkeypatch, build_detections(points, [0.9, 0.7, 0.6, 0.8]))
    scan = open_scan(studies / "1.2")
    nodule, unoutlined = search_scan(scorer, scan).results
    assert (nodule.status, nodule.detection_confidence) == ("scored", 0.9)
    assert (unoutlined.point_lps, unoutlined.detection_confidence) == (EMPTY_POINT, 0.8)
    with pytest.raises(SrrlError, match="lobe describes one nodule"):
        search_scan(scorer, scan, Case(lobe="RUL"))


@pytest.mark.usefixtures("fixed_detector")
def test_no_candidates_is_no_negative_exam(studies, capsys, tmp_path):
    command = ["detect", str(studies / "1.2"), "--min-confidence=1"]
    for guideline in ("lung-rads", "fleischner"):
        found = run_json_command(capsys, *command, "--age", 60, "--guideline", guideline)
        exam = found["exam"]
        assert (found["nodules"], exam["is_provisional"]) == ([], True)
        assert (exam["lung_rads"], exam["recommendation"], exam["due_date"]) == (None, None, None)
    for options in (["--findings"], ["--dicom", str(tmp_path)]):
        assert main([*command, *options]) == 0
        text = " ".join(capsys.readouterr().out.split())
        assert_unreviewed(text)
        assert "no candidates, which does not rule out a nodule" in text
        assert COVERAGE_WARNING in text
    [report] = map(dcmread, tmp_path.iterdir())
    assert dicom_readers.get_exam_category_codes(report) == []
    assert "does not rule out" in dicom_readers.get_exam_values(report)["FINDINGS_TEXT"]


@pytest.mark.usefixtures("fixed_detector")
def test_exports_label_every_candidate_as_unreviewed(studies, scorer, capsys, tmp_path):
    paths = {"--dicom": "dicom", "--picture": "picture.png", "--summary": "summary.html"}
    options = [f"{option}={tmp_path / name}" for option, name in paths.items()]
    assert main(["detect", str(studies / "1.2"), "--min-confidence=0", *options]) == 0
    scan = open_scan(studies / "1.2")
    search = search_scan(scorer, scan, min_confidence=0)
    assert {result.status for result in search.results} == {"scored", "no_nodule"}
    report = build_search_report(search, scorer.model_info, scan, None, ExamOptions())
    html = (tmp_path / "summary.html").read_text()
    seg, *reports = sorted(
        map(dcmread, (tmp_path / "dicom").iterdir()), key=lambda d: d.SeriesNumber
    )
    for text in (
        capsys.readouterr().out,
        html,
        " ".join(read_pages(render_pdf(report, scan, None))),
        dicom_readers.get_exam_values(reports[1])["FINDINGS_TEXT"],
    ):
        assert_unreviewed(text)
        for expected in ("Candidate 1", "Candidate 2", "Detection confidence: 0.30", "left lung"):
            assert expected in " ".join(text.split())
    assert html.count("<img") == 2
    assert Image.open(tmp_path / "picture.png").height > 600  # a strip for each candidate

    [segment] = seg.SegmentSequence
    assert segment.SegmentAlgorithmType == "AUTOMATIC"
    assert_unreviewed(segment.SegmentLabel)
    for dataset in (seg, *reports):
        assert dataset.SeriesDescription.endswith("unreviewed detector candidates")
    for dataset in reports:
        assert (dataset.CompletionFlag, dataset.VerificationFlag) == ("PARTIAL", "UNVERIFIED")
        assert dicom_readers.get_exam_category_codes(dataset) == []
    groups = map(dicom_readers.get_group_values, dicom_readers.get_measurement_groups(reports[1]))
    assert sorted(group["DETECTION_CONF"] for group in groups) == [0.3, 0.9]


@pytest.mark.usefixtures("fixed_detector")
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--min-confidence=1.5"], "from 0 to 1"),
        (["--min-confidence=nan"], "min_confidence"),
        (["--picture=scan.nii"], "suffix .png"),
        (["--prior-scan=1.9"], "another patient"),
        (["--prior-scan=1.9", "--min-confidence=1"], "another patient"),
        (["--prior-scan=1.2"], "The prior scan is this scan"),
    ],
)
def test_invalid_input_prints_one_error(options, expected, studies, capsys, monkeypatch):
    monkeypatch.chdir(studies)
    assert main(["detect", "1.2", *options]) == 2
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert expected in output.err


def test_bundle_without_detector_fails_before_any_work(tmp_path, capsys):
    (tmp_path / "scans.csv").write_text("scan\nmissing\n")
    batch = ["batch", tmp_path / "scans.csv", "--detect", "--out", tmp_path / "new" / "out.csv"]
    for command in (["detect", tmp_path / "missing"], batch):
        assert main([*map(str, command), f"--model={BUNDLE_WITHOUT_DETECTOR}"]) == 2
        [line] = capsys.readouterr().err.splitlines()
        assert "has no detector" in line
    assert not (tmp_path / "new").exists()


def test_shipped_detector_runs_without_torch_and_agrees_with_batch(tmp_path):
    phantom = write_phantom(tmp_path / "phantom", slices=44, matrix=256)
    program = (
        "import sys; from srrl_app.cli.main import main; assert main(sys.argv[1:]) == 0;"
        "print(*sys.modules, file=sys.stderr)"
    )
    command = [sys.executable, "-c", program, "detect", phantom.directory, "--json"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not set(process.stderr.split()) & {"torch", "monai", "openvino_telemetry"}
    candidates = json.loads(process.stdout)["nodules"]
    largest = phantom.nodules[0]
    assert any(
        math.dist(each["point_lps"], largest.point_lps_mm) < largest.long_axis_mm / 2
        and each["tier"] == "high"
        for each in candidates
    )
    rows = run_batch_command(tmp_path, "--detect", table="scan\nphantom\n")
    for row, candidate in zip(rows, candidates, strict=True):
        assert json.loads(row["point_lps"]) == pytest.approx(candidate["point_lps"], abs=0.01)
        confidence = candidate["detection_confidence"]
        assert float(row["detection_confidence"]) == pytest.approx(confidence, abs=1e-3)
