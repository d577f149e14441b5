"""A nodule's key images: its axial slice, a magnification, and the prior at the same scale."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import map_coordinates

from srrl_app.export import formatting, signing
from srrl_app.export.items import ExamItem, list_items
from srrl_app.export.panel import AXIAL, Panel
from srrl_app.export.picture import render_text, stack_images
from srrl_app.export.report import Report
from srrl_app.scan.base import Hu, Scan, ScanMetadata
from srrl_app.scoring.location import find_image
from srrl_app.scoring.result import Result
from srrl_app.spatial.affine import Floats, as_point
from srrl_app.spatial.grid import AIR_HU, OUTLINE_LEVEL, Cube
from srrl_app.vocabulary import Point

KEY_IMAGE_PIXELS = 512
_MIN_FOV_MM = 44.0  # field of view
_FOV_PER_LONG_AXIS = 2.0


class KeyImages(NamedTuple):
    item: ExamItem
    overview: Image.Image
    current: Image.Image
    prior: Image.Image | None
    slice_index: int  # of the current scan
    image_number: int | None  # of that slice


def render_key_images(report: Report, scan: Scan, prior: Scan | None) -> list[KeyImages]:
    return [_render_item(item, scan, prior) for item in list_items(report)]


def format_caption(item: ExamItem) -> str:
    description = formatting.format_description(item.result)
    return formatting.join_text(item.label, description, separator=": ")


def compose_key_image(report: Report, images: KeyImages) -> Image.Image:
    """Return the images side by side under their caption, for display without the report."""
    panels = [
        np.asarray(image) for image in (images.overview, images.current, images.prior) if image
    ]
    row = Image.fromarray(np.hstack(panels))
    caption = render_text(format_caption(images.item), 26, row.width)
    status = render_text(
        f"{signing.format_status(report)} {formatting.RESEARCH_ONLY}", 20, row.width
    )
    return stack_images([caption, row, status])


def _render_item(item: ExamItem, scan: Scan, prior: Scan | None) -> KeyImages:
    result, case = item.result, item.result.case
    long_axis_mm = max(case.long_axis_mm or 0, case.prior_long_axis_mm or 0)
    fov_mm = max(_MIN_FOV_MM, _FOV_PER_LONG_AXIS * long_axis_mm)
    centre = result.centre_lps or result.point_lps
    assert centre is not None
    calipers = [ends for ends in (result.long_axis_ends_lps, result.short_axis_ends_lps) if ends]
    if calipers:  # show the plane in which the axes were measured
        centre = centre[0], centre[1], calipers[0][0][2]

    low, high = np.array(scan.geometry.compute_bounds_lps_mm())
    scan_centre = as_point([*(low + high)[:2] / 2, centre[2]])
    overview = _create_panel(scan, centre, scan_centre, float((high - low)[:2].max()))
    overview.draw_box(centre, fov_mm)
    overview.draw_labels(item.label, _format_slice(scan, centre))

    current = _create_magnification(scan, centre, fov_mm, result.outline, case.long_axis_mm)
    for ends in calipers:
        current.draw_caliper(ends)
    size = formatting.format_size(case.long_axis_mm, case.short_axis_mm)
    current.draw_labels(_format_title("Current", scan.metadata), _format_slice(scan, centre), size)
    prior_image = _render_prior(result, prior, fov_mm) if prior else None
    k = round(float(scan.geometry.lps_to_index(scan.geometry.find_nearest_voxel_centre(centre))[2]))
    return KeyImages(item, overview.image, current.image, prior_image, k, scan.get_image_number(k))


def _render_prior(result: Result, prior: Scan, fov_mm: float) -> Image.Image | None:
    case = result.case
    if case.prior_point_lps is None:
        return None
    is_new = result.change == "new"
    outline = None if is_new else result.prior_outline
    centre = (outline and _find_widest_centre(outline)) or case.prior_point_lps
    diameter_mm = case.prior_long_axis_mm or case.long_axis_mm
    panel = _create_magnification(prior, centre, fov_mm, outline, diameter_mm)
    size = formatting.format_size(case.prior_long_axis_mm, case.prior_short_axis_mm)
    title = _format_title("Prior", prior.metadata)
    panel.draw_labels(title, _format_slice(prior, centre), "Not seen" if is_new else size)
    return panel.image


def _find_widest_centre(outline: Cube) -> Point | None:
    """Return the centre of the outline's largest axial section."""
    mask = outline.values >= OUTLINE_LEVEL
    if not mask.any():
        return None
    z = int(outline.values.sum(axis=(1, 2), where=mask).argmax())
    y, x = np.argwhere(mask[z]).mean(axis=0)
    return as_point(np.array([x, y, z]) * outline.voxel_mm + outline.origin_lps_mm)


def _create_magnification(
    scan: Scan, centre_lps: Point, fov_mm: float, outline: Cube | None, diameter_mm: float | None
) -> Panel:
    panel = _create_panel(scan, centre_lps, centre_lps, fov_mm)
    if outline is None:
        panel.draw_cross_hairs(0.6 * (diameter_mm or 0))
    else:
        panel.draw_outline(outline)
    return panel


def _create_panel(scan: Scan, nodule_lps: Point, centre_lps: Point, fov_mm: float) -> Panel:
    """Show the acquired slice that is nearest to `nodule_lps`, unblended with its neighbours."""
    z_mm = scan.geometry.find_nearest_voxel_centre(nodule_lps)[2]
    sample_count = min(KEY_IMAGE_PIXELS, math.ceil(2 * fov_mm / min(scan.geometry.spacing_mm)))
    offsets_mm = ((np.arange(sample_count) + 0.5) / sample_count - 0.5) * fov_mm
    x_mm, y_mm = np.meshgrid(centre_lps[0] + offsets_mm, centre_lps[1] + offsets_mm)
    hu = _sample_hu(scan, np.stack([x_mm, y_mm, np.full_like(x_mm, z_mm)], axis=-1))
    return Panel(hu, AXIAL, centre_lps, fov_mm, KEY_IMAGE_PIXELS)


def _sample_hu(scan: Scan, points_lps: Floats) -> Hu:
    unclipped = scan.geometry.lps_to_index(points_lps).round(3)
    indices = unclipped.clip(0, np.array(scan.geometry.shape_ijk) - 1)
    start, stop = np.floor(indices.min(axis=(0, 1))), indices.max(axis=(0, 1))
    columns, rows, ks = (slice(int(a), math.ceil(b) + 1) for a, b in zip(start, stop, strict=True))
    box = scan.read_hu(ks.start, ks.stop, rows, columns)
    hu: Hu = map_coordinates(box, np.moveaxis(indices - start, -1, 0)[::-1], order=1)
    is_outside = (np.abs(unclipped - indices) > 0.5).any(axis=-1)
    hu[is_outside] = 2 * AIR_HU  # black, so that it is not read as lung
    return hu


def _format_title(name: str, metadata: ScanMetadata) -> str:
    return f"{name}\n{metadata.study_date or ''}"


def _format_slice(scan: Scan, point_lps: Point) -> str:
    numbers = zip(("Series", "Image"), find_image(scan, point_lps), strict=True)
    return "\n".join(f"{name} {number}" for name, number in numbers if number is not None)
