"""The readers on real files, compared with pydicom, SimpleITK and nibabel."""

import csv
import subprocess
import sys

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK

from srrl_app.scan.dicom.header_parser import TAGS, parse_dicom_file
from srrl_app.scan.opening import open_scan
from srrl_app.scan.sources import FileSource
from srrl_app.scan.validation import require_hounsfield_units
from tests.scan.builders import LPS_TO_RAS, Volume, write_nrrd
from tests.scan.interfaces import (
    cut_nodule_cube,
    expect_error,
    read_nodule_cube,
    score_by_command,
    score_by_rest,
)

LIDC_NODULE = (-47.4, -30.2, -169.6)
LOSSLESS_SYNTAXES = ["1.2", "1.2.1", "1.2.1.99", "1.2.2", "1.2.5", "4.57", "4.70", "4.80", "4.90"]


@pytest.fixture(scope="module")
def lidc(data_directory):
    return open_scan(data_directory / "scans" / "LIDC-IDRI-0003")


def write_series_in_syntax(syntax, data_directory, directory):
    """Write five copies of the sample slice for `syntax`, 2 mm apart, with unchanged pixel data."""
    suffix = f"1.2.840.10008.{'1.2.' * syntax.startswith('4')}{syntax}.dcm"
    (path,) = (data_directory / "transfer-syntaxes").glob(f"*_{suffix}")
    dataset = pydicom.dcmread(path)
    dataset.SliceThickness = 2
    directory.mkdir()
    for k in range(5):
        dataset.ImagePositionPatient = [0, 0, 2 * k]
        dataset.save_as(directory / f"{k}.dcm")
    return directory


@pytest.mark.parametrize("syntax", [*LOSSLESS_SYNTAXES, "4.51", "4.81", "4.91"])
def test_open_scan_supported_syntax_matches_uncompressed(
    syntax, data_directory, tmp_path, scorer, client
):
    plain = pydicom.dcmread(
        write_series_in_syntax("1.2.1", data_directory, tmp_path / "plain") / "0.dcm"
    )
    directory = write_series_in_syntax(syntax, data_directory, tmp_path / "scan")
    error = np.abs(open_scan(directory).read_hu(2, 3)[0] - (plain.pixel_array - 1024))
    assert error.max() == 0 if syntax in LOSSLESS_SYNTAXES else 0 < error.mean() < 10
    point = (120, 150, 4)
    for result in (
        score_by_command(scorer, directory, point),
        score_by_rest(client, directory, point),
    ):
        assert ("lossy" in " ".join(result["notes"])) == (syntax not in LOSSLESS_SYNTAXES)


@pytest.mark.parametrize(
    ("syntax", "name"),
    [("4.50", "JPEG Baseline"), ("4.53", "Spectral Selection"), ("4.55", "Full Progression")],
)
def test_score_unsupported_jpeg_reports_syntax_name(
    syntax, name, data_directory, tmp_path, scorer, client
):
    directory = write_series_in_syntax(syntax, data_directory, tmp_path / "scan")
    with expect_error("unsupported_syntax", transfer_syntax=f"1.2.840.10008.1.2.{syntax}"):
        open_scan(directory)
    assert name in score_by_command(scorer, directory, (120, 150, 4))
    assert name in score_by_rest(client, directory, (120, 150, 4))


def test_parse_dicom_file_real_files_matches_pydicom(data_directory):
    paths = [*(data_directory / "transfer-syntaxes").iterdir()]
    paths += sorted((data_directory / "scans").rglob("*.dcm"))[::20]
    paths += (data_directory / "scans").rglob("1-1.dcm")
    for path in paths:
        parsed, dataset = parse_dicom_file(FileSource.from_path(path)), pydicom.dcmread(path)
        assert parsed.is_complete
        for keyword in TAGS.values():
            value = dataset.get(keyword, dataset.file_meta.get(keyword))
            parts = value if isinstance(value, pydicom.multival.MultiValue) else [value]
            expected = "\\".join(str(part) for part in parts if part is not None)
            assert parsed.tags.get(keyword, "").replace(" ", "") == expected.replace(" ", "")


def test_open_scan_lidc_series_matches_simpleitk(lidc):
    directory = lidc.read_dicom_headers()[0].filename.rpartition("/")[0]
    image = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(directory))
    assert np.array_equal(lidc.read_hu(70, 75), SimpleITK.GetArrayViewFromImage(image)[70:75])
    index = image.TransformPhysicalPointToContinuousIndex(LIDC_NODULE)
    assert lidc.geometry.lps_to_index(LIDC_NODULE) == pytest.approx(index, abs=1e-3)
    assert (lidc.metadata.patient_id, lidc.metadata.slice_mm, lidc.metadata.age) == (
        "LIDC-IDRI-0003",
        2.5,
        None,
    )


def test_open_scan_jpeg_ls_series_matches_gdcm(data_directory):
    scan = open_scan(data_directory / "scans" / "NLST-101287-T0")
    [expected] = SimpleITK.GetArrayFromImage(
        SimpleITK.ReadImage(scan.read_dicom_headers()[60].filename)
    )
    assert np.array_equal(scan.read_hu(60, 61)[0], expected)


def test_cut_cube_from_lidc_crop_matches_full_scan(lidc, data_directory):
    cube = read_nodule_cube(
        data_directory / "lidc" / "cubes" / "LIDC-IDRI-0003-92.nii.gz", LIDC_NODULE
    )
    assert np.abs(cube - np.minimum(cut_nodule_cube(lidc, LIDC_NODULE), 1016)).mean() < 15


def test_open_scan_lidc_crops_are_valid_and_match_nibabel(data_directory):
    with (data_directory / "lidc" / "nodules.csv").open() as table:
        paths = [data_directory / "lidc" / row["scan"] for row in csv.DictReader(table)]
    for n, path in enumerate(paths):
        scan = open_scan(path)
        hu = scan.read_hu(0, 50)
        if n % 30 == 0:
            image = nibabel.load(path)
            assert np.array_equal(hu.T, image.get_fdata())
            assert np.allclose(scan.geometry.affine, LPS_TO_RAS @ image.affine)


def test_require_hounsfield_units_real_crops_rejects_only_altered_values(lidc):
    """Crops of 50 mm can lie entirely in air, lung, heart, liver or muscle."""
    geometry = type(lidc.geometry).from_affine(lidc.geometry.affine, (60, 60, 20))
    for k in range(0, 120, 20):
        slab = lidc.read_slices(range(k + 2, k + 20, 4))
        for j, i in np.ndindex(15, 15):
            require_hounsfield_units(slab[:, 30 * j :, 30 * i :][:, :60, :60], geometry)
        for invalid in slab + 1024, slab - 1024, np.clip((slab + 1350) / 1500, 0, 1) * 255:
            with expect_error("not_hu"):
                require_hounsfield_units(invalid, lidc.geometry)


def test_open_scan_slicer_nrrd_reads_dicom_tags(lidc, tmp_path):
    crop = Volume(lidc.read_hu(60, 80, slice(200, 280), slice(200, 280)), lidc.geometry.affine)
    tags = {
        "PatientAge": "063Y",
        "PatientSex": "F",
        "PatientName": "M%C3%BCller^A",
        "Modality": "CT",
    }
    metadata = open_scan(write_nrrd(tmp_path / "crop.nrrd", crop, **tags)).metadata
    assert (metadata.age, metadata.sex, metadata.patient_name) == (63, "female", "Müller^A")


def test_open_scan_real_files_imports_no_slow_library(data_directory):
    script = """
import sys
from pathlib import Path
from srrl_app.scan.cube import cut_cube
from srrl_app.scan.opening import open_scan
for path in sys.argv[1:]:
    scan = open_scan(Path(path))
    cut_cube(scan, tuple(scan.geometry.index_to_lps([25, 25, 25])), 4, 1.0)
print(*{"pydicom", "nibabel", "scipy", "SimpleITK", "requests"} & set(sys.modules))
"""
    paths = [
        *(data_directory / "scans").iterdir(),
        next((data_directory / "lidc" / "cubes").iterdir()),
    ]
    assert subprocess.check_output([sys.executable, "-c", script, *paths], text=True) == "\n"
