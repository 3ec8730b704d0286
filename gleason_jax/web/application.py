"""The start of every server's application: its guards, its answers to errors, and the files of its page."""

from collections.abc import Collection, Mapping
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from gleason_jax.common.installation import VERSION
from gleason_jax.common.vocabulary import NOT_A_DEVICE
from gleason_jax.web.errors import explain_errors
from gleason_jax.web.guards import Guard
from gleason_jax.web.styles import STYLE_SHEET


def guarded_app(title: str, page: Path, hosts: Collection[str], body_limits: Mapping[str, int]) -> FastAPI:
    """Serves the folder `page` under /static, and its index.html at the top. The last two arguments are the guard's."""
    # FastAPI's own documentation pages would fetch scripts from other hosts.
    app = FastAPI(
        title=title,
        description=NOT_A_DEVICE,
        version=VERSION,
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.add_middleware(Guard, hosts=hosts, body_limits=body_limits)
    explain_errors(app)
    app.get("/", include_in_schema=False)(lambda: FileResponse(page / "index.html"))
    app.get("/static/style.css", include_in_schema=False)(lambda: FileResponse(STYLE_SHEET))
    app.mount("/static", StaticFiles(directory=page))
    return app
