"""Fit the cancer risk of each change state to out-of-fold logits."""

import numpy as np
from numpy.typing import NDArray

from srrl_app.model.change import CHANGE_STATES, STATE_INDEX, ChangeState
from srrl_app.model.risk import Calibration, StateCalibration, build_risk_design, stack_risk_inputs
from srrl_app.model.state import MAX_SIZE_MM
from srrl_app.model.value_function import Anchor, apply_floors, compute_sigmoid
from srrl_app.spatial.affine import Floats
from srrl_app.training.anchoring import build_tier_masks, compute_tier_rates
from srrl_app.training.chains import Chains
from srrl_app.training.value_iteration import MIN_STATE_ROW_COUNT, fit_logistic
from srrl_app.vocabulary import Screen, Tier

_RIDGES = np.array([1.0, 2.0, 2.0])  # for the logit and the two attenuation columns
_MIN_CLASS_COUNT = 3  # of a state's steps with cancer, and of those without
_MIN_RATE_COUNT = 10  # the smallest denominator of a stored rate or fraction
_OUTLIER_COUNT = 4  # the smallest and largest nodules that do not extend the supported sizes
_SIZE_MARGIN_MM = 0.5  # cohorts often record whole millimetres
_AGE_MARGIN_YEARS = 10


def fit_calibration(
    chains: Chains, logits: Floats, anchor: Anchor, population: str, horizon: str
) -> Calibration:
    """Each step counts once, in the state of its highest-scoring row."""
    scores = apply_floors(anchor.score(logits), chains.state)
    rows = chains.find_highest_rows(scores, logits)
    steps, logits, scores = chains.select_rows(rows), logits[rows], scores[rows]
    largest_mm = float(
        np.sort(np.nan_to_num(steps.state["long_axis_mm"]))[-1 - _OUTLIER_COUNT :][0]
    )
    states = {}
    for name in CHANGE_STATES:
        mask = _select_state_steps(steps, name)
        class_counts = np.bincount(steps.cancer[mask], minlength=2)
        if mask.sum() >= MIN_STATE_ROW_COUNT and class_counts.min() >= _MIN_CLASS_COUNT:
            subset = steps.select_rows(mask)
            states[name] = _fit_state(subset, logits[mask], scores[mask], largest_mm)
    age_range = _compute_age_range(steps.state["age_years"])
    return Calibration(population, horizon, age_range, states, _compute_fractions(steps, scores))


def _select_state_steps(steps: Chains, name: ChangeState) -> NDArray[np.bool_]:
    if name == "first":  # without the follow-up screens that are merely scored as first ones
        return steps.is_baseline
    names = [name]
    if name == "stable_unknown_type":  # its nodule can be of either type
        names += ["stable_solid", "stable_subsolid"]
    return np.isin(steps.state["change"], [STATE_INDEX[item] for item in names])


def _fit_state(
    steps: Chains, logits: Floats, scores: Floats, largest_mm: float
) -> StateCalibration:
    inputs, cancer = stack_risk_inputs(steps.state, logits), steps.cancer
    means = np.ma.masked_invalid(inputs).mean(axis=0).filled(0).tolist()
    design = build_risk_design(inputs, means)
    weights = fit_logistic(design, cancer, np.diag(_RIDGES), [True, False, False])
    # A chain's steps share their outcome, so together they count as one observation.
    _, chain_index, counts = np.unique(steps.chain_id, return_inverse=True, return_counts=True)
    risks = compute_sigmoid(design @ weights)
    information = (design.T * (risks * (1 - risks) / counts[chain_index])) @ design
    return StateCalibration(
        means,
        weights.tolist(),
        np.linalg.inv(information + np.diag([0, *_RIDGES])).tolist(),
        _compute_size_range(steps.state["long_axis_mm"], largest_mm),
        compute_tier_rates(scores, cancer, _MIN_RATE_COUNT),
        len(cancer),
        int(cancer.sum()),
    )


def _compute_size_range(long_axes_mm: Floats, largest_mm: float) -> list[float] | None:
    """All masses have one size in the state, so several of them support up to `largest_mm`."""
    known = np.sort(long_axes_mm[~np.isnan(long_axes_mm)]).tolist()
    if len(known) < MIN_STATE_ROW_COUNT:
        return None
    min_mm, max_mm = known[_OUTLIER_COUNT], known[-1 - _OUTLIER_COUNT]
    max_mm = largest_mm if max_mm >= MAX_SIZE_MM else max_mm
    return [round(min_mm - _SIZE_MARGIN_MM, 1), round(max_mm + _SIZE_MARGIN_MM, 1)]


def _compute_age_range(ages: Floats) -> list[float] | None:
    known = ages[~np.isnan(ages)].tolist()
    return [min(known) - _AGE_MARGIN_YEARS, max(known) + _AGE_MARGIN_YEARS] if known else None


def _compute_fractions(steps: Chains, scores: Floats) -> dict[Screen, dict[Tier, float]]:
    masks: dict[Screen, NDArray[np.bool_]] = {
        "baseline": steps.cancer & steps.is_baseline,
        "follow-up": steps.cancer & ~steps.is_baseline,
    }
    return {
        screen: {tier: float(m.mean()) for tier, m in build_tier_masks(scores[mask]).items()}
        for screen, mask in masks.items()
        if mask.sum() >= _MIN_RATE_COUNT
    }
