"""The calibration that turns a logit into a cancer risk, separately for each change state."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from srrl_app.model.change import ChangeState
from srrl_app.model.state import State
from srrl_app.model.value_function import compute_sigmoid
from srrl_app.spatial.affine import Floats
from srrl_app.vocabulary import Screen, Tier

_Z_95 = 1.959964


def stack_risk_inputs(state: State, logits: Floats) -> Floats:
    """Return the calibration's inputs as [row, input]. NaN is unknown."""
    return np.column_stack([logits, state["subsolid"], state["non_solid"]])


def build_risk_design(inputs: Floats, means: Sequence[float]) -> Floats:
    """Return an intercept and `inputs` minus `means`. An unknown input is imputed with its mean."""
    return np.column_stack([np.ones(len(inputs)), np.nan_to_num(inputs - means)])


@dataclass(frozen=True)
class StateCalibration:
    """A logistic regression of the outcome, fitted on the out-of-fold logits of one state."""

    means: Sequence[float]
    weights: Sequence[float]
    covariance: Sequence[Sequence[float]]  # of `weights`
    long_axis_range_mm: Sequence[float] | None  # None if the cohort has no measurements
    tier_cancer_rates: dict[Tier, float | None]
    screen_count: int
    cancer_count: int

    def predict_risks(self, inputs: Floats) -> Floats:
        """Return [row, 3]: the risk, and the limits of its 95% confidence interval."""
        design = build_risk_design(inputs, self.means)
        standard_errors = np.sqrt(((design @ self.covariance) * design).sum(axis=1))
        margins = np.outer(standard_errors, (0, -_Z_95, _Z_95))
        risks: Floats = compute_sigmoid((design @ self.weights)[:, None] + margins)
        return risks


@dataclass(frozen=True)
class Calibration:
    population: str  # displayed after "in"
    horizon: str  # the outcome and its period
    age_range: Sequence[float] | None  # None if the cohort has no ages
    states: dict[ChangeState, StateCalibration]  # only those with enough screens
    # Each tier's fraction of the cancers, for each kind of screen that has enough cancers.
    cancer_fractions: dict[Screen, dict[Tier, float]]
