import pickle
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gleason_jax.common.locations import Url, locate, name_without_secrets, without_secrets
from gleason_jax.evaluation.names import SlideIndex
from gleason_jax.slides.requests import collect_requests
from tests.remote.conftest import SECRET

AWS = f"X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={SECRET}%2F1&X-Amz-Expires=60&X-Amz-Signature={SECRET}"
AZURE = f"sv=2022-11-02&sr=b&sp=r&se=2030-01-01T00%3A00%3A00Z&sig={SECRET}%3D"


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        (f"https://lab.example/a.svs?{AWS}", "https://lab.example/a.svs"),
        (f"https://lab.example/a.svs?{AZURE}", "https://lab.example/a.svs"),
        (f"https://lab.example/a.svs?X-Goog-Signature={SECRET}&X-Goog-Date=2030", "https://lab.example/a.svs"),
        (f"https://lab.example/a.svs?Policy={SECRET}&Signature={SECRET}&Key-Pair-Id=K", "https://lab.example/a.svs"),
        (f"https://lab.example/get?id=7&access_token={SECRET}", "https://lab.example/get?id=7"),
        (f"https://lab.example/a.svs#token={SECRET}", "https://lab.example/a.svs"),
        (f"HTTPS://ann:{SECRET}@lab.example:8443/a@b.svs", "https://lab.example:8443/a@b.svs"),
        (f"https://{SECRET}@lab.example/a.svs", "https://lab.example/a.svs"),
        (f"https://ann@lab.example:a@{SECRET}@lab.example/a.svs", "https://lab.example/a.svs"),
        (f"https://ann:a#b?c/{SECRET}@lab.example/a.svs", "https://lab.example/a.svs"),
        (f"s3://AKIA:a/b+{SECRET}@bucket/a #1?.svs", "s3://bucket/a #1?.svs"),
        (f"s3://bucket/a.svs?versionId=v.1&{AWS}", "s3://bucket/a.svs?versionId=v.1"),
        (f" gcs://bucket/a.svs?{AWS}\n", "gs://bucket/a.svs"),
        (Path(f"https://ann:{SECRET}@lab.example/a.svs?{AZURE}"), "https://lab.example/a.svs"),
        ("http://lab.example:80/ann@lab/a.svs", "http://lab.example:80/ann@lab/a.svs"),
        ("http://[::1]:80/ann@lab/a.svs?dl=1", "http://[::1]:80/ann@lab/a.svs?dl=1"),
    ],
)
def test_a_url_is_written_without_its_secrets(typed, shown):
    url = locate(typed)
    assert str(url) == f"{url}" == shown and locate(shown) == url == pickle.loads(pickle.dumps(url))
    assert SECRET not in repr([url, url.parent, url / "b.svs", url.told_apart(), url.name, url.with_name("b")])


@given(st.text("skeyauth_-=&;", max_size=8), st.sampled_from(["a.svs", "get", "get.php"]))
def test_a_part_of_a_query_that_is_not_known_to_name_the_file_is_never_shown(name, path):
    url = locate(f"https://lab.example/{path}?{name}{SECRET}")
    assert SECRET not in str(url)
    assert locate(str(url)) == url


@pytest.mark.parametrize(
    "pair",
    [
        ("get?id=1", "get?id=2"),
        ("a.svs?scan=first", "a.svs?scan=second"),
        ("download?token=abc", "download?token=abd"),
        ("get.php?key=a.svs", "get.php?key=b.svs"),
        ("get?file=https%3A%2F%2Fx%2Fa%3Fsig%3D1", "get?file=https%3A%2F%2Fx%2Fb%3Fsig%3D1"),
    ],
)
def test_a_query_that_may_name_the_file_keeps_slides_apart(pair):
    one, other = (locate(f"https://lab.example/{rest}") for rest in pair)
    assert one != other and str(one) != str(other) and "sig" not in str(one)


def test_what_is_no_url_stays_a_path():
    for name in ("a.svs", "s3/a.svs", "C:/slides/a.svs", "c://a.svs", "case:1/a.svs", "what?a=b.svs", "/http://a"):
        assert locate(name) == Path(name)
    assert locate("file:///slides/b%20c.svs") == Path("/slides/b c.svs")


def test_relative_names_keep_the_login_and_a_token_for_the_whole_container():
    folder = locate(f"https://ann:{SECRET}@lab.example/in/list.csv?{AZURE}").parent
    slide = folder / "../more/b c#1 100%.svs"
    assert slide.address == f"https://lab.example/more/b%20c%231%20100%25.svs?{AZURE}"
    assert (slide.login, slide.name) == (f"ann:{SECRET}", "b c#1 100%.svs")
    assert (folder / "b%20c.svs?sig=own").address == "https://lab.example/in/b%20c.svs?sig=own"
    assert (locate(f"https://lab.example/list.csv?{AWS}").parent / "/a.svs").address == "https://lab.example/a.svs"
    assert locate("s3://bucket/in/list.csv").parent / "b%20c.svs" == Url("s3", "bucket", "/in/b%20c.svs")


def test_text_changes_only_where_a_link_may_hold_a_secret():
    plain = "See https://lab.example/case?id=12#notes, ann@lab.example or s3://bucket/a. Why?x=y"
    assert without_secrets(plain) == plain
    assert without_secrets(f"(https://a:{SECRET}@lab.example/a.png?{AWS}), too") == "(https://lab.example/a.png), too"
    assert name_without_secrets(f"lab.example/a.svs?{AWS}") == "lab.example/a.svs"
    assert name_without_secrets(f"<https://a:{SECRET}@lab.example/a.svs>") == "<https://lab.example/a.svs>"


def test_a_manifest_gives_the_whole_link_to_the_reader_alone(tmp_path):
    (tmp_path / "odd?a=b.tif").touch()
    (manifest := tmp_path / "list.csv").write_text(
        f"slide,case,preview\nhttps://lab.example/a.svs?{AWS},1,https://lab.example/a.png?{AWS}\n"
        f"lab.example/b.svs?{AWS},2,\nodd?a=b.tif,3,\n"
    )
    linked, mistyped, odd = requests = collect_requests([manifest])
    assert linked.path.address == f"https://lab.example/a.svs?{AWS}"
    assert linked.other_columns == (("preview", "https://lab.example/a.png"),)
    assert (mistyped.path, odd.path) == (tmp_path / "lab.example/b.svs", tmp_path / "odd?a=b.tif")
    assert SECRET not in repr(requests)


def test_a_reference_finds_a_url_by_any_of_its_names():
    index = SlideIndex(
        ["https://lab.example/in/b%20c.svs", "s3://x/in/d.svs", *(f"https://x/get?id={n}" for n in "12")]
    )
    for name in ("b c", "in/b c.svs", f"https://lab.example/in/b c.svs?{AWS}"):
        assert index.find(name) == 0
    assert [index.find(name) for name in ("d", "https://x/get?id=2&token=t")] == [1, 3]
    assert [index.find(name) for name in ("s3://y/in/d.svs", "https://x/get?id=3")] == [None, None]
