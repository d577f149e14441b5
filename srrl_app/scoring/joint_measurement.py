"""Measure a nodule on two scans together, at the coarser resolution. Swapping them inverts it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from srrl_app.model.segmentation import NoduleSegmentation
from srrl_app.registration.resolution import get_slice_mm, resample_to_thick_slices
from srrl_app.scan.base import Scan
from srrl_app.spatial.affine import Floats, as_point, transform_points
from srrl_app.vocabulary import Point

# Registration imports SciPy, which a click without a prior must not wait for.
lazy from srrl_app.registration.density import DensityComparison
lazy from srrl_app.registration.expansion import NoduleImage, fit_expansion

Segmenter = Callable[[Scan, Point], NoduleSegmentation]

_MIN_THICKNESS_RATIO = 1.2  # below it, interpolation would add more blur than is missing
_CROP_MARGIN_MM = 6.0
_MAX_UNCHANGED_RESIDUAL = 0.4  # over twice the largest of a resampled nodule


class SegmentedScan(NamedTuple):
    scan: Scan
    segmentation: NoduleSegmentation


class JointMeasurement(NamedTuple):
    """Each difference is the current value minus the prior's."""

    log_volume_ratio: float
    long_axis_change_mm: float
    diameter_change_mm: float
    density_sign: int  # of the change in a subsolid nodule's peak HU; 0 within error, or if solid
    residual: float  # see `Expansion`
    mean_volume_mm3: float
    slice_mm: float  # the thicker of the two

    @property
    def has_appearance_changed(self) -> bool:
        return bool(self.density_sign) or self.residual > _MAX_UNCHANGED_RESIDUAL


def measure_jointly(
    current: SegmentedScan, prior: SegmentedScan, segment_nodule: Segmenter
) -> JointMeasurement:
    """Combine the outlines' sizes with the affine that best maps one image onto the other.

    An outline can include a vessel on one scan only, and an affine cannot follow a change of
    shape. So the outlines may depart from the affine only as far as its residual allows.
    """
    expansion = fit_expansion(*map(_build_image, (prior, current)))
    to_current = expansion.rigid_transform
    slice_mm, prior_slice_mm = get_slice_mm(current.scan), get_slice_mm(prior.scan)
    is_solid = current.segmentation.attenuation == prior.segmentation.attenuation == "solid"
    if prior_slice_mm >= _MIN_THICKNESS_RATIO * slice_mm:
        current, to_current = _segment_on_thick_slices(current, prior, to_current, segment_nodule)
    elif slice_mm >= _MIN_THICKNESS_RATIO * prior_slice_mm:
        to_prior = np.linalg.inv(to_current)
        prior, to_prior = _segment_on_thick_slices(prior, current, to_prior, segment_nodule)
        to_current = np.linalg.inv(to_prior)

    outline_weight = min(0.5 + expansion.residual, 1.0)

    def combine_log_ratios(outline_ratio: float, fitted: float, max_departure: float) -> float:
        departure = outline_weight * (math.log(outline_ratio) - fitted)
        return fitted + min(max(departure, -max_departure), max_departure)

    def compute_change_mm(length_mm: float, prior_mm: float) -> float:
        low, high = expansion.axial_log_scales
        max_departure = (high - low) / 2 + expansion.residual / 3
        log_ratio = combine_log_ratios(length_mm / prior_mm, (low + high) / 2, max_departure)
        return 2 * math.sqrt(length_mm * prior_mm) * math.sinh(log_ratio / 2)

    later, earlier = current.segmentation, prior.segmentation
    return JointMeasurement(
        combine_log_ratios(
            later.volume_mm3 / earlier.volume_mm3, expansion.log_volume_ratio, expansion.residual
        ),
        compute_change_mm(later.long_axis_mm, earlier.long_axis_mm),
        compute_change_mm(*((s.long_axis_mm + s.short_axis_mm) / 2 for s in (later, earlier))),
        0 if is_solid else _compute_density_sign(current, prior, to_current),
        expansion.residual,
        math.sqrt(later.volume_mm3 * earlier.volume_mm3),
        max(slice_mm, prior_slice_mm),
    )


def _build_image(nodule: SegmentedScan) -> NoduleImage:
    return NoduleImage(nodule.scan, nodule.segmentation.centre_lps, nodule.segmentation.outline)


def _segment_on_thick_slices(
    thin: SegmentedScan, thick: SegmentedScan, to_thin: Floats, segment_nodule: Segmenter
) -> tuple[SegmentedScan, Floats]:
    """Return the replacement of `thin`, and the transform to it from `thick`."""
    outline = thin.segmentation.outline
    radius_mm = max(outline.values.shape) * outline.voxel_mm / 2 + _CROP_MARGIN_MM
    centre_lps = as_point(transform_points(np.linalg.inv(to_thin), thin.segmentation.centre_lps))
    resampled = resample_to_thick_slices(thin.scan, thick.scan, to_thin, centre_lps, radius_mm)
    segmentation = segment_nodule(resampled, centre_lps)
    if not segmentation.is_nodule:
        return thin, to_thin
    return SegmentedScan(resampled, segmentation), np.eye(4)


def _compute_density_sign(current: SegmentedScan, prior: SegmentedScan, to_current: Floats) -> int:
    def is_denser(first: SegmentedScan, second: SegmentedScan, to_second: Floats) -> bool:
        _, centre_lps, outline = _build_image(first)
        comparison = DensityComparison(first.scan, second.scan, centre_lps, outline, to_second)
        return comparison.has_density_increased

    has_increased = is_denser(current, prior, np.linalg.inv(to_current))
    return has_increased - is_denser(prior, current, to_current)
