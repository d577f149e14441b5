"""The input fields and value types that options, REST parameters, columns and results share."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal, get_args

from srrl_app.case_validation import find_contradiction, normalize_value
from srrl_app.field_spec import collect_field_specs, define_field

Point = tuple[float, float, float]
LineSegment = tuple[Point, Point]
Sex = Literal["female", "male"]
Attenuation = Literal["solid", "part-solid", "non-solid"]
Margin = Literal["smooth", "spiculated", "poorly-defined"]
Lobe = Literal["RUL", "RML", "RLL", "LUL", "lingula", "LLL"]
Side = Literal["left", "right"]
Screen = Literal["baseline", "follow-up"]
LungRadsCategory = Literal["0", "1", "2", "3", "4A", "4B", "4X"]
Change = Literal["new", "growing", "stable", "smaller"]
Tier = Literal["low", "medium", "high"]
Status = Literal["scored", "no_nodule", "calcified", "benign", "refused"]
PriorMatchKind = Literal["matched", "given", "absent", "doubtful", "not_covered"]
Source = Literal["reader", "derived", "model", "dicom"]  # derived: follows from a reader's value
Finding = Literal[
    "prior-awaited",
    "lungs-not-assessable",
    "infection",
    "fat",
    "juxtapleural",
    "perifissural",
    "airway-subsegmental",
    "airway-segmental",
    "airway-secretions",
    "thin-walled-cyst",
    "thick-walled-cyst",
    "cyst-cavity-growing",
    "multilocular-cyst",
    "multilocular-cyst-growing",
    "cyst-wall-growing",
    "cyst-with-nodule",
    "cavitary",
    "slow-growth",
    "proven-benign",
    "suspicious",
    "significant-other",
]

NODULE_STATUSES: tuple[Status, ...] = ("scored", "calcified", "benign")  # these have sizes
UPPER_LOBES: tuple[Lobe, ...] = ("RUL", "LUL", "lingula")
LOBES_BY_SIDE: dict[Side, tuple[Lobe, ...]] = {
    "right": ("RUL", "RML", "RLL"),
    "left": ("LUL", "lingula", "LLL"),
}
# The paper's pairing of the two scales.
TIER_BY_CATEGORY: dict[str, Tier] = {
    "1": "low", "2": "low", "3": "medium", "4A": "high", "4B": "high", "4X": "high",
}  # fmt: skip

_SEX_SYNONYMS = {"female": ("f", "w", "woman"), "male": ("m", "man")}
_ATTENUATION_SYNONYMS = {
    "solid": ("soft tissue",),
    "part-solid": ("partly solid", "partially solid", "semi-solid", "mixed", "PSN"),
    "non-solid": (
        "ground glass", "pure ground glass", "ground-glass nodule", "ground-glass opacity",
        "GGN", "GGO",
    ),
}  # fmt: skip
_MARGIN_SYNONYMS = {"spiculated": ("stellate",), "poorly-defined": ("ill-defined", "indistinct")}
_SIDE_SYNONYMS = {"left": ("l", "left lung"), "right": ("r", "right lung")}
_LOBE_SYNONYMS = {
    "RUL": ("right upper", "right upper lobe"),
    "RML": ("right middle", "right middle lobe", "middle lobe"),
    "RLL": ("right lower", "right lower lobe"),
    "LUL": ("left upper", "left upper lobe"),
    "LLL": ("left lower", "left lower lobe"),
}
_SCREEN_SYNONYMS = {"baseline": ("first", "initial"), "follow-up": ("annual", "repeat")}
_CHANGE_SYNONYMS = {
    "growing": ("larger", "grown", "increased"),
    "stable": ("unchanged",),
    "smaller": ("shrinking", "decreased"),
}
# The S modifier denotes a finding other than the nodule, so it does not alter the category.
_CATEGORY_SYNONYMS = {category: (f"{category}S",) for category in get_args(LungRadsCategory)}
_MAX_MM = 300
_MAX_MM3 = 10_000_000


@dataclass(frozen=True, slots=True)
class Case:
    """The inputs for one nodule and its patient. None means unknown, never "no".

    Each declaration is the field's only specification. The order is that of the result columns.
    The constructor raises `SrrlError` for an invalid value, and for two that contradict each other.
    """

    # fmt: off
    age: float | None = define_field("patient", "Age", "age at the scan", 1, 120, "years")
    sex: Sex | None = define_field("patient", "Sex", "the person's sex", synonyms=_SEX_SYNONYMS)
    family_history: bool | None = define_field(
        "patient", "Family history", "lung cancer in the family")
    emphysema: bool | None = define_field("patient", "Emphysema", "emphysema on the CT")
    current_smoker: bool | None = define_field(
        "patient", "Current smoker", "the person still smokes")

    long_axis_mm: float | None = define_field(
        "nodule", "Long axis", "the nodule's longest diameter", 1, _MAX_MM, "mm",
        is_shareable=False)
    short_axis_mm: float | None = define_field(
        "nodule", "Short axis", "the diameter at right angles to the long axis", 0.5, _MAX_MM, "mm",
        is_shareable=False)
    solid_part_mm: float | None = define_field(
        "nodule", "Solid part", "mean diameter of the solid part", 0, _MAX_MM, "mm",
        is_shareable=False)
    volume_mm3: float | None = define_field(
        "nodule", "Volume", "the nodule's volume", 0.5, _MAX_MM3, "mm3", is_shareable=False)
    attenuation: Attenuation | None = define_field(
        "nodule", "Attenuation", "the nodule's type", synonyms=_ATTENUATION_SYNONYMS)
    spiculated: bool | None = define_field("nodule", "Spiculated", "the margin is spiculated")
    margin: Margin | None = define_field(
        "nodule", "Margin", "the nodule's margin", synonyms=_MARGIN_SYNONYMS)
    # `calcified` and `finding` can assign a benign category, which must not reach other nodules.
    calcified: bool | None = define_field(
        "nodule", "Calcified", "a benign pattern of calcification", is_shareable=False)
    side: Side | None = define_field(
        "nodule", "Side", "the lung that holds the nodule", synonyms=_SIDE_SYNONYMS)
    lobe: Lobe | None = define_field(
        "nodule", "Lobe", "the lobe that holds the nodule", synonyms=_LOBE_SYNONYMS)
    nodule_count: int | None = define_field(
        "scan", "Nodule count", "nodules on the scan, this one included", 1, 500)
    finding: tuple[Finding, ...] | None = define_field(
        "nodule", "Findings", "Lung-RADS special findings", is_shareable=False)

    screen: Screen | None = define_field(
        "scan", "Screen", "the screening round", synonyms=_SCREEN_SYNONYMS, is_follow_up=True)
    change: Change | None = define_field(
        "prior", "Change", "the nodule's change since the prior scan", synonyms=_CHANGE_SYNONYMS,
        is_shareable=False)
    prior_point_lps: Point | None = define_field(
        "prior", "Prior point", "the nodule on the prior scan, in LPS mm", is_shareable=False)
    prior_long_axis_mm: float | None = define_field(
        "prior", "Prior long axis", "long axis on the prior scan; 0 if it was absent",
        0, _MAX_MM, "mm", is_shareable=False)
    prior_short_axis_mm: float | None = define_field(
        "prior", "Prior short axis", "short axis on the prior scan", 0, _MAX_MM, "mm",
        is_shareable=False)
    prior_solid_part_mm: float | None = define_field(
        "prior", "Prior solid part", "solid part on the prior scan", 0, _MAX_MM, "mm",
        is_shareable=False)
    prior_volume_mm3: float | None = define_field(
        "prior", "Prior volume", "volume on the prior scan", 0, _MAX_MM3, "mm3", is_shareable=False)
    prior_attenuation: Attenuation | None = define_field(
        "prior", "Prior attenuation", "type on the prior scan", synonyms=_ATTENUATION_SYNONYMS)
    prior_lung_rads: LungRadsCategory | None = define_field(
        "prior", "Prior Lung-RADS", "the nodule's category on the prior scan",
        synonyms=_CATEGORY_SYNONYMS)
    days_since_prior: float | None = define_field(
        "scan", "Since prior", "time since the prior scan", 1, 15_000, "days", is_follow_up=True)
    # fmt: on

    def __post_init__(self) -> None:
        for (name, spec), value in zip(_FIELD_ITEMS, get_case_values(self), strict=True):
            if value is not None and (typed := normalize_value(value, spec, name)) is not value:
                _SLOT_SETTERS[name](self, typed)
        if contradiction := find_contradiction(self):
            raise contradiction.build_error(self)

    def copy_unvalidated(self, **changes: Any) -> Case:
        """Like `dataclasses.replace`, for the steps of a merge that is validated when complete."""
        copy = object.__new__(Case)
        for set_slot, value in zip(_SLOT_SETTERS.values(), get_case_values(self), strict=True):
            set_slot(copy, value)
        for name, value in changes.items():
            _SLOT_SETTERS[name](copy, value)
        return copy

    @property
    def lobe_side(self) -> Side | None:
        return self.lobe and ("right" if self.lobe in LOBES_BY_SIDE["right"] else "left")

    @property
    def is_spiculated(self) -> bool | None:
        """`spiculated` or, if that is unknown, what `margin` implies."""
        if self.spiculated is None and self.margin is not None:
            return self.margin == "spiculated"
        return self.spiculated


FIELD_SPECS = collect_field_specs(Case)
CASE_FIELD_NAMES = tuple(FIELD_SPECS)
get_case_values = attrgetter(*CASE_FIELD_NAMES)
_FIELD_ITEMS = tuple(FIELD_SPECS.items())
_SLOT_SETTERS = {name: getattr(Case, name).__set__ for name in CASE_FIELD_NAMES}
FOLLOW_UP_FIELD_NAMES = frozenset(name for name, spec in FIELD_SPECS.items() if spec.is_follow_up)
