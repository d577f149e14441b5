"""Each unusual scan gives the clean scan's result or a specific error, in every interface."""

import tempfile
from operator import attrgetter

import numpy as np
import pytest

from srrl_app.scan.opening import open_scan
from tests.scan import cases_dicom_files, cases_dicom_stack, cases_volumes  # noqa: F401
from tests.scan.builders import (
    NODULE,
    ORIGIN_MM,
    SERIES_UID,
    compute_phantom_hu,
    create_clean_volume,
    create_dicom_slices,
    truncate_to_half,
    write_dicom,
)
from tests.scan.cases import EQUIVALENT_CASES, ERROR_CASES
from tests.scan.interfaces import (
    assert_path_absent,
    assert_same_result,
    create_rest_client,
    expect_error,
    read_nodule_cube,
    score_by_command,
    score_by_rest,
)


def test_cut_cube_clean_scan_matches_analytic_phantom(clean_nifti):
    offsets = np.stack(np.indices((32, 32, 32))[::-1], axis=-1) - 16
    error = np.abs(read_nodule_cube(clean_nifti) - compute_phantom_hu(offsets + NODULE))
    assert error.mean() < 4
    assert error.max() < 150


@pytest.mark.parametrize("case", EQUIVALENT_CASES, ids=attrgetter("name"))
def test_score_equivalent_scan_matches_clean_scan(
    case, tmp_path, scorer, client, clean_nifti, clean_result
):
    path = case.write(tmp_path)
    error = np.abs(read_nodule_cube(path) - read_nodule_cube(clean_nifti))
    assert error.mean() < 5 if case.resampled else error.max() < 0.2
    for result in score_by_command(scorer, path), score_by_rest(client, path):
        assert_same_result(result, clean_result, case.resampled)
        assert case.note in " ".join(result["notes"])


@pytest.mark.parametrize("case", ERROR_CASES, ids=attrgetter("name"))
def test_score_invalid_scan_reports_same_error_in_all_interfaces(case, tmp_path, scorer, client):
    path = case.write(tmp_path)
    with expect_error(case.code, **case.fields) as raised:
        read_nodule_cube(path, case.point)
    assert_path_absent(raised.value, tmp_path)
    message = raised.value.format_message(lambda parameter: f"--{parameter}")
    assert score_by_command(scorer, path, case.point) == f"srrl: {message}\n"
    rest_error = score_by_rest(client, path, case.point)
    assert rest_error.startswith(f"{case.code}:")
    assert tempfile.gettempdir() not in rest_error


def test_open_scan_several_series_lists_each_option(tmp_path):
    path = cases_dicom_stack.write_with_second_series(tmp_path, {})
    with expect_error("several_series", "1.2.3.4 (number 3, CT, 5 files)") as raised:
        open_scan(path)
    assert SERIES_UID in raised.value.message


def test_score_point_near_edge_pads_with_air_and_adds_note(scorer, client, clean_nifti):
    point = (ORIGIN_MM[0] + 5, *NODULE[1:])
    assert (read_nodule_cube(clean_nifti, point)[..., :10] == -1024).all()
    for result in (
        score_by_command(scorer, clean_nifti, point),
        score_by_rest(client, clean_nifti, point),
    ):
        assert "edge of the scan" in " ".join(result["notes"])


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
def test_cut_cube_padding_values_are_clipped_before_interpolation(tmp_path, clean_nifti, dtype):
    stored = np.where(
        create_clean_volume().hu == -1000, -2000, create_clean_volume().hu + 1024
    ).astype(dtype)
    padded = write_dicom(
        tmp_path,
        create_dicom_slices(create_clean_volume().replace_values(stored), RescaleIntercept=-1024),
    )
    point = (ORIGIN_MM[0] + 9, ORIGIN_MM[1] + 9, NODULE[2])
    assert (
        0
        < np.abs(read_nodule_cube(padded, point) - read_nodule_cube(clean_nifti, point)).max()
        < 24.2
    )


def test_score_point_in_ras_reports_outside_scan(scorer, client, clean_nifti):
    point = (-NODULE[0], -NODULE[1], NODULE[2])
    with expect_error("outside_scan", "from RAS") as raised:
        read_nodule_cube(clean_nifti, point)
    assert raised.value.message in score_by_command(scorer, clean_nifti, point)
    assert score_by_rest(client, clean_nifti, point).startswith("outside_scan:")


def test_score_nan_point_reports_invalid_value(scorer, client, clean_nifti):
    point = (float("nan"), *NODULE[1:])
    with expect_error("outside_scan"):
        read_nodule_cube(clean_nifti, point)
    assert "--at" in score_by_command(scorer, clean_nifti, point)
    assert score_by_rest(client, clean_nifti, point).startswith("bad_value:")


@pytest.mark.parametrize(
    ("text", "age"),
    [("065Y", 65), ("65Y", 65), ("65", 65), ("780M", 65), ("000Y", None), ("", None), (None, None)],
)
@pytest.mark.filterwarnings("ignore:Invalid value for VR AS")
def test_score_patient_age_variants_are_parsed(text, age, tmp_path, scorer, client, clean_nifti):
    write_dicom(tmp_path, create_dicom_slices(PatientAge=text))
    expected = score_by_command(scorer, clean_nifti, NODULE, *(["--age", age] if age else []))
    for result in score_by_command(scorer, tmp_path), score_by_rest(client, tmp_path):
        assert result["age"] == age
        assert_same_result(result, expected)


def test_infer_placeholder_image_id_reports_unknown_image(scorer, clean_dicom):
    with create_rest_client(scorer, clean_dicom) as client:
        for image in ("undefined", "null", ""):
            assert score_by_rest(client, image=image).startswith("unknown_image")


def test_infer_upload_leaves_no_temporary_file(
    scorer, clean_dicom, clean_nifti, tmp_path, monkeypatch
):
    truncated, temporary = tmp_path / "truncated.nii", tmp_path / "temporary"
    truncated.write_bytes(truncate_to_half(clean_nifti.read_bytes()))
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    with create_rest_client(scorer) as client:
        assert score_by_rest(client, clean_dicom)["status"] == "scored"
        assert score_by_rest(client, truncated).startswith("damaged_file")
        assert not [path for path in temporary.rglob("*") if path.is_file() and path.stat().st_size]
    assert not list(temporary.iterdir())
