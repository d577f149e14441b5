"""Random parameters, one for each patch of a batch, on the default device."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def sample_uniform(count: int, low: float, high: float) -> Tensor:
    return low + (high - low) * torch.rand(count)


def sample_log_uniform(count: int, low: float, high: float) -> Tensor:
    return sample_uniform(count, math.log(low), math.log(high)).exp()


def sample_flags(count: int, probability: Tensor | float) -> Tensor:
    return torch.rand(count) < probability


def sample_offsets(radii: Tensor) -> Tensor:
    """Return a point [batch, 3] sampled uniformly from the interior of each sphere."""
    directions = functional.normalize(torch.randn(len(radii), 3), dim=1)
    return directions * (radii * torch.rand(len(radii)) ** (1 / 3))[:, None]


def sample_smooth_noise(count: int, channel_count: int, cell_count: int, side: int) -> Tensor:
    """Return [batch, channel, z, y, x], interpolated from `cell_count` normal values per axis."""
    coarse = torch.randn(count, channel_count, *[cell_count] * 3)
    weights = functional.interpolate(torch.eye(cell_count)[None], side, mode="linear")[0]
    planes = (weights.T @ coarse @ weights).flatten(3)  # separable: faster than "trilinear"
    return torch.reshape(weights.T @ planes, (count, channel_count, side, side, side))


def expand_to_patches(values: Tensor) -> Tensor:
    """Make one value per patch broadcast against [batch, z, y, x]."""
    return values[:, None, None, None]
