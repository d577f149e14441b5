"""Train one of the detector's networks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from srrl_app.model.detector_network import DetectorNetwork
from srrl_app.progress import ProgressBar
from srrl_app.training.detection.examples import Mixture, Patches, PatchSampler
from srrl_app.training.detection.losses import compute_loss
from srrl_app.training.detection.mining import mine_hard_negatives
from srrl_app.training.detection.volumes import TrainingVolume
from srrl_app.training.device import DeviceConfig
from srrl_app.training.optimization import NetworkTrainer
from srrl_app.training.segmentation.mosaics import join_crops, split_mosaics

_BATCHES_PER_SAMPLING = {"cpu": 1, "cuda": 16}


@dataclass(frozen=True)
class Stage:
    """The field names are keys of bundle.json."""

    steps: int
    learning_rate: float
    mining_fractions: tuple[float, ...]  # of `steps`
    # Anchors lie near their patch's centre, which a network can locate from the mosaic's padding.
    # That helps the verifier. A whole scan has no such cue, so the proposer's mosaics are shifted.
    shifts_mosaics: bool
    voxel_mm: float = 1.25
    patch_voxels: int = 24
    jitter_voxels: float = 5
    weight_decay: float = 0.1
    mixture: Mixture = field(default=Mixture())
    mined_count: int = 2500

    @property
    def decay_steps(self) -> int:
        return self.steps


def train_stage(
    network: DetectorNetwork, stage: Stage, volumes: Sequence[TrainingVolume], config: DeviceConfig
) -> DetectorNetwork:
    """Return the moving average of `network`'s weights during training, on the CPU."""

    def run_network(module: DetectorNetwork, levels: Tensor) -> Tensor:
        with config.autocast_to_bfloat16():
            output: Tensor = module(levels)
        return output

    def compute_batch_loss(patches: Patches) -> Tensor:
        mosaics = join_crops(patches.levels[:, None])
        shifts = torch.zeros(3, dtype=torch.long, device=config.device)  # in cells of two voxels
        if stage.shifts_mosaics:
            shifts.random_(stage.patch_voxels)
        output = run_network(network, _roll_volumes(mosaics, 2 * shifts))
        return compute_loss(split_mosaics(_roll_volumes(output, -shifts)), patches)

    trainer = NetworkTrainer(network, compute_batch_loss, stage, config.device)
    with config.device:
        sampler = PatchSampler(volumes, stage.voxel_mm, stage.patch_voxels, stage.jitter_voxels)
    mining_steps = {round(fraction * stage.steps) for fraction in stage.mining_fractions}
    batch_count, batches = _BATCHES_PER_SAMPLING[config.device.type], list[Patches]()
    for step in ProgressBar(range(stage.steps), desc="detector", mininterval=20):
        with config.device:
            if step in mining_steps:
                predict_average = partial(run_network, trainer.get_average())
                mined = mine_hard_negatives(
                    predict_average, volumes, sampler, stage.voxel_mm, stage.mined_count
                )
                # Earlier ones stay, or the network would forget them.
                sampler.hard_negatives = torch.cat([sampler.hard_negatives, mined])
            batches = batches or sampler.sample_batches(stage.mixture, batch_count)
        trainer.run_step(batches.pop())
    return trainer.get_average().cpu()


def _roll_volumes(volumes: Tensor, shifts: Tensor) -> Tensor:
    """Unlike `torch.roll`, this takes a tensor of shifts, which a CUDA graph can vary."""
    for axis, shift in enumerate(shifts, start=2):
        indices = torch.arange(volumes.shape[axis], device=volumes.device)
        volumes = volumes.index_select(axis, (indices + shift) % len(indices))
    return volumes
