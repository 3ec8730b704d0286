import errno
import json
import os
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

import gleason_jax
from gleason_jax.grading.thresholds import Thresholds
from gleason_jax.models.folder import load_model, save_model
from gleason_jax.results import journal
from tests import drawing
from tests.command import assert_same_tables, journaled, rows, run, wait_for


def test_a_second_run_tries_only_the_failed_slides(grader, archive, unbroken, tmp_path, networked):
    shutil.copytree(unbroken, tmp_path / "out")
    assert grader.grade(archive, tmp_path / "out").kept == 38 and not networked
    assert_same_tables(tmp_path / "out", unbroken)
    again = grader.grade(archive, tmp_path / "out", mpp=2)
    assert (again.kept, len(networked), len(again.failed)) == (38, 1, 1), "the others have a pixel size of their own"
    assert grader.grade(archive, tmp_path / "out", mpp=2).kept == 39
    assert grader.grade(archive, tmp_path / "out", mpp=1.5).kept == 38
    assert grader.grade(archive / "00.tif", tmp_path / "out", resume=False).kept == 0


def swap_pixels(slide, _out):
    before = slide.stat()
    drawing.write_slide(slide, drawing.biopsy(5), compression=None)
    assert slide.stat().st_size == before.st_size
    os.utime(slide, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "pixels, with the same size and date": swap_pixels,
    "a lost heatmap": lambda _slide, out: next(out.glob("heatmaps/*")).unlink(),
    "an overlay emptied by a power cut": lambda _slide, out: next(out.glob("overlays/*")).write_bytes(b""),
    "a manifest's pixel size": lambda slide, _out: slide.with_name("m.csv").write_text("slide,mpp\ns.tif,2"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_never_answered_from_the_old_result(grader, tmp_path, networked, change):
    slide, out = drawing.write_slide(tmp_path / "s.tif", drawing.biopsy(), compression=None), tmp_path / "out"
    (tmp_path / "m.csv").write_text("slide\ns.tif")
    grader.grade(tmp_path / "m.csv", out)
    CHANGES[change](slide, out)
    (result,) = grader.grade(tmp_path / "m.csv", out).slides
    assert len(networked) == 2 and rows(out)[0]["heatmap"] == result.heatmap
    assert [path.stat().st_size > 0 for path in out.glob("*/s-*")] == [True] * 3, "the old files are gone"


def test_other_networks_or_settings_grade_anew_and_another_second_stage_needs_no_network(
    grader, slide, tmp_path, networked
):
    starter, out = load_model(), tmp_path / "out"
    save_model(replace(starter.with_settings(thresholds=Thresholds(1.0)), svm=None), tmp_path / "stage")
    save_model(replace(starter, members=starter.members * 2), tmp_path / "more")
    first = grader.grade(slide, out).slides[0]
    restaged = gleason_jax.grade(slide, out, model=tmp_path / "stage").slides[0]
    assert len(networked) == 1 and restaged.grading.tumor_pct == 100 and rows(out)[0]["model"] == restaged.model
    assert grader.grade(slide, out).slides[0] == first and (out / first.overlay).exists() and len(networked) == 1
    other = "float32" if first.precision != "float32" else "bfloat16"
    for count, settings in enumerate(({"precision": other}, {"context": "window"}, {"model": tmp_path / "more"}), 2):
        assert gleason_jax.grade(slide, out, **settings).kept == 0 and len(networked) == count


def test_kills_at_random_moments_lose_nothing(grader, archive, unbroken, tmp_path, launch):
    chance = random.Random(0)
    for _ in range(2):
        before, process = len(journaled(tmp_path)), launch("grade", archive, "--out", tmp_path)
        wait_for(process, lambda before=before: len(journaled(tmp_path)) > before)
        time.sleep(chance.random() / 50)
        readers = psutil.Process(process.pid).children()
        process.kill()
        process.wait()
        _, alive = psutil.wait_procs(readers, 2)
        assert readers and all(reader.status() == psutil.STATUS_ZOMBIE for reader in alive)
    assert any(row["message"].startswith("Not graded yet") for row in rows(tmp_path))
    grader.grade(archive, tmp_path)
    assert_same_tables(tmp_path, unbroken)
    assert len(journaled(tmp_path)) == 38, "each slide once"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_stalled_run_with_its_table_written(archive, tmp_path, launch, stop):
    os.mkfifo(tmp_path / "stalls.tif")
    # Enough slides for the first batch to come out before the one that stalls is needed.
    manifest = [*sorted(archive.iterdir()), *(f"lost{n}.tif" for n in range(150)), "stalls.tif"]
    (tmp_path / "m.csv").write_text("\n".join(["slide", *map(str, manifest)]))
    # Started in the background, the tests ignore Ctrl-C, and the command would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    process = launch("grade", tmp_path / "m.csv", "--out", tmp_path / "out", "--timeout", 3000)
    wait_for(process, lambda: journaled(tmp_path / "out"))
    process.send_signal(stop)
    assert process.wait(100) == 128 + stop
    table = rows(tmp_path / "out")
    assert table[0]["status"] == "graded" and table[-1]["message"].startswith("Not graded yet")


def test_a_full_disk_stops_the_run_and_keeps_what_is_finished(grader, archive, unbroken, tmp_path, monkeypatch):
    real, written = Path.write_bytes, []

    def fill(path, content):
        written.append(path)
        if len(written) > 31:
            real(path, content[:100])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill)
        result = run("grade", archive, "--out", tmp_path)
    assert result.exit_code == 1 and "No space left" in result.output and not list(tmp_path.glob("*/.*"))
    assert grader.grade(archive, tmp_path).kept == 10
    assert_same_tables(tmp_path, unbroken)


def test_two_runs_at_once_share_a_folder(grader, archive, unbroken, tmp_path):
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: grader.grade(archive, tmp_path), range(2)))
    assert [len(one.failed) for one in runs] == [2, 2]
    assert_same_tables(tmp_path, unbroken)
    assert grader.grade(archive, tmp_path).kept == 38


def test_a_decoder_that_hangs_or_crashes_fails_only_its_slide(grader, slide, tmp_path):
    os.mkfifo(bad := tmp_path / "bad.tif")
    hung, fine = grader.grade([bad, slide], tmp_path / "hung", timeout=3).slides
    assert "no progress for 3 s" in hung.message and fine.status == "graded"

    def crash():
        with bad.open("wb"):
            while True:
                for reader in psutil.Process().children():
                    if any(link.resolve() == bad for link in Path(f"/proc/{reader.pid}/fd").iterdir()):
                        reader.send_signal(signal.SIGSEGV)
                        time.sleep(0.5)
                        return

    if Path("/proc/self/fd").exists():
        with ThreadPoolExecutor() as pool:
            pool.submit(crash)
            crashed, fine = grader.grade([bad, slide], tmp_path / "crashed").slides
        assert "crashed: Segmentation fault" in crashed.message and fine.status == "graded"


def test_the_journal_says_how_the_run_went(unbroken):
    first, *_, last = journal.read(unbroken / "results.jsonl")
    assert first["run"]["model"] == load_model().label and first["run"]["versions"]["jax"]
    assert first["run"]["arguments"]["resume"] is True
    assert last["end"]["limit"] in ("reading", "the network", "writing")
    assert last["end"]["stage_seconds"].keys() == {"find tissue", "read", "network", "grade and write"}


def test_a_folder_of_version_0_1_opens_whole(grader, slide, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released" / "results_0_1", out := tmp_path / "out")
    before = rows(out)
    (out / "cases.csv").write_text("mine")
    assert "would be lost" in run("grade", slide, "--out", out).output and "would be lost" in run("merge", out).output
    (out / "cases.csv").unlink()
    grader.grade(slide, out)
    *old, new = rows(out)
    assert [{name: row[name] for name in before[0]} for row in old] == before and new["slide"] == str(slide)

    save_model(replace(load_model().with_settings(thresholds=Thresholds(1.0)), svm=None), tmp_path / "stage")
    shutil.copytree(Path(__file__).parents[1] / "released" / "results_0_1", out := tmp_path / "regraded")
    assert "whose networks are not those" in run("regrade", out, "--model", tmp_path / "stage").output
    settings = json.loads((tmp_path / "stage" / "model.json").read_text())
    settings["provenance"] = {"parent": before[0]["model"], "second_stage": {"agreement_before": 1}}
    (tmp_path / "stage" / "model.json").write_text(json.dumps(settings))
    graded, failed = gleason_jax.regrade(out, tmp_path / "stage").slides
    assert graded.grading.tumor_pct == 100 and (out / graded.overlay).exists() and "--mpp" in failed.message


def test_results_among_the_slides_are_not_taken_for_slides(grader, slide, tmp_path):
    grader.grade(tmp_path, tmp_path)
    assert run("report", tmp_path).exit_code == 0
    assert [result.slide for result in grader.grade(tmp_path, tmp_path).slides] == [str(slide)]
