"""Train the outline network."""

from dataclasses import dataclass, field, replace

from torch import Tensor

from srrl_app.model.network import OutlineNetwork
from srrl_app.progress import ProgressBar
from srrl_app.training.device import DeviceConfig
from srrl_app.training.optimization import NetworkTrainer
from srrl_app.training.segmentation.examples import Batch, ExampleSampler, Mixture
from srrl_app.training.segmentation.losses import LossWeights, compute_loss
from srrl_app.training.segmentation.mosaics import predict_batch

_BATCHES_PER_SAMPLING = {"cpu": 4, "cuda": 50}


@dataclass(frozen=True)
class Schedule:
    """The field names are keys of bundle.json."""

    steps: int
    decay_steps: int  # the learning rate reaches its minimum here, which may be after `steps`
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    mixture: Mixture = field(default=Mixture())
    patch_weight: float = 0.5  # of the patches' loss, relative to the crops'
    loss_weights: LossWeights = field(default=LossWeights())


def train_network(
    network: OutlineNetwork, sampler: ExampleSampler, schedule: Schedule, config: DeviceConfig
) -> OutlineNetwork:
    """Return the moving average of `network`'s weights during training, on the CPU."""
    weights = schedule.loss_weights

    def compute_batch_loss(batch: Batch) -> Tensor:
        with config.autocast_to_bfloat16():
            patch_outputs, crop_outputs = predict_batch(network, batch)
        loss = compute_loss(*crop_outputs, batch.crops, replace(weights, consistency=0))  # unpaired
        return loss + schedule.patch_weight * compute_loss(*patch_outputs, batch.patches, weights)

    trainer = NetworkTrainer(network, compute_batch_loss, schedule, config.device)
    batches = list[Batch]()
    batch_count = _BATCHES_PER_SAMPLING[config.device.type]
    for _ in ProgressBar(range(schedule.steps), desc="outlining network", mininterval=20):
        batches = batches or sampler.sample_batches(schedule.mixture, batch_count)
        trainer.run_step(batches.pop())
    return trainer.get_average().cpu()
