"""Find the chest's rotation, its axis of symmetry and the spine in an axial image.

An image is indexed [y, x] in LPS, so its rows run from anterior to posterior.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from srrl_app.scan.base import Hu

Mask = NDArray[np.bool_]

PIXEL_MM = 3.0
TISSUE_HU = -500.0
MIN_SPINE_EVIDENCE = 0.14
_MIN_ASPECT_RATIO = 1.12  # of a body whose outline shows its rotation
_BONE_RANGE_HU = (80.0, 220.0)
_SPINE_SIGMAS_MM = (20.0, 8.0)  # a vertebra and its arch: along the axis, and across it
_FLANK_OFFSET_MM = 33.0  # beside a vertebra, but still within a heart that holds contrast
_MIN_SPINE_OFFSET_MM = 15.0  # behind the body's centroid
_MIN_HALF_WIDTH_MM = 80.0


class Midline(NamedTuple):
    spine_row: int  # the body's last row if no spine shows
    column: int
    spine_evidence: float  # about 0.6 for a typical vertebra
    front_evidence: float  # the same measure, in front of the body's centroid
    lung_symmetry: float  # from 0 to 1
    symmetry: float  # of the bones, the skin and the lungs


def find_enclosed_pixels(is_tissue: Mask) -> Mask:
    """Return the pixels that are tissue, or have tissue on all four sides."""
    is_enclosed = np.ones_like(is_tissue)
    for axis in (0, 1):
        counts = is_tissue.cumsum(axis, dtype=np.int16)
        is_enclosed &= (counts > 0) & (counts < counts.max(axis, keepdims=True))
    return is_enclosed | is_tissue


def estimate_rotation(hu: Hu) -> float:
    """Return the angle from +x to the body's widest direction, in radians toward +y."""
    pixels_yx = np.argwhere(find_enclosed_pixels(hu[::2, ::2] > TISSUE_HU))
    if len(pixels_yx) < 2:
        return 0.0
    (yy, xy), (_, xx) = np.cov(pixels_yx.T)
    spread = math.hypot(xx - yy, 2 * xy)
    is_round = xx + yy + spread <= _MIN_ASPECT_RATIO**2 * (xx + yy - spread)
    return 0.0 if is_round else math.atan2(2 * xy, xx - yy) / 2


def find_midline(hu: Hu) -> Midline | None:
    """`hu` must be upright. Return None if it shows too little of the chest on either side."""
    is_body = find_enclosed_pixels(hu > TISSUE_HU)
    rows, columns = np.nonzero(is_body)
    if not len(rows):
        return None
    low, high = _BONE_RANGE_HU
    bone = np.clip((hu - low) / (high - low), 0, 1)
    lung = (is_body & (hu < TISSUE_HU)).astype(np.float32)
    body = is_body.astype(np.float32)
    lung_symmetry = _correlate_with_mirror(lung)
    symmetry = (
        _correlate_with_mirror(_blur_image(bone, 6.0, 6.0))
        + _correlate_with_mirror(body - _blur_image(body, 18.0, 18.0))
        + lung_symmetry
    ) / 3

    blurred, shift = _blur_image(bone, *_SPINE_SIGMAS_MM), round(_FLANK_OFFSET_MM / PIXEL_MM)
    spine = blurred - np.maximum(np.roll(blurred, shift, 1), np.roll(blurred, -shift, 1))
    # Lung lies close to both sides of a vertebra, and farther from the middle of the heart.
    flanks = np.minimum(np.roll(lung, shift, 1), np.roll(lung, -shift, 1))
    spine *= 1 + _blur_image(flanks, *_SPINE_SIGMAS_MM)
    offsets_mm = (np.arange(len(hu))[:, None] - rows.mean()) * PIXEL_MM
    back, front = (np.where(s * offsets_mm > _MIN_SPINE_OFFSET_MM, spine, 0) for s in (1, -1))
    column = int((symmetry + back.max(axis=0)).argmax())
    if min(column - columns.min(), columns.max() - column) * PIXEL_MM < _MIN_HALF_WIDTH_MM:
        return None
    evidence = float(back[:, column].max())
    return Midline(
        int(back[:, column].argmax() if evidence >= MIN_SPINE_EVIDENCE else rows.max()),
        column,
        evidence,
        float(front[:, column - 3 : column + 4].max()),
        float(lung_symmetry[column]),
        float(symmetry[column]),
    )


def _correlate_with_mirror(image: Hu) -> Hu:
    """Return the normalized correlation of `image` with its mirror image about each column."""
    width = image.shape[1]
    # Each anti-diagonal of the columns' Gram matrix holds the pairs that one axis mirrors.
    gram = np.pad(image.T @ image, ((0, 0), (0, width)))
    sums = gram.ravel()[:-width].reshape(width, -1).sum(axis=0)
    return np.asarray(sums[::2] / (gram.trace() + 1e-6))


def _blur_image(image: Hu, row_sigma_mm: float, column_sigma_mm: float) -> Hu:
    for sigma in (row_sigma_mm / PIXEL_MM, column_sigma_mm / PIXEL_MM):
        steps = np.arange(len(image), dtype=np.float32) / sigma
        weights = np.exp(-np.minimum((steps[:, None] - steps) ** 2 / 2, 20))  # no subnormals
        image = image.T @ weights / (sigma * math.sqrt(2 * math.pi))
    return image
