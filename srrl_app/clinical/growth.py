"""Classify a nodule's change since the prior scan. Swapping the scans reverses every rule."""

import math
from typing import Literal, NamedTuple

from srrl_app.clinical.size import (
    compute_diameter_tenths,
    compute_sphere_diameter_tenths,
    round_to_tenths,
)
from srrl_app.vocabulary import Attenuation, Case, Change

DIAMETER_THRESHOLD_TENTHS = 15  # Lung-RADS: more than 1.5 mm
VOLUME_RATIO_THRESHOLD = 1.25  # of the larger volume to the smaller
_MAX_OPPOSING_TENTHS = 5  # a diameter that moves further against the volume conflicts with it

IndeterminateCause = Literal["within_error", "conflicting_measurements", "appearance_changed"]
_CHANGE_BY_SIGN: dict[int, Change] = {1: "growing", 0: "stable", -1: "smaller"}


class Growth(NamedTuple):
    change: Change | None  # None: see `indeterminate_cause`
    diameter_change_tenths: int | None = None
    has_solid_part_grown: bool | None = None
    volume_change_percent: float | None = None
    doubling_days: float | None = None
    is_match_certain: bool = True  # False: stability must not lower the score
    is_given: bool = False  # `change` is the reader's
    indeterminate_cause: IndeterminateCause | None = None
    is_volume_rise_implied: bool = False  # 25% or more, by the diameters, with no volumes
    is_disputed: bool = False  # the scans contradict a reader's size, which may conceal growth

    @property
    def has_diameter_grown(self) -> bool:
        """Without sizes, the reader's `growing` counts as exceeding Lung-RADS's threshold."""
        if self.diameter_change_tenths is None:
            return self.is_given and self.change == "growing"
        return self.diameter_change_tenths > DIAMETER_THRESHOLD_TENTHS

    @property
    def is_lung_rads_growth(self) -> bool:
        """Lung-RADS ignores an increase in volume alone."""
        return self.has_diameter_grown or bool(self.has_solid_part_grown)


class _Composition(NamedTuple):
    """The values of one scan that determine the size of the solid part."""

    attenuation: Attenuation | None
    solid_part_mm: float | None
    long_axis_mm: float | None
    short_axis_mm: float | None


def apply_given_change(case: Case, measured: Growth | None) -> Growth:
    """Return `case.change`, with the differences of `measured` unless they contradict it."""
    if measured is None or is_contradiction(case.change, measured):
        measured = Growth(None, has_solid_part_grown=_compare_solid_parts(case)[0])
    is_growing, is_unchanged = case.change == "growing", case.change in ("stable", "smaller")
    return measured._replace(
        change=case.change,
        has_solid_part_grown=False if is_unchanged else measured.has_solid_part_grown,
        doubling_days=measured.doubling_days if is_growing else None,
        is_match_certain=True,
        is_given=True,
        indeterminate_cause=None,
        is_volume_rise_implied=False,
        is_disputed=False,
    )


def is_contradiction(change: Change | None, measured: Growth) -> bool:
    """Return whether no reading of the measurements could be `change`."""
    if "new" in (change, measured.change):
        return change != measured.change
    if change != "growing" and measured.is_lung_rads_growth:
        return True
    return {change, measured.change} == {"growing", "smaller"}


def measure_growth(case: Case, error_ratio: float | None = None) -> Growth | None:
    """Compare the sizes in `case`, ignoring `case.change`. The interval never scales a threshold.

    `error_ratio` is the volume ratio that measurement error can reach between two scans. It is
    None for a reader's sizes, to which the guidelines' thresholds apply directly.
    """
    if case.prior_long_axis_mm == 0 or case.prior_volume_mm3 == 0:
        return Growth("new")
    change_tenths, diameter_ratio = _compare_diameters(case)
    volumes = None
    if case.volume_mm3 and case.prior_volume_mm3:
        volumes = case.volume_mm3, case.prior_volume_mm3
        if change_tenths is None:
            current_tenths, prior_tenths = map(compute_sphere_diameter_tenths, volumes)
            change_tenths = current_tenths - prior_tenths
            diameter_ratio = math.cbrt(volumes[0] / volumes[1])
    has_solid_part_grown, has_solid_part_shrunk = _compare_solid_parts(case)
    if change_tenths is None:
        return Growth("growing", has_solid_part_grown=True) if has_solid_part_grown else None

    sign, cause = _classify_sizes(change_tenths, diameter_ratio, volumes, error_ratio)
    if solid_sign := bool(has_solid_part_grown) - bool(has_solid_part_shrunk):
        is_conflict = sign == -solid_sign or cause == "conflicting_measurements"
        sign, cause = solid_sign, "conflicting_measurements" if is_conflict else None
    change = None if cause else _CHANGE_BY_SIGN[sign]
    doubling_days = None
    ratio = round(volumes[0] / volumes[1] if volumes else diameter_ratio**3, 9)
    if change == "growing" and case.days_since_prior and ratio >= VOLUME_RATIO_THRESHOLD:
        doubling_days = compute_doubling_days(ratio, case.days_since_prior)
    return Growth(
        change,
        change_tenths,
        has_solid_part_grown,
        100 * (ratio - 1) if volumes else None,
        doubling_days,
        indeterminate_cause=cause,
        is_volume_rise_implied=volumes is None and ratio >= VOLUME_RATIO_THRESHOLD,
    )


def mark_indeterminate(growth: Growth, cause: IndeterminateCause) -> Growth:
    return growth._replace(change=None, doubling_days=None, indeterminate_cause=cause)


def compute_doubling_days(volume_ratio: float, interval_days: float) -> float:
    """Return the volume doubling time of exponential growth.

    >>> round(compute_doubling_days(125 / 100, 90), 2)
    279.57
    """
    return interval_days * math.log(2) / math.log(volume_ratio)


def is_diameter_growth(diameter_mm: float, prior_diameter_mm: float) -> bool:
    change_tenths = round_to_tenths(diameter_mm) - round_to_tenths(prior_diameter_mm)
    return change_tenths > DIAMETER_THRESHOLD_TENTHS


def _classify_sizes(
    change_tenths: int,
    diameter_ratio: float,
    volumes: tuple[float, float] | None,
    error_ratio: float | None,
) -> tuple[int, IndeterminateCause | None]:
    """Return the sign of the change in size and, if that is not established, the cause."""
    diameter_sign = 0
    if abs(change_tenths) > DIAMETER_THRESHOLD_TENTHS:
        diameter_sign = 1 if change_tenths > 0 else -1
    if volumes is None:
        return diameter_sign, None
    volume_sign = 1 if volumes[0] > volumes[1] else -1
    # A measured ratio is rounded as it is reported, so that "+25.0%" is never stable.
    ratio = round(max(volumes) / min(volumes), 9 if error_ratio is None else 3)
    if ratio < VOLUME_RATIO_THRESHOLD and not diameter_sign:
        return 0, None
    if change_tenths * volume_sign < -_MAX_OPPOSING_TENTHS:
        return 0, "conflicting_measurements"
    if error_ratio is not None:
        is_significant = ratio >= max(error_ratio, VOLUME_RATIO_THRESHOLD)
        return volume_sign, None if is_significant else "within_error"
    # A large nodule gains 1.5 mm with less than 25%: half the implied log ratio corroborates it.
    is_corroborated = math.log(ratio) >= 1.5 * abs(math.log(diameter_ratio))
    is_significant = ratio >= VOLUME_RATIO_THRESHOLD or is_corroborated
    return volume_sign, None if is_significant else "conflicting_measurements"


def _compare_diameters(case: Case) -> tuple[int | None, float]:
    """Return the difference and ratio of mean diameters, or of long axes if a short one is None."""
    long_mm, prior_long_mm = case.long_axis_mm, case.prior_long_axis_mm
    if not long_mm or not prior_long_mm:
        return None, 1.0
    short_mm, prior_short_mm = case.short_axis_mm, case.prior_short_axis_mm
    if not short_mm or not prior_short_mm:
        return round_to_tenths(long_mm) - round_to_tenths(prior_long_mm), long_mm / prior_long_mm
    return (
        compute_diameter_tenths(long_mm, short_mm)
        - compute_diameter_tenths(prior_long_mm, prior_short_mm),
        (long_mm + short_mm) / (prior_long_mm + prior_short_mm),
    )


def _compare_solid_parts(case: Case) -> tuple[bool | None, bool | None]:
    """Return whether the solid part has grown, and whether it has shrunk. None is unknown."""
    if case.prior_attenuation is None and case.prior_solid_part_mm is None:
        return None, None
    current = _Composition(
        case.attenuation, case.solid_part_mm, case.long_axis_mm, case.short_axis_mm
    )
    prior = _Composition(
        case.prior_attenuation,
        case.prior_solid_part_mm,
        case.prior_long_axis_mm,
        case.prior_short_axis_mm or None,
    )
    return _has_solid_part_grown(current, prior), _has_solid_part_grown(prior, current)


def _has_solid_part_grown(later: _Composition, earlier: _Composition) -> bool | None:
    """Return whether a subsolid nodule's solid part is new or larger, or None if unknown."""
    solid_mm, earlier_solid_mm = later.solid_part_mm, earlier.solid_part_mm
    if _is_solid(earlier) and not (later.attenuation == "part-solid" and earlier_solid_mm):
        return None
    if solid_mm == earlier_solid_mm == 0 and earlier.attenuation != "non-solid":
        return False  # tables often record 0 as the solid part of a solid nodule
    if earlier.attenuation == "non-solid" or earlier_solid_mm == 0:
        if later.attenuation is None:
            return bool(solid_mm) or None
        return later.attenuation != "non-solid" or bool(solid_mm)
    if later.attenuation == "solid" and later.long_axis_mm and not solid_mm:
        solid_mm = compute_diameter_tenths(later.long_axis_mm, later.short_axis_mm) / 10
    if solid_mm is None or earlier_solid_mm is None:
        return None
    return is_diameter_growth(solid_mm, earlier_solid_mm)


def _is_solid(nodule: _Composition) -> bool:
    """Use `attenuation` or, without it, whether the solid part spans the nodule."""
    if nodule.attenuation or not nodule.solid_part_mm or not nodule.long_axis_mm:
        return nodule.attenuation == "solid"
    diameter_tenths = compute_diameter_tenths(nodule.long_axis_mm, nodule.short_axis_mm)
    return round_to_tenths(nodule.solid_part_mm) >= diameter_tenths
