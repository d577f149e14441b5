"""Maximize the correlation of two grids, by a translation search or an affine optimization."""

# SimpleITK has no type annotations.
# mypy: allow-untyped-calls

from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import fft, ndimage

from srrl_app.registration.grids import resample_grid
from srrl_app.spatial.affine import Floats, build_affine, build_translation, transform_points
from srrl_app.spatial.grid import Cube
from srrl_app.vocabulary import Point

_MIN_OVERLAP_FRACTION = 0.45  # of the largest overlap of any translation
_MIN_VOXELS = 200
_METRIC_SAMPLE_COUNT = 2500

# ITK warns when a wrong candidate leaves the grid. The correlation thresholds reject those.
sitk.ProcessObject.SetGlobalWarningDisplay(False)


def compute_correlation(
    fixed: Cube, moving: Cube, transform: Floats, min_voxels: int = _MIN_VOXELS
) -> float:
    """Return Pearson's r over the voxels valid in both, or 0 if they are too few or constant."""
    pairs = np.stack([fixed.values, resample_grid(moving, fixed, transform).values])
    first, second = pairs[:, np.isfinite(pairs).all(axis=0)]
    if len(first) < min_voxels or min(first.std(), second.std()) < 1e-2:
        return 0.0
    return float(np.corrcoef(first, second)[0, 1])


def find_translations(fixed: Cube, moving: Cube, max_count: int) -> list[Floats]:
    """Return the translations from `fixed` to `moving` at the highest correlation peaks.

    This is Padfield's masked correlation (2012). SimpleITK's is ten times slower.
    """
    shape = np.add(fixed.values.shape, moving.values.shape) - 1
    fft_shape = [fft.next_fast_len(size, real=True) for size in shape]
    fixed_spectra = _compute_spectra(np.flip(fixed.values), fft_shape)
    moving_spectra = _compute_spectra(moving.values, fft_shape)

    def correlate_powers(fixed_power: int, moving_power: int) -> Any:
        product = fixed_spectra[fixed_power] * moving_spectra[moving_power]
        return fft.irfftn(product, fft_shape)[: shape[0], : shape[1], : shape[2]]

    overlap = np.maximum(correlate_powers(0, 0), 1)
    fixed_sum, moving_sum = correlate_powers(1, 0), correlate_powers(0, 1)
    # Each grid has unit variance, so the floor suppresses spurious peaks in uniform regions.
    fixed_variance = np.maximum(correlate_powers(2, 0) - fixed_sum**2 / overlap, 0.05 * overlap)
    moving_variance = np.maximum(correlate_powers(0, 2) - moving_sum**2 / overlap, 0.05 * overlap)
    covariance = correlate_powers(1, 1) - fixed_sum * moving_sum / overlap
    scores = covariance / np.sqrt(fixed_variance * moving_variance)
    scores[overlap < _MIN_OVERLAP_FRACTION * overlap.max()] = -1

    peaks = np.argwhere((scores == ndimage.maximum_filter(scores, 5)) & (scores > 0))
    peaks = peaks[np.argsort(-scores[tuple(peaks.T)], kind="stable")[:max_count]]
    shifts_zyx = (peaks - np.array(fixed.values.shape) + 1) * moving.voxel_mm
    offset = np.subtract(moving.origin_lps_mm, fixed.origin_lps_mm)
    return [build_translation(shift[::-1] + offset) for shift in shifts_zyx]


def refine_affine(fixed: Cube, moving: Cube, initial: Floats, centre_lps: Point) -> Floats:
    """Return the affine from `fixed` to `moving`, near `initial`, with the highest correlation."""
    overlap = np.isfinite(fixed.values + resample_grid(moving, fixed, initial).values)
    voxel_count = int(overlap.sum())
    if min(*fixed.values.shape, *moving.values.shape) < 4 or voxel_count < _MIN_VOXELS:
        return initial
    shift = transform_points(initial, centre_lps) - centre_lps
    affine = sitk.AffineTransform(initial[:3, :3].ravel().tolist(), shift.tolist(), centre_lps)

    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)  # a fixed summation order makes the result reproducible
    method.SetMetricAsCorrelation()
    method.SetMetricFixedMask(_create_image(overlap.astype(np.uint8), fixed))
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(_METRIC_SAMPLE_COUNT / voxel_count, 1.0), seed=1)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(
        learningRate=fixed.voxel_mm / 2,
        minStep=fixed.voxel_mm / 30,
        numberOfIterations=40,
        relaxationFactor=0.6,
        gradientMagnitudeTolerance=1e-9,
    )
    # With these scales, a step of 1 moves the grid's border by about 1 mm.
    radius_mm = float(np.mean(fixed.values.shape) * fixed.voxel_mm / 3)
    method.SetOptimizerScales([radius_mm**2] * 9 + [1.0] * 3)
    method.SetInitialTransform(affine, inPlace=True)
    method.Execute(*(_create_image(_fill_invalid_voxels(g.values), g) for g in (fixed, moving)))

    matrix = np.reshape(affine.GetMatrix(), (3, 3))
    refined = build_affine(matrix.T, affine.TransformPoint((0.0, 0.0, 0.0)))
    return max(initial, refined, key=lambda each: compute_correlation(fixed, moving, each))


def _compute_spectra(values: NDArray[Any], fft_shape: list[int]) -> list[NDArray[Any]]:
    """Return the FFT of the z-scores to the powers 0, 1 and 2, with 0 at invalid voxels."""
    is_valid = np.isfinite(values)
    z_scores = np.zeros_like(values)
    if (valid := values[is_valid]).size:
        z_scores[is_valid] = (valid - valid.mean()) / (valid.std() or 1)
    return [fft.rfftn(x, fft_shape) for x in (is_valid.astype(np.float32), z_scores, z_scores**2)]


def _fill_invalid_voxels(values: NDArray[Any]) -> NDArray[Any]:
    """Replace NaN with the local mean, so that the optimizer sees no edge at a mask's border."""
    is_valid = np.isfinite(values)
    if is_valid.all():
        return values
    weights = ndimage.uniform_filter(is_valid.astype(np.float32), 5)
    sums = ndimage.uniform_filter(np.nan_to_num(values), 5)
    return np.where(is_valid, values, (sums + 1e-3 * values[is_valid].mean()) / (weights + 1e-3))


def _create_image(values: NDArray[Any], grid: Cube) -> sitk.Image:
    image = sitk.GetImageFromArray(values)
    image.SetOrigin(grid.origin_lps_mm)
    image.SetSpacing([grid.voxel_mm] * 3)
    return image
