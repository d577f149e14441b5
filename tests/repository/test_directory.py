"""`DirectoryRepository`, series selection, and `srrl inspect`."""

import json
import os
import shutil
from argparse import Namespace
from unittest import mock

import numpy as np
import pytest

from srrl_app.cli import inspect
from srrl_app.repository.directory import DirectoryRepository
from srrl_app.scan import opening
from srrl_app.scan.opening import open_scan
from srrl_app.scan.sources import compute_fingerprint
from tests.scan.builders import (
    NODULE,
    SERIES_UID,
    create_clean_volume,
    create_dicom_slices,
    write_dicom,
    write_itk,
    write_nifti,
    write_nrrd,
    write_zip,
)
from tests.scan.interfaces import (
    assert_same_result,
    cut_nodule_cube,
    expect_error,
    read_nodule_cube,
    run_command,
    score_by_command,
)

VOLUME_ID = "my scan v1.2"


@pytest.fixture
def studies(tmp_path, clean_dicom):
    directory = tmp_path / "studies"
    shutil.copytree(clean_dicom, directory / "a")
    write_nifti(directory / f"{VOLUME_ID}.nii.gz")
    return directory


@pytest.fixture
def repository(studies):
    return DirectoryRepository(studies)


def add_series(directory, number, **tags):
    slices = create_dicom_slices(SeriesInstanceUID=f"1.2.{number}", SeriesNumber=number, **tags)
    return write_dicom(directory / str(number), slices[:5])


def write_preserving_mtime(path, content):
    """Change only the content and the ctime, as `cp -p` can."""
    original = path.stat()
    while path.stat().st_ctime_ns == original.st_ctime_ns:
        path.write_bytes(content)
    os.utime(path, ns=(original.st_atime_ns, original.st_mtime_ns))


def test_list_entries_validates_headers_and_skips_bad_links(studies, repository):
    add_series(studies, 3, SliceThickness=5)
    add_series(studies, 4, Modality="SEG")
    (studies / "loop").symlink_to(studies)
    (studies / "broken").symlink_to(studies / "missing")
    entries = repository.list_entries()
    assert {e.id: (e.instance_count, e.error and e.error.code) for e in entries} == {
        VOLUME_ID: (1, None),
        SERIES_UID: (40, None),
        "1.2.3": (5, "thick_slices"),
        "1.2.4": (5, "not_ct"),
    }
    with expect_error("thick_slices"):
        repository.open_scan("1.2.3")


def test_open_scan_accepts_volume_name_but_not_path(repository):
    series, volume = map(repository.open_scan, (SERIES_UID, VOLUME_ID))
    assert np.allclose(cut_nodule_cube(series), cut_nodule_cube(volume), atol=0.2)
    with expect_error("unknown_image"):
        repository.open_scan(f"../studies/{VOLUME_ID}")


def test_index_refresh_parses_only_new_files(studies, repository):
    fingerprint = repository.compute_fingerprint(SERIES_UID)
    add_series(studies, 3)
    with mock.patch.object(opening, "parse_dicom_file", wraps=opening.parse_dicom_file) as parser:
        assert repository.get_entry("1.2.3").instance_count == 5
        assert repository.compute_fingerprint(SERIES_UID) == fingerprint
        assert repository.open_scan(SERIES_UID).geometry.shape_ijk == (64, 80, 40)
    assert parser.call_count == 5


def test_index_follows_series_across_directories(studies, repository):
    fingerprints = {repository.compute_fingerprint(SERIES_UID)}
    (studies / "a" / "039.dcm").rename(studies.parent / "last")
    assert repository.open_scan(SERIES_UID).geometry.shape_ijk[2] == 39
    fingerprints.add(repository.compute_fingerprint(SERIES_UID))
    (studies / "b").mkdir()
    (studies.parent / "last").rename(studies / "b" / "last")
    repository.list_entries()  # only a listing detects a new directory of an indexed series
    assert repository.open_scan(SERIES_UID).geometry.shape_ijk[2] == 40
    assert len(fingerprints | {repository.compute_fingerprint(SERIES_UID)}) == 3
    shutil.rmtree(studies)
    with expect_error("unknown_image"):
        repository.open_scan(SERIES_UID)


@pytest.mark.parametrize(("image_id", "name"), [(SERIES_UID, "a/005.dcm"), ("pair", "pair.raw")])
def test_fingerprint_changes_after_overwrite_with_same_mtime(studies, repository, image_id, name):
    header_path, path = write_itk(studies / "pair.mhd"), studies / name
    scan_path = header_path if image_id == "pair" else path.parent
    original = repository.compute_fingerprint(image_id), compute_fingerprint(scan_path)
    write_preserving_mtime(path, path.read_bytes()[:-1] + b"\1")
    assert repository.compute_fingerprint(image_id) != original[0]
    assert compute_fingerprint(scan_path) != original[1]


def test_cut_cube_after_file_replacement_raises_scan_changed(studies):
    scan = open_scan(studies / "a")
    shutil.copy(studies / "a" / "001.dcm", studies / "a" / "018.dcm")
    with expect_error("scan_changed"):
        cut_nodule_cube(scan)


def test_duplicate_volume_name_raises_ambiguous_image(studies, repository):
    write_nrrd(studies / "a" / f"{VOLUME_ID}.nrrd")
    codes = [entry.error.code for entry in repository.list_entries() if entry.id == VOLUME_ID]
    assert codes == ["ambiguous_image"] * 2
    with expect_error("ambiguous_image"):
        repository.open_scan(VOLUME_ID)


def test_series_option_selects_by_uid_number_or_file_name(studies, scorer, clean_result):
    add_series(studies, 3)
    for name in SERIES_UID, "2", VOLUME_ID, f"{VOLUME_ID}.nii.gz":
        result = score_by_command(scorer, studies, NODULE, "--series", name)
        assert_same_result(result, clean_result)


@pytest.mark.parametrize("options", [(), ("--series", "9")])
def test_series_option_missing_or_unknown_lists_candidates(studies, scorer, options):
    add_series(studies, 3)
    message = score_by_command(scorer, studies, NODULE, *options)
    assert SERIES_UID in message
    assert "1.2.3 (number 3, CT, 5 files)" in message


def test_detached_header_reads_data_file_with_same_stem(tmp_path, clean_nifti):
    for path in write_itk(tmp_path / "a.mhd"), write_nrrd(tmp_path / "b.nhdr"):
        assert np.abs(read_nodule_cube(path) - read_nodule_cube(clean_nifti)).max() < 0.2


def test_inspect_reports_errors_and_notes(studies):
    add_series(studies, 3, SliceThickness=5, SeriesDescription="Soft\x07 tissue")
    volume = create_clean_volume()
    write_nifti(studies / "shifted.nii", volume.replace_values(volume.hu + 1024))
    (studies / "a" / "030.dcm").unlink()

    series = json.loads(run_command("inspect", studies, "--json")[1])["series"]
    records = {record["id"]: record for record in series}
    assert {r["id"]: (r["scorable"], r["code"], len(r["notes"])) for r in series} == {
        SERIES_UID: (True, None, 1),
        VOLUME_ID: (True, None, 0),
        "1.2.3": (False, "thick_slices", 0),
        "shifted": (False, "not_hu", 0),
    }
    assert records[VOLUME_ID]["spacing_mm"] == [0.9, 0.7, 1.5]

    status, text, _ = run_command("inspect", studies)
    assert status == 0
    for expected_text in (
        f"\n  Cannot be scored. {records['1.2.3']['reason']}\n",
        f"\n  Cannot be scored. {records['shifted']['reason']}\n",
        "\n  64 x 80 x 40 voxels of 0.9 x 0.7 x 1.5 mm\n",
        "A slice is missing",
        "Soft? tissue",
        "2 of 4 can be scored",
    ):
        assert expected_text in text


def test_inspect_lists_zip_contents(studies, tmp_path):
    _, text, _ = run_command("inspect", write_zip(tmp_path / "a.zip", studies))
    assert "2 of 2 can be scored" in text


@pytest.mark.parametrize(("name", "code"), [("empty", "no_ct"), ("missing", "not_found")])
def test_inspect_without_scan_raises(tmp_path, name, code):
    (tmp_path / "empty").mkdir()
    with expect_error(code):
        inspect.run(Namespace(path=tmp_path / name, json=False))
