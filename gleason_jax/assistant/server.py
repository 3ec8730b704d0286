"""The web application: a JSON interface under /api, and the page that uses it."""

import asyncio
import time
from collections.abc import Collection
from pathlib import Path as FilePath
from typing import Annotated

from fastapi import Depends, FastAPI, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from gleason_jax.assistant import messages
from gleason_jax.assistant.cases import Cases
from gleason_jax.assistant.database import Database
from gleason_jax.assistant.explaining import Explainer, Explanation, refusing_bad_patches
from gleason_jax.assistant.export import feedback_csv, feedback_table
from gleason_jax.assistant.uploads import Upload, media_type, read_upload
from gleason_jax.web.accounts import Accounts
from gleason_jax.web.application import guarded_app
from gleason_jax.web.guards import LOOPBACK_HOSTS, MAX_UPLOAD_BYTES
from gleason_jax.web.sessions import SignedIn, add_sessions

_STATIC = FilePath(__file__).with_name("static")
# Decoded pictures are large, so only a few are worked on at a time.
_UPLOADS_AT_ONCE = 3
_PICTURE_BODY = {"required": True, "content": {f"image/{kind}": {} for kind in ("png", "jpeg", "tiff", "webp")}}

Id = Annotated[int, Path(ge=0, lt=2**63)]
FileName = Annotated[str, Query(max_length=255)]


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

    @app.patch("/api/cases/{case_id}")
    def rename_case(cases: Own, case_id: Id, new: messages.CaseName) -> messages.Case:
        return cases.rename(case_id, new.name)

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
        return Response(feedback_csv(*feedback_table(cases.database, cases.user.id)), media_type="text/csv")


def _add_patch_routes(app: FastAPI, explainer: Explainer) -> None:
    uploading, model = asyncio.Semaphore(_UPLOADS_AT_ONCE), explainer.model.label

    def explain(upload: Upload, mpp: float) -> Explanation:
        with refusing_bad_patches():
            return explainer.explain_slide(upload.decoded.slide(mpp=mpp))

    @app.post("/api/cases/{case_id}/patches", status_code=201, openapi_extra={"requestBody": _PICTURE_BODY})
    async def add_patch(
        cases: Own, case_id: Id, request: Request, mpp: messages.Mpp | None = None, file_name: FileName = ""
    ) -> messages.Case:
        """The body is a PNG, JPEG, TIFF or WebP file. Without `mpp`, the patch waits for its pixel size."""
        await run_in_threadpool(cases.check_room, case_id, model)
        content = await request.body()

        def add() -> messages.Case:
            upload = read_upload(content)
            return cases.add_patch(case_id, model, file_name, upload, mpp, explain(upload, mpp) if mpp else None)

        async with uploading:
            return await run_in_threadpool(add)

    @app.patch("/api/cases/{case_id}/patches/{patch_id}")
    async def set_pixel_size(cases: Own, case_id: Id, patch_id: Id, size: messages.PixelSize) -> messages.Case:
        """Analyzes a waiting patch, or another one anew, at this pixel size."""

        def analyze() -> messages.Case:
            found = explain(read_upload(cases.image(case_id, patch_id)), size.mpp)
            return cases.set_result(case_id, patch_id, model, size.mpp, found)

        async with uploading:
            return await run_in_threadpool(analyze)

    @app.get("/api/cases/{case_id}/patches/{patch_id}", response_class=Response)
    def get_patch_image(cases: Own, case_id: Id, patch_id: Id) -> Response:
        return Response(image := cases.image(case_id, patch_id), media_type=media_type(image))

    @app.delete("/api/cases/{case_id}/patches/{patch_id}")
    def delete_patch(cases: Own, case_id: Id, patch_id: Id) -> messages.Case:
        return cases.delete_patch(case_id, patch_id)
