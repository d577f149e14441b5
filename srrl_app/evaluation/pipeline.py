"""`srrl evaluate`: score a cohort with one or more bundles, and write the report."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from srrl_app import __version__
from srrl_app.cohort.model import Cohort
from srrl_app.evaluation import warnings
from srrl_app.evaluation.analysis import analyze_samples
from srrl_app.evaluation.characteristics import summarize_characteristics
from srrl_app.evaluation.models import load_model, require_unique_names, select_test_cohort
from srrl_app.evaluation.report.gallery import build_gallery
from srrl_app.evaluation.report.writer import FORMAT, require_replaceable_report, write_report
from srrl_app.evaluation.sample import score_samples
from srrl_app.evaluation.statistics.bootstrap import has_repeated_people
from srrl_app.evaluation.statistics.estimate import NO_ESTIMATE, JsonObject

_logger = logging.getLogger(__name__)
_UNTESTED_AUC = {**NO_ESTIMATE, "cases": 0, "cancers": 0, "note": "trained on everyone here"}


def evaluate_models(
    cohort: Cohort,
    bundles: Sequence[Path | None],
    output_directory: Path,
    *,
    unrelated_ids: bool = False,
    prevalence: float | None = None,
    device: str = "cpu",
    worker_count: int = 1,
) -> JsonObject:
    """Write the report, and return the content of report.json. None is the shipped bundle."""
    require_replaceable_report(output_directory, cohort.path)
    models = [load_model(directory, cohort, unrelated_ids, device) for directory in bundles]
    require_unique_names(models)
    # A model that was trained on everyone gets no statistics, and so excludes nobody.
    tested = [model for model in models if model.scorer_by_person]
    test_cohort = select_test_cohort(tested, cohort)
    scorers = {model.name: model.scorer_by_person for model in tested}
    all_samples = score_samples(test_cohort, scorers, models[0].scorer, worker_count)
    unscored = {key: warnings.summarize_unscored(sample) for key, sample in all_samples.items()}
    samples = {key: sample.drop_unscored_rows() for key, sample in all_samples.items()}
    baseline = samples["baseline"]
    round_counts = Counter(p for p, _ in {(s.person, s.year) for s in test_cohort.screens})

    notes: list[str] = []
    for model in models:
        notes += warnings.describe_exclusions(model, len(cohort.people), unrelated_ids)
        notes += warnings.describe_shared_scans(model, cohort, test_cohort)
    notes += warnings.describe_late_entry(test_cohort)
    notes += warnings.describe_change(test_cohort)
    if cohort.skipped_row_count:
        notes.append(f"{cohort.skipped_row_count:,} bad rows of the table were skipped.")
    for time_point, summaries in unscored.items():
        notes += warnings.describe_unscored(time_point, summaries)
    notes += warnings.describe_inputs(baseline, cohort.has_scans, prevalence)
    notes += warnings.describe_outcome_leakage(samples["last"], round_counts)

    is_clustered = any(has_repeated_people(samples[key].person) for key in ("baseline", "last"))
    report = {
        **FORMAT,
        "srrl_version": __version__,
        "lung_rads_version": "v2022",
        "intervals": "bootstrap by person" if is_clustered else "DeLong",
        "unit": "exam" if cohort.is_by_exam else "nodule",
        "cohort": {"file": cohort.path.name, **cohort.get_counts()},
        "tested": test_cohort.get_counts(),
        "people_left_out": len(cohort.people) - len(test_cohort.people),
        "models": {model.name: model.summary for model in models},
        "notes": notes,
        "unscored": unscored,
        "characteristics": summarize_characteristics(
            baseline.rows, test_cohort.people_with_cancer, round_counts
        ),
        **analyze_samples(samples, prevalence),
    }
    for time_point, aucs in report["auc"].items():
        report["auc"][time_point] = {model.name: _UNTESTED_AUC for model in models} | aucs
    galleries = {model.name: build_gallery(model, baseline) for model in tested if cohort.has_scans}
    write_report(output_directory, report, samples, all_samples, galleries)
    for note in notes:
        _logger.warning("%s", note)
    return report
