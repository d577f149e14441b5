"""A `Result` as the JSON that a saved read stores, with its sources, note codes and outlines."""

from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from srrl_app.notes import NoteCode, create_note
from srrl_app.protocol.outlines import parse_outline, serialize_outline
from srrl_app.scoring.result import Result
from srrl_app.vocabulary import CASE_FIELD_NAMES, Case

_OUTLINE_NAMES = ("outline", "prior_outline")


def encode_result(result: Result) -> dict[str, Any]:
    outlines = {name: serialize_outline(getattr(result, name)) for name in _OUTLINE_NAMES}
    notes = [(code, message, dict(fields)) for code, message, fields in result.notes]
    return result.to_dict() | outlines | {"notes": notes, "sources": dict(result.sources)}


def decode_result(stored: dict[str, Any]) -> Result:
    values = {name: _convert_lists_to_tuples(value) for name, value in stored.items()}
    # Not validated: a stricter rule of a later release must not make a signed read unreadable.
    values["case"] = Case().copy_unvalidated(**{n: values.pop(n, None) for n in CASE_FIELD_NAMES})
    values["notes"] = tuple(
        create_note(NoteCode(code), message, **fields) for code, message, fields in stored["notes"]
    )
    values |= {name: stored[name] and parse_outline(stored[name]) for name in _OUTLINE_NAMES}
    return Result(**values)


def _convert_lists_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value


StoredResult = Annotated[Result, PlainValidator(decode_result), PlainSerializer(encode_result)]
