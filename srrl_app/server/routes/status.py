"""The server's description, health and metrics."""

from functools import lru_cache
from typing import Any, Literal

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field

from srrl_app import __version__
from srrl_app.export.exam_text import EXAM_CHOICES
from srrl_app.field_spec import FieldSpec
from srrl_app.protocol.responses import APP_NAME, TASK, list_tasks
from srrl_app.scoring.scorer import READ_RADIUS_MM
from srrl_app.server.errors import create_json_response
from srrl_app.server.schemas import EmptyObject, ModelInfo, ResponseModel
from srrl_app.server.service import Service, ServiceDependency
from srrl_app.server.settings import Limits
from srrl_app.vocabulary import FIELD_SPECS, Tier

router = APIRouter(tags=["Status"])

_STRATEGIES = {"random": {"description": "Any scan of the server's studies"}}


class TierInfo(ResponseModel):
    cancer_rate: float | None = Field(
        description="At first screens only. Display each nodule's `cancer_risk`, and not this."
    )
    caveat: str


class SrrlInfo(ResponseModel):
    model: ModelInfo
    has_detector: bool
    reach_mm: float = READ_RADIUS_MM
    terms: dict[str, FieldSpec]
    tiers: dict[Tier, TierInfo]
    exam_choices: dict[str, dict[str, str]] = EXAM_CHOICES
    archive: bool
    limits: Limits


class ServerInfo(BaseModel, json_schema_serialization_defaults_required=True):
    """Every key but `srrl` belongs to the MONAI Label protocol."""

    name: str = APP_NAME
    description: str = TASK["description"]
    version: str = __version__
    labels: list[str] = TASK["labels"]
    models: dict[str, dict[str, Any]]
    trainers: EmptyObject = {}
    strategies: dict[str, dict[str, str]]
    scoring: EmptyObject = {}
    train_stats: EmptyObject = {}
    datastore: dict[Literal["total", "completed"], int]
    srrl: SrrlInfo


class Health(ResponseModel):
    status: Literal["ok"] = "ok"


@lru_cache(maxsize=1)
def _build_info(service: Service, scorable_count: int) -> dict[str, Any]:
    scorer, settings = service.scorer, service.settings
    # Stock Slicer sends no credentials when it downloads a sample.
    has_samples = settings.studies is not None and settings.token is None
    return ServerInfo(
        models=list_tasks(scorer),
        strategies=_STRATEGIES if has_samples else {},
        datastore={"total": scorable_count, "completed": 0},
        srrl=SrrlInfo(
            model=ModelInfo(**scorer.model_info),
            has_detector=scorer.has_detector,
            terms=FIELD_SPECS,
            tiers={
                tier: TierInfo(cancer_rate=rate, caveat=scorer.format_caveat(tier))
                for tier, rate in scorer.tier_cancer_rates.items()
            },
            archive=service.studies.repository.is_remote,
            limits=service.limits,
        ),
    ).model_dump()  # pydantic's JSON would turn a limit of 120 into 120.0


@router.get("/info/", summary="The model, input fields and limits", response_model=ServerInfo)
async def get_info(service: ServiceDependency) -> Response:
    return create_json_response(_build_info(service, service.studies.scorable_count))


@router.get("/health", summary="Whether the server is running; requires no login")
async def get_health() -> Health:
    return Health()


@router.get("/metrics", summary="Prometheus metrics", response_class=Response)
async def get_metrics(service: ServiceDependency) -> Response:
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
