"""Points and 4 x 4 affines in LPS millimetres, and conversion from and to other frames."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from srrl_app.vocabulary import LineSegment, Point

Floats = NDArray[np.float64]
_SIGN_TO_LPS = {"L": 1.0, "R": -1.0, "P": 1.0, "A": -1.0, "S": 1.0, "I": -1.0}


def as_point(values: ArrayLike) -> Point:
    x, y, z = np.asarray(values, dtype=float).tolist()
    return x, y, z


def format_point(point: ArrayLike) -> str:
    return "({:.1f}, {:.1f}, {:.1f})".format(*as_point(point))


def convert_ras_to_lps(point: Sequence[float]) -> Point:
    """
    >>> convert_ras_to_lps((1.0, 2.0, 3.0))
    (-1.0, -2.0, 3.0)
    """
    x, y, z = point
    return -x, -y, z


def convert_affine_to_lps(index_to_world: ArrayLike, frame: str) -> Floats:
    """Convert an affine whose world `frame` is, for example, "RAS" or "LAS"."""
    signs = [_SIGN_TO_LPS[letter] for letter in frame]
    return np.asarray(np.diag([*signs, 1.0]) @ np.asarray(index_to_world), dtype=float)


def convert_affine_to_ras(index_to_lps: ArrayLike) -> Floats:
    """Return the affine that NIfTI stores."""
    return convert_affine_to_lps(index_to_lps, "RAS")  # the flip is its own inverse


def build_affine(steps_mm: ArrayLike, origin_mm: ArrayLike) -> Floats:
    """The rows of `steps_mm` are the displacements for one step in i, j and k."""
    affine = np.eye(4)
    affine[:3, :3] = np.transpose(steps_mm)
    affine[:3, 3] = origin_mm
    return affine


def get_box_corners(low: ArrayLike, high: ArrayLike) -> Floats:
    """Return the corners of an axis-aligned box, with shape (8, 3)."""
    is_high = np.indices((2, 2, 2), dtype=bool).reshape(3, 8).T
    return np.where(is_high, high, low).astype(float)


def build_translation(shift_mm: ArrayLike) -> Floats:
    return build_affine(np.eye(3), shift_mm)


def transform_points(affine: Floats, points: ArrayLike) -> Floats:
    """Apply `affine` to points of shape (..., 3)."""
    transformed: Floats = np.asarray(points, dtype=float) @ affine[:3, :3].T + affine[:3, 3]
    return transformed


def resize_segment(ends: ArrayLike, length_mm: float) -> LineSegment:
    """Keep the midpoint and the direction."""
    start, end = np.asarray(ends, dtype=float)
    half = (end - start) / np.linalg.norm(end - start) * length_mm / 2
    start, end = np.round([(start + end) / 2 - half, (start + end) / 2 + half], 2)
    return as_point(start), as_point(end)
