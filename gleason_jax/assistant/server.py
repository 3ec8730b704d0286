"""The web application: a JSON interface under /api, and the page that uses it."""

import asyncio
import io
import sqlite3
import time
from collections.abc import Collection
from pathlib import Path as FilePath
from typing import Annotated
from urllib.parse import unquote

from fastapi import Cookie, Depends, FastAPI, Header, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from gleason_jax.assistant import accounts, messages
from gleason_jax.assistant.cases import Cases, Refusal
from gleason_jax.assistant.database import Database
from gleason_jax.assistant.explaining import Explainer
from gleason_jax.assistant.export import feedback_table
from gleason_jax.common.errors import UsageError, describe_validation
from gleason_jax.common.installation import VERSION
from gleason_jax.common.vocabulary import NOT_A_DEVICE
from gleason_jax.slides.pixel_size import PLAUSIBLE_MPP
from gleason_jax.tables import table_text
from gleason_jax.web.guards import LOOPBACK_HOSTS, MAX_UPLOAD_BYTES, guard
from gleason_jax.web.styles import STYLE_SHEET

COOKIE = "gleason_session"

_STATIC = FilePath(__file__).with_name("static")
# Decoded pictures are large, so only a few are worked on at a time.
_UPLOADS_AT_ONCE = 3
_PICTURE_BODY = {"required": True, "content": {f"image/{kind}": {} for kind in ("png", "jpeg")}}

Id = Annotated[int, Path(ge=0, lt=2**63)]
Token = Annotated[str, Cookie(alias=COOKIE, include_in_schema=False)]
PageUser = Annotated[
    str | None, Header(alias="Page-User", description="The percent-encoded name of the user whom the page shows.")
]


def _own_cases(request: Request, token: Token = "", page_user: PageUser = None) -> Cases:
    if not (user := accounts.user_of(request.app.state.database, token)):
        raise Refusal(401, "Sign in first.")
    # A browser's tabs share one cookie, so the cookie does not tell whose page is asking.
    if page_user is not None and unquote(page_user) != user.name:
        raise Refusal(401, "This page belongs to another user. Sign in again.")
    is_from_browser = "sec-fetch-site" in request.headers
    if page_user is None and is_from_browser and request.method != "GET":
        raise Refusal(403, "This page does not say whose it is. Copy what you typed, and load it again.")
    return Cases(request.app.state.database, user)


Own = Annotated[Cases, Depends(_own_cases)]


def create_app(explainer: Explainer, database: Database, hosts: Collection[str] = LOOPBACK_HOSTS) -> FastAPI:
    """Builds the application. It answers only requests that are addressed to one of `hosts`."""
    # FastAPI's own documentation pages would fetch scripts from other hosts.
    app = FastAPI(
        title="gleason-jax assistant",
        description=NOT_A_DEVICE,
        version=VERSION,
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.state.database = database
    app.middleware("http")(guard({host.lower() for host in hosts}))
    for kind in (Refusal, UsageError, RequestValidationError, accounts.TooManyAttempts, sqlite3.OperationalError):
        app.add_exception_handler(kind, _explain_error)
    _add_session_routes(app, explainer, database)
    _add_case_routes(app, explainer)
    _add_patch_routes(app, explainer)
    app.get("/", include_in_schema=False)(lambda: FileResponse(_STATIC / "index.html"))
    app.get("/static/style.css", include_in_schema=False)(lambda: FileResponse(STYLE_SHEET))
    app.mount("/static", StaticFiles(directory=_STATIC))
    return app


def _explain_error(_request: Request, error: Exception) -> Response:
    if isinstance(error, accounts.TooManyAttempts):
        return JSONResponse({"detail": str(error)}, 429, {"Retry-After": str(error.seconds)})
    if isinstance(error, sqlite3.OperationalError):
        return JSONResponse({"detail": f"Nothing was saved: {error}."}, 503)
    # Without the input, which FastAPI would repeat and which may be a password.
    detail = describe_validation(error) if isinstance(error, RequestValidationError) else str(error)  # type: ignore[arg-type]
    return JSONResponse({"detail": detail}, error.status if isinstance(error, Refusal) else 422)


def _add_session_routes(app: FastAPI, explainer: Explainer, database: Database) -> None:
    @app.post("/api/session", status_code=204)
    def sign_in(credentials: messages.Credentials, request: Request, response: Response, earlier: Token = "") -> None:
        """Sets the session's cookie, which all other routes need, and ends the session whose cookie it replaces."""
        if not (token := accounts.sign_in(database, credentials.name, credentials.password)):
            raise Refusal(401, "The name or the password is wrong.")
        accounts.sign_out(database, earlier)
        is_secure = request.url.scheme == "https"
        response.set_cookie(COOKIE, token, accounts.SESSION_SECONDS, httponly=True, samesite="strict", secure=is_secure)

    @app.get("/api/session")
    def session(cases: Own) -> messages.Session:
        model = explainer.model
        return messages.Session(
            user=cases.user.name,
            seconds_left=cases.user.session_ends - time.time(),
            model=model.label,
            classes=list(explainer.classes),
            notice=model.settings.notice,
            max_upload_bytes=MAX_UPLOAD_BYTES,
        )

    @app.delete("/api/session", status_code=204)
    def sign_out(_cases: Own, response: Response, token: Token = "") -> None:
        accounts.sign_out(database, token)
        response.delete_cookie(COOKIE)


def _add_case_routes(app: FastAPI, explainer: Explainer) -> None:
    @app.get("/api/cases")
    def list_cases(cases: Own) -> list[messages.CaseSummary]:
        return cases.summaries()

    @app.post("/api/cases", status_code=201)
    def create_case(cases: Own, new: messages.NewCase) -> messages.Case:
        return cases.create(new, explainer.model.label, explainer.classes)

    @app.get("/api/cases/{case_id}")
    def get_case(cases: Own, case_id: Id) -> messages.Case:
        return cases.get(case_id)

    @app.delete("/api/cases/{case_id}", status_code=204)
    def delete_case(cases: Own, case_id: Id) -> None:
        cases.delete(case_id)

    @app.put("/api/cases/{case_id}/first-diagnosis")
    def give_first_diagnosis(cases: Own, case_id: Id, first: messages.FirstDiagnosis) -> messages.Case:
        """Ends a case's blindness. It cannot be changed afterwards."""
        return cases.reveal(case_id, first)

    @app.put("/api/cases/{case_id}/feedback")
    def give_feedback(cases: Own, case_id: Id, feedback: messages.NewFeedback) -> messages.Case:
        """Answers 409 if `seen` is given and the case has changed since."""
        return cases.save_feedback(case_id, feedback)

    @app.get("/api/feedback.csv", response_class=Response)
    def export_own_feedback(cases: Own) -> Response:
        return Response(table_text(*feedback_table(cases.database, cases.user.id)), media_type="text/csv")


def _add_patch_routes(app: FastAPI, explainer: Explainer) -> None:
    uploading = asyncio.Semaphore(_UPLOADS_AT_ONCE)

    @app.post("/api/cases/{case_id}/patches", status_code=201, openapi_extra={"requestBody": _PICTURE_BODY})
    async def add_patch(
        cases: Own,
        case_id: Id,
        mpp: Annotated[float, Query(ge=PLAUSIBLE_MPP[0], le=PLAUSIBLE_MPP[1], description="The patch's µm per pixel.")],
        request: Request,
    ) -> messages.Case:
        """The body is a PNG or JPEG file."""
        await run_in_threadpool(cases.check_room, case_id, explainer.model.label)
        image = await request.body()
        async with uploading:
            found = await run_in_threadpool(explainer.explain, io.BytesIO(image), mpp)
        return await run_in_threadpool(cases.add_patch, case_id, explainer.model.label, image, mpp, found)

    @app.get("/api/cases/{case_id}/patches/{patch_id}", response_class=Response)
    def get_patch_image(cases: Own, case_id: Id, patch_id: Id) -> Response:
        image = cases.image(case_id, patch_id)
        return Response(image, media_type="image/png" if image.startswith(b"\x89PNG") else "image/jpeg")

    @app.delete("/api/cases/{case_id}/patches/{patch_id}")
    def delete_patch(cases: Own, case_id: Id, patch_id: Id) -> messages.Case:
        return cases.delete_patch(case_id, patch_id)
