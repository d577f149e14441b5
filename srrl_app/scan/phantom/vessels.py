"""The phantom's pulmonary vessel trees, modelled as chains of overlapping spheres."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from srrl_app.scan.phantom import anatomy
from srrl_app.scan.phantom.anatomy import Array

_LEAVES_PER_TREE = 1100
_LEAF_RADIUS_MM = 0.44
_EDGE_MM = 1.5
_NODULE_CLEARANCE_MM = 9.0
_RADIUS_BINS_MM = (0.0, 0.8, 1.6, 3.0, 9.0)  # the spheres of one bin share a patch size


class Vessels:
    def __init__(self, nodule_centres: Sequence[Array]) -> None:
        spheres = _generate_spheres()
        for centre in nodule_centres:
            distances = np.linalg.norm(spheres[:, :3] - centre, axis=1)
            spheres = spheres[distances > _NODULE_CLEARANCE_MM + spheres[:, 3]]
        spheres = spheres[np.argsort(spheres[:, 2])]
        bins = np.digitize(spheres[:, 3], _RADIUS_BINS_MM)
        self._spheres_by_bin = [spheres[bins == index] for index in np.unique(bins)]

    def rasterize_slice(self, x_mm: Array, y_mm: Array, z: float, slice_mm: float) -> Array:
        """Return the fraction of each pixel that is vessel."""
        pixel_mm = x_mm[1] - x_mm[0]
        fractions = np.zeros(len(y_mm) * len(x_mm), np.float32)
        for spheres in self._spheres_by_bin:
            extent_mm = float(spheres[:, 3].max()) + _EDGE_MM / 2
            in_slice = anatomy.find_index_range(spheres[:, 2], z, extent_mm + slice_mm / 2)
            x, y, sphere_z, radius = spheres[in_slice].T[..., None, None]
            offsets = np.arange(-round(extent_mm / pixel_mm), round(extent_mm / pixel_mm) + 1)
            columns = np.rint((x - x_mm[0]) / pixel_mm).astype(int) + offsets
            rows = np.rint((y - y_mm[0]) / pixel_mm).astype(int) + offsets[:, None]
            dz = np.maximum(np.abs(sphere_z - z) - slice_mm / 3, 0)
            distance = np.sqrt((x_mm[columns] - x) ** 2 + ((y_mm[rows] - y) ** 2 + dz**2))
            coverage = np.clip((radius - distance) / _EDGE_MM + 0.5, 0, 1)
            coverage *= np.minimum(radius / 1.3, 1)  # partial volume of a thin vessel
            np.maximum.at(fractions, (rows * len(x_mm) + columns).ravel(), coverage.ravel())
        return fractions.reshape(len(y_mm), len(x_mm))


@cache
def _generate_spheres() -> Array:
    """Return rows of (x, y, z, radius) for an arterial and a venous tree in each lung."""
    rng = np.random.default_rng(1)
    points = rng.uniform((-150, -100, -132), (150, 100, 128), (20_000, 3))
    x, y, z = points.T
    points = points[anatomy.compute_lung_depth(x, y, z, anatomy.compute_cage_radius(x, y)) > 3]
    branches: list[list[list[float]]] = []
    for side in (-1, 1):
        for hilum in ((24.0 * side, -2.0, 24.0), (26.0 * side, 8.0, -16.0)):
            leaves = rng.permutation(points[points[:, 0] * side > 0])[:_LEAVES_PER_TREE]
            branches += _iter_branches(np.array(hilum), leaves, rng)
    starts, ends = np.array(branches).transpose(1, 0, 2)
    lengths = np.linalg.norm((ends - starts)[:, :3], axis=1)
    counts = np.ceil(lengths / np.maximum(ends[:, 3] * 0.6, 0.6)).astype(int) + 1
    branch = np.repeat(np.arange(len(counts)), counts)
    t = ((np.arange(counts.sum()) - (counts.cumsum() - counts)[branch]) / counts[branch])[:, None]
    bends = np.c_[rng.normal(0, 0.05, (len(counts), 3)) * lengths[:, None], np.zeros(len(counts))]
    spheres = starts[branch] + (ends - starts)[branch] * t + bends[branch] * np.sin(np.pi * t)
    return np.asarray(spheres, np.float32)


def _iter_branches(
    start: Array, leaves: Array, rng: np.random.Generator, parent_radius_mm: float | None = None
) -> Iterator[list[list[float]]]:
    """Extend towards the centroid of `leaves`, then bisect them across about their major axis."""
    centroid = leaves.mean(axis=0)
    end = start + (centroid - start) * (0.42 if len(leaves) > 1 else 1.0)
    radius_mm = _LEAF_RADIUS_MM * len(leaves) ** 0.37
    yield [[*start, ((parent_radius_mm or radius_mm) + radius_mm) / 2], [*end, radius_mm]]
    if len(leaves) > 1:
        offsets = leaves - centroid
        is_positive = offsets @ (offsets.T @ offsets @ rng.standard_normal(3)) > 0
        yield from _iter_branches(end, leaves[is_positive], rng, radius_mm)
        yield from _iter_branches(end, leaves[~is_positive], rng, radius_mm)
