"""Morphology against SciPy's, and axes against geometry."""

import numpy as np
import pytest
from scipy import ndimage

from srrl_app.model.measurement import compute_shell_mask, find_axial_axes, find_nearest_component


@pytest.fixture(params=range(10))
def field(request):
    return (np.random.default_rng(request.param).random((7, 9, 11)) < 0.04).astype(np.float32)


def test_compute_shell_mask_matches_scipy_dilation(field):
    near, far = (ndimage.binary_dilation(field, iterations=steps) for steps in (1, 2))
    assert np.array_equal(compute_shell_mask(field), far & ~near)


def test_find_nearest_component_matches_scipy_label(field):
    inside = ndimage.binary_dilation(field)
    labels, _ = ndimage.label(inside)
    index = np.argwhere(inside)[-1]
    component, distance = find_nearest_component(inside.astype(np.float32), index.astype(float))
    assert distance == 0
    assert np.array_equal(component > 0, labels == labels[tuple(index)])


@pytest.mark.parametrize("degrees", [0, 25, 90, 131])
def test_find_axial_axes_of_ellipsoid_returns_its_vertices(degrees):
    centre, angle = np.array([9, 15.3, 16.6]), np.radians(degrees)
    sine, cosine = np.sin(angle), np.cos(angle)
    directions = np.array([[0, sine, cosine], [0, cosine, -sine], [1, 0, 0]])
    offsets = (np.moveaxis(np.indices((20, 32, 32)), 0, -1) - centre) @ directions.T
    field = (0.5 + 2 * (1 - np.linalg.norm(offsets / (11, 5, 4), axis=-1))).clip(0, 1)
    axes = find_axial_axes(field.astype(np.float32))
    for ends, direction, radius in zip(axes, directions, (11, 5), strict=False):
        assert ends.mean(0) == pytest.approx(centre, abs=0.6)
        assert abs((ends[1] - ends[0]) @ direction) == pytest.approx(2 * radius, abs=0.2)
    assert np.diff(axes[0], axis=0)[0] @ np.diff(axes[1], axis=0)[0] == pytest.approx(0, abs=1e-6)
