"""The report's notes on exclusions, missing inputs and sources of bias."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from srrl_app.cohort.model import Cohort, group_steps
from srrl_app.evaluation.models import Model
from srrl_app.evaluation.sample import TIME_POINT_LABELS, Sample
from srrl_app.evaluation.statistics.discrimination import compute_auc
from srrl_app.evaluation.statistics.estimate import JsonObject

_BROCK_INPUTS = (
    *("age", "sex", "family_history", "emphysema"),
    *("attenuation", "spiculated", "lobe", "nodule_count"),
)
_MEASURED_FIELDS = {"long_axis_mm", "short_axis_mm", "attenuation", "spiculated", "margin"}
_ENRICHMENT_THRESHOLD = 0.12  # about twice the prevalence among screening nodules


def describe_exclusions(model: Model, total: int, unrelated_ids: bool) -> Iterator[str]:
    summary, name = model.summary, model.name
    excluded, id_matches = summary["people_left_out"], summary["people_with_a_training_id"]
    id_only_matches = id_matches - summary["people_with_a_training_id_sex_and_age"]
    if excluded == total:
        yield f"{name} has no figures: it was trained on the ids of all {total:,} people."
    elif excluded:
        yield f"{excluded:,} of {total:,} people are left out, as {name} was trained on their ids."
    if summary["out_of_fold"]:
        yield (
            f"{name} is tested out of fold: each person that it was trained on is scored by the "
            "fold's bundle that was not trained on them."
        )
    if id_only_matches > 0 and unrelated_ids:
        yield (
            f"{id_only_matches:,} people share an id with someone whom {name} was trained "
            "on. They count as other people, because of --unrelated-ids."
        )
    elif id_only_matches > 0:
        yield (
            f"Of the {id_matches:,} people with an id from the training of {name}, "
            f"{id_only_matches:,} are not known to have that person's sex and age. If this "
            "cohort is of other people who are merely numbered alike, add --unrelated-ids."
        )


def describe_shared_scans(model: Model, cohort: Cohort, test_cohort: Cohort) -> Iterator[str]:
    """Splits are by ID, so a scan under two IDs can leak from training into the test set."""
    leaked: set[str] = set()
    for people in cohort.shared_scans:
        if len({model.scorer_by_person.get(person) for person in people}) > 1:
            leaked |= people & test_cohort.people.keys()
    if leaked:
        yield (
            f"{len(leaked):,} tested people have a scan that {model.name} was trained on under "
            "another id, so its figures flatter it. Give each person one id, and train again."
        )


def describe_late_entry(cohort: Cohort) -> Iterator[str]:
    baseline_nodules = {screen.nodule for screen in cohort.baseline_screens}
    last = [step[0] for step in group_steps(cohort.last_screens)]
    if late := [screen for screen in last if screen.nodule not in baseline_nodules]:
        unit = "people" if cohort.is_by_exam else "nodules"
        yield (
            f"{len(late):,} of {len(last):,} {unit} have no baseline screen, of which "
            f"{sum(screen.cancer for screen in late):,} are cancers. They count only in the "
            "figures for the last and follow-up screens."
        )


def describe_change(cohort: Cohort) -> Iterator[str]:
    screens = cohort.follow_up_screens
    if blank_count := sum(screen.change is None for screen in screens):
        yield (
            f"{blank_count:,} of {len(screens):,} follow-up rows give no change, and are scored "
            "as first screens."
        )


def summarize_unscored(sample: Sample) -> JsonObject:
    """Count each model's unscored cases, and compute its AUC with those cases ranked lowest."""
    summaries = {}
    for name in sample.models:
        if unscored := [row for row in sample.rows if row.results[name].status != "scored"]:
            scores = np.nan_to_num(sample.scores[name], nan=-1)
            summaries[name] = {
                "cases": len(unscored),
                "cancers": sum(row.screen.cancer for row in unscored),
                "statuses": dict(Counter(row.results[name].status for row in unscored)),
                "auc_if_ranked_lowest": compute_auc(scores, sample.cancer, sample.person),
            }
    return summaries


def describe_unscored(time_point: str, summaries: JsonObject) -> Iterator[str]:
    for name, summary in summaries.items():
        statuses = ", ".join(f"{count:,} {status}" for status, count in summary["statuses"].items())
        auc = summary["auc_if_ranked_lowest"]["value"]
        yield (
            f"At the {TIME_POINT_LABELS[time_point]} screen, {name} gave no score to "
            f"{summary['cases']:,} nodules ({statuses}), of which {summary['cancers']:,} are "
            "cancers. They are left out for every method."
        ) + ("" if auc is None else f" Ranked lowest instead, they give it AUC {auc:.3f}.")


def describe_inputs(baseline: Sample, has_scans: bool, prevalence: float | None) -> Iterator[str]:
    rows = baseline.rows
    counts = {name: sum(getattr(row.case, name) is None for row in rows) for name in _BROCK_INPUTS}
    if unknown := ", ".join(f"{name} ({count:,})" for name, count in counts.items() if count):
        yield (
            "Brock takes each unknown input at its lowest-risk value, so an unrecorded risk factor "
            f"counts as absent. Unknown at baseline: {unknown}."
        )
    if has_scans:
        given_count = sum(not _MEASURED_FIELDS.isdisjoint(row.reference.given) for row in rows)
        yield (
            "Size, Brock, Lung-RADS and the subgroups use the readers' measurements where the "
            f"cohort gives them ({given_count:,} of {len(rows):,} baseline nodules), and otherwise "
            "the outlining network's. So does a bundle that scores from measurements."
        )
    if rows and prevalence is None and baseline.cancer.mean() >= _ENRICHMENT_THRESHOLD:
        yield (
            f"{baseline.cancer.mean():.0%} of the nodules are cancers, far more than in screening. "
            "Cancer rates, calibration and net benefit hold only at that share, and Brock looks "
            "too low. --cancer-share reweights calibration and net benefit."
        )


def describe_outcome_leakage(last: Sample, round_counts: Counter[str]) -> Iterator[str]:
    counts = np.array([round_counts[row.screen.person] for row in last.rows], float)
    auc = compute_auc(-counts, last.cancer, last.person)
    if auc["value"] is not None and not auc["low"] <= 0.5 <= auc["high"]:
        yield (
            f"The number of screens tells of the outcome: having fewer has AUC {auc['value']:.2f}. "
            "At the last screen no model sees that number, the year or a change. Still, that "
            "screen is chosen with hindsight, so the baseline and follow-up figures are the ones "
            "that say how a model would do in use."
        )
