"""The mean and the peak HU of a nodule, from the scan's own voxels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from srrl_app.scan.base import Scan
from srrl_app.scan.cube import rasterize_outline
from srrl_app.scan.memoization import memoize_by_scan
from srrl_app.spatial.grid import AIR_HU, Cube

# The assumed point spread, which is wider than a scanner's, to allow for error in the outline.
_MIN_SIGMA_MM, _SIGMA_PER_VOXEL = 1.2, 0.6
_MIN_CORE_PURITY = 0.98
_PURITY_TOLERANCE = 0.02
_SOLID_HU, _AERATED_HU = -200.0, -300.0

Mask = NDArray[np.bool_]


class NoduleDensity(NamedTuple):
    mean_hu: int
    peak_hu: int
    has_partial_volume: bool  # even the innermost voxels are averaged with their surroundings


@memoize_by_scan
def measure_density(scan: Scan, outline: Cube) -> NoduleDensity | None:
    """The peak is of all voxels in `outline`. The mean omits those that the edge blurs."""
    mask, (i0, j0, k0) = rasterize_outline(outline, scan.geometry)
    if not mask.any():
        return None
    depth, height, width = mask.shape
    hu = scan.read_hu(k0, k0 + depth, slice(j0, j0 + height), slice(i0, i0 + width))
    hu = np.maximum(hu, AIR_HU)
    peak_hu = float(hu[mask].max())
    core, is_pure = _find_core(scan, mask)
    if np.median(hu[core]) > _SOLID_HU:  # a cavity, or lung between two lobes, is an edge too
        core, is_pure = _find_core(scan, mask & (hu > _AERATED_HU))
    return NoduleDensity(round(float(hu[core].mean())), round(peak_hu), not is_pure)


def _find_core(scan: Scan, mask: Mask) -> tuple[Mask, bool]:
    """Return the pure voxels of `mask` and True or, if there is none, the purest and False.

    A voxel's purity is the fraction of its point spread that lies inside `mask`.
    """
    spacing_mm = np.array(scan.geometry.spacing_mm[::-1])
    widths_mm = spacing_mm.copy()
    slice_axis = spacing_mm.round(2).argmax()
    widths_mm[slice_axis] = max(widths_mm[slice_axis], scan.metadata.slice_mm or 0)
    purity = mask.astype(np.float32)
    for sigma in np.maximum(_MIN_SIGMA_MM, _SIGMA_PER_VOXEL * widths_mm) / spacing_mm:
        steps = np.arange(len(purity))
        weights = np.exp(-(((steps[:, None] - steps) / sigma) ** 2) / 2)
        purity = np.tensordot(purity, weights / (sigma * np.sqrt(2 * np.pi)), (0, 0))
    max_purity = float(purity[mask].max())
    core = mask & (purity >= min(_MIN_CORE_PURITY, max_purity - _PURITY_TOLERANCE))
    return core, max_purity >= _MIN_CORE_PURITY
