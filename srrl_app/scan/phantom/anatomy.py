"""The phantom's anatomy, by axial slice. Coordinates are LPS mm from the centre of the chest.

A depth is an approximate signed distance to a structure's surface in mm, positive inside.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_Pair = tuple[float, float]

AIR, LUNG, FAT, MUSCLE, BLOOD, LIVER, MARROW, CORTEX = -1000, -865, -105, 48, 42, 58, 190, 750  # HU
_LUNG_TOP_MM, _LUNG_BOTTOM_MM = 128.0, -132.0
_CAGE_RADII_MM = (138.0, 94.0)  # inside the ribs, at the widest level
_VERTEBRA_HEIGHT_MM = 25.0


def compute_cage_radius(x: Array, y: Array) -> Array:
    """Return a superelliptic radius that is 1 on the inner surface of the widest ribs."""
    lateral = np.abs(x) / (_CAGE_RADII_MM[0] * (1 + 0.07 * np.tanh(y / 60)))
    return (lateral**2.4 + (np.abs(y) / _CAGE_RADII_MM[1]) ** 2.4) ** (1 / 2.4)


def compute_lung_depth(x: Array, y: Array, z: Any, cage_radius: Array) -> Array:
    below_apex = np.clip((_LUNG_TOP_MM - z) / 26, 0, 1)
    taper = np.sqrt(below_apex * (2 - below_apex))
    depth = (_compute_cage_scale(z) * (0.5 + 0.5 * taper) - cage_radius) * 105
    mediastinum = 4 + 23 * np.exp(-(((y + 10) / 52) ** 2)) + 26 * np.clip((y - 45) / 40, 0, 1) ** 2
    for distance, blend_mm in (
        (np.abs(x - 2) - mediastinum - 26 * (1 - taper), 14),
        (-_compute_ellipse_depth(x, y, (0, 62), (25, 27)), 6),  # spine
        (-_compute_ellipse_depth(x, y, (22, 38), (15, 15)), 4),  # descending aorta
        (-_compute_heart_depth(x, y, z) - 3, 9),
        (-_compute_abdomen_depth(x, y, z), 4),
    ):
        overlap = np.maximum(blend_mm - np.abs(depth - distance), 0)
        depth = np.minimum(depth, distance) - overlap * overlap * (0.25 / blend_mm)  # smooth min
    return np.asarray(depth)


def _compute_cage_scale(z: Any) -> Any:
    return 1 - 0.42 * np.clip((z + 30) / 165, 0, 1) ** 2.6


def _compute_ellipse_depth(x: Array, y: Array, centre: _Pair, radii: _Pair) -> Array:
    radius = np.sqrt(((x - centre[0]) / radii[0]) ** 2 + ((y - centre[1]) / radii[1]) ** 2)
    return np.asarray((1 - radius) * min(radii))


def _compute_heart_depth(x: Array, y: Array, z: Any) -> Array:
    u, v = 0.8 * (x - 18) - 0.6 * (y + 32), 0.6 * (x - 18) + 0.8 * (y + 32)
    return np.asarray((1 - np.sqrt((u / 63) ** 2 + (v / 47) ** 2 + ((z + 48) / 62) ** 2)) * 50)


def _compute_abdomen_depth(x: Array, y: Array, z: Any) -> Array:
    diaphragm_z = -84 - 5 * np.tanh(x / 30) - ((np.abs(x) - 52) / 13) ** 2 - ((y + 12) / 15) ** 2
    return np.asarray(np.maximum(diaphragm_z, _LUNG_BOTTOM_MM) - z)


def _fill_region(hu: Array, depth_mm: Array, value: Any, edge_mm: float = 1.6) -> None:
    """Set `hu` to `value` where `depth_mm` is positive, with a partial-volume ramp of `edge_mm`."""
    hu += np.clip(depth_mm * (1 / edge_mm) + 0.5, 0, 1) * (value - hu)


def find_index_range(positions_mm: Array, centre_mm: float, radius_mm: float) -> slice:
    return slice(*np.searchsorted(positions_mm, [centre_mm - radius_mm, centre_mm + radius_mm]))


class Body:
    """Every structure except the pulmonary vessels and the nodules, on one in-plane grid."""

    def __init__(self, x_mm: Array, y_mm: Array) -> None:
        x, y = self._x, self._y = x_mm[None, :], y_mm[:, None]
        self._cage_radius = compute_cage_radius(x, y)
        angle = np.arctan2(np.abs(x), y)  # 0 at the spine, pi at the sternum
        self._rib_drop_mm = 27 * angle
        self._rib_ends_mm = np.minimum(2.62 - angle, angle - 0.2) * 100
        hu = self._background = np.full(angle.shape, AIR, np.float32)
        table = 140 - (x / 42) ** 2 - y
        _fill_region(hu, np.minimum(1.0 - np.abs(table), 165 - np.abs(x)), -150)
        skin = _compute_ellipse_depth(x, y, (0, 1), (172, 126)) * 0.45
        skin += (1.275 - self._cage_radius) * 58
        _fill_region(hu, skin, 10)
        _fill_region(hu, skin - 2, FAT)
        _fill_region(hu, skin - 11 - 3 * np.sin(angle * 5) * np.sin(angle), MUSCLE)

    def render_slice(self, z: float) -> tuple[Array, Array]:
        """Return the HU and the lung depth of each pixel."""
        x, y, hu = self._x, self._y, self._background.copy()
        cage_scale = float(_compute_cage_scale(z))
        wall = (self._cage_radius - cage_scale) * 105
        _fill_region(hu, np.minimum(1.0 - np.abs(wall - 14), self._rib_ends_mm - 25), FAT + 30, 3)
        _fill_region(hu, -wall - 1, FAT + 25)
        if -175 < z < _LUNG_TOP_MM + 10:
            offset = np.abs((self._rib_drop_mm + z % 24) * (1 / 24) % 1 - 0.5) * 14
            rib = np.minimum(3.9 - np.sqrt((wall - 5.2) ** 2 + offset * offset), self._rib_ends_mm)
            _fill_region(hu, rib, CORTEX - np.clip(rib - 0.9, 0, 1) * (CORTEX - MARROW))
        if z < -80:
            _fill_region(hu, np.minimum(_compute_abdomen_depth(x, y, z), -wall - 2), LIVER, 3)
        if -112 < z < 16:
            _fill_region(hu, _compute_heart_depth(x, y, z), BLOOD, 2.5)
        lung_depth = np.full_like(hu, -10)
        if _LUNG_BOTTOM_MM < z < _LUNG_TOP_MM:
            lung_depth = compute_lung_depth(x, y, np.float32(z), self._cage_radius)
            _fill_region(hu, lung_depth, LUNG + y * 0.22, 2.0)  # dependent lung is denser
        self._draw_mediastinum(hu, z)
        self._draw_spine_and_sternum(hu, z, cage_scale)
        return hu, lung_depth

    def _draw_mediastinum(self, hu: Array, z: float) -> None:
        if z < 62:
            self._draw_ellipse(hu, (22, 38), (12.5, 12.5), BLOOD)  # descending aorta
        if -10 < z < 62:
            self._draw_ellipse(hu, (-4, -36), (16, 16), BLOOD)  # ascending aorta
            self._draw_ellipse(hu, (-19, -16), (7, 9), BLOOD)  # vena cava
        if -10 < z < 36:
            self._draw_ellipse(hu, (17, -14), (12, 17), BLOOD)  # pulmonary trunk
        if 50 < z < 76:
            scale = math.sqrt(1 - ((z - 63) / 13.5) ** 2)
            self._draw_ellipse(hu, (12, -4), (14 * scale, 46 * scale), BLOOD)  # aortic arch
        self._draw_ellipse(hu, (3, 29), (7, 5), MUSCLE)  # oesophagus
        if z > 8:  # trachea and main bronchi: the wall, then the lumen
            offset_mm = max(42 - z, 0) * 0.62
            lumen_mm = 8.5 - min(offset_mm, 10) * 0.22
            for radius_mm, value in ((lumen_mm + 1.5, 20), (lumen_mm, AIR)):
                for x in (-offset_mm - 2, offset_mm - 2):
                    self._draw_ellipse(hu, (x, 11), (radius_mm, radius_mm), value)

    def _draw_spine_and_sternum(self, hu: Array, z: float, cage_scale: float) -> None:
        phase = z / _VERTEBRA_HEIGHT_MM % 1
        if -70 < z < 95:
            self._draw_bone(hu, (0, -_CAGE_RADII_MM[1] * cage_scale - 6), (15, 5.5))  # sternum
        if 0.3 < phase < 0.8:
            for x in (-17, 17):
                self._draw_bone(hu, (x, 95), (13, 4))  # transverse process
        self._draw_bone(hu, (0, 103), (3.5, 11))  # spinous process
        self._draw_bone(hu, (0, 85), (13, 12))  # vertebral arch
        self._draw_ellipse(hu, (0, 84), (8, 8), 25)  # spinal canal
        if phase < 0.18:
            self._draw_ellipse(hu, (0, 61), (18, 16), 85)  # intervertebral disc
        else:
            concavity_mm = 1.5 * math.sin((phase - 0.18) / 0.82 * math.pi)
            self._draw_bone(hu, (0, 61), (18 - concavity_mm, 16 - concavity_mm))  # vertebral body

    def _draw_bone(self, hu: Array, centre: _Pair, radii: _Pair) -> None:
        self._draw_ellipse(hu, centre, radii, CORTEX)
        self._draw_ellipse(hu, centre, (radii[0] - 1.4, radii[1] - 1.4), MARROW)

    def _draw_ellipse(self, hu: Array, centre: _Pair, radii: _Pair, value: float) -> None:
        columns = find_index_range(self._x[0], centre[0], radii[0] * 1.3 + 2)
        rows = find_index_range(self._y[:, 0], centre[1], radii[1] * 1.3 + 2)
        depth = _compute_ellipse_depth(self._x[:, columns], self._y[rows], centre, radii)
        _fill_region(hu[rows, columns], depth, value)
