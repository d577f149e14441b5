import base64
import re
import shutil
from collections import defaultdict
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from srrl_app.cohort.reader import read_cohort
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.evaluation.pipeline import evaluate_models
from srrl_app.evaluation.report import writer
from tests.training.cohorts import read_report, run_srrl, save_table, simulate_measurements


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A cohort, bundles with test folds 0 and 1, and a cross-validated bundle."""
    directory = tmp_path_factory.mktemp("workspace")
    cohort = save_table(simulate_measurements(), directory / "cohort.csv")
    for name, options in {
        "zero": ["--test-fold", 0],
        "one": ["--test-fold", 1],
        "crossed": ["--cross-validate", "--variant", "baseline"],
    }.items():
        assert run_srrl("train", cohort, "--out", directory / name, *options) == 0
    return directory


def run_evaluation(cohort, output_directory, *options):
    assert run_srrl("evaluate", cohort, "--out", output_directory, *options) == 0
    return read_report(output_directory)


@pytest.fixture
def omit_charts():
    """For tests of the JSON on an ordinary cohort. The charts take half of an evaluation's time."""
    charts = {"roc": "", "nri": defaultdict(str), "risks": ""}
    with mock.patch.object(writer, "render_charts", return_value=charts):
        yield


@pytest.fixture(scope="module")
def report(workspace):
    models = ["--model", workspace / "zero", "--model", f"{workspace}/crossed/"]
    return run_evaluation(workspace / "cohort.csv", workspace / "report", *models)


def test_evaluate_on_test_fold_matches_statistics_of_batch_scores(workspace, report):
    scores_path = workspace / "batch.csv"
    assert (
        run_srrl(
            "batch", workspace / "cohort.csv", "--model", workspace / "zero", "--out", scores_path
        )
        == 0
    )
    scored = pd.read_csv(scores_path).query("fold == 0")
    for screen, rows in {
        "baseline": scored.query("year == 0"),
        "last": scored.groupby("person_id").last(),
    }.items():
        for name, column in {"zero": "score", "brock": "brock_low", "size": "long_axis_mm"}.items():
            expected = roc_auc_score(rows.cancer, rows[column])
            assert report["auc"][screen][name]["value"] == pytest.approx(expected, abs=1e-3)
    assert (report["tested"]["people"], report["people_left_out"]) == (50, 150)

    baseline = scored.query("year == 0")
    high = report["subgroups"]["all"]["all"]["methods"]["zero"]["high"]
    assert high["sensitivity"]["count"] == len(baseline.query("cancer == 1 and tier == 'high'"))
    assert high["specificity"]["count"] == len(baseline.query("cancer == 0 and tier != 'high'"))
    low = report["tier_cancer_rates"]["zero"]["low"]["value"]
    assert low == pytest.approx(baseline.query("tier == 'low'").cancer.mean())
    category_tier = baseline.lung_rads.astype(str).map({"2": 0, "3": 1, "4A": 2, "4B": 2})
    sign = np.sign(baseline.tier.map({"low": 0, "medium": 1, "high": 2}) - category_tier)
    nri = sign[baseline.cancer == 1].mean() - sign[baseline.cancer == 0].mean()
    assert report["reclassification"]["zero"]["lung_rads"]["value"] == pytest.approx(nri)


def test_report_html_has_results_and_no_external_resources(workspace, report):
    html = (workspace / "report" / "report.html").read_text()
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="(.*?)"', html)
    )
    assert f"{report['auc']['baseline']['zero']['value']:.3f}" in html
    for text in ("Lung-RADS is v2022", "Hochberg", "one-sided", "not a probability", "no cases"):
        assert text in html
    assert not re.search(r">\s*(None|nan)\b", html)


def test_report_csv_files_match_json(workspace, report):
    aucs = pd.read_csv(workspace / "report" / "report.csv", index_col=["screen", "method"])
    assert aucs.value["last", "zero"] == pytest.approx(report["auc"]["last"]["zero"]["value"])
    tests = pd.read_csv(workspace / "report" / "report-tests.csv").query("family == 'baseline'")
    assert len(tests) == 5
    assert (tests.p_hochberg_two_sided > tests.p_two_sided).any()


def test_subgroup_levels_partition_the_cases(report):
    for grouping in ("lung_rads", "size", "margin", "attenuation", "sex", "age"):
        assert sum(level["cases"] for level in report["subgroups"][grouping].values()) == 50


@pytest.mark.usefixtures("omit_charts")
def test_evaluate_cross_validated_bundle_scores_everyone_out_of_fold(workspace, tmp_path):
    report = run_evaluation(workspace / "cohort.csv", tmp_path, "--model", workspace / "crossed")
    scores = pd.read_csv(workspace / "crossed.training" / "out-of-fold.csv").query("year == 0")
    auc = report["auc"]["baseline"]["crossed"]
    assert (auc["cases"], report["models"]["crossed"]["out_of_fold"]) == (200, True)
    assert auc["value"] == pytest.approx(roc_auc_score(scores.cancer, scores.score))


def test_evaluate_on_shipped_training_table_reports_only_comparators(data_directory, tmp_path):
    report = run_evaluation(data_directory / "nlst" / "screens.csv", tmp_path)
    ((name, model),) = report["models"].items()
    assert model["people_left_out"] == 5120
    assert report["auc"]["baseline"][name]["value"] is None
    assert f"{name} has no figures" in (tmp_path / "report.html").read_text()
    # Reference values for this table.
    aucs = [report["auc"][screen]["brock"]["value"] for screen in ("baseline", "last")]
    assert aucs == pytest.approx([0.821, 0.855], abs=1e-3)
    years = report["subgroups"]["diagnosis_year"].values()
    aucs = [year["methods"]["brock"]["auc"]["value"] for year in years]
    assert aucs == pytest.approx([0.89, 0.76, 0.73], abs=0.01)
    assert any("number of screens tells of the outcome" in note for note in report["notes"])


@pytest.mark.usefixtures("omit_charts")
def test_evaluate_with_colliding_ids_excludes_people_unless_unrelated_ids(workspace, tmp_path):
    others = save_table(simulate_measurements(seed=1), tmp_path / "others.csv")
    report = run_evaluation(others, tmp_path / "out", "--model", workspace / "zero")
    assert report["people_left_out"] == 150
    assert any("add --unrelated-ids" in note for note in report["notes"])
    report = run_evaluation(
        others, tmp_path / "out", "--model", workspace / "zero", "--unrelated-ids"
    )
    assert report["people_left_out"] < 15


@pytest.mark.usefixtures("omit_charts")
def test_evaluate_with_unrelated_ids_still_excludes_training_people(workspace, tmp_path):
    report = run_evaluation(
        workspace / "cohort.csv", tmp_path, "--model", workspace / "zero", "--unrelated-ids"
    )
    assert report["people_left_out"] == 150


@pytest.mark.usefixtures("omit_charts")
def test_evaluate_with_prior_columns_ignores_them(workspace, report, tmp_path):
    table = simulate_measurements().assign(prior_long_axis_mm=lambda t: np.where(t.cancer, 3, None))
    leaky = run_evaluation(
        save_table(table, tmp_path / "c.csv"), tmp_path, "--model", workspace / "zero"
    )
    assert leaky["auc"]["last"]["zero"] == report["auc"]["last"]["zero"]


def test_evaluate_with_several_nodules_per_person_bootstraps_by_person(workspace, report, tmp_path):
    table = pd.concat(simulate_measurements().assign(nodule_id=name) for name in "abc")
    tripled = run_evaluation(
        save_table(table, tmp_path / "c.csv"), tmp_path, "--model", workspace / "zero"
    )
    assert (report["intervals"], tripled["intervals"]) == ("DeLong", "bootstrap by person")
    single, repeated = (actual["auc"]["baseline"]["zero"] for actual in (report, tripled))
    assert (repeated["cases"], repeated["value"]) == (150, pytest.approx(single["value"]))
    assert repeated["low"] == pytest.approx(single["low"], abs=0.02)


def test_evaluate_single_class_cohort_reports_note(workspace, tmp_path):
    cohort = save_table(simulate_measurements().query("cancer == 0"), tmp_path / "c.csv")
    report = run_evaluation(cohort, tmp_path, "--model", workspace / "zero")
    assert report["auc"]["baseline"]["zero"]["note"] == "one class only: no cancers"
    assert "one class only" in (tmp_path / "report.html").read_text()


def test_evaluate_with_cancer_share_reweights_calibration_but_not_auc(workspace, report, tmp_path):
    actual = run_evaluation(
        workspace / "cohort.csv", tmp_path, "--model", workspace / "zero", "--cancer-share", "4%"
    )
    assert actual["auc"]["baseline"]["zero"] == report["auc"]["baseline"]["zero"]
    assert actual["decision_curves"]["all"][3] == pytest.approx(0)  # at a threshold of 4%
    assert abs(actual["calibration"]["methods"]["zero"]["intercept"]) < 1


# A spreadsheet evaluates a leading "=". matplotlib hides a leading "_", and parses "$".
@pytest.mark.parametrize("prefix", ["=", "_"])
def test_report_with_markup_in_names_escapes_html_and_formulas(workspace, tmp_path, prefix):
    name = prefix + "<img src=x onerror=f()>$\\frac{$"
    shutil.copytree(workspace / "zero", tmp_path / name)
    table = simulate_measurements(30).assign(person_id=lambda t: "=HYPERLINK()" + t.person_id)
    report = run_evaluation(
        save_table(table, tmp_path / "<b>.csv"), tmp_path, "--model", tmp_path / name
    )
    assert report["auc"]["baseline"][name]["value"] > 0.5
    html = (tmp_path / "report.html").read_text()
    assert "<img src=x" not in html and "<b>.csv" not in html and "&lt;img src=x" in html
    charts = [base64.b64decode(svg).decode() for svg in re.findall(r'xml;base64,(.*?)"', html)]
    assert [chart.count("onerror") for chart in charts] == [3, 2, 2]  # single in each panel
    for file in tmp_path.glob("report*.csv"):
        assert not re.search(r'(^|,)"?=', file.read_text(), re.MULTILINE)


def get_error(cohort_path, bundles, output_directory):
    with pytest.raises(SrrlError) as error:
        evaluate_models(read_cohort(cohort_path), bundles, output_directory)
    return error.value.code, error.value.fields


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ("one", (ErrorCode.NO_TEST_PEOPLE, {"models": ["zero", "one"]})),
        ("zero", (ErrorCode.SAME_NAME, {"model": "zero"})),
    ],
)
def test_evaluate_incomparable_bundles_raises(workspace, tmp_path, second, expected):
    bundles = [workspace / "zero", workspace / second]
    assert get_error(workspace / "cohort.csv", bundles, tmp_path) == expected


@pytest.mark.parametrize("name", ["report.html", "report.json", "report.csv", "report-x.csv"])
def test_evaluate_with_foreign_report_file_raises_and_keeps_it(workspace, tmp_path, name):
    path = tmp_path / name
    path.write_text("{}")
    expected = (ErrorCode.EXISTS, {"path": str(path)})
    assert get_error(workspace / "cohort.csv", [None], tmp_path) == expected
    assert get_error(workspace / "cohort.csv", [None], path) == expected
    assert path.read_text() == "{}"


def test_evaluate_with_broken_link_as_report_file_raises(workspace, tmp_path):
    path = tmp_path / "report.html"
    path.symlink_to("missing")
    expected = (ErrorCode.EXISTS, {"path": str(path)})
    assert get_error(workspace / "cohort.csv", [None], tmp_path) == expected


def test_evaluate_with_cohort_inside_earlier_report_raises(workspace, report, tmp_path):
    shutil.copy(workspace / "report" / "report.json", tmp_path)
    path = shutil.copy(workspace / "cohort.csv", tmp_path / "report-scores.csv")
    assert get_error(path, [None], tmp_path) == (ErrorCode.EXISTS, {"path": str(path)})


@pytest.mark.usefixtures("omit_charts")
def test_evaluate_with_nodules_after_baseline_reports_their_count(workspace, tmp_path, capsys):
    table = simulate_measurements(30, first_id=1000).assign(nodule_id="a")
    late = table.query("year == 1 and cancer == 0")[:4].assign(nodule_id="b", cancer=1)
    table.loc[table.person_id == "1029", "screen"] = "follow-up"
    cohort = save_table(pd.concat([table, late]), tmp_path / "c.csv")
    (tmp_path / "report.docx").write_text("unrelated")
    report = run_evaluation(cohort, tmp_path, "--model", workspace / "zero")
    assert "of 29 nodules with 10 cancers" in capsys.readouterr().out
    assert "5 of 34 nodules have no baseline screen, of which 4 are" in " ".join(report["notes"])
    assert report["characteristics"]["people"]["count"]["cancer"] == {"count": 14}


def test_evaluate_without_baseline_reports_last_screens(workspace, tmp_path):
    cohort = save_table(simulate_measurements().assign(screen="follow-up"), tmp_path / "c.csv")
    aucs = run_evaluation(cohort, tmp_path, "--model", workspace / "zero")["auc"]
    assert aucs["baseline"]["zero"]["note"] == "no cases"
    assert aucs["last"]["zero"]["cases"] == 50
