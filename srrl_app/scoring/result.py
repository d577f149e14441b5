"""The input and the output of `Scorer.score`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, Literal

from srrl_app.clinical.brock import list_missing_brock_inputs
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.notes import Note
from srrl_app.spatial.grid import Cube
from srrl_app.vocabulary import (
    CASE_FIELD_NAMES,
    FIELD_SPECS,
    Case,
    Change,
    LineSegment,
    Point,
    PriorMatchKind,
    Source,
    Status,
    Tier,
)

_NOT_SERIALIZED = {"serialized": False}


@dataclass(frozen=True, slots=True)
class Query:
    """One nodule to score: a point, given values, or both."""

    point_lps: Point | None
    given: Case = field(default_factory=Case)
    corrected_outline: Cube | None = None
    long_axis_ends_lps: LineSegment | None = None  # the reader's calipers
    short_axis_ends_lps: LineSegment | None = None
    prior_not_covered: bool = False  # the reader says that the prior scan omits the nodule's site
    marked_nodule_count: int | None = None  # stands in for an unknown `given.nodule_count`


def build_queries(points_lps: Sequence[Point], given: Case) -> list[Query]:
    """Return one query for each point or, without points, one query of measurements."""
    if len(points_lps) > 1 and (name := find_unshareable_field(given)):
        raise SrrlError(
            ErrorCode.AMBIGUOUS_MEASUREMENT,
            f"{name} describes one nodule, but {len(points_lps)} points were given. "
            "Score each point separately.",
            field=name,
            point_count=len(points_lps),
        )
    return [Query(point, given) for point in points_lps] or [Query(None, given)]


def find_unshareable_field(given: Case) -> str | None:
    """Return the first field whose value cannot apply to several nodules."""
    for name, spec in FIELD_SPECS.items():
        value = getattr(given, name)
        if not spec.is_shareable and value is not False and value not in (None, ()):
            return name
    return None


@dataclass(frozen=True, slots=True)
class Result:
    """The result for one nodule. The field order is that of the JSON object and the columns."""

    point_lps: Point | None = field(metadata=_NOT_SERIALIZED)
    case: Case = field(metadata=_NOT_SERIALIZED)  # the values that were used, from any source
    status: Status
    reason: str | None = None
    code: ErrorCode | None = None
    score: float | None = None
    raw_score: float | None = None
    tier: Tier | None = None
    cancer_risk: float | None = None
    cancer_risk_low: float | None = None
    cancer_risk_high: float | None = None
    cancer_risk_basis: str | None = None  # the population and horizon, to display with the risk
    tier_cancer_rate: float | None = None
    caveat: str | None = None  # must be displayed with the score
    drivers: tuple[str, ...] = ()  # such as "size +0.31", largest first
    suspicion: float | None = None
    brock: float | None = None
    brock_low: float | None = None
    brock_high: float | None = None
    lung_rads: str | None = None
    lung_rads_modifier: Literal["S"] | None = None  # also set while `lung_rads` is None
    lung_rads_condition: str | None = None  # "if baseline", "if new" or "provisional"
    lung_rads_if_new: str | None = None
    lung_rads_rule: str | None = None
    lung_rads_management: str | None = None
    prior_scan: str | None = None  # as the caller named it
    prior_match: PriorMatchKind | None = None
    size_change_mm: float | None = None
    volume_change_percent: float | None = None
    doubling_days: float | None = None
    centre_lps: Point | None = None  # of the outline
    long_axis_ends_lps: LineSegment | None = None
    short_axis_ends_lps: LineSegment | None = None
    series_number: int | None = None
    image_number: int | None = None  # the InstanceNumber of the slice at the nodule's centre
    mean_hu: int | None = None
    peak_hu: int | None = None
    detection_confidence: float | None = None  # None for a click
    notes: tuple[Note, ...] = ()  # serialized as their messages
    given: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()
    sources: Mapping[str, Source] = field(default=frozendict(), metadata=_NOT_SERIALIZED)
    error: SrrlError | None = field(default=None, compare=False, metadata=_NOT_SERIALIZED)
    outline: Cube | None = field(default=None, metadata=_NOT_SERIALIZED)
    prior_outline: Cube | None = field(default=None, metadata=_NOT_SERIALIZED)

    @classmethod
    def from_error(cls, query: Query, error: SrrlError) -> Result:
        stored_error = error.copy_with()
        return cls(
            query.point_lps, query.given, "refused", str(error), error.code, error=stored_error
        )

    @property
    def change(self) -> Change | None:
        return self.case.change

    @property
    def brock_missing_inputs(self) -> tuple[str, ...]:
        """The names of the unknown fields that make Brock a range."""
        return () if self.brock_low is None else list_missing_brock_inputs(self.case)

    @property
    def note_messages(self) -> list[str]:
        return [note.message for note in self.notes]

    def has_reader_size(self, prefix: Literal["", "prior_"] = "") -> bool:
        """Whether the reader gave or corrected an axis or the volume, today's or the prior's."""
        names = "long_axis_mm", "short_axis_mm", "volume_mm3"
        return any(self.sources.get(prefix + name) == "reader" for name in names)

    def to_dict(self) -> dict[str, Any]:
        """Return the flat object of `--json` and the REST API."""
        return dict(zip(RESULT_FIELD_NAMES, get_result_values(self), strict=True))


OUTPUT_FIELD_NAMES = tuple(f.name for f in fields(Result) if f.metadata != _NOT_SERIALIZED)
RESULT_FIELD_NAMES = ("point_lps", *CASE_FIELD_NAMES, *OUTPUT_FIELD_NAMES)
# Returns the value of each of `RESULT_FIELD_NAMES`.
get_result_values = attrgetter(
    "point_lps",
    *(f"case.{name}" for name in CASE_FIELD_NAMES),
    *("note_messages" if name == "notes" else name for name in OUTPUT_FIELD_NAMES),
)
