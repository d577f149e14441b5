"""Draw the detector's training patches.

Every patch comes from a box of the cubes' size, which is mirrored where the patch leaves it. Whole
lungs are cut to such boxes too, so the border says nothing about the source or the label.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from srrl_app.detection.volume import HU_PER_LEVEL, MAX_HU
from srrl_app.model.config import PATCH_VOXELS
from srrl_app.spatial.grid import AIR_HU
from srrl_app.training.detection.volumes import DISPUTED, NODULE, TrainingVolume
from srrl_app.training.segmentation.augmentation import apply_scanner_augmentation
from srrl_app.training.segmentation.distributions import (
    expand_to_patches,
    sample_flags,
    sample_log_uniform,
    sample_smooth_noise,
    sample_uniform,
)
from srrl_app.training.segmentation.lesions import paint_lesions
from srrl_app.training.segmentation.patches import build_voxel_offsets

BOX_VOXELS = 50
_MARKS_PER_PATCH = 8
_ABSENT_MARK = (-1e4, -1e4, -1e4, 1.0, DISPUTED)
_COARSE_SHARE = 0.2  # of the patches from whole lungs
_MASS_VOXELS = (9.0, 32.0)  # 22 to 80 mm in a coarse volume


class Patches(NamedTuple):
    levels: Tensor  # [batch, z, y, x]
    is_known: Tensor  # for each output cell; False outside the box
    marks: Tensor  # [batch, mark, 5], as `TrainingVolume.marks`, in the patch's voxels


@dataclass(frozen=True)
class Mixture:
    """The patches of one batch. The field names are keys of bundle.json."""

    nodules: int = 10
    implanted_nodules: int = 4  # real nodules, moved into whole lungs
    painted_lesions: int = 3  # simulated
    hard_negatives: int = 12
    random_negatives: int = 3


class PatchSampler:
    """An anchor is a row of volume index, z, y and x. Call it under `with device:`."""

    def __init__(
        self, volumes: Sequence[TrainingVolume], voxel_mm: float, side: int, jitter: float
    ) -> None:
        """`jitter` is the largest shift of an anchor from the patch's centre, in voxels."""
        self._voxel_mm, self._side, self._jitter = voxel_mm, side, jitter
        self._levels = torch.as_tensor(np.concatenate([v.levels.ravel() for v in volumes]))
        self._shapes = torch.tensor([v.levels.shape for v in volumes])
        sizes = self._shapes.prod(1)
        self._starts = sizes.cumsum(0) - sizes
        self._is_coarse = torch.tensor([v.is_coarse for v in volumes])
        mark_count = max(_MARKS_PER_PATCH, *(len(v.marks) for v in volumes))
        marks = [[*v.marks, *[_ABSENT_MARK] * (mark_count - len(v.marks))] for v in volumes]
        self._marks = torch.as_tensor(np.array(marks, np.float32))

        cubes = {index: v.mask for index, v in enumerate(volumes) if v.mask is not None}
        self._cube_indices = torch.tensor([*cubes])
        self._masks = torch.as_tensor(np.array([*cubes.values()]))
        lungs = {index: v for index, v in enumerate(volumes) if index not in cubes}
        self._nodules = _build_anchors(
            {index: volumes[index].marks[:1, :3] for index in cubes}
            | {index: v.marks[v.marks[:, 4] == NODULE, :3] for index, v in lungs.items()}
        )
        self._fine_lung, self._coarse_lung = (
            _build_anchors({i: v.lung_points for i, v in lungs.items() if v.is_coarse == is_coarse})
            for is_coarse in (False, True)
        )
        self._cube_lung = _build_anchors({index: volumes[index].lung_points for index in cubes})
        self.hard_negatives = self._sample_lung_anchors(1000)

    def get_volume(self, index: int) -> tuple[Tensor, Tensor]:
        """Return the levels and the marks."""
        start, shape = self._starts[index], self._shapes[index]
        return self._levels[start : start + shape.prod()].view(*shape.tolist()), self._marks[index]

    def sample_batches(self, mixture: Mixture, batch_count: int) -> list[Patches]:
        def sample_rows(anchors: Tensor, count: int) -> Tensor:
            return anchors[torch.randint(len(anchors), (count * batch_count,))]

        cube_count = mixture.random_negatives // 3
        implant_count = mixture.implanted_nodules * batch_count
        added_count = implant_count + mixture.painted_lesions * batch_count
        anchors = torch.cat(
            [
                self._sample_lung_anchors(added_count),
                sample_rows(self._nodules, mixture.nodules),
                sample_rows(self.hard_negatives, mixture.hard_negatives),
                sample_rows(self._cube_lung, cube_count),
                self._sample_lung_anchors((mixture.random_negatives - cube_count) * batch_count),
            ]
        )
        count, indices = len(anchors), anchors[:, 0].long()
        shifts = (torch.rand(count, 3) * 2 - 1) * self._jitter
        shifts[implant_count:added_count] = 0  # a lesion is painted near the patch's centre
        scales = self._voxel_mm * sample_log_uniform(count, 0.82, 1.18)
        hu, is_known, marks = self._cut_patches(indices, anchors[:, 1:], shifts, scales)

        is_coarse = self._is_coarse[indices]
        rows = slice(implant_count)
        hu[rows], marks[rows, -1] = self._implant_nodules(hu[rows], shifts[rows], is_coarse[rows])
        rows = slice(implant_count, added_count)
        hu[rows], marks[rows, -1] = self._paint_lesions(hu[rows], is_coarse[rows])

        voxel_mm = torch.where(is_coarse, 3.0, scales)
        hu = apply_scanner_augmentation(hu, voxel_mm, thick_slice_probability=0.3)
        levels = (hu.clamp(AIR_HU, MAX_HU) - AIR_HU) / HU_PER_LEVEL
        orders = torch.randperm(count).chunk(batch_count)
        return [Patches(levels[order], is_known[order], marks[order]) for order in orders]

    def _sample_lung_anchors(self, count: int) -> Tensor:
        fine, coarse = (
            anchors[torch.randint(len(anchors), (count,))]
            for anchors in (self._fine_lung, self._coarse_lung)
        )
        return torch.where(sample_flags(count, _COARSE_SHARE)[:, None], coarse, fine)

    def _cut_patches(
        self, indices: Tensor, points: Tensor, shifts: Tensor, scales: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return HU, `is_known` and marks. Each of `points` lands `shifts` from the centre."""
        count, shapes = len(indices), self._shapes[indices]
        origins = (points - BOX_VOXELS / 2 + torch.randn(count, 3) * 5).long()
        origins = torch.minimum(origins, shapes - BOX_VOXELS).clamp(min=0)
        matrices = _sample_matrices(scales)
        centres = points - (matrices @ shifts[..., None])[..., 0]
        grid = _build_grid(centres - origins, matrices, self._side)
        hu = _resample_boxes(self._cut_boxes(indices, origins), grid) * HU_PER_LEVEL + AIR_HU
        is_known = grid[:, ::2, ::2, ::2].abs().amax(-1) < 1

        marks = self._marks[indices]
        offsets = (marks[..., :3] - centres[:, None]) @ torch.linalg.inv(matrices).mT
        nearest = offsets.norm(dim=-1).topk(_MARKS_PER_PATCH, largest=False).indices
        marks[..., :3] = offsets + self._side // 2
        marks[..., 3] /= scales[:, None]
        return hu, is_known, marks.take_along_dim(nearest[..., None], 1)

    def _cut_boxes(self, indices: Tensor, origins: Tensor) -> Tensor:
        z, y, x = (origins[..., None] + torch.arange(BOX_VOXELS)).unbind(1)
        _, row_counts, column_counts = self._shapes[indices, :, None, None].unbind(1)
        rows = (z[:, :, None] * row_counts + y[:, None]) * column_counts
        row_starts = rows + (self._starts[indices] + x[:, 0])[:, None, None]
        return self._levels.unfold(0, BOX_VOXELS, 1)[row_starts]

    def _implant_nodules(
        self, hu: Tensor, shifts: Tensor, is_coarse: Tensor
    ) -> tuple[Tensor, Tensor]:
        """In a coarse volume, a large nodule is magnified to a mass."""
        count, own_marks = len(hu), self._marks[self._cube_indices, 0]
        large_rows = torch.multinomial(own_marks[:, 3] ** 3, count, replacement=True)
        rows = torch.where(is_coarse, large_rows, torch.randint(len(own_marks), (count,)))
        points, diameters = own_marks[rows, :3], own_marks[rows, 3]
        scales = torch.where(
            is_coarse,
            diameters / sample_uniform(count, *_MASS_VOXELS),
            self._voxel_mm * sample_log_uniform(count, 0.65, 1.2),
        )
        matrices = _sample_matrices(scales)
        grid = _build_grid(points - (matrices @ shifts[..., None])[..., 0], matrices, self._side)
        boxes = self._cut_boxes(self._cube_indices[rows], torch.zeros(count, 3, dtype=torch.long))
        nodule_hu = _resample_boxes(boxes, grid) * HU_PER_LEVEL + AIR_HU
        opacity = _resample_boxes(self._masks[rows], grid, "zeros")
        # A faded solid nodule stands in for ground glass, of which there is little.
        is_faded = sample_flags(count, 0.25) & (diameters / scales * self._voxel_mm > 7)
        opacity *= expand_to_patches(torch.where(is_faded, sample_uniform(count, 0.2, 0.6), 1))
        marks = _build_added_marks(shifts + self._side // 2, diameters / scales, opacity, hu)
        return hu + opacity * (nodule_hu - hu).clamp(min=0), marks

    def _paint_lesions(self, hu: Tensor, is_coarse: Tensor) -> tuple[Tensor, Tensor]:
        diameters = torch.where(
            is_coarse, sample_uniform(len(hu), *_MASS_VOXELS), sample_log_uniform(len(hu), 4.5, 26)
        )
        diameters = diameters.clamp(max=self._side * 0.8)
        voxel_mm = torch.full_like(diameters, self._voxel_mm)
        margins = [(PATCH_VOXELS - self._side) // 2] * 6
        hu = functional.pad(hu, margins)
        painted = [
            paint_lesions(part, diameter * size, size, kind)
            for part, diameter, size, kind in zip(
                *(values.tensor_split(3) for values in (hu, diameters, voxel_mm)),
                ("mass", "ground glass", "phantom"),
                strict=True,
            )
        ]
        painted_hu, masks, _ = map(torch.cat, zip(*painted, strict=True))
        hu, painted_hu, masks = (
            functional.pad(values, [-margin for margin in margins])
            for values in (hu, painted_hu, masks)
        )
        centres = masks.flatten(1) @ build_voxel_offsets(self._side).view(-1, 3)
        centres = centres / masks.sum((1, 2, 3))[:, None] + self._side // 2
        return painted_hu, _build_added_marks(centres, diameters, masks, hu)


def _build_anchors(points_by_volume: dict[int, np.ndarray]) -> Tensor:
    rows = [np.insert(points, 0, index, axis=1) for index, points in points_by_volume.items()]
    return torch.as_tensor(np.concatenate(rows), dtype=torch.float32)


def _build_added_marks(
    centres: Tensor, diameters: Tensor, masks: Tensor, background_hu: Tensor
) -> Tensor:
    """A lesion that lies mostly in tissue may be invisible, so it is not a target."""
    air_fractions = (masks * (background_hu < -400)).sum((1, 2, 3)) / masks.sum((1, 2, 3))
    kinds = torch.where(air_fractions > 0.5, NODULE, DISPUTED)
    return torch.column_stack([centres, diameters, kinds])


def _sample_matrices(scales: Tensor) -> Tensor:
    """Return maps from a patch's voxels to a volume's. Most keep the slices nearly axial."""
    count = len(scales)
    tilts = torch.where(sample_flags(count, 0.3), 1.0, 0.1)[:, None, None]
    generators = torch.randn(count, 3, 3) * tilts
    yaws = torch.zeros(count, 3, 3)
    yaws[:, 1, 2] = sample_uniform(count, -torch.pi, torch.pi)
    rotations = torch.matrix_exp(yaws - yaws.mT) @ torch.matrix_exp(generators - generators.mT)
    strains = torch.eye(3) + torch.randn(count, 3, 3) * 0.05
    flips = torch.randint(2, (count, 1, 3)) * 2 - 1
    return rotations @ strains * flips * scales[:, None, None]


def _build_grid(centres: Tensor, matrices: Tensor, side: int) -> Tensor:
    """Return the points for `grid_sample`, with a slight elastic deformation."""
    count = len(centres)
    warp = sample_smooth_noise(count, 3, side // 8 + 1, side).movedim(1, -1).flatten(1, 3)
    warp = warp * sample_uniform(count, 0, 0.7)[:, None, None]
    points = (build_voxel_offsets(side).view(-1, 3) + warp) @ matrices.mT + centres[:, None]
    return (points * (2 / (BOX_VOXELS - 1)) - 1).flip(-1).view(count, side, side, side, 3)


def _resample_boxes(boxes: Tensor, grid: Tensor, padding: str = "reflection") -> Tensor:
    return functional.grid_sample(boxes[:, None].float(), grid, "bilinear", padding, True)[:, 0]
