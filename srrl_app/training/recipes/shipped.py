"""The shipped bundle's value function and cancer risk: the measurement recipe on NLST."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from srrl_app.cohort.membership import Person, build_membership_record
from srrl_app.cohort.reader import read_cohort
from srrl_app.model.bundle import Bundle, OutlineSettings
from srrl_app.training.config import RiskSection, TrainingSettings
from srrl_app.training.recipes.measurements import fit_on_measurements

OUTCOME_TABLE = Path("nlst/nodules.csv")
SHIPPED_SETTINGS = TrainingSettings(
    risk=RiskSection(
        population="NLST (heavy smokers)",
        horizon="lung cancer diagnosed that study year or the next two",
    )
)
_BUNDLE_NAME, _BUNDLE_VERSION = "srrl", "2.0"


def fit_shipped_bundle(
    data_directory: Path,
    outline_settings: OutlineSettings,
    outline_record: Mapping[str, Any],
    outline_people: Iterable[Person],
    folds: Collection[int] = range(5),
) -> Bundle:
    """Fit on `folds` of `OUTCOME_TABLE`. The `outline_` parameters describe the outline network."""
    cohort = read_cohort(data_directory / OUTCOME_TABLE)
    cohort = cohort.select_people(s.person for s in cohort.screens if s.fold in folds)
    training = {
        "outline_network": dict(outline_record),
        "value_function": {
            "data": "NLST nodules",
            "folds": sorted(folds),
            **cohort.get_counts(),
            **asdict(SHIPPED_SETTINGS.value_settings),
        },
        **build_membership_record([*cohort.people.values(), *outline_people]),
    }
    bundle = fit_on_measurements(cohort, SHIPPED_SETTINGS, outline_settings)
    return replace(bundle, name=_BUNDLE_NAME, version=_BUNDLE_VERSION, training=training)
