"""Find the inputs that moved each score most, consistently with the values in the result."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from srrl_app.model.bundle import Bundle
from srrl_app.model.change import STATE_INDEX
from srrl_app.model.state import INPUTS_BY_COLUMN, State
from srrl_app.model.value_function import apply_floors
from srrl_app.spatial.affine import Floats
from srrl_app.vocabulary import Case

_MAX_DRIVER_COUNT = 3
_MIN_DRIVER_EFFECT = 0.005
_DRIVER_BY_COLUMN = {column: inputs[0] for column, inputs in INPUTS_BY_COLUMN.items()}
_DRIVER_BY_COLUMN |= {"size": "size", "width": "size", "spiculated": "margin"}
_RISK_FACTORS = ("family_history", "emphysema", "current_smoker")  # both driver and column


def compute_drivers(
    bundle: Bundle, cases: Sequence[Case], state: State, reported_state: State
) -> list[tuple[str, ...]]:
    """`state` has the model's ratings as probabilities, and `reported_state` as labels.

    A driver is omitted unless its sign is the one that the reported value alone would give.
    """
    names, deltas = _compute_deltas(bundle, state)
    if reported_state is not state:
        deltas[deltas * _compute_deltas(bundle, reported_state)[1] <= 0] = 0
    for index, name in enumerate(names):
        if name in _RISK_FACTORS:  # "emphysema +" would read as if the person had it
            deltas[(state[name] == 0) & (deltas[:, index] > 0), index] = 0

    spiculation_names = ["spiculated" if name == "margin" else name for name in names]
    order = np.argsort(-np.abs(deltas), axis=1, kind="stable")[:, :_MAX_DRIVER_COUNT]
    drivers = []
    for case, indices, row_deltas in zip(
        cases, order.tolist(), np.take_along_axis(deltas, order, 1).tolist(), strict=True
    ):
        row_names = spiculation_names if case.spiculated or case.margin is None else names
        pairs = zip(indices, row_deltas, strict=True)
        drivers.append(
            tuple([f"{row_names[i]} {d:+.2f}" for i, d in pairs if abs(d) >= _MIN_DRIVER_EFFECT])
        )
    return drivers


def _compute_deltas(bundle: Bundle, state: State) -> tuple[list[str], Floats]:
    """Return the drivers' names, and the final score minus the score without each: [row, driver].

    Without `change`, a nodule has the first-screen state. Any other input has the cohort's mean.
    """
    value_function = bundle.value_function
    centred = value_function.centre_state(state)

    def compute_final_scores(centred: State, state: State) -> Floats:
        logits = value_function.sum_terms(centred, state["change"])
        return apply_floors(bundle.anchor.score(logits), state)

    columns_by_driver = defaultdict(list)
    for column in centred:
        columns_by_driver[_DRIVER_BY_COLUMN.get(column, "image")].append(column)
    zeros = np.zeros(len(state["size"]))
    first_screen = state | {"change": zeros + STATE_INDEX["first"]}
    ablated_scores = {"change": compute_final_scores(centred, first_screen)}
    for name, columns in columns_by_driver.items():
        if name == "size":
            ablated = dict.fromkeys(columns, zeros), state | {"long_axis_mm": zeros}
        else:  # an unknown input keeps its imputed value, and so is no driver
            ablated = {c: centred[c] * np.isnan(state[c]) for c in columns}, state
        ablated_scores[name] = compute_final_scores(centred | ablated[0], ablated[1])
    scores = compute_final_scores(centred, state)
    return list(ablated_scores), scores[:, None] - np.column_stack([*ablated_scores.values()])
