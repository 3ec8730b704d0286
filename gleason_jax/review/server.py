"""The review application: a JSON interface under /api, and the page that uses it."""

import contextlib
import json
import threading
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from gleason_jax.common.errors import SlideError
from gleason_jax.common.vocabulary import NOT_A_DEVICE
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.reports.html import render
from gleason_jax.reports.shared_script import CSS_COLORS, shared_script
from gleason_jax.reports.viewer_data import viewer_data
from gleason_jax.results.store import ListedSlide
from gleason_jax.results.verdicts import Entered, OutdatedError, Verdict, VerdictStore
from gleason_jax.review.export import export_verdicts
from gleason_jax.review.pixels import Abandoned, OpenSlide, Pixels
from gleason_jax.review.regions import model_region_at
from gleason_jax.review.standing import Standing, is_other_file
from gleason_jax.review.worklist import Rows, Worklist
from gleason_jax.tables import name_key
from gleason_jax.web.accounts import Accounts, User
from gleason_jax.web.application import guarded_app
from gleason_jax.web.errors import Refusal
from gleason_jax.web.guards import LOOPBACK_HOSTS
from gleason_jax.web.sessions import Gate, SignedIn, add_sessions, signed_in_user

MAX_VERDICT_BYTES = 1_000_000

_Pixel = Annotated[float, Query(allow_inf_nan=False)]
_STATIC = Path(__file__).with_name("static")


class NewVerdict(Entered):
    # The ids of this reader's verdicts that the page knows of.
    after: tuple[str, ...] = ()


class ExportChoice(BaseModel):
    only_mine: bool = False
    each_reader: bool = False


def create_app(folder: Path, gate: Gate, hosts: Collection[str] = LOOPBACK_HOSTS, port: int = 8000) -> FastAPI:
    """Builds the application on a results folder. It answers only requests that are addressed to one of `hosts`."""
    review = _Review(folder, has_accounts=isinstance(gate, Accounts))
    app = guarded_app("gleason-jax review", _STATIC, hosts, {"/verdict": MAX_VERDICT_BYTES})
    app.router.lifespan_context = review.running
    add_sessions(app, gate, f"gleason_review_{port}")
    app.get("/shared.js", include_in_schema=False)(lambda: Response(shared_script(), media_type="text/javascript"))

    @app.get("/api/sign-in")
    def how_to_sign_in() -> dict[str, object]:
        """Whether it takes an account, or else the secret of the server's link."""
        return {"has_accounts": review.has_accounts, "notice": NOT_A_DEVICE}

    # No route of these can be added without its guard.
    private = APIRouter(prefix="/api", dependencies=[Depends(signed_in_user)])
    _add_list_routes(private, review)
    _add_slide_routes(private, review)
    _add_verdict_routes(private, review)
    app.include_router(private)
    return app


class _Review:
    def __init__(self, folder: Path, has_accounts: bool) -> None:
        self.worklist, self.verdicts, self.pixels = Worklist(folder), VerdictStore(folder), Pixels()
        self.has_accounts = has_accounts
        # A file that cannot be read is refused now, and not when the first verdict is given.
        self.verdicts.by_slide()

    @contextlib.asynccontextmanager
    async def running(self, _app: FastAPI) -> AsyncIterator[None]:
        threading.Thread(target=self._warm_up, daemon=True).start()
        with contextlib.closing(self.pixels):
            yield

    def _warm_up(self) -> None:
        with contextlib.suppress(SlideError):
            self.pixels.warm_up()

    def row(self, key: str, is_urgent: bool = False) -> tuple[Rows, ListedSlide]:
        rows = self.worklist.rows(is_urgent)
        if key not in rows.by_key:
            raise Refusal(404, "This slide is not in the results, or no longer.")
        return rows, rows.by_key[key]

    def with_heatmap(self, key: str) -> tuple[Rows, ListedSlide, Heatmap | None, str]:
        """The last is the reason if a graded slide's heatmap cannot be had."""
        # A new result deletes the files of the old one.
        for is_urgent in (False, True):
            rows, row = self.row(key, is_urgent)
            try:
                return rows, row, Heatmap.load(rows.store.file(row.result.heatmap)) if row.result.heatmap else None, ""
            except (OSError, ValueError) as error:
                problem = f"Its heatmap cannot be read ({error}). Grade it again."
        return rows, row, None, problem


def _add_list_routes(router: APIRouter, review: _Review) -> None:
    @router.get("/session")
    def session(user: SignedIn) -> dict[str, object]:
        return {"user": user.name}

    @router.get("/slides")
    def list_slides() -> Response:
        """Every row of the results, with the `key` by which the other routes know it."""
        return Response(review.worklist.rows().listing, media_type="application/json")

    @router.get("/verdicts")
    def list_verdicts(user: SignedIn) -> Response:
        """By key, each reader's verdict in short. `version` changes when the list of slides does."""
        rows = review.worklist.rows()
        verdicts = {
            key: [_in_short(rows.standing(one), user) for one in some if not one.is_empty]
            for key, some in review.verdicts.by_slide().items()
            if key in rows.by_key
        }
        return _json({"version": rows.version, "verdicts": verdicts})


def _add_slide_routes(router: APIRouter, review: _Review) -> None:
    @router.get("/slides/{key}")
    def get_slide(key: str, user: SignedIn) -> Response:
        """The result, the verdicts, and the grid of tiles. If it has no `tiles`, `problem` says why."""
        rows, row, heatmap, problem = review.with_heatmap(key)
        result, viewer = row.result, viewer_data(row.result, heatmap)
        found: dict[str, object] = {
            **{name: getattr(result, name) for name in ("slide", "case", "content")},
            "key": key,
            "call": rows.calls[key].model_dump(),
            "summary": render("slide_summary.html", result=result),
            "notice": f"Model {result.model}. {result.notice} {NOT_A_DEVICE}",
            "colors": CSS_COLORS,
            "viewer": viewer,
            "picture": _picture_name(row) if heatmap else "",
            "tiles": None,
        }
        try:
            opened = review.pixels.open(rows.store, row)
            found |= {"tiles": asdict(opened.layout.grid) | {"version": opened.version}, "content": opened.content}
            viewer["mpp"] = viewer["mpp"] or opened.layout.mpp
        except SlideError as error:
            problem = f"{error} {problem}".strip()
        return _json(found | {"problem": problem} | _in_full(review.verdicts.of_slide(key), rows, user))

    @router.get("/slides/{key}/pictures/{name}", response_class=Response)
    def get_picture(key: str, name: str) -> Response:
        """The tissue as it was stored with the result."""
        rows, row = review.row(key)
        with contextlib.suppress(OSError):
            if name == _picture_name(row):
                return Response(rows.store.file(row.result.tissue_picture).read_bytes(), media_type="image/jpeg")
        raise Refusal(404, "The picture that was stored with the grade is gone. Grade the slide again.")

    @router.get("/slides/{key}/tiles/{version}/{level}/{column}/{row}", response_class=Response)
    async def get_tile(key: str, version: str, level: int, column: int, row: int, request: Request) -> Response:
        def open_slide() -> OpenSlide:
            rows, listed = review.row(key)
            return review.pixels.open(rows.store, listed)

        try:
            slide = await run_in_threadpool(open_slide)
            if slide.version != version:
                raise SlideError("The slide has been replaced and graded again. Load this page again.")
            if not slide.layout.grid.has(level, column, row):
                raise Refusal(404, "The slide has no such tile.")
            tile = await review.pixels.tile(slide, (level, column, row), request.is_disconnected)
        except SlideError as error:
            raise Refusal(409, str(error)) from error
        except Abandoned:
            return Response(status_code=204)
        return Response(tile, media_type="image/jpeg")

    @router.get("/slides/{key}/region")
    def get_region(key: str, x: _Pixel, y: _Pixel) -> dict[str, object]:
        """The `rings` of the model's region at a point of level 0."""
        _, row, heatmap, _ = review.with_heatmap(key)
        thresholds = row.result.thresholds
        return {"rings": model_region_at(heatmap, thresholds, x, y) if heatmap and thresholds else []}


def _add_verdict_routes(router: APIRouter, review: _Review) -> None:
    @router.put("/slides/{key}/verdict")
    def give_verdict(key: str, new: NewVerdict, user: SignedIn) -> Response:
        """Answers 409, with the stored verdicts, if `after` lacks the reader's newest."""
        rows, row = review.row(key)
        if is_other_file(new.content, row.result):
            raise Refusal(410, "The slide has been replaced and graded again. Load this page again.")
        try:
            review.verdicts.add(key, row.result.slide, user.name, review.has_accounts, new, new.after)
            status, said = 200, {}
        except OutdatedError:
            status, said = 409, {"detail": "Your verdict on this slide was changed elsewhere."}
        except OSError as error:
            raise Refusal(503, f"{review.verdicts.folder} cannot be written to: {error.strerror}.") from error
        return _json(said | _in_full(review.verdicts.of_slide(key), rows, user), status)

    @router.post("/exports")
    def export(choice: ExportChoice, user: SignedIn) -> Response:
        """Gives the `table` as CSV text, and `remarks` on what it leaves out."""
        store, reader = review.worklist.rows(is_urgent=True).store, user.name if choice.only_mine else None
        try:
            table = export_verdicts(store, review.verdicts, reader, choice.each_reader)
        except OSError as error:
            raise Refusal(503, f"The regions cannot be written to {store.folder}: {error.strerror}.") from error
        return _json({"table": table.text, "rows": len(table.rows), "remarks": table.remarks})


def _picture_name(row: ListedSlide) -> str:
    """It differs for each file and pixel size that the slide was graded with."""
    return Path(row.result.tissue_picture).name


def _in_short(read: Standing, user: User) -> dict[str, object]:
    verdict = read.verdict
    return {
        **{name: getattr(read, name) for name in ("action", "difference", "has_model_changed", "is_of_other_file")},
        "reader": verdict.reader,
        "is_mine": name_key(verdict.reader) == name_key(user.name),
        "counted_score": read.score,
        "has_note": bool(verdict.note),
        "region_count": len(verdict.regions),
    }


def _in_full(verdicts: Sequence[Verdict], rows: Rows, user: User) -> dict[str, Any]:
    """With the withdrawn ones, whose ids the next must name."""
    return {"verdicts": [one.model_dump() | _in_short(rows.standing(one), user) for one in verdicts]}


def _json(value: object, status: int = 200) -> Response:
    # As ASCII, since a file's name need not be valid Unicode.
    return Response(json.dumps(value, separators=(",", ":")), status, media_type="application/json")
