"""Composite the phantom's body, vessels, nodules and noise, by axial slice."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from srrl_app.scan.phantom.anatomy import BLOOD, Array, Body, find_index_range
from srrl_app.scan.phantom.vessels import Vessels
from srrl_app.vocabulary import Attenuation, Point

_NOISE_SIGMA_HU = 26.0
_NODULE_HU = {"solid": 35.0, "part-solid": -300.0, "non-solid": -560.0}
_SPICULE_COUNT = 46
_SPICULE_LENGTH_RATIO = 0.75  # to the nodule's radius


@dataclass(frozen=True)
class PhantomNodule:
    point_lps_mm: Point
    long_axis_mm: float  # 0: absent
    attenuation: Attenuation
    spiculated: bool


class SliceRenderer:
    """Renders square slices. `positions_mm` are the LPS x and y of the pixel centres."""

    def __init__(
        self,
        positions_mm: Array,
        slice_mm: float,
        centre_lps_mm: Point,
        nodules: Sequence[PhantomNodule],
        seed: int,
    ) -> None:
        self._x, self._y = ((positions_mm - c).astype(np.float32) for c in centre_lps_mm[:2])
        self._slice_mm, self._centre_z = slice_mm, centre_lps_mm[2]
        self._nodules = [(np.subtract(n.point_lps_mm, centre_lps_mm), n) for n in nodules]
        self._body = Body(self._x, self._y)
        self._vessels = Vessels([centre for centre, _ in self._nodules])
        self._rng = np.random.default_rng(seed)
        white = self._rng.standard_normal((2 * len(positions_mm) + 1,) * 2, "f4")
        noise = white[1:, 1:] + 0.6 * (white[1:, :-1] + white[:-1, 1:]) + 0.3 * white[:-1, :-1]
        self._noise = noise * (_NOISE_SIGMA_HU / noise.std())  # each slice adds a random crop
        spicules = np.random.default_rng(2).standard_normal((_SPICULE_COUNT, 3))
        self._spicule_directions = spicules / np.linalg.norm(spicules, axis=1, keepdims=True)

    def render_slice(self, z_lps_mm: float) -> Array:
        z = z_lps_mm - self._centre_z
        hu, lung_depth_mm = self._body.render_slice(z)
        vessel_fraction = self._vessels.rasterize_slice(self._x, self._y, z, self._slice_mm)
        hu += vessel_fraction * np.clip(lung_depth_mm + 3, 0, 1) * (BLOOD - hu)
        for centre, nodule in self._nodules:
            if abs(z - centre[2]) < nodule.long_axis_mm:
                self._draw_nodule(hu, z, centre, nodule)
        row, column = self._rng.integers(0, hu.shape)
        hu += self._noise[row : row + hu.shape[0], column : column + hu.shape[1]]
        return hu

    def _draw_nodule(self, hu: Array, z: float, centre: Array, nodule: PhantomNodule) -> None:
        radius_mm = nodule.long_axis_mm / 2
        columns = find_index_range(self._x, centre[0], 2 * radius_mm + 2)
        rows = find_index_range(self._y, centre[1], 2 * radius_mm + 2)
        subslice_zs = z + self._slice_mm * np.array([-0.4, 0, 0.4])
        zs, ys, xs = np.meshgrid(subslice_zs, self._y[rows], self._x[columns], indexing="ij")
        offsets = np.stack([xs, ys, zs], axis=-1) - centre
        depth_mm = radius_mm - np.linalg.norm(offsets * (1, 1.14, 1.08), axis=-1)
        opacity = np.clip(depth_mm / (1.4 if nodule.attenuation == "solid" else 2.8) + 0.5, 0, 1)
        if nodule.spiculated:
            projection_mm = (offsets @ self._spicule_directions.T).max(axis=-1)
            distance_mm = np.sqrt(np.maximum((offsets**2).sum(axis=-1) - projection_mm**2, 0))
            taper = np.clip(1 + depth_mm / (_SPICULE_LENGTH_RATIO * radius_mm), 0, 1)
            spicule_opacity = np.clip(1.1 * taper - distance_mm * 0.6 + 0.3, 0, 1) * taper**0.5
            opacity = np.maximum(opacity, spicule_opacity)
        patch = hu[rows, columns]
        patch += opacity.mean(axis=0) * np.maximum(_NODULE_HU[nodule.attenuation] - patch, 0)
