"""The value function, and the anchor that turns its value into a score and a tier."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from srrl_app.model.change import STATE_INDEX, ChangeState
from srrl_app.model.state import MAX_SIZE_MM, SIZE_KNOTS_MM, State, transform_size
from srrl_app.spatial.affine import Floats
from srrl_app.vocabulary import Tier

MEDIUM_THRESHOLD, HIGH_THRESHOLD = 0.35, 0.55
MIN_MASS_SCORE = 0.56
SIZE_KNOTS = transform_size(np.array(SIZE_KNOTS_MM))
_SHIFT_BOUNDS = {"new": (-np.inf, np.inf), "growing": (0, np.inf), "stable_solid": (-np.inf, 0)}


def compute_sigmoid[T: np.floating](logit: NDArray[T]) -> NDArray[T]:
    """The tanh form does not overflow, and preserves the dtype."""
    probability: NDArray[T] = (1 + np.tanh(logit / 2)) / 2
    return probability


def get_tier(score: float) -> Tier:
    """
    >>> [get_tier(score) for score in (0.349, 0.35, 0.55, 0.551)]
    ['low', 'medium', 'medium', 'high']
    """
    return "low" if score < MEDIUM_THRESHOLD else "high" if score > HIGH_THRESHOLD else "medium"


@dataclass(frozen=True)
class Term:
    """The parameters of one state column."""

    weight: float
    mean: float
    # The imputed value at each size knot. If None, `mean` is imputed.
    expected_by_size: Sequence[float] | None = None
    # Added to a head's logit at each size knot, to match the prevalence in the cohort.
    head_shift_by_size: Sequence[float] | None = None

    def centre_values(self, values: Floats, size: Floats) -> Floats:
        expected: Floats | float = self.mean
        if self.expected_by_size is not None:
            expected = np.interp(size, SIZE_KNOTS, self.expected_by_size)
        return np.where(np.isnan(values), expected, values) - self.mean


@dataclass(frozen=True)
class ChangeTerm:
    """The parameters in which one change state differs from a first screen."""

    offset: float  # added to the bias
    weights: dict[str, float]  # by column; they replace those of the terms


@dataclass(frozen=True)
class ValueFunction:
    """V = 2 * sigmoid(logit) - 1, with the logit a sum of one term for each column.

    In a sum, a non-negative weight guarantees monotonicity, and each term is its input's effect.
    """

    bias: float
    terms: dict[str, Term]
    # A state without an entry has the first-screen value.
    change_terms: dict[ChangeState, ChangeTerm] = field(default_factory=dict)

    def centre_state(self, state: State) -> State:
        """Return each term's column, imputed and relative to the cohort's mean."""
        terms = self.terms.items()
        return {name: term.centre_values(state[name], state["size"]) for name, term in terms}

    def compute_logit(self, state: State) -> Floats:
        """The raw score, (V + 1) / 2, is the logit's sigmoid."""
        return self.sum_terms(self.centre_state(state), state["change"])

    def sum_terms(self, centred: State, change: Floats) -> Floats:
        """Return the logit. Growth never lowers it, and stability never raises it."""
        effects = [self.terms[name].weight * values for name, values in centred.items()]
        logits: Floats = np.full(len(change), self.bias) + np.sum(effects, axis=0)
        for state_name, term in self.change_terms.items():
            rows = np.flatnonzero(change == STATE_INDEX[state_name])
            shifts = np.full(len(rows), term.offset)
            for name, weight in term.weights.items():
                if name in centred:
                    shifts += (weight - self.terms[name].weight) * centred[name][rows]
            logits[rows] += shifts.clip(*_SHIFT_BOUNDS[state_name])
        return logits


@dataclass(frozen=True)
class Anchor:
    """An affine map of the logit. The defaults are the identity."""

    slope: float = 1.0
    intercept: float = 0.0
    # The cancer rate in each tier at baseline, on the validation folds.
    tier_cancer_rates: dict[Tier, float | None] = field(default_factory=dict)
    # For evaluation only: the prevalence in those folds, and the logistic fit of
    # cancer on logit(raw_score). Unlike `Calibration`, it ignores attenuation.
    cancer_share: float | None = None
    probability_slope: float = 1.0
    probability_intercept: float = 0.0

    def score(self, logit: Floats) -> Floats:
        return compute_sigmoid(self.slope * logit + self.intercept)


def apply_floors(scores: Floats, state: State) -> Floats:
    """Return the final scores, in which a mass is high and a new or growing nodule is not low."""
    change = state["change"]
    is_new_or_growing = (change == STATE_INDEX["new"]) | (change == STATE_INDEX["growing"])
    is_mass = state["long_axis_mm"] >= MAX_SIZE_MM
    floors = np.where(is_mass, MIN_MASS_SCORE, is_new_or_growing * MEDIUM_THRESHOLD)
    return np.maximum(scores.round(4), floors)
