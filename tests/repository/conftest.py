import pytest

from tests.repository.mock_archive import run_mock_archive
from tests.scan.builders import create_dicom_slices
from tests.scan.conftest import clean_dicom, clean_nifti, clean_result  # noqa: F401


@pytest.fixture
def archive():
    with run_mock_archive(create_dicom_slices()) as server:
        yield server
