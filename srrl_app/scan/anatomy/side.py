"""Decide which lung holds a point, from the slices around it.

The lungs are divided by the path from the spine to the front of the chest that crosses the least
air. It follows a shifted mediastinum, and passes round lung that extends over the midline.
"""

import math

import numpy as np

from srrl_app.scan.anatomy.midline import (
    MIN_SPINE_EVIDENCE,
    PIXEL_MM,
    TISSUE_HU,
    Midline,
    estimate_rotation,
    find_enclosed_pixels,
    find_midline,
)
from srrl_app.scan.base import Hu, Scan
from srrl_app.scan.memoization import memoize_by_scan
from srrl_app.spatial.affine import Floats
from srrl_app.spatial.grid import AIR_HU
from srrl_app.vocabulary import Point, Side

_PLANE_OFFSETS_MM = (-10.0, -4.0, 0.0, 4.0, 10.0)  # within the patch that a click decodes
_MIN_FIELD_MM, _MAX_RADIUS_MM = 140.0, 400.0
_MAX_STRAIGHT_ANGLE, _MAX_UPRIGHT_ANGLE = math.radians(15), math.radians(50)
_CLEAR_SPINE_EVIDENCE = 0.3
_MIN_STRAIGHT_SYMMETRY, _MIN_ROTATED_SYMMETRY = 0.2, 0.55  # a crop can resemble a rotated chest
_MIN_LUNG_SYMMETRY = 0.75  # where no spine shows
_AIR_RANGE_HU = (-200.0, -850.0)  # from a pixel that counts as tissue to one that counts as lung
# A path's cost is in mm of lung crossed.
_COST_PER_LATERAL_MM = 0.2
_CERTAIN_COST_MARGIN, _MAX_PATH_COST = 6.0, 30.0
_MAX_STEP_PIXELS = 3  # to the side, for each row
_MAX_LUNG_DISTANCE_MM = 35.0  # from the point, which may be the centre of a mass
_VOTER_COUNT, _VOTER_DEPTH_MM = 24, 12.0
_MIN_VOTE = 0.7


@memoize_by_scan
def find_side(scan: Scan, point_lps: Point) -> Side | None:
    """Return None if the anatomy leaves a doubt, as in a crop that shows only one side."""
    point_xy = np.array(point_lps[:2])
    bounds_xy = np.array(scan.geometry.compute_bounds_lps_mm())[:, :2]
    low, high = np.clip(bounds_xy, point_xy - _MAX_RADIUS_MM, point_xy + _MAX_RADIUS_MM)
    if (high - low).min() < _MIN_FIELD_MM:
        return None
    planes = _read_axial_planes(scan, low, high, point_lps)
    # The thick slab shows the spine, and the thin one shows the lungs' borders.
    slabs = np.stack([planes.mean(axis=0), planes[1:-1].mean(axis=0)])
    point_yx = (point_xy - (low + high) / 2)[::-1] / PIXEL_MM + np.subtract(slabs.shape[1:], 1) / 2
    angle = estimate_rotation(slabs[0])
    # On a patient's side, only the spine shows which end of the axis is posterior.
    for candidate in (angle,) if abs(angle) <= _MAX_UPRIGHT_ANGLE else (angle, angle + math.pi):
        (thick_hu, thin_hu), rotated_yx = _rotate_slabs(slabs, point_yx, candidate)
        midline = find_midline(thick_hu)
        if midline and _is_midline_certain(midline, abs(angle)):
            return _vote_on_side(thin_hu, midline, rotated_yx)
    return None


def _is_midline_certain(midline: Midline, angle: float) -> bool:
    is_upright, is_straight = angle <= _MAX_UPRIGHT_ANGLE, angle <= _MAX_STRAIGHT_ANGLE
    spine, front = midline.spine_evidence, midline.front_evidence
    if max(spine, front) < MIN_SPINE_EVIDENCE:
        return is_upright and midline.lung_symmetry >= _MIN_LUNG_SYMMETRY
    # Contrast in the heart can outweigh the spine, so an upright scan's header is trusted first.
    required = min(0.4 * front, _CLEAR_SPINE_EVIDENCE) if is_upright else 3 * front
    is_posterior = spine >= max(MIN_SPINE_EVIDENCE, required)
    min_symmetry = _MIN_STRAIGHT_SYMMETRY if is_straight else _MIN_ROTATED_SYMMETRY
    return is_posterior and midline.symmetry >= min_symmetry


def _vote_on_side(hu: Hu, midline: Midline, point_yx: Floats) -> Side | None:
    """The lung pixels nearest to the point vote, since the nodule itself is tissue."""
    is_body = find_enclosed_pixels(hu > TISSUE_HU)
    lung_yx = np.argwhere(is_body & (hu < TISSUE_HU))
    distances_mm = np.linalg.norm(lung_yx - point_yx, axis=1) * PIXEL_MM
    nearest = distances_mm.argsort()[:_VOTER_COUNT]
    if not len(nearest) or distances_mm[nearest[0]] > _MAX_LUNG_DISTANCE_MM:
        return None
    nearest = nearest[distances_mm[nearest] <= distances_mm[nearest[0]] + _VOTER_DEPTH_MM]
    tissue_hu, lung_hu = _AIR_RANGE_HU
    air_mm = is_body * np.clip((hu - tissue_hu) / (lung_hu - tissue_hu), 0, 1) * PIXEL_MM
    costs = _compute_path_costs(air_mm, midline.spine_row, midline.column)
    # Positive where the cheapest path passes on the patient's right of a pixel.
    margins = np.minimum.accumulate(costs[:, ::-1], axis=1)[:, ::-1]
    margins = margins - np.minimum.accumulate(costs, axis=1)
    votes = np.clip(margins[*lung_yx[nearest].T] / _CERTAIN_COST_MARGIN, -1, 1)
    vote = np.average(votes, weights=1 / (distances_mm[nearest] + PIXEL_MM) ** 2)
    if abs(vote) < _MIN_VOTE or costs[0].min() > _MAX_PATH_COST:
        return None
    return "left" if vote > 0 else "right"


def _rotate_slabs(slabs: Hu, point_yx: Floats, angle: float) -> tuple[Hu, Floats]:
    """Undo a rotation by `angle`, and crop to the tissue. Also return the point's new position."""
    sin, cos = math.sin(angle), math.cos(angle)
    rotation = np.array([[cos, -sin], [sin, cos]])
    tissue_yx = np.vstack([np.argwhere(slabs[0, ::2, ::2] > TISSUE_HU) * 2, point_yx])
    rotated_y, rotated_x = rotation @ tissue_yx.T
    origin = np.floor([rotated_y.min(), rotated_x.min()]) - 2
    ys = np.arange(origin[0], rotated_y.max() + 3)[:, None]
    xs = np.arange(origin[1], rotated_x.max() + 3)
    padded = np.pad(slabs, ((0, 0), (1, 1), (1, 1)), constant_values=AIR_HU)
    _, height, width = padded.shape
    rows = np.clip(cos * ys + (sin * xs + 1.5), 0, height - 1).astype(int)
    columns = np.clip(-sin * ys + (cos * xs + 1.5), 0, width - 1).astype(int)
    rotated = padded.reshape(len(slabs), -1).take(rows * width + columns, axis=1)
    return rotated, rotation @ point_yx - origin


def _read_axial_planes(scan: Scan, low_xy: Floats, high_xy: Floats, point_lps: Point) -> Hu:
    """Return HU of the nearest voxels, indexed [plane, y, x] and centred in the given box."""
    geometry = scan.geometry
    counts = 2 * ((high_xy - low_xy) // (2 * PIXEL_MM)).astype(int)
    xs, ys = ((np.arange(count) - (count - 1) / 2) * PIXEL_MM for count in counts)
    centres = [(*(low_xy + high_xy) / 2, point_lps[2] + offset) for offset in _PLANE_OFFSETS_MM]
    origins = geometry.lps_to_index(centres).T[..., None, None].astype(np.float32)
    x_step, y_step = np.linalg.inv(geometry.affine)[:3, :2].T[..., None, None]
    offsets = (x_step * xs + y_step * ys[:, None]).astype(np.float32)
    i, j, k = np.rint(origins + offsets[:, None]).astype(np.int32)
    width, height, depth = geometry.shape_ijk
    k = k.clip(0, depth - 1)
    is_read = np.bincount(k.ravel()) > 0
    step = max(int(PIXEL_MM / max(geometry.spacing_mm[:2])), 1)
    hu = scan.read_slices(np.flatnonzero(is_read).tolist(), *[slice(None, None, step)] * 2)
    flat = ((is_read.cumsum() - 1)[k] * hu.shape[1] + j // step) * hu.shape[2] + i // step
    is_inside = (i >= 0) & (i < width) & (j >= 0) & (j < height)
    values = np.maximum(hu.take(flat, mode="clip"), AIR_HU)
    return np.where(is_inside, values, np.float32(AIR_HU))


def _compute_path_costs(air_mm: Hu, spine_row: int, spine_column: int) -> Floats:
    """Return for each pixel the cost of the cheapest path through it, from the spine to row 0."""
    height, width = air_mm.shape
    columns = np.arange(width)
    steps = np.arange(-_MAX_STEP_PIXELS, _MAX_STEP_PIXELS + 1)[:, None]
    sources = np.clip(columns + steps, 0, width - 1)
    air_sums = air_mm[: spine_row + 1].cumsum(axis=1) - air_mm[: spine_row + 1] / 2
    # A step to the side crosses the pixels between its ends.
    step_costs = np.abs(air_sums[:, sources] - air_sums[:, None]) + air_mm[: spine_row + 1, None]
    step_costs += (_COST_PER_LATERAL_MM * PIXEL_MM * np.abs(steps)).astype(np.float32)
    from_spine, to_front = np.zeros((2, height, width))
    from_spine[spine_row:] = PIXEL_MM * np.abs(columns - spine_column)
    for row in range(spine_row - 1, -1, -1):
        from_spine[row] = (from_spine[row + 1][sources] + step_costs[row]).min(axis=0)
    for row in range(spine_row):
        to_front[row + 1] = (to_front[row][sources] + step_costs[row]).min(axis=0)
    return np.asarray(from_spine + to_front)
