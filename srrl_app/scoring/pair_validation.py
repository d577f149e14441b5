"""Validate that a prior scan is another scan of the same patient, and is not the later one."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from srrl_app.errors import ErrorCode, SrrlError, mark_prior_scan_errors
from srrl_app.notes import Note, NoteCode, create_note
from srrl_app.scan.base import Scan, ScanMetadata
from srrl_app.scan.cube import cut_cube
from srrl_app.scan.memoization import memoize_by_scan
from srrl_app.spatial.affine import Floats, as_point
from srrl_app.vocabulary import Point

_SLICE_THICKNESS_RATIO_THRESHOLD = 1.9
_GRID_TOLERANCE_MM = 0.01
_MAX_COPY_DIFFERENCE_HU = 2.0  # a file format may round the values and the affine
_LOCAL_SIDE_VOXELS = 32
_MAX_SPARSE_SIDE_VOXELS = 128
_SPARSE_STEP_MM = 5.0


def require_valid_pair(scan: Scan, prior: Scan, point_lps: Point) -> None:
    _require_same_patient(scan.metadata, prior.metadata)
    date, prior_date = scan.metadata.study_date, prior.metadata.study_date
    if date and prior_date and prior_date > date:
        raise SrrlError(
            ErrorCode.PRIOR_IS_LATER,
            f"The prior scan ({prior_date}) is later than this one ({date}). "
            "Swap them, or choose an earlier scan.",
            study_date=date.isoformat(),
            prior_study_date=prior_date.isoformat(),
        )
    if scan is prior or _is_same_series(scan, prior):
        raise _build_same_scan_error("series")
    require_different_voxels(scan, prior, point_lps, shift_mm=np.zeros(3))


def require_comparable_prior(scan: Scan, prior: Scan) -> None:
    """Validate the pair also if there is no point to score."""
    centre_lps = scan.geometry.index_to_lps([n / 2 for n in scan.geometry.shape_ijk])
    require_valid_pair(scan, prior, as_point(centre_lps))


@memoize_by_scan
def require_different_voxels(scan: Scan, prior: Scan, point_lps: Point, shift_mm: Floats) -> None:
    """Raise if `prior` is a copy or a crop of `scan`, translated by `shift_mm`.

    Voxels are read only if the grids coincide: first near `point_lps` and, if those are equal, on
    a sparse lattice, which shows an edit elsewhere.
    """
    spacing_mm, prior_spacing_mm = (sorted(each.geometry.spacing_mm) for each in (scan, prior))
    centre_lps = scan.geometry.find_nearest_voxel_centre(point_lps)
    prior_centre_lps = as_point(centre_lps + shift_mm)
    if not np.allclose(
        [spacing_mm, prior_centre_lps],
        [prior_spacing_mm, prior.geometry.find_nearest_voxel_centre(prior_centre_lps)],
        rtol=0,
        atol=_GRID_TOLERANCE_MM,
    ):
        return
    lattices = [(_LOCAL_SIDE_VOXELS, 1.0)]
    if not scan.geometry.missing_slice_gap_indices + prior.geometry.missing_slice_gap_indices:
        slice_mm = scan.geometry.spacing_mm[2]
        step_mm = slice_mm * round(_SPARSE_STEP_MM / slice_mm)  # each plane decodes one slice
        radius_mm = np.abs(np.subtract(scan.geometry.compute_bounds_lps_mm(), centre_lps)).max()
        lattices.append((min(2 * int(radius_mm / step_mm) + 1, _MAX_SPARSE_SIDE_VOXELS), step_mm))
    for side, step_mm in lattices:
        cube = cut_cube(scan, centre_lps, side, step_mm)
        with mark_prior_scan_errors():
            prior_hu = cut_cube(prior, prior_centre_lps, side, step_mm).values
        indices_zyx = np.argwhere(np.abs(cube.values - prior_hu) > _MAX_COPY_DIFFERENCE_HU)
        points = indices_zyx[:, ::-1] * step_mm + cube.origin_lps_mm
        if (_is_interior(scan, points) & _is_interior(prior, points + shift_mm)).any():
            return
    raise _build_same_scan_error("voxels")


def _is_same_series(scan: Scan, prior: Scan) -> bool:
    """Anonymizers and editors can leave one UID on two series, so the UID alone is not enough."""
    uid, prior_uid = scan.metadata.series_uid, prior.metadata.series_uid
    return (
        _is_different(uid, prior_uid) is False
        and scan.metadata.study_date == prior.metadata.study_date
        and sorted(scan.geometry.shape_ijk) == sorted(prior.geometry.shape_ijk)
    )


def _is_interior(scan: Scan, points_lps: Floats) -> NDArray[np.bool_]:
    """Return whether interpolation at each point excludes the padding around `scan`."""
    indices = scan.geometry.lps_to_index(points_lps)
    last_index = np.subtract(scan.geometry.shape_ijk, 1)
    return np.asarray(((indices > -1e-4) & (indices < last_index + 1e-4)).all(axis=-1))


def _build_same_scan_error(attribute: str) -> SrrlError:
    return SrrlError(
        ErrorCode.PRIOR_IS_SAME_SCAN,
        f"The prior scan is this scan: it has the same {attribute}, so it cannot show change. "
        "Choose an earlier scan, or give no prior.",
        attribute=attribute,
    )


def _require_same_patient(current: ScanMetadata, prior: ScanMetadata) -> None:
    is_id_different = _is_different(current.patient_id, prior.patient_id)
    is_name_different = _is_different(current.normalized_name, prior.normalized_name)
    is_other_person = is_name_different if is_id_different is None else is_id_different
    if is_other_person or _is_different(current.sex, prior.sex):
        attribute = "patient ID" if is_id_different else "name" if is_name_different else "sex"
        raise SrrlError(
            ErrorCode.PRIOR_OTHER_PATIENT,
            f"The prior scan is of another patient: the {attribute} differs. "
            "Choose a prior of the same patient.",
            attribute=attribute,
        )


def iter_pair_notes(current: ScanMetadata, prior: ScanMetadata) -> Iterator[Note]:
    for note in prior.notes:
        if note not in current.notes:
            yield create_note(note.code, f"Prior scan: {note.message}", **note.fields, scan="prior")
    if _is_different(current.patient_id, prior.patient_id) is None:
        message = "A scan names no patient ID: check that both are of the same patient."
        yield create_note(NoteCode.PATIENT_ID_MISSING, message)
    elif _is_different(current.normalized_name, prior.normalized_name):
        message = "The scans have one patient ID but different names: check the patient."
        yield create_note(NoteCode.PATIENT_NAME_MISMATCH, message)
    if current.slice_mm and prior.slice_mm:
        thin_mm, thick_mm = sorted((current.slice_mm, prior.slice_mm))
        if thick_mm / thin_mm >= _SLICE_THICKNESS_RATIO_THRESHOLD:
            yield create_note(
                NoteCode.SLICE_THICKNESS_MISMATCH,
                f"Slices of {thin_mm:g} and {thick_mm:g} mm make small changes uncertain.",
                slice_mm=current.slice_mm,
                prior_slice_mm=prior.slice_mm,
            )


def _is_different(first: str | None, second: str | None) -> bool | None:
    """Compare case-insensitively. Return None if either value is missing."""
    return first.strip().casefold() != second.strip().casefold() if first and second else None
