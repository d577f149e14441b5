"""A segment's conversion to an outline, on simulated spheres."""

import base64

import numpy as np
import pytest
from SRRLLib import outlines
from SRRLLib.client import ClientError

SPACING_MM = (0.7, 0.7, 2.5)


def build_index_to_lps(tilt_degrees):
    cosine, sine = np.cos(np.radians(tilt_degrees)), np.sin(np.radians(tilt_degrees))
    affine = np.eye(4)
    affine[:3, :3] = np.array([[-1, 0, 0], [0, cosine, -sine], [0, sine, cosine]]) * SPACING_MM
    affine[:3, 3] = 30.3, -20.1, -41.7
    return affine


def build_sphere(radius_mm):
    distances = np.linalg.norm(np.indices((25, 25, 25)) - 12, axis=0)
    values = np.rint(np.clip(radius_mm - distances + 0.5, 0, 1) * 255).astype(np.uint8)
    return {
        "origin_lps_mm": [-12.0, -12.0, -12.0],
        "voxel_mm": 1.0,
        "shape_zyx": [25, 25, 25],
        "values": base64.b64encode(values.tobytes()).decode(),
    }


def measure_grid(grid):
    """Return the volume in mm3 and the centroid, with partial volumes."""
    weights = grid.values / grid.values.max()
    centroid_kji = np.tensordot(np.indices(weights.shape), weights, 3) / weights.sum()
    volume_mm3 = weights.sum() * abs(np.linalg.det(grid.index_to_lps))
    return volume_mm3, (grid.index_to_lps @ [*centroid_kji[::-1], 1])[:3]


def rasterize_outline(outline, index_to_lps):
    return outlines.read_mask(outlines.create_labelmap(outline, index_to_lps), 1)


@pytest.mark.parametrize("tilt_degrees", [0, 20])
@pytest.mark.parametrize("radius_mm", [3, 8])
def test_corrected_outline_new_segment_keeps_its_volume_and_centroid(tilt_degrees, radius_mm):
    index_to_lps = build_index_to_lps(tilt_degrees)
    mask = rasterize_outline(build_sphere(radius_mm), index_to_lps)
    outline = outlines.build_corrected_outline(None, mask)
    volume_mm3, centroid = measure_grid(outlines._decode_outline(outline))
    assert volume_mm3 == pytest.approx(measure_grid(mask)[0], rel=0.02)
    assert centroid == pytest.approx(measure_grid(mask)[1], abs=0.1)
    assert outlines.is_same_mask(rasterize_outline(outline, index_to_lps), mask)


@pytest.mark.parametrize("tilt_degrees", [0, 20])
def test_corrected_outline_erased_voxels_change_only_their_surroundings(tilt_degrees):
    index_to_lps, sphere = build_index_to_lps(tilt_degrees), build_sphere(4)
    original_mm3 = measure_grid(outlines._decode_outline(sphere))[0]
    mask = rasterize_outline(sphere, index_to_lps)
    mask.values[tuple(np.argwhere(mask.values)[0])] = 0
    outline = outlines.build_corrected_outline(sphere, mask)
    assert measure_grid(outlines._decode_outline(outline))[0] == pytest.approx(
        original_mm3, rel=0.02
    )

    mask.values[:, :, mask.values.shape[2] // 2 :] = 0
    outline = outlines.build_corrected_outline(outline, mask)
    grid = outlines._decode_outline(outline)
    assert measure_grid(grid)[1] == pytest.approx(measure_grid(mask)[1], abs=0.25)
    last_x_mm = (mask.index_to_lps @ [mask.values.shape[2] // 2 - 0.5, 0, 0, 1])[0]
    assert outline["origin_lps_mm"][0] > last_x_mm - outline["voxel_mm"]  # no rim remains


def test_corrected_outline_distant_paint_is_rejected():
    values = np.zeros((1, 1, 400), np.uint8)
    values[..., [0, -1]] = 1
    with pytest.raises(ClientError, match="too large"):
        outlines.build_corrected_outline(None, outlines.Grid(values, build_index_to_lps(0)))
