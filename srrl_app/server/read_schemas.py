"""The OpenAPI schemas of saved reads. Like those of `schemas`, they only describe."""

from datetime import date, datetime
from typing import Any, Literal, TypedDict
from uuid import UUID

from pydantic import BaseModel

from srrl_app.clinical.fleischner import FleischnerRisk
from srrl_app.export.report import Signature
from srrl_app.export.search_text import CandidateDisplayText
from srrl_app.export.serialization import SearchDetails
from srrl_app.reads.model import Params, ReadStatus
from srrl_app.reads.requests import ReadBody
from srrl_app.scoring.exam.model import (
    ExamFinding,
    Guideline,
    Override,
    PriorDecision,
)
from srrl_app.server.schemas import ModelInfo, Nodule, ScoringResponse, StoredInstance


class _ExamOptions(BaseModel):
    guideline: Guideline = "lung-rads"
    fleischner_risk: FleischnerRisk | None = None
    exam_findings: tuple[ExamFinding, ...] = ()
    override: Override | None = None
    comment: str | None = None


class ReadPrior(TypedDict):
    id: str
    digest: str
    study_date: date | None
    description: str | None
    is_signed: bool


class SearchPrior(TypedDict):
    id: str
    study_date: date | None


class ReadSearch(SearchDetails):
    prior: SearchPrior | None


class Candidate(Nodule):  # type: ignore[misc]
    id: str
    decision: Literal["accept", "reject"] | None
    mark_index: int | None
    is_new: bool | None
    display: CandidateDisplayText


class SearchedResponse(TypedDict):
    """A series that has a search and no read."""

    id: str
    revision: Literal[0]
    status: Literal["searched"]
    params: Params
    decisions: dict[str, PriorDecision]
    model: ModelInfo
    is_current_model: bool
    prior: ReadPrior | None
    search: ReadSearch
    candidates: list[Candidate]
    notices: list[str]


class ReadResponse(ScoringResponse):
    id: str
    uid: UUID
    revision: int
    status: ReadStatus
    params: Params
    guideline: Guideline
    fleischner_risk: FleischnerRisk | None
    exam_findings: list[ExamFinding]
    override: Override | None
    comment: str | None
    decisions: dict[str, PriorDecision]
    signed_by: str | None
    signed_at: datetime | None
    amendment_reason: str | None
    history: list[Signature]
    is_current_model: bool
    prior: ReadPrior | None
    search: ReadSearch | None
    candidates: list[Candidate]
    late_image_count: int
    notices: list[str]


class ExportResponse(TypedDict):
    stored: list[StoredInstance]


def _build_body_schema() -> dict[str, Any]:
    schema = ReadBody.model_json_schema()
    options = _ExamOptions.model_json_schema(ref_template="#/components/schemas/{model}")
    schema["properties"] |= options["properties"]
    return schema


READ_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": _build_body_schema()}},
    }
}
