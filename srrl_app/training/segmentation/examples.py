"""Sample training examples: patches of real nodules, of simulated lesions, and of neither."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from srrl_app.model.config import (
    HEAD_NAMES,
    MAX_AXIS_VOXELS,
    MAX_VOXEL_MM,
    PATCH_VOXELS,
    SIZE_HEADS,
)
from srrl_app.training.segmentation import lesions
from srrl_app.training.segmentation.augmentation import apply_scanner_augmentation
from srrl_app.training.segmentation.distributions import (
    sample_flags,
    sample_log_uniform,
    sample_offsets,
    sample_uniform,
)
from srrl_app.training.segmentation.negatives import sample_negative_points
from srrl_app.training.segmentation.patches import (
    resample_hu,
    resample_volumes,
    sample_grids,
    truncate_patches,
)
from srrl_app.training.segmentation.sizes import measure_batch_sizes
from srrl_app.training.segmentation.targets import compute_reader_targets
from srrl_app.training.segmentation.volumes import Nodule, Volume

# The probability of each tissue type among negatives at nodule scale, and at mass scale.
_FINE_TISSUES = {"vessel": 0.5, "border": 0.26, "lung": 0.1, "soft tissue": 0.07, "bone": 0.07}
_COARSE_TISSUES = {"vessel": 0.05, "border": 0.3, "lung": 0.05, "soft tissue": 0.55, "bone": 0.05}
_DIAMETER_RANGES_MM = {"mass": (25, 85), "ground glass": (6, 35), "phantom": (4, 80)}
CROP_VOXELS = PATCH_VOXELS // 2
SIZE_COLUMNS = slice(-len(SIZE_HEADS), None)


class Examples(NamedTuple):
    hu: Tensor  # [batch, z, y, x]
    voxel_mm: Tensor
    masks: Tensor
    targets: Tensor  # [batch, len(HEAD_NAMES)]; a head gets no loss where its target is NaN

    def select_rows(self, rows: Tensor) -> Examples:
        return Examples(*(tensor[rows] for tensor in self))


class Batch(NamedTuple):
    patches: Examples
    crops: Examples  # of side `CROP_VOXELS`: real tissue, unpaired


@dataclass(frozen=True)
class Mixture:
    """The contents of a batch. The field names are keys of bundle.json."""

    patch_count: int = 9
    crop_count: int = 48  # a multiple of 8
    size_exponent: float = 0.0  # a patch's nodule is sampled in proportion to long axis ** this
    phantom_weight: float = 0.18  # among the unpaired patches, whose other weights sum to 0.82


def count_pairs(batch_size: int) -> int:
    """Patches i and i + `count_pairs` show one real nodule under two scanner settings."""
    return batch_size // 3


class ExampleSampler:
    """Holds the volumes on `device`, and samples with torch's global generator."""

    def __init__(self, nodules: list[Nodule], scans: list[Volume], device: torch.device) -> None:
        self._device = device
        with device:
            cubes = [nodule.volume for nodule in nodules]
            self._cubes = torch.tensor(np.stack([c.cube.values.astype(np.int16) for c in cubes]))
            self._masks = torch.tensor(np.stack([nodule.mask for nodule in nodules]))
            self._scans = [torch.tensor(scan.cube.values) for scan in scans]
            self._centers = torch.tensor([np.argwhere(n.mask).mean(0).tolist() for n in nodules])
            targets = [compute_reader_targets(nodule.row) for nodule in nodules]
            self._targets = torch.tensor([[float(t[name]) for name in HEAD_NAMES] for t in targets])
            # Oversample the rare types: subsolid, spiculated and large.
            self._nodule_weights = torch.tensor(
                [1 + t["subsolid"] + t["spiculated"] + (t["long_axis_mm"] > 20) for t in targets]
            )
            self._mask_sizes = torch.cat(
                [measure_batch_sizes(mask[None].float(), torch.ones(1)) for mask in self._masks]
            )
            self._cube_points = _collect_points(cubes, 100)
            self._scan_points = _collect_points(scans, 20_000)

    def sample_batches(self, mixture: Mixture, batch_count: int) -> list[Batch]:
        """A GPU is busy only if many batches are sampled at once."""
        patches = self._sample_patches(mixture, batch_count)
        crops = self._sample_crops(mixture.crop_count, batch_count)
        return list(map(Batch, patches, crops, strict=True))

    def _sample_patches(self, mixture: Mixture, batch_count: int) -> list[Examples]:
        pair_count = count_pairs(mixture.patch_count) * batch_count
        other_count = mixture.patch_count * batch_count - 2 * pair_count
        with self._device:
            nodules = self._sample_nodules(pair_count, PATCH_VOXELS, mixture.size_exponent)
            others = self._sample_others(other_count, mixture.phantom_weight)
            # Negatives get the mean probability, so that thick slices do not predict a nodule.
            return _build_batches([(nodules, 0.1), (nodules, 0.7), (others, 0.4)], batch_count)

    def _sample_crops(self, batch_size: int, batch_count: int) -> list[Examples]:
        negative_count = batch_size // 8 * batch_count
        with self._device:
            groups = [
                self._sample_nodules(batch_size * batch_count - 2 * negative_count, CROP_VOXELS),
                self._sample_fine_negatives(negative_count, CROP_VOXELS, from_scans=False),
                self._sample_fine_negatives(negative_count, CROP_VOXELS, from_scans=True),
            ]
            return _build_batches([(group, 0.25) for group in groups], batch_count)

    def _sample_nodules(self, count: int, side: int, size_exponent: float = 0.0) -> Examples:
        size_weights = self._targets[:, HEAD_NAMES.index("long_axis_mm")] ** size_exponent
        rows = torch.multinomial(self._nodule_weights * size_weights, count, replacement=True)
        targets, masks = self._targets[rows], self._masks[rows]
        long_axis_mm = targets[:, HEAD_NAMES.index("long_axis_mm")]
        click_error = torch.rand(count)  # 65% near the center, 20% off-center, 15% anywhere inside
        clicks = self._centers[rows] + sample_offsets(torch.where(click_error < 0.65, 1.2, 3.8))
        voxel_counts = masks.sum((1, 2, 3))
        ranks = (torch.rand(count) * voxel_counts).long()
        inside = masks.nonzero()[voxel_counts.cumsum(0) - 1 - ranks, 1:]
        clicks = torch.where(click_error[:, None] > 0.85, inside, clicks)
        is_first_pass = (click_error > 0.65) & sample_flags(count, 0.6)  # inference starts at 1 mm
        voxel_mm = _select_voxel_sizes(long_axis_mm * sample_uniform(count, 0.95, 1.35))
        voxel_mm = torch.where(is_first_pass, 1, voxel_mm)
        grids = sample_grids(clicks, voxel_mm, side)
        hu = resample_hu(self._cubes[rows], grids)
        hu = truncate_patches(hu, voxel_mm, 0.2, margin_mm=2 + long_axis_mm / 2)
        masks = resample_volumes(masks, grids, 0.0)
        targets[:, SIZE_COLUMNS] *= _measure_whole_masks(masks, voxel_mm) / self._mask_sizes[rows]
        return Examples(hu, voxel_mm, masks, targets)

    def _sample_others(self, count: int, phantom_weight: float) -> Examples:
        samplers = {
            lambda n: self._simulate_lesions(n, "mass"): 0.11,
            lambda n: self._simulate_lesions(n, "ground glass"): 0.08,
            lambda n: self._simulate_lesions(n, "phantom"): phantom_weight,
            lambda n: self._sample_fine_negatives(n, from_scans=False): 0.25,
            lambda n: self._sample_fine_negatives(n, from_scans=True): 0.18,
            self._sample_coarse_negatives: 0.18,
            _simulate_negatives: 0.02,
        }
        counts = _sample_counts(count, samplers.values())
        groups = [sample(n) for sample, n in zip(samplers, counts, strict=True) if n]
        return _concatenate_examples(groups).select_rows(torch.randperm(count))

    def _sample_fine_negatives(
        self, count: int, side: int = PATCH_VOXELS, *, from_scans: bool
    ) -> Examples:
        voxel_mm = 1 + sample_flags(count, 0.15) * sample_uniform(count, 0, 0.4)
        if from_scans:
            return _build_negatives(self._cut_from_scans(_FINE_TISSUES, voxel_mm, side), voxel_mm)
        rows, clicks = _sample_clicks(self._cube_points, _FINE_TISSUES, count)
        hu = resample_hu(self._cubes[rows], sample_grids(clicks, voxel_mm, side))
        return _build_negatives(hu, voxel_mm)

    def _sample_coarse_negatives(self, count: int) -> Examples:
        voxel_mm = sample_uniform(count, 1.3, MAX_VOXEL_MM)
        hu = self._cut_from_scans(_COARSE_TISSUES, voxel_mm)
        return _build_negatives(truncate_patches(hu, voxel_mm, 0.2), voxel_mm)

    def _cut_from_scans(
        self, tissues: Mapping[str, float], voxel_mm: Tensor, side: int = PATCH_VOXELS
    ) -> Tensor:
        scan_indices, clicks = _sample_clicks(self._scan_points, tissues, len(voxel_mm))
        grids = sample_grids(clicks, voxel_mm, side)
        hu = torch.empty(grids.indices_zyx.shape[:-1])
        for index in set(scan_indices.tolist()):
            rows = scan_indices == index
            hu[rows] = resample_hu(self._scans[index][None], grids.select_rows(rows))
        return hu

    def _simulate_lesions(self, count: int, kind: str) -> Examples:
        groups: list[Examples] = []
        while sum(len(group.hu) for group in groups) < count:  # rejection sampling
            diameter_mm = sample_log_uniform(count, *_DIAMETER_RANGES_MM[kind])
            voxel_mm = _select_voxel_sizes(diameter_mm * sample_uniform(count, 0.65, 1.4))
            if kind == "phantom":
                background = lesions.generate_backgrounds(sample_uniform(count, 6, 18))
            else:
                background = self._cut_from_scans({"lung": 1.0}, voxel_mm)
            hu, masks, targets = lesions.paint_lesions(background, diameter_mm, voxel_mm, kind)
            targets[:, SIZE_COLUMNS] = _measure_whole_masks(masks, voxel_mm)
            hu = truncate_patches(hu, voxel_mm, 0.25, margin_mm=diameter_mm / 2 + 2)
            is_in_lung = (masks * (background < -400)).sum((1, 2, 3)) >= 0.65 * masks.sum((1, 2, 3))
            groups.append(Examples(hu, voxel_mm, masks, targets).select_rows(is_in_lung))
        return _concatenate_examples(groups).select_rows(torch.arange(count))


def _build_batches(groups: Sequence[tuple[Examples, float]], batch_count: int) -> list[Examples]:
    """Augment each group at its thick-slice probability, and give each batch an equal share."""
    augmented = [
        group._replace(hu=apply_scanner_augmentation(group.hu, group.voxel_mm, probability))
        for group, probability in groups
    ]
    columns = [
        torch.cat([tensor.unflatten(0, (batch_count, -1)) for tensor in tensors], 1)
        for tensors in zip(*augmented, strict=True)
    ]
    return [Examples(*batch) for batch in zip(*columns, strict=True)]


def _simulate_negatives(count: int) -> Examples:
    hu = lesions.generate_backgrounds(sample_uniform(count, -3, 18))
    return _build_negatives(hu, torch.ones(count))


def _build_negatives(hu: Tensor, voxel_mm: Tensor) -> Examples:
    targets = torch.full((len(hu), len(HEAD_NAMES)), math.nan)
    targets[:, HEAD_NAMES.index("nodule")] = 0
    return Examples(hu, voxel_mm, torch.zeros_like(hu), targets)


def _concatenate_examples(groups: Sequence[Examples]) -> Examples:
    return Examples(*map(torch.cat, zip(*groups, strict=True)))


def _select_voxel_sizes(long_axis_mm: Tensor) -> Tensor:
    return (long_axis_mm / MAX_AXIS_VOXELS).clamp(1, MAX_VOXEL_MM)


def _measure_whole_masks(masks: Tensor, voxel_mm: Tensor) -> Tensor:
    """Return NaN for a mask that the patch truncates, or that has no contour."""
    is_inside = masks > 0.5
    is_whole = is_inside.sum((1, 2, 3)) == is_inside[:, 1:-1, 1:-1, 1:-1].sum((1, 2, 3))
    sizes = measure_batch_sizes(masks, voxel_mm)
    return sizes.masked_fill(~(is_whole & (sizes.amin(1) > 1))[:, None], math.nan)


def _collect_points(volumes: list[Volume], max_count: int) -> dict[str, Tensor]:
    """Return rows of (volume index, z, y, x) for each tissue type."""
    rng = np.random.default_rng(0)
    points: dict[str, list[Tensor]] = {tissue: [] for tissue in _FINE_TISSUES}
    for index, volume in enumerate(volumes):
        for tissue, indices in sample_negative_points(volume, max_count, rng).items():
            points[tissue].append(torch.tensor(np.insert(indices, 0, index, axis=1)).long())
    return {tissue: torch.cat(rows) for tissue, rows in points.items()}


def _sample_clicks(
    points: Mapping[str, Tensor], tissues: Mapping[str, float], count: int
) -> tuple[Tensor, Tensor]:
    """Return volume indices, and a position in each volume."""
    counts = zip(tissues, _sample_counts(count, tissues.values()), strict=True)
    rows = torch.cat([points[name][torch.randint(len(points[name]), (n,))] for name, n in counts])
    return rows[:, 0], rows[:, 1:] + sample_offsets(torch.full((count,), 1.5))


def _sample_counts(total: int, probabilities: Iterable[float]) -> list[int]:
    weights = torch.tensor(list(probabilities))
    return torch.multinomial(weights, total, True).bincount(minlength=len(weights)).tolist()
