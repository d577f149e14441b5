import pytest

from tests.scan.builders import write_dicom, write_nifti
from tests.scan.interfaces import create_rest_client, score_by_command


@pytest.fixture(scope="session")
def clean_nifti(tmp_path_factory):
    return write_nifti(tmp_path_factory.mktemp("clean") / "clean.nii")


@pytest.fixture(scope="session")
def clean_dicom(tmp_path_factory):
    """Session-scoped: copy the directory before modifying it."""
    return write_dicom(tmp_path_factory.mktemp("clean-dicom"))


@pytest.fixture(scope="session")
def clean_result(scorer, clean_nifti):
    return score_by_command(scorer, clean_nifti)


@pytest.fixture(scope="module")
def client(scorer):
    with create_rest_client(scorer) as rest_client:
        yield rest_client
