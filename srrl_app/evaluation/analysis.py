"""Compute the report's statistics from the samples at baseline and at the last screen."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from srrl_app.evaluation.risk_groups import compare_risk_groups
from srrl_app.evaluation.sample import BROCK, LUNG_RADS, TIER_LABELS, TIERS, Sample
from srrl_app.evaluation.statistics import calibration, discrimination
from srrl_app.evaluation.statistics.estimate import JsonObject
from srrl_app.evaluation.statistics.reclassification import compute_reclassification
from srrl_app.evaluation.subgroups import TESTED_SUBGROUPS, split_subgroups

_ROUNDS = ("baseline", "follow_up")  # these time points partition the screens
_CUTOFFS = {"medium_or_high": 1, "high": 2}  # the lowest tier index that counts as positive


def analyze_samples(samples: Mapping[str, Sample], prevalence: float | None) -> JsonObject:
    baseline = samples["baseline"]
    tiers, cancer, person = baseline.tiers, baseline.cancer, baseline.person
    subgroups = split_subgroups(baseline)
    test_families = dict(samples)
    for grouping, level in TESTED_SUBGROUPS:
        test_families[f"baseline, {grouping} {level}"] = subgroups[grouping][level]
    return {
        "auc": {time_point: _compute_aucs(sample) for time_point, sample in samples.items()},
        "auc_tests": {family: _compare_methods(sample) for family, sample in test_families.items()},
        "subgroups": {
            grouping: {level: _analyze_subgroup(sample) for level, sample in levels.items()}
            for grouping, levels in subgroups.items()
        },
        "reclassification": {
            name: {
                comparator: compute_reclassification(tiers[name], tiers[comparator], cancer, person)
                for comparator in (LUNG_RADS, BROCK)
            }
            for name in baseline.models
        },
        "tier_cancer_rates": {
            name: {
                label: discrimination.estimate_proportion(cancer[values == i], person[values == i])
                for i, label in enumerate(TIER_LABELS.get(name, TIERS))
            }
            for name, values in tiers.items()
        },
        "tier_cancer_shares": {
            name: {key: compute_tier_fractions(samples[key], name) for key in _ROUNDS}
            for name in baseline.models
        },
        "risk_groups": {
            name: compare_risk_groups((r for key in _ROUNDS for r in samples[key].rows), name)
            for name in baseline.models
        },
        # Restricted to the cases that Brock applies to, so that the curves are comparable.
        **_analyze_risks(baseline.select_rows(~np.isnan(baseline.scores[BROCK])), prevalence),
    }


def compute_tier_fractions(sample: Sample, model_name: str) -> JsonObject:
    """Return each tier's fraction of the cancers."""
    tiers, person = sample.tiers[model_name][sample.cancer], sample.person[sample.cancer]
    return {
        tier: discrimination.estimate_proportion(tiers == index, person)
        for index, tier in enumerate(TIERS)
    }


def _compute_aucs(sample: Sample) -> JsonObject:
    return {
        name: discrimination.compute_auc(scores, sample.cancer, sample.person)
        for name, scores in sample.scores.items()
    }


def _compare_methods(sample: Sample) -> list[JsonObject]:
    """Test each model against every other method, as one Hochberg family."""
    scores, cancer, person = sample.scores, sample.cancer, sample.person
    tests: list[JsonObject] = [
        {"first": first, "second": second}
        | discrimination.compare_aucs(scores[first], scores[second], cancer, person)
        for first, second in combinations(scores, 2)
        if first in sample.models
    ]
    adjusted = discrimination.apply_hochberg_correction([test["p_two_sided"] for test in tests])
    return [test | {"p_hochberg_two_sided": p} for test, p in zip(tests, adjusted, strict=True)]


def _analyze_subgroup(sample: Sample) -> JsonObject:
    cancer, person = sample.cancer, sample.person
    methods = {name: {"auc": auc} for name, auc in _compute_aucs(sample).items()}
    for name, tiers in sample.tiers.items():
        metrics = methods.setdefault(name, {})
        for label, cutoff in _CUTOFFS.items():
            metrics[label] = discrimination.estimate_accuracy(tiers, cutoff, cancer, person)
    note = discrimination.check_class_sizes(cancer, person)
    return {**discrimination.count_cases(cancer), "note": note, "methods": methods}


def _analyze_risks(sample: Sample, prevalence: float | None) -> JsonObject:
    cancer, note = sample.cancer, discrimination.check_class_sizes(sample.cancer, sample.person)
    header = {**discrimination.count_cases(cancer), "cancer_share": prevalence, "note": note}
    if note:
        empty = {**header, "methods": {}}
        return {"calibration": empty, "decision_curves": {**empty, "thresholds": [], "all": []}}
    ones = np.ones(len(cancer))
    weights = calibration.compute_prevalence_weights(cancer, prevalence) if prevalence else ones
    risks = {name: sample.predict_probabilities(name, prevalence) for name in sample.models}
    fits, benefits = {}, {}
    for name, risk in (risks | {BROCK: sample.scores[BROCK]}).items():
        fits[name] = calibration.compute_calibration(risk, cancer, weights)
        benefits[name] = calibration.compute_net_benefit(risk, cancer, weights)
    return {
        "calibration": {**header, "methods": fits},
        "decision_curves": {
            **header,
            "thresholds": calibration.RISK_THRESHOLDS.tolist(),
            "all": calibration.compute_net_benefit(ones, cancer, weights),
            "methods": benefits,
        },
    }
