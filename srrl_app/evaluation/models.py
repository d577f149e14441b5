"""Load the bundles, and select the people who are outside their training sets."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from srrl_app.cohort.membership import RECORD_KEY, TrainingMembership
from srrl_app.cohort.model import Cohort
from srrl_app.cohort.scoring import FOLDS_DIRECTORY
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.evaluation.sample import COMPARATOR_LABELS
from srrl_app.evaluation.statistics.estimate import JsonObject
from srrl_app.scoring.scorer import Scorer


@dataclass(frozen=True)
class Model:
    name: str
    scorer: Scorer
    scorer_by_person: dict[str, Scorer]  # the bundle or fold that was not trained on the person
    summary: JsonObject


def load_model(directory: Path | None, cohort: Cohort, unrelated_ids: bool, device: str) -> Model:
    """None is the shipped bundle. With `unrelated_ids`, exclusion also requires sex and age."""
    scorer = Scorer.load(directory, device)
    bundle, people = scorer.bundle, cohort.people.values()
    name = Path(os.path.abspath(directory)).name if directory else bundle.name  # noqa: PTH100
    if bundle.outcome_encoder and not cohort.has_scans:
        message = f"The bundle {name} scores from images, so the cohort needs scan, x, y and z."
        raise SrrlError(ErrorCode.NEEDS_SCAN, message, model=name)
    fold_directories = sorted((scorer.stored.directory / FOLDS_DIRECTORY).glob("[!.]*/"))
    scorer_by_person: dict[str, Scorer] = {}
    for candidate in (scorer, *(Scorer.load(fold, device) for fold in fold_directories)):
        membership = _read_membership(candidate)
        is_member = membership.has_id_and_traits if unrelated_ids else membership.has_id
        for key, person in cohort.people.items():
            if key not in scorer_by_person and not is_member(person):
                scorer_by_person[key] = candidate

    membership, settings = _read_membership(scorer), bundle.training.get("settings", {})
    summary = {
        "bundle": scorer.model_info,
        "scores_from": "image" if bundle.outcome_encoder else "measurements",
        "variant": settings.get("variant"),
        "anchor": settings.get("anchor"),
        "validation_cancer_share": bundle.anchor.cancer_share,
        "validation_tier_cancer_rates": scorer.tier_cancer_rates,
        "people_left_out": len(people) - len(scorer_by_person),
        "out_of_fold": any(selected is not scorer for selected in scorer_by_person.values()),
        "people_with_a_training_id": sum(map(membership.has_id, people)),
        "people_with_a_training_id_sex_and_age": sum(map(membership.has_id_and_traits, people)),
    }
    return Model(name, scorer, scorer_by_person, summary)


def require_unique_names(models: Sequence[Model]) -> None:
    names = [*COMPARATOR_LABELS, *(model.name for model in models)]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise SrrlError(
            ErrorCode.SAME_NAME,
            f"Duplicate method name '{duplicates[0]}': a bundle is named after its directory. "
            "Give each bundle once, and rename a directory whose name conflicts.",
            model=duplicates[0],
        )


def select_test_cohort(models: Sequence[Model], cohort: Cohort) -> Cohort:
    """Keep the people who are held out from all `models`, so that all results are paired."""
    people = [p for p in cohort.people if all(p in model.scorer_by_person for model in models)]
    if not people:
        raise SrrlError(
            ErrorCode.NO_TEST_PEOPLE,
            "Every person is in the training set of one of these bundles, so they cannot be "
            "compared. Train them with one --test-fold or with --cross-validate, or evaluate each "
            "separately.",
            models=[model.name for model in models],
        )
    return cohort.select_people(people)


def _read_membership(scorer: Scorer) -> TrainingMembership:
    if RECORD_KEY not in scorer.bundle.training:
        raise SrrlError(
            ErrorCode.BAD_BUNDLE,
            f"The bundle in {scorer.stored.directory} has no '{RECORD_KEY}' record, so its "
            "training set cannot be excluded. Train it again with `srrl train`.",
        )
    return TrainingMembership(scorer.bundle.training)
