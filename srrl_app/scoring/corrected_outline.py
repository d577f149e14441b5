"""Measure the outline that the reader corrected or drew.

The model's sizes are on the readers' scale, and differ a little from its own outline's. That
difference carries over to a similar outline, so that a small edit causes a small change.
"""

from typing import NamedTuple

import numpy as np

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.model import measurement
from srrl_app.model.segmentation import NoduleSegmentation
from srrl_app.scan.base import Scan
from srrl_app.scan.cube import cut_cube, sample_outline
from srrl_app.scan.memoization import memoize_by_scan
from srrl_app.spatial.affine import Floats, as_point, resize_segment
from srrl_app.spatial.grid import OUTLINE_LEVEL, Cube
from srrl_app.vocabulary import Case, Point

MAX_POINT_DISTANCE_MM = 15.0  # from the nodule's point to a corrected outline or a caliper
_MAX_EXTENT_MM = 200
_DICE_RANGE = (0.6, 0.9)  # over which the model's difference goes from none to all
_MIN_SHARED_FRACTION = 0.25  # of the smaller outline; below it, the model rated another object


class _Shape(NamedTuple):
    """The measurements of an outline as it is drawn."""

    centre_lps: Floats
    ends_lps: Floats  # [axis, end, (x, y, z)]
    volume_mm3: float
    solid_part_mm: float

    @property
    def axes_mm(self) -> Floats:
        return np.asarray(np.linalg.norm(self.ends_lps[:, 1] - self.ends_lps[:, 0], axis=1))


def measure_corrected_outline(
    scan: Scan, outline: Cube, point_lps: Point, model: NoduleSegmentation | None
) -> NoduleSegmentation:
    """The result has the ratings of `model` only if both outline the same nodule."""
    shape = _measure_reader_shape(scan, outline, point_lps)
    centre_lps, ends_lps, volume_mm3, solid_mm = shape
    axes_mm, heads = shape.axes_mm, frozendict[str, float]()
    min_solid_mm = max(*scan.geometry.spacing_mm, 2 * max(outline.voxel_mm, 1.0))
    dice, shared_fraction = _measure_overlap(scan, outline, model.outline) if model else (0.0, 0.0)
    if model and shared_fraction >= _MIN_SHARED_FRACTION:
        heads, min_solid_mm = frozendict(model.heads), model.min_solid_part_mm
        reference = _measure_shape(scan, model.outline)
        weight = float(np.interp(dice, _DICE_RANGE, (0, 1)))
        centre_lps = model.centre_lps + (centre_lps - reference.centre_lps)
        centre_lps = weight * centre_lps + (1 - weight) * shape.centre_lps
        model_axes_mm = np.array([model.long_axis_mm, model.short_axis_mm])
        axes_mm = axes_mm * (model_axes_mm / reference.axes_mm) ** weight
        volume_mm3 *= (model.volume_mm3 / reference.volume_mm3) ** weight
        if model.solid_part_mm and reference.solid_part_mm:
            solid_mm *= (model.solid_part_mm / reference.solid_part_mm) ** weight
        if np.allclose(ends_lps, reference.ends_lps, rtol=0, atol=1e-3):
            ends_lps = np.array([model.long_axis_ends_lps, model.short_axis_ends_lps])
    long_mm, short_mm = float(axes_mm[0]), float(axes_mm.min())
    try:
        Case(long_axis_mm=round(long_mm, 1), volume_mm3=round(volume_mm3, 1))
    except SrrlError:
        cause = f"has no nodule's shape: it is {long_mm:.1f} mm long and holds {volume_mm3:.1f} mm3"
        raise _build_outline_error(cause) from None
    solid_mm = min(solid_mm, (long_mm + short_mm) / 2)
    return NoduleSegmentation(
        True,
        as_point(centre_lps),
        outline,
        heads,
        long_mm,
        short_mm,
        volume_mm3,
        solid_mm if solid_mm >= min_solid_mm else 0.0,
        min_solid_mm,
        resize_segment(ends_lps[0], long_mm),
        resize_segment(ends_lps[1], short_mm),
    )


@memoize_by_scan
def _measure_reader_shape(scan: Scan, outline: Cube, point_lps: Point) -> _Shape:
    points = outline.inside_points
    if not len(points):
        raise _build_outline_error("is empty")
    if (extent_mm := np.ptp(points, axis=0).max()) > _MAX_EXTENT_MM:
        raise _build_outline_error(f"spans {extent_mm:.0f} mm, over the limit of {_MAX_EXTENT_MM}")
    distance_mm = np.linalg.norm(points - point_lps, axis=1).min()
    if distance_mm > MAX_POINT_DISTANCE_MM:
        raise _build_outline_error(f"is {distance_mm:.0f} mm from the nodule's point")
    if not scan.geometry.contains_points(points.mean(axis=0)):
        raise _build_outline_error("has its centre outside the scan")
    return _measure_shape(scan, outline)


@memoize_by_scan
def _measure_shape(scan: Scan, outline: Cube) -> _Shape:
    """Quantize and crop as the JSON form does, so that a round trip changes no measurement."""
    values = np.pad(np.rint(outline.values * 255) / 255, 1).astype(np.float32)
    inside = np.argwhere(values > OUTLINE_LEVEL)
    low, high = inside.min(axis=0) - 1, inside.max(axis=0) + 2
    values = np.pad(values[tuple(map(slice, low, high, strict=True))], 1)
    voxel_mm = outline.voxel_mm
    origin = outline.origin_lps_mm + (low[::-1] - 2) * voxel_mm
    fractions = measurement.compute_inside_fractions(values)
    return _Shape(
        origin + measurement.compute_centroid_zyx(fractions)[::-1] * voxel_mm,
        origin + measurement.find_axial_axes(values)[..., ::-1] * voxel_mm,
        float(fractions.sum()) * voxel_mm**3,
        _measure_solid_part_mm(scan, Cube(values, as_point(origin), voxel_mm)),
    )


def _measure_solid_part_mm(scan: Scan, outline: Cube) -> float:
    step = max(round(1 / outline.voxel_mm), 1)  # finer voxels than the model's add only time
    values, voxel_mm = outline.values[::step, ::step, ::step], step * outline.voxel_mm
    side = max(values.shape)
    centre_lps = as_point(np.add(outline.origin_lps_mm, side // 2 * voxel_mm))
    hu = cut_cube(scan, centre_lps, side, voxel_mm).values[*map(slice, values.shape)]
    return measurement.measure_solid_part_voxels(values, hu) * voxel_mm


@memoize_by_scan
def _measure_overlap(_: Scan, outline: Cube, other: Cube) -> tuple[float, float]:
    """Return the Dice coefficient, and the fraction of the smaller outline that is shared."""
    fine, coarse = sorted((outline, other), key=lambda each: each.voxel_mm)
    points = coarse.inside_points
    fine_count = (fine.values >= OUTLINE_LEVEL).sum()
    volumes_mm3 = len(points) * coarse.voxel_mm**3, fine_count * fine.voxel_mm**3
    shared_mm3 = (sample_outline(fine, points) >= OUTLINE_LEVEL).sum() * coarse.voxel_mm**3
    return float(2 * shared_mm3 / sum(volumes_mm3)), float(shared_mm3 / min(volumes_mm3))


def _build_outline_error(cause: str) -> SrrlError:
    message = f"corrected_outline {cause}. Draw it again, or undo the edit."
    return SrrlError(ErrorCode.BAD_VALUE, message, field="corrected_outline")
