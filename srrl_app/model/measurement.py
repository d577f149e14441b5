"""Sub-voxel measurements of an outline. NumPy only: importing SciPy takes longer than a click."""

import numpy as np
from numpy.typing import NDArray

from srrl_app.spatial.grid import OUTLINE_LEVEL

Field = NDArray[np.float32]  # [z, y, x], inside where it is above OUTLINE_LEVEL
Mask = NDArray[np.bool_]

DIRECTION_COUNT = 48
_ANGLES = np.linspace(0, np.pi, DIRECTION_COUNT, endpoint=False)
_DIRECTIONS_YX = np.stack([np.sin(_ANGLES), np.cos(_ANGLES)])
_SOLID_THRESHOLD_HU = -300.0


def find_nearest_component(field: Field, index_zyx: NDArray[np.float64]) -> tuple[Field, float]:
    """Return `field` masked to the component nearest `index_zyx`, and its distance in voxels."""
    inside = field > OUTLINE_LEVEL
    voxels = _find_true_indices(inside)
    if not len(voxels):
        return np.zeros_like(field), np.inf
    distances = np.linalg.norm(voxels - index_zyx, axis=1)
    component = np.zeros_like(inside)
    component[tuple(voxels[distances.argmin()])] = True
    while not np.array_equal(dilated := _dilate_mask(component) & inside, component):
        component = dilated
    with_border = _dilate_mask(_dilate_mask(component)) & (component | ~inside)
    return np.where(with_border, field, np.float32(0)), float(distances.min())


def compute_centroid_zyx(field: Field) -> NDArray[np.float64]:
    profiles = (field.sum((1, 2)), field.sum((0, 2)), field.sum((0, 1)))
    return np.array([profile @ np.arange(len(profile)) / profile.sum() for profile in profiles])


def is_touching_border(field: Field) -> bool:
    core = field[1:-1, 1:-1, 1:-1]
    return bool((field > OUTLINE_LEVEL).sum() > (core > OUTLINE_LEVEL).sum())


def find_axial_axes(field: Field) -> NDArray[np.float64]:
    """Return the ends of the long and the short axis as indices [axis, end, (z, y, x)].

    The long axis is the longest chord in any axial plane. The short axis spans the outline's
    width in that plane, at right angles. An empty outline has axes of length 0.
    """
    padded = np.pad(field, ((0, 0), (1, 1), (1, 1))) - OUTLINE_LEVEL
    points = np.concatenate([_find_zero_crossings(padded, 1), _find_zero_crossings(padded, 2)])
    if not len(points):
        return np.zeros((2, 2, 3))
    points = points[points[:, 0].argsort()] - (0, 1, 1)
    starts = np.unique(points[:, 0], return_index=True)[1]
    projections = points[:, 1:] @ _DIRECTIONS_YX
    extents = np.maximum.reduceat(projections, starts) - np.minimum.reduceat(projections, starts)
    plane, angle = np.unravel_index(extents.argmax(), extents.shape)
    contour = np.split(points, starts[1:])[plane]
    along = contour[:, 1:] @ _DIRECTIONS_YX[:, angle]
    long_ends = contour[[along.argmin(), along.argmax()]]
    _, step_y, step_x = long_ends[1] - long_ends[0]
    normal = np.array([0, -step_x, step_y]) / np.hypot(step_y, step_x)
    across = contour @ normal
    extremes = contour[[across.argmin(), across.argmax()]]
    short_ends = extremes.mean(0) + np.outer((-0.5, 0.5), normal * np.ptp(across))
    return np.stack([long_ends, short_ends])


def measure_axial_axes_voxels(field: Field) -> tuple[float, float]:
    """
    >>> field = np.zeros((3, 9, 9), np.float32)
    >>> field[1, 4, 2:7] = 1
    >>> measure_axial_axes_voxels(field)
    (5.0, 1.0)
    """
    long, short = np.linalg.norm(np.diff(find_axial_axes(field), axis=1)[:, 0], axis=1).tolist()
    return long, short


def measure_sizes(field: Field, voxel_mm: float) -> NDArray[np.float64]:
    """Return the long and short axes in mm, and the volume in mm3."""
    long, short = measure_axial_axes_voxels(field)
    return np.array([long * voxel_mm, short * voxel_mm, field.sum() * voxel_mm**3], float)


def compute_inside_fractions(field: Field) -> Field:
    """Return the fraction of each voxel inside the surface. For a binary mask, that is the mask."""
    slopes = np.linalg.norm(np.gradient(field), axis=0)
    fractions: Field = np.clip(0.5 + (field - OUTLINE_LEVEL) / np.maximum(slopes, 1e-6), 0, 1)
    return fractions


def measure_solid_part_voxels(outline: Field, hu: Field) -> float:
    """Return the mean diameter of the solid component at the nodule's density peak."""
    dense = np.minimum(outline, OUTLINE_LEVEL + (hu - _SOLID_THRESHOLD_HU) / 600).clip(0)
    # The neighbour sum favours a solid core over a thin vessel that crosses the nodule.
    neighbour_sum = sum(np.roll(dense, shift, axis) for shift in (-1, 1) for axis in range(3))
    densest = np.array(np.unravel_index(np.argmax(neighbour_sum), dense.shape), float)
    return sum(measure_axial_axes_voxels(find_nearest_component(dense, densest)[0])) / 2


def compute_shell_mask(field: Field) -> Mask:
    """Return the voxels at distance 2 from the outline, beyond its partial-volume edge."""
    near = _dilate_mask(field > OUTLINE_LEVEL)
    return _dilate_mask(near) & ~near


def _find_zero_crossings(signed: Field, axis: int) -> NDArray[np.float64]:
    """Return the fractional indices at which the sign changes along `axis`."""
    indices = _find_true_indices(np.diff(signed > 0, axis=axis))
    step = np.eye(3, dtype=int)[axis]
    before, after = signed[tuple(indices.T)], signed[tuple((indices + step).T)]
    points: NDArray[np.float64] = indices + np.outer(before / (before - after), step)
    return points


def _dilate_mask(mask: Mask) -> Mask:
    """Shifts of the flat array are several times faster than shifts along an axis."""
    padded = np.zeros(np.add(mask.shape, 1), bool)  # the padding prevents wrap-around between rows
    padded[:-1, :-1, :-1] = mask
    dilated = padded.copy()
    source, target = padded.ravel(), dilated.ravel()
    for step in padded.strides:
        target[step:] |= source[:-step]
        target[:-step] |= source[step:]
    return dilated[:-1, :-1, :-1].copy()


def _find_true_indices(mask: Mask) -> NDArray[np.intp]:
    """Equivalent to `np.argwhere`, which is slow in three dimensions."""
    return np.stack(np.unravel_index(np.flatnonzero(mask), mask.shape), 1)
