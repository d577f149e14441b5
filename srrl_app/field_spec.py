"""The specification of an input field. Options, columns, REST and forms are generated from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args, get_origin

JsonType = Literal["number", "integer", "boolean", "string", "array"]
Scope = Literal["patient", "scan", "nodule", "prior"]

_JSON_TYPES: dict[Any, JsonType] = {
    float: "number",
    int: "integer",
    bool: "boolean",
    Literal: "string",
    tuple: "array",
}


@dataclass(frozen=True)
class FieldSpec:
    """An array holds any of `choices` or, if there are none, the coordinates of a point."""

    label: str
    help: str
    json_type: JsonType
    choices: tuple[str, ...] = ()
    minimum: float | None = None
    maximum: float | None = None
    unit: str = ""
    synonyms: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    scope: Scope | None = None  # what the value describes; None outside `Case`
    is_shareable: bool = True  # False: one value is rejected for several points
    is_follow_up: bool = False  # describes the screening round or the prior scan

    def __post_init__(self) -> None:
        if self.json_type in ("number", "integer") and None in (self.minimum, self.maximum):
            raise TypeError(f"The numeric field {self.label!r} requires a minimum and a maximum.")

    def describe_values(self) -> str:
        """Return the valid values as a noun phrase, for an error message."""
        if self.choices:
            quantifier = "a sequence" if self.json_type == "array" else "one"
            return f"{quantifier} of {', '.join(self.choices)}"
        if self.json_type == "boolean":
            return "true or false"
        if self.json_type == "array":
            return "three coordinates in mm"
        kind = "a whole number" if self.json_type == "integer" else "a number"
        return f"{kind} from {self.minimum} to {self.maximum} {self.unit}".strip()


COORDINATE_SPEC = FieldSpec(
    "Coordinate", "a patient coordinate", "number", (), -10_000, 10_000, "mm"
)


def define_field(
    scope: Scope,
    label: str,
    help: str,
    minimum: float | None = None,
    maximum: float | None = None,
    unit: str = "",
    **options: Any,
) -> Any:
    """Declare a dataclass field that defaults to None. `options` are fields of `FieldSpec`."""
    limits = {"minimum": minimum, "maximum": maximum, "unit": unit}
    description = {"scope": scope, "label": label, "help": help, "is_follow_up": scope == "prior"}
    return field(default=None, metadata=description | limits | options)


def collect_field_specs(dataclass_type: Any) -> dict[str, FieldSpec]:
    """Return each field's spec. `json_type` and `choices` follow from its `T | None` annotation."""
    specs = {}
    for declaration in fields(dataclass_type):
        value_type, _ = get_args(declaration.type)
        json_type = _JSON_TYPES[get_origin(value_type) or value_type]
        item_type = get_args(value_type)[0] if json_type == "array" else value_type
        specs[declaration.name] = FieldSpec(
            json_type=json_type, choices=get_args(item_type), **declaration.metadata
        )
    return specs
