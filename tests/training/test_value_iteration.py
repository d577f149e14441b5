"""Value iteration on chains that have closed-form solutions."""

import numpy as np
import pytest

from srrl_app.model.state import FEATURE_COLUMNS
from srrl_app.model.value_function import compute_sigmoid
from srrl_app.training.anchoring import fit_anchor
from srrl_app.training.chains import Chains
from srrl_app.training.value_iteration import ValueSettings, fit_value_function

# Each chain's sequence of the states A, B and C, and its outcome: 1 for cancer.
CHAINS = [
    ("AB", 1), ("AB", 1), ("AC", 0), ("A", 0), ("B", 1), ("B", 0), ("C", 0), ("C", 0), ("C", 1),
]  # fmt: skip
COLUMNS = FEATURE_COLUMNS[:3]


def encode_one_hot(states):
    pairs = zip(COLUMNS, "ABC", strict=True)
    columns = {name: np.array([s == state for s in states], float) for name, state in pairs}
    return {**columns, "size": np.zeros(len(states)), "change": np.zeros(len(states))}


def fit_state_values(chains=CHAINS, years=(0, 1), **settings):
    """Return V(A), V(B) and V(C), fitted on shuffled rows."""
    rows = [
        (state, chain_id, years[step], bool(cancer), step == 0)
        for chain_id, (states, cancer) in enumerate(chains)
        for step, state in enumerate(states)
    ]
    rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
    states, *columns = map(np.array, zip(*rows, strict=True))
    value_function = fit_value_function(
        Chains(encode_one_hot(states), *columns),
        COLUMNS,
        ValueSettings(feature_ridge=0, **settings),
    )
    return 2 * compute_sigmoid(value_function.compute_logit(encode_one_hot("ABC"))) - 1


@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_fit_value_function_serial_returns_exact_values(discount):
    b, c = (3 - 1) / 4, (1 - 3) / 4
    a = (2 * discount * b + discount * c - 1) / 4
    assert fit_state_values(discount=discount) == pytest.approx([a, b, c], abs=1e-5)


def test_fit_value_function_long_chain_discounts_each_step():
    chains = [("ABC", 1), ("C", 1), ("C", 1), ("C", 0)]
    actual = fit_state_values(chains, years=(0, 1, 2), discount=0.5)
    assert actual == pytest.approx([0.125, 0.25, 0.5], abs=1e-5)


def test_fit_value_function_skipped_round_is_one_step():
    expected = fit_state_values(discount=0.9)
    assert fit_state_values(years=(0, 2), discount=0.9) == pytest.approx(expected, abs=1e-5)


def test_fit_value_function_supervised_uses_outcome_of_every_row():
    assert fit_state_values(variant="supervised") == pytest.approx([0, 0.5, -0.5], abs=1e-5)


def test_fit_value_function_baseline_uses_only_first_screens():
    assert fit_state_values(variant="baseline") == pytest.approx([0, 0, -1 / 3], abs=1e-5)


def test_fit_value_function_diagnosis_uses_only_last_screens():
    actual = fit_state_values([*CHAINS, ("A", 1), ("A", 0)], variant="diagnosis")
    assert actual == pytest.approx([-1 / 3, 0.5, -0.5], abs=1e-5)


@pytest.mark.parametrize("offset", [-4.0, 2.0])
def test_fit_anchor_any_offset_gives_90_and_70_percent_sensitivity(offset):
    cancer = np.arange(3000) < 1000
    logits = np.random.default_rng(0).normal(offset + 1.5 * cancer)
    state = {"change": np.zeros(3000), "long_axis_mm": np.full(3000, 8.0)}
    chains = Chains(state, np.arange(3000), np.zeros(3000), cancer, np.ones(3000, bool))
    anchor = fit_anchor(chains, logits, is_anchored=True)
    scores = anchor.score(logits)
    assert (scores[cancer] >= 0.35).mean() == pytest.approx(0.9, abs=0.002)
    assert (scores[cancer] > 0.55).mean() == pytest.approx(0.7, abs=0.002)
    assert anchor.tier_cancer_rates["low"] == pytest.approx(cancer[scores.round(4) < 0.35].mean())


def test_fit_value_function_exam_is_represented_by_its_highest_nodule():
    """Exams with A have cancer in 3 of 4, and those with only B in 1 of 4. B is listed last."""
    exams = [("AB", 1)] * 3 + [("AB", 0), ("B", 1)] + [("B", 0)] * 3 + [("A", 1)] * 3 + [("A", 0)]
    rows = [
        (state, chain_id, 0.0, bool(cancer), True)
        for chain_id, (states, cancer) in enumerate(exams)
        for state in states
    ]
    states, *columns = map(np.array, zip(*rows, strict=True))
    chains = Chains(encode_one_hot(states), *columns)
    value_function = fit_value_function(chains, COLUMNS, ValueSettings(feature_ridge=0))
    actual = compute_sigmoid(value_function.compute_logit(encode_one_hot("AB")))
    assert actual == pytest.approx([0.75, 0.25], abs=1e-5)
