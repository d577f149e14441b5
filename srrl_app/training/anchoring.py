"""Map raw scores so that the tier thresholds do not depend on the cohort's cancer prevalence."""

from typing import get_args

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.model.value_function import (
    HIGH_THRESHOLD,
    MEDIUM_THRESHOLD,
    Anchor,
    apply_floors,
    get_tier,
)
from srrl_app.spatial.affine import Floats
from srrl_app.training.chains import Chains
from srrl_app.training.value_iteration import fit_logistic
from srrl_app.vocabulary import Tier

# The sensitivities of the Brock model's 1% and 5% thresholds at the NLST baseline screen.
_SENSITIVITIES = np.array([0.9, 0.7])
_CALIBRATION_RIDGE = 0.01  # keeps the slope finite if a small cohort is perfectly separable


def fit_anchor(chains: Chains, logits: Floats, is_anchored: bool) -> Anchor:
    """Fit to the baseline steps' out-of-fold `logits`. Unless `is_anchored`, keep the raw score."""
    rows = chains.find_highest_rows(logits)
    rows = rows[chains.is_baseline[rows]]
    baseline, logits = chains.select_rows(rows), logits[rows]
    cancer = baseline.cancer
    anchor = _fit_thresholds(logits[cancer]) if is_anchored else Anchor()
    rates = compute_tier_rates(apply_floors(anchor.score(logits), baseline.state), cancer)
    design = np.column_stack([np.ones(len(logits)), logits])
    intercept, slope = fit_logistic(design, cancer, np.diag([_CALIBRATION_RIDGE]), [True]).tolist()
    return Anchor(anchor.slope, anchor.intercept, rates, float(cancer.mean()), slope, intercept)


def build_tier_masks(scores: Floats) -> dict[Tier, NDArray[np.bool_]]:
    tiers = np.array([get_tier(score) for score in scores.tolist()], str)
    return {tier: tiers == tier for tier in get_args(Tier)}


def compute_tier_rates(
    scores: Floats, cancer: NDArray[np.bool_], min_count: int = 1
) -> dict[Tier, float | None]:
    """Return each tier's cancer rate, or None if it has fewer than `min_count` rows."""
    return {
        tier: float(cancer[mask].mean()) if mask.sum() >= min_count else None
        for tier, mask in build_tier_masks(scores).items()
    }


def _fit_thresholds(cancer_logits: Floats) -> Anchor:
    lower, upper = np.quantile(cancer_logits, 1 - _SENSITIVITIES) if len(cancer_logits) else (0, 0)
    if upper - lower < 1e-6:
        raise SrrlError(
            ErrorCode.CANNOT_ANCHOR,
            f"The {len(cancer_logits)} baseline cancers in the validation folds are too few or too "
            "similar to fit the tier thresholds. Add people with cancer, or use --anchor none.",
        )
    slope = (logit(HIGH_THRESHOLD) - logit(MEDIUM_THRESHOLD)) / (upper - lower)
    return Anchor(float(slope), float(logit(MEDIUM_THRESHOLD) - slope * lower))
