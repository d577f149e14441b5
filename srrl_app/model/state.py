"""The state of a screen: the named columns that are the value function's input. NaN is unknown."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from srrl_app.model.change import STATE_INDEX, ChangeState
from srrl_app.model.config import FEATURE_COUNT
from srrl_app.spatial.affine import Floats
from srrl_app.vocabulary import UPPER_LOBES, Case

State = dict[str, Floats]

# Screens record no smaller nodule, and the cancer rate of masses does not rise with their size.
MIN_SIZE_MM, MAX_SIZE_MM = 4.0, 30.0
SIZE_KNOTS_MM = (4.0, 6.0, 8.0, 12.0, 20.0, 30.0)

# Each column of the state, and the fields of `Case` that it is computed from.
INPUTS_BY_COLUMN = {
    "size": ("long_axis_mm",),
    "width": ("short_axis_mm",),
    "subsolid": ("attenuation",),
    "non_solid": ("attenuation",),
    "spiculated": ("spiculated", "margin"),
    "unsmooth": ("margin",),
    "age": ("age",),
    "female": ("sex",),
    "family_history": ("family_history",),
    "emphysema": ("emphysema",),
    "current_smoker": ("current_smoker",),
    "upper_lobe": ("lobe",),
    "middle_lobe": ("lobe",),
    "log_count": ("nodule_count",),
}
MEASURED_COLUMNS = tuple(INPUTS_BY_COLUMN)
MONOTONE_COLUMNS = ("size", "width", "spiculated", "unsmooth")  # their weights are not negative
RATED_COLUMNS = (
    "subsolid",
    "non_solid",
    "spiculated",
    "unsmooth",
)  # predicted by the network's heads
FEATURE_COLUMNS = tuple(f"feature_{index}" for index in range(FEATURE_COUNT))
PAPER_COLUMNS = (*FEATURE_COLUMNS, "age", "female", "family_history", "emphysema")


def transform_size(axis_mm: Floats) -> Floats:
    """Apply Brock's concave transform, on which the log-odds of cancer are nearly linear."""
    return -5 / np.sqrt(axis_mm)


def build_state(
    cases: Sequence[Case],
    change_states: Sequence[ChangeState],
    features: NDArray[np.float32] | None = None,
) -> State:
    """Return one row for each case. `features` is the outcome encoder's [case, 32] output."""
    rows = np.array([_encode_case(case) for case in cases], float).reshape(
        -1, len(MEASURED_COLUMNS)
    )
    state = dict(zip(MEASURED_COLUMNS, rows.T, strict=True))
    state["change"] = np.array([STATE_INDEX[name] for name in change_states], float)
    state["long_axis_mm"], state["age_years"] = state["size"], state["age"]
    state["size"] = transform_size(state["size"].clip(MIN_SIZE_MM, MAX_SIZE_MM))
    state["width"] = transform_size(state["width"].clip(MIN_SIZE_MM / 2, MAX_SIZE_MM))
    state["age"] = (state["age"].clip(40, 90) - 62) / 5
    state["log_count"] = np.log(state["log_count"].clip(1, 12))
    if features is not None:
        state.update(zip(FEATURE_COLUMNS, features.astype(float).T, strict=True))
    return state


def select_state_rows(state: State, rows: NDArray[Any]) -> State:
    return {name: values[rows] for name, values in state.items()}


def _encode_case(case: Case) -> tuple[float | None, ...]:
    attenuation, margin, spiculated = case.attenuation, case.margin, case.is_spiculated
    return (
        case.long_axis_mm,
        case.short_axis_mm,
        attenuation and attenuation != "solid",
        attenuation and attenuation == "non-solid",
        spiculated,
        spiculated or (margin and margin != "smooth"),
        case.age,
        case.sex and case.sex == "female",
        case.family_history,
        case.emphysema,
        case.current_smoker,
        case.lobe and case.lobe in UPPER_LOBES,
        case.lobe and case.lobe in ("RML", "lingula"),
        case.nodule_count,
    )
