"""The checks of a `Case`: each value against its specification, and the values against each other.

They run for every row of a table, so the path of a valid value is kept short.
"""

import math
import reprlib
from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.field_spec import COORDINATE_SPEC, FieldSpec

if TYPE_CHECKING:
    from srrl_app.vocabulary import Case

_ROUNDING_MM = 0.05 + 1e-9  # a mean diameter is rounded half up to 0.1 mm
_GROWTH_FINDINGS = (
    "slow-growth", "cyst-wall-growing", "cyst-cavity-growing", "multilocular-cyst-growing",
)  # fmt: skip


class Contradiction(NamedTuple):
    first_name: str
    relation: str
    second_name: str

    def build_error(
        self, case: Case, origin: str = "", remedy: str = "Correct one, or leave it out."
    ) -> SrrlError:
        """`origin` follows the two values in the message, and says which of them was measured."""
        names = [self.first_name, self.second_name]
        first, second = (f"{name} ({_format_value(getattr(case, name))})" for name in names)
        message = f"{first} {self.relation} {second}{origin}. {remedy}"
        return SrrlError(ErrorCode.CONTRADICTION, message, names=names, field=self.first_name)


def normalize_value(value: Any, spec: FieldSpec, name: str) -> Any:
    """Return `value` as the field's built-in type. Raise `bad_value` if it violates `spec`."""
    try:
        return _NORMALIZERS[spec.json_type](value, spec)
    except TypeError, ValueError:
        message = f"{name}: {reprlib.repr(value)} is not {spec.describe_values()}."
        raise SrrlError(ErrorCode.BAD_VALUE, message, location=name, field=name) from None


def find_contradiction(case: Case) -> Contradiction | None:
    """Return the first pair of values that cannot describe one nodule."""
    if contradiction := _find_size_contradiction(
        "", case.long_axis_mm, case.short_axis_mm, case.solid_part_mm, case.volume_mm3,
        case.attenuation,
    ) or _find_size_contradiction(
        "prior_", case.prior_long_axis_mm, case.prior_short_axis_mm, case.prior_solid_part_mm,
        case.prior_volume_mm3, case.prior_attenuation,
    ):  # fmt: skip
        return contradiction
    if case.spiculated is not None and case.margin == (
        "smooth" if case.spiculated else "spiculated"
    ):
        return Contradiction("margin", "contradicts", "spiculated")
    if case.side and case.lobe and case.side != case.lobe_side:
        return Contradiction("lobe", "is in the other lung than", "side")
    return _find_change_contradiction(case) if case.change else None


def find_growth_finding(findings: tuple[str, ...] | None) -> str | None:
    """Return the first finding that states growth."""
    return next(filter(_GROWTH_FINDINGS.__contains__, findings), None) if findings else None


def can_be_solid(long_mm: float | None, solid_mm: float | None) -> bool:
    """Tables record a solid nodule's solid part as 0, its mean diameter or its long axis."""
    return not long_mm or not solid_mm or solid_mm >= long_mm / 2


def compute_sphere_volume_mm3(diameter_mm: float) -> float:
    return math.pi / 6 * diameter_mm**3


def _find_size_contradiction(
    prefix: str,
    long_mm: float | None,
    short_mm: float | None,
    solid_mm: float | None,
    volume_mm3: float | None,
    attenuation: str | None,
) -> Contradiction | None:
    """Check the sizes of one scan, whose field names start with `prefix`."""
    if solid_mm and attenuation == "non-solid":
        found = "solid_part_mm", "contradicts", "attenuation"
    elif long_mm is None:
        if volume_mm3 != 0 or not (short_mm or solid_mm):
            return None
        found = "short_axis_mm" if short_mm else "solid_part_mm", "contradicts", "volume_mm3"
    elif short_mm and short_mm > long_mm:
        found = "short_axis_mm", "exceeds", "long_axis_mm"
    elif solid_mm and solid_mm > long_mm:
        found = "solid_part_mm", "exceeds", "long_axis_mm"
    elif volume_mm3 is not None and not _is_volume_possible(volume_mm3, long_mm):
        found = "volume_mm3", "contradicts", "long_axis_mm"
    elif not solid_mm:
        return None
    elif attenuation == "solid":
        if can_be_solid(long_mm, solid_mm):
            return None
        found = "solid_part_mm", "is under half of the long axis, which contradicts", "attenuation"
    elif (
        short_mm
        and solid_mm > (long_mm + short_mm) / 2 + _ROUNDING_MM
        and (attenuation or solid_mm != long_mm)
    ):
        found = "solid_part_mm", "exceeds the mean of the long axis and", "short_axis_mm"
    else:
        return None
    return Contradiction(prefix + found[0], found[1], prefix + found[2])


def _is_volume_possible(volume_mm3: float, long_mm: float) -> bool:
    """The bounds are wide, because the long axis is axial and a nodule may be flat or upright.

    A size of 0 means that the nodule was absent, so it requires the other to be 0 too.
    """
    if not volume_mm3 or not long_mm:
        return volume_mm3 == long_mm
    return long_mm / 8 <= math.cbrt(6 * volume_mm3 / math.pi) <= 2 * long_mm + 1


def _find_change_contradiction(case: Case) -> Contradiction | None:
    if case.screen == "baseline":
        return Contradiction("change", "contradicts", "screen")
    if case.change in ("stable", "smaller") and find_growth_finding(case.finding):
        return Contradiction("change", "contradicts", "finding")
    is_new = case.change == "new"
    for name in ("prior_long_axis_mm", "prior_volume_mm3"):
        if (size := getattr(case, name)) is not None and is_new != (size == 0):
            return Contradiction("change", "contradicts", name)
    for name in ("prior_short_axis_mm", "prior_solid_part_mm"):
        if is_new and getattr(case, name):
            return Contradiction("change", "contradicts", name)
    return None


def _format_value(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(value)
    if isinstance(value, str):
        return value
    return f"{value:.10g}" if isinstance(value, float) else str(value).lower()


def _normalize_number(value: Any, spec: FieldSpec) -> float:
    if type(value) is not float and type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError
        value = float(value)  # a NumPy scalar, which JSON cannot encode
    if not spec.minimum <= value <= spec.maximum:  # also rejects NaN
        raise ValueError
    number: float = value
    return number


def _normalize_integer(value: Any, spec: FieldSpec) -> int:
    number = _normalize_number(value, spec)
    if number % 1:
        raise ValueError
    return int(number)


def _normalize_boolean(value: Any, _: FieldSpec) -> bool:
    if value not in (False, True):  # equality admits 0, 1 and NumPy's booleans
        raise ValueError
    return bool(value)


def _normalize_choice(value: Any, spec: FieldSpec) -> str:
    return spec.choices[spec.choices.index(value)]


def _normalize_array(value: Any, spec: FieldSpec) -> tuple[Any, ...]:
    if isinstance(value, str):
        raise TypeError
    if spec.choices:
        return tuple([_normalize_choice(entry, spec) for entry in value])
    x, y, z = (_normalize_number(coordinate, COORDINATE_SPEC) for coordinate in value)
    return x, y, z


_NORMALIZERS: dict[str, Callable[[Any, FieldSpec], Any]] = {
    "number": _normalize_number,
    "integer": _normalize_integer,
    "boolean": _normalize_boolean,
    "string": _normalize_choice,
    "array": _normalize_array,
}
