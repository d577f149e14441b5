"""The Muon optimizer (Jordan et al. 2024) for convolution kernels.

`torch.optim.Muon` accepts only matrices and always computes in bfloat16, which on a CPU without
native support costs as much as the network's backward pass.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_ITERATIONS = (3.4445, -4.7750, 2.0315), 5
_ADAMW_UPDATE_RMS = 0.2  # matched, so that both optimizers can use one learning rate


class Muon:
    def __init__(self, kernels: Sequence[Tensor], weight_decay: float) -> None:
        self._momenta = {kernel: torch.zeros_like(kernel) for kernel in kernels}
        self._weight_decay = weight_decay

    @torch.no_grad()
    def step(self, learning_rate: Tensor) -> None:
        for kernel, momentum in self._momenta.items():
            assert kernel.grad is not None
            momentum.lerp_(kernel.grad, 1 - _MOMENTUM)
            update = _orthogonalize_matrix(kernel.grad.lerp(momentum, _MOMENTUM).flatten(1))
            step_size = learning_rate * _ADAMW_UPDATE_RMS * math.sqrt(max(update.shape))
            kernel.mul_(1 - learning_rate * self._weight_decay)
            kernel.sub_(update.reshape_as(kernel) * step_size)


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move every singular value close to 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix
