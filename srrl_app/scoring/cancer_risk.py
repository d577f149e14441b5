"""Compute the calibrated cancer risk of many nodules, or explain why a nodule has none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from srrl_app.model.change import CHANGE_STATES, ChangeState
from srrl_app.model.risk import Calibration, stack_risk_inputs
from srrl_app.model.state import State
from srrl_app.notes import Note, NoteCode, create_note
from srrl_app.scoring.caveat import STATE_LABELS, format_risk_basis
from srrl_app.spatial.affine import Floats


class CancerRisk(NamedTuple):
    value: float | None = None
    low: float | None = None
    high: float | None = None
    basis: str | None = None
    notes: tuple[Note, ...] = ()


def compute_risks(
    calibration: Calibration | None, state: State, logits: Floats
) -> list[CancerRisk]:
    if calibration is None:
        cause = "this model has no calibration. Train it again to get one"
        return [_create_unsupported_risk("bundle", cause)] * len(logits)
    inputs, risks = stack_risk_inputs(state, logits), [CancerRisk()] * len(logits)
    for index in np.unique(state["change"]).tolist():
        rows, name = np.flatnonzero(state["change"] == index), CHANGE_STATES[int(index)]
        long_axes_mm, ages = state["long_axis_mm"][rows], state["age_years"][rows]
        state_risks = _compute_state_risks(calibration, name, inputs[rows], long_axes_mm, ages)
        for row, risk in zip(rows.tolist(), state_risks, strict=True):
            risks[row] = risk
    return risks


def _compute_state_risks(
    calibration: Calibration, name: ChangeState, inputs: Floats, long_axes_mm: Floats, ages: Floats
) -> list[CancerRisk]:
    cause = f"the model's training data have too few {STATE_LABELS[name]}"
    if name not in calibration.states:
        return [_create_unsupported_risk("change", f"{cause} or cancers among them")] * len(inputs)
    fit, basis = calibration.states[name], format_risk_basis(calibration, name)
    estimates = fit.predict_risks(inputs).round(4).tolist()
    risks = [CancerRisk(value, low, high, basis) for value, low, high in estimates]
    for field_name, values, limits, text in (
        ("age", ages, calibration.age_range, "at this age"),
        ("long_axis_mm", long_axes_mm, fit.long_axis_range_mm, "of this size"),
    ):
        for row in _find_rows_outside(values, limits):
            risks[row] = _create_unsupported_risk(field_name, f"{cause} {text}")
    return risks


def _find_rows_outside(values: Floats, limits: Sequence[float] | None) -> list[int]:
    if limits is None:
        return []
    return np.flatnonzero((values < limits[0]) | (values > limits[1])).tolist()


def _create_unsupported_risk(cause: str, text: str) -> CancerRisk:
    message = f"There is no cancer risk figure: {text}."
    return CancerRisk(notes=(create_note(NoteCode.RISK_UNSUPPORTED, message, cause=cause),))


NON_NODULE_RISK = _create_unsupported_risk(
    "finding", "the model was trained on nodules, and not on cysts or secretions"
)
