"""`srrl train` and `srrl evaluate` on a simulated table with every nodule of each exam."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from srrl_app.scoring.scorer import Scorer
from tests.scoring.scenes import get_note_fields, score_measurements
from tests.training.cohorts import read_report, run_srrl, save_table, simulate_measurements

SOLID = {"long_axis_mm": 9, "attenuation": "solid", "days_since_prior": 365}


def simulate_exams():
    """Each exam has a second, smaller nodule. Most cancers grow, and no nodule is new."""
    rng, table = np.random.default_rng(0), simulate_measurements(320)
    is_growing = rng.random(len(table)) < np.where(table.cancer, 0.8, 0.1)
    table["change"] = np.where(is_growing, "growing", "stable")
    table = pd.concat([table, table.assign(long_axis_mm=4, change="stable")])
    return table.assign(change=table.change.where(table.year > 0), attenuation="solid")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exams")
    cohort = save_table(simulate_exams(), directory / "cohort.csv")
    config_path = directory / "config.toml"
    config_path.write_text('test_fold = 0\n[risk]\npopulation = "site A"\nhorizon = "2 years"\n')
    assert run_srrl("train", cohort, "--out", directory / "model", "--config", config_path) == 0
    return directory


def test_train_with_change_fits_only_the_states_and_sizes_in_the_cohort(workspace):
    scorer = Scorer.load(workspace / "model")
    stable, first, growing, new = (
        score_measurements(scorer, **SOLID, change=change)
        for change in ("stable", None, "growing", "new")
    )
    assert stable.score < first.score < growing.score
    assert stable.cancer_risk < first.cancer_risk < growing.cancer_risk
    assert "site A, 2 years" in growing.caveat
    assert (new.score, new.cancer_risk, new.tier_cancer_rate) == (
        max(first.score, 0.35),
        None,
        None,
    )
    mass = score_measurements(scorer, long_axis_mm=45)
    assert get_note_fields(mass)["risk_unsupported"] == {"cause": "long_axis_mm"}


def test_train_without_change_does_not_derive_it_from_earlier_rows(tmp_path):
    cohort = save_table(simulate_measurements(), tmp_path / "cohort.csv")
    assert run_srrl("train", cohort, "--out", tmp_path / "model") == 0
    bundle = Scorer.load(tmp_path / "model").bundle
    assert bundle.value_function.change_terms == {}
    assert {name: fit.screen_count for name, fit in bundle.calibration.states.items()} == {
        "first": 200
    }


def test_evaluate_rates_each_exam_by_its_highest_nodule_and_separates_rounds(workspace, tmp_path):
    model = ["--model", workspace / "model"]
    assert run_srrl("evaluate", workspace / "cohort.csv", *model, "--out", tmp_path) == 0
    report, scorer = read_report(tmp_path), Scorer.load(workspace / "model")
    table = simulate_exams().query("fold == 0").replace({np.nan: None})
    cases = table[["age", "sex", "attenuation", "long_axis_mm", "change"]].to_dict("records")
    results = [score_measurements(scorer, **case, days_since_prior=365) for case in cases]
    table = table.assign(score=[r.score for r in results], risk=[r.cancer_risk for r in results])
    exams = table.sort_values("score").groupby(["person_id", "year"]).tail(1)

    assert report["unit"] == "exam"
    for key, rows in {
        "baseline": exams.query("year == 0"),
        "follow_up": exams.query("year > 0"),
    }.items():
        auc = report["auc"][key]["model"]
        assert auc["cases"] == len(rows)
        assert auc["value"] == pytest.approx(roc_auc_score(rows.cancer, rows.score))
        low_fraction = report["tier_cancer_shares"]["model"][key]["low"]["value"]
        assert low_fraction == pytest.approx((rows.query("cancer == 1").score < 0.35).mean())
    groups = {(g["change"], g["level"]): g for g in report["risk_groups"]["model"]}
    rows = exams.query("change == 'stable'").dropna(subset="risk")
    assert groups["stable", "solid"]["mean_risk"] == pytest.approx(rows.risk.mean())
    assert groups["stable", "solid"]["observed_rate"] == pytest.approx(rows.cancer.mean())
    scores = pd.read_csv(tmp_path / "report-scores.csv")
    assert scores.query("screen == 'last'").change.isna().all()
