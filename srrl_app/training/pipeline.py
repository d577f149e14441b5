"""`srrl train`: from a cohort to a bundle."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from srrl_app import __version__
from srrl_app.cohort.membership import build_membership_record
from srrl_app.cohort.model import Cohort
from srrl_app.cohort.reader import exclude_bad_rows
from srrl_app.cohort.scoring import FOLDS_DIRECTORY, score_screens
from srrl_app.cohort.splits import get_person_folds, require_both_classes
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.extras import require_extra
from srrl_app.model.bundle import (
    Bundle,
    StoredBundle,
    list_network_files,
    load_bundle,
    save_bundle,
)
from srrl_app.scoring.scorer import Scorer
from srrl_app.tables import write_table
from srrl_app.training.config import TrainingSettings
from srrl_app.training.destination import Destination
from srrl_app.training.recipes.measurements import fit_on_measurements
from srrl_app.training.recipes.paper.cubes import cache_cubes
lazy from srrl_app.training.device import DeviceConfig
lazy from srrl_app.training.recipes.paper.recipe import fit_on_images

_logger = logging.getLogger(__name__)
# Takes a training set and a work directory. Returns the bundle and its new network files.
_Recipe = Callable[[Cohort, Path], tuple[Bundle, Sequence[Path]]]


@dataclass(frozen=True)
class TrainingOptions:
    """Execution options. Unlike `TrainingSettings`, they are not saved in the bundle."""

    skip_bad_rows: bool
    cache: Path
    device: str | None
    worker_count: int


def train_bundle(
    cohort: Cohort, destination: Destination, settings: TrainingSettings, options: TrainingOptions
) -> None:
    shipped = load_bundle()
    if settings.encoder.start_from_shipped:
        settings = settings.apply_shipped_shape(shipped.bundle.outline_network.shape)
    folds = get_person_folds(cohort, settings.folds, settings.seed)
    # Validate the splits before any cube is cut, and again below without the bad rows.
    training_set = _select_training_sets(cohort, folds, settings)[settings.test_fold]
    _log_cohort(cohort, folds)
    cohort, recipe, cubes_hash = _prepare_recipe(cohort, training_set, settings, shipped, options)

    # A run resumes only if the code, the settings, the rows and the voxels are unchanged.
    inputs = (__version__, shipped.sha256, settings, cohort.screens, cubes_hash)
    run_id = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    private_directory = destination.private_directory
    run_directory = private_directory / f"unfinished-{run_id}"
    for other in set(private_directory.glob("unfinished-*")) - {run_directory}:
        _logger.warning("Not resuming %s: its rows, scans or settings differ.", other)
    staged_directory = run_directory / "bundle"
    for fold, training_set in _select_training_sets(cohort, folds, settings).items():
        name, directory, fold_settings = destination.directory.name, staged_directory, settings
        if fold != settings.test_fold:
            name, directory = f"{name}-fold-{fold}", directory / FOLDS_DIRECTORY / str(fold)
            fold_settings = settings.model_copy(update={"cross_validate": False, "test_fold": fold})
        if not directory.exists():
            _logger.info("Training on %d people%s.", len(training_set.people), _format_fold(fold))
            work_directory = run_directory / f"work-{fold}"
            work_directory.mkdir(parents=True, exist_ok=True)
            bundle, files = recipe(training_set, work_directory)
            bundle = _add_provenance(bundle, name, training_set, fold_settings, shipped)
            shipped_files = list_network_files(shipped.bundle, shipped.directory)
            bundle = replace(bundle, detector=shipped.bundle.detector)
            save_bundle(bundle, directory, [*shipped_files, *files])
            shutil.rmtree(work_directory)

    rows = [(person.id, folds[key]) for key, person in cohort.people.items()]
    write_table(private_directory / "folds.csv", ("person_id", "fold"), rows)
    scores_path = private_directory / "out-of-fold.csv"
    if settings.cross_validate:
        _write_out_of_fold_scores(scores_path, cohort, folds, staged_directory, options)
    else:
        scores_path.unlink(missing_ok=True)  # it belongs to the bundle that is replaced
    destination.publish_bundle(staged_directory)
    shutil.rmtree(run_directory)
    _logger.info("Wrote %s, and its split to %s.", destination.directory, private_directory)


def _select_training_sets(
    cohort: Cohort, folds: Mapping[str, int], settings: TrainingSettings
) -> dict[int | None, Cohort]:
    """Return the training sets by excluded fold. The main bundle's key is `settings.test_fold`."""
    all_folds = sorted(set(folds.values()))
    if settings.test_fold not in (None, *all_folds):
        message = f"Fold {settings.test_fold} does not exist. The cohort has folds {all_folds}."
        raise SrrlError(ErrorCode.UNKNOWN_FOLD, message, fold=settings.test_fold, folds=all_folds)
    training_sets = {}
    for fold in (settings.test_fold, *(all_folds if settings.cross_validate else ())):
        training_sets[fold] = cohort.select_people(p for p in cohort.people if folds[p] != fold)
        require_both_classes(training_sets[fold], f"The cohort{_format_fold(fold)}")
    return training_sets


def _format_fold(excluded_fold: int | None) -> str:
    return "" if excluded_fold is None else f" without fold {excluded_fold}"


def _log_cohort(cohort: Cohort, folds: Mapping[str, int]) -> None:
    counts = cohort.get_counts().values()
    _logger.info("%d people (%d with cancer), %d nodules, %d screens.", *counts)
    if len(cohort.last_screens) == len(cohort.screens):
        _logger.warning("No nodule has two screens, so every variant is supervised learning.")
    if count := sum(len({folds[p] for p in people}) > 1 for people in cohort.shared_scans):
        _logger.warning("%d scans are in two folds under different IDs, which biases tests.", count)


def _prepare_recipe(
    cohort: Cohort,
    training_set: Cohort,
    settings: TrainingSettings,
    shipped: StoredBundle,
    options: TrainingOptions,
) -> tuple[Cohort, _Recipe, str]:
    """Return `cohort` without unreadable scans, its recipe, and a hash of the training cubes."""
    if not cohort.has_scans:
        _logger.info("Training on measurements: fitting a value function for the shipped encoder.")
        outline = shipped.bundle.outline_network
        return cohort, lambda subset, _: (fit_on_measurements(subset, settings, outline), ()), ""
    require_extra("train", "Training on scans")
    device = DeviceConfig.from_name(options.device, options.worker_count)
    _logger.info("Training on scans with the paper's recipe. Cube cache: %s", options.cache)
    cubes, errors = cache_cubes(training_set, settings, options.cache, options.worker_count)
    return (
        exclude_bad_rows(cohort, errors, options.skip_bad_rows),
        lambda subset, path: fit_on_images(subset, settings, shipped, cubes, device, path),
        cubes.hash_voxels(),
    )


def _add_provenance(
    bundle: Bundle, name: str, cohort: Cohort, settings: TrainingSettings, shipped: StoredBundle
) -> Bundle:
    record = {
        **bundle.training,
        "settings": settings.model_dump(mode="json"),
        "cohort": cohort.get_counts(),
        "outline_network_from": shipped.sha256,
        **build_membership_record(cohort.people.values()),
    }
    return replace(bundle, name=name, version=f"{__version__}+{settings.variant}", training=record)


def _write_out_of_fold_scores(
    path: Path, cohort: Cohort, folds: Mapping[str, int], bundle: Path, options: TrainingOptions
) -> None:
    scorers = {f: Scorer.load(bundle / FOLDS_DIRECTORY / str(f)) for f in set(folds.values())}
    scorer_by_person = {person: scorers[fold] for person, fold in folds.items()}
    results = score_screens(cohort.screens, [scorer_by_person], options.worker_count)
    fields = ("status", "score", "raw_score", "tier", "cancer_risk")
    rows = [
        [s.person_id, s.nodule_id, f"{s.year:g}", folds[s.person], int(s.cancer)]
        + [getattr(result, name) for name in fields]
        for s, (result,) in results.items()
    ]
    write_table(path, ("person_id", "nodule_id", "year", "fold", "cancer", *fields), rows)
