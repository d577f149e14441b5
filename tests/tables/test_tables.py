import csv
import datetime

import openpyxl
import pytest

from srrl_app.errors import SrrlError
from srrl_app.tables import read_table, reader, workbooks, write_table
from srrl_app.vocabulary import Case

HEADER = "person_id,scan,x,y,z,sex,long_axis_mm,volume_mm3"
REFERENCE = f"{HEADER}\n007,my scans/a.nii,-47.4,3,1181.6,female,6.5,1234\n"
SEMICOLONS = REFERENCE.replace(",", ";").replace(".", ",").replace("a,nii", "a.nii")
VARIANTS = {
    "reference": REFERENCE,
    "byte-order mark": "\ufeff" + REFERENCE,
    "CRLF": REFERENCE.replace("\n", "\r\n"),
    "CR": REFERENCE.replace("\n", "\r"),
    "tabs": REFERENCE.replace(",", "\t"),
    "pipes": REFERENCE.replace(",", "|"),
    "spaces": REFERENCE.replace(",", " , "),
    "semicolons": SEMICOLONS,
    "Excel delimiter hint": "sep=;\n" + SEMICOLONS,
    "thousands with decimal commas": SEMICOLONS.replace("1234", "1.234"),
    "thousands with decimal points": REFERENCE.replace("1234", '"1,234"'),
    "title": "Nodules by sex, age; 2024\n\n,,\n" + REFERENCE,
    "quoted title": '"Final" list\n' + REFERENCE,
    "empty rows": REFERENCE.replace("\n", "\n\n,,,\n"),
    "empty columns": REFERENCE.replace("\n", ",,\n"),
    "trailing delimiter": REFERENCE.replace("1234", "1234,"),
    "concatenated files": REFERENCE + HEADER,
    "concatenated files with byte-order marks": f"\ufeff{REFERENCE}\ufeff{HEADER.upper()},",
    "column legend": "sex,F or M\nscan,a path\nyear,2024\n" + REFERENCE,
    "Windows path": REFERENCE.replace("my scans/a.nii", '"""my scans\\a.nii"""'),
    "header spellings": REFERENCE.replace(
        HEADER, "Person ID,SCAN,X (mm),Y, z ,Gender,Long axis,Volume (mm³)"
    ),
}
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]


def read_csv_text(directory, text, encoding="utf-8"):
    (directory / "table.csv").write_bytes(text.encode(encoding))
    return read_table(directory / "table.csv")


def write_workbook(directory, *sheets):
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(directory / "table.xlsx")
    return directory / "table.xlsx"


def assert_equals_reference(table, directory):
    (row,) = table.rows
    nodule = table.parse_nodule(row)
    assert table.get_text(row, "person_id") == "007"
    assert nodule.scan == directory.resolve() / "my scans" / "a.nii"
    assert nodule.point_lps == (-47.4, 3, 1181.6)
    assert nodule.case == Case(sex="female", long_axis_mm=6.5, volume_mm3=1234)


def expect_error(code, **fields):
    return pytest.raises(
        SrrlError, check=lambda error: error.code == code and fields.items() <= error.fields.items()
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_table_csv_variant_equals_reference(tmp_path, variant):
    assert_equals_reference(read_csv_text(tmp_path, VARIANTS[variant]), tmp_path)


def test_read_table_workbook_equals_reference(tmp_path):
    row = [7, "my scans/a.nii", -47.4, 3, 1181.6, "F", "6,5", 1234]
    path = write_workbook(tmp_path, [["Read me"]], [["Nodules"], [], HEADER.split(","), row])
    workbook = openpyxl.load_workbook(path)
    workbook.worksheets[-1]["A4"].number_format = "000"
    workbook.save(path)
    table = read_table(path)
    assert_equals_reference(table, tmp_path)
    assert table.rows[0].number == 4


@pytest.mark.parametrize("cell", ["=3+3", datetime.datetime(2024, 5, 6)])
def test_parse_nodule_uncalculated_formula_or_date_raises(tmp_path, cell):
    table = read_table(write_workbook(tmp_path, [["age", "long_axis_mm"], [60, cell]]))
    with expect_error("bad_value", row=2, column="long_axis_mm"):
        table.parse_nodule(table.rows[0])


def test_parse_nodule_workbook_with_decimal_commas_rejects_ambiguous_point(tmp_path):
    table = read_table(write_workbook(tmp_path, [["volume_mm3"], ["1.234,5"], ["6.005"]]))
    assert table.parse_cell(table.rows[0], "volume_mm3") == 1234.5
    with expect_error("bad_value", row=3, column="volume_mm3"):
        table.parse_nodule(table.rows[1])


def test_read_table_two_sheets_with_tables_raises(tmp_path):
    rows = [["age", "long_axis_mm"], [60, 6]]
    with expect_error("several_sheets", sheets=["Sheet1", "Sheet2"]):
        read_table(write_workbook(tmp_path, rows, rows))


@pytest.mark.parametrize(
    ("text", "code", "fields"),
    [
        ("Title\n\nAge;Volume mm3\n60;1.234\n", "bad_value", {"row": 4, "column": "volume_mm3"}),
        ("age;x;y;z\n60,5;1.5;2;1,181\n", "bad_value", {"row": 2, "column": "z"}),
        ("age,sex\n60,1\n", "bad_value", {"row": 2, "column": "sex"}),
        ("age,scan\n60,a\0b\n", "bad_value", {"row": 2, "column": "scan"}),
        ("x,y,z\n1,,3\n", "bad_point", {"row": 2, "column": "y"}),
        ("long_axis_mm,short_axis_mm\n4,6\n", "contradiction", {"row": 2}),
        ("prior_long_axis_mm,prior_volume_mm3\n6,0\n", "contradiction", {"row": 2}),
        ("prior_long_axis_mm,prior_volume_mm3\n0,90\n", "contradiction", {"row": 2}),
        ("long_axis_mm,age\n6,5,60\n7,61\n", "ragged_row", {"row": 2}),
        ("long_axis_mm,age,note\n6,5,60,\n7,61,\n", "ragged_row", {"row": 2}),
    ],
)
def test_parse_nodule_invalid_row_raises_with_location(tmp_path, text, code, fields):
    table = read_csv_text(tmp_path, text)
    with expect_error(code, **fields):
        table.parse_nodule(table.rows[0])


def test_parse_nodule_repeated_cells_parse_per_column_and_row(tmp_path):
    table = read_csv_text(tmp_path, "long_axis_mm,spiculated,sex\n1,1,\n1,1,1\n1,1,1\n")
    case = table.parse_nodule(table.rows[0]).case
    assert (type(case.long_axis_mm), case.spiculated) == (float, True)
    for row in table.rows[1:]:
        with expect_error("bad_value", row=row.number, column="sex"):
            table.parse_nodule(row)


@pytest.mark.parametrize(
    ("text", "code", "fields"),
    [
        ("", "no_header", {}),
        ("1,2,3\n", "no_header", {}),
        ("age,long_axis_mm,Age\n", "repeated_column", {"row": 1, "columns": [1, 3]}),
        ("age,long_axis_mm\n60,8\nLong axis,Age\n8,60\n", "several_headers", {"rows": [1, 3]}),
        ("id,long_axis_mm\na,8\nlong_axis_mm,id\n8,60\n", "several_headers", {"rows": [1, 3]}),
        ("long_axis_mm\n8\n9\nlong_axis_mm,age\n8,60\n", "several_headers", {"rows": [1, 4]}),
        ('age,note\n60,"open\n61,x\n', "bad_table", {"row": 2}),
        ('age,note\n60,"open\n61,"x"\n', "bad_table", {"row": 2}),
        ('note,age\n"open,60', "bad_table", {"row": 2}),
        ("PK\x03\x04 truncated", "bad_table", {}),
        ("age" + ",a" * 2000, "table_too_large", {"max_columns": 2000}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_read_table_invalid_file_raises_with_location(tmp_path, text, code, fields):
    with expect_error(code, file="table.csv", **fields):
        read_csv_text(tmp_path, text)


def test_read_table_other_encoding_raises_with_line(tmp_path):
    with expect_error("bad_table", line=2):
        read_csv_text(tmp_path, "age,note\n60,é\n", "cp1252")


def test_read_table_check_marks_are_not_a_header(tmp_path):
    table = read_csv_text(tmp_path, "seen,emphysema,age\nx,y,\n")
    assert table.parse_nodule(table.rows[0]).case.emphysema is True


def test_parse_nodule_missing_value_marker_in_series_is_none(tmp_path):
    table = read_csv_text(tmp_path, "age,series,prior_series\n60,NA,nan\n")
    nodule = table.parse_nodule(table.rows[0])
    assert (nodule.series, nodule.prior_series) == (None, None)


def test_read_table_over_size_limit_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_TABLE_BYTES", len(REFERENCE) - 1)
    with expect_error("table_too_large", max_bytes=len(REFERENCE) - 1):
        read_csv_text(tmp_path, REFERENCE)


def test_read_table_workbook_over_uncompressed_limit_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_UNCOMPRESSED_BYTES", 1000)
    with expect_error("table_too_large", max_bytes=1000):
        read_table(write_workbook(tmp_path, [["age"], [60]]))


def test_write_table_csv_escapes_only_formulas(tmp_path):
    texts = ["-47.4", "-47,4", "-1e-05", "007", "a=b", "-"]
    write_table(tmp_path / "out.csv", FORMULAS, [texts, [-47.4]])
    with (tmp_path / "out.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [[f"'{text}" for text in FORMULAS], texts, ["-47.4"]]


def test_write_table_workbook_preserves_text_and_numbers(tmp_path):
    write_table(tmp_path / "out.xlsx", FORMULAS, [["-47.4", "007", "1.10", 0.5, "a\x01b", None]])
    header, row = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    assert [(cell.value, cell.data_type) for cell in header] == [(text, "s") for text in FORMULAS]
    assert [cell.value for cell in row] == [-47.4, "007", "1.10", 0.5, "a b", None]


@pytest.mark.parametrize(
    ("given", "measures_scan", "expected"),
    [("age", True, None), ("lobe", False, None), ("side", True, "left"), ("age", False, "left")],
)
def test_parse_nodule_keeps_side_of_results_unless_it_is_found_again(
    tmp_path, given, measures_scan, expected
):
    path = tmp_path / "results.csv"
    path.write_text(f"long_axis_mm,side,status,given\n8,left,scored,{given}\n")
    table = read_table(path)
    assert table.parse_nodule(table.rows[0], measures_scan=measures_scan).case.side == expected
