"""Calibration and net benefit. These require probabilities, and a score is not one."""

import warnings

import numpy as np
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

from srrl_app.evaluation.statistics.estimate import Floats, JsonObject, Mask

RISK_THRESHOLDS = np.arange(1, 31) / 100  # the usual range for nodule management
_BIN_COUNT = 10
_EPSILON = 1e-6


def compute_logit(probability: Floats) -> Floats:
    return np.asarray(logit(np.clip(probability, _EPSILON, 1 - _EPSILON)))


def shift_prevalence(probability: Floats, source: Floats | float, target: float) -> Floats:
    """Convert `probability` from the prevalence `source` to the prevalence `target`."""
    return np.asarray(expit(compute_logit(probability) + logit(target) - logit(source)))


def compute_prevalence_weights(cancer: Mask, prevalence: float) -> Floats:
    """Return case weights under which the mean of `cancer` is `prevalence`."""
    return np.where(cancer, prevalence / cancer.mean(), (1 - prevalence) / (1 - cancer.mean()))


def compute_calibration(probability: Floats, cancer: Mask, weights: Floats) -> JsonObject:
    logits, ones, outcome = compute_logit(probability), np.ones(len(cancer)), cancer.astype(float)
    # Under complete separation, the slope has no finite estimate.
    has_overlap = all(logits[mask].min() < logits[~mask].max() for mask in (cancer, ~cancer))
    with warnings.catch_warnings(action="ignore", category=PerfectSeparationWarning):
        intercept_fit = GLM(outcome, ones, Binomial(), offset=logits, var_weights=weights).fit()
    slope_model = GLM(outcome, np.column_stack([ones, logits]), Binomial(), var_weights=weights)
    uniform_bin = np.minimum(probability * _BIN_COUNT, _BIN_COUNT - 1).astype(np.intp)
    residuals = np.bincount(uniform_bin, weights * (outcome - probability))
    # The curve uses deciles, as most risks are small. scikit-learn's curve takes no weights.
    edges = np.quantile(probability, np.arange(1, _BIN_COUNT) / _BIN_COUNT)
    _, decile = np.unique(np.searchsorted(edges, probability), return_inverse=True)
    return {
        "slope": float(slope_model.fit().params[1]) if has_overlap else None,
        "intercept": float(intercept_fit.params[0]),
        "brier": float(brier_score_loss(cancer, probability, sample_weight=weights)),
        "ece": float(np.abs(residuals).sum() / weights.sum()),
        "curve": {
            name: (np.bincount(decile, weights * values) / np.bincount(decile, weights)).tolist()
            for name, values in {"predicted": probability, "observed": outcome}.items()
        },
    }


def compute_net_benefit(probability: Floats, cancer: Mask, weights: Floats) -> list[float]:
    """Return the net benefit of a workup if `probability >= t`, for each of `RISK_THRESHOLDS`."""
    benefits = (np.where(cancer, 1, -t / (1 - t)) * (probability >= t) for t in RISK_THRESHOLDS)
    return [float(np.average(benefit, weights=weights)) for benefit in benefits]
