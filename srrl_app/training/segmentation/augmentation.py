"""Simulate scanner variation: reconstruction kernel, slice thickness, noise and HU calibration."""

import torch
from torch import Tensor

from srrl_app.training.segmentation.distributions import (
    expand_to_patches,
    sample_flags,
    sample_uniform,
)


def apply_scanner_augmentation(
    hu: Tensor, voxel_mm: Tensor, thick_slice_probability: float
) -> Tensor:
    """`hu` is [batch, z, y, x]."""
    count, indices = len(hu), torch.arange(hu.shape[1], dtype=torch.float32)
    offsets = (indices[:, None] - indices).abs().clamp(max=5)  # denormal weights would be slow
    blur = _normalize_rows(torch.exp(-(offsets**2) / 1.2))
    blur_strength = sample_uniform(count, -0.9, 0.7) * sample_flags(count, 0.4)
    hu = hu + expand_to_patches(blur_strength) * (blur @ hu @ blur.T - hu)

    is_thick = sample_flags(count, thick_slice_probability)
    slice_mm = sample_uniform(count, 1.5, 3.3) + sample_flags(count, 0.1) * 1.7
    thickness = torch.where(is_thick, slice_mm / voxel_mm, 1).clamp(min=1)[:, None, None]
    phase = (torch.rand(count) * is_thick)[:, None, None]
    centers = (torch.arange(len(indices) + 1)[:, None] - phase) * thickness
    distances = (centers.clamp(0, len(indices) - 1) - indices).abs()
    slices = _normalize_rows((thickness / 2 + 0.5 - distances).clamp(0, 1)) @ hu.flatten(2)
    noise_hu = sample_uniform(count, 0, 60) * sample_flags(count, 0.45)
    slices += torch.randn_like(slices) * noise_hu[:, None, None]
    interpolation = (1 - (centers - indices).abs() / thickness).clamp(min=0).mT
    hu = (_normalize_rows(interpolation) @ slices).view_as(hu)

    gain, offset_hu = sample_uniform(count, 0.96, 1.04), sample_uniform(count, -20, 20)
    return hu * expand_to_patches(gain) + expand_to_patches(offset_hu)


def _normalize_rows(weights: Tensor) -> Tensor:
    return weights / weights.sum(-1, keepdim=True)
