"""Measure a nodule's change in volume as the Jacobian of an affine between its two images.

Each image is warped halfway, so swapping them inverts the result. The fit covers only the nodule
and its border: the alignment of the surrounding lung can neither absorb growth nor add to it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, ndimage

from srrl_app.registration.resolution import find_slice_normal, get_slice_mm
from srrl_app.scan.base import Hu, Scan
from srrl_app.scan.cube import cut_cube
from srrl_app.spatial.affine import Floats, build_affine
from srrl_app.spatial.grid import OUTLINE_LEVEL, Cube
from srrl_app.vocabulary import Point

_MAX_RADIUS_VOXELS = 9  # a larger nodule gets larger voxels
_BORDER_VOXELS = 2
_FILTER_RADIUS_VOXELS = 3
_MAX_HU = 200.0  # keeps a rib or a calcification from dominating the fit
_LUNG_HU = -850.0
_MAX_ITERATIONS = 12
_WEIGHT_UPDATE_ITERATIONS = (0, 4)
_SHAPE_PENALTY = 0.02
_MAX_STRAIN_STEP = 0.15
_MAX_SHIFT_STEP_VOXELS = 1.5
_STRAIN_TOLERANCE = 2e-3
# Projects a flattened 3 x 3 matrix onto its traceless part, which leaves the volume unchanged.
_TRACELESS_PROJECTION = np.eye(9) - np.outer(np.eye(3), np.eye(3)) / 3


class NoduleImage(NamedTuple):
    scan: Scan
    centre_lps: Point
    outline: Cube


class Expansion(NamedTuple):
    log_volume_ratio: float  # of the second image to the first
    axial_log_scales: tuple[float, float]  # along the principal axes of the axial plane
    residual: float  # the RMS difference after the fit, over the standard deviation of HU
    rigid_transform: Floats  # from the first image's LPS to the second's


def fit_expansion(first: NoduleImage, second: NoduleImage) -> Expansion:
    """Minimize the squared HU difference by Gauss-Newton steps on the affine's logarithm."""
    pair = _HalfwayPair(first, second)
    first_mm3, second_mm3 = (_compute_volume_mm3(image.outline) for image in (first, second))
    strain, shift_mm = np.eye(3) * np.log(second_mm3 / first_mm3) / 3, np.zeros(3)
    for iteration in range(_MAX_ITERATIONS):
        if iteration in _WEIGHT_UPDATE_ITERATIONS:
            weights = pair.compute_weights(strain, shift_mm)
        step, residual = _solve_step(*pair.sample_hu(strain, shift_mm), weights, strain)
        strain_step, shift_step = step[:9].reshape(3, 3), step[9:12]
        largest_strain = np.abs(strain_step).max()
        damping = max(
            1, largest_strain / _MAX_STRAIN_STEP, np.abs(shift_step).max() / _MAX_SHIFT_STEP_VOXELS
        )
        strain = strain + strain_step / damping
        shift_mm = shift_mm + shift_step * pair.voxel_mm / damping
        if iteration >= _WEIGHT_UPDATE_ITERATIONS[-1] and largest_strain < _STRAIN_TOLERANCE:
            break
    rotation = linalg.expm((strain - strain.T) / 2)[::-1, ::-1]
    half_shift_mm = shift_mm[::-1] / 2
    origin = second.centre_lps + half_shift_mm - rotation @ (first.centre_lps - half_shift_mm)
    low, high = np.linalg.eigvalsh((strain + strain.T)[1:, 1:] / 2).tolist()
    rigid_transform = build_affine(rotation.T, origin)
    return Expansion(float(np.trace(strain)), (low, high), residual, rigid_transform)


class _HalfwayPair:
    """Samples two images on one grid. `strain` and `shift_mm` have the axis order z, y, x."""

    def __init__(self, *images: NoduleImage) -> None:
        radius_mm = max(map(_compute_radius_mm, images))
        self.voxel_mm = max(1.0, radius_mm / _MAX_RADIUS_VOXELS)
        radius_voxels = int(np.ceil(round(radius_mm / self.voxel_mm, 6)))
        self._side = 2 * (radius_voxels + _BORDER_VOXELS + _FILTER_RADIUS_VOXELS) + 1
        self._images = images
        thick = max((image.scan for image in images), key=get_slice_mm)
        self._cubes = [self._read_cube(image, thick) for image in images]

    def compute_weights(self, strain: Floats, shift_mm: Floats) -> Floats:
        """Return 1 inside either outline and its border, and 0 elsewhere."""
        outlines = [image.outline for image in self._images]
        union = np.maximum(*self._warp_cubes(outlines, strain, shift_mm, "constant"))
        distances = ndimage.distance_transform_edt(union < min(OUTLINE_LEVEL, union.max()))
        return np.asarray(np.clip(_BORDER_VOXELS + 1 - distances, 0, 1))

    def sample_hu(self, strain: Floats, shift_mm: Floats) -> tuple[Hu, Hu]:
        first, second = (
            ndimage.gaussian_filter(hu, 1.0, radius=_FILTER_RADIUS_VOXELS)
            for hu in self._warp_cubes(self._cubes, strain, shift_mm, "nearest")
        )
        return first, second

    def _read_cube(self, image: NoduleImage, thick: Scan) -> Cube:
        """Return HU around the nodule, blurred to the resolution of `thick`."""
        voxel_mm = max(1.0, self.voxel_mm / 1.5)
        side = int(1.3 * self._side * self.voxel_mm / voxel_mm) + 4
        centre_lps = image.scan.geometry.find_nearest_voxel_centre(image.centre_lps)
        cube = cut_cube(image.scan, centre_lps, side, voxel_mm)
        # A slice of width w has a variance of w^2 / 12, and linear interpolation adds w^2 / 6.
        sigma_mm = np.sqrt(get_slice_mm(thick) ** 2 - get_slice_mm(image.scan) ** 2) / 2
        sigmas = sigma_mm / voxel_mm * np.abs(find_slice_normal(thick))[::-1]
        return replace(cube, values=ndimage.gaussian_filter(cube.values.clip(max=_MAX_HU), sigmas))

    def _warp_cubes(
        self, cubes: list[Cube], strain: Floats, shift_mm: Floats, mode: str
    ) -> list[Hu]:
        warped = []
        for cube, image, half in zip(cubes, self._images, (-0.5, 0.5), strict=True):
            matrix = linalg.expm(half * strain) * self.voxel_mm / cube.voxel_mm
            centre_mm = np.subtract(image.centre_lps, cube.origin_lps_mm)[::-1] + half * shift_mm
            offset = centre_mm / cube.voxel_mm - matrix.sum(axis=1) * (self._side // 2)
            shape = (self._side,) * 3
            warped.append(
                ndimage.affine_transform(cube.values, matrix, offset, shape, order=1, mode=mode)
            )
        return warped


def _solve_step(first: Hu, second: Hu, weights: Floats, strain: Floats) -> tuple[Floats, float]:
    """Return the update of the strain and of the shift in voxels, and the relative residual."""
    region, mean = weights > 0, (first + second) / 2
    positions = np.array(np.nonzero(region)) - len(mean) // 2
    gradients = np.array(np.gradient(mean))[:, region]
    along_z, along_y, along_x = (
        ndimage.correlate1d(mean, [1, -2, 1], axis)[region] for axis in range(3)
    )
    # These absorb what would otherwise look like growth: the lung's HU, which depends on the
    # inspiration, and the blur, which depends on the kernel and the slice profile.
    nuisances = [np.clip(mean[region] / _LUNG_HU, 0, 1), along_z, along_y + along_x]
    design = np.array([*(gradients[:, None] * positions).reshape(9, -1), *gradients, *nuisances])
    differences = (first - second)[region]

    weighted = design * weights[region]
    normal_matrix, projections = weighted @ design.T, weighted @ differences
    penalty = _TRACELESS_PROJECTION * _SHAPE_PENALTY * np.trace(normal_matrix[:9, :9]) / 9
    normal_matrix[:9, :9] += penalty
    projections[:9] -= penalty @ strain.ravel()
    step = np.linalg.solve(normal_matrix + 1e-6 * np.eye(len(design)), projections)
    variance = np.average((differences - step @ design) ** 2, weights=weights[region])
    return step, float(np.sqrt(variance) / max(mean[region].std(), 1.0))


def _compute_volume_mm3(outline: Cube) -> float:
    return float(outline.values.sum()) * outline.voxel_mm**3


def _compute_radius_mm(image: NoduleImage) -> float:
    """Return the outline's largest extent from its centre, along any axis."""
    outline = image.outline
    offsets_mm = np.argwhere(outline.values >= OUTLINE_LEVEL)[:, ::-1] * outline.voxel_mm
    return float(np.abs(offsets_mm + outline.origin_lps_mm - image.centre_lps).max(initial=0))
