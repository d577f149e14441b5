"""Values on a regular grid in patient space, shared by scans, models and exports."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from srrl_app.spatial.affine import Floats
from srrl_app.vocabulary import Point

AIR_HU = -1024.0
OUTLINE_LEVEL = 0.5  # the isosurface of an outline's linearly interpolated probabilities


@dataclass(frozen=True)
class Cube:
    """Cubic voxels whose axes run along +x, +y and +z of LPS. `values` is indexed [z, y, x].

    `values` are HU in a cube cut from a scan, and nodule probabilities in an outline.
    """

    values: NDArray[np.float32]
    origin_lps_mm: Point  # the centre of voxel [0, 0, 0]
    voxel_mm: float

    @cached_property
    def inside_points(self) -> Floats:
        """The (x, y, z) of each voxel inside an outline."""
        indices_xyz = np.argwhere(self.values >= OUTLINE_LEVEL)[:, ::-1]
        return np.asarray(self.origin_lps_mm + indices_xyz * self.voxel_mm)

    @cached_property
    def inside_bounds(self) -> tuple[list[float], list[float]]:
        """The minimum and maximum corners of the voxels inside an outline."""
        points, half_mm = self.inside_points, self.voxel_mm / 2
        low, high = points.min(axis=0, initial=np.inf), points.max(axis=0, initial=-np.inf)
        return (low - half_mm).tolist(), (high + half_mm).tolist()

    @cached_property
    def fingerprint(self) -> tuple[object, ...]:
        """A cache key, valid within one process."""
        return *self.origin_lps_mm, self.voxel_mm, self.values.shape, hash(self.values.tobytes())


def build_grid_points(origin: Floats | Point, shape_zyx: tuple[int, ...], spacing: float) -> Floats:
    """Return the (x, y, z) of each grid point, indexed [z, y, x]."""
    return np.asarray(origin + np.moveaxis(np.indices(shape_zyx)[::-1], 0, -1) * spacing)
