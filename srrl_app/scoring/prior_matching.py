"""Match a nodule to the prior scan: segment it there, or classify it as absent or doubtful."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from srrl_app.errors import ErrorCode, SrrlError, mark_prior_scan_errors
from srrl_app.model.segmentation import NoduleSegmentation
from srrl_app.notes import Note, NoteCode, create_note
from srrl_app.scan.base import Scan
from srrl_app.scan.memoization import memoize_by_scan
from srrl_app.scoring.joint_measurement import (
    JointMeasurement,
    SegmentedScan,
    Segmenter,
    measure_jointly,
)
from srrl_app.scoring.pair_validation import iter_pair_notes, require_different_voxels
from srrl_app.spatial.affine import Floats, as_point, build_translation
from srrl_app.spatial.grid import Cube
from srrl_app.vocabulary import Case, Point, PriorMatchKind

# Registration imports SciPy and SimpleITK, which a click without a prior must not wait for.
lazy from srrl_app.registration.alignment import Alignment, NoduleAligner
lazy from srrl_app.registration.density import DensityComparison

_MAX_CENTRE_OFFSET_MM = 3.0
_MAX_SPHERE_DIAMETER_MM = 60.0
_SPHERE_STEP_MM = 2.0
_DOUBT_MESSAGES = {
    "not_aligned": "The lung round this nodule was not recognised on the prior scan",
    "not_covered": "The prior scan does not cover all of this nodule",
    "off_centre": "The prior scan shows something off this nodule's centre, which may not be it",
    "indeterminate": "Its place on the prior scan shows neither a nodule nor clear lung",
}


class PriorMatch(NamedTuple):
    kind: PriorMatchKind
    point_lps: Point | None = None  # on the prior scan
    segmentation: NoduleSegmentation | None = None
    joint: JointMeasurement | None = None  # None unless both scans have an outline
    has_density_increased: bool = False  # stands in for `joint.density_sign` without `joint`
    is_certain: bool = True  # False: only the anatomy matches, and not the vessels
    doubt: str | None = None  # a key of `_DOUBT_MESSAGES`
    interval_days: int | None = None
    notes: tuple[Note, ...] = ()


class PriorMatcher:
    """Caches its expensive steps, since a viewer repeats the click after each edit. Thread-safe."""

    def __init__(self) -> None:
        self._aligner = NoduleAligner()

    def match_nodule(
        self,
        scan: Scan,
        prior: Scan,
        case: Case,
        point_lps: Point,
        segmentation: NoduleSegmentation | None,
        segment_nodule: Segmenter,
    ) -> PriorMatch:
        """`case` must have a long axis. Raises if `prior` is a translated copy of `scan`."""
        centre_lps = segmentation.centre_lps if segmentation else point_lps
        outline = segmentation.outline if segmentation else None
        with mark_prior_scan_errors():
            match = _locate_on_prior(
                scan, prior, case, centre_lps, outline, segment_nodule, self._aligner
            )
        if segmentation and match.segmentation:
            shift_mm = np.subtract(
                prior.geometry.find_nearest_voxel_centre(match.segmentation.centre_lps),
                scan.geometry.find_nearest_voxel_centre(centre_lps),
            )
            require_different_voxels(scan, prior, centre_lps, shift_mm)
            joint = _measure_pair(scan, segmentation, prior, match.segmentation, segment_nodule)
            match = match._replace(joint=joint)
        date, prior_date = scan.metadata.study_date, prior.metadata.study_date
        if date and prior_date:
            match = match._replace(interval_days=(date - prior_date).days)
        notes = (*iter_pair_notes(scan.metadata, prior.metadata), *_iter_match_notes(match, case))
        return match._replace(notes=notes)

    def locate_counterpart(
        self, scan: Scan, other: Scan, point_lps: Point, outline: Cube | None, diameter_mm: float
    ) -> Point | None:
        outline = outline or _create_sphere_outline(point_lps, diameter_mm)
        alignment = self._aligner.align_nodule(scan, other, point_lps, outline)
        if alignment is None or not other.geometry.contains_points(alignment.point_lps):
            return None
        return as_point(np.round(alignment.point_lps, 2))


@memoize_by_scan
def _measure_pair(
    scan: Scan,
    segmentation: NoduleSegmentation,
    prior: Scan,
    prior_segmentation: NoduleSegmentation,
    segment_nodule: Segmenter,
) -> JointMeasurement:
    pair = SegmentedScan(scan, segmentation), SegmentedScan(prior, prior_segmentation)
    return measure_jointly(*pair, segment_nodule)


class _Densities(NamedTuple):
    """The conclusions of a `DensityComparison`, without its arrays."""

    is_absent_on_prior: bool
    has_density_increased: bool


@memoize_by_scan
def _compare_densities(
    scan: Scan, prior: Scan, centre_lps: Point, outline: Cube, transform: Floats
) -> _Densities | None:
    """Return None if `prior` does not cover the nodule."""
    comparison = DensityComparison(scan, prior, centre_lps, outline, transform)
    if not comparison.is_covered_by_prior:
        return None
    return _Densities(comparison.is_absent_on_prior, comparison.has_density_increased)


def _locate_on_prior(
    scan: Scan,
    prior: Scan,
    case: Case,
    centre_lps: Point,
    outline: Cube | None,
    segment_nodule: Segmenter,
    aligner: NoduleAligner,
) -> PriorMatch:
    assert case.long_axis_mm is not None
    # The mask's size is rounded up, so that a small edit of the axis reuses the alignment.
    mask_mm = _SPHERE_STEP_MM * math.ceil(case.long_axis_mm / _SPHERE_STEP_MM)
    mask = outline or _create_sphere_outline(centre_lps, mask_mm)
    outline = outline or _create_sphere_outline(centre_lps, case.long_axis_mm)
    given_point = case.prior_point_lps
    alignment: Alignment | None
    if given_point is None:
        alignment = aligner.align_nodule(scan, prior, centre_lps, mask)
    else:
        try:
            prior.geometry.require_inside(given_point)
        except SrrlError as error:
            raise error.copy_with(field="prior_point_lps") from None
        translation = build_translation(np.subtract(given_point, centre_lps))
        alignment = Alignment(given_point, translation, is_vessel_match=True)
    if alignment is None:
        return PriorMatch("doubtful", doubt="not_aligned")

    densities = _compare_densities(scan, prior, centre_lps, outline, alignment.transform)
    if densities is None or not prior.geometry.contains_points(alignment.point_lps):
        return PriorMatch("doubtful", doubt="not_covered")

    segmentation = segment_nodule(prior, alignment.point_lps)
    if segmentation.is_nodule:
        offset_mm = math.dist(segmentation.centre_lps, alignment.point_lps)
        tolerance_mm = _MAX_CENTRE_OFFSET_MM
        if alignment.is_vessel_match and not densities.is_absent_on_prior:
            # Asymmetric growth shifts the centre by up to the change in radius.
            tolerance_mm += abs(case.long_axis_mm - segmentation.long_axis_mm) / 2
        if given_point or offset_mm <= tolerance_mm:
            return PriorMatch(
                "given" if given_point else "matched",
                given_point or segmentation.centre_lps,
                segmentation,
                has_density_increased=densities.has_density_increased,
                is_certain=alignment.is_vessel_match,
            )
        if offset_mm < case.long_axis_mm / 2:
            return PriorMatch("doubtful", doubt="off_centre")
    if alignment.is_vessel_match and densities.is_absent_on_prior:
        return PriorMatch("absent", as_point(np.round(alignment.point_lps, 2)))
    return PriorMatch("doubtful", doubt="indeterminate")


def build_uncovered_match(case: Case) -> PriorMatch:
    """The reader says that the prior scan omits the nodule's site."""
    if case.prior_point_lps:
        message = "prior_point_lps contradicts prior_not_covered. Leave one out."
        names = ["prior_point_lps", "prior_not_covered"]
        raise SrrlError(ErrorCode.CONTRADICTION, message, names=names, field=names[0])
    return PriorMatch("not_covered")


def _iter_match_notes(match: PriorMatch, case: Case) -> Iterator[Note]:
    has_given_size = case.prior_long_axis_mm is not None or case.prior_volume_mm3 is not None
    is_measured = not has_given_size and match.segmentation is not None
    interval_days = match.interval_days if case.days_since_prior is None else case.days_since_prior
    if match.doubt and not has_given_size and not case.change:
        yield create_note(
            NoteCode.PRIOR_MATCH_DOUBTFUL,
            f"{_DOUBT_MESSAGES[match.doubt]}, so its change is unknown. "
            "Give the prior point, or prior_long_axis_mm (0 if it was not there).",
            cause=match.doubt,
        )
    was_present = is_measured or case.prior_long_axis_mm or case.prior_volume_mm3
    if not match.doubt and not interval_days and was_present:
        message = "The interval is unknown or zero: give days_since_prior."
        yield create_note(NoteCode.INTERVAL_UNKNOWN, message, parameter="days_since_prior")


def _create_sphere_outline(centre_lps: Point, diameter_mm: float) -> Cube:
    """Return a substitute outline for a nodule that the reader measured and the model missed."""
    diameter_mm = min(diameter_mm, _MAX_SPHERE_DIAMETER_MM)
    voxel_mm = max(1.0, diameter_mm / 24)
    distances_mm = np.linalg.norm(np.indices((33, 33, 33)) - 16, axis=0) * voxel_mm
    mask = (distances_mm <= diameter_mm / 2).astype(np.float32)
    return Cube(mask, as_point(np.subtract(centre_lps, 16 * voxel_mm)), voxel_mm)
