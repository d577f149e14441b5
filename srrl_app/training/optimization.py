"""The optimization loop that the outline network and the detector share."""

from collections.abc import Callable
from typing import Protocol, cast

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils._pytree import tree_leaves, tree_map

from srrl_app.training.muon import Muon

_STEPS_BEFORE_CAPTURE = 3  # they allocate the optimizer's state, and select cuDNN's algorithms
_AVERAGING_INTERVAL = 10  # steps


class StepSchedule(Protocol):
    @property
    def steps(self) -> int: ...
    @property
    def decay_steps(self) -> int: ...
    @property
    def learning_rate(self) -> float: ...
    @property
    def weight_decay(self) -> float: ...


class NetworkTrainer[N: nn.Module, B]:
    """On a GPU a step is replayed as a CUDA graph: launching its small kernels is the main cost.

    A batch `B` is a tuple of tensors, or of such tuples, whose shapes never change.
    """

    def __init__(
        self,
        network: N,
        compute_loss: Callable[[B], Tensor],
        schedule: StepSchedule,
        device: torch.device,
    ) -> None:
        self._network, self._compute_loss = network, compute_loss
        self._schedule, self._device = schedule, device
        network.to(device, memory_format=torch.channels_last_3d).train()  # type: ignore[call-overload]
        decay = 1 - 20 / (schedule.decay_steps / _AVERAGING_INTERVAL + 20)
        update = get_ema_multi_avg_fn(decay)  # type: ignore[no-untyped-call]
        self._average = AveragedModel(network, multi_avg_fn=update, use_buffers=True)
        kernels = [p for p in network.parameters() if p.ndim == 5 and len(p) > 8]
        others = [p for p in network.parameters() if all(p is not kernel for kernel in kernels)]
        self._learning_rate = torch.zeros((), device=device)
        self._muon = Muon(kernels, schedule.weight_decay)
        self._adamw = torch.optim.AdamW(
            others, self._learning_rate, weight_decay=0.02, capturable=device.type == "cuda"
        )
        self._step_count = 0
        self._graph: tuple[torch.cuda.CUDAGraph, B] | None = None

    def run_step(self, batch: B) -> None:
        progress = self._step_count / self._schedule.decay_steps
        factor = min((self._step_count + 1) / 50, 1, 1.4 * (1 - progress) + 0.02)  # warmup, decay
        self._learning_rate.fill_(self._schedule.learning_rate * factor)
        if self._device.type == "cuda" and self._step_count >= _STEPS_BEFORE_CAPTURE:
            self._replay_update(batch)
        else:
            self._update_weights(batch)
        self._step_count += 1
        if (self._schedule.steps - self._step_count) % _AVERAGING_INTERVAL == 0:
            self._average.update_parameters(self._network)

    def get_average(self) -> N:
        """Return the moving average of the network's weights."""
        return cast(N, self._average.module.eval())

    def _replay_update(self, batch: B) -> None:
        if self._graph is None:
            inputs = tree_map(torch.clone, batch)
            self._graph = torch.cuda.CUDAGraph(), inputs
            with torch.cuda.graph(self._graph[0], stream=torch.cuda.Stream()):  # type: ignore[no-untyped-call]
                self._update_weights(inputs)
        graph, inputs = self._graph
        for destination, source in zip(tree_leaves(inputs), tree_leaves(batch), strict=True):
            destination.copy_(source)
        graph.replay()

    def _update_weights(self, batch: B) -> None:
        self._network.zero_grad()
        self._compute_loss(batch).backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), 2.0)
        self._adamw.step()
        self._muon.step(self._learning_rate)
