"""The web application: a JSON interface under /api, and the page that uses it."""

import asyncio
import io
import time
from collections.abc import Collection
from pathlib import Path as FilePath
from typing import Annotated

from fastapi import Depends, FastAPI, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from gleason_jax.assistant import messages
from gleason_jax.assistant.cases import Cases
from gleason_jax.assistant.database import Database
from gleason_jax.assistant.explaining import Explainer
from gleason_jax.assistant.export import feedback_table
from gleason_jax.slides.pixel_size import PLAUSIBLE_MPP
from gleason_jax.tables import table_text
from gleason_jax.web.accounts import Accounts
from gleason_jax.web.application import guarded_app
from gleason_jax.web.guards import LOOPBACK_HOSTS, MAX_UPLOAD_BYTES
from gleason_jax.web.sessions import SignedIn, add_sessions

_STATIC = FilePath(__file__).with_name("static")
# Decoded pictures are large, so only a few are worked on at a time.
_UPLOADS_AT_ONCE = 3
_PICTURE_BODY = {"required": True, "content": {f"image/{kind}": {} for kind in ("png", "jpeg")}}

Id = Annotated[int, Path(ge=0, lt=2**63)]


def _own_cases(request: Request, user: SignedIn) -> Cases:
    return Cases(request.app.state.database, user)


Own = Annotated[Cases, Depends(_own_cases)]


def create_app(explainer: Explainer, database: Database, hosts: Collection[str] = LOOPBACK_HOSTS) -> FastAPI:
    """Builds the application. It answers only requests that are addressed to one of `hosts`."""
    app = guarded_app("gleason-jax assistant", _STATIC, hosts, {"/patches": MAX_UPLOAD_BYTES})
    app.state.database = database
    add_sessions(app, Accounts(database))
    _add_session_route(app, explainer)
    _add_case_routes(app, explainer)
    _add_patch_routes(app, explainer)
    return app


def _add_session_route(app: FastAPI, explainer: Explainer) -> None:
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
