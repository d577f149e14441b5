"""Register a nodule's surroundings to a prior scan of the same chest.

Every step masks the nodule, which may have grown or be absent on the prior.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from srrl_app.registration import grids
from srrl_app.registration.correlation import compute_correlation, find_translations, refine_affine
from srrl_app.scan.base import Scan
from srrl_app.scan.memoization import memoize_by_scan
from srrl_app.spatial.affine import Floats, as_point, transform_points
from srrl_app.spatial.grid import OUTLINE_LEVEL, Cube
from srrl_app.vocabulary import Point

_COARSE_RADIUS_MM = (110.0, 110.0, 60.0)
_COARSE_VOXEL_MM = 7.0
_MAX_COARSE_VOXELS = 1e6
_MAX_CANDIDATES = 4
_ANATOMY_RADIUS_MM = 42.0
_VESSEL_MARGIN_MM = 18.0  # added to the nodule's radius
_SEARCH_MARGIN_MM = 12.0
_MASK_MARGIN_MM = 2.0
_MAX_SCALE = 1.4

# Correlations over fewer voxels are spurious.
_MIN_VESSEL_VOXELS = 1200  # 4 ml
_MIN_ANATOMY_ONLY_VOXELS = 10_000  # 270 ml, twice a 50 mm cube
_ANATOMY_ONLY_THRESHOLD = 0.97

_read_whole_grid = memoize_by_scan(grids.read_grid)  # every nodule searches the same grid


@dataclass(frozen=True)
class Alignment:
    point_lps: Point  # on the prior scan
    transform: Floats  # from the current scan's LPS to the prior's, valid near the nodule
    is_vessel_match: bool  # False: only the anatomy correlates, as in lung with few vessels


class NoduleAligner:
    """Caches alignments, since a viewer repeats the click after each edit. Thread-safe."""

    def __init__(self) -> None:
        self.align_nodule = memoize_by_scan(_align_nodule)


def _align_nodule(scan: Scan, prior: Scan, centre_lps: Point, outline: Cube) -> Alignment | None:
    """Return the first vessel match, else the first anatomy match, else None."""
    mask = _dilate_outline(outline)
    template = _Template(scan, centre_lps, outline, mask)
    anatomy_match = None
    for translation in _find_coarse_translations(scan, prior, centre_lps, mask):
        alignment = template.refine_alignment(prior, translation)
        if alignment and alignment.is_vessel_match:
            return alignment
        anatomy_match = anatomy_match or alignment
    return anatomy_match


def _find_coarse_translations(scan: Scan, prior: Scan, centre: Point, mask: Cube) -> list[Floats]:
    """Search the whole prior, since the two scans need not share a frame of reference."""
    prior_bounds = np.array(prior.geometry.compute_bounds_lps_mm())
    prior_size_mm = np.ptp(prior_bounds, axis=0)
    min_size_mm = min(*prior_size_mm, *np.ptp(scan.geometry.compute_bounds_lps_mm(), axis=0))
    voxel_mm = float(np.clip(min_size_mm / 18, 2.0, _COARSE_VOXEL_MM))  # finer for small crops
    voxel_mm = max(voxel_mm, float(np.cbrt(prior_size_mm.prod() / _MAX_COARSE_VOXELS)))
    fixed = grids.read_grid(scan, centre, np.minimum(_COARSE_RADIUS_MM, prior_size_mm), voxel_mm)
    moving = _read_whole_grid(prior, prior_bounds.mean(axis=0), prior_size_mm, voxel_mm)
    return find_translations(grids.mask_grid(fixed, mask), moving, _MAX_CANDIDATES)


class _Template:
    """The anatomy and the vessels around the nodule on the current scan."""

    def __init__(self, scan: Scan, centre_lps: Point, outline: Cube, mask: Cube) -> None:
        voxel_count = (outline.values >= OUTLINE_LEVEL).sum()
        nodule_radius_mm = float(np.cbrt(3 * voxel_count / (4 * np.pi))) * outline.voxel_mm
        vessel_radius_mm = nodule_radius_mm + _VESSEL_MARGIN_MM
        self._centre, self._radius_mm = centre_lps, max(_ANATOMY_RADIUS_MM, vessel_radius_mm)
        hu = grids.read_grid(scan, centre_lps, self._radius_mm)
        anatomy = grids.smooth_grid(grids.mask_grid(hu, mask), 2.0)
        self._anatomy = grids.crop_grid(anatomy, centre_lps, self._radius_mm, stride=2)
        vessels = grids.crop_grid(grids.extract_vessels(hu), centre_lps, vessel_radius_mm)
        self._vessels = grids.smooth_grid(grids.mask_grid(vessels, mask), 1.0)

    def refine_alignment(self, prior: Scan, initial: Floats) -> Alignment | None:
        """Fit an affine to the anatomy, then a translation and an affine to the vessels."""
        centre, radius_mm = self._centre, self._radius_mm + _SEARCH_MARGIN_MM
        hu = grids.read_grid(prior, transform_points(initial, centre), radius_mm)
        anatomy = grids.smooth_grid(hu, 2.0)
        vessels = grids.smooth_grid(grids.extract_vessels(hu), 1.0)
        coarse = refine_affine(self._anatomy, anatomy, initial, centre)
        if not _has_plausible_scale(coarse):
            coarse = initial

        padding_voxels = round(_SEARCH_MARGIN_MM / hu.voxel_mm)
        search_grid = grids.resample_grid(vessels, self._vessels, coarse, padding_voxels)
        for translation in find_translations(self._vessels, search_grid, max_count=1):
            fine = refine_affine(self._vessels, vessels, coarse @ translation, centre)
            if _has_plausible_scale(fine) and _is_vessel_match(
                compute_correlation(self._vessels, vessels, fine, _MIN_VESSEL_VOXELS),
                compute_correlation(self._anatomy, anatomy, fine),
            ):
                point_lps = as_point(transform_points(fine, centre))
                return Alignment(point_lps, fine, is_vessel_match=True)
        correlation = compute_correlation(self._anatomy, anatomy, coarse, _MIN_ANATOMY_ONLY_VOXELS)
        if correlation >= _ANATOMY_ONLY_THRESHOLD:
            point_lps = as_point(transform_points(coarse, centre))
            return Alignment(point_lps, coarse, is_vessel_match=False)
        return None


def _is_vessel_match(vessel_correlation: float, anatomy_correlation: float) -> bool:
    """Different patients attain a `vessel_correlation` of 0.75, but their anatomy differs."""
    return vessel_correlation >= 0.85 or (vessel_correlation >= 0.62 and anatomy_correlation >= 0.8)


def _has_plausible_scale(transform: Floats) -> bool:
    scales = np.linalg.svd(transform[:3, :3], compute_uv=False)
    return bool(scales.max() < _MAX_SCALE and scales.min() > 1 / _MAX_SCALE)


def _dilate_outline(outline: Cube) -> Cube:
    margin_voxels = max(round(_MASK_MARGIN_MM / outline.voxel_mm), 1)
    padded = grids.resample_grid(outline, outline, padding_voxels=margin_voxels + 1)
    mask = ndimage.binary_dilation(padded.values >= OUTLINE_LEVEL, iterations=margin_voxels)
    return replace(padded, values=mask.astype(np.float32))
