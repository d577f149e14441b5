"""Sample nodule-free points by HU rules: lung, vessels, soft tissue, bone and the lung border."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from srrl_app.spatial.grid import AIR_HU
from srrl_app.training.segmentation.volumes import Volume

_MIN_NODULE_DISTANCE_MM = 6.0  # a closer click may be intended for the nodule


def sample_negative_points(
    volume: Volume, max_count: int, rng: np.random.Generator
) -> dict[str, NDArray[np.int16]]:
    """Return up to `max_count` voxel indices [z, y, x] for each tissue type in `volume`."""
    hu = volume.cube.values
    smoothed, body = ndimage.gaussian_filter(hu, 1.0), _segment_body(hu)
    allowed = body & (volume.nodule_distance_mm >= _MIN_NODULE_DISTANCE_MM)
    lung = (smoothed < -500) & body
    lung_fraction = ndimage.uniform_filter(lung.astype(np.float32), 13)
    local_min, local_max = ndimage.minimum_filter(smoothed, 5), ndimage.maximum_filter(smoothed, 5)
    contrast = smoothed - ndimage.gaussian_filter(hu, 3.0)
    # A vessel's contrast peaks, such as bifurcations, are the usual false positives.
    is_peak = (contrast == ndimage.maximum_filter(contrast, 3)) & (contrast > 100)
    masks = {
        "lung": lung & (local_max < -650),
        "vessel": is_peak & (smoothed > -550) & (smoothed < 400) & (lung_fraction > 0.6),
        "soft tissue": (local_min > -200) & (local_max < 200),
        "bone": (smoothed > 300) & (lung_fraction < 0.4),
        "border": (smoothed > -500) & (lung_fraction > 0.15),
    }
    points = {}
    for tissue, mask in masks.items():
        if len(candidates := np.flatnonzero(mask & allowed)):
            selected = rng.choice(candidates, min(max_count, len(candidates)), replace=False)
            points[tissue] = np.stack(np.unravel_index(selected, hu.shape), 1).astype(np.int16)
    return points


def _segment_body(hu: NDArray[np.float32]) -> NDArray[np.bool_]:
    if len(hu) < 100:  # a nodule's cube contains no skin, so exclude only a margin and padding
        return np.pad(ndimage.maximum_filter(hu, 3)[5:-5, 5:-5, 5:-5] > AIR_HU, 5)
    tissue = (ndimage.binary_opening(plane > -300, iterations=2) for plane in hu)
    return np.stack([ndimage.binary_fill_holes(plane) for plane in tissue])
