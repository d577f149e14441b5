"""Fit the parts of a bundle that depend on outcomes. Every recipe ends with this."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from srrl_app.cohort.model import Cohort
from srrl_app.cohort.splits import assign_stratified_folds
from srrl_app.model.risk import Calibration
from srrl_app.model.value_function import Anchor, ValueFunction
from srrl_app.training.anchoring import fit_anchor
from srrl_app.training.calibration import fit_calibration
from srrl_app.training.chains import Chains, build_chains
from srrl_app.training.config import TrainingSettings
from srrl_app.training.value_iteration import compute_out_of_fold_logits, fit_value_function


def fit_outcome_model(
    cohort: Cohort,
    columns: Sequence[str],
    settings: TrainingSettings,
    features: NDArray[np.float32] | None = None,
) -> tuple[ValueFunction, Anchor, Calibration, Chains]:
    """The anchor and the calibration are fitted on logits from an inner cross-validation."""
    person_folds = assign_stratified_folds(cohort, settings.value.anchor_folds, settings.seed)
    chains, folds = build_chains(cohort, person_folds, features)
    logits = compute_out_of_fold_logits(chains, columns, folds, settings.value_settings)
    anchor = fit_anchor(chains, logits, settings.is_anchored)
    population = settings.risk.population or _describe_population(cohort)
    calibration = fit_calibration(chains, logits, anchor, population, settings.risk.horizon)
    return fit_value_function(chains, columns, settings.value_settings), anchor, calibration, chains


def _describe_population(cohort: Cohort) -> str:
    person_count, cancer_count = len(cohort.people), len(cohort.people_with_cancer)
    return f"the model's training cohort ({person_count:,} people, {cancer_count:,} with cancer)"
