"""The detector's loss: a nodule's central cells against every cell that is near no mark."""

import torch
from torch import Tensor
from torch.nn import functional

from srrl_app.training.detection.examples import Patches
from srrl_app.training.detection.volumes import NODULE, POINT

_MIN_CORE_VOXELS = 1.75  # every point is this close to the centre of a cell
_MARGIN_VOXELS = 2.5  # around a mark, where a cell is neither positive nor negative
_POINT_WEIGHT = 0.1  # a micronodule or a scar is no false positive, but it costs a decision
_NEGATIVE_WEIGHT, _REGRESSION_WEIGHT = 0.5, 0.5


def compute_loss(output: Tensor, patches: Patches) -> Tensor:
    output = output.float().flatten(2)
    logits, marks, side = output[:, 0], patches.marks, patches.levels.shape[-1]
    axis = torch.arange(0.5, side, 2, device=output.device)
    cells = torch.stack(torch.meshgrid(axis, axis, axis, indexing="ij")).flatten(1)
    offsets = marks[..., :3, None] - cells  # [batch, mark, axis, cell]
    distances = offsets.square().sum(2).sqrt()
    diameters, kinds = marks[..., 3:4], marks[..., 4:]
    is_known = patches.is_known.flatten(1)

    is_near = distances < diameters / 2 + _MARGIN_VOXELS
    near_weights = torch.where(kinds == POINT, _POINT_WEIGHT, 0.0)
    weights = torch.where(is_near, near_weights, 1.0).amin(1) * is_known
    focus = logits.sigmoid() ** 0.5  # the many easy cells must not outweigh the hard ones
    negative_loss = (weights * focus.detach() * functional.softplus(logits)).sum()

    centres = marks[..., :3]
    is_inside = (torch.minimum(centres, side - 1 - centres) > 2).all(-1, keepdim=True)
    is_target = (kinds == NODULE) & is_inside & is_known[:, None]
    core_radii = (diameters / 5).clamp(min=_MIN_CORE_VOXELS)
    core = torch.exp(-2 * (distances / core_radii) ** 2) * (distances < core_radii) * is_target
    positive_loss = (_normalize_cells(core) * functional.softplus(-logits)[:, None]).sum()

    # Any cell of a nodule can be its peak, so each must point to the centre.
    body = (distances < diameters / 2 + _MIN_CORE_VOXELS) * is_target
    offset_errors = (output[:, None, 1:4] - offsets).abs().mean(2) / (1 + diameters / 8)
    size_errors = (output[:, None, 4] - diameters.log()).abs()
    regression_loss = (_normalize_cells(body.float()) * (offset_errors + size_errors)).sum()
    total = positive_loss + _NEGATIVE_WEIGHT * negative_loss + _REGRESSION_WEIGHT * regression_loss
    return total / len(output)


def _normalize_cells(weights: Tensor) -> Tensor:
    """Give a small nodule the weight of a large one."""
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-6)
