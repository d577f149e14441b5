"""A batched, differentiable form of `measure_sizes`, which scoring runs without torch."""

import torch
from torch import Tensor
from torch.nn import functional

from srrl_app.model.measurement import DIRECTION_COUNT
from srrl_app.spatial.grid import OUTLINE_LEVEL


def measure_batch_sizes(fields: Tensor, voxel_mm: Tensor) -> Tensor:
    """Return [batch, (long axis, short axis, volume)] of `fields` [batch, z, y, x]."""
    signed = functional.pad(fields, (1, 1, 1, 1)) - OUTLINE_LEVEL
    row_points, is_row_valid = _find_outer_crossings(signed)
    column_points, is_column_valid = _find_outer_crossings(signed.mT)
    points = torch.cat([row_points, column_points.flip(-1)], 2)
    is_valid = torch.cat([is_row_valid, is_column_valid], 2)[..., None]
    # A row without a crossing takes the plane's mean point, which changes no extent.
    mean_points = (points * is_valid).sum(2, True) / is_valid.sum(2, True).clamp(min=1)
    points = torch.where(is_valid, points, mean_points)
    angles = torch.arange(DIRECTION_COUNT, device=fields.device) * (torch.pi / DIRECTION_COUNT)
    best = _compute_extents(points.detach(), angles).flatten(1).argmax(1)
    contours = points.take_along_dim((best // DIRECTION_COUNT)[:, None, None, None], 1)[:, 0]
    angle = best % DIRECTION_COUNT * (torch.pi / DIRECTION_COUNT)
    axes = _compute_extents(contours, torch.stack([angle, angle + torch.pi / 2], 1))
    return torch.cat([axes * voxel_mm[:, None], (fields.sum((1, 2, 3)) * voxel_mm**3)[:, None]], 1)


def _find_outer_crossings(signed: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first and last zero crossing of each row as (row, column), and if it has any."""
    side = signed.shape[-1]
    indices = torch.arange(side, device=signed.device, dtype=signed.dtype)
    is_inside = signed > 0
    first = torch.where(is_inside, indices, side - 2).amin(-1, keepdim=True)
    last = torch.where(is_inside, indices, 1).amax(-1, keepdim=True)
    columns = []
    for index, step in ((first, -1), (last, 1)):
        inner, outer = signed.gather(-1, index.long()), signed.gather(-1, index.long() + step)
        columns.append((index + step * inner / (inner - outer).clamp(min=0.05))[..., 0])
    column = torch.cat(columns, -1)
    points = torch.stack([indices.repeat(2).expand_as(column), column], -1)
    return points, is_inside.any(-1).repeat(1, 1, 2)


def _compute_extents(points: Tensor, angles: Tensor) -> Tensor:
    projections = points @ torch.stack([angles.sin(), angles.cos()], -2)
    return projections.amax(-2) - projections.amin(-2)
