"""Split a cohort by person, stratified by outcome."""

from dataclasses import dataclass

import numpy as np

from srrl_app.cohort.model import Cohort
from srrl_app.errors import ErrorCode, SrrlError

MIN_CLASS_SIZE = 3


@dataclass(frozen=True)
class EncoderSplit:
    """The field names are keys of bundle.json."""

    learning: Cohort  # the encoder's training set
    validation: Cohort  # selects the epoch
    held_out: Cohort  # a superset of `validation`; fits the value function and the anchor


def get_person_folds(cohort: Cohort, fold_count: int, seed: int) -> dict[str, int]:
    """Return the table's folds, or assign `fold_count` folds if it has none."""
    folds = {screen.person: screen.fold for screen in cohort.screens if screen.fold is not None}
    return folds or assign_stratified_folds(cohort, fold_count, seed)


def assign_stratified_folds(cohort: Cohort, fold_count: int, seed: int) -> dict[str, int]:
    people = [person for stratum in _shuffle_strata(cohort, seed) for person in stratum]
    return {person: index % fold_count for index, person in enumerate(people)}


def split_for_encoder(
    cohort: Cohort, validation_fraction: float, value_fraction: float, seed: int
) -> EncoderSplit:
    training, validation, held_out = [], [], []
    for people in _shuffle_strata(cohort, seed):
        count = len(people)
        validation_count = min(max(round(validation_fraction * count), 1), count - 2)
        held_out_count = min(validation_count + max(round(value_fraction * count), 1), count - 1)
        validation += people[:validation_count]
        held_out += people[:held_out_count]
        training += people[held_out_count:]
    return EncoderSplit(*map(cohort.select_people, (training, validation, held_out)))


def require_both_classes(cohort: Cohort, cohort_name: str) -> None:
    cancer_count, benign_count, *_ = map(len, _build_strata(cohort))
    if min(cancer_count, benign_count) < MIN_CLASS_SIZE:
        raise SrrlError(
            ErrorCode.TOO_FEW,
            f"Training requires baseline screens of at least {MIN_CLASS_SIZE} people with cancer "
            f"and as many without. {cohort_name} has {cancer_count} and {benign_count}.",
            cancer_count=cancer_count,
            benign_count=benign_count,
        )


def _build_strata(cohort: Cohort) -> list[list[str]]:
    """Return the cancer and benign strata with that outcome at baseline, then those without.

    B-RRL and the anchor use only baseline screens, so every subset needs both classes there.
    """
    baseline = {(screen.person, screen.cancer) for screen in cohort.baseline_screens}
    strata: list[list[str]] = [[], [], [], []]
    for person in cohort.people:
        cancer = person in cohort.people_with_cancer
        strata[(0 if (person, cancer) in baseline else 2) + (0 if cancer else 1)].append(person)
    return strata


def _shuffle_strata(cohort: Cohort, seed: int) -> list[list[str]]:
    rng = np.random.default_rng(seed)
    return [[people[i] for i in rng.permutation(len(people))] for people in _build_strata(cohort)]
