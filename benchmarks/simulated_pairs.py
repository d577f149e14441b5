"""Simulate a pair of scans from one real scan, with the ground truth for every nodule.

The prior is the real scan translated, rotated, deformed as by respiration, and resampled. Each scan
gets independent noise. Nodules from LIDC cubes are implanted at random positions, because the real
scans contain few.
"""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import nibabel
import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation

from srrl_app.registration.grids import compute_positions_lps
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.base import Hu
from srrl_app.scan.cube import cut_cube
from srrl_app.scan.geometry import Geometry
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.joint_measurement import Segmenter
from srrl_app.spatial.affine import Floats, as_point, build_affine, transform_points
from srrl_app.spatial.grid import AIR_HU, Cube
from srrl_app.vocabulary import Point

REAL_NODULES = {
    "LIDC-IDRI-0003": [(72.3, 76.9, -190.5), (-47.4, -30.2, -169.6), (23.5, -47.6, -172.3)],
    "NLST-101287-T0": [(4.1, 2.6, 1181.6)],
}
SIMULATED_CHANGES = ("unchanged", "grown", "new")
STUDY_DATE, PRIOR_STUDY_DATE = date(2021, 1, 1), date(2020, 1, 2)
_IDENTITY = np.eye(4)


@dataclass(frozen=True)
class NodulePatch:
    """A nodule extracted from its scan, centred on the origin."""

    hu: Cube
    opacity: Cube


@dataclass(frozen=True)
class SimulatedNodule:
    point_lps: Point
    prior_point_lps: Point
    change: str


class Deformation:
    """A random smooth map from the prior's coordinates to the current scan's."""

    def __init__(self, rng: Generator, geometry: Geometry) -> None:
        low, high = np.array(geometry.compute_bounds_lps_mm())
        self.centre, self.size_mm = (low + high) / 2, high - low
        self.prior_centre = self.centre + rng.uniform(-1, 1, 3) * (100, 200, 1000)
        angles = rng.uniform(-1, 1, 3) * (5, 5, 10)
        self.rotation = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
        self.diaphragm_mm, self.chest_strain = rng.uniform(-1, 1) * np.array([25, 0.04])
        directions = rng.normal(size=(8, 3))
        wavelengths_mm = rng.uniform(80, 250, (8, 1))
        self.wave_vectors = 2 * np.pi * directions / np.linalg.norm(directions, axis=1)[:, None]
        self.wave_vectors /= wavelengths_mm
        self.phases = rng.uniform(0, 2 * np.pi, 8)
        self.amplitudes_mm = rng.normal(size=(8, 3)) * wavelengths_mm / 200

    def map_to_current(self, prior_points: Floats) -> Floats:
        offsets = (prior_points - self.prior_centre) @ self.rotation.T
        points = offsets + np.sin(offsets @ self.wave_vectors.T + self.phases) @ self.amplitudes_mm
        points[..., 1] += self.chest_strain * offsets[..., 1]
        points[..., 2] += self.diaphragm_mm * (1 - np.tanh(offsets[..., 2] / 100)) / 2
        return points + self.centre

    def map_to_prior(self, point: Point) -> Point:
        """Invert `map_to_current` by fixed-point iteration."""
        prior_point = self.prior_centre
        for _ in range(40):
            prior_point = prior_point + (point - self.map_to_current(prior_point)) @ self.rotation
        return as_point(prior_point)


class Simulator:
    def __init__(self, data_directory: Path, scan_name: str, segment_nodule: Segmenter) -> None:
        self._lidc_directory, self._segment_nodule = data_directory / "lidc", segment_nodule
        scan = open_scan(data_directory / "scans" / scan_name)
        self._hu = np.maximum(scan.read_hu(0, scan.geometry.shape_ijk[2]), AIR_HU)
        self._scan = ArrayScan(self._hu, scan.geometry.affine, scan.metadata)
        clicks = REAL_NODULES[scan_name]
        self._real_points = [segment_nodule(self._scan, click).centre_lps for click in clicks]
        self._lung_points = self._find_lung_points()
        with (self._lidc_directory / "nodules.csv").open() as file:
            self._rows = [row for row in csv.DictReader(file) if float(row["long_axis_mm"]) < 22]

    def simulate_pair(
        self, seed: int, implant_count: int = 9, real_changes: Sequence[str] = ()
    ) -> tuple[ArrayScan, ArrayScan, list[SimulatedNodule]]:
        """Return the current scan, the prior, and the nodules: real ones, then implanted ones."""
        rng = np.random.default_rng(seed)
        geometry, metadata = self._scan.geometry, self._scan.metadata
        deformation = Deformation(rng, geometry)
        hu, background_hu = self._hu.copy(), self._hu.copy()
        nodules, prior_implants = [], []
        points = self._real_points + self._sample_implant_points(rng, implant_count)
        for index, point in enumerate(points):
            is_implant = index >= len(self._real_points)
            change = SIMULATED_CHANGES[(seed + index) % 3]
            if real_changes and not is_implant:
                change = real_changes[index]
            if is_implant:
                patch = self._load_lidc_patch(self._rows[rng.integers(len(self._rows))])
                _insert_patch(hu, geometry, patch, point)
            elif change != "unchanged":
                patch = self._extract_nodule(point, background_hu)
            prior_point = deformation.map_to_prior(point)
            nodules.append(SimulatedNodule(point, prior_point, change))
            if change == "grown" or (change == "unchanged" and is_implant):
                scale = rng.uniform(0.6, 0.8) if change == "grown" else 1.0
                transform = build_affine(deformation.rotation.T / scale, (0, 0, 0))
                prior_implants.append((patch, prior_point, transform))

        prior_hu, affine = _resample_scan(background_hu, geometry, deformation, rng)
        prior_metadata = replace(metadata, study_date=PRIOR_STUDY_DATE, slice_mm=abs(affine[2, 2]))
        prior = ArrayScan(prior_hu, affine, prior_metadata)
        for implant in prior_implants:
            _insert_patch(prior_hu, prior.geometry, *implant)
        for values, max_noise_hu in ((hu, 30), (prior_hu, 60)):
            values += rng.standard_normal(values.shape, np.float32) * rng.uniform(10, max_noise_hu)
        scan = ArrayScan(hu, geometry.affine, replace(metadata, study_date=STUDY_DATE))
        return scan, prior, nodules

    def _find_lung_points(self) -> Floats:
        """Include the subpleural lung; exclude large vessels and the first and last slices."""
        downsampled = ndimage.uniform_filter(self._hu[::2, ::4, ::4], (1, 3, 3))
        labels, _ = ndimage.label(downsampled < -700)
        middle = labels[len(labels) // 2]
        border_labels = np.concatenate([middle[0], middle[-1], middle[:, 0], middle[:, -1]])
        sizes = np.bincount(labels.ravel())
        sizes[[0, *border_labels]] = 0
        lung = np.isin(labels, np.flatnonzero(sizes > sizes.max() / 3))
        lung[:4] = lung[-4:] = False
        return self._scan.geometry.index_to_lps(np.argwhere(lung)[:, ::-1] * (4, 4, 2))

    def _sample_implant_points(self, rng: Generator, count: int) -> list[Point]:
        points = []
        while len(points) < count:
            point = rng.choice(self._lung_points) + rng.uniform(-1, 1, 3)
            if np.linalg.norm((self._real_points + points) - point, axis=1).min() > 45:
                points.append(as_point(point))
        return points

    def _load_lidc_patch(self, row: dict[str, str]) -> NodulePatch:
        scan = open_scan(self._lidc_directory / row["scan"])
        mask = np.asarray(nibabel.load(self._lidc_directory / row["mask"]).dataobj).T
        centre = scan.geometry.find_nearest_voxel_centre([float(row[axis]) for axis in "xyz"])
        outline = cut_cube(ArrayScan(mask, scan.geometry.affine), centre, 33, 1.0)
        return _build_patch(cut_cube(scan, centre, 33, 1.0), outline.values, centre)

    def _extract_nodule(self, centre: Point, hu: Hu) -> NodulePatch:
        """Return a real nodule, as the model outlines it, and replace it with lung in `hu`."""
        outline = self._segment_nodule(self._scan, centre).outline
        cube = cut_cube(self._scan, centre, 2 * round(24 / outline.voxel_mm), outline.voxel_mm)
        patch = _build_patch(cube, _sample_cube(outline, compute_positions_lps(cube)), centre)
        dilated = replace(patch.opacity, values=ndimage.maximum_filter(patch.opacity.values, 3))
        box, offsets_mm = _select_box(self._scan.geometry, centre)
        lung_hu = np.median(hu[box][hu[box] < -700])
        hu[box] += np.nan_to_num(_sample_cube(dilated, offsets_mm)) * (lung_hu - hu[box])
        return patch


def _insert_patch(
    hu: Hu, geometry: Geometry, patch: NodulePatch, centre_lps: Point, transform: Floats = _IDENTITY
) -> None:
    """Blend `patch` into `hu`, averaged over the slice thickness. `transform` maps to the patch."""
    box, offsets_mm = _select_box(geometry, centre_lps)
    step = geometry.affine[:3, 2]
    fractions = np.linspace(-1 / 3, 1 / 3, 3) * max(0, 1 - 1 / np.linalg.norm(step) ** 2) ** 0.5
    total_hu = np.zeros_like(hu[box])
    for fraction in fractions:
        points = transform_points(transform, offsets_mm + fraction * step)
        contrast_hu = np.maximum(_sample_cube(patch.hu, points) - hu[box], 0)
        total_hu += np.nan_to_num(_sample_cube(patch.opacity, points) * contrast_hu)
    hu[box] += total_hu / len(fractions)


def _build_patch(cube: Cube, probabilities: np.ndarray, centre_lps: Point) -> NodulePatch:
    mask = ndimage.binary_dilation(probabilities >= 0.5, iterations=2)
    opacity = ndimage.gaussian_filter(mask.astype(np.float32), 0.6)
    cube = replace(cube, origin_lps_mm=as_point(np.subtract(cube.origin_lps_mm, centre_lps)))
    return NodulePatch(cube, replace(cube, values=opacity))


def _sample_cube(cube: Cube, points_lps: Floats) -> np.ndarray:
    """Interpolate linearly. Points outside `cube` give NaN."""
    indices = np.moveaxis((points_lps - cube.origin_lps_mm) / cube.voxel_mm, -1, 0)[::-1]
    return ndimage.map_coordinates(cube.values, indices, order=1, cval=np.nan)


def _select_box(
    geometry: Geometry, centre_lps: Point, radius_mm: float = 22
) -> tuple[tuple[slice, ...], Floats]:
    """Return the index ranges of a box, and the offsets of its voxels from `centre_lps`."""
    centre, radii = geometry.lps_to_index(centre_lps), radius_mm / np.array(geometry.spacing_mm)
    low = np.clip(centre - radii, 0, geometry.shape_ijk).astype(int)
    high = np.clip(centre + radii + 1, 0, geometry.shape_ijk).astype(int)
    box = tuple(slice(*bounds) for bounds in zip(low[::-1], high[::-1], strict=True))
    return box, geometry.index_to_lps(np.moveaxis(np.mgrid[box][::-1], 0, -1)) - centre_lps


def _resample_scan(
    hu: Hu, geometry: Geometry, deformation: Deformation, rng: Generator
) -> tuple[Hu, Floats]:
    """Return the deformed scan on a random grid, whose axes may be flipped, and its affine."""
    pixel_mm, slice_mm = rng.uniform(0.75, 0.95), rng.choice([1.5, 2.0, 2.5, 3.0])
    steps = np.array([pixel_mm, pixel_mm, slice_mm]) * rng.choice([1, -1], 3, p=[0.7, 0.3])
    shape = (np.add(deformation.size_mm, (0, 0, 30)) / np.abs(steps)).astype(int)
    origin = deformation.prior_centre - (shape - 1) * steps / 2

    # Evaluating the deformation on a coarse grid and interpolating it is much faster.
    bounds = zip(origin[::-1], (origin + (shape - 1) * steps)[::-1], strict=True)
    axes = np.meshgrid(*(np.linspace(start, stop, 48) for start, stop in bounds), indexing="ij")
    indices = geometry.lps_to_index(deformation.map_to_current(np.stack(axes[::-1], -1)))
    grid = torch.tensor(2 * indices / (np.array(geometry.shape_ijk) - 1) - 1, dtype=torch.float32)
    grid = torch.nn.functional.interpolate(
        grid.permute(3, 0, 1, 2)[None], shape[::-1].tolist(), mode="trilinear", align_corners=True
    ).permute(0, 2, 3, 4, 1)
    source = torch.from_numpy(hu - AIR_HU)[None, None]  # so that zero padding is air
    resampled = torch.nn.functional.grid_sample(source, grid, align_corners=True)[0, 0].numpy()
    return resampled + np.float32(AIR_HU), build_affine(np.diag(steps), origin)
