"""A results folder while its slides move and its manifest is edited."""

import os
import shutil
from pathlib import Path

import pytest

import gleason_jax
from gleason_jax.inference.engine import Engine
from gleason_jax.pipeline import finishing
from gleason_jax.slides import identity as slide_files
from gleason_jax.slides.identity import file_content, identify
from tests import drawing
from tests.command import rows, run


def draw(path, seed):
    pixels = drawing.blank(256, 320)
    pixels[64:192, 64:256] = drawing.texture(128, 192, seed, grain=3)
    return drawing.write_slide(Path(path), pixels, 2)


def listing(*lines, name="m.csv", header="slide,case"):
    Path(name).write_text("\n".join([header, *lines]))
    return name


def table(*columns, name="grades"):
    return [tuple(row[column] for column in columns) for row in rows(Path("out"), name)]


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """The working folder, with three slides in `in`."""
    for seed, name in enumerate("abc"):
        draw(tmp_path / "lab" / "in" / f"{name}.tif", seed)
    monkeypatch.chdir(tmp_path / "lab")
    return tmp_path / "lab"


def copy_without_dates(source, target):
    shutil.copytree(source, target, copy_function=shutil.copyfile)


def copy_and_delete(source, target):
    copy_without_dates(source, target)
    shutil.rmtree(source)


@pytest.mark.parametrize("move", [shutil.move, copy_without_dates, copy_and_delete])
@pytest.mark.parametrize("named", [Path, os.path.abspath])
def test_a_moved_folder_keeps_its_rows_results_and_close_ups(grader, lab, networked, monkeypatch, move, named):
    grader.grade(named(listing("in/a.tif,1", "in/b.tif,1", "in/c.tif,1", "in/lost.tif,2")), "out")
    cases = table("case", "slides", "tissue_mm2", name="cases")
    monkeypatch.chdir(lab.parent)
    move(lab, lab.with_name("moved"))
    monkeypatch.chdir("moved")
    if named is Path:
        assert run("report", "out", "--close-ups", 1).exit_code == 0
        assert len(list(Path("out/report/slides").glob("*.jpg"))) == 3
    assert grader.grade(named("m.csv"), "out").kept == len(networked) == 3
    assert len(table()) == 4 and table("case", "slides", "tissue_mm2", name="cases") == cases


def test_a_manifest_that_moved_is_still_the_one_that_listed_the_case(grader, lab, monkeypatch):
    grader.grade(listing("in/a.tif,1", "in/b.tif,1"), "out")
    monkeypatch.chdir(lab.rename(lab.with_name("moved")))
    grader.grade(listing("in/a.tif,1"), "out")
    assert table("slide", "case") == [("in/a.tif", "1"), ("in/b.tif", "")]


def test_a_renamed_slide_keeps_its_row_and_a_new_one_in_its_place_gets_another(grader, lab, networked):
    grader.grade(listing("in/a.tif,1"), "out")
    Path("in/a.tif").rename("renamed.tif")
    assert grader.grade("renamed.tif", "out").kept == 1
    grader.grade(draw("in/a.tif", 9), "out")
    assert table("slide", "case") == [("renamed.tif", "1"), ("in/a.tif", "")] and len(networked) == 2
    assert len(set(table("heatmap"))) == len(list(Path("out/heatmaps").iterdir())) == 2


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_namesake_from_another_batch_takes_no_row(grader, lab, monkeypatch, is_deleted):
    for seed, batch in enumerate(("first", "second")):
        monkeypatch.chdir(draw(lab / batch / "1.tif", seed).parent)
        grader.grade("1.tif", lab / "out")
        if is_deleted:
            Path("1.tif").unlink()
    grader.grade(draw(lab / "1.tif", 5), lab / "out")
    assert len({row["fingerprint"] for row in rows(lab / "out")}) == 3


@pytest.mark.parametrize(
    "touch", [lambda path: path.chmod(0o444), lambda path: os.utime(path, (1, 1)), lambda path: os.link(path, "link")]
)
def test_what_leaves_the_pixels_alone_leaves_the_result_and_its_pages(grader, lab, networked, monkeypatch, touch):
    grader.grade("in/a.tif", "out")
    touch(Path("in/a.tif"))
    run("report", "out", "--close-ups", 1)
    before = {path: path.read_bytes() for path in Path("out/report").rglob("*.*")}
    assert sorted(path.parts[2] for path in before if path.suffix == ".jpg") == ["slides", "tiles"]
    assert grader.grade("in/a.tif", "out").kept == len(networked) == 1
    assert {path: path.read_bytes() for path in before} == before
    monkeypatch.setattr(slide_files, "fingerprint", None)
    assert grader.grade("in/a.tif", "out").kept == 1, "it is not even read again"


def test_any_byte_of_a_small_slide_counts_and_the_date_of_a_large_one(tmp_path):
    small, large = tmp_path / "small.svs", tmp_path / "large.svs"
    small.write_bytes(bytes(3_000_000))
    contents = {file_content(small)}
    for offset in range(70_000, 3_000_000, 290_000):
        with small.open("r+b") as file:
            file.seek(offset)
            file.write(b"x")
        contents.add(file_content(small))
    assert len(contents) == 12
    with large.open("wb") as file:
        file.truncate(70_000_000)
    before = file_content(large)
    large.chmod(0o400)
    assert file_content(large) == before
    os.utime(large, (1, 1))
    assert file_content(large) != before


def test_a_large_slide_that_was_copied_without_its_date_is_graded_anew_in_its_row(grader, lab):
    os.truncate("in/a.tif", 70_000_000)
    os.utime("in/a.tif", (1, 1))
    grader.grade(listing("in/a.tif,1"), "out")
    copy_and_delete("in", "archive")
    assert grader.grade("archive/a.tif", "out").kept == 0 and table("slide", "case") == [("archive/a.tif", "1")]


@pytest.mark.parametrize("size", [20_000_000, 70_000_000])
def test_an_edit_that_keeps_size_and_date_is_noticed_and_a_chmod_or_a_move_is_no_edit(grader, lab, size):
    slide = Path("in/a.tif")
    os.truncate(slide, size)
    grader.grade(slide, "out")
    slide.chmod(0o600)
    assert grader.grade(slide, "out").kept == 1
    slide = slide.rename("in/moved.tif")
    assert grader.grade(slide, "out").kept == 1
    before = slide.stat()
    with slide.open("r+b") as file:
        file.seek(size // 2 + 100_000)
        file.write(b"x")
    os.utime(slide, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert grader.grade(slide, "out").kept == 0
    assert grader.grade(slide, "out").kept == 1


def test_a_slide_replaced_just_after_it_was_read_is_graded_anew(grader, lab, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(finishing, "identify", lambda path: identify(draw(path, 9)))
        grader.grade("in/a.tif", "out")
    assert grader.grade("in/a.tif", "out").kept == 0


@pytest.mark.parametrize("mended", ["m.csv", "copy.csv"])
def test_a_mended_path_completes_its_case(grader, lab, mended):
    grader.grade(listing("in/a.tif,1", "in/bb.tif,1", "in/cc.tif,2"), "out")
    assert table("status", name="cases") == [("incomplete",)] * 2
    result = run("grade", listing("in/a.tif,1", "in/b.tif,1", "in/c.tif,2", name=mended), "--out", "out")
    assert result.exit_code == 0 and "dropped: in/bb.tif, in/cc.tif" in result.output
    assert table("status", "slides", name="cases") == [("graded", "2"), ("graded", "1")]
    assert len(table()) == 3 and run("merge", "out").exit_code == 0


def test_a_manifest_whose_only_path_is_mended(grader, lab):
    for path in ("a.tif", "in/a.tif"):
        grader.grade(listing(f"{path},1"), "out")
    assert table("slide", "status") == [("in/a.tif", "graded")]


def test_a_slide_taken_out_of_its_manifest_leaves_the_case_and_keeps_its_row(grader, lab, networked):
    grader.grade(listing("in/a.tif,1", "in/b.tif,1", "in/c.tif,2"), "out")
    assert "no longer in a case: in/b.tif" in grader.grade(listing("in/a.tif,1"), "out").notes[0]
    assert table("case", "status") == [("1", "graded"), ("", "graded"), ("2", "graded")]
    grader.grade("in", "out")
    assert table("case", "slides", name="cases") == [("1", "1"), ("2", "1")]
    grader.grade(listing("in/a.tif,1", "in/b.tif,1", "in/c.tif,2"), "out")
    assert table("case", "slides", name="cases") == [("1", "2"), ("2", "1")] and len(networked) == 3


@pytest.mark.parametrize(
    ("name", "lines"),
    [("second.csv", ["in/c.tif,1"]), ("m.csv", ["in/c.tif,1"]), ("retry.csv", ["in/a.tif,1", "in/c.tif,1"])],
)
def test_another_batch_adds_to_a_case_and_hides_no_missing_slide(grader, lab, name, lines):
    grader.grade(listing("in/a.tif,1", "in/b.tif,1", "in/lost.tif,1"), "out")
    (note,) = grader.grade(listing(*lines, name=name), "out").notes
    assert "from earlier runs" in note and "in/b.tif" in note
    assert table("status", "slides", name="cases") == [("incomplete", "4")]


def test_slides_without_a_case_are_named(grader, lab):
    assert grader.grade(listing("in/a.tif,1", "in/b.tif,NA"), "out").notes == (
        "The manifest gives no case for: in/b.tif.",
    )


def test_dropping_rows(grader, lab, networked):
    draw("other/a.tif", 7)
    grader.grade(listing("in/a.tif,1", "in/b.tif,1", "in/c.tif,2", "other/a.tif,3", "lost.tif,1"), "out")
    for names, cause in (
        (["b.tif", "a.tif"], "names 2 rows"),
        (["b.tif", "d.tif"], "no slide 'd.tif'"),
        ([""], "no slide"),
    ):
        result = run("drop", "out", *names)
        assert result.exit_code == 2 and cause in result.output and len(table()) == 5
    assert "lost.tif: dropped. It was failed" in run("drop", "out", "lost.tif", "b", lab / "in" / "c.tif").output
    assert table("case", "status", "slides", name="cases") == [("1", "graded", "1"), ("3", "graded", "1")]
    assert [result.slide for result in gleason_jax.drop("out", "other")] == ["other/a.tif"]
    gleason_jax.regrade("out")
    assert table("slide") == table("slide", name="pieces") == table("slide", name="cores") == [("in/a.tif",)]
    assert grader.grade("in/b.tif", "out").kept == 1 and len(table()) == 2 and len(networked) == 4


def withdrawn():
    pages = Path("out/report").rglob("*.html")
    return sorted(path.stem.split("-")[0] for path in pages if "out of date" in path.read_text("utf-8"))


def test_a_page_never_shows_a_result_that_the_tables_no_longer_have(grader, lab):
    grader.grade(listing("in/a.tif,one", "in/b.tif,one", "in/c.tif,two"), "out")
    run("report", "out", "--close-ups", 0)
    grader.grade("m.csv", "out")
    gleason_jax.merge("out")
    assert not withdrawn()
    Path("out/report/slides/my notes.html").write_text("mine")
    draw("in/a.tif", 9)
    grader.grade("m.csv", "out")
    assert withdrawn() == ["a", "index", "one"]
    gleason_jax.drop("out", "c.tif")
    assert withdrawn() == ["a", "c", "index", "one", "two"]
    run("report", "out", "--close-ups", 0)
    assert not withdrawn() and len(list(Path("out/report").rglob("*.html"))) == 5


def test_other_columns_pass_through_and_overwrite_none_of_ours(grader, lab):
    header = "slide,case,Core,side,Age,Grade,=SUM(A1)"
    grader.grade(listing("in/a.tif,1,007,left,64,GG3,@x", "in/b.tif,1,2,right,,GG1,", header=header), "out")
    grader.grade("in", "out")
    expected = [("007", "left", "GG3", "'@x"), ("2", "right", "GG1", ""), ("",) * 4]
    for name in ("grades", "pieces", "cores"):
        assert table("Core", "side", "manifest_Grade", "'=SUM(A1)", name=name) == expected
    assert table("Age", "side", "cores", name="cases") == [("64", "", "2")]


def test_a_stated_number_of_cores_needs_no_network_and_is_remembered(grader, lab, networked):
    grader.grade(listing("in/a.tif,1"), "out")
    grader.grade(listing("in/a.tif,1,2", header="slide,case,cores"), "out")
    grader.grade("in/a.tif", "out", resume=False)
    gleason_jax.regrade("out")
    assert table("cores") == table("cores", name="cases") == [("2",)] and len(networked) == 2


def test_a_slide_replaced_after_its_tissue_was_found_fails_and_is_then_redone(grader, lab, monkeypatch):
    def plan_and_replace(engine, mask, plan=Engine.plan):
        drawing.write_slide(Path("new.tif"), drawing.blank(256, 320), 2).replace("in/a.tif")
        return plan(engine, mask)

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "plan", plan_and_replace)
        grader.grade(listing("in/a.tif,1"), "out")
    assert table("status", name="cases") == [("incomplete",)] and "changed" in table("message")[0][0]
    assert grader.grade("m.csv", "out").slides[0].status == "no_tissue"
