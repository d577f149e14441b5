"""Ordering of a series' slices, and validation that they form one CT volume."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import compress, groupby

import numpy as np

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.notes import NoteCode, create_note
from srrl_app.scan import validation
from srrl_app.scan.base import ScanMetadata
from srrl_app.scan.dicom.metadata import build_scan_metadata, parse_thickness_mm
from srrl_app.scan.dicom.pixels import is_possibly_lossy, require_supported_syntax
from srrl_app.scan.dicom.slices import Slice
from srrl_app.scan.geometry import Geometry, compute_lower_median
from srrl_app.scan.validation import build_not_hu_error
from srrl_app.spatial.affine import Floats, format_point

_COSINE_TOLERANCE = 1e-3
_SPACING_TOLERANCE_MM = 1e-3
_POSITION_TOLERANCE_MM = 0.01
_SECONDARY_CAPTURE_CLASS = "1.2.840.10008.5.1.4.1.1.7"
# Spectral CT maps, such as iodine density. Not an allowlist: vendors spell HU in many ways.
_NON_HU_RESCALE_TYPES = re.compile(r"OD$|ED|Z_?EFF|HU_MOD|PCT|.*MG|.*UG/")
_LOSSY_NOTE = create_note(
    NoteCode.LOSSY_COMPRESSION,
    "The scan was stored with lossy compression, which can change measurements and score.",
)


@dataclass(frozen=True)
class Stack:
    slices: list[Slice]  # ascending along the normal
    duplicates: list[tuple[int, Slice]]  # additional slices at index k, whose pixels must match
    rescales: Floats  # (slope, intercept) of each slice
    geometry: Geometry
    metadata: ScanMetadata


def build_stack(images: list[Slice]) -> Stack:
    slices = _select_main_orientation(_exclude_auxiliary_images(images))
    for image in slices:
        require_supported_syntax(image.tags)
    _require_common_grid(slices)
    width, height = (int(_parse_tag(slices[:1], name, 1)[0, 0]) for name in ("Columns", "Rows"))
    cosines = compute_lower_median(_parse_tag(slices, "ImageOrientationPatient", 6)).reshape(2, 3)
    if not np.allclose(cosines @ cosines.T, np.eye(2), atol=0.01):
        raise _build_tag_error("ImageOrientationPatient", slices[0])
    origins = _parse_tag(slices, "ImagePositionPatient", 3)
    depths = origins @ np.cross(*cosines)
    order = np.argsort(depths, kind="stable")
    is_new = np.diff(depths[order], prepend=-np.inf) > _POSITION_TOLERANCE_MM
    unique_indices, ks = order[is_new], np.cumsum(is_new) - 1
    duplicates = [(int(k), slices[n]) for k, n in zip(ks[~is_new], order[~is_new], strict=True)]
    validation.require_supported_shape((width, height, len(unique_indices)))

    row_spacing_mm, column_spacing_mm = _parse_tag(slices[:1], "PixelSpacing", 2)[0]
    if min(row_spacing_mm, column_spacing_mm) <= 0:
        raise _build_tag_error("PixelSpacing", slices[0])
    i_step_mm, j_step_mm = cosines[0] * column_spacing_mm, cosines[1] * row_spacing_mm
    geometry = Geometry.from_slices(i_step_mm, j_step_mm, origins[unique_indices], (width, height))
    thickness_mm = max(parse_thickness_mm(image.tags) for image in slices)
    validation.require_supported_spacing(geometry, thickness_mm)
    ordered = [slices[n] for n in unique_indices]
    _require_not_interleaved(ordered)
    metadata = replace(
        build_scan_metadata(ordered[0].tags),
        slice_mm=thickness_mm or geometry.spacing_mm[2],
        excluded_slice_count=len(images) - len(ordered),
        notes=(_LOSSY_NOTE,) if any(is_possibly_lossy(image.tags) for image in slices) else (),
    )
    return Stack(ordered, duplicates, _parse_rescales(ordered), geometry, metadata)


def require_identical_slices(first: Slice, second: Slice) -> None:
    slopes, intercepts = _parse_rescales([first, second]).T[..., None, None]
    hu = np.stack([first.decode_pixels(), second.decode_pixels()]) * slopes + intercepts
    if not np.array_equal(*hu):
        position = format_point(_parse_tag([first], "ImagePositionPatient", 3)[0])
        names = [first.file_name, second.file_name]
        message = (
            f"Two different slices, {' and '.join(names)}, have the position {position}: the "
            "series contains duplicates or several acquisitions. Keep the slices of one."
        )
        raise SrrlError(ErrorCode.DUPLICATE_SLICES, message, files=names)


def _parse_rescales(slices: list[Slice]) -> Floats:
    for image in slices:
        if "RescaleSlope" not in image.tags or "RescaleIntercept" not in image.tags:
            detail = f"{image.file_name} has no RescaleSlope or RescaleIntercept"
            raise build_not_hu_error("no_rescale", detail, file=image.file_name)
        if _NON_HU_RESCALE_TYPES.match(rescale_type := image.tags.get("RescaleType", "HU").upper()):
            raise build_not_hu_error("rescale_type", f"their RescaleType is {rescale_type}")
    slopes = _parse_tag(slices, "RescaleSlope", 1)
    rescales = np.hstack([slopes, _parse_tag(slices, "RescaleIntercept", 1)])
    if not slopes.all() or np.abs(rescales).max() > 1e6:
        raise build_not_hu_error("bad_rescale", "a RescaleSlope is 0, or a rescale exceeds 1e6")
    return rescales


def _exclude_auxiliary_images(images: list[Slice]) -> list[Slice]:
    """Exclude localizers, and screenshots or reports with the same SeriesInstanceUID."""
    slices = [
        image
        for image in images
        if "LOCALIZER" not in image.tags.get("ImageType", "")
        and (
            "ImagePositionPatient" in image.tags
            or not image.tags.get("SOPClassUID", "").startswith(_SECONDARY_CAPTURE_CLASS)
        )
    ]
    if not slices:
        message = "The series contains only localizers or screenshots. Provide the axial series."
        raise SrrlError(ErrorCode.NOT_A_VOLUME, message)
    for image in slices:
        validation.require_ct(image.tags.get("Modality"))
    return slices


def _select_main_orientation(slices: list[Slice]) -> list[Slice]:
    cosines = _parse_tag(slices, "ImageOrientationPatient", 6)
    is_main = np.abs(cosines - compute_lower_median(cosines)).max(axis=1) <= _COSINE_TOLERANCE
    other_counts = Counter(tuple(row) for row in cosines[~is_main].round(2).tolist())
    # Allow a frontal and a lateral localizer, each the only image in its orientation.
    if other_counts.total() > 2 or max(other_counts.values(), default=0) > 1 or not is_main.any():
        message = "The slices of the series have different orientations. Keep only the axial ones."
        raise SrrlError(ErrorCode.MIXED_ORIENTATIONS, message)
    return list(compress(slices, is_main))


def _require_common_grid(slices: list[Slice]) -> None:
    keywords = ("Rows", "Columns", "PatientID", "FrameOfReferenceUID")
    mixed = [name for name in keywords if len({s.tags.get(name) for s in slices} - {None}) > 1]
    if np.ptp(_parse_tag(slices, "PixelSpacing", 2), axis=0).max() > _SPACING_TOLERANCE_MM:
        mixed.append("PixelSpacing")
    if mixed:
        cause = f"The slices differ in {' and '.join(mixed)}, so they are not one volume"
        raise SrrlError(ErrorCode.MIXED_SLICES, f"{cause}. Keep one reconstruction.", tags=mixed)
    if any(image.tags.get("SamplesPerPixel", "1") != "1" for image in slices):
        raise build_not_hu_error("data_type", "SamplesPerPixel is not 1, as in a colour image")


def _require_not_interleaved(ordered: list[Slice]) -> None:
    """Acquisitions may be consecutive along the stack, but two breath-holds must not alternate."""
    runs = [number for number, _ in groupby(s.tags.get("AcquisitionNumber") for s in ordered)]
    if len(runs) > 3 * len(set(runs)):
        message = "Several values of AcquisitionNumber are interleaved. Keep one acquisition."
        raise SrrlError(ErrorCode.MIXED_SLICES, message, tags=["AcquisitionNumber"])


def _parse_tag(slices: list[Slice], keyword: str, multiplicity: int) -> Floats:
    """Return a row of numbers for each slice. Each distinct text is parsed once."""
    row_by_text: dict[str, list[float]] = {}
    rows = []
    for image in slices:
        text = image.tags.get(keyword, "")
        if text not in row_by_text:
            try:
                row_by_text[text] = row = [float(number) for number in text.split("\\")]
            except ValueError:
                raise _build_tag_error(keyword, image) from None
            if len(row) != multiplicity or not all(abs(number) < 1e9 for number in row):
                raise _build_tag_error(keyword, image)
        rows.append(row_by_text[text])
    return np.array(rows)


def _build_tag_error(keyword: str, image: Slice) -> SrrlError:
    cause = f"{image.file_name} has {'an invalid' if keyword in image.tags else 'no'} {keyword}"
    message = f"{cause}, so its geometry is unknown. Export the series with its original tags."
    return SrrlError(ErrorCode.NO_GEOMETRY, message, file=image.file_name, tag=keyword)
