"""Parse a value, a point or a `Case` from text or JSON."""

import re
import reprlib
import unicodedata
from collections.abc import Mapping
from typing import Any

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.field_spec import COORDINATE_SPEC, FieldSpec
from srrl_app.parsing.numbers import DecimalConvention, parse_number
from srrl_app.vocabulary import FIELD_SPECS, Case, Point

_UNKNOWN_MARKERS = {
    "",
    "-",
    "--",
    "\N{EN DASH}",
    "\N{EM DASH}",
    "?",
    ".",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
}
_UNKNOWN_MARKERS |= {"<na>", "null", "unknown", "missing"}
_BOOLEANS = {
    **dict.fromkeys(("1", "1.0", "1,0", "1.00", "1,00", "yes", "y", "true", "t"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "0.00", "0,00", "no", "n", "false", "f"), False),
}


def normalize_name(text: str) -> str:
    """Keep only case-folded letters and digits.

    >>> normalize_name(" Volume (mm³)")
    'volumemm3'
    """
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def is_unknown(value: object) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _UNKNOWN_MARKERS)


def parse_case(values: Mapping[str, object]) -> Case:
    """Parse the keys of `FIELD_SPECS` in `values`, and ignore all other keys."""
    return Case(
        **{
            name: parse_field(values, name, spec)
            for name, spec in FIELD_SPECS.items()
            if name in values
        }
    )


def parse_field(values: Mapping[str, object], name: str, spec: FieldSpec) -> Any:
    """Parse `values[name]`, which may be absent. An error has `name` as its `field`."""
    try:
        return parse_value(values.get(name), spec, name)
    except SrrlError as error:
        raise error.copy_with(field=name) from None


def parse_value(
    value: object, spec: FieldSpec, location: str, decimals: DecimalConvention = "typed"
) -> Any:
    """Return the typed value, or None if unknown. `location` prefixes an error message."""
    if is_unknown(value):
        return None
    if spec.json_type == "array" and not spec.choices:
        return parse_point(value, location)
    try:
        if spec.json_type == "array":
            return _parse_choices(value, spec)
        if spec.json_type == "string":
            return _parse_choice(value, spec)
        if spec.json_type == "boolean":
            return _parse_boolean(value)
        return parse_number(value, spec, decimals)
    except ValueError as error:
        raise SrrlError(
            ErrorCode.BAD_VALUE, f"{location}: {reprlib.repr(value)} {error}", location=location
        ) from None


def parse_point(value: object, location: str = "point") -> Point:
    """Parse three coordinates from a list or from text.

    >>> parse_point("(-47.4, -30.2, -169.6)") == parse_point("-47,4; -30,2; -169,6")
    True
    """
    parts = _split_point(value) if isinstance(value, str) else value
    if not isinstance(parts, list | tuple) or len(parts) != 3 or any(map(is_unknown, parts)):
        raise SrrlError(
            ErrorCode.BAD_POINT,
            f"{location}: {reprlib.repr(value)} is not three numbers. Give X,Y,Z in LPS "
            "millimetres, such as -47.4,-30.2,-169.6. With decimal commas, separate by semicolons.",
            location=location,
        )
    x, y, z = (parse_value(part, COORDINATE_SPEC, location) for part in parts)
    return x, y, z


def _split_point(text: str) -> list[str]:
    text = text.strip().strip("()[]").strip()
    if ";" in text:
        return text.split(";")
    by_spaces = [word.removesuffix(",") for word in text.split()]
    return by_spaces if len(by_spaces) == 3 else text.split(",")


def _parse_boolean(value: object) -> bool:
    boolean = _BOOLEANS.get(str(value).strip().lower())
    if boolean is None:
        raise ValueError("is neither yes nor no. Give yes, no, 1 or 0, or nothing if unknown.")
    return boolean


def _parse_choice(value: object, spec: FieldSpec) -> str:
    text = re.sub(r"(?<=\d)[.,]0+$", "", str(value).strip())  # category 3, saved as 3.0
    # A sign or a question mark changes the meaning, and normalization would remove it.
    if isinstance(value, str | int | float) and not re.search(r"^-|[?<>+]", text):
        word = normalize_name(text)
        for choice in spec.choices:
            if word in map(normalize_name, (choice, *spec.synonyms.get(choice, ()))):
                return choice
    raise ValueError(f"is not one of {', '.join(spec.choices)}. Give one, or nothing if unknown.")


def _parse_choices(value: object, spec: FieldSpec) -> tuple[str, ...] | None:
    entries: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(entry, str) for entry in entries):
        raise ValueError(f"is not a list of names. Give any of {', '.join(spec.choices)}.")
    words = [word for entry in entries for word in re.split("[,;|]", entry)]
    choices = [
        _parse_choice(word, spec)
        for word in words
        if not is_unknown(word) and normalize_name(word) not in ("", "none")
    ]
    return tuple(dict.fromkeys(choices)) or None
