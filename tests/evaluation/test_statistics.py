"""The statistics against published values: pROC's for DeLong, and the paper's for the NRI."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from srrl_app.evaluation.statistics import bootstrap, calibration, delong, discrimination
from srrl_app.evaluation.statistics.reclassification import compute_reclassification


@pytest.fixture(scope="module")
def asah(data_directory):
    table = pd.read_csv(data_directory / "reference-values" / "aSAH.csv")
    columns = {name: table[name].to_numpy(float) for name in ("s100b", "ndka", "wfns")}
    return {**columns, "poor": (table.outcome == "Poor").to_numpy(), "person": np.arange(113)}


@pytest.mark.parametrize(
    ("name", "value", "variance", "low", "high"),
    [
        ("s100b", 0.7313685637, 0.00266868245717, 0.6301182118, 0.8326189156),
        ("ndka", 0.6119579946, 0.00319081054939, 0.5012449993, 0.7226709899),
        ("wfns", 0.8236788618, 0.00146991470882, 0.7485348878, 0.8988228358),
    ],
)
def test_estimate_auc_on_asah_matches_proc(asah, name, value, variance, low, high):
    auc = delong.estimate_auc(asah[name], asah["poor"])
    actual = (auc.value, auc.standard_error**2, auc.low, auc.high)
    assert actual == pytest.approx((value, variance, low, high), abs=1e-9)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("wfns", "s100b", (0.0923102981, 2.2089835914, 0.0271757822, 0.0104061770, 0.1742144192)),
        ("wfns", "ndka", (0.2117208672, 2.7977759187, 0.0051455797, 0.0634011709, 0.3600405635)),
        (
            "ndka",
            "s100b",
            (-0.1194105691, -1.3907700257, 0.1642951752, -0.2876917446, 0.0488706064),
        ),
        ("ndka", "ndka", (0, 0, 1, 0, 0)),
    ],
)
def test_compare_aucs_on_asah_matches_proc(asah, first, second, expected):
    test = discrimination.compare_aucs(asah[first], asah[second], asah["poor"], asah["person"])
    actual = tuple(test[key] for key in ("value", "z", "p_two_sided", "low", "high"))
    assert actual == pytest.approx(expected, abs=1e-9)


def test_estimate_auc_below_half_is_not_inverted(asah):
    assert delong.estimate_auc(-asah["wfns"], asah["poor"]).value == pytest.approx(1 - 0.8236788618)


def test_compare_aucs_with_missing_score_drops_case_from_both(asah):
    with_missing = np.where(asah["person"] < 10, np.nan, asah["wfns"])
    complete_cases = [asah[name][10:] for name in ("wfns", "ndka", "poor", "person")]
    test = discrimination.compare_aucs(with_missing, asah["ndka"], asah["poor"], asah["person"])
    assert test == discrimination.compare_aucs(*complete_cases)


@pytest.mark.parametrize(
    ("cancer", "note"),
    [([0, 0, 0, 0], "no cancers"), ([1, 1, 1, 1], "all are cancers"), ([1, 0, 0, 0], "too few")],
)
def test_compute_auc_with_small_class_returns_note_and_no_value(cancer, note):
    auc = discrimination.compute_auc(np.arange(4.0), np.array(cancer, bool), np.arange(4))
    assert auc["value"] is None
    assert note in auc["note"]


def test_hochberg_correction_matches_reference_and_skips_none():
    # Holm's and Benjamini-Hochberg's corrections give other values for this family.
    adjusted = discrimination.apply_hochberg_correction([0.01, 0.04, None, 0.03, 0.005, 0.20])
    assert adjusted == pytest.approx([0.04, 0.08, None, 0.08, 0.025, 0.20])


def build_published_tiers():
    changes = np.repeat([1.0, -1, 0, 1, -1, 0], [33, 8, 109, 67, 116, 214])
    return 1 + changes, np.ones(547), np.arange(547) < 150, np.arange(547)


def test_reclassification_with_published_counts_matches_published_nri():
    nri = compute_reclassification(*build_published_tiers())
    assert (nri["value"], nri["low"], nri["high"]) == pytest.approx(
        (0.290092, 0.187129, 0.393056), abs=1e-6
    )
    assert nri["z"] == pytest.approx(5.3111, abs=1e-4)
    assert nri["p_two_sided"] == pytest.approx(2 * nri["p_one_sided"])
    assert nri["with_cancer"]["part"] == pytest.approx(0.166667, abs=1e-6)
    assert nri["without_cancer"]["part"] == pytest.approx(0.123426, abs=1e-6)
    assert nri["with_cancer"]["old_by_new"] == [[0, 0, 0], [8, 109, 33], [0, 0, 0]]


def test_reclassification_without_tier_changes_has_zero_z():
    _, old, cancer, person = build_published_tiers()
    assert compute_reclassification(old, old, cancer, person)["z"] == 0


def test_intervals_with_duplicated_nodules_keep_their_width(asah):
    original = [asah[name] for name in ("s100b", "ndka", "poor", "person")]
    first, second, cancer, person = (np.repeat(column, 4) for column in original)
    pairs = [
        (
            discrimination.compute_auc(first, cancer, person),
            discrimination.compute_auc(original[0], *original[2:]),
        ),
        (
            discrimination.compare_aucs(first, second, cancer, person),
            discrimination.compare_aucs(*original),
        ),
        (
            discrimination.estimate_proportion(cancer, person),
            discrimination.estimate_proportion(*original[2:]),
        ),
        (
            compute_reclassification(*(np.repeat(column, 4) for column in build_published_tiers())),
            compute_reclassification(*build_published_tiers()),
        ),
    ]
    for repeated, single in pairs:
        assert repeated["value"] == pytest.approx(single["value"])
        assert repeated["high"] - repeated["low"] == pytest.approx(
            single["high"] - single["low"], rel=0.08
        )


def test_auc_statistic_with_weights_matches_scikit_learn(asah):
    weights = np.random.default_rng(0).integers(0, 4, (3, 113)).astype(float)
    expected = [roc_auc_score(asah["poor"], asah["wfns"], sample_weight=row) for row in weights]
    statistic = bootstrap.create_auc_statistic(asah["wfns"], asah["poor"])
    assert statistic(weights) == pytest.approx(expected)


def test_compute_auc_when_every_person_has_cancer_returns_interval():
    cancer = np.tile([True, False], 3)
    auc = discrimination.compute_auc(
        np.array([3.0, 1, 2, 4, 5, 0]), cancer, np.repeat([0, 1, 2], 2)
    )
    assert auc["low"] <= auc["value"] == pytest.approx(7 / 9)


def test_calibration_and_net_benefit_on_asah_match_reference(asah):
    risk, poor, ones = expit(-1.5 + 4 * asah["s100b"]), asah["poor"], np.ones(113)
    actual = calibration.compute_calibration(risk, poor, ones)
    assert [actual[key] for key in ("slope", "intercept", "brier", "ece")] == pytest.approx(
        [1.226080, -0.047689, 0.184675, 0.061813], abs=1e-6
    )
    assert calibration.RISK_THRESHOLDS[-1] == 0.3
    assert calibration.compute_net_benefit(risk, poor, ones)[-1] == pytest.approx(
        0.158028, abs=1e-6
    )
    assert calibration.compute_net_benefit(ones, poor, ones)[-1] == pytest.approx(
        0.089760, abs=1e-6
    )


def test_prevalence_adjustment_of_enriched_cohort_reaches_target():
    cancer = np.arange(547) < 150
    assert calibration.shift_prevalence(np.array([0.5]), 150 / 547, 0.04) == pytest.approx(
        0.099324, 1e-5
    )
    weights = calibration.compute_prevalence_weights(cancer, 0.04)
    assert np.average(cancer, weights=weights) == pytest.approx(0.04)
