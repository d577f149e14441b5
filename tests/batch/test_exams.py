from srrl_app.batch.rows import EXAM_COLUMNS
from srrl_app.scan.phantom import write_phantom
from tests.batch.helpers import run_batch_command


def test_batch_rows_get_the_exam_of_their_scan(tmp_path):
    """`a` is complete. `b` has an invalid value, `c` a refused point and `d` an unknown series."""
    phantom = write_phantom(tmp_path / "a", slices=60, matrix=128)
    for name in "bcd":
        (tmp_path / "a").copy(tmp_path / name)
    point = "{},{},{}".format(*phantom.nodules[0].point_lps_mm)
    lines = [
        "scan,series,x,y,z,long_axis_mm,attenuation,finding",
        "a,,,,,5,solid,significant-other",
        "b,,,,,7,solid,",
        f"a,,{point},9,solid,",
        ",,,,,20,solid,",
        "c,,,,,7,solid,",
        f"./a,{phantom.series_uid},{point},,,",
        "b,,,,,large,solid,",
        "c,,900,0,0,,,",
        "missing,,0,0,0,,,",
        "d,,,,,7,solid,",
        "d,1.2.3,,,,20,solid,",
    ]
    rows = run_batch_command(tmp_path, "--workers", 1, table="\n".join(lines))
    names = "nodule_number", "exam_lung_rads", "exam_nodule_count", "exam_is_provisional"
    assert ["|".join(map(row.get, names)) for row in rows] == [
        "1|4AS|2|0",
        "1|3|1|1",
        "2|4AS|2|0",
        "|||",
        "1|3|1|1",
        "2|4AS|2|0",
        "|3|1|1",
        "|3|1|1",
        "|||",
        "1|3|1|1",
        "|||",
    ]
    assert rows[0]["exam_lung_rads_management"].startswith("Low-dose CT in 3 months.")
    assert rows[0]["exam_due_date"] == rows[5]["exam_due_date"] < rows[1]["exam_due_date"]

    scores = (tmp_path / "scores.csv").read_text()
    rescored = run_batch_command(tmp_path, "--workers", 1, table=scores)
    assert (tmp_path / "scores.csv").read_text().splitlines()[0] == scores.splitlines()[0]
    for before, after in zip(rows, rescored, strict=True):
        assert [after[name] for name in EXAM_COLUMNS] == [before[name] for name in EXAM_COLUMNS]
