"""`DicomWebRepository` against a real Orthanc."""

import numpy as np
import pydicom
import pytest

from srrl_app.repository.dicomweb.archive import DicomWebRepository
from srrl_app.scan.opening import open_scan
from tests.scan.builders import SERIES_UID, create_dicom_slices, create_enhanced_ct, write_dicom
from tests.scan.interfaces import cut_nodule_cube, expect_error, read_nodule_cube

CREDENTIALS = ("reader", "a password")


@pytest.fixture(scope="module")
def authenticated_orthanc(start_orthanc):
    return start_orthanc(CREDENTIALS)


@pytest.fixture(scope="module")
def repository(authenticated_orthanc):
    return DicomWebRepository(
        authenticated_orthanc.dicomweb_url, user=CREDENTIALS[0], password=CREDENTIALS[1]
    )


def test_open_scan_from_orthanc_equals_local_scan(orthanc, lidc_directory, lidc_header):
    repository, local = DicomWebRepository(orthanc.dicomweb_url), open_scan(lidc_directory)
    entries = repository.list_entries(lidc_header.PatientID)
    assert {(e.tags["Modality"], e.instance_count, e.error is None) for e in entries} == {
        ("CT", 140, True),
        ("SEG", 1, False),
        ("SR", 1, False),
    }
    assert repository.list_entries("LIDC*") == []
    scan = repository.open_scan(lidc_header.SeriesInstanceUID)
    assert scan.metadata == local.metadata
    for point in (72.3, 76.9, -190.5), (-47.4, -30.2, -169.6):
        assert np.abs(cut_nodule_cube(scan, point) - cut_nodule_cube(local, point)).max() < 0.1
    remote_uids, local_uids = (
        [h.SOPInstanceUID for h in s.read_dicom_headers()] for s in (scan, local)
    )
    assert remote_uids == local_uids


def test_open_scan_compressed_series_requires_password(
    authenticated_orthanc, repository, data_directory
):
    directory, point = data_directory / "scans" / "NLST-101287-T0", (4.1, 2.6, 1181.6)
    authenticated_orthanc.load(directory)
    series_uid = open_scan(directory).metadata.series_uid
    cube = cut_nodule_cube(repository.open_scan(series_uid), point)
    assert np.abs(cube - read_nodule_cube(directory, point)).max() < 0.1
    url = authenticated_orthanc.dicomweb_url
    with expect_error("archive_login"):
        DicomWebRepository(url, user=CREDENTIALS[0], password="wrong").open_scan(series_uid)


def test_store_datasets_enhanced_ct_round_trips(repository, tmp_path):
    write_dicom(tmp_path, [create_enhanced_ct(create_dicom_slices())])
    repository.store_datasets([pydicom.dcmread(tmp_path / "000.dcm")])
    cube = cut_nodule_cube(repository.open_scan(SERIES_UID))
    assert np.abs(cube - read_nodule_cube(tmp_path)).max() < 0.1


def test_store_datasets_rejected_instance_raises(repository, tmp_path):
    slices = create_dicom_slices(SeriesInstanceUID="1.2.3")[:2]
    del slices[1].StudyInstanceUID
    datasets = [pydicom.dcmread(path) for path in sorted(write_dicom(tmp_path, slices).iterdir())]
    with expect_error("archive_store_failed"):
        repository.store_datasets(datasets)
