"""The Slicer module on slicer-core and Qt, against a server with TLS, a token and an archive.

This file starts that server and computes the expected results with `srrl score`. The tests in
`slicer_checks/` run in Slicer's environment, which excludes srrl_app. They start a second server,
on a directory, so that they can suspend and restart it. Only that one has a fixed detector.
"""

import contextlib
import csv
import io
import json
import operator
import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pydicom
import pytest
from pydicom.uid import generate_uid

from srrl_app.cli.main import main
from tests.server.processes import find_free_port
from tests.server.rescans import add_noise

ROOT = Path(__file__).parents[2]
TOKEN = "a-token-for-the-slicer-tests"
POINTS = [(72.3, 76.9, -190.5), (-47.4, -30.2, -169.6), (23.5, -47.6, -172.3)]
PRIOR_SHIFT_MM = (7.0, -5.0, 30.0)


def write_simulated_prior(slices, directory):
    """Copy `slices` as a study from a year earlier, with noise, translated by `PRIOR_SHIFT_MM`."""
    directory.mkdir()
    study, series, frame = (generate_uid() for _ in range(3))
    for index, path in enumerate(slices):
        image = pydicom.dcmread(path)
        if image.file_meta.TransferSyntaxUID.is_compressed:
            image.decompress()
        image.PixelData = add_noise(image.pixel_array, seed=index).tobytes()
        image.StudyInstanceUID, image.SeriesInstanceUID = study, series
        image.FrameOfReferenceUID, image.StudyDate = frame, "19990101"
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        coordinates = zip(image.ImagePositionPatient, PRIOR_SHIFT_MM, strict=True)
        image.ImagePositionPatient = [round(mm + shift, 4) for mm, shift in coordinates]
        image.save_as(directory / path.name)
    return sorted(directory.iterdir())


def describe_series(slices):
    """Return the archetype file of the series, and the tags of Slicer's DICOM database."""
    header = pydicom.dcmread(slices[0], stop_before_pixels=True)
    tags = {
        f"{element.tag.group:04X},{element.tag.element:04X}": str(element.value)
        for element in header
        if element.VR != "SQ" and not element.is_empty
    }
    return {"file": str(slices[0]), "instance": header.SOPInstanceUID, "tags": tags}


def list_calcified_cubes(directory):
    """Return the file and the centre of two large calcified nodules."""
    with (directory / "nodules.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["calcified"] == "1"]
    rows = [row for row in rows if 8 < float(row["long_axis_mm"]) < 15]
    return [
        {"file": str(directory / row["scan"]), "point": [float(row[axis]) for axis in "xyz"]}
        for row in (rows[0], rows[-1])
    ]


def score_points(scan, points, *options):
    clicks = [f"--at={x},{y},{z}" for x, y, z in points]
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        assert main(["score", str(scan), *clicks, *map(str, options), "--json"]) == 0
    output = json.loads(stdout.getvalue())
    return list(map(operator.or_, output["nodules"], output["details"], strict=True))


@pytest.fixture(scope="module")
def slicer_fixture(
    tmp_path_factory, data_directory, lidc_directory, lidc_header, start_orthanc, start_server
):
    directory = tmp_path_factory.mktemp("slicer")
    slices = sorted(Path(lidc_header.filename).parent.glob("*.dcm"))
    prior_slices = write_simulated_prior(slices, directory / "prior")
    archive = start_orthanc()
    for source in (slices[0].parent, directory / "prior"):
        archive.load(source)
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    options = ["--studies", archive.dicomweb_url, "--tls-cert", certificate, "--tls-key", key]
    server = start_server(*options, env={"SRRL_TOKEN": TOKEN})
    given = ["--age", 70, "--sex", "male", "--long-axis-mm", 7, "--finding", "suspicious"]

    def score_second_point(*options):
        # In a saved read, the count comes from the marks.
        return score_points(lidc_directory, POINTS[1:2], "--nodule-count", 1, *options)[0]

    fixture = {
        "server": {"url": server.url, "token": TOKEN, "ca_file": str(certificate)},
        "directory_server": {
            "port": find_free_port(),
            "command": [
                sys.executable,
                "-m",
                "tests.system.fixed_detector_server",
                "serve",
                "--studies",
                str(lidc_directory),
            ],
            "python_path": str(ROOT),
        },
        "scan": describe_series(slices),
        "prior": describe_series(prior_slices),
        "prior_shift_mm": PRIOR_SHIFT_MM,
        "points": POINTS,
        "cubes": list_calcified_cubes(data_directory / "lidc"),
        "default": score_points(lidc_directory, POINTS, "--nodule-count", 1),
        "counted": score_points(lidc_directory, POINTS, "--nodule-count", 3),
        "corrected": score_second_point(*given),
        "with_tags": score_second_point("--age", 74, "--sex", "female"),
        "follow_up": score_second_point("--prior-scan", directory / "prior"),
    }
    (directory / "fixture.json").write_text(json.dumps(fixture))
    return directory / "fixture.json", archive


def test_slicer_checks_pass_and_store_one_export(slicer_fixture, system_cache):
    fixture_path, archive = slicer_fixture
    python = system_cache / "slicer" / "bin" / "python"
    assert python.exists(), "run tests/system/setup/slicer.sh"
    checks_directory = Path(__file__).with_name("slicer_checks")
    paths = os.pathsep.join(map(str, [ROOT / "apps" / "slicer" / "SRRL", checks_directory]))
    isolation_options = [
        "-c",
        os.devnull,
        "--confcutdir",
        checks_directory,
        "-p",
        "no:cacheprovider",
        "--rootdir",
        checks_directory,
    ]
    test_paths = sorted(checks_directory.glob("check_*.py"))
    process = subprocess.run(
        [python, "-m", "pytest", "-q", "--tb=short", *isolation_options, *test_paths],
        env={**os.environ, "SRRL_TEST_FIXTURE": str(fixture_path), "PYTHONPATH": paths},
        cwd=fixture_path.parent,
    )
    assert process.returncode == 0

    # Exactly one test exports to the archive; the rejected exports must store nothing.
    series = httpx2.get(f"{archive.url}/series?expand").json()
    modalities = sorted(entry["MainDicomTags"]["Modality"] for entry in series)
    assert modalities == ["CT", "CT", "DOC", "OT", "SEG", "SR", "SR"]
