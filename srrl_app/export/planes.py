"""Render a nodule and its prior in three planes, in radiological orientation."""

from PIL import Image

from srrl_app.errors import SrrlError
from srrl_app.export.panel import AXIAL, PLANES, Panel
from srrl_app.scan.base import Scan
from srrl_app.scan.cube import cut_cube
from srrl_app.scoring.result import Result
from srrl_app.spatial.grid import Cube
from srrl_app.vocabulary import LineSegment, Point

PANEL_PIXELS = 300
_CUBE_VOXELS = 81
_MIN_FOV_MM = 56.0  # field of view
_SCORED_FOV_MM = 30.0


def render_nodule_strips(
    scan: Scan | None, result: Result, prior: Scan | None
) -> dict[str, Image.Image]:
    """Return a strip of three planes for each time point with a location, all at one scale."""
    centre = result.centre_lps or result.point_lps
    if scan is None or centre is None or result.status == "refused":
        return {}
    case = result.case
    fov_mm = max(_MIN_FOV_MM, 1.8 * max(case.long_axis_mm or 0, case.prior_long_axis_mm or 0))
    calipers = [ends for ends in (result.long_axis_ends_lps, result.short_axis_ends_lps) if ends]
    if calipers:  # show the axial plane in which the axes were measured
        centre = centre[0], centre[1], calipers[0][0][2]
    views = {"Current": (scan, centre, result.outline, calipers)}
    if prior is not None and case.prior_point_lps is not None:
        views["Prior"] = (prior, case.prior_point_lps, result.prior_outline, [])
    try:
        return {name: _render_strip(name, *view, fov_mm) for name, view in views.items()}
    except SrrlError:  # a slice is missing, but outside the region that was scored
        return {name: _render_strip(name, *view, _SCORED_FOV_MM) for name, view in views.items()}


def _render_strip(
    name: str,
    scan: Scan,
    centre_lps: Point,
    outline: Cube | None,
    calipers: list[LineSegment],
    fov_mm: float,
) -> Image.Image:
    cube = cut_cube(scan, centre_lps, _CUBE_VOXELS, fov_mm / _CUBE_VOXELS)
    strip = Image.new("RGB", (len(PLANES) * PANEL_PIXELS, PANEL_PIXELS))
    for column, plane in enumerate(PLANES):
        planes_hu = cube.values.T.transpose(plane.normal, plane.vertical, plane.horizontal)
        hu = planes_hu[_CUBE_VOXELS // 2, :: plane.vertical_sign]
        panel = Panel(hu, plane, centre_lps, fov_mm, PANEL_PIXELS)
        if outline is None:
            panel.draw_cross_hairs()
        else:
            panel.draw_outline(outline)
        for ends in calipers if plane is AXIAL else ():
            panel.draw_caliper(ends)
        panel.draw_labels(f"{name}, {plane.name}")
        strip.paste(panel.image, (column * PANEL_PIXELS, 0))
    return strip
