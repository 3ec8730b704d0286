import openpyxl
import pytest

from gleason_jax.errors import UsageError
from gleason_jax.runs.inputs import SlideRequest, collect_requests
from gleason_jax.tables import read_table, write_table


@pytest.mark.parametrize(
    "text",
    [
        "slide,mpp\n007.svs,0.5\nsub/é b.svs,\n",
        "\ufeffSlide;MPP\r\n007.svs;0,5\r\n;\r\nsub\\é b.svs;NA\r\n",
        "Slide\nBatch 3, March\n\n slide \tmpp\tnote\n007.svs \t0.50\ta, b; c\nsub/é b.svs\t\t\n\n",
        'sep=,\nmpp, slide,\n"0,5", "007.svs",\nmpp,slide\n,sub/é b.svs,\n',
    ],
)
def test_manifests_as_people_save_them(tmp_path, text):
    (tmp_path / "m.csv").write_bytes(text.encode())
    found = [(request.path, request.mpp) for request in collect_requests([tmp_path / "m.csv"])]
    assert found == [(tmp_path / "007.svs", 0.5), (tmp_path / "sub/é b.svs", None)]


def test_a_manifest_states_cores_and_keeps_its_other_columns(tmp_path):
    (tmp_path / "m.csv").write_text("Slide,Core,Cores,Side\na.svs,007,2,left\n")
    (request,) = collect_requests([tmp_path / "m.csv"])
    assert (request.cores, request.other_columns) == (2, (("Core", "007"), ("Side", "left")))


def test_a_workbook_with_the_table_on_its_second_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet()
    for row in (["Cohort"], [], ["Slide", "mpp"], ["a.svs", 0.25]):
        sheet.append(row)
    workbook.save(tmp_path / "m.xlsx")
    assert collect_requests([tmp_path / "m.xlsx"]) == [SlideRequest(tmp_path / "a.svs", mpp=0.25, other_columns=())]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"file\na.svs\n", "no column named 'slide'"),
        (b"slide,Slide\na,b\n", "two columns"),
        (b"slide,mpp\na.svs,20x\n", "line 2: mpp is '20x'"),
        (b"slide,mpp\na.svs,250\n", "line 2: mpp is 250"),
        (b"slide,mpp\na.svs,0,5\n", "line 2: there are more fields"),
        (b"slide,mpp\n,0.5\n", "line 2: the slide column is empty"),
        (b"slide,mpp\na.svs,0.5\na.svs,0.25\n", "listed twice"),
        (b"slide\n", "no slides"),
        (b"slide\na.svs\0\n", "NUL"),
        ("slide\né.svs\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_doubtful_manifest_gets_a_message(tmp_path, content, cause):
    (tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        collect_requests([tmp_path / "m.csv"])


def test_text_never_becomes_a_formula(tmp_path):
    write_table(tmp_path / "t.csv", ["name", "number"], [{"name": "=1+1", "number": -1}])
    assert read_table(tmp_path / "t.csv", "name")[0].fields == {"name": "'=1+1", "number": "-1"}


def test_a_percentage_may_carry_its_sign(tmp_path):
    (tmp_path / "t.csv").write_text("slide;gp4_pct\na;62,5 %\n")
    assert read_table(tmp_path / "t.csv", "slide")[0].number("gp4_pct") == 62.5
