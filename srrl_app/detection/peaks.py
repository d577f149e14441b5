"""Read nodules from a detector network's output, and merge those that coincide."""

from typing import NamedTuple

import numpy as np

from srrl_app.model.runtime import Array
from srrl_app.spatial.affine import Floats

_MIN_SEPARATION_MM = 3.5


class Peak(NamedTuple):
    logit: float
    centre: Floats  # z, y, x
    diameter: float

    def convert_to_volume(self, origin: Floats, voxel_mm: float) -> Peak:
        """`origin` is the index, in the 1 mm volume, of the first voxel of the network's input."""
        return Peak(self.logit, origin + self.centre * voxel_mm, self.diameter * voxel_mm)


def decode_cell(output: Array, cell: tuple[int, ...]) -> Peak:
    """`output` is [channel, z, y, x]. The result is in voxels of the network's input."""
    logit, *offset, log_diameter = output.transpose(1, 2, 3, 0)[cell].tolist()
    return Peak(logit, np.multiply(cell, 2) + 0.5 + offset, float(np.exp(log_diameter)))


def find_peaks(output: Array, min_logit: float, max_count: int) -> list[Peak]:
    """Return the highest local maxima."""
    logits = np.pad(output[0], 1, constant_values=-np.inf)
    cells = np.argwhere(output[0] > min_logit)
    values = output[0][tuple(cells.T)]
    for shift in np.ndindex(3, 3, 3):
        is_maximum = values >= logits[tuple((cells + shift).T)]
        cells, values = cells[is_maximum], values[is_maximum]
    order = np.argsort(-values, kind="stable")[:max_count]
    return [decode_cell(output, tuple(cell)) for cell in cells[order]]


def merge_peaks(peaks: list[Peak]) -> list[Peak]:
    """Drop each peak that lies inside a higher one. Lengths are in millimetres."""
    kept: list[Peak] = []
    centres, radii = np.empty((len(peaks), 3)), np.empty(len(peaks))
    for peak in sorted(peaks, key=lambda peak: -peak.logit):
        count = len(kept)
        if (np.linalg.norm(centres[:count] - peak.centre, axis=1) > radii[:count]).all():
            centres[count], radii[count] = peak.centre, max(peak.diameter / 2, _MIN_SEPARATION_MM)
            kept.append(peak)
    return kept
