import math
from dataclasses import replace

import pytest
import torch

from srrl_app.cohort.marked_scans import list_marked_scans
from srrl_app.model.bundle import load_bundle
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.scorer import Scorer
from srrl_app.training.detection import recipe
from srrl_app.training.detection.examples import Mixture, Patches, PatchSampler
from srrl_app.training.detection.losses import compute_loss
from srrl_app.training.detection.trainer import Stage
from srrl_app.training.detection.volumes import DISPUTED, NODULE, iter_training_volumes
from srrl_app.training.device import DeviceConfig

STAGE = Stage(2, 1e-3, (), False, voxel_mm=2.5, mixture=Mixture(1, 1, 3, 2, 1), mined_count=5)


@pytest.fixture(scope="module")
def marked_scans(data_directory):
    scans = list_marked_scans(data_directory)
    return [*scans[:24], next(s for s in scans if s.path.name == "LIDC-IDRI-0724.nii.gz")]


@pytest.fixture(scope="module")
def volumes(marked_scans):
    return [volume for scan in marked_scans for volume in iter_training_volumes(scan)]


def test_sampled_marks_lie_on_their_nodules(volumes):
    torch.manual_seed(0)
    (batch,) = PatchSampler(volumes, 1.25, 24, 5).sample_batches(Mixture(24, 12, 3, 0, 0), 1)
    centres = [
        float(levels[*mark[:3].round().long()])
        for levels, marks in zip(batch.levels, batch.marks, strict=True)
        for mark in marks
        if mark[4] == NODULE and ((mark[:3] > 2) & (mark[:3] < 21)).all()
    ]
    assert len(centres) > 30
    assert sum(level > 60 for level in centres) > 0.85 * len(centres)  # lung is near 30


def test_loss_penalizes_misses_and_false_positives_but_no_disputed_mark():
    marks = torch.tensor([[[6.5, 6.5, 6.5, 5, NODULE], [18.5, 18.5, 18.5, 5, DISPUTED]]])
    patches = Patches(torch.zeros(1, 24, 24, 24), torch.ones(1, 12, 12, 12, dtype=bool), marks)

    def compute_loss_of_peaks(*cells):
        output = torch.zeros(1, 5, 12, 12, 12)
        output[:, 0], output[:, 4] = -20, math.log(5)
        for cell in cells:
            output[0, 0, *cell] = 10
        return float(compute_loss(output, patches))

    correct = compute_loss_of_peaks((3, 3, 3))
    assert compute_loss_of_peaks((3, 3, 3), (9, 9, 9)) == correct
    assert compute_loss_of_peaks((3, 3, 3), (9, 3, 3)) > correct + 3
    assert compute_loss_of_peaks() > correct + 3


def test_train_detector_excludes_test_fold_and_writes_bundle_that_searches(
    volumes, marked_scans, tmp_path, monkeypatch
):
    trained_folds, train_stage = set(), recipe.train_stage

    def record_folds(network, stage, volumes, config):
        trained_folds.update(volume.fold for volume in volumes)
        return train_stage(network, stage, volumes, config)

    monkeypatch.setattr(recipe, "load_training_volumes", lambda _: volumes)
    monkeypatch.setattr(recipe, "train_stage", record_folds)
    stages = STAGE, replace(STAGE, mining_fractions=(0.5,), shifts_mosaics=True)
    config = DeviceConfig.from_name("cpu", 0)
    output = tmp_path / "bundle"
    recipe.train_detector(
        tmp_path, 4, recipe.DetectorRecipe((4, 4, 4), *stages), load_bundle(), output, config
    )
    assert trained_folds == {volume.fold for volume in volumes} - {4} != {v.fold for v in volumes}
    scorer = Scorer.load(output)
    assert scorer.bundle.training["detector"]["folds"] == sorted(trained_folds)
    assert scorer.bundle.value_function == load_bundle().bundle.value_function
    assert scorer.detect_nodules(open_scan(marked_scans[0].path)).coverage_warning
