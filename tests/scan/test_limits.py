"""Size limits, bounded memory, lazy decoding, and randomly corrupted files."""

import gzip
import random
import struct
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from pydicom import encaps, uid

from srrl_app.errors import SrrlError
from srrl_app.scan import opening, zip_members
from srrl_app.scan.cube import cut_cube
from srrl_app.scan.dicom import scan as dicom_scan
from srrl_app.scan.dicom import slices as dicom_slices
from srrl_app.scan.opening import open_scan
from srrl_app.scan.volumes import voxels
from tests.scan import builders
from tests.scan.builders import (
    NODULE,
    compress_dataset,
    create_clean_volume,
    create_dicom_slices,
    rewrite_file,
    write_dicom,
    write_nifti,
)
from tests.scan.cases_dicom_files import compress_as_lossless_jpeg, create_compressed_slices
from tests.scan.cases_dicom_stack import render_with_spacing
from tests.scan.cases_volumes import COMPRESSED_FORMATS, FORMATS
from tests.scan.interfaces import (
    assert_error_fields,
    assert_path_absent,
    cut_nodule_cube,
    expect_error,
    read_nodule_cube,
)
from tests.scan.peak_memory import measure_peak_memory

CLEAN = create_clean_volume()
SYNTAXES = {
    "jpeg_ls": uid.JPEGLSLossless,
    "jpeg_2000": uid.JPEG2000Lossless,
    "rle": uid.RLELossless,
}


@pytest.mark.parametrize(
    ("shape", "expected_code"),
    [
        ((2000, 2000, 2000), "too_large"),
        ((512, 512, 2000), "damaged_file"),
        ((512, 512, 60), "damaged_file"),
        ((64, 8, 4), "damaged_file"),
        ((-64, 80, 40), "not_a_volume"),
    ],
)
def test_open_scan_false_nifti_shape_fails_in_bounded_memory(tmp_path, shape, expected_code):
    path = rewrite_file(
        write_nifti(tmp_path / "scan.nii"),
        lambda content: gzip.compress(content[:42] + struct.pack("<3h", *shape) + content[48:], 1),
    )
    peak_mib, code = measure_peak_memory(path)
    assert code == expected_code
    assert peak_mib < 10


def test_open_scan_oversized_dicom_slices_raises_too_large(tmp_path):
    slices = create_dicom_slices()[:3]
    for dataset in slices:
        dataset.Rows = dataset.Columns = 60_000
    with expect_error("too_large", shape=[60_000, 60_000, 3]):
        open_scan(write_dicom(tmp_path, slices))


def test_decode_frame_oversized_stream_fails_in_bounded_memory(tmp_path):
    slices = create_compressed_slices(uid.JPEGLSLossless)
    stream = encaps.get_frame(slices[18].PixelData, 0)
    slices[18].PixelData = encaps.encapsulate([stream.replace(b"\0P\0@", b"\xf0\0\xf0\0", 1)])
    peak_mib, code = measure_peak_memory(write_dicom(tmp_path, slices))
    assert code == "damaged_file"
    assert peak_mib < 20


@pytest.mark.parametrize(
    ("limit", "value"),
    [("MAX_FILES", 39), ("MAX_UNCOMPRESSED_BYTES", 400_000), ("MAX_CENTRAL_DIRECTORY_BYTES", 1000)],
)
def test_open_scan_zip_over_limit_raises_too_large(
    tmp_path, clean_dicom, monkeypatch, limit, value
):
    monkeypatch.setattr(zip_members, limit, value)
    with expect_error("too_large", max_bytes=zip_members.MAX_UNCOMPRESSED_BYTES):
        open_scan(builders.write_zip(tmp_path / "scan.zip", clean_dicom))


def test_open_scan_directory_over_limit_raises_too_large(clean_dicom, monkeypatch):
    monkeypatch.setattr(opening, "MAX_FILES", 39)
    with expect_error("too_large", max_files=39) as raised:
        open_scan(clean_dicom)
    assert_path_absent(raised.value, clean_dicom.parent)


def test_open_scan_zip_with_unsafe_names_extracts_nothing(tmp_path, clean_dicom):
    path = tmp_path / "inner" / "scan.zip"
    path.parent.mkdir()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("zeros", bytes(128) + b"DICM" + bytes(30 * 2**20))
        for n, file in enumerate(clean_dicom.iterdir()):
            archive.writestr(f"{('..', tmp_path)[n % 2]}/{file.name}", file.read_bytes())
    assert np.array_equal(read_nodule_cube(path), read_nodule_cube(clean_dicom))
    assert set(tmp_path.rglob("*")) == {path, path.parent}
    peak_mib, code = measure_peak_memory(path)
    assert code is None
    assert peak_mib < 10


def test_open_scan_detached_header_in_zip_raises_detached_header(tmp_path):
    (tmp_path / "files").mkdir()
    directory = builders.write_itk(tmp_path / "files" / "scan.mhd").parent
    with expect_error("detached_header", file="scan.mhd"):
        open_scan(builders.write_zip(tmp_path / "scan.zip", directory))


@pytest.mark.parametrize("container", ["nii_gz", "mha_z"])
def test_read_slices_large_compressed_volume_uses_temporary_file(
    tmp_path, clean_nifti, monkeypatch, container
):
    values = np.concatenate([CLEAN.hu] * 75)
    path = COMPRESSED_FORMATS[container](tmp_path, CLEAN.replace_values(values))
    size_mib = values.nbytes / 2**20
    assert measure_peak_memory(path, values.nbytes)[0] > size_mib
    assert measure_peak_memory(path, values.nbytes - 1)[0] < size_mib / 3

    monkeypatch.setattr(voxels, "MAX_IN_MEMORY_BYTES", values.nbytes - 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    scan = open_scan(path)
    assert np.abs(cut_nodule_cube(scan) - read_nodule_cube(clean_nifti)).max() < 0.2
    assert scan.memory_bytes == 0
    assert list(tmp_path.iterdir()) == [path]


def test_cut_cube_coarse_grid_decodes_each_sampled_slice_once(tmp_path):
    scan = open_scan(write_dicom(tmp_path, create_dicom_slices(render_with_spacing(0.5, 100))))
    point = np.add(NODULE, (0, 0, 0.25))  # k = 50.5, so the samples lie at k = 2.5, 8.5, ..., 92.5
    with mock.patch.object(dicom_slices, "decode_frame", wraps=dicom_slices.decode_frame) as decode:
        cut_cube(scan, point, 16, 3.0)
        cut_cube(scan, point, 16, 3.0)
    decoded_names = sorted(call.args[0].source.name for call in decode.call_args_list)
    assert decoded_names == [f"{k + offset:03}.dcm" for k in range(2, 93, 6) for offset in (0, 1)]


def test_read_hu_concurrent_with_small_cache_returns_correct_slices(tmp_path, monkeypatch):
    monkeypatch.setattr(dicom_scan, "MAX_CACHED_BYTES", 5 * CLEAN.hu[0].nbytes)
    directory = write_dicom(tmp_path / "files", create_compressed_slices(uid.JPEGLSLossless))
    scan = open_scan(builders.write_zip(tmp_path / "scan.zip", directory))
    assert scan.memory_bytes == 5 * CLEAN.hu[0].nbytes
    with ThreadPoolExecutor(6) as pool:
        for k, hu in enumerate(pool.map(lambda k: scan.read_hu(k, k + 8), range(32))):
            assert np.array_equal(hu, CLEAN.hu[k : k + 8])


def write_corruption_target(directory, container, volume):
    """Return the scan's path, the file to corrupt, and the number of leading bytes to corrupt."""
    if container in FORMATS:
        path = FORMATS[container](directory, volume)
        return path, path, path.stat().st_size if container == "nii_gz" else 400
    slices = create_dicom_slices(volume)
    if container == "enhanced":
        path = write_dicom(directory, [builders.create_enhanced_ct(slices)])
        return path, path / "000.dcm", 3000
    if container == "zip":
        path = builders.write_zip(directory / "scan.zip", write_dicom(directory / "files", slices))
        return path, path, path.stat().st_size
    if container == "jpeg":
        compress_as_lossless_jpeg(slices[0])
    elif container in SYNTAXES:
        compress_dataset(slices[0], SYNTAXES[container])
    return write_dicom(directory, slices), directory / "000.dcm", 1200


# Of 100 trials, 5 to 10 below the observed counts. A format without a checksum cannot detect a
# changed voxel or an unused tag.
MIN_ERROR_COUNTS = {
    "nii": 33, "nii_gz": 95, "nrrd": 72, "nrrd_gz": 72, "mha": 80, "mha_z": 82, "zip": 95,
    "dicom": 50, "jpeg": 62, "jpeg_ls": 80, "jpeg_2000": 62, "rle": 65, "enhanced": 35,
}  # fmt: skip


@pytest.mark.parametrize("container", MIN_ERROR_COUNTS)
@pytest.mark.filterwarnings("ignore")
def test_open_scan_random_corruption_is_detected_without_crash(tmp_path, container):
    volume = CLEAN.replace_values(CLEAN.hu[17:20])
    path, target, byte_count = write_corruption_target(tmp_path, container, volume)
    assert np.array_equal(open_scan(path).read_hu(0, 3), volume.hu)
    original, rng, error_count = target.read_bytes(), random.Random(0), 0
    for _ in range(100):
        content = bytearray(original)
        for _ in range(3):
            content[rng.randrange(byte_count)] = rng.choice([0, 255, 48, 32, rng.randrange(256)])
        target.write_bytes(content)
        try:
            scan = open_scan(path)
            hu = scan.read_hu(0, 3)
            cut_cube(scan, NODULE, 4, 1.0)
        except SrrlError as error:
            error_count += 1
            assert_path_absent(error, tmp_path)
            assert_error_fields(error, {})
        else:
            if container in ("nii_gz", "zip"):  # a checksum covers both the header and the voxels
                assert np.array_equal(hu, volume.hu)
    assert error_count >= MIN_ERROR_COUNTS[container]
