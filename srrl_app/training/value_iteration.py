"""Offline value iteration, which fits every value function."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.isotonic import IsotonicRegression
from threadpoolctl import threadpool_limits

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.model.change import SCORED_STATES, STATE_INDEX, ChangeState
from srrl_app.model.state import FEATURE_COLUMNS, MONOTONE_COLUMNS, State
from srrl_app.model.value_function import (
    SIZE_KNOTS,
    ChangeTerm,
    Term,
    ValueFunction,
    compute_sigmoid,
)
from srrl_app.spatial.affine import Floats
from srrl_app.training.chains import Chains

Variant = Literal["serial", "baseline", "diagnosis", "supervised"]
_Parameter = tuple[ChangeState, str]  # the second item is a column or `_OFFSET`

MIN_STATE_ROW_COUNT = 30
_OFFSET, _OFFSET_RIDGE = "offset", 0.3
# Each step's row is selected again in these iterations only, because the selection can oscillate.
_SELECTION_ITERATIONS = 4
_MASK_PROBABILITY = 0.3  # for each optional input, in the masked copy of a row
_MASKED_COPY_WEIGHT = 0.2
_CONVERGENCE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class ValueSettings:
    """The field names are keys of the TOML file and of bundle.json."""

    variant: Variant = "serial"
    discount: float = 1.0
    ridge: float = 3.0
    feature_ridge: float = 30.0  # relative to the mean variance of the encoder's features
    most_sweeps: int = 50


def fit_value_function(
    chains: Chains, columns: Sequence[str], settings: ValueSettings
) -> ValueFunction:
    """Fit V(s) to `reward + discount * V(next s)` repeatedly, until the targets converge.

    The reward is +1 or -1 from `cancer` on a chain's last step. Constant columns are dropped.
    """
    if settings.variant == "baseline":
        chains = chains.select_rows(chains.is_baseline)
    elif settings.variant == "diagnosis":
        chains = chains.select_rows(chains.find_terminal_steps()[chains.step_index])
    if len(np.unique(chains.cancer)) < 2:
        raise SrrlError(ErrorCode.ONE_CLASS, "Training requires people with and without cancer.")
    state = chains.state
    terms = {name: _initialize_term(name, state) for name in columns if _is_varying(state[name])}
    if not terms:
        raise SrrlError(ErrorCode.NO_INPUTS, "Every input is constant across the cohort's rows.")
    parameters = _list_parameters(terms, state)
    design = _build_design_matrices(terms, parameters, state)
    penalty = _build_penalty(parameters, design, settings)
    is_monotone = [column in MONOTONE_COLUMNS for _, column in parameters]

    rows = chains.find_highest_rows(np.nan_to_num(state["size"]))
    is_terminal = chains.find_terminal_steps() | (settings.variant == "supervised")
    rewards = np.where(chains.cancer[rows], 1.0, -1.0)
    row_weights = np.repeat([1 - _MASKED_COPY_WEIGHT, _MASKED_COPY_WEIGHT], len(rows))
    weights, targets = np.zeros(design.shape[-1]), rewards
    with threadpool_limits(1):  # NumPy's and SciPy's thread pools contend on such small arrays
        for iteration in range(settings.most_sweeps):
            probabilities, previous_targets = np.tile((targets + 1) / 2, 2), targets
            selected = np.concatenate(design[:, rows])
            weights = fit_logistic(
                selected, probabilities, penalty, is_monotone, row_weights, weights
            )
            logits, previous_rows = design[0] @ weights, rows
            if iteration < _SELECTION_ITERATIONS:
                rows = chains.find_highest_rows(logits)
            next_values = np.roll(2 * compute_sigmoid(logits[rows]) - 1, -1)
            targets = np.where(is_terminal, rewards, settings.discount * next_values)
            has_converged = np.abs(targets - previous_targets).max() < _CONVERGENCE_TOLERANCE
            if has_converged and np.array_equal(rows, previous_rows):
                break
    bias, *slopes = weights.tolist()
    return _assemble_value_function(bias, terms, dict(zip(parameters, slopes, strict=True)))


def compute_out_of_fold_logits(
    chains: Chains, columns: Sequence[str], folds: NDArray[Any], settings: ValueSettings
) -> Floats:
    logits = np.empty(len(folds))
    for fold in np.unique(folds):
        model = fit_value_function(chains.select_rows(folds != fold), columns, settings)
        logits[folds == fold] = model.compute_logit(chains.select_rows(folds == fold).state)
    return logits


def fit_logistic(
    design: Floats,
    targets: NDArray[Any],
    penalty: Floats,
    is_nonnegative: Sequence[bool],
    row_weights: Floats | None = None,
    initial_weights: Floats | None = None,
) -> Floats:
    """Return logistic weights for `targets` in [0, 1], with bounds that scikit-learn lacks.

    Column 0 of `design` is the intercept. `is_nonnegative` describes the other weights w, which
    add `w @ penalty @ w / 2` to the loss.
    """
    penalty = np.pad(penalty, (1, 0))
    row_weights = design[:, 0] if row_weights is None else row_weights

    def compute_loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        logits = design @ weights
        loss = row_weights @ (np.logaddexp(0, logits) - targets * logits)
        residuals = row_weights * (compute_sigmoid(logits) - targets)
        shrinkage = penalty @ weights
        return float(loss + shrinkage @ weights / 2), residuals @ design + shrinkage

    result = minimize(
        compute_loss_and_gradient,
        np.zeros(len(penalty)) if initial_weights is None else initial_weights,
        method="L-BFGS-B",
        jac=True,
        bounds=[(0 if is_bounded else None, None) for is_bounded in (False, *is_nonnegative)],
        options={"ftol": 1e-13, "gtol": 1e-7},
    )
    return np.asarray(result.x)


def compute_mean_by_size(values: Floats, size: Floats) -> Floats:
    """Return the Gaussian-weighted mean of the non-NaN `values` at each of `SIZE_KNOTS`."""
    is_known = ~np.isnan(values)
    kernel = np.exp(-(((size[is_known] - SIZE_KNOTS[:, None]) / 0.12) ** 2) / 2) + 1e-12
    return np.asarray(kernel @ values[is_known] / kernel.sum(1))


def _is_varying(values: Floats) -> bool:
    return len(np.unique(values[~np.isnan(values)])) > 1


def _initialize_term(name: str, state: State) -> Term:
    mean = float(np.nanmean(state[name]))
    if name == "size" or name not in MONOTONE_COLUMNS:
        return Term(0.0, mean)
    # The imputed value must not decrease with size, or a larger nodule could score lower.
    means = compute_mean_by_size(state[name], state["size"])
    return Term(0.0, mean, IsotonicRegression().fit_transform(SIZE_KNOTS, means).tolist())


def _list_parameters(terms: dict[str, Term], state: State) -> list[_Parameter]:
    """A change state with enough rows has an offset, and its own weight for a monotone column."""
    parameters: list[_Parameter] = [("first", name) for name in terms]
    for change in SCORED_STATES:
        if (state["change"] == STATE_INDEX[change]).sum() >= MIN_STATE_ROW_COUNT:
            columns = [_OFFSET, *filter(terms.__contains__, MONOTONE_COLUMNS)]
            parameters += [(change, column) for column in columns]
    return parameters


def _build_design_matrices(
    terms: dict[str, Term], parameters: Sequence[_Parameter], state: State
) -> Floats:
    """Return [copy, row, weight]. Copy 1 has masked inputs, to train for missing ones."""
    rng, row_count = np.random.default_rng(0), len(state["size"])
    centred = {_OFFSET: np.ones((2, row_count))}
    for name, term in terms.items():
        is_required = name == "size" or name in FEATURE_COLUMNS
        is_masked = rng.random(row_count) < (0 if is_required else _MASK_PROBABILITY)
        values = np.stack([state[name], np.where(is_masked, np.nan, state[name])])
        centred[name] = term.centre_values(values, state["size"])
    columns = {}
    for change, name in parameters:
        columns[change, name] = centred[name]
        if change != "first":
            is_in_state = state["change"] == STATE_INDEX[change]
            columns[change, name] = centred[name] * is_in_state
            if name != _OFFSET:
                columns["first", name] = columns["first", name] * ~is_in_state
    return np.stack([centred[_OFFSET], *columns.values()], axis=-1)


def _build_penalty(
    parameters: Sequence[_Parameter], design: Floats, settings: ValueSettings
) -> Floats:
    """Shrink a first-screen weight toward 0, and a change state's toward the first-screen one."""
    ridges, contrasts = np.full(len(parameters), settings.ridge), np.eye(len(parameters))
    if (is_feature := np.isin([name for _, name in parameters], FEATURE_COLUMNS)).any():
        # The features share one scale, so that a nearly constant feature gets a small weight.
        variances = design[0, :, 1:][:, is_feature].var(axis=0)
        ridges[is_feature] = settings.feature_ridge * variances.mean()
    for index, (change, name) in enumerate(parameters):
        if name == _OFFSET:
            ridges[index] = _OFFSET_RIDGE
        elif change != "first":
            contrasts[index, parameters.index(("first", name))] = -1
    return np.asarray((contrasts.T * ridges) @ contrasts)


def _assemble_value_function(
    bias: float, terms: dict[str, Term], weights: dict[_Parameter, float]
) -> ValueFunction:
    change_terms = {
        change: ChangeTerm(offset, {n: weights[change, n] for n in terms if (change, n) in weights})
        for (change, name), offset in weights.items()
        if name == _OFFSET
    }
    fitted_terms = {n: replace(term, weight=weights["first", n]) for n, term in terms.items()}
    return ValueFunction(bias, fitted_terms, change_terms)
