"""Numbers with either decimal mark, grouped thousands and a unit."""

import re
from typing import Literal

from srrl_app.field_spec import FieldSpec

# How to interpret "1.234" and "1,234". "typed": a point is decimal and a comma is ambiguous.
# "point", "comma": the table's other numbers establish that mark. "open": both are ambiguous.
DecimalConvention = Literal["typed", "point", "comma", "open"]

_UNIT_FACTORS: dict[str, dict[str, float]] = {
    "mm": {"mm": 1, "cm": 10},
    "mm3": dict.fromkeys(("mm3", "mm^3", "mm³"), 1)
    | dict.fromkeys(("cm3", "cm^3", "cm³", "ml", "cc"), 1000),
    "years": dict.fromkeys(("y", "yo", "yr", "yrs", "year", "years"), 1),
    "days": dict.fromkeys(("d", "day", "days"), 1),
}
_ASCII_TRANSLATION = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}
    | {chr(ord(sign) + 0xFEE0): sign for sign in "0123456789.,+-"}  # their full-width forms
)
_NUMBER_AND_UNIT = re.compile(r"([-+]?[\d.,][\d.,'\s]{0,30}?(?:e[-+]?\d+)?)\s?([a-z]+(?:\^?3|³)?)?")
_PATTERN_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group}'\s]\d{{3}})+)([{mark}]\d*)?(e[-+]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


def parse_number_candidates(text: str, spec: FieldSpec) -> dict[str, float]:
    """Return the value of `text`, in `spec.unit`, for each decimal mark that can parse it."""
    match = _NUMBER_AND_UNIT.fullmatch(text.strip().lower().translate(_ASCII_TRANSLATION))
    if not match:
        return {}
    digits, unit = match.groups()
    factor = _UNIT_FACTORS.get(spec.unit, {}).get(unit) if unit else 1
    if factor is None:
        return {}
    return {
        mark: _scale_number(float(re.sub(rf"[^-+e\d{mark}]", "", digits).replace(",", ".")), factor)
        for mark, pattern in _PATTERN_BY_DECIMAL_MARK.items()
        if pattern.fullmatch(digits)
    }


def _scale_number(number: float, factor: float) -> float:
    # Round so that 0.58 cm is exactly 5.8 mm: guideline thresholds lie at such values.
    return number if factor == 1 else round(number * factor, 9)


def is_in_range(number: float, spec: FieldSpec) -> bool:
    assert spec.minimum is not None and spec.maximum is not None
    return spec.minimum <= number <= spec.maximum


def parse_number(value: object, spec: FieldSpec, decimals: DecimalConvention = "typed") -> float:
    """Parse a number within the spec's range. A `ValueError`'s text follows the quoted value.

    >>> from srrl_app.vocabulary import FIELD_SPECS
    >>> parse_number("1,2 cm", FIELD_SPECS["long_axis_mm"])
    12.0
    >>> parse_number("1.234", FIELD_SPECS["volume_mm3"], "comma")
    1234.0
    """
    candidates: dict[str, float] = {}
    if isinstance(value, str):
        candidates = parse_number_candidates(value, spec)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        candidates = {".": value}
    if not candidates:
        raise ValueError(f"is not a number. Give {spec.describe_values()}.")
    if decimals in ("typed", "point") and "," not in str(value):
        candidates = {mark: number for mark, number in candidates.items() if mark == "."}
    in_range = {number for number in candidates.values() if is_in_range(number, spec)}
    if len(in_range) > 1 and decimals in ("point", "comma"):
        in_range = {candidates["." if decimals == "point" else ","]}
    if len(in_range) > 1:
        low, high = sorted(in_range, key=abs)
        raise ValueError(
            f"could mean {low:g} or {high:g}. Write {high:g} with no separator, or add a fourth "
            "decimal."
        )
    if not in_range or (spec.json_type == "integer" and min(in_range) % 1):
        raise ValueError(f"is out of range. Give {spec.describe_values()}.")
    number = in_range.pop()
    return int(number) if spec.json_type == "integer" else float(number)
