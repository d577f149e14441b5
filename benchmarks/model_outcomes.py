"""The model card's outcome metrics: `python -m benchmarks.model_outcomes DATA`.

Each fold is scored by `Scorer`, with a bundle whose value function, anchor and calibration were
all fitted on the other folds. An exam has the result of its highest nodule.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from srrl_app.cohort.model import Cohort
from srrl_app.cohort.reader import read_cohort
from srrl_app.evaluation.analysis import compute_tier_fractions
from srrl_app.evaluation.risk_groups import compare_risk_groups
from srrl_app.evaluation.sample import BROCK, SIZE, Sample, score_samples
from srrl_app.evaluation.statistics.discrimination import compare_aucs, compute_auc
from srrl_app.model.bundle import load_bundle
from srrl_app.scoring.scorer import Scorer
from srrl_app.training.recipes.measurements import fit_on_measurements
from srrl_app.training.recipes.shipped import OUTCOME_TABLE, SHIPPED_SETTINGS
from srrl_app.vocabulary import TIER_BY_CATEGORY

MODEL = "score"
_TEST_FOLD = 4  # no choice of the model was made on it
_ROUNDS = ("baseline", "follow_up")
_NOT_FROM_IMAGE = ("age", "sex", "lobe", "current_smoker", "nodule_count")
_ESTIMATE = "{value:.3f} ({low:.3f} to {high:.3f})"


def fit_fold_scorers(cohort: Cohort) -> dict[str, Scorer]:
    """Return, for each person, a scorer that was fitted without that person's fold."""
    shipped, folds = load_bundle(), {screen.person: screen.fold for screen in cohort.screens}
    scorers = {}
    for fold in set(folds.values()):
        training_set = cohort.select_people(p for p in folds if folds[p] != fold)
        bundle = fit_on_measurements(training_set, SHIPPED_SETTINGS, shipped.bundle.outline_network)
        scorers[fold] = Scorer(replace(shipped, bundle=bundle), "cpu", None)
    return {person: scorers[fold] for person, fold in folds.items()}


def score_exams(cohort: Cohort, scorers: dict[str, Scorer]) -> dict[str, Sample]:
    """Add the scores of reduced inputs, and Lung-RADS as a rank, to each sample's methods."""

    def score_cases(get_changes) -> dict[str, Sample]:
        screens = [replace(s, case=replace(s.case, **get_changes(s.case))) for s in cohort.screens]
        return score_samples(replace(cohort, screens=screens), {MODEL: scorers}, Scorer.load(), 1)

    samples = score_cases(lambda _: {})
    click_alone = score_cases(lambda _: dict.fromkeys(_NOT_FROM_IMAGE))
    no_change = score_cases(lambda _: {"change": None})
    # Lung-RADS needs a type, and Brock would otherwise assume the one with the lowest risk.
    typed = score_cases(lambda case: {"attenuation": case.attenuation or "solid"})
    ranks = {category: rank for rank, category in enumerate(TIER_BY_CATEGORY)}
    for key in _ROUNDS:
        samples[key].scores |= {
            BROCK: typed[key].scores[BROCK],
            "lung_rads": np.array([ranks.get(row.lung_rads) for row in typed[key].rows], float),
            "click alone": click_alone[key].scores[MODEL],
            "without change": no_change[key].scores[MODEL],
        }
    return {key: samples[key] for key in _ROUNDS}


def print_aucs(title: str, sample: Sample) -> None:
    scores, labels = sample.scores, (sample.cancer, sample.person)
    print(f"{title}: {len(sample.rows)} exams, {sample.cancer.sum()} with cancer")
    for name, values in scores.items():
        auc = compute_auc(values, *labels)
        print(f"  AUC of {name}: {_ESTIMATE.format(**auc)}, {auc['cases']} exams")
    for name in (BROCK, "lung_rads", SIZE):
        difference = compare_aucs(scores[MODEL], scores[name], *labels)
        print(f"  {MODEL} minus {name}: {_ESTIMATE.format(**difference)}")


def print_tiers(title: str, sample: Sample) -> None:
    print(f"{title}, by tier:")
    for index, (tier, fraction) in enumerate(compute_tier_fractions(sample, MODEL).items()):
        others = (sample.tiers[MODEL][~sample.cancer] == index).mean()
        print(f"  {tier}: {_ESTIMATE.format(**fraction)} of cancers, {others:.3f} of the others")


def print_risk_groups(samples: Sequence[Sample]) -> None:
    rows = [row for sample in samples for row in sample.rows]
    null_count = sum(row.results[MODEL].cancer_risk is None for row in rows)
    print(f"Mean risk against the observed rate (99% interval); {null_count} exams have no risk:")
    line = (
        "  {change}, {grouping} {level}: {cases} exams, risk {mean_risk:.1%}, observed "
        "{observed_rate:.1%} ({observed_low_99:.1%} to {observed_high_99:.1%})"
    )
    for group in compare_risk_groups(rows, MODEL):
        print(line.format(**group), "" if group["is_within_interval"] else "OUTSIDE")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    help_text = f"omit fold {_TEST_FOLD} entirely, to compare choices of the model"
    parser.add_argument("--design", action="store_true", help=help_text)
    options = parser.parse_args()
    cohort = read_cohort(options.data / OUTCOME_TABLE)
    if options.design:
        cohort = cohort.select_people(s.person for s in cohort.screens if s.fold != _TEST_FOLD)
    samples = score_exams(cohort, fit_fold_scorers(cohort))
    for key, sample in samples.items():
        print_aucs(key, sample)
        if not options.design:
            is_test = np.array([row.screen.fold == _TEST_FOLD for row in sample.rows])
            print_aucs(f"{key}, fold {_TEST_FOLD}", sample.select_rows(is_test))
        print_tiers(key, sample)
    print_risk_groups(list(samples.values()))


if __name__ == "__main__":
    main()
