"""Static files: the worklist at `/`, OHIF with the SRRL extension, and MONAI Label's OHIF."""

from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, HTMLResponse, Response
from fastapi.staticfiles import StaticFiles

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.filesystem import require_accessible
from srrl_app.server.viewer import installation

_MODE_PATH = "/nodules"
_PAGE_PATHS = ("/", _MODE_PATH, f"{_MODE_PATH}/studies", "/notfoundstudy", "/notfoundserver")

# The policy blocks the stock build's requests to other hosts. Its decoders need inline scripts,
# `eval` and blob workers.
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self' blob: data: 'unsafe-inline' 'unsafe-eval'; "
        "form-action 'self'; frame-ancestors 'self'"
    ),
    "Cache-Control": "no-cache",
}

_NOT_INSTALLED_HTML = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>SRRL</title>
<body style="font: 16px/1.5 sans-serif; max-width: 40em; margin: 4em auto">
<h1>The viewer is not installed</h1>
<p>Run this on the server, then reload this page:</p>
<pre>srrl install-viewer</pre>
<p>With no internet or no npm there, run <code>npm pack {installation.NPM_PACKAGE}</code> on another
machine, copy the file over, and run <code>srrl install-viewer --from FILE</code>.</p>
<p>The <a href="/docs">API</a> and 3D Slicer work without the viewer.</p>
</body></html>
"""


def build_study_url(server_url: str, study_uid: str, instance_uid: str | None = None) -> str:
    """Return the viewer URL of a study, opened at the slice `instance_uid` if there is one."""
    url = f"{server_url}{_MODE_PATH}?StudyInstanceUIDs={study_uid}"
    return f"{url}&initialSopInstanceUid={instance_uid}" if instance_uid else url


def create_viewer_page_router() -> APIRouter:
    router = APIRouter()
    build_directory = installation.get_build_directory()
    build_files = StaticFiles(directory=build_directory, check_dir=False)
    extension_directory = installation.get_extension_directory()
    extension_files = StaticFiles(directory=extension_directory)

    async def get_page(request: Request) -> Response:
        if not installation.is_installed():
            return HTMLResponse(_NOT_INSTALLED_HTML)
        # `/?studies` is OHIF's own study list.
        is_worklist = request.url.path == "/" and "studies" not in request.query_params
        directory = extension_directory / "worklist" if is_worklist else build_directory
        return FileResponse(directory / "index.html", headers=_PAGE_HEADERS)

    for path in _PAGE_PATHS:
        router.add_api_route(path, get_page)

    @router.get("/extension/{name:path}")
    @router.get("/app-config.js")
    async def get_extension_file(request: Request) -> Response:
        name = request.path_params.get("name", "app-config.js")
        return await _serve_file(extension_files, name, request)

    # Narrow patterns, so that a mistyped API path still gets its redirect, 404 or 405.
    @router.get("/{stem}.{suffix}")
    @router.get("/assets/{stem:path}.{suffix}")
    async def get_build_file(request: Request) -> Response:
        return await _serve_file(build_files, request.url.path.lstrip("/"), request)

    return router


def create_stock_viewer_router(build_directory: Path) -> APIRouter:
    if not (build_directory / "app-config.js").is_file():
        require_accessible(build_directory / "app-config.js")
        raise SrrlError(
            ErrorCode.BAD_STOCK_OHIF,
            f"--stock-ohif {build_directory} is not an OHIF build. Use "
            "monailabel/endpoints/static/ohif from the unpacked monailabel 0.8.5 wheel.",
        )
    router = APIRouter()
    files = StaticFiles(directory=build_directory)

    @router.get("/ohif/{name:path}")
    async def get_stock_file(name: str, request: Request) -> Response:
        if Path(name).suffix not in ("", ".html"):
            return await _serve_file(files, name, request)
        return FileResponse(build_directory / "index.html", headers=_PAGE_HEADERS)

    return router


async def _serve_file(files: StaticFiles, name: str, request: Request) -> Response:
    response = await files.get_response(name, request.scope)
    response.headers["Cache-Control"] = "no-cache"  # so that an upgrade leaves no stale module
    return response
