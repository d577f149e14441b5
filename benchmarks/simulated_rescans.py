"""Simulate a second scan of a real LIDC nodule, with a known change in volume."""

import csv
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
from numpy.random import Generator
from scipy import ndimage, optimize
from scipy.spatial.transform import Rotation

from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.base import Scan, ScanMetadata
from srrl_app.scan.opening import open_scan
from srrl_app.spatial.affine import Floats, as_point, build_affine
from srrl_app.vocabulary import Point

# zoom: the whole cube is magnified. local: only the nodule is, and the lung around it is
# compressed. one-sided: as local, but the nodule grows in one direction and changes shape.
GROWTH_MODES = ("zoom", "local", "one-sided")
_CUBE_MM = 50.0
_WARP_DECAY_MM = 8.0
_NOISE_RANGE_HU = (15.0, 45.0)
_MAX_ROTATION_DEGREES = 4.0

Warp = Callable[[Floats], Floats]  # from offsets on the new scan to offsets on the original


class Rescan(NamedTuple):
    scan: Scan
    point_lps: Point


class LidcNodule:
    def __init__(self, lidc_directory: Path, row: dict[str, str]) -> None:
        self.row, self.point_lps = row, as_point([float(row[axis]) for axis in "xyz"])
        self.scan = open_scan(lidc_directory / row["scan"])
        self._hu = self.scan.read_hu(0, self.scan.geometry.shape_ijk[2])
        self._mask = np.asarray(nibabel.load(lidc_directory / row["mask"]).dataobj, np.float32).T

    def simulate_rescan(
        self, rng: Generator, slice_mm: float, volume_ratio: float = 1.0, mode: str = "zoom"
    ) -> Rescan:
        """Rotate, shift by a random phase, average over `slice_mm`, and add noise."""
        warp = self._build_warp(rng, volume_ratio, mode)
        angles = rng.uniform(-1, 1, 3) * _MAX_ROTATION_DEGREES
        rotation = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
        steps_mm = np.array([1.0, 1.0, slice_mm])
        shape = np.rint(_CUBE_MM / steps_mm).astype(int)
        origin_mm = (rng.uniform(-0.5, 0.5, 3) - (shape - 1) / 2) * steps_mm
        offsets_mm = np.moveaxis(np.indices(shape[::-1])[::-1], 0, -1) * steps_mm + origin_mm

        sample_count = int(np.ceil(slice_mm))
        depths_mm = ((np.arange(sample_count) + 0.5) / sample_count - 0.5) * slice_mm
        samples = [
            self._sample_voxels(self._hu, warp(np.add(offsets_mm, (0, 0, depth_mm)) @ rotation))
            for depth_mm in depths_mm
        ]
        hu = np.mean(samples, axis=0) + rng.normal(0, rng.uniform(*_NOISE_RANGE_HU), shape[::-1])
        point_lps = self.point_lps + rng.uniform(-50, 50, 3)
        affine = build_affine(np.diag(steps_mm), point_lps + origin_mm)
        scan = ArrayScan(hu.astype(np.float32), affine, ScanMetadata(slice_mm=slice_mm))
        return Rescan(scan, as_point(point_lps))

    def _build_warp(self, rng: Generator, volume_ratio: float, mode: str) -> Warp:
        scale = np.cbrt(volume_ratio)
        if mode == "zoom" or volume_ratio == 1:
            return lambda offsets_mm: offsets_mm / scale
        indices = np.argwhere(self._mask)[:, ::-1]
        offsets_mm = self.scan.geometry.index_to_lps(indices) - self.point_lps
        distances_mm = np.linalg.norm(offsets_mm, axis=1)
        warp = partial(_warp_radially, radius_mm=distances_mm.max() + 1)
        if mode == "local":
            return partial(warp, get_scales=lambda directions: scale)

        axis = Rotation.random(rng=rng).apply((1, 0, 0))

        def compute_scales(directions: Floats, gain: float) -> Floats:
            return 1 + gain * np.maximum(directions @ axis, 0) ** 2

        directions = offsets_mm / np.maximum(distances_mm, 1e-6)[:, None]
        gain = optimize.brentq(
            lambda gain: np.mean(compute_scales(directions, gain) ** 3) - volume_ratio, 0, 50
        )
        return partial(warp, get_scales=partial(compute_scales, gain=gain))

    def _sample_voxels(self, voxels: np.ndarray, offsets_mm: Floats) -> np.ndarray:
        indices = self.scan.geometry.lps_to_index(offsets_mm + self.point_lps)
        indices_kji = np.moveaxis(indices, -1, 0)[::-1]
        return ndimage.map_coordinates(voxels, indices_kji, order=1, mode="nearest")


def read_nodule_rows(lidc_directory: Path, folds: Collection[int]) -> list[dict[str, str]]:
    with (lidc_directory / "nodules.csv").open() as file:
        return [row for row in csv.DictReader(file) if int(row["fold"]) in folds]


def _warp_radially(
    offsets_mm: Floats, radius_mm: float, get_scales: Callable[[Floats], Floats]
) -> Floats:
    """Magnify the sphere of `radius_mm`. The displacement decays linearly to 0 outside it."""
    distances_mm = np.maximum(np.linalg.norm(offsets_mm, axis=-1), 1e-6)
    directions = offsets_mm / distances_mm[..., None]
    grown_mm = radius_mm * get_scales(directions)
    fractions = np.minimum(distances_mm / grown_mm, 1 - (distances_mm - grown_mm) / _WARP_DECAY_MM)
    return directions * (distances_mm - (grown_mm - radius_mm) * fractions.clip(0))[..., None]
