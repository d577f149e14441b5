"""The cases of one time point, with every method's scores, tiers and probabilities as arrays."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import compress
from typing import get_args

import numpy as np
from scipy.special import expit

from srrl_app.cohort.model import Cohort, Screen, group_steps
from srrl_app.cohort.scoring import score_screens
from srrl_app.evaluation.statistics.calibration import compute_logit, shift_prevalence
from srrl_app.evaluation.statistics.estimate import Floats, Indices, Mask
from srrl_app.scoring.result import Result
from srrl_app.scoring.scorer import Scorer
from srrl_app.vocabulary import TIER_BY_CATEGORY, Case, Tier

BROCK, SIZE, LUNG_RADS = "brock", "size", "lung_rads"
COMPARATOR_LABELS = {BROCK: "Brock", SIZE: "Size alone", LUNG_RADS: "Lung-RADS"}
TIME_POINT_LABELS = {"baseline": "baseline", "last": "last", "follow_up": "follow-up"}
TIERS: tuple[Tier, ...] = get_args(Tier)
TIER_LABELS = {BROCK: ("under 1%", "1 to 5%", "over 5%"), LUNG_RADS: ("under 3", "3", "over 3")}


@dataclass(frozen=True)
class ScoredScreen:
    """One nodule's screen, or one exam. `results` is keyed by the name of a tested model."""

    screen: Screen
    reference: Result  # the source of the measurements, Brock and Lung-RADS
    results: Mapping[str, Result]
    exam_nodules: Sequence[ScoredScreen] = ()

    @classmethod
    def merge_exam(cls, nodules: Sequence[ScoredScreen]) -> ScoredScreen:
        """The largest nodule describes the exam, and each method rates it by its own highest."""
        if len(nodules) == 1:
            return nodules[0]
        largest = max(nodules, key=lambda nodule: nodule.case.long_axis_mm or 0)
        exam = replace(largest, exam_nodules=nodules)
        results = {name: exam.find_highest(name).results[name] for name in largest.results}
        return replace(exam, results=results)

    def find_highest(self, model_name: str) -> ScoredScreen:
        def get_rank(nodule: ScoredScreen) -> tuple[float, float]:
            result = nodule.results[model_name]
            return result.score or 0, result.raw_score or 0  # scores tie at a floor

        return max(self.nodules, key=get_rank)

    @property
    def nodules(self) -> Sequence[ScoredScreen]:
        return self.exam_nodules or (self,)

    @property
    def case(self) -> Case:
        return self.reference.case

    @property
    def brock(self) -> float | None:
        """`brock_low` treats an unrecorded risk factor as absent."""
        values = (nodule.reference.brock_low for nodule in self.nodules)
        return max((value for value in values if value is not None), default=None)

    @property
    def lung_rads(self) -> str | None:
        """The highest category, without the S modifier."""
        categories = ((n.reference.lung_rads or "").removesuffix("S") for n in self.nodules)
        return max(filter(TIER_BY_CATEGORY.__contains__, categories), default=None)


class Sample:
    """`scores` and `tiers` (indices into `TIERS`) are keyed by method. NaN is a missing value."""

    def __init__(self, rows: list[ScoredScreen], models: dict[str, dict[str, Scorer]]) -> None:
        self.rows, self.models = rows, models  # by model name, then by person
        self.cancer: Mask = np.array([row.screen.cancer for row in rows], bool)
        self.person: Indices = np.unique([r.screen.person for r in rows], return_inverse=True)[1]
        self.scores = {m: _to_floats(row.results[m].score for row in rows) for m in models}
        self.scores[BROCK] = brock = _to_floats(row.brock for row in rows)
        self.scores[SIZE] = _to_floats(row.case.long_axis_mm for row in rows)
        self.tiers = {m: _encode_tiers(row.results[m].tier for row in rows) for m in models}
        self.tiers[BROCK] = np.select([brock < 0.01, brock <= 0.05, brock > 0.05], range(3), np.nan)
        self.tiers[LUNG_RADS] = _encode_tiers(TIER_BY_CATEGORY.get(r.lung_rads or "") for r in rows)

    def select_rows(self, mask: Mask) -> Sample:
        subset = copy(self)  # indexing the arrays is faster than rebuilding them
        subset.rows = list(compress(self.rows, mask))
        subset.cancer, subset.person = self.cancer[mask], self.person[mask]
        subset.scores = {name: values[mask] for name, values in self.scores.items()}
        subset.tiers = {name: values[mask] for name, values in self.tiers.items()}
        return subset

    def drop_unscored_rows(self) -> Sample:
        is_scored = [all(r.status == "scored" for r in row.results.values()) for row in self.rows]
        return self.select_rows(np.array(is_scored, bool))

    def predict_probabilities(self, model_name: str, prevalence: float | None) -> Floats:
        """Apply the bundle's logistic fit from its validation set. Nothing is fitted here."""
        anchors = [self.models[model_name][row.screen.person].bundle.anchor for row in self.rows]
        logits = compute_logit(_to_floats(row.results[model_name].raw_score for row in self.rows))
        slopes = _to_floats(anchor.probability_slope for anchor in anchors)
        probabilities: Floats = expit(slopes * logits + [a.probability_intercept for a in anchors])
        if prevalence is None:
            return probabilities
        validation_prevalence = _to_floats(anchor.cancer_share for anchor in anchors)
        return shift_prevalence(probabilities, validation_prevalence, prevalence)


def score_samples(
    cohort: Cohort, models: dict[str, dict[str, Scorer]], fallback: Scorer, worker_count: int
) -> dict[str, Sample]:
    """Return a sample for each time point. Without `models`, `fallback` measures the nodules.

    The last screens mix first and follow-up screens, and are scored without `change`: rows stop
    at a diagnosis, so among them the existence of a prior leaks the outcome.
    """
    scorer_maps = [*models.values()] or [dict.fromkeys(cohort.people, fallback)]

    def score_rows(screens: Sequence[Screen], use_change: bool) -> dict[Screen, ScoredScreen]:
        scored = score_screens(screens, scorer_maps, worker_count, use_change).items()
        return {s: ScoredScreen(s, r[0], dict(zip(models, r, strict=False))) for s, r in scored}

    def build_sample(screens: Sequence[Screen], rows: Mapping[Screen, ScoredScreen]) -> Sample:
        exams = [ScoredScreen.merge_exam([rows[s] for s in step]) for step in group_steps(screens)]
        return Sample(exams, models)

    rows = score_rows(cohort.screens, use_change=True)
    changed_screens = [screen for screen in cohort.last_screens if screen.change]
    last_rows = rows | score_rows(changed_screens, use_change=False)
    return {
        "baseline": build_sample(cohort.baseline_screens, rows),
        "last": build_sample(cohort.last_screens, last_rows),
        "follow_up": build_sample(cohort.follow_up_screens, rows),
    }


def _to_floats(values: Iterable[float | None]) -> Floats:
    return np.array(list(values), dtype=np.float64)


def _encode_tiers(tiers: Iterable[Tier | None]) -> Floats:
    return _to_floats(TIERS.index(tier) if tier else None for tier in tiers)
