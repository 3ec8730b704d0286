import functools
import http.server
import shutil
import threading
import tracemalloc

import h5py
import numpy as np
import openslide
import pytest

import gleason_jax
from gleason_jax.models.folder import save_model
from gleason_jax.networks.vit.module import VisionTransformer
from gleason_jax.networks.vit.pretrained import load_encoder
from gleason_jax.results import journal
from gleason_jax.results.feature_file import write_features
from tests import drawing
from tests.command import rows, run
from tests.encoders.seeded import tiny_case, write_checkpoint
from tests.exports.models import drawn, teacher, xceptions
from tests.exports.scenes import MASK, as_graded, by_flax, scene


def stored(path, name="features"):
    with h5py.File(path) as file:
        return file[name][:]


def write_scene(path, seed=0):
    return drawing.write_slide(path, scene(seed=seed), 2)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Of two teachers that differ only in their weights."""
    root, first = tmp_path_factory.mktemp("models"), teacher()
    save_model(first, root / "first")
    save_model(type(first)(first.settings, (drawn(first.settings.weight_shapes(), 9),)), root / "second")
    return root / "first", root / "second"


@pytest.fixture(scope="module")
def embedder(folders):
    return gleason_jax.Embedder(folders[0])


@pytest.mark.parametrize("model", [xceptions(), teacher()], ids=["ensemble", "teacher"])
def test_features_equal_those_under_the_flax_modules_head(model, tmp_path):
    save_model(model, tmp_path / "model")
    slide = write_scene(tmp_path / "a.tiff")
    (result,) = gleason_jax.embed(slide, tmp_path / "out", model=tmp_path / "model", precision="float32").slides
    expected, _ = by_flax(model, as_graded(slide, model.settings))
    assert result.file == tmp_path / "out" / "a.h5" and stored(result.file).dtype == np.float32
    np.testing.assert_allclose(stored(result.file), expected, atol=1e-4, rtol=1e-4)
    np.testing.assert_array_equal(stored(result.file, "coords"), 64 * np.argwhere(MASK)[:, ::-1])


def test_an_encoders_features_are_those_of_the_pixels_that_clam_and_trident_read(tmp_path):
    (folder := tmp_path / "tiny").mkdir()
    encoder, pixels = load_encoder(write_checkpoint(folder, *tiny_case("uni"))), scene((255, 255, 255))
    slide = drawing.write_slide(tmp_path / "a.1.tiff", pixels.repeat(2, 0).repeat(2, 1), 1, (1, 2))
    options = "--encoder", folder, "--cell-px", 64, "--precision", "float32"
    assert run("embed", slide, "--out", tmp_path, *options).exit_code == 0
    with h5py.File(tmp_path / "a.1.h5") as file, openslide.OpenSlide(slide) as opened:
        said, found = dict(file["coords"].attrs), file["features"][:]
        size, level = (said["patch_size"],) * 2, said["patch_level"]
        patches = [opened.read_region(xy, level, size).convert("RGB").reduce(2) for xy in file["coords"][:].tolist()]
        assert (said["name"], file["features"].attrs["encoder"]) == ("a.1", "tiny")
    by_trident = said["patch_size"] * said["level0_magnification"] // said["target_magnification"]
    assert by_trident == said["patch_size_level0"] == 128
    tokens = VisionTransformer(encoder.config, encoder.weights)(np.stack(patches))
    np.testing.assert_allclose(found, np.hstack([tokens.class_token, tokens.mean_patch_token]), atol=1e-4)


def test_parts_in_any_order_are_sorted_and_none_is_kept_in_memory(tmp_path):
    mask, generator = np.ones((100, 50), bool), np.random.default_rng(0)
    mask[:, 7] = False
    cells = np.argwhere(mask)
    blocks = [block[::-1] for block in np.array_split(np.arange(len(cells)), 70)]
    order = generator.permutation(len(blocks))
    parts = ((tuple(cells[blocks[n]].T), blocks[n][:, None] * np.ones(1000, np.float32)) for n in order)
    tracemalloc.start()
    write_features(tmp_path / "a.h5", mask, (0.486, 0.25), parts, {})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    found = stored(tmp_path / "a.h5")
    assert (found == np.arange(len(cells))[:, None]).all() and peak < found.nbytes / 5
    assert np.abs(stored(tmp_path / "a.h5", "coords") - cells[:, ::-1] * 128 / (0.486, 0.25)).max() <= 0.5


def test_bad_slides_get_no_file_and_the_others_finish(folders, tmp_path):
    slides, out = tmp_path / "slides", tmp_path / "out"
    write_scene(slides / "=good.tiff")
    drawing.write_slide(slides / "blank.tiff", drawing.blank(300, 300))
    drawing.overwrite_tile(write_scene(slides / "damaged.tiff"), 0, 2, bytes(range(200)))
    result = run("embed", slides, "--out", out, "--model", folders[0])
    assert result.exit_code == 1 and "1 embedded, 1 no_tissue, 1 failed" in result.output
    table = [(row["status"], row["file"]) for row in rows(out, "features")]
    assert table == [("embedded", "'=good.h5"), ("no_tissue", ""), ("failed", "")]
    assert [path.name for path in out.rglob("*.h5")] == ["=good.h5"] and not list(out.rglob("unfinished*"))


def test_only_what_has_changed_is_embedded_again(embedder, tmp_path):
    slides, out = [write_scene(tmp_path / "slides" / f"{name}.tiff") for name in "abcde"], tmp_path / "out"
    assert embedder.embed(slides, out).kept == 0
    before = stored(out / "a.h5")
    write_scene(slides[1], seed=1)
    drawing.write_slide(slides[2], drawing.blank(300, 300))
    (out / "d.h5").write_bytes(bytes((out / "d.h5").stat().st_size))
    slides[4].rename(slides[4].with_stem("f"))
    assert embedder.embed(tmp_path / "slides", out).kept == 1
    same = {path.stem: np.array_equal(stored(path), before) for path in out.glob("*.h5")}
    assert same == {"a": True, "b": False, "d": True, "f": True}
    assert embedder.embed((tmp_path / "slides").rename(tmp_path / "moved"), out).kept == 5


def test_another_models_features_are_never_kept_for_this_ones(embedder, folders, tmp_path, monkeypatch):
    slides, out = [write_scene(tmp_path / f"{name}.tiff") for name in "ab"], tmp_path / "out"
    other = gleason_jax.Embedder(folders[1])
    first = stored(embedder.embed(slides, out).slides[0].file)
    (remark,) = other.embed(slides[0], out).remarks
    assert "another model" in remark and "b.h5" in remark and not np.allclose(stored(out / "a.h5"), first)
    assert embedder.embed(slides, out).kept == 1 and np.array_equal(stored(out / "a.h5"), first)

    def killed_before_its_line(path, entry, append=journal.append):
        if "key" in entry:
            raise KeyboardInterrupt
        append(path, entry)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(journal, "append", killed_before_its_line)
        other.embed(slides[0], out)
    assert embedder.embed(slides, out).kept == 1 and np.array_equal(stored(out / "a.h5"), first)


def test_namesakes_in_shards_and_later_runs_overwrite_nothing(embedder, tmp_path):
    names, out = ["x/s.tiff", "y/S.tiff", "x/t.tiff", "x/mine.tiff", "z/t.tiff"], tmp_path / "out"
    *slides, later = [write_scene(tmp_path / name, seed) for seed, name in enumerate(names)]
    out.mkdir()
    (out / "mine.h5").write_text("the user's own")
    assert "2/2" in embedder.embed(slides, out, shard="1/2").remarks[0]
    assert [row["status"] for row in rows(out, "features")] == ["embedded", "failed"] * 2
    embedder.embed(slides, out, shard="2/2")
    (remark,) = embedder.embed(later, out).remarks
    files = [row["file"] for row in rows(out, "features")]
    assert [name == "t.h5" for name in files] == [False, False, True, False, False] and ": 4," in remark
    assert len({stored(out / name).tobytes() for name in files}) == 5
    assert (out / "mine.h5").read_text() == "the user's own" and embedder.embed([*slides, later], out).kept == 5


def test_a_slide_by_url_gives_the_same_file_and_its_signature_stays_out(embedder, tmp_path):
    (expected,) = embedder.embed(write_scene(tmp_path / "a.tiff"), tmp_path / "local").slides
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.tiff?signature=SECRET"
        (found,) = embedder.embed(url, out := tmp_path / "remote").slides
        server.shutdown()
    assert found.file == out / "a.h5" and np.array_equal(stored(found.file), stored(expected.file))
    assert not any(b"SECRET" in path.read_bytes() for path in out.rglob("*") if path.is_file())


def test_wrong_arguments_are_named_before_anything_is_written(folders, slide, tmp_path):
    (encoder := tmp_path / "tiny").mkdir()
    write_checkpoint(encoder, *tiny_case("uni"))
    (out := tmp_path / "out").mkdir()
    shutil.copy(slide, out / "features.csv")
    for arguments, message in {
        ("--model", folders[0], "--encoder", encoder): "not both",
        ("--cell-px", 64): "is for an encoder",
        ("--encoder", encoder, "--cell-px", 100): "and not 100",
        ("--encoder", encoder, "--precision", "int8"): "does not run in int8",
        ("--model", folders[0], "--shard", "3/2"): "must be I/N",
        ("--model", folders[0]): "would be lost",
    }.items():
        result = run("embed", slide, "--out", out, *arguments)
        assert result.exit_code == 2 and message in result.output
    assert [path.name for path in out.iterdir()] == ["features.csv"]
