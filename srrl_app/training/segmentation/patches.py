"""Cut batches of randomly flipped, rotated and deformed patches from volumes of 1 mm voxels."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from srrl_app.model.config import PATCH_VOXELS
from srrl_app.spatial.grid import AIR_HU
from srrl_app.training.segmentation.distributions import (
    expand_to_patches,
    sample_flags,
    sample_smooth_noise,
    sample_uniform,
)
from srrl_app.training.segmentation.volumes import NODULE_CUBE_VOXELS


class Grids(NamedTuple):
    indices_zyx: Tensor  # [batch, z, y, x, 3]
    is_on_lattice: Tensor

    def select_rows(self, rows: Tensor) -> Grids:
        return Grids(self.indices_zyx[rows], self.is_on_lattice[rows])


def build_voxel_offsets(side: int = PATCH_VOXELS) -> Tensor:
    """Return each voxel's offset from the patch's center, as [z, y, x, 3]."""
    offsets = torch.arange(side, dtype=torch.float32) - side // 2
    return torch.stack(torch.meshgrid(offsets, offsets, offsets, indexing="ij"), -1)


def sample_grids(centers_zyx: Tensor, voxel_mm: Tensor, side: int = PATCH_VOXELS) -> Grids:
    """The anatomy is magnified and deformed, so sizes must be measured on the resampled mask."""
    count = len(voxel_mm)
    is_on_lattice = (voxel_mm == 1) & sample_flags(count, 0.25)
    is_deformed = ~is_on_lattice[:, None, None]
    yaw = sample_uniform(count, 0, 4)
    yaw = torch.where(is_on_lattice, yaw.round(), yaw) * math.pi / 2
    rotation = torch.eye(3).repeat(count, 1, 1)
    rotation[:, 1:, 1:] = torch.stack([yaw.cos(), -yaw.sin(), yaw.sin(), yaw.cos()], 1).view(
        -1, 2, 2
    )
    tilt = torch.randn(count, 3, 3) * 0.1
    strain = torch.randn(count, 3, 3) * 0.05
    strain += torch.eye(3) * sample_uniform(count, -0.2, 0.2)[:, None, None]
    flips = torch.randint(2, (count, 1, 3)) * 2 - 1
    matrices = torch.matrix_exp((tilt - tilt.mT + strain) * is_deformed) @ rotation * flips
    warp = sample_smooth_noise(count, 3, side // 8 + 1, side).movedim(1, -1)
    warp *= expand_to_patches(sample_uniform(count, 0, 0.9) * ~is_on_lattice)[..., None]
    offsets = torch.einsum("zyxj,bij->bzyxi", build_voxel_offsets(side), matrices) + warp
    offsets_mm = offsets * expand_to_patches(voxel_mm)[..., None]
    centers_zyx = torch.where(is_on_lattice[:, None], centers_zyx.round(), centers_zyx)
    return Grids(offsets_mm + centers_zyx[:, None, None, None], is_on_lattice)


def resample_volumes(volumes: Tensor, grids: Grids, fill_value: float) -> Tensor:
    """`volumes` [batch, z, y, x] holds one cubic volume for each grid, or one for all grids."""
    points = (grids.indices_zyx * (2 / (volumes.shape[-1] - 1)) - 1).flip(-1)
    patches = functional.grid_sample(
        volumes.float()[:, None],
        points.reshape(len(volumes), -1, *points.shape[2:]),
        padding_mode="border",
        align_corners=True,
    )
    return patches.view(points.shape[:-1]).masked_fill(points.abs().amax(-1) > 1.001, fill_value)


def resample_hu(volumes: Tensor, grids: Grids) -> Tensor:
    """Undo the mean blur of this second interpolation, a variance of 1/6 voxel on each axis."""
    hu = resample_volumes(volumes, grids, AIR_HU)
    padded = functional.pad(hu[:, None], [1] * 6, "replicate")[:, 0]
    neighbor_sum = sum(padded.roll(shift, axis) for shift in (-1, 1) for axis in (1, 2, 3))
    laplacian = (neighbor_sum - 6 * padded)[:, 1:-1, 1:-1, 1:-1]
    return hu - laplacian * expand_to_patches(~grids.is_on_lattice) / 12


def truncate_patches(
    hu: Tensor, voxel_mm: Tensor, probability: float, margin_mm: Tensor | float = 5
) -> Tensor:
    """Pad outside a random box, so that padding does not predict the presence of a nodule."""
    half_side_mm = NODULE_CUBE_VOXELS / 2
    max_shift_mm = torch.where(voxel_mm < 1.3, half_side_mm - margin_mm, 0).clamp(min=3)
    rows = sample_flags(len(hu), probability)
    if not rows.any():
        return hu
    shifts_mm = (torch.rand(len(hu), 3) * 2 - 1) * max_shift_mm[:, None]
    grids = sample_grids(shifts_mm[rows], voxel_mm[rows], hu.shape[-1])
    is_outside = grids.indices_zyx.abs().amax(-1) > half_side_mm
    return hu.index_put((rows,), hu[rows].masked_fill(is_outside, AIR_HU))
