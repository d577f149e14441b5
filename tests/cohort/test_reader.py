import pytest

from srrl_app.cohort.reader import read_cohort
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scan.opening import open_scan
from srrl_app.scan.phantom import write_phantom
from tests.training.cohorts import add_scans, save_table, simulate_measurements

BAD_TABLE = """person_id,year,fold,cancer,long_axis_mm,sex
1,0,0,0,6,male
,0,0,0,6,male
3,0,0,maybe,-4,male
4,0,0,1,,female
5,0,0,0,6,male
5,0,0,0,7,male
6,0,0,0,6,male
6,1,0,1,9,male
7,0,0,0,6,male
007,1,1,0,6,male
8,,0,0,6,male
9,0,,0,6,male
10,0,1,1,12,female
"""


@pytest.fixture
def table_path(tmp_path):
    return tmp_path / "cohort.csv"


def get_cohort_error(path, **options):
    with pytest.raises(SrrlError) as raised:
        read_cohort(path, **options)
    assert raised.value.code == ErrorCode.BAD_COHORT
    return raised.value


def get_rows(screens):
    return [screen.row for screen in screens]


def test_read_cohort_bad_rows_reports_every_error(table_path):
    table_path.write_text(BAD_TABLE)
    error = get_cohort_error(table_path)
    assert error.fields["error_rows"] == [3, 4, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13]
    assert len(error.message.splitlines()) == 1 + 12  # the command prints only the message


def test_read_cohort_skip_bad_rows_excludes_and_logs_them(table_path, caplog):
    table_path.write_text(BAD_TABLE)
    cohort = read_cohort(table_path, skip_bad_rows=True)
    assert (get_rows(cohort.screens), cohort.skipped_row_count) == ([2, 14], 11)
    assert "Row 13" in caplog.text


@pytest.mark.parametrize("column", ["person_id", "cancer", "long_axis_mm"])
def test_read_cohort_missing_column_reports_it(table_path, column):
    save_table(simulate_measurements(9).drop(columns=column), table_path)
    assert get_cohort_error(table_path).fields == {"missing_columns": [column]}


def test_read_cohort_bad_scans_points_and_cells_reports_all(table_path, tmp_path):
    table = add_scans(simulate_measurements(4), tmp_path)
    table.loc[0, "scan"] = "absent.nii"
    table.loc[1, "x"] = 500
    table.loc[2, "sex"] = "invalid"
    table.loc[3, "scan"] = None
    (tmp_path / table.scan[4]).write_text("not a scan")
    error = get_cohort_error(save_table(table, table_path), worker_count=2)
    assert error.fields["error_rows"] == [2, 3, 4, 5, 6]


def test_read_cohort_scans_and_measurements_uses_scans_by_default(table_path, tmp_path):
    save_table(add_scans(simulate_measurements(2), tmp_path), table_path)
    assert read_cohort(table_path).has_scans
    assert not read_cohort(table_path, use_scans=False).has_scans


def test_read_cohort_dicom_scans_fills_demographics_and_keeps_row_order(table_path, tmp_path):
    for name in "ab":
        write_phantom(tmp_path / name, slices=32, matrix=128)
    scan = open_scan(tmp_path / "a")
    assert scan.metadata.age not in (None, 33) and scan.metadata.sex
    table_path.write_text(
        "person_id,cancer,age,scan,x,y,z\n"
        + "".join(f"{row},0,0,-150\n" for row in ("1,0,,a", "2,0,,b", "3,1,33,a"))
    )
    cases = [screen.case for screen in read_cohort(table_path).screens]
    assert [case.age for case in cases] == [scan.metadata.age, scan.metadata.age, 33]
    assert {case.sex for case in cases} == {scan.metadata.sex}


def test_read_cohort_spreadsheet_export_equals_plain_csv(table_path, tmp_path):
    table = simulate_measurements(6)
    export = table.rename(columns={"person_id": "Person ID", "cancer": "Cancer "}).iloc[::-1]
    export.to_csv(tmp_path / "export.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    expected = read_cohort(save_table(table, table_path))
    actual = read_cohort(tmp_path / "export.csv")
    assert [s.case for s in actual.last_screens[::-1]] == [s.case for s in expected.last_screens]
    assert actual.people == expected.people


def test_read_cohort_several_nodules_finds_baseline_by_person_and_last_by_nodule(table_path):
    table_path.write_text(
        "person_id,nodule_id,year,cancer,long_axis_mm,screen\n"
        "1,a,2016,0,6,\n1,a,2015,0,6,\n1,b,2016,1,9,\n2,a,2016,0,5,\n3,a,2017,0,5,follow-up\n"
    )
    cohort = read_cohort(table_path)
    assert get_rows(cohort.baseline_screens) == [3, 5]
    assert get_rows(cohort.last_screens) == [2, 4, 5, 6]
    assert cohort.people_with_cancer == {"1"}


def test_read_cohort_skipped_baseline_keeps_later_round_as_follow_up(table_path):
    table_path.write_text(
        "person_id,year,cancer,long_axis_mm\n1,0,1,small\n1,1,1,14\n2,0,0,5\n2,1,0,5\n"
    )
    assert get_rows(read_cohort(table_path, skip_bad_rows=True).baseline_screens) == [4]


def test_read_cohort_equivalent_nodule_ids_links_rounds(table_path):
    table_path.write_text(
        "person_id,nodule_id,year,fold,cancer,long_axis_mm,diagnosis_year\n"
        "1,1,0,NA,1,6,NA\n1,1.0,1,NA,1,9,1\n2,A,0,NA,0,5,\n2,a,1,NA,0,5,\n"
        "3,NA,0,NA,0,5,\n3,,1,NA,0,5,\n"
    )
    cohort = read_cohort(table_path)
    assert get_rows(cohort.last_screens) == [3, 5, 7]
    assert [screen.diagnosis_year for screen in cohort.baseline_screens] == [1, None, None]


def test_read_cohort_missing_ids_reports_rows(table_path):
    table_path.write_text(
        "person_id,nodule_id,year,cancer,long_axis_mm\nNA,,0,0,6\nnan,,1,0,6\n2,a,0,0,5\n2,,1,0,5\n"
    )
    assert get_cohort_error(table_path).fields["error_rows"] == [2, 3, 5]


def test_read_cohort_misspelled_column_logs_suggestion(table_path, caplog):
    table_path.write_text("person_id,cancer,long_axis_mm,smoker\n1,0,6,1\n2,1,9,0\n")
    read_cohort(table_path)
    assert "current_smoker" in caplog.text


def test_read_cohort_with_change_accepts_exams_and_finds_rounds_and_intervals(table_path):
    table_path.write_text(
        "person_id,year,cancer,long_axis_mm,change,days_since_prior\n"
        "1,0,0,6,,\n1,0,0,5,,\n1,2,1,9,growing,\n1,2,1,5,stable,\n"
        "2,1,0,5,,\n2,1.5,0,5,stable,\n2,2,0,5,stable,400\n3,0,0,5,stable,\n"
    )
    cohort = read_cohort(table_path)
    assert get_rows(cohort.baseline_screens) == [2, 3]
    expected_days = [None, None, 730, 730, 365, 183, 400, None]
    assert [screen.interval_days for screen in cohort.screens] == expected_days
    assert (cohort.is_by_exam, get_rows(cohort.last_screens)) == (True, [4, 5, 8, 9])


def test_read_cohort_without_change_accepts_rows_that_nodule_count_explains(table_path):
    table_path.write_text("person_id,cancer,long_axis_mm,nodule_count\n1,0,6,2\n1,0,5,2\n")
    assert read_cohort(table_path).is_by_exam
    table_path.write_text("person_id,cancer,long_axis_mm,nodule_count\n1,0,6,1\n1,0,5,1\n")
    assert get_cohort_error(table_path).fields["error_rows"] == [2, 3]


@pytest.mark.parametrize("second_year", [0, 1])
def test_read_cohort_cancer_that_reverts_or_varies_within_exam_is_error(table_path, second_year):
    table_path.write_text(
        f"person_id,year,cancer,long_axis_mm,change\n1,0,1,6,\n1,{second_year},0,5,\n"
    )
    assert get_cohort_error(table_path).fields["error_rows"] == [2, 3]
