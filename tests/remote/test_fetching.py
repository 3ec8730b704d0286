"""One file from a server that misbehaves: the right pixels, or an error that names the cause."""

import gzip
import itertools
import socket
import sys
import threading
import traceback
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks import servers
from benchmarks.servers import Request, Response
from gleason_jax.common.errors import SlideError, UsageError
from gleason_jax.common.files import fingerprint
from gleason_jax.common.locations import locate
from gleason_jax.common.remote import copies, schemes, service
from gleason_jax.common.remote.pages import Pages
from gleason_jax.common.remote.patience import giving_up_after
from gleason_jax.slides.folders import slides_in
from gleason_jax.slides.formats import open_file, open_slide
from gleason_jax.slides.readers import Readers
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.requests import collect_requests
from tests import drawing
from tests.remote.conftest import SECRET, write_small

LOGIN_PAGE = Response(200, b"\n<!DOCTYPE html><html>Sign in</html>", {"Content-Type": "text/html"})
EXPIRED = f"<Error><Code>AccessDenied</Code><Message>Request has expired</Message><Sig>{SECRET}</Sig></Error>".encode()


def pixels(location, **sizes):
    with open_slide(locate(location), **sizes) as slide:
        return read_squares(slide, 2, np.array([(0, 0), (160, 96)]), 160)


def failure(location):
    """The message, once it is certain that not even a traceback has the secret."""
    with pytest.raises(SlideError) as caught:
        pixels(location)
    error = caught.value
    assert SECRET not in "".join(traceback.format_exception(error))
    while error := error.__cause__ or error.__context__:
        assert SECRET not in repr(error)
    return str(caught.value)


@pytest.fixture
def slide(site):
    """Uncompressed, so that wrong bytes would pass for pixels."""
    return write_small(site / "a.tif", compression=None)


@pytest.fixture
def link(web, slide):
    return f"{web.address}/a.tif?sig={SECRET}"


def without(*names):
    return lambda serve, request: replace(
        found := serve(request), headers={**found.headers, **dict.fromkeys(names, "")}
    )


def ignoring_ranges(serve, request):
    return serve(Request(request.target, {}))


def of_unknown_length(serve, request):
    whole = ignoring_ranges(serve, request).body
    return Response(200, whole, {"Content-Length": ""}, cut_at=len(whole))


def shifted(serve, request):
    start, last = map(int, request.headers["range"][6:].split("-"))
    return serve(Request(request.target, {"range": f"bytes={start + 1}-{last + 1}"}))


def with_body(change):
    return lambda serve, request: replace(found := serve(request), body=change(found.body))


def always(response):
    return lambda _serve, _request: response


def misbehave(server, fault, requests):
    """`fault` answers the requests whose numbers, from 0, pass the test `requests`."""
    serve, numbers = server.application, itertools.count()
    server.application = lambda request: fault(serve, request) if requests(next(numbers)) else serve(request)


PASSING = {
    "no answer": (always(None), "the connection breaks off"),
    "cut off": (lambda serve, request: replace(serve(request), cut_at=100), "the connection breaks off"),
    "short": (with_body(lambda body: body[:-1]), "cut short"),
    "long": (with_body(lambda body: b"0" + body), "other bytes"),
    "shifted": (shifted, "other bytes"),
    "unplaced": (without("Content-Range"), "does not say which bytes"),
    "busy": (always(Response(503)), "the server fails (503 Service Unavailable), in 12 tries"),
}
LASTING = {
    "missing": (always(Response(404)), "no such file (404 Not Found)"),
    "forbidden": (always(Response(403, SECRET.encode())), "refuses access (403 Forbidden)"),
    "expired": (always(Response(403, EXPIRED)), "have expired (403 AccessDenied)"),
    "login": (always(LOGIN_PAGE), "a login page"),
    "circle": (lambda _, request: Response(302, headers={"Location": request.target}), "redirects in a circle"),
    "gzip": (always(Response(200, gzip.compress(b"II*"), {"Content-Encoding": "gzip"})), "compresses it"),
}


@pytest.mark.parametrize("name", PASSING)
def test_a_passing_fault_costs_only_another_try(web, slide, link, name):
    misbehave(web, PASSING[name][0], lambda number: number % 3 < 2)
    np.testing.assert_array_equal(pixels(link), pixels(slide))


@pytest.mark.parametrize("start", [0, 3])
@pytest.mark.parametrize("name", [*PASSING, *LASTING])
def test_a_lasting_fault_is_named(web, link, name, start):
    fault, cause = (PASSING | LASTING)[name]
    misbehave(web, fault, lambda number: number >= start)
    assert cause in failure(link)


def test_a_failure_at_any_one_request_is_not_passed_over(web, slide, link):
    """tifffile goes on without a page that it cannot read."""
    serve = web.application
    pixels(link)
    for unlucky in range(count := len(web.log)):
        service.forget(locate(link))
        web.application = serve
        misbehave(web, always(Response(403)), lambda number, unlucky=unlucky: number == unlucky)
        assert "403" in failure(link)
    assert count > 3


@pytest.mark.parametrize(
    ("habit", "start"),
    [
        (ignoring_ranges, 0),
        (ignoring_ranges, 3),
        (of_unknown_length, 0),
        (without("ETag"), 0),
        (without("ETag", "Last-Modified"), 0),
    ],
)
def test_a_plain_server_gives_the_same_pixels(web, slide, link, temporary, habit, start):
    misbehave(web, habit, lambda number: number >= start)
    np.testing.assert_array_equal(pixels(link), pixels(slide))
    assert fingerprint(locate(link)) == fingerprint(slide)
    assert web.sent_bytes < 5 * slide.stat().st_size
    Readers().close()
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("hidden", [(), ("ETag", "Last-Modified")])
def test_a_slide_that_is_replaced_by_one_of_the_same_size_is_never_mixed_with_it(web, slide, link, hidden):
    misbehave(web, without(*hidden), lambda _: True)
    with pytest.raises(SlideError, match="changed while it was being read"), open_slide(locate(link)) as opened:
        size = slide.stat().st_size
        assert write_small(slide, seed=5, compression=None).stat().st_size == size
        read_squares(opened, 2, np.array([(0, 0)]), 256)
    np.testing.assert_array_equal(pixels(link), pixels(slide))


def test_a_garbled_tile_fails_and_is_fetched_anew(web, site):
    slide, serve = write_small(site / "a.tif"), web.application
    misbehave(web, with_body(lambda body: bytes(len(body)) if len(body) > 10_000 else body), lambda _: True)
    assert "cannot be decoded" in failure(f"{web.address}/a.tif")
    web.application = serve
    np.testing.assert_array_equal(pixels(f"{web.address}/a.tif"), pixels(slide))


def test_a_server_that_hangs_or_is_gone_is_given_up(web, link):
    released = threading.Event()
    web.application = lambda _: released.wait() and None
    with giving_up_after(0.1):
        assert "does not answer in time, in 4 tries" in failure(link)
    released.set()
    # Bound, so that the port stays ours, but not listening.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        gone = f"http://ann:{SECRET}@127.0.0.1:{closed.getsockname()[1]}"
        assert "cannot be reached (Connection refused), in 12 tries" in failure(f"{gone}/a.tif")
        assert "in 2 tries" in failure(f"{gone}/b.tif")


def test_a_link_is_sent_as_it_was_signed_and_its_login_to_no_other_server(web, site, slide):
    slide.rename(named := site / "b c+é.tif")
    query = f"sig=a%2Fb%3D//{SECRET}+%7E"
    with servers.serving(lambda request: Response(307, headers={"Location": web.address + request.target})) as door:
        found = pixels(f"{door.address.replace('//', '//ann:p%40ss/w@')}/b c+é.tif?{query}")
    np.testing.assert_array_equal(found, pixels(named))
    assert {request.target for request, _ in web.log} == {f"/b%20c+%C3%A9.tif?{query}"}
    assert {request.headers["authorization"] for request, _ in door.log} == {"Basic YW5uOnBAc3Mvdw=="}
    assert not any("authorization" in request.headers for request, _ in web.log)


def test_a_login_may_come_from_netrc_and_a_link_s_own_goes_first(web, link, tmp_path, monkeypatch):
    (netrc := tmp_path / "netrc").write_text("machine 127.0.0.1 login bob password b")
    monkeypatch.setenv("NETRC", str(netrc))
    for login, sent in (("", "Basic Ym9iOmI="), ("ann:a@", "Basic YW5uOmE=")):
        pixels(link.replace("//", f"//{login}"))
        assert web.log[-1][0].headers["authorization"] == sent


def test_tiles_are_asked_for_at_once(web, site):
    """No tile is sent until four requests are open, which would never be if they came one after another."""
    slide = drawing.write_slide(site / "a.tif", drawing.texture(512, 512), 2, compression=None)
    together, serve = threading.Barrier(4), web.application
    with open_slide(locate(f"{web.address}/a.tif")) as opened, open_slide(slide) as local:
        web.application = lambda request: (together.wait(60), serve(request))[1]
        web.log.clear()
        corners = np.array([(x, y) for x in (128, 256) for y in range(0, 512, 128)])
        np.testing.assert_array_equal(read_squares(opened, 2, corners, 128), read_squares(local, 2, corners, 128))
        # The two tiles of a row lie side by side in the file.
        assert len(web.log) == 4
        web.application = serve


@given(st.lists(st.lists(st.tuples(st.integers(0, 49_999), st.integers(1, 9000)), max_size=6), max_size=5))
def test_pages_give_the_bytes_whatever_is_kept(calls):
    content, pages = np.random.default_rng(0).bytes(50_000), Pages(kept_bytes=12_000)
    for call in calls:
        spans = [(start, min(start + length, len(content))) for start, length in call]
        found = pages.read("a", len(content), spans, lambda asked: [content[slice(*span)] for span in asked])
        assert found == [content[slice(*span)] for span in spans]
        assert sum(map(len, pages._pages.values())) <= 12_000


def test_what_only_openslide_or_pillow_reads_is_copied_for_as_long_as_it_is_open(web, site, temporary):
    slide = write_small(site / "a.bif")
    with open_file(locate(f"{web.address}/a.bif")) as file:
        Readers().close()
        assert file.reader == "OpenSlide" and [path.name for path in temporary.glob("*/*")] == ["a.bif"]
    np.testing.assert_array_equal(pixels(f"{web.address}/a.bif", mpp=2), pixels(slide, mpp=2))
    assert web.sent_bytes < 1.1 * slide.stat().st_size + 10_000
    Image.fromarray(drawing.texture(256, 320)).save(site / "b.png")
    np.testing.assert_array_equal(pixels(f"{web.address}/b.png", mpp=2), pixels(site / "b.png", mpp=2))
    Readers().close()
    assert not list(temporary.iterdir())


def test_copies_stay_within_their_limit(web, site, temporary, monkeypatch):
    size = write_small(site / "a.bif").stat().st_size
    write_small(site / "b.bif")
    monkeypatch.setattr(copies, "MOST_BYTES", size + 1)
    for name in "ab":
        pixels(f"{web.address}/{name}.bif", mpp=2)
        assert [path.name for path in temporary.glob("*/*")] == [f"{name}.bif"]
    with open_file(locate(f"{web.address}/b.bif")), giving_up_after(1):
        assert "leave no room" in failure(f"{web.address}/a.bif")
    monkeypatch.setattr(copies, "MOST_BYTES", size - 1)
    assert "needs a temporary copy" in failure(f"{web.address}/a.bif")
    misbehave(web, of_unknown_length, lambda _: True)
    assert "the most that is fetched whole" in failure(f"{web.address}/a.bif")
    Readers().close()
    assert not list(temporary.iterdir())


def test_what_cannot_be_read_by_url_is_refused(web, site, monkeypatch):
    (site / "a.mrxs").write_bytes(b"\xff\xd8\xff")
    (site / "1.2.3").write_bytes(bytes(128) + b"DICM")
    (site / "empty.svs").touch()
    for name in ("a.mrxs", "1.2.3"):
        assert "Copy all of the slide's files to a disk" in failure(f"{web.address}/{name}")
    assert "it is empty" in failure(f"{web.address}/empty.svs")
    assert "ftp:// is none of" in failure(f"ftp://ann:{SECRET}@127.0.0.1/a.svs")
    for library, scheme in (("s3fs", "s3"), ("gcsfs", "gs")):
        monkeypatch.setitem(sys.modules, library, None)
        with pytest.raises(UsageError, match=f"install the '{scheme}' extra"):
            pixels(f"{scheme}://slides/a.svs")


def test_s3_names_its_failures_and_reads_a_public_bucket_without_keys(bucket, slide, monkeypatch):
    bucket.bucket.put("odd/a #1?.tif", slide.read_bytes())
    assert "no such file (404 NoSuchKey)" in failure(f"s3://AKIA:a/{SECRET}@slides/odd/b.tif")
    assert "Credential=AKIA/" in bucket.log[-1][0].headers["authorization"]
    misbehave(bucket, always(Response(403, EXPIRED)), lambda number: number == 2)
    assert "have expired (403 AccessDenied)" in failure("s3://slides/odd/a #1?.tif")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    np.testing.assert_array_equal(pixels("s3://slides/odd/a #1?.tif"), pixels(slide))
    assert "authorization" not in bucket.log[-1][0].headers
    monkeypatch.setenv("AWS_PROFILE", "absent")
    assert "credentials cannot be used (ProfileNotFound)" in failure("s3://slides/odd/c.tif")


def test_s3_follows_a_bucket_to_its_region(bucket, slide):
    bucket.bucket.put("far.tif", slide.read_bytes())
    moved = Response(301, b"<Error><Code>PermanentRedirect</Code></Error>", {"x-amz-bucket-region": "eu-west-1"})
    bucket.application = lambda request: (
        bucket.bucket(request) if "/eu-west-1/" in request.headers["authorization"] else moved
    )
    np.testing.assert_array_equal(pixels(f"s3://far:{SECRET}@slides/far.tif"), pixels(slide))


def test_a_bucket_s_folder_has_the_slides_of_the_same_folder_on_disk(bucket, site):
    names = "a.svs a.png a_mask.tiff .b.svs c.mrxs c/d.tif e/f.jpg e/g/h.ndpi i.zarr/0.tif out/results.jsonl out/j.png"
    for name in names.split():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).touch()
        bucket.bucket.put(f"tree/{name}", b"0")
    bucket.bucket.put("tree/e/", b"")
    bucket.bucket.put("tree2/k.svs", b"0")
    expected = [f"s3://slides/tree/{path.relative_to(site)}" for path in slides_in(site)]
    for folder, fault in (("s3://slides/tree", None), ("s3://slides/tree/", Response(503))):
        misbehave(bucket, always(fault), lambda number: number == 0)
        assert [str(request.path) for request in collect_requests([locate(folder)])] == expected
    assert len(expected) == 5
    for folder, message in (("s3://slides/tre", "no slides in"), ("s3://absent/", "no slides in|no such bucket")):
        with pytest.raises(UsageError, match=message):
            collect_requests([locate(folder)])
    bucket.application = lambda _: Response(403, EXPIRED)
    with pytest.raises(UsageError, match="s3://slides/tree cannot be listed: the server refuses access"):
        collect_requests([locate("s3://slides/tree")])


def test_google_cloud_storage_s_emulator(slide, monkeypatch):
    from gcp_storage_emulator.server import create_server

    with create_server("127.0.0.1", 0, in_memory=True, default_bucket="slides") as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server._api._httpd.server_port}")
        schemes._gs().pipe_file("slides/in/b c.tif", slide.read_bytes())
        (request,) = collect_requests([locate("gs://slides/in")])
        assert str(request.path) == "gs://slides/in/b c.tif"
        np.testing.assert_array_equal(pixels(request.path), pixels(slide))
        assert "no such file" in failure("gs://slides/in/d.tif")
