"""AUCs, their paired tests, and sensitivity and specificity."""

from collections.abc import Sequence

import numpy as np
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from srrl_app.evaluation.statistics import bootstrap, delong, estimate
from srrl_app.evaluation.statistics.estimate import NO_ESTIMATE, Floats, Indices, JsonObject, Mask


def count_cases(cancer: Mask) -> JsonObject:
    return {"cases": len(cancer), "cancers": int(cancer.sum())}


def check_class_sizes(cancer: Mask, person: Indices) -> str | None:
    """Return a note for the report if a class is too small for a comparison."""
    if not len(cancer):
        return "no cases"
    if cancer.all() or not cancer.any():
        return f"one class only: {'all are cancers' if cancer.any() else 'no cancers'}"
    if min(len(set(person[cancer])), len(set(person[~cancer]))) < delong.MIN_CLASS_SIZE:
        return "too few: one class has a single person"
    return None


def compute_auc(scores: Floats, cancer: Mask, person: Indices) -> JsonObject:
    is_scored = ~np.isnan(scores)
    scores, cancer, person = scores[is_scored], cancer[is_scored], person[is_scored]
    if note := check_class_sizes(cancer, person):
        return {**NO_ESTIMATE, **count_cases(cancer), "note": note}
    if bootstrap.has_repeated_people(person):
        statistic = bootstrap.create_auc_statistic(scores, cancer)
        auc = bootstrap.bootstrap_by_person(statistic, person, cancer)
    else:
        auc = delong.estimate_auc(scores, cancer)
    return {**auc.to_dict(), **count_cases(cancer), "note": None}


def compare_aucs(first: Floats, second: Floats, cancer: Mask, person: Indices) -> JsonObject:
    """Test the AUC of `first` minus that of `second`, on the cases that have both scores."""
    paired = ~np.isnan(first + second)
    first, second, cancer, person = first[paired], second[paired], cancer[paired], person[paired]
    if note := check_class_sizes(cancer, person):
        return {**NO_ESTIMATE, "z": None, "p_two_sided": None, **count_cases(cancer), "note": note}
    if bootstrap.has_repeated_people(person):
        first_auc, second_auc = (bootstrap.create_auc_statistic(s, cancer) for s in (first, second))
        difference = bootstrap.bootstrap_by_person(
            lambda weights: first_auc(weights) - second_auc(weights), person, cancer
        )
    else:
        difference = delong.estimate_auc_difference(first, second, cancer)
    z = estimate.compute_z_score(difference.value, difference.standard_error)
    note = "no test: the difference has no spread" if z is None else None
    test = {"z": z, "p_two_sided": estimate.compute_two_sided_p(z)}
    return {**difference.to_dict(), **test, **count_cases(cancer), "note": note}


def apply_hochberg_correction(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjust one family of tests. A None does not count toward the size of the family."""
    family = [p for p in p_values if p is not None]
    adjusted = iter(multipletests(family, method="simes-hochberg")[1] if family else ())
    return [None if p is None else float(next(adjusted)) for p in p_values]


def estimate_proportion(events: Mask, person: Indices) -> JsonObject:
    """Use Wilson's interval, with the number of people as the effective sample size."""
    counts = {"count": int(events.sum()), "of": len(events)}
    if not len(events):
        return {**NO_ESTIMATE, **counts}
    proportion, person_count = float(events.mean()), len(np.unique(person))
    low, high = proportion_confint(proportion * person_count, person_count, method="wilson")
    return {"value": proportion, "low": float(low), "high": float(high), **counts}


def estimate_accuracy(tiers: Floats, cutoff: int, cancer: Mask, person: Indices) -> JsonObject:
    """Return the sensitivity and specificity of the test `tiers >= cutoff`."""
    positives, negatives = cancer & ~np.isnan(tiers), ~cancer & ~np.isnan(tiers)
    return {
        "sensitivity": estimate_proportion(tiers[positives] >= cutoff, person[positives]),
        "specificity": estimate_proportion(tiers[negatives] < cutoff, person[negatives]),
    }
