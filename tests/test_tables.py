import csv
import re
import unicodedata
import zipfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gleason_jax.common.errors import UsageError
from gleason_jax.slides.requests import collect_requests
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


def listed(table):
    return [(request.path.name, request.case) for request in collect_requests([table])]


def workbook(path, hidden=(), merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(path)
    return path


def test_every_visible_sheet_of_slides_is_read_and_no_other(tmp_path):
    table = workbook(
        tmp_path / "m.xlsx",
        hidden=["old"],
        cover=[["Cohort"]],
        old=[["slide", "case", "mpp"], ["z.svs", 9, 0.5]],
        legend=[["slide", "The file"], ["case", "The patient"]],
        march=[["Cohort"], [], ["Slide", "Case"], ["a.svs", 12]],
        april=[["case", "slide", "note"], ["007", "b.svs", "late"]],
    )
    assert listed(table) == [("a.svs", "12"), ("b.svs", "007")]


def test_sheets_that_leave_doubt_are_refused(tmp_path):
    one, other = [["slide", "case"], ["a.svs", 1]], [["slide"], ["b.svs"]]
    with pytest.raises(UsageError, match="sheet 'one' and sheet 'other' both hold a table"):
        listed(workbook(tmp_path / "m.xlsx", one=one, other=other))
    with pytest.raises(UsageError, match="hidden sheet 'one'"):
        listed(workbook(tmp_path / "m.xlsx", hidden=["one"], cover=[["Cohort"]], one=one))
    with pytest.raises(UsageError, match="line 2: case is '#REF!'"):
        listed(workbook(tmp_path / "m.xlsx", one=[["slide", "case"], ["a.svs", "#REF!"]]))
    with pytest.raises(UsageError, match="Save it as xlsx"):
        listed(tmp_path / "m.ods")


def test_a_merged_case_and_a_ditto_mark_count_in_each_row(tmp_path):
    rows = [["case", "slide"], ["A", "a.svs"], [None, "b.svs"], [], ["B", "c.svs"], ['"', "d.svs"], [None, "e.svs"]]
    found = listed(workbook(tmp_path / "m.xlsx", merged=["A2:A4"], slides=rows))
    assert found == [("a.svs", "A"), ("b.svs", "A"), ("c.svs", "B"), ("d.svs", "B"), ("e.svs", "")]


def test_a_stale_dimension_drops_no_row(tmp_path):
    sound = workbook(tmp_path / "sound.xlsx", slides=[["slide", "case"], ["a.svs", "A"], ["b.svs", "A"]])
    with zipfile.ZipFile(sound) as source, zipfile.ZipFile(tmp_path / "m.xlsx", "w") as stale:
        for name in source.namelist():
            stale.writestr(name, source.read(name).replace(b'<dimension ref="A1:B3"', b'<dimension ref="A1:A2"'))
        assert b'"A1:A2"' in stale.read("xl/worksheets/sheet1.xml")
    assert listed(tmp_path / "m.xlsx") == [("a.svs", "A"), ("b.svs", "A")]


@pytest.mark.parametrize(
    "text",
    [
        "slide,case\na.svs,A\nb.svs,B\nTotal,2\n",
        "case,slide\nA,a.svs\nSubtotal,1\nB,b.svs\nTotal: 2 slides,\n",
        "File:,export.csv,by,me\nslide,case\na.svs,A\ncase,slide\nB,b.svs\n",
        'slide,case,note\na.svs,A,"at the edge,\nsee level 2, or 3, please"\nb.svs,B,5" long\n',
        'slide,case,note\na.svs,A,", and so on"\nb.svs,B\xa0,\n',
        "slide,case\na.svs,A\na.svs,a\nb.svs\u200b,B\n",
    ],
)
def test_what_surrounds_the_rows_changes_nothing(tmp_path, text):
    (tmp_path / "m.csv").write_text(text, "utf-8")
    assert listed(tmp_path / "m.csv") == [("a.svs", "A"), ("b.svs", "B")]


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2), st.sampled_from(['"', '"x', 'x"'])), max_size=3),
    st.sampled_from([".svs", ""]),
    st.permutations(range(3)),
)
def test_stray_quotes_never_cost_a_row(tmp_path_factory, strays, ending, order):
    rows = [[f"s{number}{ending}", "A", "note"] for number in range(5)]
    for row, column, text in strays:
        rows[row][column] = text if column else text.replace("x", f"s{row}{ending}")
    table = tmp_path_factory.getbasetemp() / "strays.csv"
    table.write_text("".join(",".join(row[n] for n in order) + "\n" for row in [["slide", "case", "note"], *rows]))
    try:
        found = read_table(table, "slide")
    except UsageError as error:
        assert strays and re.search("quote|ditto", str(error))
    else:
        assert len(found) == 5


@given(st.lists(st.text(' ,;"\nab', min_size=1).map(lambda text: f"x{text}x"), min_size=1, max_size=4))
def test_a_properly_quoted_note_is_read_whole(tmp_path_factory, notes):
    table = tmp_path_factory.getbasetemp() / "notes.csv"
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([["slide", "note"], *([f"{n}.svs", note] for n, note in enumerate(notes))])
    assert [row["note"] for row in read_table(table, "slide")] == notes


def test_a_path_may_start_with_a_tilde_or_have_its_accents_in_another_form(tmp_path):
    (on_disk := tmp_path / unicodedata.normalize("NFD", "é.svs")).touch()
    (tmp_path / "m.csv").write_text("slide\n~scan 1.svs\né.svs\n", "utf-8")
    tilde, accented = collect_requests([tmp_path / "m.csv"])
    assert tilde.path == tmp_path / "~scan 1.svs" and accented.path.samefile(on_disk)


def test_all_bad_rows_are_named_at_once(tmp_path):
    (tmp_path / "m.csv").write_text('slide,mpp,stain,note\na,20x,,"two\nlines"\nb,0.5,recut\nc,20x\nd,0.5\n')
    with pytest.raises(UsageError, match=r"lines 2, 5: mpp is '20x'.*\n.*line 4: the stain 'recut'"):
        collect_requests([tmp_path / "m.csv"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"name\na.svs\n", "no column named 'slide'"),
        (b"slide,Slide\na,b\n", "two columns"),
        (b"slide,mpp\na.svs,20x\n", "line 2: mpp is '20x'"),
        (b"slide,mpp\na.svs,250\n", "line 2: mpp is 250"),
        (b"slide,mpp\na.svs,0,5\n", "line 2: there are more fields"),
        (b"slide,mpp\n,0.5\n", "line 2: the slide column is empty"),
        (b"slide,mpp\na.svs,0.5\na.svs,0.25\n", "listed twice"),
        (b"slide\n", "no slides"),
        (b"slide,cores\na.svs,1.5\n", "line 2: cores is 1.5"),
        (b'slide,case\na.svs,"A\nb.svs,A\n', "line 2: a quote"),
        (b'slide,note\na.svs,x\nb.svs,"\nc.svs,"\nd.svs,y\n', "line 3: a quote"),
        pytest.param(b'slide,note\na.svs,"x\n' + b"b.svs,y\n" * 20_000, "line 2: a quote", id="long"),
        (b"case,slide\nA,a.svs\n,b.svs\nB,c.svs\n,d.svs\n", "lines 3, 5: case is empty below"),
        (b"slide\na.svs\0\n", "NUL"),
        ("slide\né.svs\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_doubtful_manifest_gets_a_message(tmp_path, content, cause):
    (tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        collect_requests([tmp_path / "m.csv"])


def test_text_never_becomes_a_formula(tmp_path):
    write_table(tmp_path / "t.csv", ["name", "=a"], [{"name": "=1+1", "=a": -1}])
    assert read_table(tmp_path / "t.csv", "name")[0].fields == {"name": "'=1+1", "'=a": "-1"}


def test_a_percentage_may_carry_its_sign(tmp_path):
    (tmp_path / "t.csv").write_text("slide;gp4_pct\na;62,5 %\n")
    assert read_table(tmp_path / "t.csv", "slide")[0].number("gp4_pct") == 62.5


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("slide,case\na.svs,A\nb.svs,\n", "line 3"),
        ("slide,case\na.svs,A\nb.svs,A\nc.svs,B\nd.svs,\ne.svs,\n", "lines 5, 6"),
        ("slide,case,patient\na.svs,A,P1\nb.svs,,P1\n", "line 3"),
    ],
)
def test_one_merged_case_cell_that_was_saved_as_csv_is_refused(tmp_path, text, lines):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(UsageError, match=f"{lines}: case is empty below"):
        listed(tmp_path / "m.csv")
    (tmp_path / "m.csv").write_text("slide,case\na.svs,A\nb.svs,NA\n")
    assert listed(tmp_path / "m.csv") == [("a.svs", "A"), ("b.svs", "")]


@pytest.mark.parametrize("name", ["merged.xls", "merged.xlsb"])
def test_binary_workbooks_keep_merged_cells_and_hide_hidden_sheets(name):
    """SheetJS wrote them, each with a hidden sheet of other slides, a title, and case 12 merged over two rows."""
    assert listed(Path(__file__).with_name("workbooks") / name) == [("a.svs", "12"), ("é.svs", "12"), ("c.svs", "007")]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("slide,case\na.svs,A\n\nslide,case,stain\nb.svs,A,HE\n", "line 4: a second table"),
        ("slide\na.svs\ncase,slide\nA,b.svs\n", "line 3: a second table"),
        ("slide,stain,case\na.svs,HE,A\nslide,case\nb.svs,A\n", "line 3: a second table"),
        ("case,slide,Slide 2\nA,a.svs,b.svs\nB,c.svs,\n", "line 2: the column 'Slide 2'"),
    ],
)
def test_no_slide_of_a_second_table_or_column_is_passed_over(tmp_path, text, problem):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(UsageError, match=problem):
        listed(tmp_path / "m.csv")


def test_a_stain_that_was_not_recorded_is_no_other_stain(tmp_path):
    (table := tmp_path / "m.csv").write_text("slide,stain\na.svs,Not recorded\nb.svs,not H&E\nc.svs,non-HE\n")
    assert [(one.stain is None, one.is_stated_he) for one in collect_requests([table])] == [(1, 0), (0, 0), (0, 0)]
    table.write_text("slide,stain\na.svs,not checked\n")
    with pytest.raises(UsageError, match="may or may not be H&E"):
        collect_requests([table])
