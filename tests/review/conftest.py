import csv
import io
import shutil
import uuid
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from fastapi.testclient import TestClient

from gleason_jax.common.errors import SlideError
from gleason_jax.common.vocabulary import GP3
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.result import SlideResult
from gleason_jax.grading.thresholds import Thresholds
from gleason_jax.models.folder import load_model, save_model
from gleason_jax.pipeline.finishing import finish_slide
from gleason_jax.results.planning import Planner
from gleason_jax.results.plans import Plan, Shard
from gleason_jax.results.slide_files import FinishedSlide
from gleason_jax.results.store import ResultStore
from gleason_jax.review.pixels import Pixels
from gleason_jax.review.server import create_app
from gleason_jax.slides.requests import collect_requests
from gleason_jax.slides.survey import survey_slide
from gleason_jax.web.secret_link import SecretLink
from tests import drawing, slide_files
from tests.heatmaps import SURE
from tests.training import lab

HOSTILE = "=<img src=x onerror=alert(1)>#é.tif"
# Its pixels are twice as high as wide, and QuPath crops its first row and first two columns of tiles.
CROPPED_MPP = (1, 2)
LAB_SLIDES = 10


def grade_as_gp3(source, out, model_folder):
    """As `grade`, with networks that are sure of GP3 everywhere."""
    model, store, requests = load_model(model_folder), ResultStore.create(out), collect_requests([source])
    plan = Plan(model.label, Planner(store).slides(requests, model.networks_hash, "tissue"))
    store.start(plan, Shard(), {})
    for request, planned in zip(requests, plan.slides, strict=True):
        result = SlideResult(planned.slide, "failed", model.label, "tissue", networks=model.networks_hash)
        try:
            found = survey_slide(request, 2, None, lambda: None)
        except SlideError as error:
            store.add(planned, planned.sources[0], FinishedSlide(replace(result, message=str(error))))
            continue
        cells = np.where(found.tissue_share[..., None] > 0, SURE[GP3], np.nan).astype(np.float32)
        heatmap = Heatmap(cells, (128 / found.mpp[0], 128 / found.mpp[1])) if found.picture else None
        known = {"mpp": found.mpp, "qupath_origin_px": found.qupath_origin_px, "tissue_mm2": found.area_mm2}
        result = replace(result, status="graded" if heatmap else "no_tissue", **known)
        store.add(
            planned, planned.sources[0], finish_slide(model.second_stage, request.path, result, heatmap, found.picture)
        )
    store.write_tables()


@pytest.fixture(scope="session")
def graded(tmp_path_factory):
    """A folder with slides, two models and `results`. The model `tumor` calls all tissue 3+3, and `benign` none."""
    folder = tmp_path_factory.mktemp("review")
    for name, limit in (("tumor", 0.2), ("benign", 0.0)):
        model = load_model().with_settings(name=name, thresholds=Thresholds(limit), trained_on=(), calibrated_on=())
        save_model(replace(model, svm=None), folder / name)
    for number in range(LAB_SLIDES):
        lab.write_graded_slide(folder / f"{number}.tif", lab.SCORES[number % 5], number)
    pixels, missing = drawing.blank(512, 1024), [number for number in range(32) if number < 8 or number % 8 < 2]
    pixels[192:448, 384:896] = drawing.texture(256, 512)
    resolution = {"resolution": tuple(1e4 / np.array(CROPPED_MPP)), "resolutionunit": "centimeter"}
    slide_files.write_pages(
        folder / "cropped.tif", slide_files.page_of_tiles(pixels, dict.fromkeys(missing), **resolution)
    )
    slide_files.write_pages(folder / "scenes.tif", *(slide_files.page(drawing.biopsy(seed), 1) for seed in (1, 2)))
    drawing.write_slide(folder / HOSTILE, drawing.biopsy(3), None)
    drawing.write_slide(folder / "sizeless.tif", drawing.biopsy(4), None)
    drawing.write_slide(folder / "blank.tif", drawing.blank(700, 900))
    (folder / "cut.tif").write_bytes((folder / "0.tif").read_bytes()[:5000])
    lines = [f"{number}.tif,P{number},," for number in range(LAB_SLIDES)]
    lines += [f"./{HOSTILE},@case,1,", "cropped.tif,NA,,", "scenes.tif,NA,,test"]
    lines += [f"{name}.tif,P1,," for name in ("sizeless", "blank", "cut", "lost")]
    (folder / "m.csv").write_text("\n".join(["slide,case,mpp,split", *lines]), "utf-8")
    grade_as_gp3(folder / "m.csv", folder / "results", folder / "tumor")
    return folder


@pytest.fixture
def results(graded, tmp_path):
    """A copy of the results, whose slides stay where they are."""
    return shutil.copytree(graded / "results", tmp_path / "results")


class Reader:
    """Does through the JSON interface what the page does."""

    def __init__(self, client):
        self.client = client
        self.keys = {row["slide"].rpartition("/")[2]: row["key"] for row in client.get("/api/slides").json()["slides"]}

    def slide(self, name):
        return self.client.get(f"/api/slides/{self.keys[name]}").json()

    def tile(self, slide, *place):
        return self.client.get(
            "/".join(map(str, ["/api/slides", slide["key"], "tiles", slide["tiles"]["version"], *place]))
        )

    def send(self, slide, score, **more):
        """Gives a verdict on the slide as it was fetched."""
        known = [one["id"] for one in slide["verdicts"] if one["is_mine"]]
        usual = {"id": uuid.uuid4().hex, "after": known, "shown": slide["call"], "content": slide["content"]}
        return self.client.put(f"/api/slides/{slide['key']}/verdict", json=usual | {"score": score} | more)

    def give(self, name, score, **more):
        assert (answer := self.send(self.slide(name), score, **more)).status_code == 200, answer.text

    def listed(self, name):
        return self.client.get("/api/verdicts").json()["verdicts"].get(self.keys[name], [])

    def export(self, **choice):
        """The rows by their slides' file names, and the remarks."""
        answer = self.client.post("/api/exports", json=choice).json()
        return {row["slide"].rpartition("/")[2]: row for row in rows_of(answer["table"])}, " ".join(answer["remarks"])


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def box(label, left, top, right, bottom):
    return {"label": label, "rings": [[[left, top], [right, top], [right, bottom], [left, bottom]]]}


@pytest.fixture
def reader_of(monkeypatch):
    """Signs a reader in to a new server on a results folder."""
    monkeypatch.setattr(Pixels, "warm_up", lambda _: None)

    def sign_in(folder, name="Ana"):
        client = stack.enter_context(TestClient(create_app(folder, link := SecretLink()), "http://127.0.0.1:8000"))
        assert client.post("/api/session", json={"name": name, "password": link.secret}).status_code == 204
        return Reader(client)

    with ExitStack() as stack:
        yield sign_in


@pytest.fixture
def ana(reader_of, results):
    return reader_of(results)
