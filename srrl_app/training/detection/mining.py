"""Find the false positives of a network in its training volumes."""

from collections.abc import Callable, Sequence
from itertools import batched

import torch
from torch import Tensor
from torch.nn import functional

from srrl_app.training.detection.examples import PatchSampler
from srrl_app.training.detection.volumes import TrainingVolume

_PEAKS_PER_CUBE, _PEAKS_PER_SCAN = 4, 400
_CUBES_PER_BATCH = 64
_MARGIN_MM = 4.0


@torch.no_grad()
def mine_hard_negatives(
    predict: Callable[[Tensor], Tensor],
    volumes: Sequence[TrainingVolume],
    sampler: PatchSampler,
    voxel_mm: float,
    count: int,
) -> Tensor:
    """Return the anchors of the `count` highest peaks that are near no mark."""
    cubes = [index for index, volume in enumerate(volumes) if volume.mask is not None]
    scans = [(index,) for index, volume in enumerate(volumes) if volume.mask is None]
    groups = [(group, _PEAKS_PER_CUBE) for group in batched(cubes, _CUBES_PER_BATCH, strict=False)]
    anchors, logits = [], []
    for group, peak_count in groups + [(group, _PEAKS_PER_SCAN) for group in scans]:
        levels, marks = map(torch.stack, zip(*map(sampler.get_volume, group), strict=True))
        points, peak_logits = _find_peaks(predict, levels, voxel_mm, peak_count)
        distances = torch.cdist(points, marks[..., :3], compute_mode="donot_use_mm_for_euclid_dist")
        is_false = (distances > marks[:, None, :, 3] / 2 + _MARGIN_MM).all(-1)
        indices = torch.tensor(group)[:, None, None].expand(-1, points.shape[1], 1)
        anchors.append(torch.cat([indices, points], -1)[is_false])
        logits.append(peak_logits[is_false])
    return torch.cat(anchors)[torch.cat(logits).argsort(descending=True)[:count]]


def _find_peaks(
    predict: Callable[[Tensor], Tensor], levels: Tensor, voxel_mm: float, count: int
) -> tuple[Tensor, Tensor]:
    shape = [round(side / voxel_mm / 8) * 8 for side in levels.shape[1:]]
    resized = functional.interpolate(levels[:, None].float(), shape, mode="trilinear")
    logits = predict(resized)[:, :1].float()
    logits = logits.masked_fill(logits < functional.max_pool3d(logits, 3, 1, 1), -torch.inf)
    peaks = logits.flatten(1).topk(count)
    cells = torch.stack(torch.unravel_index(peaks.indices, logits.shape[2:]), -1)
    cell_mm = torch.tensor(levels.shape[1:]) / torch.tensor(logits.shape[2:])
    return (cells + 0.5) * cell_mm - 0.5, peaks.values
