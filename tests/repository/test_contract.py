"""The behaviour that every `SeriesRepository` has."""

import shutil

import numpy as np
import pytest
from pydicom import dcmread

from srrl_app.repository.base import EmptyRepository
from srrl_app.repository.dicomweb.archive import DicomWebRepository
from srrl_app.repository.directory import DirectoryRepository
from tests.scan.builders import SERIES_UID, create_clean_volume, create_dicom_slices, write_dicom
from tests.scan.interfaces import expect_error


@pytest.fixture(params=["directory", "dicomweb"])
def repository(request, tmp_path, archive):
    if request.param == "directory":
        return DirectoryRepository(tmp_path / "studies")
    return DicomWebRepository(archive.url)


@pytest.fixture(autouse=True)
def set_datasets(tmp_path, archive):
    """Replace the contents of both backends. Each starts with the phantom series."""

    def replace_datasets(datasets):
        shutil.rmtree(tmp_path / "studies", ignore_errors=True)
        write_dicom(tmp_path / "studies", datasets)
        archive.datasets = datasets

    replace_datasets(create_dicom_slices())
    return replace_datasets


@pytest.fixture
def mixed_series(set_datasets):
    other_patient = create_dicom_slices(SeriesInstanceUID="1.2.3", PatientID="B")[:5]
    other_modality = create_dicom_slices(SeriesInstanceUID="1.2.4", Modality="MR")[:3]
    set_datasets(create_dicom_slices() + other_patient + other_modality)


def test_list_entries_returns_every_modality(repository, mixed_series):
    entries = repository.list_entries()
    assert {e.id: (e.format, e.instance_count, e.error and e.error.code) for e in entries} == {
        SERIES_UID: ("DICOM", 40, None),
        "1.2.3": ("DICOM", 5, None),
        "1.2.4": ("DICOM", 3, "not_ct"),
    }


@pytest.mark.parametrize(
    ("patient_id", "expected_ids"),
    [("PHANTOM-SMALL", {SERIES_UID, "1.2.4"}), ("B", {"1.2.3"}), ("b", set()), ("PH*", set())],
)
def test_list_entries_matches_patient_id_exactly(
    repository, mixed_series, patient_id, expected_ids
):
    assert {entry.id for entry in repository.list_entries(patient_id)} == expected_ids


def test_get_entry_returns_requested_series(repository, mixed_series):
    entry = repository.get_entry("1.2.3")
    assert (entry.id, entry.instance_count, entry.metadata.patient_id) == ("1.2.3", 5, "B")


def test_open_scan_returns_stored_voxels(repository, mixed_series):
    scan, volume = repository.open_scan(SERIES_UID), create_clean_volume()
    assert np.allclose(scan.geometry.affine, volume.affine)
    assert np.array_equal(scan.read_hu(0, 40), volume.hu)


def test_open_scan_returns_technique_and_image_numbers(repository, set_datasets):
    tags = {"SeriesDescription": "Lung", "AccessionNumber": "A7", "ContrastBolusAgent": "Iohexol"}
    slices = create_dicom_slices(KVP=100, **tags)
    for k, dataset in enumerate(slices):
        dataset.InstanceNumber = 140 - k
    set_datasets(slices)
    scan = repository.open_scan(SERIES_UID)
    metadata = scan.metadata
    assert (metadata.series_number, metadata.series_description) == (2, "Lung")
    assert (metadata.accession_number, metadata.kvp, metadata.has_contrast) == ("A7", 100, True)
    assert [scan.get_image_number(k) for k in (0, 39)] == [140, 101]


def test_open_scan_other_modality_raises_not_ct(repository, mixed_series):
    with expect_error("not_ct"):
        repository.open_scan("1.2.4")


@pytest.mark.parametrize("method", ["get_entry", "compute_fingerprint", "open_scan"])
def test_lookup_unknown_id_raises_unknown_image(repository, method):
    for image_id in ("1.9", "", "undefined", "../studies/000.dcm"):
        with expect_error("unknown_image"):
            getattr(repository, method)(image_id)


def test_repository_follows_added_and_removed_instances(repository, set_datasets):
    set_datasets(create_dicom_slices()[:39])
    fingerprint = repository.compute_fingerprint(SERIES_UID)
    assert repository.open_scan(SERIES_UID).geometry.shape_ijk[2] == 39
    assert repository.compute_fingerprint(SERIES_UID) == fingerprint

    set_datasets(create_dicom_slices())
    assert repository.compute_fingerprint(SERIES_UID) != fingerprint
    assert repository.open_scan(SERIES_UID).geometry.shape_ijk[2] == 40

    set_datasets([])
    assert repository.list_entries() == []
    with expect_error("unknown_image"):
        repository.open_scan(SERIES_UID)


def test_compute_fingerprint_changes_with_patient_id(repository, set_datasets):
    fingerprint = repository.compute_fingerprint(SERIES_UID)
    set_datasets(create_dicom_slices(PatientID="B"))
    assert repository.compute_fingerprint(SERIES_UID) != fingerprint


def test_store_datasets_writes_only_to_archive(repository, archive, clean_dicom):
    is_archive = isinstance(repository, DicomWebRepository)
    assert repository.store_datasets([dcmread(clean_dicom / "000.dcm")]) is is_archive
    assert archive.count_requests("store") == is_archive
    assert repository.is_remote is is_archive


def test_empty_repository_is_read_only_and_has_no_entries():
    repository = EmptyRepository()
    assert repository.list_entries() == []
    assert repository.store_datasets([]) is repository.is_remote is False
    for method in (repository.get_entry, repository.compute_fingerprint, repository.open_scan):
        with expect_error("unknown_image"):
            method(SERIES_UID)
