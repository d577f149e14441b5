"""Assemble the ASGI application."""

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline

from srrl_app import __version__
from srrl_app.protocol.responses import TASK
from srrl_app.scoring.scorer import Scorer
from srrl_app.server.dicomweb.router import create_dicomweb_router
from srrl_app.server.errors import ErrorBody, register_error_handlers
from srrl_app.server.lifespan import run_lifespan
from srrl_app.server.middleware.access import AccessMiddleware
from srrl_app.server.middleware.monitoring import MonitoringMiddleware
from srrl_app.server.routes import (
    datastore,
    login,
    reads,
    received,
    scoring,
    sessions,
    status,
    studies,
    worklist,
)
from srrl_app.server.schemas import declare_bearer_scheme
from srrl_app.server.service import Service
from srrl_app.server.settings import Settings
from srrl_app.server.viewer.pages import create_stock_viewer_router, create_viewer_page_router


def create_app(settings: Settings, scorer: Scorer | None = None) -> FastAPI:
    """Load the model, unless `scorer` is given. Invalid settings raise here, not in a request."""
    service = Service(settings, scorer)
    app = FastAPIOffline(
        title="SRRL",
        version=__version__,
        description=TASK["description"],
        redoc_url=None,
        responses={"4XX": {"model": ErrorBody, "description": "The cause and its remedy"}},
        lifespan=lambda _: run_lifespan(service),
    )
    app.state.service = service
    declare_bearer_scheme(app)
    register_error_handlers(app)
    for module in (scoring, reads, worklist, sessions, studies, received, status, datastore, login):
        app.include_router(module.router)
    dicomweb_router = create_dicomweb_router(service.studies)
    for prefix in ("/proxy/dicom/qido", "/proxy/dicom/wado"):  # fixed in the stock viewer's build
        app.include_router(dicomweb_router, prefix=prefix, include_in_schema=False)
    if settings.stock_ohif:
        app.include_router(create_stock_viewer_router(settings.stock_ohif), include_in_schema=False)
    app.include_router(create_viewer_page_router(), include_in_schema=False)

    # The last middleware added is the outermost.
    app.add_middleware(AccessMiddleware, settings, service.authenticator)
    if origins := settings.allowed_origins:
        app.add_middleware(CORSMiddleware, origins, allow_methods=["*"], allow_headers=["*"])
    app.add_middleware(MonitoringMiddleware, service.metrics)
    return app
