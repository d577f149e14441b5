"""Validation of a scan's modality, size, spacing and values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scan.base import Hu
from srrl_app.scan.geometry import MAX_SLICE_MM, Geometry

MIN_VOXEL_MM = 0.05
MIN_SLICES = 3
MAX_SIDE_VOXELS = 8192
MAX_SLICE_VOXELS = 2048 * 2048
MAX_VOXELS = 2**31  # 8,192 slices of 512 x 512, or 2,048 of 1024 x 1024
MAX_FILES = 100_000  # in one scan's directory or zip

_CHEST_WIDTH_THRESHOLD_MM = 250.0  # a chest volume this wide contains air or lung


def require_ct(modality: str | None) -> None:
    if modality != "CT":
        message = f"The series is not CT: its modality is {modality or 'absent'}. Provide a CT."
        raise SrrlError(ErrorCode.NOT_CT, message, modality=modality)


def require_supported_shape(shape_ijk: Sequence[int]) -> None:
    shape = " x ".join(map(str, shape_ijk))
    if min(shape_ijk) < MIN_SLICES:
        message = f"The image of {shape} voxels is not a 3D volume. Provide the whole CT series."
        raise SrrlError(ErrorCode.NOT_A_VOLUME, message, shape=list(shape_ijk))
    if (
        max(shape_ijk) > MAX_SIDE_VOXELS
        or shape_ijk[0] * shape_ijk[1] > MAX_SLICE_VOXELS
        or math.prod(shape_ijk) > MAX_VOXELS
    ):
        message = (
            f"The scan is too large: {shape} voxels. The limits are {MAX_SIDE_VOXELS:,} per axis, "
            f"{MAX_SLICE_VOXELS:,} per slice and {MAX_VOXELS:,} in total. Crop it to the chest."
        )
        raise SrrlError(ErrorCode.TOO_LARGE, message, shape=list(shape_ijk))


def require_supported_spacing(geometry: Geometry, thickness_mm: float) -> None:
    for actual_mm, measure in ((thickness_mm, "thick"), (max(geometry.spacing_mm), "apart")):
        if round(actual_mm, 2) > MAX_SLICE_MM:
            message = (
                f"The slices are too thick: {actual_mm:.3g} mm {measure}, and the limit is "
                f"{MAX_SLICE_MM:g} mm. Use a thin-slice reconstruction of this scan."
            )
            raise SrrlError(ErrorCode.THICK_SLICES, message, actual=actual_mm, limit=MAX_SLICE_MM)
    if (actual_mm := min(geometry.spacing_mm)) < MIN_VOXEL_MM:
        cause = f"The voxel spacing is {actual_mm:.3g} mm, and the minimum is {MIN_VOXEL_MM} mm"
        message = f"{cause}. Save the scan with its geometry in millimetres."
        raise SrrlError(ErrorCode.BAD_GEOMETRY, message, actual=actual_mm, limit=MIN_VOXEL_MM)


def require_hounsfield_units(sample: Hu, geometry: Geometry) -> None:
    """Raise if the whole slices in `sample` cannot be HU. A small crop may lack lung or tissue."""
    low, high = float(sample.min()), float(sample.max())
    values = sample.ravel()[:: sample.size // 50_000 | 1]

    def compute_fraction(min_hu: float, max_hu: float) -> float:
        return float(np.count_nonzero((values >= min_hu) & (values <= max_hu)) / values.size)

    extents_mm = sorted(np.multiply(geometry.shape_ijk, geometry.spacing_mm))
    # Without the intercept, soft tissue peaks near 1050. The histogram of bone has no peak there.
    peak_threshold = 0.2 if compute_fraction(-950, -150) > 0.001 else 0.05  # higher with lung
    has_shifted_peak = compute_fraction(850, 1250) > max(peak_threshold, compute_fraction(400, 800))
    has_bone_without_fat = low > -110 and high > 950
    if -20 < low < high < 20:
        cause, symptom = "normalized", "as if normalised"
    elif low >= 0 and high <= 255 and (high == 255 or values.std() > values.mean() / 4):
        cause, symptom = "windowed", "as if windowed for display"
    elif has_shifted_peak or has_bone_without_fat:
        cause, symptom = "intercept_omitted", "as if the rescale intercept was not added"
    elif compute_fraction(-300, 300) < 0.1 and compute_fraction(-1950, -1550) > 0.02:
        cause, symptom = "intercept_repeated", "as if the rescale intercept was added twice"
    elif extents_mm[1] >= _CHEST_WIDTH_THRESHOLD_MM and low > -500:
        cause, symptom = "no_air", "with no air in a whole chest"
    else:
        return
    detail = f"they range from {low:.5g} to {high:.5g}, {symptom}"
    raise build_not_hu_error(cause, detail, min_value=low, max_value=high)


def build_not_hu_error(cause: str, detail: str, **fields: Any) -> SrrlError:
    message = (
        f"The values are not Hounsfield units (HU): {detail}. Air should be near -1000 and "
        "water near 0. Export the CT again with its original values."
    )
    return SrrlError(ErrorCode.NOT_HU, message, cause=cause, **fields)
