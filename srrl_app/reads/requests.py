"""Parse the body of `PUT /reads/ID`."""

import json
from collections.abc import Set
from dataclasses import dataclass, fields
from typing import Annotated, Any, get_args
from uuid import UUID

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.parsing import parse_case
from srrl_app.reads.model import Params
from srrl_app.scoring.exam.model import (
    ExamFinding,
    ExamOptions,
    PriorDecision,
)
from srrl_app.scoring.exam.options import parse_exam_options

MAX_BODY_BYTES = 16 * 2**20  # a corrected outline has up to 2.7 MiB
APPLIED_DECISIONS_KEY = "applied_decisions"  # of `params`
_OPTION_NAMES = {field.name for field in fields(ExamOptions)}

Name = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=64, pattern=r"^[^\x00-\x1f\\]*$"
    ),
]
Reason = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)]


class ReadBody(BaseModel, extra="allow"):
    """The whole state of the read: an omitted key is cleared. Other keys are exam options."""

    revision: int = Field(ge=0, strict=True, description="The revision that was read, or 0")
    params: Params = Field(description="As in `/infer/srrl`, with a point for each nodule")
    uid: UUID | None = Field(None, description="The `uid` that was read")
    decisions: dict[str, PriorDecision] | None = None
    signed_by: Name | None = Field(None, description="The reader's name, which signs")
    amendment_reason: Reason | None = None
    request_id: str | None = Field(None, max_length=128, description="Makes a retry idempotent")


@dataclass(frozen=True)
class ReadRequest:
    body: ReadBody
    params: Params
    options: ExamOptions
    applied_decisions: dict[str, object]


def parse_read_request(content: bytes, ignored_keys: Set[str]) -> ReadRequest:
    """`ignored_keys` are those of the response, which a client may send back."""
    try:
        body = ReadBody.model_validate_json(content)
    except ValidationError as error:
        location, cause = error.errors()[0]["loc"], error.errors()[0]["msg"]
        field = str(location[0]) if location else "The body"
        raise SrrlError(ErrorCode.BAD_REQUEST, f"{field}: {cause}.", field=field) from None
    for key in (body.model_extra or {}).keys() - ignored_keys - _OPTION_NAMES:
        raise SrrlError(ErrorCode.BAD_REQUEST, f"The key {key[:40]!r} is unknown.", field=key[:40])
    params = dict(body.params)
    try:
        json.dumps(params, allow_nan=False)
    except ValueError:
        raise SrrlError(ErrorCode.BAD_PARAMS, "params contains NaN or infinity.") from None
    applied_decisions = params.pop(APPLIED_DECISIONS_KEY, None) or {}
    if not isinstance(applied_decisions, dict):
        message = f"params.{APPLIED_DECISIONS_KEY} must be the object that the server returned."
        raise SrrlError(ErrorCode.BAD_PARAMS, message, field=APPLIED_DECISIONS_KEY)
    values: dict[str, Any] = params | (body.model_extra or {})
    findings = parse_case({"finding": params.get("finding")}).finding or ()
    if findings and set(findings) <= set(get_args(ExamFinding)) and not _has_one_point(params):
        del params["finding"]  # it describes the exam, as there is no single nodule to describe
        values["exam_findings"] = [*parse_exam_options(values).exam_findings, *findings]
    return ReadRequest(body, params, parse_exam_options(values), applied_decisions)


def _has_one_point(params: Params) -> bool:
    points = params.get("points_lps") or params.get("foreground")
    return isinstance(points, list) and len(points) == 1
