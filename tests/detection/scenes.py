"""Variations of a real scan."""

from dataclasses import dataclass

import numpy as np

from srrl_app.scan.arrays import ArrayScan


@dataclass(frozen=True)
class Scene:
    hu: np.ndarray  # [z, y, x] at 1 mm
    affine: np.ndarray

    def to_scan(self):
        return ArrayScan(self.hu, self.affine)

    def crop_box(self, low_lps, high_lps):
        start = np.rint(np.subtract(low_lps, self.affine[:3, 3])).astype(int).clip(min=0)
        stop = np.rint(np.subtract(high_lps, self.affine[:3, 3])).astype(int)
        affine = self.affine.copy()
        affine[:3, 3] += start
        return Scene(self.hu[start[2] : stop[2], start[1] : stop[1], start[0] : stop[0]], affine)

    def crop_cube(self, centre_lps, side_mm):
        return self.crop_box(np.subtract(centre_lps, side_mm / 2), np.add(centre_lps, side_mm / 2))

    def add_sphere(self, centre_lps, diameter_mm, hu=30):
        z, y, x = np.ogrid[tuple(map(slice, self.hu.shape))]
        cx, cy, cz = np.subtract(centre_lps, self.affine[:3, 3])
        distance = np.sqrt((x - cx) ** 2 + (y - cy) ** 2 + (z - cz) ** 2)
        opacity = (diameter_mm / 2 - distance + 0.5).clip(0, 1)
        return Scene(self.hu + opacity * (hu - self.hu).clip(min=0), self.affine)
