"""The OpenAPI schemas of forms and scoring responses, generated from `Case` and `Result`.

They only describe: `protocol.requests` parses `params`, and a scoring response is not validated.
"""

import json
from dataclasses import fields
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from fastapi import FastAPI
from pydantic import BaseModel, Field, WithJsonSchema, create_model

from srrl_app.export.exam_text import ExamDisplayText
from srrl_app.export.serialization import NoduleDetails, SearchDetails
from srrl_app.field_spec import FieldSpec
from srrl_app.protocol.requests import OPTION_SPECS
from srrl_app.scoring.exam.model import Exam
from srrl_app.scoring.exam.options import EXAM_OPTION_SPECS
from srrl_app.scoring.result import RESULT_FIELD_NAMES, Result
from srrl_app.scoring.search_inputs import MIN_CONFIDENCE_SPEC, SEARCH_FIELD_SPECS
from srrl_app.vocabulary import FIELD_SPECS, Case, Point

EmptyObject = Annotated[dict[str, None], Field(max_length=0)]
File = Annotated[bytes, WithJsonSchema({"type": "string", "format": "binary"})]
ScanFile = Annotated[File, Field(description="A NIfTI, NRRD or MHA file, or a zip of DICOM files")]

# It needs no scan, so it works on every server.
_EXAMPLE_PARAMS = {"long_axis_mm": 14, "attenuation": "solid", "age": 63, "sex": "female"}
_TYPES = {"number": float, "integer": int, "boolean": bool, "string": str, "array": Point}


def _build_object_schema(**annotations: Any) -> dict[str, Any]:
    """Return the schema of an object whose keys are all optional."""
    declarations: dict[str, Any] = {name: (type_, None) for name, type_ in annotations.items()}
    properties = create_model("Object", **declarations).model_json_schema()["properties"]
    for schema in properties.values():
        del schema["default"]
    return {"type": "object", "properties": properties}


def describe_form(media_type: str = "multipart/form-data", /, **annotations: Any) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that reads its body with `read_form`."""
    return {
        "requestBody": {"content": {media_type: {"schema": _build_object_schema(**annotations)}}}
    }


def _build_annotation(spec: FieldSpec) -> Any:
    value_type: Any = Literal[spec.choices] if spec.choices else _TYPES[spec.json_type]
    if spec.choices and spec.json_type == "array":
        value_type = list[value_type]
    description = f"{spec.help} ({', '.join(spec.choices) or spec.unit or spec.json_type})"
    return Annotated[value_type, Field(description=description, ge=spec.minimum, le=spec.maximum)]


_CASE_PARAMS = {name: _build_annotation(spec) for name, spec in FIELD_SPECS.items()}
_CaseParams = Annotated[Case, WithJsonSchema(_build_object_schema(**_CASE_PARAMS))]
_SHARED_PARAMS = {
    "prior_scan": Annotated[str, Field(description="an earlier scan: an image id or a session id")],
    "series": Annotated[str | int, Field(description="the UID or number of a series in `file`")],
    **{name: _build_annotation(spec) for name, spec in (OPTION_SPECS | EXAM_OPTION_SPECS).items()},
}
_PARAMS_SCHEMA = _build_object_schema(
    points_lps=Annotated[list[Point], Field(description="`[[x, y, z], ...]` in LPS mm")],
    foreground=Annotated[list[Point], Field(description="or `[[i, j, k], ...]`, as voxel indices")],
    nodules=Annotated[list[_CaseParams], Field(description="`[{...}, ...]`: overrides per point")],
    **_SHARED_PARAMS | _CASE_PARAMS,
)
_SEARCH_PARAMS_SCHEMA = _build_object_schema(
    min_confidence=_build_annotation(MIN_CONFIDENCE_SPEC),
    **_SHARED_PARAMS | {name: _CASE_PARAMS[name] for name in SEARCH_FIELD_SPECS},
)


def _format_params_table(schema: dict[str, Any]) -> str:
    """Swagger UI does not display a form field's `contentSchema`."""
    rows = (f"| `{name}` | {each['description']} |" for name, each in schema["properties"].items())
    return "\n".join(["| Key of `params` | Meaning |", "|---|---|", *rows])


def _describe_scoring_form(schema: dict[str, Any], example: dict[str, Any]) -> dict[str, Any]:
    string_schema = {
        "type": "string",
        "description": "JSON",  # `contentMediaType` would make Swagger UI show a file picker
        "contentSchema": schema,
        "example": json.dumps(example),
    }
    params = Annotated[str, WithJsonSchema(string_schema)]
    return describe_form(params=params, file=ScanFile, prior_file=ScanFile)


PARAMS_TABLE = _format_params_table(_PARAMS_SCHEMA)
SEARCH_PARAMS_TABLE = _format_params_table(_SEARCH_PARAMS_SCHEMA)
SCORING_FORM = _describe_scoring_form(_PARAMS_SCHEMA, _EXAMPLE_PARAMS)
SEARCH_FORM = _describe_scoring_form(_SEARCH_PARAMS_SCHEMA, {"age": 63, "sex": "female"})


class Outline(TypedDict):
    """`values` is base64 of one byte for each voxel. The surface is at 128."""

    origin_lps_mm: Point
    voxel_mm: float
    shape_zyx: tuple[int, int, int]
    values: str


_RESULT_TYPES: dict[str, Any] = {f.name: f.type for f in (*fields(Case), *fields(Result))}
_RESULT_TYPES["notes"] = list[str]
Nodule = create_model(
    "Nodule",
    **{name: _RESULT_TYPES[name] for name in RESULT_FIELD_NAMES},
    outline=(Outline | None, None),
    prior_outline=(Outline | None, None),
)


class ResponseModel(BaseModel, json_schema_serialization_defaults_required=True):
    pass


class ModelInfo(ResponseModel):
    name: str
    version: str
    sha256: str


class StoredInstance(TypedDict):
    modality: str
    study_uid: str
    series_uid: str
    instance_uid: str


class ScoringResponse(TypedDict):
    """`nodules` and `details` have one entry for each point. Only `/export` returns `stored`."""

    model: ModelInfo
    nodules: list[Nodule]  # type: ignore[valid-type]
    details: list[NoduleDetails]
    exam: Exam
    exam_display: ExamDisplayText
    findings: str
    stored: NotRequired[list[StoredInstance]]


class SearchResponse(ScoringResponse):
    """`nodules` are unreviewed candidates, the most important first, and `exam` is a draft."""

    search: SearchDetails


def declare_bearer_scheme(app: FastAPI) -> None:
    """Give `/docs` its Authorize button. `AccessMiddleware` does the checking."""
    build_schema = app.openapi

    def build_schema_with_security() -> dict[str, Any]:
        schema = build_schema()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}, {}]  # a server on loopback may have no token
        return schema

    app.openapi = build_schema_with_security  # type: ignore[method-assign]
