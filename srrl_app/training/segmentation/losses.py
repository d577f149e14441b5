"""The outline network's loss. Shapes do not depend on the data, as a CUDA graph requires."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from srrl_app.model.config import BINARY_HEAD_COUNT, HEAD_NAMES, SIZE_HEADS
from srrl_app.training.segmentation.examples import SIZE_COLUMNS, Examples, count_pairs
from srrl_app.training.segmentation.sizes import measure_batch_sizes

_HEAD_WEIGHTS = dict.fromkeys(HEAD_NAMES, 0.25)
_HEAD_WEIGHTS |= {"nodule": 0.6, "lobulated": 0.15, "poorly_defined": 0.15, "suspicion": 0.2}
_HEAD_WEIGHTS |= {"long_axis_mm": 1.0, "short_axis_mm": 0.5, "volume_mm3": 0.2}
_MIN_WEIGHTED_MM, _MAX_WEIGHTED_MM = 6.0, 30.0


@dataclass(frozen=True)
class LossWeights:
    """Relative to the outline's loss. The field names are keys of bundle.json."""

    ratings: float = 1.0
    chord: float = 0.3
    consistency: float = 1.0


def compute_loss(logits: Tensor, heads: Tensor, batch: Examples, weights: LossWeights) -> Tensor:
    """`logits` and `heads` are the network's outputs for `batch`."""
    probabilities, targets = logits.sigmoid(), batch.targets
    has_nodule = targets[:, HEAD_NAMES.index("nodule")] == 1
    loss = _compute_masked_mean(_compute_outline_losses(logits, batch.masks), has_nodule)

    # The mask's neighborhood stands in for the connected component that scoring measures.
    sizes = measure_batch_sizes(probabilities * _dilate_masks(batch.masks), batch.voxel_mm)
    has_sizes = ~targets[:, -1].isnan() & (sizes.amin(1) > 1)
    log_sizes = sizes.clamp(min=1).log()
    # Relative errors alone would let large nodules read short.
    size_weights = targets[:, -len(SIZE_HEADS)].nan_to_num()
    size_weights = size_weights.clamp(_MIN_WEIGHTED_MM, _MAX_WEIGHTED_MM) / _MIN_WEIGHTED_MM
    log_ratios = targets[:, SIZE_COLUMNS].log() - log_sizes.detach()
    log_ratios = log_ratios.masked_fill(~has_sizes[:, None], torch.nan)
    head_targets = torch.cat([targets[:, : -len(SIZE_HEADS)], log_ratios], 1)
    loss += _compute_head_loss(heads, head_targets, weights.ratings, size_weights)

    mask_chords = measure_batch_sizes(batch.masks, batch.voxel_mm)[:, 0].clamp(min=1)
    chord_errors = (log_sizes[:, 0] - mask_chords.log()).abs() * size_weights
    loss += weights.chord * _compute_masked_mean(chord_errors, has_sizes)
    consistency = _compute_consistency_loss(probabilities, heads, log_sizes, has_sizes)
    return loss + weights.consistency * consistency


def _dilate_masks(masks: Tensor) -> Tensor:
    """Dilate by 3 voxels. Products with a band matrix are much faster than max pooling."""
    indices = torch.arange(masks.shape[-1], device=masks.device)
    band = ((indices[:, None] - indices).abs() <= 3).float()
    return (band @ (band @ (masks > 0.5).float() @ band).flatten(2)).view_as(masks) > 0


def _compute_outline_losses(logits: Tensor, masks: Tensor) -> Tensor:
    """Soft Dice, plus cross-entropy per nodule voxel so that small nodules have equal weight."""
    entropy = functional.binary_cross_entropy_with_logits(logits, masks, reduction="none")
    entropy = entropy.sum((1, 2, 3)) / (masks.sum((1, 2, 3)) + 300)
    return 2 * _compute_dice_losses(logits.sigmoid(), masks) + 0.3 * entropy


def _compute_dice_losses(first: Tensor, second: Tensor) -> Tensor:
    squares = (first.square() + second.square()).sum((1, 2, 3))
    return (first - second).square().sum((1, 2, 3)) / (squares + 1)


def _compute_head_loss(
    heads: Tensor, targets: Tensor, rating_weight: float, size_weights: Tensor
) -> Tensor:
    has_target, targets, count = ~targets.isnan(), targets.nan_to_num(), BINARY_HEAD_COUNT
    binary = functional.binary_cross_entropy_with_logits(
        heads[:, :count], targets[:, :count], reduction="none"
    )
    suspicion = functional.smooth_l1_loss(heads[:, count], targets[:, count], reduction="none")
    sizes = (heads - targets)[:, SIZE_COLUMNS].abs() * size_weights[:, None]
    ratings = rating_weight * torch.cat([binary, 2 * suspicion[:, None]], 1)
    losses = _compute_masked_mean(torch.cat([ratings, sizes], 1), has_target)
    weighted = [loss * _HEAD_WEIGHTS[name] for name, loss in zip(HEAD_NAMES, losses, strict=True)]
    return torch.stack(weighted).sum()


def _compute_consistency_loss(
    probabilities: Tensor, heads: Tensor, log_sizes: Tensor, has_sizes: Tensor
) -> Tensor:
    """Penalize what differs between the two scanner settings of one nodule.

    The first has the thinner slices, so its outline is the target and gets no gradient.
    """
    count = count_pairs(len(heads))
    first, second = slice(count), slice(count, 2 * count)
    log_sizes = log_sizes + heads[:, SIZE_COLUMNS]
    size_differences = (log_sizes[first] - log_sizes[second]).abs().mean(1)
    rating_differences = (heads[first] - heads[second])[:, 1 : -len(SIZE_HEADS)].abs()
    return (
        _compute_masked_mean(size_differences, has_sizes[first] & has_sizes[second])
        + _compute_dice_losses(probabilities[first].detach(), probabilities[second]).mean()
        + 0.1 * rating_differences.mean()
    )


def _compute_masked_mean(values: Tensor, is_included: Tensor) -> Tensor:
    return (values * is_included).sum(0) / is_included.sum(0).clamp(min=1)
