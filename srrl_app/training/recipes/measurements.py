"""The measurement recipe: fit a value function, an anchor and a calibration, without images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from srrl_app.cohort.model import Cohort
from srrl_app.model.bundle import Bundle, OutlineSettings
from srrl_app.model.state import MEASURED_COLUMNS, RATED_COLUMNS
from srrl_app.model.value_function import compute_sigmoid
from srrl_app.training.config import TrainingSettings
from srrl_app.training.outcome_model import fit_outcome_model
from srrl_app.training.value_iteration import compute_mean_by_size


def fit_on_measurements(
    cohort: Cohort, settings: TrainingSettings, outline: OutlineSettings
) -> Bundle:
    """Return a bundle whose name, version and provenance are left to the caller."""
    value_function, anchor, calibration, chains = fit_outcome_model(
        cohort, MEASURED_COLUMNS, settings
    )
    terms = dict(value_function.terms)
    # At each size knot, shift each head so that its positive rate equals that of the readers.
    for name in terms.keys() & RATED_COLUMNS:
        rates = compute_mean_by_size(chains.state[name], chains.state["size"]).clip(0.005, 0.995)
        shifts = map(_fit_logit_shift, outline.head_quantiles[name], rates, strict=True)
        terms[name] = replace(terms[name], head_shift_by_size=list(shifts))
    value_function, record = replace(value_function, terms=terms), {"recipe": "measurements"}
    return Bundle("", "", outline, value_function, anchor, None, record, calibration)


def _fit_logit_shift(logits: Sequence[float], rate: float) -> float:
    return float(brentq(lambda x: compute_sigmoid(np.add(logits, x)).mean() - rate, -50, 50))
