"""Fingerprints, and errors from files that change or cannot be read."""

import errno
import io
import os
import shutil
import tempfile
from unittest import mock

import pytest

from srrl_app.scan.opening import open_scan
from srrl_app.scan.sources import compute_fingerprint
from srrl_app.scan.volumes import voxels
from tests.scan.builders import create_dicom_slices, write_dicom, write_itk, write_nifti, write_nrrd
from tests.scan.interfaces import assert_path_absent, expect_error


def replace_content(path):
    """Replace the file, preserving its size and modification time as `rsync -a` can."""
    status = path.stat()
    replacement = path.with_name(".replacement")
    replacement.write_bytes(path.read_bytes()[::-1])
    os.utime(replacement, ns=(status.st_atime_ns, status.st_mtime_ns))
    replacement.replace(path)
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # the clock's resolution can be coarse
        path.chmod(status.st_mode)


@pytest.mark.parametrize(
    ("write_header", "data_name"),
    [
        (lambda directory: write_itk(directory / "scan.mhd"), "scan.raw"),
        (lambda directory: write_itk(directory / "scan.mhd", compressed=True), "scan.zraw"),
        (lambda directory: write_nrrd(directory / "scan.nhdr"), "scan.raw.gz"),
    ],
)
def test_compute_fingerprint_replaced_data_file_changes(tmp_path, write_header, data_name):
    header = write_header(tmp_path)
    open_scan(header).read_hu(0, 1)
    before = compute_fingerprint(header)
    replace_content(tmp_path / data_name)
    assert compute_fingerprint(header) != before


@pytest.mark.parametrize("link_kind", ["root", "subdirectory", "file"])
@pytest.mark.parametrize("modify_file", [replace_content, os.unlink])
def test_compute_fingerprint_change_behind_symlink_changes(tmp_path, link_kind, modify_file):
    series = write_dicom(tmp_path / "series", create_dicom_slices()[:3])
    path = tmp_path / "scan"
    if link_kind == "root":
        path.symlink_to(series)
    else:
        path.mkdir()
        (path / "link").symlink_to(series if link_kind == "subdirectory" else series / "001.dcm")
    before = compute_fingerprint(path)
    modify_file(series / "001.dcm")
    assert compute_fingerprint(path) != before


def test_compute_fingerprint_hidden_file_and_symlink_cycle_is_unchanged(tmp_path):
    write_dicom(tmp_path, create_dicom_slices()[:3])
    before = compute_fingerprint(tmp_path)
    (tmp_path / ".DS_Store").touch()
    (tmp_path / "cycle").symlink_to(tmp_path)
    assert compute_fingerprint(tmp_path) == before


def test_compute_fingerprint_missing_path_raises_file_not_found(tmp_path):
    with pytest.raises(FileNotFoundError):
        compute_fingerprint(tmp_path / "missing")


@pytest.mark.parametrize("modify_file", [os.unlink, lambda path: os.truncate(path, 1000)])
def test_read_hu_changed_file_raises_without_path(tmp_path, clean_nifti, modify_file):
    path = shutil.copy(clean_nifti, tmp_path / "scan.nii")
    scan = open_scan(path)
    modify_file(path)
    with expect_error("scan_changed", file="scan.nii") as raised:
        scan.read_hu(0, 1)
    assert_path_absent(raised.value, tmp_path)


def test_open_scan_permission_error_raises_without_path(clean_nifti):
    error = PermissionError(errno.EACCES, "Permission denied", str(clean_nifti))
    with (
        mock.patch.object(io, "FileIO", side_effect=error),
        expect_error("unreadable", file=clean_nifti.name) as raised,
    ):
        open_scan(clean_nifti)
    assert_path_absent(raised.value, clean_nifti.parent)


def test_read_hu_unusable_temporary_directory_raises_without_path(tmp_path, monkeypatch):
    monkeypatch.setattr(voxels, "MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    scan = open_scan(write_nifti(tmp_path / "scan.nii.gz"))
    with expect_error("no_room", file="scan.nii.gz") as raised:
        scan.read_hu(0, 1)
    assert_path_absent(raised.value, tmp_path)

    (tmp_path / "missing").mkdir()
    assert scan.read_hu(0, 1).shape == (1, 80, 64)  # a transient error is not cached


def test_open_scan_only_other_modalities_raises_without_path(tmp_path):
    for name in "MR", "PT":
        slices = create_dicom_slices(Modality=name, SeriesInstanceUID=f"1.2.{ord(name[0])}")
        write_dicom(tmp_path / "study" / name, slices[:3])
    with expect_error("not_ct", "study") as raised:
        open_scan(tmp_path / "study")
    assert_path_absent(raised.value, tmp_path)
