"""The paper's recipe with a tiny encoder, on synthetic spherical nodules."""

import logging
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch

from srrl_app.cohort.reader import read_cohort
from srrl_app.errors import ErrorCode
from srrl_app.model.bundle import OUTCOME_ENCODER, OUTLINE_NETWORK, load_bundle
from srrl_app.model.network import ResNet18
from srrl_app.model.weights import load_network
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.result import Query
from srrl_app.scoring.scorer import Scorer
from srrl_app.training.config import EncoderSection, TrainingSettings
from srrl_app.training.device import DeviceConfig
from srrl_app.training.recipes.paper.batches import BatchDataset, create_loader
from srrl_app.training.recipes.paper.cubes import cache_cubes
from srrl_app.training.recipes.paper.recipe import create_encoder
from srrl_app.training.recipes.paper.trainer import EncoderTrainer
from tests.training.cohorts import (
    AFFINE,
    TINY_ENCODER,
    add_scans,
    get_srrl_error,
    read_report,
    run_srrl,
    save_table,
    simulate_measurements,
)

SMALL_CUBES = TrainingSettings(sampling={"voxels": 16, "voxel_mm": 2})
LUNG_HU = np.full((40, 40, 40), -850, np.int16)


@pytest.fixture(scope="module")
def cohort_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    (directory / "tiny.toml").write_text(TINY_ENCODER)
    table = add_scans(simulate_measurements(64).drop(columns="age"), directory)
    return save_table(table, directory / "cohort.csv")


@pytest.fixture(scope="module")
def bundle_directory(cohort_path):
    assert run_training(cohort_path, cohort_path.with_name("paper")) == 0
    return cohort_path.with_name("paper")


def run_training(cohort_path, directory):
    config = cohort_path.with_name("tiny.toml")
    return run_srrl("train", cohort_path, "--out", directory, "--test-fold", 0, "--config", config)


def run_interrupted_training(cohort_path, directory, epoch):
    """Interrupt when `epoch` is logged, and return the epochs that this run trained."""
    epochs = []

    class InterruptingHandler(logging.Handler):
        def emit(self, record):
            if record.msg.startswith("Epoch"):
                epochs.append(record.args[0])
                if epochs[-1] == epoch:
                    raise KeyboardInterrupt

    logger, handler = logging.getLogger("srrl_app"), InterruptingHandler()
    logger.addHandler(handler)
    try:
        assert run_training(cohort_path, directory) == 130
    finally:
        logger.removeHandler(handler)
    return epochs


def run_evaluation(cohort_path, bundle_directory, output_directory):
    options = "--model", bundle_directory, "--out", output_directory
    assert run_srrl("evaluate", cohort_path, *options) == 0
    return read_report(output_directory)


def test_train_on_scans_uses_features_and_risk_factors(bundle_directory):
    bundle = load_bundle(bundle_directory).bundle
    assert sum(name.startswith("feature_") for name in bundle.value_function.terms) == 32
    assert bundle.inputs == ["sex"]  # the cohort lacks the other three risk factors
    split = bundle.training["encoder"]["split"]
    assert split["learning"]["people"] + split["held_out"]["people"] == 48


def test_scorer_with_paper_bundle_segments_and_rejects_empty_lung(bundle_directory, cohort_path):
    row = pd.read_csv(cohort_path).query("long_axis_mm < 16").nlargest(1, "long_axis_mm").iloc[0]
    scorer, queries = Scorer.load(bundle_directory), [Query((0.0, 0.0, 0.0))]
    (result,) = scorer.score(open_scan(cohort_path.with_name(row.scan)), queries)
    assert result.status == "scored" and result.outline is not None
    assert result.case.long_axis_mm == pytest.approx(row.long_axis_mm, abs=3)
    assert scorer.score(ArrayScan(LUNG_HU.astype(float), AFFINE), queries)[0].status == "no_nodule"


def test_evaluate_paper_bundle_reports_high_auc_and_gallery(
    bundle_directory, cohort_path, tmp_path
):
    report = run_evaluation(cohort_path, bundle_directory, tmp_path)
    assert report["tested"]["people"] == 16
    assert report["auc"]["last"]["paper"]["value"] > 0.8
    assert (tmp_path / "report.html").read_text().count("data:image/jpeg") >= 6


def test_evaluate_point_without_nodule_counts_unscored_case(
    bundle_directory, cohort_path, tmp_path
):
    table = pd.read_csv(cohort_path).query("fold == 0 and year == 0").drop(columns="long_axis_mm")
    nibabel.Nifti1Image(LUNG_HU, AFFINE).to_filename(tmp_path / "lung.nii")
    table.loc[table.person_id == 1, "scan"] = str(tmp_path / "lung.nii")
    table_path = save_table(table, cohort_path.with_name("no-nodule.csv"))
    report = run_evaluation(table_path, bundle_directory, tmp_path)
    unscored = report["unscored"]["baseline"]["paper"]
    assert unscored["statuses"]["no_nodule"] >= 1 and unscored["cancers"] >= 1
    assert {auc["cases"] for auc in report["auc"]["baseline"].values()} == {16 - unscored["cases"]}
    assert unscored["auc_if_ranked_lowest"]["cases"] == 16


def test_evaluate_training_scan_under_new_id_adds_note(bundle_directory, cohort_path, tmp_path):
    rows = pd.read_csv(cohort_path).query("person_id in (1, 2) and year == 0")  # folds 0 and 1
    table = pd.concat([rows, rows.assign(person_id=rows.person_id + 900)])
    table_path = save_table(table, cohort_path.with_name("duplicates.csv"))
    notes = run_evaluation(table_path, bundle_directory, tmp_path)["notes"]
    assert any(note.startswith("1 tested people have a scan that paper was") for note in notes)


def test_evaluate_paper_bundle_without_scans_raises_needs_scan(
    bundle_directory, cohort_path, tmp_path
):
    options = "--model", bundle_directory, "--ignore-scans", "--out", tmp_path
    assert get_srrl_error("evaluate", cohort_path, *options).code == ErrorCode.NEEDS_SCAN


def test_train_after_interruptions_equals_uninterrupted_run(bundle_directory, cohort_path):
    directory = cohort_path.with_name("resumed")
    assert run_interrupted_training(cohort_path, directory, epoch=2) == [1, 2]
    assert run_interrupted_training(cohort_path, directory, epoch=3) == [3]
    assert not directory.exists()

    assert run_training(cohort_path, directory) == 0
    weights = f"{OUTCOME_ENCODER}.safetensors"
    assert (directory / weights).read_bytes() == (bundle_directory / weights).read_bytes()
    actual, expected = load_bundle(directory).bundle, load_bundle(bundle_directory).bundle
    assert actual.value_function == expected.value_function
    private_files = cohort_path.with_name("resumed.training").iterdir()
    assert [path.name for path in private_files] == ["folds.csv"]


def test_train_after_scan_is_rewritten_resumes_only_if_voxels_are_equal(cohort_path, tmp_path):
    table = add_scans(simulate_measurements(16), tmp_path)
    table_path, directory = save_table(table, tmp_path / "cohort.csv"), tmp_path / "bundle"
    shutil.copy(cohort_path.with_name("tiny.toml"), tmp_path)
    scan_path = tmp_path / table.query("fold != 0").scan.iloc[0]
    assert run_interrupted_training(table_path, directory, epoch=1) == [1]
    scan_path.write_bytes(scan_path.read_bytes())
    assert run_interrupted_training(table_path, directory, epoch=2) == [2]
    nibabel.Nifti1Image(LUNG_HU, AFFINE).to_filename(scan_path)
    assert run_interrupted_training(table_path, directory, epoch=3) == [1, 2, 3]


def test_fit_encoder_rising_validation_loss_stops_and_keeps_best_epoch(cohort_path, tmp_path):
    cohort = read_cohort(cohort_path).select_people(map(str, range(13)))
    training = cohort.screens[::2]
    # With inverted labels, the validation loss rises as the training loss falls.
    validation = [replace(screen, cancer=not screen.cancer) for screen in cohort.screens[1::2]]
    cubes, _ = cache_cubes(replace(cohort, screens=training + validation), SMALL_CUBES, tmp_path, 1)

    def train_encoder(patience):
        settings = EncoderSection(widths=(4, 4, 4, 4), stem_kernel=3, patience=patience)
        torch.manual_seed(0)
        encoder = ResNet18(settings.shape)
        trainer = EncoderTrainer(encoder, settings, 0, DeviceConfig.from_name("cpu", 1))
        history = trainer.fit_encoder(cubes, training, validation, tmp_path / f"{patience}.pt")
        assert len(history["epochs"]) == history["best_epoch"] + patience
        return encoder.project.weight

    assert torch.equal(train_encoder(2), train_encoder(3))


def test_create_loader_with_workers_matches_main_process(cohort_path, tmp_path):
    cohort = read_cohort(cohort_path).select_people(map(str, range(6)))
    cubes, _ = cache_cubes(cohort, SMALL_CUBES, tmp_path, worker_count=1)
    dataset = BatchDataset(cubes, cohort.screens, size=4, seed=(0, 0))
    actual, expected = (list(create_loader(dataset, count)) for count in (2, 0))
    assert len(expected) > 1
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_create_encoder_start_from_shipped_copies_weights():
    shipped, settings = load_bundle(), TrainingSettings(encoder={"start_from_shipped": True})
    settings = settings.apply_shipped_shape(shipped.bundle.outline_network.shape)
    encoder = create_encoder(settings, shipped)
    expected = load_network(shipped, OUTLINE_NETWORK).encoder
    assert torch.equal(encoder.stem[0].weight, expected.stem[0].weight)
    assert encoder(torch.zeros(2, 1, 64, 64, 64)).shape == (2, 32)


def test_train_unavailable_device_raises_before_cutting_cubes(cohort_path, tmp_path):
    error = get_srrl_error("train", cohort_path, "--out", tmp_path / "b", "--device", "cuda:99")
    assert (error.code, error.fields["device"]) == (ErrorCode.NO_GPU, "cuda:99")
    assert not any(tmp_path.iterdir())
