"""Simulate the lesions that LIDC lacks: masses, faint ground glass and phantom nodules."""

import torch
from torch import Tensor
from torch.nn import functional

from srrl_app.model.config import HEAD_NAMES, PATCH_VOXELS
from srrl_app.training.segmentation.distributions import (
    expand_to_patches,
    sample_flags,
    sample_offsets,
    sample_smooth_noise,
    sample_uniform,
)
from srrl_app.training.segmentation.patches import build_voxel_offsets

_MAX_SPICULE_COUNT = 56
_SUBSOLID_PROBABILITIES = {"mass": 0.0, "ground glass": 1.0, "phantom": 0.3}


def paint_lesions(
    hu: Tensor, diameter_mm: Tensor, voxel_mm: Tensor, kind: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Return HU with one lesion in each patch, its mask, and head targets (NaN if unknown)."""
    count, diameter = len(hu), diameter_mm / voxel_mm
    is_subsolid = sample_flags(count, _SUBSOLID_PROBABILITIES[kind])
    has_core = is_subsolid & (diameter_mm > 8) & sample_flags(count, 0.45)
    centers = sample_offsets(diameter * torch.where(sample_flags(count, 0.5), 0.1, 0.45))
    depths = _generate_depths(centers, diameter)
    edge_voxels = sample_uniform(count, 0.5, 2) + is_subsolid * sample_uniform(count, 1, 2)
    masks = _convert_depths_to_masks(depths, edge_voxels)
    core_depths = _generate_depths(
        centers + sample_offsets(diameter / 8), diameter * sample_uniform(count, 0.25, 0.55)
    )
    cores = _convert_depths_to_masks(core_depths, torch.full((count,), 1.5))
    solid = masks * torch.where(
        expand_to_patches(is_subsolid), cores * expand_to_patches(has_core), 1
    )
    targets = {
        "nodule": torch.ones(count),
        "subsolid": is_subsolid,
        "non_solid": is_subsolid & ~has_core,
        "calcified": torch.zeros(count, dtype=torch.bool),
        # The readers' typical rating of their largest nodules.
        "suspicion": torch.where((diameter_mm > 30) & ~is_subsolid, 4.5, torch.nan),
    }
    if kind == "phantom":
        is_spiculated = ~is_subsolid & (diameter_mm > 8) & sample_flags(count, 0.5)
        spicules = _generate_spicules(centers, depths, diameter * sample_uniform(count, 0.2, 0.5))
        solid = torch.maximum(solid, spicules * expand_to_patches(is_spiculated))
        can_calcify = ~is_subsolid & ~is_spiculated & (diameter_mm < 20)
        targets |= {
            "spiculated": is_spiculated,
            "calcified": can_calcify & sample_flags(count, 0.4),
        }
    hu = _paint_solid(_paint_ground_glass(hu, masks * expand_to_patches(is_subsolid)), solid)
    hu += masks * expand_to_patches(targets["calcified"] * sample_uniform(count, 350, 1200))
    unknown = torch.full((count,), torch.nan)
    return hu, masks, torch.stack([targets.get(name, unknown).float() for name in HEAD_NAMES], 1)


def _generate_depths(centers_voxels: Tensor, diameter_voxels: Tensor) -> Tensor:
    """Return each voxel's depth below the surface of a lobulated ellipsoid."""
    count = len(centers_voxels)
    scales = 1 / (1 - 0.35 * torch.rand(count, 1, 3) * sample_flags(count, 0.8)[:, None, None])
    scales[..., 0] = 1
    generators = torch.randn(count, 3, 3) * 2
    axes = torch.matrix_exp(generators - generators.mT) * scales
    radius = (_build_offsets(centers_voxels) @ axes).norm(dim=-1).view(count, *[PATCH_VOXELS] * 3)
    lobulation = torch.lerp(
        _generate_noise(count, 5), _generate_noise(count, 10), expand_to_patches(torch.rand(count))
    )
    lobulation *= expand_to_patches(sample_uniform(count, 0, 0.16))
    depths: Tensor = expand_to_patches(diameter_voxels) / 2 * (1 + lobulation) - radius
    return depths


def _convert_depths_to_masks(depths: Tensor, edge_voxels: Tensor) -> Tensor:
    return (depths / expand_to_patches(edge_voxels) + 0.5).clamp(0, 1)


def _generate_spicules(centers_voxels: Tensor, depths: Tensor, length_voxels: Tensor) -> Tensor:
    """Return the opacity of thin, tapering strands that radiate from each lesion's surface."""
    count, offsets = len(depths), _build_offsets(centers_voxels)
    directions = functional.normalize(torch.randn(count, 3, _MAX_SPICULE_COUNT), dim=1)
    directions *= torch.rand(count, 1, _MAX_SPICULE_COUNT) < torch.rand(count, 1, 1) + 0.5
    projection = (offsets @ directions).amax(-1)
    distance = (offsets.square().sum(-1) - projection**2).clamp(min=0).sqrt().view_as(depths)
    taper = (1 + depths / expand_to_patches(length_voxels)).clamp(0, 1)
    base_radius = expand_to_patches(sample_uniform(count, 1.0, 2.0))
    return ((base_radius * taper - distance) / 1.5 + 0.5).clamp(0, 1) * taper.sqrt()


def _paint_solid(hu: Tensor, masks: Tensor) -> Tensor:
    texture = torch.randn_like(hu) * expand_to_patches(sample_uniform(len(hu), 0, 30))
    return torch.lerp(hu, expand_to_patches(sample_uniform(len(hu), -20, 80)) + texture, masks)


def _paint_ground_glass(hu: Tensor, masks: Tensor) -> Tensor:
    """Replace a fraction of the air with tissue, so that vessels remain visible."""
    opacity = expand_to_patches(sample_uniform(len(hu), 0.12, 0.45))
    variation = expand_to_patches(sample_uniform(len(hu), 0, 0.3)) * _generate_noise(len(hu), 12)
    return hu + masks * opacity * (1 + variation) * (-hu).clamp(min=0)


def generate_backgrounds(wall_distance_voxels: Tensor) -> Tensor:
    """Return uniform lung as in a phantom, with a planar chest wall in half of the patches."""
    count = len(wall_distance_voxels)
    normals = functional.normalize(torch.randn(count, 3), dim=1)
    heights = torch.einsum("zyxi,bi->bzyx", build_voxel_offsets(), normals)
    wall = (heights - expand_to_patches(wall_distance_voxels)).clamp(0, 1)
    lung_hu, wall_hu = sample_uniform(count, -1000, -750), sample_uniform(count, -20, 60)
    contrast_hu = (wall_hu - lung_hu) * sample_flags(count, 0.5)
    return expand_to_patches(lung_hu) + wall * expand_to_patches(contrast_hu)


def _build_offsets(centers_voxels: Tensor) -> Tensor:
    return build_voxel_offsets().view(-1, 3) - centers_voxels[:, None]


def _generate_noise(count: int, cell_count: int) -> Tensor:
    return sample_smooth_noise(count, 1, cell_count, PATCH_VOXELS)[:, 0]
