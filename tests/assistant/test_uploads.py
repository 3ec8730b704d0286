"""Files as readers have them, the wait for a pixel size, and what may be said about a case."""

import codecs
import io
import re
import time
from datetime import datetime

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests import drawing
from tests.assistant.readers import new_case, picture, read_csv

PIXELS = drawing.texture(192, 256, 7)


def tiff(*pages, **options):
    with tifffile.TiffWriter(file := io.BytesIO(), ome=options.pop("ome", False)) as writer:
        for pixels in pages:
            writer.write(pixels, **{"photometric": "rgb"} | options)
    return file.getvalue()


def saved_as(kind, **options):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def per_cm(*mpp):
    return {"resolution": tuple(1e4 / side for side in mpp), "resolutionunit": "centimeter"}


@pytest.fixture
def client(client_of):
    return client_of("reader")


def test_every_lossless_file_of_one_picture_gives_one_answer_and_counts_once(client, explainer):
    files = [
        saved_as("WEBP", lossless=True),
        tiff(PIXELS, compression="lzw"),
        tiff(PIXELS, tile=(64, 64), compression="jpeg2000", compressionargs={"reversible": True}),
        tiff(PIXELS.astype(np.uint16) * 257),
        tiff(np.moveaxis(PIXELS, -1, 0), planarconfig="separate"),
        tiff(np.dstack([PIXELS, np.full(PIXELS.shape[:2], 255, np.uint8)]), extrasamples=["unassalpha"]),
    ]
    expected = explainer.explain(io.BytesIO(saved_as("PNG")), 1).probabilities
    for number, content in enumerate(files):
        path = f"{new_case(client, str(number), patches=0)}/patches"
        (patch,) = client.post(f"{path}?mpp=1&file_name=first", content=content).json()["patches"]
        assert patch["result"]["probabilities"] == pytest.approx(expected)
        shown = client.get(f"{path}/{patch['id']}")
        assert shown.headers["content-type"] == ("image/png" if number else "image/webp")
        assert np.array_equal(Image.open(io.BytesIO(shown.content)), PIXELS)
        for twin, query in ((content, "?mpp=0.9"), (saved_as("PNG"), "")):
            answer = client.post(path + query, content=twin)
            assert (answer.status_code, answer.json()["detail"]) == (
                409,
                "This picture is in the case already, as first.",
            )


def test_a_tiffs_own_pixel_size_is_offered_and_its_pixels_are_made_square(client):
    path = f"{new_case(client, patches=0)}/patches"
    files = tiff(PIXELS, **per_cm(0.5, 1)), tiff(PIXELS, **per_cm(352, 352))
    waiting = [client.post(path, content=content).json()["waiting"][-1] for content in files]
    assert [patch["stated_mpp"] for patch in waiting] == [1, None]
    assert Image.open(io.BytesIO(client.get(f"{path}/{waiting[0]['id']}").content)).size == (128, 192)


def test_a_tiff_that_cannot_be_one_patch_is_refused_with_its_cause(client):
    path = f"{new_case(client, patches=0)}/patches"
    with tifffile.TiffFile(claiming := io.BytesIO(tiff(PIXELS, tile=(256, 256), metadata=None))) as file:
        file.pages.first.tags["TileWidth"].overwrite(200_000)
    for content, cause in (
        (tiff(PIXELS, drawing.texture(160, 256), **per_cm(1, 1)), "holds 2 pictures"),
        (tiff(PIXELS[..., 0], photometric="minisblack"), "not a brightfield color image"),
        (claiming.getvalue(), "limit is 25,000,000"),
        (tiff(PIXELS)[:50_000], "damaged"),
        (saved_as("BMP"), "unsupported"),
    ):
        assert cause in client.post(path, content=content).json()["detail"]


def test_an_uploaded_tiff_cannot_make_the_server_open_another_file(client, tmp_path, monkeypatch):
    with tifffile.TiffFile(io.BytesIO(tiff(PIXELS, ome=True))) as file:
        naming = re.sub(
            "(<TiffData[^>]*)/>", r'\1><UUID FileName="other.tif">urn:uuid:1</UUID></TiffData>', file.ome_metadata
        )
    (tmp_path / "other.tif").write_bytes(tiff(PIXELS[::-1]))
    monkeypatch.chdir(tmp_path)
    content, opened, real = tiff(PIXELS, description=naming, metadata=None), [], tifffile.FileHandle.__init__
    monkeypatch.setattr(
        tifffile.FileHandle, "__init__", lambda self, file, **more: opened.append(file) or real(self, file, **more)
    )
    assert client.post(f"{new_case(client, patches=0)}/patches", content=content).status_code in (201, 422)
    assert "other.tif" in naming and [type(file) for file in opened] == [io.BytesIO]


def test_no_diagnosis_is_taken_while_a_patch_waits_or_after_a_pixel_size_has_changed(client, explainer):
    path = new_case(client, blind=True)
    for route, mpp in (("first-diagnosis", 0.75), ("feedback", 1)):
        before = client.get(path).json()
        (waiting,) = client.post(f"{path}/patches", content=picture(9)).json()["waiting"]
        assert "awaits its pixel size" in client.put(f"{path}/{route}", json={"diagnosis": "CC"}).text
        assert "too coarse" in client.patch(f"{path}/patches/{waiting['id']}", json={"mpp": 3}).text
        assert client.delete(f"{path}/patches/{waiting['id']}").json() == before
        case = client.patch(f"{path}/patches/1", json={"mpp": mpp}).json()
        assert ("probabilities" in str(case)) == (route == "feedback")
        for shown, status in ((before, 409), (case, 200)):
            seen = {"patches": [1], "mpps": [shown["patches"][0]["mpp"]], "saved": None}
            answer = client.put(f"{path}/{route}", json={"diagnosis": "CC", "seen": seen})
            assert answer.status_code == status
        expected = explainer.explain(io.BytesIO(picture()), mpp).probabilities
        assert answer.json()["prediction"]["probabilities"] == pytest.approx(expected)


def test_agreement_cannot_contradict_the_diagnosis(client):
    call = client.get(path := new_case(client)).json()["prediction"]["call"]
    for diagnosis in ("HCC", "CC"):
        body = {"diagnosis": diagnosis, "agrees": diagnosis != call}
        assert f"the model's call is {call}" in client.put(f"{path}/feedback", json=body).json()["detail"]
        for sound in ({"diagnosis": diagnosis}, body | {"agrees": diagnosis == call}):
            assert client.put(f"{path}/feedback", json=sound).json()["feedback"]["agrees"] == (diagnosis == call)


def test_the_download_has_dates_and_the_call_that_was_shown_and_suits_excel(client):
    started, path = int(time.time()), new_case(client, blind=True)
    call = client.put(f"{path}/first-diagnosis", json={"diagnosis": "CC"}).json()["prediction"]["call"]
    client.put(f"{path}/feedback", json={"diagnosis": "CC", "comment": "150 µm"})
    client.delete(f"{path}/patches/1")
    client.patch(path, json={"name": "Zoë"})
    content = client.get("/api/feedback.csv").content
    assert content.startswith(codecs.BOM_UTF8)
    reads = read_csv(content.decode())
    assert [(row["slide"], row["model_call"], row["comment"]) for row in reads] == [
        ("Zoë", "", ""),
        ("Zoë", call, "150 µm"),
    ]
    assert all(started <= datetime.fromisoformat(row["date"]).timestamp() <= time.time() for row in reads)


def test_refusals_are_plain_sentences(client):
    path, _ = new_case(client), new_case(client, "taken", patches=0)
    for method, url, body, sentence in (
        ("POST", f"{path}/patches?mpp=40", None, "The pixel size must be 0.05 to 20 µm per pixel."),
        ("POST", f"{path}/patches?mpp=x", None, "The pixel size must be a number."),
        ("PATCH", f"{path}/patches/1", {}, "The pixel size is missing."),
        ("POST", "/api/cases", {"name": "  "}, "The name must not be empty."),
        ("POST", "/api/cases", {"name": "a\tb"}, "The name holds a character that is not allowed."),
        ("PATCH", path, {"name": "TAKEN"}, "You have a case of that name already."),
        (
            "PUT",
            f"{path}/feedback",
            {"diagnosis": "CC", "comment": "x" * 5001},
            "The comment may have at most 5,000 characters.",
        ),
        ("GET", "/api/cases/1.5", None, "The case id must be a whole number."),
        ("POST", "/api/cases", [], "The request is not valid."),
    ):
        assert client.request(method, url, json=body).json()["detail"] == sentence
    assert client.patch("/api/cases/2", json={"name": "Taken"}).json()["name"] == "Taken"
