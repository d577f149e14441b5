"""The categorical net reclassification improvement (NRI) between two sets of three tiers."""

import math

import numpy as np
from scipy.stats import norm

from srrl_app.evaluation.statistics import bootstrap, estimate
from srrl_app.evaluation.statistics.discrimination import check_class_sizes, count_cases
from srrl_app.evaluation.statistics.estimate import Estimate, Floats, Indices, JsonObject, Mask

_TIER_COUNT = 3


def compute_reclassification(new: Floats, old: Floats, cancer: Mask, person: Indices) -> JsonObject:
    """Compare tier indices on the cases that have both. "up" means `new > old`."""
    paired = ~np.isnan(new + old)
    new, old, cancer, person = new[paired], old[paired], cancer[paired], person[paired]
    note = check_class_sizes(cancer, person)
    nri, z = (None, None) if note else _estimate_nri(np.sign(new - old), cancer, person)

    def summarize_class(mask: Mask, improvement: Floats) -> JsonObject:
        table, _, _ = np.histogram2d(old[mask], new[mask], bins=np.arange(_TIER_COUNT + 1))
        return {
            "up": int((new > old)[mask].sum()),
            "down": int((new < old)[mask].sum()),
            "same": int((new == old)[mask].sum()),
            "part": None if note else float(np.sign(improvement[mask]).mean()),
            "old_by_new": table.astype(int).tolist(),
        }

    return {
        **(nri.to_dict() if nri else estimate.NO_ESTIMATE),
        "z": z,
        "p_one_sided": None if z is None else float(norm.sf(z)),
        "p_two_sided": estimate.compute_two_sided_p(z),
        **count_cases(cancer),
        "with_cancer": summarize_class(cancer, new - old),
        "without_cancer": summarize_class(~cancer, old - new),
        "note": note,
    }


def _estimate_nri(signs: Floats, cancer: Mask, person: Indices) -> tuple[Estimate, float | None]:
    """Return the NRI and its z score. `signs` holds the sign of each case's tier change."""

    def compute_weighted_nri(weights: Floats) -> Floats:
        means = [weights[:, m] @ signs[m] / weights[:, m].sum(1) for m in (cancer, ~cancer)]
        return np.asarray(means[0] - means[1])

    if bootstrap.has_repeated_people(person):
        nri = bootstrap.bootstrap_by_person(compute_weighted_nri, person, cancer)
        return nri, estimate.compute_z_score(nri.value, nri.standard_error)
    classes = signs[cancer], signs[~cancer]
    variance = sum(group.var() / len(group) for group in classes)
    nri = Estimate.from_variance(classes[0].mean() - classes[1].mean(), variance, (-2, 2))
    # The paper's test uses the variance under the null hypothesis, which exceeds `variance`.
    null_variance = sum(np.abs(group).mean() / len(group) for group in classes)
    return nri, estimate.compute_z_score(nri.value, math.sqrt(null_variance))
