"""Compare HU inside a nodule's outline on two aligned scans, independently of the model."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from srrl_app.registration.grids import compute_positions_lps, read_grid, resample_grid, smooth_grid
from srrl_app.scan.base import Scan
from srrl_app.spatial.affine import Floats, transform_points
from srrl_app.spatial.grid import OUTLINE_LEVEL, Cube
from srrl_app.vocabulary import Point

_MIN_CONTRAST_HU = 60.0
_MAX_ABSENT_CONTRAST_RATIO = 0.35
_MAX_ABSENT_CORE_CONTRAST_RATIO = 0.5
_CORE_RADIUS_MM = 2.0
_LUNG_HU = -850.0
_MAX_LUNG_HU = -600.0
_PEAK_SIGMA_VOXELS = 1.5  # suppresses the effect of slice thickness
_MIN_PEAK_INCREASE_HU = 45.0  # a new solid part of 3.5 mm just exceeds this


class DensityComparison:
    def __init__(
        self, scan: Scan, prior: Scan, centre_lps: Point, outline: Cube, transform: Floats
    ) -> None:
        radius_mm = max(outline.values.shape) * outline.voxel_mm / 2
        grid = read_grid(scan, centre_lps, radius_mm)
        prior_grid = read_grid(prior, transform_points(transform, centre_lps), 1.5 * radius_mm)
        self._current = smooth_grid(grid, 1.0).values
        self._prior = smooth_grid(resample_grid(prior_grid, grid, transform), 1.0).values
        self._overlap = np.isfinite(self._current + self._prior)
        distances_mm = np.linalg.norm(compute_positions_lps(grid) - centre_lps, axis=-1)
        self._core = distances_mm <= max(_CORE_RADIUS_MM, distances_mm.min())
        self._nodule = self._core | (resample_grid(outline, grid).values >= OUTLINE_LEVEL)

    @property
    def is_covered_by_prior(self) -> bool:
        voxel_count = np.isfinite(self._current[self._nodule]).sum()
        return bool(self._overlap[self._nodule].sum() > 0.95 * voxel_count)

    @property
    def is_absent_on_prior(self) -> bool:
        return (
            self._compute_contrast_ratio(self._nodule) < _MAX_ABSENT_CONTRAST_RATIO
            and self._compute_contrast_ratio(self._core) < _MAX_ABSENT_CORE_CONTRAST_RATIO
        )

    @property
    def has_density_increased(self) -> bool:
        current, prior = (
            ndimage.gaussian_filter(np.where(self._overlap, hu, _LUNG_HU), _PEAK_SIGMA_VOXELS)
            for hu in (self._current, self._prior)
        )
        peak_hu = current[self._nodule].max()
        prior_peak_hu = prior[ndimage.binary_dilation(current == peak_hu)].max()
        # A shallower inspiration raises the lung's HU, and a nodule's by its fraction of air.
        is_lung = np.maximum(self._current, self._prior) < _MAX_LUNG_HU
        lung_change_hu = np.median((self._current - self._prior)[is_lung]) if is_lung.any() else 0.0
        inspiration_hu = np.clip(prior_peak_hu / _LUNG_HU, 0, 1) * lung_change_hu
        return bool(peak_hu - prior_peak_hu - inspiration_hu >= _MIN_PEAK_INCREASE_HU)

    def _compute_contrast_ratio(self, region: NDArray[np.bool_]) -> float:
        """Return the contrast of `region` against lung, prior over current; inf if unknown."""
        foreground, background = self._overlap & region, self._overlap & ~self._nodule
        if not foreground.any() or not background.any():
            return np.inf
        current, prior = (
            hu[foreground].mean() - np.percentile(hu[background], 20)
            for hu in (self._current, self._prior)
        )
        return float(prior / current) if current >= _MIN_CONTRAST_HU else np.inf
