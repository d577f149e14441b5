"""`srrl import luna25` on synthetic files in the data set's layout."""

import numpy as np
import pandas as pd
import pytest
import SimpleITK

from srrl_app.cohort.reader import read_cohort
from srrl_app.errors import ErrorCode
from srrl_app.scan.cube import cut_cube
from srrl_app.scan.opening import open_scan
from tests.training.cohorts import get_srrl_error, run_srrl, save_table

SPACING_ZYX, ORIGIN_ZYX = np.array([2.0, 0.7, 0.6]), np.array([-250.0, 20.0, -90.0])
POINT = tuple((ORIGIN_ZYX + SPACING_ZYX * (32, 64, 64))[::-1])
METADATA = {"origin": ORIGIN_ZYX, "spacing": SPACING_ZYX, "transform": np.eye(3)}


@pytest.fixture
def annotations():
    rows = [
        (100, 1, 19990102, 0),
        (100, 1, 20010102, 0),
        (100, 2, 20010102, 1),
        (200, 1, 20000102, 1),
    ]
    return pd.DataFrame(
        {
            "PatientID": person,
            "SeriesInstanceUID": f"1.2.{person}.{date}",
            "StudyDate": date,
            **dict(zip(("CoordX", "CoordY", "CoordZ"), POINT, strict=True)),
            "LesionID": lesion,
            "AnnotationID": f"{person}_{lesion}_{date}",
            "NoduleID": f"{person}_{lesion}",
            "label": label,
            "Age_at_StudyDate": 61,
            "Gender": "Female",
        }
        for person, lesion, date, label in rows
    )


def create_block():
    """Return a central nodule, and a marker with a different offset along each axis."""
    hu = np.full((64, 128, 128), -850, np.int16)
    hu[31:34, 61:68, 61:68] = 40
    hu[36:39, 42:47, 72:77] = 700
    return hu


def write_blocks(directory, annotations, metadata=METADATA):
    for name, content in (("image", create_block()), ("metadata", metadata)):
        (directory / "blocks" / name).mkdir(parents=True)
        for annotation_id in annotations.AnnotationID:
            np.save(directory / "blocks" / name / f"{annotation_id}.npy", content)


def write_scans(directory, annotations):
    image = SimpleITK.GetImageFromArray(create_block())
    image.SetOrigin(ORIGIN_ZYX[::-1])
    image.SetSpacing(SPACING_ZYX[::-1])
    for series in set(annotations.SeriesInstanceUID):
        SimpleITK.WriteImage(image, directory / f"{series}.mha")


def prepare_command(directory, annotations):
    table_path = save_table(annotations, directory / "annotations.csv")
    return "import", "luna25", table_path, "--out", directory / "out" / "cohort.csv"


def import_cohort(directory, annotations):
    assert run_srrl(*prepare_command(directory, annotations)) == 0
    return read_cohort(directory / "out" / "cohort.csv")


def sample_hu(screen, offset_mm):
    cube = cut_cube(open_scan(screen.scan), np.add(screen.point_lps, offset_mm), 2, 1)
    return cube.values[1, 1, 1]


@pytest.mark.parametrize("write_images", [write_scans, write_blocks])
def test_import_scans_or_blocks_gives_same_cohort(tmp_path, annotations, write_images):
    write_images(tmp_path, annotations)
    cohort = import_cohort(tmp_path, annotations)
    expected = [("100_1", 0, False), ("100_1", 2, False), ("100_2", 2, True), ("200_1", 1, True)]
    assert [(s.nodule_id, s.year, s.cancer) for s in cohort.screens] == expected
    (screen,) = cohort.baseline_screens
    assert (screen.person_id, screen.case.age, screen.case.sex) == ("100", 61, "female")
    assert screen.point_lps == pytest.approx(POINT)
    assert [sample_hu(screen, 0), sample_hu(screen, (6, -14, 10))] == pytest.approx([40, 700])


def test_import_mirrored_block_with_mixed_dtypes_keeps_geometry(tmp_path, annotations):
    metadata = {
        "origin": tuple(ORIGIN_ZYX.astype(np.float32)),
        "spacing": SPACING_ZYX.tolist(),
        "transform": np.diag([1, -1, 1]).astype(">i4"),
    }
    write_blocks(tmp_path, annotations[:1], metadata)
    (screen,) = import_cohort(tmp_path, annotations[:1]).screens
    assert [sample_hu(screen, 0), sample_hu(screen, (6, 14, 10))] == pytest.approx([40, 700])


def test_import_metadata_with_callable_raises_without_calling_it(tmp_path, annotations):
    class FileCreator:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    write_blocks(tmp_path, annotations, {**METADATA, "origin": FileCreator()})
    error = get_srrl_error(*prepare_command(tmp_path, annotations))
    assert error.fields["causes"] == [{"code": ErrorCode.BAD_BLOCK}] * 4
    assert not (tmp_path / "created").exists() and not (tmp_path / "out").exists()


def test_import_partial_download_excludes_and_counts_rows(tmp_path, annotations, caplog):
    write_scans(tmp_path, annotations[:1])
    annotations.loc[1, "label"] = 1  # the same nodule as row 0, in a round without an image
    assert [screen.cancer for screen in import_cohort(tmp_path, annotations).screens] == [True]
    assert "3 of 4 rows" in caplog.text


def test_import_existing_output_raises_exists(tmp_path, annotations):
    write_scans(tmp_path, annotations[:1])
    import_cohort(tmp_path, annotations[:1])
    assert get_srrl_error(*prepare_command(tmp_path, annotations)).code == ErrorCode.EXISTS


def test_import_decimal_commas_parses_coordinates(tmp_path, annotations):
    write_scans(tmp_path, annotations[:1])
    table = annotations[:1].assign(CoordY=1.234)  # "1,234" alone could have a thousands separator
    table.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    assert run_srrl("import", "luna25", tmp_path / "a.csv", "--out", tmp_path / "c.csv") == 0
    assert pd.read_csv(tmp_path / "c.csv").y.tolist() == [1.234]


def test_import_bad_annotations_reports_every_row(tmp_path, annotations):
    annotations.loc[0, "StudyDate"] = 20240101
    annotations.loc[2, "CoordY"] = None
    error = get_srrl_error(*prepare_command(tmp_path, annotations))
    assert error.code == ErrorCode.BAD_TABLE
    cells = [(cause["row"], cause["column"]) for cause in error.fields["causes"]]
    assert cells == [(2, "StudyDate"), (4, "CoordY")]
