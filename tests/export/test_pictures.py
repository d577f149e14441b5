import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from srrl_app.export.key_images import KEY_IMAGE_PIXELS, render_key_images
from srrl_app.export.panel import CALIPER_COLOUR, OUTLINE_COLOUR
from srrl_app.export.picture import render_picture_png
from srrl_app.export.planes import PANEL_PIXELS, render_nodule_strips
from srrl_app.export.summary import render_summary_html
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.base import ScanMetadata
from srrl_app.scan.opening import open_scan
from tests.export.samples import (
    RISK_TEXT,
    create_growing_result,
    create_no_nodule_result,
    create_report,
    create_scored_result,
)
from tests.scan import builders
from tests.scan.builders import NODULE

OTHER_POINT = tuple(np.add(NODULE, (-12, 9, 17)))


@pytest.fixture
def scan():
    volume = builders.create_clean_volume()
    return ArrayScan(volume.hu, volume.affine, ScanMetadata(patient_name="<script>^Ann"))


@pytest.mark.parametrize("flips", [(), (0, 2)])
def test_planes_flipped_volume_use_radiological_orientation(flips):
    """Offset a rod and an outline along each LPS axis, and check their positions in each plane."""
    expected = {0: [(1, 0), (1, 0), None], 1: [(0, 1), None, (1, 0)], 2: [None, (0, -1), (0, -1)]}
    for axis, directions in expected.items():
        hu = np.full((61, 61, 61), -1000, np.int16)
        hu.T[tuple(slice(40, 50) if other == axis else slice(29, 32) for other in range(3))] = 100
        volume = builders.Volume(hu, np.eye(4)).reorient_axes(flips=flips)
        result = replace(
            create_scored_result(tuple(30 + 14.5 * np.eye(3)[axis])), centre_lps=(30, 30, 30)
        )
        strip = render_nodule_strips(ArrayScan(volume.hu, volume.affine), result, None)["Current"]
        for panel, direction in zip(np.hsplit(np.array(strip), 3), directions, strict=True):
            for mask in ((panel > 200).all(axis=-1), (panel == OUTLINE_COLOUR).all(axis=-1)):
                if direction is None:
                    assert not mask.any()
                    continue
                offset = np.argwhere(mask).mean(axis=0)[::-1] + 0.5 - PANEL_PIXELS / 2
                assert offset * 56 / PANEL_PIXELS == pytest.approx(
                    14.5 * np.array(direction), abs=0.5
                )


def test_planes_draw_calipers_at_axis_ends_in_axial_plane_only(scan):
    x, y, z = NODULE
    result = replace(
        create_scored_result(),
        long_axis_ends_lps=((x - 7, y, z), (x + 7, y, z)),
        short_axis_ends_lps=((x, y - 2, z), (x, y + 4, z)),
    )
    strip = np.array(render_nodule_strips(scan, result, None)["Current"])
    pixels = np.argwhere((strip == CALIPER_COLOUR).all(axis=-1))[:, ::-1]
    offsets_mm = (pixels + 0.5 - PANEL_PIXELS / 2) * 56 / PANEL_PIXELS
    assert offsets_mm.min(axis=0) == pytest.approx((-7, -2), abs=0.2)
    assert offsets_mm.max(axis=0) == pytest.approx((7, 4), abs=0.2)


def test_planes_missing_slice_outside_the_nodule_are_rendered(tmp_path):
    slices = builders.create_dicom_slices()
    del slices[3]
    scan = open_scan(builders.write_dicom(tmp_path, slices))
    assert scan.geometry.missing_slice_gap_indices
    assert list(render_nodule_strips(scan, create_scored_result(), None)) == ["Current"]


def find_offsets_mm(mask, fov_mm):
    """Return the (x, y) of each pixel of `mask`, from the centre of the key image."""
    return ((np.argwhere(mask)[:, ::-1] + 0.5) / KEY_IMAGE_PIXELS - 0.5) * fov_mm


@pytest.mark.parametrize(
    ("order", "flips"), [((0, 1, 2), ()), ((0, 1, 2), (0, 2)), ((0, 2, 1), (1,))]
)
def test_key_images_show_the_measured_slice_in_radiological_orientation(order, flips):
    """A marker lies to the left of and behind the nodule, on the slice of the calipers only."""
    hu = np.full((61, 61, 61), -1000, np.int16)
    hu[32, 41:44, 34:37] = 100
    volume = builders.Volume(hu, np.eye(4)).reorient_axes(order, flips)
    result = replace(
        create_scored_result((20, 30, 30)), long_axis_ends_lps=((13, 30, 32.3), (27, 30, 32.3))
    )
    scan = ArrayScan(volume.hu, volume.affine)
    [images] = render_key_images(create_report([result], scan), scan, None)
    overview, current = np.array(images.overview), np.array(images.current)
    for pixels, fov_mm, expected_mm in ((overview, 61, (5, 12)), (current, 44, (15, 12))):
        marker = find_offsets_mm((pixels > 235).all(axis=-1), fov_mm)
        assert marker.mean(axis=0) == pytest.approx(expected_mm, abs=0.2)
    box = find_offsets_mm((overview == OUTLINE_COLOUR).all(axis=-1), 61)
    assert box.max(axis=0) == pytest.approx((-10 + 22, 22), abs=0.2)
    caliper = find_offsets_mm((current == CALIPER_COLOUR).all(axis=-1), 44)[:, 0]
    assert (caliper.min(), caliper.max()) == pytest.approx((-7, 7), abs=0.2)
    assert images.prior is None


def test_key_images_prior_has_the_current_scale(scan):
    result = create_growing_result(long_axis_mm=30, volume_mm3=3000, prior_centre=OTHER_POINT)
    [images] = render_key_images(create_report([result], scan, scan), scan, scan)
    for image in (images.current, images.prior):  # both outlines are 14 x 8 mm
        outline = find_offsets_mm((np.array(image) == OUTLINE_COLOUR).all(axis=-1), 60)
        assert np.ptp(outline, axis=0) == pytest.approx((14, 8), abs=0.5)


def test_picture_has_a_strip_for_each_nodule_and_prior(scan):
    results = [create_growing_result(), create_growing_result(), create_no_nodule_result()]
    report = create_report(results, scan, scan)
    without_scan, without_prior, with_prior = (
        Image.open(io.BytesIO(render_picture_png(report, *scans))).height
        for scans in ((None, None), (scan, None), (scan, scan))
    )
    assert with_prior - without_prior == without_prior - without_scan == PANEL_PIXELS


def test_summary_shows_each_nodule_and_caveat_once_and_escapes_text(scan):
    results = [create_scored_result(OTHER_POINT), create_growing_result(), create_growing_result()]
    report = create_report(results, scan, scan, comment="<script>")
    page = render_summary_html(report, scan, scan)
    assert page.count('src="data:image/png') == page.count("src=") == 3
    assert page.index("<h2>Nodule 2") < page.index("<h2>Nodule 1")
    assert "Nodule 3" not in page
    assert "Lung-RADS 4B</span></h1>" in page
    assert "<script" not in page
    assert "&lt;script&gt;, Ann" in page
    assert "doubling time 365 days" in page
    assert page.count("not a probability") == 1
    assert RISK_TEXT in page


def test_summary_click_without_nodule_stays_open():
    page = render_summary_html(create_report([create_no_nodule_result()]), None)
    assert "does not mean benign" in page
    assert "provisional" in page


def test_summary_without_scan_has_no_image():
    page = render_summary_html(create_report([create_scored_result()]), None)
    assert "<img" not in page
    assert "Lung-RADS 4A" in page
