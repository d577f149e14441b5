"""Compute the score, tier, cancer risk and drivers of many nodules in one vectorized pass."""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from srrl_app.clinical.findings import is_nodule_excluded
from srrl_app.model.bundle import Bundle
from srrl_app.model.change import ChangeState
from srrl_app.model.state import (
    INPUTS_BY_COLUMN,
    MAX_SIZE_MM,
    MIN_SIZE_MM,
    RATED_COLUMNS,
    State,
    build_state,
    transform_size,
)
from srrl_app.model.value_function import (
    MIN_MASS_SCORE,
    SIZE_KNOTS,
    apply_floors,
    compute_sigmoid,
    get_tier,
)
from srrl_app.notes import Note, NoteCode, create_note
from srrl_app.scoring.cancer_risk import NON_NODULE_RISK, compute_risks
from srrl_app.scoring.caveat import format_nodule_caveat
from srrl_app.scoring.change_state import resolve_change_state
from srrl_app.scoring.drivers import compute_drivers
from srrl_app.scoring.measurement import MeasuredNodule
from srrl_app.vocabulary import Screen, Tier


class Malignancy(NamedTuple):
    """The defaults describe a nodule that has no score."""

    score: float | None = None
    raw_score: float | None = None
    tier: Tier | None = None
    tier_cancer_rate: float | None = None
    caveat: str | None = None
    drivers: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()
    cancer_risk: float | None = None
    cancer_risk_low: float | None = None
    cancer_risk_high: float | None = None
    cancer_risk_basis: str | None = None  # the population and the horizon


def compute_scores(bundle: Bundle, nodules: Sequence[MeasuredNodule]) -> list[Malignancy]:
    if not nodules:
        return []
    value_function = bundle.value_function
    cases = [nodule.inputs.case for nodule in nodules]
    changes = [resolve_change_state(nodule, value_function) for nodule in nodules]
    features = [nodule.features for nodule in nodules if nodule.features is not None]
    reported_state = build_state(
        cases, [change for change, _ in changes], np.array(features) if features else None
    )
    state = _apply_model_ratings(bundle, nodules, reported_state)
    logits = value_function.compute_logit(state)
    anchored_scores = bundle.anchor.score(logits).round(4)

    risks = compute_risks(bundle.calibration, state, logits)
    for row, case in enumerate(cases):
        if is_nodule_excluded(case):
            risks[row] = NON_NODULE_RISK

    get_caveat = cache(partial(format_nodule_caveat, bundle))
    get_tier_rate = cache(partial(_get_tier_rate, bundle))
    malignancies = []
    for nodule, (change, notes), anchored_score, score, raw_score, risk, drivers in zip(
        nodules,
        changes,
        anchored_scores.tolist(),
        apply_floors(anchored_scores, state).tolist(),
        compute_sigmoid(logits).round(6).tolist(),
        risks,
        compute_drivers(bundle, cases, state, reported_state),
        strict=True,
    ):
        if score > anchored_score:
            notes = (_create_floor_note(score, change), *notes)
        if "size" in value_function.terms:
            notes = _check_size_range(nodule.inputs.case.long_axis_mm or 0) + notes
        tier = get_tier(score)
        screen: Screen = "follow-up" if nodule.is_follow_up else "baseline"
        malignancies.append(
            Malignancy(
                score,
                raw_score,
                tier,
                get_tier_rate(screen, change, tier),
                get_caveat(screen, risk.basis),
                drivers,
                notes + risk.notes,
                risk.value,
                risk.low,
                risk.high,
                risk.basis,
            )
        )
    return malignancies


def _get_tier_rate(bundle: Bundle, screen: Screen, change: ChangeState, tier: Tier) -> float | None:
    calibration, rates = bundle.calibration, {}
    if change == "first" and (calibration or screen == "baseline"):
        rates = bundle.anchor.tier_cancer_rates
    elif calibration and change in calibration.states:
        rates = calibration.states[change].tier_cancer_rates
    rate = rates.get(tier)
    return rate and round(rate, 4)


def _apply_model_ratings(bundle: Bundle, nodules: Sequence[MeasuredNodule], state: State) -> State:
    """A rating from the model enters the state as its calibrated probability, not as 0 or 1."""
    if all(nodule.segmentation is None for nodule in nodules):
        return state
    state = state | {column: state[column].copy() for column in RATED_COLUMNS}
    terms = bundle.value_function.terms
    for row, nodule in enumerate(nodules):
        if nodule.segmentation is None or not nodule.segmentation.heads:
            continue
        size = transform_size(np.array(nodule.segmentation.long_axis_mm))
        for column, logit in _select_head_logits(nodule).items():
            if column in terms and (shifts := terms[column].head_shift_by_size):
                state[column][row] = compute_sigmoid(logit + np.interp(size, SIZE_KNOTS, shifts))
    state["non_solid"] = np.minimum(state["non_solid"], state["subsolid"])
    return state


def _select_head_logits(nodule: MeasuredNodule) -> dict[str, float]:
    """Return the logit of each state column whose input came from the model."""
    assert nodule.segmentation is not None
    sources, logits = nodule.inputs.sources, nodule.segmentation.rated_logits
    if sources["spiculated"] != "model":
        logits["unsmooth"] = nodule.segmentation.heads["poorly_defined"]
    return {
        column: logit
        for column, logit in logits.items()
        if sources[INPUTS_BY_COLUMN[column][0]] == "model"
    }


def _check_size_range(long_axis_mm: float) -> tuple[Note, ...]:
    if MIN_SIZE_MM <= long_axis_mm <= MAX_SIZE_MM:
        return ()
    limit_mm = MIN_SIZE_MM if long_axis_mm < MIN_SIZE_MM else MAX_SIZE_MM
    message = f"The score varies with size from 4 to 30 mm, so this is scored as {limit_mm:g} mm."
    return (create_note(NoteCode.SIZE_OUT_OF_RANGE, message, scored_as_mm=limit_mm),)


def _create_floor_note(score: float, change: ChangeState) -> Note:
    if score == MIN_MASS_SCORE:
        message = "A mass is never low or medium, so the score was raised."
        return create_note(NoteCode.MASS_SCORE_FLOOR, message)
    message = f"A {change} nodule is never low, so the score was raised."
    return create_note(NoteCode.CHANGE_SCORE_FLOOR, message, change=change)
