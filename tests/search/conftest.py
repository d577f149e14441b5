import pytest

from srrl_app.scoring.scorer import Scorer
from tests.detection.fixed import build_detections, patch_detector
from tests.scan.builders import create_dicom_slices, write_dicom
from tests.search.helpers import CONFIDENCES, COVERAGE_WARNING, POINTS
from tests.server.conftest import serve, temporary_directory  # noqa: F401
from tests.server.rescans import create_rescanned_volume


@pytest.fixture(scope="package")
def studies(tmp_path_factory):
    """Series of the small phantom, named by their UIDs: 1.2, its prior 1.1, and 1.9 of another."""
    directory = tmp_path_factory.mktemp("studies")
    for uid, study_date, patient_id in (
        ("1.1", "20240101", "A"),
        ("1.2", "20250101", "A"),
        ("1.9", "20240101", "B"),
    ):
        tags = {"SeriesInstanceUID": uid, "StudyInstanceUID": f"2.{uid}", "StudyDate": study_date}
        volume = None if uid == "1.2" else create_rescanned_volume()
        write_dicom(directory / uid, create_dicom_slices(volume, PatientID=patient_id, **tags))
    return directory


@pytest.fixture
def fixed_detector(monkeypatch, scorer):
    monkeypatch.setattr(Scorer, "load", lambda *_: scorer)  # each load compiles the networks
    patch_detector(monkeypatch, build_detections(POINTS, CONFIDENCES, COVERAGE_WARNING))
