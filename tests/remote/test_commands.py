"""The commands on slides by URL: the same results as from disk, and no secret in any of them."""

import asyncio
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import h5py
import numpy as np
import psutil
import pytest

import gleason_jax
from benchmarks import servers
from benchmarks.servers import Request, Response
from gleason_jax.common.errors import UsageError
from gleason_jax.common.files import fingerprint
from gleason_jax.common.locations import locate
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.models.folder import load_model, save_model
from gleason_jax.results.store import ResultStore
from gleason_jax.review.pixels import Pixels
from gleason_jax.slides.readers import Readers
from tests import drawing
from tests.command import rows, run
from tests.remote.conftest import SECRET, assert_no_secret, write_small
from tests.remote.in_reader import network_libraries
from tests.remote.test_fetching import EXPIRED, LOGIN_PAGE, ignoring_ranges, misbehave, without
from tests.training import lab

NAMES = ("0.tif", "b c.tif", "more/0.tif", "cut.tif")
_OF_THE_PLACE = ("heatmap", "overlay")


@pytest.fixture(scope="module")
def cohort(tmp_path_factory, s3, grader):
    """A folder, also in the bucket, and the results from disk."""
    folder = tmp_path_factory.mktemp("cohort")
    for seed, name in enumerate(NAMES):
        write_small(folder / name, seed, compression="jpeg")
    # Larger than the samples of a fingerprint, which hold all of a small slide.
    write_small(folder / "0.tif", 0, (768, 768), compression=None)
    (folder / "cut.tif").write_bytes((folder / "cut.tif").read_bytes()[:9000])
    (folder / "list.csv").write_text("slide,case\n" + "".join(f"{name},c{n % 2}\n" for n, name in enumerate(NAMES)))
    for name in (*NAMES, "list.csv"):
        s3.bucket.put(f"cohort/{name}", (folder / name).read_bytes())
    from_disk = grader.grade(folder / "list.csv", tmp_path_factory.mktemp("from-disk"))
    assert [slide.status for slide in from_disk.slides] == ["graded"] * 3 + ["failed"]
    return folder, from_disk.table.parent


def assert_same_tables(folder, from_disk, place, place_on_disk):
    """But for where the slides lie. Probabilities vary in their last digits with the slides that share a batch."""
    for table in ("grades", "pieces", "cores", "cases"):
        for found, expected in zip(rows(folder, table), rows(from_disk, table), strict=True):
            if expected.get("heatmap"):
                one, other = Heatmap.load(folder / found["heatmap"]), Heatmap.load(from_disk / expected["heatmap"])
                np.testing.assert_allclose(one.probabilities, other.probabilities, atol=1e-3)
            for name, text in expected.items():
                if name.startswith("p_") and text:
                    assert float(found[name]) == pytest.approx(float(text), abs=1e-3)
                elif name not in _OF_THE_PLACE:
                    assert unquote(found[name]) == text.replace(str(place_on_disk), str(place))


def signed(serve, valid):
    """Only with one of the signatures that are `valid` now."""
    return lambda request: serve(request) if any(one in request.target for one in valid) else Response(403, EXPIRED)


@pytest.mark.parametrize("dropped", [0, 0.3])
@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_the_tables_are_those_from_disk(grader, cohort, bucket, web, tmp_path, scheme, dropped):
    folder, from_disk = cohort
    web.application = signed(servers.files(folder), [SECRET])
    server, manifest = {
        "s3": (bucket, "s3://slides/cohort/list.csv"),
        "http": (web, f"{web.address.replace('//', f'//ann:{SECRET}@')}/list.csv?token={SECRET}"),
    }[scheme]
    if dropped:
        server.application = servers.dropping(server.application, dropped)
    found = grader.grade(manifest, tmp_path / "out")
    assert_same_tables(tmp_path / "out", from_disk, locate(manifest).parent, folder)
    readers = [process.cmdline() for process in psutil.Process().children() if process.status() != "zombie"]
    assert any("gleason_jax.slides.reader_main" in words for words in readers)
    assert_no_secret(tmp_path / "out", repr(found), readers)


def test_a_slide_with_a_twentieth_of_tissue_is_graded_from_under_a_quarter_of_its_bytes(grader, bucket, web, site):
    """Its glass has a scanner's noise, or it would take no bytes. The core runs down, so no two rows are adjacent."""
    glass = (drawing.blank(512, 640) + np.random.default_rng(0).integers(-8, 8, (512, 640, 1))).astype(np.uint8)
    pixels = np.tile(glass, (8, 8, 1))
    pixels[128:-128, 2048:2321] = drawing.texture(3840, 273, grain=4)
    slide = drawing.write_slide(site / "core.tif", pixels, 2, downsamples=(1, 4), compression="jpeg")
    bucket.bucket.put("core.tif", slide.read_bytes())
    expected, *found = grader.grade([slide, f"{web.address}/core.tif", "s3://slides/core.tif"]).slides
    assert expected.tissue_mm2 == pytest.approx(pixels[..., 0].size * 4e-6 / 20, rel=0.05)
    for result, server in zip(found, (web, bucket), strict=True):
        np.testing.assert_allclose(result.probabilities, expected.probabilities, atol=1e-3)
        assert server.sent_bytes < slide.stat().st_size / 4


def test_resuming_costs_one_request_a_slide_also_under_a_new_signature(grader, web, site, tmp_path):
    """The second link's signature has a name that nobody could know."""
    for seed, name in enumerate("ab"):
        write_small(site / f"{name}.tif", seed, compression=None)

    def grade(signature):
        web.application = signed(servers.files(site), [signature])
        web.log.clear()
        links = f"{web.address}/a.tif?X-Amz-Signature={signature}", f"{web.address}/b.tif?zq={signature}"
        return grader.grade(links, tmp_path / "out")

    first, again = grade(f"{SECRET}1"), grade(f"{SECRET}2")
    assert (first.kept, again.kept, len(web.log), len(rows(tmp_path / "out"))) == (0, 2, 2, 2)
    write_small(site / "a.tif", 5, compression=None)
    changed = grade(f"{SECRET}3")
    assert changed.kept == 1 and changed.slides[0].tissue_mm2 < first.slides[0].tissue_mm2
    web.application = lambda _: Response(403, EXPIRED)
    (failed,) = grader.grade(f"{web.address}/a.tif?X-Amz-Signature={SECRET}3", tmp_path / "out").slides
    assert "expired" in failed.message and [row["status"] for row in rows(tmp_path / "out")] == ["failed", "graded"]
    assert grade(f"{SECRET}4").kept == 2 and [row["status"] for row in rows(tmp_path / "out")] == ["graded"] * 2
    assert_no_secret(tmp_path / "out")


def test_without_a_version_from_the_server_no_result_is_kept(grader, web, site, tmp_path, temporary):
    write_small(site / "a.tif")
    misbehave(web, ignoring_ranges, lambda _: True)
    misbehave(web, without("ETag", "Last-Modified"), lambda _: True)
    for _ in range(2):
        found = grader.grade(f"{web.address}/a.tif", tmp_path / "out")
        assert (found.kept, found.slides[0].fingerprint) == (0, fingerprint(site / "a.tif"))
        assert not list(temporary.iterdir())


def test_slides_that_differ_only_in_their_query_stay_apart(grader, web, site, tmp_path):
    for seed in (1, 2):
        write_small(site / f"{seed}.tif", seed)
    serve = web.application
    web.application = lambda request: serve(Request(f"/{request.target[-1]}.tif", request.headers))
    links = [f"{web.address}/{rest}{n}" for rest in ("get?id=", f"a.tif?token={SECRET}") for n in (1, 2)]
    found = grader.grade([*links, f"{web.address}/get?sig={SECRET}&id=1"], tmp_path / "out")
    assert [slide.fingerprint for slide in found.slides] == [fingerprint(site / f"{n}.tif") for n in (1, 2, 1, 2)]
    assert len({row["slide"] for row in rows(tmp_path / "out")}) == 4
    assert run("drop", tmp_path / "out", f"{links[0]}&sig={SECRET}").exit_code == 0
    assert rows(tmp_path / "out")[0]["slide"] == links[1]
    assert_no_secret(tmp_path / "out")


def test_a_slide_that_has_moved_to_a_server_keeps_its_one_row(grader, web, site, tmp_path):
    grader.grade(slide := write_small(tmp_path / "a.tif"), out := tmp_path / "out")
    for source, name in ((slide, "b.tif"), (site / "b.tif", "c.tif")):
        shutil.move(source, site / name)
        grader.grade(f"{web.address}/{name}", out)
        assert [(row["slide"], row["status"]) for row in rows(out)] == [(f"{web.address}/{name}", "graded")]
    assert run("drop", out, f"{web.address}/").exit_code == 0 and not rows(out)


@pytest.mark.parametrize("fault", ["expiry", "replacement"])
def test_whenever_a_link_expires_or_its_slide_is_replaced_the_row_is_right_or_failed(grader, web, site, fault):
    old, new = (write_small(site / f"{seed}.tif", seed, (768, 768), compression=None) for seed in (0, 3))
    right = {slide.fingerprint: slide.tissue_mm2 for slide in grader.grade([old, new]).slides}
    serve, failures = web.application, 0

    def faulty(serve, request):
        return Response(403, EXPIRED) if fault == "expiry" else serve(replace(request, target="/3.tif"))

    # The fingerprint's samples come together, after the first request, so a few of them stand for all.
    for start in (0, 1, 9, *range(16, 100)):
        web.application = serve
        web.log.clear()
        misbehave(web, faulty, lambda number, start=start: number >= start)
        (found,) = grader.grade(f"{web.address}/0.tif?id={start}&sig={SECRET}").slides
        if found.status == "failed":
            assert ("expired" if fault == "expiry" else "changed while") in found.message
            failures += 1
        else:
            assert found.tissue_mm2 == right[found.fingerprint]
        if len(web.log) <= start:
            break
    assert failures > 3 and found.fingerprint == fingerprint(old)


def test_the_commands_from_grade_to_evaluate(web, site, tmp_path):
    """The model was trained on the first slide, from disk."""
    work, valid, serve = tmp_path / "work", [f"{SECRET}1"], web.application
    trained_on, *_ = (fingerprint(path) for path in [write_small(site / f"{n}.tif", n) for n in range(3)])
    save_model(load_model().with_settings(trained_on=(trained_on,)), tmp_path / "model")
    web.application = signed(lambda request: LOGIN_PAGE if "login" in request.target else serve(request), valid)

    def write_manifest():
        links = [f"{web.address}/{name}.tif?sig={valid[0]}" for name in (0, 1, 2, "login", "absent")]
        lines = (
            f"{link},c{n},{n % 2},{link}\n" for n, link in enumerate([*links, f"{web.address}/3.tif?sig={SECRET}"])
        )
        (site / "list.csv").write_text("slide,case,grade,link\n" + "".join(lines))

    write_manifest()
    said = [run("grade", site / "list.csv", "--out", work, "--model", tmp_path / "model")]
    assert [row["seen_in_training"] for row in rows(work)[:3]] == ["yes", "no", "no"]
    for row, cause in zip(rows(work)[3:], ("login page", "404", "expired"), strict=True):
        assert cause in row["message"]
    valid[0] = f"{SECRET}2"
    said.append(run("report", work, "--close-ups", 1))
    assert "while its manifest holds a valid one" in said[-1].output
    write_manifest()
    said.append(run("report", work, "--close-ups", 1))
    assert "0.tif" not in said[-1].output
    reference = f"{web.address}/list.csv?sig={valid[0]}"
    said.append(run("evaluate", work, "--reference", reference, "--json", work / "e.json", "--report", work / "e.html"))
    found = json.loads((work / "e.json").read_text())
    assert (found["seen_in_training"], found["count"]) == ([f"{web.address}/0.tif"], 2)
    said.append(run("inspect", f"{web.address}/1.tif?sig={valid[0]}", "--picture", work / "tissue.png"))
    assert "Tissue: 0.09" in said[-1].output
    assert [one.exit_code for one in said] == [1, 0, 0, 0, 0]
    assert_no_secret(work, *(one.output for one in said))


def test_a_wrong_command_does_not_repeat_a_secret(grader, web, slide, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    link = f"{web.address.replace('//', f'//ann:{SECRET}@')}/a.csv?sig={SECRET}"
    for words, cause in (
        (["grade", link, "--out", "out"], "404 Not Found"),
        (["grade", f"127.0.0.1/a.svs?sig={SECRET}", "--out", "out"], "does not exist"),
        (["grade", slide, "--out", link], "must be on a disk"),
        (["grade", slide, "--out", "out", "--model", link], "must be on a disk"),
        (["inspect", slide, link], "extra argument"),
        ([link], "No such command"),
    ):
        result = run(*words)
        assert result.exit_code == 2 and cause in result.output and SECRET not in result.output
    with pytest.raises(UsageError, match="s3://slides/out is a URL"):
        grader.grade(slide, "s3://slides/out")
    assert sorted(path.name for path in Path().iterdir()) == ["site", "slide.tiff"]


def test_embed_writes_the_same_features_and_review_shows_the_same_tiles(grader, web, site, tmp_path):
    slide = write_small(site / "a.tif")
    web.application = signed(web.application, [SECRET])
    (site / "list.csv").write_text(f"slide\n{web.address}/a.tif?sig={SECRET}\n{shutil.copy(slide, site / 'b.tif')}")
    embedded = gleason_jax.embed(site / "list.csv", tmp_path / "out" / "features")
    with h5py.File(embedded.slides[0].file) as by_url, h5py.File(embedded.slides[1].file) as from_disk:
        np.testing.assert_allclose(by_url["features"], from_disk["features"], atol=1e-3)
    store = ResultStore(grader.grade(site / "list.csv", tmp_path / "out" / "grades").table.parent)
    with closing(Pixels()) as pixels:
        opened = [pixels.open(store, row) for row in store.rows()]

        async def tiles():
            return {await pixels.tile(one, (0, 0, 0), lambda: asyncio.sleep(0, False)) for one in opened}

        # A browser that an earlier test started keeps an event loop running in this thread.
        with ThreadPoolExecutor(1) as thread:
            found = thread.submit(asyncio.run, tiles()).result()
        assert len(found) == 1 and opened[0].version != opened[1].version
    assert_no_secret(tmp_path / "out", repr(embedded), repr(opened))


def test_training_stores_the_same_cells_as_from_disk(bucket, web, site, tmp_path, temporary):
    for number, score in enumerate(("3+4", "4+5")):
        lab.write_graded_slide(site / f"{number}.tif", score, number)
    (site / "1.geojson").unlink()
    drawing.write_slide(site / "1_mask.tiff", np.full((320, 512, 3), 4, np.uint8), 2)
    (site / "list.csv").write_text("slide,annotation,mask\n0.tif,0.geojson,\n1.tif,,1_mask.tiff")
    for path in site.iterdir():
        bucket.bucket.put(f"lab/{path.name}", path.read_bytes())
    web.application = signed(web.application, [SECRET])
    places = {"disk": site, "web": locate(f"{web.address}/list.csv?token={SECRET}"), "s3": locate("s3://slides/lab")}
    stored = {name: lab.stored([at], tmp_path / name, mask_scheme="radboud") for name, at in places.items()}
    files = {name: {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in places}
    assert files["disk"] == files["web"] == files["s3"] and len(files["disk"]) == 4
    assert all(sum(image.label_counts[:4]) for image in stored["web"]) and SECRET not in repr(stored)
    assert not list(temporary.iterdir()) and not Readers().call(network_libraries)
    (site / "1.tif").unlink()
    with pytest.raises(UsageError, match=r"/1.tif, named in .*list.csv, cannot be read: .*404"):
        lab.stored([places["web"]], tmp_path / "web")
