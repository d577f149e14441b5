"""Coded remarks that accompany a result without invalidating it."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Any, NamedTuple


class NoteCode(StrEnum):
    """Public API: a member's value is its name in lower case, and must not change."""

    # Scan and segmentation
    LOSSY_COMPRESSION = auto()
    NEAR_SCAN_EDGE = auto()
    NOT_SEGMENTED = auto()
    LONG_AXIS_MISMATCH = auto()
    SOLID_PART_BELOW_RESOLUTION = auto()
    MEASUREMENT_DERIVED = auto()
    MEASUREMENT_DISCARDED = auto()
    SIDE_OVERRIDDEN = auto()
    DENSITY_PARTIAL_VOLUME = auto()
    RESULT_CELL_REPLACED = auto()

    # Prior scan and growth
    PATIENT_ID_MISSING = auto()
    PATIENT_NAME_MISMATCH = auto()
    SLICE_THICKNESS_MISMATCH = auto()
    PRIOR_MATCH_DOUBTFUL = auto()
    INTERVAL_UNKNOWN = auto()
    MIXED_MEASUREMENT_SOURCES = auto()
    VOLUME_GROWTH_ONLY = auto()
    GROWTH_BELOW_THRESHOLD = auto()
    GROWTH_FROM_FINDING = auto()
    CHANGE_INDETERMINATE = auto()
    CHANGE_CONFLICT = auto()
    PRIOR_VALUE_NOT_COMPARED = auto()
    PRIOR_MEASUREMENT_OVERRIDDEN = auto()

    # Score
    SIZE_OUT_OF_RANGE = auto()
    MASS_SCORE_FLOOR = auto()
    CHANGE_SCORE_FLOOR = auto()
    STABILITY_NOT_COUNTED = auto()
    STABLE_SUBSOLID = auto()
    RISK_UNSUPPORTED = auto()

    # Guidelines
    BROCK_NOT_APPLICABLE = auto()
    BROCK_EXTRAPOLATED = auto()
    CALCIFICATION_UNCONFIRMED = auto()
    CALCIFICATION_CONFLICT = auto()
    LUNG_RADS_INPUT_MISSING = auto()
    FINDING_NOT_BENIGN = auto()
    FINDING_CONFLICT = auto()
    PRIOR_CATEGORY_CONFLICT = auto()
    BASELINE_WITH_PRIOR = auto()
    ATTENUATION_UNCERTAIN = auto()
    CONSIDER_4X = auto()
    S_MODIFIER_WITHOUT_CATEGORY = auto()
    TIER_CATEGORY_MISMATCH = auto()


class Note(NamedTuple):
    """A `code` and JSON-serializable `fields` for programs, and a `message` for people."""

    code: NoteCode
    message: str
    fields: Mapping[str, Any]


def create_note(code: NoteCode, message: str, /, **fields: Any) -> Note:
    return Note(code, message, frozendict(fields))
